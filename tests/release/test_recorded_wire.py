"""Today's client and server each take the other's part in an exchange that 0.1.0 recorded."""

import base64
import json
import threading
from contextlib import contextmanager

import numpy as np
import zmq

import marlcore
from marlcore.wrappers.remote import connect
from marlcore.wrappers.remote.wire.messages import BYE, DESCRIPTION, Message
from tests.conftest import ROOT
from tests.support.servers import assert_identical, served

RECORDING = ROOT / "tests/data/wire-1.json"


def batch():
    return marlcore.make("battle", 2, map_name="3m", max_episode_steps=3, num_threads=1)


def play(env):
    results = [env.reset(seed=5)]
    results += [env.step(env.sample_actions()) for _ in range(3)]
    results.append(env.reset(options={"reset_mask": np.array([False, True])}))
    results.append(env.step(env.scripted_actions()))
    part = env.split(2)[1]
    results.append(part.step(part.sample_actions()))
    return tuple(results), env.get_attr("map_name")


def recorded():
    """Pairs of a request and its reply."""
    return [tuple(map(base64.b64decode, pair)) for pair in json.loads(RECORDING.read_text())]


@contextmanager
def answering(answer):
    """The address of a server that replies with `answer(request)`, until the client leaves."""
    with zmq.Context() as context, context.socket(zmq.ROUTER) as socket:
        socket.rcvtimeo, socket.linger = 10_000, 0
        port = socket.bind_to_random_port("tcp://127.0.0.1")

        def run():
            while Message(memoryview((frames := socket.recv_multipart())[1])).kind != BYE:
                socket.send_multipart([frames[0], answer(frames[1])])

        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield f"tcp://127.0.0.1:{port}"
        finally:
            thread.join()


@contextmanager
def asking():
    """A function from a request to a real server's reply."""
    with served(batch(), expose=["map_name"]) as address, zmq.Context() as context:
        with context.socket(zmq.DEALER) as socket:
            socket.rcvtimeo, socket.linger = 10_000, 0
            socket.connect(address)
            yield lambda request: socket.send(request) or b"".join(socket.recv_multipart())


def test_the_server_gives_the_recorded_replies():
    with asking() as ask:
        for request, reply in recorded():
            ours, theirs = Message(memoryview(ask(request))), Message(memoryview(reply))
            if theirs.kind == DESCRIPTION:  # a description may gain keys
                assert {key: ours.body()[key] for key in theirs.body()} == theirs.body()
            else:
                assert bytes(ours.data) == reply


def test_the_client_sends_the_recorded_requests():
    requests, replies = zip(*recorded(), strict=True)
    sent = []

    def answer(request):
        sent.append(request)
        return replies[len(sent) - 1]

    with answering(answer) as address, connect(address, timeout=10) as remote, batch() as local:
        (ours, name), (theirs, _) = play(remote), play(local)
    assert_identical(ours, theirs)
    assert name == ("3m", "3m")
    assert tuple(sent) == requests


if __name__ == "__main__":  # records a new version of the protocol, and never overwrites one
    pairs = []
    with asking() as ask:
        with answering(lambda data: pairs.append((data, ask(data))) or pairs[-1][1]) as address:
            with connect(address) as env:
                play(env)
    with RECORDING.open("x") as file:
        json.dump([[base64.b64encode(data).decode() for data in pair] for pair in pairs], file)
