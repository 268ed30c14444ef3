"""Times a compiled game beside an earlier release, whose built folder $MARLCORE_BASELINE names."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import marlcore
from benchmarks import random_player
from benchmarks.timing import Result, interleave, rate_of
from marlcore.cli.timing import Contender


@contextmanager
def playing_in(folder: Path, keywords: dict[str, Any]) -> Iterator[Contender]:
    """Play `make(**keywords)` in another process, which imports the marlcore in `folder`."""
    if not (folder / "marlcore").is_dir():
        raise FileNotFoundError(f"{folder} holds no marlcore package")
    command = [sys.executable, random_player.__file__, json.dumps(keywords)]
    variables, pipe = os.environ | {"PYTHONPATH": str(folder)}, subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=variables, text=True) as player:

        def play() -> None:
            print(file=player.stdin, flush=True)
            if not player.stdout.readline():
                raise RuntimeError(f"the marlcore in {folder} could not play {keywords}")

        play()  # This waits until the player is ready.
        yield rate_of(play, keywords["num_envs"] * random_player.STEPS_PER_LINE)


def over_baseline(label: str, at_least: float, **keywords: Any) -> list[Result]:
    """Compare random play, sampling included, with the baseline's. Without one, return nothing."""
    if not (baseline := os.environ.get("MARLCORE_BASELINE")):
        return []
    folders = {"now": Path(marlcore.__file__).parents[1], "earlier": Path(baseline).resolve()}
    with ExitStack() as stack:
        players = {name: playing_in(folder, keywords) for name, folder in folders.items()}
        rates = interleave({name: stack.enter_context(one) for name, one in players.items()})
    detail = ", ".join(f"{name} {rate:,.0f}/s" for name, rate in rates.items())
    ratio = rates["now"] / rates["earlier"]
    return [Result(f"{label}: times the earlier release", ratio, at_least, detail=detail)]
