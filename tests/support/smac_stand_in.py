"""Stand-ins for the packages `smac` and `smacv2`, with their traps, over a process that can die.

`install` writes packages that import from here. The battles are `battle`'s, so that a batch of
these can be compared with the compiled one. The "game" is a child process that only sleeps: kill
it, and the next request fails as it would with StarCraft II.
"""

import importlib
import os
import random
import subprocess
import time
from pathlib import Path

import numpy as np

from marlcore.wrappers.starcraft.compiled_game import CompiledGame

_SOURCES = {
    "pysc2/__init__.py": "",
    "pysc2/lib/__init__.py": "",
    "pysc2/lib/colors.py": (
        "import random\ndef shuffled(items): random.shuffle(items, lambda: 0.5); return items"
    ),
    "smac/__init__.py": "",
    "smac/env.py": "from tests.support.smac_stand_in import StarCraft2Env",
    "smacv2/__init__.py": "",
    "smacv2/env/__init__.py": "from tests.support.smac_stand_in import StarCraft2Env",
    "smacv2/env/starcraft2/__init__.py": "",
    "smacv2/env/starcraft2/wrapper.py": (
        "from tests.support.smac_stand_in import StarCraftCapabilityEnvWrapper"
    ),
}


def install(folder):
    for name, source in _SOURCES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source)


def launched_games():
    """Return the process ids of all games so far. A game notes its id in the folder SC2PATH."""
    return sorted(int(path.stem) for path in Path(os.environ["SC2PATH"]).glob("*.pid"))


def _take_order(name):
    """A test plants a file to make the next game that meets it misbehave, once."""
    for path in Path(os.environ["SC2PATH"]).glob(f"{name}*"):
        try:
            path.unlink()
            return True
        except FileNotFoundError:
            continue
    return False


class StarCraft2Env:
    def __init__(
        self, map_name="8m", seed=None, reward_scale_rate=20, replay_prefix="", **keywords
    ):
        self._game = CompiledGame(map_name, **keywords)
        self.map_name, self.reward_scale_rate = map_name, reward_scale_rate
        self.n_agents, self.n_enemies = self._game.n_agents, self._game.n_enemies
        self.episode_limit = self._game.episode_limit
        self.obs_timestep_number = self._game.obs_timestep_number
        self.obs_instead_of_state = self._game.obs_instead_of_state
        self.replay_prefix, self._step_mul = replay_prefix, keywords["step_mul"]
        self.max_reward = 10 * self.n_enemies + 200
        self.battles_won = self.battles_game = self.timeouts = self.force_restarts = 0
        self._episode_count = self._episode_steps = self.resets = 0
        self._seed, self._keywords, self._process = seed, keywords, None

    def __getattr__(self, name):
        if name.startswith("get_"):
            return getattr(self._game, name)
        raise AttributeError(name)

    def render(self, mode):
        # Before Python 3.11, this call gave this order.
        assert importlib.import_module("pysc2.lib.colors").shuffled([*range(5)]) == [0, 3, 1, 4, 2]
        return self._game.render(mode)

    def save_replay(self):
        """The clock stands still, so every replay is saved within the same second."""
        name = f"{self.replay_prefix or self.map_name}_2020-01-01-00-00-00.SC2Replay"
        Path(os.environ["SC2PATH"], name).write_text(str(self.game_pid))

    @property
    def game_pid(self):
        return self._process.pid

    def get_env_info(self):
        info = self._game.get_env_info() | {"episode_limit": self.episode_limit}
        if "capability_config" not in self._keywords:
            info["obs_shape"] -= self._keywords.get("obs_timestep_number", False)
        return info

    def get_stats(self):
        return {"win_rate": self.battles_won / self.battles_game}

    def seed(self):
        return self._seed

    def _launch(self):
        home = Path(os.environ["SC2PATH"])
        if not home.is_dir():
            raise OSError(f"Expected to find StarCraft II installed at {home}")
        self._process = subprocess.Popen(["sleep", "120"])
        (home / f"{self._process.pid}.pid").touch()
        if _take_order("hang"):
            time.sleep(120)
        if _take_order("no_map"):
            raise ValueError(f"Map {self.map_name} not found")
        self._game.seed(self._seed)

    def full_restart(self):
        self.close()
        self._launch()
        self.force_restarts += 1

    def reset(self, scene=None):
        self.resets += 1
        self._episode_steps = 0
        if self._episode_count == 0:
            self._launch()
        if self._process.poll() is not None or _take_order("crash_in_reset"):
            self.full_restart()  # and the units are those of the last episode, if there was one
        else:
            self._game.reset(scene and {"scene": scene})
            self._strength = sum(u.health_max + u.shield_max for u in self._game.enemies.values())
            self.max_reward += self._strength * (self._episode_count == 0)
        return self.get_obs(), self.get_state()

    def step(self, actions):
        if self._process.poll() is not None:
            self.full_restart()
            return 0, True, {}
        timeouts = self._game.timeouts
        reward, done, info = self._game.step(actions)
        self._episode_steps += 1
        cut_short = not done and self._episode_steps >= self.episode_limit
        done |= cut_short
        self.timeouts += cut_short or self._game.timeouts > timeouts
        self.battles_game += done
        self.battles_won += info["battle_won"]
        self._episode_count += done
        scale = (10 * self.n_enemies + 200 + self._strength) / self.max_reward
        return reward * scale * (self.reward_scale_rate / 20), done, info

    def close(self):
        if self._process:
            self._process.kill()
            self._process.wait()


class _Distribution:
    """Like SMACv2's, it draws from unseeded generators, some nested, and from `random`."""

    def __init__(self, depth):
        self.rng = np.random.default_rng()
        self.inner = _Distribution(depth - 1) if depth else None

    def generate(self):
        below = self.inner.generate() if self.inner else random.random()
        return (self.rng.random() + below) % 1


class StarCraftCapabilityEnvWrapper:
    def __init__(self, **kwargs):
        config = kwargs["capability_config"]
        config["team_gen"]["env_key"] = "team_gen"
        self._types = config["team_gen"]["unit_types"][:2]
        self.env_key_to_distribution_map = {"team_gen": _Distribution(0), "start": _Distribution(2)}
        self.env = StarCraft2Env(**kwargs)

    def __getattr__(self, name):
        return getattr(self.env, name)

    def reset(self):
        """It returns nothing, like SMACv2's after a retry."""
        teams, starts = self.env_key_to_distribution_map.values()

        def team(count, x):
            names = sorted(self._types[teams.generate() < 0.5] for _ in range(count))
            return [{"type": name, "x": x, "y": 1 + 30 * starts.generate()} for name in names]

        self.env.reset(
            {"allies": team(self.env.n_agents, 8), "enemies": team(self.env.n_enemies, 24)}
        )
