"""The kinds of value that a setting may take."""

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from trpo.errors import TrpoError


@dataclass(frozen=True)
class Constraint:
    expected: str
    allows: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: value

    def check(self, name: str, value: Any, written: Any = None) -> Any:
        """`written` is how the user put it, which shows a reference and not its secret."""
        if not self.allows(value):
            raise TrpoError(f"{name} must be {self.expected}, not {written if type(written) is str else value!r}.")
        return self.convert(value)


def number(expected: str, in_range: Callable[[Any], bool], convert: type = float) -> Constraint:
    def allows(value: Any) -> bool:
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        return is_number and -math.inf < value < math.inf and in_range(value)

    return Constraint(expected, allows, convert)


def whole(least: int) -> Constraint:
    return number(f"a whole number of at least {least}", lambda x: x >= least and x == int(x), int)


def one_of(*names: str) -> Constraint:
    return Constraint(f"one of {', '.join(names)}", lambda value: value in names)


def or_null(inner: Constraint) -> Constraint:
    return Constraint(
        f"{inner.expected}, or null",
        lambda value: value is None or inner.allows(value),
        lambda value: None if value is None else inner.convert(value),
    )


def list_of(expected: str, item: Constraint) -> Constraint:
    return Constraint(
        f"a list of {expected}",
        lambda value: isinstance(value, list | tuple) and all(map(item.allows, value)),
        lambda value: tuple(map(item.convert, value)),
    )


def _is_wrapper(value: Any) -> bool:
    name = value.get("name") if isinstance(value, Mapping) else value
    return isinstance(name, str) or callable(name)


def _are_limits(value: Any) -> bool:
    """Null removes a limit, or all of them."""
    if not isinstance(value, Mapping):
        return value is None
    return all(TEXT.allows(key) and key and or_null(NUMBER).allows(limit) for key, limit in value.items())


METHODS = ("trpo", "npg", "ppo", "sgd", "momentum", "nesterov")

COUNT = whole(1)
_COUNTS = list_of("whole numbers", COUNT)
NUMBER = number("a number", lambda x: True)
POSITIVE = number("a number above 0", lambda x: x > 0)
NOT_NEGATIVE = number("a number of at least 0", lambda x: x >= 0)
UNIT = number("a number from 0 to 1", lambda x: 0 <= x <= 1)
SHARE = number("a number above 0 and at most 1", lambda x: 0 < x <= 1)
FLAG = Constraint("true or false", lambda value: isinstance(value, bool))
TEXT = Constraint("text", lambda value: isinstance(value, str))
# Hydra reads run_dir=7 as a number.
PATH = Constraint(
    "a path",
    lambda value: type(value) is int or (isinstance(value, str | os.PathLike) and value != ""),
    lambda value: str(value) if type(value) is int else os.fspath(value),
)
POLICY = Constraint(
    "a path or a Policy",
    lambda value: PATH.allows(value) or hasattr(value, "player"),
    lambda value: PATH.convert(value) if PATH.allows(value) else value,
)
MAPPING = Constraint("a mapping", lambda value: isinstance(value, Mapping), dict)
LIMITS = Constraint(
    "a mapping from info keys to finite numbers, such as limits.cost=25",
    _are_limits,
    lambda value: {key: float(limit) for key, limit in sorted((value or {}).items()) if limit is not None},
)
_LAYER = Constraint("a layer", lambda value: _COUNTS.allows(value) and len(value) == 3, _COUNTS.convert)
CONVOLUTIONS = list_of("[channels, kernel, stride], such as [[16, 8, 4], [32, 4, 2]]", _LAYER)
CLASS = Constraint("module:Class", lambda value: isinstance(value, str | type))
FUNCTION = Constraint("module:function", lambda value: isinstance(value, str) or callable(value))
WRAPPER = Constraint("a wrapper", _is_wrapper)
METHOD = Constraint(
    f"one of {', '.join(METHODS)}, or module:Class",
    lambda value: value in METHODS or isinstance(value, type) or (isinstance(value, str) and ":" in value),
)
DEVICE = Constraint("cpu, cuda or cuda:N", lambda value: bool(re.fullmatch(r"cpu|cuda(:\d+)?", str(value))), str)
