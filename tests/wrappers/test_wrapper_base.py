"""`VectorWrapper`'s hooks, `MapActions` and `FixedOpponent`."""

from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import marlcore
from marlcore import VectorWrapper
from marlcore.testing import check_env
from marlcore.wrappers import FixedOpponent, MapActions
from tests.support.small_envs import MODES, TEAMS, Counter, Lives, assert_same, inline, zeros

teams = partial(inline, partial(Lives, agents=TEAMS, masks="info", state="declared"))


class Everything(VectorWrapper):
    """Adds 10 to observations, pays the observation that was acted on, and counts steps."""

    per_env_state = ("steps",)

    def __init__(self, env):
        super().__init__(env)
        space = env.single_observation_space
        self.single_observation_space = Box(space.low + 10, space.high + 10)
        self.steps = np.zeros(env.num_envs, int)

    def transform_actions(self, actions, frame):
        actions[frame["episode_step"] == 1] = 1
        return actions

    def transform_outcome(self, outcome, previous_frame):
        self.steps += outcome["valid"]
        return {**outcome, "reward": previous_frame["obs"][..., 0] + 1}

    def transform_frame(self, frame):
        return {**frame, "obs": frame["obs"] + 10, "odd": frame["episode_step"] % 2 == 1}


@pytest.mark.parametrize("size", [1, 20_000])
def test_the_three_hooks(size):
    with Everything(inline([partial(Counter, k, size) for k in (3, 4)])) as env:
        obs, info = env.reset()
        actions = zeros(env)
        for _ in range(3):
            obs[...] = info["episode_step"][...] = -1  # the hooks must not see this
            obs, _, _, _, info = env.step(actions)
        assert not actions.any()
        assert env.get_attr("actions") == ([0, 1, 0],) * 2
    assert obs[..., 0].tolist() == [[10], [13]]
    assert info["final"]["obs"][..., 0].tolist() == [[13], [0]]
    assert (info["final"]["odd"].tolist(), info["odd"].tolist()) == ([1, 0], [0, 1])
    assert info["episode_return"].tolist() == [[1 + 2 + 3], [0]]


@pytest.mark.parametrize("mode", MODES)
def test_a_wrapper_keeps_the_contract(mode):
    with Everything(
        Everything(inline([partial(Counter, k) for k in (2, 3, 7)], autoreset=mode))
    ) as env:
        check_env(env, 30)


def test_split_and_snapshots_carry_the_wrappers_state():
    with Everything(marlcore.make("cartpole", 4)) as env:
        env.reset(seed=0)
        env.step(zeros(env))
        first, second = env.split(2)
        second.step(zeros(second))
        assert (env.steps.tolist(), first.steps.tolist()) == ([1, 1, 2, 2], [1, 1])
        saved = env.snapshot()
        results = [env.step(env.sample_actions()) for _ in range(40)]
        assert any(result[4]["done"].any() for result in results)
        env.restore(saved)
        assert env.steps.tolist() == [1, 1, 2, 2]
        assert_same([env.step(env.sample_actions()) for _ in range(40)], results)


def test_mistakes_in_a_wrapper_are_named():
    class Forgetful(VectorWrapper):
        def transform_frame(self, frame):
            frame["x"] = frame["alive"]

    with pytest.raises(TypeError, match="wraps a batch"):
        VectorWrapper(Counter())
    with Forgetful(inline(Counter)) as env, pytest.raises(TypeError, match="must return a dict"):
        env.reset()


@pytest.mark.parametrize("mode", MODES)
def test_map_actions(mode):
    with MapActions(teams(3, autoreset=mode), lambda a: a.argmax(-1), Box(0, 1, (4,))) as env:
        _, info = env.reset(seed=0)
        assert "action_mask" not in info
        assert info["env_action_mask"].shape == (3, 5, 4)
        logits = env.sample_actions()
        env.step(logits)
        assert [heard[0]["red_0"] for heard in env.get_attr("heard")] == logits[:, 0].argmax(
            1
        ).tolist()
        with pytest.raises(ValueError, match="NaN"):
            env.step(logits * np.nan)
        check_env(env, 25)


@pytest.mark.parametrize("layout", ["stacked", "grouped"])
@pytest.mark.parametrize("mode", MODES)
def test_a_fixed_opponent_equals_playing_it_by_hand(mode, layout):
    def policy(frame):
        assert frame["obs"].shape[1:] == (3, 2)
        return frame["action_mask"].argmax(-1) + frame["obs"][..., 1].astype(int) % 2

    with (
        FixedOpponent(teams(4, autoreset=mode, layout=layout), "red", policy) as env,
        teams(4, autoreset=mode) as plain,
    ):
        assert (env.agents, env.groups) == (TEAMS[3:], {"blue": slice(0, 2)})
        own = (lambda value: value["blue"]) if layout == "grouped" else (lambda value: value)
        env.reset(seed=2)
        obs, info = plain.reset(seed=2)
        for _ in range(20):
            actions = env.sample_actions()
            theirs = policy({"obs": obs[:, :3], "action_mask": info["action_mask"][:, :3]})
            obs, *outcome, info = plain.step(np.concatenate([theirs, own(actions)], axis=1))
            seen, *ours, our_info = env.step(actions)
            assert_same([own(seen), *ours], [array[:, 3:] for array in (obs, *outcome)])
            assert_same(own(our_info["final"]["obs"]), info["final"]["obs"][:, 3:])
            assert_same(our_info["episode_return"], info["episode_return"][:, 3:])
            assert_same(our_info["state"], info["state"])
        check_env(env, 25)
        env.policy = lambda frame: np.full((4, 3), 3)
        env.reset()
        part = env.split(4)[0]
        env.step(env.sample_actions())
        assert env.get_attr("heard", 0)[0][-1]["red_0"] == 3
        with pytest.raises(ValueError, match="the policy of 'red'"):
            part.step(part.sample_actions())


def test_a_fixed_opponent_needs_a_group_to_leave():
    with teams() as env, pytest.raises(ValueError, match="Did you mean 'red'"):
        FixedOpponent(env, "reds", print)
    with inline(Counter) as env, pytest.raises(ValueError, match="only group"):
        FixedOpponent(env, "agent", print)


def test_concat_runs_its_members_hooks_before_any_env_moves():
    members = [MapActions(inline(Counter, 2), lambda a: a - 1, Discrete(5)) for _ in range(2)]
    with marlcore.concat(members) as env:
        env.reset()
        with pytest.raises(ValueError, match=r"env 3, agent 'agent_0': actions\[3, 0\] is 3"):
            env.step([[1], [1], [1], [4]])
        env.step([[1], [2], [3], [3]])
        assert env.get_attr("actions") == ([0], [1], [2], [2])
