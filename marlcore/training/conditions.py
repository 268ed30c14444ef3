"""What a policy met in training, beyond its spaces: its seats, its wrappers and its arrays."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from marlcore.engine.vector_env import VectorEnv
from marlcore.layout.spaces import leaves
from marlcore.learnt import learnt_state
from marlcore.rollouts.lineup import UnlearntSeatError
from marlcore.rollouts.wrapped_views import shown_state, view_wrappers
from marlcore.training.networks.groups import Group
from marlcore.wrappers import NormalizeObservation


@dataclass(frozen=True)
class Conditions:
    """All are JSON values, and empty where a checkpoint does not have them.

    Attributes:
        unlearnt: The slots that other players always held.
        wrappers: The class and the settings of each that changed the frames, outermost first.
        dtypes: By group, that of each leaf of an observation, before any last normalisation.
        unmasked: The groups that had no action mask.
    """

    unlearnt: list[int] = field(default_factory=list)
    wrappers: list[list[Any]] = field(default_factory=list)
    dtypes: dict[str, list[str]] = field(default_factory=dict)
    unmasked: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, env: VectorEnv, unlearnt: Collection[int]) -> Conditions:
        """Those of a batch that has been reset."""
        wrappers, dtypes, unmasked = view_wrappers(env), {}, []
        raw = wrappers[0].env if wrappers and type(wrappers[0]) is NormalizeObservation else env
        spaces = {cohort.name: cohort.observation_space for cohort in raw.cohorts}
        for cohort, mask in zip(env.cohorts, env.who_acts()[1], strict=True):
            for name in env.groups if cohort.name is None else [cohort.name]:
                dtypes[name] = [leaf.dtype.name for _, leaf in leaves(spaces[cohort.name])]
                unmasked += [name] * (mask is None)
        named = [[type(wrapper).__name__, wrapper.snapshot_settings()] for wrapper in wrappers]
        return cls(sorted(unlearnt), named, dtypes, unmasked)

    def require_seats(
        self, env: VectorEnv, slots: Collection[int], group: Group, trained: Group
    ) -> None:
        """Refuse those slots of the batch's `group` which the policy did not learn as `trained`."""
        shift = trained.start - group.start
        own = [slot for slot in slots if group.start <= slot < group.stop]
        if new := [str(env.agents[slot]) for slot in own if slot + shift in self.unlearnt]:
            raise UnlearntSeatError(
                f"the policy never learnt to play {', '.join(new):.200}, which had another player "
                "in its training. Seat a player there, or train with rotate_seats=true"
            )

    def require_wrappers(self, env: VectorEnv, state: Mapping[str, Any]) -> None:
        """Refuse a batch that shows things in other units. `state` is the policy's learnt one."""
        if not self.dtypes:
            return
        present = [type(wrapper).__name__ for wrapper in view_wrappers(env)]
        if missing := [name for name, _ in self.wrappers if name not in present]:
            raise ValueError(
                f"the policy was trained through {', '.join(missing)}, which this batch lacks; "
                "wrap it as that run did"
            )
        self.require_statistics(env, state)

    def require_statistics(self, env: VectorEnv, state: Mapping[str, Any]) -> None:
        """Refuse a batch that lacks a wrapper whose learnt state shaped the frames, or adds one."""
        if not self.dtypes:
            return
        live = learnt_state(env)
        lacking = {key.partition("/")[0].partition(".")[0] for key in state if key not in live}
        if missing := [name for name, _ in self.wrappers if name in lacking]:
            raise ValueError(
                f"the policy was trained through {', '.join(missing)}, whose statistics this "
                "batch has no place for; wrap it as that run did"
            )
        if extra := [name for name in shown_state(env, live) if name not in state]:
            raise ValueError(
                f"this batch is seen through {extra[0].partition('/')[0]}, which the policy was "
                "trained without"
            )
