"""Infos of varying size, the limits of a cgroup, and `num_workers="auto"`."""

import os
import time
import tracemalloc
from functools import partial

import numpy as np
import pytest

import marlcore
from marlcore import machine
from tests.support.small_envs import Counter, Fragile, assert_same, inline, zeros

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


class Cloud(Counter):
    def show(self):
        self.info = {"points": np.full((1000 + self.t * self.k, 3), self.t, np.float32)}
        return self.obs

    def step(self, action):
        return *super().step(action)[:2], False, False, self.info


def test_an_info_whose_length_varies_takes_no_more_room_with_each_length():
    with inline([partial(Cloud, 1), partial(Cloud, 2)] * 4) as env:
        env.reset()
        env.step(zeros(env))
        tracemalloc.start()
        for _ in range(59):
            points = env.step(zeros(env))[4]["env"]["points"]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert [cloud.shape for cloud in points] == [(1060, 3), (1120, 3)] * 4
    assert all((cloud == 60).all() for cloud in points)
    assert peak < 8 * sum(cloud.nbytes for cloud in points)


def test_an_info_key_keeps_its_widest_form():
    with inline(Counter, 2) as env:
        env.reset()
        found = []
        for value in (1, 0.5, 2, np.ones(2), 3):
            env.set_attr("info", [{"x": value}] * 2)
            found.append(env.step(zeros(env))[4]["env"]["x"])
            assert_same(np.float64(found[-1][1]), np.float64(value))
    assert [array.dtype for array in found] == [np.int64, float, float, object, object]


@pytest.mark.parametrize(
    ("cgroups", "files"),
    [
        (
            "0::/slurm/job_7/step_0\n",
            {
                "slurm/job_7/cpu.max": "250000 100000\n",
                "slurm/job_7/step_0/cpu.max": "max 100000\n",
                "slurm/memory.max": f"{4 << 20}\n",
                "slurm/job_7/memory.max": f"{64 << 20}\n",
                "slurm/job_8/cpu.max": "100000 100000\n",
            },
        ),
        (
            "5:cpuset:/other\n4:cpu,cpuacct:/job/task\n3:memory:/job\n0::/\n",
            {
                "cpu/cpu.cfs_quota_us": "-1\n",
                "cpu/cpu.cfs_period_us": "100000\n",
                "cpu/job/cpu.cfs_quota_us": "300000\n",
                "cpu/job/cpu.cfs_period_us": "100000\n",
                "memory/memory.limit_in_bytes": "9223372036854771712\n",
                "memory/job/memory.limit_in_bytes": f"{4 << 20}\n",
            },
        ),
        (  # a container that sees the host's path, and its own cgroup at the root
            "0::/docker/abc\n",
            {"cpu.max": "300000 100000\n", "memory.max": f"{4 << 20}\n"},
        ),
    ],
    ids=["v2", "v1", "container"],
)
def test_limits_come_from_our_own_cgroup_and_those_above(cgroups, files, monkeypatch, tmp_path):
    for name, text in {**files, "own": cgroups}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    assert machine.permitted_cpus() == 3
    machine.require_memory(3 << 20)
    with pytest.raises(MemoryError, match="use fewer envs"):
        machine.require_memory((3 << 20) + 1)


@pytest.fixture
def three_cpus(monkeypatch):
    monkeypatch.setattr("marlcore.python_envs.worker_count.permitted_cpus", lambda: 3)


class Slow(Fragile):
    def step(self, action):
        time.sleep(0.001)
        self.obs[:] = self.np_random.random()
        return self.obs, float(action), self.obs[0] < 0.3, False, {"draw": self.obs[0]}


def test_auto_shares_slow_envs_with_the_caller_and_gives_the_same_bits(three_cpus):
    with (
        marlcore.vectorize(Slow, 6, num_workers="auto", start="fork") as env,
        inline(Slow, 6) as plain,
    ):
        pids = env.get_attr("pid")
        assert (len(set(pids)), pids.count(os.getpid())) == (3, 2)
        assert_same(env.reset(seed=3), plain.reset(seed=3))
        for _ in range(5):
            actions = plain.sample_actions()
            assert_same(env.step(actions), plain.step(actions))
        for ours, theirs in zip(env.split(2), plain.split(2), strict=True):
            assert_same(ours.step(zeros(ours)), theirs.step(zeros(ours)))


def test_auto_closes_its_trial_env_first_and_starts_no_needless_worker(three_cpus, monkeypatch):
    monkeypatch.setattr("marlcore.python_envs.worker_count._SECONDS_FOR_A_SHARE", 1.0)
    events = []

    def factory():
        events.append("build")
        env = Counter()
        env.close = lambda: events.append("close")
        return env

    with marlcore.vectorize(factory, 2, num_workers="auto") as env:
        assert events == ["build", "close", "build", "build"]
        assert env.get_attr("resets") == ([], [])
    with pytest.raises(ValueError, match="timeout needs workers"):
        marlcore.vectorize(Counter, 2, num_workers="auto", timeout=1)


class NeedsOptions(Counter):
    def reset(self, *, seed=None, options=None):
        self.k = options["level"]
        return super().reset(seed=seed)


def test_auto_takes_an_env_that_its_trial_cannot_play(three_cpus):
    with marlcore.vectorize(NeedsOptions, 2, num_workers="auto", start="fork") as env:
        env.reset(options={"level": 1})
        assert env.get_attr("k") == (1, 1)


def test_auto_builds_the_same_envs_wherever_it_puts_them(three_cpus, monkeypatch):
    def factory():
        return Counter(np.random.randint(2**30))

    def built(**options):
        np.random.seed(0)
        with marlcore.vectorize(factory, 3, start="fork", **options) as env:
            return env.get_attr("k"), np.random.random()

    expected = built(num_workers=1)
    for seconds in (1e-9, 1.0):
        monkeypatch.setattr("marlcore.python_envs.worker_count._SECONDS_FOR_A_SHARE", seconds)
        assert built(num_workers="auto") == expected


def test_a_large_info_is_zero_where_it_is_no_longer_given():
    with inline(partial(Counter, 99), 2) as env:
        env.reset()
        for giver in (0, 0, 1, 0):
            env.set_attr("info", [{"x": np.ones(40)} if n == giver else {} for n in range(2)])
            info = env.step(zeros(env))[4]["env"]
            assert info["x"].mean(1).tolist() == info["_x"].tolist() == [giver == 0, giver == 1]
