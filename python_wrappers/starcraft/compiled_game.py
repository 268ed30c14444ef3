"""One `battle`, answering the calls that SMAC's own env answers."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

import marlcore
from marlcore.games.battle.catalog import UNITS
from marlcore.wrappers.rendering.tiles import Tile
from marlcore.wrappers.rendering.window import Window
from marlcore.wrappers.starcraft.real_game import EMPTY_INFO, battle_stats

# SMAC's keywords that concern only the game's process. Its difficulty has no known effect.
_PROCESS_KEYWORDS = {"difficulty", "game_version", "replay_dir", "replay_prefix", "debug"}
_PROCESS_KEYWORDS |= {"window_size_x", "window_size_y", "kill_unit_step_mul", "num_fov_actions"}
# SMACv2's features that `battle` lacks, each with the value that turns it off.
_ABSENT = {
    "conic_fov": False,
    "prob_obs_enemy": 1,
    "action_mask": True,
    "fully_observable": False,
    "obs_starcraft": True,
}


def battle_settings(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of `battle` among the keywords of SMAC or SMACv2."""
    for name, off in _ABSENT.items():
        if keywords.get(name, off) != off:
            raise ValueError(f'{name}={keywords[name]!r} needs backend="sc2"; the default is {off}')
    dropped = _PROCESS_KEYWORDS | set(_ABSENT)
    settings = {key: value for key, value in keywords.items() if key not in dropped}
    if settings.get("capability_config") == {}:  # SMACv2's default
        del settings["capability_config"]
    if "lineup" in settings:
        del settings["map_name"]
    return settings


class CompiledGame:
    def __init__(self, map_name: str, seed: int | None = None, **keywords: Any) -> None:
        settings = battle_settings({"map_name": map_name, **keywords})
        # Done here, so that get_state_dict still has the usual state to divide.
        self._state_is_obs = settings.pop("obs_instead_of_state", False)
        self._settings = settings
        self._batch = marlcore.make(
            "battle", autoreset="disabled", illegal="pass", render_mode="rgb_array", **settings
        )
        self._sizes = self._ask("get_env_info")
        self.map_name = map_name
        self.n_agents, self.n_actions = self._sizes["n_agents"], self._sizes["n_actions"]
        self.n_enemies = len(self._ask("get_visibility_matrix")[0]) - self.n_agents
        self.episode_limit = self._sizes["episode_limit"]
        self.battles_won = self.battles_game = self.timeouts = self.force_restarts = 0
        self._seed = self._unused_seed = seed
        self._latest: dict[str, Any] | None = None
        self._window: Window | None = None
        self._dismissed = False  # the user has closed the window

    def _ask(self, method: str) -> Any:
        return self._batch.call(method)[0]

    @property
    def _frame(self) -> dict[str, Any]:
        if self._latest is None:
            raise RuntimeError("call reset() first")
        return self._latest

    def seed(self, seed: int | None = None) -> int | None:
        if seed is not None:
            self._seed = self._unused_seed = seed
        return self._seed

    def reset(self, options: Any = None) -> tuple[list[np.ndarray], np.ndarray]:
        seeds = None if self._unused_seed is None else [self._unused_seed]
        obs, info = self._batch.reset(seed=seeds, options=options)
        self._latest, self._unused_seed = {**info, "obs": obs}, None
        return self.get_obs(), self.get_state()

    def step(self, actions: Any) -> tuple[float, bool, dict[str, Any]]:
        if self._frame["done"][0]:
            raise RuntimeError("the battle is over: call reset()")
        given = [int(action) for action in actions]
        if len(given) != self.n_agents:
            raise ValueError(f"step() takes {self.n_agents} actions, not {len(given)}")
        if self._settings.get("heuristic_ai"):
            for agent, action in enumerate(self._ask("get_heuristic_actions")):
                actions[agent] = action
        else:
            masks = self._frame["action_mask"][0]
            for agent, action in enumerate(given):
                if not (0 <= action < self.n_actions and masks[agent, action]):
                    raise AssertionError(f"Agent {agent} cannot perform action {action}")
        obs, reward, _, _, info = self._batch.step(np.array([given]))
        self._latest = {**info, "obs": obs}
        done, report = bool(info["done"][0]), smac_info(info["env"], 0)
        self.battles_game += done
        self.battles_won += report["battle_won"]
        self.timeouts += bool(info["timeout"][0])
        return float(reward[0, 0]), done, report

    def get_obs(self) -> list[np.ndarray]:
        return list(self._frame["obs"][0].copy())

    def get_obs_agent(self, agent_id: int) -> np.ndarray:
        return self._frame["obs"][0, agent_id].copy()

    def get_state(self) -> np.ndarray:
        return self._frame["obs" if self._state_is_obs else "state"][0].flatten()

    def get_state_dict(self) -> dict[str, Any]:
        shapes = {
            "allies": (self.n_agents, len(self._sizes["agent_features"])),
            "enemies": (self.n_enemies, len(self._sizes["enemy_features"])),
        }
        if self._settings.get("state_last_action", True):
            shapes["last_action"] = (self.n_agents, self.n_actions)
        rest, parts = self._frame["state"][0].astype(np.float64), {}
        for name, (rows, columns) in shapes.items():
            parts[name], rest = (
                rest[: rows * columns].reshape(rows, columns),
                rest[rows * columns :],
            )
        return parts | {"timestep": float(rest[0])} if rest.size else parts

    def get_avail_actions(self) -> list[list[int]]:
        return self._frame["action_mask"][0].view(np.uint8).tolist()

    def get_avail_agent_actions(self, agent_id: int) -> list[int]:
        return self._frame["action_mask"][0, agent_id].view(np.uint8).tolist()

    def get_env_info(self) -> dict[str, Any]:
        info = self._ask("get_env_info")
        if self._state_is_obs:
            info["state_shape"] = self.n_agents * info["obs_shape"]
        return info

    def get_visibility_matrix(self) -> np.ndarray:
        return self._ask("get_visibility_matrix")

    @property
    def agents(self) -> dict[int, SimpleNamespace]:
        return dict(enumerate(map(_raw_unit, self._ask("get_scene")["allies"])))

    @property
    def enemies(self) -> dict[int, SimpleNamespace]:
        return dict(enumerate(map(_raw_unit, self._ask("get_scene")["enemies"])))

    def get_unit_by_id(self, a_id: int) -> SimpleNamespace:
        return self.agents[a_id]

    def get_stats(self) -> dict[str, Any]:
        return battle_stats(self)

    def render(self, mode: str) -> np.ndarray | None:
        picture = self._batch.render()[0]
        if mode == "rgb_array":
            return picture
        window = self._window = self._window or Window(None)
        if not self._dismissed and window.claim():
            self._dismissed = "close" in window.events()
            if self._dismissed:
                window.close()
            else:
                tile = Tile(0, picture, int(self._frame["episode_step"][0]), {})
                window.show([tile], self.map_name, "", False)
        return None

    def save_replay(self) -> None:
        warnings.warn(
            'no replay was saved: that needs backend="sc2". render("rgb_array") gives frames.',
            stacklevel=3,
        )

    def full_restart(self) -> None:
        self.force_restarts += 1

    def close(self) -> None:
        if self._window:
            self._window.close()
        self._batch.close()


def smac_info(columns: Mapping[str, np.ndarray], env: int) -> dict[str, Any]:
    """One env's row of a batch's `info["env"]`, as SMAC's `step` reports it."""
    info = {key: columns[key][env].item() for key in EMPTY_INFO}
    if "episode_limit" in columns and columns["episode_limit"][env]:
        info["episode_limit"] = True
    return info


def _raw_unit(unit: Mapping[str, Any]) -> SimpleNamespace:
    facts = UNITS[unit["type"]]
    return SimpleNamespace(
        pos=SimpleNamespace(x=unit["x"], y=unit["y"]),
        health=unit["health"],
        health_max=float(facts["hp"]),
        shield=unit["shield"],
        shield_max=float(facts["shield"]),
        energy=unit["energy"],
        weapon_cooldown=unit["cooldown"],
        radius=facts["radius"],
        unit_type=facts["game_type_id"],
    )
