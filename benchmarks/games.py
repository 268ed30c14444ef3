"""`spread` and `tag` beside JaxMARL and VMAS, and `swarm` with and without FilterWrapper.

Every contender steps 4,096 envs with actions drawn beforehand, writes its observations and
resets its episodes. Rates are env-steps per second.
"""

from __future__ import annotations

import importlib.util
import itertools
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

import marlcore
from benchmarks import jaxmarl_peer
from benchmarks.timing import Result, Sections, interleave, main, rate_of
from marlcore.cli.timing import Contender
from marlcore.machine import permitted_cpus
from marlcore.wrappers import FilterWrapper

NUM_ENVS = 4096
EPISODE = 25  # steps of spread and tag


def random_play(env: marlcore.VectorEnv) -> Contender:
    env.reset(seed=0)
    drawn = itertools.cycle([env.sample_actions() for _ in range(EPISODE - 2)])
    return rate_of(lambda: env.step(next(drawn)), env.num_envs)


def vmas_play(game: str, threads: int) -> Contender:
    """Episodes end together, so that one batched reset serves all envs: its fastest way."""
    import torch
    import vmas

    env = vmas.make_env(f"simple_{game}", NUM_ENVS, continuous_actions=False, max_steps=EPISODE)
    drawn = itertools.cycle(enumerate([env.get_random_actions() for _ in range(EPISODE)]))

    @torch.no_grad()
    def step() -> None:
        index, actions = next(drawn)
        if index == 0:
            env.reset()
        env.step(actions)

    def measure(seconds: float) -> float:
        torch.set_num_threads(threads)
        return rate_of(step, NUM_ENVS)(seconds)

    return measure


@contextmanager
def on_cpus(count: int) -> Iterator[None]:
    """Confine this thread, and whatever it starts, to that many CPUs."""
    permitted = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(permitted)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, permitted)


def particles(game: str, one_core: bool = False) -> list[Result]:
    """One core shows the ratio if the peers were run as one process per core."""
    if one_core and not hasattr(os, "sched_setaffinity"):
        print(f"{game} on one core skipped: this system cannot confine a process")
        return []
    cores = 1 if one_core else permitted_cpus()
    with ExitStack() as stack:
        if one_core:
            stack.enter_context(on_cpus(1))
        env = stack.enter_context(marlcore.make(game, NUM_ENVS, num_threads=cores))
        contenders = {"marlcore": random_play(env)}
        if jaxmarl_peer.available():
            peer = jaxmarl_peer.jaxmarl(f"MPE_simple_{game}_v3", NUM_ENVS, steps=EPISODE)
            contenders["JaxMARL"] = stack.enter_context(peer)
        if importlib.util.find_spec("vmas"):
            for threads in sorted({1, cores}):
                contenders[f"VMAS x{threads}"] = vmas_play(game, threads)
        else:
            print("VMAS skipped: pip install vmas")
        rates = interleave(contenders, seconds=0.3, rounds=7)
    detail = ", ".join(f"{name} {rate / 1e6:.3g}M" for name, rate in rates.items())
    ours, name = rates.pop("marlcore"), f"{game} on {cores} core{'s' * (cores > 1)}"
    if not rates:
        return [Result(f"{name}: million env-steps/s", ours / 1e6)]
    return [Result(f"{name}: times the fastest peer", ours / max(rates.values()), 10, None, detail)]


def midgame(env: marlcore.VectorEnv) -> Contender:
    """Random play with the envs at all stages of an episode, so that deaths are as usual."""
    env.reset(seed=0)
    drawn = itertools.cycle([env.sample_actions() for _ in range(7)])
    for step in range(200):
        env.step(next(drawn))
        if step % 10 == 0:
            env.reset(options={"reset_mask": np.arange(env.num_envs) % 20 == step // 10})
    return rate_of(lambda: env.step(next(drawn)), env.num_envs)


def swarm_filter() -> list[Result]:
    results = []
    for threads in sorted({1, permitted_cpus()}):
        make = partial(marlcore.make, "swarm", NUM_ENVS, view="joint", num_threads=threads)
        with make() as bare, FilterWrapper(make()) as wrapped:
            rates = interleave({"bare": midgame(bare), "wrapped": midgame(wrapped)}, rounds=21)
        results.append(
            Result(
                f"swarm 12 v 12, num_threads={threads}: FilterWrapper's share of the step",
                1 - rates["wrapped"] / rates["bare"],
                at_most=1 / 3,
                detail=", ".join(f"{name} {rate / 1e6:.3g}M" for name, rate in rates.items()),
            )
        )
    return results


def swarm() -> list[Result]:
    cases: dict[str, tuple[int, dict[str, Any]]] = {
        "12 v 12, joint view": (NUM_ENVS, {"view": "joint"}),
        "12 v 12, an agent per drone": (NUM_ENVS, {}),
        "12 v 12, red scripted": (NUM_ENVS, {"scripted": "red"}),
        "12 v 12, blue scripted": (NUM_ENVS, {"scripted": "blue"}),
        "256 v 256, joint view, 64 envs": (64, {"view": "joint", "blues": 256, "reds": 256}),
    }
    with ExitStack() as stack:
        rates = interleave(
            {
                name: midgame(stack.enter_context(marlcore.make("swarm", count, **settings)))
                for name, (count, settings) in cases.items()
            }
        )
    return [
        Result(f"swarm {name}: million env-steps/s", rate / 1e6) for name, rate in rates.items()
    ]


SECTIONS: Sections = {
    "spread": partial(particles, "spread"),
    "tag": partial(particles, "tag"),
    "swarm": swarm,
    "swarm-filter": swarm_filter,
}
SLOW_SECTIONS: Sections = {
    "spread-one-core": partial(particles, "spread", one_core=True),
    "tag-one-core": partial(particles, "tag", one_core=True),
}

if __name__ == "__main__":
    main(SECTIONS | SLOW_SECTIONS)
