"""`TeamReward`: each agent gets its group's reward."""

from __future__ import annotations

from typing import Any

import numpy as np

from marlcore import VectorEnv, VectorWrapper
from marlcore._ext.wrappers.rows import group_sums
from marlcore.engine.frames import Frame, Outcome
from marlcore.engine.vector_env import MOVES_ROWS
from marlcore.validation import require_choice
from marlcore.wrappers.common import take_rows


class TeamReward(VectorWrapper):
    """Each agent gets the sum or the mean of its group's rewards, the dead and the waiting too.

    In a mixed batch, a slot that an env lacks gets nothing and does not count towards the mean.

    Args:
        env: Any batch.
        reduce: "sum" or "mean".
    """

    frame_keys = ()

    def __init__(self, env: VectorEnv, reduce: str = "sum") -> None:
        super().__init__(env)
        self._reduce = require_choice("way to reduce", reduce, ("sum", "mean"))
        self._teams = list(env.groups.values())
        envs = range(env.num_envs if env.layout == "padded" else 1)
        has = [
            [agent in present for agent in env.agents] for present in map(env.agent_spaces, envs)
        ]
        shares = np.array(has, np.float32)
        if reduce == "mean":
            shares /= np.maximum(group_sums(shares, self._teams), 1)
        #: `[env, agent]` of the whole batch: what each slot gets of its group's sum.
        self._shares = np.broadcast_to(shares, (env.num_envs, env.num_agents)).copy()

    def snapshot_settings(self) -> dict[str, Any]:
        return {"reduce": self._reduce}

    def transform_outcome(self, outcome: Outcome, previous_frame: Frame) -> Outcome:
        first = self.env_ids[0]
        shares = self._shares[first : first + self.num_envs]
        if MOVES_ROWS in self.wrapper_tags:
            shares = take_rows(shares, previous_frame["order"])
        return {**outcome, "reward": group_sums(outcome["reward"], self._teams) * shares}
