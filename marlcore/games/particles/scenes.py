"""A scene is one position of a particle game, as plain data: read from mpe2, checked for a twin."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from marlcore.games.attributes import require_numbers
from marlcore.validation import unknown_name

ARRAYS = ("positions", "velocities", "landmarks", "goals", "messages")
_ZERO_UNLESS_GIVEN = ("velocities", "messages")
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


def parse_scene(
    scene: Any, labels: Mapping[str, Any], world: Mapping[str, np.ndarray], goal_choices: int
) -> dict[str, np.ndarray]:
    """Check a scene, and return its arrays in the shapes that those of `world` have.

    `labels` describe the game. A scene need not repeat them, but must not contradict them.
    """
    if not isinstance(scene, Mapping):
        raise ValueError(f"a scene is a dict such as scene_of returns, not {type(scene).__name__}")
    for name, ours in labels.items():
        theirs = scene.get(name, ours)
        if np.asarray(theirs, object).tolist() != ours:
            raise ValueError(f"the scene has {name} = {theirs!r}, but this game has {ours!r}")
    for name in scene:
        if name not in labels and name not in ARRAYS:
            raise ValueError(unknown_name("key of a scene", name, [*ARRAYS, *labels]))
    rows = {}
    for name, like in world.items():
        if name in scene:
            rows[name] = parse_array(name, scene[name], like.shape, goal_choices)
        elif like.size and name not in _ZERO_UNLESS_GIVEN:
            raise ValueError(f"the scene lacks {name!r}, of shape {like.shape}")
    return rows


def parse_array(name: str, value: Any, shape: tuple[int, ...], goal_choices: int) -> np.ndarray:
    """One env's row of one of the `ARRAYS`, if `value` is fit to be that."""
    if 0 in shape and isinstance(value, list | tuple) and not value:
        return np.zeros(shape)
    numbers = require_numbers(name, value, shape, 1e6)
    if name == "goals" and not np.isin(numbers, range(goal_choices)).all():
        raise ValueError(f"goals must be whole numbers from 0 to {goal_choices - 1}, not {value}")
    if name == "messages" and ((numbers < 0) | (numbers > 1)).any():
        raise ValueError(f"messages must lie between 0 and 1, not {value}")
    return numbers
