"""What snapshots of earlier releases need, beside each game's own `migrate`."""

from __future__ import annotations

from typing import Any

import numpy as np


def bring_up_to_date(identity: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Change a stored section's arrays in place."""
    if "_returns" in arrays:  # a wrapper's roles came later; the next frame fills them
        arrays.setdefault("_roles", np.zeros(arrays["_returns"].shape, np.uint8))
    if identity["kind"] == "game swarm":  # it kept `set_options` in its memory, and 0 without them
        for name in ("blue_distance", "red_distance"):
            if (kept := arrays.pop(f"game.next_{name}", None)) is not None:
                upcoming = arrays[f"setting.{name}"][:, 1]
                upcoming[:] = np.where(kept == 0, upcoming, kept)
