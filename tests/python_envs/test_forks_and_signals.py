"""Forked children, signals to the whole job, and what `timeout` counts."""

import multiprocessing
import os
import signal
import time
from functools import partial

import pytest

import marlcore
from tests.python_envs.scripts import start_script
from tests.support.servers import connected, counters
from tests.support.small_envs import Counter, Fragile, inline, zeros
from tests.support.waiting import is_gone, until

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
FORK = multiprocessing.get_context("fork")


def in_a_child(function, meanwhile=lambda: None):
    """What `function` returns or raises in a fork, once the parent has done `meanwhile`."""
    ours, theirs = FORK.Pipe()

    def run():
        theirs.recv()
        try:
            theirs.send(function())
        except Exception as error:
            theirs.send(repr(error))

    child = FORK.Process(target=run)
    child.start()
    try:
        meanwhile()
        ours.send(None)
        assert ours.poll(30), "the child hangs"
        return ours.recv()
    finally:
        child.kill()
        child.join()


SOURCES = {
    "inline": partial(inline, partial(Counter, 99, 30_000), 4),
    "workers": partial(marlcore.vectorize, partial(Counter, 99, 30_000), 4, num_workers=1),
    "compiled": partial(marlcore.make, "spread", 512, num_threads=2),
    "connected": lambda: connected(counters(2), counters(2)),
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_forked_child_has_its_own_batch_or_is_refused(source):
    with SOURCES[source]() as env:
        env.reset(seed=0)
        held = [env.step(zeros(env))[0]]
        expected = held[0].copy()

        def step_on():
            held.clear()  # so that the parent writes to this buffer again
            for _ in range(4):
                env.step(zeros(env))

        assert in_a_child(lambda: bool((held[0] == expected).all()), step_on) is True
        found = in_a_child(lambda: env.step(zeros(env))[4]["episode_step"].tolist())
        ours = env.step(zeros(env))[4]
        assert ours["valid"].all()
        if source in ("workers", "connected"):
            assert "cannot be used in a forked child" in found
        else:
            assert found == ours["episode_step"].tolist()
        assert source == "connected" or (ours["episode_step"] == 6).all()


def test_sigterm_to_the_job_lets_the_trainer_save_and_leaves_no_orphan(tmp_path):
    script = """
        import os, signal, sys, marlcore
        from tests.support.small_envs import Fragile
        signal.signal(signal.SIGTERM, lambda *_: print("noticed"))
        env = marlcore.vectorize(Fragile, num_workers=1)
        env.reset()
        (worker,) = env.get_attr("pid")
        for pid in (worker, os.getpid()):
            os.kill(pid, signal.SIGTERM)
        print([env.step([[0]]) for _ in range(50)][-1][0].item(), worker)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for pid in (worker, os.getpid()):
            os.kill(pid, signal.SIGTERM)
    """
    with start_script(tmp_path, script) as process:
        out, err = process.communicate(timeout=60)
    *words, worker = out.split()
    assert (words, err, process.returncode) == (["noticed", "50.0"], "", -signal.SIGTERM)
    until(lambda: is_gone(int(worker)))


def test_timeout_does_not_count_a_suspension_of_the_job(tmp_path):
    script = """
        import time, marlcore
        from tests.support.small_envs import Fragile
        class Slow(Fragile):
            def fail(self):
                print(self.pid, flush=True)
                for _ in range(6):
                    time.sleep(0.05)
        with marlcore.vectorize(Slow, num_workers=1, timeout=1.2, start="fork") as env:
            env.reset()
            print(env.step([[1]])[0].item())
    """
    with start_script(tmp_path, script) as process:
        job = [process.pid, int(process.stdout.readline())]
        time.sleep(0.1)
        for number, pause in ((signal.SIGSTOP, 1.5), (signal.SIGCONT, 0)):
            for pid in job:
                os.kill(pid, number)
            time.sleep(pause)
        assert process.communicate(timeout=60) == ("1.0\n", "")


def test_timeout_is_for_each_env_and_not_for_those_before_it():
    options = {"num_workers": 1, "timeout": 0.8, "start": "fork"}
    with marlcore.vectorize(partial(Fragile, 0.2), 6, **options) as env:
        env.reset()
        parts = env.split(2)
        for part in parts:
            part.send([[1]] * 3)
        assert all(part.recv()[4]["valid"].all() for part in reversed(parts))
