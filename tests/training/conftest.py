import functools
import itertools

import pytest


@functools.cache
def _start_lazy_device():
    import torch._lazy.ts_backend

    torch._lazy.ts_backend.init()


@pytest.fixture
def other_device(monkeypatch):
    """A GPU, or else torch's lazy device, which likewise refuses the host's tensors."""
    import torch

    if torch.cuda.is_available():
        return "cuda"
    _start_lazy_device()

    # That device loses views that come several at a time, so they are taken one by one.
    def split(tensor, sizes, dim=0):
        starts = itertools.accumulate([0, *sizes])
        return tuple(tensor.narrow(dim, *span) for span in zip(starts, sizes, strict=False))

    def chunk(tensor, count, dim=0):
        return split(tensor, [tensor.shape[dim] // count] * count, dim)

    def unbind(tensor, dim=0):
        return tuple(tensor.select(dim, index) for index in range(tensor.shape[dim]))

    for function in (split, chunk, unbind):
        monkeypatch.setattr(torch.Tensor, function.__name__, function)
    return "lazy"
