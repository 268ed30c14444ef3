"""`MoverView`: a turn-based game as a game of one agent, who is whoever moves next."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from marlcore import VectorEnv, VectorWrapper
from marlcore.engine.frames import Frame, Outcome, map_agents
from marlcore.layout.axes import BY_ENV
from marlcore.layout.spec import by_cohort
from marlcore.layout.trees import tree_map
from marlcore.wrappers.common import require_fixed_rows, take_rows


class MoverView(VectorWrapper):
    """The batch has one agent, `"mover"`, with the observation and mask of whoever is to move.

    A step pays what the agent that moved earned on it. That is the team's reward in a cooperative
    game; what a waiting agent earns is not shown. `info["mover"]`, `[env]`, is the slot whose view
    the frame shows. Nobody is to move in an episode's last frame, so it shows the last mover's.

    Args:
        env: A turn-based batch in which one agent moves at a time, and all share their spaces.
    """

    frame_keys = ("active",)
    per_env_state = ("_shown", "_moved")
    added_axes: ClassVar = {"mover": BY_ENV}
    rowwise = True
    copies_actions = False

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        require_fixed_rows(env, "MoverView")
        if not env.turn_based:
            raise ValueError("MoverView is for a turn-based game, and these agents move together")
        if len(env.cohorts) > 1:
            raise ValueError('MoverView needs one space for all agents: use layout="padded"')
        (self._everyone,) = env.cohorts
        self.agents, self.groups = ["mover"], {"mover": slice(0, 1)}
        self.layout, self.turn_based = "stacked", False
        self.single_observation_space = self._everyone.observation_space
        self.single_action_space = self._everyone.action_space
        if env.layout == "grouped":
            self.noop_action = None
        #: `[env]`: the slot whose view is shown, and the one that made the last move.
        self._shown, self._moved = np.zeros((2, env.num_envs), np.int32)

    def scripted_actions(self) -> Any:
        self.who_acts()  # brings `_shown` up to date
        return self._of_cohort(self.env.scripted_actions(), self._shown)

    def remember(self, frame: Frame, rows: np.ndarray) -> None:
        movers = frame["active"].sum(1) * rows
        if movers.max() > 1:
            env = movers.argmax()
            raise ValueError(
                f"MoverView needs one mover at a time, but env {self.env_ids[env]} has "
                f"{movers[env]}"
            )
        np.copyto(self._shown, frame["active"].argmax(1), where=movers == 1)

    def transform_frame(self, frame: Frame) -> Frame:
        slots = self._shown[self.frame_rows]
        return {**self._narrowed(frame, slots), "mover": slots}

    def transform_actions(self, actions: Any, frame: Frame) -> Any:
        self._moved[:] = self._shown
        for_all = tree_map(lambda array: array.repeat(self.env.num_agents, axis=1), actions)
        return by_cohort(self.env.cohorts, [for_all])

    def transform_outcome(self, outcome: Outcome, previous_frame: Frame) -> Outcome:
        if (idle := outcome["valid"] & ~previous_frame["active"].any(1)).any():
            raise ValueError(
                f"MoverView needs a mover on every step, but env {self.env_ids[idle][0]} had none"
            )
        done, timeout = outcome["done"][:, None], outcome["timeout"][:, None]
        flags = {"terminated": done & ~timeout, "truncated": timeout.copy()}
        return self._narrowed(outcome, self._moved) | flags

    def _narrowed(self, frame: Frame, slots: np.ndarray) -> Frame:
        return map_agents(
            self.env,
            frame,
            lambda array: take_rows(array, slots[:, None]),
            lambda value: self._of_cohort(value, slots),
        )

    def _of_cohort(self, value: Any, slots: np.ndarray) -> Any:
        return tree_map(lambda array: take_rows(array, slots[:, None]), self._everyone.pick(value))
