"""Occupancy maps: read from ROS's YAML and image, and turned into a distance field."""

from __future__ import annotations

import math
import os
import reprlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import yaml
from PIL import Image
from scipy.ndimage import distance_transform_edt

from marlcore._ext.games.racing.core import Lidar
from marlcore.validation import require_choice

MAX_PIXELS = 8192 * 8192
MAX_YAML_BYTES = 64 << 10
MAX_COORDINATE = 1e8  # m
RESOLUTIONS = (0.001, 100.0)  # m per cell
DARKEST_FREE = 129  # f1tenth_gym's rule, whatever the YAML's thresholds say
UNKNOWN_GREY = 205
MODES = ("trinary", "scale", "raw")
IMAGE_SUFFIXES = (".png", ".pgm")
FAR = 1e6  # cells: beyond any range at any resolution


@dataclass(frozen=True, eq=False)
class Map:
    """Walls on a grid.

    Attributes:
        walls: bool `[row, column]`, bottom row first.
        resolution: The side of a cell, m.
        origin: The x, y and yaw of the grid's lower left corner.
    """

    walls: np.ndarray
    resolution: float
    origin: tuple[float, float, float]

    def __post_init__(self) -> None:
        low, high = RESOLUTIONS
        if not low <= self.resolution <= high:
            raise ValueError(
                f"resolution must be {low} to {high:g} metres per pixel, not {self.resolution}"
            )
        if not all(abs(value) <= MAX_COORDINATE for value in self.origin):
            raise ValueError(f"origin must be within {MAX_COORDINATE:g} of 0, not {self.origin}")
        if self.walls.all():
            raise ValueError(
                f"the map has no free cell: every pixel is darker than {DARKEST_FREE} of 255"
            )

    @cached_property
    def field(self) -> np.ndarray:
        """Each cell's distance to a wall, in cells, with racing_lidar.h's spare row and column."""
        rows, columns = self.walls.shape
        field = np.full((rows + 1, columns + 1), FAR, np.float32)
        if self.walls.any():
            # SciPy's own distances take four times the memory of its indices.
            nearest = distance_transform_edt(
                ~self.walls, return_distances=False, return_indices=True
            )
            across = np.arange(columns, dtype=np.float64)
            for row, (wall_rows, wall_columns) in enumerate(nearest.swapaxes(0, 1)):
                squares = (wall_rows - float(row)) ** 2 + (wall_columns - across) ** 2
                field[row, :-1] = np.sqrt(squares)
        field.flags.writeable = False
        return field

    @cached_property
    def lidar(self) -> Lidar:
        return Lidar(self.field, self.resolution, self.origin)

    def to_world(self, column: Any, row: Any) -> np.ndarray:
        """Points `[..., 2]` in metres, for places measured in cells from the grid's corner."""
        x, y, yaw = self.origin
        cos, sin = math.cos(yaw) * self.resolution, math.sin(yaw) * self.resolution
        return np.stack([x + column * cos - row * sin, y + column * sin + row * cos], axis=-1)

    def to_cells(self, x: Any, y: Any) -> tuple[Any, Any]:
        """The inverse of `to_world`."""
        x, y, yaw = x - self.origin[0], y - self.origin[1], self.origin[2]
        cos, sin = math.cos(yaw) / self.resolution, math.sin(yaw) / self.resolution
        return x * cos + y * sin, y * cos - x * sin

    def require_free(self, poses: np.ndarray) -> None:
        """Raise unless every car's pose `[car, 3]` is on a free cell."""
        for car, room in enumerate(self.lidar.clearance(poses[:, :2])):
            if room <= 0:
                place = "inside a wall" if room == 0 else "outside the map"
                raise ValueError(
                    f"car {car} would start {place}, at ({poses[car, 0]:g}, {poses[car, 1]:g})"
                )


@dataclass(frozen=True)
class MapFile:
    """What a ROS map's YAML says."""

    path: Path
    image_name: str | None
    resolution: float
    origin: tuple[float, float, float]
    negate: bool
    is_raw: bool  # its pixels are occupancy in percent, not shades

    def find_image(self) -> Path:
        """The image that the YAML names, as in ROS, or else its namesake, as in f1tenth_gym."""
        namesakes = [self.path.with_suffix(suffix) for suffix in IMAGE_SUFFIXES]
        named = []
        if self.image_name:  # a path from another machine still gives the file's name
            names = (self.image_name, PureWindowsPath(self.image_name).name)
            named = [self.path.parent / name for name in names]
        candidates = list(dict.fromkeys(named + namesakes))
        found = [image for image in candidates if os.path.isfile(image)]
        if not found:
            raise FileNotFoundError(
                f"the image of {self.path} is missing; tried {', '.join(map(str, candidates))}"
            )
        if found[0].stem != self.path.stem and found[-1] in namesakes:
            warnings.warn(
                f"{self.path} names {found[0].name}, which is used; f1tenth_gym would read "
                f"{found[-1].name}. Correct its `image` entry if that is the one you mean.",
                stacklevel=2,
            )
        return found[0]

    def read_grey(self, image: Path | None = None) -> np.ndarray:
        """The image as uint8 `[row, column]`, bottom row first: 0 is a wall and 255 is free."""
        image = image or self.find_image()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", Image.DecompressionBombWarning)
                with Image.open(image) as picture:
                    require_size(*picture.size)
                    grey = _as_grey(picture, self.negate)[::-1]
                    return _from_occupancy(grey) if self.is_raw else grey
        except FileNotFoundError:
            raise FileNotFoundError(f"the image of {self.path} is missing: {image}") from None
        except Image.DecompressionBombError:
            raise ValueError(f"{image} is too large: the limit is {MAX_PIXELS:,} pixels") from None
        except (OSError, ValueError, SyntaxError) as error:
            raise ValueError(
                f"cannot use {image} as the image of {self.path.name}: {error}"
            ) from None

    def load(self) -> Map:
        walls = self.read_grey() < DARKEST_FREE
        try:
            return Map(walls, self.resolution, self.origin)
        except ValueError as error:
            raise ValueError(f"{self.path}: {error}") from None


def require_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(
            f"{width} x {height} pixels is too large: the limit is {MAX_PIXELS:,} (8192 x 8192)"
        )


def read_map_file(path: str | os.PathLike[str]) -> MapFile:
    """Read a map's YAML. As in f1tenth_gym, `path` may lack its suffix."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"map must be the path of a ROS map's YAML file, not {reprlib.repr(path)}")
    given = Path(path).expanduser()
    if given.suffix.lower() in IMAGE_SUFFIXES:
        raise ValueError(f"map must be the YAML file that describes {given}, not the image itself")
    candidates = (given, Path(f"{given}.yaml"), Path(f"{given}.yml"))
    file = next((candidate for candidate in candidates if candidate.is_file()), None)
    if file is None:
        raise FileNotFoundError(f"there is no map file {given}, with or without .yaml")
    if file.stat().st_size > MAX_YAML_BYTES:
        raise ValueError(f"{file} is too large for a map's YAML: over {MAX_YAML_BYTES >> 10} KiB")
    try:
        return _describe(file, yaml.safe_load(file.read_bytes()))
    except RecursionError:
        raise ValueError(f"{file} is nested too deeply for a map's YAML") from None
    except yaml.YAMLError as error:
        raise ValueError(f"{file} is not valid YAML: {error}") from None
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None


def _describe(file: Path, document: Any) -> MapFile:
    if not isinstance(document, dict):
        raise ValueError("a map's YAML must be lines of `key: value`, with a space after the colon")
    entries = {str(key).strip().lower(): value for key, value in document.items()}
    for key in ("resolution", "origin"):
        if key not in entries:
            raise ValueError(f"`{key}` is missing")
    origin, image, negate = entries["origin"], entries.get("image"), entries.get("negate") or 0
    if not isinstance(origin, Sequence) or isinstance(origin, str) or len(origin) != 3:
        raise ValueError(f"`origin` must be [x, y, yaw], not {reprlib.repr(origin)}")
    if isinstance(negate, str):
        negate = {"0": 0, "false": 0, "1": 1, "true": 1}.get(negate.strip().lower(), negate)
    if negate not in (0, 1):
        raise ValueError(f"`negate` must be 0 or 1, not {reprlib.repr(negate)}")
    if not isinstance(image, str | None):
        raise ValueError(f"`image` must be a file's name, not {reprlib.repr(image)}")
    x, y, yaw = (_number("origin", value) for value in origin)
    resolution = _number("resolution", entries["resolution"])
    mode = entries.get("mode") or MODES[0]
    mode = mode.strip().lower() if isinstance(mode, str) else reprlib.repr(mode)
    is_raw = require_choice("`mode`", mode, MODES) == "raw"
    if is_raw and negate:
        raise ValueError("`mode: raw` with `negate: 1` has no agreed meaning; remove one of them")
    return MapFile(file, image and image.strip(), resolution, (x, y, yaw), bool(negate), is_raw)


def _number(key: str, value: Any) -> float:
    try:
        if not isinstance(value, bool):
            return float(value)  # PyYAML reads 5e-2 as text
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"`{key}` must be numeric, with a decimal point, not {reprlib.repr(value)}")


def _as_grey(picture: Image.Image, negate: bool) -> np.ndarray:
    """The mean of the colours, as in ROS. What is transparent is unknown there, so free here."""
    clear = None
    if picture.mode.startswith("I"):  # 16 bits
        grey = (np.asarray(picture) >> 8).clip(0, 255).astype(np.uint8)
    elif picture.mode == "L" and "transparency" not in picture.info:
        grey = np.asarray(picture)
    else:
        channels = np.asarray(picture.convert("RGBA"))
        grey = ((channels[..., :3].sum(-1, dtype=np.uint16) + 1) // 3).astype(np.uint8)
        clear = channels[..., 3] < 128
    grey = 255 - grey if negate else grey
    return grey if clear is None else np.where(clear, np.uint8(255), grey)


def _from_occupancy(percent: np.ndarray) -> np.ndarray:
    """The greys of a raw map, whose pixels are 0 (free) to 100 (wall), or 255 (unknown)."""
    greys = np.full(256, UNKNOWN_GREY, np.uint8)
    greys[:101] = 255 - np.round(np.arange(101) * 255 / 100)
    grey = greys[percent]
    if ((percent > 100) & (percent < 255)).any() or grey.min() >= DARKEST_FREE:
        raise ValueError(
            "with `mode: raw`, pixels are 0 (free) to 100 (wall) or 255 (unknown), and some are "
            "walls; if this is a picture with black walls, remove `mode`"
        )
    return grey
