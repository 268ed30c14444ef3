"""The caller's actions: read from any array library, checked, and explained when wrong."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import MultiBinary

from marlcore._ext.actions import ILLEGAL_POLICIES, FloatLeaf, IntegerLeaf, Leaf, draw_seed
from marlcore.errors import BadActionError
from marlcore.layout.spaces import choices, is_ragged, leaves, mask_parts, pad_to, space_tree
from marlcore.layout.spec import Cohort, by_cohort
from marlcore.layout.trees import Path, path_name, tree_get, tree_map


@dataclass(frozen=True)
class _Part:
    cohort: int
    path: Path  # from the root of the actions, the group's name included
    space: Any
    leaf: Any  # a compiled Leaf; a plain one, which checks nothing, where the space is ragged


class ActionRules:
    """What a batch accepts. `own_spaces` gives each agent's space where the cohorts' are padded."""

    def __init__(
        self,
        cohorts: Sequence[Cohort],
        agents: Sequence[Hashable],
        own_spaces: Sequence[Space] | None = None,
    ) -> None:
        self.cohorts = cohorts
        self.agents = agents
        self.own_spaces = own_spaces
        self.parts: list[_Part] = []
        for index, cohort in enumerate(cohorts):
            owns = [dict(leaves(own)) for own in own_spaces[cohort.slots]] if own_spaces else []
            mask_at, mask_width = 0, sum(mask_parts(cohort.action_space))
            for path, space in leaves(cohort.action_space):
                own = [own[path] for own in owns] or [space]
                leaf = _make_leaf(space, own, cohort, len(agents), mask_at, mask_width)
                root = () if cohort.name is None else (cohort.name,)
                self.parts.append(_Part(index, (*root, *path), space, leaf))
                mask_at += sum(mask_parts(space))
        self._shape = by_cohort(cohorts, [space_tree(cohort.action_space) for cohort in cohorts])
        self._is_nested = isinstance(self._shape, dict | tuple)

    def read(self, actions: Any, num_envs: int) -> list[np.ndarray]:
        """A C-contiguous array for each part, of the right shape and kind. May be the caller's."""
        if self._is_nested:
            _require_structure(self._shape, actions, ())
        arrays = []
        for part in self.parts:
            value = tree_get(actions, part.path) if part.path else actions
            ready = part.leaf.is_ready(value, num_envs)
            arrays.append(value if ready else _convert(part, value, num_envs))
        return arrays

    def store(
        self,
        actions: Any,
        targets: Sequence[np.ndarray],
        active: np.ndarray,
        masks: Sequence[np.ndarray | None],
        illegal: str,
    ) -> None:
        """Check the active slots' actions and copy them; the other slots get action 0."""
        policy = ILLEGAL_POLICIES.index(illegal)
        arrays = self.read(actions, len(active))
        for index, part in enumerate(self.parts):
            if type(part.leaf) is Leaf:
                targets[index][...] = arrays[index]
                continue
            fault = part.leaf.store(
                arrays[index], targets[index], active, masks[part.cohort], policy
            )
            if fault is not None:
                raise self._refusal(part, arrays[index], *fault)

    def checked(
        self,
        actions: Any,
        active: np.ndarray,
        masks: Sequence[np.ndarray | None],
        illegal: str,
    ) -> Any:
        """What `store` would write, as new arrays in the form of the actions."""
        targets = [np.empty((len(active), *p.leaf.shape), p.leaf.dtype) for p in self.parts]
        self.store(actions, targets, active, masks, illegal)
        return self.nest(targets)

    def nest(self, arrays: Sequence[np.ndarray]) -> Any:
        """The inverse of `read`."""
        if not self._is_nested:
            return arrays[0]
        remaining = iter(arrays)
        return tree_map(lambda _: next(remaining), self._shape)

    def sample(
        self, active: np.ndarray, masks: Sequence[np.ndarray | None], generator: np.ndarray
    ) -> Any:
        return self.nest(
            [
                _sample_ragged(part, len(active), generator)
                if type(part.leaf) is Leaf
                else part.leaf.sample(active, masks[part.cohort], generator)
                for part in self.parts
            ]
        )

    def _refusal(self, part: _Part, array: np.ndarray, index: int, fault: str) -> BadActionError:
        place = tuple(map(int, np.unravel_index(index, array.shape)))
        agent = self.agents[self.cohorts[part.cohort].slots.start + place[1]]
        problem = {
            "range": f"outside that agent's action space (the batch's is {part.space})",
            "masked": 'illegal: its action mask forbids it. Pass illegal="replace" to play the '
            "first legal action instead",
            "nan": "not a number",
        }[fault]
        found = f"is {'NaN' if fault == 'nan' else array[place]}, which is {problem}"
        return BadActionError(place[0], agent, path_name("actions", part.path), [*place[1:]], found)


def _make_leaf(
    space: Any, owns: list[Any], cohort: Cohort, all_agents: int, mask_at: int, mask_width: int
) -> Leaf:
    if is_ragged(space):
        return Leaf(object, object, (cohort.size,), cohort.slots.start, all_agents)
    place = ((cohort.size, *space.shape), cohort.slots.start, all_agents)

    def table(values: list[Any], dtype: type, fill: int = 0) -> np.ndarray:
        """`[agent, element]` from one value for each of `owns`."""
        rows = [
            pad_to(np.broadcast_to(value, own.shape).astype(dtype), space.shape, fill).ravel()
            for value, own in zip(values, owns, strict=True)
        ]
        return np.ascontiguousarray(np.broadcast_to(rows, (cohort.size, rows[0].size)))

    if space.dtype.kind == "f":
        bounds = table([own.low for own in owns], float), table([own.high for own in owns], float)
        return FloatLeaf(space.dtype, *place, bounds)
    low, high = zip(*map(_integer_bounds, owns), strict=True)
    drawn = table(list(low), np.int64), table(list(high), np.int64)
    counts, accepted = np.zeros(drawn[0].shape[1], np.int64), drawn
    if (parts := choices(space)) is not None:
        counts = parts[1].ravel()
    elif isinstance(space, MultiBinary) or space.dtype == bool:
        accepted = np.zeros_like(drawn[0]), np.ones_like(drawn[0])
    else:  # a Box passes unclipped, as far as its dtype goes
        limits = np.iinfo(np.int64 if space.dtype == np.uint64 else space.dtype)
        least = 0 if space.dtype.kind == "u" else limits.min
        accepted = np.full_like(drawn[0], least), np.full_like(drawn[0], limits.max)
    masks = mask_at + np.cumsum(counts) - counts, counts, mask_width
    return IntegerLeaf(space.dtype, *place, accepted, drawn, masks)


def _integer_bounds(space: Any) -> tuple[Any, Any]:
    if (parts := choices(space)) is not None:
        return parts[0], parts[0] + parts[1] - 1
    if isinstance(space, MultiBinary):
        return 0, 1
    most = np.iinfo(np.int64).max
    return space.low, np.minimum(space.high, most) if space.dtype == np.uint64 else space.high


def _require_structure(shape: Any, value: Any, path: Path) -> None:
    if isinstance(shape, dict):
        if not isinstance(value, Mapping) or value.keys() != shape.keys():
            found = f"the keys {list(value)}" if isinstance(value, Mapping) else _kind(value)
            raise ValueError(
                f"{path_name('actions', path)} must be a dict with the keys {list(shape)}, "
                f"not {found}"
            )
        for key, child in shape.items():
            _require_structure(child, value[key], (*path, key))
    elif isinstance(shape, tuple):
        if not isinstance(value, tuple | list) or len(value) != len(shape):
            found = str(len(value)) if isinstance(value, tuple | list) else _kind(value)
            raise ValueError(
                f"{path_name('actions', path)} must be a tuple of {len(shape)} parts, not {found}"
            )
        for index, child in enumerate(shape):
            _require_structure(child, value[index], (*path, index))


def _kind(value: Any) -> str:
    return f"a value of type {type(value).__name__}"


def as_numpy(value: Any) -> np.ndarray:
    """Anything that NumPy or DLPack can read, and torch tensors on any device."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        return (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy()
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        return np.array([as_numpy(item) for item in value])
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    return np.asarray(value)


def _convert(part: _Part, value: Any, num_envs: int) -> np.ndarray:
    name, shape = path_name("actions", part.path), (num_envs, *part.leaf.shape)
    expected = f"{name} must have the shape {shape}, which is [env, agent, ...]"
    if is_ragged(part.space):
        if len(value) != num_envs or any(len(row) != shape[1] for row in value):
            raise ValueError(expected)
        return np.fromiter((item for row in value for item in row), object).reshape(shape)
    try:
        array = as_numpy(value)
    except ValueError as error:
        raise ValueError(f"{expected}, but is no array: {error}") from None
    if array.dtype.hasobject:
        hint = ". Stack the agents in the order of env.agents" * isinstance(value, Mapping)
        raise ValueError(f"{expected}, and hold numbers, but is {_kind(value)}{hint}")
    if array.shape != shape:
        lacks_agents = shape[1] == 1 and array.shape == (num_envs, *shape[2:])
        hint = ". A single agent has an axis too: pass actions[:, None]" if lacks_agents else ""
        raise ValueError(f"{expected}, not {array.shape}{hint}")
    if array.dtype.kind not in ("biuf" if part.space.dtype.kind == "f" else "biu"):
        raise ValueError(f"{name} has dtype {array.dtype}, which does not fit {part.space}")
    if array.dtype == np.uint64:  # too large for int64 must stay out of range, not wrap
        array = np.minimum(array, np.uint64(np.iinfo(np.int64).max))
    return np.require(array, part.leaf.source_dtype, ["C", "A", "E"])


def _sample_ragged(part: _Part, num_envs: int, generator: np.ndarray) -> np.ndarray:
    part.space.seed(draw_seed(generator))
    count = num_envs * part.leaf.shape[0]
    return np.fromiter((part.space.sample() for _ in range(count)), object).reshape(num_envs, -1)
