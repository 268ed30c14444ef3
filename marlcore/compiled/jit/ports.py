"""Describes `actions`, `outcome` and `frame` as fields that lie behind a table of pointers.

For each call, `CallbackGame` fills the table: the env's memory, its random stream and more, and
then a pointer for each port, which is one array of the actions, the outcome or the frame.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from marlcore._ext.callback_game import FIRST_PORT, PORT_KINDS, SLOTS
from marlcore.layout.spaces import leaves, mask_parts, space_tree
from marlcore.layout.spec import Cohort, Spec, arrange, by_cohort
from marlcore.layout.trees import tree_get, tree_map
from marlcore.validation import unknown_name

MEMORY, STREAM = SLOTS["memory"], SLOTS["stream"]
_FRAME_LACKS = (
    "A frame has `state`, `action_mask`, `active` and `info` only if the Spec declares "
    "state_space, masks, turn_based and info"
)


@dataclass(frozen=True)
class Field:
    """An array, or with the shape () a number, at `offset` bytes from a pointer of the table."""

    pointer: int
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    writable: bool = True

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Record:
    """`actions`, `outcome` or `frame`, or a Dict in one. It holds Fields, Records and tuples."""

    name: str
    fields: Mapping[Any, Any]

    def lacks(self, name: str) -> str:
        known = unknown_name("attribute", name, list(self.fields))
        return f"{_FRAME_LACKS if self.name == 'frame' else f'In {self.name}'}: {known}."

    def refusal_to_assign(self, name: str) -> str:
        if name not in self.fields:
            return self.lacks(name)
        return f"{self.name}.{name} cannot be assigned. Assign its parts, or work on a copy."

    def refusal_to_index(self) -> str:
        return (
            f"{self.name} has a part for each key of its Dict, or for each group. Name one, as in "
            f"{self.name}.{next(iter(self.fields))}."
        )


def as_records(name: str, tree: Any) -> Any:
    """Turn the dicts of a tree into Records, whose entries are read as attributes."""
    if isinstance(tree, dict):
        return Record(name, {key: as_records(f"{name}.{key}", own) for key, own in tree.items()})
    if isinstance(tree, tuple):
        return tuple(as_records(f"{name}[{at}]", own) for at, own in enumerate(tree))
    return tree


class Ports:
    """The arrays that a game's methods get, in the layout of the game's own `Spec`.

    Attributes:
        cohorts: Those of that layout.
        is_direct: Whether the batch's rows have that form too. If not, they are copied.
        fields: Each port's.
        rows: For each port, `[agent, (slot, leaf, bytes)]`: where its rows lie in the batch.
    """

    def __init__(self, own: Spec, batch: Spec) -> None:
        self.cohorts, self._batch_cohorts, self._spec = arrange(own), arrange(batch), own
        self.is_direct = [c.slots for c in self.cohorts] == [c.slots for c in self._batch_cohorts]
        self.fields: list[Field] = []
        self.kinds: list[int] = []
        self.rows: list[list[tuple[int, int, int]]] = []
        agents = (len(own.agents),)
        self.action_tree = self._by_agent("action", "action_space", own.action_spaces)
        outcome = {"reward": self._whole("reward", 0, np.float32, agents)}
        outcome |= {key: self._whole(key, 0, bool, agents) for key in ("terminated", "truncated")}
        self.outcome = as_records("outcome", outcome)
        self.first_of_frame = len(self.fields)
        frame = {
            "obs": self._by_agent("obs", "observation_space", own.observation_spaces),
            "alive": self._whole("alive", 0, bool, agents),
        }
        if own.turn_based:
            frame["active"] = self._whole("active", 0, bool, agents)
        if own.masks:
            frame["action_mask"] = self._masks()
        if own.state_space is not None:
            counted = iter(range(len(leaves(own.state_space))))
            frame["state"] = tree_map(
                lambda leaf: self._whole("state", next(counted), leaf.dtype, leaf.shape),
                space_tree(own.state_space),
            )
        if own.info:
            entries = enumerate(own.info.items())
            frame["info"] = {key: self._whole("info", at, *form) for at, (key, form) in entries}
        self.frame = as_records("frame", frame)

    def actions(self, writable: bool) -> Any:
        own = tree_map(lambda f: Field(f.pointer, 0, f.dtype, f.shape, writable), self.action_tree)
        return as_records("actions", own)

    def _add(self, kind: str, dtype: Any, shape: Any, rows: list[tuple[int, int, int]]) -> Field:
        self.fields.append(Field(FIRST_PORT + len(self.fields), 0, np.dtype(dtype), tuple(shape)))
        self.kinds.append(PORT_KINDS.index(kind))
        self.rows.append(rows)
        return self.fields[-1]

    def _whole(self, kind: str, leaf: int, dtype: Any, shape: tuple[int, ...]) -> Field:
        return self._add(
            kind, dtype, shape, [(0, leaf, math.prod(shape) * np.dtype(dtype).itemsize)]
        )

    def _slots(self, cohort: Cohort, row: Callable[[int, Cohort], tuple[int, int]]) -> list[Any]:
        """`row(slot, its cohort in the batch)` gives the index of the leaf there, and its bytes."""
        of_slot = [own for own in self._batch_cohorts for _ in range(own.size)]
        return [(slot, *row(slot, of_slot[slot])) for slot in range(len(of_slot))[cohort.slots]]

    def _by_agent(self, kind: str, shared: str, own_spaces: list[Any]) -> Any:
        trees = []
        for cohort in self.cohorts:
            space, fields = getattr(cohort, shared), []
            for path, leaf in leaves(space):

                def row(slot: int, in_batch: Cohort, path: Any = path) -> tuple[int, int]:
                    own = tree_get(space_tree(own_spaces[slot]), path)
                    paths = [own_path for own_path, _ in leaves(getattr(in_batch, shared))]
                    return paths.index(path), math.prod(own.shape) * own.dtype.itemsize

                shape = cohort.size, *leaf.shape
                fields.append(self._add(kind, leaf.dtype, shape, self._slots(cohort, row)))
            remaining = iter(fields)
            trees.append(tree_map(lambda _, left=remaining: next(left), space_tree(space)))
        return by_cohort(self.cohorts, trees)

    def _masks(self) -> Any:
        widths = [sum(mask_parts(space)) for space in self._spec.action_spaces]
        cohorts = [cohort for cohort in self.cohorts if mask_parts(cohort.action_space)]
        if not cohorts:
            raise ValueError("the Spec has masks=True, but no Discrete action that could be masked")
        masks = [
            self._add(
                "mask",
                bool,
                (cohort.size, sum(mask_parts(cohort.action_space))),
                self._slots(cohort, lambda slot, _: (0, widths[slot])),
            )
            for cohort in cohorts
        ]
        return by_cohort(cohorts, masks)
