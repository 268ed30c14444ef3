"""`F1TenthVecEnv`: the two cars of one simulator as an old-style VecEnv."""

from __future__ import annotations

import os
import sys
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box

from marlcore.wrappers.f1tenth import client
from marlcore.wrappers.f1tenth.client import CARS, DEFAULT_POSES, Simulator

_LAST_POSES: Any = object()


class F1TenthVecEnv:
    """A client of F1TENTH's 2020 two-car simulator, in which each car is one env.

    An observation row has 2,172 values: the car's own scan, the other's, then (own, other) pairs
    of x, y, heading, forward speed, sideways speed and yaw rate. A car earns its speed less 0.1
    per radian of steering commanded, or -10 if it collides. Any collision ends it for both.

    Args:
        address: Where the simulator is bound.
        legacy: Behave as the 2020 client did: action row 0 is both speeds and row 1 both steering
            angles, car 0 also loses 10 when car 1 collides, and nothing resets by itself.
            Otherwise each car has a row `[steer, speed]`, and a collision starts the next episode.
        timeout: Seconds to wait for each reply before `TimeoutError`; None waits for ever.
    """

    num_envs = CARS
    render_mode = None

    def __init__(
        self,
        address: str = "tcp://localhost:6666",
        *,
        legacy: bool = False,
        timeout: float | None = 10.0,
    ) -> None:
        self.legacy = legacy
        dtype = np.float64 if legacy else np.float32
        self.observation_space = client.observation_space(dtype, legacy=legacy)
        self.action_space = Box(-1, 1, (CARS,)) if legacy else client.action_space()
        self._open: Simulator | None = Simulator(address, timeout)
        self._poses: np.ndarray | None = np.array(DEFAULT_POSES)
        self._steers = np.zeros(CARS)
        self._map: bytes | None = None  # kept only where it is sent again
        self._map_is_fresh = False
        if trainer := sys.modules.get("stable_baselines3.common.vec_env"):
            trainer.VecEnv.register(type(self))  # the 2020 client went straight into its trainers

    def init_map(
        self,
        map_path: str | os.PathLike[str],
        img_ext: str | None = None,
        rgb: bool = False,
        flip: bool = False,
    ) -> None:
        """Send a ROS map.

        Args:
            map_path: Its YAML file.
            img_ext: Read the YAML's namesake with this suffix, whatever image the YAML names.
            rgb: Accepted for old callers; colour is recognised by itself.
            flip: Turn the image upside down.
        """
        request = client.map_request(map_path, img_ext, flip=flip, legacy=self.legacy)
        self._simulator.send_map(request)
        self._map, self._map_is_fresh = request if self.legacy else None, True

    def update_params(
        self,
        mu: float | None = None,
        h_cg: float | None = None,
        l_r: float | None = None,
        cs_f: float | None = None,
        cs_r: float | None = None,
        I_z: float | None = None,
        mass: float | None = None,
        exe_path: Any = None,
        double_finish: Any = None,
    ) -> None:
        """Set both cars' parameters; one left out takes the racing game's default.

        The simulator then resets, so call `reset` next. The last two arguments are accepted for
        old callers, and do nothing.
        """
        given = dict(mu=mu, h_cg=h_cg, l_r=l_r, cs_f=cs_f, cs_r=cs_r, I_z=I_z, mass=mass)
        parameters = client.checked_parameters({k: v for k, v in given.items() if v is not None})
        if self._map is not None and not self._map_is_fresh:
            self._simulator.send_map(self._map)
        self._map_is_fresh = False
        self._simulator.send_parameters(parameters)

    def reset(self, poses: Any = _LAST_POSES) -> np.ndarray:
        """Start an episode, and return `[2, 2172]`.

        Args:
            poses: `[x, y, yaw]` for each car, or lists under "x", "y" and "theta"; None leaves
                them to the simulator. At first (0, 0, 0) and (2, 0, 0). Unless `legacy`, they are
                kept for later resets, automatic ones too.
        """
        if poses is _LAST_POSES:
            poses = self._poses
        elif poses is not None:
            poses = client.checked_poses(poses)
        reading = self._simulator.reset(poses)
        if not self.legacy:
            self._poses = poses
        return reading.rows(legacy=self.legacy)

    def step_async(self, actions: Any) -> None:
        commands = np.array(actions, np.float64)
        if commands.shape != (CARS, 2) or not np.isfinite(commands).all():
            layout = "[speeds, steering angles]" if self.legacy else "[steer, speed] for each car"
            raise ValueError(f"actions must be finite, of shape (2, 2): {layout}; got {commands}")
        steers, speeds = commands[::-1] if self.legacy else commands.T
        self._simulator.send_step(steers, speeds)
        self._steers = steers

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        """Observations, rewards, dones and infos. An ending's rows are "terminal_observation"."""
        reading = self._simulator.receive_step()
        rows, infos = reading.rows(legacy=self.legacy), reading.infos()
        done = reading.collisions.any()
        if done and not self.legacy:
            for info, row in zip(infos, rows, strict=True):
                info.update({"terminal_observation": row, "TimeLimit.truncated": False})
            rows = self.reset()
        return rows, reading.rewards(self._steers, legacy=self.legacy), np.full(CARS, done), infos

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        self.step_async(actions)
        return self.step_wait()

    def close(self) -> None:
        """Disconnect. The simulator runs on, for its next client."""
        if self._open is not None:
            self._open.close()
        self._open = None

    def seed(self, seed: int | None = None) -> list[None]:
        """Does nothing: the protocol carries no seed."""
        return [None] * CARS

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name)] * (CARS if indices is None else np.size(indices))

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False] * (CARS if indices is None else np.size(indices))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _simulator(self) -> Simulator:
        if self._open is None:
            raise RuntimeError("this F1TenthVecEnv is closed")
        return self._open
