"""Put a batch behind a socket, for `marlcore.wrappers.remote.connect`."""

from __future__ import annotations

import argparse
import contextlib
import signal

from marlcore._ext.actions import ILLEGAL_POLICIES
from marlcore._ext.runner import AUTORESET_MODES
from marlcore.commands.env_arguments import add_env_arguments, open_batch
from marlcore.compiled import game_names

DEFAULT_ADDRESS = "tcp://127.0.0.1:0"
#: The arguments that go to `make` or `vectorize` as they are, and those that only the second takes.
_OF_BATCHES = ("autoreset", "max_episode_steps", "render_mode", "illegal")
_OF_PYTHON_ENVS = ("on_error", "timeout")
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
    if arguments.protocol == "f1tenth":
        _serve_f1tenth(arguments)
        return
    if arguments.connect is not None:
        raise ValueError("--connect goes with --protocol f1tenth; this server binds: use --bind")
    from marlcore.wrappers.remote import serve
    from marlcore.wrappers.remote.security import endpoint, load_keys

    # Refused before the envs are built, which may take long.
    keys = load_keys(arguments.keys, "server")
    address = endpoint(arguments.bind or DEFAULT_ADDRESS, keys is not None or arguments.insecure)
    if arguments.env in game_names() and (given := _given(arguments, _OF_PYTHON_ENVS)):
        raise ValueError(f"{_flag(given)} is for Python envs, and {arguments.env} is compiled")
    if arguments.num_envs is None:
        arguments.num_envs = 1
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    options = _given(arguments, _OF_BATCHES + _OF_PYTHON_ENVS)
    with (
        contextlib.suppress(KeyboardInterrupt),
        open_batch(arguments, arguments.workers, **options) as env,
    ):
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
    from marlcore.wrappers.f1tenth.server import run_from_command_line
    from marlcore.wrappers.remote.security import endpoint

    connect = arguments.connect is not None
    address = arguments.connect if connect else arguments.bind
    if address is not None and not arguments.insecure:
        endpoint(address, protected=True)  # what is no address at all is refused as that
        try:
            endpoint(address, protected=False)
        except ValueError:
            raise ValueError(
                f"{address} is not a loopback address, and the F1TENTH protocol has no keys: "
                "pass --insecure if you trust the network"
            ) from None
    run_from_command_line(address, connect, dict(arguments.set))


def _given(arguments: argparse.Namespace, names: tuple[str, ...]) -> dict:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _flag(given: dict) -> str:
    return "--" + next(iter(given)).replace("_", "-")
