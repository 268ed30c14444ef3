"""`FixedOpponent`: a policy plays one group, and the learner sees the rest."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from marlcore import VectorEnv, VectorWrapper
from marlcore.engine.actions import ActionRules
from marlcore.engine.frames import Frame, Outcome, map_agents
from marlcore.layout.axes import BY_ENV
from marlcore.layout.spec import Cohort
from marlcore.layout.trees import tree_map
from marlcore.wrappers.common import group_slots, require_fixed_rows


def _seat_of(env: VectorEnv, name: Any) -> tuple[str, slice]:
    """The slots of a group or an agent; and its name, or its group's if it is alone there."""
    if name in env.groups or name not in env.agents:
        return name, group_slots(env, name)
    slots = slice(slot := env.agents.index(name), slot + 1)
    whole = [group for group, span in env.groups.items() if span == slots]
    if not whole and env.layout == "grouped":
        raise ValueError(f'{name!r} shares its arrays with its group; use layout="padded"')
    return whole[0] if whole else name, slots


class FixedOpponent(VectorWrapper):
    """`policy` plays `group`, and the batch has the other agents alone.

    In a turn-based game the opponent's moves are steps too, on which the learner is not active.

    Args:
        env: Any batch.
        group: The group to take over, or the name of one agent.
        policy: From the group's frame (a dict of `obs`, `alive`, `active`, `episode_step`, `env`,
            and `action_mask` and `state` where they exist, with its own agents alone) to its
            actions, `[env, agent in group, ...]`. The frame also has `env_ids`, the envs of the
            whole batch that its rows are, and `starts`, true on an episode's first frame. It
            may also be a policy from `marlcore.training.load`.
        show_reward: Adds `info["opponent"]`, a dict of the group's `reward` and `episode_return`.
    """

    rowwise = keeps_returns = True
    copies_actions = False

    def __init__(
        self, env: VectorEnv, group: str, policy: Callable[[Frame], Any], show_reward: bool = False
    ) -> None:
        super().__init__(env)
        self._shows_reward = show_reward
        self._group, self._theirs = _seat_of(env, group)
        start, size = self._theirs.start, self._theirs.stop - self._theirs.start
        if size == env.num_agents:
            raise ValueError(
                f"{group!r} is the only group, so the learner would have no agent; name one agent"
            )
        require_fixed_rows(env, "FixedOpponent")
        self._their_slots = np.arange(env.num_agents)[self._theirs]
        self.key_axes = {**env.key_axes, "opponent": BY_ENV}
        self._shared_policy: list[Any] = []  # as given and as called; parts share the list
        self.policy = policy
        self._ours = np.delete(np.arange(env.num_agents), self._theirs)
        self.agents = [env.agents[slot] for slot in self._ours]
        self.groups = {
            name: slice(*(end - size * (end > start) for end in (slots.start, slots.stop)))
            for name, slots in env.groups.items()
            if slots != self._theirs
        }
        self._grouped = env.layout == "grouped"
        cohort = next(cohort for cohort in env.cohorts if cohort.name in (None, self._group))
        their_cohort = Cohort(None, slice(0, size), cohort.observation_space, cohort.action_space)
        self._their_rules = ActionRules([their_cohort], env.agents[self._theirs])
        if self._grouped:
            self.single_observation_space = self._without_group(env.single_observation_space)
            self.single_action_space = self._without_group(env.single_action_space)
        if spaces := env.action_rules.own_spaces:
            self.action_rules = ActionRules(
                self.cohorts, self.agents, [spaces[s] for s in self._ours.tolist()]
            )
        if isinstance(env.noop_action, dict) and self._group in env.noop_action:
            self.noop_action = self._without_group(env.noop_action)

    @property
    def policy(self) -> Callable[[Frame], Any]:
        """Assign to it at any time, as in self-play."""
        return self._shared_policy[0]

    @policy.setter
    def policy(self, policy: Callable[[Frame], Any]) -> None:
        if not callable(policy):
            raise TypeError(f"policy must be a function from a frame to actions, not {policy!r}")
        is_trained = hasattr(policy, "for_slots")
        play = policy.for_slots(self.env, self._theirs) if is_trained else policy  # type: ignore[attr-defined]
        self._shared_policy[:] = policy, play

    def transform_frame(self, frame: Frame) -> Frame:
        return self._select(frame, self._ours, self._without_group)

    def running_returns(self) -> np.ndarray:
        return self.env.running_returns().take(self._ours, axis=1)

    def transform_outcome(self, outcome: Outcome, previous_frame: Frame) -> Outcome:
        ours = self._select(outcome, self._ours, self._without_group)
        if self._shows_reward:
            keys = "reward", "episode_return"
            ours["opponent"] = {key: outcome[key].take(self._their_slots, axis=1) for key in keys}
        return ours

    def transform_actions(self, actions: Any, frame: Frame) -> Any:
        their_frame = self._select(frame, self._their_slots, lambda value: value.get(self._group))
        play = self._shared_policy[1]
        chosen = play(
            their_frame | {"env_ids": self.env_ids, "starts": their_frame["episode_step"] == 0}
        )
        try:
            theirs = self._their_rules.nest(self._their_rules.read(chosen, self.num_envs))
        except ValueError as error:
            raise ValueError(f"the policy of {self._group!r}: {error}") from None
        if self._grouped:
            return {**actions, self._group: theirs}
        start = self._theirs.start
        return tree_map(
            lambda ours, other: np.concatenate([ours[:, :start], other, ours[:, start:]], axis=1),
            actions,
            theirs,
        )

    def _without_group(self, by_group: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in by_group.items() if name != self._group}

    def _select(self, frame: Frame, slots: np.ndarray, of_groups: Callable[[Any], Any]) -> Frame:
        def keep(array: np.ndarray) -> np.ndarray:
            return array.take(slots, axis=1)

        by_cohort = of_groups if self._grouped else partial(tree_map, keep)
        selected = map_agents(self.env, frame, keep, by_cohort)
        for key in ("action_mask", "env_action_mask"):  # only some groups may have masks
            if key in selected and (selected[key] is None or not len(selected[key])):
                del selected[key]
        return selected
