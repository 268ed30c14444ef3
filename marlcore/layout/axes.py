"""What the leading axes of each array in a step's results stand for."""

from __future__ import annotations

from types import MappingProxyType

#: `[env, ...]`: no later axis runs over the agents.
BY_ENV = "env"
#: `[env, agent, ...]`, over all of the agents in every layout.
BY_AGENT = "agent"
#: Arranged as `obs` is: `[env, agent, ...]`, and a dict by group in the grouped layout.
BY_COHORT = "cohort"
#: `[env, agent, agent, ...]`.
BY_PAIR = "pair"
AXES = (BY_ENV, BY_AGENT, BY_COHORT, BY_PAIR)

#: The keys that every source gives. Those under `info["env"]` are told apart by their masks.
KEY_AXES = MappingProxyType(
    {
        **dict.fromkeys(("obs", "action_mask"), BY_COHORT),
        **dict.fromkeys(("alive", "active", "reward", "terminated", "truncated"), BY_AGENT),
        "episode_return": BY_AGENT,
        **dict.fromkeys(("state", "episode_step", "episode_length"), BY_ENV),
        **dict.fromkeys(("done", "timeout", "valid", "crashed"), BY_ENV),
    }
)
