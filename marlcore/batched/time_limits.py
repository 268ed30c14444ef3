"""Refuses a time limit that a batched simulator's own would cut short."""

from __future__ import annotations

from numbers import Integral
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from marlcore.python_envs.time_limits import shorter_limit


def require_no_shorter_limit(sim: Any, asked: int) -> None:
    inner = getattr(sim, "unwrapped", sim)
    if isinstance(inner, SyncVectorEnv):
        for env in inner.envs:
            if refusal := shorter_limit(env, "gymnasium", asked):
                raise ValueError(refusal)
        return
    if isinstance(inner, AsyncVectorEnv):  # to ask for an attribute that it lacks kills a worker
        limits = [spec and spec.max_episode_steps for spec in inner.get_attr("spec")]
    else:
        limits = [getattr(inner, name, None) for name in ("max_episode_steps", "max_steps")]
        if isinstance(config := getattr(inner, "config", None), dict):  # EnvPool's
            limits.append(config.get("max_episode_steps"))
    if shorter := [int(n) for n in limits if isinstance(n, Integral) and 0 < int(n) < asked]:
        raise ValueError(
            f"max_episode_steps is {asked}, but the simulator's own limit ends its episodes after "
            f"{min(shorter)} steps. Raise that too, where the simulator is made"
        )
