"""`action_repeat` against a loop around one plain env, and settings that change by episode."""

from functools import partial

import numpy as np
import pytest

import marlcore
from marlcore.compiled.registry import find_game, game_names
from marlcore.testing import check_env
from marlcore.toolkit import tree_map
from tests.support.adapter_envs import turn_based
from tests.support.small_envs import MODES, TEAMS, Lives, assert_same, inline, zeros

SIMULTANEOUS = [name for name in game_names() if name != "hanabi"]


def assert_repeats(opened, steps):
    """Each of three envs plays as a lone env that is given each action up to three times."""
    env = opened(3, action_repeat=3, autoreset="disabled", illegal="pass")
    twins = [opened(1, autoreset="disabled", illegal="pass") for _ in range(3)]
    env.reset([0, 1, 2])
    for seed, twin in enumerate(twins):
        twin.reset([seed])
    for _ in range(steps):
        actions = env.sample_actions()
        obs, reward, terminated, truncated, info = env.step(actions)
        for index, twin in enumerate(twins):
            row_of = partial(tree_map, lambda array, i=index: array[i : i + 1])
            ticks = [twin.step(row_of(actions))]
            while len(ticks) < 3 and not ticks[-1][4]["done"][0]:
                ticks.append(twin.step(row_of(actions)))
            last = ticks[-1][4]
            np.testing.assert_allclose(
                row_of(reward), sum(t[1] for t in ticks), rtol=1e-5, atol=1e-6
            )
            assert_same(row_of(terminated), np.any([t[2] for t in ticks], 0))
            assert_same(row_of(truncated), np.any([t[3] for t in ticks], 0))
            for key in ("done", "alive"):
                assert_same(row_of(info[key]), last[key])
            for key in ("episode_step", "episode_length"):
                assert_same(row_of(info[key]), -(-last[key] // 3))
            if last["alive"].all():
                assert_same(row_of(obs), ticks[-1][0])
            twin.reset(options={"reset_mask": last["done"]})
        env.reset(options={"reset_mask": info["done"]})


@pytest.mark.parametrize("name", SIMULTANEOUS)
def test_a_game_repeats_as_a_loop_would(name):
    assert_repeats(partial(marlcore.make, name, max_episode_steps=8, num_threads=1), 5)


def test_python_envs_with_deaths_repeat_as_a_loop_would():
    lives = {"a": (0, 2, False), "b": (0, 4, True), "c": (0, 8, False)}
    assert_repeats(partial(inline, partial(Lives, lives)), 8)


@pytest.mark.parametrize("mode", MODES)
def test_births_deaths_and_masks_keep_the_contract(mode):
    lives = partial(Lives, None, TEAMS, masks="info")
    check_env(lives, 20, action_repeat=2, autoreset=mode, illegal="raise")
    check_env("battle", 20, map_name="3m", action_repeat=4, autoreset=mode)


@pytest.mark.parametrize(
    "opened", [partial(marlcore.make, "spread"), partial(inline, "Pendulum-v1")]
)
def test_a_limit_is_given_in_the_envs_steps_and_reported_in_the_batchs(opened):
    env = opened(max_episode_steps=10, action_repeat=4)
    env.reset(seed=0)
    lengths = [env.step(env.sample_actions())[4]["episode_length"][0] for _ in range(3)]
    assert env.max_episode_steps == 3 and lengths == [0, 0, 3]


def test_refusals():
    for opened in (partial(marlcore.make, "hanabi"), turn_based):
        with pytest.raises(ValueError, match="turn"):
            opened(action_repeat=2)
    with pytest.raises(ValueError, match="action_repeat"):
        marlcore.make("spread", action_repeat=0)


def rewards(env, steps=2):
    return np.array([env.step(zeros(env))[1] for _ in range(steps)])


def test_a_setting_lasts_one_episode_unless_it_is_kept():
    def spread(**settings):
        env = marlcore.make("spread", 2, max_episode_steps=2, **settings)
        env.reset(seed=0)
        return env

    usual, changed = rewards(spread(), 6), rewards(spread(local_ratio=0.25), 6)
    env = spread()
    env.reset(0, [{"local_ratio": 0.25}, None])
    assert_same(rewards(env), np.stack([changed[:2, 0], usual[:2, 1]], 1))
    env.set_options({"local_ratio": 0.25}, envs=1)  # the episodes that have begun are as they were
    assert_same(rewards(env), usual[2:4])
    assert_same(rewards(env), np.stack([usual[4:, 0], changed[4:, 1]], 1))
    other = spread()
    other.restore(env.snapshot())
    assert_same(rewards(other, 4), rewards(env, 4))


@pytest.mark.parametrize("name", game_names())
def test_every_game_takes_its_episode_settings_as_options_and_refuses_the_rest(name):
    env, twin = (marlcore.make(name, 2, num_threads=1) for _ in range(2))
    settings = find_game(name).settings
    defaults = {key: setting.default for key, setting in settings.items() if setting.per_episode}
    assert_same(env.reset(0, defaults)[0], twin.reset(0)[0])
    before = env.snapshot()
    for options in [{"no_such_setting": 1}, *({key: "many"} for key in settings)]:
        with pytest.raises((TypeError, ValueError)):
            env.reset(options=[defaults, options])
    assert env.snapshot() == before
