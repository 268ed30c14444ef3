"""Torch's and NumPy's global state: fixed while marlcore works, and put back for the caller."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from marlcore.python_envs.generators import drawing_from, global_states, seed_globals

_CPU = torch.device("cpu")


@contextlib.contextmanager
def isolated(device: torch.device = _CPU) -> Iterator[None]:
    """One thread gives the same bits on any machine of a kind. Processes use the other cores."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(drawing_from(global_states()))
        if module := _generators_of(device):
            stack.callback(module.set_rng_state, module.get_rng_state(device), device)
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.enter_context(torch.enable_grad())
        if torch.get_default_device() != _CPU:
            stack.enter_context(_CPU)
        yield


def reseed(entropy: Sequence[int], device: torch.device = _CPU) -> np.random.Generator:
    """Seed the global generators, so that no checkpoint needs their states. Return one more."""
    rng = np.random.default_rng(entropy)
    seed = int(rng.integers(2**32))
    seed_globals(seed)
    torch.default_generator.manual_seed(seed)
    if module := _generators_of(device):
        module.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
    return rng


@contextlib.contextmanager
def flushing_subnormals() -> Iterator[None]:
    """Idle weights' moments sink to subnormal numbers, which are many times slower.

    Envs must not step meanwhile, as their results would change.
    """
    was_flushing = not np.float32(1e-30) * np.float32(1e-10)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)


def require_device(name: str) -> torch.device:
    device = torch.device(name)
    try:
        torch.zeros(1).to(device).cpu()
    except (AssertionError, RuntimeError, ImportError) as error:
        raise ValueError(f"device = {name!r} cannot be used here: {error!s:.200}") from None
    return device


def _generators_of(device: torch.device) -> Any:
    module = getattr(torch, device.type, None)
    return module if hasattr(module, "get_rng_state") else None
