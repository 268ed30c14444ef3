"""StarCraft II: the real game as a batch, and drop-in classes over it or over `battle`."""

from marlcore.wrappers.starcraft.real_batch import vectorize_smac
from marlcore.wrappers.starcraft.smac_env import (
    MultiAgentEnv,
    StarCraft2Env,
    StarCraftCapabilityEnvWrapper,
)
from marlcore.wrappers.starcraft.xuance_envs import XuanCeEnv, XuanCeVecEnv

__all__ = [
    "MultiAgentEnv",
    "StarCraft2Env",
    "StarCraftCapabilityEnvWrapper",
    "XuanCeEnv",
    "XuanCeVecEnv",
    "vectorize_smac",
]
