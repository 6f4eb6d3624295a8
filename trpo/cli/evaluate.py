"""`trpo-evaluate`: score a trained policy, and record it."""

import argparse
from functools import reduce
from typing import Any

from trpo.cli.limit_overrides import for_hydra, info_key
from trpo.cli.messages import plain_errors
from trpo.errors import TrpoError

_PREFIX = "eval.env_kwargs."


def _arguments(overrides: list[str]) -> dict[str, Any]:
    """Hydra reads them, so that a value means what it does on the train command."""
    from trpo.cli.overrides import parse_override
    from trpo.settings.names import find
    from trpo.settings.plain import restore

    settings: dict[str, Any] = {}
    for text in overrides:
        override = parse_override(for_hydra(text))
        if not f"{override.key_or_group}.".startswith((_PREFIX, "limits.")) or override.is_sweep_override():
            raise TrpoError(f"{text} should have the form {_PREFIX}NAME=VALUE or limits.KEY=VALUE, with one value.")
        *path, name = map(info_key, override.key_or_group.split("."))
        reduce(lambda group, key: group.setdefault(key, {}), path, settings)[name] = override.value()
    return {"env_kwargs": restore(settings.get("eval", {}).get("env_kwargs"), find), "limits": settings.get("limits")}


def main() -> None:
    parser = argparse.ArgumentParser(description="Score a trained policy on fresh episodes.")
    parser.add_argument("policy", help="a run folder, or its policy.pt, best.pt or checkpoint.pt, or pretrained:PRESET")
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="NAME=VALUE",
        help=f"{_PREFIX}NAME= gives the env an argument, such as held-out data; limits.KEY= judges a cost",
    )
    parser.add_argument("--env", help="a preset, an id or module:name (default: the run's env, with its wrappers)")
    parser.add_argument("--config-dir", help="a folder whose env/ holds your own presets")
    parser.add_argument("--episodes", type=int, default=20, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    acting = parser.add_mutually_exclusive_group()
    flag: dict[str, Any] = {"dest": "deterministic", "action": "store_const"}
    acting.add_argument("--stochastic", **flag, const=False, help="sample actions as in training")
    acting.add_argument("--deterministic", **flag, const=True, help="take the likeliest (default: as the run did)")
    parser.add_argument(
        "--max-steps", type=int, help="cut episodes off here (default: the run's cap, the time limit, or 10,000)"
    )
    parser.add_argument("--video", metavar="FILE", help="record one episode as .mp4 or .gif")
    options = vars(parser.parse_intermixed_args())
    with plain_errors():
        from trpo.deploy.evaluation import evaluate
        from trpo.training.progress import score_lines

        result = evaluate(**_arguments(options.pop("overrides")), **options)
    print(score_lines(str(result), 7))
    if options["video"]:
        print(f"Video  {options['video']}")
