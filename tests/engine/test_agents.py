"""Slots, groups, layouts, deaths, masks and the global state."""

from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import marlcore
from marlcore import EnvError
from marlcore.testing import check_env
from tests.support.small_envs import ABC, TEAMS, Fixed, Lives, inline, zeros


def test_agents_die_and_join():
    with marlcore.vectorize(partial(Lives, ABC), 2, num_workers=2) as env:
        assert env.agents == ["a", "b", "c"]
        assert env.reset()[1]["alive"].tolist() == [[True, True, False]] * 2
        obs, reward, terminated, truncated, infos = zip(
            *(env.step(zeros(env) + 1) for _ in range(5)), strict=True
        )
        heard = env.get_attr("heard", 0)[0]
    assert ["".join(actions) for actions in heard] == ["ab", "ab", "b", "bc", "bc"]
    assert np.array(terminated)[:, 0].nonzero() == ([1], [0])
    assert np.argwhere(np.array(truncated)[:, 0]).tolist() == [[4, 1], [4, 2]]
    assert [step[0, 0].tolist() for step in obs] == [[1, 1], [1, 2], [0, 0], [0, 0], [1, 0]]
    assert [info["alive"][0].tolist() for info in infos[:4]] == [
        [1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 1, 1],
    ]  # fmt: skip
    assert [info["done"][0] for info in infos] == [False] * 4 + [True]
    assert infos[-1]["final"]["alive"][0].tolist() == [False, True, True]
    assert infos[-1]["episode_return"][0].tolist() == [5, 20, 14] == np.sum(reward, 0)[0].tolist()


@pytest.mark.parametrize("place", ["obs", "info"])
def test_masks_survive_a_death(place):
    with inline(partial(Lives, ABC, masks=place), illegal="raise") as env:
        env.reset(seed=0)
        masks = [env.step(env.sample_actions())[4]["action_mask"][0] for _ in range(2)]
        assert masks[0][0, :3].tolist() == [False, True, True]
        assert masks[1][[0, 2]].tolist() == [[True, False, False, False]] * 2
        env.step([[99, 1, -5]])  # only active slots are read


@pytest.mark.parametrize("state", ["declared", "undeclared"])
@pytest.mark.parametrize("asked_early", [False, True])
def test_the_state_comes_with_the_step(state, asked_early):
    with marlcore.vectorize(partial(Lives, ABC, state=state), 2, num_workers=1) as env:
        if asked_early:
            assert env.state_space.shape == (2,)
        assert env.reset()[1]["state"].tolist() == [[0, 2]] * 2
        info = [env.step(zeros(env))[4] for _ in range(5)][-1]
        assert env.state_space.shape == (2,)
    assert info["final"]["state"].tolist() == [[5, 0]] * 2
    assert info["state"].tolist() == [[0, 2]] * 2


def test_the_state_can_be_left_out():
    def factory():
        env = Lives(ABC, state="declared")
        env.state = lambda: 1 / 0
        return env

    with inline(factory, state=False) as env:
        assert "state" not in env.reset()[1]
        assert env.state_space is None


def test_groups_follow_names_or_the_argument():
    mixed = partial(Lives, agents=["red_0", "blue_0", "red_1"])
    with inline(mixed) as env:
        assert env.agents == ["red_0", "red_1", "blue_0"]
        assert env.groups == {"red": slice(0, 2), "blue": slice(2, 3)}
    with inline(mixed, groups={"x": ["blue_0"], "y": [0, 2]}, layout="grouped") as env:
        assert env.agents == ["blue_0", "red_0", "red_1"]
        assert env.reset()[0]["y"][0, 0, 0] == 1
    for groups, words in [({"x": ["red_0"]}, "is in 0 groups"), ({"x": ["rde_0"]}, "'red_0'")]:
        with pytest.raises(EnvError, match=words):
            inline(mixed, groups=groups)


class Unlike(Lives):
    def __init__(self, red, blue):
        super().__init__(agents=TEAMS, spaces={a: red if "red" in a else blue for a in TEAMS})

    def action_space(self, agent):
        return MultiDiscrete([2, 3] if "red" in agent else [3, 4])

    def step(self, actions):
        assert all(self.action_space(a).contains(action) for a, action in actions.items())
        return super().step({agent: action[0] for agent, action in actions.items()})


def test_unlike_agents_need_another_layout():
    keyed = partial(Unlike, Dict(lidar=Box(0, 1, (3,))), Dict(radio=Discrete(4)))
    with pytest.raises(ValueError, match=r"'red_0' has .* 'blue_0' has .*grouped.*padded"):
        inline(keyed)
    with pytest.raises(ValueError, match="Padding needs the same keys"):
        inline(keyed, layout="padded")
    with inline(keyed, 2, layout="grouped") as env:
        obs, _ = env.reset()
        assert (obs["red"]["lidar"].shape, obs["blue"]["radio"].shape) == ((2, 3, 3), (2, 2))
        assert env.step(env.sample_actions())[1].shape == (2, 5)
        check_env(env, 20)


def test_padding_is_zero_and_masked():
    sized = partial(Unlike, Box(1, 2, (2, 1)), Box(1, 2, (1, 3)))
    with inline(sized, 2, layout="padded") as env:
        obs, info = env.reset(seed=0)
        assert (obs[0, 0] > 0).tolist() == [[1, 0, 0], [1, 0, 0]]
        assert info["action_mask"][0, 0].tolist() == [1, 1, 0, 1, 1, 1, 0]
        actions = env.sample_actions()
        actions[1, 0] = 2, 0
        with pytest.raises(ValueError, match="env 1, agent 'red_0'"):
            env.step(actions)
        check_env(env, 20)


def test_the_envs_of_a_batch_must_be_alike():
    factories = [partial(Lives, ABC), partial(Lives, agents=TEAMS)]
    for workers in (0, 2):
        with pytest.raises(EnvError, match=r"env 1 failed in construct.*same agents"):
            marlcore.vectorize(factories, num_workers=workers)


class Haunted(Lives):
    def step(self, actions):
        result = super().step(actions)
        self.agents += ["a"] * (self.t == 3)
        return result


def test_an_agent_that_comes_back_is_an_error():
    with inline(partial(Haunted, ABC)) as env:
        env.reset()
        with pytest.raises(EnvError, match="'a' came back"):
            [env.step(zeros(env)) for _ in range(3)]


MOVE, ATTACK = np.int8([0, 0, 1]), np.int8([1, 0])


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        ({"move": MOVE, "attack": ATTACK, "aim": None}, [1, 0, 0, 0, 1]),
        ({"move": MOVE}, [1, 1, 0, 0, 1]),
        ((ATTACK, MOVE), [1, 0, 0, 0, 1]),
        ([True, False, False, False, True], [1, 0, 0, 0, 1]),
        ((MOVE, ATTACK), r"needs \[2, 3\] flags"),
        ({"move": ATTACK, "attack": MOVE}, r"action_mask\['attack'\] needs \[2\] flags"),
        ({"mvoe": MOVE}, "has the keys"),
        (MOVE, "needs"),
    ],
)
def test_nested_masks_follow_the_order_of_the_space(mask, expected):
    space = Dict({"move": Discrete(3), "attack": Discrete(2), "aim": Box(0, 1)})
    with inline(partial(Fixed, info={"action_mask": mask}, action_space=space)) as env:
        if isinstance(expected, list):
            assert env.reset()[1]["action_mask"].tolist() == [[expected]]
        else:
            with pytest.raises(EnvError, match=expected):
                env.reset()


def test_masks_and_states_are_not_dropped_in_silence():
    with inline(Fixed) as env:
        env.reset()
        env.set_attr("info", {"action_mask": ATTACK})
        with pytest.warns(RuntimeWarning, match="its first reset did not show"):
            env.step([[0]])
    with inline(type("Typo", (Fixed,), {"state": lambda self: self.typo})) as env:
        with pytest.raises(EnvError, match=r"'typo'\n.*state=False"):
            env.reset()


def test_an_agent_truncated_at_the_batchs_limit_is_alive_in_the_final_frame():
    with inline(partial(Lives, {"a": (0, 2, True), "b": (0, 9, True)}), max_episode_steps=2) as env:
        env.reset()
        *_, truncated, info = [env.step(zeros(env)) for _ in range(2)][-1]
    assert truncated.tolist() == info["final"]["alive"].tolist() == [[True, True]]


@pytest.mark.parametrize(
    ("later", "words"), [({}, "is gone"), ({"action_mask": [0, 0]}, "nothing")]
)
def test_a_mask_that_vanishes_or_allows_nothing_warns(later, words):
    with inline(partial(Fixed, info={"action_mask": ATTACK})) as env:
        env.reset()
        env.set_attr("info", later)
        with pytest.warns(RuntimeWarning, match=f"'agent_0': its action_mask .*{words}"):
            env.step([[0]])


class Lingering(Lives):
    def step(self, actions):
        result = super().step({agent: actions[agent] for agent in self.agents})
        self.agents = ["a", "b"]
        return result


def test_an_ended_agent_left_in_env_agents_is_named():
    with inline(partial(Lingering, ABC)) as env:
        env.reset()
        with pytest.raises(EnvError, match=r"\['a'\] have ended and get no action"):
            [env.step(zeros(env)) for _ in range(3)]
