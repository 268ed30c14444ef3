"""How a policy is called, and how its answer is read."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from gymnasium.spaces import Dict, Tuple

from marlcore.engine.vector_env import Info, VectorEnv

Policy = Callable[[Any, Info], Any]


def ask(policy: Policy, env: VectorEnv, obs: Any, info: Info) -> tuple[Any, Mapping[str, Any]]:
    """Return the policy's actions, and its extras, which may be empty."""
    answer = policy(obs, info)
    if not (isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], Mapping)):
        return answer, {}
    # An action of a Tuple that ends in a Dict looks the same, but has that Dict's keys.
    space = env.single_action_space
    is_pair = isinstance(space, Tuple) and len(space) == 2 and isinstance(space[1], Dict)
    return (answer, {}) if is_pair and answer[1].keys() == space[1].keys() else answer
