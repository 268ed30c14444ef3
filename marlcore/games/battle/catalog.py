"""The published numbers: units, maps and terrains, from catalog.json."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

_CATALOG = json.loads(Path(__file__).with_name("catalog.json").read_bytes())

#: The types are in alphabetical order, which is SMAC's order of agents. Times are game seconds,
#: ranges run edge to edge, and damage is per hit.
UNITS: dict[str, dict[str, Any]] = _CATALOG["units"]
#: A unit's kind is the index of its type here.
TYPES = tuple(UNITS)
#: Each side is a list of groups `[type, count, x, y]`.
MAPS: dict[str, dict[str, Any]] = _CATALOG["maps"]
#: Rows run south to north: "#" void, "." ground, "r" ramp, "H" high ground, and "e" and "h" for
#: low and high ground in a tile that holds a cliff.
TERRAINS: dict[str, list[str]] = {"flat": ["." * 32] * 32, **_CATALOG["terrains"]}
#: SMACv2's maps: the types in the order of their bits, the last of which is rare.
RANDOM_MAPS = {
    "10gen_terran": ("marine", "marauder", "medivac"),
    "10gen_protoss": ("stalker", "zealot", "colossus"),
    "10gen_zerg": ("zergling", "hydralisk", "baneling"),
}
MAP_NAMES = (*MAPS, *RANDOM_MAPS)
TICKS_PER_SECOND = 16  # This is a second of game time.
REAL_TICKS_PER_SECOND = 22.4  # People play at this speed.
