"""Runs oxwhirl's own `smac` and `smacv2` code without the game. See docs/starcraft.md.

Their observation code is given battle's units, and must return battle's arrays, sizes and names.
Then `vectorize_smac` drives them over a controller that plays the game's part in its protocol.
"""

import itertools
import os
import tempfile
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
from pysc2.lib import protocol
from pysc2.run_configs.lib import RunConfig
from s2clientprotocol import sc2api_pb2

import marlcore
from marlcore.games.battle.catalog import MAPS, RANDOM_MAPS, TYPES, UNITS
from marlcore.wrappers.starcraft import StarCraft2Env, vectorize_smac

V2_TYPES = [name for name in TYPES if name != "spine_crawler"]
FIRST_ALLY_ID = 1970
SWITCHES = """obs_all_health obs_own_health obs_last_action obs_pathing_grid obs_timestep_number
state_last_action state_timestep_number"""
OWN_SWITCHES = {1: ["obs_instead_of_state"], 2: ["use_unit_ranges", "obs_own_pos"]}
ATTRIBUTES = """n_agents n_enemies n_actions n_actions_move n_actions_no_attack n_obs_pathing
n_obs_height episode_limit map_type map_x map_y unit_type_bits shield_bits_ally shield_bits_enemy
obs_own_health obs_all_health reward_win step_mul move_amount death_tracker_ally death_tracker_enemy
last_action"""
METHODS = """get_env_info get_obs_size get_state_size get_obs_move_feats_size get_obs_own_feats_size
get_obs_enemy_feats_size get_obs_ally_feats_size get_ally_num_attributes get_enemy_num_attributes"""
V2_METHODS = """get_obs_feature_names get_state_feature_names get_capabilities get_cap_size
get_obs_ally_capability_size"""
launches = []


class Game:
    """The run config, process and controller of a game whose units stand still on flat ground."""

    version = SimpleNamespace(game_version="4.10.0", build_version=75689)

    def __init__(self):
        self.controller, self.tags = self, itertools.count(1)
        self.units, self.crashed, self.closed = [], False, False
        launches.append(self)

    def start(self, **_):
        return self

    def close(self):
        self.closed = True

    def map_data(self, path):
        self.map_name = path.rpartition("/")[2].removesuffix(".SC2Map")
        return b""

    def create_game(self, request):
        self.seed = request.random_seed

    def join_game(self, request):
        self.step(0)

    def actions(self, request):
        pass

    def data(self):
        return SimpleNamespace(
            units=dict.fromkeys(range(FIRST_ALLY_ID + len(V2_TYPES)), "unit"),
            unit_stats=defaultdict(lambda: SimpleNamespace(movement_speed=1)),
        )

    def abs_replay_path(self, folder):
        return folder

    def save_replay(self, data=None, **where):
        """The controller's method takes nothing and returns the data. The run config's saves it."""
        return b"replay" if data is None else RunConfig.save_replay(self, data, **where)

    def game_info(self):
        info = sc2api_pb2.ResponseGameInfo()
        raw = info.start_raw
        raw.map_size.x = raw.map_size.y = 32
        raw.playable_area.p1.x = raw.playable_area.p1.y = 28
        raw.pathing_grid.bits_per_pixel, raw.pathing_grid.data = 1, b"\xff" * 128
        raw.terrain_height.data = b"\x80" * 1024
        return info

    def type_id(self, name, owner):
        if owner == 2:
            return UNITS[name]["game_type_id"]
        fielded = sorted({g[0] for g in MAPS[self.map_name]["allies"]}) if self.fixed else V2_TYPES
        return FIRST_ALLY_ID + fielded.index(name)

    @property
    def fixed(self):
        return self.map_name in MAPS

    def add(self, owner, type, x, y, health=None, shield=None, cooldown=0, energy=0):
        facts = UNITS[type]
        self.units.append(
            {"tag": next(self.tags), "owner": owner, "unit_type": self.type_id(type, owner)}
            | {"pos": {"x": x, "y": y}, "weapon_cooldown": cooldown, "energy": energy}
            | {"health": facts["hp"] if health is None else health, "health_max": facts["hp"]}
            | {"shield": shield or 0, "shield_max": facts["shield"], "radius": facts["radius"]}
        )

    def debug(self, commands):
        for command in commands:
            self.units = [unit for unit in self.units if unit["tag"] not in command.kill_unit.tag]
            if (new := command.create_unit).quantity:
                name = next(n for n in V2_TYPES if self.type_id(n, new.owner) == new.unit_type)
                self.add(new.owner, name, new.pos.x, new.pos.y)

    def step(self, ticks):
        for owner, side in enumerate(("allies", "enemies") * (self.fixed and not self.units), 1):
            for name, count, x, y in MAPS[self.map_name][side]:
                for _ in range(count):
                    self.add(owner, name, x, y)

    def observe(self):
        if self.crashed:
            raise protocol.ConnectionError("the game has crashed")
        return sc2api_pb2.ResponseObservation(observation={"raw_data": {"units": self.units}})


def draw_settings(version, random):
    switches = SWITCHES.split() + OWN_SWITCHES[version]
    settings = {switch: bool(random.integers(2)) for switch in switches}
    settings |= {"n_units": 6, "n_enemies": int(random.integers(4, 9))} if version == 2 else {}
    return settings


def compare_methods(name, random):
    version = 1 + (name in RANDOM_MAPS)
    settings = draw_settings(version, random) | {"obs_terrain_height": bool(random.integers(2))}
    theirs = StarCraft2Env(name, None, backend="sc2", **settings)
    ours = StarCraft2Env(name, None, terrain="flat", **settings)
    theirs.reset()
    type_names = {launches[-1].type_id(t, 2): t for t in TYPES}
    type_names |= {getattr(theirs, f"{t}_id"): t for t in V2_TYPES}
    types = [type_names[number] for number in theirs.get_unit_types()]
    units = [{"type": t, "x": 16, "y": 16} for t in types]
    ours.reset(scene={"allies": units[: ours.n_agents], "enemies": units[ours.n_agents :]})
    assert [type_names[number] for number in ours.get_unit_types()] == types
    for attribute in ATTRIBUTES.split():
        message = f"{name} {attribute} {settings}"
        np.testing.assert_equal(getattr(ours, attribute), getattr(theirs, attribute), message)
    calls = [(method,) for method in METHODS.split() + V2_METHODS.split() * (version == 2)]
    calls += itertools.product(["unit_sight_range", "unit_shoot_range"], range(ours.n_agents))
    for method, *arguments in calls:
        actual, expected = (getattr(env, method)(*arguments) for env in (ours, theirs))
        assert type(actual) is type(expected) or "range" in method, method
        np.testing.assert_equal(actual, expected, f"{name} {method} {settings}")
    ours.close(), theirs.close()


def compare_arrays(name, random):
    version = 1 + (name in RANDOM_MAPS)
    settings = draw_settings(version, random)
    ours = marlcore.make("battle", map_name=name, terrain="flat", **settings)
    theirs = vectorize_smac(name, 1, version, num_workers=0, **settings)
    assert ours.single_observation_space == theirs.single_observation_space
    assert ours.state_space == theirs.state_space
    ours.reset(seed=int(random.integers(1000))), theirs.reset()
    game = launches[-1]
    for step in range(40):
        obs, _, _, _, info = ours.step(
            ours.scripted_actions() if step % 4 else ours.sample_actions()
        )
        (scene,), game.units = ours.call("get_scene"), []
        if step % 8 != 7 or scene["last_actions"] is None:
            continue
        for owner, side in enumerate(("allies", "enemies"), 1):
            for unit in scene[side]:
                game.add(owner, **unit)
        units = list(game.observe().observation.raw_data.units)
        theirs.set_attr("agents", dict(enumerate(units[: ours.num_agents])))
        theirs.set_attr("enemies", dict(enumerate(units[ours.num_agents :])))
        theirs.set_attr("last_action", np.eye(ours.single_action_space.n)[scene["last_actions"]])
        theirs.get_attr("_inner")[0]._episode_steps = scene["episode_steps"]
        if version == 2:  # or it blanks the rows before an enemy whom nobody has spotted yet
            theirs.get_attr("_inner")[0].obs_enemies[:] = 1
        for method, expected in {
            "get_obs": obs[0],
            "get_state": info["state"][0],
            "get_avail_actions": info["action_mask"][0],
            "get_visibility_matrix": ours.call("get_visibility_matrix")[0],
        }.items():
            actual = np.array(theirs.call(method)[0], float)
            message = f"{name} {method} {settings}"
            np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-6, err_msg=message)
    theirs.close()


def follow_life_cycle(name, version):
    launches.clear()
    with vectorize_smac(name, 1, version, num_workers=0, max_episode_steps=3) as env:
        assert not launches
        first = env.reset(seed=[7])[1]["state"]
        scale = env.get_attr("max_reward")
        np.testing.assert_array_equal(env.reset(seed=[7])[1]["state"], first)
        assert version == 1 or (env.reset(seed=[8])[1]["state"] != first).any()
        assert [game.seed for game in launches] == [7] and env.get_attr("max_reward") == scale
        timeouts = [env.step(env.sample_actions())[4]["timeout"][0] for _ in range(3)]
        assert timeouts == [False, False, True]
        launches[-1].crashed = True
        assert env.step(env.sample_actions())[4]["crashed"][0]
        launches[-1].crashed = True
        env.reset()
        assert env.step(env.sample_actions())[4]["valid"][0]
        stats = env.call("get_stats")[0]
        assert (stats["restarts"], stats["battles_game"]) == (2, 1)
        assert env.get_attr("max_reward") == scale
    assert len(launches) == 3 and all(game.closed for game in launches)


def save_and_render(name, version):
    with tempfile.TemporaryDirectory() as folder:
        keywords = {"replay_dir": f"{folder}/new", "render_mode": "rgb_array"}
        with vectorize_smac(name, 4, version, num_workers=0, seed=123, **keywords) as env:
            starts = np.unique(env.reset()[1]["state"], axis=0)
            assert len(starts) == (4 if version == 2 else 1)
            env.call("save_replay"), env.call("save_replay")
            assert len(list(Path(folder).glob("new/*.SC2Replay"))) == 8
            picture = env.render()[0]
            assert picture.shape == (900, 900, 3) and (picture != picture[0, 0]).any()
    env = StarCraft2Env(name, backend="sc2")
    env.episode_limit = 2
    env.reset()
    assert env.render("human") is None and env.render("rgb_array").shape == (900, 900, 3)
    assert [env.step([1] * env.n_agents)[1] for _ in range(2)] == [False, True]
    env.close()


if __name__ == "__main__":
    os.environ["SDL_VIDEODRIVER"] = "dummy"
    with (
        mock.patch("pysc2.run_configs.get", lambda version: Game()),
        # The two packages register the same maps, which pysc2 refuses.
        mock.patch("pysc2.maps.get", lambda name: SimpleNamespace(path=name)),
    ):
        generator = np.random.default_rng(0)
        for map_name in [*MAPS] * 3 + [*RANDOM_MAPS] * 10:
            compare_arrays(map_name, generator)
        print("passed: the same observations, states, masks and visibility on all 26 maps")
        for map_name in [*MAPS] * 3 + [*RANDOM_MAPS] * 10:
            compare_methods(map_name, generator)
        print("passed: the same attributes, sizes, names and capabilities on all 26 maps")
        for map_name, version in (("3m", 1), ("10gen_terran", 2)):
            follow_life_cycle(map_name, version)
            save_and_render(map_name, version)
        print("passed: launches, seeds, timeouts, crashes, replays and pictures")
