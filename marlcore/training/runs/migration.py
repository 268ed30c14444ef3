"""Turns a checkpoint of format 1 into format 2, as it is read."""

from __future__ import annotations

import ast
import hashlib
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from marlcore.compiled.registry import is_built_in, resolve_game
from marlcore.engine.snapshot import without_outermost
from marlcore.training.runs.encoding import Instance, Unreadable

_LAYER = ("weight", "bias")
_MLP = {
    f"{layer}.{part}": f"layers.{part}{index}"
    for index, layer in enumerate(("first", "second", "last"))
    for part in _LAYER
}
_GRU = {
    "first.weight": "first.weight0", "first.bias": "first.bias0",
    "cell.weight_ih": "recurrent.input_weight", "cell.weight_hh": "recurrent.memory_weight",
    "cell.bias_ih": "recurrent.input_bias", "cell.bias_hh": "recurrent.memory_bias",
    "last.weight": "layers.weight0", "last.bias": "layers.bias0",
}  # fmt: skip
_CONV = {f"{layer}.{part}": f"{layer}.{part}" for layer in ("first", "second") for part in _LAYER}
_CONV |= {
    f"{layer}.{part}": f"layers.{part}{index}"
    for index, layer in enumerate(("third", "last"))
    for part in _LAYER
}
#: Each network's old names with the new, in the order in which they lay in its flat arrays.
_NAMES = {"mlp": _MLP, "gru": _GRU, "conv": _CONV, "conv_channels_first": _CONV}


def is_of_format_1(header: Mapping[str, Any]) -> bool:
    """Whether `from_format_1` made that header. No other lacks labels."""
    return not header["labels"]


def from_format_1(
    old: dict[str, Any], arrays: dict[str, np.ndarray]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the header and the state."""
    settings, memory = dict(old["settings"]), {}
    weights, moments = dict[str, Any](), dict[str, Any]()
    is_central = settings["critic"] == "central"
    for index in range(len(old["groups"])):
        name, model = f"actor{index}", f"actors.{index}"
        names = {"log_std": "log_stds.0"}
        names |= {key: f"networks.0.{new}" for key, new in _NAMES[settings["network"]].items()}
        shapes = {f"{model}.{new}": arrays[f"{name}/{key}"].shape for key, new in names.items()}
        flat = np.concatenate([arrays[f"{name}/{key}"].ravel() for key in names])
        _add_model(arrays, name, model, shapes, flat, weights, moments)
        if f"{name}/memory" in arrays:
            memory[name] = arrays[f"{name}/memory"]
    for index, group in enumerate(old["groups"][: 1 if is_central else None]):
        name, model = f"critic{index}", f"critics.{index}"
        scale, hidden = arrays[f"{name}/scale"], settings["critic_hidden"]
        inputs = arrays[f"{name}/inputs"].shape[1] + (not is_central) * (
            group["stop"] - group["start"]
        )
        sizes = [(hidden, inputs), (hidden,), (hidden, hidden), (hidden,)]
        sizes += [(scale.shape[1], hidden), (scale.shape[1],)]
        shapes = dict(zip([f"{model}.networks.0.{n}" for n in _MLP.values()], sizes, strict=True))
        _add_model(arrays, name, model, shapes, arrays[f"{name}/weights"], weights, moments)
        is_known = np.full((1, scale.shape[1]), arrays[f"{name}/optimizer.count"] > 0)
        weights[f"{model}.scale"] = torch.from_numpy(np.concatenate([scale, is_known])).float()

    process: dict[str, Any] = {"policy": {"generator": arrays["generator"], "memory": memory}}
    if "snapshot" in arrays:
        snapshot = arrays["snapshot"].tobytes()  # a wrapper then summed the team's rewards
        snapshot = without_outermost(snapshot) if settings["team_reward"] else snapshot
        process["snapshot"] = np.frombuffer(snapshot, np.uint8)
    state = {"algorithm": weights, "optimizers": {"updater": Instance("", moments)}}
    return _header(old), state | {"wrappers": {}, "per_env": {}, "processes": [process]}


def _header(old: dict[str, Any]) -> dict[str, Any]:
    try:
        env_settings = ast.literal_eval(old["env_settings"])
    except (ValueError, SyntaxError):
        env_settings = _keywords_of(old["env_settings"])
    settings = old["settings"] | {"layer_norm": False, "share": True, "processes": 1}
    settings["algorithm"] = "mappo" if settings["critic"] == "central" else "ippo"
    view = {}
    if is_built_in(old["env"]):
        name, game, named = resolve_game(old["env"])
        given = named | env_settings
        view = {"game": name} | {
            key: given.get(key, setting.default)
            for key, setting in game.settings.items()
            if setting.changes_view and given.get(key, setting.default) is not None
        }
    groups = [group | {"is_apart": old["is_grouped"]} for group in old["groups"]]
    recipe = json.dumps([old["env"], old["env_settings"], old["seed"], old["groups"]])
    return {key: old[key] for key in ("env", "seed", "steps", "seconds", "curve")} | {
        "id": hashlib.sha256(recipe.encode()).hexdigest()[:16],
        "env_settings": env_settings,
        "settings": settings,
        "labels": {},
        "tuned": {},
        "configuration": None,
        "policy": {"kind": "stochastic", "groups": groups, "view": view},
        "files": ["settings.toml", "results.json", "curve.png", "video.mp4"],
        "final": None,
        "stopped_by": None,
    }


def _keywords_of(text: str) -> dict[str, Any]:
    """Read a dict's text in which NumPy's numbers are calls, such as `np.float64(0.5)`."""
    try:
        table: Any = ast.parse(text, mode="eval").body
    except SyntaxError:
        return {"settings": Unreadable(text)}
    keywords = {}
    for key, value in zip(table.keys, table.values, strict=True):
        is_numpy = isinstance(value, ast.Call) and ast.unparse(value.func).startswith("np.")
        try:
            keywords[key.value] = ast.literal_eval(value.args[0] if is_numpy else value)
        except ValueError:
            keywords[key.value] = Unreadable(ast.unparse(value))
    return keywords


def _add_model(
    arrays: dict[str, np.ndarray],
    name: str,
    model: str,
    shapes: dict[str, tuple[int, ...]],
    flat: np.ndarray,
    weights: dict[str, Any],
    moments: dict[str, Any],
) -> None:
    """Add one network's weights, the statistics of its inputs, and its optimizer's moments."""
    weights |= _by_name(flat, shapes)
    means, squares = (_by_name(arrays[f"{name}/optimizer.{k}"], shapes) for k in ("mean", "square"))
    count = torch.tensor(float(arrays[f"{name}/optimizer.count"]))
    moments |= {key: {"mean": means[key], "square": squares[key], "count": count} for key in means}
    rows, total, total_squares = arrays[f"{name}/inputs"]
    mean = total / np.maximum(rows, 1)
    variance = np.maximum(total_squares / np.maximum(rows, 1) - mean**2, 0)
    # The least spread was 0.1, which is what gaps of 1 give.
    statistics = np.array([rows, mean, variance, rows, 0 * mean, 0 * mean])
    weights[f"{model}.standardiser._extra_state"] = torch.from_numpy(statistics)


def _by_name(flat: np.ndarray, shapes: dict[str, tuple[int, ...]]) -> dict[str, torch.Tensor]:
    """Matrices were `[outputs, inputs]`."""
    pieces = torch.from_numpy(flat).split([math.prod(shape) for shape in shapes.values()])
    tensors = {name: piece.view(shapes[name]) for name, piece in zip(shapes, pieces, strict=True)}
    return {n: t.T.contiguous() if t.ndim == 2 else t for n, t in tensors.items() if t.numel()}
