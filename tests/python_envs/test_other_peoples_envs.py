"""Third-party envs in workers equal a plain loop. docs/vectorize.md lists them."""

import importlib
from collections import defaultdict
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import marlcore
from marlcore.testing import check_env
from tests.support.plain_loop import (
    BoardTwin,
    GymTwin,
    ParallelTwin,
    Twin,
    assert_equals_plain_loop,
)
from tests.support.small_envs import Fixed

pytestmark = [pytest.mark.release, pytest.mark.timeout(600)]
SEED = 7


def gym_id(name, **kwargs):
    return partial(gymnasium.make, name, disable_env_checker=True, **kwargs)


def from_module(module, function="parallel_env", /, **kwargs):
    return lambda: getattr(importlib.import_module(module), function)(**kwargs)


def open_spiel(game):
    return from_module("shimmy", "OpenSpielCompatibilityV0", game_name=game)


def weighed_objectives():
    import mo_gymnasium

    env = mo_gymnasium.make("deep-sea-treasure-v0", max_episode_steps=8)
    return mo_gymnasium.wrappers.LinearReward(env, np.array([0.7, 0.3]))


class CarsTwin(Twin):
    """highway-env: a tuple of actions, and a reward and a termination for each car."""

    def reset(self, seed):
        self.hold(dict(zip(self.agents, self.env.reset(seed=seed)[0], strict=True)), {})
        self.alive = self.active = [True] * len(self.agents)

    def step(self, actions):
        obs, rewards, arrived, is_cut, _ = self.env.step(tuple(actions))
        self.hold(dict(zip(self.agents, obs, strict=True)), {})
        ended = [was and bool(now) for was, now in zip(self.alive, arrived, strict=True)]
        self.alive = self.active = [a and not e for a, e in zip(self.alive, ended, strict=True)]
        cut = [alive and bool(is_cut) for alive in self.alive]
        return rewards, ended, cut, bool(is_cut) or not any(self.alive)


SHORT_DRIVE = {"duration": 3, "initial_vehicle_count": 2, "simulation_frequency": 5}
#: Name -> factory, twin, steps, options for `vectorize`.
ENVS = {
    "highway intersection": (
        gym_id("highway_env:intersection-multi-agent-v1", config=SHORT_DRIVE),
        CarsTwin, 8, {"protocol": "multi_agent"},
    ),
    "highway parking": (gym_id("highway_env:parking-v0", config={"duration": 1}), GymTwin, 12, {}),
    "seals CartPole": (gym_id("seals:seals/CartPole-v0", max_episode_steps=9), GymTwin, 20, {}),
    "seals RiskyPath": (gym_id("seals:seals/RiskyPath-v0"), GymTwin, 12, {}),
    "OpenSpiel connect_four": (open_spiel("connect_four"), BoardTwin, 45, {}),
    "MaMuJoCo": (
        from_module(
            "gymnasium_robotics.envs.multiagent_mujoco.mamujoco_v1",
            scenario="Hopper", agent_conf="3x1",
        ),
        ParallelTwin, 70, {"layout": "padded"},
    ),
    "minigrid": (gym_id("minigrid:MiniGrid-DoorKey-5x5-v0", max_steps=9), GymTwin, 20, {}),
    "multiwalker": (
        from_module("pettingzoo.sisl.multiwalker.multiwalker", max_cycles=9), ParallelTwin, 20, {},
    ),
    "pursuit": (from_module("pettingzoo.sisl.pursuit.pursuit", max_cycles=4), ParallelTwin, 9, {}),
    "pistonball": (
        from_module("pettingzoo.butterfly.pistonball.pistonball", n_pistons=4, max_cycles=4),
        ParallelTwin, 9, {},
    ),
    "knights_archers_zombies": (
        from_module(
            "pettingzoo.butterfly.knights_archers_zombies.knights_archers_zombies", max_cycles=6
        ),
        ParallelTwin, 13, {},
    ),
    "chess": (from_module("pettingzoo.classic.chess.chess", "env"), BoardTwin, 0, {}),
    "leduc_holdem": (
        from_module("pettingzoo.classic.rlcard_envs.leduc_holdem", "env"), BoardTwin, 20, {},
    ),
    "LunarLander": (gym_id("LunarLander-v3", max_episode_steps=9), GymTwin, 20, {}),
    "Pong": (gym_id("ale_py:ALE/Pong-v5", max_episode_steps=5), GymTwin, 11, {}),
    "MO-Gymnasium": (weighed_objectives, GymTwin, 20, {}),
}  # fmt: skip


@pytest.mark.parametrize("name", ENVS)
def test_equals_a_plain_loop(name):
    factory, twin, steps, options = ENVS[name]
    assert max(marlcore.spawn_seeds(SEED, 3)) >= 2**31
    with marlcore.vectorize(factory, 3, num_workers=1, **options) as env:
        endings, _ = assert_equals_plain_loop(env, factory, twin, steps or 12, SEED)
    assert endings >= 3 or not steps


def test_hanabi_which_takes_no_seed_above_a_c_int():
    """Shimmy forgets its seed at the next reset, so only first episodes can be compared."""
    factory, seeds = open_spiel("hanabi"), marlcore.spawn_seeds(SEED, 3)
    twins = [BoardTwin(factory(), ["player_0", "player_1"]) for _ in seeds]
    with marlcore.vectorize(factory, 3, num_workers=1, autoreset="disabled") as env:
        obs, info = env.reset(seed=SEED)
        for twin, seed in zip(twins, seeds, strict=True):
            twin.reset(seed % 2**31)
        while playing := np.flatnonzero(info["active"].any(1)).tolist():
            for index in playing:
                assert obs[index].tolist() == np.array(twins[index].obs).tolist()
            actions = env.sample_actions()
            obs, reward, _, _, info = env.step(actions)
            for index in playing:
                paid, _, _, done = twins[index].step(actions[index])
                assert (reward[index].tolist(), info["done"][index]) == (paid, done)


RLLIB_EXAMPLES = {
    "tic_tac_toe:TicTacToe": {},
    "rock_paper_scissors:RockPaperScissors": {"config": {}},
    "guess_the_number_game:GuessTheNumberGame": {"config": {}},
    "two_step_game:TwoStepGame": {"env_config": {}},
    "double_row_corridor_env:DoubleRowCorridorEnv": {},
    ":MultiAgentCartPole": {"config": {"num_agents": 3}},
    ":MultiAgentNestedSpaceRepeatAfterMeEnv": {"config": {"num_agents": 2}},
}


@pytest.mark.parametrize("name", RLLIB_EXAMPLES)
def test_rllibs_examples(name):
    """Only the classes are imported. No Ray process is started."""
    module, _, attribute = name.partition(":")
    module = f"ray.rllib.examples.envs.classes.multi_agent.{module}".rstrip(".")
    factory = from_module(module, attribute, **RLLIB_EXAMPLES[name])
    told = []

    def spied_on():
        env = factory()
        step = env.step
        env.step = lambda actions: told.append((actions, step(actions))) or told[-1][1]
        return env

    with marlcore.vectorize(spied_on, num_workers=0, layout="padded", max_episode_steps=30) as env:
        _, info = env.reset(seed=0)
        for _ in range(70):
            movers = [a for a, acts in zip(env.agents, info["active"][0], strict=True) if acts]
            _, reward, _, _, info = env.step(env.sample_actions())
            actions, (obs, rewards, ended, cut, _) = told[-1]
            assert list(actions) == movers
            assert (
                reward[0].tolist() == np.float32([rewards.get(a, 0) for a in env.agents]).tolist()
            )
            if ended.get("__all__") or cut.get("__all__"):
                assert info["done"][0]
            elif not info["done"][0]:
                expected = [a in obs and not (ended.get(a) or cut.get(a)) for a in env.agents]
                assert info["active"][0].tolist() == expected


def crossing():
    import sumo_rl
    from pettingzoo.utils import AgentSelector

    # sumo-rl 1.4.5 imports this class by a name that PettingZoo has dropped.
    importlib.import_module("sumo_rl.environment.env").agent_selector = AgentSelector
    folder = Path(sumo_rl.__file__).parent / "nets/2x2grid"
    files = {"net_file": f"{folder}/2x2.net.xml", "route_file": f"{folder}/2x2.rou.xml"}
    return sumo_rl.parallel_env(**files, num_seconds=40, sumo_warnings=False)


def test_sumo_with_a_worker_for_each_env(monkeypatch):
    """libsumo is global to its process, so the plain loop plays one env after the other."""
    monkeypatch.setenv("SUMO_HOME", importlib.import_module("sumo").SUMO_HOME)
    monkeypatch.setenv("LIBSUMO_AS_TRACI", "1")
    seeds = marlcore.spawn_seeds(SEED, 3)
    with marlcore.vectorize(crossing, 3, num_workers=3) as env:
        env.reset(seed=SEED)
        played = [(actions := env.sample_actions(), env.step(actions)) for _ in range(8)]
    assert played[-1][1][4]["timeout"].all()
    for index, seed in enumerate(seeds):
        twin = crossing()
        twin.reset(seed=seed % 2**31)
        for actions, (obs, reward, _, _, info) in played:
            seen, paid, *_ = twin.step(dict(zip(env.agents, actions[index], strict=True)))
            obs = info["final"]["obs"] if info["done"][index] else obs
            assert obs[index].tolist() == [seen[agent].tolist() for agent in env.agents]
            assert reward[index].tolist() == np.float32([paid[a] for a in env.agents]).tolist()
        twin.close()


class FallingBall(gymnasium.Env):
    """Uses PyBullet's default client, of which a process has one."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.bullet = importlib.import_module("pybullet")
        self.bullet.connect(self.bullet.DIRECT)

    def reset(self, *, seed=None, options=None):
        self.bullet.resetSimulation()
        self.bullet.setGravity(0, 0, -10)
        shape = self.bullet.createCollisionShape(self.bullet.GEOM_SPHERE)
        self.ball = self.bullet.createMultiBody(1, shape)
        return np.zeros(3), {}

    def step(self, action):
        self.bullet.stepSimulation()
        return (
            np.array(self.bullet.getBasePositionAndOrientation(self.ball)[0]),
            0,
            False,
            False,
            {},
        )


class BallOfItsOwn(FallingBall):
    def __init__(self):
        self.bullet = importlib.import_module("pybullet_utils.bullet_client").BulletClient()


@pytest.mark.parametrize("factory", [FallingBall, crossing])
def test_envs_that_share_a_simulator_are_refused(factory, monkeypatch):
    monkeypatch.setenv("SUMO_HOME", importlib.import_module("sumo").SUMO_HOME)
    monkeypatch.setenv("LIBSUMO_AS_TRACI", "1")
    with marlcore.vectorize(factory, 4, num_workers=2) as env:
        for _ in range(2):
            with pytest.raises(marlcore.EnvError, match="give each env a worker"):
                env.reset()


def test_pybullet_with_a_client_or_a_worker_for_each_env():
    check_env(BallOfItsOwn, 10, num_workers=1)
    check_env(FallingBall, 10, num_workers=2)


@pytest.mark.parametrize("workers", [0, 1])
def test_configs_keep_their_classes(workers):
    from easydict import EasyDict
    from omegaconf import OmegaConf

    def factory(easy, omega, counts):
        found = [easy.shop.price, omega.shop.double, counts["new"]]
        return Fixed(info={"found": np.array(found)})

    kwargs = {
        "easy": EasyDict(shop={"price": 5}),
        "omega": OmegaConf.create({"shop": {"price": 6, "double": "${shop.price}"}}),
        "counts": defaultdict(lambda: 7),
    }
    with marlcore.vectorize(factory, 2, env_kwargs=kwargs, num_workers=workers) as env:
        assert env.reset()[1]["env"]["found"].tolist() == [[5, 6, 7]] * 2
    assert not kwargs["counts"]
