"""`vectorize` against the bare loop and the other vectorizers. NO_PEERS=1 leaves those out."""

from __future__ import annotations

import compileall
import contextlib
import importlib.util
import itertools
import os
import pickle
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import psutil

import marlcore
from benchmarks import workloads
from benchmarks.timing import Result, Sections, compare, interleave, main, replaying
from benchmarks.vectorizer_peers import Factory, peers, random_play, stepping
from marlcore.cli.bare_loop import BareLoop
from marlcore.cli.timing import Contender
from marlcore.machine import permitted_cpus
from marlcore.python_envs.factories import Recipe

CPUS = permitted_cpus()
#: A section's name -> the title of its results, and the env.
WORKLOADS: dict[str, tuple[str, Factory]] = {
    "cartpole": ("CartPole", workloads.cartpole),
    "spread": ("mpe2 simple_spread", workloads.spread),
    "cheap": ("cheap 8-agent env", workloads.Cheap),
    "battle": ("magent2 battle", workloads.battle),
    "uneven": ("uneven step times", workloads.Uneven),
    "frames": ("84x84x4 frames", workloads.frames),
}
#: Prints the seconds that a small batch takes to give its first frame, for each line that it reads.
STARTER = """
import sys, time, marlcore
for _ in sys.stdin:
    start = time.perf_counter()
    with marlcore.vectorize("CartPole-v1", 4, num_workers=2) as env:
        env.reset(seed=0)
        seconds = time.perf_counter() - start
    print(seconds, flush=True)
"""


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
        batches = {"": ours(stack, factory, num_envs)}
        limits = {"bare loop": stack.enter_context(BareLoop(Recipe(factory, {}), num_envs, CPUS))}
        if hasattr(factory(), "state_space"):  # neither the bare loop nor any peer asks for it
            with_state = stack.enter_context(BareLoop(Recipe(factory, {}), num_envs, CPUS, True))
            limits["bare loop that calls state()"] = with_state
            batches[", state=False"] = ours(stack, factory, num_envs, state=False)
        pairs = [("", limit) for limit in limits] + [
            (kind, "bare loop") for kind in batches if kind
        ]
        for index, (kind, limit) in enumerate(pairs if least else []):
            rates = interleave({"ours": batches[kind], "limit": limits[limit]}, 0.25, 21)
            detail = f"{rates['ours']:,.0f} of {rates['limit']:,.0f} steps/s"
            ratio, target = rates["ours"] / rates["limit"], None if index else least
            results.append(Result(f"{title}{kind} / {limit}", ratio, target, detail=detail))
        rates = interleave({**batches, **others}, 0.25, 9) if others else {}
    for kind in batches if others else ():
        listed = "; " + ", ".join(f"{peer} {rates[peer]:,.0f}" for peer in others)
        detail = f"{rates[kind]:,.0f} steps/s{'' if kind else listed}"
        ratio = rates[kind] / max(rates[peer] for peer in others)
        results.append(
            Result(f"{title}{kind} / best peer", ratio, None if kind else 1, None, detail)
        )
    return results


def auto_over_fixed(name: str, factory: Factory, num_envs: int) -> list[Result]:
    counts = sorted({0, 1, CPUS // 2, min(CPUS, num_envs)})
    with contextlib.ExitStack() as stack:
        contenders = {
            str(workers): ours(stack, factory, num_envs, num_workers=workers)
            for workers in ("auto", *counts)
        }
        rates = interleave(contenders, 0.15, 9)
    detail = "steps/s by num_workers: " + ", ".join(f"{n} {rate:,.0f}" for n, rate in rates.items())
    ratio = rates.pop("auto") / max(rates.values())
    return [Result(f'{name}, {num_envs} envs, "auto" / best fixed', ratio, 0.95, detail=detail)]


def auto_over_plain_loops(num_envs: int = 8) -> list[Result]:
    factories = [workloads.cartpole] * num_envs
    with contextlib.ExitStack() as stack:
        plain = gymnasium.vector.SyncVectorEnv(factories, copy=False)
        batch = ours(stack, workloads.cartpole, num_envs, num_workers="auto")
        pairs = {"/ SyncVectorEnv": (batch, stepping(plain, num_envs), 1.4)}
        if importlib.util.find_spec("stable_baselines3"):
            from stable_baselines3.common.vec_env import DummyVecEnv

            from marlcore.wrappers.adapters import to_sb3

            batch = stack.enter_context(marlcore.vectorize(factories, num_workers="auto"))
            both = to_sb3(batch), DummyVecEnv(factories)
            for env in both:
                env.reset()
            adapted, dummy = (random_play(env, num_envs) for env in both)
            pairs["through to_sb3 / DummyVecEnv"] = adapted, dummy, 1.2
        results = []
        for label, (batch, peer, least) in pairs.items():
            rates = interleave({"ours": batch, "peer": peer}, 0.15, 15)
            detail = f"{rates['ours']:,.0f} and {rates['peer']:,.0f} steps/s"
            name = f'CartPole, {num_envs} envs, "auto" {label}'
            results.append(Result(name, rates["ours"] / rates["peer"], least, detail=detail))
    return results


def varying_info(num_envs: int = 64) -> list[Result]:
    plain = [workloads.PointCloud() for _ in range(num_envs)]
    with marlcore.vectorize(workloads.PointCloud, num_envs, num_workers=0) as env:
        env.reset(seed=0)
        actions = env.sample_actions()
        calls = {
            "ours": lambda: env.step(actions),
            "pickle": lambda: [pickle.loads(pickle.dumps(one.step(0)[4])) for one in plain],
        }
        rates = compare(calls)
    detail = f"{1e3 / rates['ours']:.2f} ms and {1e3 / rates['pickle']:.2f} ms a step"
    name = f"an info of varying length, {num_envs} envs / a plain loop that pickles it"
    return [Result(name, rates["pickle"] / rates["ours"], at_most=2, detail=detail)]


def starting() -> list[Result]:
    """With marlcore's bytecode compiled, as pip leaves it."""
    package = Path(marlcore.__file__).parent
    compileall.compile_dir(package, quiet=1)
    command, pipe = [sys.executable, "-c", STARTER], subprocess.PIPE
    starter = subprocess.run(command, input="\n" * 9, stdout=pipe, cwd=package.parent, text=True)
    starter.check_returncode()
    seconds = statistics.median(map(float, starter.stdout.split()))
    return [Result("seconds to start 4 CartPoles in two workers", seconds)]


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

        bare = stack.enter_context(BareLoop(Recipe(workloads.cartpole, {}), 256, CPUS))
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
    "cartpole": partial(share, *WORKLOADS["cartpole"], 256, 0.9),
    "spread": partial(share, *WORKLOADS["spread"], 64, 0.85),
    "cheap": partial(share, *WORKLOADS["cheap"], 256, 0.75),
    "battle": partial(share, *WORKLOADS["battle"], 16, 0.75),
    "uneven": partial(share, *WORKLOADS["uneven"], 64, 0.75),
    "frames": partial(share, *WORKLOADS["frames"], 64, None),
    "auto": auto_over_plain_loops,
    **{
        f"auto-{name}-{count}": partial(auto_over_fixed, *workload, count)
        for name, workload in WORKLOADS.items()
        for count in (8, 32, 256)
    },
    "varying-info": varying_info,
    "start": starting,
    "round-trip": round_trip,
    "busy": beside_busy_process,
    "scaling": scaling,
    "long-run": long_run,
}

if __name__ == "__main__":
    main(SECTIONS)
