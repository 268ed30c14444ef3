"""The racing game's lidar, motion and collisions, against f1tenth_gym's numbers and NumPy."""

import json

import numpy as np
import pytest
from scipy import stats

import marlcore
from marlcore.games.racing.maps import Map, read_map_file
from tests.support import racing_reference as reference
from tests.support.racing_reference import RECORDED, room, save_map, state_error

CASES = json.loads((RECORDED / "cases.json").read_text())


@pytest.fixture(params=["chosen", "portable"])
def either_path(request, monkeypatch):
    monkeypatch.setenv("MARLCORE_PORTABLE", str(int(request.param == "portable")))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """A kilometre of open ground."""
    return save_map(tmp_path_factory.mktemp("plain"), room(200, 200), 5, (-500, -500, 0))


def race(path, poses, **settings):
    """One env for each entry of `poses` `[env, car, 3]`, and its first frame."""
    settings = {"lidar_noise": 0, "laps": 0, "end_on_crash": "never", **settings}
    env = marlcore.make("racing", len(poses), map=path, num_cars=len(poses[0]), **settings)
    return env, *env.reset(seed=0, options=[{"poses": own} for own in poses])


def share_within_a_millimetre(found, expected):
    return (np.abs(found - expected) < 1e-3).mean()


@pytest.mark.parametrize("case", CASES["scans"], ids=lambda case: case["name"])
def test_scans_match_f1tenth_gym(case, either_path):
    _, obs, _ = race(RECORDED / "track.yaml", [[case["pose"], *case["opponents"]]])
    assert share_within_a_millimetre(obs["scan"][0, 0], case["ranges"]) >= 0.995
    shortened = case["opponent_beams"]
    assert obs["scan"][0, 0, shortened] == pytest.approx(
        np.take(case["ranges"], shortened), abs=1e-3
    )


@pytest.mark.parametrize("case", CASES["trajectories"], ids=lambda case: case["name"])
def test_trajectories_match_f1tenth_gym(case):
    env, _, info = race(RECORDED / "track.yaml", [[case["start_pose"]]])
    states = [info["state"][0, 0]]
    for part in case["commands"]:
        for _ in range(part["steps"]):
            info = env.step([[[part["steer"], part["speed"]]]])[4]
            states.append(info["state"][0, 0])
            assert not info["env"]["collisions"].any()
    assert state_error(states[:: case["sample_every"]], case["states"]) < 1e-5


@pytest.mark.parametrize("resolution", [0.01, 0.05, 0.3])
@pytest.mark.parametrize("yaw", [0, 1.0, -3.14])
def test_every_march_matches_numpy_on_cluttered_open_maps(resolution, yaw, monkeypatch):
    rng = np.random.default_rng(7)
    walls = np.kron(rng.random((40, 50)) < 0.03, np.ones((6, 6), bool))
    origin = (4321.0, -77.7, yaw)
    monkeypatch.setenv("MARLCORE_PORTABLE", "0")
    track = Map(walls, resolution, origin)
    cells = rng.uniform(0, walls.shape[::-1], (6, 2))
    poses = np.column_stack([track.to_world(*cells.T), rng.uniform(-20, 20, 6)])
    fast, textbook = track.lidar.scan(poses), track.lidar.scan(poses, plain=True)
    for pose, *scans in zip(poses, fast, textbook, strict=True):
        expected = reference.wall_ranges(walls, resolution, origin, pose)
        assert min(share_within_a_millimetre(scan, expected) for scan in scans) >= 0.995
    monkeypatch.setenv("MARLCORE_PORTABLE", "1")
    portable = Map(walls, resolution, origin).lidar
    assert not portable.uses_avx2
    assert portable.scan(poses).tobytes() == fast.tobytes()


@pytest.mark.parametrize("name", ["berlin", "mtl", "porto", "stata_basement"])
@pytest.mark.public_maps
def test_scans_match_numpy_on_public_maps(name):
    path = reference.outside_map(name)
    obs, _ = marlcore.make("racing", map=path, num_cars=1, lidar_noise=0).reset()
    track = read_map_file(path).load()
    pose = obs["pose"][0, 0].astype(float)
    _, obs, _ = race(path, [[pose]])
    expected = reference.wall_ranges(track.walls, track.resolution, track.origin, pose)
    assert share_within_a_millimetre(obs["scan"][0, 0], expected) >= 0.995


def test_other_cars_are_seen_and_touched_from_every_side(plain):
    rng = np.random.default_rng(1)
    poses = rng.uniform(-1, 1, (300, 2, 3)) * [0.6, 0.6, 7]
    poses[::3, :, :2] *= 10
    _, obs, info = race(plain, poses)
    for (a, b), scans, flags in zip(poses, obs["scan"], info["env"]["collisions"], strict=True):
        expected = np.minimum([reference.car_ranges(a, b), reference.car_ranges(b, a)], 30)
        assert share_within_a_millimetre(scans, expected) >= 0.999
        assert flags.tolist() == [reference.bodies_overlap(a, b)] * 2
    assert 30 < info["env"]["collisions"][:, 0].sum() < 200
    assert (info["env"]["collision_angles"] == -100 * info["env"]["collisions"]).all()


def test_lidar_dist_moves_the_sensor():
    x, y, yaw = CASES["scans"][1]["pose"]
    behind = [x - 0.275 * np.cos(yaw), y - 0.275 * np.sin(yaw), yaw]
    _, obs, _ = race(RECORDED / "track.yaml", [[behind]], lidar_dist=0.275)
    assert share_within_a_millimetre(obs["scan"][0, 0], CASES["scans"][1]["ranges"]) >= 0.995


def test_noise_is_gaussian_and_each_car_has_its_own(plain, either_path):
    env, obs, _ = race(plain, [[[0, 0, 0], [100, 0, 0]]] * 100, lidar_noise=0.05)
    later = env.step(np.zeros((100, 2, 2)))[0]
    noise = (np.stack([obs["scan"], later["scan"]]) - 30.0) / 0.05  # [step, env, car, beam]
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    assert noise.std() == pytest.approx(1, abs=0.005)
    assert (np.abs(noise) > 3.5).mean() == pytest.approx(2 * stats.norm.sf(3.5), rel=0.25)
    for axis, shift in ((0, 1), (1, 1), (2, 1), (3, 1), (3, 540)):
        assert abs((noise * np.roll(noise, shift, axis)).mean()) < 0.01
        assert abs(((noise**2 - 1) * np.roll(noise**2 - 1, shift, axis)).mean()) < 0.02


@pytest.mark.parametrize("integrator", ["rk4", "euler"])
def test_motion_matches_numpy_with_each_cars_own_parameters(plain, integrator):
    rng = np.random.default_rng(2)
    poses = [[[0, 0, 6.2], [50, 0, 0.1]]] * 3
    env, _, _ = race(plain, poses, integrator=integrator)
    changes = {
        name: default * rng.uniform(0.9, 1.1, (3, 2))
        for name, default in reference.DEFAULTS.items()
    }
    for name, values in changes.items():
        env.set_attr(name, list(values))
    commands = rng.uniform([-0.5, 1], [0.5, 5], (5, 3, 2, 2)).repeat(30, 0).astype(np.float32)
    found = np.array([env.step(command)[4]["state"] for command in commands])
    for index in np.ndindex(3, 2):
        own = {name: values[index] for name, values in changes.items()}
        start, steps = poses[index[0]][index[1]], commands[:, *index].astype(float)
        expected = reference.trajectory(start, steps, integrator, **own)
        assert state_error(found[:, *index], expected) < 1e-4


def test_power_and_top_speed_limit_a_car(plain):
    env, _, _ = race(plain, [[[0, 0, 0]]], v_max=12)
    commands = np.tile([0.0, 50], (200, 1))
    found = [env.step([[command]])[4]["state"][0, 0] for command in commands]
    assert state_error(found, reference.trajectory([0, 0, 0], commands, v_max=12)) < 1e-4
    assert found[-1][3] == pytest.approx(12, abs=0.1)


@pytest.mark.parametrize(
    ("speed", "settings"),
    [
        (-2, {}),
        (0.55, {"integrator": "euler"}),
        (0.7, {"mu": 2, "I": 0.01}),
        (1, {"timestep": 0.05}),
    ],
)
def test_a_slow_or_reversing_car_follows_its_wheels(plain, speed, settings):
    """f1tenth_gym diverges in each of these."""
    env, _, _ = race(plain, [[[0, 0, 0]]], **settings)
    states = np.array([env.step([[[0.32, speed]]])[4]["state"][0, 0] for _ in range(400)])
    assert np.abs(states[:, 5]).max() < 7
    turned = np.diff(np.unwrap(states[200:, 4])).mean() / settings.get("timestep", 0.01)
    assert turned == pytest.approx(speed * np.tan(0.32) / 0.3302, rel=0.15)


def test_a_wall_is_met_on_the_step_that_time_to_collision_says(tmp_path):
    pose, command = [7, 1, 0.4], [0, 3.0]
    env, _, _ = race(save_map(tmp_path, room()), [[pose]])
    edges = np.minimum(
        0.155 / abs(np.sin(reference.ANGLES)), 0.1651 / abs(np.cos(reference.ANGLES))
    )
    for state in reference.trajectory(pose, np.tile(command, (200, 1))):
        obs, _, _, _, info = env.step([[command]])
        seconds = (obs["scan"][0, 0] - edges) / (state[3] * np.cos(reference.ANGLES))
        beams = np.flatnonzero((seconds >= 0) & (seconds < 0.005))
        assert info["env"]["collisions"][0, 0] == bool(len(beams))
        if len(beams):
            break
    assert info["env"]["collision_angles"][0, 0] == pytest.approx(reference.ANGLES[beams[0]])
    assert info["state"][0, 0] == pytest.approx([*state[:2], 0, 0, 0.4, 0, 0], abs=1e-5)


@pytest.mark.parametrize("walled", [True, False])
def test_no_car_gets_through_a_thin_wall_or_off_the_map(tmp_path, walled):
    grey = np.full((300, 300), 255, np.uint8)
    grey[50:250, 50:250] = room(200, 200) if walled else 255
    yaws = np.linspace(0, 6, 12)
    path = save_map(tmp_path, grey, 0.05, (-7.5, -7.5, 0))
    env, _, _ = race(path, [[[0, 0, yaw]] for yaw in yaws], timestep=0.05)
    crashed = np.zeros((12, 1), bool)
    for _ in range(200):
        obs, _, _, _, info = env.step(np.tile([0, 20.0], (12, 1, 1)))
        crashed |= info["env"]["collisions"]
    assert crashed.all()
    assert np.abs(obs["pose"][..., :2]).max() <= (5 if walled else 7.5)
    assert walled or (obs["scan"] == 30).all()


@pytest.mark.parametrize("seed", range(6))
def test_extreme_settings_and_actions_stay_finite(seed, tmp_path):
    rng = np.random.default_rng(seed)
    declared = marlcore.games.racing.Racing.settings
    env, _, _ = race(
        save_map(tmp_path, room(), 100, (-1e4, -6e3, 0)),
        np.zeros((8, 3, 3)),
        integrator=("rk4", "euler")[seed % 2],
        timestep=(0.1, 0.01, 1e-4)[seed % 3],
        lidar_noise=1,
        lidar_dist=10,
    )
    for name in reference.DEFAULTS:
        limits = [declared[name].low, declared[name].default, declared[name].high]
        env.set_attr(name, list(rng.choice(limits, (8, 3))))
    for _ in range(8):
        actions = rng.choice([-np.inf, -3e38, 0, 0.6, np.inf], (8, 3, 2)).astype(np.float32)
        for _ in range(8):
            obs, reward, _, _, info = env.step(actions)
            assert all(np.isfinite(part).all() for part in (*obs.values(), reward, info["state"]))
            assert env.single_observation_space.contains({k: v[0, 0] for k, v in obs.items()})
