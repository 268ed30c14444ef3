"""The particle games at their limits: padding, pile-ups, the largest sizes, and refusals."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import marlcore
from marlcore.layout.trees import tree_map
from tests.games.particles.originals import either_actions, every_game


@every_game
@either_actions
def test_a_padded_game_is_the_grouped_one_with_zeros(name, continuous):
    grouped, padded = (
        marlcore.make(name, 5, layout=layout, continuous_actions=continuous)
        for layout in ("grouped", "padded")
    )
    grouped.reset(seed=0), padded.reset(seed=0)

    def pad(groups, like):
        whole = np.zeros_like(like)
        for group, slots in grouped.groups.items():
            whole[:, slots][tuple(map(slice, groups[group].shape))] = groups[group]
        return whole

    for _ in range(30):
        actions = grouped.sample_actions()
        got, reward, *_ = padded.step(pad(actions, padded.sample_actions()))
        expected, expected_reward, *_ = grouped.step(actions)
        assert_array_equal(got, pad(expected, got))
        assert_array_equal(reward, expected_reward)


def test_a_word_that_only_padding_has_never_reaches_the_game():
    env = marlcore.make("speaker_listener", layout="padded", illegal="pass")
    env.reset(seed=0)
    with pytest.raises(ValueError, match="outside that agent's action space"):
        env.step([[4, 0]])


@every_game
@pytest.mark.parametrize("spot", [0, 1e-200, 1e6])
def test_one_spot_and_infinite_actions_leave_everything_finite(name, spot):
    env = marlcore.make(name, continuous_actions=True, render_mode="rgb_array")
    env.reset(seed=0)
    for attribute in ("positions", "landmarks"):
        places = np.full_like(env.get_attr(attribute)[0], spot)
        places[:1] = 0
        env.set_attr(attribute, places)
    absurd = np.float32([np.inf, np.inf, np.inf, -np.inf, 1e38])
    for _ in range(5):
        actions = tree_map(lambda a: np.resize(absurd, a.shape), env.scripted_actions())
        _, reward, _, _, info = env.step(actions)
        assert np.isfinite(info["state"]).all() and np.isfinite(reward).all()
    assert env.render()[0].any()


TEAMS = {"num_good": 512, "num_adversaries": 512}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("spread", {"N": 1024}),
        ("spread", {"N": 1024, "knn_mode": "masked", "radius": 9}),
        ("adversary", {"N": 1023, "num_agent_neighbors": 3, "benchmark_data": True}),
        ("push", {"num_agent_neighbors": 1024, "num_landmark_neighbors": 1024}),
        ("tag", {**TEAMS, "num_obstacles": 1024}),
        ("world_comm", {**TEAMS, "num_obstacles": 512, "num_food": 256, "num_forests": 64}),
    ],
)
def test_the_largest_sizes_run(name, settings):
    with marlcore.make(name, **settings) as env:
        env.reset(seed=0)
        assert np.isfinite(env.step(env.scripted_actions())[4]["state"]).all()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("spread", {"N": 1025}, "N must be at most 1024"),
        ("spread", {"n": 3}, "Did you mean 'N'"),
        ("spread", {"local_ratio": 1.5}, "local_ratio must be at most 1"),
        ("tag", {"max_cycles": 0}, "max_cycles must be at least 1"),
        ("tag", {"num_good": 0, "num_adversaries": 0}, "no agent"),
        ("tag", {"layout": "stacked"}, "grouped"),
        ("world_comm", {"num_food": 0}, "num_food must be at least 1"),
        ("world_comm", {"num_forests": 65}, "num_forests must be at most 64"),
        ("push", {"knn_mode": "mask"}, "Did you mean 'masked'"),
        ("push", {"radius": 0}, "radius must be at least"),
        ("adversary", {"num_agent_neighbors": 0}, "must be at least 1"),
        ("crypto", {"radius": 1}, "unknown crypto setting"),
    ],
)
def test_impossible_settings_are_refused(name, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        marlcore.make(name, **settings)
