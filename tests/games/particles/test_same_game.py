"""Every particle game beside the installed mpe2: spaces, whole episodes, and starts."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import marlcore
from marlcore.games.particles.scenes import ORIGINALS
from marlcore.layout.trees import tree_map
from marlcore.testing import scene_of
from tests.games.particles.originals import (
    by_agent,
    either_actions,
    every_game,
    original_of,
)

CONTINUOUS = {"continuous_actions": True}
VARIANTS = [
    ("spread", {"N": 1, "max_cycles": 3}),
    ("spread", {"N": 6, "local_ratio": 0.2, "max_cycles": 10, **CONTINUOUS}),
    ("spread", {"local_ratio": 1, "max_cycles": 60}),
    ("reference", {"local_ratio": 0.9, "max_cycles": 4}),
    ("adversary", {"N": 1}),
    ("adversary", {"N": 5, "max_cycles": 8, "benchmark_data": True}),
    ("tag", {"num_good": 3, "num_adversaries": 2, "num_obstacles": 4, **CONTINUOUS}),
    ("tag", {"num_good": 2, "num_adversaries": 1, "num_obstacles": 0, "max_cycles": 60}),
    ("tag", {"num_good": 0}),
    ("tag", {"num_adversaries": 0}),
    ("world_comm", {"num_good": 1, "num_adversaries": 1, "num_obstacles": 0, "num_forests": 0}),
    ("world_comm", {"num_good": 3, "num_adversaries": 2, "num_food": 4, "num_forests": 5}),
]
LIMITS = [
    {"radius": 0.8},
    {"num_agent_neighbors": 1},
    {"num_landmark_neighbors": 1},
    {"num_agent_neighbors": 2, "num_landmark_neighbors": 7, "radius": 1.1},
]
SIGHTS = [
    (name, {"knn_mode": mode, "max_cycles": 4, **limits})
    for name in ("spread", "adversary", "push", "tag", "world_comm")
    for mode in ("compact", "masked")
    for limits in LIMITS
]
DEFAULTS = [
    (name, kind) for name in ORIGINALS for kind in ({}, {"benchmark_data": True, **CONTINUOUS})
]


def assert_close(got, expected):
    got, expected = np.asarray(got, float), np.asarray(expected, float)
    if got.shape != expected.shape or not (np.abs(got - expected) <= 1e-5).all():
        assert_allclose(got, expected, rtol=0, atol=1e-5, strict=True)


def assert_same_frame(env, obs, info, original, expected):
    for agent, row in by_agent(env, obs).items():
        assert_close(row, expected[agent])
    assert_close(info["state"][0], original.state())


def assert_same_reports(env, info, expected):
    for slot, agent in enumerate(env.agents):
        theirs = expected[agent].get("benchmark_data", {})
        if isinstance(theirs, dict):  # which is empty
            assert not info["env"]
            continue
        ours = info["env"]["benchmark_data"][0, slot]
        assert_close(ours[-1] if ours.ndim > np.ndim(theirs) else ours, theirs)


def count_contacts(world):
    bodies = [entity for entity in world.entities if entity.collide]
    return sum(
        np.linalg.norm(a.state.p_pos - b.state.p_pos) < a.size + b.size
        for index, a in enumerate(bodies)
        for b in bodies[index + 1 :]
        if a.movable
    )


def compare(name, settings, episodes, between=None):
    """Play episodes side by side, in four styles. Return counts of steps and of contacts."""
    original = original_of(name, **settings)
    env = marlcore.make(name, autoreset="disabled", **settings)
    world, rng, counts = original.unwrapped.world, np.random.default_rng(0), Counter()
    env.reset(seed=0)

    def widened(actions):
        """Levels beyond both bounds, so that clipping shows."""
        return 3 * actions - 1 if actions.dtype.kind == "f" else actions

    for seed in range(episodes):
        style = ("pile-up", "scripted", "random", "far apart")[seed % 4]
        original.reset(seed=seed)
        for entity in world.entities:
            entity.state.p_pos *= {"pile-up": 0.04, "far apart": 2.5}.get(style, 1)
        first = {agent: original.unwrapped.observe(agent) for agent in env.agents}
        obs, info = env.reset(options={"scene": scene_of(original)})
        assert_same_frame(env, obs, info, original, first)
        while original.agents:
            counts.update(steps=1, contacts=count_contacts(world))
            if between:
                between(env, original.unwrapped, rng)
            if style in ("scripted", "pile-up") and rng.random() < 0.8:
                actions = env.scripted_actions()
            else:
                actions = tree_map(widened, env.sample_actions())
            expected = original.step(by_agent(env, actions))
            obs, *outcome, info = env.step(actions)
            assert_same_frame(env, obs, info, original, expected[0])
            for got, theirs in zip(outcome, expected[1:4], strict=True):
                assert_close(got[0], [theirs[agent] for agent in env.agents])
            assert_same_reports(env, info, expected[4])
        terminated = outcome[1]
        assert_array_equal(info["final"]["alive"], ~terminated)
        counts.update(successes=int(terminated.all()))
    return counts


@pytest.mark.parametrize(("name", "settings"), DEFAULTS + VARIANTS, ids=str)
def test_whole_episodes_agree_with_mpe2(name, settings):
    counts = compare(name, settings, 4)
    if name in ("spread", "push", "tag", "world_comm") and settings.get("N") != 1:
        assert counts["contacts"]


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("spread", {}), ("spread", {"N": 2}), ("tag", {}), ("tag", {"num_good": 2})],
    ids=str,
)
def test_success_ends_an_episode_as_in_mpe2(name, sizes):
    assert 0 < compare(name, {"terminate_on_success": True, **sizes}, 12)["successes"] < 12


@pytest.mark.parametrize(("name", "stages"), [("spread", {0, 1}), ("tag", {0, 1, 2})])
def test_a_curriculum_changes_when_and_as_in_mpe2(name, stages, monkeypatch):
    # This property of mpe2 1.2 drops what is assigned to it, so no env there leaves stage 0.
    monkeypatch.delattr("mpe2._mpe_utils.scenario.BaseScenario.curriculum_stage", raising=False)
    seen = set()

    def change_stage(env, original, rng):
        method, *args = [
            ["advance_curriculum"],
            ["set_curriculum_stage", int(rng.integers(-2, 4))],
        ][rng.integers(2)]
        assert env.get_attr("curriculum_stage") == (original.curriculum_stage,)
        env.call(method, *args), getattr(original, method)(*args)
        seen.add(original.curriculum_stage)

    assert compare(name, {"curriculum": True, "max_cycles": 8}, 16, change_stage)["contacts"]
    assert seen == stages
    with pytest.raises(ValueError, match="curriculum=True"):
        marlcore.make(name).call("advance_curriculum")


@pytest.mark.parametrize(("name", "settings"), SIGHTS, ids=str)
def test_limited_sight_agrees_with_mpe2(name, settings):
    assert compare(name, settings, 4)["steps"] == 16


@pytest.mark.release
@every_game
@either_actions
def test_a_long_comparison(name, continuous):
    """108,000 steps over the family."""
    assert compare(name, {"continuous_actions": continuous}, 240)["steps"] == 6000


@every_game
@either_actions
def test_agents_and_spaces_are_those_of_the_vectorized_original(name, continuous):
    factory = partial(original_of, name, continuous_actions=continuous)
    for layout in (None, "padded"):
        twin = marlcore.make(name, continuous_actions=continuous, layout=layout)
        with twin, marlcore.vectorize(factory, num_workers=0, layout=twin.layout) as original:
            for fact in (
                "agents",
                "groups",
                "single_observation_space",
                "single_action_space",
                "state_space",
            ):
                assert getattr(twin, fact) == getattr(original, fact), fact
            ours, theirs = twin.reset(seed=0)[1], original.reset(seed=0)[1]
            assert ours.keys() == theirs.keys()
            assert_array_equal(ours.get("action_mask"), theirs.get("action_mask"))


@every_game
@pytest.mark.long
def test_starts_are_distributed_as_in_mpe2(name):
    original, env = original_of(name), marlcore.make(name, 4000, max_cycles=1)
    original.reset(seed=0)
    scenes = [original.reset() and scene_of(original) for _ in range(1000)]
    env.reset(seed=0)
    env.step(env.sample_actions())  # ends every episode

    def both(*keys):
        ours = np.hstack([np.reshape(env.get_attr(key), (4000, -1)) for key in keys])
        theirs = [np.concatenate([np.ravel(scene[key]) for key in keys]) for scene in scenes]
        return ours, np.array(theirs)

    assert not any(side.any() for side in both("velocities", "messages"))
    ours, theirs = both("positions", "landmarks")
    for our_values, their_values in zip(ours.T, theirs.T, strict=True):
        assert stats.ks_2samp(our_values, their_values, method="asymp").pvalue > 1e-4
        assert abs(our_values).max() == pytest.approx(abs(their_values).max(), abs=0.01)
    tables = [np.unique(goals, axis=0, return_counts=True) for goals in both("goals")]
    assert_array_equal(tables[0][0], tables[1][0])
    assert stats.chi2_contingency([counts for _, counts in tables]).pvalue > 1e-4
    draws = both("positions", "landmarks", "goals")[0]
    assert_allclose(np.corrcoef(draws.T), np.eye(draws.shape[1]), atol=0.07)
