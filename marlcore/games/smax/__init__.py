"""`smax`: JaxMARL's SMAX."""

from marlcore.games.smax.game import Smax

__all__ = ["Smax"]
