"""The settings, spaces and options of `racing`."""

from __future__ import annotations

import hashlib
import reprlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Dict

from marlcore._ext.games.racing.core import BEAMS, MAX_CARS, MAX_RANGE, NOISE_BOUND, RacingCore
from marlcore.compiled.settings import Setting
from marlcore.games.attributes import require_numbers
from marlcore.games.racing.drawing import Painter
from marlcore.games.racing.driver import Driver
from marlcore.games.racing.generation import generate_track
from marlcore.games.racing.grids import grid_in_the_open, grids_on_line
from marlcore.games.racing.lines import Line, find_centre_line, load_line
from marlcore.games.racing.maps import MAX_COORDINATE, Map, read_map_file
from marlcore.games.racing.vehicle import VEHICLE
from marlcore.layout.spec import Spec
from marlcore.validation import require_count, unknown_name

#: The entries of info["env"], each `[env, car]`, in the order that racing.pyx writes them.
INFO = {
    "collisions": np.bool_,
    "collision_angles": np.float32,
    "lap_counts": np.int32,
    "lap_times": np.float32,
    "last_lap_times": np.float32,
    "checkpoint_done": np.bool_,
    "progress": np.float32,
}


class Racing(RacingCore):
    """Race F1TENTH cars by lidar on a ROS map, with f1tenth_gym's physics."""

    settings: ClassVar[Mapping[str, Setting]] = {
        "map": Setting(None, "A ROS map's YAML file; by default a generated track.", kind=object),
        "track_seed": Setting(0, "Which track is generated when there is no map.", low=0),
        "centerline": Setting(
            None, "A CSV file or points; by default the one beside the map.", kind=object
        ),
        "raceline": Setting(None, "A CSV file or points for the scripted driver.", kind=object),
        "num_cars": Setting(2, "Cars in each race.", low=1, high=MAX_CARS),
        "ego_index": Setting(0, "The car whose crash ends the race.", low=0),
        "laps": Setting(2, "Laps that every car must finish; 0 for no end.", low=0, high=10**6),
        "end_on_crash": Setting("ego", "Whose crash ends it.", choices=("ego", "any", "never")),
        "start": Setting("grid", "Where on the line cars start.", choices=("grid", "random")),
        "reward": Setting(
            "time", "Seconds survived, or metres along the line.", choices=("time", "progress")
        ),
        "timestep": Setting(0.01, "Seconds per step.", low=1e-4, high=0.1),
        "integrator": Setting("rk4", "How motion is integrated.", choices=("rk4", "euler")),
        "lidar_noise": Setting(0.01, "Standard deviation of each range, m.", low=0, high=1),
        "lidar_dist": Setting(0.0, "The sensor's place ahead of the centre, m.", low=-10, high=10),
        **VEHICLE,
    }

    def setup(self, **settings: Any) -> Spec:
        self._cars = cars = settings["num_cars"]
        self._ego = require_count("ego_index", settings["ego_index"], 0, cars - 1)
        self._lidar_dist = settings["lidar_dist"]
        self._track, self._line, self._race_line = track, line, _ = _load_track(settings)
        if line is None:
            for name, value in (("reward", "progress"), ("start", "random")):
                if settings[name] == value:
                    raise ValueError(f'{name}="{value}" needs a centre line: pass centerline=')
            grids, table = grid_in_the_open(track, cars, settings["length"]), np.empty((0, 3))
        else:
            random = settings["start"] == "random"
            grids = grids_on_line(track, line, cars, settings["length"], random)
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
        for name in options:
            if name != "poses":
                raise ValueError(unknown_name("reset option", name, ["poses"]))
        if options.get("poses") is None:
            return {}
        poses = require_numbers("poses", options["poses"], (self._cars, 3), MAX_COORDINATE)
        self._track.require_free(poses)
        return {"poses": poses, "has_poses": 1}

    def parse_attribute(self, name: str, value: Any) -> Mapping[str, Any]:
        if name not in VEHICLE:
            raise AttributeError(unknown_name("vehicle parameter", name, VEHICLE))
        values = np.asarray(value)
        if values.shape not in ((), (self._cars,)):
            raise ValueError(
                f"{name} must be one number, or one for each of {self._cars} cars, "
                f"not {reprlib.repr(value)}. To give each env its own, pass a list."
            )
        each = np.broadcast_to(values, self._cars)
        return {name: np.array([VEHICLE[name].check(name, one) for one in each])}

    def identity(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Maps and lines count by their content, wherever their files are."""
        if settings["map"] is None and settings["centerline"] is None:
            return {**settings, "raceline": None}  # its last bits may differ between machines
        track = self._track
        layout = (np.packbits(track.walls), [*track.walls.shape, track.resolution, *track.origin])
        line = self._line and _digest(self._line.points)
        return {**settings, "map": _digest(*layout), "centerline": line, "raceline": None}

    def draw(self, env: int) -> np.ndarray:
        return self._painter(self.memory, env, self._standings(env), self._lidar_dist)

    def scripted_actions(self, start: int, stop: int) -> np.ndarray:
        return self._driver(self.memory, slice(start, stop))

    @cached_property
    def _painter(self) -> Painter:
        return Painter(self._track, self._line, self._ego)

    @cached_property
    def _driver(self) -> Driver:
        return Driver(self._race_line or self._line)


def _load_track(settings: Mapping[str, Any]) -> tuple[Map, Line | None, Line | None]:
    """The map, its centre line and its race line. A race line stands in for a missing centre."""
    centre, race = (
        None if settings[name] is None else load_line(name, settings[name])
        for name in ("centerline", "raceline")
    )
    track = settings["map"]
    if track is None:
        track, generated = generate_track(settings["track_seed"])
        centre = centre or generated
    elif not isinstance(track, Map):
        file = read_map_file(track)
        track = file.load()
        if centre is None and (beside := find_centre_line(file.path)):
            centre = load_line("centerline", beside)
    return track, centre or race, race


def _digest(*arrays: Any) -> str:
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest()
