"""A compiled game's section of a snapshot: what it holds, how old ones open, what is refused."""

from __future__ import annotations

import json
from functools import partial

import numpy as np

from marlcore.compiled.bounds import require_within
from marlcore.compiled.simulation import Simulation
from marlcore.engine.snapshot import Section

_GAME = "game."


def game_section(simulation: Simulation, envs: range) -> Section:
    game, rows = simulation.game, slice(envs.start, envs.stop)
    identity = {
        "kind": f"game {simulation.name}",
        "version": game.version,
        "settings": game.identity(dict(simulation.settings)),
        "num_envs": len(envs),
        "autoreset": simulation.autoreset,
        "max_episode_steps": simulation.block.layout.spec.max_episode_steps,
    }
    if simulation.action_repeat > 1:
        identity["action_repeat"] = simulation.action_repeat
    arrays = {_GAME + name: array[rows] for name, array in game.memory.items()}
    for name in ("phase", "steps", "returns", "roles"):
        arrays[f"episode.{name}"] = simulation.block.rows(name, envs)
    for name, values in zip(game.episode_settings, game.episode_setting_rows, strict=True):
        arrays[f"setting.{name}"] = values[:, rows].T
    section = Section(identity, arrays, partial(_upgrade, simulation), partial(_check, simulation))
    store = getattr(game, "object_store", None)
    return store.added_to(section, envs, _GAME) if store and store.names else section


def _memory_of(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(_GAME): a for name, a in arrays.items() if name.startswith(_GAME)}


def _upgrade(simulation: Simulation, stored: Section) -> None:
    """Run the game's migrations. A setting that the snapshot predates had its default then."""
    game, identity, arrays = simulation.game, stored.identity, stored.arrays
    memory = _memory_of(arrays)
    for name in memory:
        del arrays[_GAME + name]
    for version in range(max(identity["version"], 1), game.version):
        game.migrate(version, identity["settings"], memory)
        identity["version"] = version + 1
    arrays.update({_GAME + name: array for name, array in memory.items()})
    for name in game.identity(dict(simulation.settings)).keys() & game.settings.keys():
        if name not in identity["settings"]:
            identity["settings"][name] = json.loads(json.dumps(game.settings[name].default))
    for name in game.episode_settings:
        constant = np.full((len(arrays["episode.phase"]), 2), simulation.settings[name], float)
        arrays.setdefault(f"setting.{name}", constant)


def _check(simulation: Simulation, arrays: dict[str, np.ndarray]) -> None:
    game, limit = simulation.game, simulation.block.layout.spec.max_episode_steps
    require_within(arrays, "episode.phase", 1, 2)
    require_within(arrays, "episode.roles", 0, 2)
    playing = arrays["episode.phase"] == 1
    require_within(arrays, "episode.steps", 0, (limit or 2**31 - 1) - playing)
    if names := list(game.episode_settings):
        table = np.stack([arrays[f"setting.{name}"].ravel() for name in names], axis=1)
        for row in np.unique(table, axis=0).tolist():
            pairs = zip(names, row, strict=True)
            try:
                values = {name: game.settings[name].from_stored(name, v) for name, v in pairs}
            except TypeError as error:
                raise ValueError(str(error)) from None
            game.check_episode_settings(values)
    game.check_memory(_memory_of(arrays))
