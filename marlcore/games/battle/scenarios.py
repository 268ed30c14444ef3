"""Who fights whom, and where: one of SMAC's maps, one of SMACv2's, or a custom line-up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from marlcore._ext.games.battle.core import MAX_UNITS, SIZE
from marlcore.games.battle.catalog import MAP_NAMES, MAPS, RANDOM_MAPS, TERRAINS, TYPES
from marlcore.games.battle.terrain import Terrain, load_terrain
from marlcore.games.fields import require_fields, require_list
from marlcore.validation import require_choice, require_count, require_number

MAX_SIDE = MAX_UNITS // 2
MAX_LIMIT = 2**31 - 2
Point = tuple[float, float]


class Recruit(NamedTuple):
    type: str
    x: float  # Its group is packed round this point.
    y: float


@dataclass(frozen=True)
class Lottery:
    """How SMACv2 draws an episode's teams and starts."""

    weights: dict[str, float]
    need_company: list[str]  # These types cannot form a whole team.
    observe_types: bool
    reflect_chance: float | None  # The allies are otherwise surrounded. None fixes the starts.


@dataclass(frozen=True)
class Scenario:
    name: str
    sides: tuple[list[Recruit], list[Recruit]]  # Each is in the order of its creation.
    type_bits: tuple[Sequence[str], Sequence[str]]
    limit: int
    terrain: Terrain
    rally: tuple[Point, Point] | None  # The enemy marches on a point between these, or it hunts.
    lottery: Lottery | None = None

    def types(self, side: int) -> set[str]:
        """Return every type that the side may field."""
        if self.lottery:
            return set(self.type_bits[side])
        return {recruit.type for recruit in self.sides[side]}

    def check_present(self, side: int, name: str, count: int | None) -> None:
        """Raise ValueError unless the side can fight with only its first `count` slots filled."""
        slots = [recruit.type for recruit in self.sides[side]]
        if count is not None and count > len(slots):
            raise ValueError(f"{name} must be at most {len(slots)} on {self.name}, not {count}")
        slots = sorted(slots) if side == 0 else slots
        fewest = 1 + next(slot for slot, unit in enumerate(slots) if unit != "medivac")
        if count is not None and count < fewest:
            raise ValueError(f"{name}={count} leaves only medivacs; it must be at least {fewest}")


def choose_scenario(settings: Mapping[str, Any]) -> Scenario:
    """Return the scenario that `battle`'s settings describe."""
    name, lineup, terrain = settings["map_name"], settings["lineup"], settings["terrain"]
    if name is not None and lineup is not None:
        raise ValueError("give map_name or lineup, not both")
    name = require_choice("map", "8m" if name is None else name, MAP_NAMES)
    draw = {key: settings[key] for key in ("n_units", "n_enemies", "capability_config")}
    if name in RANDOM_MAPS:
        scenario = _random_map(name, capability_config(name, **draw), terrain)
    elif given := [key for key, value in draw.items() if value is not None]:
        raise ValueError(
            f"{given[0]} applies only to {', '.join(RANDOM_MAPS)}; for other teams, use lineup="
        )
    else:
        scenario = _fixed_map(name, terrain) if lineup is None else _custom(lineup, terrain)
    starts = [recruit[1:] for side in scenario.sides for recruit in side]
    for x, y in [*starts, *(scenario.rally or ())]:
        if not scenario.terrain.is_walkable(x, y):
            raise ValueError(
                f"units start at or march on ({x:g}, {y:g}), which is not walkable on the terrain "
                f"{scenario.terrain.name!r}"
            )
    return scenario


def capability_config(
    map_name: str,
    n_units: int | None = None,
    n_enemies: int | None = None,
    capability_config: Any = None,
) -> Any:
    """Return the `capability_config` given, or else the one that SMACv2 ships, at these sizes."""
    if capability_config is not None:
        if n_units is not None or n_enemies is not None:
            raise ValueError("give n_units and n_enemies inside capability_config, not beside it")
        return capability_config
    types = RANDOM_MAPS[map_name]
    n_units = require_count("n_units", 5 if n_units is None else n_units)
    return {
        "n_units": n_units,
        "n_enemies": n_units if n_enemies is None else require_count("n_enemies", n_enemies),
        "team_gen": {
            "dist_type": "weighted_teams",
            "unit_types": list(types),
            "weights": [0.45, 0.45, 0.1],
            "exception_unit_types": [name for name in types if name in ("medivac", "baneling")],
            "observe": True,
        },
        "start_positions": {
            "dist_type": "surrounded_and_reflect",
            "p": 0.5,
            "map_x": SIZE,
            "map_y": SIZE,
        },
    }


def _fixed_map(name: str, terrain: str | None) -> Scenario:
    facts = MAPS[name]
    allies, enemies = (
        [Recruit(unit, x, y) for unit, count, x, y in facts[side] for _ in range(count)]
        for side in ("allies", "enemies")
    )
    ground = load_terrain(terrain or facts["terrain"])
    bits = tuple(facts["type_bits"])
    return Scenario(name, (allies, enemies), bits, facts["limit"], ground, facts["rally"])


def _random_map(name: str, config: Any, terrain: str | None) -> Scenario:
    if terrain not in (None, "flat"):
        raise ValueError(f"{name} starts units anywhere, so its terrain must be 'flat'")
    required = ["n_units", "n_enemies", "team_gen"]
    require_fields("capability_config", config, required, ["start_positions"])
    types = RANDOM_MAPS[name]
    allies, enemies = (
        [Recruit(types[0], x, 16)] * require_count(key, config[key], high=MAX_SIDE)
        for key, x in (("n_units", 8), ("n_enemies", 24))
    )
    lottery = _lottery(types, config["team_gen"], config.get("start_positions"))
    flat = load_terrain("flat")
    return Scenario(name, (allies, enemies), (types, types), 200, flat, None, lottery)


# SMACv2 writes these into a config that it has used.
_BOOKKEEPING = ("env_key", "n_units", "n_enemies")


def _lottery(types: Sequence[str], teams: Any, starts: Any) -> Lottery:
    optional = ["exception_unit_types", "observe", *_BOOKKEEPING]
    require_fields("team_gen", teams, ["dist_type", "unit_types", "weights"], optional)
    require_choice("team_gen dist_type", teams["dist_type"], ["weighted_teams"])
    names = require_list("unit_types", teams["unit_types"])
    weights = dict.fromkeys(types, 0.0)
    for name, weight in zip(
        names, require_list("weights", teams["weights"], len(names)), strict=True
    ):
        weights[require_choice("unit type", name, types)] += require_number(
            "a weight", weight, 0, 1
        )
    exceptions = require_list("exception_unit_types", teams.get("exception_unit_types", []))
    need_company = [require_choice("unit type", name, types) for name in exceptions] + ["medivac"]
    if sum(weights[name] for name in types if name not in need_company) < 0.001:
        raise ValueError("team_gen must give a weight of 0.001 or more to types that fight alone")
    chance = None
    if starts is not None:
        require_fields(
            "start_positions", starts, ["dist_type"], ["p", "map_x", "map_y", *_BOOKKEEPING]
        )
        for key in ("map_x", "map_y"):
            require_choice(key, starts.get(key, SIZE), [SIZE])
        chances = {
            "surrounded_and_reflect": require_number("p", starts.get("p", 0.5), 0, 1),
            "reflect_position": 1.0,
            "surrounded": 0.0,
        }
        chance = chances[require_choice("start_positions dist_type", starts["dist_type"], chances)]
    return Lottery(weights, need_company, bool(teams.get("observe", True)), chance)


def _custom(lineup: Any, terrain: str | None) -> Scenario:
    optional = ["ally_start", "enemy_start", "terrain", "limit"]
    require_fields("lineup", lineup, ["allies", "enemies"], optional)
    ally_start = _point("ally_start", lineup.get("ally_start", (9, 16)))
    enemy_start = _point("enemy_start", lineup.get("enemy_start", (23, 16)))
    sides = (
        _team("allies", lineup["allies"], ally_start),
        _team("enemies", lineup["enemies"], enemy_start),
    )
    # As on SMAC's maps, there are type bits only where a side is mixed.
    fielded = [{recruit.type for recruit in side} for side in sides]
    bits = sorted(fielded[0] | fielded[1]) if max(map(len, fielded)) > 1 else []
    limit = require_count("limit", lineup.get("limit", 150), high=MAX_LIMIT)
    ground = require_choice("terrain", terrain or lineup.get("terrain", "flat"), TERRAINS)
    rally = (ally_start, ally_start)
    return Scenario("lineup", sides, (bits, bits), limit, load_terrain(ground), rally)


def _point(name: str, value: Any) -> Point:
    x, y = (require_number(name, part, 0, SIZE - 0.01) for part in require_list(name, value, 2))
    return x, y


def _team(name: str, counts: Any, start: Point) -> list[Recruit]:
    team: list[Recruit] = []
    for unit, count in require_fields(f"the lineup's {name}", counts, [], TYPES).items():
        team += [Recruit(unit, *start)] * require_count(f"the count of {unit}", count, 0, MAX_SIDE)
    if len(team) > MAX_SIDE:
        raise ValueError(f"a side has at most {MAX_SIDE} units, but the {name} have {len(team)}")
    if all(recruit.type == "medivac" for recruit in team):
        raise ValueError(f"the {name} need at least one unit that can fight")
    return team
