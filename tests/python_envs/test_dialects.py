"""RLlib's and EPyMARL's envs, time limits told as terminations, repeats and mixed envs."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import marlcore
from marlcore import EnvError
from marlcore.testing import check_env
from tests.support.small_envs import ABC, Counter, Fixed, Lives, inline, zeros


class Turns(gymnasium.Env):
    """As RLlib writes it: only the next mover is in the dicts, and only the last one is paid."""

    def __init__(self, dialect):
        names = self.names = ["p_0", "p_1"]
        self.agents, self.possible_agents = names, [] if dialect == "agents alone" else names
        if dialect == "getters":
            self.get_observation_space = lambda agent: Discrete(9)
            self.get_action_space = lambda agent: Discrete(2)
        elif dialect == "one Dict":
            self.observation_space = Dict(dict.fromkeys(names, Discrete(9)))
            self.action_space = Dict(dict.fromkeys(names, Discrete(2)))
        else:
            self.observation_spaces = dict.fromkeys(names, Discrete(9))
            self.action_spaces = dict.fromkeys(names, Discrete(2))

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return {"p_0": 8}, {}

    def step(self, actions):
        mover = self.names[self.t % 2]
        assert list(actions) == [mover]
        self.t += 1
        return {self.names[self.t % 2]: self.t}, {mover: 1.0}, {"__all__": self.t == 3}, {}, {}


@pytest.mark.parametrize("dialect", ["dicts", "getters", "one Dict", "agents alone"])
def test_rllibs_envs(dialect):
    with inline(partial(Turns, dialect)) as env:
        obs, info = env.reset()
        assert env.turn_based
        assert (obs.tolist(), info["active"].tolist()) == ([[8, 0]], [[True, False]])
        obs, reward, _, _, info = env.step([[0, 0]])
        assert (obs.tolist(), reward.tolist()) == ([[8, 1]], [[1, 0]])
        assert info["active"].tolist() == [[False, True]]
        env.step([[0, 0]])
        _, _, terminated, _, info = env.step([[0, 0]])
        assert terminated.all() and info["episode_return"].tolist() == [[2, 1]]
        check_env(env, 10)


class Together(Turns):
    def reset(self, *, seed=None, options=None):
        self.t = 0
        return dict.fromkeys(self.names, 0), {}

    def step(self, actions):
        self.t += 1
        return dict.fromkeys(self.names, self.t), actions, {}, {"__all__": self.t == 3}, {}


def test_an_rllib_env_in_which_all_move_takes_no_turns():
    with inline(partial(Together, "dicts")) as env:
        assert not env.turn_based
        env.reset()
        _, reward, terminated, truncated, _ = [env.step([[1, 0]]) for _ in range(3)][-1]
        assert (reward.tolist(), terminated.any(), truncated.all()) == ([[1, 0]], False, True)


def test_an_rllib_env_repeats_actions_only_when_it_is_read_as_parallel():
    with pytest.raises(ValueError, match=r'turns.*protocol="parallel"'):
        inline(partial(Together, "dicts"), action_repeat=2)
    with inline(partial(Together, "dicts"), action_repeat=2, protocol="parallel") as env:
        env.reset()
        assert env.step([[1, 0]])[1].tolist() == [[2, 0]]


class Team:
    """EPyMARL's interface: PyMARL's getters, and five values from `step`."""

    def __init__(self, reward, terminates):
        self.reward, self.terminates = reward, terminates

    def get_env_info(self):
        return {"n_agents": 2, "n_actions": 3, "obs_shape": 1, "state_shape": 1, "episode_limit": 2}

    def get_obs(self):
        return [self.get_state()] * 2

    def get_state(self):
        return np.float32([self.t])

    def get_avail_actions(self):
        return [[1, 1, 1]] * 2

    def reset(self, seed=None, options=None):
        self.t = 0
        return self.get_obs(), {}

    def step(self, actions):
        self.t += 1
        ends = self.t == 2
        return (
            self.get_obs(),
            self.reward,
            ends and self.terminates,
            ends and not self.terminates,
            {},
        )


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize("reward", [0.0, 0.5, [1.0, 2.0]])
def test_epymarls_five_values(reward, terminates):
    with inline(partial(Team, reward, terminates)) as env:
        env.reset()
        assert env.step([[1, 1]])[1].tolist() == [np.broadcast_to(reward, 2).tolist()]
        _, _, terminated, truncated, info = env.step([[1, 1]])
    assert (terminated.tolist(), truncated.tolist()) == ([[terminates] * 2], [[not terminates] * 2])
    assert info["valid"].all() and info["final"]["obs"].ravel().tolist() == [2, 2]


def test_the_mask_of_a_multibinary_part_is_warned_about():
    space = Dict(mode=Discrete(3), switches=MultiBinary(2))
    mask = {"mode": np.int8([0, 0, 1]), "switches": np.int8([0, 2])}
    with inline(partial(Fixed, info={"action_mask": mask}, action_space=space), 16) as env:
        with pytest.warns(RuntimeWarning, match="MultiBinary part .*switches.* not applied"):
            env.reset(seed=0)
        assert (env.sample_actions()["mode"] == 2).all()


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("lbforaging:Foraging-5x5-2p-1f-v3", {"max_episode_steps": 4}),
        ("rware:rware-tiny-2ag-v2", {"max_steps": 4}),
    ],
)
def test_a_limit_that_is_told_as_a_termination(name, kwargs):
    def factory():
        spec = gymnasium.make(name, disable_env_checker=True).spec
        return gymnasium.envs.registration.load_env_creator(spec.entry_point)(
            **spec.kwargs | kwargs
        )

    for corrected in (False, True):
        with inline(factory, terminates_at_limit=corrected) as env:
            env.reset(seed=0)
            *_, terminated, truncated, info = [env.step(zeros(env)) for _ in range(4)][-1]
            assert (truncated == corrected).all() and (terminated != corrected).all()
            assert (info["timeout"] == corrected).all()
            assert (info["final"]["alive"] == corrected).all()


def test_terminates_at_limit_keeps_an_earlier_termination_and_needs_a_limit():
    options = {"terminates_at_limit": True, "max_episode_steps": 3}
    with inline([partial(Counter, 2), partial(Counter, 3)], **options) as env:
        env.reset()
        flags = [np.hstack(env.step(zeros(env))[2:4]).tolist() for _ in range(3)]
    assert flags[1:] == [[[True, False], [False, False]], [[False, False], [False, True]]]
    with pytest.raises(EnvError, match="pass it as max_episode_steps"):
        inline(Counter, terminates_at_limit=True)


def test_a_vector_reward_gets_advice():
    with inline(partial(Fixed, reward=np.ones(2))) as env:
        env.reset()
        with pytest.raises(EnvError, match=r"one number.*LinearReward"):
            env.step([[0]])


def test_action_repeat_sums_rewards_and_stops_at_an_ending():
    with inline(partial(Counter, 5), action_repeat=3) as env:
        env.reset()
        results = [env.step([[action]]) for action in (1, 2)]
        assert [result[1].item() for result in results] == [3, 2]
        assert env.get_attr("actions") == ([1, 1, 1, 2, 2],)
        assert results[1][4]["final"]["obs"].item() == 5


def test_an_agent_that_dies_within_a_repeat_keeps_its_flag_and_last_view():
    with inline(partial(Lives, ABC), action_repeat=3) as env:
        env.reset()
        obs, reward, terminated, _, info = env.step([[1, 2, 3]])
    assert obs.tolist() == [[[1, 2], [2, 3], [3, 3]]]
    assert reward.tolist() == [[2 + 3, 3 + 4 + 5, 3]]
    assert (terminated.tolist(), info["alive"].tolist()) == ([[1, 0, 0]], [[0, 1, 1]])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [0, 2])
def test_envs_that_differ_are_padded(workers):
    def team(agents, size):
        lives = dict.fromkeys(agents, (0, 3, False))
        return partial(Lives, lives, spaces=dict.fromkeys(agents, Box(1, 2, (size,))))

    factories = [team("b", 1), team("ab", 3)]
    with pytest.raises(EnvError, match='layout="padded"'):
        inline(factories)
    with marlcore.vectorize(factories, layout="padded", num_workers=workers, start="fork") as env:
        obs, info = env.reset(seed=0)
        assert env.agents == ["b", "a"]
        assert info["alive"].tolist() == [[True, False], [True, True]]
        assert (obs > 0).sum(2).tolist() == [[1, 0], [3, 3]]
        assert env.step([[1, 2], [3, 0]])[1].tolist() == [[2, 0], [4, 1]]
        assert env.get_attr("heard") == ([{"b": 1}], [{"a": 0, "b": 3}])
        assert env.agent_spaces(0)["b"][0].shape == (1,)
        check_env(env, 10)
