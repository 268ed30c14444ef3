"""The trainer's defaults beside Stable-Baselines3's PPO, on tasks that have no tuned file.

Both get the same env steps, and their last greedy policies play the same episodes. It needs Box2D.
A score that is in the folder already is not made again. Naming some tasks runs those alone.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

import marlcore
from marlcore.rollouts import evaluate
from marlcore.training import load, train

SCORES = Path("build/defaults")
SEEDS = (101, 102, 103)
EPISODES = 64


class PaidAtTheEnd(gymnasium.Wrapper):
    """Holds every reward back until the episode's last step."""

    def reset(self, **keywords: Any) -> Any:
        self.owed = 0.0
        return super().reset(**keywords)

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = super().step(action)
        self.owed += float(reward)
        return obs, self.owed * (terminated or truncated), terminated, truncated, info


def pursuit() -> Any:
    from pettingzoo.sisl import pursuit_v6

    return pursuit_v6.parallel_env(x_size=8, y_size=8, n_evaders=4, n_pursuers=3, max_cycles=50)


def multiwalker() -> Any:
    from pettingzoo.sisl import multiwalker_v10

    return multiwalker_v10.parallel_env(n_walkers=2, max_cycles=100)


def by_id(name: str, **keywords: Any) -> Callable[[], Any]:
    return partial(gymnasium.make, name, **keywords)


#: Each task's factory and env steps.
TASKS: dict[str, tuple[Callable[[], Any], int]] = {
    "CartPole": (by_id("CartPole-v1"), 50_000),
    "Acrobot": (by_id("Acrobot-v1"), 50_000),
    "Pendulum": (by_id("Pendulum-v1"), 50_000),
    "MountainCarContinuous": (by_id("MountainCarContinuous-v0"), 50_000),
    "LunarLander": (by_id("LunarLander-v3"), 100_000),
    "LunarLanderContinuous": (by_id("LunarLanderContinuous-v3"), 50_000),
    "FrozenLake": (by_id("FrozenLake-v1"), 50_000),
    "Blackjack": (by_id("Blackjack-v1"), 50_000),
    "CliffWalking": (by_id("CliffWalking-v1", max_episode_steps=100), 50_000),
    "CartPole paid at the end": (
        lambda: PaidAtTheEnd(gymnasium.make("CartPole-v1", max_episode_steps=200)),
        50_000,
    ),
    "pursuit": (pursuit, 20_000),
    "multiwalker": (multiwalker, 30_000),
}


def score_of(factory: Callable[[], Any], policy: Callable[..., Any]) -> float:
    with marlcore.vectorize(factory, EPISODES, num_workers=0) as env:
        return float(evaluate(env, policy, EPISODES, seed=7).returns.mean())


def ours(factory: Callable[[], Any], steps: int, seed: int, **settings: Any) -> float:
    settings |= {"eval_episodes": 1, "eval_max_steps": 1, "video_steps": 0, "plot": False}
    with tempfile.TemporaryDirectory() as out:
        train(
            factory, out, seed=seed, steps=steps, batch={"num_workers": 0}, quiet=True, **settings
        )
        return score_of(factory, load(out, "last"))


def stable_baselines(factory: Callable[[], Any], steps: int, seed: int) -> float:
    """It steps one env, as by default, with each agent as a row."""
    from stable_baselines3 import PPO

    from marlcore.wrappers.adapters import to_sb3

    with marlcore.vectorize(factory, 1, num_workers=0) as env:
        model = PPO("MlpPolicy", to_sb3(env), seed=seed).learn(steps * env.num_agents)
        space = env.single_observation_space

    def policy(obs: Any, info: Any) -> np.ndarray:
        actions, _ = model.predict(obs.reshape(-1, *space.shape), deterministic=True)
        return actions.reshape(*obs.shape[:2], *actions.shape[1:])

    return score_of(factory, policy)


def flat(factory: Callable[[], Any]) -> Any:
    """Stable-Baselines3 takes no Tuple."""
    env = factory()
    is_tuple = isinstance(env.observation_space, gymnasium.spaces.Tuple)
    return gymnasium.wrappers.FlattenObservation(env) if is_tuple else env


def scores(name: str, trainer: Callable[..., float]) -> list[float]:
    record = SCORES / f"{name} {trainer.__name__}.json"
    if not record.exists():
        factory, steps = TASKS[name]
        found = [trainer(partial(flat, factory), steps, seed) for seed in SEEDS]
        record.write_text(json.dumps(sorted(found)))
    return json.loads(record.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"any of: {', '.join(TASKS)}")
    torch.set_num_threads(1)
    SCORES.mkdir(parents=True, exist_ok=True)
    for name in parser.parse_args().tasks or TASKS:
        cells = [
            "{1:.4g} ({0:.4g} to {2:.4g})".format(*scores(name, trainer))
            for trainer in (ours, stable_baselines)
        ]
        print(f"| {name} | {TASKS[name][1]:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
