"""Hanabi, equal to DeepMind's as OpenSpiel has it."""

from marlcore.games.hanabi.game import Hanabi
from marlcore.games.hanabi.variants import SMALL

__all__ = ["SMALL", "Hanabi"]
