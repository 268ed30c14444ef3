"""Drives Gymnasium's vector envs, and EnvPool's."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from marlcore.batched.driver import Driver, Report
from marlcore.engine.actions import as_numpy
from marlcore.engine.frames import Frame, overlay
from marlcore.engine.seeding import Seeds
from marlcore.engine.vector_env import Options
from marlcore.layout.spaces import as_gymnasium
from marlcore.layout.spec import Spec
from marlcore.layout.trees import tree_get, tree_items, tree_map


class GymnasiumDriver(Driver):
    """A Gymnasium VectorEnv in any autoreset mode, whose envs have one agent each."""

    def __init__(self, sim: Any, num_envs: int, spaces: tuple[Any, Any], mode: str) -> None:
        if getattr(getattr(sim, "unwrapped", sim), "batch_size", num_envs) in range(1, num_envs):
            raise ValueError("from_batched needs a simulator whose batch_size is its num_envs")
        observations, actions = map(as_gymnasium, spaces)
        super().__init__(sim, num_envs, Spec(["agent_0"], observations, actions))
        self._mode, self.needs_prompt_reset = mode, mode == "disabled"
        self.autoreset = "next_step" if mode == "next_step" else "same_step"
        self._ended = np.zeros(num_envs, bool)
        self._last_obs: Any = None

    def reset(self, mask: np.ndarray, seeds: Seeds | None, options: Options) -> Frame:
        self._ended &= ~mask
        options = options if mask.all() else {**(options or {}), "reset_mask": mask.copy()}
        before = self._last_obs
        frame = self._frame(*self.sim.reset(seed=self._seed_for_sim(seeds), options=options))
        if not mask.all():
            pairs = zip(tree_items(before), tree_items(frame["obs"]), strict=True)
            if not all(
                np.array_equal(a[~mask], b[~mask], equal_nan=True) for (_, a), (_, b) in pairs
            ):
                raise NotImplementedError(
                    f"{type(self.sim.unwrapped).__name__} ignores reset_mask, so it cannot reset "
                    f'some envs alone. Use autoreset="{self.autoreset}", and its own time limit'
                )
        return frame

    def _seed_for_sim(self, seeds: Seeds | None) -> Any:
        """Gymnasium's own vector envs take a seed for each env. Others take one for all."""
        if seeds is None:
            return None
        plain = [None if seed is None else int(seed) for seed in seeds]
        is_loop = isinstance(self.sim.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        return plain if is_loop else next((seed for seed in plain if seed is not None), None)

    def step(self, actions: Any) -> Report:
        obs, reward, terminated, truncated, info = self.sim.step(
            tree_map(lambda a: a[:, 0], actions)
        )
        report = self.report(self._frame(obs, info), reward, terminated, truncated)
        done = (report.terminated | report.truncated)[:, 0].astype(bool)
        if self._mode == "next_step":
            report.restarted, self._ended = self._ended, done
        elif self._mode == "same_step" and done.any():
            report.restarted, report.first = done, report.frame
            report.frame = overlay(report.first, self._final_frame(report.first, info, done), done)
        return report

    def _frame(self, obs: Any, info: Mapping[Any, Any]) -> Frame:
        obs = self.read("obs", self.cohorts[0].observation_space, obs)
        self._last_obs = tree_map(lambda array: array[:, None], obs)
        live_info = {
            key: value for key, value in info.items() if key not in ("final_obs", "final_info")
        }
        return {"obs": tree_map(np.copy, self._last_obs), "env": self.own_info(live_info)}

    def _final_frame(self, live: Frame, info: Mapping[Any, Any], done: np.ndarray) -> Frame:
        if "final_obs" not in info:
            raise NotImplementedError(
                f"{type(self.sim.unwrapped).__name__} resets an env on the step that ends it, and "
                "gives no final_obs. Without the last frame a timeout cannot be bootstrapped; "
                "create it in another autoreset mode"
            )
        obs, final = tree_map(np.zeros_like, live["obs"]), info["final_obs"]
        for path, array in tree_items(obs):
            if isinstance(final, np.ndarray) and final.dtype.hasobject:
                array[done, 0] = [as_numpy(tree_get(last_obs, path)) for last_obs in final[done]]
            else:
                array[done, 0] = as_numpy(tree_get(final, path))[done]
        return {"obs": obs, "env": self.own_info(info.get("final_info", {}))}


class EnvPoolDriver(GymnasiumDriver):
    """EnvPool's Gymnasium interface, which resets on the next step and is seeded when made."""

    def __init__(self, sim: Any) -> None:
        if sim.config["batch_size"] not in (0, len(sim)):
            raise ValueError("from_batched needs an EnvPool whose batch_size is its num_envs")
        if (players := sim.config.get("max_num_players", 1)) > 1:
            raise ValueError(
                f"from_batched takes EnvPool's games of one player, and this has up to {players} "
                "players. Give marlcore.vectorize the game's PettingZoo or OpenSpiel version"
            )
        if not hasattr(sim, "observation_space"):
            raise TypeError("from_batched needs EnvPool's interface from envpool.make_gymnasium")
        spaces = [getattr(sim, f"single_{k}_space", None) for k in ("observation", "action")]
        single_spaces = spaces[0] or sim.observation_space, spaces[1] or sim.action_space
        super().__init__(sim, len(sim), single_spaces, "next_step")

    def reset(self, mask: np.ndarray, seeds: Seeds | None, options: Options) -> Frame:
        if seeds is not None or options is not None:
            warnings.warn("EnvPool takes its seed and options only in make()", stacklevel=2)
        self._ended &= ~mask
        obs, info = self.sim.reset(np.flatnonzero(mask).astype(np.int32))

        def spread(rows: Any) -> np.ndarray:
            whole = np.zeros((self.num_envs, *np.shape(rows)[1:]), np.asarray(rows).dtype)
            whole[info["env_id"]] = rows
            return whole

        return self._frame(tree_map(spread, obs), tree_map(spread, info))
