"""Trust Region Policy Optimization for gymnasium environments."""

import importlib
from typing import TYPE_CHECKING, Any

from trpo.errors import TrpoError

if TYPE_CHECKING:
    from trpo import optim
    from trpo.deploy.evaluation import evaluate
    from trpo.deploy.onnx_export import export
    from trpo.models.policy import Policy
    from trpo.models.policy_file import load
    from trpo.training.run import iterate, train

__version__ = "0.2.0"
__all__ = ["Policy", "TrpoError", "evaluate", "export", "iterate", "load", "optim", "train"]

# Imported on first use: --help and the report should not wait for torch.
_HOMES = {
    "Policy": "trpo.models.policy",
    "evaluate": "trpo.deploy.evaluation",
    "export": "trpo.deploy.onnx_export",
    "iterate": "trpo.training.run",
    "load": "trpo.models.policy_file",
    "train": "trpo.training.run",
}


def __getattr__(name: str) -> Any:
    if name == "optim":
        return importlib.import_module("trpo.optim")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'trpo' has no attribute {name!r}")
