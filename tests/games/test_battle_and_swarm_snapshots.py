"""Which snapshots `battle` and `swarm` accept, and that none of them can crash the process."""

import copy
import platform

import numpy as np
import pytest

import marlcore
from marlcore._ext.games.battle.core import FLOAT_ROWS, INT_ROWS
from marlcore.games.battle.catalog import MAP_NAMES
from marlcore.games.battle.scenarios import capability_config
from tests.conftest import ROOT
from tests.support import first_release_games
from tests.support.first_release_games import SCENE, digest_of_play


def released(case):
    with np.load(ROOT / "tests/data/first_release_games.npz") as records:
        return records[case].tobytes(), str(records[f"{case}: digest"])


@pytest.mark.parametrize("case", first_release_games.CASES)
def test_snapshots_of_the_first_release_play_on_as_they_did(case):
    snapshot, digest = released(case)
    env = first_release_games.make(case)
    env.restore(snapshot)
    env.restore(env.snapshot())
    played = digest_of_play(env)
    assert (
        played == digest or platform.system() != "Linux"
    )  # Other maths libraries round otherwise.


def test_new_options_replace_the_distances_that_an_old_snapshot_kept():
    env, fresh = (first_release_games.make("kept distance") for _ in range(2))
    env.restore(released("kept distance")[0])
    for batch in (env, fresh):
        batch.set_options({"red_distance": 2})
    np.testing.assert_array_equal(env.reset(seed=1)[0], fresh.reset(seed=1)[0])


def lineup(allies=None, enemies=None, **others):
    sides = {"allies": allies or {"marine": 2}, "enemies": enemies or {"marine": 2}}
    return {"lineup": sides | others}


def terran(**changes):
    config = capability_config("10gen_terran")
    config["team_gen"] |= changes
    shipped = {"use_unit_ranges": True, "obs_own_pos": True}
    return {"map_name": "10gen_terran", "capability_config": config, **shipped}


def saved_by(settings):
    env = marlcore.make("battle", **settings)
    env.reset(seed=0)
    return env.snapshot(), digest_of_play(env, 30)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"map_name": "8m", "terrain": "strip", "max_episode_steps": 120}),
        ({}, {"use_unit_ranges": False, "obs_own_pos": False, "obs_own_health": False}),
        ({}, {"allies_present": 8, "enemies_present": np.int64(8), "move_amount": 2}),
        ({"map_name": "10gen_zerg"}, {"map_name": "10gen_zerg", "n_units": 5, "n_enemies": 5}),
        ({"map_name": "10gen_terran"}, terran(env_key="team_gen")),
        (lineup(), lineup({"zealot": 0, "marine": np.int64(2)}, ally_start=np.array([9, 16]))),
        (
            lineup(terrain="strip", limit=40),
            lineup() | {"terrain": "strip", "max_episode_steps": 40},
        ),
    ],
)
def test_the_same_game_written_another_way_opens_the_snapshot(one, other):
    for source, target in ((one, other), (other, one)):
        snapshot, future = saved_by(source)
        env = marlcore.make("battle", **target)
        env.restore(snapshot)
        assert digest_of_play(env, 30) == future


MIXED, REVERSED = {"zealot": 1, "marine": 2}, {"marine": 2, "zealot": 1}


@pytest.mark.parametrize(
    ("one", "other", "name"),
    [
        (lineup(enemies=MIXED), lineup(enemies=REVERSED), "lineup"),
        (lineup(allies=MIXED), lineup(allies=REVERSED), "lineup"),
        (lineup(), lineup(enemy_start=(20, 16)), "lineup"),
        (lineup(), lineup(terrain="strip"), "terrain"),
        (terran(), terran(weights=[0.5, 0.4, 0.1]), "capability_config"),
        (terran(), terran() | {"use_unit_ranges": None}, "use_unit_ranges"),
    ],
)
def test_another_game_refuses_it(one, other, name):
    with pytest.raises(ValueError, match=f"has setting {name} ="):
        marlcore.make("battle", **other).restore(saved_by(one)[0])


def test_an_old_snapshot_is_refused_by_a_lineup_in_another_order():
    settings = copy.deepcopy(first_release_games.CASES["lineup"][1])
    settings["lineup"]["enemies"] = dict(sorted(settings["lineup"]["enemies"].items()))
    with pytest.raises(ValueError, match="has setting lineup ="):
        marlcore.make("battle", 2, max_episode_steps=25, **settings).restore(released("lineup")[0])


@pytest.mark.parametrize("name", MAP_NAMES)
def test_whatever_play_leads_to_passes_the_checks(name):
    env = marlcore.make("battle", 8, map_name=name, move_amount=32, step_mul=24, illegal="pass")
    env.reset(seed=0)
    rng = np.random.default_rng(0)
    for step in range(12):
        wild = rng.integers(env.single_action_space.n, size=(8, env.num_agents))
        env.step(env.scripted_actions() if step % 3 else wild)
        snapshot = env.snapshot()
        env.restore(snapshot)
        assert env.snapshot() == snapshot


def edited(env, name, index, value):
    """Return a snapshot in which one value of the game's memory is replaced."""
    array = env._game.memory[name]
    before, array[index] = array[index].copy(), value
    snapshot = env.snapshot()
    array[index] = before
    return snapshot


@pytest.mark.parametrize(
    ("row", "slot", "value"),
    [
        ("kind", 0, 10),
        ("kind", 0, 5),  # A medivac's mask would be wider than this map's.
        ("last_action", 0, 11),
        ("target", 0, 10),
        ("target", 12, 0),
        ("victim", 0, -2),
        ("countdown", 0, 1),
        ("heuristic_target", 0, 1),
        ("layer", 0, 2),
        ("x", 3, 32),
        ("y", 3, np.nan),
        ("goal_x", 7, -40),
        ("health", 12, 1),
        ("radius", 0, -100),
    ],
)
def test_a_battle_names_the_row_that_was_edited(row, slot, value):
    env = marlcore.make("battle", 2, map_name="2s3z")
    env.reset(seed=0)
    name, rows = ("reals", FLOAT_ROWS) if row in FLOAT_ROWS else ("wholes", INT_ROWS)
    before = env.snapshot()
    with pytest.raises(ValueError, match=f"damaged: {row}"):
        env.restore(edited(env, name, (1, rows.index(row), slot), value))
    assert env.snapshot() == before


@pytest.mark.parametrize(
    ("game", "settings", "options"),
    [
        ("battle", {"map_name": "MMM", "terrain": "octagon", "obs_last_action": True}, None),
        ("battle", {"map_name": "10gen_terran", "heuristic_ai": True}, None),
        ("battle", {"map_name": "2m_vs_1z", "obs_terrain_height": True}, {"scene": SCENE}),
        ("swarm", {"blues": 3, "reds": 4, "scripted": "blue"}, {"red_distance": 0.3}),
    ],
)
@pytest.mark.long
def test_an_edited_snapshot_is_refused_or_plays_safely(game, settings, options):
    env = marlcore.make(game, max_episode_steps=12, num_threads=1, **settings)
    env.set_options(options)
    env.reset(seed=0)
    digest_of_play(env, 9)
    start, memory, rng = env.snapshot(), env._game.memory, np.random.default_rng(0)
    names = [name for name in memory if name != "rng"]
    chances = np.sqrt([memory[name].size for name in names])
    numbers = [-2, -1, 0, 1, 2, 5, 19, 20, 31, 32, 100, 2**24, 2**31 - 1, -(2**31)]
    refused = 0
    for _ in range(150):
        env.restore(start)
        name = rng.choice(names, p=chances / chances.sum())
        array = memory[name]
        values = [*numbers, np.nan, np.inf, 1e30, 1e-40] if array.dtype.kind == "f" else numbers
        value = np.array(rng.choice(values)).astype(array.dtype)
        try:
            env.restore(edited(env, name, tuple(rng.integers(array.shape)), value))
        except ValueError:
            refused += 1
            continue
        for _ in range(5):
            obs, reward, *_ = env.step(env.scripted_actions())
            assert np.isfinite(obs).all() and np.isfinite(reward).all()
    assert 30 < refused < 140
