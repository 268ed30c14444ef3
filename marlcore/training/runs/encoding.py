"""Python's plain values as JSON and named arrays, so that a checkpoint needs no pickle."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from marlcore.training.code import without_addresses

_TAG = "$"  # the key that marks a JSON object as something other than a dict
_SCALARS = (type(None), bool, int, float, str)
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


@dataclass(frozen=True)
class Unreadable:
    """Stands for a value that could not be stored. `text` describes it."""

    text: str

    def __repr__(self) -> str:
        return self.text

    def complaint(self, name: str) -> str:
        return f"{name} was {self.text}, which a file cannot hold; give it again"


@dataclass(frozen=True)
class Instance:
    """The `contents` of an object of the class `module:name`."""

    kind: str
    contents: Any

    def __hash__(self) -> int:
        """It may be a key. Its attributes are in a dict, which has no hash."""
        is_table = isinstance(self.contents, dict)
        return hash((self.kind, repr(self.contents) if is_table else self.contents))


def as_plain(value: Any) -> Any:
    """A setting's value without NumPy's scalars and paths, and with no object but `Unreadable`."""
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) in (*_SCALARS, Unreadable):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {as_plain(key): as_plain(item) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(as_plain, value))
    return Unreadable(f"<{without_addresses(repr(value)):.200}>")


def comparable(value: Any) -> Any:
    """Equal for all spellings of a value: TOML, for one, has no tuples."""
    value = as_plain(value)
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(comparable, value))
    return "nan" if isinstance(value, float) and value != value else value


def first_unreadable(value: Any) -> Unreadable | None:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return next(filter(None, map(first_unreadable, items)), None)
    return value if isinstance(value, Unreadable) else None


def encode(value: Any, arrays: dict[str, np.ndarray], path: str) -> Any:
    """Return JSON values. Each array goes into `arrays`, under a name that starts with `path`."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, torch.Tensor):
        tensor = value.detach().cpu()
        array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
        return {_TAG: "tensor", "value": encode(array, arrays, path)}
    if isinstance(value, np.ndarray):
        name = path if path not in arrays else f"{path}#{len(arrays)}"
        arrays[name] = value
        return {_TAG: "array", "value": name}
    if isinstance(value, np.generic):
        return {_TAG: "number", "value": [value.dtype.str, value.tobytes().hex()]}
    if isinstance(value, bytes):
        return {_TAG: "bytes", "value": value.hex()}
    if isinstance(value, Unreadable):
        return {_TAG: "unreadable", "value": value.text}
    if isinstance(value, Instance):
        return {_TAG: "instance", "value": [value.kind, encode(value.contents, arrays, path)]}
    if isinstance(value, dict):
        if all(type(key) is str and key.isprintable() and key != _TAG for key in value):
            return {key: encode(item, arrays, f"{path}/{key:.200}") for key, item in value.items()}
        return {_TAG: "dict", "value": encode(list(map(list, value.items())), arrays, path)}
    items = [
        item if type(item) in _SCALARS else encode(item, arrays, f"{path}/{index}")
        for index, item in enumerate(value)
    ]
    return items if isinstance(value, list) else {_TAG: type(value).__name__, "value": items}


def decode(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """The inverse of `encode`."""
    if isinstance(value, list):
        return [item if type(item) in _SCALARS else decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if _TAG not in value:
        return {key: decode(item, arrays) for key, item in value.items()}
    contents = decode(value["value"], arrays)
    match value[_TAG]:
        case "tensor":
            return torch.from_numpy(contents)
        case "array":
            return arrays[contents]
        case "number":
            return np.frombuffer(bytes.fromhex(contents[1]), contents[0])[0]
        case "bytes":
            return bytes.fromhex(contents)
        case "unreadable":
            return Unreadable(str(contents))
        case "instance":
            return Instance(*contents)
        case "dict":
            return dict(contents)
    return _COLLECTIONS[value[_TAG]](contents)
