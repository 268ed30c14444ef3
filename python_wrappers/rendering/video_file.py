"""One MP4 or GIF, streamed through imageio's ffmpeg."""

from __future__ import annotations

import importlib
import weakref
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from marlcore.wrappers.rendering.mosaic import Size

# A palette for each picture: one for the whole GIF would have ffmpeg hold them all until the end.
_PALETTES = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
FORMATS: dict[str, tuple[str, str, list[str]]] = {  # codec, pixel format, options
    ".mp4": ("libx264", "yuv420p", ["-preset", "veryfast", "-crf", "20", "-f", "mp4"]),
    ".gif": ("gif", "pal8", ["-filter_complex", _PALETTES, "-f", "gif"]),
}


def load_video_package(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            'videos need imageio-ffmpeg and Pillow: pip install ".[video]" in a clone'
        ) from error


class VideoFile:
    """A thread feeds ffmpeg, because Ctrl-C in the middle of a write would have it killed.

    The file is finished by `close`, or else on collection or at exit.
    """

    def __init__(self, path: Path, size: Size, fps: float) -> None:
        self.path, self.size = path, size
        codec, pixels, options = FORMATS[path.suffix.lower()]
        path.write_bytes(b"")  # a clear error now, rather than a broken pipe later
        self._encoder = load_video_package("imageio_ffmpeg").write_frames(
            f"file:{path}",  # so that no name is taken for an option or an address
            size,
            pix_fmt_out=pixels,
            fps=fps,
            quality=None,
            codec=codec,
            macro_block_size=1,
            ffmpeg_log_level="error",
            output_params=list(options),
        )
        self._thread = ThreadPoolExecutor(1, "marlcore-video")
        self._finish = weakref.finalize(self, _finish, self._thread, self._encoder)
        self._writing: Future[None] = self._thread.submit(self._encoder.send, None)

    def append(self, image: np.ndarray) -> None:
        """Takes over `image`. At most one picture waits in memory."""
        self._wait()
        self._writing = self._thread.submit(self._encoder.send, image.data)

    def close(self) -> None:
        self._finish()
        self._wait()

    def _wait(self) -> None:
        if (error := self._writing.exception()) is not None:
            raise OSError(f"ffmpeg could not write {self.path}; its message is above") from error


def _finish(thread: ThreadPoolExecutor, encoder: Generator[None, Any, None]) -> None:
    thread.shutdown()
    encoder.close()
