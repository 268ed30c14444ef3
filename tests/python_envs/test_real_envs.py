"""`vectorize` equals a plain loop over the same envs, bit for bit."""

from functools import partial
from unittest import mock

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import marlcore
from marlcore.testing import check_env
from tests.support.plain_loop import (
    BoardTwin,
    GymTwin,
    ListTwin,
    ParallelTwin,
    assert_equals_plain_loop,
)
from tests.support.small_envs import MODES, TEAMS, Lives


def spread():
    from mpe2 import simple_spread_v4

    return simple_spread_v4.parallel_env(max_cycles=6, continuous_actions=True)


def speaker_listener():
    from mpe2 import simple_speaker_listener_v4

    return simple_speaker_listener_v4.parallel_env(max_cycles=6)


def spread_in_turns():
    from mpe2 import simple_spread_v4

    return simple_spread_v4.env(max_cycles=3)


def magent_battle():
    """Random play hardly ever kills, so here one hit does."""
    from magent2.environments.battle import battle

    config = battle.get_config

    def frail(*arguments, **keywords):
        made = config(*arguments, **keywords)
        made.agent_type_dict["small"].update(hp=1, step_recover=0)
        return made

    with mock.patch.object(battle, "get_config", frail):
        return battle.parallel_env(map_size=20, max_cycles=30)


def tictactoe():
    from pettingzoo.classic import tictactoe_v3

    return tictactoe_v3.env()


def gym_id(name, **kwargs):
    return partial(gymnasium.make, name, disable_env_checker=True, **kwargs)


TAXI = max(name for name in gymnasium.registry if name.startswith("Taxi-"))
REAL = {
    "CartPole": (gym_id("CartPole-v1", max_episode_steps=20), GymTwin, "stacked", 45),
    "Taxi": (gym_id(TAXI, max_episode_steps=9), GymTwin, "stacked", 20),
    "Blackjack": (gym_id("Blackjack-v1"), GymTwin, "stacked", 12),
    "spread": (spread, ParallelTwin, "stacked", 15),
    "speaker_listener": (speaker_listener, ParallelTwin, "grouped", 15),
    "tictactoe": (tictactoe, BoardTwin, "stacked", 25),
}


WORKERS = [0, 1, *(pytest.param(count, marks=pytest.mark.long) for count in (2, 3))]


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("name", REAL)
def test_real_envs(name, workers):
    factory, twin, layout, steps = REAL[name]
    for mode in [MODES[workers - 1]] if workers else MODES:
        with marlcore.vectorize(
            factory, 4, num_workers=workers, layout=layout, autoreset=mode
        ) as env:
            endings, _ = assert_equals_plain_loop(env, factory, twin, steps)
        assert endings >= 4


@pytest.mark.filterwarnings("ignore:state..? raised")
@pytest.mark.parametrize("workers", WORKERS)
def test_magent_battle_with_deaths(workers):
    pytest.importorskip("magent2", reason="it has no wheel for Linux on Arm")
    with marlcore.vectorize(magent_battle, 3, num_workers=workers) as env:
        endings, deaths = assert_equals_plain_loop(env, magent_battle, ParallelTwin, 70)
    assert endings >= 3
    assert deaths >= 3


@pytest.mark.parametrize(
    ("factory", "twin", "layout"),
    [
        (speaker_listener, ParallelTwin, "padded"),
        (spread_in_turns, BoardTwin, "stacked"),
        (gym_id("lbforaging:Foraging-5x5-2p-1f-v3"), ListTwin, "stacked"),
        (gym_id("rware:rware-tiny-2ag-v2", max_steps=10), ListTwin, "stacked"),
    ],
    ids=["padded", "aec spread", "lbforaging", "rware"],
)
def test_other_layouts_and_protocols(factory, twin, layout):
    with marlcore.vectorize(factory, 3, num_workers=0, layout=layout) as env:
        assert env.num_agents > 1
        assert assert_equals_plain_loop(env, factory, twin, 55)[0] >= 3
    check_env(factory, 30, layout=layout)


def random_space(rng, depth=0):
    shape = tuple(rng.integers(1, 5, rng.integers(3)).tolist())
    kind = rng.integers(7 if depth < 3 else 5)
    if kind >= 5:
        parts = [random_space(rng, depth + 1) for _ in range(rng.integers(1, 4))]
        return Tuple(parts) if kind == 5 else Dict(list(zip("zyx", parts, strict=False)))
    return [
        Box(-1, 1, shape, [np.float16, np.float32, np.float64][rng.integers(3)]),
        Box(0, 99, (*shape, 67), [np.uint8, np.int16, np.int32, np.uint64][rng.integers(4)]),
        Discrete(9, start=-4),
        MultiDiscrete(rng.integers(1, 9, shape or 2)),
        MultiBinary(shape or 3),
    ][kind]


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.long
def test_random_spaces_and_deaths(seed):
    rng = np.random.default_rng(seed)
    by_group = {"red": random_space(rng)}
    by_group["blue"] = random_space(rng) if seed % 2 else by_group["red"]
    factory = partial(
        Lives,
        agents=TEAMS,
        spaces={agent: by_group[agent[:-2]] for agent in TEAMS},
        masks=[None, "obs", "info"][rng.integers(3)],
        state=[None, "declared", "undeclared"][rng.integers(3)],
    )
    with marlcore.vectorize(
        factory,
        3,
        num_workers=2 if seed < 3 else 0,
        layout="grouped" if seed % 2 else "stacked",
        autoreset=MODES[seed % 3],
    ) as env:
        endings, early_flags = assert_equals_plain_loop(env, factory, ParallelTwin, 20, seed)
        check_env(env, 12)
    assert endings >= 3
    assert early_flags
