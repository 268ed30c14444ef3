"""Settings that change between episodes, fewer units, and repeated actions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import marlcore
from marlcore.games.battle import Battle

STOP = 1
CHANGES = {
    "allies_present": 3,
    "enemies_present": 2,
    "use_unit_ranges": False,
    "min_attack_range": 5.0,
    "step_mul": 13,
    "move_amount": 9.0,
    "max_distance_x": 32.0,
    "max_distance_y": 20.0,
    "heuristic_ai": True,
    "heuristic_rest": True,
    "reward_sparse": True,
    "reward_only_positive": True,
    "reward_death_value": 3.0,
    "reward_win": 7.0,
    "reward_defeat": -5.0,
    "reward_negative_scale": 2.0,
    "reward_scale": False,
    "reward_scale_rate": 1.0,
}


def test_every_setting_that_can_change_is_tried():
    assert set(CHANGES) == {name for name, one in Battle.settings.items() if one.per_episode}


def record(env, steps=250):
    """Play from fixed seeds. Return one row of numbers for each env."""
    env.reset(seed=[7] * env.num_envs)
    rows = []
    for _ in range(steps):
        obs, reward, *_, info = env.step(env.scripted_actions())
        arrays = (obs, reward, info["state"], info["action_mask"])
        rows += [array.reshape(env.num_envs, -1) for array in arrays]
    return np.hstack(rows)


@pytest.mark.parametrize("name", CHANGES)
def test_an_option_equals_the_setting_and_touches_no_other_env(name):
    base = {"map_name": "10gen_protoss", "reward_only_positive": False, "max_episode_steps": 60}
    base["heuristic_ai"] = name == "heuristic_rest"
    change = {name: CHANGES[name]}
    mixed = marlcore.make("battle", 3, num_threads=1, **base)
    mixed.set_options([None, change, None])
    usual, changed = (record(marlcore.make("battle", **base | one)) for one in ({}, change))
    assert not np.array_equal(usual, changed)
    assert_array_equal(record(mixed), np.vstack([usual, changed, usual]))


@pytest.mark.parametrize("name", ["2s3z", "MMM2", "corridor", "10gen_terran"])
def test_absent_units_take_no_part(name):
    env = marlcore.make("battle", 16, map_name=name, max_episode_steps=40)
    env.set_options({"allies_present": 3, "enemies_present": 2})
    _, info = env.reset(seed=0)
    assert info["alive"][:, :3].all()
    endings = 0
    for _ in range(50):
        obs, reward, terminated, truncated, info = env.step(env.scripted_actions())
        for array in (obs, reward, terminated, truncated, info["alive"]):
            assert not array[:, 3:].any()
        fresh = info["episode_step"] == 0
        assert not (info["env"]["dead_allies"] + info["env"]["dead_enemies"])[fresh].any()
        endings += fresh.sum()
    assert endings >= 16
    for scene in env.call("get_scene"):
        assert not any(unit["health"] for unit in scene["allies"][3:] + scene["enemies"][2:])


def test_a_win_over_fewer_enemies_still_earns_the_whole_rate():
    env = marlcore.make("battle", 7, map_name="8m", autoreset="disabled")
    env.reset(seed=0, options=[{"enemies_present": count} for count in (1, 2, 3, 4, 5, 1, 2)])
    returns = np.zeros(7)
    for _ in range(60):
        _, reward, *_, info = env.step(env.scripted_actions())
        returns += reward[:, 0]
    assert info["env"]["battle_won"].all()
    assert_array_equal(info["env"]["dead_enemies"], [1, 2, 3, 4, 5, 1, 2])
    assert_allclose(returns, 20, rtol=1e-5)


def test_slots_keep_their_types_and_a_scene_comes_back():
    env = marlcore.make("battle", map_name="MMM2")
    options = {"allies_present": 4, "enemies_present": 9}
    env.reset(seed=0)
    types = [unit["type"] for unit in env.call("get_scene")[0]["allies"]]
    obs, _ = env.reset(seed=0, options=options)
    scene = env.call("get_scene")[0]
    assert [unit["type"] for unit in scene["allies"]] == types
    assert_array_equal(env.reset(options={"scene": scene, **options})[0], obs)
    score = env.call("score", scene, scene)[0]
    assert score["max_reward"] == 9 * 10 + 200 + 8 * 45 + 125
    assert score["info"]["dead_allies"] == score["info"]["dead_enemies"] == 0


def test_a_random_map_draws_fewer_units_as_a_smaller_map_does():
    large = marlcore.make("battle", 20, map_name="10gen_zerg", n_units=9, n_enemies=12)
    small = marlcore.make("battle", 20, map_name="10gen_zerg", n_units=4, n_enemies=6)
    large.reset(seed=0, options={"allies_present": 4, "enemies_present": 6})
    small.reset(seed=0)
    for ours, theirs in zip(large.call("get_scene"), small.call("get_scene"), strict=True):
        assert (ours["allies"][:4], ours["enemies"][:6]) == (theirs["allies"], theirs["enemies"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"allies_present": 4}, "at most 3"),
        ({"enemies_present": 0}, "at least 1"),
        ({"allies_present": 1}, "only medivacs; it must be at least 2"),
        ({"enemies_present": 2}, "only medivacs; it must be at least 3"),
    ],
)
def test_impossible_counts_are_refused(options, words):
    teams = {"allies": {"stalker": 2, "medivac": 1}, "enemies": {"medivac": 2, "marine": 1}}
    with pytest.raises(ValueError, match=words):
        marlcore.make("battle", lineup=teams, **options)
    with pytest.raises(ValueError, match=words):
        marlcore.make("battle", lineup=teams).reset(options=options)


def test_a_mistyped_option_gets_the_nearest_name():
    with pytest.raises(ValueError, match="allies_present"):
        marlcore.make("battle").reset(options={"allies_presnt": 2})


@pytest.mark.parametrize("name", ["2s3z", "MMM2", "corridor", "10gen_terran"])
def test_a_repeated_action_that_has_become_illegal_is_a_stop(name):
    settings = {"map_name": name, "autoreset": "disabled"}
    repeating = marlcore.make("battle", 16, action_repeat=4, **settings)
    single = marlcore.make("battle", 16, **settings)
    repeating.reset(seed=0)
    _, info = single.reset(seed=0)
    stops = 0
    for step in range(16):
        actions = repeating.scripted_actions() if step % 3 else repeating.sample_actions()
        obs, reward, *_, repeated_info = repeating.step(actions)
        total = 0
        for _ in range(4):
            legal = np.take_along_axis(info["action_mask"], actions[..., None], 2)[..., 0]
            stops += (~legal & info["active"]).sum()
            expected, earned, *_, info = single.step(np.where(legal, actions, STOP))
            total = total + earned.astype(float)
        assert_array_equal(obs, expected)
        assert_array_equal(repeated_info["state"], info["state"])
        assert_allclose(reward, total, rtol=1e-6)
    assert stops > 20
