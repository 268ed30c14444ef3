"""Kills runs and studies at random moments: `python -m tests.support.kills --kills 200`.

Each is repeated until it finishes, and must then equal one that nothing interrupted.
"""

import argparse
import multiprocessing
import os
import random
import shutil
import signal
import tempfile
import time
from pathlib import Path

from marlcore.studies import sweep
from marlcore.training import train
from marlcore.training.runs import checkpoint
from marlcore.wrappers import NormalizeObservation
from tests.training.support import have_same_weights

SMALL = {"num_envs": 4, "horizon": 8, "steps": 480, "hidden": 8, "eval_every": 64}
SMALL |= {"eval_episodes": 2, "eval_max_steps": 8, "video_steps": 0, "plot": False}
PPO = {"critic_hidden": 8, "epochs": 1, "minibatches": 2}


def run_in_two_processes(folder):
    settings = {"network": "gru", "wrap": NormalizeObservation, "processes": 2}
    train("tag", folder, resume=True, quiet=True, **SMALL | PPO | settings)


def run_with_a_replay(folder):
    settings = {"algorithm": "qmix", "warmup_steps": 64, "batch_size": 64, "processes": 2}
    train("spread", folder, resume=True, quiet=True, **SMALL | settings)


def study(folder):
    methods = {"MAPPO": PPO, "PQN": {"epochs": 1, "minibatches": 2}}
    plan = SMALL | {"steps": 192, "seeds": 2, "task": [{"env": "spread"}], "method": methods}
    sweep(plan, folder, jobs=2, quiet=True)


def attempt(work, folder, seconds=None, number=signal.SIGKILL):
    """Return whether the work finished before that signal."""
    process = multiprocessing.get_context("fork").Process(target=work, args=(folder,))
    process.start()
    process.join(seconds or 300)
    if was_running := process.exitcode is None:
        assert seconds, f"{work.__name__} hangs in {folder}"
        os.kill(process.pid, number)
        process.join(120)
    assert process.exitcode == 0 or (was_running and process.exitcode in (-number, 128 + number))
    return process.exitcode == 0


def require_alike(whole, broken):
    runs = [path.parent.relative_to(whole) for path in whole.rglob(checkpoint.LAST)]
    assert runs
    for run in runs:
        assert have_same_weights(whole / run, broken / run), broken / run
        first, second = (checkpoint.read(side / run, False).header for side in (whole, broken))
        for points in zip(*([*h["curve"], h["final"]] for h in (first, second)), strict=True):
            assert points[0]["metrics"] == points[1]["metrics"], broken / run


def kill_many(kills, seed=0):
    """Return how many interrupted works were compared."""
    rng, compared = random.Random(seed), 0
    works = run_in_two_processes, run_with_a_replay, study
    with tempfile.TemporaryDirectory() as name:
        for work in works:
            whole, broken = Path(name, work.__name__), Path(name, "broken")
            began, left = time.monotonic(), -(-kills // len(works))
            attempt(work, whole)
            seconds = time.monotonic() - began
            while left:
                number = rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM])
                has_finished = attempt(work, broken, rng.uniform(1e-3, 0.6) * seconds, number)
                left -= not has_finished
                if has_finished or (not left and attempt(work, broken)):
                    require_alike(whole, broken)
                    shutil.rmtree(broken)
                    compared += 1
    return compared


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(kill_many(arguments.kills, arguments.seed), "interrupted runs and studies were alike")
