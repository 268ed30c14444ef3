"""Entity dataclasses in lists of a fixed length, with methods, an enum and a config object."""

# ruff: noqa: ANN001, ANN201

import math
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from gymnasium.spaces import Box

from marlcore.games import JitGame, Spec


class Status(Enum):
    WAITING = auto()
    CARRIED = auto()
    DELIVERED = auto()


@dataclass(frozen=True)
class Config:
    size: float = 10.0
    reach: float = 1.5
    depot: tuple = (5.0, 5.0)


@dataclass
class Parcel:
    x: float = 0.0
    y: float = 0.0
    status: Status = Status.WAITING


@dataclass
class Courier:
    x: float = 0.0
    y: float = 0.0
    load: Parcel | None = None  # one of the game's parcels, not a copy

    def move(self, dx, dy, size):
        self.x = np.clip(self.x + dx, 0.0, size)
        self.y = np.clip(self.y + dy, 0.0, size)

    def distance(self, x, y):
        return math.hypot(self.x - x, self.y - y)


class Couriers(JitGame):
    def setup(self, couriers=3, parcels=5, cfg=Config()):
        self.cfg = cfg
        self.names = [f"courier_{i}" for i in range(couriers)]
        self.couriers = [Courier() for _ in range(couriers)]
        self.parcels = [Parcel() for _ in range(parcels)]
        seen = Box(-cfg.size, cfg.size, (5,))
        return Spec(self.names, seen, Box(-1, 1, (2,)), max_episode_steps=100)

    def reset(self):
        size = self.cfg.size
        self.couriers = [Courier(*self.cfg.depot) for _ in self.couriers]
        for parcel in self.parcels:
            parcel.x, parcel.y = self.rng.uniform(0, size), self.rng.uniform(0, size)
            parcel.status = Status.WAITING

    def nearest(self, courier):
        waiting = [p for p in self.parcels if p.status is Status.WAITING]
        return min(waiting, key=lambda p: courier.distance(p.x, p.y)) if waiting else None

    def step(self, actions, outcome):
        for i, courier in enumerate(self.couriers):
            courier.move(actions[i, 0], actions[i, 1], self.cfg.size)
            if courier.load is None:
                parcel = self.nearest(courier)
                if parcel is not None and courier.distance(parcel.x, parcel.y) < self.cfg.reach:
                    parcel.status, courier.load = Status.CARRIED, parcel
            elif courier.distance(*self.cfg.depot) < self.cfg.reach:
                courier.load.status = Status.DELIVERED
                courier.load = None
                outcome.reward[i] += 1.0
        return all(p.status is Status.DELIVERED for p in self.parcels)

    def observe(self, frame):
        for i, courier in enumerate(self.couriers):
            parcel = self.nearest(courier)
            dx, dy = (0, 0) if parcel is None else (parcel.x - courier.x, parcel.y - courier.y)
            frame.obs[i] = [courier.x, courier.y, dx, dy, courier.load is not None]
