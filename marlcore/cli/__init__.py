"""The `marlcore` command. Each subcommand is a module here, with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from marlcore import __version__

COMMANDS = {
    "demo": "demo",
    "bench": "bench",
    "list": "list_games",
    "train": "train",
    "sweep": "sweep",
    "report": "report",
    "eval": "evaluate",
    "watch": "watch",
    "play": "play",
    "crossplay": "crossplay",
    "export": "export",
    "serve": "serve",
    "keys": "keys",
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="marlcore", description="Batches of multi-agent envs.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module_name in COMMANDS.items():
        module = importlib.import_module(f"marlcore.cli.{module_name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    sys.path.append(os.getcwd())  # so that module:factory finds the user's own files
    try:
        arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as from `| head`; Python's last flush must not meet it again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (ValueError, TypeError, RuntimeError, ImportError, OSError, MemoryError) as error:
        print(f"marlcore {arguments.command}: {error}", file=sys.stderr)
        return 1
    return 0
