"""The wire itself: a server that shares no code with ours, refusals, and fuzzed decoders."""

import ast
import contextlib
import copy
import json
import random
import threading
from pathlib import Path

import numpy as np
import pytest
import zmq

import marlcore
from marlcore.testing import check_env
from marlcore.wrappers.remote import connect
from marlcore.wrappers.remote.server.session import Session
from marlcore.wrappers.remote.wire.description import ServerDescription, describe
from marlcore.wrappers.remote.wire.frames import FrameReader, FrameWriter, as_result
from marlcore.wrappers.remote.wire.messages import Message
from marlcore.wrappers.remote.wire.values import WireError, pack, unpack
from tests.support import foreign_server
from tests.support.foreign_server import HEADER, message
from tests.support.servers import (
    Medley,
    assert_identical,
    battles,
    counters,
    served,
    server_process,
)

HELLO, RESET, STEP, CALL, DESCRIPTION, FRAME, RESULT, ERROR = 1, 2, 3, 4, 101, 102, 103, 104
JUNK = [None, True, -1, 0, 2, 1 << 40, 1e300, "", "final", "object", [], [[]], {}, {"$array": 1}]


def reset_request(request_id, count):
    flags = count + -count % 8
    arrays = bytes([1] * count).ljust(2 * flags + 8 * count, b"\0")
    return message(RESET, request_id, count, arrays=arrays)


@contextlib.contextmanager
def raw_client(address):
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 5000
        socket.connect(address)

        def ask(*frames):
            socket.send_multipart(frames)
            return Message(memoryview(socket.recv()))

        yield ask


def test_a_server_that_imports_nothing_from_marlcore():
    nodes = ast.walk(ast.parse(Path(foreign_server.__file__).read_text()))
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert {node.names[0].name for node in imports} == {"json", "struct", "sys", "zmq"}
    with server_process(3, command=[foreign_server.__file__]) as server:
        with connect(server.address) as env:
            check_env(env, 20)
            obs, _ = env.reset(seed=[1, 2, 13])
            assert obs[..., 0].tolist() == [[1, -1], [2, -2], [3, -3]]
            for _ in range(5):
                *_, info = env.step([[2, 1]] * 3)
            assert info["final"]["obs"][..., 0].tolist() == [[6, -1], [7, -2], [8, -3]]
            assert info["episode_return"][0].tolist() == [20, -5]
            with pytest.raises(NotImplementedError, match="only together"):
                env.split(2)
            with pytest.raises(NotImplementedError, match="does not offer set_options"):
                env.set_options({})
        connect(server.address).close()


def test_refusals_are_clear_and_the_server_lives_on():
    env = counters(2)
    with served(env, max_request_bytes=4096) as address, raw_client(address) as ask:

        def refused(code, words, *frames):
            reply = ask(*frames)
            assert reply.kind == ERROR
            assert reply.body()["code"] == code and words in reply.body()["message"]
            return reply

        def step(request_id, count=2, actions=bytes(16)):
            return message(STEP, request_id, count, arrays=actions)

        refused("no_session", "HELLO first", step(1))
        assert ask(message(HELLO, 1)).body()["max_request_bytes"] == 4096
        refused("invalid", "call reset() first", step(2))
        assert ask(reset_request(3, 2)).kind == FRAME
        refused("malformed", "not a marlcore message", b"\x80\x04 a pickle".ljust(64))
        refused("malformed", "is cut", b"")
        refused("malformed", "is cut", step(4)[:20])
        refused("malformed", "is cut", step(4)[:-1])
        refused("malformed", "too long", step(5) + bytes(8))
        refused("malformed", "one frame", b"", step(6))
        refused("malformed", "no 3 envs", step(6, 3))
        refused("malformed", "not a kind of request", message(77, 7))
        assert refused("version", "version 2", b"MARL\2\0" + step(8)[6:]).id == 8
        refused("oversized", "limit, 4096", step(8, actions=bytes(8192)))
        refused("invalid", "outside", step(9, actions=b"\7".ljust(16, b"\0")))
        assert ask(step(10)).kind == FRAME
        refused("stale", "ids must rise", step(10))
        assert env.get_attr("total") == (1, 1)


def test_a_request_far_past_the_limit_costs_only_its_connection():
    with served(counters(1), max_request_bytes=4096) as address:
        with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
            socket.linger = 0
            with socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
                socket.connect(address)
                socket.send(message(HELLO, 1, arrays=bytes(5 * 4096)))
                assert monitor.poll(5000)
                socket.disable_monitor()
        with connect(address) as env:
            assert env.reset()[0].shape == (1, 1, 3)


def test_a_reply_may_be_cut_into_frames_anywhere_but_in_an_array():
    with battles(3, max_episode_steps=1) as env:
        env.reset(seed=0)
        result = env.step(env.sample_actions())
        (reply,) = FrameWriter(range(3)).write(1, result)
        reader = FrameReader(
            range(3), ServerDescription(unpack(*pack(describe(env, [], 1024)))).formats
        )
    data, accepted = memoryview(reply), []
    start = Message(data).start
    for cut in range(start, len(data)):
        with contextlib.suppress(WireError):
            assert_identical(as_result(reader.read(Message(data[:cut], data[cut:]))), result)
            accepted.append(cut - start)
    assert accepted[:2] == [0, result[0].nbytes]


def test_large_arrays_are_sent_uncopied():
    with battles(1501) as env:
        env.reset(seed=0)
        result = env.step(env.sample_actions())
        frames = FrameWriter(range(1501)).write(1, result)
    assert len(frames) == 3 and np.shares_memory(frames[1], result[0])


def test_the_client_refuses_a_request_past_the_limit():
    with served(counters(1), max_request_bytes=4096) as address, connect(address) as env:
        with pytest.raises(ValueError, match=r"past the limit.*4096"):
            env.reset(options={"map": np.zeros(1000)})
        assert env.reset()[0].shape == (1, 1, 3)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda reply: reply[:-8], "is cut"),
        (lambda reply: b"MARL\2\0" + reply[6:], "version 2"),
        (lambda reply: reply.replace(b'"float32", [2, 1]', b'"float64", [2, 1]'), "table needs"),
    ],
)
def test_the_client_refuses_a_bad_reply(spoil, words):
    server = foreign_server.Server(1)

    def answer():
        for change in (lambda reply: reply, spoil):
            sender, request = server.socket.recv_multipart()
            server.send(sender, change(server.answer(sender, request)))

    address = server.socket.last_endpoint.decode()
    (thread := threading.Thread(target=answer, daemon=True)).start()
    with connect(address) as env, pytest.raises(marlcore.EnvError, match=f"{address}.*{words}"):
        env.reset()
    thread.join()
    server.socket.context.destroy(0)


def test_final_frames_travel_only_for_envs_that_ended():
    with battles(8, max_episode_steps=2) as env:
        writer, sizes = FrameWriter(range(8)), {}
        env.reset(seed=0)
        env.step(env.sample_actions())
        env.reset(options={"reset_mask": np.arange(8) >= 2})
        for _ in range(2):
            result = env.step(env.sample_actions())
            sizes[result[4]["done"].sum()] = sum(map(len, writer.write(1, result)))
        final = {key: value for key, value in result[4]["final"].items() if key != "env"}
        row = sum(array[0].nbytes for array in final.values())
        assert abs(sizes[6] - sizes[2] - 4 * row) < 100 < row


def random_value(rng, depth=0):
    def several():
        return [random_value(rng, depth + 1) for _ in range(rng.randrange(4))]

    dtype = rng.choice(["bool", "uint8", ">i4", "uint64", "float16", "float64", "complex64"])
    makers = [
        lambda: rng.choice([None, True, 1 << 70, -0.5, float("inf"), "$é\0", b"\xff", {1, "a"}]),
        lambda: np.arange(6).astype(dtype).reshape(2, 3)[:, : rng.randrange(4)].T,
        lambda: np.dtype(dtype).type(1),
        several,
        lambda: tuple(several()),
        lambda: {rng.choice(["a", "$tuple", 1, (2, "b")]): value for value in several()},
    ]
    return rng.choice(makers[: 3 if depth > 3 else 6])()


def test_values_survive_the_trip():
    rng = random.Random(0)
    for _ in range(1000):
        value = random_value(rng)
        back = unpack(*pack(value))
        assert type(back) is type(value)
        np.testing.assert_equal(back, value)


def test_a_small_message_cannot_ask_for_much():
    bomb = json.dumps([{"$array": ["uint8", [64], 0]}] * 2).encode()
    for text in (b"[" * 100_000, b"[" * 200 + b"]" * 200, bomb, b'{"$array":["object",[1],0]}'):
        with pytest.raises(WireError):
            unpack(text, bytes(64))
    huge = {"type": "Box", "dtype": "uint8", "shape": [1 << 20, 1 << 20]}
    with pytest.raises(WireError, match="elements"):
        ServerDescription(describe(counters(1), [], 1024) | {"observation_space": huge})


def with_junk(rng, tree):
    """A copy of a JSON tree with one node replaced or removed."""
    holder = node = [copy.deepcopy(tree)]
    key = 0
    while isinstance(node[key], list | dict) and node[key] and rng.random() < 0.85:
        node = node[key]
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if node is not holder and rng.random() < 0.2:
        del node[key]
    else:
        node[key] = rng.choice(JUNK)
    return holder[0]


def mutated(rng, data):
    """Cut, lengthened, with bytes changed, or with junk in its JSON and a header to match."""
    fields = list(HEADER.unpack_from(data))
    choice, data = rng.random(), bytearray(data)
    if choice < 0.5 and any(fields[7:9]):
        index = 7 if fields[7] else 8
        end = HEADER.size + fields[index]
        text = json.dumps(with_junk(rng, json.loads(data[HEADER.size : end]))).encode()
        fields[index] = len(text)
        return HEADER.pack(*fields) + foreign_server.padded(text) + data[end + -end % 8 :]
    if choice < 0.6:
        return bytes(data[: rng.randrange(len(data))] + rng.randbytes(rng.randrange(3)))
    for _ in range(rng.randint(1, 3)):
        data[rng.randrange(rng.choice([HEADER.size, len(data)]))] = rng.randrange(256)
    return bytes(data)


BATCHES = {
    "battle": lambda: battles(3, max_episode_steps=1),
    "counter": lambda: counters(3, max_episode_steps=1),
    "medley": lambda: marlcore.vectorize(Medley, 3, num_workers=0, max_episode_steps=1),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", BATCHES)
@pytest.mark.long
def test_fuzzed_replies_are_read_or_refused(name):
    rng, outcomes = random.Random(name), set()
    with BATCHES[name]() as env:
        env.reset(seed=0)
        (reply,) = FrameWriter(range(3)).write(1, env.step(env.sample_actions()))
        text, blob = pack(describe(env, [], 1024))
    reader = FrameReader(range(3), ServerDescription(unpack(text, blob)).formats)
    for _ in range(500):
        try:
            frame = reader.read(Message(memoryview(mutated(rng, reply))))
            assert frame["reward"].shape == (3, env.num_agents)
            outcomes.add("read")
        except WireError:
            outcomes.add("refused")
    for _ in range(300):
        with contextlib.suppress(WireError):
            junk = json.dumps(with_junk(rng, json.loads(text))).encode()
            outcomes.add(type(ServerDescription(unpack(junk, blob))))
    assert outcomes == {"read", "refused", ServerDescription}


@pytest.mark.parametrize("name", ["battle", "counter"])
def test_fuzzed_requests_get_one_reply_each(name):
    rng, replies = random.Random(name), []
    call = {"operation": "set_attr", "name": "gain", "envs": [0], "values": [2]}
    with BATCHES[name]() as env:
        session = Session(env, ["gain"], replies.append)
        actions = np.ones((3, env.num_agents), np.int64).tobytes()
        requests = [reset_request(1, 3), message(STEP, 1, 3, arrays=actions)]
        requests += [message(CALL, 1, 3, body=call | {"operation": o}) for o in ("call", "render")]
        requests += [message(CALL, 1, 3, body=call), message(STEP, 1, 1, arrays=actions[:8])]
        handled = 0
        for _ in range(1000):
            session._last_id = 0
            with contextlib.suppress(WireError):
                session.handle(Message(memoryview(mutated(rng, rng.choice(requests)))))
                handled += 1
        session._last_id = 0
        session.handle(Message(memoryview(requests[0])))
    kinds = [Message(memoryview(reply)).kind for reply in replies]
    assert len(kinds) == handled + 1 and kinds[-1] == FRAME and ERROR in kinds
