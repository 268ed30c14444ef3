"""A served batch is the local batch."""

import subprocess
import sys

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from pettingzoo.test import parallel_api_test

import marlcore
from marlcore.testing import check_env
from marlcore.wrappers import (
    AliveFirst,
    FixedOpponent,
    MapActions,
    NoActionsInPrepPhase,
    PreparationPhase,
    RecordVideo,
)
from marlcore.wrappers.adapters import ToTorch, to_gymnasium, to_pettingzoo, to_sb3, to_torchrl
from marlcore.wrappers.remote import connect
from tests.support.servers import (
    Medley,
    assert_identical,
    assert_plays_alike,
    battles,
    connected,
    counters,
    served,
)
from tests.support.small_envs import MODES


@pytest.mark.parametrize("autoreset", MODES)
@pytest.mark.parametrize("sizes", [(6,), (1, 3, 2)])
def test_equals_the_local_batch_however_it_is_divided(autoreset, sizes):
    shards = [battles(size, autoreset=autoreset) for size in sizes]
    with connected(*shards) as remote, battles(6, autoreset=autoreset) as local:
        for name in marlcore.engine.vector_env.DESCRIPTION:
            assert getattr(remote, name) == getattr(local, name), name
        assert assert_plays_alike(remote, local)
        check_env(remote, 20)


@pytest.mark.parametrize("sizes", [(5,), (2, 3)])
def test_infos_whose_keys_come_and_go(sizes):
    with connected(*map(counters, sizes)) as remote, counters(5) as local:
        assert assert_plays_alike(remote, local, 60)


@pytest.mark.parametrize("layout", ["grouped", "padded"])
@pytest.mark.parametrize("continuous", [False, True])
def test_unlike_agents(layout, continuous):
    from mpe2 import simple_speaker_listener_v4 as game

    def batch():
        settings = {"continuous_actions": continuous, "max_cycles": 4}
        return marlcore.vectorize(
            game.parallel_env, 2, env_kwargs=settings, layout=layout, num_workers=0
        )

    with connected(batch()) as remote, batch() as local:
        assert remote.single_action_space == local.single_action_space
        assert assert_plays_alike(remote, local, 10)


def test_every_kind_of_space():
    def batch(count):
        return marlcore.vectorize(Medley, count, num_workers=0)

    with connected(batch(1), batch(2)) as remote, batch(3) as local:
        assert remote.single_observation_space == local.single_observation_space
        assert remote.single_action_space == local.single_action_space
        assert assert_plays_alike(remote, local, 10)


def test_large_arrays_are_aligned_and_never_change():
    def batch():  # an odd size, so that arrays need padding; all envs end, then some
        return battles(1501, max_episode_steps=3)

    with connected(batch()) as remote, batch() as local:
        assert assert_plays_alike(remote, local, 8)
        actions = local.sample_actions()
        kept, expected = remote.step(actions), local.step(actions)
        for _ in range(3):
            remote.step(remote.sample_actions())
    assert kept[0].flags.writeable
    assert kept[1].base is None, "a reward must not keep the whole message alive"
    assert_identical(kept, expected)


def test_wrappers_on_either_side():
    with connected(AliveFirst(battles(2)), AliveFirst(battles(2))) as remote:
        assert_plays_alike(remote, AliveFirst(battles(4)))
        check_env(remote, 20)
    with connected(battles(2), battles(2)) as remote:
        assert_plays_alike(AliveFirst(remote), AliveFirst(battles(4)))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: NoActionsInPrepPhase(PreparationPhase(env, 0.5), [0]),
        lambda env: MapActions(env, lambda actions: actions + 1, Discrete(4)),
    ],
    ids=["preparation", "map_actions"],
)
def test_wrappers_that_change_actions(wrap):
    def batch(count):
        return marlcore.make("spread", count, max_episode_steps=6)

    with connected(batch(1), batch(2)) as remote:
        assert assert_plays_alike(wrap(remote), wrap(batch(3)), 14)
    with connected(wrap(batch(1)), wrap(batch(2))) as remote:
        assert assert_plays_alike(remote, wrap(batch(3)), 14)


def test_a_video_of_remote_envs_equals_the_local_one(tmp_path):
    def batch():
        return marlcore.make("spread", 2, render_mode="rgb_array")

    with connected(batch()) as remote:
        for name, env in (("remote.gif", remote), ("local.gif", batch())):
            with RecordVideo(env, tmp_path / name, length=3) as recorded:
                recorded.reset(seed=0)
                for _ in range(3):
                    recorded.step(recorded.sample_actions())
    assert (tmp_path / "remote.gif").read_bytes() == (tmp_path / "local.gif").read_bytes()


@pytest.mark.filterwarnings("ignore:ignoring the option")
def test_as_a_pettingzoo_env():
    with connected(marlcore.make("spread")) as remote:
        parallel_api_test(to_pettingzoo(remote), 30)


@pytest.mark.heavy
def test_under_the_adapters_for_torch():
    torch = pytest.importorskip("torch")
    sb3 = pytest.importorskip("stable_baselines3")
    torchrl_envs = pytest.importorskip("torchrl.envs")
    with connected(battles(1), battles(2)) as remote:
        tensors, local = ToTorch(remote, "cpu"), battles(3)
        tensors.reset(seed=0), local.reset(seed=0)
        actions = local.sample_actions()
        assert np.array_equal(tensors.step(torch.as_tensor(actions))[0], local.step(actions)[0])
        torchrl_envs.check_env_specs(to_torchrl(remote))
    with connected(marlcore.make("cartpole", 2), marlcore.make("cartpole", 2)) as remote:
        model = sb3.PPO("MlpPolicy", to_sb3(remote), n_steps=64, n_epochs=1).learn(256)
        assert model.ep_info_buffer


def test_scripted_opponent_rendering_and_an_adapter():
    def batch(count):
        return marlcore.make("tag", count, render_mode="rgb_array", max_episode_steps=5)

    with connected(batch(1), batch(2)) as remote, batch(3) as local:
        group = next(iter(local.groups))
        pair = [
            FixedOpponent(env, group, lambda frame: frame["alive"].astype(int))
            for env in (remote, local)
        ]
        assert_plays_alike(*pair, 8)
        assert_identical(remote.render([2, 0]), local.render([2, 0]))
    with connected(*(marlcore.make("swarm", n) for n in (1, 2))) as remote:
        local = marlcore.make("swarm", 3)
        remote.reset(seed=0), local.reset(seed=0)
        assert_identical(remote.scripted_actions(), local.scripted_actions())
    with connected(marlcore.make("cartpole", 3)) as remote:
        ours, theirs = to_gymnasium(remote), to_gymnasium(marlcore.make("cartpole", 3))
        assert_identical(ours.reset(seed=1)[0], theirs.reset(seed=1)[0])
        assert_identical(ours.step(np.ones(3, int))[:4], theirs.step(np.ones(3, int))[:4])


@pytest.mark.parametrize("sizes", [(6,), (3, 3), (1, 5)])
def test_parts_step_independently(sizes):
    with connected(*map(battles, sizes)) as remote, battles(6) as local:
        remote.reset(seed=0), local.reset(seed=0)
        pairs = list(zip(remote.split(3), local.split(3), strict=True))
        for _ in range(16):
            for ours, theirs in pairs:
                theirs.send(actions := theirs.sample_actions())
                ours.send(actions)
            assert marlcore.wait([ours for ours, _ in pairs], 5)
            for ours, theirs in reversed(pairs):
                assert_identical(ours.recv(), theirs.recv())
        actions = local.sample_actions()
        assert_identical(remote.step(actions), local.step(actions))


def test_a_slow_part_does_not_hold_up_another_on_the_same_server():
    with connected(counters(2, num_workers=2), expose=["delay"]) as env:
        env.reset()
        slow, quick = env.split(2)
        for part in (slow, quick):
            part.step([[0]])
        slow.set_attr("delay", 0.5)
        slow.send([[0]])
        quick.step([[0]])
        assert marlcore.wait([slow], 0) == []
        assert slow.recv()[4]["valid"].all()


def test_servers_work_at_the_same_time():
    with connected(counters(1), counters(1), expose=["delay", "total"]) as env:
        env.reset()
        env.set_attr("delay", [0.5, 0])
        env.send([[0], [0]])
        assert env._members[1].is_ready(0.4)
        with pytest.raises(TimeoutError):
            env.recv(0)
        env.recv()
        assert env.get_attr("total") == (1, 1)


def test_attributes_calls_and_options():
    names = ["gain", "scaled", "options", "unsendable", "missing"]
    with (
        pytest.warns(UserWarning, match="'missing' is exposed, but no env has"),
        connected(counters(2), counters(2), expose=names) as env,
    ):
        env.set_attr("gain", [2.0, 3.0], envs=[3, 0])
        assert env.get_attr("gain") == (3.0, 1.0, 1.0, 2.0)
        results = env.call("scaled", np.arange(2), by=2, envs=[3, 1])
        assert_identical(results, (np.array([0.0, 4]), np.array([0.0, 2])))
        assert env.has_attr("gain") and not env.has_attr("missing")
        env.set_options({"level": (1, 2)}, envs=2)
        env.reset()
        assert env.get_attr("options") == (None, None, {"level": (1, 2)}, None)
        env.reset(options=[{"level": n} for n in range(4)])
        assert [options["level"] for options in env.get_attr("options")] == [0, 1, 2, 3]
        with pytest.raises(AttributeError, match="no attribute 'missing'"):
            env.get_attr("missing")
        with pytest.raises(TypeError, match="nothing is pickled"):
            env.call("unsendable")
        with pytest.raises(TypeError, match="nothing is pickled"):
            env.set_attr("gain", [5.0, 5.0, 5.0, object()])
        assert env.get_attr("gain", 0) == (3.0,)


def test_a_refusal_moves_no_env_on_any_server():
    with connected(battles(1), battles(1)) as env:
        before = env.reset(seed=0)
        actions = env.sample_actions()
        actions[1, 0] = 0
        with pytest.raises(ValueError, match=r"env 1.*mask forbids"):
            env.step(actions)
        with pytest.raises(ValueError, match="nonsense"):
            env.reset(seed=1, options=[None, {"nonsense": 1}])
        assert_identical(env.current_frame(), before)


def test_unlike_servers_are_refused_and_released():
    with served(battles(1)) as first, served(battles(1, autoreset="next_step")) as second:
        with pytest.raises(ValueError, match="differ in autoreset"):
            connect([first, second])
        with pytest.raises(ValueError, match="twice"):
            connect([first, first])
        connect(first).close()


def test_nothing_heavy_is_imported_until_it_is_needed():
    code = (
        "import sys, marlcore.cli.serve, marlcore.cli.keys;"
        "assert 'zmq' not in sys.modules;"
        "import marlcore.wrappers.remote; assert 'ray' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
