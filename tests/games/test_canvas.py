import numpy as np
import pytest
from numpy.testing import assert_array_equal

import marlcore
from marlcore.catalogue import BUILT_IN
from marlcore.games.canvas import GRID, Canvas
from marlcore.games.cartpole.drawing import draw_cartpole

INK, BLACK = (255, 255, 255), (0, 0, 0)
TRIANGLE = [(1, 1), (7, 1), (1, 4)]


def blank():
    """Ten pixels to the unit."""
    return Canvas((0, 0), (9.6, 6.4), 96, BLACK)


@pytest.mark.parametrize(
    ("shape", "arguments", "area", "middle"),
    [
        ("disc", ((3, 2), 1.5, INK), np.pi * 2.25, (3, 2)),
        ("disc", ((3, 2), 1.5, INK, 0.5), np.pi * 2.25 / 2, (3, 2)),
        ("disc", ((0, 3), 2, INK), 2 * np.pi, (8 / 3 / np.pi, 3)),
        ("ring", ((5, 3), 2, INK, 3), 2 * np.pi * 2 * 0.3, (5, 3)),
        ("line", ((1, 1), (5, 4), INK, 2), 5 * 0.2 + np.pi * 0.01, (3, 2.5)),
        ("line", ((2, 2), (2, 2), INK, 20), np.pi, (2, 2)),
        ("polygon", (TRIANGLE, INK), 9, (3, 2)),
        ("polygon", (TRIANGLE[::-1] + TRIANGLE[:1], INK), 9, (3, 2)),
        ("rectangle", ((6.25, 5), (2, 4), INK), 4.25, (4.125, 4.5)),
    ],
)
def test_shapes_have_their_area_and_place(shape, arguments, area, middle):
    canvas = blank()
    getattr(canvas, shape)(*arguments)
    ink = canvas.image[..., 0] / 255
    assert ink.sum() * canvas.pixel**2 == pytest.approx(area, rel=0.02)
    centroid = [(ink * along).sum() / ink.sum() for along in canvas.pixel_centers()]
    assert centroid == pytest.approx(middle, abs=0.02)


def test_y_is_up_and_dots_out_of_view_are_dropped():
    canvas = blank()
    canvas.dots([(0.05, 6.35), (-0.05, 1), (1, 7), (np.nan, 1)], INK)
    assert_array_equal(np.argwhere(canvas.image[..., 0]), [[0, 0]])


def test_a_bar_fills_from_the_left():
    canvas = blank()
    canvas.bar((5, 3.2), 4, 0.25, INK, width=4)
    assert_array_equal(canvas.image[32, 30:70], [INK] * 10 + [GRID] * 30)


@pytest.mark.parametrize("place", [-50, 50, 1e30, np.inf, np.nan])
def test_what_is_out_of_view_or_not_finite_is_skipped(place):
    canvas = blank()
    canvas.disc((place, 1), 1, INK)
    canvas.cross((1, place), 1, INK)
    canvas.polygon(np.add(TRIANGLE, place), INK)
    assert not canvas.image.any()


def test_sides_are_multiples_of_16_and_a_background_is_copied():
    background = Canvas((0, 0), (10, 3)).image
    assert background.shape == (128, 384, 3)
    canvas = Canvas((0, 0), (10, 3), background=background)
    canvas.disc((5, 1), 1, INK)
    assert canvas.image.max() == 255 > background.max()
    with pytest.raises(ValueError, match="finite view"):
        Canvas((0, 0), (0, 1))


def test_cartpole_is_drawn_as_its_mirror_image_when_mirrored():
    state = np.array([1, 0, 0.1, 0])
    right, left = draw_cartpole(state).astype(int), draw_cartpole(-state)
    assert abs(right - left[:, ::-1]).max() <= 2 < abs(right - left).max()


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_game_draws_its_play_without_changing_it(name):
    with marlcore.make(name, 2, render_mode="rgb_array") as env:
        env.reset(seed=0)
        (before,) = env.render([1])
        for _ in range(50 if name == "racing" else 5):
            env.step(env.sample_actions())
        snapshot, (after,) = env.snapshot(), env.render([1])
        assert env.snapshot() == snapshot
    assert (after.dtype, after.shape[2], after.shape) == (np.uint8, 3, before.shape)
    assert (after != before).any()
