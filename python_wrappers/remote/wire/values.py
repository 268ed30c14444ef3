"""Python values as JSON with tags, and their arrays as raw bytes beside it. See docs/wire.md."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import GraphInstance

MAX_DEPTH = 100
MAX_AXES = 32
DTYPES = {
    name: np.dtype(name).newbyteorder("<")
    for name in (
        "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
        "float16", "float32", "float64", "complex64", "complex128",
    )
}  # fmt: skip
#: What reading data of the wrong form raises, before it is explained as a WireError.
WRONG_FORM = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


class WireError(ValueError):
    """A message is refused. `code` is one of the refusals of docs/wire.md."""

    def __init__(self, reason: str, code: str = "malformed") -> None:
        super().__init__(reason)
        self.code = code


def dump_json(tree: Any) -> bytes:
    return json.dumps(tree, separators=(",", ":"), allow_nan=False).encode()


def load_json(text: Any) -> Any:
    return json.loads(str(text, "utf-8"))


def read_shape(shape: Any) -> tuple[int, ...]:
    fits = isinstance(shape, list) and len(shape) <= MAX_AXES
    if not (fits and all(type(size) is int and 0 <= size < 1 << 31 for size in shape)):
        raise WireError(f"{shape!r:.80} is not a shape")
    return tuple(shape)


def read_dtype(name: Any) -> np.dtype:
    if not isinstance(name, str) or name not in DTYPES:
        raise WireError(f"{name!r:.80} is not a dtype of the wire")
    return DTYPES[name]


def pack(value: Any, lenient: bool = False) -> tuple[bytes, bytes]:
    """`(JSON, blob)`. An object with no form on the wire raises TypeError, or becomes its repr."""
    packer = _Packer(lenient)
    return dump_json(packer.pack(value, 0)), b"".join(packer.chunks)


def unpack(text: Any, blob: Any) -> Any:
    """The inverse of `pack`. It builds plain data and arrays of numbers, and nothing else."""
    try:
        return _Unpacker(blob).unpack(load_json(text), 0)
    except WireError:
        raise
    except WRONG_FORM as error:
        raise WireError(f"the body is not a value: {type(error).__name__}: {error}") from None


def object_array(items: list[Any], shape: tuple[int, ...]) -> np.ndarray:
    if not isinstance(items, list) or len(items) != math.prod(shape):
        raise WireError(f"an array of objects of the shape {shape} needs a list of as many values")
    return np.fromiter(items, object, len(items)).reshape(shape)


class _Packer:
    def __init__(self, lenient: bool) -> None:
        self.lenient = lenient
        self.chunks: list[bytes] = []
        self.size = 0

    def pack(self, value: Any, depth: int) -> Any:
        if isinstance(value, np.ndarray | np.generic) and value.dtype.name in DTYPES:
            offset = self.attach(np.asarray(value, DTYPES[value.dtype.name]).tobytes())
            if isinstance(value, np.generic):
                return {"$scalar": [value.dtype.name, offset]}
            return {"$array": [value.dtype.name, value.shape, offset]}
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {"$float": repr(value)}
        if isinstance(value, bytes):
            return {"$bytes": [len(value), self.attach(value)]}
        if depth >= MAX_DEPTH:
            return self.give_up(value, f"a value is nested more than {MAX_DEPTH} levels deep")

        def each(items: Any) -> list[Any]:
            return [self.pack(item, depth + 1) for item in items]

        if isinstance(value, list):
            return each(value)
        if isinstance(value, Mapping):
            if all(isinstance(key, str) and not key.startswith("$") for key in value):
                return dict(zip(value, each(value.values()), strict=True))
            return {"$dict": [each(pair) for pair in value.items()]}
        if isinstance(value, np.ndarray) and value.dtype.kind in "OUS":
            return {"$objects": [value.shape, each(value.ravel().tolist())]}
        for tag, kind in (("$graph", GraphInstance), ("$tuple", tuple), ("$set", set)):
            if isinstance(value, kind):
                return {tag: each(value)}
        return self.give_up(
            value,
            f"a value of type {type(value).__name__} cannot be sent: nothing is pickled, so only "
            "None, numbers, text, bytes, arrays, and lists, tuples, sets and dicts of them travel",
        )

    def give_up(self, value: Any, reason: str) -> str:
        if not self.lenient:
            raise TypeError(reason)
        return repr(value)

    def attach(self, data: bytes) -> int:
        self.chunks.append(data)
        self.size += len(data)
        return self.size - len(data)


class _Unpacker:
    def __init__(self, blob: Any) -> None:
        self.blob = blob
        self.budget = len(blob)  # so that a small message cannot name the same bytes many times

    def unpack(self, node: Any, depth: int) -> Any:
        if not isinstance(node, list | dict):
            return node
        if depth > MAX_DEPTH:
            raise WireError(f"a value is nested more than {MAX_DEPTH} levels deep")

        def each(items: Any) -> list[Any]:
            return [self.unpack(item, depth + 1) for item in items]

        match node:
            case list():
                return each(node)
            case dict() if not any(key.startswith("$") for key in node):
                return dict(zip(node, each(node.values()), strict=True))
            case {"$array": [dtype, shape, offset]}:
                return self.array(read_dtype(dtype), read_shape(shape), offset)
            case {"$scalar": [dtype, offset]}:
                return self.array(read_dtype(dtype), (), offset)[()]
            case {"$bytes": [size, offset]}:
                return self.array(DTYPES["uint8"], read_shape([size]), offset).tobytes()
            case {"$float": "nan" | "inf" | "-inf" as name}:
                return float(name)
            case {"$tuple": list(items)}:
                return tuple(each(items))
            case {"$set": list(items)}:
                return set(each(items))
            case {"$graph": list(items)}:
                return GraphInstance(*each(items))
            case {"$dict": list(pairs)}:
                return dict(map(each, pairs))
            case {"$objects": [shape, list(items)]}:
                return object_array(each(items), read_shape(shape))
        raise WireError(f"{node!r:.80} is not a tagged value")

    def array(self, dtype: np.dtype, shape: tuple[int, ...], offset: Any) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        self.budget -= size
        if type(offset) is not int or self.budget < 0 or not 0 <= offset <= len(self.blob) - size:
            raise WireError("an array of the body lies outside the blob")
        return np.frombuffer(self.blob, dtype, math.prod(shape), offset).reshape(shape).copy()
