"""A run's folder: who may write to it, and which of its files are the run's."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import threading
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from marlcore.training.runs import checkpoint
from marlcore.training.runs.migration import is_of_format_1

LOCK = ".lock"
SETTINGS, RESULTS, CURVE, VIDEO = "settings.toml", "results.json", "curve.png", "video.mp4"
#: All that a run may write but its events. No checkpoint can lay claim to another name.
FILES = (checkpoint.BEST, SETTINGS, RESULTS, CURVE, VIDEO)
_EVENTS = "events.out.tfevents.*"
# A file lock does not keep out the process that holds it.
_held, _holding = set[Path](), threading.Lock()


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Have the folder alone. One that had to be made is removed again if nothing is put in it."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file, and a run needs a folder")
    with _holding:
        if (key := folder.resolve()) in _held:
            raise FileExistsError(f"{folder} is in use by another run of this program")
        _held.add(key)
    with contextlib.ExitStack() as stack:
        stack.callback(_held.discard, key)
        for made in reversed([path for path in (key, *key.parents) if not path.exists()]):
            stack.callback(_remove_if_empty, made)
        stack.callback(os.close, _lock(key / LOCK, folder))
        stack.callback((key / LOCK).unlink, missing_ok=True)
        for name in (checkpoint.LAST, *FILES):  # what a killed run was writing
            for unfinished in key.glob(f".{name}.*.part"):
                unfinished.unlink()
        yield


def _lock(path: Path, folder: Path) -> int:
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                os.close(descriptor)
                raise BusyError(f"{folder} is in use by a run that is still going") from None
            warnings.warn(f"{folder} cannot be locked against other runs: {error}", stacklevel=1)
        # Its last holder may have removed it between our opening and our locking.
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)


class BusyError(FileExistsError):
    """Another process has the folder's lock."""


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def require_empty(folder: Path) -> None:
    if any(path.name != LOCK for path in folder.iterdir()):
        raise FileExistsError(f"{folder} is not empty; resume, overwrite, or name another")


def files_of(folder: Path, header: dict[str, Any]) -> list[Path]:
    """What that run has written beside its checkpoint."""
    files = [folder / name for name in FILES if name in header["files"]]
    events = [path for path in folder.glob(_EVENTS) if path.name.endswith(f".{header['id']}")]
    if is_of_format_1(header):  # it did not mark its events, but they have its tags
        events += [path for path in folder.glob(_EVENTS) if b"actor0/entropy" in path.read_bytes()]
    return [path for path in files if path.exists()] + events


def files_to_replace(folder: Path) -> list[Path]:
    """Those of the run that is there. Only its checkpoint tells them from the user's."""
    try:
        return files_of(folder, checkpoint.read(folder, False).header)
    except ValueError as error:
        raise ValueError(f"{error}. To start anew there, delete the run's files yourself") from None


def require_free(folder: Path, names: Collection[str], replaceable: Collection[Path]) -> None:
    """Refuse to write over a file that no run wrote."""
    taken = [
        name for name in names if (folder / name).exists() and folder / name not in replaceable
    ]
    if taken:
        raise FileExistsError(
            f"{folder} has {', '.join(taken)}, which no run there wrote and this one would "
            "replace; move that, or name another folder"
        )


def delete_files(folder: Path) -> None:
    """Those of the run in a folder whose lock is held, if there is one."""
    if (folder / checkpoint.LAST).exists():
        for path in [*files_to_replace(folder), folder / checkpoint.LAST]:
            path.unlink(missing_ok=True)


def remove_run(folder: Path) -> None:
    """Delete the run in the folder, if there is one."""
    if (folder / checkpoint.LAST).exists():
        with locked(folder):
            delete_files(folder)
        _remove_if_empty(folder)
