"""The snapshot format: self-describing sections of named arrays. See docs/snapshots.md."""

from __future__ import annotations

import hashlib
import json
import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

MAGIC = b"MARLSNAP"
FORMAT_VERSION = 1
_PREFIX = struct.Struct("<8sIQ")  # magic, format version, bytes of the JSON header
_DIGEST_BYTES = 32


@dataclass(frozen=True)
class Section:
    """One layer of a batch. `arrays` are its live state: restoring writes into them."""

    identity: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def describe(self) -> dict[str, Any]:
        fields = [
            {"name": name, "dtype": _stored_dtype(array).descr, "shape": array.shape}
            for name, array in self.arrays.items()
        ]
        return json.loads(json.dumps({"identity": self.identity, "fields": fields}))


def _stored_dtype(array: np.ndarray) -> np.dtype:
    if array.dtype.hasobject:
        raise TypeError("a snapshot cannot hold an array of Python objects")
    return array.dtype.newbyteorder("<")


def dump(sections: list[Section]) -> bytes:
    header = json.dumps([section.describe() for section in sections]).encode()
    arrays = [array for section in sections for array in section.arrays.values()]
    body = b"".join(
        [
            _PREFIX.pack(MAGIC, FORMAT_VERSION, len(header)),
            header,
            *(array.astype(_stored_dtype(array), copy=False).tobytes() for array in arrays),
        ]
    )
    return body + hashlib.sha256(body).digest()


def load(snapshot: bytes, sections: list[Section]) -> None:
    """Write `snapshot` into `sections`, or raise ValueError and leave them as they were."""
    stored, data = _open(snapshot)
    expected = [section.describe() for section in sections]
    try:
        if _chain(stored) != _chain(expected):
            raise ValueError(f"the snapshot is of {_chain(stored)}, but this is {_chain(expected)}")
        for theirs, ours in zip(stored, expected, strict=True):
            _require_same(theirs, ours)
    except (KeyError, TypeError) as error:
        raise ValueError(f"the snapshot's header is damaged: {error!r}") from None
    arrays = [array for section in sections for array in section.arrays.values()]
    if len(data) != sum(array.nbytes for array in arrays):
        raise ValueError("the snapshot is damaged: its data is not as long as its header says")
    offset = 0
    for array in arrays:
        values = np.frombuffer(data, _stored_dtype(array), math.prod(array.shape), offset)
        array[...] = values.reshape(array.shape)
        offset += array.nbytes


def _open(snapshot: bytes) -> tuple[list[dict[str, Any]], memoryview]:
    if not isinstance(snapshot, bytes | bytearray | memoryview):
        raise TypeError(f"a snapshot is bytes, not {type(snapshot).__name__}")
    view = memoryview(snapshot)
    if view[: len(MAGIC)] != MAGIC:
        raise ValueError("these bytes are not a marlcore snapshot, or its start is damaged")
    if len(view) < _PREFIX.size + _DIGEST_BYTES:
        raise ValueError("the snapshot is damaged: it is cut short")
    _, version, header_bytes = _PREFIX.unpack_from(view)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"the snapshot has format version {version}, newer than the {FORMAT_VERSION} that this "
            "marlcore reads; upgrade marlcore"
        )
    body = view[:-_DIGEST_BYTES]
    if hashlib.sha256(body).digest() != view[-_DIGEST_BYTES:]:
        raise ValueError("the snapshot is damaged or cut short: its checksum does not match")
    data_start = _PREFIX.size + header_bytes
    return json.loads(bytes(body[_PREFIX.size : data_start])), body[data_start:]


def _chain(sections: list[dict[str, Any]]) -> str:
    return " + ".join(section["identity"]["kind"] for section in sections)


def _require_same(theirs: dict[str, Any], ours: dict[str, Any]) -> None:
    def facts(section: dict[str, Any]) -> dict[str, Any]:
        identity = dict(section["identity"])
        settings = identity.pop("settings", {})
        return identity | {f"setting {name}": value for name, value in settings.items()}

    stored, current = facts(theirs), facts(ours)
    for name in {**stored, **current}:
        if stored.get(name) != current.get(name):
            raise ValueError(
                f"the snapshot of {current['kind']} has {name} = {stored.get(name)!r}, but this "
                f"batch has {current.get(name)!r}"
            )
    if theirs["fields"] != ours["fields"]:
        raise ValueError(
            f"the snapshot of {current['kind']} has the fields {theirs['fields']}, but this batch "
            f"has {ours['fields']}"
        )
