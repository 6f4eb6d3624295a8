"""What a rule is, and the one that `algo=` names. A new rule is a file beside this one, and a line in `_BUILT_IN`."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from torch import Tensor

from trpo import optim
from trpo.errors import TrpoError
from trpo.rules.first_order import FirstOrder
from trpo.rules.objective import Objective
from trpo.rules.ppo import PPO
from trpo.rules.trpo import NPG, TRPO
from trpo.settings import names
from trpo.settings.schema import AlgoConfig


class Rule(Protocol):
    """All that changes from one update to the next is in its state, which checkpoints hold."""

    def init(self, params: Tensor) -> Any: ...

    def step(self, objective: Objective, state: Any, /) -> tuple[optim.Step, Any]: ...


_BUILT_IN: dict[str, Callable[..., Rule]] = {
    "trpo": TRPO,
    "npg": NPG,
    "ppo": PPO,
    "sgd": partial(FirstOrder, optim.plain_step),
    "momentum": partial(FirstOrder, optim.momentum_step),
    "nesterov": partial(FirstOrder, optim.nesterov_step),
}


def make_rule(algo: AlgoConfig, has_limits: bool = False) -> Rule:
    """A rule gets the `algo` settings that its constructor names, unless they are null, and all of `algo.kwargs`."""
    kind = (_BUILT_IN.get(algo.name) or names.find(algo.name)) if isinstance(algo.name, str) else algo.name
    if not callable(kind):
        raise TrpoError(f"algo={algo.name} must be a class, with the methods init and step.")
    wanted = inspect.signature(kind).parameters
    named = {name: value for name, value in vars(algo).items() if name in wanted and name != "kwargs"}
    given = {name: value for name, value in named.items() if value is not None}
    rule = names.call_with("algo.kwargs", kind, kwargs=given | algo.kwargs)
    if not all(callable(getattr(rule, method, None)) for method in ("init", "step")):
        raise TrpoError(f"algo={algo.name} must have the methods init(params) and step(objective, state).")
    if has_limits and not getattr(rule, "keeps_limits", False):
        name = algo.name if isinstance(algo.name, str) else names.name_of(algo.name)
        raise TrpoError(
            f"algo={name} cannot keep limits. Use algo=trpo, or a rule of your own that says keeps_limits = True."
        )
    return rule
