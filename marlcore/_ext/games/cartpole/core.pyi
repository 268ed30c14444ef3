from typing_extensions import disjoint_base

from marlcore._ext.game import Game

LIMITS: tuple[float, float]

@disjoint_base
class CartPoleCore(Game):
    def _configure(self, falling_costs: bool) -> None: ...
