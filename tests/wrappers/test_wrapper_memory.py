"""What `VectorWrapper` promises a wrapper that keeps state, adds keys or ends episodes."""

import gc
import weakref
from typing import ClassVar

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import marlcore
from marlcore.testing import check_env
from marlcore.wrappers import (
    AliveFirst,
    FixedOpponent,
    FrameStack,
    LastAction,
    NoActionsInPrepPhase,
    NormalizeObservation,
    NormalizeReward,
    PreparationPhase,
)
from tests.support.journal import SOURCES, Journal, by_agent, each_source_and_mode
from tests.support.servers import connected
from tests.support.small_envs import MODES, Lives, assert_same, inline, zeros

pytestmark = pytest.mark.filterwarnings("ignore:restarting")


class Diary(marlcore.VectorWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.entries = []

    def remember(self, frame, rows):
        for row in np.flatnonzero(rows):
            self.entries.append((self.env_ids[row], by_agent(self, frame["obs"], row)))


@each_source_and_mode
def test_remember_gets_each_frame_of_each_env_once_and_in_order(source, mode):
    with SOURCES[source](autoreset=mode) as inner, SOURCES[source](autoreset=mode) as bare:
        journal = Journal(env := Diary(inner), bare, detours=False)
        for _ in journal.calls(12):
            heard = sorted(env.entries, key=lambda entry: entry[0])
            assert_same(heard, [(np.int64(index), new.obs) for index, new in journal.fresh])
            env.entries.clear()


def test_looking_again_and_restoring_show_no_new_frame():
    env = Diary(marlcore.make("spread", 2))
    env.reset(seed=0)
    saved = env.snapshot()
    env.step(zeros(env))
    env.current_frame(), env.restore(saved), env.sample_actions()
    assert len(env.entries) == 4


def test_a_wrapper_that_is_put_on_later_starts_with_the_current_frame():
    inner = marlcore.make("spread", 2)
    obs, _ = inner.reset(seed=0)
    stack = FrameStack(inner, 2).step(zeros(inner))[0]
    assert_same(stack, np.stack([obs, inner.current_frame()[0]], axis=2))


class Cut(marlcore.VectorWrapper):
    """Flags every agent on an episode's third step."""

    def __init__(self, env, flag="truncated"):
        super().__init__(env)
        self.flag = flag

    def transform_outcome(self, outcome, previous_frame):
        is_third = (previous_frame["episode_step"] == 2) & outcome["valid"]
        return {**outcome, self.flag: outcome[self.flag] | is_third[:, None]}


@pytest.mark.parametrize("stack_is_inside", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_a_wrapper_that_truncates_everyone_equals_a_time_limit(mode, stack_is_inside):
    def stack(env):
        return FrameStack(LastAction(env), 2)

    inner = marlcore.make("spread", 3, autoreset=mode)
    env = Cut(stack(inner)) if stack_is_inside else stack(Cut(inner))
    limited = stack(marlcore.make("spread", 3, autoreset=mode, max_episode_steps=3))
    env.reset(seed=0), limited.reset(seed=0)
    for step in range(12):
        actions = limited.sample_actions()
        assert_same(env.step(actions), limited.step(actions))
        if step % 4 == 0:
            options = {"reset_mask": np.arange(3) == step % 3}
            assert_same(env.reset(None, options), limited.reset(None, options))


@pytest.mark.parametrize("flag", ["terminated", "truncated"])
@each_source_and_mode
def test_a_wrapper_that_ends_episodes_keeps_the_contract(source, mode, flag):
    with SOURCES[source](autoreset=mode) as inner:
        check_env(env := FrameStack(Cut(inner, flag), 2), 10)
        env.reset(seed=0)
        lengths = [env.step(env.sample_actions())[4]["episode_length"] for _ in range(8)]
        assert np.max(lengths) == 3


def test_restoring_does_not_count_as_a_call_of_a_hook():
    class Tally(marlcore.VectorWrapper):
        per_env_state = ("calls",)

        def __init__(self, env):
            super().__init__(env)
            self.calls = np.zeros(env.num_envs)

        def transform_outcome(self, outcome, previous_frame):
            self.calls += 1
            return outcome

    env, other = (Tally(marlcore.make("spread", 2)) for _ in range(2))
    env.reset(seed=0)
    other.restore(env.snapshot())
    other.sample_actions()
    assert_same(other.calls, env.calls)


def test_check_env_finds_state_that_is_not_declared():
    class Blur(marlcore.VectorWrapper):
        def __init__(self, env):
            super().__init__(env)
            self.total = np.zeros((env.num_envs, 3, 18), np.float32)

        def remember(self, frame, rows):
            self.total[rows & (frame["episode_step"] == 0)] = 0
            self.total[rows] += frame["obs"][rows]

        def transform_frame(self, frame):
            return {**frame, "obs": self.total.copy()}

    with pytest.raises(AssertionError, match="per_env_state"):
        check_env(Blur(marlcore.make("spread", 4)), 10)
    Blur.per_env_state = ("total",)
    check_env(Blur(marlcore.make("spread", 4)), 10)


def test_a_step_that_is_overridden_is_never_gone_round():
    class Doubled(marlcore.VectorWrapper):
        def step(self, actions):
            obs, reward, *rest = self.env.step(actions)
            return obs, 2 * reward, *rest

    def by_halves(env, actions):
        env.send(actions)
        return env.recv()

    plain = marlcore.make("spread", 2)
    plain.reset(seed=0)
    expected = 2 * plain.step(zeros(plain))[1]
    for outer in (FrameStack, lambda env, n: marlcore.concat(env.split(n))):
        for step in (by_halves, lambda env, actions: env.step(actions)):
            env = outer(Doubled(marlcore.make("spread", 2)), 2)
            env.reset(seed=0)
            assert_same(step(env, zeros(env))[1], expected)
    with connected(Doubled(marlcore.make("spread", 2))) as env:
        env.reset(seed=0)
        assert_same(env.step(zeros(env))[1], expected)


def test_a_reset_that_is_overridden_as_in_gymnasium_is_never_gone_round():
    class Lonely(marlcore.VectorWrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=seed, options={"local_ratio": 1.0, **(options or {})})

    def rewards(env):
        env.reset(seed=0)
        paid = [env.step(zeros(env))[1]]
        env.reset(options={"reset_mask": np.array([True, False])})
        return [*paid, env.step(zeros(env))[1]]

    expected = rewards(marlcore.make("spread", 2, local_ratio=1.0))
    for outer in (lambda env: FrameStack(env, 2), lambda env: marlcore.concat(env.split(2))):
        assert_same(rewards(outer(Lonely(marlcore.make("spread", 2)))), expected)
    with connected(Lonely(marlcore.make("spread", 2))) as env:
        assert_same(rewards(env), expected)


class Beacon(marlcore.VectorWrapper):
    """Adds three numbers for each env, which look like one for each of 3m's agents."""

    def transform_frame(self, frame):
        return {**frame, "beacon": np.tile([1, 2, 3], (len(frame["alive"]), 1))}


class DeclaredBeacon(Beacon):
    added_axes: ClassVar = {"beacon": "env"}


def test_declared_axes_are_followed_also_over_the_wire_and_none_is_guessed():
    with pytest.raises(ValueError, match="cannot tell whether the key 'beacon'"):
        AliveFirst(Beacon(SOURCES["battle"]())).reset(seed=0)
    with connected(DeclaredBeacon(SOURCES["battle"]())) as served:
        env = AliveFirst(served)
        env.reset(seed=0)
        infos = [env.step(env.sample_actions())[4] for _ in range(20)]
    assert any((info["order"] != [0, 1, 2]).any() for info in infos)
    assert all((info["beacon"] == [1, 2, 3]).all() for info in infos)


@pytest.mark.parametrize("key", ["done", "final", "order"])
def test_a_key_that_is_taken_is_refused(key):
    class Adds(marlcore.VectorWrapper):
        def transform_frame(self, frame):
            return {**frame, key: frame["episode_step"]}

    with pytest.raises(ValueError, match=f"adds the key '{key}'"):
        AliveFirst(Adds(marlcore.make("spread", 2))).reset()


def test_what_lies_within_is_known_behind_connect_and_concat():
    inner = [AliveFirst(PreparationPhase(marlcore.make("spread", 2))) for _ in range(2)]
    with connected(inner[0]) as served:
        for env in (served, marlcore.concat(inner[1:])):
            NoActionsInPrepPhase(env, [0])
            with pytest.raises(ValueError, match="under AliveFirst already"):
                AliveFirst(env)
            for wrap in (LastAction, NormalizeReward, lambda env: FrameStack(env, 2)):
                with pytest.raises(ValueError, match="put AliveFirst around"):
                    wrap(env)


def test_a_neutral_action_follows_its_agent_to_another_row():
    class Unlike(Lives):
        def action_space(self, agent):
            return Discrete(3 if agent == "a_0" else 7)

    lives = {"a_0": (0, 1, False), "a_1": (0, 9, False)}
    env = AliveFirst(inline(lambda: Unlike(lives), 1, layout="padded"))
    env = NoActionsInPrepPhase(PreparationPhase(env, 1, horizon=9), "a")
    env.reset()
    env.step(zeros(env)), env.step(zeros(env))
    assert env.get_attr("heard")[0] == [{"a_0": 1, "a_1": 3}, {"a_1": 3}]


def test_self_play_through_outer_wrappers_and_parts():
    def policy(name):
        def act(frame):
            calls.append((name, frame["env_ids"].tolist(), frame["starts"].tolist()))
            return np.zeros(frame["alive"].shape, int)

        return act

    calls, plain = [], marlcore.make("tag", 4, max_episode_steps=2)
    game = marlcore.make("tag", 4, max_episode_steps=2)
    env = NormalizeObservation(FixedOpponent(game, "agent", policy("old"), show_reward=True))
    part = env.split(2)[1]
    env.reset(seed=0), plain.reset(seed=0)
    info = env.step({"adversary": np.zeros((4, 3), int)})[4]
    expected = plain.step({"adversary": np.zeros((4, 3), int), "agent": np.zeros((4, 1), int)})
    assert_same(info["opponent"]["reward"], expected[1][:, 3:])
    env.policy = policy("new")
    part.step(part.sample_actions()), part.step(part.sample_actions())
    assert calls == [
        ("old", [0, 1, 2, 3], [True] * 4),
        ("new", [2, 3], [False] * 2),
        ("new", [2, 3], [True] * 2),
    ]


def test_an_attribute_reaches_every_member_of_a_concatenation():
    members = [NormalizeObservation(marlcore.make("spread")) for _ in range(2)]
    FrameStack(marlcore.concat(members), 2).training = False
    assert [member.training for member in members] == [False, False]


def test_what_a_wrapper_assigns_at_work_is_its_own():
    class Within(marlcore.VectorWrapper):
        def __init__(self, env):
            super().__init__(env)
            self.built = self.restarted = self.hooked = self.other = "inner"

    class Around(marlcore.VectorWrapper):
        def __init__(self, env):
            super().__init__(env)
            self.built = "outer"

        def reset(self, seed=None, options=None):
            self.restarted = "outer"
            return super().reset(seed, options)

        def remember(self, frame, rows):
            self.hooked = "outer"

    env = Around(inner := Within(marlcore.make("spread")))
    env.reset()
    env.other = "new"
    assert [env.built, env.restarted, env.hooked] == ["outer"] * 3
    assert [inner.built, inner.restarted, inner.hooked, inner.other] == ["inner"] * 3 + ["new"]


def test_a_stack_follows_an_inner_wrappers_new_env_and_is_freed_when_dropped():
    env = FrameStack(inner := Diary(marlcore.make("spread", 2)), 1)
    env.reset(seed=0)
    inner.env = marlcore.make("spread", 2, max_episode_steps=1)
    env.reset(seed=0)
    assert env.step(zeros(env))[4]["done"].all()
    gc.disable()
    try:
        gone = weakref.ref(inner)
        del env, inner
        assert gone() is None
    finally:
        gc.enable()


def test_training_freezes_every_normaliser_within():
    inner = NormalizeObservation(marlcore.make("spread", 2))
    env = NormalizeReward(FrameStack(inner, 2))
    env.reset(seed=0)
    env.step(zeros(env))
    env.training = False
    before = env.statistics, inner.statistics
    env.step(zeros(env))
    assert_same((env.statistics, inner.statistics), before)
    env.training = True
    assert inner.training


def test_statistics_move_to_another_pipeline_by_a_file(tmp_path):
    env, other = (NormalizeReward(NormalizeObservation(marlcore.make("spread", 2))) for _ in "ab")
    env.reset(seed=0)
    env.step(zeros(env))
    np.savez(tmp_path / "statistics.npz", **env.statistics)
    with np.load(tmp_path / "statistics.npz") as saved:
        other.statistics = saved
    for batch in (env, other):
        batch.training = False
        batch.reset(seed=1)
    assert_same(other.step(zeros(env)), env.step(zeros(env)))
    before = env.statistics
    with pytest.raises(ValueError, match="must have the keys"):
        env.statistics = {}
    with pytest.raises(ValueError, match=r"obs\.var holds a value that is negative"):
        env.statistics = before | {"return.mean": 7.0, "obs.var": -before["obs.var"]}
    assert_same(env.statistics, before)


def test_closed_parts_are_forgotten():
    env = marlcore.make("cartpole", 4)
    for _ in range(20):
        for part in env.split(2):
            part.close()
    assert not env._relatives and len(env._parts) == 2
