"""What the adapters cost, and what a Stable-Baselines3 user gains from each backend."""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import itertools
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np

import marlcore
from benchmarks.timing import Result, Sections, compare, main
from marlcore.machine import permitted_cpus
from marlcore.wrappers.adapters import to_gymnasium, to_sb3

CARTPOLES = (64, 256)
SPREADS = 16
#: An agent's mean return over the last 480 agent episodes. Random play earns about -26.5.
GOAL = -23.0
MAX_AGENT_STEPS = 600_000
SEEDS = range(3)


def installed(*packages: str) -> bool:
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    if missing:
        print(f"skipped, as {' and '.join(missing)} is not installed")
    return not missing


def stepping(env: Any, *shape: int) -> Callable[[], object]:
    """Random pushes, drawn beforehand: an episode lasts about 22 steps."""
    actions = itertools.cycle(np.random.default_rng(0).integers(2, size=(101, *shape)))
    env.reset()
    return lambda: env.step(next(actions))


def gymnasium_cost() -> list[Result]:
    results = []
    for count, mode in itertools.product(CARTPOLES, ("same_step", "next_step")):
        with marlcore.vectorize("CartPole-v1", count, autoreset=mode) as env:
            calls = {
                "batch": stepping(env, count, 1),
                "adapter": stepping(to_gymnasium(env), count),
            }
            rates = compare(calls, seconds=0.1, rounds=31)
        results.append(
            Result(
                f"to_gymnasium / the batch, {count} CartPoles, {mode}",
                rates["adapter"] / rates["batch"],
                at_least=0.9,
                detail=f"{count * rates['adapter']:,.0f} steps/s",
            )
        )
    return results


def sb3_cost() -> list[Result]:
    with marlcore.vectorize("CartPole-v1", 64) as env:
        calls = {"batch": stepping(env, 64, 1), "adapter": stepping(to_sb3(env), 64)}
        batch, adapter = compare(calls, seconds=0.1, rounds=31).values()
    name, detail = "to_sb3 / the batch, 64 CartPoles", f"{64 * adapter:,.0f} steps/s"
    return [Result(name, adapter / batch, at_least=0.9, detail=detail)]


def sb3_speed() -> list[Result]:
    if not installed("stable_baselines3"):
        return []
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    results = []
    for count in (8, *CARTPOLES):
        factories = [partial(gymnasium.make, "CartPole-v1")] * count
        with contextlib.ExitStack() as stack:
            envs = {  # forked first, so that they inherit none of marlcore's workers
                "SubprocVecEnv": SubprocVecEnv(factories, start_method="fork"),
                "DummyVecEnv": DummyVecEnv(factories),
                "to_sb3": to_sb3(marlcore.vectorize("CartPole-v1", count)),
            }
            for env in envs.values():
                stack.callback(env.close)
            rates = compare({name: stepping(env, count) for name, env in envs.items()}, 0.15, 7)
        results.append(
            Result(
                f"to_sb3 / the better of SB3's own, {count} CartPoles",
                rates["to_sb3"] / max(rates["DummyVecEnv"], rates["SubprocVecEnv"]),
                at_least=1.5,
                detail=", ".join(f"{name} {count * rate:,.0f}/s" for name, rate in rates.items()),
            )
        )
    return results


def through_supersuit(seed: int) -> Any:
    """PPO seeds the other two by itself."""
    import supersuit
    from mpe2 import simple_spread_v4
    from stable_baselines3.common.vec_env import VecMonitor

    gc.collect()  # or its forks would finalise an earlier one
    one = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env())
    env = supersuit.concat_vec_envs_v1(one, SPREADS, permitted_cpus(), "stable_baselines3")
    env.venv.reset(seed=seed)
    env.seed = lambda seed=None: None  # SB3 calls it, and SuperSuit's fails
    return VecMonitor(env)


def through_vectorize(seed: int) -> Any:
    return to_sb3(marlcore.vectorize("mpe2.simple_spread_v4:parallel_env", SPREADS))


def through_make(seed: int) -> Any:
    return to_sb3(marlcore.make("spread", SPREADS))


def train_to_goal(env: Any, seed: int) -> tuple[float, float, int, float]:
    """Seconds to the goal (infinite if missed), the env's share, agent steps, and their rate."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecEnvWrapper

    class Timed(VecEnvWrapper):
        seconds = 0.0

        def reset(self) -> Any:
            return self.venv.reset()

        def step_wait(self) -> Any:
            return self.venv.step_wait()

        def step(self, actions: Any) -> Any:
            start = time.perf_counter()
            result = self.venv.step(actions)
            self.seconds += time.perf_counter() - start
            return result

    def reached() -> bool:
        returns = [episode["r"] for episode in model.ep_info_buffer]
        return len(returns) == model.ep_info_buffer.maxlen and np.mean(returns) >= GOAL

    timed = Timed(env)
    settings = {"n_steps": 50, "batch_size": 240, "n_epochs": 4, "learning_rate": 2e-3}
    model = PPO("MlpPolicy", timed, gamma=0.9, stats_window_size=480, seed=seed, **settings)
    start = time.perf_counter()
    while model.num_timesteps < MAX_AGENT_STEPS:
        model.learn(1, reset_num_timesteps=False)  # one rollout and its update
        if reached():
            break
    seconds, steps = time.perf_counter() - start, model.num_timesteps
    return seconds if reached() else math.inf, timed.seconds / seconds, steps, steps / seconds


def training_time() -> list[Result]:
    """SuperSuit needs more steps because it hides timeouts, so that PPO does not bootstrap."""
    if not installed("stable_baselines3", "mpe2"):
        return []
    import torch

    torch.set_num_threads(1)  # quicker than more, for networks this small
    backends = {"SuperSuit": through_supersuit} if installed("supersuit") else {}
    backends |= {"vectorize": through_vectorize, "make": through_make}
    runs: dict[str, list[tuple[float, ...]]] = {name: [] for name in backends}
    for seed, name in itertools.product(SEEDS, backends):
        with contextlib.closing(backends[name](seed)) as env:
            runs[name].append(train_to_goal(env, seed))
    results = []
    for name, figures in runs.items():
        seconds, share, steps, rate = np.median(figures, axis=0).tolist()
        results.append(
            Result(
                f"seconds for SB3's PPO to reach {GOAL:g} on simple_spread, {name}",
                seconds,
                detail=f"{share:.0%} in the env; {steps:,.0f} agent steps, {rate:,.0f}/s; "
                f"medians of {len(SEEDS)} seeds"
                + ("; timeouts are not bootstrapped" if name == "SuperSuit" else ""),
            )
        )
    return results


SECTIONS: Sections = {"gymnasium": gymnasium_cost, "sb3-cost": sb3_cost, "sb3": sb3_speed}
SLOW_SECTIONS: Sections = {"training": training_time}

if __name__ == "__main__":
    main(SECTIONS | SLOW_SECTIONS)
