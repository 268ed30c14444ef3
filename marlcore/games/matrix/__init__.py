"""`matrix`: games that are a table of payoffs, which tell algorithms apart in seconds."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete

from marlcore._ext.games.matrix.core import MatrixCore
from marlcore.compiled.settings import Setting
from marlcore.games.declared import DeclaredGame
from marlcore.games.matrix.drawing import draw_tables
from marlcore.games.matrix.tables import NAMES, best_actions, stages_of
from marlcore.games.memory import Field
from marlcore.layout.spec import Spec

EPISODE_STEPS = 25


class Matrix(MatrixCore, DeclaredGame):
    """Players choose at once, and a table says what each is paid."""

    settings: ClassVar[Mapping[str, Setting]] = {
        "payoffs": Setting("climbing", f"{', '.join(NAMES)}, or a table", kind=object),
        "k": Setting(None, "what a mismatch costs in 'penalty'; by default 100", kind=float),
        "players": Setting(None, "how many, where the table's shape does not tell", kind=int),
        "rounds": Setting(
            None, "terminate after so many, not at the time limit", kind=int, low=1, high=10**9
        ),
        "observe_actions": Setting(False, "show everyone's last action", changes_view=True),
    }

    def setup(
        self,
        payoffs: Any,
        k: float | None,
        players: int | None,
        rounds: int | None,
        observe_actions: bool,
    ) -> Spec:
        self._stages = stages = stages_of(payoffs, k, players)
        choices, count = stages.choices, len(stages.payoffs)
        self._best = best_actions(stages)
        self._rounds = rounds = rounds or int(count > 1)
        fields = {
            "stage": Field(np.int32, (), 0, count - 1, default=0),
            "rounds_played": Field(
                np.int32, (), 0, max(rounds - 1, 0), default=0, reach=(0, rounds)
            ),
            "last_actions": Field(
                np.int32, (len(choices),), -1, np.subtract(choices, 1), default=-1
            ),
        }
        self.declare(fields)
        width = self._configure(*stages, rounds, observe_actions)
        return Spec(
            [f"agent_{index}" for index in range(len(choices))],
            Box(0, 1, (width,)),
            Discrete(max(choices)),
            state_space=Box(0, 1, (width,)),
            masks=len(set(choices)) > 1,
            max_episode_steps=rounds * min(count, 2) or EPISODE_STEPS,
            render_fps=2,
        )

    def identity(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        digest = hashlib.sha256(self._stages.payoffs.astype("<f4").tobytes()).hexdigest()[:16]
        return {
            "payoffs": f"{' by '.join(map(str, self._stages.choices))}, with the digest {digest}",
            "rounds": self._rounds,
            "observe_actions": settings["observe_actions"],
        }

    def scripted_actions(self, start: int, stop: int) -> np.ndarray:
        return self._best[self.memory["stage"][start:stop]]

    def draw(self, env: int) -> np.ndarray:
        stage, last_actions = self.memory["stage"][env], self.memory["last_actions"][env]
        return draw_tables(self._stages, stage, last_actions)
