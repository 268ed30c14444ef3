"""Envs written for HARL and on-policy MAPPO."""

from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import marlcore
from marlcore import EnvError
from marlcore.cli.bare_loop import _steps
from marlcore.rollouts import Collector
from marlcore.testing import check_env
from tests.support.small_envs import inline


class Relays:
    """Agent 1 dies on step 2, and all end on step 4. Shared views part at `parts_at`."""

    def __init__(self, count=3, infos=None, parts_at=None, action_space=None, revives=False):
        self.n_agents, self.infos, self.parts_at, self.revives = count, infos, parts_at, revives
        self.observation_space = [Box(0, 9, (2,))] * count
        self.share_observation_space = [Box(0, 9, (3,))] * count
        self.action_space = [action_space or Discrete(3)] * count

    def seed(self, seed):
        self.given_seed = seed

    def frame(self):
        agents = range(self.n_agents)
        differ = self.parts_at is not None and self.clock >= self.parts_at
        self.available = [[0, 0, 1] if self.is_dead(agent) else [1, 1, 0] for agent in agents]
        return (
            [np.array([agent, self.clock]) for agent in agents],
            [np.array([7.0, self.clock, agent * differ]) for agent in agents],
            self.available if isinstance(self.action_space[0], Discrete) else None,
        )

    def is_dead(self, agent):
        return agent == 1 and (self.clock == 2 if self.revives else self.clock >= 2)

    def reset(self):
        self.clock = 0
        return self.frame()

    def step(self, actions):
        self.heard = actions
        self.clock += 1
        obs, shared, available = self.frame()
        agents = range(self.n_agents)
        dones = np.array([self.clock == 4 or self.is_dead(agent) for agent in agents])
        infos = self.infos if self.infos and self.clock == 4 else [{} for _ in agents]
        return obs, shared, [[agent + 1.0] for agent in agents], dones, infos, available


@pytest.mark.parametrize(("count", "workers"), [(1, 0), (2, 0), (3, 0), (3, 1)])
def test_frames_rewards_masks_and_seeds(count, workers):
    with marlcore.vectorize(partial(Relays, count), 2, num_workers=workers) as env:
        assert env.state_space == Box(0, 9, (3,)) and env.has_action_masks
        env.reset(seed=[5, 6])
        obs, reward, _, _, info = env.step(np.ones((2, count), int))
        assert obs[1].tolist() == [[agent, 1] for agent in range(count)]
        assert reward[1].tolist() == [1, 2, 3][:count]
        assert info["state"].tolist() == [[7, 1, 0]] * 2
        assert info["action_mask"][1].tolist() == [[True, True, False]] * count
        assert env.get_attr("given_seed") == (5, 6)
        assert env.get_attr("heard")[0].tolist() == [[1]] * count
        check_env(env, 12)


BAD, GOOD = {"bad_transition": True}, {"bad_transition": False}


@pytest.mark.parametrize(
    ("infos", "cut"),
    [
        ([BAD] * 3, [1, 1, 1]),
        ([BAD, {}, {}], [1, 1, 1]),
        ([BAD, BAD, GOOD], [1, 1, 0]),
        (None, [0] * 3),
    ],
)
def test_deaths_and_bad_transitions(infos, cut):
    with inline(partial(Relays, infos=infos)) as env:
        env.reset()
        steps = [env.step([[1, 1, 1]]) for _ in range(3)]
        assert [step[4]["alive"][0].tolist() for step in steps] == [[1, 1, 1], [1, 0, 1], [1, 0, 1]]
        assert not any(step[2].any() or step[3].any() for step in steps)
        assert env.get_attr("heard")[0].tolist() == [[1], [2], [1]]  # the dead agent's only one
        _, _, terminated, truncated, info = env.step([[1, 1, 1]])
    assert truncated.tolist() == (~terminated).tolist() == [cut]
    assert info["final"]["alive"].tolist() == [[cut[0], False, cut[2]]]
    assert (info["final"]["state"].tolist(), info["state"].tolist()) == ([[7, 4, 0]], [[7, 0, 0]])


@pytest.mark.parametrize("probes", [False, True])
def test_shared_observations_that_differ_are_all_kept(probes):
    with inline([partial(Relays, 2, parts_at=0), partial(Relays, 2)]) as env:
        assert not probes or env.state_space == Box(0, 9, (2, 3))
        state = env.reset()[1]["state"]
        assert state.tolist() == [[[7, 0, 0], [7, 0, 1]], [[7, 0, 0], [7, 0, 0]]]


def test_shared_observations_that_part_later_are_refused_and_the_advice_works():
    with inline(partial(Relays, 2, parts_at=1)) as env:
        env.reset()
        with pytest.raises(EnvError, match='protocol="harl_fp"'):
            env.step([[0, 0]])
    with inline(partial(Relays, 2, parts_at=1), protocol="harl_fp") as env:
        env.reset()
        assert env.step([[0, 0]])[4]["state"].tolist() == [[[7, 1, 0], [7, 1, 1]]]
    with inline(partial(Relays, 2, parts_at=1), state=False) as env:
        env.reset()
        assert "state" not in env.step([[0, 0]])[4]


def test_continuous_actions_have_no_masks():
    with inline(partial(Relays, action_space=Box(0, 1, (2,)))) as env:
        env.reset()
        actions = env.sample_actions().copy()
        env.step(actions)
        assert not env.has_action_masks and (env.get_attr("heard")[0] == actions[0]).all()


def test_teams_of_different_sizes_are_padded():
    with inline([partial(Relays, 2), Relays], layout="padded") as env:
        info = env.reset()[1]
        assert info["alive"].sum(1).tolist() == [2, 3] and info["state"].tolist() == [[7, 0, 0]] * 2


def test_mappos_starcraft_has_shapes_for_spaces_and_smacs_getters():
    class StarCraft(Relays):
        get_env_info = get_obs = get_avail_actions = None

        def __init__(self):
            super().__init__()
            self.observation_space = [[2, [1, 1], [1, 1]]] * 3
            self.share_observation_space = [[3, [1, 3]]] * 3

    with inline(StarCraft) as env:
        obs, info = env.reset()
        assert obs.tolist() == [[[0, 0], [1, 0], [2, 0]]] and info["state"].tolist() == [[7, 0, 0]]


def test_a_return_goes_on_through_a_death():
    with inline(Relays) as env:
        rollout = Collector(env, 4).collect(lambda obs, info: env.sample_actions())
    value = np.zeros((4, 1), np.float32)
    assert rollout.advantages(value, value, gamma=1, lam=1)[0].tolist() == [[4, 8, 12]]


def test_an_agent_may_come_back():
    with inline(partial(Relays, revives=True)) as env:
        env.reset()
        assert [env.step([[0, 0, 0]])[4]["alive"][0, 1] for _ in range(3)] == [True, False, True]
        check_env(env, 12)


@pytest.mark.parametrize("count", [2, 3])
def test_mappos_envs_with_four_values_stay_plain(count):
    class Football(Relays):
        def reset(self):
            return tuple(super().reset()[0])

        def step(self, actions):
            obs, _, rewards, dones, infos, _ = super().step(actions)
            return obs, rewards, dones, infos

    with inline(partial(Football, count)) as env:
        env.reset()
        obs, *_, info = env.step([[1] * count])
        assert obs.tolist() == [[[agent, 1] for agent in range(count)]] and "state" not in info
        assert env.get_attr("heard") == ([1] * count,)


def test_the_bare_loop_plays_whole_episodes():
    env = Relays()
    clocks = [env.clock for _, _ in zip(range(6), _steps(env, False, []), strict=False)]
    assert clocks == [1, 2, 3, 0, 1, 2]
