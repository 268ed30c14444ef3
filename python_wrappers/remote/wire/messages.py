"""A message: a header, then a table, a body, a blob and arrays."""

from __future__ import annotations

import struct
import traceback
from typing import Any

import zmq

from marlcore import EnvError
from marlcore._ext.wrappers.codec import joined
from marlcore.errors import UnknownOptionError
from marlcore.wrappers.remote.wire.values import WireError, pack, unpack

MAGIC = b"MARL"
VERSION = 1
#: magic, version, kind, id, first, count, ended, and the bytes of the table, body and blob
HEADER = struct.Struct("<4sHHQIIIIII")
HELLO, RESET, STEP, CALL, BYE = 1, 2, 3, 4, 5
DESCRIPTION, FRAME, RESULT, ERROR, PROBE = 101, 102, 103, 104, 105

MAX_REPLY_BYTES = 1 << 30
DEFAULT_MAX_REQUEST_BYTES = 64 << 20
#: Below this size a copy costs less than lending the bytes to ZeroMQ's thread.
ZERO_COPY_BYTES = 512 << 10
#: PADDING[size & 7] brings `size` bytes to a multiple of 8.
PADDING = tuple(bytes(-size % 8) for size in range(8))
NO_BODY = (b"", b"")
# Plain integers: arithmetic on pyzmq's enums takes a microsecond.
NOBLOCK, _MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)

#: The only exceptions that a refusal can name; any other arrives as the nearest of these.
_EXCEPTIONS = {
    kind.__name__: kind
    for kind in (
        UnknownOptionError, PermissionError, NotImplementedError, AttributeError, IndexError,
        TypeError, ValueError, RuntimeError,
    )
}  # fmt: skip
_FAILURE_FACTS = {"env_index": int, "phase": str, "seed": int, "episode_step": int}


def compose(
    kind: int,
    request_id: int,
    envs: range = range(0),
    body: tuple[bytes, bytes] = NO_BODY,
    arrays: list[Any] | None = None,
    table: bytes = b"",
    ended: int = 0,
) -> bytes:
    """`body` is from `pack`; `arrays` hold numbers."""
    text, blob = body
    header = HEADER.pack(
        MAGIC, VERSION, kind, request_id, envs.start, len(envs), ended,
        len(table), len(text), len(blob),
    )  # fmt: skip
    if text:
        sections = [part for data in (table, text, blob) for part in (data, PADDING[len(data) & 7])]
        header = b"".join([header, *sections])
    elif table:
        header = b"".join([header, table, PADDING[len(table) & 7]])
    return joined(header, arrays) if arrays else header


def send(socket: zmq.Socket, *frames: Any) -> None:
    """Never blocks. A large frame is lent: ZeroMQ holds a reference until it has gone out."""
    for frame in frames[:-1]:
        socket.send(frame, _MORE, len(frame) < ZERO_COPY_BYTES)
    socket.send(frames[-1], NOBLOCK, len(frames[-1]) < ZERO_COPY_BYTES)


class Message:
    """A received message whose header is sound.

    Its arrays start at `data[start]`, and go on in `rest`, its further ZeroMQ frames.
    """

    __slots__ = (
        "_blob", "_body", "count", "data", "ended", "first", "id", "kind", "rest", "start", "table",
    )  # fmt: skip

    def __init__(self, data: memoryview, *rest: memoryview) -> None:
        self.rest = rest
        if len(data) < HEADER.size:
            _require_ours(data)
            raise WireError(f"the message is cut: {len(data)} bytes, where a header has 40")
        (
            magic,
            version,
            self.kind,
            self.id,
            self.first,
            self.count,
            self.ended,
            table,
            body,
            blob,
        ) = HEADER.unpack_from(data)
        if magic != MAGIC or (version != VERSION and self.kind != ERROR):
            _require_ours(data)
        body_at = HEADER.size + (table + 7 & -8)
        blob_at = body_at + (body + 7 & -8)
        self.data, self.start = data, blob_at + (blob + 7 & -8)
        if self.start > len(data):
            raise WireError(
                f"the message is cut: {len(data)} bytes, but its header counts {self.start}"
            )
        self.table = data[HEADER.size : HEADER.size + table].tobytes() if table else b""
        self._body, self._blob = (body_at, body), (blob_at, blob)

    def body(self) -> Any:
        if not self._body[1]:
            return None
        return unpack(*(self.data[at : at + size] for at, size in (self._body, self._blob)))


def _require_ours(data: memoryview) -> None:
    if not MAGIC.startswith(bytes(data[:4])):
        raise WireError(f"not a marlcore message: it starts with {bytes(data[:4])!r}")
    if len(data) >= 6 and (version := int.from_bytes(data[4:6], "little")) != VERSION:
        raise WireError(
            f"the message has protocol version {version}, but its reader has {VERSION}", "version"
        )


def request_id_of(data: memoryview) -> int:
    """For answering a message that may be broken: 0 if it has none."""
    return int.from_bytes(data[8:16], "little") if len(data) >= 16 and data[:4] == MAGIC else 0


def error_body(error: Exception, moved: bool) -> dict[str, Any]:
    """What an ERROR says. `moved` is whether the request may have reached an env's state."""
    if isinstance(error, WireError):
        return {"code": error.code, "message": str(error)}
    trace = "".join(traceback.format_exception(error))
    if isinstance(error, EnvError):
        facts = {name: getattr(error, name) for name in _FAILURE_FACTS}
        return {
            "code": "failed",
            "message": str(error.args[0]),
            "traceback": error.remote_traceback or trace,
            **{k: v if v is None else _FAILURE_FACTS[k](v) for k, v in facts.items()},
        }
    name = next((name for name, kind in _EXCEPTIONS.items() if isinstance(error, kind)), None)
    if moved or name is None:
        return {"code": "failed", "message": f"{type(error).__name__}: {error}", "traceback": trace}
    return {"code": "invalid", "message": str(error), "exception": name}


def read_error(message: Message, address: str) -> Exception:
    """The exception to raise for an ERROR."""
    body = message.body()
    if not isinstance(body, dict) or not isinstance(code := body.get("code"), str):
        raise WireError("an ERROR has no code")
    text = f"{address}: {body.get('message')}"
    if code == "invalid":
        return _EXCEPTIONS.get(str(body.get("exception")), ValueError)(text)
    if code != "failed":
        return WireError(f"it refused a request: {body.get('message')}", code)
    facts = {k: body[k] for k, kind in _FAILURE_FACTS.items() if type(body.get(k)) is kind}
    trace = body.get("traceback")
    return EnvError(text, **facts, remote_traceback=trace if isinstance(trace, str) else None)


def refusal(request_id: int, error: Exception, moved: bool = False) -> bytes:
    return compose(ERROR, request_id, body=pack(error_body(error, moved)))
