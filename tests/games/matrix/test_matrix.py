"""`matrix`: every cell of the named tables and of users' own, lengths, and refusals."""

from functools import partial
from itertools import product

import numpy as np
import pytest

import marlcore
from marlcore.testing import check_env
from tests.support.grid_twins import assert_edited_snapshots_are_safe

DILEMMA = {"agent_0": [[3, 0], [5, 1]], "agent_1": [[3, 5], [0, 1]]}


def every_cell(choices, **settings):
    """`[*choices, player]`: what each joint action pays."""
    actions = np.array(list(product(*map(range, choices))))
    with marlcore.make("matrix", len(actions), **settings) as env:
        env.reset()
        return env.step(actions)[1].reshape(*choices, -1)


@pytest.mark.parametrize(
    ("settings", "table"),
    [
        ({}, [[11, -30, 0], [-30, 7, 0], [0, 6, 5]]),
        ({"payoffs": "penalty"}, [[-100, 0, 10], [0, 2, 0], [10, 0, -100]]),
        ({"payoffs": "penalty", "k": 0}, [[0, 0, 10], [0, 2, 0], [10, 0, 0]]),
    ],
)
def test_the_named_tables(settings, table):
    assert np.moveaxis(every_cell((3, 3), **settings), -1, 0).tolist() == [table, table]


def test_every_play_of_the_two_step_game():
    plays = np.array(list(product((0, 1), repeat=4)))
    env = marlcore.make("matrix", 16, payoffs="two_step")
    assert (env.reset()[1]["state"] == [1, 0, 0]).all()
    obs, reward, *_, info = env.step(plays[:, :2])
    assert not reward.any() and not info["done"].any()
    assert info["state"].tolist() == obs[:, 1].tolist() == [[0, 1, 0]] * 8 + [[0, 0, 1]] * 8
    _, reward, terminated, truncated, info = env.step(plays[:, 2:])
    assert reward.T.tolist() == [[7] * 8 + [0, 1, 1, 8] * 2] * 2
    assert terminated.all() and not truncated.any() and not info["timeout"].any()
    assert not info["final"]["alive"].any() and info["alive"].all()
    assert sum(env.step(env.scripted_actions())[1][0, 0] for _ in range(2)) == 8


@pytest.mark.parametrize("choices", [(4,), (2, 2), (2, 5), (3, 2, 4), (2,) * 6])
def test_a_users_table_in_each_form(choices):
    players = len(choices)
    each = np.random.default_rng(0).normal(size=(*choices, players)).astype(np.float32)
    by_agent = {f"agent_{i}": each[..., i].tolist() for i in reversed(range(players))}
    assert np.array_equal(every_cell(choices, payoffs=by_agent), each)
    assert np.array_equal(every_cell(choices, payoffs=each, players=players), each)
    assert (every_cell(choices, payoffs=each[..., 0], players=players) == each[..., :1]).all()
    with marlcore.make("matrix", 3, payoffs=by_agent, render_mode="rgb_array") as env:
        check_env(env)
        env.reset()
        assert env.step(env.scripted_actions())[1][0].sum() == each.sum(-1).max()
        assert env.render([0])[0].ndim == 3


def test_missing_actions_are_masked_and_never_read_past_the_table():
    env = marlcore.make("matrix", payoffs=[[1, 2, 3], [4, 5, 6]], illegal="pass")
    assert env.reset()[1]["action_mask"].tolist() == [[[1, 1, 0], [1, 1, 1]]]
    assert env.step([[2, 2]])[1].tolist() == [[3, 3]]


@pytest.mark.parametrize(
    ("settings", "length", "terminates"),
    [
        ({}, 25, False),
        ({"max_episode_steps": 60}, 60, False),
        ({"rounds": 1}, 1, True),
        ({"rounds": 40}, 40, True),
        ({"rounds": 3, "payoffs": "two_step"}, 6, True),
    ],
)
def test_lengths(settings, length, terminates):
    env = marlcore.make("matrix", **settings)
    env.reset()
    ends = [tuple(flag.all() for flag in env.step([[0, 0]])[2:4]) for _ in range(2 * length)]
    assert ends == ([(False, False)] * (length - 1) + [(terminates, not terminates)]) * 2


def test_the_round_and_the_last_actions_are_observed():
    env = marlcore.make("matrix", payoffs=DILEMMA, rounds=4, observe_actions=True)
    assert env.reset()[0][0].tolist() == [[1, 0, 0, 0, 0, 0]] * 2
    obs = env.step([[1, 0]])[0]
    assert obs[0].tolist() == [[1, 0.25, 0, 1, 1, 0]] * 2
    (scene,) = env.call("get_scene")
    assert scene == {"stage": 0, "rounds_played": 1, "last_actions": [1, 0]}
    assert np.array_equal(env.reset(options={"scene": scene})[0], obs)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"payoffs": "two-step"}, "Did you mean 'two_step'"),
        ({"k": 5}, "k is a setting of payoffs='penalty'"),
        ({"payoffs": "penalty", "k": -25}, "k, which is a cost, must be between 0"),
        ({"players": 3}, "for 2 players, not 3"),
        ({"payoffs": 3}, "must be a table of numbers"),
        ({"payoffs": [[], []]}, r"payoffs\[0\] is empty"),
        ({"payoffs": [[1, 2], [3]]}, r"payoffs\[1\] must have 2 entries"),
        ({"payoffs": [[1, 2], [3, "4"]]}, r"payoffs\[1\]\[1\] must be a number, not '4'"),
        ({"payoffs": [[1, 2], [3, (4, 5)]]}, r"payoffs\[1\]\[1\] must be a number"),
        ({"payoffs": np.array([[1, np.nan]])}, r"payoffs\[0\]\[1\] is nan"),
        ({"payoffs": [[1, 10**400]]}, "larger than"),
        ({"payoffs": np.ones((2, 2, 2))}, "say which with players="),
        ({"payoffs": np.ones((2, 3, 3))}, "say which with players="),
        ({"payoffs": np.ones((2, 3, 3)), "players": 2}, "dict of tables by agent"),
        ({"payoffs": {"agent_0": [[1]], "agent_2": [[1]]}}, "unknown key of payoffs"),
        ({"payoffs": {"agent_0": [[1]], "agent_1": [[1, 2]]}}, "need one shape"),
        ({"payoffs": np.broadcast_to(np.int8(0), (5000, 5000))}, "too large"),
        ({"payoffs": np.ones((1,) * 26)}, "too large"),
    ],
)
def test_bad_tables(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        marlcore.make("matrix", **settings)


def test_a_snapshot_belongs_to_its_table():
    env = marlcore.make("matrix", payoffs="penalty", k=1)
    env.reset()
    marlcore.make("matrix", payoffs=[[-1, 0, 10], [0, 2, 0], [10, 0, -1]]).restore(env.snapshot())
    with pytest.raises(ValueError, match="payoffs"):
        marlcore.make("matrix", payoffs="penalty", k=2).restore(env.snapshot())


def test_edited_snapshots():
    settings = {"payoffs": "two_step", "rounds": 3, "observe_actions": True}
    make = partial(marlcore.make, "matrix", 2, render_mode="rgb_array", **settings)
    assert_edited_snapshots_are_safe(make, 70)


def test_a_table_may_be_anything_that_numpy_reads():
    class Frame:
        def __array__(self, dtype=None, copy=None):
            return np.array([[1, 2], [3, 4]])

    assert every_cell((2, 2), payoffs=Frame())[..., 0].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match="payoffs has masked cells"):
        marlcore.make("matrix", payoffs=np.ma.masked_equal(Frame(), 4))
