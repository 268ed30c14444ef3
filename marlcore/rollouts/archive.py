"""Named arrays in an .npz file, which holds no pickles and is replaced whole or not at all."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np


def save_arrays(path: str | os.PathLike[str], arrays: Mapping[str, Any]) -> None:
    for name, array in arrays.items():
        if np.asarray(array).dtype.hasobject:
            raise TypeError(f"{name} holds Python objects, which cannot be saved without pickling")
    with replacing(Path(path)) as unfinished, unfinished.open("wb") as file:
        np.savez(file, **arrays)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a hidden file to write, which takes the place of `path` once it is on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Processes on two machines that share the folder may have the same pid.
    unfinished = path.with_name(f".{path.name}.{os.urandom(4).hex()}.part")
    try:
        yield unfinished
        with unfinished.open("rb") as file:
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
