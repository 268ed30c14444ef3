"""Notices envs that all step one simulator, of which their process has only one."""

from __future__ import annotations

import sys
from collections.abc import Collection


def simulators_in_use() -> set[str]:
    """Those whose state belongs to the whole process. It imports none of them."""
    found = set()
    if (sumo := sys.modules.get("libsumo")) and sumo.simulation.isLoaded():
        found.add("libsumo")
    # Each env has connected, but calls that name no client all go to the first.
    bullet = sys.modules.get("pybullet")
    if bullet and bullet.isConnected(0) and bullet.isConnected(1):
        first, second = (bullet.getNumBodies(physicsClientId=client) for client in (0, 1))
        if first and not second:
            found.add("PyBullet's default client")
    return found


def require_own_simulators(in_use_before: Collection[str]) -> None:
    """Call it when several like envs of this process have been reset."""
    if shared := simulators_in_use().difference(in_use_before):
        raise ValueError(
            f"several envs in one process use {min(shared)}, so they would step one world; give "
            "each env a worker: num_workers=num_envs"
        )
