"""Keeps the latest frames of each env, and hands windows of them back as rollouts."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from marlcore.layout.trees import path_name, tree_items, tree_map
from marlcore.machine import require_memory
from marlcore.rollouts.rollout import Boundary, Rollout
from marlcore.validation import require_count

_OF_FRAME = ("obs", "state", "action_mask", "active")
_OF_DECISION = ("actions", "extras", "episode_step")
_OF_OUTCOME = (
    "reward", "terminated", "truncated", "done", "timeout", "valid", "episode_return",
    "episode_length",
)  # fmt: skip
_COLUMNS = (*_OF_FRAME, *_OF_DECISION, *_OF_OUTCOME)


class Replay:
    """A ring of rows for each env, which holds each frame once, in its own dtype.

    The successor of a `valid` row is always the next row. So a final frame has a row of its own,
    which is not valid, and repeats the actions and extras of the step before it.

    Args:
        rows: How many it keeps of each env.
        max_bytes: It keeps fewer if they would take more than this.

    Attributes:
        rows: As many as it keeps, once the first rollout has shown their size.
    """

    def __init__(self, rows: int, max_bytes: int = 1 << 30) -> None:
        self.rows = require_count("rows", rows, low=2, high=2**62)
        self.max_bytes = require_count("max_bytes", max_bytes, high=2**62)
        self._arrays: dict[str, Any] = {}  # [env, row, ...]
        self._written = np.zeros(0, np.int64)  # for each env, the overwritten rows included
        #: For each env: the last row is a frame whose step is yet to come.
        self._is_open = np.zeros(0, bool)
        self._steps, self._turn_based = 0, False

    def __len__(self) -> int:
        """The count of rows that it holds, of all envs."""
        return int(np.minimum(self._written, self.rows).sum())

    @property
    def nbytes(self) -> int:
        """What it takes when it is full."""
        return sum(array.nbytes for _, array in _arrays_in(self._arrays))

    def rows_for(self, rollout: Rollout) -> int:
        """How many such rows of each env fit. It refuses a rollout that is too long to keep."""
        steps, envs = rollout.done.shape
        row_bytes = sum(array[0].nbytes for _, array in _arrays_in(_columns_of(rollout)))
        rows = min(self.rows, self.max_bytes // row_bytes)
        if rows < (needed := 2 * steps):
            raise ValueError(
                f"a rollout of {steps} steps may need {needed} rows for each of {envs} envs, which "
                f"take {needed * row_bytes:,} bytes, but the replay is limited to {self.rows} rows "
                f"and {self.max_bytes:,} bytes"
            )
        require_memory(rows * row_bytes, "this replay needs", "keep fewer frames")
        return rows

    def add(self, rollout: Rollout) -> None:
        """Keep a rollout of the same envs as the last. They may have been reset in between."""
        columns, rows = _columns_of(rollout), self.rows_for(rollout)
        if not self._arrays:
            self._allocate(columns, rollout.done.shape[1], rows)
        self._require_form(columns)
        valid, boundary = rollout.valid, rollout.boundary
        envs = np.arange(valid.shape[1])

        # The open row is this rollout's first frame, unless the env has started again.
        last_step = self._arrays["episode_step"][envs, (self._written - 1) % self.rows]
        first = self._written - (self._is_open & valid[0] & (last_step == rollout.episode_step[0]))
        goes_on, is_kept = valid & ~rollout.done, valid.copy()
        is_kept[1:] |= goes_on[:-1]  # a crashed step's frame is still the last one's successor
        followed = valid[boundary.time, boundary.env].nonzero()[0]
        before = boundary.time[followed], boundary.env[followed]
        sizes = is_kept.astype(np.int64)
        sizes[before] += 1
        places = first + sizes.cumsum(0) - sizes

        kept: Any = np.s_[:] if is_kept.all() else is_kept
        self._write(np.broadcast_to(envs, valid.shape)[kept], places[kept], _taken(columns, kept))
        successors = _taken({name: getattr(boundary, name) for name in _OF_FRAME}, followed)
        successors |= _taken({name: columns[name] for name in _OF_DECISION}, before)
        successors["episode_step"] += 1
        self._write(before[1], places[before] + 1, successors | dict.fromkeys(_OF_OUTCOME, 0))
        self._written, self._is_open = first + sizes.sum(0), goes_on[-1]
        self._steps, self._turn_based = self._steps + len(valid), rollout.turn_based

    def sample(self, windows: int, steps: int, rng: np.random.Generator) -> Rollout:
        """Draw windows of `steps` rows and the one after, as a rollout `[steps + 1, window]`.

        A window starts anywhere, and runs on into later episodes. Its last row is never valid,
        so that one pass of a network over it values every valid step and its successor.
        """
        windows, steps = require_count("windows", windows), require_count("steps", steps)
        held = self._held()
        ends = held.cumsum()
        drawn = rng.integers(ends[-1], size=windows)
        envs = ends.searchsorted(drawn, "right")
        return self._windows(envs, self._written[envs] - (ends[envs] - drawn), steps)

    def whole(self) -> Rollout:
        """All that it holds, with a window for each env."""
        held = self._held()
        return self._windows(np.arange(len(held)), self._written - held, int(held.max()) - 1)

    def state_dict(self) -> dict[str, Any]:
        """Its live arrays, `[env, ...]`, without the rows that no env can have reached."""
        arrays = _taken(self._arrays, np.s_[:, : 2 * self._steps])
        ends = {"written": self._written, "is_open": self._is_open} if arrays else {}
        sizes = {"rows": self.rows, "steps": self._steps, "turn_based": self._turn_based}
        return {"arrays": arrays, **ends, **sizes}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.rows, self._steps = state["rows"], state["steps"]
        self._turn_based, self._arrays = state["turn_based"], {}
        self._written, self._is_open = self._written[:0], self._is_open[:0]
        if stored := state["arrays"]:
            self._allocate(stored, len(state["written"]), self.rows)
            self._written[:], self._is_open[:] = state["written"], state["is_open"]
            for (_, kept), (_, part) in zip(*map(_arrays_in, (self._arrays, stored)), strict=True):
                kept[:, : part.shape[1]] = part

    def _held(self) -> np.ndarray:
        if not len(self):
            raise ValueError("the replay is empty; add a rollout with a valid step first")
        return np.minimum(self._written, self.rows)

    def _allocate(self, like: Mapping[str, Any], envs: int, rows: int) -> None:
        self._arrays = _mapped(lambda a: np.zeros((envs, rows, *a.shape[2:]), a.dtype), like)
        self._written, self._is_open = np.zeros(envs, np.int64), np.zeros(envs, bool)
        self.rows = rows

    def _require_form(self, columns: Mapping[str, Any]) -> None:
        ours, theirs = (
            {path: (a.dtype, a.shape[axis], *a.shape[2:]) for path, a in _arrays_in(tree)}
            for tree, axis in ((self._arrays, 0), (columns, 1))
        )
        for path in {**ours, **theirs}:
            if ours.get(path) != theirs.get(path):
                raise ValueError(
                    f"the replay holds {path_name(path[0], path[1:])} as {ours.get(path)}, for "
                    f"(dtype, envs, ...), but this rollout has {theirs.get(path)}"
                )

    def _write(self, envs: np.ndarray, places: np.ndarray, columns: Mapping[str, Any]) -> None:
        at = envs, places % self.rows
        for name, values in columns.items():
            _mapped(lambda kept, new: kept.__setitem__(at, new), self._arrays[name], values)

    def _windows(self, envs: np.ndarray, starts: np.ndarray, steps: int) -> Rollout:
        """One that passes an env's newest row repeats that, with nobody active."""
        places, last = starts + np.arange(steps + 1)[:, None], self._written[envs] - 1
        flat = envs * self.rows + np.minimum(places, last) % self.rows

        def take(array: np.ndarray) -> np.ndarray:
            return array.reshape(math.prod(array.shape[:2]), *array.shape[2:]).take(flat, 0)

        columns = _mapped(take, self._arrays)
        columns["active"][places > last] = False
        for name in _OF_OUTCOME:
            columns[name][-1] = 0
        frames = _taken({name: columns[name] for name in _OF_FRAME}, -1)
        boundary = Boundary(np.full(len(envs), steps), np.arange(len(envs)), **frames)
        return Rollout(**columns, boundary=boundary, turn_based=self._turn_based)


def _columns_of(rollout: Rollout) -> dict[str, Any]:
    return {name: getattr(rollout, name) for name in _COLUMNS}


def _arrays_in(tree: Any) -> list[tuple[Any, np.ndarray]]:
    return [(path, array) for path, array in tree_items(tree) if array is not None]


def _mapped(function: Any, tree: Any, *others: Any) -> Any:
    """As `tree_map`, but None stays None."""
    return tree_map(lambda a, *rest: None if a is None else function(a, *rest), tree, *others)


def _taken(tree: Any, index: Any) -> Any:
    return _mapped(lambda array: array[index], tree)
