"""`connect_f1tenth`: two-car simulators as a batch."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Box

import marlcore
from marlcore.games.racing.maps import read_map_file
from marlcore.validation import unknown_name
from marlcore.wrappers.f1tenth import client
from marlcore.wrappers.f1tenth.client import DEFAULT_POSES, Simulator
from marlcore.wrappers.f1tenth.links import Link, link_to

MOST_WORKERS = 16
_LARGEST = float(np.finfo(np.float32).max)


def connect_f1tenth(
    addresses: str | Sequence[str],
    map: str | os.PathLike[str] | None = None,
    *,
    params: Mapping[str, float] | None = None,
    poses: Any = DEFAULT_POSES,
    timeout: float | None = 10.0,
    bind: bool = False,
    insecure: bool = False,
    **options: Any,
) -> marlcore.VectorEnv:
    """One env of two cars for each simulator, with `F1TenthVecEnv`'s rows, actions and rewards.

    Args:
        addresses: One for each simulator. They are first used by `reset`.
        map: A ROS map's YAML file, sent to each; None if they have a map already.
        params: Any of mu, h_cg, l_r, cs_f, cs_r, I_z and mass; None leaves the simulators' own.
        poses: `[x, y, yaw]` for each car, unless a reset's options have "poses"; None leaves them
            to the simulators.
        timeout: Seconds to wait for each reply before the env fails.
        bind: Bind the addresses, for simulators that connect, as the 2020 `sim_server` does.
        insecure: Allow binding beyond loopback, where anyone could pose as a simulator.
        **options: Keywords of `marlcore.vectorize`, such as `max_episode_steps` or `on_error`. By
            default each simulator, up to 16, has a worker process, so they step at the same time.
    """
    new_link = partial(link_to, timeout=timeout, bind=bind, insecure=insecure)
    given = [addresses] if isinstance(addresses, str) else addresses
    endpoints = [new_link(one).address for one in given]
    if not endpoints or len(set(endpoints)) != len(endpoints):
        raise ValueError(
            f"addresses must name at least one simulator, and each only once, not {endpoints}"
        )
    if bind and (unknown := [one for one in endpoints if one.endswith((":0", ":*", "/*"))]):
        raise ValueError(f"no simulator could know where {unknown[0]} is bound: name a port")
    if map is not None:
        file = read_map_file(map)
        file.find_image()
        map = file.path.absolute()
    race = partial(
        RemoteRace,
        map_path=map,
        parameters=None if params is None else client.checked_parameters(params),
        poses=None if poses is None else client.checked_poses(poses),
        new_link=new_link,
    )
    options.setdefault("num_workers", min(len(endpoints), MOST_WORKERS))
    return marlcore.vectorize([partial(race, one) for one in endpoints], **options)


class RemoteRace:
    """One simulator, with PettingZoo's parallel interface."""

    noop_action = np.zeros(2, np.float32)

    def __init__(
        self,
        address: str,
        map_path: os.PathLike[str] | None,
        parameters: Mapping[str, float] | None,
        poses: np.ndarray | None,
        new_link: Callable[[str], Link],
    ) -> None:
        self.possible_agents = ["car_0", "car_1"]
        self.agents: list[str] = []
        self._simulator = Simulator(new_link(address))
        self._map_path, self._parameters, self._poses = map_path, parameters, poses
        self._is_prepared = False
        self._spaces = client.observation_space(), client.action_space()

    def observation_space(self, agent: str) -> Box:
        return self._spaces[0]

    def action_space(self, agent: str) -> Box:
        return self._spaces[1]

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> tuple:
        poses = self._poses
        for name, value in (options or {}).items():
            if name != "poses":
                raise ValueError(unknown_name("reset option", name, ["poses"]))
            poses = None if value is None else client.checked_poses(value)
        if not self._is_prepared:
            if self._map_path is not None:
                self._simulator.send_map(client.map_request(self._map_path))
            if self._parameters is not None:
                self._simulator.send_parameters(self._parameters)
            self._is_prepared = True
        reading = self._simulator.reset(poses)
        self.agents = list(self.possible_agents)
        return self._by_car(reading.rows()), self._by_car(reading.infos())

    def step(self, actions: Mapping[str, Any]) -> tuple:
        commands = np.array([actions[car] for car in self.possible_agents], np.float64)
        steers, speeds = commands.clip(-_LARGEST, _LARGEST).T
        self._simulator.send_step(steers, speeds)
        reading = self._simulator.receive_step()
        done = bool(reading.collisions.any())
        if done:
            self.agents = []
        outcome = reading.rows(), reading.rewards(steers), [done] * 2, [False] * 2, reading.infos()
        return tuple(self._by_car(values) for values in outcome)

    def close(self) -> None:
        self._simulator.close()

    def _by_car(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, values, strict=True))
