"""Actions, the order of calls, attributes, `split`, `wait` and `concat`."""

import threading
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import marlcore
import marlcore.wrappers
from marlcore import EnvError
from marlcore.testing import check_env
from tests.support.small_envs import (
    ABC,
    MODES,
    TEAMS,
    Counter,
    Fixed,
    Fragile,
    Lives,
    assert_same,
    inline,
    zeros,
)

in_both_places = pytest.mark.parametrize("workers", [0, 2])
MIXED = Dict(move=Box(-1, 1, (2,)), pick=Tuple([Discrete(3, start=1), MultiBinary(2)]))


def mixed(move=((0, 0), (0, 0)), pick=(1, 1), bits=((0, 0), (0, 0))):
    return {
        "move": np.array(move)[:, None],
        "pick": tuple(np.array(a)[:, None] for a in (pick, bits)),
    }


@pytest.mark.parametrize(
    ("actions", "words"),
    [
        (mixed(pick=(1, 4)), r"env 1, agent 'agent_0': actions\['pick'\]\[0\]\[1, 0\] is 4"),
        (mixed(pick=(0, 1)), "env 0.* is 0, which is outside"),
        (mixed(pick=np.uint64([1, 2**64 - 1])), "env 1"),
        (mixed(pick=(1.0, 2.0)), "dtype float64"),
        (mixed(bits=((0, 0), (0, 2))), "env 1.* is 2"),
        (mixed(move=((0, 0), (np.nan, 0))), r"env 1.*\['move'\].* is NaN"),
        (mixed(move=((0,), (0,))), r"must have the shape \(2, 1, 2\)"),
        ({**mixed(), "move": np.zeros((2, 2))}, r"actions\[:, None\]"),
        ({"move": 0}, r"the keys \['move', 'pick'\]"),
        ({**mixed(), "pick": (0,)}, "a tuple of 2 parts"),
        (None, "must be a dict"),
    ],
)
def test_bad_actions_move_no_env(actions, words):
    with inline(partial(Fixed, action_space=MIXED), 2) as env:
        env.reset()
        with pytest.raises(ValueError, match=words):
            env.step(actions)
        assert not env.has_attr("action", 0)
        assert env.step(mixed())[4]["episode_step"].tolist() == [1, 1]


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


def test_actions_arrive_in_the_dtype_of_their_space_and_unclipped():
    with inline(partial(Fixed, action_space=MIXED), 2) as env:
        env.reset()
        actions = mixed(move=((5, -np.inf), (0, 0)), pick=np.uint8([3, 2]), bits=np.eye(2) > 0)
        env.step({**actions, "move": OnlyDLPack(actions["move"])})
        expected = {"move": np.float32([5, -np.inf]), "pick": (np.int64(3), np.int8([1, 0]))}
        assert_same(env.get_attr("action")[0], expected)


@pytest.mark.parametrize(("illegal", "heard"), [(None, 0), ("pass", 0), ("replace", 1)])
def test_masked_actions(illegal, heard):
    with inline(partial(Lives, ABC, masks="info"), illegal=illegal) as env:
        env.reset()
        actions = np.array([[0, 1, 0]])
        env.step(actions)
        assert env.get_attr("heard") == ([{"a": heard, "b": 1}],)
        assert actions.tolist() == [[0, 1, 0]]


def test_samples_are_legal_uniform_and_seeded():
    mask = (np.int8([1, 0, 1]), np.int8([0, 1, 1, 1]))
    factory = partial(Fixed, info={"action_mask": mask}, action_space=MultiDiscrete([3, 4]))
    with inline(factory, 3000) as env:
        info = env.reset(seed=0)[1]
        assert info["action_mask"][0, 0].tolist() == [1, 0, 1, 0, 1, 1, 1]
        info["action_mask"][...] = True  # the caller's own copy
        actions = env.sample_actions()
        shares = [np.bincount(actions[:, 0, part]) / 3000 for part in (0, 1)]
        assert np.concatenate(shares) == pytest.approx([0.5, 0, 0.5, 0, *[1 / 3] * 3], abs=0.03)
        assert shares[0][1] == shares[1][0] == 0
        assert (env.sample_actions() != actions).any()
        env.reset(seed=0)
        assert_same(env.sample_actions(), actions)


@pytest.mark.parametrize(
    "opened",
    [
        partial(inline, Counter, 2),
        partial(marlcore.vectorize, Counter, 2, num_workers=1),
        partial(marlcore.make, "cartpole", 2),
        lambda: marlcore.concat([inline(Counter), inline(Counter)]),
        lambda: marlcore.wrappers.AliveFirst(inline(Counter, 2)),
    ],
    ids=["inline", "workers", "compiled", "concat", "wrapper"],
)
def test_calls_out_of_order(opened):
    env = opened()
    step, partial_reset = partial(env.step, zeros(env)), {"reset_mask": np.array([True, False])}
    for call in (step, env.sample_actions, partial(env.reset, options=partial_reset)):
        with pytest.raises(RuntimeError, match=r"call reset\(\)"):
            call()
    env.reset()
    with pytest.raises(RuntimeError, match=r"call send\(\) first"):
        env.recv()
    env.send(zeros(env))
    for call in (step, env.reset, partial(env.has_attr, "k"), partial(env.split, 2)):
        with pytest.raises(RuntimeError, match=r"call recv\(\) first"):
            call()
    assert env.recv()[4]["episode_step"].tolist() == [1, 1]
    env.send(zeros(env))
    env.close()
    env.close()
    for call in (step, env.reset, env.recv, env.sample_actions, partial(env.get_attr, "k")):
        with pytest.raises(RuntimeError, match="closed"):
            call()


def locked(k=3, render_mode=None):
    env = Counter(k, render_mode=render_mode)
    env.lock = threading.Lock()
    return gymnasium.Wrapper(env)


@in_both_places
def test_attributes_and_methods(workers):
    options = {"env_kwargs": [{"k": 1}, {"k": 2}, {"k": 3}], "render_mode": "rgb_array"}
    with marlcore.vectorize(locked, 3, num_workers=workers, **options) as env:
        env.reset()
        assert env.has_attr("lock") is True
        assert env.has_attr("missing") is False
        with pytest.raises(AttributeError, match="env 0 has no attribute 'missing'"):
            env.get_attr("missing")
        with pytest.raises(EnvError, match=r"env 1 failed in call.*TypeError"):
            env.call("scaled", envs=[1])
        if workers:
            with pytest.raises(EnvError, match="could not pass"):
                env.get_attr("lock")
            with pytest.raises(TypeError, match="cannot be sent"):
                env.call("scaled", threading.Lock())
        with pytest.raises(IndexError, match="no env 3"):
            env.get_attr("k", 3)
        with pytest.raises(ValueError, match="behind the batch's back"):
            env.call("reset")
        assert env.call("scaled", 10, offset=1, envs=[2, 0]) == (31, 11)
        env.set_attr("k", [7, 1], envs=[0, 2])
        assert env.get_attr("k") == (7, 2, 1)
        assert [frame[0, 0, 0] for frame in env.render(envs=slice(1, 3))] == [2, 1]
        assert env.step(zeros(env))[4]["done"].tolist() == [False, False, True]


def lives(count, **options):
    factory = partial(Lives, agents=TEAMS, masks="info", state="undeclared")
    return marlcore.vectorize(factory, count, **{"num_workers": 0, **options})


def rows(tree, envs):
    if isinstance(tree, dict):
        return {key: rows(value, envs) for key, value in tree.items() if key != "env"}
    return [rows(value, envs) for value in tree] if isinstance(tree, tuple) else tree[envs]


@pytest.mark.parametrize(
    "opened",
    [
        partial(lives, 700),
        partial(lives, 700, num_workers=2),
        partial(marlcore.make, "cartpole", 700),
        lambda: marlcore.concat([lives(300), lives(400)]),
    ],
    ids=["inline", "workers", "compiled", "concat"],
)
def test_parts_step_on_their_own_and_equal_the_whole(opened):
    with opened() as whole, opened() as env:
        whole.reset(seed=3)
        actions, results = [], []
        for _ in range(12):
            actions.append(whole.sample_actions())
            results.append(whole.step(actions[-1]))
        parts, slices = env.split(3), [slice(0, 233), slice(233, 466), slice(466, 700)]
        seeds, seen = marlcore.spawn_seeds(3, 700), [[], [], []]
        for part, own in zip(parts, slices, strict=True):
            part.reset(seed=seeds[own])
            part.send(actions[0][own])
        with pytest.raises(RuntimeError, match="shares these envs"):
            env.step(actions[0])
        while min(map(len, seen)) < 11:
            for part in marlcore.wait(parts):
                index = parts.index(part)
                seen[index].append(part.recv())
                if len(seen[index]) < 11:
                    part.send(actions[len(seen[index])][slices[index]])
        assert_same(rows(env.step(actions[11]), ...), rows(results[11], ...))
        for own, steps in zip(slices, seen, strict=True):
            assert_same([rows(s, ...) for s in steps], [rows(r, own) for r in results[:11]])
        check_env(parts[1], 10)
    assert all(part.closed for part in parts)


def test_wait_does_not_wait_for_the_slowest():
    with marlcore.vectorize(partial(Fragile, 1.0), 2, num_workers=2) as env:
        env.reset()
        slow, fast = env.split(2)
        with pytest.raises(RuntimeError, match="would never return"):
            marlcore.wait([slow, fast])
        slow.send([[1]])
        assert marlcore.wait([slow, fast], timeout=0.01) == []
        fast.send([[0]])
        assert marlcore.wait([slow, fast]) == [fast]
        with pytest.raises(TimeoutError):
            slow.recv(timeout=0.01)
        assert slow.recv()[0].tolist() == [[[1]]]


@pytest.mark.parametrize("mode", MODES)
def test_concat_equals_one_batch(mode):
    with (
        lives(5, autoreset=mode) as whole,
        marlcore.concat([lives(2, autoreset=mode), lives(3, autoreset=mode)]) as joined,
    ):
        assert_same(joined.reset(seed=1), whole.reset(seed=1))
        for _ in range(20):
            actions = whole.sample_actions()
            assert_same(joined.sample_actions(), actions)
            assert_same(joined.step(actions), whole.step(actions))
        assert joined.get_attr("t", [4, 0]) == whole.get_attr("t", [4, 0])
        check_env(joined, 20)


def test_concat_checks_every_member_before_any_moves():
    first, second = inline(Fragile, 2), inline(Fragile, 2)
    with marlcore.concat([first, second]) as env:
        env.reset()
        with pytest.raises(ValueError, match="env 3, agent"):
            env.step([[0], [0], [0], [9]])
        assert env.get_attr("t") == (0, 0, 0, 0)
        with pytest.raises(EnvError, match="env 2 failed in step"):
            env.step([[0], [0], [1], [0]])
        env.reset()
        assert env.step(zeros(env))[0].ravel().tolist() == [1] * 4
        with pytest.raises(ValueError, match="differ in autoreset"):
            marlcore.concat([first, inline(Counter, autoreset="disabled")])
    assert first.closed
    assert second.closed
