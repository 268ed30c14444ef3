"""Lines on their maps: those that are refused, and the scripted driver on those near walls."""

import itertools

import numpy as np
import pytest

import marlcore
from marlcore.games.racing.fitting import _cheapest_way
from marlcore.games.racing.maps import Map, read_map_file
from tests.support.racing_reference import drive_to_the_end, outside_map

CIRCUITS = """Austin BrandsHatch Budapest Catalunya Hockenheim IMS Melbourne MexicoCity Monza
MoscowRaceway Nuerburgring Oschersleben Sakhir SaoPaulo Sepang Silverstone Sochi Spa Spielberg
YasMarina Zandvoort""".split()  # noqa: SIM905
RADII = np.hypot(*(np.mgrid[:320, :320] - 159.5)) * 0.05
#: A ring from 4 to 6 m, drawn as public circuits are: thin borders, with open land on both sides.
BORDERS = np.abs(np.abs(RADII - 5) - 1.05) < 0.05
ANGLES = np.linspace(0, 2 * np.pi, 150, endpoint=False)
BULGE = 5.7 + 0.5 * np.exp(-(((ANGLES - 2) / 0.12) ** 2))  # a radius that crosses the border


def circle(radius):
    return np.c_[radius * np.cos(ANGLES), radius * np.sin(ANGLES)]


def race(walls=BORDERS, envs=1, **settings):
    track = Map(walls, 0.05, (-8, -8, 0))
    return marlcore.make("racing", envs, map=track, laps=1, autoreset="disabled", **settings)


@pytest.mark.parametrize("name", ["centerline", "raceline"])
@pytest.mark.parametrize(
    ("walls", "points", "place"),
    [
        (BORDERS, circle(50), "outside the map"),
        (np.abs(RADII - 5) > 1, circle(5) * [1, 0.3], "inside walls"),
        (BORDERS, circle(5) * [1, 0.3], "walled off from the rest"),
    ],
)
def test_a_line_off_the_track_is_refused(name, walls, points, place):
    with pytest.raises(ValueError, match=f"% of the {name} is off the track, mostly {place}, as"):
        race(walls, **{"centerline": circle(5), name: points})


@pytest.mark.parametrize("centre", [circle(5), None], ids=["from the centre", "alone"])
@pytest.mark.parametrize("radius", [4.1, 5.9, BULGE], ids=["inner", "outer", "through"])
def test_the_driver_laps_a_race_line_beside_a_wall(centre, radius):
    env = race(centerline=centre, raceline=circle(radius))
    env.reset(seed=0)
    steps, info = drive_to_the_end(env, 2000)
    assert steps > 500
    assert np.hypot(*info["state"][0, 0, :2]) == pytest.approx(
        5 + 0.5 * np.sign(np.max(radius) - 5), abs=0.15
    )


def test_random_starts_on_such_a_line_have_room():
    obs, _ = race(envs=64, raceline=circle(BULGE + 0.1), start="random").reset(seed=0)
    assert np.hypot(obs["pose"][..., 0], obs["pose"][..., 1]).max() < 5.8


def test_the_driver_goes_round_an_obstacle_on_the_centre_line():
    walls = BORDERS.copy()
    walls[258:262, 158:162] = True
    env = race(walls, centerline=circle(5), num_cars=1)
    env.reset(seed=0)
    assert drive_to_the_end(env, 2000)[1]["env"]["progress"] > 30


def test_the_cheapest_way_equals_a_full_search():
    ways = np.array(list(itertools.product(range(4), repeat=5)))
    ways = ways[np.abs(np.diff(ways)).max(1) <= 1]
    for costs in np.random.default_rng(0).random((20, 5, 4)):
        assert (_cheapest_way(costs) == ways[costs[range(5), ways].sum(1).argmin()]).all()


@pytest.mark.parametrize("name", CIRCUITS)
@pytest.mark.public_maps
def test_the_driver_laps_public_race_lines(name):
    path = outside_map(f"{name}_map")
    line = path.with_name(f"{name}_raceline.csv")
    env = marlcore.make("racing", map=path, raceline=line, laps=1, autoreset="disabled")
    env.reset(seed=0)
    assert drive_to_the_end(env, 12_000)[1]["env"]["progress"].min() > 250


@pytest.mark.parametrize("has_centre", [True, False])
@pytest.mark.public_maps
def test_the_driver_joins_the_tightest_race_line_from_anywhere(has_centre):
    path = outside_map("YasMarina_map")
    track = path if has_centre else read_map_file(path).load()
    line = path.with_name("YasMarina_raceline.csv")
    env = marlcore.make("racing", 256, map=track, raceline=line, num_cars=1, start="random")
    env.reset(seed=0)
    for _ in range(260):
        assert not env.step(env.scripted_actions())[4]["done"].any()
