"""JaxMARL's SMAX as a batched simulator, run by the Python that `$JAXMARL_PYTHON` names.

For `rules="0.1"`, `$JAXMARL_01` names a folder that holds that release:
`pip install --no-deps --target FOLDER jaxmarl==0.1.0`. Each case compiles for 20 seconds or more,
unless `$JAX_COMPILATION_CACHE_DIR` has it.
"""

import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Discrete

MAPS = (
    "3m", "2s3z", "25m", "3s5z", "8m", "5m_vs_6m", "10m_vs_11m", "27m_vs_30m", "3s5z_vs_3s6z",
    "3s_vs_5z", "6h_vs_8z", "smacv2_5_units", "smacv2_10_units", "smacv2_20_units",
)  # fmt: skip
_DRAWN = {"smacv2_position_generation": True, "smacv2_unit_type_generation": True}
_CONES = {"observation_type": "conic", "action_type": "continuous"}
#: Between them, these change every keyword.
CASES = {
    **{name: {"map_name": name} for name in MAPS},
    "self-play": {
        "map_name": "3s_vs_5z",
        "enemy": "agents",
        "use_self_play_reward": True,
        "won_battle_bonus": 2.5,
        "see_enemy_actions": False,
    },
    "conic and continuous": {"map_name": "2s3z", **_CONES},
    "both sides conic and continuous": {
        "num_allies": 4, "num_enemies": 3, "enemy": "agents", **_DRAWN, **_CONES,
    },
    "peaceful": {"map_name": "3m", "enemy_shoots": False, "walls_cause_death": False},
    "own units": {
        "num_allies": 3, "num_enemies": 4, "map_width": 24, "map_height": 18, "max_steps": 9,
        "world_steps_per_env_step": 11, "time_per_step": 0.1, "attack_mode": "random", **_DRAWN,
        "unit_type_names": ["scout", "tank", "sniper"],
        "unit_type_velocities": [3.5, 1.25, 2.0],
        "unit_type_attacks": [3.3, 14.0, 21.0],
        "unit_type_attack_ranges": [3.0, 4.5, 8.0],
        "unit_type_sight_ranges": [11.0, 6.0, 7.0],
        "unit_type_radiuses": [0.3, 1.1, 0.5],
        "unit_type_health": [50.0, 140.0, 30.0],
        "unit_type_weapon_cooldowns": [0.2, 1.0, 1.5],
    },
    "0.1 2s3z": {"map_name": "2s3z", "rules": "0.1"},
    "0.1 smacv2_5_units": {"map_name": "smacv2_5_units", "rules": "0.1"},
    "0.1 both sides conic": {
        "map_name": "3s_vs_5z", "rules": "0.1", "enemy": "agents", "observation_type": "conic",
    },
}  # fmt: skip
_STOP = {"discrete": 4, "continuous": (1, 1, 0, 0)}


def missing(settings):
    """The variable that must be set before the original can play these settings, if any."""
    needed = ["JAXMARL_PYTHON", *["JAXMARL_01"] * (settings.get("rules") == "0.1")]
    return next((name for name in needed if not os.environ.get(name)), None)


class Original:
    """The original with the keywords of `marlcore.make`, for `marlcore.from_batched`.

    Attributes:
        frame: Its present state and views, as `jaxmarl_server.py` describes them.
    """

    num_envs = 64  # Another count would need another compilation.

    def __init__(self, **settings):
        if variable := missing(settings):
            raise RuntimeError(f"set {variable}; see {__file__}")
        path = os.environ["JAXMARL_01"] if settings.get("rules") == "0.1" else ""
        self._process = subprocess.Popen(
            [os.environ["JAXMARL_PYTHON"], "-P", Path(__file__).with_name("jaxmarl_server.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": path},
        )
        pickle.dump(settings, self._process.stdin)
        self._rng = np.random.default_rng(0)
        self._stop = _STOP[settings.get("action_type", "discrete")]
        self.frame = self._ask("reset")
        _, count, actions = self.frame["masks"].shape
        self.masks = self._stop == _STOP["discrete"]
        self.single_action_space = Discrete(actions) if self.masks else Box(0, 1, (4,))
        self.single_observation_space = Box(-np.inf, np.inf, self.frame["obs"].shape[2:])
        self.state_space = Box(-np.inf, np.inf, self.frame["state"].shape[1:])
        units = self.frame["health"].shape[1]
        self._allies = int((self.frame["state"][0, -2 * units : -units] == 0).sum())
        self.agents = [f"ally_{i}" for i in range(self._allies)]
        self.agents += [f"enemy_{i}" for i in range(count - self._allies)]

    def _ask(self, name, *arguments):
        seeds = self._rng.integers(2**31, size=self.num_envs)
        pickle.dump((name, (seeds, *arguments)), self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def _info(self):
        alive = self.frame["health"] > 0
        won = alive[:, : self._allies].any(1) & ~alive[:, self._allies :].any(1)
        info = {"alive": alive[:, : len(self.agents)], "state": self.frame["state"]}
        if self.masks:
            info["action_mask"] = self.frame["masks"] != 0
        return info | {"battle_won": won}

    def reset(self, mask, seeds=None):
        """One stream serves all envs, so the seeds only start it anew."""
        if given := [seed for seed in seeds or () if seed is not None]:
            self._rng = np.random.default_rng(given)
        self.frame = {
            key: np.where(mask.reshape(-1, *[1] * (new.ndim - 1)), new, self.frame[key])
            for key, new in self._ask("reset").items()
        }
        return self.frame["obs"], self._info()

    def step(self, actions):
        """The dead are told to stop, which is all that the original's masks allow them."""
        actions = np.array(actions, np.int32 if self.masks else np.float32)
        actions[~self._info()["alive"]] = self._stop
        before = {k: v for k, v in self.frame.items() if k not in ("reward", "done", "draws")}
        self.frame = self._ask("step", before, actions)
        alive = self.frame["health"] > 0
        decided = ~alive[:, : self._allies].any(1) | ~alive[:, self._allies :].any(1)
        flags = decided, self.frame["done"] & ~decided
        return self.frame["obs"], self.frame["reward"], *flags, self._info()

    def close(self):
        self._process.communicate()
