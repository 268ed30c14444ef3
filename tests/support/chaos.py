"""Seeded faults at random moments: `python -m tests.support.chaos --faults 1000`.

Nothing may hang or be left behind, and every valid row must equal a replay of that env alone.
"""

import argparse
import collections
import contextlib
import faulthandler
import os
import resource
import signal
import subprocess
import sys
import threading
import warnings
from functools import partial

import numpy as np

import marlcore
from marlcore.wrappers import FrameStack, NormalizeObservation
from marlcore.wrappers.remote import connect
from tests.support.leaks import census
from tests.support.walks import EXIT, HANG, RAISE, BatchedWalk, CompiledWalk, Walk

WALK = "tests.support.walks:Walk"
STACKED = 3
TIMEOUT = 1.5  # seconds for a step
PATIENCE = 120  # seconds for a fault and the recovery from it


class Player:
    """Steps a batch in same-step mode, and holds each result against the twins.

    At each reset it draws whether to play the batch as it is, or under wrappers with memory.
    """

    def __init__(self, env, rng):
        self.rng, self.rows = rng, 0
        self.forms = env, NormalizeObservation(ShowsRaw(FrameStack(env, STACKED)))
        self.twins = [Walk(failing=False) for _ in range(env.num_envs)]
        self.stacks = [collections.deque(maxlen=STACKED) for _ in self.twins]
        self.reset()

    def reset(self):
        self.env = self.forms[self.rng.integers(2)]
        obs, info = self.env.reset()
        self.follow({**info, "obs": obs}, np.ones_like(info["done"]))

    def follow(self, frame, fresh):
        for env in np.flatnonzero(fresh):
            shown = frames_shown(frame, env)
            self.stacks[env].extend([self.twins[env].begin(shown[-1, 0])] * STACKED)
            assert (shown == self.stacks[env][0]).all()

    def actions(self, fault=None):
        actions = self.rng.integers(3, size=(self.env.num_envs, 1))
        if fault:
            actions[self.rng.integers(len(actions))] = fault
        return actions

    def step(self, fault=None):
        actions = self.actions(fault)
        result = self.env.step(actions)
        if "raw" in result[4]:
            assert_normalized(self.env, result[0], result[4])
        return self.check(actions, result)

    def check(self, actions, result):
        obs, reward, terminated, truncated, info = result
        live = {**info, "obs": obs}
        for env, twin in enumerate(self.twins):
            last = info["final"] if info["done"][env] else live
            shown = frames_shown(last, env)
            if info["valid"][env]:
                seen, paid, ended, _, twin_info = twin.step(actions[env, 0])
                self.stacks[env].append(seen)
                assert (shown == list(self.stacks[env])[-len(shown) :]).all()
                assert (reward[env, 0], terminated[env, 0]) == (np.float32(paid), ended)
                assert (last["env"]["place"][env], info["done"][env]) == (twin_info["place"], ended)
                self.rows += 1
            elif info["done"][env]:
                assert info["crashed"][env] and truncated[env, 0]
                assert (shown[-1] == twin.show()).all()
                assert not (reward[env, 0] or info["episode_length"][env])
        self.follow(live, info["done"] | ~info["valid"])
        return info

    def until(self, wanted):
        while not wanted(self.step()):
            pass

    def settle(self):
        self.until(lambda info: info["valid"].all())


class ShowsRaw(marlcore.VectorWrapper):
    """Keeps the observations as they are before the wrappers further out."""

    added_axes = {"raw": "agent"}  # noqa: RUF012

    def transform_frame(self, frame):
        return {**frame, "raw": frame["obs"].copy()}


def frames_shown(frame, env):
    """The env's stack of observations, oldest first. Without wrappers it holds one."""
    return frame["raw"][env, 0] if "raw" in frame else frame["obs"][env]


def assert_normalized(env, obs, info):
    mean, var = (env.statistics[name] for name in ("obs.mean", "obs.var"))
    expected = np.clip((info["raw"] - mean) / np.sqrt(var + 1e-8), -10, 10)
    assert np.allclose(obs, expected, atol=1e-3)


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
        workers = partial(marlcore.vectorize, Walk, 5, num_workers=2, timeout=TIMEOUT, **options)
        addresses = [address for _, address in self.servers]
        sources = {
            "spawned": workers,
            "forked": partial(workers, start="fork"),
            "remote": partial(connect, addresses, timeout=TIMEOUT, **options),
            "compiled": partial(marlcore.make, CompiledWalk, 5, num_threads=2),
            "batched": partial(marlcore.from_batched, BatchedWalk(5)),
        }
        self.players = {
            name: Player(stack.enter_context(source()), self.rng)
            for name, source in sources.items()
        }
        self.local, self.remote = self.players["spawned"], self.players["remote"]

    def _survive(self, kind):
        """Cause a fault, in either kind of worker if it is a worker's, and play on everywhere."""
        self.local = self.players[self.rng.choice(["spawned", "forked"])]
        getattr(self, kind)()
        for player in [*self.players.values()] * 3:
            player.settle()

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

    def interrupted_in_a_compiled_game(self):
        self.interrupted(self.players["compiled"])

    def interrupted_in_a_simulator(self):
        self.interrupted(self.players["batched"])

    def simulator_raises(self):
        """It raises with some of its envs stepped, so only a reset can go on."""
        player = self.players["batched"]
        for fault, error in ((RAISE, marlcore.EnvError), (None, RuntimeError)):
            expect(error, partial(player.step, fault))
        player.reset()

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
            self._expect_refusal(MemoryError, num_envs=64, num_workers=self.rng.integers(1, 3))

    def few_descriptors(self):
        free = [os.dup(0) for _ in range(self.rng.integers(1, 6))]
        for descriptor in free:
            os.close(descriptor)
        with limited(resource.RLIMIT_NOFILE, free[-1] + 1):
            self._expect_refusal(OSError, num_envs=4, num_workers=4)

    def _expect_refusal(self, error, **options):
        expect(error, lambda: marlcore.vectorize(Walk, **options).close())


def expect(error, call):
    try:
        call()
    except error:
        return
    raise AssertionError(f"expected {error.__name__}")


#: How often each kind is drawn, after one of each.
WEIGHTS = {
    "worker_killed": 8, "env_raises": 8, "env_hangs": 1, "env_exits": 2, "interrupted": 8,
    "interrupted_in_a_restart": 2, "interrupted_remotely": 3, "server_killed": 2,
    "no_shared_memory": 3, "few_descriptors": 3, "interrupted_in_a_compiled_game": 3,
    "interrupted_in_a_simulator": 3, "simulator_raises": 2,
}  # fmt: skip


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
            chaos._survive(kind)
        rows = sum(player.rows for player in chaos.players.values())
    del chaos
    assert census() == before, (census(), before)
    return collections.Counter(plan), rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    counts, rows = run(**vars(parser.parse_args()))
    print(f"{counts.total()} faults survived, {rows} rows replayed: {dict(counts)}")
