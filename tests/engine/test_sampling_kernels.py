"""The quick ways to draw actions give the numbers that the plain definitions give."""

import numpy as np
import pytest

from marlcore._ext.actions import FloatLeaf, IntegerLeaf


def twin_generators():
    """Return the kernels' generator, and NumPy's in the same state."""
    bits = np.random.SFC64(3)
    return bits.state["state"]["state"].copy(), bits


@pytest.mark.parametrize("width", [1, 7, 8, 9, 15, 16, 36, 64, 127, 128, 300])
def test_a_masked_draw_takes_the_nth_legal_action(width):
    densities = np.linspace(0, 1, 200)[:, None, None]
    masks = np.random.default_rng(width).random((200, 1, width)) < densities
    bounds = np.array([[0]]), np.array([[width - 1]])
    parts = np.array([0]), np.array([width]), width
    leaf = IntegerLeaf(np.int64, (1,), 0, 1, bounds, bounds, parts)
    generator, bits = twin_generators()
    expected = [
        legal[int(bits.random_raw()) * len(legal) >> 64] if len(legal) else 0
        for legal in map(np.flatnonzero, masks)
    ]
    assert leaf.sample(np.ones((200, 1), bool), masks, generator)[:, 0].tolist() == expected


@pytest.mark.parametrize("size", [1, 31, 32, 100])
def test_a_bounded_box_is_drawn_uniformly(size):
    low, high = np.sort(np.random.default_rng(size).normal(size=(2, 2, size)), axis=0)
    leaf = FloatLeaf(np.float32, (2, size), 0, 2, (low, high))
    generator, bits = twin_generators()
    shares = np.random.Generator(bits).random((5, 2, size))
    expected = np.clip(low * (1 - shares) + high * shares, low, high).astype(np.float32)
    np.testing.assert_array_equal(leaf.sample(np.ones((5, 2), bool), None, generator), expected)
    np.testing.assert_array_equal(generator, bits.state["state"]["state"])
