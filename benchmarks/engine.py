"""The engine under compiled games: one thread, two threads, a batch of one, and a large batch."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import Any

import gymnasium
import psutil

import marlcore
from benchmarks.timing import Result, Sections, interleave, main, rate_of, replaying
from marlcore.cli.timing import Contender

GAMES = ("cartpole", "spread", "tag", "swarm")
THREADED = {**dict.fromkeys(GAMES, 4096), "battle": 1024, "racing": 256}


def stepping(env: Any, draw: Callable[[], Any]) -> Contender:
    env.reset(seed=0)
    return replaying(env, itertools.cycle([draw() for _ in range(16)]))


@cache
def ours(name: str, num_envs: int, threads: int) -> Contender:
    # Actions are drawn beforehand, so they cannot follow the masks.
    env = marlcore.make(name, num_envs, num_threads=threads, illegal="replace")
    return stepping(env, env.sample_actions)


def cartpole() -> list[Result]:
    vector = gymnasium.make_vec("CartPole-v1", 4096, vectorization_mode="vector_entry_point")
    single = gymnasium.make("CartPole-v1")
    single.reset(seed=0)
    pushes = itertools.cycle([single.action_space.sample() for _ in range(64)])

    def step_single() -> None:
        if any(single.step(next(pushes))[2:4]):
            single.reset()

    rates = interleave(
        {
            "ours": ours("cartpole", 4096, 1),
            "vector": stepping(vector, vector.action_space.sample),
            "one": ours("cartpole", 1, 1),
            "single": rate_of(step_single),
        }
    )
    return [
        Result(
            "cartpole, 4,096 envs, one thread / Gymnasium's NumPy env",
            rates["ours"] / rates["vector"],
            at_least=2.5,
            detail=f"{rates['ours']:,.0f} and {rates['vector']:,.0f} steps/s",
        ),
        Result(
            "time of a batch of one / a Gymnasium CartPole step",
            rates["single"] / rates["one"],
            at_most=1,
            detail=f"{1e6 / rates['one']:.1f} us and {1e6 / rates['single']:.1f} us",
        ),
    ]


def alone(name: str, seconds: float) -> float:
    return ours(name, THREADED[name], 1)(seconds)


def threads() -> list[Result]:
    results = []
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in range(2)]
        for name, count in THREADED.items():

            def independent(seconds: float, name: str = name) -> float:
                running = [process.submit(alone, name, seconds) for process in processes]
                return sum(future.result() for future in running)

            independent(0.01)
            rates = interleave({"threads": ours(name, count, 2), "processes": independent}, 0.2, 9)
            title = f"{name}, {count:,} envs, two threads / two one-thread processes"
            detail = f"{rates['threads']:,.0f} steps/s"
            results.append(
                Result(title, rates["threads"] / rates["processes"], 0.85, detail=detail)
            )
    return results


def weighed(name: str, num_envs: int) -> float:
    """Resident bytes per env, in a process of its own."""
    ours(name, 1, 1)(0.01)
    before = psutil.Process().memory_info().rss
    env = marlcore.make(name, num_envs, num_threads=1, max_episode_steps=3)
    held = env.reset(seed=0)
    for _ in range(12):
        held = env.step(env.sample_actions())
    del held
    return (psutil.Process().memory_info().rss - before) / num_envs


def large() -> list[Result]:
    results, counts = [], (4096, 40960)
    for name in GAMES:
        with ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
        ) as pool:
            small, big = (pool.submit(weighed, name, count).result() for count in counts)
        rates = interleave({str(count): ours(name, count, 2) for count in counts}, rounds=3)
        ours.cache_clear()
        times = f"{1e9 / rates['40960']:.0f} ns and {1e9 / rates['4096']:.0f} ns"
        results += [
            Result(
                f"{name}, time per env at 40,960 / at 4,096",
                rates["4096"] / rates["40960"],
                detail=times,
            ),
            Result(
                f"{name}, memory per env at 40,960 / at 4,096",
                big / small,
                detail=f"{big:,.0f} B and {small:,.0f} B",
            ),
        ]
    return results


SECTIONS: Sections = {"cartpole": cartpole, "threads": threads, "large": large}

if __name__ == "__main__":
    main(SECTIONS)
