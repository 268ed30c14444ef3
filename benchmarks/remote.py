"""Served batches on loopback: against raw ZeroMQ, the bare loop and Ray actors; and link sizing."""

from __future__ import annotations

import collections
import contextlib
import importlib.util
import os
import select
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import zmq

import marlcore
from benchmarks.timing import Result, Sections, compare, interleave, main, rate_of
from marlcore.cli.bare_loop import BareLoop
from marlcore.python_envs.factories import recipes_for
from marlcore.wrappers.remote import connect
from marlcore.wrappers.remote.cluster import kept_local
from marlcore.wrappers.remote.wire.columns import action_columns
from marlcore.wrappers.remote.wire.frames import FrameWriter
from marlcore.wrappers.remote.wire.messages import HEADER
from marlcore.wrappers.remote.wire.security import write_keys

SPREAD = "mpe2.simple_spread_v4:parallel_env"
DELAY = 0.002  # seconds added to a round trip
#: Name -> game, count of envs, settings.
GAMES: dict[str, tuple[str, int, dict[str, Any]]] = {
    "cartpole": ("cartpole", 4096, {}),
    "spread": ("spread", 1024, {}),
    "tag": ("tag", 1024, {}),
    "swarm": ("swarm", 256, {}),
    "battle 2s3z": ("battle", 256, {"map_name": "2s3z"}),
    "battle 27m_vs_30m": ("battle", 32, {"map_name": "27m_vs_30m"}),
    "racing": ("racing", 32, {}),
}


@contextlib.contextmanager
def started(*arguments: object) -> Iterator[str]:
    """The address that a Python process prints."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def server(env: str, num_envs: int, workers: int, *more: object) -> Any:
    options = "--num-envs", num_envs, "--workers", workers
    return started("-m", "marlcore", "serve", env, *options, *more)


def in_process(function: Callable[..., None], *arguments: object) -> Any:
    name = function.__name__
    return started("-c", f"from benchmarks.remote import {name}; {name}(*{arguments!r})")


def stepping(env: marlcore.VectorEnv) -> Callable[[], Any]:
    env.reset(seed=0)
    return lambda: env.step(env.sample_actions())


def replying(env: marlcore.VectorEnv) -> Callable[[], list[Any]]:
    """A step, and its reply's frames."""
    step, writer = stepping(env), FrameWriter(range(env.num_envs))
    return lambda: writer.write(1, step())


def bytes_per_step(env: marlcore.VectorEnv, steps: int) -> tuple[int, int]:
    """The mean sizes of the request and the reply, as they are on the wire."""
    reply = replying(env)
    replies = sum(len(frame) for _ in range(steps) for frame in reply())
    return HEADER.size + action_columns(env.action_rules, env.num_envs).nbytes, replies // steps


def echo(reply_bytes: int) -> None:
    """Raw pyzmq: the first byte of a request says whether to copy the ready reply."""
    # Not bytes(n): untouched zeros are one shared page, which the kernel copies from its cache.
    reply, answering = os.urandom(reply_bytes), zmq.Context().socket(zmq.REP)
    answering.bind("tcp://127.0.0.1:0")
    print(answering.last_endpoint.decode(), flush=True)
    while True:
        answering.send(reply, copy=bool(answering.recv()[0]))


def overhead() -> list[Result]:
    results = []
    for label, game, count in (
        ("1 KB", "cartpole", 8),
        ("100 KB", "spread", 210),
        ("5 MB", "spread", 10_500),
    ):
        with contextlib.ExitStack() as stack:
            local = stack.enter_context(marlcore.make(game, count, num_threads=1))
            sent, received = bytes_per_step(local, 50)
            remote = stack.enter_context(connect(stack.enter_context(server(game, count, 1))))
            raw = stack.enter_context(stack.enter_context(zmq.Context()).socket(zmq.REQ))
            raw.connect(stack.enter_context(in_process(echo, received)))

            def round_trip(copy: bool, raw: Any = raw, size: int = sent) -> Callable[[], object]:
                request = bytes([copy]).ljust(size)
                return lambda: (raw.send(request, copy=copy), raw.recv(copy=copy))

            calls = {"copy": round_trip(True), "lend": round_trip(False)}
            calls |= {"local": stepping(local), "remote": stepping(remote)}
            micros = {name: 1e6 / rate for name, rate in compare(calls, 0.12, 9).items()}
        extra, limit = micros["remote"] - micros["local"], min(micros["copy"], micros["lend"])
        detail = f"{extra:.0f} us against {limit:.0f} us; {sent} + {received} bytes"
        name = f"overhead of a step over a raw round trip, {label}"
        results.append(Result(name, extra / limit, at_most=1.6, detail=detail))
    return results


def curve() -> list[Result]:
    results = []
    with tempfile.TemporaryDirectory() as keys:
        write_keys(keys)
        for label, count in (("100 KB", 210), ("5 MB", 10_500)):
            with (
                server("spread", count, 1) as plain_address,
                server("spread", count, 1, "--keys", keys) as keyed_address,
                connect(plain_address) as plain,
                connect(keyed_address, keys=keys) as keyed,
                marlcore.make("spread", count, num_threads=1) as local,
            ):
                size = sum(bytes_per_step(local, 50))
                rates = compare({"plain": stepping(plain), "keyed": stepping(keyed)})
            speed = 8e-9 * size / (1 / rates["keyed"] - 1 / rates["plain"])
            detail = f"encrypting and decrypting in turn: {speed:.1f} Gbit/s"
            name = f"steps with CURVE over steps without, {label}"
            results.append(Result(name, rates["keyed"] / rates["plain"], detail=detail))
    return results


class RayShard:
    def __init__(self, num_envs: int) -> None:
        self.env = marlcore.vectorize(SPREAD, num_envs, num_workers=0)
        self.env.reset(seed=0)

    def step(self, actions: Any) -> Any:
        return self.env.step(actions)


@contextlib.contextmanager
def local_ray() -> Iterator[Any]:
    """Ray with a cluster on loopback, or None where it is not installed."""
    if not importlib.util.find_spec("ray"):
        print("Ray is not installed: skipping its actors")
        yield None
        return
    import ray

    with kept_local():
        ray.init("local", num_cpus=2, include_dashboard=False, logging_level="error")
    try:
        yield ray
    finally:
        ray.shutdown()


def shards() -> list[Result]:
    with local_ray() as ray:
        return [result for each in (4, 32) for result in two_shards(each, ray)]


def two_shards(each: int, ray: Any) -> list[Result]:
    with contextlib.ExitStack() as stack:
        addresses = [stack.enter_context(server(SPREAD, each, 0)) for _ in range(2)]
        env = stack.enter_context(connect(addresses))
        (recipe,) = recipes_for(SPREAD, 1, None, None, None, None)
        contenders = {
            "served": rate_of(stepping(env), 2 * each),
            "bare": stack.enter_context(BareLoop(recipe, 2 * each, 2)),
        }
        if ray:  # its actors are spared drawing the actions and joining the results
            actors = [ray.remote(RayShard).remote(each) for _ in range(2)]
            for actor in actors:
                stack.callback(ray.kill, actor)
            actions = env.sample_actions()[:each]
            contenders["Ray"] = rate_of(
                lambda: ray.get([actor.step.remote(actions) for actor in actors]), 2 * each
            )
        rates = interleave(contenders, 0.3, 11)
    served = rates.pop("served")
    return [
        Result(
            f"two served shards of {each} mpe2 spread over {peer}",
            served / rates[name],
            at_least=target,
            detail=f"{served:,.0f} against {rates[name]:,.0f} steps/s",
        )
        for name, peer, target in (("bare", "the bare loop", 0.8), ("Ray", "Ray actors", 1))
        if name in rates
    ]


def delay_line(port: int) -> None:
    """Forward one TCP connection to that port on loopback, holding each reply back by DELAY."""
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"tcp://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
    for end in (near, far):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    held: collections.deque[tuple[float, bytes]] = collections.deque()
    while True:
        wait = max(0, held[0][0] - time.monotonic()) if held else None
        for end in select.select([near, far], [], [], wait)[0]:
            if not (data := end.recv(1 << 20)):
                return
            if end is near:
                far.sendall(data)
            else:
                held.append((time.monotonic() + DELAY, data))
        while held and held[0][0] <= time.monotonic():
            near.sendall(held.popleft()[1])


def in_turns(env: marlcore.VectorEnv, count: int) -> Callable[[float], float]:
    """A contender that keeps `count` parts under way."""
    parts = env.split(count)

    def turn() -> None:
        for part in parts:
            part.recv()
            part.send(part.sample_actions())

    def measure(seconds: float) -> float:
        for part in parts:
            part.send(part.sample_actions())
        rate = rate_of(turn, env.num_envs)(seconds)
        for part in parts:
            part.recv()
        return rate

    return measure


def delay() -> list[Result]:
    count = 128
    with (
        server("racing", count, 1) as near_address,
        server("racing", count, 1) as far_address,
        in_process(delay_line, int(far_address.rpartition(":")[2])) as delayed_address,
        connect(near_address) as near,
        connect(delayed_address) as far,
    ):
        contenders = {
            "near": rate_of(stepping(near), count),
            "step": rate_of(stepping(far), count),
            **{f"split({parts})": in_turns(far, parts) for parts in (2, 4)},
        }
        rates = interleave(contenders, 0.25, 5)
    undelayed = rates.pop("near")
    detail = f"a step of {count} envs of racing takes {1e3 * count / undelayed:.1f} ms undelayed"
    return [
        Result(f"with 2 ms of delay, {name} over no delay", rate / undelayed, detail=detail)
        for name, rate in rates.items()
    ]


def links() -> list[Result]:
    """The table in docs/remote.md. A link carries both ways at once, so replies set its limit."""
    results = []
    for name, (game, count, settings) in [*GAMES.items(), ("mpe2 spread", (SPREAD, 32, {}))]:
        with (
            marlcore.vectorize(game, count, num_workers=0)
            if game == SPREAD
            else marlcore.make(game, count, num_threads=1, **settings)
        ) as env:
            size = bytes_per_step(env, 50 if game == SPREAD else 200)[1] / count
            rate = count * compare({name: replying(env)}, 0.1)[name]
        cores = 10e9 / (8 * size * rate)
        detail = f"{10 * cores:,.1f} for 100; {size:,.0f} bytes a step, {rate:,.0f} steps/s a core"
        results.append(Result(f"cores that fill 10 Gbit/s, {name}", cores, detail=detail))
    return results


SECTIONS: Sections = {section.__name__: section for section in (overhead, curve, shards, delay)}

if __name__ == "__main__":
    main(SECTIONS | {"links": links})
