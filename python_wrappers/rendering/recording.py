"""`RecordVideo`: when clips start and end, and what goes into them."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from marlcore import VectorEnv
from marlcore.engine.vector_env import Info
from marlcore.validation import require_count
from marlcore.wrappers.rendering.mosaic import Size, require_size
from marlcore.wrappers.rendering.tiles import CAPTION_COLOR, Sheet, Tile
from marlcore.wrappers.rendering.video_file import FORMATS, VideoFile, load_video_package
from marlcore.wrappers.rendering.watcher import DEFAULT_TILES, MIN_SIDE, Watcher, require_rate

Trigger = Callable[[int], bool] | int | None

_LARGEST_DEFAULT = (1280, 720)
_CAPTION_WIDTH = 200  # pixels
_MAX_TILES = 1024
_MAX_FPS = {".mp4": 240, ".gif": 50}  # browsers slow a faster GIF down to 10
_MAX_DEFAULT_FPS = 50


@dataclass
class _Progress:
    """Shared with the parts from `split`. Steps and episodes are those of the first env shown."""

    step: int = 0
    episode: int = -1
    episode_step: int = -1
    clip: Path | None = None  # being recorded
    clip_start: int = 0
    file: VideoFile | None = None
    tiles: dict[int, Tile] = field(default_factory=dict)
    paths: list[Path] = field(default_factory=list)


class RecordVideo(Watcher):
    """Streams the mosaic of a batch to MP4 or GIF files. It needs no display. See docs/viewing.md.

    Without a trigger, everything until `close` goes into `path`. With one, each clip gets a file
    such as `run-episode-20.mp4`. Steps and episodes are counted from 0, for the first env shown.

    Args:
        env: A batch whose `render_mode` is "rgb_array", "depth_array" or a list form of them.
        path: Ends in .mp4 or .gif. Folders are created, and an existing file is replaced.
        envs: Those to show; by default the first 16.
        episode_trigger: Whether the episode with that number starts a clip; or n, for every nth.
        step_trigger: Likewise for steps. Triggers are ignored while a clip is being recorded.
        length: The steps in a clip. By default a triggered clip ends with the episode.
        every: Steps from one picture to the next; by default 1, or enough to keep within 50 fps.
        fps: Pictures a second; by default those of real time, by the batch's `render_fps`.
        size: `(width, height)`, rounded up to even. By default it fits the pictures, in 1280x720.
        captions: Whether each env has its index, step and return written above it.
    """

    def __init__(
        self,
        env: VectorEnv,
        path: str | os.PathLike[str],
        envs: Any = None,
        *,
        episode_trigger: Trigger = None,
        step_trigger: Trigger = None,
        length: int | None = None,
        every: int | None = None,
        fps: float | None = None,
        size: Size | None = None,
        captions: bool = True,
    ) -> None:
        super().__init__(env)
        self._path = Path(path).expanduser().absolute()
        if (suffix := self._path.suffix.lower()) not in FORMATS:
            raise ValueError(f"a video's name must end in {' or '.join(FORMATS)}, not {path!s}")
        self._shown = self._chosen(slice(DEFAULT_TILES) if envs is None else envs)
        require_count("the number of envs in a video", len(self._shown), high=_MAX_TILES)
        self._episode_trigger = _as_function("episode_trigger", episode_trigger)
        self._step_trigger = _as_function("step_trigger", step_trigger)
        self._length = None if length is None else require_count("length", length)
        if every is None:
            every = 1 if fps else math.ceil(env.render_fps / _MAX_DEFAULT_FPS)
        self._every = require_count("every", every)
        if fps is None:
            fps = min(max(env.render_fps / every, 1), _MAX_FPS[suffix])
        self._fps = require_rate(f"the fps of a {suffix} file", fps, _MAX_FPS[suffix])
        self._size = None if size is None else require_size(size, MIN_SIDE)
        load_video_package("imageio_ffmpeg")
        self._font = load_video_package("PIL.ImageFont").load_default(13) if captions else None
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if self._path.is_dir() or not os.access(self._path.parent, os.W_OK):
            raise OSError(f"cannot write {self._path}: it is a folder, or its folder is read-only")
        self._progress = _Progress()

    @property
    def paths(self) -> list[Path]:
        """The files so far. The last is complete once its clip has ended, or after `close`."""
        return list(self._progress.paths)

    def _watch(self, info: Info, reset_mask: np.ndarray | None) -> None:
        progress, rows = self._progress, self._rows_in_whole
        if self._shown[0] not in rows:
            if progress.clip or progress.episode < 0:
                progress.tiles.update(self._tiles(self._shown, info))
            return
        row, is_step = self._shown[0] - rows.start, reset_mask is None
        if reset_mask is not None and not reset_mask[row]:
            return  # the other envs' new episodes show with the next step
        is_first = progress.episode < 0
        episode_step = int(info["episode_step"][row])
        began = is_first or (not episode_step and (progress.episode_step or info["done"][row]))
        progress.step += is_step
        progress.episode += bool(began)
        progress.episode_step = episode_step
        triggered = self._episode_trigger or self._step_trigger
        if began and triggered and self._length is None and progress.clip:
            self._stop_watching()
        if progress.clip is None:
            progress.clip_start = progress.step
            if not triggered:
                progress.clip = self._path if is_first else None
            elif began and self._episode_trigger and self._episode_trigger(progress.episode):
                progress.clip = self._named(f"episode-{progress.episode}")
            elif (is_step or is_first) and self._step_trigger and self._step_trigger(progress.step):
                progress.clip = self._named(f"step-{progress.step}")
        if progress.clip is None:
            return
        elapsed = progress.step - progress.clip_start
        if elapsed % self._every == 0:
            progress.tiles.update(self._tiles(self._shown, info))
            self._append(progress.clip)
        if elapsed + 1 == self._length:
            self._stop_watching()

    def _named(self, tag: str) -> Path:
        return self._path.with_stem(f"{self._path.stem}-{tag}")

    def _append(self, path: Path) -> None:
        progress, captioned = self._progress, self._font is not None
        tiles = [progress.tiles.get(env) for env in self._shown]
        if not any(tiles):
            return
        if progress.file is None:
            # Small pictures are enlarged, by a whole factor, until a caption fits above them.
            narrowest = min(tile.picture.shape[1] for tile in tiles if tile)
            zoom = math.ceil(_CAPTION_WIDTH / narrowest) if captioned else 1
            width, height = (
                self._size or Sheet(tiles, _LARGEST_DEFAULT, captioned, zoom).grid.extent
            )
            progress.file = VideoFile(path, (width + width % 2, height + height % 2), self._fps)
            progress.paths.append(path)
        size = progress.file.size
        sheet = Sheet(tiles, size, captioned)
        image = sheet.image(size)
        progress.file.append(_captioned(image, sheet, size, self._font) if captioned else image)

    def _stop_watching(self) -> None:
        progress = self._progress
        file, progress.file, progress.clip = progress.file, None, None
        progress.tiles.clear()
        if file is not None:
            file.close()


def _as_function(name: str, trigger: Trigger) -> Callable[[int], bool] | None:
    if trigger is None or callable(trigger):
        return trigger
    period = require_count(f"{name}, if not a function,", trigger)
    return lambda count: count % period == 0


def _captioned(image: np.ndarray, sheet: Sheet, size: Size, font: Any) -> np.ndarray:
    page = load_video_package("PIL.Image").fromarray(image)
    pen = load_video_package("PIL.ImageDraw").Draw(page)
    for text, x, y in sheet.captions(size, font.getlength):
        pen.text((x, y), text, CAPTION_COLOR, font, anchor="lm")
    return np.asarray(page)
