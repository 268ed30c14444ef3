"""Level-Based Foraging, as lbforaging 2.0 plays it."""

from marlcore.games.foraging.game import Foraging

__all__ = ["Foraging"]
