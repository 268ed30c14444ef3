"""Put a batch behind a socket, for `marlcore.wrappers.remote.connect`."""

from __future__ import annotations

import argparse
import contextlib
import signal

from marlcore._ext.actions import ILLEGAL_POLICIES
from marlcore._ext.runner import AUTORESET_MODES
from marlcore.cli.env_arguments import add_env_arguments, open_batch
from marlcore.compiled.registry import game_named

DEFAULT_ADDRESS = "tcp://127.0.0.1:0"
#: The arguments that go to `make` or `vectorize` as they are, and those that only the second takes.
_OF_BATCHES = ("autoreset", "max_episode_steps", "render_mode", "illegal", "action_repeat")
_OF_PYTHON_ENVS = ("on_error", "timeout", "terminates_at_limit")
_NOT_OF_F1TENTH = (
    *_OF_BATCHES, *_OF_PYTHON_ENVS, "num_envs", "layout", "workers", "keys", "expose",
    "max_request_bytes",
)  # fmt: skip


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env_arguments(parser, num_envs=None)
    add = parser.add_argument
    add("--workers", type=int, metavar="N", help="processes, or a compiled game's threads")
    add("--autoreset", choices=AUTORESET_MODES)
    add("--max-episode-steps", type=int, metavar="N")
    add("--action-repeat", type=int, metavar="K", help="the env's own steps for each action")
    add(
        "--terminates-at-limit",
        action="store_const",
        const=True,
        help="for a Python env that reports its time limit as a termination",
    )
    add("--render-mode", help="rgb_array lets the client render")
    add("--illegal", choices=ILLEGAL_POLICIES, help="what a masked action does")
    add("--on-error", choices=("raise", "restart"), help="when a Python env fails")
    add("--timeout", type=float, metavar="SECONDS", help="after which a Python env counts as hung")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--bind", metavar="ADDRESS", help="by default a free port on loopback")
    where("--connect", metavar="ADDRESS", help="f1tenth only: to a client that is bound there")
    safety = parser.add_mutually_exclusive_group().add_argument
    safety("--keys", metavar="FOLDER", help="from `marlcore keys`; needed beyond loopback")
    safety("--insecure", action="store_true", help="go beyond loopback without keys")
    add("--expose", action="append", metavar="NAME", help="an attribute or method for the client")
    add("--max-request-bytes", type=int, metavar="N", help="by default 64 MiB")
    add("--protocol", choices=("marlcore", "f1tenth"), default="marlcore")


def run(arguments: argparse.Namespace) -> None:
    # SIGINT too, which a shell has its background jobs ignore.
    numbers = signal.SIGINT, signal.SIGTERM
    previous = [signal.signal(number, signal.default_int_handler) for number in numbers]
    try:
        with contextlib.suppress(KeyboardInterrupt):
            (_serve_f1tenth if arguments.protocol == "f1tenth" else _serve_batch)(arguments)
    finally:
        for number, handler in zip(numbers, previous, strict=True):
            signal.signal(number, handler)


def _serve_batch(arguments: argparse.Namespace) -> None:
    if arguments.connect is not None:
        raise ValueError("--connect goes with --protocol f1tenth; this server binds: use --bind")
    from marlcore.wrappers.remote import serve
    from marlcore.wrappers.remote.wire.security import load_keys, permitted_endpoint

    # Refused before the envs are built, which may take long.
    keys = load_keys(arguments.keys, "server")
    address = permitted_endpoint(
        arguments.bind or DEFAULT_ADDRESS, keys is not None or arguments.insecure
    )
    if game_named(arguments.env) and (given := _given(arguments, _OF_PYTHON_ENVS)):
        raise ValueError(f"{_flag(given)} is for Python envs, and {arguments.env} is compiled")
    if arguments.num_envs is None:
        arguments.num_envs = 1
    options = _given(arguments, _OF_BATCHES + _OF_PYTHON_ENVS)
    with open_batch(arguments, arguments.workers, **options) as env:
        serve(
            env,
            address,
            keys=keys,
            insecure=arguments.insecure,
            on_ready=lambda bound: print(
                f"serving {env.num_envs} envs of {arguments.env} on {bound}", flush=True
            ),
            **_given(arguments, ("expose", "max_request_bytes")),
        )


def _serve_f1tenth(arguments: argparse.Namespace) -> None:
    if arguments.env != "racing":
        raise ValueError(f"--protocol f1tenth serves racing, not {arguments.env}")
    if arguments.num_envs == 1:
        arguments.num_envs = None
    if given := _given(arguments, _NOT_OF_F1TENTH):
        raise ValueError(
            f"{_flag(given)} does not apply to --protocol f1tenth: it is one open race"
        )
    from marlcore.wrappers.f1tenth import server

    connect = arguments.connect is not None
    verb = "connecting to" if connect else "serving on"
    server.serve_f1tenth(
        arguments.connect if connect else arguments.bind or server.DEFAULT_ADDRESS,
        connect=connect,
        insecure=arguments.insecure,
        on_ready=lambda where: print(f"racing, F1TENTH protocol: {verb} {where}", flush=True),
        **dict(arguments.set),
    )


def _given(arguments: argparse.Namespace, names: tuple[str, ...]) -> dict:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _flag(given: dict) -> str:
    return "--" + next(iter(given)).replace("_", "-")
