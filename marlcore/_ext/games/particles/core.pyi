from typing_extensions import disjoint_base

from marlcore._ext.game import Game

MAX_AGENTS: int
MAX_FORESTS: int
RADII: dict[str, float]

@disjoint_base
class ParticleCore(Game):
    @property
    def _sizes(self) -> tuple[int, int, int, int, tuple[int, int]]: ...
    def _set_sizes(
        self,
        agents: int,
        landmarks: int,
        *,
        landmark_extent: float = 1,
        goals: int = 0,
        goal_choices: int | None = None,
        messages: tuple[int, int] = ...,
    ) -> None: ...
    def _attach(self, continuous: bool, reports: bool) -> None: ...
    def _set_curriculum(self, ends_on_success: bool) -> None: ...
    def _limit_sight(self, agents: int | None, landmarks: int | None, compact: bool) -> None: ...

class SimpleCore(ParticleCore):
    def _configure(self) -> None: ...

@disjoint_base
class SpreadCore(ParticleCore):
    def _configure(self, agents: int) -> None: ...

class SpeakerListenerCore(ParticleCore):
    def _configure(self) -> None: ...

@disjoint_base
class ReferenceCore(ParticleCore):
    def _configure(self) -> None: ...

class AdversaryCore(ParticleCore):
    def _configure(self, good: int) -> None: ...

class PushCore(ParticleCore):
    def _configure(self) -> None: ...

class CryptoCore(ParticleCore):
    def _configure(self) -> None: ...

@disjoint_base
class ChaseCore(ParticleCore):
    def _configure(
        self, hunters: int, prey: int, obstacles: int, food: int = 0, forests: int = 0
    ) -> None: ...

@disjoint_base
class TagCore(ChaseCore): ...

class WorldCommCore(ChaseCore): ...
