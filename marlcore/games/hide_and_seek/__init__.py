"""`hide_and_seek`: two teams among walls, boxes and ramps, after Baker et al. (2019)."""

from marlcore.games.hide_and_seek.game import HideAndSeek as HideAndSeek
