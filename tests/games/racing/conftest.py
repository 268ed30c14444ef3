import numpy as np
import pytest

from tests.support.racing_reference import save_map


@pytest.fixture(scope="module")
def ring(tmp_path_factory):
    """A circular track of radius 3 m around the origin, with its centre line beside it."""
    folder = tmp_path_factory.mktemp("ring")
    radii = np.hypot(*(np.mgrid[:180, :180] - 89.5)) * 0.05
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    np.savetxt(folder / "ring_centerline.csv", 3 * np.c_[np.cos(angles), np.sin(angles)], "%f", ",")
    grey = np.uint8(255) * (np.abs(radii - 3) < 1)
    return save_map(folder, grey, 0.05, (-4.5, -4.5, 0), "ring_map.png")
