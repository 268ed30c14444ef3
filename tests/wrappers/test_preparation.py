"""The three preparation wrappers against their definitions, env by env."""

import copy
from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import marlcore
from marlcore.testing import check_env
from marlcore.wrappers import (
    AliveFirst,
    MaskPrepPhaseAction,
    NoActionsInPrepPhase,
    PreparationPhase,
)
from tests.support.small_envs import MODES, TEAMS, Counter, Lives, assert_same, inline, zeros

ACTIONS = Dict(glue=Discrete(2), move=MultiDiscrete([5, 4]), turn=Box(-1, 1, (2,)))
NEUTRAL = {"glue": 0, "move": [2, 1], "turn": [0, 0]}


class HideAndSeek(Lives):
    def __init__(self):
        super().__init__(agents=TEAMS)

    def action_space(self, agent):
        return ACTIONS

    def show(self, agents):
        return super().show(agents)[0], {agent: {"action_mask": np.ones(11)} for agent in agents}

    def step(self, actions):
        self.last = {a: {key: v.tolist() for key, v in own.items()} for a, own in actions.items()}
        return super().step(dict.fromkeys(actions, 1))


def stack(env, seekers="blue"):
    return MaskPrepPhaseAction(
        NoActionsInPrepPhase(PreparationPhase(env, 0.25, 10), seekers), "glue"
    )


def check_frame(frame, raw, env):
    t = raw["episode_step"][env]
    assert frame["in_prep_phase"][env] == (t < 2.5)
    assert_same(frame["obs"]["observation"][env], raw["obs"][env])
    assert_same(frame["obs"]["prep_obs"][env], np.full((5, 1), min(1, t / (2.5 + 1e-5)), "f4"))
    expected = raw["action_mask"][env].copy()
    for slot in np.flatnonzero(raw["active"][env]) if t < 2.5 and "active" in raw else ():
        expected[slot, 1] = False
        if slot >= 3:
            expected[slot] = [1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0]
    assert_same(frame["action_mask"][env], expected)


@pytest.mark.parametrize("seekers", ["blue", [3, 4], ["blue_0", 4], np.arange(5) > 2])
@pytest.mark.parametrize("mode", MODES)
def test_the_three_together(mode, seekers):
    opened = partial(inline, HideAndSeek, 4, autoreset=mode, illegal="raise")
    rng, forced = np.random.default_rng(0), 0
    with stack(opened(), seekers) as env, opened() as plain:
        env.reset(seed=0)
        _, raw = plain.reset(seed=0)
        for step in range(30):
            actions, preparing = plain.sample_actions(), raw["episode_step"] < 2.5
            before = copy.deepcopy(actions)
            obs, reward, *_, info = env.step(actions)
            raw_obs, raw_reward, *_, raw = plain.step(actions)
            assert_same(actions, before)
            assert_same(reward, raw_reward * ~preparing[:, None])
            heard = zip(env.get_attr("last"), plain.get_attr("last"), strict=True)
            for e, (ours, sent) in enumerate(heard):
                check_frame({**info, "obs": obs}, {**raw, "obs": raw_obs}, e)
                if raw["done"][e]:
                    check_frame(info["final"], raw["final"], e)
                if raw["valid"][e] and preparing[e]:
                    forced += "blue_0" in sent
                    sent = {
                        a: NEUTRAL if "blue" in a else {**v, "glue": 0} for a, v in sent.items()
                    }
                assert ours == sent or not raw["valid"][e]
            if step % 5 == 4:
                options = {"reset_mask": rng.random(4) < 0.5}
                env.reset(options=options)
                _, raw = plain.reset(options=options)
        check_env(env, 25)
    assert forced > 10


@pytest.mark.parametrize("mode", MODES)
def test_in_the_grouped_layout_and_with_moving_rows(mode):
    with stack(inline(HideAndSeek, 3, layout="grouped", autoreset=mode)) as env:
        assert env.reset()[0]["blue"]["prep_obs"].shape == (3, 2, 1)
        check_env(env, 25)
    with stack(AliveFirst(inline(HideAndSeek, 30, autoreset=mode)), ["blue_1"]) as env:
        _, info = env.reset(seed=1)
        assert (info["order"][:, 3] == 4).any()
        env.step(env.sample_actions())
        assert all(last.get("blue_1", NEUTRAL) == NEUTRAL for last in env.get_attr("last"))
        check_env(env, 25)
    with AliveFirst(stack(inline(HideAndSeek, 3, autoreset=mode))) as env:
        check_env(env, 25)


@pytest.mark.parametrize(
    ("fraction", "unpaid"), [(0, 0), (0.07, 7), (0.2, 20), (0.205, 21), (1, 100)]
)
def test_how_many_steps_pay_nothing(fraction, unpaid):
    with PreparationPhase(inline(partial(Counter, 999), max_episode_steps=100), fraction) as env:
        env.reset()
        results = [env.step(zeros(env)) for _ in range(100)]
    assert [result[1][0, 0] for result in results] == [0] * unpaid + [1] * (100 - unpaid)
    assert results[-1][4]["episode_return"] == 100 - unpaid


def test_the_neutral_action_is_the_argument_then_the_sources_then_the_middle():
    for factory, noop, expected in [
        (Counter, None, 1),
        (type("Known", (Counter,), {"noop_action": 0}), None, 0),
        (type("Known", (Counter,), {"noop_action": 0}), 2, 2),
    ]:
        with NoActionsInPrepPhase(PreparationPhase(inline(factory), 1, 9), 0, noop) as env:
            env.reset()
            env.step([[(expected + 1) % 3]])
            assert env.get_attr("actions") == ([expected],)


def test_bad_arguments():
    with inline(HideAndSeek) as env:
        prepared = PreparationPhase(env, horizon=10)
        for wrap, words in [
            (partial(PreparationPhase, env), "needs a horizon"),
            (partial(PreparationPhase, env, 1.5, 10), "between 0 and 1"),
            (partial(PreparationPhase, prepared, horizon=10), "already"),
            (partial(NoActionsInPrepPhase, env, 0), "under PreparationPhase"),
            (partial(NoActionsInPrepPhase, prepared, [5]), "unknown agent 5"),
            (partial(NoActionsInPrepPhase, prepared, 0, {**NEUTRAL, "glue": 2}), r"noop\['glue'\]"),
            (partial(MaskPrepPhaseAction, prepared, "move"), "not binary"),
            (partial(MaskPrepPhaseAction, prepared, "glu"), "Did you mean 'glue'"),
        ]:
            with pytest.raises(ValueError, match=words):
                wrap()


def test_each_padded_agent_has_its_own_neutral_action():
    sizes = {"a": 3, "b": 11}
    unlike = type("Unlike", (Lives,), {"action_space": lambda self, agent: Discrete(sizes[agent])})
    padded = inline(partial(unlike, dict.fromkeys(sizes, (0, 9, True))), layout="padded")
    with NoActionsInPrepPhase(PreparationPhase(padded, 1, 9), [0, 1]) as env:
        assert env.reset()[1]["action_mask"][0].nonzero()[1].tolist() == [1, 5]
        env.step(zeros(env))
        assert env.get_attr("heard") == ([{"a": 1, "b": 5}],)


def test_around_and_within_a_concatenation():
    def prepared():
        return PreparationPhase(inline(HideAndSeek, illegal="raise"), 1, 9)

    for env in (
        NoActionsInPrepPhase(marlcore.concat([prepared(), prepared()]), np.int64(0)),
        marlcore.concat([NoActionsInPrepPhase(prepared(), 0) for _ in range(2)]),
    ):
        with env:
            env.reset()
            actions = env.sample_actions()
            actions["move"][...] = 0
            env.step(actions)
            assert [last["red_0"] for last in env.get_attr("last")] == [NEUTRAL] * 2
