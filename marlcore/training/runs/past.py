"""Frozen copies of a learning policy, spread evenly over its run."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from marlcore.training.policy import Policy
from marlcore.training.runs.state import load_state, state_of


class PastPolicies:
    """Holds up to `size`. Each has its own weights and its own statistics of the inputs.

    Attributes:
        policies: A new one takes the place of the one that it replaces.
        steps: For each, the env steps that it had learnt from.
    """

    def __init__(self, size: int) -> None:
        self.size, self.policies, self.steps = size, list[Policy](), list[int]()

    def add(self, policy: Policy, steps: int) -> int:
        """Return its place. When all are taken, the one whose neighbours are closest goes."""
        if len(self.steps) < self.size:
            self.policies.append(_frozen(policy))
            self.steps.append(steps)
            return len(self.steps) - 1
        order = np.argsort(self.steps)
        times = np.array([0, *sorted(self.steps), steps])
        place = int(order[(times[2:] - times[:-2]).argmin()])
        self.policies[place], self.steps[place] = _frozen(policy), steps
        return place

    def state_dict(self) -> dict[str, Any]:
        actors = [state_of(nn.ModuleList(policy.actors)) for policy in self.policies]
        return {"steps": self.steps, "actors": actors}

    def load_state_dict(self, state: Mapping[str, Any], like: Policy) -> None:
        self.policies, self.steps = [_frozen(like) for _ in state["steps"]], list(state["steps"])
        for policy, actors in zip(self.policies, state["actors"], strict=True):
            load_state(nn.ModuleList(policy.actors), actors, like.device)


def _frozen(policy: Policy) -> Policy:
    """It has no `wrapper_state`, so it sees through the batch's wrappers as they now are."""
    actors = copy.deepcopy(nn.ModuleList(policy.actors)).eval().requires_grad_(False)
    frozen = Policy(actors, policy.greedy)
    frozen.device = policy.device
    return frozen
