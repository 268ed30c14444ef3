"""The built-in games' names, and the benchmarks' ids that stand for them.

`rware-tiny-2ag-v2` is the twin, and `rware:rware-tiny-2ag-v2` the original. Nothing here
depends on what has been imported or registered.
"""

from __future__ import annotations

import pkgutil
import re
from typing import Any

from marlcore.errors import UnknownNameError

#: Each game's "module:class", which is imported on first use.
BUILT_IN = {
    "adversary": "marlcore.games.particles.adversary:Adversary",
    "battle": "marlcore.games.battle:Battle",
    "cartpole": "marlcore.games.cartpole:CartPole",
    "crypto": "marlcore.games.particles.crypto:Crypto",
    "foraging": "marlcore.games.foraging:Foraging",
    "hanabi": "marlcore.games.hanabi:Hanabi",
    "hide_and_seek": "marlcore.games.hide_and_seek:HideAndSeek",
    "matrix": "marlcore.games.matrix:Matrix",
    "overcooked": "marlcore.games.overcooked:Overcooked",
    "push": "marlcore.games.particles.push:Push",
    "racing": "marlcore.games.racing:Racing",
    "reference": "marlcore.games.particles.reference:Reference",
    "simple": "marlcore.games.particles.simple:Simple",
    "smax": "marlcore.games.smax:Smax",
    "speaker_listener": "marlcore.games.particles.speaker_listener:SpeakerListener",
    "spread": "marlcore.games.particles.spread:Spread",
    "swarm": "marlcore.games.swarm:Swarm",
    "tag": "marlcore.games.particles.tag:Tag",
    "warehouse": "marlcore.games.warehouse:Warehouse",
    "world_comm": "marlcore.games.particles.world_comm:WorldComm",
}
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
    return twin, pkgutil.resolve_name(BUILT_IN[twin]).settings_of_id(name)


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
