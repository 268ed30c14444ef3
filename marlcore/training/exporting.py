"""`export`: a policy as an ONNX file, which needs neither marlcore nor torch."""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from marlcore.layout.trees import tree_items, tree_map
from marlcore.rollouts.archive import replacing
from marlcore.training.greedy_module import GreedyModule
from marlcore.training.policy import Policy

_EXAMPLE_ENVS = 13  # the exporter takes a length of 1 for a fixed one


def export(policy: Policy, path: str | os.PathLike[str]) -> dict[str, dict[str, str]]:
    """Write `GreedyModule(policy)` as an ONNX graph for any number of envs. See docs/seats.md.

    Returns:
        Its `"inputs"` and its `"outputs"`, with the type and the shape of each by name.
    """
    path = Path(path)
    if path.suffix.lower() != ".onnx" and path.exists():
        raise FileExistsError(f"{path} exists, and only an .onnx file would be replaced")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent}")
    if importlib.util.find_spec("onnxscript") is None:
        raise ImportError("export needs onnxscript: in marlcore's clone, pip install '.[export]'")
    flat = _Flat(GreedyModule(policy)).eval()
    inputs = _by_name(flat.example)
    outputs = _by_name(flat.answer(flat.example))
    envs = torch.export.Dim("envs")
    try:
        with _hushed():
            program = torch.onnx.export(
                flat,
                (list(inputs.values()),),
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_shapes=([{0: envs} for _ in inputs],),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        network = type(policy.actors[0].network).__name__
        raise ValueError(f"torch cannot export {network}: {cause:.400}") from error
    graph = program.model.graph
    if any(isinstance(value.shape[0], int) for value in graph.inputs):
        network = type(policy.actors[0].network).__name__
        raise ValueError(
            f"{network} fixes the number of envs, as len(tensor) or a loop over them does; use "
            "tensor.shape[0] and whole-tensor operations"
        )
    for node in graph.all_nodes():
        node.metadata_props.clear()  # they quote the source, with this machine's paths
    with replacing(path) as unfinished:
        unfinished.write_bytes(program.model_proto.SerializeToString())
    return {
        title: {name: _described(tensor) for name, tensor in tensors.items()}
        for title, tensors in (("inputs", inputs), ("outputs", outputs))
    }


class _Flat(nn.Module):
    """Takes and returns the leaves of the module's arguments and results, in order."""

    def __init__(self, module: GreedyModule) -> None:
        super().__init__()
        self.module, self.example = module, module.example_inputs(_EXAMPLE_ENVS)

    def answer(self, inputs: dict[str, Any]) -> dict[str, Any]:
        found = self.module(**inputs)
        if not self.module.memory_size:
            return {"actions": found}
        return {"actions": found[0], "new_memory": found[1]}

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        given = iter(tensors)
        return list(_by_name(self.answer(tree_map(lambda _: next(given), self.example))).values())


def _by_name(tree: dict[str, Any]) -> dict[str, Tensor]:
    return {".".join(map(str, path)): tensor for path, tensor in tree_items(tree)}


def _described(tensor: Tensor) -> str:
    shape = ", ".join(map(str, ["envs", *tensor.shape[1:]]))
    return f"{str(tensor.dtype).removeprefix('torch.')} [{shape}]"


@contextlib.contextmanager
def _hushed() -> Iterator[None]:
    """The exporter remarks on torch's own deprecations, and on libraries that it does not need."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            warnings.filterwarnings("ignore", ".*axis name")
            yield
    finally:
        logger.setLevel(level)
