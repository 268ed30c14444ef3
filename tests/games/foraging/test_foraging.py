"""`foraging` by itself: quirks, older starts, episode settings, refusals and snapshots."""

from functools import partial

import numpy as np
import pytest

import marlcore
from marlcore.testing import check_env
from tests.support.grid_twins import assert_edited_snapshots_are_safe, mean_return

NONE, NORTH, SOUTH, WEST, EAST, LOAD = range(6)


def scene(foods, players, **others):
    def listed(pieces):
        return [dict(zip(("row", "col", "level"), piece, strict=True)) for piece in pieces]

    return {"foods": listed(foods), "players": listed(players), **others}


def started(foods, players, **settings):
    env = marlcore.make("foraging", players=len(players), autoreset="disabled", **settings)
    env.reset(options={"scene": scene(foods, players)})
    return env


def cells_after(env, actions):
    return env.step([actions])[4]["state"].reshape(-1, 3)[-len(actions) :, :2].tolist()


def test_players_swap_cells_and_step_onto_one_who_is_blocked():
    env = started([(5, 5, 1)], [(0, 0, 1), (0, 1, 1), (0, 3, 1)])
    assert cells_after(env, [EAST, WEST, NORTH]) == [[0, 1], [0, 0], [0, 3]]
    assert cells_after(env, [EAST, EAST, WEST]) == [[0, 1], [0, 1], [0, 3]]


def test_a_player_beside_two_foods_loads_the_northern_one_even_at_the_edge():
    env = started([(0, 3, 1), (2, 3, 2)], [(1, 3, 2)])
    assert env.step([[LOAD]])[1].tolist() == [[np.float32(1 / 3)]]
    assert env.step([[LOAD]])[1].tolist() == [[np.float32(2 / 3)]]


def test_the_last_food_terminates_even_on_the_last_step():
    for action, flags in ((LOAD, (True, False)), (NONE, (False, True))):
        env = started([(2, 3, 1)], [(1, 3, 1)], max_episode_steps=1)
        assert tuple(flag.item() for flag in env.step([[action]])[2:4]) == flags


@pytest.mark.parametrize(("version", "last", "top"), [("v1", 6, 3), ("v2", 7, 3), ("v3", 7, 4)])
def test_older_starts(version, last, top):
    for coop, levels in (("", range(1, top + 1)), ("-coop", range(2, 5))):
        env = marlcore.make(f"Foraging-8x8-2p-2f{coop}-{version}", 500)
        pieces = env.reset(seed=0)[1]["state"].reshape(500, 4, 3)
        assert pieces[:, 2:, :2].max(axis=(0, 1)).tolist() == [last, last]
        assert set(pieces[:, :2, 2].flat) == set(levels)


@pytest.mark.parametrize("name", ["8x8-2p-2f-coop", "10x10-3p-3f", "15x15-4p-5f", "9x9-8p-4f-coop"])
def test_the_script_takes_nearly_all_the_food(name):
    env = marlcore.make(f"Foraging-{name}-v3", 200)
    assert mean_return(env, env.scripted_actions) > 0.9 > 2 * mean_return(env, env.sample_actions)


@pytest.mark.parametrize("settings", [{"sight": 1}, {"sight": 2, "grid_observation": True}])
@pytest.mark.parametrize("layout", ["stacked", "grouped", "padded"])
def test_the_contract_of_a_batch(layout, settings):
    check_env(marlcore.make("foraging", 3, layout=layout, field_size=(5, 9), **settings))


def test_episode_settings_play_as_those_of_make():
    values = {"sight": 1, "force_coop": True, "penalty": 0.5, "normalize_reward": False}
    fixed, changed = marlcore.make("foraging", 32, **values), marlcore.make("foraging", 32)
    changed.set_options(values)
    assert np.array_equal(fixed.reset(seed=0)[0], changed.reset(seed=0)[0])
    for step in range(120):
        actions = fixed.scripted_actions() if step % 3 else fixed.sample_actions()
        for ours, theirs in zip(fixed.step(actions)[:4], changed.step(actions), strict=False):
            assert np.array_equal(ours, theirs)
    with pytest.raises(ValueError, match="sight sets the observation's shape"):
        marlcore.make("foraging", grid_observation=True).reset(options={"sight": 1})


@pytest.mark.parametrize(
    ("given", "nearest"),
    [
        ("Foraging-8x8-2p-2f", "Foraging-8x8-2p-2f-v3"),
        ("Foraging-8x8-2s-3p-2f-Coop-v3", "Foraging-2s-8x8-3p-2f-coop-v3"),
        ("Foraging-10X10-4f-3p-v4", "Foraging-10x10-3p-4f-v3"),
    ],
)
def test_a_bad_id_names_the_nearest(given, nearest):
    with pytest.raises(ValueError, match=f"Did you mean '{nearest}'"):
        marlcore.make(given)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"field_size": 2}, "field_size must be at least 3"),
        ({"field_size": (8, 8, 8)}, "field_size must have 2 entries"),
        ({"field_size": 3, "players": 5, "starts": "v1"}, "4 cells to start in"),
        ({"min_player_level": 3}, "above max_player_level, 2"),
        ({"max_player_level": None}, "max_player_level must be an integer"),
        ({"max_food_level": [1, 2, 3]}, "must have 2 entries"),
        ({"min_food_level": 3}, "add up to only 2"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        marlcore.make("foraging", **settings)


PLAYERS = [(0, 0, 1), (0, 1, 2)]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (scene([(1, 8, 1)], PLAYERS), r"foods\[0\]'s col must be at most 7"),
        (scene([(1, 1, 5)], PLAYERS), "level must be at most 4"),
        (scene([(0, 1, 1)], PLAYERS), "row 0, column 1 shares its cell"),
        (
            scene([(1, 1, 1), (3, 3, 1), (5, 5, 1)], PLAYERS),
            "3 foods, but this game has room for 2",
        ),
        (scene([(1, 1, 1)], PLAYERS[:1]), "players must have 2 entries"),
        (scene([(1, 1, 2)], PLAYERS, food_spawned=1), "food_spawned must be at least 2"),
        (scene([], PLAYERS, field_size=[9, 9]), r"this game has \[8, 8\]"),
        (scene([], PLAYERS, episode_step=1), "Did you mean 'episode_steps'"),
    ],
)
def test_bad_scenes(bad, message):
    with pytest.raises(ValueError, match=message):
        marlcore.make("foraging").reset(options={"scene": bad})


def test_a_snapshot_opens_in_the_same_game_however_it_is_spelt():
    env = marlcore.make("Foraging-8x8-2p-2f-v3", 4)
    env.reset(seed=0)
    same = marlcore.make("foraging", 4, field_size=8, sight=8, max_player_level=[2, 2])
    same.restore(env.snapshot())
    assert same.call("get_scene") == env.call("get_scene")
    with pytest.raises(ValueError, match="level"):
        marlcore.make("foraging", 4, max_player_level=[2, 3]).restore(env.snapshot())


@pytest.mark.parametrize("grid", [False, True])
def test_edited_snapshots(grid):
    settings = {"max_episode_steps": 8, "grid_observation": grid, "render_mode": "rgb_array"}
    assert_edited_snapshots_are_safe(partial(marlcore.make, "foraging", 2, **settings), 150)
