"""Advantages, sampling and packing, beside plain Python."""

import dataclasses
from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from scipy.special import log_softmax
from scipy.stats import chisquare

import marlcore
from marlcore._ext.learning.policies import standardise
from marlcore.rollouts import Collector, Packing, Sampler
from tests.support.adapter_envs import Counter, Relay, inline

GAMMA, LAM = 0.9, 0.7


def plain_advantage(rollout, value, next_value, time, env, agent):
    """Sums forwards over the agent's own moves, where the kernel goes backwards."""
    total, weight = 0.0, 1.0
    while True:
        move, reward = time, 0.0
        while True:
            at = time, env, agent
            reward += rollout.reward[at]
            ends = rollout.done[time, env] or rollout.terminated[at] or rollout.truncated[at]
            ends = ends or time + 1 == len(value) or not rollout.valid[time + 1, env]
            time += 1
            if ends or not rollout.turn_based or rollout.active[time, env, agent]:
                break
        moves_next = rollout.shift(rollout.active, rollout.boundary.active)[at]
        discount = GAMMA if moves_next or not rollout.turn_based else 1
        following = 0 if rollout.terminated[at] else discount * next_value[at]
        total += weight * (reward + following - value[move, env, agent])
        weight *= GAMMA * LAM
        if ends:
            return total


@pytest.mark.parametrize("autoreset", ["same_step", "next_step"])
@pytest.mark.parametrize(
    "make",
    [
        partial(marlcore.make, "battle", 3, map_name="3m", max_episode_steps=28),
        partial(marlcore.make, "hanabi", 3, players=3),
        partial(inline, Relay),
        partial(inline, partial(Relay, a_is_truncated=True)),
    ],
    ids=["deaths with a team reward", "turns", "a late joiner", "a truncated agent"],
)
def test_advantages(make, autoreset):
    env, rng = make(autoreset=autoreset), np.random.default_rng(0)
    rollout = Collector(env, 40, 0).collect(lambda *_: env.sample_actions())
    value, next_value, reward = rng.normal(size=(3, *rollout.reward.shape)).astype(np.float32)
    crashed = rng.random(rollout.done.shape) < 0.03
    changes = {"reward": reward, "valid": rollout.valid & ~crashed, "done": rollout.done | crashed}
    rollout = dataclasses.replace(rollout, **changes)
    next_value[rollout.terminated] = np.nan
    found = rollout.advantages(value, next_value, GAMMA, LAM)
    for at in np.ndindex(found.shape):
        expected = rollout.valid[at[:2]] and plain_advantage(rollout, value, next_value, *at)
        assert found[at] == pytest.approx(float(expected), abs=1e-4)


@pytest.mark.parametrize("truncates", [False, True])
def test_only_a_timeout_is_bootstrapped_and_from_its_final_frame(truncates):
    env = inline(partial(Counter, 2, truncates), 1)
    rollout = Collector(env, 4).collect(lambda *_: env.sample_actions())
    found = rollout.advantages(rollout.obs[..., 0], rollout.next_obs[..., 0], GAMMA, LAM)
    last = 1 + GAMMA * 2 * truncates - 1
    assert found.ravel() == pytest.approx([1 + GAMMA + GAMMA * LAM * last, last] * 2, abs=1e-6)
    with pytest.raises(ValueError, match="next_value must have the shape"):
        rollout.advantages(rollout.reward, np.zeros(4))


SPACE = Dict({"a": Discrete(4, start=2), "b": MultiDiscrete([2, 3])})
PARTS = [slice(0, 4), slice(4, 6), slice(6, 9)]
MASK = np.array([1, 0, 1, 1, 1, 1, 0, 1, 1], bool)


def test_softmax_draws_by_the_masked_probabilities():
    logits = np.array([0.5, 99, -1, 1, 0, 0.3, np.nan, 2, 1], np.float32)
    many = [np.tile(array, (200, 101, 1)) for array in (logits, MASK)]
    actions, log_prob = Sampler(SPACE, 0).softmax(*many)
    chosen = [actions["a"] - 2, *np.moveaxis(actions["b"], -1, 0)]
    logs = [log_softmax(np.where(MASK, logits, -np.inf)[part]) for part in PARTS]
    assert np.allclose(
        log_prob, sum(part_logs[c] for part_logs, c in zip(logs, chosen, strict=True)), atol=1e-5
    )
    for part_logs, choice, part in zip(logs, chosen, PARTS, strict=True):
        counts, legal = np.bincount(choice.ravel(), minlength=len(part_logs)), MASK[part]
        assert not counts[~legal].any()
        chances = np.exp(part_logs[legal].astype(float))
        assert chisquare(counts[legal], chances / chances.sum() * choice.size).pvalue > 1e-3
    assert np.array_equal(Sampler(SPACE, 0).softmax(*many)[1], log_prob)


def test_greedy_and_epsilon_greedy():
    sampler, mask = Sampler(Discrete(4), 0), np.tile([True, False, True, True], (30_000, 1))
    values = np.tile([-np.inf, 9, 1, 1], (30_000, 1))
    assert (sampler.greedy(values, mask) == 2).all()
    counts = np.bincount(sampler.epsilon_greedy(values, mask, 0.3))
    assert counts[1] == 0 and chisquare(counts[[0, 2, 3]], [3000, 24000, 3000]).pvalue > 1e-3


@pytest.mark.parametrize("method", ["softmax", "greedy"])
def test_bad_outputs_are_refused(method):
    choose = getattr(Sampler(Discrete(2)), method)
    for outputs, mask in [([[0, 0], [0, np.nan]], None), ([[0, 0], [0, 0]], [[1, 0], [0, 0]])]:
        with pytest.raises(ValueError, match="row 1 has no legal option, or an output"):
            choose(outputs, mask)
    with pytest.raises(ValueError, match="expected 2 outputs"):
        choose(np.zeros((2, 3)))
    with pytest.raises(TypeError, match="discrete"):
        Sampler(Box(0, 1))


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
@pytest.mark.parametrize("width", [1, 8, 29])
def test_standardising_inputs(width, dtype):
    rng = np.random.default_rng(width)
    values, (mean, scale) = (rng.random((30, 5, width)) * 4).astype(dtype), rng.random((2, width))
    frames, alive = rng.integers(30, size=(5, 10)), rng.random((5, 10, 3)) < 0.7
    features = ((values[frames, 1:4] - mean) * scale).clip(-1, 1)
    expected = np.concatenate([features, np.broadcast_to(np.eye(3), (5, 10, 3, 3))], -1)
    found = standardise(values, frames, alive, 1, 3, mean, scale, 1, True)
    np.testing.assert_allclose(found, expected * alive[..., None], atol=1e-6)
    with pytest.raises(IndexError):
        standardise(values, np.array([30]), None, 1, 3, mean, scale, 1, True)
    with pytest.raises(IndexError):
        standardise(values, frames, None, 3, 3, mean, scale, 1, True)


def test_packing():
    chosen = np.array([[True, False], [False, True]])
    values, packing = {"a": np.arange(1, 13).reshape(2, 2, 3)}, Packing(chosen)
    assert np.array_equal(packing.pack(values)["a"], values["a"][chosen])
    assert np.array_equal(
        packing.unpack(packing.pack(values))["a"], values["a"] * chosen[..., None]
    )
    assert Packing(chosen & False).pack(values)["a"].shape == (0, 3)
    with pytest.raises(ValueError, match="starts"):
        packing.pack(np.zeros((4, 3)))
