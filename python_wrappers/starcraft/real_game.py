"""The real game, through oxwhirl's `smac` or `smacv2`, with their known traps closed."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import importlib.util
import inspect
import os
import random
import subprocess
from collections.abc import Iterator, Mapping
from types import MappingProxyType, ModuleType
from typing import Any

import numpy as np

import marlcore
from marlcore.games.battle.catalog import MAP_NAMES, RANDOM_MAPS, REAL_TICKS_PER_SECOND
from marlcore.games.battle.scenarios import capability_config
from marlcore.toolkit import require_choice, require_count

#: The info of a battle in which nothing has happened.
EMPTY_INFO = MappingProxyType({"battle_won": False, "dead_allies": 0, "dead_enemies": 0})

_PACKAGES = {1: "smac", 2: "smacv2"}
_RESET_ATTEMPTS = 4
_DEFAULT_TIMEOUT = 300.0
_GAME_HELP = (
    "Install StarCraft II (Linux: https://github.com/Blizzard/s2client-proto#downloads; macOS: "
    "Battle.net), set SC2PATH if it is not in ~/StarCraftII, and put the SMAC_Maps folder from "
    "https://github.com/oxwhirl/{package} in its Maps folder."
)
_NO_GAME_NEEDED = 'marlcore.make("battle") and backend="compiled" need no game.'


def vectorize_smac(
    map_name: str, num_envs: int, version: int = 1, **kwargs: Any
) -> marlcore.VectorEnv:
    """Run copies of the real StarCraft II in worker processes, with the same batch as `battle`.

    Args:
        map_name: One of the package's maps.
        num_envs: How many games to run. They launch at the first `reset`.
        version: 1 for the package `smac`, 2 for `smacv2`.
        **kwargs: Keywords of `marlcore.vectorize`, where `num_workers` defaults to one for each
            game and `timeout` to 300 seconds; `n_units` and `n_enemies`, as in `battle`; and
            keywords of the package's own env.
    """
    num_envs = require_count("num_envs", num_envs)
    _import_package(map_name, version)  # here, so that its errors arrive as they are
    own = inspect.signature(marlcore.vectorize).parameters
    options = {key: kwargs.pop(key) for key in list(kwargs) if key in own}
    if in_workers := options.setdefault("num_workers", num_envs) != 0:
        options.setdefault("timeout", _DEFAULT_TIMEOUT)
    if options.get("max_episode_steps") is not None:
        kwargs["episode_limit"] = options["max_episode_steps"]
    factory = functools.partial(
        _guarded_game if in_workers else RealGame, map_name, version, **kwargs
    )
    return marlcore.vectorize(factory, num_envs, **{"protocol": "smac", **options})


def _guarded_game(*arguments: Any, **keywords: Any) -> RealGame:
    _guard_worker()
    return RealGame(*arguments, **keywords)


@functools.cache
def _guard_worker() -> subprocess.Popen[bytes]:
    """End the worker's process group, which holds its games, the moment that the worker dies."""
    watched, _held_until_exit = os.pipe()
    command = ["/bin/sh", "-c", "read _; kill -s KILL 0"]
    guard = subprocess.Popen(command, stdin=watched)
    os.close(watched)
    return guard


def _import_package(map_name: str, version: int) -> ModuleType:
    """Return `smac.env` or `smacv2.env`, once it is known to have the map."""
    package = _PACKAGES[require_choice("SMAC version", version, _PACKAGES)]
    known = dict.fromkeys(MAP_NAMES)
    if map_name not in MAP_NAMES:  # people add maps of their own to the package's list
        with contextlib.suppress(ImportError):
            maps = importlib.import_module(f"{package}.env.starcraft2.maps.smac_maps")
            known |= maps.map_param_registry
    if require_choice("map", map_name, known) in RANDOM_MAPS and version == 1:
        raise ValueError(f"{map_name} is a map of SMACv2: pass version=2")
    try:
        return importlib.import_module(f"{package}.env")
    except ImportError as error:
        install = f"pip install git+https://github.com/oxwhirl/{package}.git"
        cause = f"it cannot be imported ({error})"
        if package == "smac" and _is_other_smac():
            cause = "the installed `smac` is PyPI's, an unrelated optimiser"
            install = f"pip uninstall smac && {install}"
        raise ImportError(
            f"the real game needs oxwhirl's {package}, but {cause}. Run: {install}\n"
            f"{_GAME_HELP.format(package=package)} {_NO_GAME_NEEDED}"
        ) from error


def _is_other_smac() -> bool:
    try:
        return bool(importlib.util.find_spec("smac")) and not importlib.util.find_spec("smac.env")
    except ImportError:  # oxwhirl's top-level module imports nothing, so this is not it
        return True
    except ValueError:  # a module made in memory
        return False


class RealGame:
    """The package's env, which answers whatever is not defined here."""

    noop_action = 1

    def __init__(
        self,
        map_name: str,
        version: int,
        *,
        episode_limit: int | None = None,
        render_mode: str | None = None,
        **kwargs: Any,
    ) -> None:
        module = _import_package(map_name, version)
        self.render_mode = render_mode
        self.metadata = {"render_fps": REAL_TICKS_PER_SECOND / (kwargs.get("step_mul") or 8)}
        self.reset_info = dict(EMPTY_INFO)
        if kwargs.get("continuing_episode"):
            self.reset_info["episode_limit"] = False
        self._package = _PACKAGES[version]
        if map_name in RANDOM_MAPS:
            if kwargs.get("capability_config") is None:
                kwargs = {"use_unit_ranges": True, "obs_own_pos": True, **kwargs}
            draw = [kwargs.pop(key, None) for key in ("n_units", "n_enemies", "capability_config")]
            kwargs["capability_config"] = capability_config(map_name, *draw)
        if version == 2 and kwargs.get("capability_config"):
            wrapper = importlib.import_module("smacv2.env.starcraft2.wrapper")
            # A copy, because the wrapper writes into its config.
            self._env = wrapper.StarCraftCapabilityEnvWrapper(
                map_name=map_name, **copy.deepcopy(kwargs)
            )
        else:
            self._env = module.StarCraft2Env(map_name=map_name, **kwargs)
        self._inner = vars(self._env).get("env", self._env)  # the wrapper forwards only reads
        if episode_limit is not None:
            self._inner.episode_limit = episode_limit
        # SMAC's observation is then one longer than it says.
        self._unreported = int(version == 1 and bool(kwargs.get("obs_timestep_number")))
        self._state_is_obs = bool(kwargs.get("obs_instead_of_state"))
        self._launched = False
        self._generator = np.random.default_rng()
        if kwargs.get("seed") is not None:
            self.seed(kwargs["seed"])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        inner = vars(self).get("_inner")
        if not name.startswith("_") and hasattr(inner, name):
            setattr(inner, name, value)
        else:
            super().__setattr__(name, value)

    def seed(self, seed: int | None = None) -> int | None:
        """Seed SMACv2's generators now, and the game at its next launch."""
        if seed is not None:
            self._inner._seed = int(seed) % 2**32
            self._generator = np.random.default_rng(seed)
            _reseed(vars(self._env).get("env_key_to_distribution_map", {}), self._generator)
        return self._inner._seed

    def reset(self) -> tuple[list[np.ndarray], np.ndarray]:
        for _ in range(_RESET_ATTEMPTS):
            restarts = self._restarts()
            with _seeded_random_module(self._generator):
                self._env.reset() if self._launched else self._launch()
            # After a crash inside reset, SMAC relaunches but keeps the last episode's units.
            if self._restarts() == restarts:
                return self._env.get_obs(), self._env.get_state()
        raise RuntimeError(f"StarCraft II crashed in {_RESET_ATTEMPTS} resets in a row")

    def _restarts(self) -> int:
        return getattr(self._inner, "force_restarts", 0)

    def _launch(self) -> None:
        """The first reset, which also adds the enemy's strength to max_reward: whole, or undone."""
        restarts, max_reward = self._restarts(), getattr(self._inner, "max_reward", None)
        try:
            self._env.reset()
            self._launched = self._restarts() == restarts
        except Exception as error:
            if self._restarts() == restarts:  # else it started, crashed and has no units to show
                raise RuntimeError(
                    f"StarCraft II did not start ({type(error).__name__}: {error}). "
                    f"{_GAME_HELP.format(package=self._package)} {_NO_GAME_NEEDED}"
                ) from error
        finally:
            if self._launched:
                self._inner._episode_count = 1  # while it is 0, each reset starts another game
            else:
                self._env.close()
                self._inner.max_reward = max_reward

    def render(self, mode: str = "rgb_array") -> np.ndarray | None:
        return self._env.render(mode)

    def get_stats(self) -> dict[str, Any]:
        return battle_stats(self._inner)

    def get_obs_size(self) -> int:
        return self.get_env_info()["obs_shape"]

    def get_state_size(self) -> int:
        return self.get_env_info()["state_shape"]

    def get_env_info(self) -> dict[str, Any]:
        info = dict(self._env.get_env_info())
        info["obs_shape"] += self._unreported
        info["state_shape"] += self._unreported * self._state_is_obs * info["n_agents"]
        return info


def battle_stats(env: Any) -> dict[str, Any]:
    """SMAC's `get_stats` from an env's counters. SMAC's own raises until a battle has ended."""
    return {
        "battles_won": env.battles_won,
        "battles_game": env.battles_game,
        "battles_draw": env.timeouts,
        "win_rate": env.battles_won / max(env.battles_game, 1),
        "timeouts": env.timeouts,
        "restarts": env.force_restarts,
    }


def _reseed(distributions: Mapping[str, Any], source: np.random.Generator) -> None:
    """Replace each generator that SMACv2's distributions hold, at any depth."""
    for distribution in distributions.values():
        fields = vars(distribution)
        for name, value in fields.items():
            if isinstance(value, np.random.Generator):
                fields[name] = source.spawn(1)[0]
        nested = {name: value for name, value in fields.items() if hasattr(value, "generate")}
        _reseed(nested, source)


@contextlib.contextmanager
def _seeded_random_module(source: np.random.Generator) -> Iterator[None]:
    """SMACv2 also shuffles its teams with `random`, whose state the whole process shares."""
    state = random.getstate()
    random.seed(source.bytes(16))
    try:
        yield
    finally:
        random.setstate(state)
