"""`overcooked`: two cooks make soup together. The twin of overcooked_ai."""

from marlcore.games.overcooked.game import Overcooked as Overcooked
from marlcore.games.overcooked.scenes import settings_of as settings_of
