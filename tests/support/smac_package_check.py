"""Runs oxwhirl's own `smac` and `smacv2` code without the game. See docs/starcraft.md.

First their observation code is given battle's units, and must return battle's arrays. Then
`vectorize_smac` drives them over a controller that plays the game's part in its protocol.
"""

import itertools
from types import SimpleNamespace
from unittest import mock

import numpy as np
from pysc2.lib import protocol
from s2clientprotocol import sc2api_pb2

import marlcore
from marlcore.games.battle.catalog import MAPS, RANDOM_MAPS, TYPES, UNITS
from marlcore.wrappers.starcraft import vectorize_smac

V2_TYPES = [name for name in TYPES if name != "spine_crawler"]
FIRST_ALLY_ID = 1970
SWITCHES = """obs_all_health obs_own_health obs_last_action obs_pathing_grid obs_timestep_number
state_last_action state_timestep_number"""
OWN_SWITCHES = {1: ["obs_instead_of_state"], 2: ["use_unit_ranges", "obs_own_pos"]}
launches = []


class Game:
    """Units that stand still on walkable ground. It is the run config, process and controller."""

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
        return SimpleNamespace(units=range(FIRST_ALLY_ID + len(V2_TYPES)))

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
            | {"shield": shield or 0, "shield_max": facts["shield"]}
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


def compare_arrays(name, random):
    version = 1 + (name in RANDOM_MAPS)
    switches = SWITCHES.split() + OWN_SWITCHES[version]
    settings = {switch: bool(random.integers(2)) for switch in switches}
    settings |= {"n_units": 6, "n_enemies": int(random.integers(4, 9))} if version == 2 else {}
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


if __name__ == "__main__":
    with (
        mock.patch("pysc2.run_configs.get", lambda version: Game()),
        # The two packages register the same maps, which pysc2 refuses.
        mock.patch("pysc2.maps.get", lambda name: SimpleNamespace(path=name)),
    ):
        generator = np.random.default_rng(0)
        for map_name in [*MAPS] * 3 + [*RANDOM_MAPS] * 10:
            compare_arrays(map_name, generator)
        print("passed: the same observations, states, masks and visibility on all 26 maps")
        follow_life_cycle("3m", 1)
        follow_life_cycle("10gen_terran", 2)
        print("passed: launches, seeds, timeouts and crashes")
