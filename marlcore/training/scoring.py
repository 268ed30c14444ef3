"""The number by which a run is judged."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from marlcore.rollouts import Score, evaluate
from marlcore.training.policy import Policy
from marlcore.training.settings import Settings
from marlcore.validation import unknown_name
from marlcore.vector_env import VectorEnv


def play(
    env: VectorEnv,
    policy: Policy,
    settings: Settings,
    episodes: int,
    seed: int,
    random: Collection[str] = (),
) -> Score:
    own = policy.variant(settings.greedy, seed, random)
    return evaluate(env, own, episodes, seed, max_steps=settings.eval_max_steps)


def measure(
    env: VectorEnv, policy: Policy, settings: Settings, episodes: int, seed: int
) -> dict[str, np.ndarray]:
    """Return each episode's `score`, `return` and `length`.

    In self-play, each group has its return against random play, and the score is their mean.
    """
    found = play(env, policy, settings, episodes, seed)
    metrics = metrics_of(found, settings)
    if settings.self_play:
        against = {}
        for name, slots in env.groups.items():
            others = [other for other in env.groups if other != name]
            returns = play(env, policy, settings, episodes, seed, others).returns
            against[f"{name}_against_random"] = returns[:, slots].mean(1)
        metrics |= against | {"score": np.mean(list(against.values()), 0)}
    return metrics


def metrics_of(found: Score, settings: Settings) -> dict[str, np.ndarray]:
    scores: dict[str, Any] = {"mean": found.returns.mean(1), "sum": found.returns.sum(1)}
    scores = numbers_of(found) | scores
    if settings.score not in scores:
        raise ValueError(unknown_name("score", settings.score, scores))
    return {"score": scores[settings.score], "return": scores["mean"], "length": found.lengths}


def numbers_of(found: Score) -> dict[str, np.ndarray]:
    """Return the mean of each number in each episode's final info."""
    return {
        str(key): values.reshape(len(values), -1).mean(1)
        for key, values in found.info.items()
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf" and values.size
        if not str(key).startswith("_") and key != "action_mask"
    }
