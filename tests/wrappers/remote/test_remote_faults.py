"""Servers that die, hang or raise, and clients that vanish."""

import _thread
import contextlib
import operator
import signal
import threading
import time

import numpy as np
import pytest
import zmq

from marlcore import EnvError
from marlcore.engine.seeding import restart_seed, spawn_seeds
from marlcore.testing.referee import Referee
from marlcore.wrappers import AliveFirst
from marlcore.wrappers.remote import connect
from tests.support.servers import (
    assert_identical,
    battles,
    connected,
    counters,
    served,
    server_process,
)

NAMES = ("obs", "reward", "terminated", "truncated", "info")
CLIENT = (
    "import sys, time; from marlcore.wrappers.remote import connect;"
    "env = connect(sys.argv[1]); env.reset(); part = env.split(2)[0];"
    "part.send(part.sample_actions()); print('connected', flush=True); time.sleep(60)"
)
pytestmark = pytest.mark.filterwarnings("ignore:restarting")


def step_until(env, wanted, referee=None):
    """The first result whose info is as wanted."""
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        result = env.step(env.sample_actions())
        if referee:
            referee.step(dict(zip(NAMES, result, strict=True)))
            if env.autoreset == "disabled" and (mask := referee.ended.copy()).any():
                mask[np.flatnonzero(mask)[2:]] = False  # so that they rejoin a few at a time
                obs, info = env.reset(options={"reset_mask": mask})
                referee.reset({"obs": obs, "info": info}, mask)
        if wanted(result[4]):
            return result
    raise AssertionError("it never happened")


def test_a_server_that_goes_silent_and_then_dies():
    with (
        server_process("cartpole", "--num-envs", 2) as server,
        connect(server.address, timeout=30) as env,
    ):
        first = env.reset(seed=0)
        server.send_signal(signal.SIGSTOP)
        threading.Timer(0.5, server.send_signal, [signal.SIGCONT]).start()
        assert env.step(env.sample_actions())[4]["valid"].all()  # a shorter silence is waited out
        env._fleet.peers[0].timeout = 0.4
        server.send_signal(signal.SIGSTOP)
        # A client that outwaited its timeout would get a reply, and not raise.
        (waking := threading.Timer(20, server.send_signal, [signal.SIGCONT])).start()
        with pytest.raises(EnvError, match=f"{server.address}.*no reply within 0.4 s"):
            env.step(env.sample_actions())
        waking.cancel()
        with pytest.raises(RuntimeError, match="call reset"):
            env.step(np.zeros((2, 1), int))
        server.send_signal(signal.SIGCONT)
        env._fleet.peers[0].timeout = 30
        assert_identical(env.reset(seed=0), first)  # and not the late reply to the step
        server.kill()
        with pytest.raises(EnvError, match=f"{server.address}.*connection was lost"):
            step_until(env, lambda info: False)


def test_no_server_at_the_address():
    with served(counters(1)) as address:
        pass
    with pytest.raises(EnvError, match=f"{address}.*no reply within 0.1 s"):
        connect(address, timeout=0.1)


def test_an_exception_arrives_with_its_traceback():
    with connected(counters(2), counters(2), expose=["fail_at"]) as env:
        env.set_attr("fail_at", 1, envs=3)
        env.reset(seed=[5, 6, 7, 8])
        with pytest.raises(EnvError, match=r"tcp://127.0.0.1.*the gearbox broke") as caught:
            env.step(env.sample_actions())
        error = caught.value
        assert (error.env_index, error.phase, error.seed, error.episode_step) == (3, "step", 8, 0)
        assert "servers.py" in error.remote_traceback
        env.set_attr("fail_at", None)
        env.reset()
        assert env.step(env.sample_actions())[4]["valid"].all()


def test_a_failed_part_leaves_the_other_alone():
    with connected(counters(2), expose=["fail_at"]) as env, counters(2) as local:
        env.set_attr("fail_at", 1, envs=0)
        env.reset(seed=0), local.reset(seed=0)
        broken, sound = env.split(2)
        with pytest.raises(EnvError, match="gearbox"):
            broken.step([[0]])
        assert_identical(sound.step([[0]]), local.split(2)[1].step([[0]]))


def test_an_abandoned_step_is_applied_once_and_its_reply_is_dropped():
    with connected(counters(1), expose=["delay", "total"]) as env:
        env.reset()
        env.set_attr("delay", 0.1)
        env.send([[1]])
        with pytest.raises(TimeoutError):
            env.recv(0)
        obs, info = env.reset()
        assert not info["valid"].any() and obs[0, 0, 0] == 1
        assert env.get_attr("total") == (1,)


def test_a_second_client_is_told_that_the_server_is_busy():
    with served(counters(1)) as address:
        with connect(address) as first:
            first.reset()
            with pytest.raises(EnvError, match=f"{address}.*busy"):
                connect(address)
            assert first.step([[0]])[4]["valid"].all()
        connect(address).close()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_client_that_vanishes_frees_the_server(how):
    with (
        served(counters(2), client_timeout=0.4) as address,
        server_process(address, command=("-c", CLIENT)) as client,
    ):
        client.send_signal(how)
        time.sleep(0.6 if how == signal.SIGSTOP else 0.1)
        with connect(address) as env:
            env.reset()
            time.sleep(0.6 if how == signal.SIGSTOP else 0)  # an idle client is kept
            assert env.step(env.sample_actions())[4]["valid"].all()


@pytest.mark.parametrize("autoreset", ["same_step", "next_step", "disabled"])
@pytest.mark.parametrize("wrap", [lambda env: env, AliveFirst], ids=["plain", "alive_first"])
def test_restart_flags_only_the_lost_envs_until_their_server_is_back(autoreset, wrap):
    def batch(count):
        return wrap(battles(count, autoreset=autoreset, max_episode_steps=30))

    with served(batch(2)) as steady, contextlib.ExitStack() as stack:
        shaky = stack.enter_context(served(batch(5)))
        with connect([steady, shaky], on_error="restart") as env:
            referee = Referee(env)
            obs, info = env.reset(seed=0)
            referee.reset({"obs": obs, "info": info}, np.ones(7, bool))
            last = step_until(env, lambda info: not info["alive"][2:].all(), referee)
            stack.close()
            with pytest.warns(RuntimeWarning, match=f"restarting.*{shaky}"):
                _, reward, _, _, info = step_until(env, lambda info: True, referee)
            assert info["crashed"].tolist() == [False] * 2 + [True] * 5
            assert not reward[2:].any()
            playing = np.flatnonzero(last[4]["valid"] & ~last[4]["done"])
            playing = playing[playing >= 2]
            assert info["done"][playing].all() and info["timeout"][playing].all()
            assert np.array_equal(info["final"]["obs"][playing], last[0][playing])
            for _ in range(4):
                assert step_until(env, lambda info: True, referee)[4]["crashed"][2:].all()
            with served(batch(5), shaky):
                step_until(env, lambda info: info["valid"].all(), referee)
                info = step_until(env, lambda info: info["episode_length"][2:].any(), referee)[4]
                assert not info["crashed"].any()


def test_a_server_that_returns_gets_the_attributes_the_options_and_new_seeds():
    names = ["gain", "options"]
    with contextlib.ExitStack() as stack:
        address = stack.enter_context(served(counters(2), expose=names))
        with connect(address, on_error="restart") as env:
            env.set_attr("gain", [2.0, 3.0])
            first, _ = env.reset(seed=0)
            parts = env.split(2)
            stack.close()
            assert parts[0].step([[0]])[4]["crashed"].all()
            env.set_options({"level": 2})
            with served(counters(2), address, expose=names), counters(2) as local:
                obs = np.concatenate([part.step([[0]])[0] for part in parts])
                seeds = [restart_seed(seed, 1) for seed in spawn_seeds(0, 2)]
                assert np.array_equal(obs[..., 1], local.reset(seed=seeds)[0][..., 1])
                assert not np.array_equal(obs[..., 1], first[..., 1])
                assert env.get_attr("gain") == (2.0, 3.0)
                assert env.get_attr("options") == ({"level": 2},) * 2
                assert env.step(env.sample_actions())[4]["valid"].all()


def test_restart_gives_up():
    with connected(counters(1), counters(1), expose=["fail_at"], on_error="restart") as env:
        env.set_attr("fail_at", 1, envs=1)
        env.reset()
        for _ in range(2):
            assert env.step([[0], [0]])[4]["crashed"].tolist() == [False, True]
        with pytest.raises(EnvError, match=r"gearbox.*3 failures in a row"):
            env.step([[0], [0]])
    with served(counters(1)) as address:
        env = connect(address, on_error="restart", timeout=0.3, max_restarts=2)
        env.reset()
    with env:
        assert env.step([[0]])[4]["crashed"].all()
        with pytest.raises(EnvError, match=f"{address} is lost"):
            env.step([[0]])


def test_a_ctrl_c_while_a_message_is_freed_is_not_lost():
    with served(battles(2)) as address, connect(address):
        frames = [zmq.Frame(b"a reply")]
        # No Python code runs between the signal and the destructor, so pyzmq sees it first.
        with pytest.raises(KeyboardInterrupt):
            list(map(operator.call, [_thread.interrupt_main, frames.clear]))
            time.sleep(1)
