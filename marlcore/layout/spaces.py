"""Gymnasium spaces as the batch needs them: converted, taken apart into leaves, and padded."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from marlcore.layout.trees import Path, path_name, tree_items

MAX_DEPTH = 32
ARRAY_SPACES = (Box, Discrete, MultiDiscrete, MultiBinary)


def as_gymnasium(space: Any, depth: int = 0) -> Space:
    """`space`, with old gym's classes, and plain lists and dicts of spaces, converted."""
    if depth > MAX_DEPTH:
        raise ValueError(f"a space is nested more than {MAX_DEPTH} levels deep")
    names = {cls.__name__ for cls in type(space).__mro__}
    if "Dict" in names or isinstance(space, dict):
        children = getattr(space, "spaces", space)
        return Dict([(key, as_gymnasium(child, depth + 1)) for key, child in children.items()])
    if "Tuple" in names or isinstance(space, list | tuple):
        return Tuple([as_gymnasium(child, depth + 1) for child in getattr(space, "spaces", space)])
    if isinstance(space, Space):
        return space
    if "Box" in names:
        return Box(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in names:
        return Discrete(space.n, start=getattr(space, "start", 0))
    if "MultiDiscrete" in names:
        return MultiDiscrete(space.nvec, dtype=space.dtype)
    if "MultiBinary" in names:
        return MultiBinary(space.n)
    if "Space" in names:
        return Space()  # of a kind that only the env understands: its values travel as objects
    raise TypeError(f"expected a Gymnasium or gym space, not {space!r}")


def space_tree(space: Space) -> Any:
    """Dict and Tuple spaces as plain dicts and tuples of their leaf spaces."""
    if isinstance(space, Dict):
        return {key: space_tree(child) for key, child in space.spaces.items()}
    if isinstance(space, Tuple):
        return tuple(space_tree(child) for child in space.spaces)
    return space


def leaves(space: Space) -> list[tuple[Path, Any]]:
    return list(tree_items(space_tree(space)))


def is_ragged(leaf: Space) -> bool:
    """Whether values have no fixed shape, and so fill an object array."""
    return not isinstance(leaf, ARRAY_SPACES)


def choices(leaf: Space) -> tuple[np.ndarray, np.ndarray] | None:
    """The first value and the count of each part of a Discrete or MultiDiscrete space."""
    if isinstance(leaf, Discrete):
        return np.array(leaf.start, np.int64), np.array(leaf.n, np.int64)
    if isinstance(leaf, MultiDiscrete):
        return leaf.start.astype(np.int64), leaf.nvec.astype(np.int64)
    return None


def mask_parts(space: Space) -> list[int]:
    """The widths of the parts that an action mask for `space` concatenates."""
    found = (choices(leaf) for _, leaf in leaves(space))
    return [int(count) for part in found if part is not None for count in part[1].flat]


def flat_mask(space: Space, mask: Any, path: Path = ()) -> np.ndarray:
    """Bool `[action]`, from a mask that is flat already or nested as `space.sample` takes it."""
    parts, name = mask_parts(space), path_name("action_mask", path)
    if mask is None or not parts:
        return np.ones(sum(parts), bool)
    if isinstance(mask, Mapping):
        if not isinstance(space, Dict) or mask.keys() - space.keys():
            raise ValueError(f"{name} has the keys {list(mask)}, but the action space is {space}")
        return np.concatenate([flat_mask(space[key], mask.get(key), (*path, key)) for key in space])
    nested = isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))
    if nested and isinstance(space, Tuple) and len(mask) == len(space):
        pairs = enumerate(zip(space, mask, strict=True))
        return np.concatenate([flat_mask(*pair, (*path, at)) for at, pair in pairs])
    pieces = [np.ravel(piece) for _, piece in tree_items(tuple(mask) if nested else mask)]
    sizes = [piece.size for piece in pieces]
    if sizes not in (parts, [sum(parts)]) or any(p.dtype.kind not in "biuf" for p in pieces):
        raise ValueError(f"{name} needs {parts} flags for the action space {space}: {mask!r:.80}")
    return np.concatenate(pieces) != 0


def idle_mask(space: Space) -> np.ndarray:
    """The mask of a dead or waiting agent: the first action of each part alone."""
    parts = np.array(mask_parts(space), np.int64)
    mask = np.zeros(parts.sum(), bool)
    mask[np.cumsum(parts) - parts] = True
    return mask


def mask_positions(unpadded: Space, padded: Space) -> np.ndarray:
    """Where each entry of a mask for `unpadded` lies in one for `padded`, which encloses it."""
    positions: list[int] = []
    unpadded_leaves, offset = dict(leaves(unpadded)), 0
    for path, leaf in leaves(padded):
        wide, narrow = choices(leaf), choices(unpadded_leaves[path])
        if wide is not None and narrow is not None:
            for width, used in zip(wide[1].flat, pad_to(narrow[1], leaf.shape).flat, strict=True):
                positions.extend(range(offset, offset + used))
                offset += width
    return np.array(positions, np.intp)


def pad_to(array: np.ndarray, shape: tuple[int, ...], fill: Any = 0) -> np.ndarray:
    padded = np.full(shape, fill, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def enclosing_space(spaces: Sequence[Any], *, pad: bool) -> Space | None:
    """One space that holds the values of all `spaces`, or None if there is none.

    Without `pad`, only the bounds of Boxes may differ. With it, sizes may too.
    """
    first = spaces[0]
    if all(space is first or same_space(space, first) for space in spaces):
        return first
    if any(type(space) is not type(first) for space in spaces):
        return None
    if isinstance(first, Dict | Tuple):
        return _enclosing_container(spaces, pad)
    if is_ragged(first) or len({(len(space.shape), space.dtype) for space in spaces}) > 1:
        return None
    shape = tuple(map(max, zip(*(space.shape for space in spaces), strict=True)))
    if isinstance(first, Box) and (pad or all(space.shape == shape for space in spaces)):
        low = np.min([pad_to(space.low, shape) for space in spaces], axis=0)
        high = np.max([pad_to(space.high, shape) for space in spaces], axis=0)
        return Box(low, high, shape, low.dtype)
    if not pad:
        return None
    if isinstance(first, MultiBinary):
        return MultiBinary(shape[0] if len(shape) == 1 else shape)
    if isinstance(first, Discrete):
        like_starts = all(space.start == first.start for space in spaces)
        return max(spaces, key=lambda space: space.n) if like_starts else None
    if any(space.start.any() for space in spaces):
        return None
    nvec = np.max([pad_to(space.nvec, shape, 1) for space in spaces], axis=0)
    return MultiDiscrete(nvec, dtype=first.dtype)


def _enclosing_container(spaces: Sequence[Any], pad: bool) -> Space | None:
    keys: list[Any] = [
        list(s.spaces) if isinstance(s, Dict) else list(range(len(s))) for s in spaces
    ]
    if any(set(agent_keys) != set(keys[0]) for agent_keys in keys):
        return None
    children: list[Any] = [enclosing_space([s[key] for s in spaces], pad=pad) for key in keys[0]]
    if any(child is None for child in children):
        return None
    if isinstance(spaces[0], Dict):
        return Dict(list(zip(keys[0], children, strict=True)))
    return Tuple(children)


def same_space(a: Any, b: Any) -> bool:
    """Equality that also serves grouped spaces, and custom spaces that define none."""
    if isinstance(a, dict | Dict) and type(a) is type(b):
        return set(a) == set(b) and all(same_space(a[key], b[key]) for key in a)
    if isinstance(a, Tuple) and isinstance(b, Tuple):
        return len(a) == len(b) and all(map(same_space, a, b))
    return type(a) is type(b) and (type(a).__eq__ is object.__eq__ or bool(a == b))


def space_of_state(state: Any) -> Space | None:
    """An unbounded space for a global state that the env gives but does not declare."""
    if isinstance(state, Mapping):
        children: dict[Any, Any] = {key: space_of_state(value) for key, value in state.items()}
        fits = children and all(child is not None for child in children.values())
        return Dict(list(children.items())) if fits else None
    try:
        array = np.asarray(state)
    except ValueError:
        return None
    if array.dtype.kind == "b":
        return Box(0, 1, array.shape, np.bool_)
    if array.dtype.kind in "iu" and isinstance(state, np.ndarray):
        return Box(
            np.iinfo(array.dtype).min, np.iinfo(array.dtype).max, array.shape, array.dtype.type
        )
    if array.dtype.kind in "iuf":  # Python's integers may be floats on a later step
        return Box(
            -np.inf,
            np.inf,
            array.shape,
            array.dtype.type if array.dtype.kind == "f" else np.float64,
        )
    return None


def map_leaves(change: Callable[[Path, Any], Space], space: Space, path: Path = ()) -> Space:
    """A space of the same Dicts and Tuples, with `change(path, leaf)` in place of each leaf."""
    if isinstance(space, Dict):
        return Dict(
            [(key, map_leaves(change, child, (*path, key))) for key, child in space.items()]
        )
    if isinstance(space, Tuple):
        return Tuple([map_leaves(change, child, (*path, at)) for at, child in enumerate(space)])
    return change(path, space)


def space_bytes(space: Space) -> int:
    """The size of one value in a batch's arrays. A ragged part counts as its pointer."""
    return sum(
        np.dtype(object).itemsize
        if is_ragged(leaf)
        else math.prod(leaf.shape) * leaf.dtype.itemsize
        for _, leaf in leaves(space)
    )
