import torch


def weights(module):
    return torch.cat([part.detach().flatten() for part in module.parameters()])


def assert_learnt(before, after):
    assert after.isfinite().all() and not torch.equal(before, after)
