"""`AliveFirst`: the living agents of each group in its first rows."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from marlcore import VectorEnv, VectorWrapper
from marlcore.kernels import compact, fire_sort
from marlcore.toolkit import Frame, Info, Outcome, StepResult, tree_map, unknown_name
from marlcore.toolkit.sources import ResetRequest, Seeds
from marlcore.wrappers.common import BY_ENV, group_slots, is_under, select_agents, take_rows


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
    rowwise = True
    _recounts_returns = False

    def __init__(
        self, env: VectorEnv, pairwise: Mapping[str, tuple[str, str]] | None = None
    ) -> None:
        super().__init__(env)
        if is_under(env, AliveFirst):
            raise ValueError("this batch is under AliveFirst already")
        self._pairwise = {
            key: (group_slots(env, rows), group_slots(env, columns))
            for key, (rows, columns) in (pairwise or {}).items()
        }
        self._unseen = set(self._pairwise)
        self._slots = np.arange(env.num_agents)

    def scripted_actions(self) -> Any:
        actions = self.env.scripted_actions()
        self._catch_up()
        return self._by_cohort(actions, self._frame["alive"])

    def transform_frame(self, frame: Frame) -> Frame:
        alive = frame["alive"]
        for key, value in frame.items():
            if key in ("obs", "action_mask", "env_action_mask"):
                frame[key] = self._by_cohort(value, alive)
            elif key == "env":
                frame[key] = self._sort_info(value, alive)
            elif key not in BY_ENV:
                frame[key] = tree_map(
                    lambda a: self._sort(a, alive) if a.shape[:2] == alive.shape else a, value
                )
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
        for key in ("reward", "terminated", "truncated"):
            outcome[key] = self._sort(outcome[key], alive)
        outcome["next_row"] = self._order(alive)  # as slots, until the next frame is known
        return outcome

    def _reset(self, seeds: Seeds | None, request: ResetRequest) -> tuple[Any, Info]:
        obs, info = super()._reset(seeds, request)
        info["next_row"][:] = self._slots  # nobody has acted
        return obs, info

    def _receive(self, result: StepResult) -> StepResult:
        result = super()._receive(result)
        info = result[4]
        order = np.where(info["done"][:, None], info["final"]["order"], info["order"])
        info["next_row"] = take_rows(_inverse(order), info["next_row"])
        if self._unseen and info["valid"].any():
            self._require_pairwise_keys(info)
        return result

    def _require_pairwise_keys(self, info: dict[str, Any]) -> None:
        """A misspelt key must not leave a matrix unsorted in silence."""
        unseen, self._unseen = self._unseen - {*info["env"], *info["final"]["env"]}, set()
        for key in unseen:
            known = [name for name in info["env"] if not str(name).startswith("_")]
            warnings.warn(unknown_name("pairwise key", key, known), RuntimeWarning, stacklevel=2)

    def _order(self, alive: np.ndarray) -> np.ndarray:
        return self._sort(np.broadcast_to(self._slots, alive.shape), alive)

    def _sort(self, array: np.ndarray, alive: np.ndarray, slots: slice | None = None) -> np.ndarray:
        """`array` has the agents in `slots`, by default all, on its second axis."""
        slots = slots or slice(0, self.num_agents)
        if array.dtype.hasobject:
            return take_rows(array, self._order(alive)[:, slots] - slots.start)
        result = self._recycler.empty_like(array)
        for group in self.groups.values():
            if slots.start <= group.start < slots.stop:
                own = slice(group.start - slots.start, group.stop - slots.start)
                compact(array[:, own], alive[:, group], out=result[:, own])
        return result

    def _by_cohort(self, value: Any, alive: np.ndarray) -> Any:
        return self._map_cohorts(value, lambda array, slots: self._sort(array, alive, slots))

    def _map_cohorts(self, value: Any, function: Any) -> Any:
        if self.layout != "grouped":
            return tree_map(lambda array: function(array, slice(0, self.num_agents)), value)
        return {
            group: tree_map(lambda array, g=group: function(array, self.groups[g]), own)
            for group, own in value.items()
        }

    def _sort_info(self, entries: dict[Any, Any], alive: np.ndarray) -> dict[Any, Any]:
        result = select_agents(entries, lambda array: self._sort(array, alive))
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
