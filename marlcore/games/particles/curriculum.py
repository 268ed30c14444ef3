"""mpe2's `curriculum` and `terminate_on_success`, which spread and tag have."""

from __future__ import annotations

from typing import Any

import numpy as np

from marlcore.compiled.settings import Setting
from marlcore.games.memory import Field
from marlcore.games.particles.common import ParticleGame
from marlcore.layout.spec import Spec
from marlcore.validation import require_count

CURRICULUM_SETTINGS = {
    "curriculum": Setting(False, "start at an easy stage; see advance_curriculum"),
    "terminate_on_success": Setting(False, "end the episode as soon as the task is done"),
}


class CurriculumGame(ParticleGame):
    """Each env has its own stage, which lasts over resets."""

    _last_stage = 0

    def setup(self, **settings: Any) -> Spec:
        self._has_stages, ends_early = map(settings.pop, CURRICULUM_SETTINGS)
        spec = super().setup(**settings)
        self._set_curriculum(ends_early)
        return spec

    def _declaration(self) -> dict[str, Field]:
        return super()._declaration() | (self._stage_fields() if self._has_stages else {})

    def _stage_fields(self) -> dict[str, Field]:
        stage = Field(np.int32, (), 0, self._last_stage, in_scene=False, settable=True)
        return {"curriculum_stage": stage}

    def _stages(self) -> np.ndarray:
        if not self._has_stages:
            raise ValueError("this game has no stages; make it with curriculum=True")
        return self.memory["curriculum_stage"]

    def set_curriculum_stage(self, env: int, stage: int) -> None:
        """As in mpe2, a stage beyond either end means that end."""
        self._stages()[env] = min(max(require_count("stage", stage, -(2**63)), 0), self._last_stage)

    def advance_curriculum(self, env: int) -> None:
        self.set_curriculum_stage(env, self._stages()[env] + 1)
