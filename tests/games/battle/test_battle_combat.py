"""The combat of `battle`, one mechanic at a time, against figures worked out from the unit data."""

from collections import Counter

import numpy as np
import pytest

import marlcore
from marlcore.compiled.simulation import new_game
from marlcore.games.battle import Battle
from marlcore.games.battle.catalog import MAP_NAMES, UNITS
from marlcore.games.battle.terrain import load_terrain
from tests.support.smac_reference import battle, distance, scene_of

STOP, NORTH, SOUTH, EAST, WEST, ATTACK = range(1, 7)
JAMMED = {"cooldown": 1e5}  # such a unit chases, but never fires


def unit(name, x, y=16, **fields):
    return {"type": name, "x": x, "y": y, **fields}


FAR_CRAWLER = unit("spine_crawler", 30, 2, **JAMMED)


class Fight:
    """A scene under test. The enemy's attack-move leads to `rally`."""

    def __init__(self, allies, enemies, rally=(9, 16), **settings):
        sides = {"allies": allies, "enemies": enemies}
        lineup = {side: Counter(unit["type"] for unit in units) for side, units in sides.items()}
        lineup |= {"ally_start": rally, "enemy_start": rally, "limit": 5000}
        self.env = battle(lineup=lineup, illegal="pass", **settings)
        self.env.reset(seed=0, options={"scene": sides})
        self.run([], 0)

    def run(self, actions, steps=1):
        for _ in range(steps):
            self.env.step([actions])
        scene = scene_of(self.env)
        self.allies, self.enemies = scene["allies"], scene["enemies"]
        return self


def lost(unit):
    facts = UNITS[unit["type"]]
    return facts["hp"] + facts["shield"] - unit["health"] - unit["shield"]


@pytest.mark.parametrize("name", [name for name in UNITS if name != "medivac"])
def test_speed_is_half_a_game_second_a_step(name):
    fight = Fight([unit(name, 10)], [FAR_CRAWLER]).run([NORTH], 2).run([WEST]).run([STOP])
    step = UNITS[name]["speed"] / 2
    assert (fight.allies[0]["x"], fight.allies[0]["y"]) == pytest.approx((10 - step, 16 + 2 * step))


def test_a_group_keeps_its_formation():
    env = battle("8m")
    env.reset(seed=0)
    env.step([[STOP] * 8])
    before = scene_of(env)["allies"]
    env.step([[WEST] * 8])
    for old, new in zip(before, scene_of(env)["allies"], strict=True):
        assert (new["x"], new["y"]) == pytest.approx((old["x"] - 1.125, old["y"]))


def test_a_move_ends_at_move_amount():
    fight = Fight([unit("marine", 10)], [FAR_CRAWLER], move_amount=0.5).run([EAST])
    assert fight.allies[0]["x"] == pytest.approx(10.5)


@pytest.mark.parametrize(
    ("attacker", "victim", "shield", "damage"),
    [
        ("marine", "marine", 0, 6),
        ("marine", "marauder", 0, 6 - 1),
        ("marine", "zealot", 50, 6),  # shields have no armour
        ("marine", "zealot", 2, 2 + (4 - 1)),
        ("marauder", "marine", 0, 10),
        ("marauder", "stalker", 0, 20 - 1),
        ("stalker", "stalker", 80, 14),
        ("stalker", "zealot", 0, 10 - 1),
        ("zealot", "marauder", 0, 2 * (8 - 1)),
        ("colossus", "marauder", 0, 2 * (20 - 1)),
        ("hydralisk", "marine", 0, 12),
        ("zergling", "marauder", 0, 5 - 1),
        ("baneling", "marine", 0, 35),
        ("baneling", "marauder", 0, 20 - 1),
        ("spine_crawler", "marauder", 0, 30 - 1),
    ],
)
def test_one_attack(attacker, victim, shield, damage):
    x = 10 + UNITS[attacker]["radius"] + UNITS[victim]["radius"] + 0.05
    fight = Fight([unit(attacker, 10)], [unit(victim, x, shield=shield, **JAMMED)])
    before = lost(fight.enemies[0])
    assert lost(fight.run([ATTACK]).enemies[0]) - before == pytest.approx(damage)


def test_steady_fire_keeps_the_weapons_period():
    fight = Fight([unit("marine", 10)], [unit("colossus", 14, **JAMMED)], step_mul=1)
    shots, previous = [], 0
    for tick in range(600):
        cooldown = fight.run([ATTACK]).allies[0]["cooldown"]
        shots += [tick] * (cooldown > previous)
        previous = cooldown
    gaps = np.diff(shots)
    assert 12 <= gaps.min() < gaps.max() <= 16
    assert gaps.mean() == pytest.approx(0.8608 * 16 + 0.5, abs=0.4)


def test_a_unit_approaches_to_its_range_and_never_fires_unasked():
    fight = Fight([unit("marine", 8)], [unit("spine_crawler", 20, **JAMMED)])
    assert lost(fight.run([ATTACK], 4).enemies[0]) == 0
    assert lost(fight.run([ATTACK], 4).enemies[0]) > 0
    assert distance(*fight.allies, *fight.enemies) == pytest.approx(5 + 0.375 + 0.875, abs=0.03)
    before = fight.enemies[0]["health"]
    assert fight.run([STOP], 8).enemies[0]["health"] == pytest.approx(before + 4 * 0.2734, abs=0.01)


def test_a_shot_in_flight_lands_after_its_shooter_turns_away():
    fight = Fight([unit("marauder", 10)], [unit("marauder", 17, **JAMMED)], step_mul=2)
    assert lost(fight.run([ATTACK]).enemies[0]) == 0
    assert lost(fight.run([WEST], 3).enemies[0]) == 19


def test_moving_in_the_windup_cancels_the_shot():
    fight = Fight([unit("stalker", 10)], [unit("marine", 14, **JAMMED)], step_mul=2)
    fight.run([ATTACK]).run([WEST], 6)
    assert lost(fight.enemies[0]) == 0 and fight.allies[0]["cooldown"] == 0


def test_shields_return_ten_seconds_after_the_last_hit():
    fight = Fight([unit("marine", 10)], [unit("stalker", 14, health=50, **JAMMED)])
    assert fight.run([STOP], 30).run([ATTACK]).run([STOP], 19).enemies[0]["shield"] == 74
    assert fight.run([STOP], 3).enemies[0]["shield"] == pytest.approx(77, abs=0.3)
    assert lost(fight.run([STOP], 9).enemies[0]) == 30


def test_healing_costs_energy():
    fight = Fight([unit("marauder", 10, health=10), unit("medivac", 12)], [FAR_CRAWLER])
    patient, medivac = fight.run([STOP, ATTACK], 4).allies
    assert patient["health"] == pytest.approx(10 + 2 * 9)
    assert medivac["energy"] == pytest.approx(50 + 2 * 0.5625 - 18 * 0.33, abs=1e-3)
    assert lost(fight.run([STOP, ATTACK], 30).allies[0]) == 0


def test_an_empty_medivac_takes_no_new_patient_and_none_heals_a_machine():
    allies = [unit("marine", 10, health=10), unit("medivac", 12, energy=0), unit("medivac", 12, 18)]
    fight = Fight([*allies, unit("stalker", 14, health=10)], [FAR_CRAWLER])
    actions = [STOP, ATTACK, ATTACK + 3, STOP]
    assert [fight.run(actions, 8).allies[i]["health"] for i in (0, 2, 3)] == [10, 150, 10]
    assert fight.run(actions, 12).allies[0]["health"] > 20


def test_the_enemy_medivac_heals_the_worst_hurt():
    enemies = [
        unit("marine", 20, health=30),
        unit("marauder", 20, 18, health=40),
        unit("medivac", 21),
    ]
    fight = Fight([unit("marine", 2, 2)], enemies, rally=(20, 17)).run([STOP], 2)
    assert [enemy["health"] for enemy in fight.enemies[:2]] == pytest.approx([30, 49])


def test_a_colossus_sweeps_across_its_line_of_fire():
    places = [(15, 16), (15, 17.2), (15, 14.8), (15, 18.4), (13.8, 16)]
    enemies = [unit("marauder", *place, **JAMMED) for place in places]
    fight = Fight([unit("colossus", 10)], enemies).run([ATTACK])
    assert [lost(enemy) for enemy in fight.enemies] == [38, 38, 38, 0, 0]


def test_a_baneling_bursts_when_killed_and_hurts_only_foes_on_the_ground():
    allies = [unit("marine", 10), unit("marine", 12, 18), unit("medivac", 13.5)]
    enemies = [unit("baneling", 13.5, health=1, **JAMMED), unit("marine", 14.5, **JAMMED)]
    fight = Fight(allies, enemies).run([ATTACK, STOP, STOP])
    assert [lost(each) for each in fight.allies + fight.enemies] == [0, 35, 0, 30, 0]


@pytest.mark.parametrize(("name", "hits_air"), [("marine", 1), ("marauder", 0), ("zealot", 0)])
def test_only_some_weapons_reach_the_air(name, hits_air):
    fight = Fight([unit(name, 10)], [unit("medivac", 10.5), FAR_CRAWLER], rally=(10.5, 16))
    assert (lost(fight.run([ATTACK], 2).enemies[0]) > 0) == hits_air


def test_two_units_can_kill_each_other():
    fight = Fight([unit("marine", 10, health=1)], [unit("marine", 14, health=1)]).run([ATTACK])
    assert fight.allies[0]["health"] == fight.enemies[0]["health"] == 0


def test_a_wall_of_bodies_holds_on_the_ground_but_not_in_the_air():
    wall = [unit("zealot", 16, 8.5 + i) for i in range(16)]
    fight = Fight(
        [unit("marine", 14), unit("medivac", 14), *wall],
        [unit("spine_crawler", 2, **JAMMED)],
        terrain="strip",
    )
    marine, medivac, *wall = fight.run([EAST, EAST] + [STOP] * 16, 12).allies
    assert marine["x"] < 15.4 and medivac["x"] > 28
    assert all(zealot["x"] == pytest.approx(16, abs=0.01) for zealot in wall)


def test_melee_units_go_round_each_other_until_the_ring_is_full():
    lings = [unit("zergling", 20 + i // 4, 14.5 + i % 4, **JAMMED) for i in range(16)]
    fight = Fight([unit("zealot", 9)], lings).run([STOP], 30)
    gaps = [distance(ling, fight.allies[0]) - 0.875 for ling in fight.enemies]
    assert 5 <= sum(gap <= 0.1 for gap in gaps) <= 8 and min(gaps) > -0.1
    assert min(distance(a, b) for a in fight.enemies for b in fight.enemies if a is not b) > 0.55


def test_the_enemy_marches_past_what_it_does_not_notice_and_stops_at_the_rally():
    fight = Fight([unit("marine", 16, 25)], [unit("marine", 23)]).run([STOP], 20)
    assert distance(fight.enemies[0], {"x": 9, "y": 16}) < 0.03 and lost(fight.allies[0]) == 0


def test_the_enemy_turns_on_an_attacker_beyond_its_scan_range():
    for action, turns in ((STOP, False), (ATTACK, True)):
        fight = Fight([unit("stalker", 2.3)], [unit("zealot", 9)]).run([action], 2)
        assert (fight.enemies[0]["x"] < 8) == turns


def test_the_enemy_prefers_healers_and_then_the_nearest():
    marines = [unit("marine", 10), unit("marine", 11, 17)]
    fight = Fight(marines, [unit("marine", 14)]).run([STOP] * 2)
    assert [lost(ally) for ally in fight.allies] == [0, 6]
    fight = Fight([*marines, unit("medivac", 9)], [unit("marine", 14)]).run([STOP] * 3)
    assert [lost(ally) for ally in fight.allies] == [0, 0, 5]


def test_the_enemy_keeps_its_target_until_that_slips_out_of_reach():
    allies = [unit("stalker", 11), unit("stalker", 16, 21.5)]
    fight = Fight(allies, [unit("marine", 16)]).run([STOP, SOUTH], 2).run([STOP, STOP], 3)
    assert lost(fight.allies[0]) == 18 and lost(fight.allies[1]) == 0  # though it came nearer
    before = lost(fight.run([WEST, STOP]).allies[0])
    fight.run([STOP, STOP], 4)
    assert lost(fight.allies[0]) == before and lost(fight.allies[1]) >= 12


def test_a_cliff_stops_all_but_the_colossus():
    allies = [unit("colossus", 12, 15), unit("marine", 18, 15)]
    fight = Fight(allies, [unit("spine_crawler", 30, 12, **JAMMED)], terrain="plateau")
    colossus, marine = fight.run([SOUTH, SOUTH], 5).allies
    assert colossus["y"] < 10 and marine["y"] >= 13


def test_melee_takes_the_ramp_to_high_ground():
    fight = Fight([unit("marine", 16, 13.4)], [unit("zergling", 16, 12.6)], terrain="plateau")
    assert lost(fight.run([STOP], 6).allies[0]) == 0


def test_zerglings_reach_the_plateau_and_cross_the_corridor():
    env = battle("2c_vs_64zg")
    _, info = env.reset(seed=0)
    while not info["done"][0]:
        info = env.step([[STOP, STOP]])[4]
    assert info["env"]["dead_allies"][0] == 2
    lings = [unit("zergling", 24 + i % 4, 24 + i // 4) for i in range(24)]
    fight = Fight([unit("zealot", 13, 1.5)], lings, rally=(4.5, 4.5), terrain="corridor")
    assert all(ling["y"] < 10 for ling in fight.run([STOP], 30).enemies)  # the gap is at y = 13


@pytest.mark.parametrize("name", MAP_NAMES)
def test_units_start_apart_and_stay_on_the_ground(name):
    env = marlcore.make("battle", 6, map_name=name)
    env.reset(seed=1)
    for scene in env.call("get_scene"):
        units = [
            u
            for u in scene["allies"] + scene["enemies"]
            if u["type"] not in ("medivac", "colossus")
        ]
        places = np.array([complex(u["x"], u["y"]) for u in units])
        radii = np.array([UNITS[u["type"]]["radius"] for u in units])
        assert (np.abs(places - places[:, None]) < radii + radii[:, None] - 1e-4).sum() == len(
            units
        )
    ground = load_terrain(env.get_attr("_scenario")[0].terrain.name)
    for step in range(60):
        obs, reward, *_ = env.step(
            env.scripted_actions() if step % 20 < 8 else env.sample_actions()
        )
        assert np.isfinite(obs).all() and np.isfinite(reward).all()
        for scene in env.call("get_scene") if step % 10 == 9 else []:
            walkers = [u for u in scene["allies"] + scene["enemies"] if u["type"] != "medivac"]
            assert all(ground.is_walkable(u["x"], u["y"]) for u in walkers)


@pytest.mark.parametrize("terrain", ["flat", "pentagon"])
def test_the_largest_armies_on_one_spot(terrain):
    army = dict.fromkeys(UNITS, 25) | {"marine": 31}
    point = {"ally_start": (12, 12), "enemy_start": (12, 12)}
    env = battle(lineup={"allies": army, "enemies": army, **point}, terrain=terrain, illegal="pass")
    env.reset(seed=0)
    scene = scene_of(env)
    for each in scene["allies"] + scene["enemies"]:
        each.update(x=12, y=12)
    env.reset(options={"scene": scene})
    for actions in np.random.default_rng(0).integers(env.single_action_space.n, size=(8, 1, 256)):
        obs, reward, _, _, info = env.step(actions)
        assert all(np.isfinite(array).all() for array in (obs, reward, info["state"]))


def test_stacked_bodies_come_apart():
    fight = Fight([unit("marine", 10)] * 9, [FAR_CRAWLER]).run([STOP] * 9, 6)
    assert min(distance(a, b) for a in fight.allies for b in fight.allies if a is not b) > 0.7


def trace(env, steps=60):
    frames = []
    for step in range(steps):
        obs, reward, _, _, info = env.step(env.scripted_actions())
        if step % 6 == 5:
            frames.append([a.tobytes() for a in (obs, reward, info["state"], info["action_mask"])])
    return frames


@pytest.mark.parametrize(
    "name", ["2s3z", "MMM2", "27m_vs_30m", "corridor", "2c_vs_64zg", "10gen_zerg", "3m"]
)
@pytest.mark.parametrize("switch", ["MARLCORE_PORTABLE", "MARLCORE_NO_AVX512"])
def test_threads_instruction_sets_and_snapshots_change_nothing(name, switch, monkeypatch):
    env = marlcore.make("battle", 6, map_name=name, num_threads=1)
    monkeypatch.setenv(switch, "1")
    other = marlcore.make("battle", 6, map_name=name, num_threads=3)
    allowed = ["portable"] if switch == "MARLCORE_PORTABLE" else ["portable", "avx2"]
    assert other.get_attr("instruction_set")[0] in allowed
    env.reset(seed=3), other.reset(seed=3)
    assert trace(env, 18) == trace(other, 18)
    snapshot, future = env.snapshot(), trace(env)
    assert trace(other) == future
    other.restore(snapshot)
    assert trace(other) == future


def test_an_env_of_27m_vs_30m_takes_under_16_kb():
    defaults = {name: setting.default for name, setting in Battle.settings.items()}
    game, _ = new_game(Battle, 1, None, defaults | {"map_name": "27m_vs_30m"})
    assert sum(array.nbytes for array in game.memory.values()) < 16_000


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [
        ("2s3z", 0.5, 1),
        ("1c3s5z", 0.5, 1),
        ("5m_vs_6m", 0, 0.05),
        ("3s_vs_5z", 0, 0.05),
        ("corridor", 0, 0.05),
    ],
)
def test_the_heuristic_wins_where_smacs_does(name, least, most):
    env = battle(name, 200, heuristic_ai=True)
    env.reset(seed=0)
    finished = np.zeros(200, bool)
    while not finished.all():
        info = env.step(env.scripted_actions())[4]
        finished |= info["done"]
    assert least <= info["env"]["battle_won"].mean() <= most


@pytest.mark.parametrize("name", ["MMM2", "2c_vs_64zg"])
@pytest.mark.parametrize(
    "settings",
    [
        {"step_mul": 1024, "max_episode_steps": 2**31 - 2},
        {"move_amount": 32, "obs_pathing_grid": True, "obs_terrain_height": True},
        {"move_amount": 0.1, "step_mul": 1, "max_episode_steps": 1},
        {"reward_win": 1e9, "reward_death_value": 1e9, "reward_scale": False},
        {"use_unit_ranges": True, "min_attack_range": 64},
    ],
)
def test_settings_at_their_limits(name, settings):
    env = marlcore.make("battle", 2, map_name=name, num_threads=1, **settings)
    env.reset(seed=0)
    for _ in range(8):
        obs, reward, _, _, info = env.step(env.sample_actions())
        assert all(np.isfinite(array).all() for array in (obs, reward, info["state"]))
        assert np.abs(obs).max() <= 1
