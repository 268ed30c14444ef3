"""Plays a compiled game at random. It uses only what every release has, so any can run it.

As a script it takes the keywords of `make` as JSON, and plays a few steps for each line it reads.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable

import numpy as np

import marlcore

STEPS_PER_LINE = 10


def random_play(env: marlcore.VectorEnv) -> Callable[[], tuple]:
    """Spread the envs over the stages of an episode. Return a step that draws its own actions."""
    env.reset(seed=0)
    for step in range(100):
        env.step(env.sample_actions())
        if step % 5 == 0:
            env.reset(options={"reset_mask": np.arange(env.num_envs) % 20 == step // 5})
    return lambda: env.step(env.sample_actions())


if __name__ == "__main__":
    with marlcore.make(**json.loads(sys.argv[1])) as batch:
        play = random_play(batch)
        for _ in sys.stdin:
            for _ in range(STEPS_PER_LINE):
                play()
            print("done", flush=True)
