"""The racing game with two cars: its lidar, a step beside f1tenth_gym's, and memory.

$RACING_MAPS names a folder that holds f1tenth_racetracks' Spielberg_map.yaml, its image and its
centre line; without it the track is a generated one. $F1TENTH_PYTHON is a Python with f110_gym.
"""

from __future__ import annotations

import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

import marlcore
from benchmarks.timing import Result, compare, interleave, main, rate_of
from marlcore.games.racing.generation import generate_track
from marlcore.games.racing.maps import read_map_file

STEPS = 100  # of each replayed run; then the cars go back to their starts
SCRATCH = tempfile.TemporaryDirectory()

# Replays the same runs as `replay` does. Each line of input is a number of seconds to work for.
PEER = """
import json, sys, time, warnings
import numpy as np
warnings.simplefilter("ignore")
from f110_gym.envs.f110_env import F110Env
path, poses, actions = json.loads(sys.stdin.readline())
env, poses, actions = F110Env(map=path, num_agents=2), np.array(poses), np.array(actions)
run = 0
for line in sys.stdin:
    steps, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < float(line) or not steps:
        run = (run + 1) % len(poses)
        env.reset(poses[run])
        for action in actions[:, run]:
            env.step(action)
        steps += len(actions)
    print(steps / elapsed, flush=True)
"""

MEMORY = """
import re, sys, marlcore
env = marlcore.make("racing", 1024, map=sys.argv[1], start="random")
obs, info = env.reset(seed=0)
for _ in range(150):
    obs, reward, terminated, truncated, info = env.step(env.sample_actions())
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@cache
def track() -> Path:
    folder = os.environ.get("RACING_MAPS")
    if folder and (found := next(Path(folder).rglob("Spielberg_map.yaml"), None)):
        return found
    print("Spielberg skipped: set RACING_MAPS to a folder that has it; using a generated track")
    walls, line = generate_track(0)
    path = Path(SCRATCH.name, "generated.yaml")
    Image.fromarray(np.uint8(255) * ~walls.walls[::-1]).save(path.with_suffix(".png"))
    path.write_text(json.dumps({"resolution": walls.resolution, "origin": walls.origin}))
    np.savetxt(path.with_name("generated_centerline.csv"), line.points, delimiter=",")
    return path


def record(num_envs: int, **options: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
    """Races spread round the track: the env, its starts, the driver's actions, the last poses."""
    env = marlcore.make("racing", num_envs, map=track(), start="random", **options)
    starts = env.reset(seed=0)[0]["pose"]
    actions = []
    for _ in range(STEPS):
        actions.append(env.scripted_actions())
        obs = env.step(actions[-1])[0]
    return env, starts, np.array(actions), obs["pose"]


def replay(num_envs: int, **options: Any) -> Callable[[float], float]:
    env, _, actions, _ = record(num_envs, **options)
    steps = itertools.cycle(range(STEPS))

    def advance() -> None:
        if not (step := next(steps)):
            env.reset(seed=0)
        env.step(actions[step])

    return rate_of(advance, num_envs)


@contextmanager
def f1tenth_gym(python: str) -> Iterator[Callable[[float], float]]:
    _, starts, actions, _ = record(32)
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([python, "-c", PEER], **pipes) as peer:

        def measure(seconds: float) -> float:
            print(seconds, file=peer.stdin, flush=True)
            return float(peer.stdout.readline())

        path = str(track().with_suffix(""))
        print(json.dumps([path, starts.tolist(), actions.tolist()]), file=peer.stdin)
        measure(0)  # waits for Numba
        yield measure


def lidar() -> list[Result]:
    poses = record(128)[3].reshape(-1, 3)
    fast = read_map_file(track()).load().lidar
    with mock.patch.dict(os.environ, MARLCORE_PORTABLE="1"):
        portable = read_map_file(track()).load().lidar
    rates = compare(
        {
            "plain": lambda: fast.scan(poses, plain=True),
            "portable": lambda: portable.scan(poses),
            "AVX2": lambda: fast.scan(poses),
        }
    )
    micros = {name: 1e6 / rate / len(poses) for name, rate in rates.items()}
    apart = np.abs(fast.scan(poses) - fast.scan(poses, plain=True)) > 1e-3
    return [
        Result(
            f"lidar: {name} / plain scalar march",
            rates[name] / rates["plain"],
            at_least=target,
            detail=f"{micros[name]:.1f} and {micros['plain']:.1f} us a scan",
        )
        for name, target in (("AVX2", 5), ("portable", None))
        if fast.uses_avx2 or name == "portable"
    ] + [
        Result("lidar: % of beams over 1 mm from the plain march", 100 * apart.mean(), at_most=0.5)
    ]


def step() -> list[Result]:
    ours = {f"{count} races": replay(count, num_threads=1) for count in (1, 256)}
    if not (python := os.environ.get("F1TENTH_PYTHON")):
        print("f1tenth_gym skipped: set F1TENTH_PYTHON to a Python that has it")
        return [
            Result(f"steps/s, {name}, one core", rate) for name, rate in interleave(ours).items()
        ]
    with f1tenth_gym(python) as peer:
        rates = interleave({**ours, "peer": peer}, seconds=0.4)
    return [
        Result(
            f"step: {name} on one core / f1tenth_gym",
            rates[name] / rates["peer"],
            at_least=15,
            detail=f"{rates[name]:,.0f} and {rates['peer']:,.0f} env-steps/s",
        )
        for name in ours
    ]


def memory() -> list[Result]:
    if sys.platform != "linux":
        print("memory skipped: it is read from Linux's /proc")
        return []
    kibibytes = int(subprocess.check_output([sys.executable, "-c", MEMORY, track()]))
    return [
        Result("memory: peak MB of a process with 1,024 races", kibibytes * 1.024e-3, at_most=400)
    ]


SECTIONS = {"lidar": lidar, "step": step, "memory": memory}

if __name__ == "__main__":
    main(SECTIONS)
