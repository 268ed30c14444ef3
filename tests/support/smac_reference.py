"""SMAC's recorded outputs, and its observation, mask and state in plain Python."""

import json
import math

import numpy as np

import marlcore
from marlcore.games.battle.catalog import UNITS
from tests.conftest import ROOT

_RECORDS = json.loads((ROOT / "tests/data" / "smac.json").read_text())
MAP_FACTS, CASES = _RECORDS["maps"], _RECORDS["cases"]

COOLDOWN_SCALES = {"marine": 15, "marauder": 25, "stalker": 35, "zealot": 22, "colossus": 24}
COOLDOWN_SCALES |= {"hydralisk": 10, "zergling": 11, "baneling": 1, "medivac": 200}
UNIT_RANGES = {
    "marine": 5,
    "hydralisk": 5,
    "marauder": 6,
    "stalker": 6,
    "colossus": 7,
    "medivac": 4,
}
V2_TYPES = {
    "10gen_terran": ["marine", "marauder", "medivac"],
    "10gen_protoss": ["stalker", "zealot", "colossus"],
    "10gen_zerg": ["zergling", "hydralisk", "baneling"],
}
COMPASS = [(0, 1), (0, -1), (1, 0), (-1, 0)]
SAMPLES = [(0, 4), (0, -4), (4, 0), (-4, 0), (2, 2), (-2, -2), (2, -2), (-2, 2)]


def battle(map_name=None, num_envs=1, **settings):
    """A battle that holds its last frame."""
    settings = {"autoreset": "disabled", "num_threads": 1, **settings}
    return marlcore.make("battle", num_envs, map_name=map_name, **settings)


def scene_of(env, index=0):
    return env.call("get_scene", envs=[index])[0]


class Reference:
    """The arrays of one scene on the all-walkable terrain."""

    def __init__(self, map_name, scene, **options):
        self.scene, self.options = scene, options
        self.sides = scene["allies"], scene["enemies"]
        self.v2 = map_name in V2_TYPES
        if self.v2:
            self.bits, self.limit = [V2_TYPES[map_name]] * 2, 200
            self.shields = [map_name == "10gen_protoss"] * 2
        else:
            facts = MAP_FACTS[map_name]
            self.bits = facts["ally_type_bit_order"], facts["enemy_type_bit_order"]
            self.shields = facts["a_race"] == "P", facts["b_race"] == "P"
            self.limit = facts["limit"]
        healing = map_name == "10gen_terran"
        self.n_actions = 6 + max(len(self.sides[1]), healing * len(self.sides[0]))

    def on(self, option, default=False):
        return self.options.get(option, default)

    def vitals(self, unit, side):
        facts = UNITS[unit["type"]]
        shield = [unit["shield"] / facts["shield"]] if self.shields[side] else []
        return [unit["health"] / facts["hp"], *shield]

    def type_bits(self, unit, side):
        return [name == unit["type"] for name in self.bits[side]]

    def last_action(self, agent):
        taken = self.scene["last_actions"]
        return [taken is not None and taken[agent] == a for a in range(self.n_actions)]

    def mask(self, me):
        if not me["health"]:
            return [1] + [0] * (self.n_actions - 1)
        moves = [on_map(me["x"] + dx, me["y"] + dy) for dx, dy in COMPASS]
        reach = UNIT_RANGES.get(me["type"], 2) if self.on("use_unit_ranges", self.v2) else 6
        heals = me["type"] == "medivac"
        targets = [
            unit["health"] > 0
            and distance(me, unit) <= reach
            and not (heals and unit["type"] == "medivac")
            for unit in self.sides[0 if heals else 1]
        ]
        return ([0, 1, *moves, *targets] + [0] * self.n_actions)[: self.n_actions]

    def other(self, me, unit, side, flag, extra=()):
        sight = UNITS[me["type"]]["game_sight"] if self.on("use_unit_ranges", self.v2) else 9
        offsets = [distance(me, unit), unit["x"] - me["x"], unit["y"] - me["y"]]
        vitals = self.vitals(unit, side) * self.on("obs_all_health", True)
        row = [flag, *(v / sight for v in offsets), *vitals, *self.type_bits(unit, side), *extra]
        return row if unit["health"] > 0 and offsets[0] < sight else [0] * len(row)

    def observation(self, agent):
        me = self.sides[0][agent]
        mask = self.mask(me)
        row = mask[2:6] + [1] * 8 * self.on("obs_pathing_grid")
        if self.on("obs_terrain_height"):
            points = [(int(me["x"]) + dx, int(me["y"]) + dy) for dx, dy in [*SAMPLES, (0, 0)]]
            row += [0.5 if on_map(*point) else 1 for point in points]
        for j, enemy in enumerate(self.sides[1]):
            row += self.other(me, enemy, 1, mask[6 + j])
        for j, ally in enumerate(self.sides[0]):
            if j != agent:
                row += self.other(me, ally, 0, 1, self.last_action(j) * self.on("obs_last_action"))
        if self.on("obs_all_health", True) or self.on("obs_own_health", True):
            row += self.vitals(me, 0)
        row += [me["x"] / 32, me["y"] / 32] * self.on("obs_own_pos", self.v2)
        row += self.type_bits(me, 0)
        row = row if me["health"] else [0] * len(row)
        clock = [0] * (not self.v2) + [self.scene["episode_steps"] / self.limit]
        return row + clock * self.on("obs_timestep_number")

    def arrays(self):
        obs = np.array([self.observation(agent) for agent in range(len(self.sides[0]))], float)
        state = []
        for side, units in enumerate(self.sides):
            for unit in units:
                health, *shield = self.vitals(unit, side)
                load = unit["energy" if unit["type"] == "medivac" else "cooldown"]
                row = [health] if side else [health, load / COOLDOWN_SCALES[unit["type"]]]
                row += [(unit["x"] - 16) / 28, (unit["y"] - 16) / 28, *shield]
                state += [value * (health > 0) for value in row + self.type_bits(unit, side)]
        for agent in range(len(self.sides[0]) * self.on("state_last_action", True)):
            state += self.last_action(agent)
        state += [self.scene["episode_steps"] / self.limit] * self.on("state_timestep_number")
        state = obs.ravel() if self.on("obs_instead_of_state") else np.array(state, float)
        return obs, state, np.array([self.mask(unit) for unit in self.sides[0]], bool)


def on_map(x, y):
    return 0 <= int(x) < 32 and 0 <= int(y) < 32


def distance(a, b):
    return math.hypot(a["x"] - b["x"], a["y"] - b["y"])
