"""A batch as a BenchMARL task, which BenchMARL steps whole rather than env by env."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cloudpickle
from benchmarl.environments import TaskClass
from gymnasium.spaces import Box, Discrete
from torchrl.data import Categorical, Composite

from marlcore import VectorEnv
from marlcore.wrappers.adapters.tensordict_env import TorchRLEnv


class _Factory:
    """Takes a lambda or a closure through the plain pickle that BenchMARL saves its task with."""

    def __init__(self, open_batch: Callable[[int], VectorEnv]) -> None:
        self._open_batch = open_batch

    def __call__(self, num_envs: int) -> VectorEnv:
        return self._open_batch(num_envs)

    def __getstate__(self) -> bytes:
        try:
            return cloudpickle.dumps(self._open_batch)
        except Exception as error:
            raise TypeError(
                f"BenchMARL saves its task, but open_batch cannot be pickled: {error}. Create "
                "that object inside open_batch"
            ) from error

    def __setstate__(self, state: bytes) -> None:
        self._open_batch = cloudpickle.loads(state)


class BenchMarlTask(TaskClass):
    """See `to_benchmarl`."""

    def __init__(self, open_batch: Callable[[int], VectorEnv], name: str) -> None:
        super().__init__(name, {})
        self._open_batch = _Factory(open_batch)
        with open_batch(1) as env:
            if env.max_episode_steps is None or env.turn_based:
                raise ValueError("BenchMARL needs a batch with max_episode_steps, and no turns")
            self._limit, self._renders = env.max_episode_steps, env.render_mode is not None
            spaces = [cohort.action_space for cohort in env.cohorts]
        self._kinds = set(map(type, spaces))
        if self._kinds not in ({Box}, {Discrete}) or any(getattr(s, "start", 0) for s in spaces):
            raise ValueError(
                "BenchMARL needs all actions to be Discrete from 0, or all to be a Box"
            )

    def get_env_fun(
        self, num_envs: int, continuous_actions: bool, seed: int | None, device: Any
    ) -> Callable[[], TorchRLEnv]:
        def open_env() -> TorchRLEnv:
            env = TorchRLEnv(self._open_batch(num_envs), device, with_info=False)
            if seed is not None:
                env.set_seed(seed)
            return env

        return open_env

    def supports_continuous_actions(self) -> bool:
        return self._kinds == {Box}

    def supports_discrete_actions(self) -> bool:
        return self._kinds == {Discrete}

    def max_steps(self, env: Any) -> int:
        return self._limit

    def has_render(self, env: Any) -> bool:
        return self._renders

    def group_map(self, env: Any) -> dict[str, list[str]]:
        return env.group_map

    def observation_spec(self, env: Any) -> Any:
        return _of_groups(env, "observation")

    def action_mask_spec(self, env: Any) -> Any:
        return _of_groups(env, "action_mask")

    def info_spec(self, env: Any) -> None:
        return None

    def state_spec(self, env: Any) -> Any:
        spec = env.full_observation_spec_unbatched
        return Composite(state=spec["state"]) if "state" in list(spec.keys()) else None

    def action_spec(self, env: Any) -> Any:
        spec = env.full_action_spec_unbatched.clone()
        for group in env.group_map if self.supports_discrete_actions() else ():
            # The spec carries no mask, since BenchMARL reads the mask from each step.
            leaf = spec[group, "action"]
            spec[group, "action"] = Categorical(leaf.space.n, leaf.shape, leaf.device, leaf.dtype)
        return spec

    @staticmethod
    def env_name() -> str:
        return "marlcore"


def _of_groups(env: Any, key: str) -> Any:
    """One env's spec with that entry of each group alone, or None if there is none."""
    spec = env.full_observation_spec_unbatched
    groups = {
        group: Composite({key: spec[group, key]}, shape=spec[group].shape)
        for group in env.group_map
        if key in list(spec[group].keys())
    }
    return Composite(groups) if groups else None
