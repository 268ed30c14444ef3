"""Benchmarks' ids: `rware-tiny-2ag-v2` is the twin, and `rware:rware-tiny-2ag-v2` the original.

Nothing here depends on what has been imported or registered.
"""

from __future__ import annotations

import pkgutil
import re
from typing import Any

from marlcore.errors import UnknownNameError
from marlcore.games import _BUILT_IN

#: How the ids start -> the twin, whose `settings_of_id(id)` reads the rest.
_TWINS = {"Foraging": "foraging", "rware": "warehouse", "Hanabi": "hanabi"}
#: A twin -> the package that registers its original with Gymnasium.
PACKAGES = {"foraging": "lbforaging", "warehouse": "rware"}


def read_id(name: str) -> tuple[str, dict[str, Any]] | None:
    """The twin and its settings, or None if no benchmark's ids start as `name` does.

    Raises `UnknownNameError`, with the nearest id, if the rest is wrong.
    """
    twin = next((game for start, game in _TWINS.items() if name.startswith(start)), None)
    if twin is None or ":" in name:
        return None
    return twin, pkgutil.resolve_name(_BUILT_IN[twin]).settings_of_id(name)


def twin_of(name: str) -> str | None:
    """The built-in game of which `name` is an id, to the letter."""
    try:
        found = read_id(name)
    except UnknownNameError:
        return None
    return found[0] if found else None


def matrix_advice(env_id: str) -> str | None:
    """The built-in game with the table of one of EPyMARL's matrix games."""
    if not (found := re.fullmatch(r"(?:climbing|penalty-(\d+))-nostate-v0", env_id)):
        return None
    table = f"payoffs='penalty', k={found[1]}" if found[1] else "payoffs='climbing'"
    return f"The game 'matrix' has that table, with {table}; give it your max_episode_steps too"
