"""A twin takes every keyword of its original."""

import inspect
import pkgutil

import gymnasium
import numpy as np
import pytest

import marlcore
from marlcore.compiled.registry import find_game
from marlcore.games.particles.scenes import ORIGINALS

CLASSES = {
    **{name: f"mpe2.{module}:raw_env" for name, module in ORIGINALS.items()},
    "cartpole": "gymnasium.envs.classic_control:CartPoleEnv",
    "foraging": "lbforaging.foraging:ForagingEnv",
    "warehouse": "rware.warehouse:Warehouse",
}


@pytest.mark.parametrize("name", CLASSES)
def test_every_keyword_is_taken_with_its_default(name):
    pytest.importorskip(CLASSES[name].partition(".")[0])
    theirs = inspect.signature(pkgutil.resolve_name(CLASSES[name])).parameters
    ours = {*find_game(name).settings, *inspect.signature(marlcore.make).parameters}
    assert theirs.keys() <= ours
    defaults = {key: one.default for key, one in theirs.items() if one.default is not one.empty}
    assert marlcore.make(name, **defaults).configuration() == marlcore.make(name).configuration()


def test_cartpole_pays_as_sutton_and_barto_do():
    original = gymnasium.make("CartPole-v1", sutton_barto_reward=True).unwrapped
    env, ended = marlcore.make("cartpole", sutton_barto_reward=True), False
    original.reset(seed=0), env.reset(seed=0)
    env.set_attr("state", np.array(original.state))
    while not ended:
        _, paid, ended, *_ = original.step(1)
        assert env.step([[1]])[1] == paid
    assert paid == -1
