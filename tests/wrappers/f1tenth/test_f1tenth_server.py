"""The racing game behind the 2020 protocol, spoken to in bytes made without protobuf."""

import contextlib
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
import zmq

import marlcore
from marlcore.wrappers.f1tenth import serve_f1tenth
from tests.support.f1tenth_wire import ANY_PORT, decode, field, pair, request, result, served
from tests.support.racing_reference import room, save_map

MAP = request(1, 1 - room().ravel() / 255, -10.0, -6.0, 0.1, 0.6, 120, 200)
PARAMETERS = (0.523, 0.074, 0.15, 4.718, 5.4562, 0.04712, 3.74)
AT_REST = request(0, 0, [0, 0], [0, 0])


@pytest.fixture
def ask():
    with served(lidar_noise=0) as (address, _), pair() as socket:
        socket.connect(address)

        def exchange(*frames):
            socket.send_multipart(frames)
            return socket.recv()

        yield exchange


def cars_in(reply):
    """Each car's scan, and its fields 2 to 9."""
    assert list(decode(reply)) == [2]  # type 0 is left out
    observation = decode(decode(reply)[2][0])
    assert list(observation) == [1]  # and so is ego_idx 0
    cars = [decode(car) for car in observation[1]]
    values = [[car.get(number, [0])[0] for number in range(2, 10)] for car in cars]
    return np.array([np.frombuffer(car[1][0]) for car in cars]), np.array(values)


def test_a_session_equals_the_game(ask, tmp_path):
    assert ask(MAP) == b"\x08\x02\x22\x00"
    assert ask(request(3, *PARAMETERS)) == b"\x08\x04\x32\x00"
    assert ask(request(4, 2, 0, [1, 4], [0, 1], [0, 2])) == b"\x08\x03\x2a\x00"
    path = save_map(tmp_path, room())
    game = marlcore.make("racing", map=path, lidar_noise=0, mu=0.523, lr=0.15, lf=0.3302 - 0.15)
    game.reset(options={"poses": [[1, 0, 0], [4, 1, 2]]})
    for _ in range(60):
        scans, values = cars_in(ask(request(0, 0, [2, 3], [0.25, -0.125])))
        obs = game.step([[[0.25, 2], [-0.125, 3]]])[0]
    assert scans == pytest.approx(obs["scan"][0])
    assert values[:, :6] == pytest.approx(np.hstack([obs["pose"][0], obs["velocity"][0]]))
    assert not values[:, 6:].any()
    for resetting in (request(2, 2, 0), request(3, *PARAMETERS)):
        ask(request(0, 0, [2, 3], [0, 0]))
        ask(resetting)
        assert cars_in(ask(AT_REST))[1][:, :4].tolist() == [[-3, 0, 0, 0], [0, 0, 0, 0]]


def test_a_wall_flag_stays_until_a_reset_and_cars_report_minus_100(ask):
    ask(MAP)
    ask(request(4, 2, 0, [9, 0], [0, 0], [0, 0]))
    for speed in [3] * 80 + [-2] * 80:
        values = cars_in(ask(request(0, 0, [speed, 0], [0, 0])))[1]
    assert values[0, 0] < 9.5 and values[:, 6].tolist() == [1, 0] and abs(values[0, 7]) < 1.6
    ask(request(4, 2, 0, [0.3, 0], [0, 0], [0, 0]))
    assert cars_in(ask(AT_REST))[1][:, 6:].tolist() == [[1, -100], [1, -100]]


def test_nothing_moves_before_a_map_but_parameters_are_kept(ask):
    assert ask(AT_REST) == b"\x08\x01\x1a\x02\x08\x01"
    assert ask(request(2, 2, 0)) == result(3, 1)
    assert ask(request(3, 0.0, *PARAMETERS[1:])) == result(4)
    ask(MAP)
    for _ in range(100):
        values = cars_in(ask(request(0, 0, [2, 2], [0.0, 0.3])))[1]
    assert values[1, 5] < 0.6 * 2 * np.tan(0.3) / 0.3302  # no grip, so it barely turns


def test_refused_requests_change_nothing(ask):
    ask(MAP)
    ask(request(4, 2, 0, [1, 4], [0, 1], [0, 2]))
    before = ask(AT_REST)
    refused = [
        (b"", 1),
        (b"\xff\xff\xff", 1),
        (MAP[:-9], 1),
        (field(1, 9), 1),
        (request(0, 0, [1], [0, 0]), 1),
        (request(0, 0, [1, np.nan], [0, 0]), 1),
        (field(1, 1) + AT_REST, 2),
        (request(1, [0, 0, 0], 0.0, 0.0, 0.1, 0.6, 2, 2), 2),
        (request(1, [0], 0.0, 0.0, 0.1, 0.6, 2**31 - 1, 2**31 - 1), 2),
        (request(1, [0] * 4, 0.0, 0.0, 0.0, 0.6, 2, 2), 2),
        (request(1, [0] * 4, np.nan, 0.0, 0.1, 0.6, 2, 2), 2),
        (request(1, [1] * 4, 0.0, 0.0, 0.1, 0.6, 2, 2), 2),
        (request(2, 3, 0), 3),
        (request(4, 2, 0, [0, 1], [0], [0, 0]), 3),
        (request(4, 2, 0, [0, -9.95], [0, 0], [0, 0]), 3),
        (request(3), 4),
        (request(3, 1.0, 0.074, 0.5, *PARAMETERS[3:]), 4),
    ]
    for message, kind in refused:
        assert ask(message) == result(kind, 1), message[:40]
    assert ask(AT_REST, AT_REST) == result(1, 1)
    assert ask(AT_REST) == before


def test_damaged_requests_are_always_answered(ask):
    rng = np.random.default_rng(0)
    small_map = request(1, 1 - room(8, 8).ravel() / 255, -4.0, -4.0, 1.0, 0.6, 8, 8)
    valid = [small_map, AT_REST, request(3, *PARAMETERS), request(4, 2, 0, [1, 2], [0, 1], [0, 2])]
    ask(small_map)
    kinds = set()
    for index in range(400):
        message = bytearray(valid[index % 4])
        message[rng.integers(-len(message), 0) // rng.choice([1, 8])] = rng.integers(256)
        kinds.add(decode(ask(message)).get(1, [0])[0])
    assert kinds == {0, 1, 2, 3, 4}


def test_it_connects_to_a_bound_client_and_stops_at_dead():
    with pair() as socket:
        socket.bind(ANY_PORT)
        address = socket.getsockopt_string(zmq.LAST_ENDPOINT)
        with served(address, connect=True, track_seed=0) as (_, thread):
            socket.send(AT_REST)
            assert cars_in(socket.recv())[0].shape == (2, 1080)
            socket.send(b"dead")
            thread.join(10)
            assert not thread.is_alive() and not socket.poll(0)


def test_bad_arguments_are_refused_at_once():
    with pytest.raises(TypeError, match="Did you mean 'lidar_noise'"):
        serve_f1tenth(ANY_PORT, lidar_nose=0)
    with pytest.raises(ValueError, match="laps cannot be set"):
        serve_f1tenth(ANY_PORT, laps=1)
    with served() as (address, _), pytest.raises(OSError, match=r"cannot bind .* in use"):
        serve_f1tenth(address)


@contextlib.contextmanager
def command(*arguments):
    """`marlcore serve racing --protocol f1tenth`, and the line that it printed."""
    line = [sys.executable, "-m", "marlcore", "serve", "racing", "--protocol", "f1tenth"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*line, *arguments], **pipes) as server:
        try:
            yield server, server.stdout.readline()
            assert (server.wait(20), server.stderr.read()) == (0, "")
        finally:
            server.kill()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_the_command_prints_its_address_and_stops_cleanly(ending, tmp_path):
    settings = "--set", f"map={save_map(tmp_path, room())}", "--set", "lidar_noise=0"
    with command("--bind", "localhost:0", *settings) as (server, line), pair() as socket:
        socket.connect(re.search(r"serving on (tcp://127\.0\.0\.1:\d+)", line)[1])
        replies = [(socket.send(AT_REST), socket.recv())[1] for _ in range(2)]
        assert replies[0] == replies[1] and cars_in(replies[0])[0].shape == (2, 1080)
        server.send_signal(ending)


def test_the_command_connects_to_a_bound_client():
    with pair() as socket:
        socket.bind(ANY_PORT)
        address = socket.getsockopt_string(zmq.LAST_ENDPOINT)
        with command("--connect", address, "--set", "seed=3") as (_, line):
            assert f"connecting to {address}" in line
            socket.send(MAP)
            assert socket.recv() == result(2)
            socket.send(b"dead")
