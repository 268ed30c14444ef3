"""`MapActions`: a batched map from what a model outputs to what the env takes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

from gymnasium import Space

from marlcore import VectorEnv, VectorWrapper
from marlcore.engine.frames import Frame
from marlcore.layout.axes import BY_COHORT
from marlcore.layout.spaces import as_gymnasium


class MapActions(VectorWrapper):
    """The caller acts in `action_space`, and the env gets `fn(actions)`.

    Action masks are of the env's actions, not the model's, so they move from `action_mask` to
    `env_action_mask` in the info.

    Args:
        env: Any batch.
        fn: From a whole batch of the model's actions, `[env, agent, ...]`, to the env's.
        action_space: Of one agent. In the grouped layout, one for all groups or a dict by group.
    """

    frame_keys = ()
    rowwise = True

    def __init__(self, env: VectorEnv, fn: Callable[[Any], Any], action_space: Any) -> None:
        super().__init__(env)
        if not callable(fn):
            raise TypeError(f"fn must be a function of a batch of actions, not {fn!r}")
        self._fn = fn
        self.key_axes = {**env.key_axes, "env_action_mask": BY_COHORT}
        self.noop_action = None
        self.has_action_masks = False
        if env.layout != "grouped":
            self.single_action_space = copy.copy(as_gymnasium(action_space))  # never the env's own
            return
        if isinstance(action_space, Space):
            action_space = dict.fromkeys(env.groups, action_space)
        if not isinstance(action_space, Mapping) or action_space.keys() != env.groups.keys():
            raise ValueError(f"action_space needs one space for each of {list(env.groups)}")
        self.single_action_space = {g: as_gymnasium(action_space[g]) for g in env.groups}

    def transform_actions(self, actions: Any, frame: Frame) -> Any:
        return self._fn(actions)

    def transform_frame(self, frame: Frame) -> Frame:
        if "action_mask" in frame:
            frame["env_action_mask"] = frame.pop("action_mask")
        return frame
