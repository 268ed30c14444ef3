"""The 2020 F1TENTH protocol without the protobuf library, and servers for its tests."""

import contextlib
import queue
import struct
import threading

import numpy as np
import zmq

from marlcore.wrappers.f1tenth import serve_f1tenth

ANY_PORT = "tcp://127.0.0.1:0"


def _varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def encode(*values):
    """Fields 1, 2, ...: an int, a double, packed doubles, a message's bytes, or None for none."""
    return b"".join(field(number, value) for number, value in enumerate(values, 1))


def field(number, value):
    if value is None or (isinstance(value, int | float) and value == 0):
        return b""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | 1) + struct.pack("<d", value)
    payload = value if isinstance(value, bytes) else np.asarray(value, "<f8").tobytes()
    return _varint(number << 3 | 2) + _varint(len(payload)) + payload


def decode(data):
    """Field number -> its values: ints, doubles and bytes."""
    fields, at = {}, 0

    def varint():
        nonlocal at
        byte, at = data[at], at + 1
        return byte if byte < 128 else byte - 128 + (varint() << 7)

    while at < len(data):
        number, kind = divmod(varint(), 8)
        value = varint() if kind == 0 else None
        if kind:
            size = 8 if kind == 1 else varint()
            value, at = data[at : at + size], at + size
        fields.setdefault(number, []).append(struct.unpack("<d", value)[0] if kind == 1 else value)
    return fields


def request(kind, *values):
    """A SimRequest of that type, around a body with those fields."""
    return field(1, kind) + field({0: 2, 1: 3, 2: 4, 3: 6, 4: 5}[kind], encode(*values))


def result(kind, failed=0):
    """A SimResponse of type 1 to 4."""
    return field(1, kind) + field(kind + 2, encode(failed))


def observation(*cars):
    """A SimResponse of type 0; each car is the values of a CarObservation's fields."""
    return field(2, b"".join(field(1, encode(*car)) for car in cars))


@contextlib.contextmanager
def served(address=ANY_PORT, **options):
    """Our server in a thread: yields its address and the thread."""
    ready, stop = queue.Queue(), threading.Event()
    options |= {"on_ready": ready.put, "stop": stop}
    thread = threading.Thread(target=serve_f1tenth, args=[address], kwargs=options)
    thread.start()
    try:
        yield ready.get(timeout=30), thread
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def pair():
    with zmq.Context() as context, context.socket(zmq.PAIR) as socket:
        socket.linger, socket.rcvtimeo = 0, 20_000
        yield socket


@contextlib.contextmanager
def mocked(on_step):
    """A simulator that accepts everything, and answers steps with `on_step()` unless that is None.

    Yields its address, and the requests so far.
    """
    requests, stop = [], threading.Event()

    def answer(socket):
        while not stop.is_set():
            if socket.poll(10):
                requests.append(socket.recv())
                kind = decode(requests[-1]).get(1, [0])[0]
                reply = result({1: 2, 2: 3, 3: 4, 4: 3}[kind]) if kind else on_step()
                if reply is not None:
                    with contextlib.suppress(zmq.Again):
                        socket.send(reply, zmq.NOBLOCK)

    with pair() as socket:
        socket.bind(ANY_PORT)
        address = socket.getsockopt_string(zmq.LAST_ENDPOINT)
        thread = threading.Thread(target=answer, args=[socket])
        thread.start()
        try:
            yield address, requests
        finally:
            stop.set()
            thread.join()
