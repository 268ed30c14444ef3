"""Who plays which seat; and matches and ratings, against what is known or what choix finds."""

import numpy as np
import pytest

import marlcore
from marlcore.rollouts import Collector, Lineup, evaluate
from marlcore.rollouts.matches import play_match, seatings_of
from marlcore.rollouts.ratings import ELO, PRIOR, fit_ratings, rating_by_start
from marlcore.wrappers import AliveFirst


def always(action):
    return lambda obs, info: np.full(info["active"].shape, action)


def test_an_agents_seat_comes_before_its_groups():
    with marlcore.make("spread", 3) as env:
        lineup = Lineup(env, {"agent": always(1), "agent_1": always(2)})
        assert lineup(*env.reset()).tolist() == [[1, 2, 1]] * 3


@pytest.mark.parametrize("layout", ["grouped", "padded"])
def test_scripts_and_random_players_take_their_own_seats(layout):
    with marlcore.make("tag", 64, layout=layout) as env:
        lineup = Lineup(env, {"adversary_1": "random"}, "script")
        actions, script = lineup(*env.reset(seed=0)), env.scripted_actions()
    if layout == "grouped":
        actions, script = (np.hstack(list(groups.values())) for groups in (actions, script))
    assert (actions == script).all(0).tolist() == [True, False, True, True]
    assert set(actions[:, 1]) == {0, 1, 2, 3, 4}


@pytest.mark.parametrize("parts", [1, 2])
def test_a_player_is_drawn_for_each_episode_and_stays_for_it(parts):
    with marlcore.make("spread", 200, max_cycles=3) as env:
        lineup = Lineup(env, {"agent_2": [always(1), always(2), always(3)]}, always(0))
        rollout = Collector(env, 12, parts=parts).collect(lineup.decide)
    drawn = rollout.actions[..., 2].reshape(4, 3, 200)
    assert (drawn == drawn[:, :1]).all() and not rollout.actions[..., :2].any()
    assert np.bincount(drawn[:, 0].ravel())[1:] == pytest.approx([267] * 3, abs=45)
    assert (drawn[0, 0] == drawn[1, 0]).mean() == pytest.approx(1 / 3, abs=0.12)
    assert (rollout.extras["unseated"] == [True, True, False]).all()


def test_rotating_moves_players_within_their_group():
    with marlcore.make("tag", 3, layout="padded") as env:
        lineup = Lineup(env, {"adversary_0": always(1), "agent": always(2)}, always(0), rotate=True)
        assert lineup(*env.reset()).tolist() == [[1, 0, 0, 2], [0, 1, 0, 2], [0, 0, 1, 2]]


@pytest.mark.parametrize(
    ("seats", "complaint"),
    [
        ({"agent_3": "random"}, "seat 'agent_3'"),
        ({"agent_0": "random"}, r"no player is seated for \['agent_1', 'agent_2'\]"),
        ({"agent": "runs/a"}, "load it first"),
        ({"agent": []}, "needs a player"),
        ({"agent": 3}, "a player is a policy"),
        ({"agent": lambda obs, info: np.zeros((2, 1), int)}, "answers for all slots"),
    ],
)
def test_bad_seatings_are_refused(seats, complaint):
    with marlcore.make("spread", 2) as env:
        with pytest.raises((ValueError, TypeError), match=complaint):
            Lineup(env, seats)(*env.reset())


def test_rows_that_move_are_refused():
    with AliveFirst(marlcore.make("battle", 2)) as env:
        with pytest.raises(ValueError, match="AliveFirst"):
            Lineup(env, {}, "random")


def match_of(env, first, others, episodes=6):
    return play_match(env, first, others, lambda policy: evaluate(env, policy, episodes), 0)


def test_a_match_has_both_seatings_and_counts_a_repeated_episode_once():
    payoffs = np.arange(8).reshape(2, 2, 2) * [1, -1]
    with marlcore.make("matrix", 4, payoffs=payoffs.tolist(), players=2, rounds=1) as env:
        match = match_of(env, always(0), [always(1)])
        assert match.returns[..., 0].tolist() == [[2, -5], [-3, 4]]
        assert match.points[:, 0].tolist() == [1, 0] and match.counts.tolist() == [1, 1]
        assert match_of(env, always(0), ["random"], 30).counts.tolist() == [30, 30]
        dealt = match_of(env, always(0), [always(0), always(1)])
        assert dealt.returns[0, 0].tolist() == (2 * dealt.others).tolist()
    with marlcore.make("overcooked", 2, max_episode_steps=4) as env:  # all returns are 0
        assert not match_of(env, "random", ["random"]).repeats.any()


def test_unlike_sides_are_compared_in_the_same_seats():
    with marlcore.make("tag", 32, layout="padded") as env:
        assert seatings_of(env).tolist() == [[True] * 3 + [False], [False] * 3 + [True]]
        assert (match_of(env, "script", ["script"], 32).points == 0.5).all()
        match = match_of(env, "script", ["random"], 32)
    assert match.points.mean(1).min() > 0.7 and match.games.sum() == 32


def games_among(ratings, games, rng):
    chances = 1 / (1 + 10 ** ((ratings - ratings[:, None]) / 400))
    wins = np.triu(rng.binomial(games, chances), 1)
    return wins + np.tril(games - wins.T, -1)


def test_ratings_are_those_of_choix():
    choix = pytest.importorskip("choix")
    wins = games_among(np.array([0, 90, -200, 400, -2000]), 40, np.random.default_rng(0))
    listed = [pair for pair in np.ndindex(5, 5) for _ in range(wins[pair])]
    skills = choix.opt_pairwise(5, listed, alpha=(ELO / PRIOR) ** 2 / 2, tol=1e-10)
    assert not wins[4].any()
    assert fit_ratings(wins)[0] == pytest.approx(ELO * (skills - skills[0]), abs=0.1)


def test_the_intervals_of_ratings_hold_the_truth_19_times_in_20():
    rng, truth = np.random.default_rng(0), np.array([0, 150, -100])
    fits = np.array([fit_ratings(games_among(truth, 60, rng)) for _ in range(200)])
    assert (abs(fits[:, 0] - truth) <= fits[:, 1])[:, 1:].mean() == pytest.approx(0.95, abs=0.03)

    theirs = np.tile([0, 200, 400, 500], 50)
    won = rng.random((300, 200)) < 1 / (1 + 10 ** ((theirs - 300) / 400))
    rated = np.array([rating_by_start(points, theirs) for points in won])
    is_held = abs(rated.mean(1) - 300) <= 1.97 * rated.std(1) / 200**0.5
    assert is_held.mean() == pytest.approx(0.95, abs=0.035)
    # Ten wins and the added tie.
    assert rating_by_start(np.ones(10), np.zeros(10)).mean() == pytest.approx(400 * np.log10(21))
