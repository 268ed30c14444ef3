"""`vectorize` against the bare loop and the other vectorizers. NO_PEERS=1 leaves those out."""

from __future__ import annotations

import contextlib
import itertools
import os
import subprocess
import sys
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import psutil

import marlcore
from benchmarks import workloads
from benchmarks.timing import Result, Sections, interleave, main, replaying
from benchmarks.vectorizer_peers import Factory, peers, stepping
from marlcore.cli.bare_loop import BareLoop
from marlcore.cli.timing import Contender
from marlcore.engine.machine import permitted_cpus
from marlcore.python_envs.factories import Recipe

CPUS = permitted_cpus()


def ours(stack: contextlib.ExitStack, factory: Factory, num_envs: int, **options: Any) -> Contender:
    env = stack.enter_context(marlcore.vectorize(factory, num_envs, **options))
    env.reset(seed=0)
    actions = itertools.cycle([env.sample_actions() for _ in range(64)])
    for step in range(25):  # so that episodes of one length end in every round, not in a few
        env.step(next(actions))
        env.reset(options={"reset_mask": np.arange(num_envs) % 25 == step})
    return replaying(env, actions)


def share(name: str, factory: Factory, num_envs: int, least: float | None) -> list[Result]:
    title, results = f"{name}, {num_envs} envs", []
    with contextlib.ExitStack() as stack:
        others = {} if os.environ.get("NO_PEERS") else peers(factory, num_envs, CPUS, stack)
        own = {"": ours(stack, factory, num_envs)}
        limits = {"bare loop": stack.enter_context(BareLoop(Recipe(factory, {}), CPUS))}
        if hasattr(factory(), "state_space"):  # neither the bare loop nor any peer asks for it
            with_state = stack.enter_context(BareLoop(Recipe(factory, {}), CPUS, True))
            limits["bare loop that calls state()"] = with_state
            own[", state=False"] = ours(stack, factory, num_envs, state=False)
        pairs = [("", limit) for limit in limits] + [(kind, "bare loop") for kind in own if kind]
        for index, (kind, limit) in enumerate(pairs if least else []):
            rates = interleave({"ours": own[kind], "limit": limits[limit]}, 0.25, 21)
            detail = f"{rates['ours']:,.0f} of {rates['limit']:,.0f} steps/s"
            ratio, target = rates["ours"] / rates["limit"], None if index else least
            results.append(Result(f"{title}{kind} / {limit}", ratio, target, detail=detail))
        rates = interleave({**own, **others}, 0.25, 9) if others else {}
    for kind in own if others else ():
        listed = "; " + ", ".join(f"{peer} {rates[peer]:,.0f}" for peer in others)
        detail = f"{rates[kind]:,.0f} steps/s{'' if kind else listed}"
        ratio = rates[kind] / max(rates[peer] for peer in others)
        results.append(
            Result(f"{title}{kind} / best peer", ratio, None if kind else 1, None, detail)
        )
    return results


def round_trip() -> list[Result]:
    with contextlib.ExitStack() as stack:
        peer = gymnasium.vector.AsyncVectorEnv([workloads.Empty] * 2, copy=False)
        stack.callback(peer.close)
        contenders = {
            "peer": stepping(peer, 2),
            "ours": ours(stack, workloads.Empty, 2, num_workers=2),
        }
        rates = interleave(contenders)
    detail = f"{2e6 / rates['ours']:.1f} us and {2e6 / rates['peer']:.0f} us"
    name = "round trip through two workers / AsyncVectorEnv's"
    return [Result(name, rates["peer"] / rates["ours"], at_most=0.2, detail=detail)]


def beside_busy_process() -> list[Result]:
    with contextlib.ExitStack() as stack:
        measure = ours(stack, workloads.cartpole, 256)

        def disturbed(seconds: float) -> float:
            with subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) as busy:
                try:
                    return measure(seconds)
                finally:
                    busy.kill()

        bare = stack.enter_context(BareLoop(Recipe(workloads.cartpole, {}), CPUS))
        rates = interleave({"ours": disturbed, "bare": bare}, seconds=0.5)
    name = "CartPole beside one busy process / undisturbed bare loop"
    return [Result(name, rates["ours"] / rates["bare"], at_least=0.4)]


def resident_bytes() -> int:
    """Of this process and its workers, with shared pages counted once."""
    process = psutil.Process()
    return sum(one.memory_full_info().pss for one in [process, *process.children()])


def scaling() -> list[Result]:
    contenders, memory, process = {}, {}, psutil.Process()
    with contextlib.ExitStack() as stack:
        for count in (2, 256, 2560):
            earlier = set(process.children())
            contenders[str(count)] = ours(stack, workloads.cartpole, count)
            workers = set(process.children()) - earlier
            memory[count] = sum(worker.memory_info().rss for worker in workers)
        del contenders["2"]  # only there to weigh the workers' interpreters
        rates = interleave(contenders, seconds=0.4)
    small, large = ((memory[count] - memory[2]) / (count - 2) / 1024 for count in (256, 2560))
    detail = f"{large:.1f} KB and {small:.1f} KB in the workers, beyond their interpreters"
    return [
        Result("CartPole, time per env at 2,560 / at 256", rates["256"] / rates["2560"]),
        Result("CartPole, memory per env at 2,560 / at 256", large / small, detail=detail),
    ]


def long_run() -> list[Result]:
    with marlcore.vectorize(workloads.Empty, 2, max_episode_steps=7) as env:
        env.reset(seed=0)
        sizes = []
        for steps in (10_000, 1_000_000):
            for _ in range(steps):
                env.step(env.sample_actions())
            sizes.append(resident_bytes())
    return [
        Result("MB of resident memory gained over a million calls", (sizes[1] - sizes[0]) / 2**20)
    ]


SECTIONS: Sections = {
    "cartpole": partial(share, "CartPole", workloads.cartpole, 256, 0.75),
    "spread": partial(share, "mpe2 simple_spread", workloads.spread, 64, 0.85),
    "cheap": partial(share, "cheap 8-agent env", workloads.Cheap, 256, 0.6),
    "battle": partial(share, "magent2 battle", workloads.battle, 16, 0.75),
    "uneven": partial(share, "uneven step times", workloads.Uneven, 64, 0.75),
    "frames": partial(share, "84x84x4 frames", workloads.frames, 64, None),
    "round-trip": round_trip,
    "busy": beside_busy_process,
    "scaling": scaling,
    "long-run": long_run,
}

if __name__ == "__main__":
    main(SECTIONS)
