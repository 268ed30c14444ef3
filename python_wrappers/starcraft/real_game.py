"""The real game, through oxwhirl's `smac` or `smacv2`, with their known traps closed."""

from __future__ import annotations

import contextlib
import copy
import importlib
import importlib.util
import random
import secrets
from collections.abc import Iterator, Mapping
from types import MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from marlcore.games.battle.catalog import MAP_NAMES, RANDOM_MAPS, REAL_TICKS_PER_SECOND
from marlcore.games.battle.scenarios import capability_config
from marlcore.validation import require_choice

#: The info of a battle in which nothing has happened.
EMPTY_INFO = MappingProxyType({"battle_won": False, "dead_allies": 0, "dead_enemies": 0})

_PACKAGES = {1: "smac", 2: "smacv2"}
_RESET_ATTEMPTS = 4
_MAPS_STEP_MUL = 8
#: The packages keep these keywords under private names.
_PRIVATE_NAMES = {"step_mul": "_step_mul", "move_amount": "_move_amount"}
_GAME_HELP = (
    "Install StarCraft II (Linux: https://github.com/Blizzard/s2client-proto#downloads; macOS: "
    "Battle.net), set SC2PATH if it is not in ~/StarCraftII, and put the SMAC_Maps folder from "
    "https://github.com/oxwhirl/{package} in its Maps folder."
)
_NO_GAME_NEEDED = 'marlcore.make("battle") and backend="compiled" need no game.'


def import_package(map_name: str, version: int) -> ModuleType:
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
    """One game through the package's env, which answers whatever is not defined here."""

    noop_action = 1
    _replay_label = ""

    def __init__(
        self,
        map_name: str,
        version: int,
        *,
        episode_limit: int | None = None,
        render_mode: str | None = None,
        **kwargs: Any,
    ) -> None:
        module = import_package(map_name, version)
        self.render_mode = render_mode
        if kwargs.get("step_mul") is None:  # the packages document this default, but omit it
            kwargs["step_mul"] = _MAPS_STEP_MUL
        self.metadata = {"render_fps": REAL_TICKS_PER_SECOND / kwargs["step_mul"]}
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
        self._version = version
        self._launched = False
        self._generator: np.random.Generator | None = None
        if kwargs.get("seed") is not None:  # as in SMACv2, it reaches the game alone
            self._inner._seed = int(kwargs["seed"]) % 2**32

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        # The inner env answers first: SMACv2's wrapper hides its get_cap_size behind a stub.
        theirs = _PRIVATE_NAMES.get(name, name)
        return getattr(self._inner if hasattr(self._inner, theirs) else self._env, theirs)

    def __setattr__(self, name: str, value: Any) -> None:
        inner = vars(self).get("_inner")
        if not name.startswith("_") and hasattr(inner, theirs := _PRIVATE_NAMES.get(name, name)):
            setattr(inner, theirs, value)
        else:
            super().__setattr__(name, value)

    def seed(self, seed: int | None = None) -> int | None:
        """Seed SMACv2's generators now, and the game at its next launch."""
        if seed is not None:
            self._inner._seed = int(seed) % 2**32
            self._seed_scenarios(seed)
        return self._inner._seed

    def _seed_scenarios(self, seed: int | None) -> np.random.Generator:
        self._generator = np.random.default_rng(seed)
        _reseed(vars(self._env).get("env_key_to_distribution_map", {}), self._generator)
        return self._generator

    def reset(self) -> tuple[list[np.ndarray], np.ndarray]:
        # The entropy is drawn this late so that copies forked from one env differ.
        generator = self._generator or self._seed_scenarios(None)
        for _ in range(_RESET_ATTEMPTS):
            restarts = self._restarts()
            with _seeded_random_module(generator):
                self._env.reset() if self._launched else self._launch()
            # After a crash inside reset, SMAC relaunches but keeps the last episode's units.
            if self._restarts() == restarts:
                return self._env.get_obs(), self._env.get_state()
        raise RuntimeError(f"StarCraft II crashed in {_RESET_ATTEMPTS} resets in a row")

    def _restarts(self) -> int:
        return getattr(self._inner, "force_restarts", 0)

    def _launch(self) -> None:
        """Do the first reset. If it fails, take the enemy's strength back out of max_reward."""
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
        self._require_launched("render")
        _mend_pysc2_colors()
        renderer = getattr(self._inner, "renderer", None)
        if renderer and renderer.mode != mode:  # a renderer serves only the mode that made it
            renderer.close()
            self._inner.renderer = None
        return self._env.render(mode)

    def save_replay(self) -> None:
        """Save under a name of its own: pysc2 tells files apart only by the second."""
        self._require_launched("save_replay")
        inner, prefix = self._inner, self._inner.replay_prefix
        tag = secrets.token_hex(4)
        inner.replay_prefix = f"{prefix or inner.map_name}{self._replay_label}_{tag}"
        try:
            inner.save_replay()
        except FileExistsError:  # another game made the folder just after pysc2 had looked for it
            inner.save_replay()
        finally:
            inner.replay_prefix = prefix

    def _require_launched(self, method: str) -> None:
        if not self._launched:
            raise RuntimeError(f"{method}() needs a running game: call reset() first")

    def get_stats(self) -> dict[str, Any]:
        return battle_stats(self._inner)

    def get_obs_size(self) -> int:
        return self.get_env_info()["obs_shape"]

    def get_state_size(self) -> int:
        return self.get_env_info()["state_shape"]

    def get_env_info(self) -> dict[str, Any]:
        info = dict(self._env.get_env_info())
        if self._version == 1 and self._inner.obs_timestep_number:
            info["obs_shape"] += 1  # SMAC's observation is then one longer than it says
            info["state_shape"] += info["n_agents"] if self._inner.obs_instead_of_state else 0
        return info


def battle_stats(env: Any) -> dict[str, Any]:
    """Return SMAC's `get_stats` from an env's counters. SMAC's own raises until a battle ends."""
    return {
        "battles_won": env.battles_won,
        "battles_game": env.battles_game,
        "battles_draw": env.timeouts,
        "win_rate": env.battles_won / max(env.battles_game, 1),
        "timeouts": env.timeouts,
        "restarts": env.force_restarts,
    }


def _mend_pysc2_colors() -> None:
    """pysc2's palettes pass `random.shuffle` a second argument, which Python 3.11 removed."""

    def shuffle(items: list[Any], fraction: Any = random.random) -> None:
        for end in range(len(items), 1, -1):
            chosen = int(fraction() * end)
            items[chosen], items[end - 1] = items[end - 1], items[chosen]

    colors: Any = importlib.import_module("pysc2.lib.colors")
    if getattr(colors, "random", None) is random:  # only that module's own name is replaced
        colors.random = SimpleNamespace(**vars(random) | {"shuffle": shuffle})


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
    """Seed `random` for the block alone. SMACv2 shuffles its teams with it."""
    state = random.getstate()
    random.seed(source.bytes(16))
    try:
        yield
    finally:
        random.setstate(state)
