"""`AliveFirst`: the living agents of each group in its first rows."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np

from marlcore import VectorEnv, VectorWrapper
from marlcore.engine.frames import Frame, Outcome, map_agents
from marlcore.engine.vector_env import MOVES_ROWS
from marlcore.kernels import compact, fire_sort
from marlcore.layout.axes import BY_AGENT, BY_ENV
from marlcore.layout.trees import tree_map
from marlcore.validation import unknown_name
from marlcore.wrappers.common import group_slots, take_rows


class AliveFirst(VectorWrapper):
    """Within each group, living agents come first in every per-agent array of the frame.

    Actions come in that order, and the rewards and flags that answer them return in it. The info
    gains `order`, the slot of each row; `num_alive`, `[env, group]`; and `next_row`, where each
    acting row is in the next frame (the final one where done). Episode returns stay in slot order.

    Args:
        env: Any batch.
        pairwise: `{key: (row_group, column_group)}` for matrices of `info["env"]` that should
            hold living by living agents in their top-left corner.
    """

    frame_keys = ("alive",)
    added_axes: ClassVar = {"order": BY_AGENT, "next_row": BY_AGENT, "num_alive": BY_ENV}
    added_tags = (MOVES_ROWS,)
    rowwise = keeps_returns = True
    copies_actions = False

    def __init__(
        self, env: VectorEnv, pairwise: Mapping[str, tuple[str, str]] | None = None
    ) -> None:
        if isinstance(env, VectorEnv) and MOVES_ROWS in env.wrapper_tags:
            raise ValueError("this batch is under AliveFirst already")
        super().__init__(env)
        self._pairwise = {
            key: (group_slots(env, rows), group_slots(env, columns))
            for key, (rows, columns) in (pairwise or {}).items()
        }
        self._unseen = set(self._pairwise)
        self._info_keys: set[str] = set()
        self._slots = np.arange(env.num_agents)

    def scripted_actions(self) -> Any:
        return self._by_cohort(self.env.scripted_actions(), self.acted_frame()["alive"])

    def transform_frame(self, frame: Frame) -> Frame:
        alive, own_info = frame["alive"], frame["env"]
        frame = map_agents(
            self.env, frame, partial(self._sort, alive=alive), partial(self._by_cohort, alive=alive)
        )
        frame["env"] |= self._sorted_matrices(own_info, alive)
        frame["order"] = self._order(alive)
        starts = [slots.start for slots in self.groups.values()]
        frame["num_alive"] = np.add.reduceat(alive, starts, axis=1, dtype=np.int32)
        return frame

    def transform_actions(self, actions: Any, frame: Frame) -> Any:
        row_of = _inverse(self._order(frame["alive"]))
        return self._map_cohorts(
            actions, lambda array, slots: take_rows(array, row_of[:, slots] - slots.start)
        )

    def transform_outcome(self, outcome: Outcome, previous_frame: Frame) -> Outcome:
        alive = previous_frame["alive"]
        outcome = map_agents(
            self.env,
            outcome,
            partial(self._sort, alive=alive),
            partial(self._by_cohort, alive=alive),
        ) | {"episode_return": outcome["episode_return"]}
        if self.in_reset:  # nobody has acted
            outcome["next_row"] = np.tile(self._slots, (len(alive), 1))
        else:
            row_of = _inverse(self._order(self.successor("alive")))
            outcome["next_row"] = take_rows(row_of, self._order(alive))
        while self._unseen and outcome["valid"].any():  # a misspelt key must not pass in silence
            problem = unknown_name("pairwise key", self._unseen.pop(), sorted(self._info_keys))
            warnings.warn(problem, RuntimeWarning, stacklevel=2)
        return outcome

    def _order(self, alive: np.ndarray) -> np.ndarray:
        return self._sort(np.broadcast_to(self._slots, alive.shape), alive)

    def _sort(self, array: np.ndarray, alive: np.ndarray, slots: slice | None = None) -> np.ndarray:
        """`array` has the agents in `slots`, by default all, on its second axis."""
        slots = slots or slice(0, self.num_agents)
        if array.dtype.hasobject:
            return take_rows(array, self._order(alive)[:, slots] - slots.start)
        result = self.new_array(array.shape, array.dtype)
        for group in self.groups.values():
            if slots.start <= group.start < slots.stop:
                columns = slice(group.start - slots.start, group.stop - slots.start)
                compact(array[:, columns], alive[:, group], out=result[:, columns])
        return result

    def _by_cohort(self, value: Any, alive: np.ndarray) -> Any:
        return self._map_cohorts(value, lambda array, slots: self._sort(array, alive, slots))

    def _map_cohorts(self, value: Any, function: Any) -> Any:
        if self.layout != "grouped":
            return tree_map(lambda array: function(array, slice(0, self.num_agents)), value)
        return {
            group: tree_map(lambda array, g=group: function(array, self.groups[g]), group_value)
            for group, group_value in value.items()
        }

    def _sorted_matrices(self, entries: dict[Any, Any], alive: np.ndarray) -> dict[Any, Any]:
        result = {}
        if self._unseen:
            self._unseen -= entries.keys()
            self._info_keys |= {str(key) for key in entries if not str(key).startswith("_")}
        for key, (rows, columns) in self._pairwise.items():
            if key not in entries:
                continue
            expected = (len(alive), rows.stop - rows.start, columns.stop - columns.start)
            if np.shape(entries[key]) != expected:
                raise ValueError(
                    f"info['env'][{key!r}] has the shape {np.shape(entries[key])}, but its "
                    f"pairwise groups make it {expected}"
                )
            result[key] = fire_sort(entries[key], alive[:, rows], alive[:, columns])
        return result


def _inverse(order: np.ndarray) -> np.ndarray:
    inverse = np.empty_like(order)
    inverse[np.arange(len(order))[:, None], order] = np.arange(order.shape[1])
    return inverse
