"""One env of `battle` behind the methods and attributes of SMAC's own env."""

from __future__ import annotations

import secrets
import warnings
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

import marlcore
from marlcore.games.battle import Battle
from marlcore.games.battle.catalog import MAPS, RANDOM_MAPS, UNITS
from marlcore.validation import require_count, unknown_name
from marlcore.wrappers.rendering.tiles import Tile
from marlcore.wrappers.rendering.window import Window
from marlcore.wrappers.starcraft.features import Features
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
# SMAC's map_type follows from the types of the allies, in alphabetical order.
_MAP_TYPES = {
    ("marine",): "marines",
    ("stalker",): "stalkers",
    ("zealot",): "zealots",
    ("hydralisk",): "hydralisks",
    ("colossus",): "colossus",
    ("stalker", "zealot"): "stalkers_and_zealots",
    ("colossus", "stalker", "zealot"): "colossi_stalkers_zealots",
    ("marauder", "marine", "medivac"): "MMM",
    ("baneling", "zergling"): "bane",
}
_COUNTERS = ("battles_won", "battles_game", "timeouts", "force_restarts")


def battle_settings(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of `battle` that are among the keywords of SMAC or SMACv2."""
    for name, off in _ABSENT.items():
        if keywords.get(name, off) != off:
            raise ValueError(f'{name}={keywords[name]!r} needs backend="sc2"; the default is {off}')
    dropped = _PROCESS_KEYWORDS | set(_ABSENT)
    settings = {key: value for key, value in keywords.items() if key not in dropped}
    if settings.get("capability_config") == {}:  # SMACv2's default
        del settings["capability_config"]
    if settings.get("step_mul") is None:  # the map's own, which is 8 on all of them
        settings.pop("step_mul", None)
    if "lineup" in settings:
        del settings["map_name"]
    return settings


def _with_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the value that each setting has in effect, as SMAC's attributes show it."""
    settings = {name: setting.default for name, setting in Battle.settings.items()}
    settings |= given
    is_random = settings["map_name"] in RANDOM_MAPS
    settings |= _ABSENT if is_random else {}
    shipped = is_random and settings["capability_config"] is None
    for name in ("use_unit_ranges", "obs_own_pos"):
        settings[name] = shipped if settings[name] is None else settings[name]
    settings["obs_own_health"] |= settings["obs_all_health"]
    return {name: v.item() if isinstance(v, np.generic) else v for name, v in settings.items()}


def _allied_types(settings: Mapping[str, Any]) -> tuple[str, ...]:
    if settings["lineup"]:
        return tuple(sorted(name for name, n in settings["lineup"]["allies"].items() if n))
    name = settings["map_name"] or "8m"
    return RANDOM_MAPS.get(name) or tuple(sorted({group[0] for group in MAPS[name]["allies"]}))


class CompiledGame(Features):
    """Plays one `battle`. Its settings can be read as attributes, and changed only by `assign`."""

    map_x = map_y = 32

    def __init__(self, map_name: str, seed: int | None = None, **keywords: Any) -> None:
        self._given = battle_settings({"map_name": map_name, **keywords})
        self._batch = self._make_batch()
        self._next_batch: marlcore.VectorEnv | None = None  # takes over at the next reset
        sizes, settings = self._ask("get_env_info"), _with_defaults(self._given)
        n_enemies = len(self._ask("get_visibility_matrix")[0]) - sizes["n_agents"]
        is_random = settings["map_name"] in RANDOM_MAPS
        super().__init__(sizes, n_enemies, settings, version=2 if is_random else 1)
        self.map_name, self.episode_limit = map_name, sizes["episode_limit"]
        allies = _allied_types(settings)
        self.map_type = _MAP_TYPES.get(allies, "custom")
        if is_random:
            self.map_type = map_name.removeprefix("10gen_") + "_gen"
        for name, facts in UNITS.items():
            setattr(self, f"{name}_id", facts["game_type_id"] if name in allies else 0)
        self.battles_won = self.battles_game = self.timeouts = self.force_restarts = 0
        self._seed = seed
        # SMACv2's seed does not decide its scenarios, and trainers give all their envs the same.
        self._unused_seed = None if is_random else seed
        self._later_seeds = np.random.SeedSequence(0)
        self._latest: dict[str, Any] | None = None
        self._window: Window | None = None
        self._dismissed = False  # the user has closed the window

    def _make_batch(self, **changes: Any) -> marlcore.VectorEnv:
        # get_state joins the observations, so that get_state_dict still has the usual state.
        settings = {**self._given, "obs_instead_of_state": False, **changes}
        return marlcore.make(
            "battle", autoreset="disabled", illegal="pass", render_mode="rgb_array", **settings
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._settings:
            return self._settings[name]
        known = [one for one in (*dir(self), *self._settings) if not one.startswith("_")]
        raise AttributeError(
            f'backend="compiled" has no {name!r}; backend="sc2" has every attribute of SMAC\'s. '
            + unknown_name("attribute", name, known)
        )

    def has(self, name: str) -> bool:
        """Tell whether an attribute exists, without computing it."""
        return name in dir(self) or name in self._settings

    def assign(self, name: str, value: Any) -> None:
        """Do a user's assignment to an attribute, or raise if it could have no effect."""
        if name in _COUNTERS:
            setattr(self, name, value)
        elif np.array_equal(value, getattr(self, name)):
            return
        elif name == "episode_limit":
            self._change_limit(require_count(name, value))
        else:
            advice = f": pass {name}= to the constructor" if name in self._settings else ""
            raise AttributeError(f'backend="compiled" cannot change {name}{advice}')

    def _change_limit(self, limit: int) -> None:
        if self._latest is not None and not self._latest["done"][0]:
            raise AttributeError(
                "episode_limit cannot change during a battle: assign it before reset()"
            )
        unused, self._next_batch = self._next_batch, self._make_batch(max_episode_steps=limit)
        self.episode_limit = limit
        if unused is not None:
            unused.close()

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
        seed, old = self._unused_seed, self._batch
        batch = old if self._next_batch is None else self._next_batch
        if seed is None and self._latest is None:
            seed = secrets.randbits(64)  # drawn this late so that copies forked from one env differ
        if seed is not None:
            self._later_seeds = np.random.SeedSequence(require_count("seed", seed, low=0))
        elif batch is not old:
            seed = int(self._later_seeds.spawn(1)[0].generate_state(1)[0])
        obs, info = batch.reset(seed=None if seed is None else [seed], options=options)
        if batch is not old:
            self._batch, self._next_batch = batch, None
            old.close()
        self._latest, self._unused_seed = {**info, "obs": obs}, None
        return self.get_obs(), self.get_state()

    def step(self, actions: Any) -> tuple[float, bool, dict[str, Any]]:
        if self._frame["done"][0]:
            raise RuntimeError("the battle is over: call reset()")
        given = [int(action) for action in actions]
        if len(given) != self.n_agents:
            raise ValueError(f"step() takes {self.n_agents} actions, not {len(given)}")
        if self.heuristic_ai:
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
        return self._frame["obs" if self.obs_instead_of_state else "state"][0].flatten()

    def get_state_dict(self) -> dict[str, Any]:
        shapes = {
            "allies": (self.n_agents, self.get_ally_num_attributes()),
            "enemies": (self.n_enemies, self.get_enemy_num_attributes()),
        }
        if self.state_last_action:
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
        info = self._ask("get_env_info") | {"episode_limit": self.episode_limit}
        if self._version == 2:
            info["cap_shape"] = self.get_cap_size()
        if self.obs_instead_of_state:
            info["state_shape"] = self.n_agents * info["obs_shape"]
        return info

    def get_visibility_matrix(self) -> np.ndarray:
        return self._ask("get_visibility_matrix")

    def _units(self, side: str) -> list[dict[str, Any]]:
        """Return the "allies" or the "enemies" of the scene. There are none before a reset."""
        return [] if self._latest is None else self._ask("get_scene")[side]

    @property
    def agents(self) -> dict[int, SimpleNamespace]:
        return dict(enumerate(map(_raw_unit, self._units("allies"))))

    @property
    def enemies(self) -> dict[int, SimpleNamespace]:
        return dict(enumerate(map(_raw_unit, self._units("enemies"))))

    @property
    def death_tracker_ally(self) -> np.ndarray:
        return self._deaths("allies", self.n_agents)

    @property
    def death_tracker_enemy(self) -> np.ndarray:
        return self._deaths("enemies", self.n_enemies)

    def _deaths(self, side: str, count: int) -> np.ndarray:
        return np.array([unit["health"] == 0 for unit in self._units(side)] or [0] * count, float)

    @property
    def last_action(self) -> np.ndarray:
        actions = None if self._latest is None else self._ask("get_scene")["last_actions"]
        if actions is None:
            return np.zeros((self.n_agents, self.n_actions))
        return np.eye(self.n_actions)[actions]

    def _ally(self, agent_id: int) -> dict[str, Any]:
        if self._latest is None:
            raise RuntimeError("call reset() first")
        return self._units("allies")[agent_id]

    def get_unit_by_id(self, a_id: int) -> SimpleNamespace:
        return _raw_unit(self._ally(a_id))

    def get_unit_types(self) -> list[int] | None:
        if self._latest is None:
            warnings.warn("there are no units yet: call reset() first", stacklevel=3)
            return None
        return [unit.unit_type for unit in (*self.agents.values(), *self.enemies.values())]

    def get_capabilities_agent(self, agent_id: int) -> np.ndarray:
        """Return the one-hot of the agent's type, which stays set after its death."""
        bits = _allied_types(self._settings)
        if self._settings["lineup"]:  # its bits cover the types of both sides
            bits = tuple(
                sorted({u["type"] for u in self._units("allies") + self._units("enemies")})
            )
        unit_type = self._ally(agent_id)["type"]
        return np.array([name == unit_type for name in bits[: self.unit_type_bits]], np.float32)

    def get_capabilities(self) -> np.ndarray:
        return np.concatenate([self.get_capabilities_agent(i) for i in range(self.n_agents)])

    def unit_sight_range(self, agent_id: int) -> float:
        return UNITS[self._ally(agent_id)["type"]]["game_sight"] if self.use_unit_ranges else 9

    def unit_shoot_range(self, agent_id: int) -> float:
        if not self.use_unit_ranges:
            return 6
        name = self._ally(agent_id)["type"]
        return max(7 if name == "colossus" else UNITS[name]["range"], self.min_attack_range)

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
        if self._next_batch is not None:
            self._next_batch.close()
        self._batch.close()


def smac_info(columns: Mapping[str, np.ndarray], env: int) -> dict[str, Any]:
    """Return one env's row of a batch's `info["env"]`, as SMAC's `step` reports it."""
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
