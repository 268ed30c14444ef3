"""Drives a user's own batched class."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from marlcore.batched.driver import Driver, Report
from marlcore.engine.actions import as_numpy
from marlcore.engine.frames import Frame
from marlcore.engine.seeding import Seeds
from marlcore.layout.spaces import as_gymnasium
from marlcore.layout.spec import (
    Spec,
)
from marlcore.vector_env import Options


class ClassDriver(Driver):
    """A class that follows the short protocol in docs/batched.md."""

    def __init__(self, sim: Any) -> None:
        needed = ("num_envs", "agents", "single_observation_space", "single_action_space")
        if missing := [name for name in (*needed, "reset", "step") if not hasattr(sim, name)]:
            raise TypeError(
                "from_batched takes a Gymnasium VectorEnv, an EnvPool or VMAS env, or an object "
                f"with {', '.join(needed)}, reset and step; {sim!r:.80} lacks {', '.join(missing)}"
            )
        spaces = as_gymnasium(sim.single_observation_space), as_gymnasium(sim.single_action_space)
        state = getattr(sim, "state_space", None)
        spec = Spec(list(sim.agents), *spaces, None if state is None else as_gymnasium(state))
        super().__init__(sim, sim.num_envs, replace(spec, masks=getattr(sim, "masks", False)))

    def reset(self, mask: np.ndarray, seeds: Seeds | None, options: Options) -> Frame:
        keywords = {} if options is None else {"options": options}
        return self._frame(*self.sim.reset(mask.copy(), seeds, **keywords))

    def step(self, actions: Any) -> Report:
        obs, *outcome, info = self.sim.step(actions)
        named = zip(("reward", "terminated", "truncated"), outcome, strict=True)
        return Report(self._frame(obs, info), *(self.by_agent(*pair) for pair in named))

    def _frame(self, obs: Any, info: Mapping[Any, Any]) -> Frame:
        info, spec, agents = dict(info), self.spec, len(self.spec.agents)
        frame = {"obs": self.read("obs", self.cohorts[0].observation_space, obs, agents)}
        if spec.state_space is not None:
            frame["state"] = self.read("state", spec.state_space, info.pop("state"))
        if spec.masks:
            frame["action_mask"] = as_numpy(info.pop("action_mask")).astype(bool)
        if "alive" in info:
            frame["alive"] = self.by_agent("alive", info.pop("alive")).astype(bool)
        return {**frame, "env": self.own_info(info)}
