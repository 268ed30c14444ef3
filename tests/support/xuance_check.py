"""Runs XuanCe's own learners on the drop-in classes, for a few updates each.

XuanCe needs NumPy 1, so this runs in an environment of its own: see docs/starcraft.md.
"""

import contextlib
import tempfile
from argparse import Namespace

import numpy as np
import torch
import xuance
from xuance.environment import REGISTRY_MULTI_AGENT_ENV, REGISTRY_VEC_ENV

from marlcore.wrappers.starcraft import XuanCeEnv, XuanCeVecEnv

REGISTRY_MULTI_AGENT_ENV["StarCraft2"] = XuanCeEnv
REGISTRY_VEC_ENV["marlcore"] = XuanCeVecEnv


def check(algorithm: str, vectorize: str) -> np.ndarray:
    """Train, and return the weights."""
    overrides = Namespace(vectorize=vectorize, device="cpu", logger="tensorboard", parallels=4)
    vars(overrides).update(start_training=0, buffer_size=4, batch_size=4)
    runner = xuance.get_runner(algorithm, "sc2", "3m", parser_args=overrides)

    def weights() -> np.ndarray:
        return torch.cat([p.detach().ravel() for p in runner.agent.policy.parameters()]).numpy()

    before = weights()
    for _ in range(5):  # the loop of RunnerSC2, whose own `run` fails in 1.4.4 with any env
        runner.agent.run_episodes(n_episodes=4, test_mode=False, close_envs=False)
        runner.agent.train_epochs(n_epochs=2)
    runner.test_episodes(0, 1)
    after, updates = weights(), runner.agent.learner.iterations
    assert updates > 0 and np.isfinite(after).all() and (after != before).any()
    battles = runner.envs.battles_game.sum()
    print(
        f"passed: {algorithm} on {type(runner.envs).__name__}, {updates} updates, {battles} battles"
    )
    return after


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for algorithm in ("qmix", "mappo"):
            theirs, ours = check(algorithm, "Dummy_StarCraft2"), check(algorithm, "marlcore")
            np.testing.assert_array_equal(ours, theirs)
            print(f"passed: {algorithm} learned the same weights on both")
