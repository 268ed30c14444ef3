"""`to_pettingzoo` under PettingZoo's own tests, and beside the envs that it wraps."""

from copy import deepcopy
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from mpe2 import simple_speaker_listener_v4, simple_spread_v4
from pettingzoo.test import parallel_api_test, parallel_seed_test, state_test
from pettingzoo.utils import parallel_to_aec

import marlcore
from marlcore.catalogue import BUILT_IN
from marlcore.wrappers import AliveFirst, MoverView, NoActionsInPrepPhase, PreparationPhase
from marlcore.wrappers.adapters import to_pettingzoo
from tests.support.adapter_envs import Counter, Echo, Relay, inline, turn_based


def game(name):
    env = marlcore.make(name, max_episode_steps=30, illegal="replace")
    return MoverView(env) if env.turn_based else env


SOURCES = {
    **{name: partial(game, name) for name in BUILT_IN},
    "relay": partial(inline, Relay, 1),
    "wrapped": lambda: NoActionsInPrepPhase(PreparationPhase(marlcore.make("tag")), "adversary"),
}


@pytest.mark.filterwarnings("error", "ignore:ignoring the option 'options'")
@pytest.mark.parametrize("name", SOURCES)
def test_pettingzoos_api_and_seed_tests(name):
    parallel_api_test(to_pettingzoo(SOURCES[name]()), num_cycles=40)
    parallel_seed_test(lambda: to_pettingzoo(SOURCES[name]()), num_cycles=10)


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_pettingzoos_state_test():
    first, second = (to_pettingzoo(marlcore.make("spread")) for _ in range(2))
    state_test(parallel_to_aec(first), second)


@pytest.mark.parametrize("mode", ["same_step", "next_step", "disabled"])
@pytest.mark.parametrize(
    "factory",
    [
        Relay,
        partial(Relay, a_is_truncated=True),
        partial(simple_spread_v4.parallel_env, max_cycles=4),
        partial(simple_speaker_listener_v4.parallel_env, max_cycles=4, continuous_actions=True),
    ],
)
def test_it_gives_back_the_original_env(factory, mode):
    ours, theirs = to_pettingzoo(inline(factory, 1, autoreset=mode, layout="grouped")), factory()
    for seed in (3, None, None, 4):
        assert data_equivalence(ours.reset(seed=seed), theirs.reset(seed=seed), exact=True)
        while theirs.agents:
            assert ours.agents == theirs.agents
            actions = {agent: ours.action_space(agent).sample() for agent in ours.agents}
            got, expected = ours.step(actions), list(theirs.step(actions))
            expected[1] = {agent: float(np.float32(r)) for agent, r in expected[1].items()}
            for agent in set(actions) - set(theirs.agents) if theirs.agents else ():
                assert got[4][agent].pop("action_mask").tolist() == [1, 0, 0]  # it has left
                del expected[4][agent]["action_mask"]
            assert data_equivalence(got, tuple(map(dict, expected)), exact=True)
            np.testing.assert_array_equal(ours.state(), theirs.state())
        assert not ours.agents


def test_battles_masks_can_be_sampled_and_its_dead_stay_until_the_end():
    env = to_pettingzoo(marlcore.make("battle", map_name="3m"))
    _, infos = env.reset(seed=0)
    for seed, agent in enumerate(env.agents):
        env.action_space(agent).seed(seed)
    saw_the_dead = False
    while env.agents:
        assert env.agents == env.possible_agents
        masks = {agent: infos[agent]["action_mask"] for agent in env.agents}
        saw_the_dead |= any(mask[0] for mask in masks.values())
        *_, infos = env.step({a: env.action_space(a).sample(masks[a]) for a in env.agents})
    assert saw_the_dead and infos[env.possible_agents[0]]["dead_allies"] == 3


def test_masks_of_several_parts_fit_sample():
    class Masked(Echo):
        def action_masks(self):
            return np.array([0, 1, 0, 0, 1], bool)

    env = to_pettingzoo(inline(lambda: Masked(spaces.MultiDiscrete([2, 3])), 1))
    ((agent, info),) = env.reset(seed=0)[1].items()
    assert env.action_space(agent).sample(info["action_mask"]).tolist() == [1, 2]


def test_nested_spaces_pass_through():
    space = spaces.Dict(a=spaces.Tuple([spaces.Discrete(3), spaces.Text(3)]), b=spaces.Box(0, 1))
    env = to_pettingzoo(inline(lambda: Echo(deepcopy(space)), 1))
    env.reset(seed=0)
    actions = {env.agents[0]: space.sample()}
    assert data_equivalence(env.step(actions)[0], actions)


def test_known_options_arrive_and_bad_values_raise():
    env = to_pettingzoo(inline(Counter, 1, render_mode="rgb_array"))
    assert [obs.tolist() for obs in env.reset(options={"start": 2})[0].values()] == [[2]]
    assert env.render().shape == (4, 6, 3)
    with pytest.raises(NotImplementedError):
        env.state()
    with pytest.raises(ValueError, match="poses"):
        to_pettingzoo(marlcore.make("racing")).reset(options={"poses": [1, 2]})


def test_a_padding_action_plays_as_the_agents_first():
    """Stable-Baselines3 behind SuperSuit draws from the whole padded space."""
    env, twin = (to_pettingzoo(marlcore.make("speaker_listener", layout="padded")) for _ in "ab")
    env.reset(seed=0), twin.reset(seed=0)
    speaker, listener = env.agents
    assert env.action_space(speaker) == spaces.Discrete(5)
    expected = twin.step({speaker: 0, listener: 4})
    assert data_equivalence(env.step({speaker: 4, listener: 4}), expected)


@pytest.mark.release
def test_supersuits_frame_skip_runs_on_it():
    supersuit = pytest.importorskip("supersuit")
    env = supersuit.frame_skip_v0(to_pettingzoo(marlcore.make("spread")), (2, 3))
    env.reset(seed=0)
    env.step(dict.fromkeys(env.agents, 1))
    assert env.unwrapped.batch.current_frame()[1]["episode_step"][0] in (2, 3)


def test_refusals():
    with pytest.raises(ValueError, match=r"env\.split\(2\)"):
        to_pettingzoo(marlcore.make("spread", 2))
    with pytest.raises(ValueError, match="turn-based"):
        to_pettingzoo(turn_based(1))
    with pytest.raises(ValueError, match="AliveFirst"):
        to_pettingzoo(AliveFirst(marlcore.make("spread")))
    env = to_pettingzoo(inline(Relay, 1))
    with pytest.raises(RuntimeError, match="call reset"):
        env.step({})
    env.reset()
    with pytest.raises(ValueError, match=r"no action for \['b'\]"):
        env.step({"a": 1})
    with pytest.raises(ValueError, match="unknown agent 'd'"):
        env.step({"a": 1, "b": 1, "d": 1})
    assert env.step({"a": 1, "b": 1})[0]["a"][0] == 1
