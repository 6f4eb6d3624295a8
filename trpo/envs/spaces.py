"""Gymnasium spaces as flat lists of arrays: one array for each leaf of a nested Tuple or Dict."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Number
from typing import Any, Literal

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from trpo.errors import TrpoError, did_you_mean

Arrays = list[np.ndarray]
Path = tuple[Any, ...]

_SMALLEST_IMAGE_SIDE = 8
_LEAVES = Box | Discrete | MultiDiscrete | MultiBinary


class Misfit(TrpoError):
    """A value that its space does not allow. Reads as the end of a sentence, once the source is known."""


def _as_array(value: Any) -> np.ndarray:
    """Numbers in an array of dtype object, such as a row of a mixed table, count as numbers."""
    array = np.asarray(value)
    if array.dtype.kind == "O":
        array = np.asarray(array.tolist())
    is_exotic = array.dtype.kind == "O" and all(isinstance(item, Number) for item in array.flat)
    return array.astype(np.float64) if is_exotic else array


def read_number(value: Any, name: str) -> float:
    array = _as_array(value)
    if array.size != 1 or array.dtype.kind not in "fiub":
        raise Misfit(f"{name} = {value!r:.60} (shape {array.shape}), where one number is needed")
    return float(array.item())


def channels_last(shape: Sequence[int]) -> bool:
    return len(shape) > 2 and shape[-1] < shape[-3]


def image_shape(shape: Sequence[int]) -> tuple[int, int, int]:
    """Channels, height and width. Stacked frames count as more channels."""
    height, width = shape[-3:-1] if channels_last(shape) else shape[-2:]
    return math.prod(shape) // (height * width), height, width


def _is_image(box: Box) -> bool:
    if box.dtype == np.uint8:
        pixels = 2 <= len(box.shape) <= 4
    else:
        pixels = 3 <= len(box.shape) <= 4 and box.low.min() >= -1 and box.high.max() <= 255
    return pixels and min(image_shape(box.shape)[1:]) >= _SMALLEST_IMAGE_SIDE


class Leaf:
    """One space that holds no other: readings (a Box), an image, or choices among whole numbers."""

    def __init__(self, space: Any, path: Path, role: str) -> None:
        self.space, self.path = space, path
        self.name = role + "".join(f"[{key!r}]" for key in path)
        if not isinstance(space, _LEAVES):
            keyed = role == "observation" and path and isinstance(path[0], str)
            raise TrpoError(
                f"{self.name} is a {type(space).__name__} space, which is not supported. Use Box, Discrete, "
                "MultiDiscrete or MultiBinary, or a Tuple or Dict of them."
                + (f" Or set policy.observations to a list of keys that leaves out {path[0]}." if keyed else "")
            )
        self.shape: tuple[int, ...] = tuple(space.shape or ())
        self.size = math.prod(self.shape)
        self.kind: Literal["readings", "image", "choices"]
        if isinstance(space, Box):
            self.kind = "image" if self.size and _is_image(space) else "readings"
        else:
            self.kind = "choices"
            counts = 2 if isinstance(space, MultiBinary) else space.nvec if hasattr(space, "nvec") else space.n
            self.counts = np.broadcast_to(counts, self.shape).astype(np.int64).ravel()
            self.starts = np.broadcast_to(getattr(space, "start", 0), self.shape).astype(np.int64).ravel()
        # Readings are held as float64, so that they are normalised before anything is rounded.
        self.dtype = np.dtype({"readings": np.float64, "choices": np.int64, "image": space.dtype}[self.kind])
        self.torch_dtype = torch.from_numpy(np.empty(0, self.dtype)).dtype
        self._whole, self._usual_dtype = self.dtype.kind != "f", np.dtype(space.dtype.name)

    def pick(self, value: Any) -> Any:
        try:
            for key in self.path:
                value = value[key]
        except (LookupError, TypeError):
            raise Misfit(f"no {self.name}") from None
        return value

    def read(self, value: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """This leaf's part of a nested value, or of a batch of them."""
        if self.path:
            value = self.pick(value)
        if type(value) is np.ndarray and value.dtype is self._usual_dtype and value.shape == batch + self.shape:
            return value
        return self.convert(value, batch)

    def read_rows(self, batch: Any, rows: np.ndarray, out: np.ndarray) -> None:
        """Copy the rows of a nested batch that are flagged in `rows`. The others may hold anything."""
        values = self.pick(batch)
        if type(values) is np.ndarray and values.dtype is self._usual_dtype and values.shape == out.shape:
            np.copyto(out.T, values.T, where=rows, casting="unsafe")
        elif chosen := [values[row] for row in rows.nonzero()[0].tolist()]:
            out[rows] = self.convert(chosen, (len(chosen),))

    def convert(self, value: Any, batch: tuple[int, ...]) -> np.ndarray:
        try:
            array = _as_array(value)
        except ValueError:
            raise Misfit(f"{self.name} = {value!r:.120}, which is not one array") from None
        kind = array.dtype.kind
        if kind not in "fiub":
            raise Misfit(f"{self.name} = {value!r:.80}, which is not numeric")
        if array.shape != batch + self.shape:
            raise Misfit(f"{self.name} of shape {array.shape}, where its space has {batch + self.shape}")
        if self._whole and kind == "f" and not (array % 1 == 0).all():
            raise Misfit(f"NaN or fractions in {self.name}, where its space has whole numbers")
        if self._whole and self.kind == "image" and (array.astype(self.dtype) != array).any():
            raise Misfit(f"values in {self.name} that {self.dtype} cannot hold")
        return array

    def rows(self, batch: np.ndarray) -> list[Any]:
        """A Box of shape () has arrays for members, where indexing gives scalars."""
        return list(batch) if self.shape or self.kind == "choices" else list(map(np.asarray, batch))

    def first_fault(self, batch: np.ndarray) -> tuple[int, str] | None:
        """The first row with a NaN, an infinity or a choice out of range, and what is wrong with it."""
        if self.kind == "choices":
            offsets = batch.reshape(len(batch), -1) - self.starts
            valid = (offsets >= 0) & (offsets < self.counts)
        elif self._whole:
            return None
        else:
            valid = np.isfinite(batch)
        if np.count_nonzero(valid) == valid.size:
            return None
        row, column = np.argwhere(~valid.reshape(len(batch), -1))[0]
        value = batch.reshape(len(batch), -1)[row, column]
        outside = f", outside {self.space}" if self.kind == "choices" else ""
        place = "".join(f"[{index}]" for index in np.unravel_index(column, self.shape))
        return int(row), f"{'NaN' if np.isnan(value) else value} in {self.name}{place}{outside}"


def _children(space: Space) -> list[tuple[Any, Space]] | None:
    if isinstance(space, Dict):
        return sorted(space.spaces.items(), key=lambda item: str(item[0]))
    return list(enumerate(space.spaces)) if isinstance(space, Tuple) else None


def _is_supported(space: Space) -> bool:
    children = _children(space)
    return isinstance(space, _LEAVES) if children is None else all(_is_supported(child) for _, child in children)


def select(space: Space, keys: Sequence[str] | None, setting: str) -> Space:
    """The Dict of just those keys, in the space's own order. None selects the whole space."""
    if keys is None:
        return space
    if not isinstance(space, Dict):
        raise TrpoError(f"{setting} names keys of a Dict, but the env's observation space is {space}.")
    known = list(map(str, space.spaces))
    for key in keys:
        if key not in space.spaces:
            raise TrpoError(
                f"{setting} has {key}, but the observation's keys are {', '.join(known)}.{did_you_mean(key, known)}"
            )
    if not keys:
        raise TrpoError(f"{setting} is empty. Name some of the observation's keys: {', '.join(known)}.")
    return Dict([(key, part) for key, part in space.spaces.items() if key in keys])


def readable(space: Space) -> Space:
    """A Dict less its keys that hold unsupported spaces, such as text."""
    if not isinstance(space, Dict):
        return space
    return Dict([(key, part) for key, part in space.spaces.items() if _is_supported(part)])


def view_of(wanted: Space, space: Space) -> Space:
    """Of `space`, the keys that `wanted` has. Where it lacks some, all that can be read of it."""
    if isinstance(wanted, Dict) and isinstance(space, Dict) and wanted.spaces.keys() <= space.spaces.keys():
        return select(space, list(wanted.spaces), "The policy")
    return readable(space)


def _walk(space: Space, path: Path, role: str) -> Iterator[Leaf]:
    children = _children(space)
    if children is None:
        yield Leaf(space, path, role)
    for key, child in children or ():
        yield from _walk(child, (*path, key), role)


def _nest(space: Space, values: Iterator[Any]) -> Any:
    children = _children(space)
    if children is None:
        return next(values)
    nested = {key: _nest(child, values) for key, child in children}
    return nested if isinstance(space, Dict) else tuple(nested.values())


class Layout:
    """The leaves of a space, in an order that does not depend on how a Dict was built."""

    def __init__(self, space: Space, role: Literal["observation", "action"]) -> None:
        self.space = space
        self.leaves = list(_walk(space, (), role))
        if not sum(leaf.size for leaf in self.leaves):
            raise TrpoError(f"The {role} space {space} is empty.")
        self._numbered = list(enumerate(self.leaves))  # quicker than a zip at every step of every env
        self.is_nested = _children(space) is not None
        self._choices = [leaf for leaf in self.leaves if leaf.kind == "choices"]
        self.counts = np.array([count for leaf in self._choices for count in leaf.counts], np.int64)
        """The number of values of each choice, over all leaves."""
        self.mask_width = int(self.counts.sum())
        self.offsets = self.counts.cumsum() - self.counts
        """Where each choice begins in a mask or a one-hot block."""

    def empty(self, *batch: int) -> Arrays:
        return [np.empty(batch + leaf.shape, leaf.dtype) for leaf in self.leaves]

    def by_name(self, values: Iterable[Any]) -> dict[str, Any]:
        return {leaf.name: value for leaf, value in zip(self.leaves, values, strict=True)}

    def batch_of_one(self, value: Any) -> Arrays:
        return [leaf.read(value).astype(leaf.dtype, order="C")[None] for leaf in self.leaves]

    def first_fault(self, arrays: Arrays) -> tuple[int, str] | None:
        for index, leaf in self._numbered:
            if fault := leaf.first_fault(arrays[index]):
                return fault
        return None

    def nest(self, values: Sequence[Any]) -> Any:
        """A value for each leaf, in the space's own structure."""
        return _nest(self.space, iter(values)) if self.is_nested else values[0]

    def members(self, arrays: Arrays) -> Sequence[Any]:
        """Each row of a batch as a member of the space."""
        if not self.is_nested:
            return self.leaves[0].rows(arrays[0])
        by_leaf = [leaf.rows(arrays[index]) for index, leaf in self._numbered]
        return [self.nest(values) for values in zip(*by_leaf, strict=True)]

    def read_mask(self, mask: Any) -> np.ndarray:
        """An action mask as one flag for each value of each choice, true where it is legal."""
        if self.is_nested and (isinstance(mask, Mapping) or not np.isscalar(mask[0])):
            flags = np.concatenate([_flags(leaf.pick(mask), leaf) for leaf in self._choices])
        else:
            flags = _flags(mask)
        if len(flags) != self.mask_width:
            raise Misfit(
                f"an action mask of {len(flags)} flags, where {self.space} needs {self.mask_width}: "
                "one for each value of each choice (to mask combinations, make them one Discrete)"
            )
        return flags

    def first_dead_end(self, masks: np.ndarray) -> int | None:
        """The first row of a batch of masks that leaves some choice without a legal value."""
        open_choices = np.logical_or.reduceat(masks, self.offsets, axis=1)
        return None if open_choices.all() else int(open_choices.all(axis=1).argmin())


def _flags(mask: Any, leaf: Leaf | None = None) -> np.ndarray:
    if mask is None and leaf is not None:
        return np.ones(leaf.counts.sum(), bool)
    if isinstance(mask, (list, tuple)) and len(mask) and not np.isscalar(mask[0]):
        return np.concatenate([_flags(part) for part in mask])
    array = np.asarray(mask).ravel()
    flags = array.astype(bool)
    if np.count_nonzero(flags != array):
        raise Misfit("an action mask with values other than 0 and 1 (1 is legal)")
    return flags
