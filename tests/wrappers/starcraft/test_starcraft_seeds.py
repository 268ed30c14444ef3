"""On SMACv2's maps, envs with one seed draw other scenarios, and a run can still be repeated."""

import subprocess
import sys

import numpy as np
import pytest

import marlcore
from marlcore.wrappers.starcraft import StarCraft2Env

# It prints a digest of the first state of 10 envs with one seed, made in the ways that trainers do.
PROGRAM = """
import multiprocessing, os, sys, zlib
from marlcore.wrappers.starcraft import StarCraft2Env

def make():
    return StarCraft2Env("10gen_terran", seed=123, repeatable=sys.argv[1] == "True")

def show(env=None):
    print(zlib.crc32((env or make()).reset()[1]), flush=True)

if __name__ == "__main__":
    inherited = make()
    show(), show()
    for method, env in [("fork", None), ("fork", inherited)] * 2 + [("spawn", None)] * 2:
        worker = multiprocessing.get_context(method).Process(target=show, args=(env,))
        worker.start(), worker.join()
    for _ in range(2):
        if not os.fork():
            show(), os._exit(0)
        os.wait()
"""


@pytest.mark.parametrize("repeatable", [False, True])
@pytest.mark.long
def test_one_seed_in_many_envs_and_processes(tmp_path, repeatable):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, tmp_path / "program.py", str(repeatable)]
    first, second = (subprocess.check_output(command).split() for _ in range(2))
    assert len(set(first)) == 10
    assert first == second if repeatable else not set(first) & set(second)


def test_seed_and_the_first_repeatable_env_play_battles_own_episodes():
    called = StarCraft2Env("10gen_zerg", seed=1, repeatable=True)
    called.seed(987)
    first = StarCraft2Env("10gen_zerg", seed=987, repeatable=True)
    with marlcore.make("battle", map_name="10gen_zerg") as batch:
        for seed in ([987], None):
            expected = batch.reset(seed=seed)[1]["state"][0]
            np.testing.assert_array_equal([called.reset()[1], first.reset()[1]], [expected] * 2)


def test_on_smacs_maps_the_constructors_seed_repeats_a_battle():
    def play():
        env = StarCraft2Env("3m", seed=5)
        env.reset()
        for _ in range(12):
            env.step([mask.index(1) for mask in env.get_avail_actions()])
        return env.get_state()

    np.testing.assert_array_equal(play(), play())


def test_repeatable_needs_a_seed():
    with pytest.raises(ValueError, match="needs a seed"):
        StarCraft2Env("10gen_zerg", repeatable=True)
