"""What is particular to envs written for HARL or on-policy MAPPO: spaces, actions and the state."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Tuple

from marlcore.layout.spaces import as_gymnasium, space_of_state


def speaks_harl(env: Any) -> bool:
    if not hasattr(env, "share_observation_space"):
        return False
    actions = getattr(env, "action_space", None)
    is_counted = type(actions).__name__ == "Tuple" and hasattr(env, "n_agents")
    return is_counted or isinstance(actions, list | tuple)


def spaces_by_agent(spaces: Any) -> Tuple:
    return Tuple(map(_space, getattr(spaces, "spaces", spaces)))


def _space(space: Any) -> Space:
    """A list is a shape. SMAC's goes on with a list for each of the vector's parts."""
    if isinstance(space, list) and space and isinstance(space[0], Integral):
        shape = space if all(isinstance(size, Integral) for size in space) else space[:1]
        return Box(-np.inf, np.inf, tuple(map(int, shape)), np.float32)
    return as_gymnasium(space)


class HarlDialect:
    """Makes the batch's state of an env's shared observations, which have a row for each agent.

    The state is that row if the first frame's rows are all alike, and otherwise all of the rows.

    Attributes:
        shared: The shared observations of the present frame, or None.
    """

    def __init__(self, env: Any, view: Space, count: int, by_agent: bool = False) -> None:
        self.shared: Any = None
        self._view, self._count = view, count
        self._by_agent: bool | None = by_agent or None  # None until a frame has shown it
        declared: Any = getattr(env, "share_observation_space", None)
        if isinstance(declared, list | tuple) or type(declared).__name__ == "Tuple":
            declared = declared[0] if len(declared) else None
        self._row = None if declared is None else _space(declared)

    def is_frame(self, result: Any) -> bool:
        """Whether a reset gave the protocol's three values, and not the views of three agents."""
        if not isinstance(result, tuple | list) or len(result) != 3:
            return False
        views = result[0]
        if not (isinstance(views, tuple | list) or np.ndim(views)) or len(views) != self._count:
            return False
        return self._count != 3 or result[2] is None or self._is_view(views[0])

    def _is_view(self, value: Any) -> bool:
        shape = self._view.shape
        return not isinstance(self._view, Tuple) if shape is None else np.ndim(value) == len(shape)

    @staticmethod
    def join(actions: list[Any]) -> Any:
        """The trainers give `[agent, width]`, where a Discrete action has width 1."""
        rows: list[Any] = [a if isinstance(a, dict | tuple) else np.atleast_1d(a) for a in actions]
        is_array = all(isinstance(row, np.ndarray) and row.shape == rows[0].shape for row in rows)
        return np.stack(rows) if is_array else rows

    def _rows(self) -> np.ndarray:
        rows = np.asarray(self.shared)
        if self._row is not None and rows.shape == self._row.shape:  # all agents share one state
            return np.broadcast_to(rows, (self._count, *rows.shape))
        if rows.dtype.kind not in "biuf" or rows.shape[:1] != (self._count,):
            raise ValueError(
                f"share_obs must have an array for each of {self._count} agents, not "
                f"{self.shared!r:.80}"
            )
        return rows

    def state(self) -> Any:
        if self.shared is None:
            return None
        rows = self._rows()
        if self._by_agent:
            return rows
        if (rows == rows[0]).all() or all(np.array_equal(row, rows[0], True) for row in rows):
            return rows[0]
        if self._by_agent is None:
            return rows
        raise ValueError(
            "the agents' shared observations were alike in the first frame, so the state has room "
            'for one, but now they differ. To keep each agent\'s, pass protocol="harl_fp"'
        )

    def state_space(self) -> Space | None:
        """The space of the present `state`."""
        state, row = self.state(), self._row
        if not isinstance(row, Box) or self._rows().shape[1:] != row.shape:
            return space_of_state(state)
        low, high = (np.broadcast_to(bound, np.shape(state)) for bound in (row.low, row.high))
        return Box(low, high, dtype=row.dtype.type)  # type: ignore[union-attr]

    def settle(self, state_space: Space) -> None:
        """Keep to the batch's space, which another env's frame may have decided."""
        axes = len(state_space.shape or ())
        if self.shared is not None:
            self._by_agent = axes == self._rows().ndim
        elif self._row is not None:
            self._by_agent = axes > len(self._row.shape or ())
