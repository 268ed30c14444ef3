"""Servers on loopback, in threads and in processes, and small envs to put behind them."""

import contextlib
import subprocess
import sys
import threading
import time
from concurrent.futures import Future

import gymnasium
import numpy as np
from gymnasium import spaces

import marlcore
from marlcore.layout.trees import tree_items
from marlcore.wrappers.remote import connect, serve
from tests.conftest import ROOT

ANY_PORT = "tcp://127.0.0.1:0"


@contextlib.contextmanager
def served(env, address=ANY_PORT, **options):
    """The address of `env`, which is closed afterwards."""
    stop, bound = threading.Event(), Future()

    def run():
        try:
            serve(env, address, on_ready=bound.set_result, stop=stop, **options)
        except Exception as error:
            bound.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    with env:
        try:
            yield bound.result(10)
            assert thread.is_alive(), "the server died"
        finally:
            stop.set()
            thread.join()


@contextlib.contextmanager
def connected(*envs, expose=(), **options):
    with contextlib.ExitStack() as stack:
        addresses = [stack.enter_context(served(env, expose=expose)) for env in envs]
        yield stack.enter_context(connect(addresses, **{"timeout": 10, **options}))


@contextlib.contextmanager
def server_process(*arguments, command=("-m", "marlcore", "serve")):
    """The process, with the address that it printed last on its first line."""
    line = [sys.executable, *command, *map(str, arguments)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
        try:
            process.address = process.stdout.readline().split()[-1]
            yield process
        finally:
            process.kill()


def assert_identical(ours, theirs):
    """Equal keys, dtypes, shapes and bytes."""
    ours, theirs = dict(tree_items(ours)), dict(tree_items(theirs))
    assert ours.keys() == theirs.keys()
    for path, array in ours.items():
        other = theirs[path]
        assert (array.dtype, array.shape) == (other.dtype, other.shape), path
        assert array.flags.aligned, path
        if array.dtype.hasobject:
            np.testing.assert_equal(array.tolist(), other.tolist(), str(path))
        else:
            assert array.tobytes() == other.tobytes(), path


def assert_plays_alike(remote, local, steps=30):
    """Returns how many episodes ended."""
    assert_identical(remote.reset(seed=7), local.reset(seed=7))
    ended = 0
    for step in range(steps):
        actions = local.sample_actions()
        assert_identical(remote.sample_actions(), actions)
        result = local.step(actions)
        assert_identical(remote.step(actions), result)
        ended += result[4]["done"].sum()
        if step == steps // 2:
            options = {"reset_mask": np.arange(local.num_envs) % 3 == 0}
            assert_identical(remote.reset(options=options), local.reset(options=options))
    return ended


class Counter(gymnasium.Env):
    """Observes (steps ever taken, a random number, its gain). Its info's keys come and go."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = spaces.Discrete(3)

    def __init__(self):
        self.gain, self.delay, self.fail_at, self.total, self.steps = 1.0, 0, None, 0, 0
        self.options = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.options = 0, options
        return self._observe(), {"greeting": "hello"}

    def step(self, action):
        time.sleep(self.delay)
        self.total += 1
        self.steps += 1
        if self.steps == self.fail_at:
            raise ZeroDivisionError("the gearbox broke")
        info = {"odd": self.steps, "deep": {3: np.ones(2, np.int8)}} if action == 1 else {}
        if action == 2:
            info["notes"] = ("a", [1.5, None], {"$x": b"\0"})
        return self._observe(), self.gain * action, self.np_random.random() < 0.2, False, info

    def scaled(self, value, by=1):
        return value * by * self.gain

    def unsendable(self):
        return object()

    def _observe(self):
        return np.array([self.total, self.np_random.random(), self.gain])


class Medley(gymnasium.Env):
    """Every kind of space, those without a fixed shape included."""

    def __init__(self):
        box = spaces.Box(np.float32([0, -np.inf]), np.float32([1, 5]))
        self.observation_space = spaces.Dict(
            picture=spaces.Box(0, 255, (3, 5), np.uint8),
            pair=spaces.Tuple([spaces.Discrete(4, start=-1), spaces.MultiBinary([2, 3])]),
            word=spaces.Text(5, charset="abc"),
            row=spaces.Sequence(box),
            graph=spaces.Graph(box, spaces.Discrete(2)),
            either=spaces.OneOf([box, spaces.Discrete(2)]),
        )
        self.action_space = spaces.Dict(
            keys=spaces.MultiDiscrete([2, 3], start=[1, 0]), push=box, say=spaces.Text(3)
        )

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        reward = action["keys"].sum() + action["push"][0] + len(action["say"])
        return self.observation_space.sample(), reward, self.steps == 4, False, {}


def counters(num_envs, **options):
    return marlcore.vectorize(Counter, num_envs, **{"num_workers": 0, **options})


def battles(num_envs, **options):
    options = {"map_name": "3m", "max_episode_steps": 14, "num_threads": 1, **options}
    return marlcore.make("battle", num_envs, **options)
