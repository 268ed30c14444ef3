"""One MP4 or GIF, streamed through imageio's ffmpeg."""

from __future__ import annotations

import contextlib
import importlib
import subprocess
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from marlcore.wrappers.rendering.mosaic import Size

# A palette for each picture: one for the whole GIF would have ffmpeg hold them all until the end.
_PALETTES = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
FORMATS = {
    ".mp4": "-c:v libx264 -pix_fmt yuv420p -preset veryfast -crf 20 -f mp4",
    ".gif": f"-filter_complex {_PALETTES} -f gif",
}


def load_video_package(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            "videos need imageio-ffmpeg and Pillow: pip install imageio-ffmpeg pillow"
        ) from error


class VideoFile:
    """Finished by `close`, or else by ffmpeg itself when this process ends, however it does.

    imageio's own writer is not used: it kills ffmpeg on Ctrl-C, and ignores its exit status.
    """

    def __init__(self, path: Path, size: Size, fps: float) -> None:
        self.path, self.size = path, size
        source = f"-f rawvideo -pix_fmt rgb24 -s {size[0]}x{size[1]} -r {fps} -i -"
        options = f"-y -v error {source} {FORMATS[path.suffix.lower()]}".split()
        program = load_video_package("imageio_ffmpeg").get_ffmpeg_exe()
        self._ffmpeg = subprocess.Popen(
            [program, *options, f"file:{path}"],  # no name is taken for an option or an address
            stdin=subprocess.PIPE,
            start_new_session=True,  # out of reach of the terminal's Ctrl-C
        )
        self._pipe = cast(IO[bytes], self._ffmpeg.stdin)
        # Writes on a thread overlap the next step, and Ctrl-C cannot cut a picture in half.
        self._thread = ThreadPoolExecutor(1, "marlcore-video")
        self._writing: Future[int] | None = None
        self._finish = weakref.finalize(self, _finish, self._thread, self._pipe, self._ffmpeg)

    def append(self, image: np.ndarray) -> None:
        """Takes over `image`. At most one picture waits in memory."""
        if self._writing is not None and self._writing.exception() is not None:
            self.close()
        self._writing = self._thread.submit(self._pipe.write, image.data)

    def close(self) -> None:
        self._finish()
        if status := self._ffmpeg.wait():
            raise OSError(f"ffmpeg could not write {self.path} (status {status}); see its message")


def _finish(thread: ThreadPoolExecutor, pipe: IO[bytes], ffmpeg: subprocess.Popen[bytes]) -> None:
    thread.shutdown()
    with contextlib.suppress(BrokenPipeError):  # the exit status tells
        pipe.close()
    ffmpeg.wait()
