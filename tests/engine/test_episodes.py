"""Episode boundaries, seeds, reset options, and the life of returned arrays."""

import copy
import gc
from functools import partial

import numpy as np
import pytest

import marlcore
from tests.support.small_envs import MODES, Counter, Fixed, assert_same, inline, zeros

in_both_places = pytest.mark.parametrize("workers", [0, 2])


def play(env, steps):
    return [env.step(zeros(env)) for _ in range(steps)]


@pytest.mark.parametrize(
    ("mode", "observations", "rewards", "endings"),
    [
        ("same_step", [1, 2, 0, 1, 2, 0, 1, 2], [1] * 8, [2, 5]),
        ("next_step", [1, 2, 3, 0, 1, 2, 3, 0], [1, 1, 1, 0] * 2, [2, 6]),
        ("disabled", [1, 2, 3, 3, 3, 3, 3, 3], [1, 1, 1, 0, 0, 0, 0, 0], [2]),
    ],
)
@in_both_places
def test_which_step_resets(mode, observations, rewards, endings, workers):
    with marlcore.vectorize(Counter, 2, autoreset=mode, num_workers=workers) as env:
        assert env.autoreset == mode
        _, first = env.reset()
        results = play(env, 8)
    assert not first["valid"].any()
    for step, (obs, reward, terminated, truncated, info) in enumerate(results):
        ends = step in endings
        assert info.keys() == first.keys()
        assert obs.tolist() == [[[observations[step]]]] * 2
        assert reward.tolist() == [[rewards[step]]] * 2
        assert info["valid"].tolist() == [rewards[step] == 1] * 2
        assert terminated[:, 0].tolist() == info["done"].tolist() == [ends] * 2
        assert not truncated.any()
        assert info["final"]["obs"].tolist() == [[[3 * ends]]] * 2
        assert info["episode_return"].tolist() == [[3 * ends]] * 2
        assert info["episode_length"].tolist() == [3 * ends] * 2
        if info["env"]:
            assert info["final"]["env"]["t"].tolist() == [3 * ends] * 2
            assert info["final"]["env"]["_t"].tolist() == [ends] * 2
        if ends:  # the env writes into one array and one dict, also when it resets
            assert info["env"]["t"].tolist() == [observations[step]] * 2


@pytest.mark.parametrize("size", [1, 5000])
@in_both_places
def test_returned_arrays_never_change(size, workers):
    with marlcore.vectorize(partial(Counter, 3, size), 4, num_workers=workers) as env:
        env.reset()
        results, copies = [], []
        for _ in range(12):
            results.append(env.step(zeros(env)))
            copies.append(copy.deepcopy(results[-1]))
        corner = env.step(zeros(env))[0][1, 0, -1:]  # a view is enough to hold the buffer
        play(env, 7)
    del env
    gc.collect()
    assert_same(results, copies)
    assert corner.tolist() == [1]


def test_the_usual_loop_copies_no_large_array():
    with inline(partial(Counter, 3, 5000), 4) as env:
        obs, _ = env.reset()
        addresses = set()
        for _ in range(20):
            obs[...] = -1
            obs, *_, info = env.step(zeros(env))
            assert not obs.flags.owndata
            assert (obs == info["episode_step"][0]).all()
            addresses.add(obs.ctypes.data)
        with pytest.raises(ValueError, match="read-only"):
            info["final"]["obs"][0] = 1
    assert len(addresses) == 2


def test_a_manual_reset_cancels_the_pending_one():
    with inline(partial(Counter, 1), 2, autoreset="next_step") as env:
        env.reset()
        env.step(zeros(env))
        env.reset()
        _, reward, _, _, info = env.step(zeros(env))
    assert reward.tolist() == [[1], [1]]
    assert info["valid"].all()


@in_both_places
def test_a_partial_reset_leaves_the_others_running(workers):
    factories = [partial(Counter, 2), partial(Counter, 4)]
    with marlcore.vectorize(factories, autoreset="disabled", num_workers=workers) as env:
        env.reset()
        assert play(env, 2)[-1][4]["episode_length"].tolist() == [2, 0]
        options = {"reset_mask": np.array([True, False]), "level": 3}
        obs, _ = env.reset(options=options)
        assert list(options) == ["reset_mask", "level"]
        assert obs.ravel().tolist() == [0, 2]
        assert play(env, 2)[-1][4]["episode_length"].tolist() == [2, 4]
        assert [resets[-1][1] for resets in env.get_attr("resets")] == [{"level": 3}, None]


@pytest.mark.parametrize("mode", MODES)
def test_the_time_limit_truncates_and_termination_wins_a_tie(mode):
    with inline(
        [partial(Counter, 4), partial(Counter, 9)], max_episode_steps=4, autoreset=mode
    ) as env:
        assert env.max_episode_steps == 4
        env.reset()
        play(env, 2)
        env.reset()
        *earlier, (_, _, terminated, truncated, info) = play(env, 4)
    assert not any(result[4]["done"].any() for result in earlier)
    assert terminated.ravel().tolist() == [True, False]
    assert truncated.ravel().tolist() == info["timeout"].tolist() == [False, True]
    assert info["final"]["alive"].ravel().tolist() == [False, True]


def test_max_episode_steps_can_lengthen_an_ids_limit():
    with inline("MountainCar-v0", max_episode_steps=230) as env:
        env.reset(seed=0)
        assert [r[4]["done"][0] for r in play(env, 230)] == [False] * 229 + [True]


def test_spawned_seeds_are_distinct_and_stable():
    seeds = marlcore.spawn_seeds(0, 200_000)
    assert len(set(seeds)) == 200_000
    assert (
        seeds[:3]
        == marlcore.spawn_seeds(0, 3)
        == np.random.SeedSequence(0).generate_state(3).tolist()
    )
    assert not set(seeds[:1000]) & set(marlcore.spawn_seeds(1, 1000))


def test_each_env_gets_its_seed_once():
    with inline(partial(Counter, 1), 3) as env:
        env.reset(seed=[5, None, 7])
        env.step(zeros(env))
        env.reset(seed=1)
        seeds = [[seed for seed, _ in resets] for resets in env.get_attr("resets")]
    spawned = marlcore.spawn_seeds(1, 3)
    assert seeds == [[5, None, spawned[0]], [None, None, spawned[1]], [7, None, spawned[2]]]


class GlobalDraw(Fixed):
    def reset(self, *, seed=None, options=None):
        return np.random.randint(2**31), {}


def test_copies_do_not_play_the_same_episode():
    from gymnasium.spaces import Discrete

    with marlcore.vectorize(partial(GlobalDraw, Discrete(2**31)), 4, num_workers=2) as env:
        assert len(np.unique(env.reset()[0])) == 4
        first = env.reset(seed=1)[0]
        assert len(np.unique(first)) == 4
        assert_same(env.reset(seed=1)[0], first)
    with inline("CartPole-v1", 4) as env:
        assert len(np.unique(env.reset()[0][..., 0])) == 4


def test_a_seed_repeats_whatever_went_before():
    def run(env):
        return [env.reset(seed=1), *(env.step(env.sample_actions()) for _ in range(50))]

    with (
        inline("CartPole-v1", 5) as env,
        marlcore.vectorize("CartPole-v1", 5, num_workers=3) as far,
    ):
        first = run(env)
        assert_same(run(env), first)
        far.reset(seed=9)
        assert_same(run(far), first)


@in_both_places
def test_kept_options_reach_automatic_resets(workers):
    with marlcore.vectorize(partial(Counter, 1), 2, num_workers=workers) as env:
        env.reset(options=[{"a": 0}, {"a": 1}])
        env.step(zeros(env))
        kept = {"b": 1}
        env.set_options(kept, envs=1)
        kept["b"] = "changed later"
        env.step(zeros(env))
        env.reset(options={"c": 2})
        env.step(zeros(env))
        options = [[options for _, options in resets] for resets in env.get_attr("resets")]
    assert options[0] == [{"a": 0}, None, None, {"c": 2}, None]
    assert options[1] == [{"a": 1}, None, {"b": 1}, {"c": 2}, {"b": 1}]


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"seed": [1]}, ValueError, "1 seeds for 2 envs"),
        ({"seed": -1}, ValueError, "at least 0"),
        ({"seed": 1.5}, TypeError, "integer"),
        ({"options": [{}]}, ValueError, "1 dicts of options for 2 envs"),
        ({"options": 3}, TypeError, "must be a dict"),
        ({"options": {"reset_mask": [0, 1]}}, TypeError, "dtype bool"),
        ({"options": {"reset_mask": [True]}}, ValueError, "shape"),
    ],
)
def test_a_bad_reset_moves_nothing(arguments, error, words):
    with inline(Counter, 2) as env:
        env.reset()
        env.step(zeros(env))
        with pytest.raises(error, match=words):
            env.reset(**arguments)
        assert env.step(zeros(env))[0].ravel().tolist() == [2, 2]


class Greedy(Counter):
    def __init__(self, config):
        super().__init__(config.pop("k", 1))

    def reset(self, *, seed=None, options=None):
        self.level = options.pop("level", None)
        return super().reset()


@in_both_places
def test_an_env_cannot_change_the_options_or_keywords_of_others(workers):
    with marlcore.vectorize(Greedy, 4, env_kwargs={"config": {"k": 2}}, num_workers=workers) as env:
        env.set_options({"level": 5})
        env.reset()
        play(env, 2)
        assert (env.get_attr("k"), env.get_attr("level")) == ((2,) * 4, (5,) * 4)
