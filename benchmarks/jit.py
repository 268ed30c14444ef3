"""Games in plain Python: beside the Cython example, their own Python form and PettingZoo.

Rates are env-steps per second with the checks on. Actions must be legal, so each contender replays
a recording of its own play, whose resets are timed too.
"""

from __future__ import annotations

import functools
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import marlcore
from benchmarks.timing import Result, Sections, interleave, main
from examples.games.connect_four import ConnectFour
from examples.games.couriers import Couriers
from examples.games.cycles import LightCycles
from examples.games.maze import Maze
from marlcore.cli.timing import Contender
from marlcore.machine import permitted_cpus

ROOT = Path(__file__).parents[1]
NUM_ENVS = 4096
RECORDED = 100  # steps, which is several episodes
_MAKE = """
import time
start = time.perf_counter()
import marlcore
from examples.games.cycles import LightCycles
marlcore.make(LightCycles, 4096).reset(seed=0)
print(time.perf_counter() - start)
"""
_WORKER = """
import sys
from benchmarks.jit import NUM_ENVS, LightCycles, marlcore, replay
measure = replay(marlcore.make(LightCycles, NUM_ENVS, num_threads=1))
print(flush=True)
for line in sys.stdin:
    print(measure(float(line)), flush=True)
"""


def replay(env: marlcore.VectorEnv) -> Contender:
    """Steps through a recording, and starts it again, untimed, when it runs out."""
    env.reset(seed=0)
    recording = []
    for _ in range(RECORDED):
        recording.append(env.sample_actions())
        env.step(recording[-1])
    waiting: list[Any] = []

    def measure(seconds: float) -> float:
        steps, elapsed = 0, 0.0
        while elapsed < seconds:
            if not waiting:
                env.reset(seed=0)
                waiting.extend(reversed(recording))
            start = time.perf_counter()
            env.step(waiting.pop())
            steps, elapsed = steps + 1, elapsed + time.perf_counter() - start
        return steps * env.num_envs / elapsed

    return measure


@functools.cache
def cython_example() -> float:
    """Build and import it, and return how many seconds the build took."""
    with tempfile.TemporaryDirectory() as folder:
        project = shutil.copytree(ROOT / "examples/own_game", Path(folder, "own_game"))
        command = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
        environment = os.environ | {"CCACHE_DISABLE": "1", "PYTHONPATH": str(ROOT)}
        start = time.perf_counter()
        subprocess.run(command, cwd=project, env=environment, check=True, capture_output=True)
        seconds = time.perf_counter() - start
        sys.path.insert(0, str(project))
        importlib.import_module("light_cycles")
        sys.path.remove(str(project))
    return seconds


def _detail(rates: dict[str, float]) -> str:
    return ", ".join(f"{name} {rate:,.0f}" for name, rate in rates.items())


def rate() -> list[Result]:
    cython_example()
    make = functools.partial(marlcore.make, num_threads=1)
    envs = {
        "checked": make(LightCycles, NUM_ENVS),
        "unchecked": make(LightCycles, NUM_ENVS, checked=False),
        "Cython": make("light_cycles", NUM_ENVS),
        "Python": make(LightCycles, 8, compile=False),
    }
    rates = interleave({name: replay(env) for name, env in envs.items()}, 0.1, 11)
    ours, name = rates["checked"], "light cycles as a JitGame"
    return [
        Result(f"{name} / the Cython example", ours / rates["Cython"], 0.8, detail=_detail(rates)),
        Result(f"{name} / its Python form", ours / rates["Python"], 100),
    ]


def objects() -> list[Result]:
    results = []
    for game in (Couriers, Maze):
        envs = {
            "compiled": marlcore.make(game, NUM_ENVS, num_threads=1),
            "Python": marlcore.make(game, 8, compile=False),
        }
        rates = interleave({name: replay(env) for name, env in envs.items()}, 0.1, 11)
        name = f"{game.__name__}, a JitGame of objects / its Python form"
        results.append(Result(name, rates["compiled"] / rates["Python"], 30, detail=_detail(rates)))
    return results


@contextmanager
def two_processes() -> Iterator[Contender]:
    with ExitStack() as stack:
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-c", _WORKER]
        workers = [stack.enter_context(subprocess.Popen(command, cwd=ROOT, **pipes)) for _ in "ab"]
        for worker in workers:
            worker.stdout.readline()

        def measure(seconds: float) -> float:
            for worker in workers:
                print(seconds, file=worker.stdin, flush=True)
            return sum(float(worker.stdout.readline()) for worker in workers)

        yield measure


def threads() -> list[Result]:
    if permitted_cpus() < 2:
        print("JitGame threads skipped: they need two CPUs")
        return []
    with marlcore.make(LightCycles, 2 * NUM_ENVS, num_threads=2) as env, two_processes() as apart:
        rates = interleave({"threads": replay(env), "processes": apart}, 0.2, 11)
    ratio = rates["threads"] / rates["processes"]
    return [Result("JitGame on two threads / two processes", ratio, 0.85, detail=_detail(rates))]


def board() -> list[Result]:
    """Each side has every CPU, and the original gets the better of workers and none."""
    from pettingzoo.classic.connect_four.connect_four import env as original

    with ExitStack() as stack:
        envs = {
            "JitGame": marlcore.make(ConnectFour, NUM_ENVS),
            "in process": marlcore.vectorize(original, 32, num_workers=0),
            "workers": marlcore.vectorize(original, 64, num_workers=permitted_cpus()),
        }
        contenders = {name: replay(stack.enter_context(env)) for name, env in envs.items()}
        rates = interleave(contenders, 0.2, 7)
    ratio = rates["JitGame"] / max(rates["in process"], rates["workers"])
    return [Result("Connect Four / PettingZoo's, vectorized", ratio, 100, detail=_detail(rates))]


def start() -> list[Result]:
    """Both times are of a new process, with its imports."""
    with tempfile.TemporaryDirectory() as cache:
        options: Any = {"cwd": ROOT, "env": os.environ | {"MARLCORE_CACHE": cache}}
        command = [sys.executable, "-c", _MAKE]
        first, *later = (float(subprocess.check_output(command, **options)) for _ in range(4))
    build = cython_example()
    detail = f"{first:.1f} s and {build:.1f} s"
    return [
        Result("JitGame's compiling / the Cython build", first / build, at_most=1, detail=detail),
        Result("JitGame's start from the cache, seconds", sorted(later)[1], at_most=2),
    ]


def bytes_per_env(game: Any, count: int) -> float:
    """Of the game's memory, the batch's block, and all else that Python and NumPy allocate."""
    tracemalloc.start()
    with marlcore.make(game, count) as env:
        env.reset(seed=0)
        env.step(env.sample_actions())
        held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return held / count


def memory() -> list[Result]:
    cython_example()
    marlcore.make(LightCycles).close()  # so that loading the code is not counted
    few, many = (bytes_per_env(LightCycles, count) for count in (NUM_ENVS, 10 * NUM_ENVS))
    cython = bytes_per_env("light_cycles", 10 * NUM_ENVS)
    detail = f"{few:.0f} and {many:.0f} bytes; Cython {cython:.0f}"
    return [
        Result("JitGame's bytes an env, 40,960 / 4,096", many / few, at_most=1.05, detail=detail),
        Result("JitGame's bytes an env / the Cython example's", many / cython, at_most=1.05),
    ]


SECTIONS: Sections = {
    "rate": rate,
    "objects": objects,
    "threads": threads,
    "board": board,
    "start": start,
    "memory": memory,
}

if __name__ == "__main__":
    main(SECTIONS)
