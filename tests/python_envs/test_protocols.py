"""Old gym, gym-style multi-agent envs, turn-based games with deaths, SMAC, ids and mappers."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from pettingzoo import AECEnv

import marlcore
from marlcore import EnvError
from marlcore.testing import check_env
from tests.support.small_envs import ABC, Counter, Fixed, Lives, inline, zeros


def old_env(limit=None):
    import gym

    class Old(gym.Env):
        observation_space = gym.spaces.Dict(t=gym.spaces.Box(0, 9, (1,)), d=gym.spaces.Discrete(99))
        action_space = gym.spaces.Discrete(2)
        given = 0

        def seed(self, seed=None):
            self.given = seed

        def reset(self):
            self.t = 0
            return {"t": [0], "d": self.given}

        def step(self, action):
            self.t += 1
            info = {"TimeLimit.truncated": True} if self.t == limit else {}
            return {"t": [self.t], "d": self.given}, 1, self.t == 2, info

    return Old()


def test_old_gym():
    with marlcore.vectorize([old_env, partial(old_env, 2)], num_workers=1) as env:
        assert env.single_observation_space == Dict(t=Box(0, 9, (1,)), d=Discrete(99))
        assert env.reset(seed=[4, 5])[0]["d"].tolist() == [[4], [5]]
        env.step(zeros(env))
        _, _, terminated, truncated, info = env.step(zeros(env))
    assert (terminated.ravel().tolist(), truncated.ravel().tolist()) == ([1, 0], [0, 1])
    assert info["final"]["obs"]["t"].ravel().tolist() == [2, 2]


class OldLists:
    """The style of the first particle envs and of ma-gym."""

    observation_space = [Box(0, 9, (1,))] * 2
    action_space = [Discrete(5)] * 2

    def reset(self):
        self.t = 0
        return [[0], [0]]

    def step(self, actions):
        self.t += 1
        return [[self.t], [self.t]], list(actions), [self.t >= 1, self.t >= 3], {"t": self.t}


def test_old_lists_whose_agents_end_one_by_one():
    with inline(OldLists) as env:
        env.reset()
        results = [env.step([[2, 3]]) for _ in range(3)]
    assert [r[2][0].tolist() for r in results] == [[1, 0], [0, 0], [0, 1]]
    assert [r[1][0].tolist() for r in results] == [[2, 3], [0, 3], [0, 3]]
    assert [r[4]["done"][0] for r in results] == [False, False, True]


class Joint(gymnasium.Env):
    observation_space = Dict(pos=Box(0, 9, (3, 2)), seen=MultiDiscrete([4] * 3))
    action_space = Dict(move=MultiDiscrete([[4, 2]] * 3), pull=MultiDiscrete([2] * 3))

    def reset(self, *, seed=None, options=None):
        return {"pos": np.zeros((3, 2)), "seen": np.zeros(3, int)}, {}

    def step(self, action):
        obs = {"pos": action["move"], "seen": action["pull"]}
        return obs, np.arange(3.0), False, False, {}


def test_a_dict_of_arrays_by_agent():
    with inline(Joint, 2, protocol="multi_agent") as env:
        assert env.single_action_space == Dict(move=MultiDiscrete([4, 2]), pull=Discrete(2))
        env.reset(seed=0)
        actions = env.sample_actions()
        obs, reward, *_ = env.step(actions)
    assert (obs["pos"] == actions["move"]).all()
    assert (obs["seen"] == actions["pull"]).all()
    assert reward.tolist() == [[0, 1, 2]] * 2
    with inline(type("Counted", (Joint,), {"n_agents": 3})) as env:
        assert env.num_agents == 3
    with inline(Joint) as env:
        env.reset()
        with pytest.raises(EnvError, match='protocol="multi_agent"'):
            env.step(env.sample_actions())


class Duel(AECEnv):
    """Three players in turn. Action 1 removes the next one, which costs it 5 and pays 1."""

    possible_agents = ("p_0", "p_1", "p_2")

    def observation_space(self, agent):
        return Discrete(100)

    def action_space(self, agent):
        return Discrete(2)

    def observe(self, agent):
        return self.t

    def reset(self, seed=None, options=None):
        self.agents, self.t, self.agent_selection = list(self.possible_agents), 0, "p_0"
        for name in ("rewards", "_cumulative_rewards", "terminations", "truncations"):
            setattr(self, name, dict.fromkeys(self.agents, 0))
        self.infos = {agent: {} for agent in self.agents}

    def after(self, agent):
        living = [a for a in self.agents if not self.terminations[a]]
        return living[(living.index(agent) + 1) % len(living)]

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.t += 1
        self._clear_rewards()
        if action:
            victim = self.after(mover)
            self.rewards.update({mover: 1, victim: -5})
            self.terminations[victim] = True
        self.agent_selection = self.after(mover)
        self.terminations[mover] = self.agent_selection == mover
        self._deads_step_first()


def test_turns_with_deaths():
    with inline(Duel) as env:
        assert env.turn_based
        assert env.reset()[1]["active"].tolist() == [[1, 0, 0]]
        obs, reward, terminated, _, info = env.step([[1, 7, 7]])
        assert (obs.tolist(), reward.tolist()) == ([[1, 1, 1]], [[1, -5, 0]])
        assert (terminated.tolist(), info["active"].tolist()) == ([[0, 1, 0]], [[0, 0, 1]])
        obs, reward, *_, info = env.step([[1, 1, 0]])
        assert (obs.tolist(), reward.tolist()) == ([[2, 0, 2]], [[0, 0, 0]])
        _, _, terminated, _, info = env.step([[1, 0, 0]])
        assert terminated.tolist() == [[1, 0, 1]]
        assert info["episode_return"].tolist() == [[2, -5, -5]]
        check_env(env, 40)


class PyMarl:
    """Agent 0 dies on step 1. `last` is step 3's reward and info."""

    def __init__(self, last, limit=3):
        self.last, self.limit, self.heard = last, limit, []

    def get_env_info(self):
        sizes = {"n_agents": 2, "n_actions": 3, "obs_shape": 1, "state_shape": 1}
        return {**sizes, "episode_limit": self.limit}

    def reset(self):
        self.t = 0

    def get_obs(self):
        return [[self.t]] * 2

    def get_state(self):
        return [10 * self.t]

    def get_avail_actions(self):
        return [[1, 0, 0] if self.t else [0, 1, 1], [0, 1, 1]]

    def step(self, actions):
        self.heard.append(actions)
        self.t += 1
        reward, info = self.last if self.t == 3 else (1, {"battle_won": False})
        return reward, self.t == 3, info


@pytest.mark.parametrize(
    ("last", "limit", "ending"),
    [
        ((1, {"battle_won": True}), 3, "terminated"),
        ((1, {"battle_won": False}), 9, "terminated"),
        ((1, {"battle_won": False}), 3, "truncated"),
        ((1, {"episode_limit": True}), 9, "truncated"),
        ((0, {}), 9, "crashed"),
    ],
)
def test_smac_endings(last, limit, ending):
    with inline(partial(PyMarl, last, limit)) as env:
        env.reset()
        with pytest.raises(ValueError, match="mask forbids"):
            env.step([[0, 1]])
        _, reward, terminated, _, info = env.step([[1, 1]])
        assert (info["alive"].tolist(), terminated.any()) == ([[False, True]], False)
        assert env.step([[2, 2]])[1].tolist() == reward.tolist() == [[1, 1]]
        _, _, terminated, truncated, info = env.step([[1, 1]])
        assert env.get_attr("heard") == ([[1, 1], [0, 2], [0, 1]],)
    assert terminated.tolist() == [[ending == "terminated"] * 2]
    assert truncated.tolist() == [[ending != "terminated"] * 2]
    assert info["crashed"][0] == (not info["valid"][0]) == (ending == "crashed")
    assert info["final"]["state"].tolist() == [[20 if ending == "crashed" else 30]]
    assert info["episode_length"].tolist() == [0 if ending == "crashed" else 3]


def test_each_env_has_its_own_action_mapper():
    pairs = [
        (Counter, lambda action: int(action[0] > 0)),
        (Counter, lambda action: 2 if action[0] < 5 else 3),
    ]
    with marlcore.vectorize(pairs, action_space=Box(-1, 1, (1,)), num_workers=2) as env:
        assert env.single_action_space == Box(-1, 1, (1,))
        env.reset()
        env.step(np.ones((2, 1, 1)))
        assert env.get_attr("actions") == ([1], [2])
        with pytest.raises(
            EnvError, match=r"env 1 .*'agent_0': the action mapper turned .* into 3"
        ):
            env.step(np.full((2, 1, 1), 5))
    with pytest.raises(ValueError, match="go together"):
        marlcore.vectorize(pairs)


@pytest.mark.parametrize(
    ("name", "agents"),
    [("CartPole-v1", 1), ("mpe2.simple_spread_v4:parallel_env", 3), ("classic/tictactoe-v3", 2)],
)
def test_envs_by_name(name, agents):
    with marlcore.vectorize(name, 2, num_workers=1) as env:
        assert env.reset()[1]["alive"].shape == (2, agents)


@pytest.mark.parametrize(
    ("env", "options", "error", "words"),
    [
        ("CartPool-v1", {}, ValueError, "Did you mean 'CartPole-v1'"),
        ("spread", {}, ValueError, "marlcore.make"),
        (Counter(), {}, TypeError, "a function that makes a new env"),
        (Counter, {"autorest": "disabled"}, TypeError, "autorest"),
        (Counter, {"autoreset": "next-step"}, ValueError, "Did you mean 'next_step'"),
        (Counter, {"env_kwargs": {"q": 1}}, EnvError, "unexpected keyword argument 'q'"),
        (Counter, {"render_mode": "human"}, ValueError, "HumanRendering"),
        (Counter, {"num_envs": 0}, ValueError, "at least 1"),
        (Counter, {"timeout": 1}, ValueError, "timeout needs workers"),
        ([Counter] * 2, {"num_envs": 3}, ValueError, "the list has 2"),
        (lambda: 3, {}, EnvError, "has no step"),
        (partial(gymnasium.make_vec, "CartPole-v1"), {}, EnvError, "a vector env"),
        (Fixed, {"protocol": "parallel"}, EnvError, "needs possible_agents"),
        (partial(Lives, ABC), {"groups": ["a"]}, EnvError, "groups must map"),
    ],
)
def test_bad_arguments(env, options, error, words):
    with pytest.raises(error, match=words):
        inline(env, **options)


def test_a_factory_that_returns_one_env_twice_is_refused():
    shared = Counter()
    with pytest.raises(EnvError, match="same env object as for env 0"):
        inline(lambda: shared, 2)


class OneBuffer(Duel):
    """Like SuperSuit's wrappers, it knows the last frame only of an agent that is selected."""

    buffer = np.zeros(1, np.float32)

    def observation_space(self, agent):
        return Box(0, 100, (1,))

    def observe(self, agent):
        self.buffer[0] = 10 * int(agent[-1]) + (agent == self.agent_selection)
        return self.buffer


def test_turn_based_frames_are_those_of_agent_iter():
    with inline(OneBuffer) as env:
        assert env.reset()[0].ravel().tolist() == [1, 10, 20]
        assert env.step([[1, 0, 0]])[0].ravel().tolist() == [0, 11, 21]
        assert env.step([[0, 0, 1]])[4]["final"]["obs"].ravel().tolist() == [1, 0, 21]


class RLlibStyle(Lives):
    def step(self, actions):
        obs, rewards, *_, infos = super().step(actions)
        return obs, rewards, *({"__all__": self.t == at} for at in self.ends), infos


@pytest.mark.parametrize("ends", [(2, 9), (9, 2)])
def test_rllibs_flag_for_everyone(ends):
    with inline(partial(RLlibStyle, dict.fromkeys("ab", (0, 99, True)))) as env:
        env.set_attr("ends", [ends])
        env.reset()
        results = [env.step(zeros(env)) for _ in range(2)]
    assert [result[4]["done"][0] for result in results] == [False, True]
    assert [flags.all() for flags in results[1][2:4]] == [end == 2 for end in ends]


def test_a_time_limit_is_reported_only_where_it_holds():
    def pendulum(wrapper):
        return wrapper(gymnasium.make("Pendulum-v1"))

    for wrapper, limit in [
        (gymnasium.wrappers.ClipAction, 200),
        (gymnasium.wrappers.RecordEpisodeStatistics, 200),
        (gymnasium.wrappers.MaxAndSkipObservation, None),
    ]:
        with inline(partial(pendulum, wrapper)) as env:
            assert env.max_episode_steps == limit
    with inline("mpe2.simple_spread_v4:parallel_env") as env:
        assert env.max_episode_steps == 25


def test_a_parallel_env_may_have_a_helper_named_observe():
    from tests.support.adapter_envs import Relay, inline

    env = inline(type("Watchful", (Relay,), {"observe": lambda self: None}))
    assert not env.turn_based and env.reset()[1]["active"][0].tolist() == [True, True, False]
