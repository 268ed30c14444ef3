"""Reads an env's own time limit, where no wrapper can make it wrong."""

from __future__ import annotations

import numbers
from typing import Any

from marlcore.python_envs.attributes import layers

#: Wrappers of Gymnasium, gym and SB3 whose `step` takes exactly one step of the env within.
_STEP_FOR_STEP_CLASSES = (
    "Wrapper", "ObservationWrapper", "ActionWrapper", "RewardWrapper", "OrderEnforcing",
    "PassiveEnvChecker", "RecordEpisodeStatistics", "Monitor", "NormalizeReward", "TimeLimit",
    "FrameStackObservation", "TimeAwareObservation", "RenderCollection",
)  # fmt: skip
#: The modules of PettingZoo's wrappers that do so. Others skip frames or join episodes.
_STEP_FOR_STEP_MODULES = (
    "conversions", "base", "base_parallel", "order_enforcing", "assert_out_of_bounds",
    "clip_out_of_bounds", "terminate_illegal", "capture_stdout", "agent_indicator", "black_death",
    "clip_reward", "color_reduction", "delay_observation", "dtype", "flatten", "frame_stack",
    "max_observation", "nan_noop", "nan_random", "nan_zeros", "pad_action_space",
    "pad_observations", "record_video", "record_video_parallel", "rescale_observation", "reshape",
    "scale_action", "sticky_action",
)  # fmt: skip
_NAMES = {"parallel": ("max_cycles",), "aec": (), "rllib": ()}


def time_limit(env: Any, protocol: str, has_one: bool = False) -> int | None:
    """The most steps of an episode, or None if that is not known for sure.

    With `has_one`, the user has said that there is a limit, so a vaguer name is trusted too.
    """
    if protocol == "smac":
        return _as_limit(env.get_env_info().get("episode_limit"))
    names = _NAMES.get(protocol, ("_max_episode_steps",)) + ("max_steps",) * has_one
    limits: list[int] = []
    for layer in layers(env):
        own = [name for name in names if name in getattr(layer, "__dict__", {})]
        own += [name for name in names if hasattr(type(layer), name)]
        limits += filter(None, (_as_limit(getattr(layer, name, None)) for name in own))
        if not _is_step_for_step(layer):
            break
    return min(limits, default=None)


def _as_limit(value: Any) -> int | None:
    return int(value) if isinstance(value, numbers.Integral) and int(value) > 0 else None


def _is_step_for_step(layer: Any) -> bool:
    stepper = next((cls for cls in type(layer).__mro__ if "step" in vars(cls)), object)
    package, module = stepper.__module__.partition(".")[0], stepper.__module__.rpartition(".")[2]
    if package == "pettingzoo":
        return module in _STEP_FOR_STEP_MODULES
    is_known = package in ("gymnasium", "gym", "stable_baselines3")
    return is_known and stepper.__name__ in _STEP_FOR_STEP_CLASSES
