"""F1TenthVecEnv and connect_f1tenth, against a scripted simulator and against our server."""

import gc
import itertools
import socket
import threading

import numpy as np
import pytest

import marlcore
from marlcore.testing import check_env
from marlcore.wrappers.f1tenth import F1TenthVecEnv, connect_f1tenth
from tests.support.f1tenth_wire import mocked, observation, request, result, served
from tests.support.racing_reference import room, save_map

SCANS = np.arange(2160.0).reshape(2, 1080)
ACTIONS = [[0.25, 3.0], [-0.5, 4.0]]
DEFAULT_RESET = request(4, 2, 0, [0, 2], [0, 0], [0, 0])
AT_REST = request(0, 0, [0, 0], [0, 0])


def frame(first=0, second=0, thetas=(0.5, 4.0)):
    return observation(
        (SCANS[0], 1.0, 2.0, thetas[0], 3.0, 4.0, 0.1, first),
        (SCANS[1], -1.0, -2.0, thetas[1], -2.0, 0.0, 0.2, second),
    )


def replies(*frames):
    return itertools.chain(frames, itertools.repeat(frame())).__next__


@pytest.fixture
def path(tmp_path):
    return save_map(tmp_path, room())


@pytest.mark.parametrize("legacy", [False, True])
def test_requests_rows_and_rewards(path, legacy):
    with mocked(frame) as (address, requests), F1TenthVecEnv(address, legacy=legacy) as env:
        env.init_map(path, ".png", False, False)
        for _ in range(2):
            env.update_params(0.523, 0.074, 0.17145, 4.718, 5.4562, 0.04712, 3.74, "../build/")
        env.reset()
        env.step_async([[3, 4], [0.25, -0.5]] if legacy else ACTIONS)
        rows, rewards, dones, infos = env.step_wait()
    grid = request(1, 1 - room().ravel() / 255, -10.0, -6.0, 0.1, 0.6, 120, 200)
    parameters = request(3, 0.523, 0.074, 0.17145, 4.718, 5.4562, 0.04712, 3.74)
    step = request(0, 0, [3, 4], [0.25, -0.5])
    assert requests == [
        grid,
        parameters,
        *[grid] * legacy,
        parameters,
        DEFAULT_RESET,
        AT_REST,
        step,
    ]
    pairs = np.array([[1, -1], [2, -2], [0.5, 4 - 2 * np.pi], [3, -2], [4, 0], [0.1, 0.2]])
    assert rows[0] == pytest.approx(np.append(SCANS, pairs))
    assert rows[1] == pytest.approx(np.append(SCANS[::-1], pairs[:, ::-1]))
    assert all(map(env.observation_space.contains, rows))
    assert rewards == pytest.approx([5 - 0.025, 2 - 0.05])
    assert dones.tolist() == [False, False] and len(infos) == 2


@pytest.mark.parametrize(
    ("legacy", "collisions", "expected"),
    [
        (False, (0, 1), [5, -10]),
        (True, (0, 1), [-5, -10]),
        (True, (1, 0), [-10, 2]),
        (True, (1, 1), [-10, -10]),
    ],
)
def test_a_collision_ends_both_and_only_legacy_waits_for_a_reset(legacy, collisions, expected):
    answers = replies(frame(), frame(*collisions, thetas=(1.5, 0.0)))
    with mocked(answers) as (address, requests), F1TenthVecEnv(address, legacy=legacy) as env:
        env.reset({"x": [1, 3], "y": [0, 1], "theta": [0, 2]})
        rows, rewards, dones, infos = env.step(np.zeros((2, 2)))
    placing = request(4, 2, 0, [1, 3], [0, 1], [0, 2])
    assert requests == [placing, AT_REST, AT_REST] + [placing, AT_REST] * (not legacy)
    assert rewards.tolist() == expected and dones.all()
    assert rows[0, 2164] == (1.5 if legacy else 0.5)
    assert legacy or infos[0]["terminal_observation"][2164] == 1.5


@pytest.mark.parametrize(("legacy", "turns"), [(False, [-1, 3]), (True, [1, 1])])
def test_unwrapped_headings(legacy, turns):
    answers = replies(frame(thetas=(-4.0, 20.0)))
    with mocked(answers) as (address, requests), F1TenthVecEnv(address, legacy=legacy) as env:
        headings = env.reset(None)[0, 2164:2166]
    assert headings == pytest.approx([-4, 20] - 2 * np.pi * np.array(turns))
    assert requests[0] == request(2, 2, 0)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (result(1, 1), "refused the step"),
        (result(2), "reply of type 2"),
        (b"\xff\xff", "not a SimResponse"),
        (observation((SCANS[0],)), r"scans of \[1080\] beams"),
        (frame(thetas=(np.nan, 0.0)), "not a number"),
    ],
    ids=range(5),
)
def test_bad_replies_name_the_simulator(reply, message):
    with mocked(replies(reply)) as (address, _), F1TenthVecEnv(address) as env:
        with pytest.raises(RuntimeError, match=f"{address} .*{message}"):
            env.reset()
        assert env.reset().shape == (2, 2172)


def test_misuse_sends_nothing():
    with mocked(frame) as (address, requests), F1TenthVecEnv(address) as env:
        for actions in ([1, 2], [[0, np.nan], [0, 0]]):
            with pytest.raises(ValueError, match="actions must be"):
                env.step(actions)
        with pytest.raises(ValueError, match="mass must be"):
            env.update_params(mass=-1)
        with pytest.raises(RuntimeError, match="call step_async"):
            env.step_wait()
        env.step_async(ACTIONS)
        with pytest.raises(RuntimeError, match="call step_wait"):
            env.reset()
        env.step_wait()
    assert len(requests) == 1
    with pytest.raises(RuntimeError, match="closed"):
        env.reset()


def test_an_absent_simulator_times_out():
    with socket.socket() as reserved:  # ours, and not listening
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with F1TenthVecEnv(address, timeout=0.1) as env, pytest.raises(TimeoutError, match=address):
            env.reset()
        batch = connect_f1tenth(address, timeout=0.1, num_workers=0)
        with batch, pytest.raises(marlcore.EnvError, match=address):
            batch.reset()


def test_a_late_reply_is_not_taken_for_the_next():
    given_up = threading.Event()

    def answer():
        late = not given_up.is_set() and given_up.wait(20)
        return frame(thetas=(float(late), 0.0))

    with mocked(answer) as (address, _), F1TenthVecEnv(address, timeout=0.8) as env:
        with pytest.raises(TimeoutError, match=r"within 0\.8 s"):
            env.step(ACTIONS)
        given_up.set()
        assert env.step(ACTIONS)[0][0, 2164] == 0


def test_clients_take_turns_and_notice_a_server_that_stops(path):
    with served(map=path) as (address, _):
        with F1TenthVecEnv(address) as env:
            assert env.reset()[0, 2160:2162].tolist() == [0, 2]
        forgotten = F1TenthVecEnv(address)
        forgotten.reset()
        forgotten.cycle = forgotten
        del forgotten
        gc.collect()
        first = F1TenthVecEnv(address)
        first.reset()
        with pytest.raises(TimeoutError, match="no other client"):
            F1TenthVecEnv(address, timeout=0.3).reset()
        with pytest.raises(RuntimeError, match=r"refused the reset.*free cell"):
            first.reset([[0, 0, 0], [99, 0, 0]])
    with first, pytest.raises(ConnectionError, match="closed the connection"):
        first.step(ACTIONS)


def test_a_rotated_map_arrives_where_it_belongs(tmp_path):
    path = save_map(tmp_path, room(), origin=(6, -10, np.pi / 2))
    game = marlcore.make("racing", map=path, lidar_noise=0)
    poses = [[1.03, 7.01, 0.3], [2, 0, 0]]
    with served(lidar_noise=0) as (address, _), F1TenthVecEnv(address) as env:
        env.init_map(path)
        scan = env.reset(poses)[0, :1080]
    assert scan == pytest.approx(game.reset(options={"poses": poses})[0]["scan"][0, 0], abs=1e-3)


def test_two_simulators_are_one_batch(path):
    with (
        served(lidar_noise=0) as (first, _),
        served(lidar_noise=0) as (second, _),
        connect_f1tenth([first, second], map=path, params={"mu": 0.5}) as env,
    ):
        obs, _ = env.reset(options=[{}, {"poses": [[9, 0, 0], [0, 3, 0]]}])
        assert obs.shape == (2, 2, 2172) and obs[:, 0, 2160].tolist() == [0, 9]
        for _ in range(100):
            obs, reward, terminated, _, info = env.step(np.tile([0, 2.0], (2, 2, 1)))
            if info["done"].any():
                break
        assert terminated.tolist() == [[False, False], [True, True]]
        assert reward[1, 0] == -10 and 1 < reward[1, 1] < 2
        assert info["final"]["obs"][1, 0, 2160] > 9.5 and obs[1, 0, 2160] == 0


def test_conformance(path):
    with (
        served(lidar_noise=0) as (address, _),
        connect_f1tenth(address, path, num_workers=0, max_episode_steps=20) as env,
    ):
        check_env(env)


def test_bad_arguments_are_refused_before_connecting(tmp_path):
    with mocked(frame) as (address, requests):
        with pytest.raises(ValueError, match="each only once"):
            connect_f1tenth([address, address])
        with pytest.raises(FileNotFoundError, match="no map file"):
            connect_f1tenth(address, tmp_path / "absent.yaml")
        with pytest.raises(ValueError, match="Did you mean 'mass'"):
            connect_f1tenth(address, params={"mas": 3})
    assert not requests
