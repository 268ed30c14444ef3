"""`evaluate` on envs that differ, on batched simulators, and under wrappers that learn."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import marlcore
from marlcore.rollouts import Collector, EpisodeCollector, evaluate
from marlcore.toolkit import same_values
from marlcore.wrappers import FrameStack, NormalizeObservation, NormalizeReward
from marlcore.wrappers.remote import connect
from tests.support.batched_sims import Marches
from tests.support.servers import connected, served


class Task(gymnasium.Env):
    """Pays at its end, and then reports only if it has paid."""

    observation_space, action_space = Box(0, 99, (1,)), Discrete(2)

    def __init__(self, length, pay):
        self.length, self.pay = length, pay

    def reset(self, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        over = self.time == self.length
        info = {"goal": {"time": 10, "zero": 0.0}} if over and self.pay else {}
        return np.full(1, self.time, np.float32), self.pay * over, over, False, info | {"on": True}


QUICK, SLOW = partial(Task, 2, 1.0), partial(Task, 11, 0.0)


def idle(obs, info):
    return np.zeros(info["active"].shape, int)


def by_obs(obs, info):
    return obs[..., :5].argmax(-1)


@pytest.mark.parametrize("episodes", [2, 4, 8, 12, 100])
def test_each_env_counts_alike(episodes):
    env = marlcore.concat([marlcore.vectorize(task, 4, num_workers=0) for task in (QUICK, SLOW)])
    told = []
    score = evaluate(env, idle, episodes, progress=told.append)
    assert score.returns.mean() == 0.5 and np.ptp(np.bincount(score.envs, minlength=8)) <= 1
    assert np.array_equal(score.lengths, np.where(score.envs < 4, 2, 11))
    assert told == sorted(set(told)) and told[-1] == episodes


def test_a_remainder_does_not_fall_in_step_with_tasks_that_alternate():
    env = marlcore.vectorize([QUICK, SLOW] * 100, num_workers=0)
    assert evaluate(env, idle, 100).returns.mean() == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("max_steps", [None, 5])
def test_an_absent_key_is_not_zero(max_steps):
    env = marlcore.vectorize([SLOW, QUICK], num_workers=0)
    score = evaluate(env, idle, 4, max_steps=max_steps)
    assert score.info["goal"]["time"].mean() == np.mean(score.info["goal"]["time"]) == 10
    assert type(score.info["on"]) is np.ndarray
    nan = np.nan
    expected = {"goal/time": [nan, 10, nan, 10], "goal/zero": [nan, 0, nan, 0], "on": [1] * 4}
    np.testing.assert_equal(score.numbers, {key: np.array(v) for key, v in expected.items()})


@pytest.mark.parametrize("wrap", [lambda env: env, NormalizeObservation])
def test_a_simulator_that_cannot_reset_an_env_alone(wrap):
    score = evaluate(wrap(marlcore.from_batched(gymnasium.make_vec("CartPole-v1", 8))), idle, 24, 3)
    sim, expected = gymnasium.make_vec("CartPole-v1", 8), []
    for seed in marlcore.spawn_seeds(3, 24)[::8]:
        sim.reset(seed=seed)
        expected += list(np.argmax([sim.step(np.zeros(8, int))[2] for _ in range(20)], 0) + 1)
    assert score.lengths.tolist() == score.returns[:, 0].tolist() == expected


def test_a_simulator_with_a_stream_for_each_env_scores_the_same_at_any_size():
    def stride(obs, info):
        return np.ones(info["active"].shape, int)

    one, many = (evaluate(marlcore.from_batched(Marches(n)), stride, 11) for n in (1, 4))
    assert np.array_equal(one.returns, many.returns) and one.returns.std() > 0


def normalised(count):
    return NormalizeReward(NormalizeObservation(marlcore.make("spread", count)))


def test_scoring_leaves_the_statistics_and_does_not_depend_on_the_size():
    trained = normalised(4)
    Collector(trained, 50, 0).collect(by_obs)
    state, scores = marlcore.learnt_state(trained), []
    assert state["NormalizeObservation/moments/obs/count"] == (1 + 50 + 2) * 4 * 3
    for env in (normalised(2), normalised(32)):
        marlcore.load_learnt_state(env, state)
        scores.append(evaluate(env, by_obs, 40).returns)
        assert same_values(marlcore.learnt_state(env), state) and env.training
    assert np.array_equal(*scores)


class Tally(marlcore.VectorWrapper):
    shared_state = ("frames",)

    def __init__(self, env):
        super().__init__(env)
        self.frames = np.zeros((), int)

    def remember(self, frame, rows):
        self.frames += rows.sum()


def test_every_wrappers_state_is_reached_and_put_back_after_an_error():
    members = [NormalizeObservation(marlcore.vectorize(SLOW, n, num_workers=0)) for n in (1, 2)]
    env = NormalizeReward(Tally(marlcore.concat(members)))
    members[0].training = False
    env.reset()
    state = marlcore.learnt_state(env)
    counts = [state[f"NormalizeObservation{n}/moments/obs/count"] for n in ("", ".1")]
    assert counts == [0, 2] and state["Tally/frames"] == 3
    with pytest.raises(ZeroDivisionError):
        evaluate(env, lambda obs, info: idle(obs, info) * (1 // int(info["episode_step"][0] - 3)))
    assert same_values(marlcore.learnt_state(env), state)
    assert [one.training for one in (env, *members)] == [True, False, True]


def test_a_state_that_does_not_fit_changes_nothing():
    env = normalised(2)
    before, last = marlcore.learnt_state(env), "NormalizeObservation/moments/state/var"
    other = {name: array + 1 for name, array in before.items()}
    for state, message in [
        ({}, "which the state lacks"),
        (other | {"Tally/frames": 1}, "which no wrapper"),
        (other | {last: np.ones(2)}, "of the shape"),
        (other | {last: before[last] * np.nan}, "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            marlcore.load_learnt_state(env, state)
    assert same_values(marlcore.learnt_state(env), before)


def test_absurd_sizes_are_refused_before_anything_is_played():
    env = marlcore.make("spread", 4)
    with pytest.raises(ValueError, match="episodes must be at most"):
        evaluate(env, idle, 10**9)
    with pytest.raises(MemoryError, match="this rollout needs"):
        Collector(env, 10**12)
    assert env._move_count() == 0
    with pytest.raises(MemoryError, match="these episodes need"):
        EpisodeCollector(env).collect(None, 1000, length=10**9)
    vast = {"memory": np.broadcast_to(0.0, (4, 10**12))}
    with pytest.raises(MemoryError, match="this rollout needs"):
        Collector(env, 8).collect(lambda *frame: (idle(*frame), vast))


def test_frame_stacks_that_would_not_fit_are_refused(monkeypatch):
    env = marlcore.make("spread", 1024)
    monkeypatch.setattr("marlcore.machine._limits", lambda *names: [[2**28]])
    FrameStack(env, 4)
    with pytest.raises(MemoryError, match="frame stacks need"):
        FrameStack(env, 1024)


def test_wrappers_behind_servers_are_frozen_too():
    def normalised():
        return NormalizeObservation(marlcore.make("spread", 2, num_threads=1))

    def states():
        return [marlcore.learnt_state(batch) for batch in batches]

    batches = [normalised(), normalised()]
    with connected(*batches) as env:
        before = states()
        with marlcore.frozen(env):
            evaluate(env, lambda obs, info: env.sample_actions(), 4)
            env.step(env.sample_actions())
            assert same_values(states(), before)
        env.step(env.sample_actions())
        assert not any(map(same_values, states(), before))


def test_a_server_thaws_when_its_client_goes():
    batch = NormalizeObservation(marlcore.make("spread", 2, num_threads=1))
    with served(batch) as address:
        env = connect(address)
        env._freeze_afar(True)
        assert not batch.training
        env.close()
        with connect(address):
            assert batch.training
