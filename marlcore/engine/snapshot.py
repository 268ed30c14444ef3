"""The snapshot format: self-describing sections of named arrays. See docs/snapshots.md."""

from __future__ import annotations

import hashlib
import json
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype

from marlcore.engine.migrations import bring_up_to_date

MAGIC = b"MARLSNAP"
FORMAT_VERSION = 1
_PREFIX = struct.Struct("<8sIQ")  # magic, format version, bytes of the JSON header
_DIGEST_BYTES = 32


@dataclass(frozen=True)
class Section:
    """One layer of a batch, either live or as a snapshot stored it.

    Attributes:
        identity: Its `kind`, and whatever else a snapshot must share with it, as JSON values.
        arrays: Its state. Restoring writes into those of a live section.
        upgrade: Changes a stored section, in place, to fit this one: an earlier version's, say.
        check: Raises ValueError if stored arrays of the right form would be unsafe to play on.
        pack: Returns more arrays to store, whose sizes vary. `upgrade` takes them out again.
        finish: Called once the stored arrays have been written.
    """

    identity: dict[str, Any]
    arrays: dict[str, np.ndarray]
    upgrade: Callable[[Section], None] | None = None
    check: Callable[[dict[str, np.ndarray]], None] | None = None
    pack: Callable[[], dict[str, np.ndarray]] | None = None
    finish: Callable[[], None] | None = None

    def describe(self) -> dict[str, Any]:
        fields = [
            {"name": name, "dtype": _stored_dtype(array).descr, "shape": array.shape}
            for name, array in self.arrays.items()
        ]
        return json.loads(json.dumps({"identity": self.identity, "fields": fields}, default=_plain))


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a snapshot cannot hold the setting {value!r:.80}")


def _stored_dtype(array: np.ndarray) -> np.dtype:
    if array.dtype.hasobject:
        raise TypeError("a snapshot cannot hold an array of Python objects")
    return array.dtype.newbyteorder("<")


def dump(sections: list[Section]) -> bytes:
    sections = [replace(s, arrays=s.arrays | s.pack()) if s.pack else s for s in sections]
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
    header, data = _open(snapshot)
    try:
        stored = _read_sections(json.loads(header), data)
        if _chain(stored) != _chain(sections):
            raise ValueError(f"the snapshot is of {_chain(stored)}, but this is {_chain(sections)}")
        for theirs, ours in zip(stored, sections, strict=True):
            if ours.upgrade:
                ours.upgrade(theirs)
            bring_up_to_date(theirs.identity, theirs.arrays)
            _require_same(theirs.describe(), ours.describe())
    except (KeyError, TypeError, AttributeError, RecursionError, json.JSONDecodeError) as error:
        raise ValueError(f"the snapshot's header is damaged: {error!r}") from None
    for theirs, ours in zip(stored, sections, strict=True):
        try:
            _require_plain_bools(theirs.arrays)
            if ours.check:
                ours.check(theirs.arrays)
        except ValueError as error:
            raise ValueError(f"the snapshot of {_chain([ours])} is damaged: {error}") from None
    for theirs, ours in zip(stored, sections, strict=True):
        for name, array in ours.arrays.items():
            array[...] = theirs.arrays[name]
        if ours.finish:
            ours.finish()


def without_outermost(snapshot: bytes) -> bytes:
    """The snapshot of the batch within the outermost wrapper that has state."""
    header, data = _open(snapshot)
    return dump(_read_sections(json.loads(header), data)[:-1])


def _read_sections(header: list[dict[str, Any]], data: memoryview) -> list[Section]:
    too_short = ValueError("the snapshot is damaged: its data is not as long as its header says")
    sections, offset = [], 0
    for described in header:
        sections.append(Section(described["identity"], {}))
        for field in described["fields"]:
            dtype, count = _read_dtype(field["dtype"]), math.prod(field["shape"])
            if not 0 <= count * dtype.itemsize <= len(data) - offset:
                raise too_short
            values = np.frombuffer(data, dtype, count, offset).reshape(field["shape"])
            sections[-1].arrays[field["name"]] = values.copy()
            offset += values.nbytes
    if offset != len(data):
        raise too_short
    return sections


def _read_dtype(descr: Any) -> np.dtype:
    """Invert `dtype.descr`, whose tuples JSON has turned into lists."""
    if isinstance(descr, str):
        return np.dtype(descr)
    if len(descr) == 1 and not descr[0][0]:
        return np.dtype(descr[0][1])
    fields = [(name, _read_dtype(kind).descr, *map(tuple, shape)) for name, kind, *shape in descr]
    plain: Any = [(n, d if d[0][0] else d[0][1], *shape) for n, d, *shape in fields]
    return descr_to_dtype(plain)


def _require_plain_bools(arrays: dict[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        if array.dtype == bool and array.view(np.uint8).max(initial=0) > 1:
            raise ValueError(f"{name} holds a bool that is neither 0 nor 1")


def _open(snapshot: bytes) -> tuple[bytes, memoryview]:
    """Return the header and the data."""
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
    return bytes(body[_PREFIX.size : data_start]), body[data_start:]


def _chain(sections: list[Section]) -> str:
    return " + ".join(section.identity["kind"] for section in sections)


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
    stored, current = ({field["name"]: field for field in one["fields"]} for one in (theirs, ours))
    for name in {**stored, **current}:
        if stored.get(name) != current.get(name):
            raise ValueError(
                f"the snapshot of {ours['identity']['kind']} has the field {name} as "
                f"{stored.get(name)}, but this batch has {current.get(name)}"
            )
