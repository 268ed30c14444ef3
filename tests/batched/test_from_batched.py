"""`from_batched` beside `vectorize` on the same envs."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import marlcore
from marlcore.engine.seeding import DerivedSeed
from marlcore.testing import check_env
from tests.support.adapter_envs import Counter
from tests.support.batched_sims import March, Marches
from tests.support.small_envs import MODES, assert_same, inline


def without_own_info(result):
    *arrays, info = result
    return *arrays, {**info, "env": {}, "final": {**info["final"], "env": {}}}


def play_alike(ours, theirs, steps=40):
    """Everything but the envs' own info is equal, under partial resets too."""
    rng, endings = np.random.default_rng(0), 0
    assert_same(*(without_own_info(env.reset(seed=3)) for env in (ours, theirs)))
    for step in range(steps):
        actions = theirs.sample_actions()
        got, expected = ours.step(actions), theirs.step(actions)
        assert_same(without_own_info(got), without_own_info(expected))
        assert_same(ours.running_returns(), theirs.running_returns())
        endings += got[4]["done"].sum()
        if step % 7 == 6:
            options = {"reset_mask": rng.random(ours.num_envs) < 0.6}
            assert_same(*(without_own_info(env.reset(None, options)) for env in (ours, theirs)))
    assert endings


@pytest.mark.parametrize("limit", [None, 2])
@pytest.mark.parametrize("mode", MODES)
def test_an_own_class(mode, limit):
    options, sim = {"autoreset": mode, "max_episode_steps": limit}, Marches(4)
    with marlcore.from_batched(sim, **options) as env, inline(March, 4, **options) as plain:
        play_alike(env, plain)
        check_env(env, 15)
    assert sim.closed


class Drift(gymnasium.Env):
    """Its episodes depend on the seed and the actions alone, not on how often it was reset."""

    observation_space = gymnasium.spaces.Dict(
        place=gymnasium.spaces.Box(0, 99, (2,)), steps=gymnasium.spaces.Discrete(99)
    )
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.first = self.first if seed is None else seed % 3
        self.place, self.steps = (options or {}).get("start", self.first), 0
        return self.show(), {}

    def show(self):
        return {"place": np.float32([self.place, self.first]), "steps": self.steps}

    def step(self, action):
        self.place, self.steps = self.place + action, self.steps + 1
        return self.show(), float(action), self.place >= 5, self.steps == 4, {"t": self.steps}


@pytest.mark.parametrize("limit", [None, 3])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("own_mode", AutoresetMode)
def test_a_gymnasium_vector_env_in_any_mode_gives_any_mode(own_mode, mode, limit):
    options = {"autoreset": mode, "max_episode_steps": limit}
    env = marlcore.from_batched(SyncVectorEnv([Drift] * 4, autoreset_mode=own_mode), **options)
    play_alike(env, inline(Drift, 4, **options))


@pytest.mark.parametrize("own_mode", AutoresetMode)
def test_in_the_default_mode_random_streams_stay_those_of_a_plain_loop(own_mode):
    factory = partial(gymnasium.make, "CartPole-v1", max_episode_steps=12)
    sim = SyncVectorEnv([factory] * 3, autoreset_mode=own_mode)
    SyncVectorEnv([factory], autoreset_mode=AutoresetMode.NEXT_STEP)  # may share the metadata
    env = marlcore.from_batched(sim)
    assert env.autoreset == ("next_step" if own_mode is AutoresetMode.NEXT_STEP else "same_step")
    play_alike(env, inline(factory, 3, autoreset=env.autoreset))


def test_an_async_vector_env():
    with marlcore.from_batched(AsyncVectorEnv([Drift] * 2), autoreset="same_step") as env:
        play_alike(env, inline(Drift, 2))


@pytest.mark.parametrize("own_mode", AutoresetMode)
def test_the_last_info_is_in_the_final_frame(own_mode):
    sim = SyncVectorEnv([partial(Counter, 1), partial(Counter, 3)], autoreset_mode=own_mode)
    env = marlcore.from_batched(sim, autoreset="same_step")
    env.reset(seed=0)
    info = env.step([[0], [0]])[4]
    final, live = info["final"]["env"], info["env"]
    assert final["count"].tolist() == [1, 0] and final["_count"].tolist() == [True, False]
    assert live["_count"].tolist() == [False, True] and live["_drawn"].tolist() == [True, False]


@pytest.mark.parametrize("own_mode", AutoresetMode)
def test_kept_options_reach_the_episodes_that_the_simulator_would_begin_itself(own_mode):
    env = marlcore.from_batched(SyncVectorEnv([Drift] * 3, autoreset_mode=own_mode))
    plain = inline(Drift, 3, autoreset=env.autoreset)
    env.set_options({"start": 4}), plain.set_options({"start": 4})
    play_alike(env, plain)


def test_a_simulator_that_cannot_reset_some_envs_says_so():
    sim = gymnasium.make_vec("CartPole-v1", 4, vectorization_mode="vector_entry_point")
    env = marlcore.from_batched(sim)
    env.reset(seed=0)
    assert sum(env.step(env.sample_actions())[4]["done"].sum() for _ in range(60)) > 4
    with pytest.raises(NotImplementedError, match="ignores reset_mask"):
        env.reset(options={"reset_mask": np.arange(4) == 0})


def test_a_missing_last_frame_is_not_invented():
    class Forgetful(gymnasium.vector.VectorWrapper):
        def step(self, actions):
            return *self.env.step(actions)[:4], {}

    sim = SyncVectorEnv([partial(Counter, 1)], autoreset_mode=AutoresetMode.SAME_STEP)
    env = marlcore.from_batched(Forgetful(sim))
    env.reset()
    with pytest.raises(NotImplementedError, match="gives no final_obs"):
        env.step([[0]])


def changed(change=lambda obs, info: (obs, info), **attributes):
    class Changed(Marches):
        def reset(self, mask, seeds):
            return change(*super().reset(mask, seeds))

    sim = Changed(2)
    vars(sim).update(attributes)
    return sim


@pytest.mark.parametrize(
    ("sim", "words"),
    [
        (changed(lambda obs, info: obs), r"reset must return \(obs, info\)"),
        (changed(lambda obs, info: (obs[:, 0], info)), r"obs has the shape \(2, 2\)"),
        (changed(lambda obs, info: (obs, {})), "each info needs 'state'"),
        (changed(lambda obs, info: (obs, info | {"action_mask": obs})), "action_mask has the"),
        (changed(lambda obs, info: (obs, info | {"alive": obs})), "alive has the shape"),
        (changed(masks=False), "needs masks = True"),
        (changed(state_space=None), "needs state_space"),
        (changed(lambda obs, info: 1 / 0), "raised ZeroDivisionError"),
    ],
)
def test_a_breach_of_the_protocol_is_named(sim, words):
    with pytest.raises(marlcore.EnvError, match=words):
        marlcore.from_batched(sim).reset()


class TakesCInts(Marches):
    """As ALE does, it counts up from the first seed."""

    def reset(self, mask, seeds):
        if seeds is not None:
            self.seeds = np.array(range(seeds[0], seeds[0] + self.num_envs))
            if self.seeds.max() >= 2**31:
                raise OverflowError("not a C int")
        return super().reset(mask, seeds)


def test_a_derived_seed_is_made_smaller_only_for_a_simulator_that_refuses_it():
    env = marlcore.from_batched(sim := TakesCInts(4))
    for derived, given in [(7, 7), (2**31 - 4, 2**31 - 4), (2**31 - 1, 3), (2**32 - 1, 7)]:
        env.reset(seed=[DerivedSeed(derived)] * 4)
        assert sim.seeds[0] == given
    for seed in range(10):
        env.reset(seed=seed)
    with pytest.raises(marlcore.EnvError, match="not a C int"):
        env.reset(seed=[2**31] * 4)  # the user's own is used as it is


@pytest.mark.parametrize("shape", [(2,), (2, 1), (2, 3), (2, 3, 1), (3,), (2, 2), (2, 3, 2), ()])
def test_a_reward_may_have_a_last_axis_of_one(shape):
    class Pays(Marches):
        def step(self, actions):
            obs, _, *rest = super().step(0 * actions)
            return obs, np.arange(np.prod(shape)).reshape(shape), *rest

    env = marlcore.from_batched(Pays(2))
    env.reset(seed=0)
    if shape in [(2,), (2, 1)]:
        assert env.step(env.sample_actions())[1].tolist() == [[0, 0, 0], [1, 1, 1]]
    elif shape in [(2, 3), (2, 3, 1)]:
        assert env.step(env.sample_actions())[1].tolist() == [[0, 1, 2], [3, 4, 5]]
    else:
        with pytest.raises(marlcore.EnvError, match="reward has the shape"):
            env.step(env.sample_actions())


def test_any_info_with_a_row_for_each_env_is_kept():
    extras = {"paths": [[1], [2, 3]], "title": "a march", "speed": 2.5}
    info = marlcore.from_batched(changed(lambda obs, info: (obs, info | extras))).reset()[1]["env"]
    assert info["paths"].tolist() == [[1], [2, 3]] and not {"title", "speed"} & set(info)


def test_a_death_without_a_flag_goes_by_alive():
    class Falls(Marches):
        def step(self, actions):
            obs, reward, terminated, truncated, info = super().step(0 * actions)
            alive = np.arange(3) >= (self.steps[:, None] >= 2)
            return obs, reward, terminated, truncated, info | {"alive": alive}

    env = marlcore.from_batched(Falls(1))
    env.reset(seed=0)
    results = [env.step(env.sample_actions()) for _ in range(5)]
    assert [result[4]["active"].sum() for result in results] == [3, 2, 2, 2, 3]
    assert [(result[2] | result[3]).sum() for result in results] == [0, 0, 0, 0, 3]
    assert results[-1][4]["final"]["alive"].tolist() == [[False, True, True]]


def test_flags_for_the_whole_env_reach_only_those_who_took_part():
    class Joins(Marches):
        def show(self, seen):
            obs, info = super().show(seen)
            return obs, info | {"alive": self.steps[:, None] >= [0, 2, 99]}

        def step(self, actions):
            obs, reward, _, truncated, info = super().step(0 * actions)
            return obs, reward, np.zeros_like(truncated), truncated, info

    env = marlcore.from_batched(Joins(1))
    env.reset(seed=0)
    results = [env.step(env.sample_actions()) for _ in range(5)]
    assert [result[4]["active"].sum() for result in results] == [1, 2, 2, 2, 1]
    assert results[-1][3].tolist() == results[-1][4]["final"]["alive"].tolist() == [[1, 1, 0]]


def test_an_agent_that_joins_on_the_last_step_or_dies_on_it():
    class Swaps(Marches):
        def show(self, seen):
            obs, info = super().show(seen)
            return obs, info | {"alive": np.arange(3) != np.where(self.steps, 0, 2)[:, None]}

        def step(self, actions):
            obs, reward, _, _, info = super().step(0 * actions)
            return obs, reward, np.array([False]), np.array([True]), info

    env = marlcore.from_batched(Swaps(1))
    env.reset(seed=0)
    _, _, _, truncated, info = env.step(env.sample_actions())
    assert truncated.all() and info["final"]["alive"].tolist() == [[False, True, True]]


def test_calls_and_refusals():
    env = marlcore.from_batched(Marches(2), illegal="raise")
    env.reset(options={"start": 1})
    assert env.get_attr("masks") == (True, True) and not env.has_attr("wings")
    with pytest.raises(ValueError, match="walker_0"):
        env.step(np.ones((2, 3), int))
    with pytest.raises(ValueError, match="one value for all"):
        env.reset(options=[{"start": 1}, {"start": 2}])
    with pytest.raises(NotImplementedError, match="cannot be split"):
        env.split(2)
    with pytest.raises(TypeError, match="lacks num_envs, agents"):
        marlcore.from_batched(Drift())
    with pytest.raises(TypeError, match="a marlcore batch already"):
        marlcore.from_batched(env)
