"""Workers that raise, hang, exit or are killed; Ctrl-C; and what is left behind."""

import os
import resource
import signal
import subprocess
import threading
import time
from functools import partial

import numpy as np
import psutil
import pytest

import marlcore
from marlcore import EnvError, machine
from marlcore.python_envs import supervisor
from marlcore.python_envs.workers import pools
from marlcore.testing import check_env
from tests.python_envs.scripts import start_script
from tests.support.leaks import census
from tests.support.small_envs import MODES, Counter, Fixed, Fragile, zeros
from tests.support.waiting import is_gone, is_idle, until
from tests.support.walks import Walk

restarts = pytest.mark.filterwarnings("ignore:restarting")
FAILURES = {
    "raise": 'KeyError: "the env\'s own words"',
    "unpicklable": "the env's own words",
    "sys.exit": "SystemExit: 5",
    "exit": "exited with code 3",
    "kill": "killed by SIGKILL",
}


@pytest.mark.parametrize("how", FAILURES)
def test_a_failed_step_names_its_env_and_a_reset_recovers(how):
    with marlcore.vectorize(partial(Fragile, how), 3, num_workers=1) as env:
        env.reset(seed=[7, 8, 9])
        env.step(zeros(env))
        with pytest.raises(EnvError, match=FAILURES[how]) as caught:
            env.step([[0], [1], [0]])
        error = caught.value
        assert (error.env_index, error.phase, error.seed, error.episode_step) == (1, "step", 8, 1)
        assert how in ("exit", "kill") or "in fail" in error.remote_traceback
        with pytest.raises(RuntimeError, match=r"call reset\(\)"):
            env.step(zeros(env))
        env.reset()
        assert env.step(zeros(env))[0].ravel().tolist() == [1, 1, 1]


@pytest.mark.parametrize("phase", ["construct", "reset"])
@pytest.mark.parametrize("how", ["raise", "kill", "hang"])
def test_failures_before_the_first_step(how, phase, monkeypatch):
    monkeypatch.setattr(supervisor, "MIN_BUILD_SECONDS", 1.0)
    before = psutil.Process().children()
    factories = [Fragile, partial(Fragile, how, phase)]
    with (
        pytest.raises(EnvError, match=FAILURES.get(how, "timed out after 1 s")) as caught,
        marlcore.vectorize(factories, num_workers=1, timeout=1 if how == "hang" else None) as env,
    ):
        env.reset()
    assert (caught.value.env_index, caught.value.phase) == (1, phase)
    assert psutil.Process().children() == before


def test_an_error_does_not_wait_for_a_hung_neighbour(monkeypatch):
    monkeypatch.setattr(pools, "CLOSE_SECONDS", 0.2)
    with marlcore.vectorize([partial(Fragile, "hang"), Fragile], num_workers=2) as env:
        env.reset()
        with pytest.raises(EnvError, match="env 1 failed in step"):
            env.step([[1], [1]])
        assert env.reset()[0].ravel().tolist() == [0, 0]


@pytest.mark.filterwarnings("ignore:still waiting .* a worker")
def test_without_a_timeout_a_stuck_call_warns_and_close_returns(monkeypatch):
    monkeypatch.setattr(pools, "WARN_SECONDS", 0.1)
    monkeypatch.setattr(pools, "CLOSE_SECONDS", 0.1)
    with (
        pytest.warns(RuntimeWarning, match="env 1 was stuck in step"),
        pytest.warns(RuntimeWarning, match="still waiting .* for env 1 in step"),
    ):
        with marlcore.vectorize(partial(Fragile, "hang"), 2, num_workers=1) as env:
            env.reset()
            (pid,) = env.get_attr("pid", 0)
            env.send([[0], [1]])
            with pytest.raises(TimeoutError):
                env.recv(1)
    assert is_gone(pid)


@restarts
@pytest.mark.parametrize(
    ("how", "workers", "mode"),
    [("raise", 0, mode) for mode in MODES]
    + [("raise", 2, "same_step"), ("hang", 2, "same_step")]
    + [("kill", 2, mode) for mode in MODES],
)
def test_a_restart_is_flagged_and_kept_out_of_the_statistics(how, workers, mode):
    lost = [False, False, True, how != "raise"]
    options = {"num_workers": workers, "autoreset": mode, "timeout": 2 if how == "hang" else None}
    with marlcore.vectorize(partial(Fragile, how), 4, on_error="restart", **options) as env:
        env.set_attr("k", 4)
        env.set_options({"level": 2})
        env.reset(seed=[1, 2, 3, 4])
        env.step(zeros(env))
        obs, reward, terminated, truncated, info = env.step([[0], [0], [1], [0]])
        for flags in (info["crashed"], info["done"], info["timeout"], truncated[:, 0]):
            assert flags.tolist() == lost
        assert info["valid"].tolist() == reward[:, 0].tolist() == [not flag for flag in lost]
        assert info["final"]["obs"].ravel().tolist() == lost
        assert not (
            terminated.any() or info["episode_return"].any() or info["episode_length"].any()
        )
        assert obs[:3].ravel().tolist() == [2, 2, 0 if mode == "same_step" else 1]
        if mode == "disabled":
            env.reset(options={"reset_mask": np.array(lost)})
        infos = [env.step(zeros(env))[4] for _ in range(5)]
        assert sum(info["episode_length"] for info in infos).tolist() == [4] * 4
        assert sum(info["episode_return"] for info in infos).ravel().tolist() == [4] * 4
        expected = np.random.SeedSequence(3, spawn_key=(1,)).generate_state(1)[0]
        assert env.get_attr("resets", 2)[0][0] == (expected, {"level": 2})


@restarts
def test_failures_in_a_row_raise():
    with marlcore.vectorize(Fragile, 2, on_error="restart", max_restarts=3, num_workers=0) as env:
        env.reset()
        for action in (1, 1, 0, 1, 1):
            assert env.step([[0], [action]])[4]["crashed"].tolist() == [0, action]
        with pytest.raises(EnvError, match=r"env 1 .*3 failures in a row"):
            env.step([[0], [1]])


class Unlucky(Counter):
    def step(self, action):
        if self.np_random.random() < 0.1:
            raise OSError
        return super().step(action)


@restarts
@pytest.mark.parametrize("mode", MODES)
def test_restarts_keep_the_contract_and_repeat(mode):
    options = {"on_error": "restart", "max_restarts": 9, "autoreset": mode}
    check_env(partial(Unlucky, 4, 700), 60, num_envs=4, **options)


@restarts
def test_a_worker_killed_while_idle():
    with marlcore.vectorize(Fragile, 2, num_workers=2, on_error="restart") as env:
        env.reset()
        (pid,) = env.get_attr("pid", 1)
        os.kill(pid, signal.SIGKILL)
        until(lambda: is_gone(pid))
        assert env.step(zeros(env))[4]["crashed"].tolist() == [False, True]
        assert env.step(zeros(env))[4]["env"]["t"].tolist() == [2, 1]


def test_ctrl_c_gives_one_interrupt_and_a_usable_pool(tmp_path):
    script = """
        import marlcore
        from tests.support.small_envs import Fragile
        env = marlcore.vectorize(lambda: Fragile(0.7), 2, num_workers=2)
        env.reset()
        try:
            print("stepping")
            while True:
                env.step([[1], [1]])
        except KeyboardInterrupt:
            print(env.reset()[0].ravel(), env.step([[0], [0]])[0].ravel())
    """
    with start_script(tmp_path, script) as process:
        process.stdout.readline()
        time.sleep(0.2)
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=60) == ("[0. 0.] [1. 1.]\n", "")


@pytest.mark.parametrize("ending", ["env.close()", "pass", "os.kill(os.getpid(), 9)"])
def test_no_worker_or_grandchild_outlives_the_script(tmp_path, ending):
    script = f"""
        import os, subprocess, marlcore
        from tests.support.small_envs import Fragile
        def factory():
            env = Fragile("hang")
            env.child = subprocess.Popen(["sleep", "1000"]).pid
            return env
        env = marlcore.vectorize(factory, 2, num_workers=2)
        env.reset()
        print(*env.get_attr("pid"), *env.get_attr("child"))
        env.send([[0], [{int("kill" in ending)}]])
        {ending}
    """
    with start_script(tmp_path, script) as process:
        out, err = process.communicate(timeout=60)
    pids = list(map(int, out.split()))
    assert (len(pids), err) == (4, "")
    until(lambda: all(map(is_gone, pids)))


def test_ctrl_c_while_a_worker_starts_loses_no_process(monkeypatch):
    start, before = subprocess.Popen, psutil.Process().children()

    def interrupted(*arguments, **options):
        process = start(*arguments, **options)
        signal.raise_signal(signal.SIGINT)
        return process

    with marlcore.vectorize(partial(Fragile, "exit"), num_workers=1) as env:
        env.reset()
        with pytest.raises(EnvError):
            env.step([[1]])
        with monkeypatch.context() as patch:
            patch.setattr(subprocess, "Popen", interrupted)
            for call in (env.reset, partial(marlcore.vectorize, Counter, num_workers=1)):
                with pytest.raises(KeyboardInterrupt):
                    call()
        assert env.reset()[0].tolist() == [[[0]]]
    assert psutil.Process().children() == before


def test_classes_and_ids_of_an_unguarded_script_reach_the_workers(tmp_path):
    script = """
        import gymnasium, marlcore
        print("once")
        class Mine(gymnasium.Env):
            observation_space = action_space = gymnasium.spaces.Discrete(9)
            def reset(self, seed=None, options=None):
                return 7, {}
        gymnasium.register("Mine-v0", "__main__:Mine")
        factories = [Mine, "Mine-v0", lambda: gymnasium.make("Mine-v0")]
        print(marlcore.vectorize(factories, num_workers=1).reset()[0].ravel())
    """
    with start_script(tmp_path, script) as process:
        assert process.communicate(timeout=60) == ("once\n[7 7 7]\n", "")


LOCK = threading.Lock()


def needs_the_lock():
    with LOCK:
        return Fragile()


def test_workers_inherit_no_lock_and_the_parent_builds_no_env():
    with LOCK, marlcore.vectorize(needs_the_lock, num_workers=1) as env:
        assert env.state_space is None
        assert env.get_attr("pid") != (os.getpid(),)


@pytest.mark.long
def test_pools_leave_no_descriptor_or_mapping():
    def use(workers):
        with marlcore.vectorize(partial(Counter, 3, 999), 2, num_workers=workers) as env:
            env.reset()
            env.step(zeros(env))

    before = census()
    for index in range(100):
        use(workers=int(index < 3))
    marlcore.vectorize(Counter, num_workers=1).reset()  # dropped without close()
    assert census() == before


def test_memory_that_cannot_be_reserved_is_an_error_with_its_size():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**26, limits[1]))
    try:
        marlcore.vectorize(partial(Counter, 3, 2**20), 4, num_workers=0).close()  # needs no file
        with pytest.raises(MemoryError, match=r"cannot reserve the \d+ bytes.*ulimit -f"):
            marlcore.vectorize(partial(Counter, 3, 2**20), 4, num_workers=1, start="fork")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_an_idle_pool_sleeps():
    with marlcore.vectorize(Fragile, num_workers=1) as env:
        env.reset()
        worker = psutil.Process(env.get_attr("pid")[0])
        until(lambda: is_idle(worker))


def test_workers_follow_the_cpus_permitted(monkeypatch, tmp_path):
    def factory():
        return Fixed(info={"pid": os.getpid(), "blas": int(os.environ["OPENBLAS_NUM_THREADS"])})

    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "8")
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert machine.permitted_cpus() == 16
    (tmp_path / "cpu.max").write_text("150000 100000\n")
    with marlcore.vectorize(factory, 64) as env:
        info = env.reset()[1]["env"]
    assert (len(set(info["pid"])), set(info["blas"])) == (2, {1})
    assert os.environ["OPENBLAS_NUM_THREADS"] == "8"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_neither_uses_nor_ends_the_workers():
    with marlcore.vectorize(Counter, num_workers=1) as env:
        env.reset()
        if (pid := os.fork()) == 0:
            try:
                env.step([[2]])
            except RuntimeError as error:
                env.close()
                os._exit(7 if "forked child" in str(error) else 1)
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
        assert env.step([[0]])[0].tolist() == [[[1]]]


@restarts
def test_ctrl_c_as_a_dead_worker_is_reaped_loses_nothing(monkeypatch):
    reap = os.waitpid

    def interrupted(pid, options):
        found = reap(pid, options)
        if found[0]:
            monkeypatch.undo()
            signal.raise_signal(signal.SIGINT)
        return found

    with marlcore.vectorize(Walk, 2, num_workers=1, start="fork", on_error="restart") as env:
        env.reset(seed=0)
        os.kill(env.get_attr("pid")[0], signal.SIGKILL)
        monkeypatch.setattr(os, "waitpid", interrupted)
        with pytest.raises(KeyboardInterrupt):
            env.step(zeros(env))
        env.reset()
        assert env.step(zeros(env))[4]["valid"].all()
