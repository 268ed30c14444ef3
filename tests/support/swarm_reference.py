"""The rules of `swarm` for one env, in plain double-precision Python."""

import math
from dataclasses import dataclass

import numpy as np

FLYING, SHOT, OUT_OF_BOUNDS, HIT_TARGET = range(4)


class Model:
    def __init__(self, mass, level_drag, vertical_drag, side, least, most):
        weight = 9.81 * mass
        self.mass, self.drag = mass, np.array([level_drag, level_drag, vertical_drag])
        self.side, self.up, self.down = side * weight, (most - 1) * weight, (1 - least) * weight
        self.top_speed = math.sqrt(self.side / level_drag)
        self.top_climb = math.sqrt(self.up / vertical_drag)
        self.top_dive = math.sqrt(self.down / vertical_drag)

    def acceleration(self, actions):
        """For actions `[drone, 3]`: the function from velocities to accelerations."""
        throttle, azimuth, elevation = np.asarray(actions, float).T
        heading, pitch = 2 * np.pi * azimuth, np.pi * (elevation - 0.5)
        level = throttle * np.cos(pitch) * self.side
        lift = throttle * np.sin(pitch) * np.where(pitch > 0, self.up, self.down)
        force = np.column_stack([level * np.cos(heading), level * np.sin(heading), lift])
        return lambda v: (force - self.drag * np.sqrt((v * v).sum(1))[:, None] * v) / self.mass

    def fly(self, positions, velocities, actions, substeps=8):
        rate, h = self.acceleration(actions), 1 / substeps
        for _ in range(substeps):
            k1 = rate(velocities)
            k2 = rate(velocities + h / 2 * k1)
            k3 = rate(velocities + h / 2 * k2)
            k4 = rate(velocities + h * k3)
            positions = positions + h * velocities + h * h / 6 * (k1 + k2 + k3)
            velocities = velocities + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return positions, velocities

    def observe(self, position, velocity):
        return [
            math.hypot(*position[:2]) / 5000,
            bearing(*position[:2]),
            position[2] / 600,
            math.hypot(*velocity[:2]) / self.top_speed,
            bearing(*velocity[:2]),
            (velocity[2] + self.top_dive) / (self.top_climb + self.top_dive),
        ]

    def steer(self, position, point, margin):
        dx, dy = point[0] - position[0], point[1] - position[1]
        slope = (position[2] - point[2] - margin) / math.hypot(dx, dy)
        return [1, bearing(dx, dy), 0.5 - math.atan(slope * self.side / self.down) / math.pi]


BLUE = Model(50, 0.2, 0.7, 1, 0.6, 1.4)
RED = Model(40, 0.3, 0.8, 0.6, 0.5, 1.8)
ORIGIN = (0, 0, 0)


def bearing(x, y):
    return math.atan2(y, x) / math.tau % 1


def fires_on(position, velocity, target):
    line = target - position
    distance, speed = math.hypot(*line), math.hypot(*velocity)
    if not (0 < distance < 250 and speed):
        return False
    return math.acos(np.clip(line @ velocity / distance / speed, -1, 1)) < math.pi / 4


def interception(blue, red):
    """Blue's travel time and the point that it aims at; None if it cannot arrive in time."""
    radius = math.hypot(*red[:2])

    def consider(share):
        scale = (100 + share * (radius - 100)) / radius
        point = (red[0] * scale, red[1] * scale, red[2] * share)
        seconds = max(math.dist(blue[:2], point[:2]) - 250, 0) / BLUE.top_speed
        return (1 - share) * (radius - 100) / RED.top_speed - seconds, seconds, point

    if consider(0)[0] < 1:
        return None
    low, high = 0, 1
    while True:
        middle = (low + high) / 2
        lead, seconds, point = consider(middle)
        if 0 <= lead < 1:
            return seconds, point
        low, high = (low, middle) if lead < 0 else (middle, high)


@dataclass
class Outcome:
    blue_reward: float
    red_reward: float
    blue_ends: bool
    red_ends: bool
    wiped_out: bool


@dataclass
class World:
    positions: np.ndarray
    velocities: np.ndarray
    fates: np.ndarray
    time_to_live: np.ndarray
    counters: np.ndarray

    @classmethod
    def all_of(cls, env):
        """A copy of each env of a batch."""
        columns = [np.array(env.get_attr(name), float) for name in cls.__annotations__]
        return [cls(*rows) for rows in zip(*columns, strict=True)]

    @property
    def blues(self):
        return len(self.counters)

    def living(self):
        drones = np.flatnonzero(self.fates == FLYING).tolist()
        return [i for i in drones if i < self.blues], [i for i in drones if i >= self.blues]

    def observe(self):
        rows = enumerate(zip(self.positions, self.velocities, strict=True))
        return np.array([(BLUE if i < self.blues else RED).observe(*row) for i, row in rows])

    def scripted_actions(self):
        at, (blues, reds) = self.positions.tolist(), self.living()
        actions = np.zeros_like(self.positions)
        plans = {
            blue: {red: plan for red in reds if (plan := interception(at[blue], at[red]))}
            for blue in blues
        }
        quarry = {}
        for red in reds:
            actions[red] = RED.steer(at[red], ORIGIN, 50)
            idleness = {
                blue: min((plan[other][0] for other in plan if other > red), default=math.inf)
                for blue, plan in plans.items()
                if red in plan and blue not in quarry
            }
            if idleness:
                quarry[max(idleness, key=idleness.get)] = red
        for blue, plan in plans.items():
            soonest = min(plan.values(), key=lambda entry: entry[0], default=(0, ORIGIN))
            _, point = plan[quarry[blue]] if blue in quarry else soonest
            actions[blue] = BLUE.steer(at[blue], point, 0)
        return actions

    def step(self, actions):
        at, (blues, reds) = self.positions, self.living()
        at[self.fates == SHOT, 2] = 0
        for model, team in ((BLUE, blues), (RED, reds)):
            at[team], self.velocities[team] = model.fly(
                at[team], self.velocities[team], actions[team]
            )
        clocks = np.array(reds, int) - self.blues
        self.time_to_live[clocks] -= 1
        timeout = (self.time_to_live[clocks] < 0).any()
        strays = sum(math.dist(actions[i], RED.steer(at[i], ORIGIN, 50)) > 0.1 for i in reds)
        out = [i for i in blues + reds if not 0 < at[i, 2] < 600 or math.hypot(*at[i, :2]) >= 5000]
        hits = [i for i in reds if math.hypot(*at[i]) < 100]
        self.fates[out] = OUT_OF_BOUNDS
        self.fates[hits] = HIT_TARGET
        blue_out, red_out = any(i in blues for i in out), any(i in reds for i in out)

        firing = np.zeros(self.counters.shape, bool)
        blues, reds = self.living()
        for blue in blues:
            for red in reds:
                firing[blue, red - self.blues] = fires_on(at[blue], self.velocities[blue], at[red])
        self.counters = (self.counters + 1) * firing
        kills = np.flatnonzero((self.counters >= 2).any(0))
        self.fates[self.blues + kills] = SHOT

        blues_left, reds_left = map(len, self.living())
        score = -10 * len(hits) + 10 * len(kills) + 0.04 * strays
        cases = [
            (not reds_left and not hits, 10),
            (not blues_left, -10),
            (blue_out, -0.8),
            (timeout, -0.7),
            (True, score - 0.01),
        ]
        red_reward = -score - 0.01
        if reds_left and not blues_left:
            red_reward += 10 * reds_left
        elif reds_left:
            red_reward -= 0.8 * red_out + 0.7 * reds_left * timeout
        wiped_out = not (blues_left and reds_left)
        return Outcome(
            next(reward for applies, reward in cases if applies),
            red_reward,
            wiped_out or blue_out or timeout,
            wiped_out or red_out or timeout,
            wiped_out,
        )
