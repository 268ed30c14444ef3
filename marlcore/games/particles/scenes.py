"""Reading the position of an mpe2 env as a scene for its twin."""

from __future__ import annotations

from typing import Any

import numpy as np

#: Each game's module in mpe2. Its scenario is defined in a module of that name, less the version.
ORIGINALS = {
    "simple": "simple_v3",
    "spread": "simple_spread_v4",
    "speaker_listener": "simple_speaker_listener_v4",
    "reference": "simple_reference_v3",
    "adversary": "simple_adversary_v3",
    "push": "simple_push_v3",
    "crypto": "simple_crypto_v3",
    "tag": "simple_tag_v4",
    "world_comm": "simple_world_comm_v3",
}
_SCENARIOS = {module.rpartition("_")[0]: game for game, module in ORIGINALS.items()}


def read_scene(original: Any) -> dict[str, Any]:
    """The present position of an unwrapped mpe2 env."""
    modules = [kind.__module__.rpartition(".")[2] for kind in type(original.scenario).__mro__]
    scenario = next((_SCENARIOS[module] for module in modules if module in _SCENARIOS), None)
    if scenario is None:
        raise TypeError(
            f"mpe2's {modules[0]} has no compiled twin; these have: {', '.join(_SCENARIOS)}"
        )
    agents, landmarks = original.world.agents, original.world.landmarks
    # In crypto nobody moves, and no place is observed.
    bodies, marks = ([], []) if scenario == "crypto" else (agents, landmarks)
    return {
        "scenario": scenario,
        "agents": [agent.name for agent in agents],
        "landmark_kinds": [mark.name.split()[0] for mark in marks],
        "positions": [body.state.p_pos.tolist() for body in bodies],
        "velocities": [body.state.p_vel.tolist() for body in bodies],
        "landmarks": [mark.state.p_pos.tolist() for mark in marks],
        "goals": _read_goals(scenario, agents, landmarks),
        "messages": [agent.state.c.tolist() for agent in agents if not agent.silent],
    }


def _read_goals(scenario: str, agents: list[Any], landmarks: list[Any]) -> list[int]:
    match scenario:
        case "speaker_listener":
            return [landmarks.index(agents[0].goal_b)]
        case "reference":
            return [landmarks.index(agent.goal_b) for agent in agents]
        case "adversary" | "push":
            return [landmarks.index(agents[0].goal_a)]
        case "crypto":
            return [landmarks.index(agents[0].goal_a), int(np.argmax(agents[2].key))]
    return []
