"""Checks for envs, games and wrappers of your own."""

from marlcore.testing.conformance import check_env
from marlcore.testing.porting import compare
from marlcore.testing.scenes import scene_of

__all__ = ["check_env", "compare", "scene_of"]
