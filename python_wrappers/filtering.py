"""`FilterWrapper`: two teams under one controller, with the dead sorted out of the way."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Tuple

from marlcore import VectorEnv, VectorWrapper
from marlcore._ext.wrappers.rows import count_clear
from marlcore.engine.frames import Frame
from marlcore.kernels import compact, expand, fire_sort
from marlcore.layout.spaces import ARRAY_SPACES

_BLUE_DEAD, _RED_DEAD = ("obs", 4), ("obs", 5)
_EXPECTED = (
    "FilterWrapper needs one controller that observes (blues [B, ...], reds [R, ...], blue_fire "
    "[B, R], red_fire [R, B], blue_dead [B], red_dead [R]) and acts with (blue_actions [B, ...], "
    "red_actions [R, ...])"
)


class FilterWrapper(VectorWrapper):
    """For one controller that observes `(blues, reds, blue_fire, red_fire, blue_dead, red_dead)`.

    Both teams are compacted, both matrices sorted, and the flags become two counts of the dead.
    Action k of a team goes to its k-th living member, and the dead get zeros.
    """

    frame_keys = (_BLUE_DEAD, _RED_DEAD)
    rowwise = True
    copies_actions = False  # `expand` makes the copy

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        observations, actions = env.single_observation_space, env.single_action_space
        if env.num_agents != 1 or not _is_joint_view(observations, actions):
            raise ValueError(
                f"{_EXPECTED}; this batch has {env.num_agents} agents that observe {observations} "
                f"and act in {actions}. For one row for each agent, use AliveFirst"
            )
        blues, reds, blue_fire, red_fire, blue_dead, red_dead = observations
        self.single_observation_space = Tuple(
            [
                _any_order(blues),
                _any_order(reds),
                _with_zeros(blue_fire),
                _with_zeros(red_fire),
                Discrete(blue_dead.shape[0] + 1),
                Discrete(red_dead.shape[0] + 1),
            ]
        )

    def scripted_actions(self) -> Any:
        return tuple(map(compact, self.env.scripted_actions(), _living(self.acted_frame())))

    def transform_frame(self, frame: Frame) -> Frame:
        blues, reds, blue_fire, red_fire, blue_dead, red_dead = frame["obs"]
        blue, red = blue_dead == 0, red_dead == 0
        spare = self._spare
        frame["obs"] = (
            compact(blues, blue, out=spare(blues)),
            compact(reds, red, out=spare(reds)),
            fire_sort(blue_fire, blue, red, out=spare(blue_fire)),
            fire_sort(red_fire, red, blue, out=spare(red_fire)),
            count_clear(blue),
            count_clear(red),
        )
        return frame

    def transform_actions(self, actions: Any, frame: Frame) -> Any:
        teams = zip(actions, _living(frame), strict=True)
        return tuple(
            [
                expand(team_actions, alive, out=self._spare(team_actions))
                for team_actions, alive in teams
            ]
        )

    def _spare(self, model: np.ndarray) -> np.ndarray:
        return self.new_array(model.shape, model.dtype)


def _living(frame: Any) -> tuple[np.ndarray, np.ndarray]:
    return frame[_BLUE_DEAD] == 0, frame[_RED_DEAD] == 0


def _is_joint_view(observations: Any, actions: Any) -> bool:
    if not (isinstance(observations, Tuple) and isinstance(actions, Tuple)):
        return False
    parts: list[Any] = [*observations, *actions]
    if (len(observations), len(actions)) != (6, 2):
        return False
    if not all(isinstance(part, ARRAY_SPACES) and part.shape for part in parts):
        return False
    shapes = [part.shape for part in parts]
    blues, reds = shapes[0][0], shapes[1][0]
    return shapes[2:6] == [(blues, reds), (reds, blues), (blues,), (reds,)] and (
        (shapes[6][0], shapes[7][0]) == (blues, reds)
    )


def _any_order(space: Any) -> Any:
    """Bounds that hold whichever member is in a row."""
    if isinstance(space, Box):
        low, high = (np.broadcast_to(b, space.shape) for b in (space.low.min(0), space.high.max(0)))
        return Box(low, high, space.shape, low.dtype)
    if isinstance(space, MultiDiscrete):
        start = np.broadcast_to(space.start.min(0), space.shape)
        return MultiDiscrete((space.start + space.nvec).max(0) - start, start.dtype, start=start)
    return space


def _with_zeros(space: Any) -> Any:
    if isinstance(space, MultiBinary):
        return space
    if isinstance(space, Box):
        return Box(min(space.low.min(), 0), max(space.high.max(), 0), space.shape, space.low.dtype)
    start = np.full(space.shape, min(space.start.min(), 0))
    return MultiDiscrete(max((space.start + space.nvec).max(), 1) - start, space.dtype, start=start)
