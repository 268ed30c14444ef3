"""`ToTorch`. The staging that a GPU gets is also run with the CPU as its target."""

import pytest

pytest.importorskip("torch")

import numpy as np
import torch

import marlcore
from marlcore.layout.trees import tree_items, tree_map
from marlcore.wrappers import AliveFirst, FixedOpponent
from marlcore.wrappers.adapters import ToTorch, transfer
from tests.support.adapter_envs import Counter, inline

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("error")]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SOURCES = {
    "battle": lambda: AliveFirst(marlcore.make("battle", 5, map_name="3m", max_episode_steps=4)),
    "tag": lambda: marlcore.make("tag", 2000, max_cycles=4),  # large arrays are lent
    "python": lambda: inline(Counter),
}


def assert_same(tensors, arrays):
    for (path, tensor), (_, array) in zip(tree_items(tensors), tree_items(arrays), strict=True):
        got = tensor if array.dtype.hasobject else tensor.cpu().numpy()
        np.testing.assert_array_equal(got, array, str(path), strict=True)


@pytest.fixture(params=["cpu", "staged", pytest.param("cuda", marks=needs_gpu)])
def device(request, monkeypatch):
    if request.param == "staged":
        monkeypatch.setattr(transfer, "to_tensors", transfer.staged_copy)
    return "cuda" if request.param == "cuda" else "cpu"


@pytest.mark.parametrize("name", SOURCES)
def test_tensors_equal_the_arrays_and_never_change(name, device):
    with ToTorch(SOURCES[name](), device) as env, SOURCES[name]() as twin:
        got, expected = [env.reset(seed=0)], [twin.reset(seed=0)]
        for _ in range(12):
            got.append(env.step(actions := env.sample_actions()))
            expected.append(tree_map(np.copy, twin.step(actions)))
    assert env.closed and got[1][1].device.type == device
    assert_same(tuple(got), tuple(expected))


def test_the_cpu_copies_nothing():
    class Spy(marlcore.VectorWrapper):
        def step(self, actions):
            self.last = super().step(actions)
            return self.last

    env = ToTorch(Spy(SOURCES["tag"]()))
    env.reset(seed=0)
    result = env.step(env.sample_actions())
    for (_, tensor), (_, array) in zip(tree_items(result), tree_items(env.last), strict=True):
        assert tensor.data_ptr() == array.ctypes.data


def test_staging_makes_one_transfer_of_any_arrays(monkeypatch):
    arrays = {
        "odd": np.array([True, False, True]),
        "strided": (np.arange(24.0).reshape(4, 6)[:, ::2], np.arange(5, dtype=np.int16)[::-1]),
        "empty": np.zeros((2, 0), np.float32),
        "image": np.full((2, 3, 3), 200, np.uint8),
        "words": np.array(["a", None]),
    }
    copies, to = [], torch.Tensor.to
    monkeypatch.setattr(torch.Tensor, "to", lambda *a, **k: copies.append(1) or to(*a, **k))
    tensors = transfer.staged_copy(arrays, torch.device("cpu"))
    assert len(copies) == 1
    assert_same(tensors, arrays)
    parts = [tensor for _, tensor in tree_items(tensors) if torch.is_tensor(tensor)]
    assert all(part.untyped_storage().nbytes() == part.nbytes for part in parts)


@pytest.mark.parametrize("name", ["battle", "tag"])
def test_a_step_goes_through_torch_save(name, device, tmp_path):
    with ToTorch(SOURCES[name](), device) as env, SOURCES[name]() as twin:
        env.reset(seed=0), twin.reset(seed=0)
        for _ in range(4):  # the last one ends the episodes
            torch.save(env.step(actions := env.sample_actions()), tmp_path / "step.pt")
            assert_same(torch.load(tmp_path / "step.pt", weights_only=True), twin.step(actions))


def test_changing_the_reward_in_place_does_not_break_a_backward_pass(device):
    env = ToTorch(marlcore.make("spread", 4), device)
    env.reset(seed=0)
    obs, reward, *_ = env.step(env.sample_actions())
    weight = torch.ones(18, requires_grad=True, device=device)
    loss = (obs * weight).sum()
    reward *= 2
    loss.backward()
    torch.testing.assert_close(weight.grad, obs.sum((0, 1)))


def test_parts_snapshots_and_partial_resets(device):
    env = ToTorch(marlcore.make("spread", 4, continuous_actions=True), device)
    first, _ = env.reset(seed=0)
    snapshot = env.snapshot()
    actions = torch.rand(4, 3, 5, requires_grad=True, device=device)
    whole = env.step(actions)[0]
    assert torch.equal(env.restore(snapshot)[0], first)
    part = env.split(2)[1]
    part.send(actions[2:])
    assert marlcore.wait([part]) == [part]
    assert torch.equal(part.recv()[0], whole[2:])
    mask = torch.tensor([True, False, False, False], device=device)
    obs, _ = env.reset(options={"reset_mask": mask})
    assert torch.equal(obs[1], first[1]) and not torch.equal(obs[0], first[0])


def test_a_new_opponent_reaches_the_wrapper():
    batch = FixedOpponent(marlcore.make("tag"), "agent", lambda frame: [[0]])
    env = ToTorch(batch)
    env.policy = rival = lambda frame: [[1]]
    assert batch.policy is rival and env.policy is rival


def test_refusals():
    with pytest.raises(TypeError, match="takes a batch"):
        ToTorch(Counter())
    for device in ("gpu", "cuda:99"):
        with pytest.raises(ValueError, match=f"cannot use the device '{device}'"):
            ToTorch(marlcore.make("spread"), device)
    with pytest.raises(TypeError, match="wraps a batch"):
        AliveFirst(ToTorch(marlcore.make("spread")))
