"""What the twin adds to the rules: state, scenes, script, snapshots, drawing and refusals."""

import itertools

import numpy as np
import pytest

import marlcore
from marlcore.compiled.row_check import check_rows
from marlcore.compiled.simulation import new_game
from marlcore.engine import snapshot as snapshots
from marlcore.games.hanabi import SMALL, Hanabi
from marlcore.games.hanabi.tables import TABLE, as_tables
from marlcore.layout.comparison import describe_difference
from marlcore.testing import check_env

#: For the small game: player_0 holds R1 and R2, and player_1 holds Y1 and Y5.
DECK = ["R1", "R2", "Y1", "Y5", "R3", "Y2"]


def tables_of(env):
    return as_tables(np.array(env.get_attr("table")))


def start(scene, **settings):
    env = marlcore.make("hanabi", **{**SMALL, **settings})
    return env, *env.reset(seed=0, options={"scene": scene})


def mean_score(policy, **settings):
    with marlcore.make("hanabi", 300, autoreset="disabled", **settings) as env:
        info = env.reset(seed=0)[1]
        while info["active"].any():
            info = env.step(getattr(env, policy)())[4]
        return info["env"]["score"].mean()


@pytest.mark.parametrize("autoreset", ["same_step", "next_step", "disabled"])
@pytest.mark.parametrize("settings", [SMALL, {"players": 5, "max_episode_steps": 7}])
def test_the_contract(autoreset, settings):
    check_env("hanabi", steps=40, autoreset=autoreset, **settings)


@pytest.mark.long
def test_any_variant_writes_its_rows_whole_and_nothing_beyond():
    rng = np.random.default_rng(0)
    ranges = {name: (s.low, s.high) for name, s in Hanabi.settings.items() if s.high}
    for ends in itertools.product(*ranges.values()):
        settings = dict(zip(ranges, ends, strict=True), random_start_player=False)
        settings["observation_type"] = rng.choice(Hanabi.settings["observation_type"].choices)
        cards = settings["colors"] * max(3, 2 * settings["ranks"])
        settings["hand_size"] = min(settings["hand_size"], cards // settings["players"])
        if settings["hand_size"]:
            check_rows(*new_game(Hanabi, 1, None, settings))


def test_the_state_is_the_movers_hand_and_view_its_seat_and_the_turns_left():
    with marlcore.make("hanabi", 20, players=3, autoreset="disabled") as env:
        obs, info = env.reset(seed=0)
        moves_without_a_deck, seen = np.zeros(20, int), set()
        while (rows := np.flatnonzero(info["active"].any(1))).size:
            mover = info["active"][rows].argmax(1)
            hand, view, seat, left = np.split(info["state"][rows], [125, -6, -3], axis=1)
            assert np.array_equal(hand, obs[rows, mover - 1, :125])  # as the last player sees it
            assert np.array_equal(view, obs[rows, mover])
            assert np.array_equal(seat, info["active"][rows])
            assert np.array_equal(left, np.arange(3) < 3 - moves_without_a_deck[rows, None])
            seen.update(left.sum(1).tolist())
            moves_without_a_deck += obs[:, 0, 253] == 0
            obs, *_, info = env.step(env.scripted_actions())
    assert seen == {1, 2, 3}


def test_the_last_life_takes_the_score_back():
    env, *_ = start({"deck": DECK})
    assert env.step([[2, 0]])[1].tolist() == [[1, 1]]
    _, reward, terminated, _, info = env.step([[0, 3]])
    assert reward.tolist() == [[-1, -1]] and terminated.all()
    assert (info["final"]["env"]["score"], info["final"]["env"]["cards_played"]) == (0, 1)


@pytest.mark.parametrize(
    ("settings", "least"),
    [({}, 21), ({"players": 3}, 19.5), ({"players": 4}, 19.5), ({"players": 5}, 18.5), (SMALL, 6)],
)
def test_the_script_is_far_better_than_random_play(settings, least):
    assert mean_score("scripted_actions", **settings) > least
    assert mean_score("sample_actions", **settings) < 0.1


def test_the_script_does_not_look_at_its_own_cards():
    """Other faces on the mover's cards, and in the deck, never change its move."""
    rng = np.random.default_rng(0)
    game = new_game(
        Hanabi, 200, None, {"players": 3, "random_start_player": False, "shaping_weight": 0}
    )[0]
    with marlcore.make("hanabi", 200, players=3) as env:
        env.reset(seed=0)
        for _ in range(60):
            game.memory["table"][:] = env.get_attr("table")
            tables = as_tables(game.memory["table"])
            own = np.arange(200), tables["turn"]
            for field in ("color", "rank"):
                tables["hands"][field][own] = rng.integers(5, size=(200, 8))
            tables["deck"] = rng.integers(25, size=tables["deck"].shape)
            actions = env.scripted_actions()
            assert np.array_equal(game.scripted_actions(0, 200), actions)
            env.step(actions)


def test_a_scene_fixes_the_top_of_the_deck_and_chance_the_rest():
    with marlcore.make("hanabi", 50, max_life_tokens=9, colors=2, hand_size=2) as env:
        env.reset(seed=0, options={"scene": {"deck": DECK, "first_player": 1}})
        assert (tables_of(env)["turn"] == 1).all()
        for _ in range(3):
            env.step(np.full((50, 2), 2))
        decks = tables_of(env)["deck"]
        assert (decks[:, :6] == [0, 1, 5, 9, 2, 6]).all() and len(set(decks[:, 6])) > 4
        env.reset()
        assert len(set(tables_of(env)["deck"][:, 0])) > 4


@pytest.mark.parametrize(
    "deck", ["R1 R2 Y1 Y5 R3 Y2", "r1,r2, y1;y5\r\nr3\ty2\n", np.array(DECK), tuple(DECK)]
)
def test_a_deck_may_be_written_in_several_ways(deck):
    env, obs, _ = start({"deck": deck, "moves": np.array([2])})
    assert np.array_equal(obs, start({"deck": DECK, "moves": [2]})[1])
    assert tables_of(env)["stacked"] == 6


@pytest.mark.parametrize(
    ("scene", "message"),
    [
        (DECK, "a scene is a dict"),
        ({"decks": DECK}, "Did you mean 'deck'"),
        ({}, "lists 0 cards, but .* at least 4"),
        ({"deck": DECK[:4], "moves": [2]}, "lists 4 cards, but .* at least 5"),
        ({"deck": [*DECK, "B1"]}, "unknown card 'B1'.* Known: 'R1'"),
        ({"deck": [0, 1, 2, 3]}, "unknown card 0"),
        ({"deck": [*DECK, "Y5"]}, "too many of Y5: the game has 1"),
        ({"deck": 5}, "deck must be a list"),
        ({"deck": DECK, "moves": "2"}, "moves must be a list"),
        ({"deck": DECK, "moves": [11]}, r"moves\[0\] must be at most 10"),
        ({"deck": DECK, "moves": [2.0]}, "must be an integer"),
        ({"deck": DECK, "moves": [2, 0]}, r"moves\[1\].* every information token"),
        ({"deck": DECK, "moves": [4]}, "touches no card"),
        ({"deck": DECK, "moves": [5, 4, 5, 4]}, r"moves\[3\].* with no token"),
        ({"deck": DECK, "moves": [3, 2]}, r"over after moves\[0\]"),
        ({"deck": DECK, "first_player": 2}, "first_player must be at most 1"),
        ({"deck": DECK, "settings": {"colors": 5}}, "colors=5, but this one has 2"),
        ({"deck": DECK, "settings": {"colours": 2}}, "Did you mean 'colors'"),
        ({"deck": DECK, "settings": 2}, "settings must be a dict"),
    ],
)
def test_a_bad_scene_is_refused_and_changes_nothing(scene, message):
    with marlcore.make("hanabi", 2, **SMALL) as env:
        env.reset(seed=0)
        before = env.snapshot()
        with pytest.raises((TypeError, ValueError), match=message):
            env.reset(options=[{"scene": {"deck": DECK}}, {"scene": scene}])
        assert env.snapshot() == before


def test_bad_settings_name_the_nearest_good_ones():
    with pytest.raises(ValueError, match=r"need 20 cards.* make 10; use hand_size=2 or less"):
        marlcore.make("hanabi", players=5, colors=1)
    with pytest.raises(ValueError, match="more colors or fewer players"):
        marlcore.make("hanabi", players=5, colors=1, ranks=1)
    with pytest.raises(ValueError, match="Did you mean 'Hanabi-Small'"):
        Hanabi.settings_of_id("Hanabi-small")
    assert Hanabi.settings_of_id("Hanabi-Very-Small") == {**SMALL, "colors": 1}


def test_the_first_player_can_become_random_between_episodes():
    with marlcore.make("hanabi", 60, players=3) as env:
        assert env.reset(seed=0)[1]["active"][:, 0].all()
        assert env.reset(options={"random_start_player": True})[1]["active"].any(0).all()


@pytest.mark.parametrize("weight", [0, 0.25, 1])
def test_a_lost_game_keeps_the_shaping_weight_of_its_rewards_and_scores_nothing(weight):
    with marlcore.make("Hanabi-Small", 1) as env:
        env.reset(options={"scene": {"deck": "R1 R5 Y1 Y5 R2 R3"}, "shaping_weight": weight})
        for _ in range(3):  # each plays its oldest card: R1, Y1, and then R5, which does not fit
            info = env.step([[2, 2]])[4]
        assert info["done"][0] and info["final"]["env"]["score"][0] == 0
        assert info["episode_return"].tolist() == [[2 * weight] * 2]


def test_a_masked_move_that_is_passed_on_becomes_the_first_legal_one():
    rng = np.random.default_rng(0)
    passed, replaced = (marlcore.make("hanabi", 30, illegal=how) for how in ("pass", "replace"))
    passed.reset(seed=0), replaced.reset(seed=0)
    for actions in rng.integers(20, size=(60, 30, 2)):
        assert describe_difference(passed.step(actions), replaced.step(actions)) is None


def test_snapshots_go_on_alike_on_any_threads_and_with_the_hand_size_spelt_out():
    first = marlcore.make("hanabi", 200, players=4, num_threads=1)
    second = marlcore.make("hanabi", 200, players=4, hand_size=4, num_threads=2)
    first.set_options(
        {"scene": {"deck": "R1 R1 R1 R2 R2 R3 R3 R4 R4 R5 B1 B1 B1 B2 B2 B3"}}, envs=3
    )
    first.reset(seed=0)
    for step in range(80):
        if step % 8 == 0:
            second.restore(first.snapshot())
        actions = first.scripted_actions()
        actions[:100] = first.sample_actions()[:100]
        assert describe_difference(first.step(actions), second.step(actions)) is None


@pytest.mark.parametrize("name", ["game.table", "game.next_scene"])
@pytest.mark.parametrize("moves", [0, 28])
@pytest.mark.long
def test_an_edited_snapshot_is_refused_or_plays_on_safely(name, moves):
    """Each byte in turn. After 28 moves the deck is empty, and a hand is short."""
    rng, refused = np.random.default_rng(0), 0
    env = marlcore.make("hanabi", players=3, hand_size=1, colors=3, max_life_tokens=40)
    deck = [color + rank for color in "RYG" for rank in "5443322111"]
    env.set_options({"scene": {"deck": deck, "moves": [1] * moves}})
    env.reset(seed=0)
    good = env.snapshot()
    for byte in range(TABLE.itemsize):
        env.restore(good)
        sections = env._sections()
        row = sections[0].arrays[name][0]
        row[byte] = rng.choice([(int(row[byte]) + 1) % 256, (int(row[byte]) - 1) % 256, 0, 200])
        edited = snapshots.dump(sections)
        try:
            env.restore(edited)
        except ValueError:
            refused += 1
            continue
        for _ in range(4):
            obs, *_, info = env.step(env.scripted_actions())
            assert obs.max() == info["state"].max() == 1
        env.restore(env.snapshot())
    assert 100 < refused < TABLE.itemsize


@pytest.mark.parametrize(
    "settings", [SMALL, {"players": 5, "hand_size": 8, "max_information_tokens": 100}]
)
def test_every_move_changes_the_picture(settings):
    with marlcore.make("hanabi", render_mode="rgb_array", autoreset="disabled", **settings) as env:
        info = env.reset(seed=0)[1]
        pictures = [env.render()[0]]
        while info["active"].any() and len(pictures) < 12:
            info = env.step(env.scripted_actions())[4]
            pictures.append(env.render()[0])
    assert len({picture.tobytes() for picture in pictures}) == len(pictures) > 5
    assert len({picture.shape for picture in pictures}) == 1
