"""Sight, lidar, observations, rewards, reach and locks, against plain NumPy on random scenes."""

from collections import Counter

import numpy as np
import pytest

from marlcore._ext.games.hide_and_seek.core import LOCK_RULES, REWARD_TYPES, STATUS_FIELDS
from tests.games.hide_and_seek import reference
from tests.games.hide_and_seek.support import (
    EAST,
    WEST,
    at,
    make,
    mixed,
    orders,
    repeat,
    scene_of,
    start,
)
from tests.support.small_envs import assert_same

BUSY = {"scenario": "random_walls", "hiders": 3, "seekers": 2, "ramps": 4}


def played(env, steps, every):
    """Scenes from partly scripted play, so that things are turned, locked and climbed on."""
    env.reset(seed=3)
    for step in range(1, steps + 1):
        actions = mixed(env, np.arange(env.num_envs)[:, None] % 2 == 0)
        obs, reward, *_ = env.step(actions)
        if step % every == 0:
            for i, scene in enumerate(env.call("get_scene")):
                yield scene, {key: value[i] for key, value in obs.items()}, reward[i]


def others(agents, i):
    return [agents[(i - k - 1) % len(agents)] for k in range(len(agents) - 1)]


def with_climbers(env):
    """Played scenes in which one agent is put on a box, and another on a ramp's lower half."""
    rng = np.random.default_rng(0)
    for scene, _, _ in list(played(env, 60, 20)):
        top, low = rng.permutation(reference.agents_of(scene))[:2]
        top.update(x=scene["boxes"][0]["x"] + 0.03, y=scene["boxes"][0]["y"], raised=True)
        spot = reference.centre(scene["ramps"][0]) - 0.08 * np.exp(1j * scene["ramps"][0]["yaw"])
        low.update(x=spot.real, y=spot.imag, raised=False)
        if not any(
            reference.distance_to(scene["ramps"][0], reference.centre(a)) < 0.14
            for a in reference.agents_of(scene)
            if a is not low
        ):
            obs = env.reset(options={"scene": scene})[0]
            yield scene_of(env), {key: value[0] for key, value in obs.items()}


@pytest.mark.parametrize("settings", [{}, BUSY, BUSY | {"overlook": 0.8, "lidar_rays": 7}], ids=str)
def test_sight_and_lidar(settings):
    met, overlook = Counter(), settings.get("overlook", np.inf)
    with make(8, prep_fraction=0.3, max_episode_steps=80, **settings) as env:
        for scene, obs in with_climbers(env):
            agents = reference.agents_of(scene)
            for i, agent in enumerate(agents):
                targets = {"aa": others(agents, i), "ab": scene["boxes"], "ar": scene["ramps"]}
                for key, things in targets.items():
                    expected = [reference.sees(scene, agent, thing, overlook) for thing in things]
                    mask = obs[f"mask_{key}_obs"][i]
                    assert mask.tolist() == expected + [0] * (len(mask) - len(things))
                    met.update(expected)
                depths = reference.lidar(scene, agent, settings.get("lidar_rays", 30))
                np.testing.assert_allclose(obs["lidar"][i, :, 0], depths, rtol=1e-3, atol=1e-4)
                met["raised"] += agent["raised"]
    assert min(met[True], met[False]) > 100 and met["raised"] > 15


def test_the_portable_lidar_gives_the_same_bits(monkeypatch):
    results = []
    for portable in "01":
        monkeypatch.setenv("MARLCORE_PORTABLE", portable)
        with make(16, **BUSY) as env:
            results.append(
                [env.reset(seed=0), *(env.step(env.sample_actions()) for _ in range(30))]
            )
    assert_same(*results)


def test_every_value_of_an_observation():
    locks = 0
    with make(6, max_episode_steps=100, **BUSY) as env:
        for scene, obs, _ in played(env, 60, 30):
            agents, progress = reference.agents_of(scene), min(1, scene["step"] / 40.00001)
            for i, (name, agent) in enumerate(zip(env.agents, agents, strict=True)):
                x, y, z, *rest = obs["observation_self"][i].tolist()
                own = [agent[key] for key in ("x", "y", "yaw", "vx", "vy", "spin")]
                assert [x, y, *rest[:3], *rest[4:]] == pytest.approx([*own, int(i < 3), progress])
                assert (z == 0.5) == agent["raised"]
                assert_same(obs["agent_qpos_qvel"][i], np.array(others(obs["observation_self"], i)))
                assert obs["mask_ab_obs_spoof"][i].tolist() == [
                    slot < len(scene["boxes"]) for slot in range(9)
                ]
                for key, kind in (("box_obs", "boxes"), ("ramp_obs", "ramps")):
                    expected = np.zeros_like(obs[key][i])
                    for row, thing in zip(expected, scene[kind], strict=False):
                        yaw, owner = thing["yaw"], thing["owner"]
                        row[:5] = thing["x"], thing["y"], 0, np.cos(yaw), np.sin(yaw)
                        row[5:9] = thing["vx"], thing["vy"], 0, thing["spin"]
                        row[9:12] = (
                            (*reference.SIDES[thing["shape"]], 0.5) if "shape" in thing else 0
                        )
                        if thing["locked"]:
                            row[12:], locks = (owner == name, owner[0] == name[0], 1), locks + 1
                    np.testing.assert_allclose(obs[key][i], expected, atol=1e-5)
    assert locks


@pytest.mark.parametrize("scenario", ["quadrant", "random_walls"])
@pytest.mark.parametrize("reward_type", REWARD_TYPES)
def test_rewards(reward_type, scenario):
    settings = {"hiders": 3, "boxes": 2, "outer_walls": 0.5, "prep_fraction": 0.0}
    met = set()
    with make(8, scenario=scenario, reward_type=reward_type, **settings) as env:
        for scene, _, reward in played(env, 40, 8):
            assert reward == pytest.approx(reference.rewards(scene, reward_type, scenario))
            met.update(reward.tolist())
    assert met >= {-1, 1} and (-10 in met or scenario == "random_walls")


@pytest.mark.parametrize(
    ("scenario", "hider_x", "box_x", "expected"),
    [
        ("quadrant", 5.95, 3, [-10, -1]),
        ("quadrant", 4, 5.95, [-10, -10]),
        ("random_walls", 11.9, 20, [1, -1]),
        ("random_walls", 12.1, 3, [-10, -1]),
    ],
)
@pytest.mark.parametrize("prep_fraction", [0.0, 0.5])
def test_the_bounds(scenario, hider_x, box_x, expected, prep_fraction):
    bodies = [at(hider_x, 1)], [at(1, 1, WEST)], [at(box_x, 4)], [], {"outer_walls": False}
    env, _ = start(*bodies, scenario=scenario, prep_fraction=prep_fraction)
    assert repeat(env, 1)[1][0].tolist() == ([0, 0] if prep_fraction else expected)


def huddle(rng, names):
    """A box and a ramp side by side, with agents in and just out of reach of them."""
    things = [
        at(x, 3, rng.uniform(-4, 4), locked=bool(rng.integers(2)), owner=str(rng.choice(names)))
        for x in (2.6, 3.4)
    ]
    agents = []
    while len(agents) < len(names):
        spot = complex(rng.uniform(2, 4), rng.uniform(2.4, 3.6))
        apart = all(abs(spot - reference.centre(agent)) > 0.3 for agent in agents)
        if apart and 0.15 < min(reference.distance_to(thing, spot) for thing in things) < 0.28:
            inward = np.angle(3 + 3j - spot) + np.pi / 2
            agents.append(at(spot.real, spot.imag, inward + rng.normal(), raised=False))
    sides = {"hiders": agents[:3], "seekers": agents[3:]}
    return sides | {"boxes": things[:1], "ramps": things[1:], "walls": []}


@pytest.mark.parametrize("rule", LOCK_RULES)
@pytest.mark.parametrize(("needs_sight", "lock_ramps"), [(True, True), (False, False)])
def test_reach_grabs_and_locks(rule, needs_sight, lock_ramps):
    settings = {"lock_rule": rule, "lock_needs_sight": needs_sight, "lock_ramps": lock_ramps}
    rng, met = np.random.default_rng(0), Counter()
    with make(40, hiders=3, seekers=3, boxes=1, prep_fraction=0.0, **settings) as env:
        scenes = [huddle(rng, env.agents) for _ in range(env.num_envs)]
        for scene in scenes:
            scene["ramps"][0]["locked"] &= lock_ramps
        env.reset(seed=0, options=[{"scene": scene} for scene in scenes])
        actions = env.sample_actions()
        env.step(actions)
        held = np.array(env.get_attr("status"))[..., STATUS_FIELDS.index("holding")]
        for e, (scene, after) in enumerate(zip(scenes, env.call("get_scene"), strict=True)):
            agents, things = reference.agents_of(scene), scene["boxes"] + scene["ramps"]
            for i, agent in enumerate(agents):
                near = [
                    (reference.distance_to(thing, reference.centre(agent)), slot)
                    for slot, thing in enumerate(things, 6)
                    if actions["action_pull"][e, i] and reference.in_reach(scene, agent, thing)
                ]
                assert held[e, i] == min(near, default=(0, -1))[1]
                met["grabs"] += bool(near)
            for thing, now in zip(things, after["boxes"] + after["ramps"], strict=True):
                zeros, ones = votes = set(), set()
                for name, agent, bit in zip(
                    env.agents, agents, actions["action_glueall"][e], strict=True
                ):
                    lockable = lock_ramps or thing is things[0]
                    if lockable and reference.in_reach(scene, agent, thing, needs_sight):
                        votes[bit].add(name)
                before = thing["locked"], thing["owner"]
                locked, owners = reference.lock_after(rule, *before, ones, zeros)
                assert now["locked"] == locked and now["owner"] in owners
                assert not locked or all(now[key] == thing[key] for key in ("x", "y", "yaw"))
                met[thing["locked"], locked] += 1
    assert len(met) == 5 and met["grabs"] > 30


def test_a_new_owner_is_drawn_evenly_from_those_who_ask():
    hiders, seekers = [at(2.55, 3, EAST), at(1, 1)], [at(3.45, 3, WEST)]
    env, _ = start(hiders, seekers, [at(3, 3)], copies=400)
    asking = dict.fromkeys(env.agents, (0, 0, 0, 0, 1))
    mine = env.step(orders(env, **asking))[0]["box_obs"][:, :, 0, 9].sum(0)
    assert mine[1] == 0 and mine.sum() == 400 and 160 < mine[0] < 240
