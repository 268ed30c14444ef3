"""`smax` as a batch: endings, both sides as agents, scenes, snapshots, pictures and refusals."""

import json
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import marlcore
from marlcore.games.smax.keywords import MAPS
from marlcore.rollouts import evaluate
from marlcore.testing import check_env
from tests.games.smax import original
from tests.games.smax.original import CASES
from tests.support.small_envs import assert_same

make = partial(marlcore.make, "smax")


def marine(x, y=16, **more):
    return {"type": "marine", "x": x, "y": y, **more}


def started(allies, enemies, **settings):
    env = make(1, num_allies=len(allies), num_enemies=len(enemies), **settings)
    env.reset(options={"scene": {"allies": allies, "enemies": enemies}})
    return env


def play(env, steps):
    return [
        env.step(env.scripted_actions() if i % 3 else env.sample_actions()) for i in range(steps)
    ]


def test_every_map_is_compared_with_the_original():
    assert sorted(MAPS) == sorted(original.MAPS)


@pytest.mark.parametrize("case", ["2s3z", *list(CASES)[len(MAPS) :]])
def test_the_batchs_contract(case):
    with make(4, **CASES[case]) as env:
        check_env(env)


def test_an_episode_has_101_steps_and_is_then_truncated():
    env = started([marine(2)], [marine(30)], enemy="agents")
    ends = [env.step([[4, 4]])[2:4] for _ in range(101)]
    assert not np.any(ends[:100]) and ends[100][1].all() and not ends[100][0].any()


def test_the_dead_see_nothing_are_still_paid_and_end_with_the_episode():
    env = started([marine(0.1), marine(10)], [marine(14, health=18)], enemy_shoots=False)
    obs, reward, terminated, _, info = env.step([[3, 5]])
    assert (
        info["alive"].tolist() == [[False, True]] and not terminated.any() and not obs[0, 0].any()
    )
    np.testing.assert_allclose(reward, 9 / 45)
    _, reward, terminated, _, info = env.step([[0, 5]])
    assert terminated.all() and info["final"]["env"]["battle_won"].all()
    np.testing.assert_allclose(reward, 1 + 9 / 45)


@pytest.mark.parametrize(
    ("health", "zero_sum", "paid"),
    [(9, False, [0.2, 0.2]), (9, True, [0, 0]), (45, False, [3.2, 0.2]), (45, True, [3, -3])],
)
def test_a_win_and_a_draw(health, zero_sum, paid):
    settings = {"enemy": "agents", "use_self_play_reward": zero_sum, "won_battle_bonus": 3}
    env = started([marine(10, health=health)], [marine(14, health=9)], **settings)
    _, reward, terminated, _, info = env.step([[5, 5]])
    np.testing.assert_allclose(reward, [paid], rtol=1e-6)
    assert terminated.all() and info["final"]["env"]["battle_won"].tolist() == [health == 45]


@pytest.mark.parametrize("map_name", ["2s3z", "5m_vs_6m", "smacv2_10_units"])
def test_enemy_agents_that_follow_the_script_are_the_scripted_enemy(map_name):
    one, both = (make(8, map_name=map_name, enemy=e, layout="padded") for e in ("script", "agents"))
    one.reset(seed=0), both.reset(seed=0)
    for _ in range(60):
        (obs, reward, *_), (all_obs, all_rewards, *_) = (
            env.step(env.scripted_actions()) for env in (one, both)
        )
        assert_same([all_obs[:, : one.num_agents], all_rewards[:, : one.num_agents]], [obs, reward])


def test_sides_of_unlike_sizes_are_grouped():
    env = make(2, map_name="3s_vs_5z", enemy="agents")
    env.reset(seed=0)
    assert env.layout == "grouped"
    assert {name: space.n for name, space in env.single_action_space.items()} == {
        "ally": 10,
        "enemy": 8,
    }
    assert play(env, 3)[-1][0]["enemy"].shape == (2, 5, 101)


@pytest.mark.parametrize("action_type", ["discrete", "continuous"])
def test_the_script_wins_where_it_is_stronger(action_type):
    env = make(64, num_allies=6, num_enemies=4, action_type=action_type)
    score = evaluate(env, lambda obs, info: env.scripted_actions(), 64)
    assert score.info["battle_won"].mean() > 0.8


LARGE = {"num_allies": 128, "num_enemies": 97, "smacv2_unit_type_generation": True}


@pytest.mark.parametrize("switch", ["MARLCORE_PORTABLE", "MARLCORE_NO_AVX512"])
@pytest.mark.parametrize("settings", [*CASES.values(), LARGE], ids=[*CASES, "large"])
def test_instruction_sets_and_snapshots_change_nothing(settings, switch, monkeypatch):
    env = make(5, **settings)
    monkeypatch.setenv(switch, "1")
    other = make(5, **settings)
    allowed = ["portable"] if switch == "MARLCORE_PORTABLE" else ["portable", "avx2"]
    assert other.get_attr("instruction_set")[0] in allowed
    env.reset(seed=3)
    play(env, 3)
    other.restore(env.snapshot())
    assert_same(*(play(batch, 6 if settings is LARGE else 24)[::5] for batch in (env, other)))
    assert other.snapshot() == env.snapshot()


@pytest.mark.parametrize("case", ["smacv2_5_units", "0.1 2s3z", "conic and continuous"])
def test_a_scene_gives_the_same_frame_again(case):
    env, other = make(1, **CASES[case]), make(1, **CASES[case])
    env.reset(seed=0)
    for _ in range(30):
        obs, *_, info = play(env, 2)[-1]
        scene = json.loads(json.dumps(env.call("get_scene")[0]))
        again, shown = other.reset(options={"scene": scene})
        assert_same([again, shown["state"], shown["alive"]], [obs, info["state"], info["alive"]])


def test_a_scenes_steps_count_toward_the_limit():
    env = make(1, num_allies=1, num_enemies=1)
    env.reset(
        options={"scene": {"allies": [marine(2)], "enemies": [marine(30)], "episode_steps": 99}}
    )
    assert [env.step([[4]])[3].item() for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    ("ally", "words"),
    [
        (marine(3, health=46), r"allies\[0\] has more than its type's full health"),
        (marine(90), "far off the field"),
        (marine(float("nan")), r"allies\[0\]'s x"),
        (marine(3, target=1), "target"),
        (marine(3, target=-0.5), "no whole number"),
        ({"type": "zelot", "x": 3, "y": 3}, "zealot"),
        ({"type": "marine", "x": 3}, "y"),
    ],
)
def test_a_bad_scene(ally, words):
    with pytest.raises(ValueError, match=words):
        started([ally], [marine(20)])


def test_an_edited_snapshot_is_refused_or_can_be_played():
    source, target = (make(2, observation_type="conic", render_mode="rgb_array") for _ in range(2))
    source.reset(seed=0)
    sound, units, refused = source.snapshot(), source._game.memory["units"], 0
    for column in range(units.shape[-1]):
        for value in (np.nan, np.inf, -1e13, 1e13, -1, -0.5, 0, 4, 5, 6):
            source.restore(sound)
            units[0, ::3, column] = value
            try:
                target.restore(source.snapshot())
            except ValueError:
                refused += 1
                continue
            assert all(np.isfinite(result[0]).all() for result in play(target, 3))
    assert 20 < refused < 60


def test_a_scenario_of_the_originals_is_the_same_game_as_its_map():
    fields = {"num_allies": 3, "num_enemies": 5, "unit_types": np.uint8([2] * 3 + [3] * 5)}
    named = make(1, map_name="3s_vs_5z")
    named.reset(seed=0)
    for scenario in (fields, SimpleNamespace(**fields, smacv2_position_generation=False)):
        assert make(1, scenario=scenario).restore(named.snapshot())[0].shape == (1, 3, 101)


def test_the_rules_may_be_a_number_as_the_command_line_gives_them():
    assert make(1, rules=0.1).configuration() == make(1, rules="0.1").configuration()
    assert make(1, rules=0.1).configuration() != make(1).configuration()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"map_name": "2s3Z"}, "2s3z"),
        ({"rules": "0.3"}, "rules"),
        ({"map_name": "3m", "num_allies": 4}, "num_allies is 4, but 3m has 3"),
        ({"map_name": "3m", "scenario": {}}, "not both"),
        ({"scenario": {"num_allies": 1, "num_enemies": 1, "unit_types": [0]}}, "unit_types"),
        ({"scenario": {"num_allies": 1, "num_enemies": 1, "unit_types": [0, 6]}}, "type 6"),
        ({"num_enemies": 129}, "at most 128"),
        ({"unit_type_health": [45]}, "has 1 entries, but there are 6"),
        ({"unit_type_health": [0] * 6}, "unit_type_health"),
        ({"unit_type_attacks": [np.nan] * 6}, "unit_type_attacks"),
        ({"unit_type_names": ["a"] * 6}, "distinct"),
    ],
)
def test_bad_settings(settings, words):
    with pytest.raises(ValueError, match=words):
        make(1, **settings)


def test_the_picture_shows_each_side_where_it_stands():
    env = started([marine(8, 24)], [marine(24, 8)], render_mode="rgb_array")
    picture = np.asarray(env.render(envs=0)).reshape(640, 640, 3).astype(int)
    ally, enemy = picture[160, 160], picture[480, 480]
    assert ally[2] > ally[0] + 50 and enemy[0] > enemy[2] + 50
