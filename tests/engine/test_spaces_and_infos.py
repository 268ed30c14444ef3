"""What envs return: nested and ragged values, wrong values, and their own infos."""

import pickle
import threading
from functools import partial
from unittest import mock

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Graph, OneOf, Sequence, Text, Tuple

import marlcore
from marlcore import EnvError
from marlcore.engine.infos import pieces_of
from marlcore.python_envs.workers import mailbox
from marlcore.testing import check_env
from tests.support.small_envs import ABC, Counter, Fixed, Lives, assert_same, inline, zeros

in_both_places = pytest.mark.parametrize("workers", [0, 2])


class Sampler(Fixed):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.action, self.t = action, self.t + 1
        return self.observation_space.sample(), 0, self.t == 2, False, {}


def test_nested_observations_equal_sync_vector_envs():
    def factory():
        return Sampler(Dict(b=Tuple([Discrete(9), Dict(c=Box(0, 1, (2, 3)))]), a=Box(0, 1, ())))

    theirs = gymnasium.vector.SyncVectorEnv([factory] * 3).reset(seed=[1, 2, 3])[0]
    with marlcore.vectorize(factory, 3, num_workers=2) as env:
        ours = env.reset(seed=[1, 2, 3])[0]
    assert_same(ours["a"][:, 0], theirs["a"])
    assert_same(ours["b"][0][:, 0], theirs["b"][0])
    assert_same(ours["b"][1]["c"][:, 0], theirs["b"][1]["c"])


@in_both_places
def test_ragged_leaves_travel_beside_the_arrays(workers):
    space = Dict(box=Box(0, 1, (900,)), text=Text(5), one=OneOf([Discrete(2), Discrete(3)]))
    obs = {"box": np.ones(900, np.float32), "text": "abc", "one": (1, 2)}
    factory = partial(Fixed, space, obs, action_space=Dict(say=Text(4), move=Discrete(2)))
    with marlcore.vectorize(factory, 2, num_workers=workers, max_episode_steps=1) as env:
        env.reset()
        seen, *_, info = env.step({"say": [["x"], ["yz"]], "move": [[0], [1]]})
        assert env.get_attr("action") == ({"say": "x", "move": 0}, {"say": "yz", "move": 1})
    for frame in (seen, info["final"]["obs"]):
        assert frame["text"].tolist() == [["abc"]] * 2
        assert frame["one"].tolist() == [[(1, 2)]] * 2
        assert frame["box"].dtype == np.float32
        assert not frame["box"].flags.owndata


def test_graphs_and_sequences_pass_the_checker():
    def factory():
        graph = Graph(Box(0, 1, (2,)), Discrete(2))
        return Sampler(Dict(box=Box(0, 1, (2,)), graph=graph, items=Sequence(Discrete(4))))

    check_env(factory, 8, num_workers=2)


@pytest.mark.parametrize(
    ("space", "obs", "words"),
    [
        (Box(0, 255, (1,), np.uint8), np.array([0.7]), "value 0.7, which does not fit the dtype"),
        (Box(0, 255, (1,), np.uint8), np.array([300]), "value 300, which does not fit the dtype"),
        (Box(0, 1, (3,)), np.ones(1, np.float32), r"has the shape \(1,\)"),
        (Box(0, 1, (3,)), np.ones((1, 3), np.float32), r"has the shape \(1, 3\)"),
        (Box(0, 1, (3,)), "abc", "is 'abc'"),
        (Discrete(3), 1.5, "value 1.5"),
        (Tuple([Discrete(2)] * 2), (1,), "has 1 parts"),
        (Dict(a=Discrete(2)), {"b": 1}, "has no part 'a'"),
    ],
)
def test_a_wrong_observation_names_env_agent_and_key(space, obs, words):
    factories = [partial(Fixed, Dict(key=space), {"key": value}) for value in (space.sample(), obs)]
    with inline(factories) as env, pytest.raises(EnvError) as caught:
        env.reset()
    caught.match(rf"env 1 failed in reset.*agent 'agent_0': obs\['key'\] .*{words}")


@pytest.mark.parametrize(
    "obs",
    [[0.1, 2], np.array([0.1, 2]), np.array([0.1, 9, 2])[::2], np.array([0.1, 2], ">f4")],
)
def test_floats_are_rounded_to_their_space(obs):
    with inline(partial(Fixed, Box(0, 2, (2,)), obs)) as env:
        assert_same(env.reset()[0], np.float32([[[0.1, 2]]]))


@pytest.mark.parametrize("reward", [2, 2.0, np.float16(2), np.array(2.0), np.array([2]), [2]])
def test_a_reward_is_any_single_number(reward):
    with inline(partial(Fixed, reward=reward)) as env:
        env.reset()
        assert_same(env.step([[0]])[1], np.float32([[2]]))


@pytest.mark.parametrize("reward", [np.ones(2), None, "1"])
def test_other_rewards_are_refused(reward):
    with inline(partial(Fixed, reward=reward)) as env:
        env.reset()
        with pytest.raises(EnvError, match="'agent_0': reward must be one number"):
            env.step([[0]])


@in_both_places
def test_infos_are_promoted_and_masked(workers):
    infos = [
        {"x": 0, "v": np.ones(2), "n": 1, "only": True, "deep": {"a": np.float32(1)}, "s": "hi"},
        {"x": 0.7, "v": np.ones(3), "n": None, "deep": {"a": np.float32(2), "b": 5}},
    ]
    factories = [partial(Fixed, info=info) for info in infos]
    with marlcore.vectorize(factories, num_workers=workers) as env:
        results = [env.reset()[1], env.step(zeros(env))[4], env.step(zeros(env))[4]]
    for info in (result["env"] for result in results):
        assert_same(info["x"], np.array([0, 0.7]))
        assert [len(value) for value in info["v"]] == [2, 3]
        assert info["n"].tolist() == [1, None]
        assert info["only"].tolist() == info["_only"].tolist() == [True, False]
        assert info["s"].tolist() == ["hi", None]
        assert_same(info["deep"]["a"], np.float32([1, 2]))
        assert info["deep"]["_b"].tolist() == [False, True]
        assert info["_deep"].all()


def test_agents_infos_have_the_agent_axis():
    with inline(partial(Lives, ABC), 2) as env:
        env.reset()
        info = [env.step(zeros(env))[4]["env"] for _ in range(3)][-1]
    assert info["t"].tolist() == [[0, 3, 3]] * 2
    assert info["_t"].tolist() == [[False, True, True]] * 2


def test_an_ordinary_step_pickles_nothing():
    with marlcore.vectorize(Counter, 4, num_workers=2) as env:
        env.reset()
        with (
            mock.patch.object(mailbox, "pack", side_effect=AssertionError),
            mock.patch.object(mailbox, "read", side_effect=AssertionError),
        ):
            infos = [env.step(zeros(env))[4] for _ in range(6)]
    assert [info["env"]["t"][3] for info in infos] == [1, 2, 0] * 2
    assert infos[-1]["final"]["env"]["t"].tolist() == [3] * 4


def test_an_info_that_cannot_travel_is_named():
    with inline(partial(Fixed, info={"lock": threading.Lock()})) as env:
        with pytest.raises(EnvError, match=r"info\['lock'\] cannot leave the env"):
            env.reset()


def test_limits_on_nesting_and_size():
    space, info = Discrete(2), {}
    for _ in range(40):
        space = Tuple([space])
    info["self"] = info
    with pytest.raises(EnvError, match="nested more than 32"):
        inline(partial(Fixed, space))
    with inline(partial(Fixed, info=info)) as env, pytest.raises(EnvError, match="nested more"):
        env.reset()
    with pytest.raises(ValueError, match="at most 4194304"):
        inline(Counter, 10**9)
    with pytest.raises(MemoryError, match=r"needs .* GiB"):
        marlcore.vectorize(lambda: Fixed(gymnasium.spaces.MultiBinary(2**40)), 64, num_workers=1)


def test_a_batch_refuses_to_be_pickled():
    with inline(Counter) as env, pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(env)


@pytest.mark.parametrize("order", [1, -1])
def test_an_info_key_that_is_named_like_a_mask_is_kept(order):
    given = {"_x": 7.5, "x": 1, "_alone": 2, "_inner": 3, "inner": {"y": 4, "_y": 5}}
    factory = partial(Fixed, info=dict(list(given.items())[::order]))
    with marlcore.concat([inline(factory), inline(factory)]) as env:
        info = env.reset()[1]["env"]
    found = {path: values.flat[0] for path, (values, present) in pieces_of(info) if present.all()}
    assert found == {
        ("x",): 1, ("_x_",): 7.5, ("_alone",): 2, ("_inner_",): 3,
        ("inner", "y"): 4, ("inner", "_y_"): 5,
    }  # fmt: skip
