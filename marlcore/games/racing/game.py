"""The settings, spaces and options of `racing`."""

from __future__ import annotations

import hashlib
import os
import reprlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Dict

from marlcore._ext.games.racing.core import BEAMS, MAX_CARS, MAX_RANGE, NOISE_BOUND, RacingCore
from marlcore.compiled.bounds import require_numbers, require_within
from marlcore.compiled.settings import Setting
from marlcore.games.racing.drawing import Painter
from marlcore.games.racing.driver import Driver
from marlcore.games.racing.fitting import require_on_track
from marlcore.games.racing.generation import generate_track
from marlcore.games.racing.grids import grid_in_the_open, grids_on_line
from marlcore.games.racing.lines import Line, find_centre_line, load_line
from marlcore.games.racing.maps import MAX_COORDINATE, Map, read_map_file
from marlcore.games.racing.vehicle import VEHICLE
from marlcore.layout.spec import Spec
from marlcore.validation import require_count, unknown_name

#: The entries of info["env"], each `[env, car]`, in the order that core.pyx writes them.
INFO = {
    "collisions": np.bool_,
    "collision_angles": np.float32,
    "lap_counts": np.int32,
    "lap_times": np.float32,
    "last_lap_times": np.float32,
    "checkpoint_done": np.bool_,
    "progress": np.float32,
}
#: No car gets beyond these: x, y, steering angle, speed, yaw, yaw rate and slip angle.
_LARGEST_STATE = np.array([2 * MAX_COORDINATE, 2 * MAX_COORDINATE, 10, 1e3, 7, 1e3, 1e3])


class Racing(RacingCore):
    """Race F1TENTH cars by lidar on a ROS map, with f1tenth_gym's physics."""

    version = 2
    reset_options = ("poses",)
    settings: ClassVar[Mapping[str, Setting]] = {
        "map": Setting(None, "A ROS map's YAML file; by default a generated track.", kind=object),
        "track_seed": Setting(0, "Which track is generated when there is no map.", low=0),
        "centerline": Setting(
            None, "A CSV file or points; by default the one beside the map.", kind=object
        ),
        "raceline": Setting(None, "A CSV file or points for the scripted driver.", kind=object),
        "num_cars": Setting(2, "Cars in each race.", low=1, high=MAX_CARS),
        "ego_index": Setting(0, "The car whose crash ends the race.", low=0, per_episode=True),
        "laps": Setting(
            2, "Laps that every car must finish; 0 for no end.", low=0, high=10**6, per_episode=True
        ),
        "end_on_crash": Setting("ego", "Whose crash ends it.", choices=("ego", "any", "never")),
        "start": Setting("grid", "Where on the line cars start.", choices=("grid", "random")),
        "reward": Setting(
            "time", "Seconds survived, or metres along the line.", choices=("time", "progress")
        ),
        "timestep": Setting(0.01, "Seconds per step.", low=1e-4, high=0.1, per_episode=True),
        "integrator": Setting("rk4", "How motion is integrated.", choices=("rk4", "euler")),
        "lidar_noise": Setting(
            0.01, "Standard deviation of each range, m.", low=0, high=1, per_episode=True
        ),
        "lidar_dist": Setting(
            0.0,
            "The sensor's place ahead of the centre, m.",
            low=-10,
            high=10,
            per_episode=True,
            changes_view=True,
        ),
        **VEHICLE,
    }

    def setup(self, **settings: Any) -> Spec:
        self._cars = cars = settings["num_cars"]
        self._width, self._most_noise = settings["width"], settings["lidar_noise"]
        self.check_episode_settings(settings)
        track, line, self._race_line, self._origin = _load_track(settings)
        self._track, self._line = track, line
        if line is None:
            for name, value in (("reward", "progress"), ("start", "random")):
                if settings[name] == value:
                    raise ValueError(f'{name}="{value}" needs a centre line: pass centerline=')
            grids, table = grid_in_the_open(track, cars, settings["length"]), np.empty((0, 3))
        else:
            random = settings["start"] == "random"
            grids = grids_on_line(track, line, cars, settings["length"], self._width, random)
            table = np.column_stack([line.points, line.arcs])
        vehicle = {name: settings[name] for name in VEHICLE}
        self._configure(track.lidar, grids, table, bool(line and line.closed), vehicle, settings)
        self.centerline = None if line is None else line.points

        longest = MAX_RANGE + NOISE_BOUND * settings["lidar_noise"]
        pose = np.array([[-np.inf, -np.inf, 0], [np.inf, np.inf, 2 * np.pi]], np.float32)
        observation = [
            ("scan", Box(0, longest, (BEAMS,))),
            ("pose", Box(*pose)),
            ("velocity", Box(-np.inf, np.inf, (3,))),
        ]
        limits = [[vehicle[f"{name}_{end}"] for name in "sv"] for end in ("min", "max")]
        return Spec(
            [f"car_{car}" for car in range(cars)],
            Dict(observation),
            Box(*np.array(limits, np.float32)),
            state_space=Box(-np.inf, np.inf, (cars, 7)),
            info={name: (dtype, (cars,)) for name, dtype in INFO.items()},
            noop_action=np.zeros(2, np.float32),
            render_fps=1 / settings["timestep"],
        )

    def parse_options(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        if options.get("poses") is None:
            return {}
        poses = require_numbers("poses", options["poses"], (self._cars, 3), MAX_COORDINATE)
        self._track.require_free(poses)
        return {"poses": poses, "has_poses": 1}

    def parse_attribute(self, name: str, value: Any) -> Mapping[str, Any]:
        if name not in VEHICLE:
            raise AttributeError(unknown_name("vehicle parameter", name, VEHICLE))
        if value is None:
            return {f"assigned_{name}": False}
        values = np.asarray(value)
        if values.shape not in ((), (self._cars,)):
            raise ValueError(
                f"{name} must be one number, or one for each of {self._cars} cars, "
                f"not {reprlib.repr(value)}. To give each env its own, pass a list."
            )
        each = np.broadcast_to(values, self._cars)
        checked = np.array([VEHICLE[name].check(name, one) for one in each])
        return {name: checked, f"assigned_{name}": True}

    def check_episode_settings(self, values: Mapping[str, Any]) -> None:
        require_count("ego_index", values["ego_index"], 0, self._cars - 1)
        if values["lidar_noise"] > self._most_noise:
            raise ValueError(
                f"lidar_noise must be at most {self._most_noise}, the value given to make(), which "
                f"set the bounds of the scans; not {values['lidar_noise']}"
            )

    def check_memory(self, memory: Mapping[str, np.ndarray]) -> None:
        fields = {name: memory["records"][name] for name in memory["records"].dtype.names or ()}
        arrays = {**memory, **fields}
        last_segment = len(self._line.points) - 2 if self._line else 0
        limits: dict[str, tuple[Any, Any]] = {
            "segment": (0, last_segment),
            "toggles": (0, 2**30),
            "state": (-_LARGEST_STATE, _LARGEST_STATE),
            "scan": (0, 2 * MAX_RANGE),
            "poses": (-MAX_COORDINATE, MAX_COORDINATE),
            **dict.fromkeys(("over", "has_poses", "collided"), (0, 1)),
            **{name: (setting.low, setting.high) for name, setting in VEHICLE.items()},
        }
        measures = fields.keys() - limits.keys() - {"steer_queue"}  # any action can be in that
        for name, (low, high) in (limits | dict.fromkeys(measures, (-1e15, 1e15))).items():
            require_within(arrays, name, low, high)

    def identity(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Maps and lines count by their content, wherever their files are.

        A generated track counts by its seed, since its last bits may differ between machines.
        A race line counts only as the centre line: otherwise it guides the driver, not the race.
        """
        return {**settings, **self._digests, "raceline": None, **self._origin}

    def migrate(self, version: int, identity: dict[str, Any], memory: dict[str, Any]) -> None:
        """Version 1 had no flags for `set_attr`, and named one track in several ways."""
        for name in VEHICLE:
            memory[f"assigned_{name}"] = (memory[name] != identity[name]).any(axis=1)
        if all(identity[name] == digest for name, digest in self._digests.items()):
            identity |= self._origin

    def draw(self, env: int) -> np.ndarray:
        ego, lidar_dist = (self.episode_settings[name][env] for name in ("ego_index", "lidar_dist"))
        return self._painter(self.memory, env, self._standings(env), int(ego), lidar_dist)

    def scripted_actions(self, start: int, stop: int) -> np.ndarray:
        return self._driver(self.memory, slice(start, stop))

    @cached_property
    def _digests(self) -> dict[str, str | None]:
        track = self._track
        layout = (np.packbits(track.walls), [*track.walls.shape, track.resolution, *track.origin])
        line = _digest(self._line.points) if self._line else None
        return {"map": _digest(*layout), "centerline": line}

    @cached_property
    def _painter(self) -> Painter:
        return Painter(self._track, self._line)

    @cached_property
    def _driver(self) -> Driver:
        return Driver(self._track, self._line, self._race_line, self._width)


def _load_track(
    settings: Mapping[str, Any],
) -> tuple[Map, Line | None, Line | None, dict[str, Any]]:
    """The map, its centre line, its race line, and what their origin says of their identity.

    A race line stands in for a missing centre line.
    """
    sources = {name: settings[name] for name in ("centerline", "raceline")}
    track, generated = settings["map"], None
    origin: dict[str, Any] = {"track_seed": None}
    if track is None:
        track, generated = generate_track(settings["track_seed"])
        origin = {"map": None, "track_seed": settings["track_seed"]}
    elif not isinstance(track, Map):
        file = read_map_file(track)
        track = file.load()
        if sources["centerline"] is None:
            sources["centerline"] = find_centre_line(file.path)
    centre, race = (
        None if source is None else _line_on(track, name, source)
        for name, source in sources.items()
    )
    centre = centre or generated or race
    if centre and generated and np.array_equal(centre.points, generated.points):
        origin["centerline"] = None
    return track, centre, race, origin


def _line_on(track: Map, name: str, source: Any) -> Line:
    line = load_line(name, source)
    is_file = isinstance(source, str | os.PathLike)
    require_on_track(track, line, f"the {name} {source}" if is_file else f"the {name}")
    return line


def _digest(*arrays: Any) -> str:
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest()
