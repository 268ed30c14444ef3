"""Make the CURVE keys with which a server and its client know each other."""

from __future__ import annotations

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", help="where to write them")


def run(arguments: argparse.Namespace) -> None:
    from marlcore.wrappers.remote.wire.security import write_keys

    write_keys(arguments.folder)
    print(
        f"Wrote keys to {arguments.folder}.\n"
        "Each server needs server.key_secret and client.key: marlcore serve ... --keys FOLDER\n"
        "The client needs client.key_secret and server.key: connect(..., keys=FOLDER)"
    )
