"""`check_env` finds each kind of mistake, and says so in the user's terms."""

from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box

import marlcore
from marlcore.testing import check_env
from tests.support.small_envs import ABC, Counter, Fixed, Fragile, Lives


class Unseeded(Counter):
    def show(self):
        return np.random.default_rng().random(1)


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (Fixed(Box(0, 1, (1,)), [2.0]), "agent 'agent_0': obs holds 2.0, which is outside"),
        (Fixed(Box(0, 1, (1,)), [np.nan]), "obs holds NaN"),
        (Fixed(Box(0, 1, (1,)), [0, 0]), r"obs has the shape \(2,\)"),
        (Fixed(reward=np.inf), "the reward is not finite"),
        (Fragile(), "env 0 failed in step"),
        (Unseeded, r"Does reset\(\) use its seed"),
    ],
)
def test_mistakes_in_an_env(env, words):
    with pytest.raises(AssertionError, match=words):
        check_env(env)


def test_instances_factories_and_ids_pass():
    for env in (Counter(), Counter, "CartPole-v1", Lives(ABC, masks="obs")):
        check_env(env, 20)
    check_env(Unseeded, deterministic=False)


class Tampered(marlcore.VectorWrapper):
    def __init__(self, tamper):
        factory = partial(Lives, ABC, masks="info")
        super().__init__(marlcore.vectorize(factory, 2, num_workers=0))
        self.tamper = tamper

    def step(self, actions):
        names = ("obs", "reward", "terminated", "truncated", "info")
        self.result = dict(zip(names, super().step(actions), strict=True))
        self.tamper(self, self.result, self.result["info"], actions)
        self.previous = self.result["obs"]
        return tuple(self.result.values())


def alias(env, result, info, actions):
    if hasattr(env, "previous"):
        env.previous[...] = result["obs"]


@pytest.mark.parametrize(
    ("tamper", "words"),
    [
        (lambda e, r, i, a: r["truncated"].fill(False), r"info\['timeout'\] is wrong"),
        (lambda e, r, i, a: r["terminated"].fill(False), "ended without a flag"),
        (lambda e, r, i, a: r.update(terminated=r["terminated"] | ~i["alive"]), "flag"),
        (lambda e, r, i, a: r.update(reward=r["reward"] * 2), "not the sum"),
        (lambda e, r, i, a: r.update(reward=r["reward"].astype(float)), "dtype float64"),
        (lambda e, r, i, a: i["action_mask"].fill(False), "allows nothing"),
        (lambda e, r, i, a: i["action_mask"].fill(True), "action 0 alone"),
        (lambda e, r, i, a: i["final"].update(obs=r["obs"]), "read-only"),
        (lambda e, r, i, a: i.update(extra=i["done"]), "come and go"),
        (lambda e, r, i, a: i["episode_step"].fill(0), r"info\['episode_step'\] is wrong"),
        (lambda e, r, i, a: a.fill(3), "changed the caller's actions"),
        (alias, "obs changed after it had been returned"),
    ],
)
def test_mistakes_in_a_batch(tamper, words):
    with Tampered(tamper) as env, pytest.raises(AssertionError, match=words):
        check_env(env, 12)


def test_envs_that_share_a_simulator_are_told_to_take_a_worker_each():
    world = {}

    class Traffic(Counter):
        def show(self):
            world["time"] = world["time"] + 1 if self.t else 0
            return np.float32([world["time"]])

    with pytest.raises(AssertionError, match="give each env a worker"):
        check_env(Traffic, 10)
    check_env(Traffic, 10, num_workers=2)


def test_a_reset_that_depends_on_the_episode_before_is_not_taken_for_cross_talk():
    class Remembering(Counter):
        def show(self):
            return np.float32([len(self.resets)])

    check_env(Remembering, 10)
