"""For a program that opens envs by name: whether `make` or `vectorize` is the one to ask."""

from marlcore.compiled.registry import game_names, is_game

__all__ = ["game_names", "is_game"]
