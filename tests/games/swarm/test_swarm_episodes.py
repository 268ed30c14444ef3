"""`swarm` over whole episodes: against the plain reference, and one view against another."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import marlcore
from marlcore.layout.trees import tree_items
from marlcore.wrappers import FilterWrapper
from tests.support.swarm_reference import FLYING, HIT_TARGET, OUT_OF_BOUNDS, SHOT, World


def assert_same_turns(got, expected, atol):
    """Equal, or a whole turn apart as bearings near 0 may be."""
    gap = np.asarray(got) - expected
    assert_allclose(gap - np.round(gap), 0, atol=atol)
    assert_allclose(gap[..., [0, 2]], 0, atol=atol)


@pytest.mark.parametrize(
    ("blues", "reds", "scripted"), [(12, 12, None), (2, 9, None), (3, 4, "red"), (9, 2, "blue")]
)
def test_every_step_matches_the_reference(blues, reds, scripted):
    env = marlcore.make(
        "swarm", 3, blues=blues, reds=reds, scripted=scripted, autoreset="next_step"
    )
    env.reset(seed=1)
    rng = np.random.default_rng(1)
    flown = {None: slice(None), "red": slice(blues), "blue": slice(blues, None)}[scripted]
    noise = np.reshape([0, 0.05, 0.3], (3, 1, 1))
    fates, endings = set(), 0
    for _ in range(110):
        worlds = World.all_of(env)
        actions = np.array([world.scripted_actions() for world in worlds])
        assert_same_turns(env.scripted_actions(), actions[:, flown], 1e-5)
        noisy = actions[:, flown] + noise * rng.normal(size=actions[:, flown].shape)
        actions[:, flown] = noisy.clip(0, 1)
        obs, reward, terminated, _, info = env.step(actions[:, flown])

        for index, got in enumerate(World.all_of(env)):
            if not info["valid"][index]:
                continue
            world = worlds[index]
            moved = world.fates == FLYING
            outcome = world.step(actions[index])
            for name, expected in vars(world).items():
                assert_allclose(getattr(got, name), expected, rtol=0, atol=1e-3, err_msg=name)
            ends = {None: outcome.wiped_out, "red": outcome.blue_ends, "blue": outcome.red_ends}
            assert (terminated[index] == ends[scripted]).all()
            rewards = np.repeat([outcome.blue_reward, outcome.red_reward], [blues, reds])
            assert_allclose(reward[index], rewards[flown], atol=1e-5)
            assert_array_equal(info["env"]["blue_fire"][index], world.counters / 2)
            assert_array_equal(info["alive"][index], world.fates[flown] == FLYING)

            state = info["state"][index].reshape(-1, 7)
            assert_same_turns(state[:, :6], got.observe(), 1e-6)
            assert_array_equal(state[:, 6], world.fates == FLYING)
            is_red = np.arange(blues + reds) >= blues
            seen = np.column_stack([state[:, :6], is_red, np.tile(state.ravel(), (len(state), 1))])
            assert_array_equal(obs[index], (seen * moved[:, None])[flown])
            fates.update(world.fates)
            endings += ends[scripted]
    assert endings and SHOT in fates
    if (blues, reds) == (2, 9):
        assert fates >= {OUT_OF_BOUNDS, HIT_TARGET}


def test_the_scripts_match_the_reference_for_large_scattered_teams():
    env = marlcore.make("swarm", 2, blues=67, reds=45)
    env.reset(seed=0)
    positions = np.random.default_rng(0).uniform((-3500, -3500, 1), (3500, 3500, 599), (2, 112, 3))
    env.set_attr("positions", list(positions))
    expected = [world.scripted_actions() for world in World.all_of(env)]
    assert_same_turns(env.scripted_actions(), expected, 1e-5)


def test_scripted_blue_stops_far_more_reds_than_coasting_does():
    def kills(scripted):
        env = marlcore.make("swarm", 32, autoreset="disabled")
        env.reset(seed=0)
        for _ in range(120):
            actions = env.scripted_actions()
            actions[:, env.groups["blue"]] *= scripted
            env.step(actions)
        return (np.array(env.get_attr("fates")) == SHOT).sum(1).mean()

    assert kills(scripted=True) > max(9, 2 * kills(scripted=False))


@pytest.mark.parametrize("scripted", [None, "red", "blue"])
def test_the_joint_view_is_the_same_game(scripted):
    settings = {"blues": 5, "reds": 7, "scripted": scripted}
    each = marlcore.make("swarm", 8, **settings)
    joint = marlcore.make("swarm", 8, view="joint", **settings)
    assert list(each.groups) == [team for team in ("blue", "red") if team != scripted]
    each.reset(seed=3), joint.reset(seed=3)
    fired = False
    for _ in range(120):
        actions = joint.scripted_actions()
        if scripted:
            actions[scripted == "red"][...] = 0.123  # ignored
        obs, reward, _, _, info = joint.step(actions)
        _, rewards, _, _, expected = each.step(each.scripted_actions())
        blues, reds, blue_fire, red_fire, blue_dead, red_dead = (part[:, 0] for part in obs)
        state = expected["state"].reshape(8, 12, 7)
        assert_array_equal(np.hstack([blues, reds]), state[..., :6])
        assert_array_equal(np.hstack([blue_dead, red_dead]), 1 - state[..., 6])
        assert_array_equal(blue_fire, expected["env"]["blue_fire"])
        assert_array_equal(red_fire, np.zeros((8, 7, 5)))
        assert_array_equal(reward[:, 0], rewards[:, 0])
        assert_array_equal(info["done"], expected["done"])
        fired |= blue_fire.any()
    assert fired


@pytest.mark.parametrize(("blues", "reds"), [(1, 1), (12, 12), (13, 30), (256, 256)])
def test_the_portable_path_gives_the_same_bytes(blues, reds, monkeypatch):
    def play(portable, no_avx512="0"):
        monkeypatch.setenv("MARLCORE_PORTABLE", portable)
        monkeypatch.setenv("MARLCORE_NO_AVX512", no_avx512)
        settings = {"blues": blues, "reds": reds, "scripted": "blue", "view": "joint"}
        env = marlcore.make("swarm", 2, num_threads=2, **settings)
        env.reset(seed=0)
        record = []
        for _ in range(40):
            obs, reward, *_ = env.step(env.scripted_actions())
            record.append(hash(b"".join(array.tobytes() for array in (*obs, reward))))
        return record, env.snapshot()

    assert play("0") == play("1") == play("0", no_avx512="1")


@pytest.mark.parametrize(
    ("num_envs", "settings"),
    [
        (1001, {}),
        (2100, {"blues": 13, "reds": 9, "scripted": "red", "layout": "grouped"}),
        (12, {"blues": 101, "reds": 130, "layout": "grouped"}),
    ],
)
def test_a_batch_too_large_for_the_cache_has_the_same_rows(num_envs, settings):
    """Observations of 16 MiB or more are written with streaming stores."""
    settings = {"red_distance": 0.2, "max_episode_steps": 14, **settings}
    large, small = (marlcore.make("swarm", count, **settings) for count in (num_envs, 3))
    chosen = [0, 1, num_envs - 1]
    obs, _ = large.reset(seed=list(range(num_envs)))
    small.reset(seed=chosen)
    assert sum(array.nbytes for _, array in tree_items(obs)) >= 16 << 20
    deaths = 0
    for _ in range(16):
        got, expected = (env.step(env.scripted_actions()) for env in (large, small))
        for (_, ours), (_, theirs) in zip(tree_items(got), tree_items(expected), strict=True):
            assert_array_equal(ours[chosen], theirs)
        deaths += np.count_nonzero(small.get_attr("fates"))
    assert deaths


def test_filter_wrapper_takes_the_joint_view():
    bare, inner = (marlcore.make("swarm", 4, blues=3, reds=9, view="joint") for _ in range(2))
    filtered = FilterWrapper(inner)
    bare.reset(seed=0), filtered.reset(seed=0)
    most_dead = 0
    for _ in range(90):
        (_, reds, fire, _, blue_dead, red_dead), reward, *_ = bare.step(bare.scripted_actions())
        got, got_reward, *_ = filtered.step(filtered.scripted_actions())
        assert_array_equal(got_reward, reward)
        for index in np.ndindex(4, 1):
            assert_array_equal(got[1][index], reds[index][red_dead[index].argsort(kind="stable")])
            living = fire[index][blue_dead[index] == 0][:, red_dead[index] == 0]
            assert_array_equal(got[2][index][: living.shape[0], : living.shape[1]], living)
            assert got[5][index] == red_dead[index].sum()
        most_dead = max(most_dead, got[5].max())
    assert most_dead > 4
