"""`trpo-export`: write a trained policy as ONNX."""

import argparse
import sys
import warnings

from trpo.cli.messages import plain_errors


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Write a policy as one ONNX file, and check it against the policy.",
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("policy", help="a run folder, or its policy.pt, best.pt or checkpoint.pt, or pretrained:PRESET")
    parser.add_argument(
        "--out", metavar="FILE", help="default: the policy's file, ending in .onnx; a pretrained one's goes here"
    )
    parser.add_argument("--opset", type=int, metavar="N", help="the version of ONNX's operators (default: 18)")
    parser.add_argument(
        "--deterministic", action="store_true", help="take the likeliest action, even if it was saved as stochastic"
    )
    options = vars(parser.parse_args())
    policy, out = options.pop("policy"), options.pop("out", None)
    with plain_errors():
        from trpo.deploy.onnx_export import export
        from trpo.models.policy_file import policy_path
        from trpo.storage.pretrained import FOLDER

        beside = policy_path(policy).with_suffix(".onnx")
        usual = beside.name if beside.parent == FOLDER else beside
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", module=__name__)
            path = export(policy, out or usual, **options)
    print(f"Wrote {path}. It gives the same actions as the policy in onnxruntime.")
    for warning in caught:
        print(f"Warning: {warning.message}", file=sys.stderr)
