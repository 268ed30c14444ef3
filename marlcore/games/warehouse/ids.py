"""rware's ids, such as `rware-tiny-4ag-hard-v2`, as settings."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection
from typing import Any

from marlcore.errors import UnknownNameError

FORM = (
    "rware[-img|-imgdict][-Nd][-{range}s]-{size}[-{height}h]-{robots}ag[-easy|-hard]-v2, where the "
    "size is tiny, small, medium or large; or, after the range, "
    "-{rows}x{columns}-{height}h-{robots}ag-{requests}req-{indiv|global|twostage}-v2"
)
_SIZES = {"tiny": (1, 3), "small": (2, 3), "medium": (2, 5), "large": (3, 5)}  # blocks of shelves
_REQUESTS_PER_ROBOT = {"easy": 2, "hard": 0.5}
_REWARDS = {"indiv": "individual", "global": "global", "twostage": "two_stage"}
_VIEWS = {"img": "image", "imgdict": "image_dict"}


def settings_of_id(name: str) -> dict[str, Any]:
    """The parts are read in any order and spelling, so that the nearest true id can be named."""

    def number(pattern: str, default: str = "") -> str:
        found = re.search(pattern, name.lower())
        return found[1] if found else default

    def word(known: Collection[str], default: str = "") -> str:
        words = re.findall("[a-z]+", name.lower())
        matches = (difflib.get_close_matches(one, known, 1, 0.7) for one in words)
        return next((match[0] for match in matches if match), default)

    view, reach, height = word(_VIEWS), number(r"(\d+)s\b"), number(r"(\d+)h\b")
    upright = "Nd" if "-nd" in name.lower() else ""
    robots = number(r"(\d+)-?a", "2")
    parts = ["rware", view, upright, reach and f"{reach}s"]
    if blocks := number(r"(\d+x\d+)"):
        rows, columns = map(int, blocks.split("x"))
        requests, reward = int(number(r"(\d+)req", robots)), word(_REWARDS, "indiv")
        parts += [blocks, f"{height or 8}h", f"{robots}ag", f"{requests}req", reward]
    else:
        size, level, reward = word(_SIZES, "tiny"), word(_REQUESTS_PER_ROBOT), "indiv"
        rows, columns = _SIZES[size]
        requests = int(int(robots) * _REQUESTS_PER_ROBOT.get(level, 1))
        parts += [size, height and f"{height}h", f"{robots}ag", level]
    if (nearest := "-".join([*filter(None, parts), "v2"])) != name:
        raise UnknownNameError(
            f"{name!r} is not an id of warehouse. Did you mean {nearest!r}? The form is {FORM}"
        )
    return {
        "shelf_rows": rows,
        "shelf_columns": columns,
        "column_height": int(height or 8),
        "n_agents": int(robots),
        "request_queue_size": requests,
        "sensor_range": int(reach or 1),
        "reward_type": _REWARDS[reward],
        "observation_type": _VIEWS.get(view, "flattened"),
        "image_observation_directional": not upright,
    }
