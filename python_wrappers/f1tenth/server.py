"""`serve_f1tenth`: the compiled racing game behind the 2020 protocol."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import zmq
from google.protobuf.message import DecodeError

import marlcore
from marlcore.compiled.settings import resolve_settings
from marlcore.games.racing import Racing
from marlcore.games.racing.maps import Map
from marlcore.wrappers.f1tenth import messages
from marlcore.wrappers.f1tenth.messages import MOTION_FIELDS, Exchange, SimRequest, SimResponse
from marlcore.wrappers.f1tenth.sockets import connect_to, pair_socket, permitted, receive_frame
from marlcore.wrappers.remote.wire.addresses import bind

DEFAULT_ADDRESS = "tcp://127.0.0.1:6666"
PLAIN_POSES = ((-3.0, 0.0, 0.0), (0.0, 0.0, 0.0))
#: The client decides when an episode ends, and what it pays.
_FIXED: dict[str, Any] = {"end_on_crash": "never", "laps": 0, "reward": "time", "ego_index": 0}
_NOT_FOR_A_SENT_MAP = {"centerline": None, "raceline": None, "start": "grid"}
_POLL_MILLISECONDS = 100

_log = logging.getLogger(__name__)


def serve_f1tenth(
    address: str = DEFAULT_ADDRESS,
    *,
    connect: bool = False,
    insecure: bool = False,
    seed: int | None = None,
    on_ready: Callable[[str], object] | None = None,
    stop: threading.Event | None = None,
    **settings: Any,
) -> None:
    """Answer one client at a time, until one sends `dead` or `stop` is set.

    Args:
        address: Where to bind; port 0 picks a free one.
        connect: Connect to a client that is bound there instead, as the stock client expects.
        insecure: Allow an address beyond loopback. The protocol has no authentication: whoever
            can reach the address can drive and stop the server.
        seed: The seed of the lidar's noise.
        on_ready: Called with the address in use, once requests can be sent.
        stop: Ends the server from another thread.
        **settings: The racing game's settings. With `map` or `track_seed`, no map need be sent.
    """
    address, stop = permitted(address, insecure), stop or threading.Event()
    with (
        contextlib.closing(Race(settings, seed)) as race,
        zmq.Context() as context,
        pair_socket(context, messages.MAX_REQUEST_BYTES) as socket,
    ):
        socket.immediate = 1  # a reply to a client that has gone is not kept for the next
        address = (connect_to if connect else bind)(socket, address)
        if on_ready:
            on_ready(address)
        while not stop.is_set():
            if socket.poll(_POLL_MILLISECONDS):
                frame = receive_frame(socket)
                if frame == messages.STOP:
                    return
                with contextlib.suppress(zmq.Again):
                    socket.send(race.answer(frame), zmq.NOBLOCK)


class Race:
    """One race, driven by requests. A refused request changes nothing."""

    def __init__(self, settings: Mapping[str, Any], seed: int | None) -> None:
        if fixed := [name for name in settings if name in _FIXED]:
            raise ValueError(
                f"{fixed[0]} cannot be set: in this protocol it is the client's affair"
            )
        self._settings = resolve_settings("racing", Racing.settings, settings) | _FIXED
        self._cars = self._settings["num_cars"]
        self._wheelbase = self._settings["lf"] + self._settings["lr"]
        self._seed = seed
        self._open: marlcore.VectorEnv | None = None
        self._wall_angles: dict[int, float] = {}  # car -> beam; a wall's flag stays until a reset
        self._handlers = {
            exchange.request_type: (exchange, handler)
            for exchange, handler in (
                (messages.STEP, self._step),
                (messages.MAP, self._set_map),
                (messages.RESET, self._reset),
                (messages.PARAMETERS, self._set_parameters),
                (messages.RESET_BY_POSE, self._reset_by_pose),
            )
        }
        if self._settings["map"] is not None or "track_seed" in settings:
            self._start(self._settings)

    def answer(self, frame: bytes | None) -> bytes:
        """The reply to a request. None stands for a message of several frames."""
        exchange = messages.STEP  # whose failure also answers what is no request at all
        try:
            if frame is None:
                raise ValueError("a request is one frame, not several")
            request = SimRequest.FromString(frame)
            if request.type not in self._handlers:
                raise ValueError(f"there is no request of type {request.type}")
            exchange, handler = self._handlers[request.type]
            if request.WhichOneof("request") != exchange.request_field:
                raise ValueError(
                    f"a request of type {request.type} needs a {exchange.request_field}"
                )
            reply = handler(getattr(request, exchange.request_field))
        except (DecodeError, ValueError) as error:
            _log.warning("refused a request: %s", error)
            return _result(exchange, 1)
        return reply or _result(exchange, 0)

    def close(self) -> None:
        if self._open is not None:
            self._open.close()

    @property
    def _env(self) -> marlcore.VectorEnv:
        if self._open is None:
            raise ValueError("no map has been sent yet")
        return self._open

    def _start(self, settings: dict[str, Any]) -> None:
        env = marlcore.make("racing", 1, num_threads=1, **settings)
        env.reset(seed=self._seed)
        self.close()
        self._open, self._settings = env, settings
        self._start_over()

    def _start_over(self) -> None:
        """Place the cars at the protocol's start where it suits the map, or else at the game's."""
        try:
            self._place(PLAIN_POSES)
        except ValueError:
            self._place(None)

    def _place(self, poses: Any) -> None:
        self._env.reset(options={"poses": poses})
        self._wall_angles.clear()

    def _set_map(self, request: Any) -> None:
        height, width, cells = request.map_height, request.map_width, len(request.map)
        if min(height, width) < 1 or cells != height * width or cells > messages.MAX_MAP_CELLS:
            raise ValueError(
                f"a map of {width} x {height} came with {cells:,} cells; the limit is "
                f"{messages.MAX_MAP_CELLS:,}"
            )
        values = np.asarray(request.map).reshape(height, width)
        walls = ~((values >= 0) & (values <= request.free_threshold))
        track = Map(walls, request.map_resolution, (request.origin_x, request.origin_y, 0.0))
        self._start(self._settings | _NOT_FOR_A_SENT_MAP | {"map": track})

    def _set_parameters(self, request: Any) -> None:
        values = {ours: getattr(request, name) for name, ours in messages.PARAMETER_NAMES.items()}
        values["lf"] = self._wheelbase - request.l_r
        self._settings = resolve_settings("racing", Racing.settings, self._settings | values)
        if self._open is not None:
            for name, value in values.items():
                self._env.set_attr(name, value)
            self._start_over()

    def _reset(self, request: Any) -> None:
        self._require_cars(request.num_cars or self._cars)
        self._start_over()

    def _reset_by_pose(self, request: Any) -> None:
        columns = request.car_x, request.car_y, request.car_theta
        self._require_cars(request.num_cars, *map(len, columns))
        self._place(np.column_stack(columns))

    def _step(self, request: Any) -> bytes:
        columns = request.requested_ang, request.requested_vel
        self._require_cars(*map(len, columns))
        commands = np.column_stack(columns)
        if not np.isfinite(commands).all():
            raise ValueError("speeds and steering angles must be finite")
        obs, _, _, _, info = self._env.step(commands.clip(-1e30, 1e30)[None].astype(np.float32))
        collisions, angles = (info["env"][key][0] for key in ("collisions", "collision_angles"))
        reply = SimResponse()
        for car, (x, y, _, speed, yaw, yaw_rate, _) in enumerate(self._env.get_attr("state")[0]):
            if collisions[car] and angles[car] > -np.pi:
                self._wall_angles.setdefault(car, angles[car])
            reply.sim_obs.observations.add(
                scan=obs["scan"][0, car].tolist(),
                **dict(zip(MOTION_FIELDS, (x, y, yaw, speed, 0.0, yaw_rate), strict=True)),
                collision=bool(collisions[car]) or car in self._wall_angles,
                collision_angle=float(self._wall_angles.get(car, angles[car])),
            )
        return reply.SerializeToString()

    def _require_cars(self, *counts: int) -> None:
        if set(counts) != {self._cars}:
            raise ValueError(f"the race has {self._cars} cars, but the request is for {counts}")


def _result(exchange: Exchange, result: int) -> bytes:
    reply = SimResponse(type=exchange.reply_type, **{exchange.reply_field: {"result": result}})
    return reply.SerializeToString()
