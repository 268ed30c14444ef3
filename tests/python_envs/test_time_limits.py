"""A time limit that is asked for holds, or is refused."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Discrete
from gymnasium.wrappers import TimeLimit
from mpe2 import simple_spread_v4

import marlcore
from marlcore import EnvError
from marlcore.opening import open_env
from tests.support.small_envs import inline, zeros

pytestmark = pytest.mark.filterwarnings("error:max_episode_steps")
FORAGING, RWARE = "Foraging-8x8-2p-3f-v3", "rware-tiny-2ag-v2"


class Clock(gymnasium.Env):
    """Ends after `steps`, which it shows as the attribute `name`."""

    observation_space = action_space = Discrete(2)

    def __init__(self, name, steps, truncates=False):
        self.name, self.truncates = name, truncates
        setattr(self, name, steps)

    def reset(self, *, seed=None, options=None):
        self.now = 0
        return 0, {}

    def step(self, action):
        self.now += 1
        is_over = self.now >= getattr(self, self.name) or bool(action)
        return 0, 0.0, is_over and not self.truncates, is_over and self.truncates, {}


class Passing(gymnasium.Wrapper):
    def step(self, action):
        return self.env.step(action)


def first_ending(env):
    with env:
        info = env.reset(seed=0)[1]
        while not info["done"][0]:
            info = env.step(zeros(env))[4]
        return int(info["episode_length"][0]), bool(info["timeout"][0])


@pytest.mark.parametrize("as_setting", [False, True])
@pytest.mark.parametrize(
    ("name", "limit"),
    [(FORAGING, 100), (f"lbforaging:{FORAGING}", 100), (RWARE, 510), (f"rware:{RWARE}", 510)],
)
def test_twins_and_originals_take_a_longer_and_a_shorter_limit(name, limit, as_setting):
    def opened(steps):
        asked, here = {"max_episode_steps": steps}, 0 if ":" in name else 1
        return (
            open_env(name, 1, asked, here) if as_setting else open_env(name, 1, {}, here, **asked)
        )

    env = opened(limit)
    assert env.max_episode_steps == first_ending(env)[0] == limit
    assert first_ending(opened(7)) == (7, True)


def test_a_raised_limit_can_be_told_as_a_truncation():
    env = inline(f"lbforaging:{FORAGING}", max_episode_steps=60, terminates_at_limit=True)
    assert first_ending(env) == (60, True)


def test_a_constructors_default_is_raised_too():
    spec = EnvSpec("Clock-v0", lambda max_episode_steps=4: Clock("end", max_episode_steps))
    assert first_ending(inline(spec, env_kwargs={"max_episode_steps": 9}))[0] == 9


def test_a_keyword_above_the_registered_limit_is_refused_and_the_advice_works():
    spec = EnvSpec("Clock-v0", lambda max_steps: Clock("end", max_steps), max_episode_steps=4)
    with pytest.raises(ValueError, match="pass max_episode_steps=9 too"):
        inline(spec, env_kwargs={"max_steps": 9})
    assert first_ending(inline(spec, env_kwargs={"max_steps": 9}, max_episode_steps=9))[0] == 9


@pytest.mark.parametrize(
    ("factory", "keywords", "steps"),
    [
        (lambda: TimeLimit(Clock("end", 99), 4), {}, 4),
        (partial(Clock, "max_steps", 4), {}, 4),
        (partial(Clock, "_episode_limit", 4), {}, 4),
        (simple_spread_v4.parallel_env, {}, 25),
        (simple_spread_v4.env, {"max_cycles": 2}, 6),
        (f"rware:{RWARE}", {"max_steps": 4}, 4),
        (f"lbforaging:{FORAGING}", {"max_episode_steps": 4}, 4),
    ],
)
def test_a_shorter_limit_inside_is_refused(factory, keywords, steps):
    with pytest.raises(ValueError, match=f"is 30, but the env's own limit .* after {steps} steps"):
        inline(factory, env_kwargs=keywords, max_episode_steps=30)
    assert first_ending(inline(factory, env_kwargs=keywords, max_episode_steps=steps))[0] == steps


def test_a_factory_that_hands_the_keyword_to_gymnasium_is_refused():
    factory = partial(gymnasium.make, f"lbforaging:{FORAGING}")
    with pytest.raises(ValueError, match="Raise ForagingEnv's max_episode_steps"):
        inline(factory, env_kwargs={"max_episode_steps": 100})


@pytest.mark.parametrize(
    "factory", [partial(Clock, "horizon", 4), lambda: Passing(Clock("max_steps", 4))]
)
def test_a_limit_that_is_not_sure_is_refused_when_it_ends_an_episode(factory):
    with pytest.raises(EnvError, match="own limit ends its episodes after 4 steps"):
        first_ending(inline(factory, max_episode_steps=9))


def test_an_attribute_that_an_episode_has_outlasted_is_no_limit():
    def planner():
        env = Clock("end", 6)
        env.horizon = 2
        return env

    with inline(planner, max_episode_steps=9) as env:
        env.reset()
        lengths = [env.step([[action]])[4]["episode_length"][0] for action in [0] * 7 + [1]]
    assert (lengths[5], lengths[7]) == (6, 2)


def test_a_factorys_own_wrapper_that_does_nothing_is_refused():
    with pytest.raises(ValueError, match=f"is 100, but .* after 50 steps.*the id '{FORAGING}'"):
        inline(lambda: gymnasium.make(f"lbforaging:{FORAGING}", max_episode_steps=100))
    assert first_ending(inline(lambda: TimeLimit(Clock("max_steps", 9), 4))) == (4, True)


def test_a_registered_limit_may_be_longer_than_the_envs_own(monkeypatch):
    spec = EnvSpec("Clock-v0", partial(Clock, "max_steps", 4), max_episode_steps=9)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert first_ending(inline(lambda: gymnasium.make(spec.id))) == (4, False)


class Walk(gymnasium.Env):
    """It is truncated at the edge, or by a clock that it does not show."""

    observation_space, action_space = Discrete(99), Discrete(2)

    def __init__(self, edge=98, clock=98):
        self.is_over = lambda: self.place >= edge or self.now >= clock

    def reset(self, *, seed=None, options=None):
        self.place = self.now = 0
        return 0, {}

    def step(self, action):
        self.place, self.now = self.place + int(action), self.now + 1
        return self.place, 0.0, False, self.is_over(), {}


def python_batch(factory, count, **keywords):
    return marlcore.vectorize(factory, count, num_workers=0, **keywords)


def simulator_batch(factory, count, **keywords):
    return marlcore.from_batched(gymnasium.vector.SyncVectorEnv([factory] * count), **keywords)


def walk(env, policy=lambda env: env.sample_actions()):
    with env, pytest.warns(RuntimeWarning, match="itself truncated an episode after"):
        env.reset(seed=0)
        return sum(env.step(policy(env))[4]["timeout"].sum() for _ in range(100))


@pytest.mark.parametrize("count", [1, 3, 7])
@pytest.mark.parametrize("batch", [python_batch, simulator_batch])
def test_a_hidden_limit_is_refused_once_it_has_shown_itself(batch, count):
    with pytest.raises(ValueError, match=r"is 20, but .* every episode that reached 4 steps"):
        walk(batch(partial(Walk, clock=4), count, max_episode_steps=20))


@pytest.mark.parametrize("count", [1, 200])
@pytest.mark.parametrize("batch", [python_batch, simulator_batch])
def test_other_truncations_are_not_taken_for_a_limit(batch, count):
    edged = partial(batch, partial(Walk, edge=2), count, max_episode_steps=20)
    assert walk(edged()) > 8
    assert walk(edged(), lambda env: np.ones((count, 1), int)) > 8


def test_a_factorys_keyword_may_count_skipped_steps():
    class Twice(gymnasium.Wrapper):
        def step(self, action):
            self.env.step(action)
            return self.env.step(action)

    def factory(max_episode_steps):
        return Twice(TimeLimit(Walk(), max_episode_steps))

    assert walk(python_batch(factory, 1, env_kwargs={"max_episode_steps": 8})) == 25


def test_a_limit_that_is_lowered_later_holds():
    env = inline(lambda: TimeLimit(Clock("end", 99), 9), max_episode_steps=9)
    env.set_attr("_max_episode_steps", 3)
    assert env.max_episode_steps == first_ending(env)[0] == 3


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("mode", ["sync", "async", "vector_entry_point"])
def test_a_batched_simulators_shorter_limit_is_refused(mode):
    sim = gymnasium.make_vec("CartPole-v1", 1, mode, max_episode_steps=5)
    with pytest.raises(ValueError, match=r"is 6, but .* after 5 steps"):
        marlcore.from_batched(sim, max_episode_steps=6)
    with marlcore.from_batched(sim) as env:
        env.reset(seed=0)
        assert [env.step(np.array([[1]]))[4]["done"][0] for _ in range(5)][-1]
