"""The wrappers that change what agents see, and a frame as a player's own statistics show it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from marlcore.engine.vector_env import VectorEnv
from marlcore.layout.trees import tree_map
from marlcore.learnt import frozen, learnt_state, load_learnt_state
from marlcore.wrapper import VectorWrapper


def view_wrappers(env: VectorEnv) -> list[VectorWrapper]:
    """Outermost first. One that only takes agents away, as `FixedOpponent` does, is left out."""
    return [
        layer
        for layer in env._layers()
        if isinstance(layer, VectorWrapper)
        and "transform_frame" in layer._hooks
        and layer.agents == layer.env.agents
    ]


def shown_state(env: VectorEnv, state: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a `learnt_state` that belongs to this batch's `view_wrappers`."""
    kinds = {type(wrapper).__name__ for wrapper in view_wrappers(env)}
    return {k: v for k, v in state.items() if k.partition("/")[0].partition(".")[0] in kinds}


def has_learnt(env: VectorEnv, state: Mapping[str, Any]) -> bool:
    """Whether the batch's wrappers now hold those very arrays."""
    live = learnt_state(env)
    return all(np.array_equal(live.get(name, ()), array) for name, array in state.items())


def own_view(env: VectorEnv, state: Mapping[str, Any], obs: Any, envs: np.ndarray) -> Any:
    """Return `obs`, the present frame of those envs, as wrappers with that state would show it."""
    if has_learnt(env, state):
        return obs
    keeper = None
    for wrapper in view_wrappers(env):
        if wrapper.shared_state and keeper:
            raise ValueError(
                f"the players need different statistics in {type(wrapper).__name__}, but {keeper} "
                "outside it keeps frames that only one set has made; put it within"
            )
        keeper = type(wrapper).__name__ if wrapper.per_env_state else keeper
    with frozen(env):
        load_learnt_state(env, learnt_state(env) | dict(state))
        return tree_map(lambda array: array.take(envs, 0), env.current_frame()[0])
