"""Clients that bind, for simulators that connect as the 2020 sim_server does."""

import tempfile

import numpy as np
import pytest

from marlcore.wrappers.f1tenth import F1TenthVecEnv, connect_f1tenth, serve_f1tenth
from tests.support.f1tenth_wire import ANY_PORT, observation, pair, served
from tests.support.racing_reference import room, save_map

AT_REST = np.zeros((2, 2))


def at(x):
    return observation(*[(np.ones(1080), x)] * 2)


@pytest.fixture
def path(tmp_path):
    return save_map(tmp_path, room())


def test_a_simulator_may_come_late_leave_and_be_replaced(path):
    with F1TenthVecEnv(ANY_PORT, bind=True, timeout=0.05) as env:
        with pytest.raises(TimeoutError, match=f"{env.address} .*connecting to that address"):
            env.reset()
    with F1TenthVecEnv(ANY_PORT, bind=True) as env:
        for _ in range(2):
            with served(env.address, connect=True, map=path):
                assert env.reset()[0, 2160:2162].tolist() == [0, 2]
            with pytest.raises(ConnectionError, match="closed the connection"):
                env.step(AT_REST)


def test_a_late_reply_and_one_of_several_frames_are_dropped():
    with F1TenthVecEnv(ANY_PORT, bind=True, timeout=0.5) as env, pair() as simulator:
        simulator.connect(env.address)
        with pytest.raises(TimeoutError):
            env.step(AT_REST)
        simulator.recv()
        simulator.send(at(1.0))
        env.step_async(AT_REST)
        simulator.recv()
        simulator.send_multipart([at(2.0)] * 3)
        with pytest.raises(RuntimeError, match="a reply of several frames"):
            env.step_wait()
        env.step_async(AT_REST)
        simulator.recv()
        simulator.send(at(3.0))
        assert env.step_wait()[0][0, 2160] == 3


def test_a_second_binder_is_refused_and_disturbs_nothing(path):
    with tempfile.TemporaryDirectory() as folder:
        address = f"ipc://{folder}/s"
        with F1TenthVecEnv(address, bind=True) as env, served(address, connect=True, map=path):
            env.reset()
            for second in (
                lambda: F1TenthVecEnv(address, bind=True),
                lambda: serve_f1tenth(address),
            ):
                with pytest.raises(OSError, match="already in use"):
                    second()
            assert env.step(AT_REST)[0][0, 2161] == 2


def test_a_batch_binds_in_its_workers(path):
    with tempfile.TemporaryDirectory() as folder:
        addresses = [f"ipc://{folder}/{name}" for name in "ab"]
        with (
            served(addresses[0], connect=True),
            served(addresses[1], connect=True),
            connect_f1tenth(addresses, path, bind=True) as env,
        ):
            obs, _ = env.reset(options=[{}, {"poses": [[5, 0, 0], [0, 3, 0]]}])
            assert obs[:, 0, 2160].tolist() == [0, 5]


@pytest.mark.parametrize("client", [F1TenthVecEnv, connect_f1tenth])
def test_binding_beyond_loopback_needs_insecure(client, monkeypatch):
    monkeypatch.delattr("zmq.Context")  # so that no socket can be opened
    with pytest.raises(ValueError, match=r"not a loopback address.*insecure=True"):
        client("tcp://*:0", bind=True)


def test_a_batch_needs_a_known_port():
    with pytest.raises(ValueError, match="name a port"):
        connect_f1tenth(ANY_PORT, bind=True)
