"""`StarCraft2Env`: SMAC's single-env interface, over either backend."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from marlcore.games.battle.catalog import RANDOM_MAPS
from marlcore.validation import require_choice, require_count
from marlcore.wrappers.starcraft.compiled_game import CompiledGame
from marlcore.wrappers.starcraft.real_game import RealGame
from marlcore.wrappers.starcraft.repeatable import claim_seed

BACKENDS = ("compiled", "sc2")
# SMAC's parameters after map_name, in its order.
_POSITIONAL = (
    *("step_mul", "move_amount", "difficulty", "game_version", "seed", "continuing_episode"),
    *("obs_all_health", "obs_own_health", "obs_last_action", "obs_pathing_grid"),
    *("obs_terrain_height", "obs_instead_of_state", "obs_timestep_number", "state_last_action"),
    *("state_timestep_number", "reward_sparse", "reward_only_positive", "reward_death_value"),
    *("reward_win", "reward_defeat", "reward_negative_scale", "reward_scale", "reward_scale_rate"),
    *("replay_dir", "replay_prefix", "window_size_x", "window_size_y", "heuristic_ai"),
    *("heuristic_rest", "debug"),
)


def smac_version(map_name: str, keywords: Mapping[str, Any]) -> int:
    return 2 if map_name in RANDOM_MAPS or keywords.get("capability_config") else 1


class MultiAgentEnv:
    """The base class that PyMARL imports beside `StarCraft2Env`, and derives its own envs from."""

    def get_env_info(self: Any) -> dict[str, Any]:
        """Gather the sizes from the subclass's methods and attributes."""
        return {
            "state_shape": self.get_state_size(),
            "obs_shape": self.get_obs_size(),
            "n_actions": self.get_total_actions(),
            "n_agents": self.n_agents,
            "episode_limit": self.episode_limit,
        }


class StarCraft2Env(MultiAgentEnv):
    """A drop-in for `smac.env.StarCraft2Env`, and for SMACv2's wrapper on the 10gen maps.

    Args:
        map_name: The map. The other arguments of SMAC and SMACv2 follow, by position or name.
        backend: "compiled" plays `battle` and needs no game. "sc2" plays the real game through
            the package `smac` or `smacv2`, whose other attributes are then available too.
        repeatable: As in SMACv2, `seed=` does not decide the scenarios of a 10gen map. With this
            it does: the envs of one program still differ, and each run of it draws the same.
    """

    def __init__(
        self,
        map_name: str = "8m",
        *args: Any,
        backend: str = "compiled",
        repeatable: bool = False,
        **kwargs: Any,
    ) -> None:
        if len(args) > len(_POSITIONAL):
            raise TypeError(
                f"StarCraft2Env takes at most {len(_POSITIONAL) + 1} arguments by position"
            )
        kwargs = dict(**dict(zip(_POSITIONAL, args, strict=False)), **kwargs)
        self.backend = require_choice("backend", backend, BACKENDS)
        self._shared_seed: int | None = (
            None  # each env derives its own from this at its first reset
        )
        if require_choice("value of repeatable", repeatable, (False, True)):
            if kwargs.get("seed") is None:
                raise ValueError("repeatable=True needs a seed")
            if smac_version(map_name, kwargs) == 2:
                self._shared_seed = require_count("seed", kwargs["seed"], low=0)
        self._game: Any
        if backend == "compiled":
            self._game = CompiledGame(map_name, **kwargs)
        else:
            self._game = RealGame(map_name, smac_version(map_name, kwargs), **kwargs)

    def __getattr__(self, name: str) -> Any:
        """The game answers for SMAC's attributes, such as `n_agents`, and its rarer methods."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._game, name)

    def __setattr__(self, name: str, value: Any) -> None:
        """An assignment to one of the game's attributes takes effect or raises."""
        game = vars(self).get("_game")
        if game is None or name.startswith("_") or hasattr(type(self), name):
            super().__setattr__(name, value)
        elif name == "backend" and value != self.backend:
            raise AttributeError("backend cannot change: pass backend= to the constructor")
        elif isinstance(game, CompiledGame) and game.has(name):
            game.assign(name, value)
        elif isinstance(game, RealGame) and hasattr(game, name):
            setattr(game, name, value)
        else:
            super().__setattr__(name, value)

    def reset(self, *, scene: Any = None) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the observations and the state. The compiled backend can start from a `scene`."""
        if self._shared_seed is not None:
            self.seed(claim_seed(self._shared_seed))
        if scene is None:
            return self._game.reset()
        if self.backend != "compiled":
            raise ValueError('only backend="compiled" can start from a scene')
        return self._game.reset({"scene": scene})

    def step(self, actions: Any) -> tuple[float, bool, dict[str, Any]]:
        """Return the team's reward, whether the episode is over, and the info."""
        return self._game.step(actions)

    def seed(self, seed: int | None = None) -> int | None:
        """Return the seed. Given one, use it from the next reset on, for the scenarios too."""
        if seed is not None:
            self._shared_seed = None
        return self._game.seed(seed)

    def get_obs(self) -> list[np.ndarray]:
        return self._game.get_obs()

    def get_obs_agent(self, agent_id: int) -> np.ndarray:
        return self._game.get_obs_agent(agent_id)

    def get_state(self) -> np.ndarray:
        return self._game.get_state()

    def get_state_dict(self) -> dict[str, Any]:
        return self._game.get_state_dict()

    def get_avail_actions(self) -> list[list[int]]:
        return self._game.get_avail_actions()

    def get_avail_agent_actions(self, agent_id: int) -> list[int]:
        return self._game.get_avail_agent_actions(agent_id)

    def get_visibility_matrix(self) -> np.ndarray:
        return self._game.get_visibility_matrix()

    def get_unit_by_id(self, a_id: int) -> Any:
        return self._game.get_unit_by_id(a_id)

    def get_unit_types(self) -> list[int] | None:
        return self._game.get_unit_types()

    def get_obs_move_feats_size(self) -> int:
        return self._game.get_obs_move_feats_size()

    def get_obs_enemy_feats_size(self) -> tuple[int, int]:
        return self._game.get_obs_enemy_feats_size()

    def get_obs_ally_feats_size(self) -> tuple[int, int]:
        return self._game.get_obs_ally_feats_size()

    def get_obs_own_feats_size(self) -> int:
        return self._game.get_obs_own_feats_size()

    def get_env_info(self) -> dict[str, Any]:
        return self._game.get_env_info()

    def get_obs_size(self) -> int:
        return self._game.get_env_info()["obs_shape"]

    def get_state_size(self) -> int:
        return self._game.get_env_info()["state_shape"]

    def get_total_actions(self) -> int:
        return self._game.get_env_info()["n_actions"]

    def get_stats(self) -> dict[str, Any]:
        return self._game.get_stats()

    def render(self, mode: str = "human") -> np.ndarray | None:
        return self._game.render(require_choice("render mode", mode, ("human", "rgb_array")))

    def save_replay(self) -> None:
        self._game.save_replay()

    def full_restart(self) -> None:
        self._game.full_restart()

    def close(self) -> None:
        self._game.close()


class StarCraftCapabilityEnvWrapper(StarCraft2Env):
    """`StarCraft2Env` under the name that SMACv2's users import."""
