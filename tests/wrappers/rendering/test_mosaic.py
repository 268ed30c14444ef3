import numpy as np
import pytest

import marlcore
from marlcore.wrappers import tile_frames
from tests.support.painted_envs import painted, play, read_tiles

COUNTS = [1, 3, 5, 7, 64]


def flat(value, height=10, width=10):
    return np.full((height, width, 3), value, np.uint8)


def box_of(image, value):
    rows, columns = np.nonzero(image[..., 0] == value)
    height, width = np.ptp(rows) + 1, np.ptp(columns) + 1
    assert height * width == len(rows)
    return rows.min(), columns.min(), height, width


@pytest.mark.parametrize("count", COUNTS)
def test_tile_i_is_compiled_env_i(count):
    with marlcore.make("spread", count, render_mode="rgb_array") as env:
        env.reset(seed=0)
        mosaic, alone = tile_frames(env.render()), [env.render(i)[0] for i in range(count)]
    assert len({frame.tobytes() for frame in alone}) == count
    height, width, _ = alone[0].shape
    cells = mosaic.reshape(-1, height, mosaic.shape[1] // width, width, 3).swapaxes(1, 2)
    cells = cells.reshape(-1, height, width, 3)
    assert np.array_equal(cells[:count], alone)
    assert not cells[count:].any()


@pytest.mark.parametrize("count", COUNTS)
def test_tile_i_is_env_i_in_workers(count):
    with painted(count, num_workers=2) as env:
        env.reset()
        play(env, 2)
        assert read_tiles(tile_frames(env.render(), (333, 211))) == [(i, 2) for i in range(count)]


def test_no_grid_shows_the_frames_larger():
    rng = np.random.default_rng(0)
    cases = [(4, 700, 700, 1280, 720)]
    cases += rng.integers([1, 8, 8, 60, 60], [30, 60, 60, 300, 300], (40, 5)).tolist()
    for count, height, width, across, down in cases:
        image = tile_frames([flat(i + 1, height, width) for i in range(count)], (across, down))
        assert image.shape == (down, across, 3)
        boxes = [box_of(image, i + 1) for i in range(count)]
        assert boxes == sorted(boxes)
        scale = max(
            min(across // n / width, down // -(-count // n) / height) for n in range(1, count + 1)
        )
        assert np.abs(np.array(boxes)[:, 2:] - (height * scale, width * scale)).max() < 1.001


def test_unlike_frames_keep_their_aspects():
    image = tile_frames([flat(1, 40, 20), flat(2, 10, 40), flat(3, 5, 5)])
    assert [box_of(image, value)[2:] for value in (1, 2, 3)] == [(40, 20), (10, 40), (40, 40)]


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_shrinking_averages(factor):
    frame = np.random.default_rng(0).integers(0, 256, (24 * factor, 30 * factor, 3), np.uint8)
    expected = frame.reshape(24, factor, 30, factor, 3).sum((1, 3)) // factor**2
    for form in (frame, np.asfortranarray(frame)):
        assert np.array_equal(tile_frames([form], (30, 24)), expected)


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (np.uint8([[7, 200]]), [[7] * 3, [200] * 3]),
        (np.uint8([[[7], [200]]]), [[7] * 3, [200] * 3]),
        (np.array([[True, False]]), [[255] * 3, [0] * 3]),
        (np.uint8([[[10, 20, 30, 255], [200, 100, 0, 51]]]), [[10, 20, 30], [40, 20, 0]]),
        (np.float32([[[0, 0.2, 1.01], [np.nan, -1, 1]]]), [[0, 51, 255], [0, 0, 255]]),
        (np.float64([[[0, 51, 300]]]), [[0, 51, 255]]),
        (np.int64([[[-5, 1, 300]]]), [[0, 1, 255]]),
        (np.int8([[[-5, 1, 100]]]), [[0, 1, 100]]),
        (np.float32([[2, 9, np.inf, np.nan]]), [[255] * 3, [32] * 3, [0] * 3, [0] * 3]),
        (np.float64([[-1.7e308, 1.7e308]]), [[255] * 3, [32] * 3]),
        (np.uint16([[4000, 500]]), [[32] * 3, [255] * 3]),
        (np.float32([[3, 3]]), [[255] * 3] * 2),
        ([flat(1, 1, 1), flat(2, 1, 1)], [[2] * 3]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_kinds_of_frame(frame, expected):
    assert tile_frames([frame]).tolist() == [expected]


def test_the_default_size_is_bounded():
    assert tile_frames([flat(1, 2, 20_000)]).shape[1] == 8192


@pytest.mark.parametrize(
    ("frames", "size", "message"),
    [
        ([], None, "no frames"),
        ([flat(1), None], None, "frame 1 is None"),
        (["text"], None, "frame 0 is 'text'"),
        ([np.zeros((3, 8, 8))], None, r"shape \(3, 8, 8\)"),
        ([np.zeros((0, 8, 3))], None, "shape"),
        ([np.zeros((2, 2), complex)], None, "complex"),
        ([flat(1)], 100, "width, height"),
        ([flat(1)], (0, 5), "width must be at least"),
        ([flat(1)], (5, 10**6), "height must be at most"),
        ([flat(1)] * 5, (2, 2), "no room for 5"),
    ],
)
def test_refusals(frames, size, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tile_frames(frames, size)
