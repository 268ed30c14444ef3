"""`num_workers="auto"`: how many workers repay the cost of waking them."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable

from marlcore.engine.vector_env import VectorEnv
from marlcore.errors import EnvError
from marlcore.machine import permitted_cpus
from marlcore.python_envs.generators import drawing_from, global_states

#: A host is worth having for so much work in a step, which so many of the cheapest envs make.
_SECONDS_FOR_A_SHARE, _ENVS_FOR_A_SHARE = 15e-6, 16
_TRIAL_STEPS, _TRIAL_SECONDS = 50, 0.02


def useful_workers(num_envs: int, open_trial: Callable[[], VectorEnv]) -> int:
    """The count of workers beside a caller that takes a share too.

    Only a small batch can be too cheap. For one, `open_trial` gives a batch of its first env,
    which is timed and closed.
    """
    most = min(permitted_cpus(), num_envs) - 1
    if not most or num_envs >= _ENVS_FOR_A_SHARE * (most + 1):
        return most
    with drawing_from(global_states()), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the batch itself will give them
        with open_trial() as env:
            try:
                seconds = _seconds_for_a_step(env)
            except EnvError:  # it may need options, or better actions than random ones
                return most
    return max(0, min(most, int(num_envs * seconds / _SECONDS_FOR_A_SHARE) - 1))


def _seconds_for_a_step(env: VectorEnv) -> float:
    env.reset(seed=0)
    times: list[float] = []
    deadline = time.perf_counter() + _TRIAL_SECONDS
    while len(times) < _TRIAL_STEPS and (not times or time.perf_counter() < deadline):
        env.send(env.sample_actions())
        start = time.perf_counter()
        env.is_ready()  # an env in the caller steps here
        times.append(time.perf_counter() - start)
        env.recv()
    return sorted(times)[len(times) // 2]
