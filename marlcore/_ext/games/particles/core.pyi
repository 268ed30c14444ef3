from marlcore._ext.game import Game

MAX_AGENTS: int
RADII: dict[str, float]

class ParticleCore(Game):
    def _allocate(
        self, agents: int, landmarks: int, landmark_extent: float, continuous: bool
    ) -> None: ...

class SpreadCore(ParticleCore):
    def _configure(self, agents: int, local_ratio: float, continuous: bool) -> None: ...

class TagCore(ParticleCore):
    def _configure(self, hunters: int, prey: int, obstacles: int, continuous: bool) -> None: ...
