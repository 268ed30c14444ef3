"""The compiled codec against plain NumPy."""

import sys

import numpy as np
import pytest

from marlcore._ext.wrappers.codec import build, flatten, have_formats, joined, views
from marlcore.wrappers.remote.wire.values import DTYPES
from tests.support.small_envs import assert_same


@pytest.mark.parametrize("seed", range(20))
def test_arrays_are_joined_with_padding_and_viewed_again(seed):
    rng = np.random.default_rng(seed)
    arrays = [
        np.asarray(rng.integers(0, 9, rng.integers(0, 5, rng.integers(4))), DTYPES[name])
        for name in rng.choice(list(DTYPES), rng.integers(6))
    ]
    arrays = [array.T if rng.integers(2) else array for array in arrays]
    formats = [(array.dtype, array.shape) for array in arrays]
    data = joined(b"head", arrays)
    assert data == b"head" + b"".join(a.tobytes() + bytes(-a.nbytes % 8) for a in arrays)
    found = views(bytearray(data[4:]), formats)
    assert_same(found, arrays)
    assert have_formats(found, formats) and all(array.flags.writeable for array in found)


def test_views_stay_within_their_buffer_and_leak_no_reference():
    dtype = np.dtype(">i4")
    before = sys.getrefcount(dtype)
    for shape in [(3,), (-1,), (2**40, 2**40), (1,) * 65]:
        with pytest.raises(ValueError):
            views(bytearray(16), [(dtype, (1,)), (dtype, shape)])
    for buffer, kind in ((bytes(8), dtype), (bytearray(8), np.dtype(object))):
        with pytest.raises(ValueError):
            views(buffer, [(kind, (1,))])
    del kind
    assert sys.getrefcount(dtype) == before


def test_formats_differ_by_dtype_shape_or_count():
    arrays = [np.zeros((2, 3), np.float32)]
    for dtype, shape in [("f8", (2, 3)), (">f4", (2, 3)), ("f4", (3, 2)), ("f4", (2, 3, 1))]:
        assert not have_formats(arrays, [(np.dtype(dtype), shape)])
    assert not have_formats(arrays, [])


def test_a_tree_is_flattened_and_built_again():
    tree = {"a": np.ones(2), "b": (np.zeros(1), {}, {3: np.float32(4)})}
    arrays = []
    flatten(tree, [], arrays)
    assert_same(build({"a": 0, "b": (1, {}, {3: 2})}, arrays), tree)
