"""IQL (Tampuu et al., 2017), VDN (Sunehag et al., 2018) and QMIX (Rashid et al., 2018).

They differ only in their mixer. The targets are double Q-learning's (van Hasselt et al., 2016).
"""

from __future__ import annotations

from typing import Any

from marlcore.engine.vector_env import VectorEnv
from marlcore.training.algorithms.batches import Batch
from marlcore.training.algorithms.off_policy import Replaying, Targets
from marlcore.training.algorithms.q_learning import QLearning
from marlcore.training.peers import Peers


class Dqn(QLearning, Replaying):
    """Q-learning from a replay, with target networks."""

    def __init__(self, env: VectorEnv, settings: Any, peers: Peers) -> None:
        super().__init__(env, settings, peers)
        mixers = [] if self.mixer is None else [self.mixer]
        self.targets = Targets([*self.actors, *self.idlers, *mixers])

    def estimate(self, batch: Batch) -> None:
        self.add_targets(batch, self.targets)


class Iql(Dqn):
    """Each agent learns its own return."""

    settings: Any = {"mixer": "none"}  # noqa: RUF012


class Vdn(Dqn):
    """The team's value is the sum of its agents'."""


class Qmix(Dqn):
    """The team's value rises with each agent's, in a way that depends on the state."""

    settings: Any = {"mixer": "qmix"}  # noqa: RUF012
