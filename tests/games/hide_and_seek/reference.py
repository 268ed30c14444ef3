"""The rules of `hide_and_seek` in plain NumPy, on scenes. Points are complex numbers.

Rectangles are lists of edges here, where the game works in each one's own axes.
"""

from functools import lru_cache

import numpy as np

SIDES = {"cube": (0.5, 0.5), "long_x": (1.65, 0.15), "long_y": (0.15, 1.65)}
RADIUS, REACH = 0.15, 0.25
OUTER = [
    [0.05, 0.05, 5.95, 0.15],
    [0.05, 5.85, 5.95, 5.95],
    [0.05, 0.05, 0.15, 5.95],
    [5.85, 0.05, 5.95, 5.95],
]


def centre(body):
    return complex(body["x"], body["y"])


def corners(thing):
    """Anticlockwise, of a box, a ramp or a wall."""
    if isinstance(thing, list):
        left, bottom, right, top = thing
        return np.array([left, right, right, left]) + 1j * np.array([bottom, bottom, top, top])
    width, height = SIDES[thing.get("shape", "cube")]
    own = corners([-width / 2, -height / 2, width / 2, height / 2])
    return centre(thing) + own * np.exp(1j * thing["yaw"])


def edges(thing):
    """Their starts, and the vectors along them."""
    return _edges(tuple(thing if isinstance(thing, list) else thing.items()))


@lru_cache(256)
def _edges(frozen):
    starts = corners(dict(frozen) if isinstance(frozen[0], tuple) else list(frozen))
    return starts, starts[[1, 2, 3, 0]] - starts


def cross(a, b):
    return (np.conj(a) * b).imag


def contains(thing, point):
    starts, sides = edges(thing)
    return bool((cross(sides, point - starts) >= 0).all())


def distance_to(thing, point):
    starts, sides = edges(thing)
    nearest = starts + sides * ((point - starts) / sides).real.clip(0, 1)
    return 0.0 if contains(thing, point) else np.abs(point - nearest).min()


def cast(origin, directions, rectangles, discs):
    """The distance along each unit direction to the first edge or disc, or infinity."""
    rays, found = np.reshape(directions, (-1, 1)), [np.full((np.size(directions), 1), np.inf)]
    with np.errstate(all="ignore"):
        if rectangles:
            starts, sides = np.hstack([edges(rectangle) for rectangle in rectangles])
            along = cross(starts - origin, sides) / cross(rays, sides)
            across = cross(starts - origin, rays) / cross(rays, sides)
            found.append(np.where((along > 0) & (across >= 0) & (across <= 1), along, np.inf))
        for disc in discs:
            offset = (centre(disc) - origin) / rays
            along = offset.real - np.sqrt(RADIUS**2 - offset.imag**2)
            found.append(np.where(along > 0, along, np.inf))
    return np.hstack(found).min(1)


def agents_of(scene):
    return scene["hiders"] + scene["seekers"]


def sees(scene, agent, target, overlook=np.inf):
    eye, aim = centre(agent), centre(target)
    if abs(np.angle((aim - eye) / np.exp(1j * (agent["yaw"] - np.pi / 2)))) > 3 * np.pi / 8:
        return False
    ramps = [ramp for ramp in scene["ramps"] if not (contains(ramp, eye) or contains(ramp, aim))]
    rectangles = [r for r in scene["walls"] + scene["boxes"] + ramps if r is not target]
    discs = [a for a in agents_of(scene) if not (a["raised"] or a is agent or a is target)]
    if agent["raised"] and target.get("raised"):
        return True
    low, high = (aim, eye) if agent["raised"] else (eye, aim)
    span = abs(high - low) - (overlook if agent["raised"] or target.get("raised") else 0)
    if span > 0 and any(abs(centre(disc) - low) < RADIUS for disc in discs):
        return False  # someone stands on the middle of this ramp
    return cast(low, (high - low) / abs(high - low), rectangles, discs)[0] > span


def lidar(scene, agent, rays):
    eye = centre(agent)
    low = [r for r in scene["walls"] + scene["boxes"] + scene["ramps"] if not contains(r, eye)]
    rectangles = OUTER * scene["outer_walls"] + low * (not agent["raised"])
    discs = [a for a in agents_of(scene) if a is not agent and not (a["raised"] or agent["raised"])]
    depths = cast(eye, np.exp(2j * np.pi * np.arange(rays) / rays), rectangles, discs)
    return np.where(np.isinf(depths), 6, depths)


def rewards(scene, reward_type, scenario):
    sight = np.array([[sees(scene, s, h) for h in scene["hiders"]] for s in scene["seekers"]])
    teams = [np.where(sight.any(0), -1.0, 1.0), np.where(sight.any(1), 1.0, -1.0)]
    if reward_type == "joint_mean":
        teams = [np.full_like(team, team.mean()) for team in teams]
    elif reward_type == "joint_zero_sum":
        teams = [np.full_like(teams[0], teams[0].min()), np.full_like(teams[1], teams[1].max())]
    low, high = (0.1, 5.9) if scenario == "quadrant" else (-6, 12)

    def is_out(body):
        return not (low <= body["x"] <= high and low <= body["y"] <= high)

    spoilt = scenario == "quadrant" and any(map(is_out, scene["boxes"] + scene["ramps"]))
    return np.where([spoilt or is_out(a) for a in agents_of(scene)], -10, np.concatenate(teams))


def in_reach(scene, agent, thing, needs_sight=True):
    near = distance_to(thing, centre(agent)) <= REACH and not agent["raised"]
    return near and (not needs_sight or sees(scene, agent, thing))


def lock_after(rule, locked, owner, ones, zeros):
    """Whether it is locked, and who may own it, once these sets of agents sent 1 and 0."""
    if rule == "any_lock":
        locks, unlocks = bool(ones), bool(zeros) and not ones
    elif rule == "all_lock":
        locks, unlocks = bool(ones) and not zeros, bool(zeros)
    elif rule == "any_lock_specific":
        locks, unlocks = bool(ones), owner in zeros
    else:
        unlocks = any(name.split("_")[0] == owner.split("_")[0] for name in zeros)
        locks = bool(ones) and not unlocks
    if locks and (unlocks or not locked):
        return True, ones
    return locked and not unlocks, {owner}
