"""Drives a user's own batched class."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from marlcore.batched.driver import Driver, ProtocolError, Report
from marlcore.engine.frames import Frame
from marlcore.engine.seeding import Seeds
from marlcore.engine.vector_env import Options
from marlcore.layout.spaces import as_gymnasium, mask_parts
from marlcore.layout.spec import Spec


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
        self._mask_space = Box(0, 1, (sum(mask_parts(spaces[1])),), np.bool_)  # type: ignore[arg-type]

    def reset(self, mask: np.ndarray, seeds: Seeds | None, options: Options) -> Frame:
        keywords = {} if options is None else {"options": options}
        result = self.sim.reset(mask.copy(), seeds, **keywords)
        return self._frame(*_unpacked("reset", result, "obs", "info"))

    def step(self, actions: Any) -> Report:
        names = "reward", "terminated", "truncated"
        obs, *outcome, info = _unpacked("step", self.sim.step(actions), "obs", *names, "info")
        return self.report(self._frame(obs, info), *outcome)

    def _frame(self, obs: Any, info: Mapping[Any, Any]) -> Frame:
        info, spec, agents = dict(info), self.spec, len(self.spec.agents)
        frame = {"obs": self.read("obs", self.cohorts[0].observation_space, obs, agents)}
        for key, attribute, is_declared in (
            ("state", "state_space", spec.state_space is not None),
            ("action_mask", "masks = True", spec.masks),
        ):
            if key in info and not is_declared:
                raise ProtocolError(f"the info has {key!r}, so the simulator needs {attribute}")
            if is_declared and key not in info:
                raise ProtocolError(f"the simulator has {attribute}, so each info needs {key!r}")
        if spec.state_space is not None:
            frame["state"] = self.read("state", spec.state_space, info.pop("state"))
        if spec.masks:
            frame["action_mask"] = self.read(
                "action_mask", self._mask_space, info.pop("action_mask"), agents
            )
        if "alive" in info:
            alive = self.by_agent("alive", info.pop("alive"))
            frame["alive"] = np.broadcast_to(alive, (self.num_envs, agents)).astype(bool)
        return {**frame, "env": self.own_info(info)}


def _unpacked(method: str, result: Any, *names: str) -> tuple[Any, ...]:
    fits = isinstance(result, tuple | list) and len(result) == len(names)
    if not fits or not isinstance(result[-1], Mapping):
        raise ProtocolError(f"{method} must return ({', '.join(names)}), not {result!r:.80}")
    return tuple(result)
