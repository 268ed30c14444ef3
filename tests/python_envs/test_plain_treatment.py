"""An env is treated as a plain loop would treat it: its attributes, seeds, limits and closing."""

import struct
import time
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple

import marlcore
from marlcore import EnvError
from marlcore.python_envs.workers import pools
from tests.support.small_envs import ABC, Counter, Fixed, Lives, inline, zeros

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def episode_length(env):
    env.reset(seed=0)
    while not (info := env.step(zeros(env))[4])["done"][0]:
        pass
    return info["episode_length"][0]


@pytest.mark.parametrize("base", [Counter, partial(Lives, ABC)])
@pytest.mark.parametrize("name", ["state", "seed", "action_masks"])
def test_no_property_is_evaluated_in_search_of_a_method(base, name):
    read = []

    def factory():
        env = base()
        env.__class__ = type("Watched", (type(env),), {name: property(read.append)})
        return gymnasium.Wrapper(env) if base is Counter else env

    with inline(factory) as env:
        assert env.state_space is None
        assert episode_length(env) in (3, 5)
    assert not read


@pytest.mark.parametrize(
    "ask",
    [
        lambda env: env.state_space,
        lambda env: env.has_action_masks,
        lambda env: env.split(1),
        lambda env: marlcore.concat([env]),
    ],
)
def test_no_second_env_stands_beside_the_first(ask):
    events = []

    def factory():
        events.append("build")
        env = Lives(ABC, state="undeclared", masks="info")
        env.close = lambda: events.append("close")
        return env

    with inline(factory) as env:
        ask(env)
        assert "state" in env.reset(seed=0)[1]
    assert events == ["build", "close"] * 2


def test_a_probe_leaves_no_trace_and_keeps_what_was_set():
    with inline(Counter, 2) as env:
        env.set_attr("k", 7)
        assert not env.has_action_masks
        env.reset(seed=[4, 5])
        assert env.get_attr("resets") == ([(4, None)], [(5, None)])
        assert env.get_attr("k") == (7, 7)


@pytest.mark.parametrize("container", [Tuple, list])
def test_joint_actions_come_in_the_container_of_their_space(container):
    space = container([Discrete(3)] * 2)
    factory = partial(Fixed, space, (0, 0), (1.0, 2.0), action_space=space)
    with inline(factory, protocol="multi_agent") as env:
        env.reset()
        assert env.step([[2, 1]])[1].tolist() == [[1, 2]]
        assert env.get_attr("action") == ((2, 1) if container is Tuple else [2, 1],)


class Seedless(gymnasium.Wrapper):
    def reset(self):
        return self.env.reset()


class Forwarding(gymnasium.Wrapper):
    def reset(self, **keywords):
        return self.env.reset(**keywords)


class Drawing(Fixed):
    def __init__(self):
        super().__init__(Box(0, 1, (), np.float64))

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        return self.np_random.random(), {}


class OldDrawing(Drawing):
    def seed(self, seed):
        self.np_random = np.random.default_rng(seed)

    def reset(self):
        return self.np_random.random(), {}


class SeedsTheOld(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        self.env.np_random = np.random.default_rng(seed)
        return self.env.reset()


@pytest.mark.parametrize(
    "factory",
    [
        lambda: Forwarding(Drawing()),
        lambda: Seedless(Drawing()),
        lambda: Forwarding(Seedless(Drawing())),
        lambda: Forwarding(OldDrawing()),
        lambda: SeedsTheOld(OldDrawing()),
        lambda: Forwarding(SeedsTheOld(OldDrawing())),
    ],
)
def test_the_seed_reaches_the_layer_that_takes_it(factory):
    with inline(factory) as env:
        assert env.reset(seed=[5])[0].item() == np.random.default_rng(5).random()


class TakesAnInt(Counter):
    def reset(self, *, seed=None, options=None):
        struct.pack("<i", seed or 0)
        return super().reset(seed=seed)


@pytest.mark.parametrize("workers", [0, 1])
def test_only_an_env_that_fails_on_a_derived_seed_gets_a_smaller_one(workers):
    seeds = marlcore.spawn_seeds(0, 8)
    assert max(seeds[:4]) >= 2**31 and max(seeds[4:]) >= 2**31
    with marlcore.vectorize(
        [TakesAnInt] * 4 + [Counter] * 4, num_workers=workers, start="fork"
    ) as env:
        env.reset(seed=0)
        given = [resets[0][0] for resets in env.get_attr("resets")]
        assert given == [seed % 2**31 for seed in seeds[:4]] + seeds[4:]
        assert set(map(type, given)) == {int}
        with pytest.raises(EnvError, match=r"struct\.error"):
            env.reset(seed=seeds)  # these are the user's own


class Saver(Counter):
    def __init__(self, path, seconds):
        super().__init__()
        self.path, self.seconds = path, seconds

    def close(self):
        time.sleep(self.seconds)
        self.path.touch()


def test_close_waits_while_envs_make_progress_and_warns_if_it_kills(monkeypatch, tmp_path):
    monkeypatch.setattr(pools, "CLOSE_SECONDS", 0.5)
    monkeypatch.setattr(pools, "ENV_CLOSE_SECONDS", 1.0)
    savers = [partial(Saver, tmp_path / str(index), 0.3) for index in range(5)]
    marlcore.vectorize(savers, num_workers=1, start="fork").close()
    assert len(list(tmp_path.iterdir())) == 5
    with pytest.warns(RuntimeWarning, match="env 0 was stuck in close"):
        marlcore.vectorize(partial(Saver, tmp_path, 99), num_workers=1, start="fork").close()


@pytest.mark.parametrize(
    ("wrapper", "length"), [("MultiEpisodeParallelEnv", 6), ("MultiEpisodeEnv", 18)]
)
def test_pettingzoos_wrappers_that_join_episodes(wrapper, length):
    from mpe2 import simple_spread_v4 as spread
    from pettingzoo.utils import wrappers

    make = spread.parallel_env if "Parallel" in wrapper else spread.env
    with inline(lambda: getattr(wrappers, wrapper)(make(max_cycles=2), 3)) as env:
        assert (episode_length(env), env.max_episode_steps) == (length, None)


def test_a_time_limit_follows_set_attr():
    with inline(lambda: gymnasium.wrappers.TimeLimit(Counter(99), 4), 2) as env:
        assert env.max_episode_steps == 4
        env.set_attr("_max_episode_steps", 6, envs=0)
        assert env.max_episode_steps is None
        env.set_attr("_max_episode_steps", 6)
        assert episode_length(env) == env.max_episode_steps == 6
