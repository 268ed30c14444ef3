"""The layers beside torch's own, and what a user's network must look like."""

import pytest

pytest.importorskip("torch")

import numpy as np
import torch
from torch import nn

import marlcore
from marlcore.training import load
from marlcore.training.networks import Dense, GruLayer, judge_choices
from marlcore.training.networks.choices import judge_in_torch
from tests.training.support import Signs, tiny, weights

pytestmark = pytest.mark.heavy


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def require_alike(ours, theirs, sources):
    """Outputs, gradients, and gradients of gradients."""
    slopes = [torch.randn_like(part) for part in theirs()]
    found = []
    for function in (ours, theirs):
        first = torch.autograd.grad(function(), sources, slopes)
        graphs = torch.autograd.grad(function(), sources, slopes, create_graph=True)
        size = sum(gradient.square().sum() for gradient in graphs)
        found.append(
            [*function(), *first, *torch.autograd.grad(size, sources, materialize_grads=True)]
        )
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("layer_norm", [False, True])
def test_dense_equals_plain_torch(layer_norm):
    dense = Dense(13, 40, 64, 5, layer_norm=layer_norm)
    inputs, alive = torch.randn(30, 3, 13, requires_grad=True), torch.rand(30, 3) < 0.7
    require_alike(
        lambda: [dense(inputs, alive)],
        lambda: [dense.in_torch(inputs, alive, *dense.parameters())],
        [inputs, *dense.parameters()],
    )


def test_the_gru_equals_plain_torch_and_torchs_own():
    layer, theirs = GruLayer(7, 20), nn.GRU(7, 20)
    inputs, memory = torch.randn(9, 4, 2, 7, requires_grad=True), torch.randn(4, 2, 20)
    given = inputs, torch.rand(9, 4, 2) < 0.7, memory.requires_grad_(), torch.rand(9, 4) < 0.2
    require_alike(
        lambda: layer(*given),
        lambda: layer.in_torch(*given, *layer.parameters()),
        [inputs, memory, *layer.parameters()],
    )
    input_weight, memory_weight, input_bias, memory_bias = theirs.parameters()
    copied = input_weight.T, input_bias, memory_weight.T, memory_bias
    layer.load_state_dict(dict(zip(layer.state_dict(), copied, strict=True)))
    found, _ = layer(inputs, given[1] | True, memory, given[3] & False)
    right, _ = theirs(inputs.flatten(1, 2), memory.reshape(1, 8, 20))
    torch.testing.assert_close(found.flatten(1, 2), right)


def test_choices_equal_plain_torch_and_its_distribution():
    logits, mask = torch.randn(50, 2, 6, requires_grad=True), torch.rand(50, 2, 6) < 0.5
    chosen = torch.randint(6, (50, 2, 1))
    given = logits, chosen, [6], mask.scatter_(-1, chosen, True), torch.rand(50, 2) < 0.8
    require_alike(lambda: judge_choices(*given), lambda: judge_in_torch(*given), [logits])
    theirs = torch.distributions.Categorical(logits=logits.masked_fill(~mask, -torch.inf))
    right = theirs.log_prob(chosen[..., 0]), theirs.entropy()
    torch.testing.assert_close(judge_choices(*given[:4]), right)


class Narrow(nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.layer = nn.Linear(shapes.inputs, shapes.outputs - 1)

    def forward(self, inputs, alive):
        return self.layer(inputs)


def test_a_network_of_the_wrong_shape_is_refused_before_training(tmp_path):
    with pytest.raises(ValueError, match=r"Narrow.*\(2, 3, 5\).*returned \(2, 3, 4\)"):
        tiny("spread", tmp_path / "run", network=Narrow)
    assert not (tmp_path / "run").exists()


def test_unshared_agents_have_their_own_weights(tmp_path):
    tiny("spread", tmp_path, share=False)
    first, second, third = load(tmp_path).actors[0].networks
    assert not torch.equal(first.layers.bias0, second.layers.bias0) and third.layers.bias0.any()


@pytest.mark.parametrize(
    "features",
    [{"scale": 1e-4}, {"scale": 1e5}, {"offset": 1e9}, {"glitch_at": 150}],
    ids=str,
)
def test_no_scale_offset_or_outlier_blinds_a_policy(tmp_path, features):
    env = marlcore.from_batched(Signs(**features))
    result = tiny(env, tmp_path, steps=16_000, learning_rate=0.01, eval_episodes=64)
    assert np.mean(result.curve[-1]["metrics"]["score"]) == 1
    assert all(np.isfinite(array).all() for array in weights(tmp_path).values())
