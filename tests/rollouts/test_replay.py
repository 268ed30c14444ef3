"""The replay, beside a plain list of the steps that went in."""

import dataclasses
import warnings
from functools import partial

import numpy as np
import pytest

import marlcore
from marlcore.layout.trees import tree_items, tree_map
from marlcore.rollouts import Collector, Replay
from marlcore.toolkit import same_values
from tests.support.small_envs import Fragile

GAMES = {
    "battle": {"map_name": "3m", "max_episode_steps": 9},
    "speaker_listener": {"max_episode_steps": 1},
    "Hanabi-Small": {},
}
OF_STEP = (
    "obs", "state", "action_mask", "active", "episode_step", "actions", "extras", "reward",
    "terminated", "truncated", "done", "timeout", "next_obs", "next_state", "next_action_mask",
)  # fmt: skip


def numbering(env, choose=None):
    """A policy whose extras give each step a number: `time * num_envs + env`."""
    numbers = np.arange(env.num_envs) - env.num_envs

    def policy(obs, info):
        numbers[:] += env.num_envs
        return (choose or env.sample_actions)(), {"number": numbers.copy()}

    return policy


def steps_of(rollout):
    """Each valid step's number, with all that is known of it."""
    columns = {name: getattr(rollout, name) for name in OF_STEP}
    columns = {name: column for name, column in columns.items() if column is not None}
    for time, env in np.argwhere(rollout.valid):
        step = tree_map(lambda array, at=(time, env): array[at], columns)
        yield int(step["extras"]["number"]), step


def filled(env, replay, policy, rollouts=6):
    collector, known = Collector(env, 5, seed=1), {}
    for index in range(rollouts):
        if index == 4:
            env.reset(seed=2)  # in the middle of episodes, as scoring on the same batch does
        replay.add(rollout := collector.collect(policy))
        known |= steps_of(rollout)
    return known


@pytest.mark.parametrize("autoreset", ["same_step", "next_step", "disabled"])
@pytest.mark.parametrize("rows", [13, 100])
@pytest.mark.parametrize("game", GAMES)
def test_each_step_comes_back_with_its_true_successor(game, rows, autoreset):
    env, replay = marlcore.make(game, 3, autoreset=autoreset, **GAMES[game]), Replay(rows)
    known = filled(env, replay, numbering(env))
    held = dict(steps_of(replay.whole()))
    windows = replay.sample(40, 4, np.random.default_rng(0))
    assert windows.reward.shape[:2] == (5, 40) and not windows.valid[-1].any()
    for number, step in [*held.items(), *steps_of(windows)]:
        assert same_values(step, known[number])
    for index in range(3):  # the newest are kept
        ours, all_ = ([n for n in sorted(steps) if n % 3 == index] for steps in (held, known))
        assert len(ours) >= 6 and ours == (all_ if rows == 100 else all_[-len(ours) :])


def test_a_frame_is_stored_once_in_its_own_dtype():
    env, replay = marlcore.make("overcooked", 2, max_episode_steps=7), Replay(100)
    filled(env, replay, numbering(env))
    # 30 steps; two episodes end before the reset and one after; and two are left unfinished.
    assert len(replay) == 2 * (30 + 3 + 2)
    assert replay.whole().obs.dtype == env.single_observation_space.dtype == np.uint8


def test_the_step_before_a_crash_keeps_its_successor():
    rng, replay = np.random.default_rng(0), Replay(100)
    with warnings.catch_warnings(action="ignore"):
        env = marlcore.vectorize(partial(Fragile, k=4), 3, num_workers=0, on_error="restart")
        known = filled(env, replay, numbering(env, lambda: 1 * (rng.random((3, 1)) < 0.2)))
    held = dict(steps_of(replay.whole()))
    assert len(known) < 85 and same_values(dict(sorted(held.items())), dict(sorted(known.items())))


def test_windows_start_evenly():
    env, replay = marlcore.make("spread", 3, max_episode_steps=4), Replay(20)
    filled(env, replay, numbering(env))
    windows = replay.sample(60_000, 1, np.random.default_rng(0))
    numbers, counts = np.unique(windows.extras["number"][0, windows.valid[0]], return_counts=True)
    assert set(numbers) == set(dict(steps_of(replay.whole()))) and abs(counts - 1000).max() < 130


def test_its_bytes_are_bounded_and_what_does_not_fit_is_refused():
    env, replay = marlcore.make("spread", 3), Replay(10**9, max_bytes=50_000)
    rollout = Collector(env, 5, 0).collect(numbering(env))
    with pytest.raises(ValueError, match="is empty"):
        replay.sample(1, 1, np.random.default_rng(0))
    replay.add(rollout)
    assert 47_000 < replay.nbytes <= 50_000
    with pytest.raises(ValueError, match=r"may need 10 rows .* limited to 10 rows and 5,000 bytes"):
        Replay(10, max_bytes=5000).add(rollout)
    with pytest.raises(MemoryError, match="this replay needs"):
        Replay(10**12, max_bytes=2**60).add(rollout)
    with pytest.raises(ValueError, match=r"holds extras\['number'\]"):
        replay.add(dataclasses.replace(rollout, extras={}))
    assert len(replay) == 3 * 6


@pytest.mark.parametrize("rollouts", [0, 1, 6])
def test_its_state_has_a_row_for_each_env_and_goes_on_alike(rollouts):
    env, first, second = marlcore.make("battle", 3, **GAMES["battle"]), Replay(17), Replay(17)
    policy = numbering(env)
    filled(env, first, policy, rollouts)
    second.load_state_dict(state := first.state_dict())
    assert all(len(x) == 3 for _, x in tree_items(state) if isinstance(x, np.ndarray))
    rollout = Collector(env, 5, reset=False).collect(policy)
    for replay in (first, second):
        replay.add(rollout)
    assert same_values(*(dict(steps_of(replay.whole())) for replay in (first, second)))
    assert len(first) == len(second)
