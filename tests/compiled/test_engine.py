"""What every compiled game gets from the engine: threads, limits and settings; and `cartpole`."""

import os
import threading
import tracemalloc
from dataclasses import replace

import gymnasium
import numpy as np
import psutil
import pytest

import marlcore
from marlcore.compiled import registry
from marlcore.compiled.registry import find_game, game_names
from marlcore.games import Game
from marlcore.games.cartpole import CartPole
from marlcore.layout.trees import tree_map
from marlcore.testing import check_env
from tests.support.small_envs import MODES, assert_same, zeros
from tests.support.waiting import is_idle, until

GAMES = game_names()
every_game = pytest.mark.parametrize("name", GAMES)


def rollout(env, steps, seed=0):
    return [env.reset(seed=seed), *(env.step(env.sample_actions()) for _ in range(steps))]


@every_game
@pytest.mark.parametrize("mode", MODES)
def test_every_game_keeps_the_contract(name, mode):
    with marlcore.make(name, 5, autoreset=mode, max_episode_steps=7) as env:
        check_env(env, 24)


@every_game
def test_any_time_limit_and_a_full_episode_after_a_reset(name):
    with marlcore.make(name, 8, max_episode_steps=5) as env:
        rollout(env, 3)
        results = rollout(env, 12)[1:]
    played, timeouts = np.zeros(8, int), []
    for _, _, terminated, truncated, info in results:
        played += 1
        is_decided = info["done"] & terminated.any(1) & ~truncated.any(1)  # by the game's rules
        assert np.array_equal(info["timeout"], (played == 5) & ~is_decided)
        assert np.array_equal(info["done"], (played == 5) | is_decided)
        played[info["done"]] = 0
        assert np.array_equal(info["episode_step"], played)
        timeouts.append(info["timeout"])
    assert (timeouts[4] & timeouts[9]).sum() >= 2


@every_game
def test_results_do_not_depend_on_threads_or_on_the_rest_of_the_batch(name):
    # A step of under 25 microseconds stays on the caller, so the cheaper games need more envs.
    count = {
        "racing": 9,
        "battle": 300,
        "swarm": 300,
        "hide_and_seek": 300,
        "cartpole": 9000,
        "simple": 9000,
        "matrix": 9000,
    }.get(name, 3000)
    with marlcore.make(name, count, num_threads=1, max_episode_steps=6) as env:
        expected = rollout(env, 14)
    with marlcore.make(name, count, num_threads=3, max_episode_steps=6) as env:
        assert_same(rollout(env, 14), expected)
        assert [thread.name for thread in threading.enumerate()].count("marlcore") >= 2
    with marlcore.make(name, 1, max_episode_steps=6) as env:  # a game may show the time left
        alone = env.reset(seed=marlcore.spawn_seeds(0, count)[-1:])[0]
    assert_same(alone, tree_map(lambda array: array[-1:], expected[0][0]))


def test_send_returns_while_the_threads_work():
    with marlcore.make("swarm", 512, num_threads=2) as env:
        rollout(env, 2)
        env.send(env.sample_actions())
        until(lambda: marlcore.wait([env], timeout=0))  # the caller takes no share of the work
        assert env.recv()[4]["episode_step"].tolist() == [3] * 512


@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_fork_and_on_one_cpu():
    with marlcore.make("spread", 2000, num_threads=4) as env:
        expected = rollout(env, 30)[-1][0]
        if (pid := os.fork()) == 0:
            try:
                if hasattr(os, "sched_setaffinity"):
                    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
                same = np.array_equal(rollout(env, 30)[-1][0], expected)
                env.close()
                os._exit(7 if same else 1)
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7


def test_threads_sleep_when_idle_and_end_with_the_batch():
    before = set(threading.enumerate())
    with marlcore.make("spread", 4000, num_threads=3) as env:
        rollout(env, 3)
        assert len(set(threading.enumerate()) - before) == 2
        until(lambda: is_idle(psutil.Process()))
    assert set(threading.enumerate()) <= before


def test_a_step_allocates_no_array_data():
    with marlcore.make("spread", 8192) as env:
        rollout(env, 30)
        actions = env.sample_actions()
        tracemalloc.start()
        for _ in range(30):
            result = env.step(actions)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < result[4]["done"].nbytes * 4


@pytest.mark.parametrize(
    ("name", "settings", "error", "words"),
    [
        ("spred", {}, ValueError, "Did you mean 'spread'"),
        ("spread", {"local_ration": 1}, TypeError, "Did you mean 'local_ratio'"),
        ("spread", {"N": 0}, ValueError, "N must be at least 1"),
        ("spread", {"N": 2.5}, TypeError, "of type int"),
        ("spread", {"local_ratio": float("nan")}, ValueError, "finite"),
        ("spread", {"num_envs": 2**22, "N": 1024}, ValueError, "the limit is 16 GiB"),
        ("spread", {"num_envs": 2**17, "N": 1024}, MemoryError, "three quarters of the memory"),
        ("cartpole", {"num_envs": 2**22 + 1}, ValueError, "at most"),
        ("cartpole", {"num_threads": 0}, ValueError, "at least 1"),
        ("cartpole", {"render_mode": "human"}, ValueError, "rgb_array"),
    ],
)
def test_bad_settings(name, settings, error, words):
    with pytest.raises(error, match=words):
        marlcore.make(name, **settings)


def test_register(monkeypatch):
    class Unwritten(Game):
        abi = CartPole.abi

        def setup(self):
            return marlcore.games.Spec(["a"], *[gymnasium.spaces.Discrete(2)] * 2)

    monkeypatch.setattr(registry, "_games", dict(registry._games))
    marlcore.register("unwritten", Unwritten)
    with pytest.raises(NotImplementedError, match="defines no reset"):
        marlcore.make("unwritten")
    with pytest.raises(ValueError, match="defines no draw"):
        marlcore.make("unwritten", render_mode="rgb_array")
    with pytest.raises(ValueError, match="already registered"):
        marlcore.register("spread", Unwritten)
    with pytest.raises(TypeError, match=r"marlcore\.vectorize"):
        marlcore.register("python", gymnasium.Env)
    with pytest.raises(ImportError, match="Rebuild"):
        marlcore.register("stale", type("Stale", (Unwritten,), {"abi": 0}))


def resized(space, change):
    return gymnasium.spaces.Box(0, 1, (space.shape[0] + change,))


@pytest.mark.parametrize(
    ("name", "slip", "words"),
    [
        *((name, lambda spec: {}, None) for name in GAMES),
        ("battle", lambda spec: {"masks": False}, "wrote a mask, but the Spec has masks=False"),
        ("battle", lambda spec: {"state_space": None}, "wrote a state that"),
        ("battle", lambda spec: {"info": {}}, "wrote an info entry that"),
        ("cartpole", lambda spec: {"masks": True}, "byte 0 of 2 unwritten in the mask"),
        (
            "spread",
            lambda s: {"state_space": resized(s.state_space, -1)},
            "past the 212 bytes of state",
        ),
        (
            "cartpole",
            lambda spec: {"observation_space": resized(spec.observation_space, 1)},
            "left byte 16 of 20 unwritten in obs of 'agent_0'",
        ),
    ],
)
def test_an_outside_games_rows_are_held_against_its_spec(name, slip, words, monkeypatch):
    class Outside(find_game(name)):
        def setup(self, **settings):
            spec = super().setup(**settings)
            return replace(spec, **slip(spec))

    monkeypatch.setitem(registry._games, "outside", Outside)
    if words is None:
        check_env("marlcore:outside", 3)
        marlcore.make("outside", layout="padded").close()
    else:
        with pytest.raises(ValueError, match=f"Outside.observe .*{words}"):
            marlcore.make("outside")


def test_cartpole_equals_gymnasiums():
    twins = [gymnasium.make("CartPole-v1") for _ in range(16)]
    with marlcore.make("cartpole", 16, autoreset="disabled") as env:
        assert env.single_observation_space == twins[0].observation_space
        obs, _ = env.reset(seed=0)
        for twin, state in zip(twins, env.get_attr("state"), strict=True):
            twin.reset()
            twin.unwrapped.state = state
        lengths = {}
        while len(lengths) < 16:
            actions = env.sample_actions()
            actions[0] = obs[0, 0] @ [0.1, 0.5, 10, 2] > 0  # balances up to the time limit
            obs, reward, terminated, truncated, info = env.step(actions)
            for e in set(range(16)) - set(lengths):
                expected = twins[e].step(actions[e, 0])
                np.testing.assert_allclose(obs[e, 0], expected[0], rtol=0, atol=1e-6)
                assert (reward[e, 0], terminated[e, 0], truncated[e, 0]) == expected[1:4]
                if info["done"][e]:
                    lengths[e] = info["episode_length"][e]
            twins[0].unwrapped.state = env.get_attr("state", 0)[0]  # 500 steps magnify rounding
    assert lengths[0] == 500


def test_cartpole_starts_like_gymnasiums():
    with marlcore.make("cartpole", 4000, max_episode_steps=1) as env:
        starts = np.concatenate([env.reset(seed=0)[0], env.step(zeros(env))[0]])[:, 0]
        with pytest.raises(ValueError, match=r"env 1: state must have shape \(4,\)"):
            env.set_attr("state", [np.zeros(4), np.zeros(3)], envs=[0, 1])
        assert env.get_attr("state", 0)[0].any()
    assert len(np.unique(starts, axis=0)) == 8000
    assert np.abs(starts).max() <= 0.05
    assert starts.std(0) == pytest.approx([0.1 / 12**0.5] * 4, rel=0.03)
    assert np.abs(np.corrcoef(starts.T) - np.eye(4)).max() < 0.04


def test_a_spec_names_an_info_of_the_wrong_form():
    space = marlcore.make("cartpole").single_action_space
    with pytest.raises(TypeError, match=r"info\['x'\] must be \(dtype, shape\)"):
        marlcore.games.Spec(["a"], space, space, info={"x": space})


def test_a_games_own_setting_named_action_repeat_is_still_its_own():
    from marlcore.games import Setting
    from marlcore.games.cartpole import CartPole

    class Own(CartPole):
        settings = {**CartPole.settings, "action_repeat": Setting(2, "the game's own")}  # noqa: RUF012

        def setup(self, action_repeat, **others):
            given.append(action_repeat)
            return super().setup(**others)

    given = []
    with marlcore.make(Own, action_repeat=5) as env:
        env.reset(seed=0)
        assert given[0] == 5 and env.step([[0]])[1].item() == 1
