"""`swarm`: the original's check values, and each rule in a scene of its own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import marlcore
from tests.support.swarm_reference import BLUE, FLYING, HIT_TARGET, OUT_OF_BOUNDS, RED, SHOT

FAR = (3000, 0, 300)
STILL = (0, 0, 0)


def scene(blues, reds, **settings):
    """One env with drones placed by hand: each a position, or a (position, velocity) pair."""
    drones = [drone if len(drone) == 2 else (drone, STILL) for drone in [*blues, *reds]]
    env = marlcore.make("swarm", blues=len(blues), reds=len(reds), autoreset="disabled", **settings)
    env.reset(seed=0)
    env.set_attr("positions", [[position for position, _ in drones]])
    env.set_attr("velocities", [[velocity for _, velocity in drones]])
    return env


def coast(env):
    """A step with no throttle, on which every moving red counts as straying from its script."""
    return env.step(np.zeros((1, env.num_agents, 3)))


def read(env, name):
    return np.array(env.get_attr(name))


def test_flight_and_observation_have_the_originals_check_values():
    start = ((1000, 0, 200), (0, 20, 0))
    env = scene([start], [start])
    obs, *_ = env.step([[(1, 0.5, 0.75), (1, 0.5, 0.25)]])
    positions = [(996.6207, 19.2319, 201.2685), (998.0136, 18.6274, 198.4644)]
    velocities = [(-6.6711, 18.4860, 2.4258), (-3.8859, 17.3627, -2.8988)]
    assert_allclose(read(env, "positions")[0], positions, rtol=0, atol=1e-4)
    assert_allclose(read(env, "velocities")[0], velocities, rtol=0, atol=1e-4)
    expected = [0.19936, 0.00307, 0.33545, 0.39685, 0.30512, 0.57245]
    assert_allclose(obs[0, 0, :6], expected, rtol=0, atol=1e-5)


def test_scripted_red_has_the_originals_action_and_hits_on_step_39():
    attack = [(0, 3000, 300)], [((1000, 0, 200), (-5.6, 0, 0))]
    assert_allclose(scene(*attack).scripted_actions()[0, 1], (1, 0.5, 0.44331), atol=1e-5)
    env = scene(*attack, scripted="red")
    while not (info := coast(env)[4])["done"][0]:
        pass
    assert info["episode_length"][0] == 39
    assert info["final"]["env"]["hits"][0] == 1


def test_flight_is_within_a_millimetre_of_an_adaptive_solver():
    solve_ivp = pytest.importorskip("scipy.integrate").solve_ivp
    rng = np.random.default_rng(0)
    for team, model in enumerate((BLUE, RED)):
        tops = [0.7 * model.top_speed, 0.7 * model.top_speed, model.top_dive]
        velocities = rng.uniform(-1, 1, (256, 3)) * tops * rng.choice([0, 0.1, 1], (256, 1))
        actions = rng.random((256, 3), np.float32)
        actions[::2, 0] = 1
        drones = [((500, 0, 300), velocity) for velocity in velocities]
        env = scene(*([drones, [FAR]] if team == 0 else [[FAR], drones]))
        slots = slice(team, team + 256)
        everyone = np.zeros((1, 257, 3))
        everyone[0, slots] = actions
        env.step(everyone)

        def change(_, flat, acceleration=model.acceleration(actions)):  # noqa: B008
            now = flat.reshape(2, 256, 3)[1]
            return np.ravel([now, acceleration(now)])

        start = np.ravel([np.tile((500, 0, 300), (256, 1)), velocities])
        exact = solve_ivp(change, (0, 1), start, rtol=1e-10, atol=1e-10).y[:, -1]
        flown = [read(env, name)[0, slots] for name in ("positions", "velocities")]
        assert_allclose(np.ravel(flown), exact, rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("offset", "velocity", "fire"),
    [
        ((249, 0, 0), (0.01, 0, 0), 0.5),
        ((251, 0, 0), (0.01, 0, 0), 0),
        ((100, 99, 0), (0.01, 0, 0), 0.5),
        ((100, 101, 0), (0.01, 0, 0), 0),
        ((100, 0, 101), (0.01, 0, 0), 0),
        ((0, 0, 200), (0, 0, 0.01), 0.5),
        ((-100, 0, 0), (0.01, 0, 0), 0),
        ((100, 0, 0), STILL, 0),
        ((0, 0, 0), STILL, 0),
    ],
)
def test_the_cone_follows_the_velocity(offset, velocity, fire):
    here = np.array([1000, 0, 200])
    info = coast(scene([(here, velocity)], [here + offset]))[4]
    assert info["env"]["blue_fire"][0, 0, 0] == fire


def test_two_steps_of_fire_kill_and_a_death_does_not_terminate():
    env = scene([((1000, 0, 200), (5, 0, 0))], [((1200, 0, 200), (-5, 0, 0)), FAR])
    assert coast(env)[4]["alive"].all()

    obs, reward, terminated, _, info = coast(env)
    assert_array_equal(info["env"]["blue_fire"][0], [[1, 0]])
    assert not info["env"]["red_fire"].any()  # although blue is in the red's cone too
    assert_array_equal(info["alive"][0], [True, False, True])
    assert not terminated.any()
    assert_allclose(reward[0], [10.07, -10.09, -10.09], atol=1e-5)
    assert obs[0, 1, 2] == pytest.approx(200 / 600)
    fell_at = read(env, "positions")[0, 1]

    obs, reward, _, _, info = coast(env)
    assert not obs[0, 1].any() and not info["env"]["blue_fire"].any()
    assert_allclose(reward[0], [0.03, -0.05, -0.05], atol=1e-6)  # the dead are paid too
    assert_array_equal(read(env, "positions")[0, 1], [*fell_at[:2], 0])
    assert (info["env"]["kills"][0], info["env"]["hits"][0]) == (1, 0)


def test_counters_neither_add_up_across_shooters_nor_survive_a_break():
    east, west = (1, 0, 0), (-1, 0, 0)
    env = scene([((1000, 0, 200), east), ((1000, 10, 200), east)], [(1200, 0, 200)])
    for first, second, expected in [(east, east, 0.5), (west, west, 0), (east, west, (0.5, 0))]:
        env.set_attr("velocities", [[first, second, STILL]])
        assert_array_equal(coast(env)[4]["env"]["blue_fire"][0, :, 0], expected)
        assert read(env, "fates")[0, 2] == FLYING


SHOOTER, PREY = ((1000, 0, 200), (1, 0, 0)), (1100, 0, 200)
CLIMBER, IN_ZONE = ((0, 2000, 599), (0, 0, 10)), (0, 0, 50)
AWAY = (0, -3000, 300)
# Blues, reds, whether time has run out, blue's reward, red's, and the learners for whom it ends.
SCENES = {
    "nothing": ([AWAY], [FAR], False, 0.03, -0.05, []),
    "a hit": ([AWAY], [IN_ZONE, FAR], False, -9.93, 9.91, []),
    "the last red hits": ([AWAY], [IN_ZONE], False, -9.97, 9.95, ["blue", "red", "both"]),
    "the last red is out": ([AWAY], [CLIMBER], False, 10, -0.05, ["blue", "red", "both"]),
    "all are out": ([CLIMBER], [CLIMBER], False, 10, -0.05, ["blue", "red", "both"]),
    "no blues": ([CLIMBER], [FAR, FAR], False, -10, 19.91, ["blue", "red", "both"]),
    "a blue is out": ([CLIMBER, AWAY], [FAR], True, -0.8, -0.75, ["blue", "red"]),
    "a red is out": ([AWAY], [CLIMBER, FAR], False, 0.07, -0.89, ["red"]),
    "a hit underground": ([AWAY], [((0, 0, 1), (0, 0, -9)), FAR], False, -9.93, 9.11, ["red"]),
    "timeout": ([AWAY], [FAR, FAR], True, -0.7, -1.49, ["blue", "red"]),
}


@pytest.mark.parametrize("name", SCENES)
def test_rewards_and_endings(name):
    blues, reds, late, blue_reward, red_reward, ends = SCENES[name]
    for learner, scripted in (("both", None), ("blue", "red"), ("red", "blue")):
        env = scene(blues, reds, scripted=scripted)
        env.set_attr("time_to_live", [[0.5 if late else 1] * len(reds)])
        _, reward, terminated, truncated, _ = coast(env)
        assert (terminated == (learner in ends)).all() and not truncated.any()
        if learner == "both":
            expected = [blue_reward] * len(blues) + [red_reward] * len(reds)
            assert_allclose(reward[0], expected, atol=1e-5)
        elif learner == "red":
            assert_allclose(reward, red_reward, atol=1e-5)


def test_shooting_the_last_red_wins():
    env = scene([SHOOTER], [PREY], scripted="red")
    coast(env)
    _, reward, terminated, _, info = coast(env)
    assert reward[0, 0] == 10 and terminated.all() and info["final"]["env"]["kills"][0] == 1
    assert_array_equal(read(env, "fates")[0], [FLYING, SHOT])


def test_the_walls_and_the_zone():
    edges = [((4995, 0, 300), (9, 0, 0)), ((900, 0, 3), (0, 0, -9)), CLIMBER]
    env = scene([*edges, IN_ZONE], [*edges, (70, 0, 70), (71, 0, 71)])
    coast(env)
    out = [OUT_OF_BOUNDS] * 3
    assert_array_equal(read(env, "fates")[0], [*out, FLYING, *out, HIT_TARGET, FLYING])


def test_an_undecided_episode_is_truncated_at_step_200():
    env = scene([AWAY], [FAR])
    ends = [coast(env)[3].all() for _ in range(200)]
    assert ends == [False] * 199 + [True]


def cylindrical(vectors):
    """Radius, bearing / pi in [0, 2), height."""
    x, y, z = np.moveaxis(vectors.astype(float), -1, 0)
    return np.hypot(x, y), (np.arctan2(y, x) / np.pi + 1e-6) % 2, z


def test_blues_start_on_their_rings():
    env = marlcore.make("swarm", 2, blues=22, reds=1)
    env.reset(seed=0)
    counts = [3, 3, 4, 4, 4, 4]
    radius, bearing, height = cylindrical(read(env, "positions")[1, :22])
    assert_allclose(radius, np.repeat([500, 900, 1400, 1600, 2000, 2500], counts), rtol=1e-6)
    assert_allclose(height, np.repeat([200, 250, 250, 110, 250, 110], counts))
    sixths = [0, 4, 8, 10, 2, 6, 6, 9, 0, 3, 9, 0, 3, 6, 0, 3, 6, 9, 2, 5, 8, 11]
    assert_allclose(6 * bearing, sixths, atol=1e-4)
    speed, heading, climb = cylindrical(read(env, "velocities")[1, :22])
    assert_allclose(speed, 49.5227, atol=1e-4)
    assert_allclose(6 * heading, np.repeat([1, 11] * 3, counts), atol=1e-4)
    assert not climb.any()


@pytest.mark.parametrize("factor", [1, 1.5])
def test_reds_start_in_their_squads_however_often_they_are_reset(factor):
    env = marlcore.make("swarm", 1000, blues=1, reds=7, red_distance=factor, view="joint")
    for seed in range(3):
        env.reset(seed=seed)
    radius, bearing, height = cylindrical(read(env, "positions")[:, 1:])
    nominal = np.array([0, 1 / 4, -1 / 4, -1 / 2, 1 / 2, 0, 0])

    def assert_spans(values, low, noise, least=0):
        low, noise = factor * np.array(low), factor * np.array(noise)
        assert (abs(values.min(0) - np.maximum(low, least)) <= 0.02 * noise).all()
        assert (abs(values.max(0) - (low + noise)) <= 0.02 * noise).all()

    assert_spans(
        radius, [1000, 700, 1000, 1200, 1500, 2000, 2000], [60, 60, 100, 200, 200, 300, 300]
    )
    assert_spans((bearing - nominal) % 2, 0, [0.2, 0.5, 1, 1, 1, 1, 1])
    assert_spans(height, [200, 200, 100, 250, 200, 100, 100], [60, 50, 10, 10, 50, 60, 60], 110)
    speed, heading, _ = cylindrical(read(env, "velocities")[0, 1:])
    assert_allclose(speed, 0.2 * 28.0143, atol=1e-4)
    assert_allclose(heading, (nominal + 1) % 2, atol=1e-5)
    assert_allclose(read(env, "time_to_live"), 2 * radius / 28.0143 + 4, rtol=1e-5)


def test_large_teams_repeat_the_tables_rotated():
    env = marlcore.make("swarm", blues=256, reds=256, view="joint")
    env.reset(seed=0)
    positions = read(env, "positions")[0]
    radius, bearing, _ = cylindrical(positions[:256])
    assert_allclose(radius[22:], radius[:-22], rtol=1e-6)
    assert_allclose((bearing[22:] - bearing[:-22]) % 2, 3 - np.sqrt(5), atol=1e-5)
    gaps = np.linalg.norm(positions[:256, None] - positions[:256], axis=-1)
    assert gaps[np.triu_indices(256, 1)].min() > 10
    heading = cylindrical(read(env, "velocities")[0, 256:])[1]
    assert_allclose((heading[20:] - heading[:-20]) % 2, 3 - np.sqrt(5), atol=1e-5)


def test_distances_are_also_reset_options_and_are_clipped():
    env = marlcore.make("swarm", 3, blues=1, reds=1, blue_distance=2)
    env.reset(options=[{"blue_distance": 100}, {"red_distance": 3}, {"blue_distance": 0.01}])
    radius, _, height = cylindrical(read(env, "positions"))
    assert_allclose(radius[:, 0], [4500, 1000, 110])
    assert_allclose(height[:, 0], [540, 400, 110])
    assert_array_equal(radius[:, 1] >= 3000, [False, True, False])


def test_actions_out_of_range_are_clipped_and_the_azimuth_wraps():
    start = ((1000, 0, 200), (0, 20, 0))
    wild = [(7, 1.25, -3), (np.inf, -0.75, np.inf), (1, np.inf, 0.5), (-np.inf, 1e30, 0.5)]
    tame = [(1, 0.25, 0), (1, 0.25, 1), (1, 0, 0.5), (0, 0, 0.5)]
    seen = [scene([start] * 2, [start] * 2).step([actions])[0] for actions in (wild, tame)]
    assert_array_equal(*seen)


@pytest.mark.parametrize("scripted", [None, "blue", "red"])
@pytest.mark.parametrize("spot", [(0, 0, 0), (0, 0, 300), (100, 0, 50), (5000, 0, 600)])
def test_everyone_on_one_spot_stays_within_the_space(spot, scripted):
    env = scene([spot] * 9, [spot] * 9, scripted=scripted)
    for _ in range(3):
        actions = env.scripted_actions()
        assert ((actions >= 0) & (actions <= 1)).all()
        assert all(row in env.single_observation_space for row in env.step(actions)[0][0])


def test_bad_settings_options_and_attributes_are_refused_with_the_cause():
    for settings, message in [
        ({"blues": 257}, "blues must be at most 256"),
        ({"reds": 0}, "reds must be at least 1"),
        ({"scripted": "both"}, "unknown scripted 'both'"),
        ({"view": "Joint"}, "Did you mean 'joint'"),
        ({"red_distance": 0}, "red_distance must be at least"),
    ]:
        with pytest.raises(ValueError, match=message):
            marlcore.make("swarm", **settings)
    env = scene([AWAY], [FAR])
    before = env.snapshot()
    with pytest.raises(ValueError, match="Did you mean 'red_distance'"):
        env.reset(options={"red_distanse": 2})
    for name, value, message in [
        ("positions", [AWAY, (6000, 0, 100)], "drone 1 outside the arena"),
        ("positions", [AWAY, (np.nan, 0, 100)], "has nan"),
        ("positions", [AWAY], r"shape \(2, 3\)"),
        ("velocities", [(40, 0, 0), (40, 0, 0)], "drone 1 beyond its top speeds"),
        ("time_to_live", ["soon"], "array of numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            env.set_attr(name, [value])
    with pytest.raises(AttributeError, match="'fates'"):
        env.set_attr("fates", [[0, 0]])
    assert env.snapshot() == before
