"""The compiled passes beside plain NumPy. Their gradients are checked by finite differences."""

import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import expit, log_softmax

from marlcore._ext.learning.layers import DensePass, GruPass
from marlcore._ext.learning.policies import Choices


def floats(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def require_slopes(function, arrays, gradients, rng):
    """Each gradient must give the slope of `function` along a random direction of its array."""
    arrays = [array.astype(np.float64) for array in arrays]
    for index, gradient in enumerate(gradients):
        direction = rng.normal(size=arrays[index].shape)
        ends = [
            function(*arrays[:index], arrays[index] + step * direction, *arrays[index + 1 :])
            for step in (1e-7, -1e-7)
        ]
        found, scale = (gradient * direction).sum(), float(np.linalg.norm(gradient))
        assert found == pytest.approx((ends[0] - ends[1]) / 2e-7, abs=1e-3 * scale + 1e-4), index


@pytest.mark.parametrize("rows", [0, 1, 7, 131])
@pytest.mark.parametrize("sizes", [(1, 3, 1), (17, 64, 11), (70, 33, 130)])
def test_dense_passes(rows, sizes):
    rng, (first, hidden, last) = np.random.default_rng(rows), sizes
    inputs, slope, alive = floats(rng, rows, first), floats(rng, rows, last), rng.random(rows) < 0.8
    weights = [floats(rng, first, hidden), *floats(rng, 3, hidden)]
    weights += [floats(rng, hidden, last) / hidden, floats(rng, last)]

    def plain(inputs, weight, bias, gain, shift, last_weight, last_bias):
        seen = inputs @ weight + bias
        seen = (seen - seen.mean(1)[:, None]) / np.sqrt(seen.var(1)[:, None] + 1e-5) * gain + shift
        return (np.maximum(seen, 0) @ last_weight + last_bias) * alive[:, None]

    poisoned = np.where(alive[:, None], inputs, np.nan)
    layers = [(*weights[:4], True), (*weights[4:], None, None, False)]
    compiled = DensePass(poisoned, alive, layers, True)
    np.testing.assert_allclose(compiled.forward(), plain(inputs, *weights), atol=2e-4)
    gradients = compiled.backward(slope, True)
    require_slopes(lambda *x: (plain(*x) * slope).sum(), [inputs, *weights], gradients, rng)


@pytest.mark.parametrize(("envs", "width", "size"), [(1, 1, 1), (5, 9, 20), (40, 64, 64)])
def test_recurrent_passes(envs, width, size):
    rng = np.random.default_rng(size)
    inputs, memory = floats(rng, 6, envs, 3, width), floats(rng, envs, 3, size)
    alive, starts = rng.random((6, envs, 3)) < 0.7, rng.random((6, envs)) < 0.2
    weights = [floats(rng, width, 3 * size) / width**0.5, floats(rng, 3 * size)]
    weights += [floats(rng, size, 3 * size) / size**0.5, floats(rng, 3 * size)]
    slopes = floats(rng, 6, envs, 3, size), floats(rng, envs, 3, size)

    def plain(inputs, memory, weight, bias, memory_weight, memory_bias):
        outputs = []
        for seen, here, start in zip(inputs, alive[..., None], starts, strict=True):
            memory = memory * ~start[:, None, None]
            new = np.split(seen @ weight + bias, 3, -1)
            old = np.split(memory @ memory_weight + memory_bias, 3, -1)
            fresh, keep = np.tanh(new[2] + expit(new[0] + old[0]) * old[2]), expit(new[1] + old[1])
            memory = np.where(here, (1 - keep) * fresh + keep * memory, memory)
            outputs.append(memory * here)
        return np.array(outputs), memory

    def loss(*arrays):
        return sum((part * slope).sum() for part, slope in zip(plain(*arrays), slopes, strict=True))

    compiled = GruPass(inputs, alive, starts, weights, True)
    for found, right in zip(compiled.forward(memory), plain(inputs, memory, *weights), strict=True):
        np.testing.assert_allclose(found, right, atol=2e-5)
    require_slopes(loss, [inputs, memory, *weights], compiled.backward(*slopes, True), rng)


@pytest.mark.parametrize("rows", [1, 37, 200])
def test_masked_log_probabilities_and_entropy(rows):
    rng, parts = np.random.default_rng(rows), [slice(0, 4), slice(4, 6), slice(6, 9)]
    logits, slopes = 3 * floats(rng, rows, 10), floats(rng, 2, rows)
    mask, alive = rng.random((rows, 9)) < 0.5, rng.random(rows) < 0.8
    chosen = rng.integers([4, 2, 3], size=(rows, 3))
    np.put_along_axis(mask, chosen + np.array([0, 4, 6]), True, 1)

    def plain(logits):
        logs = [log_softmax(np.where(mask, logits[:, :9], -1e4)[:, part], 1) for part in parts]
        log_prob = sum(part[range(rows), chosen[:, i]] for i, part in enumerate(logs))
        return np.array([log_prob, -sum((np.exp(part) * part).sum(1) for part in logs)]) * alive

    table = Choices(logits, mask, [4, 2, 3], alive)
    np.testing.assert_allclose(table.judge(chosen), plain(logits), atol=2e-5)
    gradient = table.gradient(*slopes)
    assert not gradient[:, :9][~mask].any()
    require_slopes(lambda x: (plain(x) * slopes).sum(), [logits], [gradient], rng)


def test_arrays_of_the_wrong_size_are_refused():
    rng = np.random.default_rng(0)
    layers = [(floats(rng, 3, 4), floats(rng, 4), None, None, False)]
    with pytest.raises(ValueError):
        DensePass(floats(rng, 5, 2), None, layers, True)
    with pytest.raises(ValueError):
        DensePass(floats(rng, 5, 3), np.ones(4, bool), layers, True)
    (compiled := DensePass(floats(rng, 5, 3), None, layers, True)).forward()
    with pytest.raises(ValueError):
        compiled.backward(floats(rng, 5, 3), True)


@pytest.mark.parametrize("switch", ["MARLCORE_NO_AVX512", "MARLCORE_PORTABLE"])
def test_the_paths_of_other_cpus_pass_the_same_tests(switch):
    code = (
        "from tests.training.test_kernels import *;"
        "test_dense_passes(131, (70, 33, 130)); test_recurrent_passes(5, 9, 20);"
        "test_masked_log_probabilities_and_entropy(37)"
    )
    subprocess.run([sys.executable, "-c", code], env=os.environ | {switch: "1"}, check=True)
