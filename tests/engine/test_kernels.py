"""The kernels against plain NumPy."""

import os
import subprocess
import sys
from multiprocessing import shared_memory

import numpy as np
import pytest

from marlcore._ext.wrappers import compaction
from marlcore.kernels import compact, expand, fire_sort

DTYPES = [
    "?",
    "u1",
    "i2",
    "f2",
    "f4",
    ">f4",
    "f8",
    "c16",
    "S3",
    "M8[s]",
    [("a", "u1"), ("b", "f4")],
]
BATCHES = [(), (0,), (1,), (7,), (2, 3), (2, 0, 2)]


def random_bytes(rng, shape, dtype):
    raw = rng.integers(2 if dtype == "?" else 256, size=(*shape, np.dtype(dtype).itemsize))
    return raw.astype(np.uint8).view(dtype).reshape(shape)


def random_flags(rng, shape):
    return rng.random(shape) < rng.choice([0, 0.3, 0.7, 0.7, 1])


def strided(array):
    wide = np.zeros((*array.shape[::-1], 2), array.dtype)[..., 0].T
    wide[...] = array
    return wide


def assert_gives(expected, kernel, rng, *arrays, **options):
    """With a new result, with guard bytes around `out`, and with everything strided."""
    before = [array.tobytes() for array in arrays]
    assert kernel(*arrays, **options).tobytes() == expected.tobytes()
    room = np.full(expected.nbytes + 131, 0xAB, np.uint8)
    out = room[67:-64].view(expected.dtype).reshape(expected.shape)
    assert kernel(*arrays, **options, out=out) is out
    assert room.tobytes() == b"\xab" * 67 + expected.tobytes() + b"\xab" * 64
    out = strided(random_bytes(rng, expected.shape, expected.dtype))
    kernel(*map(strided, arrays), **options, out=out)
    assert out.tobytes() == expected.tobytes()
    assert [array.tobytes() for array in arrays] == before


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_compact_and_expand(dtype):
    rng = np.random.default_rng(0)
    for width in [None, *range(36), 63, 64, 65, 127, 129, 256, 301]:
        batch, agents = BATCHES[rng.integers(6)], rng.choice([0, 1, 2, 5, 12, 12, 17, 70])
        row = () if width is None else (width,)
        values = random_bytes(rng, (*batch, agents, *row), dtype)
        alive, fill = random_flags(rng, (*batch, agents)), random_bytes(rng, row, dtype)
        kept, filled, spread = (np.broadcast_to(fill, values.shape).copy() for _ in range(3))
        for env in np.ndindex(batch):
            own, lives = values[env], alive[env]
            kept[env] = np.concatenate([own[lives], own[~lives]])
            filled[env][: lives.sum()] = own[lives]
            spread[env][lives] = own[: lives.sum()]
        assert_gives(kept, compact, rng, values, alive)
        assert_gives(filled, compact, rng, values, alive, fill=fill)
        assert_gives(spread, expand, rng, values, alive, fill=fill)


@pytest.mark.parametrize("agents", range(7, 18))
def test_compact_on_short_rows_of_a_few_agents(agents):
    rng = np.random.default_rng(agents)
    for width in range(1, 35):
        values = random_bytes(rng, (rng.choice([1, 2, 3, 40]), agents, width), "u1")
        alive = random_flags(rng, values.shape[:2])
        order = np.argsort(~alive, axis=1, kind="stable")
        assert_gives(np.take_along_axis(values, order[..., None], 1), compact, rng, values, alive)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_fire_sort(dtype):
    rng = np.random.default_rng(1)
    for columns in [*range(35), 63, 64, 65, 130]:
        for rows in (rng.integers(4), 12, columns):
            batch = BATCHES[rng.integers(6)]
            fire = random_bytes(rng, (*batch, rows, columns), dtype)
            shooters, targets = (random_flags(rng, (*batch, n)) for n in (rows, columns))
            expected = np.zeros_like(fire)
            for env in np.ndindex(batch):
                corner = fire[env][np.ix_(shooters[env], targets[env])]
                expected[env][: len(corner), : corner.shape[1]] = corner
            assert_gives(expected, fire_sort, rng, fire, shooters, targets)


def test_the_portable_path_passes_the_same_tests():
    code = (
        "from marlcore._ext.wrappers.compaction import PATH; assert PATH == 'portable';"
        "from tests.engine import test_kernels as t;"
        "[(t.test_compact_and_expand(d), t.test_fire_sort(d)) for d in ('u1', 'f4', 'f8')];"
        "[t.test_compact_on_short_rows_of_a_few_agents(n) for n in (8, 9, 12, 16)]"
    )
    settings = {"MARLCORE_PORTABLE": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], env=os.environ | settings, check=True)
    assert compaction.PATH in ("avx2", "portable")


def test_plain_values_and_shared_memory():
    assert compact([1, 2, 3], [0, 1, 1]).tolist() == [2, 3, 1]
    assert expand([1, 2, 3], [False, True, True]).tolist() == [0, 1, 2]
    assert compact([1, 2, 3], np.uint8([0, 200, 7]).view(bool), fill=-1).tolist() == [2, 3, -1]
    memory = shared_memory.SharedMemory(create=True, size=6)
    memory.unlink()
    both = np.ndarray((2, 3), np.uint8, memory.buf)
    both[0] = 1, 2, 3
    compact(both[0], [0, 0, 1], out=both[1])
    assert list(memory.buf[3:6]) == [3, 1, 2]


VALUES, ALIVE = np.zeros((2, 3, 3), np.int8), np.ones((2, 3), bool)


@pytest.mark.parametrize("kernel", [compact, expand, lambda v, a, **o: fire_sort(v, a, a, **o)])
@pytest.mark.parametrize(
    ("values", "alive", "out", "words"),
    [
        (VALUES, ALIVE[:1], None, "shape"),
        (VALUES, ALIVE[:, :2], None, "shape"),
        (VALUES, True, None, "axis of agents"),
        (VALUES, ALIVE * 2, None, "must be bool"),
        (VALUES, ALIVE * 1.0, None, "must be bool"),
        (VALUES.astype(object), ALIVE, None, "fixed-size"),
        (VALUES, ALIVE, np.zeros((2, 3, 4), np.int8), "out must have shape"),
        (VALUES, ALIVE, np.zeros((2, 3, 3)), "dtype int8"),
        (VALUES, ALIVE, np.broadcast_to(np.int8(0), (2, 3, 3)), "read-only"),
        (VALUES, ALIVE, VALUES[::-1], "overlaps"),
        (VALUES[:1], ALIVE[:1], VALUES.ravel()[8:17].reshape(1, 3, 3), "overlaps"),
    ],
)
def test_bad_arrays(kernel, values, alive, out, words):
    with pytest.raises((ValueError, TypeError), match=words):
        kernel(values, alive, out=out)


@pytest.mark.parametrize("fill", [0.5, 300, np.nan, [1, 2], "x"])
def test_a_fill_that_does_not_fit(fill):
    with pytest.raises(ValueError, match="does not fit"):
        expand(VALUES, ALIVE, fill=fill)
