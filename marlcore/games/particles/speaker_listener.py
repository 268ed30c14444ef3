"""`speaker_listener`: mpe2's simple_speaker_listener_v4."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from marlcore._ext.games.particles.core import SpeakerListenerCore
from marlcore.compiled.settings import Setting
from marlcore.games.canvas import GREY
from marlcore.games.particles import scripts
from marlcore.games.particles.common import (
    COMMON_SETTINGS,
    ParticleGame,
    Role,
)
from marlcore.games.particles.drawing import LANDMARK_COLORS, Picture


class SpeakerListener(SpeakerListenerCore, ParticleGame):
    """A speaker tells a listener where to go, as in mpe2's simple_speaker_listener_v4."""

    scenario, _report_shape = "speaker_listener", ()
    settings: ClassVar[Mapping[str, Setting]] = COMMON_SETTINGS

    def _prepare(self) -> dict[str, Role]:
        self._configure()
        return {"speaker_0": Role(3, moves=False, words=3), "listener_0": Role(11)}

    def _plan(self, world: Mapping[str, np.ndarray], plan: scripts.Plan) -> None:
        plan.words[:, :1] = world["goals"]
        target = scripts.named_landmarks(world["landmarks"], world["messages"])
        plan.shifts[:, 1:] = target - scripts.resting_points(world)[:, 1:]

    def _draw(self, world: Mapping[str, np.ndarray], picture: Picture) -> None:
        (goal,) = world["goals"]
        picture.goal(world["landmarks"][goal], seeker=1)
        picture.discs(world["positions"][:1], 0.075, GREY)
        picture.agents(slice(1, 2), 0.075, LANDMARK_COLORS[goal])
        picture.colored_landmarks(world["landmarks"], LANDMARK_COLORS)
        picture.message(world["positions"][0], world["messages"][0], pixels=9)
