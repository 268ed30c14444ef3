"""`battle` gives SMAC's arrays, rewards and endings."""

import copy
from collections import Counter

import numpy as np
import pytest

import marlcore
from marlcore.games.battle.drawing import view_of
from marlcore.games.battle.scenarios import capability_config
from marlcore.testing import check_env
from tests.support.smac_reference import CASES, MAP_FACTS, V2_TYPES, Reference, battle, scene_of

SWITCHES = """obs_all_health obs_own_health obs_last_action obs_pathing_grid obs_terrain_height
obs_timestep_number state_last_action state_timestep_number use_unit_ranges obs_own_pos"""
each_case = pytest.mark.parametrize("case", CASES, ids=[case["map"] for case in CASES])


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-6)
    assert np.shape(actual) == np.shape(expected)


def battle_for(case, **settings):
    scales = {key: case[key] for key in ("max_distance_x", "max_distance_y")}
    return battle(case["map"], terrain="flat", **scales, **settings)


@each_case
@pytest.mark.parametrize("variant", [False, True])
def test_recorded_scenes(case, variant):
    expected = case["variant"] if variant else case
    env = battle_for(case, **expected.get("kwargs", {}))
    obs, info = env.reset(options={"scene": case})
    assert_close(obs[0], expected["obs"])
    assert_close(info["state"][0], expected["state"])
    assert info["action_mask"][0].tolist() == case["avail_actions"]
    assert info["alive"][0].tolist() == [unit["health"] > 0 for unit in case["allies"]]
    assert env.single_observation_space.shape == obs.shape[2:]
    score = env.call("score", case["before"], case)[0]
    assert_close(score["reward"], expected["reward"])
    assert_close(score["reward_battle"], expected["reward_battle"])
    assert (score["done"], score["info"]) == (case["terminated"], case["info"])
    assert score["max_reward"] == case["max_reward"]


@each_case
def test_recorded_transitions(case):
    for step in case["next_steps"]:
        after = {"episode_steps": step["episode_steps"]}
        for side in ("allies", "enemies"):
            after[side] = [
                {**unit, "health": health, "shield": shield}
                for unit, (health, shield) in zip(case[side], step[side], strict=True)
            ]
        score = battle_for(case, **step["kwargs"]).call("score", case, after)[0]
        assert_close(score["reward"], step["reward"])
        assert_close(score["reward_battle"], step["reward_battle"])
        assert (score["done"], score["info"]) == (step["terminated"], step["info"]), step["name"]


@pytest.mark.parametrize("name", MAP_FACTS)
def test_each_map_has_smacs_sizes_and_units(name):
    facts, env = MAP_FACTS[name], battle(name)
    obs, info = env.reset(seed=0)
    assert obs.shape == (1, facts["n_agents"], facts["obs_shape"])
    assert info["state"].shape == (1, facts["state_shape"])
    assert env.single_action_space.n == facts["n_actions"]
    assert env.max_episode_steps == facts["limit"]
    scene = scene_of(env)
    for side in ("allies", "enemies"):
        assert [unit["type"] for unit in scene[side]] == list(Counter(facts[side]).elements())
    order = [(unit["type"], unit["x"], unit["y"]) for unit in scene["allies"]]
    assert order == sorted(order)
    assert env.call("score", scene, scene)[0]["max_reward"] == facts["max_reward"]


@pytest.mark.parametrize(("seed", "name"), list(enumerate([*MAP_FACTS, *V2_TYPES, *V2_TYPES])))
def test_play_agrees_with_the_reference(seed, name):
    random = np.random.default_rng(seed)
    options = {switch: bool(random.integers(2)) for switch in SWITCHES.split() if seed % 4}
    options["obs_instead_of_state"] = seed % 7 == 0
    sizes = {"n_units": 7, "n_enemies": 5 + 4 * (seed % 2)} if name in V2_TYPES else {}
    env = battle(name, terrain="flat", reward_only_positive=seed % 2 == 0, **options, **sizes)
    obs, info = env.reset(seed=seed)
    for step in range(50):
        scene = scene_of(env)
        if step % 7 == 0 or info["done"][0]:
            expected_obs, state, masks = Reference(name, scene, **options).arrays()
            assert_close(obs[0], expected_obs)
            assert_close(info["state"][0], state)
            assert (info["action_mask"][0] == masks).all()
        if info["done"][0]:
            break
        actions = env.scripted_actions() if step % 3 else env.sample_actions()
        obs, reward, _, _, info = env.step(actions)
        if step % 5 == 0 or info["done"][0]:
            score = env.call("score", scene, scene_of(env))[0]
            assert_close(reward[0], [score["reward"]] * env.num_agents)
            assert score["done"] == info["done"][0]
            assert score["info"] == {key: info["env"][key][0] for key in score["info"]}


def test_a_win_terminates_and_pays_twenty_however_often_it_was_reset():
    env = battle(lineup={"allies": {"marine": 6}, "enemies": {"marine": 2}})
    for _ in range(3):
        _, info = env.reset(seed=0)
    while not info["done"][0]:
        _, _, terminated, truncated, info = env.step(env.scripted_actions())
    assert terminated.all() and not truncated.any() and info["env"]["battle_won"][0]
    np.testing.assert_allclose(info["episode_return"], 20, rtol=1e-6)


@pytest.mark.parametrize(("limit", "start"), [(None, 298), (500, 498), (2, 0)])
def test_the_limit_truncates_and_counts_a_scenes_steps(limit, start):
    env = battle("2s_vs_1sc", max_episode_steps=limit, continuing_episode=True)
    env.reset(seed=0)
    env.reset(options={"scene": {**scene_of(env), "episode_steps": start}})
    assert not env.step([[1, 1]])[4]["done"][0]
    _, _, terminated, truncated, info = env.step([[1, 1]])
    assert truncated.all() and not terminated.any()
    assert info["timeout"][0] and info["env"]["episode_limit"][0]


def test_the_terrain_shapes_masks_and_samples():
    env = battle("3m", obs_pathing_grid=True, obs_terrain_height=True)
    env.reset(seed=0)
    scene = scene_of(env)
    scene["allies"][0].update(x=0.5, y=8.5)
    obs, info = env.reset(options={"scene": scene})
    assert info["action_mask"][0, 0, 2:6].tolist() == [1, 0, 1, 1]  # x = -0.5 is in cell 0
    assert obs[0, 0, 4:12].tolist() == [1, 0, 1, 1, 1, 1, 0, 1]  # off the map reads 1
    assert obs[0, 0, 13] < obs[0, 0, 12] == obs[0, 0, 20] == 0.5


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s: s["allies"].pop(), "5 entries"),
        (lambda s: s["allies"].reverse(), "alphabetically"),
        (
            lambda s: s["enemies"][0].update(type="marine", health=1, shield=0),
            "enemies of 2s3z are",
        ),
        (lambda s: s["enemies"][0].update(type="stalkr"), "Did you mean 'stalker'"),
        (lambda s: s["enemies"][4].update(x=32), "off the 32 by 32 map"),
        (lambda s: s["enemies"][4].update(x=31.9999999), "off the 32 by 32 map"),
        (lambda s: s["allies"][0].update(y=-0.5), "off the 32 by 32 map"),
        (lambda s: s["allies"][0].update(y=3), "off the walkable ground"),
        (lambda s: s["allies"][0].update(x=np.nan), r"allies\[0\]'s x"),
        (lambda s: s["allies"][0].update(health=81), "between 0 and 80"),
        (lambda s: s["allies"][0].pop("x"), "lacks 'x'"),
        (lambda s: s.update(last_actions=[11] * 5), "at most 10"),
        (lambda s: s.update(episode_steps=121), "at most 120"),
        (lambda s: s.update(last_action=[]), "Did you mean 'last_actions'"),
    ],
)
def test_a_bad_scene_raises_and_changes_nothing(spoil, message):
    env, twin = battle("2s3z", 2), battle("2s3z", 2)
    env.reset(seed=0), twin.reset(seed=0)
    good = scene_of(env, 1)
    bad = copy.deepcopy(good)
    spoil(bad)
    with pytest.raises(ValueError, match=message):
        env.reset(seed=5, options=[{"scene": good}, {"scene": bad}])
    for _ in range(12):
        actions = twin.scripted_actions()
        np.testing.assert_array_equal(env.step(actions)[0], twin.step(actions)[0])


def test_a_scene_lasts_for_one_episode():
    env = marlcore.make("battle", map_name="3m", terrain="flat")
    env.reset(options={"scene": {**CASES[0], "episode_steps": 59}})
    assert env.step([[1, 1, 1]])[4]["done"][0]
    scene = scene_of(env)
    assert scene["episode_steps"] == 0 and {unit["health"] for unit in scene["allies"]} == {45}


def config_with(section, **changes):
    config = capability_config("10gen_zerg")
    config[section].update(changes)
    return {"map_name": "10gen_zerg", "capability_config": config}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"map_name": "mmm2"}, "Did you mean 'MMM2'.*'3m'.*'corridor'.*'10gen_zerg'"),
        ({"map_name": "3m", "n_units": 4}, "applies only to 10gen"),
        ({"map_name": "3m", "lineup": {}}, "not both"),
        ({"map_name": "corridor", "terrain": "strip"}, "not walkable"),
        ({"map_name": "10gen_zerg", "n_units": 257}, "at most 256"),
        ({"map_name": "10gen_zerg", "n_enemies": 0}, "at least 1"),
        (config_with("team_gen", weights=[0, 0, 1]), "fight alone"),
        (config_with("team_gen", dist_type="all_teams"), "weighted_teams"),
        (config_with("start_positions", map_x=64), "map_x"),
        ({"lineup": {"allies": {"marine": 1}}}, "lacks 'enemies'"),
        ({"lineup": {"allies": {"marines": 1}, "enemies": {}}}, "Did you mean 'marine'"),
        ({"lineup": {"allies": {"medivac": 1}, "enemies": {"marine": 1}}}, "can fight"),
        ({"lineup": {"allies": {"marine": 10**9}, "enemies": {"marine": 1}}}, "at most 256"),
    ],
)
def test_bad_settings_name_their_cause(settings, message):
    with pytest.raises(ValueError, match=message):
        marlcore.make("battle", **settings)


def test_a_lineup_is_laid_out_like_the_map_that_it_copies():
    lineup = {side: MAP_FACTS["MMM2"][side] for side in ("allies", "enemies")}
    custom, original = battle(lineup={**lineup, "terrain": "strip", "limit": 180}), battle("MMM2")
    original.reset(seed=0)
    for _ in range(12):
        original.step(original.scripted_actions())
    options = {"scene": scene_of(original)}
    (obs, info), (same_obs, same_info) = (env.reset(options=options) for env in (custom, original))
    np.testing.assert_array_equal(obs, same_obs)
    np.testing.assert_array_equal(info["state"], same_info["state"])


@pytest.mark.parametrize("name", V2_TYPES)
def test_smacv2_draws_teams_and_starts(name):
    env = battle(name, 600, n_units=3, n_enemies=5)
    env.reset(seed=0)
    types, reflected = Counter(), 0
    for scene in env.call("get_scene"):
        allies, enemies = ([unit["type"] for unit in scene[side]] for side in ("allies", "enemies"))
        assert allies == sorted(enemies[:3])
        assert set(allies) not in ({"medivac"}, {"baneling"})
        types.update(allies)
        ours, theirs = (
            np.array([(u["x"], u["y"]) for u in scene[s]]) for s in ("allies", "enemies")
        )
        if np.abs(ours - 16).max() > 2.5:
            reflected += 1
            assert ours[:, 0].max() < 17.5 and theirs[:, 0].min() > 13.5
            mirrored = theirs[:3] * [-1, 1] + [32, 0]
            assert np.abs(np.sort(mirrored, 0) - np.sort(ours, 0)).max() < 4.5
        else:
            assert np.abs(np.abs(theirs - 16) @ [1, -1]).max() < 5  # on the diagonals
    assert 250 < reflected < 350
    shares = [types[unit] / types.total() for unit in V2_TYPES[name]]
    np.testing.assert_allclose(shares, [0.45, 0.45, 0.1], atol=0.035)


def test_smacv2_sizes_and_defaults():
    sizes = {name: battle(name).single_observation_space.shape[0] for name in V2_TYPES}
    assert sizes == {"10gen_terran": 82, "10gen_protoss": 92, "10gen_zerg": 82}
    assert battle(**config_with("team_gen")).single_observation_space.shape == (80,)
    assert battle("10gen_terran", n_units=6, n_enemies=4).single_action_space.n == 12


def test_smacv2_pays_nothing_for_enemy_recovery():
    env = battle("10gen_protoss")
    env.reset(seed=0)
    healed, hurt = scene_of(env), scene_of(env)
    hurt["enemies"][0]["shield"] -= 10
    assert env.call("score", hurt, healed)[0]["reward"] == 0
    assert env.call("score", healed, hurt)[0]["reward_battle"] == 10


@pytest.mark.parametrize("autoreset", ["same_step", "next_step", "disabled"])
@pytest.mark.parametrize("name", ["3m", "10gen_terran"])
def test_conformance(name, autoreset):
    check_env(marlcore.make("battle", 5, map_name=name, autoreset=autoreset))


def test_the_picture_shows_teams_and_deaths():
    env = battle("3m", render_mode="rgb_array")
    env.reset(seed=0)
    scene = scene_of(env)
    scene["enemies"][0]["health"] = 0
    env.reset(options={"scene": scene})
    picture = env.render()[0].astype(int)
    assert picture.shape == (368, 640, 3)  # the walkable strip, not the whole map
    x, y = view_of("strip").pixel_centers()

    def tint(unit):
        red, _, blue = picture[abs(y - unit["y"]).argmin(), abs(x - unit["x"]).argmin() + 4]
        return blue - red

    assert tint(scene["allies"][0]) > 150 and tint(scene["enemies"][1]) < -150
    assert abs(tint(scene["enemies"][0])) < 60
