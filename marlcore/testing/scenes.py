"""`scene_of`: an original env's position, from which its compiled twin can start."""

from __future__ import annotations

import importlib
from typing import Any

from marlcore.python_envs.attributes import layers

#: The package that defines an original -> the folder of its twin, which has `scenes.read_scene`.
_TWINS = {
    "lbforaging": "foraging",
    "rware": "warehouse",
    "mpe2": "particles",
    "overcooked_ai_py": "overcooked",
    "pyspiel": "hanabi",
    "open_spiel": "hanabi",
    "shimmy": "hanabi",
}


def scene_of(original: Any) -> dict[str, Any]:
    """Read an original env's present position as plain data, and leave the env as it is.

    `twin.reset(options={"scene": scene})` starts its compiled twin there.

    Args:
        original: An env of lbforaging, rware, mpe2 or overcooked_ai, under any wrappers, or a
            state of OpenSpiel's Hanabi.
    """
    innermost = layers(original)[-1]
    for kind in type(innermost).__mro__:
        if twin := _TWINS.get(kind.__module__.partition(".")[0]):
            return importlib.import_module(f"marlcore.games.{twin}.scenes").read_scene(innermost)
    raise TypeError(
        f"{type(innermost).__name__} has no compiled twin; scene_of reads the envs of lbforaging, "
        "rware, mpe2 and overcooked_ai, and OpenSpiel's Hanabi"
    )
