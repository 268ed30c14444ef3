"""lbforaging's ids, such as `Foraging-2s-8x8-2p-2f-coop-v3`, as settings."""

from __future__ import annotations

import re
from typing import Any

from marlcore.errors import UnknownNameError

FORM = "Foraging[-grid][-{sight}s]-{rows}x{columns}-{players}p-{foods}f[-coop][-ind][-pen]-v{1,2,3}"
_ENDINGS: dict[str, dict[str, Any]] = {
    "coop": {"force_coop": True},
    "ind": {"max_food_level": 1},
    "pen": {"penalty": 0.1},
}


def settings_of_id(name: str) -> dict[str, Any]:
    """The parts are read in any order and spelling, so that the nearest true id can be named."""

    def part(pattern: str, default: str = "") -> str:
        found = re.search(pattern, name.lower())
        return found[1] if found else default

    grid, sight = part("(-grid)"), part(r"(\d+)s")
    rows, players, foods = part(r"(\d+)x", "8"), part(r"(\d+)p", "2"), part(r"(\d+)f", "2")
    cols, version = part(r"\dx(\d+)", rows), part(r"(v[123])\b", "v3")
    endings = [ending for ending in _ENDINGS if ending in name.lower().replace("co-op", "coop")]
    start = f"Foraging{grid}{sight and f'-{sight}s'}-{rows}x{cols}-{players}p-{foods}f"
    if (nearest := "-".join([start, *endings, version])) != name:
        raise UnknownNameError(
            f"{name!r} is not an id of foraging. Did you mean {nearest!r}? The form is {FORM}"
        )
    settings = {
        "field_size": (int(rows), int(cols)),
        "players": int(players),
        "max_num_food": int(foods),
        "sight": int(sight) if sight else None,
        "grid_observation": bool(grid),
        "starts": version,
    }
    for ending in endings:
        settings |= _ENDINGS[ending]
    return settings
