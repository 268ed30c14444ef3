"""`F1TenthVecEnv`: the two cars of one simulator as a Stable-Baselines3 VecEnv."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box

from marlcore.validation import require_count, unknown_name
from marlcore.wrappers.f1tenth import client
from marlcore.wrappers.f1tenth.client import CARS, DEFAULT_POSES, Simulator
from marlcore.wrappers.f1tenth.links import link_to
from marlcore.wrappers.f1tenth.messages import PARAMETER_NAMES

_LAST_POSES: Any = object()


class F1TenthVecEnv:
    """A client of F1TENTH's 2020 two-car simulator, in which each car is one env.

    An observation row has 2,172 values: the car's own scan, the other's, then (own, other) pairs
    of x, y, heading, forward speed, sideways speed and yaw rate. A car earns its speed less 0.1
    per radian of steering commanded, or -10 if it collides. Any collision ends it for both.

    Args:
        address: Where the simulator is bound, or with `bind`, where it connects to.
        legacy: Behave as the 2020 client did: action row 0 is both speeds and row 1 both steering
            angles, car 0 also loses 10 when car 1 collides, and nothing resets by itself.
            Otherwise each car has a row `[steer, speed]`, and a collision starts the next episode.
        timeout: Seconds to wait for each reply before `TimeoutError`; None waits for ever.
        bind: Bind the address at once, for a simulator that connects, as the 2020 `sim_server`
            does. Port 0 picks a free one, which the attribute `address` then holds.
        insecure: Allow binding beyond loopback, where anyone could pose as the simulator.
    """

    num_envs = CARS
    render_mode = None

    def __init__(
        self,
        address: str = "tcp://localhost:6666",
        *,
        legacy: bool = False,
        timeout: float | None = 10.0,
        bind: bool = False,
        insecure: bool = False,
    ) -> None:
        link = link_to(address, timeout, bind=bind, insecure=insecure)
        if bind:
            link.open()
        self.address = link.address
        self.legacy = legacy
        dtype = np.float64 if legacy else np.float32
        self.observation_space = client.observation_space(dtype, legacy=legacy)
        self.action_space = Box(-1, 1, (CARS,)) if legacy else client.action_space()
        self._open: Simulator | None = Simulator(link)
        self.metadata: dict[str, Any] = {"render_modes": []}
        self.reset_infos: list[dict[str, Any]] = [{} for _ in range(CARS)]
        self._attributes: list[dict[str, Any]] = [{} for _ in range(CARS)]  # from `set_attr`
        self._next_poses: Any = _LAST_POSES  # from `set_options`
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
            poses = self._poses if self._next_poses is _LAST_POSES else self._next_poses
        elif poses is not None:
            poses = client.checked_poses(poses)
        reading = self._simulator.reset(poses)
        if not self.legacy:
            self._poses = poses
        self._next_poses, self.reset_infos = _LAST_POSES, reading.infos()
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
        """Do nothing, because the protocol carries no seed."""
        return [None] * CARS

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        by_car = [self._attributes[car] for car in _cars(indices)]
        return [
            kept[attr_name] if attr_name in kept else getattr(self, attr_name) for kept in by_car
        ]

    def has_attr(self, attr_name: str) -> bool:
        return hasattr(self, attr_name) or all(attr_name in kept for kept in self._attributes)

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        """Set an attribute of this object, for both cars, or keep a new one for the chosen cars."""
        cars = _cars(indices)
        if attr_name in PARAMETER_NAMES or attr_name in PARAMETER_NAMES.values():
            raise AttributeError(f"{attr_name} belongs to the simulator: use update_params()")
        if not hasattr(self, attr_name):
            for car in cars:
                self._attributes[car][attr_name] = value
        elif len(set(cars)) == CARS:
            setattr(self, attr_name, value)
        else:
            raise ValueError(f"both cars share {attr_name}, so it cannot be set for {cars} alone")

    def env_method(
        self, method_name: str, *method_args: Any, indices: Any = None, **method_kwargs: Any
    ) -> list[Any]:
        """Call a method once, as the cars share a simulator, and repeat its result for each."""
        cars = _cars(indices)
        method = getattr(self, method_name)
        return [method(*method_args, **method_kwargs)] * len(cars) if cars else []

    def set_options(self, options: Mapping[str, Any] | Sequence[Any] | None = None) -> None:
        """Give the next reset its "poses". A list has a dict for each car, and they must agree."""
        each = [options or {}] if isinstance(options, Mapping | None) else options
        for name in (name for one in each for name in one if name != "poses"):
            raise ValueError(unknown_name("reset option", name, ["poses"]))
        given = [one["poses"] for one in each if "poses" in one]
        poses = [None if one is None else client.checked_poses(one) for one in given]
        if not all(np.array_equal(np.asarray(one), np.asarray(poses[0])) for one in poses):
            raise ValueError("both cars are reset together, so their options must have equal poses")
        self._next_poses = poses[0] if poses else _LAST_POSES

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False] * len(_cars(indices))

    def get_images(self) -> list[None]:
        return [None] * CARS

    def render(self, mode: str | None = None) -> None:
        warnings.warn("nothing is drawn: the F1TENTH protocol carries no picture", stacklevel=2)

    @property
    def unwrapped(self) -> Self:
        return self

    def getattr_depth_check(self, name: str, already_found: bool) -> str | None:
        """This class's name if a wrapper hides its attribute. SB3's wrappers ask on look-up."""
        is_hidden = already_found and hasattr(self, name)
        return f"{type(self).__module__}.{type(self).__name__}" if is_hidden else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _simulator(self) -> Simulator:
        if self._open is None:
            raise RuntimeError("this F1TenthVecEnv is closed")
        return self._open


def _cars(indices: Any) -> list[int]:
    """The cars that SB3's `indices` choose: all for None, or one, or several."""
    chosen = range(CARS) if indices is None else indices if np.iterable(indices) else [indices]
    return [require_count("a car's index", car, -CARS, CARS - 1) % CARS for car in chosen]
