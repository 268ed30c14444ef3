from marlcore._ext.game import Game

LIMITS: tuple[float, float]

class CartPoleCore(Game):
    def _allocate(self) -> None: ...
