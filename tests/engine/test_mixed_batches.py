"""`concat(layout="padded")`: each env plays as it does alone, in the corner of larger arrays."""

from functools import partial

import numpy as np
import pytest

import marlcore
from marlcore.testing import check_env
from marlcore.wrappers import AliveFirst, RescaleAction
from tests.support.journal import by_agent
from tests.support.servers import connected
from tests.support.small_envs import MODES, Fixed, Lives, assert_same, inline

game = partial(marlcore.make, num_envs=2, max_episode_steps=6)
MIXES = {
    "maps": [partial(game, "battle", map_name=name) for name in ("3m", "8m_vs_9m")],
    "team sizes": [partial(game, "spread", N=n) for n in (4, 3)],
    "groups": [partial(game, "tag", num_adversaries=n, continuous_actions=True) for n in (1, 2)],
    "games": [partial(game, "speaker_listener"), partial(game, "spread")],
    "turns": [partial(game, "hanabi", players=n) for n in (2, 3)],
    "masks or none": [
        partial(inline, partial(Lives, None, ["a_0", "a_1"], masks="info", state="declared"), 2),
        partial(game, "spread"),
    ],
}


def corner(array, shape):
    """The rest must be padding."""
    own = array[tuple(map(slice, shape))]
    assert np.count_nonzero(own) == np.count_nonzero(array)
    return own


def own_actions(env, actions, member, first):
    def of_cohort(cohort):
        slots = [env.agents.index(agent) for agent in member.agents[cohort.slots]]
        return actions[first : first + 2, slots, *map(slice, cohort.action_space.shape)]

    return marlcore.toolkit.by_cohort(member.cohorts, list(map(of_cohort, member.cohorts)))


def assert_holds(env, frame, member, own, first):
    slots = [env.agents.index(agent) for agent in member.agents]
    for key in {"reward", "terminated", "truncated", "alive", "episode_return"} & own.keys():
        assert_same(corner(frame[key][first : first + 2].T[slots], (99,)).T, own[key])
        assert not np.delete(frame[key][first : first + 2], slots, 1).any()
    for row in range(2):
        for key in {"obs", "action_mask"} & own.keys():
            for slot, array in zip(slots, by_agent(member, own[key], row), strict=True):
                assert_same(corner(frame[key][first + row, slot], array.shape), array)
        if "state" in frame:
            assert_same(
                corner(frame["state"][first + row], own["state"][row].shape), own["state"][row]
            )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", MIXES)
def test_each_member_plays_as_it_does_alone(name, mode):
    members, twins = ([opened(autoreset=mode) for opened in MIXES[name]] for _ in range(2))
    env = marlcore.concat(members, layout="padded")
    env.reset([0, 1, 2, 3]), twins[0].reset([0, 1]), twins[1].reset([2, 3])
    names = "obs", "reward", "terminated", "truncated"
    for _ in range(9):
        actions = env.sample_actions()
        result = env.step(actions)
        for first, twin in zip((0, 2), twins, strict=True):
            own = twin.step(own_actions(env, actions, twin, first))
            frames = (r[4] | dict(zip(names, r, strict=False)) for r in (result, own))
            assert_holds(env, next(frames), twin, next(frames), first)
            assert_holds(env, result[4]["final"], twin, own[4]["final"], first)
    assert [env.agent_spaces(e) for e in (1, 2)] == [twin.agent_spaces() for twin in twins]
    check_env(env, 8)
    check_env(AliveFirst(env), 8)


def test_vectorize_pads_as_concat_does():
    factories = [partial(Lives, None, [f"a_{i}" for i in range(n)], masks="info") for n in (2, 3)]
    env = inline(factories, layout="padded")
    joined = marlcore.concat([inline(factory, 1) for factory in factories], layout="padded")
    assert_same(env.reset(seed=0), joined.reset(seed=0))
    for _ in range(20):
        actions = env.sample_actions()
        assert_same(env.step(actions), joined.step(actions))


def test_a_padding_action_is_refused_before_any_env_moves_or_is_replaced():
    env = marlcore.concat([opened() for opened in MIXES["maps"][::-1]], layout="padded")
    env.reset(seed=0)
    actions = env.sample_actions()
    actions[3, 0] = 14
    with pytest.raises(ValueError, match="env 3"):
        env.step(actions)
    assert not env.current_frame()[1]["episode_step"].any()
    env = marlcore.concat([opened(illegal="replace") for opened in MIXES["maps"][::-1]], "padded")
    env.reset(seed=0)
    assert env.step(actions)[4]["valid"].all()


def test_scripts_and_rescaled_actions_reach_each_member():
    env = RescaleAction(marlcore.concat([opened() for opened in MIXES["groups"]], "padded"))
    twin = MIXES["groups"][0]()
    env.reset([0, 1, 2, 3]), twin.reset([0, 1])
    reward = env.step(env.scripted_actions())[1]
    np.testing.assert_allclose(reward[:2, [0, 2]], twin.step(twin.scripted_actions())[1], 1e-5)


@pytest.mark.parametrize("values", [(1, 2.5), (1, [1, 2]), ("a", None), ({"a": 1}, 2)], ids=str)
def test_an_info_key_has_one_form_in_the_whole_its_joined_parts_and_a_served_batch(values):
    opened = partial(inline, [partial(Fixed, info={"x": value}) for value in values])
    with connected(opened()) as served:
        envs = opened(), marlcore.concat(opened().split(2)), served
        assert len({repr(env.reset()[1]["env"]) for env in envs}) == 1


def test_refusals():
    with pytest.raises(ValueError, match='Pass layout="padded"'):
        marlcore.concat([opened() for opened in MIXES["maps"]])
    with pytest.raises(ValueError, match="no padding holds each action space"):
        marlcore.concat([game("spread"), game("spread", continuous_actions=True)], "padded")
    with pytest.raises(ValueError, match="put AliveFirst around"):
        marlcore.concat([AliveFirst(game("spread"))], "padded")
    env = game("spread")
    for other in (env, env.split(2)[0], AliveFirst(env)):
        with pytest.raises(ValueError, match="given twice"):
            marlcore.concat([env, other])
