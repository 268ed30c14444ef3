"""Plays a compiled game at random."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import marlcore


def random_play(env: marlcore.VectorEnv) -> Callable[[], tuple]:
    """Spread the envs over the stages of an episode. Return a step that draws its own actions."""
    env.reset(seed=0)
    for step in range(100):
        env.step(env.sample_actions())
        if step % 5 == 0:
            env.reset(options={"reset_mask": np.arange(env.num_envs) % 20 == step // 5})
    return lambda: env.step(env.sample_actions())
