"""StarCraft II: the real game as a batch, and drop-in classes over it or over `battle`."""

from marlcore.wrappers.starcraft.real_game import vectorize_smac
from marlcore.wrappers.starcraft.smac_env import StarCraft2Env
from marlcore.wrappers.starcraft.xuance_envs import XuanCeEnv, XuanCeVecEnv

__all__ = ["StarCraft2Env", "XuanCeEnv", "XuanCeVecEnv", "vectorize_smac"]
