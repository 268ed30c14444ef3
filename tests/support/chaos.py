"""Seeded faults at random moments: `python -m tests.support.chaos --faults 1000`.

Nothing may hang or be left behind, and every valid row must equal a replay of that env alone.
"""

import argparse
import collections
import contextlib
import faulthandler
import gc
import os
import resource
import signal
import subprocess
import sys
import threading
import time
import warnings

import gymnasium
import numpy as np
import psutil
from gymnasium.spaces import Box, Discrete

import marlcore
from marlcore.wrappers.remote import connect

WALK = "tests.support.chaos:Walk"
RAISE, HANG, EXIT = 3, 4, 5
TIMEOUT = 1.5  # seconds for a step
PATIENCE = 120  # seconds for a fault and the recovery from it


class Walk(gymnasium.Env):
    """Observes its episode's ticket, from which a twin can play the same episode, and its place."""

    observation_space, action_space = Box(-np.inf, np.inf, (400,), np.float64), Discrete(6)

    def __init__(self, failing=True):
        self.failing, self.pid = failing, os.getpid()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.begin(self.np_random.integers(2**50)), {}

    def begin(self, ticket):
        self.ticket, self.rng, self.place = ticket, np.random.default_rng(int(ticket)), 0.0
        return self.show()

    def show(self):
        return np.append(self.ticket, np.full(399, self.place))

    def step(self, action):
        if self.failing and action == RAISE:
            raise ZeroDivisionError
        if self.failing and action == HANG:
            time.sleep(1000)
        if self.failing and action == EXIT:
            os._exit(1)
        self.place += action + self.rng.random()
        return self.show(), self.place, self.rng.random() < 0.15, False, {"place": self.place}


class Player:
    """Steps a batch in same-step mode, and holds each result against the twins."""

    def __init__(self, env, rng):
        self.env, self.rng, self.rows = env, rng, 0
        self.twins = [Walk(failing=False) for _ in range(env.num_envs)]
        self.reset()

    def reset(self):
        obs, info = self.env.reset()
        self.follow(obs, np.ones_like(info["done"]))

    def follow(self, obs, fresh):
        for env in np.flatnonzero(fresh):
            self.twins[env].begin(obs[env, 0, 0])

    def actions(self, fault=None):
        actions = self.rng.integers(3, size=(self.env.num_envs, 1))
        if fault:
            actions[self.rng.integers(len(actions))] = fault
        return actions

    def step(self, fault=None):
        actions = self.actions(fault)
        return self.check(actions, self.env.step(actions))

    def check(self, actions, result):
        obs, reward, terminated, truncated, info = result
        for env, twin in enumerate(self.twins):
            last = info["final"] if info["done"][env] else {"obs": obs, "env": info["env"]}
            if info["valid"][env]:
                seen, paid, ended, _, own = twin.step(actions[env, 0])
                assert (last["obs"][env, 0] == seen).all()
                assert (reward[env, 0], terminated[env, 0]) == (np.float32(paid), ended)
                assert (last["env"]["place"][env], info["done"][env]) == (own["place"], ended)
                self.rows += 1
            elif info["done"][env]:
                assert info["crashed"][env] and truncated[env, 0]
                assert (last["obs"][env, 0] == twin.show()).all()
                assert not (reward[env, 0] or info["episode_length"][env])
        self.follow(obs, info["done"] | ~info["valid"])
        return info

    def until(self, wanted):
        while not wanted(self.step()):
            pass

    def settle(self):
        self.until(lambda info: info["valid"].all())


@contextlib.contextmanager
def soon(rng, action, within=0.003):
    timer = threading.Timer(rng.random() * within, action)
    timer.start()
    try:
        yield
    finally:
        timer.join()


@contextlib.contextmanager
def limited(kind, value):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (value, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def start_server(env, address="tcp://127.0.0.1:0"):
    command = ["serve", env, "--num-envs", "2", "--workers", "1", "--bind", address]
    process = subprocess.Popen([sys.executable, "-m", "marlcore", *command], stdout=subprocess.PIPE)
    with process.stdout:
        return process, process.stdout.readline().split()[-1].decode()


class Chaos:
    """Each public method is one kind of fault."""

    def __init__(self, seed, stack):
        self.rng = np.random.default_rng(seed)
        options = {"on_error": "restart", "max_restarts": 5}
        self.servers = [start_server(WALK), start_server(WALK)]
        stack.callback(lambda: [(server.kill(), server.wait()) for server, _ in self.servers])
        local = marlcore.vectorize(Walk, 5, num_workers=2, timeout=TIMEOUT, **options)
        self.local = Player(stack.enter_context(local), self.rng)
        remote = connect([address for _, address in self.servers], timeout=TIMEOUT, **options)
        self.remote = Player(stack.enter_context(remote), self.rng)

    def _victim(self):
        (pid,) = self.local.env.get_attr("pid", self.rng.integers(5))
        return lambda: os.kill(pid, signal.SIGKILL)

    def worker_killed(self):
        with soon(self.rng, self._victim()):
            self.local.until(lambda info: info["crashed"].any())

    def env_raises(self):
        assert self.local.step(RAISE)["crashed"].sum() == 1

    def env_hangs(self):
        assert self.local.step(HANG)["crashed"].any()

    def env_exits(self):
        assert self.local.step(EXIT)["crashed"].any()

    def interrupted(self, player=None, fault=None, within=0.003):
        player, played = player or self.local, []
        with (
            contextlib.suppress(KeyboardInterrupt),
            soon(self.rng, lambda: os.kill(os.getpid(), signal.SIGINT), within),
        ):
            while True:
                actions = player.actions(None if played else fault)
                played.append((actions, player.env.step(actions)))
        for actions, result in played:
            player.check(actions, result)
        player.reset()

    def interrupted_in_a_restart(self):
        self.interrupted(fault=EXIT, within=self.rng.choice([0.02, 0.4]))

    def interrupted_remotely(self):
        self.interrupted(self.remote)

    def server_killed(self):
        index = self.rng.integers(2)
        server, address = self.servers[index]
        with soon(self.rng, server.kill):
            self.remote.until(lambda info: info["crashed"].any())
        server.wait()
        self.servers[index] = start_server(WALK, address)

    def no_shared_memory(self):
        """The block is a nameless file, which a full /dev/shm does not touch. A size limit does."""
        with limited(resource.RLIMIT_FSIZE, self.rng.choice([0, 2**12, 2**16])):
            self._expect_refusal(MemoryError, num_envs=64, num_workers=self.rng.integers(2))

    def few_descriptors(self):
        free = [os.dup(0) for _ in range(self.rng.integers(1, 6))]
        for descriptor in free:
            os.close(descriptor)
        with limited(resource.RLIMIT_NOFILE, free[-1] + 1):
            self._expect_refusal(OSError, num_envs=4, num_workers=4)

    def _expect_refusal(self, error, **options):
        try:
            marlcore.vectorize(Walk, **options).close()
        except error:
            return
        raise AssertionError(f"expected {error.__name__}")


#: How often each kind is drawn, after one of each.
WEIGHTS = {
    "worker_killed": 8, "env_raises": 8, "env_hangs": 1, "env_exits": 2, "interrupted": 8,
    "interrupted_in_a_restart": 2, "interrupted_remotely": 3, "server_killed": 2,
    "no_shared_memory": 3, "few_descriptors": 3,
}  # fmt: skip


def census():
    gc.collect()
    process = psutil.Process()
    segments = [one for one in process.memory_maps(False) if "memfd:" in one.path]
    return process.children(), process.num_fds(), len(segments)


def run(faults, seed):
    """Returns the count of each kind of fault, and of the rows that were replayed."""
    warnings.filterwarnings("ignore", "restarting")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    drawn = np.random.default_rng(seed).choice(
        np.repeat(list(WEIGHTS), list(WEIGHTS.values())), faults
    )
    plan, before = [*WEIGHTS, *drawn.tolist()][:faults], census()
    with contextlib.ExitStack() as stack:
        stack.callback(faulthandler.cancel_dump_traceback_later)
        chaos = Chaos(seed, stack)
        for kind in plan:
            faulthandler.dump_traceback_later(PATIENCE, exit=True)
            getattr(chaos, kind)()
            for player in (chaos.local, chaos.remote) * 3:
                player.settle()
        rows = chaos.local.rows + chaos.remote.rows
    del chaos, player
    assert census() == before, (census(), before)
    return collections.Counter(plan), rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    counts, rows = run(**vars(parser.parse_args()))
    print(f"{counts.total()} faults survived, {rows} rows replayed: {dict(counts)}")
