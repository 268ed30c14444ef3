"""The built-in games, a folder each, and what a game of your own is written with."""

from marlcore._ext.game import Game
from marlcore.compiled.jit.base import JitGame
from marlcore.compiled.jit.errors import GameCodeError
from marlcore.compiled.settings import Setting
from marlcore.layout.spec import Spec

__all__ = ["Game", "GameCodeError", "JitGame", "Setting", "Spec"]
