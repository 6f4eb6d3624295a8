"""Telling objects apart by their content, alike in every process: arrays by their numbers, functions by their code."""

import dis
import hashlib
import inspect
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from itertools import pairwise
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf

from trpo.settings.names import is_importable, name_of

_DEPTH = 2
"""Objects nested deeper count only by their type, since attributes lead everywhere."""
_GENERATORS = ("Random", "RandomState", "Generator")
"""Left unseeded, they differ in every process."""


def fingerprint(thing: Any) -> str:
    return _Digest().of(thing, _DEPTH).hex()[:12]


class _Digest:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[Any, bytes]] = {}
        """Holds each object too, so that its id is not used again."""

    def of(self, thing: Any, depth: int) -> bytes:
        if thing is None or isinstance(thing, Number | str | Enum | range | os.PathLike):
            return hashlib.sha256(f"{type(thing).__name__} {thing!s}".encode(errors="backslashreplace")).digest()
        if id(thing) not in self._seen:
            self._seen[id(thing)] = thing, b"itself"
            digest = hashlib.sha256(type(thing).__name__.encode())
            with suppress(Exception):  # what cannot be looked into counts by its type
                digest.update(b"".join(self._parts(thing, depth)))
            self._seen[id(thing)] = thing, digest.digest()
        return self._seen[id(thing)][1]

    def _parts(self, thing: Any, depth: int) -> list[bytes]:
        of = partial(self.of, depth=depth)
        match thing:
            case bytes() | bytearray():
                return [bytes(thing)]
            case ModuleType():
                return [of(thing.__name__)]
            case type():
                return [of(name_of(thing))]
            case _ if is_importable(thing):
                return [of(name_of(thing))]
            case DictConfig() | ListConfig():
                return [of(OmegaConf.to_container(thing))]
            case dict():
                return sorted(of(key) + of(value) for key, value in thing.items())
            case set() | frozenset():
                return sorted(map(of, thing))
            case list() | tuple():
                return list(map(of, thing))
            case partial():
                return [of(thing.func), of(thing.args), of(thing.keywords)]
            case MethodType():
                return [of(thing.__func__), of(thing.__self__)]
            case FunctionType():
                return [of(thing.__code__), of(thing.__defaults__), of(thing.__kwdefaults__), *map(of, _read_by(thing))]
            case CodeType():
                return [thing.co_code, of(thing.co_consts), of(thing.co_names)]
            case _ if hasattr(type(thing), "unwrapped") or all(
                hasattr(type(thing), name) for name in ("reset", "step")
            ):
                return [of(layer) for layer in _env_arguments(thing)]
            case _ if hasattr(type(thing), "__array__"):
                return [of(part) for part in _array_parts(thing)]
            case _ if hasattr(type(thing), "state_dict"):
                return [of(thing.state_dict())]
            case _ if depth and type(thing).__name__ not in _GENERATORS:
                return [self.of(_attributes(thing), depth if is_dataclass(thing) else depth - 1)]
        return []


def _attributes(thing: Any) -> Any:
    """What pickling would keep, which covers slots and compiled types too."""
    with suppress(Exception):
        _, *state = thing.__reduce_ex__(2)
        return [list(part) if isinstance(part, Iterator) else part for part in state]
    return getattr(thing, "__dict__", None)


def _env_arguments(env: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """What an env and its wrappers have kept of their arguments. The rest is state, which changes as it is played."""
    names = set(inspect.signature(type(env).__init__).parameters) - {"env", "render_mode"}
    yield type(env).__name__, {name: value for name, value in vars(env).items() if name.lstrip("_") in names}
    if env is not getattr(env, "unwrapped", env) and hasattr(env, "env"):
        yield from _env_arguments(env.env)


def _array_parts(thing: Any) -> list[Any]:
    """Of an array, a tensor or a data frame."""
    import numpy as np

    if (torch := sys.modules.get("torch")) and isinstance(thing, torch.Tensor):
        thing = thing.detach().cpu().to(torch.promote_types(thing.dtype, torch.float32))
    array = np.asarray(thing)
    content = array.tolist() if array.dtype.hasobject else hashlib.sha256(array.ravel().view(np.uint8).data).digest()
    return [str(array.dtype), array.shape, list(getattr(thing, "columns", ())), content]


def _read_by(function: FunctionType) -> Iterator[Any]:
    """The values that a function takes from around it. Of `args.size` that is the size, and not all of `args`."""
    enclosed = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            enclosed[name] = cell.cell_contents
    scopes = {"LOAD_GLOBAL": function.__globals__, "LOAD_DEREF": enclosed}
    for load, following in pairwise(_instructions(function.__code__)):
        if load.opname in scopes and load.argval in scopes[load.opname]:
            value = scopes[load.opname][load.argval]
            members = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
            picks = following.opname in ("LOAD_ATTR", "LOAD_CONST") and isinstance(following.argval, str)
            is_member = picks and not isinstance(value, ModuleType | type) and following.argval in members
            yield members[following.argval] if is_member else value


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
