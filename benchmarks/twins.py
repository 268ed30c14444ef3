"""What the benchmarks of the twins share: the original's bare loop, two threads, a large batch.

    beside("foraging", "Foraging-8x8-2p-2f-v3", {"lbforaging": bare_loop(original)}, at_least=1000)
    two_threads("hanabi", players=2)
    flat_scaling("hanabi", players=2)

Each returns a list of results. Rates are env-steps per second, with resets counted.
"""

from __future__ import annotations

import itertools
import json
import multiprocessing
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from typing import Any

import psutil

import marlcore
from benchmarks.timing import Result, interleave, rate_of, replaying
from marlcore.cli.timing import Contender

NUM_ENVS, MANY_ENVS = 4096, 40960
#: How much more time or memory an env may take in the large batch, and still count as flat.
FLAT = 1.25


def bare_loop(original: Any) -> Contender:
    """A Gymnasium or PettingZoo parallel env without masks, its actions drawn beforehand."""
    original.reset(seed=0)
    if hasattr(original, "possible_agents"):
        spaces = {agent: original.action_space(agent) for agent in original.possible_agents}
        drawn = itertools.cycle(
            [{agent: space.sample() for agent, space in spaces.items()} for _ in range(997)]
        )

        def step() -> None:
            original.step(next(drawn))
            if not original.agents:
                original.reset()

    else:
        drawn = itertools.cycle([original.action_space.sample() for _ in range(997)])

        def step() -> None:
            if any(original.step(next(drawn))[2:4]):
                original.reset()

    return rate_of(step)


def legal_play(env: marlcore.VectorEnv) -> Contender:
    """Random legal actions: drawn beforehand, or at each step and counted if there are masks."""
    if "action_mask" in env.reset(seed=0)[1]:
        return replaying(env, (env.sample_actions() for _ in itertools.count()))
    return replaying(env, itertools.cycle([env.sample_actions() for _ in range(23)]))


def beside(
    title: str,
    game: str,
    peers: Mapping[str, Contender],
    at_least: float | None,
    num_envs: int = NUM_ENVS,
    **settings: Any,
) -> list[Result]:
    """One thread of the game over the fastest of `peers`; with no peer, the game's own rate."""
    with marlcore.make(game, num_envs, num_threads=1, **settings) as env:
        rates = interleave({"marlcore": legal_play(env), **peers}, seconds=0.15, rounds=7)
    detail = ", ".join(f"{name} {rate:,.0f}/s" for name, rate in rates.items())
    ours = rates.pop("marlcore")
    if not rates:
        return [Result(f"{title}, one core: million env-steps/s", ours / 1e6)]
    best = max(rates, key=rates.__getitem__)
    return [Result(f"{title}, one core: times {best}", ours / rates[best], at_least, None, detail)]


@cache
def _own_batch(game: str, num_envs: int, settings: str) -> Contender:
    """A helper process keeps its batch between rounds. The settings are JSON, to be a key."""
    return legal_play(marlcore.make(game, num_envs, num_threads=1, **json.loads(settings)))


def _play_alone(game: str, num_envs: int, settings: str, seconds: float) -> float:
    return _own_batch(game, num_envs, settings)(seconds)


def two_threads(game: str, num_envs: int = NUM_ENVS, **settings: Any) -> list[Result]:
    """Two threads on one batch, over two processes that each step such a batch on one thread."""
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in range(2)]

        def independent(seconds: float) -> float:
            job = (game, num_envs, json.dumps(settings), seconds)
            running = [process.submit(_play_alone, *job) for process in processes]
            return sum(future.result() for future in running)

        independent(0.01)
        env = stack.enter_context(marlcore.make(game, num_envs, num_threads=2, **settings))
        rates = interleave({"threads": legal_play(env), "processes": independent}, 0.2, 9)
    title = f"{game}, {num_envs:,} envs, two threads / two one-thread processes"
    detail = f"{rates['threads']:,.0f} steps/s"
    return [Result(title, rates["threads"] / rates["processes"], 0.85, detail=detail)]


def _bytes_per_env(game: str, num_envs: int, settings: dict[str, Any]) -> float:
    """Resident memory, once episodes have ended. It needs a process of its own."""
    marlcore.make(game, 1, **settings).reset(seed=0)  # loads the modules
    before = psutil.Process().memory_info().rss
    env = marlcore.make(game, num_envs, **settings | {"num_threads": 1, "max_episode_steps": 3})
    held: Any = env.reset(seed=0)
    for _ in range(12):
        held = env.step(env.sample_actions())
    del held
    return (psutil.Process().memory_info().rss - before) / num_envs


def flat_scaling(game: str, **settings: Any) -> list[Result]:
    """Time, on one thread, and memory for each env of a large batch over those of a usual one."""
    counts = (NUM_ENVS, MANY_ENVS)
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        light, heavy = (pool.submit(_bytes_per_env, game, n, settings).result() for n in counts)
    with ExitStack() as stack:
        batches = (marlcore.make(game, count, num_threads=1, **settings) for count in counts)
        contenders = {str(env.num_envs): legal_play(stack.enter_context(env)) for env in batches}
        quick, slow = (1e9 / rate for rate in interleave(contenders, 0.4, 5).values())
    sizes = f"per env at {MANY_ENVS:,} / at {NUM_ENVS:,}"
    times, weights = f"{slow:.0f} ns and {quick:.0f} ns", f"{heavy:,.0f} B and {light:,.0f} B"
    return [
        Result(f"{game}, time {sizes}", slow / quick, at_most=FLAT, detail=times),
        Result(f"{game}, memory {sizes}", heavy / light, at_most=FLAT, detail=weights),
    ]
