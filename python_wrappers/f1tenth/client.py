"""One two-car simulator, seen from the client: requests out, checked arrays back."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from gymnasium.spaces import Box

from marlcore._ext.games.racing.core import BEAMS
from marlcore.compiled.bounds import require_numbers
from marlcore.games.racing.maps import MAX_COORDINATE, Map, read_map_file
from marlcore.games.racing.vehicle import VEHICLE
from marlcore.validation import unknown_name
from marlcore.wrappers.f1tenth import messages
from marlcore.wrappers.f1tenth.links import Link
from marlcore.wrappers.f1tenth.messages import MOTION_FIELDS, Exchange, SimRequest, SimResponse

CARS = 2
ROW = CARS * (BEAMS + len(MOTION_FIELDS))
DEFAULT_POSES = ((0.0, 0.0, 0.0), (2.0, 0.0, 0.0))
FREE_THRESHOLD = 0.6
CRASH_REWARD = -10.0
STEERING_COST = 0.1  # per radian commanded
_THETA = MOTION_FIELDS.index("theta")


def observation_space(dtype: Any = np.float32, *, legacy: bool = False) -> Box:
    """The space of one row. Ranges are unbounded, because the 2020 server has no range cap."""
    low, high = np.full(ROW, -np.inf, dtype), np.full(ROW, np.inf, dtype)
    if not legacy:
        headings = slice(CARS * (BEAMS + _THETA), CARS * (BEAMS + _THETA + 1))
        low[: CARS * BEAMS], low[headings], high[headings] = 0, -np.pi, np.pi
    return Box(low, high, dtype=dtype)


def action_space() -> Box:
    """The space of one car's [steer, speed]."""
    low, high = ([VEHICLE[f"{name}_{end}"].default for name in "sv"] for end in ("min", "max"))
    return Box(np.array(low, np.float32), np.array(high, np.float32))


@dataclass(frozen=True)
class Reading:
    """Both cars after a step."""

    scans: np.ndarray  # [car, beam]
    motion: np.ndarray  # [car, MOTION_FIELDS]
    collisions: np.ndarray  # bool [car]
    collision_angles: np.ndarray  # [car]

    def rows(self, *, legacy: bool = False) -> np.ndarray:
        """Observations `[car, ROW]`: own scan, other scan, then (own, other) pairs of motion."""
        scans, motion = self.scans, self.motion.copy()
        theta = motion[:, _THETA]
        if legacy:
            theta[np.abs(theta) >= np.pi] -= 2 * np.pi
        else:
            theta -= 2 * np.pi * np.floor(theta / (2 * np.pi) + 0.5)
            theta.clip(-np.pi, np.pi, out=theta)
            scans = scans.clip(0)
        pairs = np.stack([motion, motion[::-1]], axis=-1).reshape(CARS, -1)
        return np.hstack([scans, scans[::-1], pairs]).astype(np.float64 if legacy else np.float32)

    def rewards(self, steers: np.ndarray, *, legacy: bool = False) -> np.ndarray:
        rewards = np.hypot(self.motion[:, 3], self.motion[:, 4]) - STEERING_COST * np.abs(steers)
        if legacy and self.collisions[1]:
            rewards[0] += CRASH_REWARD
        rewards[self.collisions] = CRASH_REWARD
        return rewards if legacy else rewards.astype(np.float32)

    def infos(self) -> list[dict[str, Any]]:
        return [
            {"collision": bool(collided), "collision_angle": float(angle)}
            for collided, angle in zip(self.collisions, self.collision_angles, strict=True)
        ]


class Simulator:
    """The protocol's requests, each sent over `link` and its reply checked."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def send_map(self, request: bytes) -> None:
        self._ask(messages.MAP, request, "")

    def send_parameters(self, parameters: Mapping[str, float]) -> None:
        hint = "Is each value within the simulator's limits?"
        self._ask(messages.PARAMETERS, _encode(messages.PARAMETERS, **parameters), hint)

    def reset(self, poses: np.ndarray | None) -> Reading:
        """Place the cars, or with None let the simulator do so, and take the step at rest."""
        exchange, fields = messages.RESET, {}
        if poses is not None:
            exchange = messages.RESET_BY_POSE
            fields = dict(zip(("car_x", "car_y", "car_theta"), poses.T.tolist(), strict=True))
        hint = "Has it a map, and does each car start on a free cell?"
        self._ask(exchange, _encode(exchange, num_cars=CARS, **fields), hint)
        self.send_step(np.zeros(CARS), np.zeros(CARS))
        return self.receive_step()

    def send_step(self, steers: np.ndarray, speeds: np.ndarray) -> None:
        fields = {"requested_vel": speeds.tolist(), "requested_ang": steers.tolist()}
        self._link.send(_encode(messages.STEP, **fields))

    def receive_step(self) -> Reading:
        reply = self._receive()
        if reply.type == messages.STEP.reply_type:
            raise self._error("refused the step. Has it a map?")
        cars = reply.sim_obs.observations
        if reply.type != 0 or reply.sim_obs.ego_idx != 0:
            ego = reply.sim_obs.ego_idx
            raise self._error(f"answered a step with a reply of type {reply.type}, ego_idx {ego}")
        if (beams := [len(car.scan) for car in cars]) != [BEAMS] * CARS:
            raise self._error(f"sent scans of {beams[:8]} beams, not {CARS} of {BEAMS}")
        scans = np.array([np.asarray(car.scan) for car in cars])
        motion = np.array([[getattr(car, name) for name in MOTION_FIELDS] for car in cars])
        if np.isnan(scans).any() or not np.isfinite(motion).all():
            raise self._error("sent an observation that is not a number")
        collisions = np.array([car.collision for car in cars])
        return Reading(scans, motion, collisions, np.array([car.collision_angle for car in cars]))

    def close(self) -> None:
        self._link.close()

    def _ask(self, exchange: Exchange, request: bytes, hint: str) -> None:
        self._link.send(request)
        reply = self._receive()
        if reply.type != exchange.reply_type:
            raise self._error(f"answered the {exchange.name} with a reply of type {reply.type}")
        if getattr(reply, exchange.reply_field).result:
            raise self._error(f"refused the {exchange.name}. {hint}".strip())

    def _receive(self) -> Any:
        try:
            return SimResponse.FromString(self._link.receive())
        except DecodeError:
            raise self._error("sent a reply that is not a SimResponse") from None

    def _error(self, what: str) -> RuntimeError:
        return RuntimeError(f"the simulator at {self._link.address} {what}")


def _encode(exchange: Exchange, **fields: Any) -> bytes:
    request = SimRequest(type=exchange.request_type, **{exchange.request_field: fields})
    return request.SerializeToString()


def map_request(
    path: str | os.PathLike[str],
    image_suffix: str | None = None,
    *,
    flip: bool = False,
    legacy: bool = False,
) -> bytes:
    """A ROS map as a request. The protocol has no yaw, so a rotated map is redrawn upright."""
    file = read_map_file(path)
    image = file.path.with_name(file.path.stem + image_suffix) if image_suffix else None
    grey = file.read_grey(image)[:: -1 if flip else 1]
    _require_sendable(grey.shape)
    x, y, yaw = file.origin
    track = Map(np.zeros(grey.shape, bool), file.resolution, file.origin)
    if yaw and not legacy:
        grey, x, y = _upright(grey, track)
    return _encode(
        messages.MAP,
        map=(1 - grey / 255).ravel(),
        origin_x=x,
        origin_y=y,
        map_resolution=file.resolution,
        free_threshold=FREE_THRESHOLD,
        map_height=grey.shape[0],
        map_width=grey.shape[1],
    )


def _upright(grey: np.ndarray, track: Map) -> tuple[np.ndarray, float, float]:
    height, width = grey.shape
    corners = track.to_world(np.array([0, width, 0, width]), np.array([0, 0, height, height]))
    left, bottom = corners.min(0)
    counts = np.ceil(np.ptp(corners, axis=0) / track.resolution - 1e-6).astype(int)
    _require_sendable(counts[::-1])
    padded = np.pad(grey, (0, 1), constant_values=255)  # both -1 and the size index the padding
    xs, ys = ((np.arange(count) + 0.5) * track.resolution for count in counts)
    upright = np.empty(counts[::-1], np.uint8)
    for index, y in enumerate(ys):
        columns, rows = np.floor(track.to_cells(left + xs, bottom + y)).astype(int)
        upright[index] = padded[rows.clip(-1, height), columns.clip(-1, width)]
    return upright, left, bottom


def _require_sendable(shape: Any) -> None:
    if math.prod(shape) > messages.MAX_MAP_CELLS:
        raise ValueError(
            f"a map of {shape[1]} x {shape[0]} pixels is too large to send: the limit is "
            f"{messages.MAX_MAP_CELLS:,} (4096 x 4096)"
        )


def checked_parameters(given: Mapping[str, Any]) -> dict[str, float]:
    """All seven of the protocol's parameters, with the racing game's defaults for the rest."""
    for name in given:
        if name not in messages.PARAMETER_NAMES:
            raise ValueError(unknown_name("parameter", name, messages.PARAMETER_NAMES))
    return {
        name: VEHICLE[ours].check(name, given.get(name, VEHICLE[ours].default))
        for name, ours in messages.PARAMETER_NAMES.items()
    }


def checked_poses(poses: Any) -> np.ndarray:
    """Poses `[car, 3]`, given so or as the old clients' lists under "x", "y" and "theta"."""
    if isinstance(poses, Mapping):
        if set(poses) != {"x", "y", "theta"}:
            raise ValueError(f"a dict of poses has the keys x, y and theta, not {list(poses)}")
        poses = list(zip(poses["x"], poses["y"], poses["theta"], strict=True))
    return require_numbers("poses", poses, (CARS, 3), MAX_COORDINATE)
