"""Comparing speeds on a machine whose own speed drifts."""

from __future__ import annotations

import operator
import statistics
import time
from collections.abc import Callable, Mapping

from marlcore.engine.vector_env import VectorEnv

#: Works for about that many seconds, and returns its rate per second.
Contender = Callable[[float], float]


def rate_of(call: Callable[[], object], units: float = 1) -> Contender:
    """A contender that repeats `call`, each time doing `units` of work."""

    def measure(seconds: float) -> float:
        call()  # wakes sleeping workers and fills caches
        calls, burst, start = 0, 1, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds or not calls:
            for _ in range(burst):
                call()
            calls += burst
            if elapsed < seconds / 50:
                burst *= 2
        return units * calls / elapsed

    return measure


def interleave(
    contenders: Mapping[str, Contender],
    seconds: float = 0.2,
    rounds: int = 11,
    progress: Callable[[str], None] | None = None,
) -> dict[str, float]:
    """Each contender's typical rate. They take turns, so that drift reaches them all alike.

    A rate is the median of its ratios to its rounds' levels, times the median level. So the ratio
    of two contenders alone is the median of their ratios within a round.
    """
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for index in range(rounds):
        for name, measure in contenders.items():
            if progress:
                progress(f"round {index + 1} of {rounds}: {name}")
            rates[name].append(measure(seconds))
    levels = list(map(statistics.geometric_mean, zip(*rates.values(), strict=True)))
    return {
        name: statistics.median(levels) * statistics.median(map(operator.truediv, measured, levels))
        for name, measured in rates.items()
    }


def stepping(env: VectorEnv) -> Contender:
    """Reset the batch, and time it with random actions."""
    env.reset(seed=0)
    return rate_of(lambda: env.step(env.sample_actions()), env.num_envs)
