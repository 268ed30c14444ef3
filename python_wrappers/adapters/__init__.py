"""A batch in the form that a trainer expects. See docs/other-trainers.md.

Each adapter imports its library when it is first used. Closing an adapter closes the batch.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from marlcore import VectorEnv
from marlcore.wrappers.adapters.agent_dicts import AgentDicts
from marlcore.wrappers.adapters.checks import require_package
from marlcore.wrappers.adapters.gymnasium_vector import GymnasiumVectorEnv
from marlcore.wrappers.adapters.tensor_env import ToTorch

if TYPE_CHECKING:
    from marlcore.wrappers.adapters.benchmarl_task import BenchMarlTask
    from marlcore.wrappers.adapters.parallel_env import PettingZooEnv
    from marlcore.wrappers.adapters.sb3_vec_env import SB3VecEnv
    from marlcore.wrappers.adapters.tensordict_env import TorchRLEnv

__all__ = [
    "ToTorch",
    "to_agent_dicts",
    "to_benchmarl",
    "to_gymnasium",
    "to_pettingzoo",
    "to_sb3",
    "to_torchrl",
]


def to_gymnasium(env: VectorEnv, rows: str = "agent") -> GymnasiumVectorEnv:
    """A `gymnasium.vector.VectorEnv`, in the batch's own autoreset mode.

    Args:
        env: Any batch whose agents act together and keep their rows.
        rows: "agent" gives each agent a row. "env" gives each env one, with its agents' joint
            observation and action and their mean reward.
    """
    return GymnasiumVectorEnv(env, rows)


def to_sb3(env: VectorEnv, rows: str = "agent") -> SB3VecEnv:
    """A Stable-Baselines3 `VecEnv`, with episode records and masks for MaskablePPO.

    Args:
        env: A batch with `autoreset="same_step"`, the default.
        rows: As for `to_gymnasium`.
    """
    require_package("stable_baselines3", "to_sb3")
    from marlcore.wrappers.adapters.sb3_vec_env import SB3VecEnv

    return SB3VecEnv(env, rows)


def to_pettingzoo(env: VectorEnv) -> PettingZooEnv:
    """A batch of one env as a PettingZoo `ParallelEnv`."""
    require_package("pettingzoo", "to_pettingzoo")
    from marlcore.wrappers.adapters.parallel_env import PettingZooEnv

    return PettingZooEnv(env)


def to_torchrl(env: VectorEnv, device: Any = "cpu", info: bool = True) -> TorchRLEnv:
    """A TorchRL `EnvBase` with the batch size `(env.num_envs,)` and a node for each group.

    Args:
        env: A batch in any autoreset mode. It is reset once, to find its masks and infos.
        device: Where the tensors go, as for `ToTorch`.
        info: Whether to include the numbers that the envs' own info holds after a reset.
    """
    require_package("torchrl", "to_torchrl")
    from marlcore.wrappers.adapters.tensordict_env import TorchRLEnv

    return TorchRLEnv(env, device, info)


def to_agent_dicts(env: VectorEnv) -> AgentDicts:
    """Dicts of `[env, ...]` arrays by agent, as skrl and AgileRL take a vectorized PettingZoo env.

    An agent's flag stays up until its env ends. Its info has `alive`, and `action_mask` where
    there is one. On a step that ends some env it also has `final_obs`, any `final_state`, and
    `_final_obs`, bool `[env]`, for where those are given.

    Args:
        env: A batch with `autoreset="same_step"`, the default.
    """
    if importlib.util.find_spec("agilerl") is None:
        return AgentDicts(env)
    from marlcore.wrappers.adapters.agilerl_env import AgileRLEnv

    return AgileRLEnv(env)


def to_benchmarl(open_batch: Callable[[int], VectorEnv], name: str = "task") -> BenchMarlTask:
    """A task for BenchMARL's `Experiment`.

    Args:
        open_batch: Given a count of envs, returns a batch that has a time limit. BenchMARL saves
            it with the experiment, so cloudpickle must be able to pickle it.
        name: For BenchMARL's logs.
    """
    require_package("benchmarl", "to_benchmarl")
    from marlcore.wrappers.adapters.benchmarl_task import BenchMarlTask

    return BenchMarlTask(open_batch, name)
