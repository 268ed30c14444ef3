"""Settings that change between episodes, and what a snapshot must share with its game."""

import numpy as np
import pytest

import marlcore
from marlcore.engine.snapshot import dump
from marlcore.games.racing import Racing
from marlcore.games.racing.generation import generate_track
from marlcore.games.racing.vehicle import VEHICLE

CHANGED = {
    "ego_index": 1,
    "laps": 0,
    "timestep": 0.03,
    "lidar_noise": 0.002,
    "lidar_dist": 0.2,
    **{name: 0.9 * setting.default for name, setting in VEHICLE.items() if name != "length"},
}


def edited(env, change):
    """A snapshot of `env` with a valid checksum, after `change(identity, arrays)`."""
    (section,) = env._sections()
    for name, array in section.arrays.items():
        section.arrays[name] = array.copy()
    change(section.identity, section.arrays)
    return dump([section])


def test_options_give_one_env_the_race_that_make_would(ring):
    mixed = marlcore.make("racing", 2, map=ring, render_mode="rgb_array")
    mixed.set_options(CHANGED, envs=[1])
    pure = [
        marlcore.make("racing", 2, map=ring, render_mode="rgb_array", **settings)
        for settings in ({}, CHANGED)
    ]
    for env in (mixed, *pure):
        env.reset(seed=0)
    endings = 0
    for _ in range(150):
        actions = np.tile([[0.1, 1], [-0.3, 4]], (2, 1, 1))
        (obs, reward, *_, info), *others = (env.step(actions) for env in (mixed, *pure))
        endings += info["done"]
        for row, (their_obs, their_reward, *_, their_info) in enumerate(others):
            assert (obs["scan"][row] == their_obs["scan"][row]).all()
            assert (reward[row] == their_reward[row]).all()
            assert (info["state"][row] == their_info["state"][row]).all()
    assert endings[0] == 0 and endings[1] > 1
    assert (mixed.render()[1] == pure[1].render()[1]).all()


def test_laps_are_an_option(ring):
    env = marlcore.make("racing", 2, map=ring, num_cars=1, autoreset="disabled")
    env.reset(seed=0, options=[{"laps": 1}, {}])
    while not (info := env.step(env.scripted_actions())[4])["done"].any():
        pass
    assert info["done"].tolist() == [True, False] and info["env"]["lap_counts"].all()


def test_set_attr_outranks_options_until_it_is_given_none(ring):
    env = marlcore.make("racing", 2, map=ring, num_cars=1, mu=0.8)
    env.set_attr("mu", 0.5, envs=[0])

    def after_reset(**options):
        env.reset(options=options)
        return np.ravel(env.get_attr("mu")).tolist()

    assert after_reset(mu=0.6) == [0.5, 0.6]
    assert after_reset() == [0.5, 0.8]
    env.set_attr("mu", None)
    assert after_reset(mu=0.6) == [0.6, 0.6]


@pytest.mark.parametrize("options", [{"ego_index": 2}, {"lidar_noise": 0.1}, {"mu": 11}])
def test_options_beyond_their_limits(ring, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be at most"):
        marlcore.make("racing", map=ring).reset(options=options)


def test_identity_is_the_track_however_it_is_named(ring):
    beside = ring.with_name("ring_centerline.csv")
    points = np.loadtxt(beside, delimiter=",")
    for first, same, other in [
        ({"map": ring}, {"track_seed": 3, "centerline": beside}, {"centerline": points[::-1]}),
        ({"map": ring}, {"centerline": points, "mu": 1.0489}, {"mu": 1}),
        ({}, {"centerline": generate_track(0)[1].points}, {"track_seed": 1}),
    ]:
        env = marlcore.make("racing", **first)
        env.reset()
        marlcore.make("racing", **first | same).restore(env.snapshot())
        with pytest.raises(ValueError, match=f"has setting {next(iter(other))}"):
            marlcore.make("racing", **first | other).restore(env.snapshot())


def test_a_first_version_keeps_what_set_attr_gave(ring):
    def make_old(identity, arrays):
        identity["version"], identity["settings"]["track_seed"] = 1, 7
        for name in list(arrays):
            if name.startswith(("setting.", "game.assigned_")):
                del arrays[name]

    old, new = (marlcore.make("racing", 2, map=ring, num_cars=1) for _ in range(2))
    old.reset()
    old.set_attr("m", 3, envs=[0])
    new.restore(edited(old, make_old))
    new.reset(options={"m": 4})
    assert np.ravel(new.get_attr("m")).tolist() == [3, 4]


def test_edited_snapshots_are_refused_or_safe(ring):
    env = marlcore.make("racing", map=ring, render_mode="rgb_array", max_episode_steps=2)
    env.reset(seed=0)
    good = env.snapshot()
    arrays = env._sections()[0].arrays
    places = [
        (name, None) for name in arrays if name.startswith("game.") and "assigned" not in name
    ]
    places += [("game.records", field) for field in arrays["game.records"].dtype.names]
    places.remove(("game.records", None))
    refused = set()
    for name, field in places:
        kind = (arrays[name][field] if field else arrays[name]).dtype
        extremes = (
            [np.nan, np.inf, -3e38, 0]
            if kind.kind == "f"
            else [np.iinfo(kind).max, np.iinfo(kind).min, 60]
        )
        for value in extremes:

            def change(_, stored, name=name, field=field, value=value):
                (stored[name][field] if field else stored[name])[...] = value

            env.restore(good)
            try:
                env.restore(edited(env, change))
            except ValueError:
                refused.add(field or name.removeprefix("game."))
                assert env.snapshot() == good
                continue
            env.render()
            for _ in range(3):
                env.step(env.scripted_actions())
    assert refused >= {"segment", "toggles", "state", "poses", "gate", *VEHICLE}


def test_snapshots_of_the_wildest_races_open(ring):
    rng = np.random.default_rng(0)
    env = marlcore.make("racing", 32, map=ring, end_on_crash="never", lidar_noise=1, laps=0)
    limits = {name: (one.low, one.high) for name, one in Racing.settings.items() if one.per_episode}
    limits["ego_index"] = limits["laps"] = (0, 1)
    env.reset(seed=0, options=[{k: rng.choice(v) for k, v in limits.items()} for _ in range(32)])
    for _ in range(10):
        actions = rng.choice([-3e38, 3e38], (32, 2, 2))
        for _ in range(10):
            env.step(actions)
        snapshot = env.snapshot()
        env.restore(snapshot)
        assert env.snapshot() == snapshot
