"""`spread` and `tag` against the installed mpe2."""

from collections.abc import Mapping

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import marlcore

pytest.importorskip("mpe2")
from mpe2 import simple_spread_v4, simple_tag_v4

ORIGINALS = {"spread": simple_spread_v4, "tag": simple_tag_v4}
CASES = [
    ("spread", {}),
    ("spread", {"N": 1, "max_cycles": 3}),
    ("spread", {"N": 6, "local_ratio": 0.2, "continuous_actions": True}),
    ("spread", {"local_ratio": 1, "max_cycles": 60}),
    ("tag", {}),
    ("tag", {"num_good": 3, "num_adversaries": 2, "num_obstacles": 4, "continuous_actions": True}),
    ("tag", {"num_good": 2, "num_adversaries": 1, "num_obstacles": 0, "max_cycles": 60}),
    ("tag", {"num_good": 0}),
    ("tag", {"num_adversaries": 0}),
]


def rows(env, values):
    """Each agent's row of env 0, in either layout."""
    arrays = [values[group] for group in env.groups] if isinstance(values, dict) else [values]
    return [row for array in arrays for row in array[0]]


def batched(env, actions):
    actions = np.array([actions])
    if isinstance(env.single_action_space, Mapping):
        return {group: actions[:, slots] for group, slots in env.groups.items()}
    return actions


def choose_actions(world, style, continuous, rng):
    """Random moves; or moves towards the last agent, or outwards, to make things happen."""
    positions = np.array([agent.state.p_pos for agent in world.agents])
    wish = {"random": 0 * positions, "chase": positions[-1] - positions, "flee": positions}[style]
    wish = wish + rng.normal(0, 0.2, wish.shape)
    levels = np.column_stack(
        [rng.random(len(wish)) / 4, -wish[:, 0], wish[:, 0], -wish[:, 1], wish[:, 1]]
    )
    return (3 * levels).astype(np.float32) if continuous else levels.argmax(1)


def count_contacts(world):
    bodies = [entity for entity in world.entities if entity.collide]
    return sum(
        np.linalg.norm(a.state.p_pos - b.state.p_pos) < a.size + b.size
        for index, a in enumerate(bodies)
        for b in bodies[index + 1 :]
        if a.movable
    )


@pytest.mark.parametrize(("name", "settings"), CASES, ids=str)
def test_whole_episodes_agree_with_mpe2(name, settings):
    original = ORIGINALS[name].parallel_env(**settings)
    env = marlcore.make(name, autoreset="disabled", **settings)
    world, agents = original.unwrapped.world, original.possible_agents
    assert list(env.agents) == agents
    assert env.state_space == original.unwrapped.state_space
    rng = np.random.default_rng(0)
    contacts = 0
    for seed, style in enumerate(["random", "chase", "flee", "chase"]):
        original.reset(seed=seed), env.reset()
        if seed == 3:  # a pile-up, deep inside each other
            for entity in world.entities:
                entity.state.p_pos *= 0.1
        env.set_attr("positions", [[agent.state.p_pos for agent in world.agents]])
        env.set_attr("landmarks", np.reshape([m.state.p_pos for m in world.landmarks], (-1, 2)))
        while original.agents:
            contacts += count_contacts(world)
            actions = choose_actions(world, style, settings.get("continuous_actions"), rng)
            expected = original.step(dict(zip(agents, actions, strict=True)))
            obs, *outcome, info = env.step(batched(env, actions))
            for agent, row in zip(agents, rows(env, obs), strict=True):
                assert_allclose(row, expected[0][agent], rtol=0, atol=1e-5)
            for got, by_agent in zip(outcome, expected[1:4], strict=True):
                assert_allclose(got[0], [by_agent[agent] for agent in agents], rtol=0, atol=1e-5)
            assert_allclose(info["state"][0], original.state(), rtol=0, atol=1e-5)
    assert contacts or settings.get("N") == 1


@pytest.mark.parametrize("continuous", [False, True])
def test_spaces_are_those_of_mpe2(continuous):
    spread = marlcore.make("spread", continuous_actions=continuous)
    original = simple_spread_v4.parallel_env(continuous_actions=continuous)
    assert spread.single_observation_space == original.observation_space("agent_0")
    assert spread.single_action_space == original.action_space("agent_0")
    tag = marlcore.make("tag", continuous_actions=continuous)
    original = simple_tag_v4.parallel_env(continuous_actions=continuous)
    assert tag.groups == {"adversary": slice(0, 3), "agent": slice(3, 4)}
    for group in tag.groups:
        assert tag.single_observation_space[group] == original.observation_space(f"{group}_0")
        assert tag.single_action_space[group] == original.action_space(f"{group}_0")


@pytest.mark.parametrize(("name", "landmark_extent"), [("spread", 1), ("tag", 0.9)])
def test_resets_are_uniform_independent_and_at_rest(name, landmark_extent):
    env = marlcore.make(name, 4000, max_cycles=1)
    env.reset(seed=0)
    env.step(env.sample_actions())  # ends every episode
    assert not np.any(env.get_attr("velocities"))
    landmarks = np.array(env.get_attr("landmarks")) / landmark_extent
    draws = np.hstack([env.get_attr("positions"), landmarks]).reshape(4000, -1)
    assert abs(draws).max() <= 1
    assert abs(np.sort(draws, axis=0) - np.linspace(-1, 1, 4000)[:, None]).max() < 0.07
    assert_allclose(np.corrcoef(draws.T), np.eye(draws.shape[1]), atol=0.07)


def test_padded_tag_is_grouped_tag_with_zeros():
    grouped, padded = (marlcore.make("tag", 5, layout=layout) for layout in ("grouped", "padded"))
    grouped.reset(seed=0), padded.reset(seed=0)
    for _ in range(30):
        actions = padded.sample_actions()
        got = padded.step(actions)[0]
        expected = grouped.step({"adversary": actions[:, :3], "agent": actions[:, 3:]})[0]
        assert_array_equal(got[:, :3], expected["adversary"])
        assert_array_equal(got[:, 3:], np.pad(expected["agent"], [(0, 0), (0, 0), (0, 2)]))


@pytest.mark.parametrize("name", ORIGINALS)
@pytest.mark.parametrize("spot", [0, 1e-200, 1e6])
def test_one_spot_and_infinite_actions_leave_everything_finite(name, spot):
    env = marlcore.make(name, continuous_actions=True)
    env.reset(seed=0)
    for attribute in ("positions", "landmarks"):
        places = np.full_like(env.get_attr(attribute), spot)
        places[0, 0] = 0
        env.set_attr(attribute, places[0])
    for _ in range(5):
        actions = [[np.inf, np.inf, np.inf, -np.inf, 1e38]] * env.num_agents
        _, reward, _, _, info = env.step(batched(env, actions))
        assert np.isfinite(info["state"]).all() and np.isfinite(reward).all()


def test_the_largest_sizes_run():
    tag = {"num_good": 512, "num_adversaries": 512, "num_obstacles": 1024}
    for name, settings in [("spread", {"N": 1024}), ("tag", tag)]:
        with marlcore.make(name, **settings) as env:
            env.reset(seed=0)
            assert np.isfinite(env.step(env.sample_actions())[4]["state"]).all()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("spread", {"N": 1025}, "N must be at most 1024"),
        ("spread", {"n": 3}, "Did you mean 'N'"),
        ("spread", {"local_ratio": 1.5}, "local_ratio must be at most 1"),
        ("tag", {"max_cycles": 0}, "max_cycles must be at least 1"),
        ("tag", {"num_good": 0, "num_adversaries": 0}, "no agent"),
        ("tag", {"layout": "stacked"}, "grouped"),
    ],
)
def test_impossible_settings_are_refused(name, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        marlcore.make(name, **settings)
