"""A JitGame has all that a built-in game has, compiled or not."""

import pickle
import sys

import cloudpickle
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import marlcore
from examples.games.connect_four import ConnectFour
from examples.games.cycles import LightCycles
from marlcore.cli import main
from marlcore.compiled import registry
from marlcore.games import JitGame, Spec
from marlcore.games.canvas import PLAYERS
from marlcore.testing import check_env, compare
from tests.compiled.jit.games import Coins, Dice, Drift, Hunt, rollout
from tests.support.servers import connected
from tests.support.small_envs import MODES, assert_same

GAMES = [Coins, Hunt, Drift, Dice, LightCycles, ConnectFour]
every_game = pytest.mark.parametrize("game", GAMES)
both_ways = pytest.mark.parametrize("compiled", [True, False])


@both_ways
def test_coins_follows_its_rules(compiled):
    env = marlcore.make(Coins, 16, compile=compiled, autoreset="disabled")
    obs, info = env.reset(seed=0)
    total = 0
    while info["active"].any():
        coin, places = np.array(env.get_attr("coin")), np.array(env.get_attr("places"))
        assert np.array_equal(obs[..., 0], coin[:, None] - places)
        playing, actions = info["active"][:, 0], (obs[..., 0] > 0).astype(int)
        obs, reward, terminated, _, info = env.step(actions)
        arrives = (places[:, 0] + 2 * actions[:, 0] - 1) % 9 == coin
        assert np.array_equal(reward[:, 0], arrives & playing)
        total += reward.sum(1)
        assert np.array_equal(terminated.all(1), playing & (total >= 5))
    assert (total >= 5).all()


@every_game
@pytest.mark.parametrize("mode", MODES)
def test_it_keeps_the_contract_and_equals_its_python_form(game, mode):
    with marlcore.make(game, 3, autoreset=mode) as env:
        check_env(env, 24)
    ours, python = (marlcore.make(game, 3, autoreset=mode, compile=c) for c in (True, False))
    assert_same(rollout(ours, 30), rollout(python, 30))


def test_a_setting_chooses_between_branches_that_do_not_both_compile():
    settings = {"control": "switch", "limit": 0.4}
    ours, python = (marlcore.make(Drift, 8, compile=c, **settings) for c in (True, False))
    assert_same(results := rollout(ours, 12), rollout(python, 12))
    assert any(result[2].any() for result in results[1:])
    assert results[0][0][0, 0, [1, 3]].tolist() == [-1, -6]  # small unsigned numbers are widened


def test_threads_and_checks_change_no_result():
    one, three = (marlcore.make(Coins, 3000, num_threads=n) for n in (1, 3))
    expected = rollout(one, 60)
    assert_same(rollout(three, 60), expected)
    assert_same(rollout(marlcore.make(Coins, 3000, checked=False), 60), expected)


def test_the_random_numbers_have_their_distributions():
    drawn = marlcore.make(Dice, 20_000).reset(seed=0)[0][:, 0]
    means = [0.5, 3, 5, 1, 0, 8, 1.5, 0, 0, 0, 0, *[2] * 3, *[1.5] * 3, *[1] * 9]
    np.testing.assert_allclose(drawn.mean(0), means, atol=0.05)
    np.testing.assert_allclose(drawn[:, [1, 2, 9]].std(0), [3**-0.5, 2, 1], atol=0.03)
    assert [set(drawn[:, k]) for k in (3, 4, 6)] == [{0, 1, 2}, {-2, -1, 0, 1, 2}, {0, 2}]
    assert abs(np.corrcoef(drawn[:, 7], drawn[:, 8])[0, 1]) < 0.03
    assert (np.diff(np.sort(drawn[:, 11:14])) > 0).all()
    assert (np.sort(drawn[:, 17:20]) == [0, 1, 2]).all()
    assert (np.sort(drawn[:, 20::2]) == [0, 1, 2]).all()
    assert np.array_equal(drawn[:, 20::2], drawn[:, 21::2])


@both_ways
def test_groups_dicts_deaths_masks_state_and_infos(compiled):
    env = marlcore.make(Hunt, compile=compiled, autoreset="disabled")
    assert env.layout == "grouped"
    env.reset(seed=0, options={"fates": [1, 3]})
    obs, reward, terminated, _, info = env.step({"wolf": [[0]], "sheep": [[1, 2]]})
    assert obs["wolf"]["scan"].tolist() == [[[8, 9, 10]]]
    assert obs["sheep"]["scan"].tolist() == [[[1, 1], [3, 2]]]
    assert obs["sheep"]["clock"].tolist() == [[1, 1]]
    assert reward.tolist() == [[1, 0, 0]] and terminated.tolist() == [[False, True, False]]
    assert info["alive"].tolist() == [[True, False, True]]
    assert info["action_mask"]["wolf"].tolist() == [[[0, 1, 0, 0]]]
    assert info["action_mask"]["sheep"].tolist() == [[[1, 0, 0], [0, 1, 1]]]
    assert info["state"]["last"].tolist() == [[0, 1, 2]]
    assert info["env"]["clock"].tolist() == [1] and info["env"]["fates"].tolist() == [[1, 3]]
    with pytest.raises(ValueError, match="wolf_0"):
        env.step({"wolf": [[0]], "sheep": [[1, 2]]})
    assert not env.step(env.scripted_actions())[2].any()  # an agent gets its flag once
    _, _, terminated, truncated, info = env.step(env.scripted_actions())
    assert terminated.tolist() == [[True, False, True]] and not truncated.any()
    assert info["done"].all() and not info["alive"].any()


@both_ways
def test_an_agent_can_be_truncated_alone_or_with_its_env(compiled):
    env = marlcore.make(Hunt, 2, compile=compiled, autoreset="disabled")
    env.reset(seed=0, options=[{"fates": [9, 9], "patience": p} for p in (2, 6)])
    results = [env.step(env.scripted_actions()) for _ in range(6)]
    assert results[1][3].tolist() == [[True, False, False], [False] * 3]
    assert results[2][4]["alive"].tolist() == [[False, True, True], [True] * 3]
    assert results[5][3].tolist() == [[False, True, True], [True] * 3]
    assert results[5][4]["alive"].tolist() == [[False, True, True], [True] * 3]


@both_ways
def test_unlike_groups_can_be_padded(compiled):
    grouped = marlcore.make(Hunt, 2000 if compiled else 2, compile=compiled)
    padded = marlcore.make(Hunt, grouped.num_envs, compile=compiled, layout="padded")
    grouped.reset(seed=0), padded.reset(seed=0)
    for _ in range(12):
        ours, theirs = (env.step(env.scripted_actions()) for env in (padded, grouped))
        assert_same(ours[1:4], theirs[1:4])
        assert_same(ours[4]["state"], theirs[4]["state"])
        scan, masks = ours[0]["scan"], ours[4]["action_mask"]
        assert_same(scan[:, :1], theirs[0]["wolf"]["scan"])
        assert_same(scan[:, 1:, :2], theirs[0]["sheep"]["scan"])
        assert_same(masks[:, 1:, :3], theirs[4]["action_mask"]["sheep"])
        assert not scan[:, 1:, 2].any() and not masks[:, 1:, 3].any()
        scan[:], masks[:] = 7, True  # the buffers come back for later steps
    check_env(marlcore.make(Hunt, 3, compile=compiled, layout="padded"), 16)


def test_like_agents_can_be_grouped():
    stacked, grouped = (marlcore.make(LightCycles, 5, layout=n) for n in ("stacked", "grouped"))
    for ours, theirs in zip(rollout(grouped, 20), rollout(stacked, 20), strict=True):
        assert_same(ours[0]["player"], theirs[0])


@both_ways
def test_attributes_options_and_calls(compiled):
    env = marlcore.make(Hunt, 2, compile=compiled)
    env.set_attr("bounty", [2, 3.5])
    env.reset(seed=0, options={"fates": [1, 5]})
    assert env.step(env.scripted_actions())[1][:, 0].tolist() == [2, 3.5]
    assert list(env.get_attr("flock")) == [1, 1] and list(env.get_attr("side")) == [8, 8]
    assert np.array_equal(env.call("postpone", 2), [[3, 7]] * 2)
    assert np.array_equal(env.get_attr("fates"), [[3, 7]] * 2)
    with pytest.raises(AttributeError, match=r"settable = \('terrain',\)"):
        env.set_attr("terrain", [np.zeros((8, 8))] * 2)
    with pytest.raises(ValueError, match="int16, which cannot hold"):
        env.set_attr("fates", [[1, 2], [1, 0.5]])
    assert np.array_equal(env.get_attr("fates"), [[3, 7]] * 2)
    with pytest.raises(ValueError, match="Did you mean 'patience'"):
        env.reset(options={"patiense": 3})
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        env.reset(options={"fates": 3})
    with pytest.raises(TypeError, match="Did you mean 'side'"):
        marlcore.make(Hunt, sides=3)


def test_an_array_that_no_method_writes_is_held_once():
    small, large = (marlcore.make(Hunt, 64, side=side, compile=False) for side in (8, 512))
    small.reset(seed=0), large.reset(seed=0)
    assert len(pickle.dumps(large.snapshot())) < len(pickle.dumps(small.snapshot())) + 100
    first, second, *_ = large.get_attr("terrain")
    assert np.shares_memory(first, second) and not first.flags.writeable


@every_game
def test_a_snapshot_goes_on_alike_compiled_or_not(game):
    ours, python = (marlcore.make(game, 3, compile=c) for c in (True, False))
    rollout(ours, 4)
    python.restore(ours.snapshot())
    for _ in range(12):
        actions = ours.sample_actions()
        assert_same(python.step(actions), ours.step(actions))


def test_a_snapshot_of_other_settings_or_an_older_version():
    class Newer(Coins):
        version = 2

    old = marlcore.make(Coins, compile=False)
    old.reset(seed=0)
    with pytest.raises(ValueError, match="size"):
        marlcore.make(Coins, size=8, compile=False).restore(old.snapshot())
    Newer.__name__ = "Coins"
    with pytest.raises(ValueError, match="defines no migrate"):
        marlcore.make(Newer, compile=False).restore(old.snapshot())
    Newer.migrate = lambda self, version, settings, memory: memory.update(taken=memory["taken"] + 3)
    (new := marlcore.make(Newer, compile=False)).restore(old.snapshot())
    assert list(new.get_attr("taken")) == [3]


def test_a_game_may_have_no_memory():
    class Bandit(JitGame):
        def setup(self):
            return Spec(["a"], Box(0, 1, (1,)), Discrete(2))

        def reset(self):
            pass

        def step(self, actions, outcome):
            outcome.reward[0] = actions[0]
            return True

        def observe(self, frame):
            pass

    check_env(env := marlcore.make(Bandit, 2), 4)
    env.reset(seed=0)
    assert env.step([[0], [1]])[1].tolist() == [[0], [1]]


def test_serving_registering_and_sending_to_another_process(monkeypatch):
    monkeypatch.setattr(registry, "_games", dict(registry._games))
    marlcore.register("hunt", Hunt)
    expected = rollout(marlcore.make("hunt", 4), 0)
    sent = cloudpickle.loads(cloudpickle.dumps(registry.find_game("hunt")))
    with connected(marlcore.make("hunt", 1), marlcore.make(sent, 3)) as env:
        assert_same(env.reset(seed=0)[0], expected[0][0])
        check_env(env, 8)


def test_pictures_and_the_command_line(tmp_path, monkeypatch):
    env = marlcore.make(LightCycles, 2, render_mode="rgb_array")
    env.reset(seed=0)
    (picture,) = env.render([1])
    assert [(picture == color).all(-1).any() for color in PLAYERS[:5]] == [True] * 4 + [False]
    with pytest.raises(ValueError, match="defines no draw"):
        marlcore.make(Coins, render_mode="rgb_array")
    monkeypatch.setattr(sys, "path", list(sys.path))
    for game in ("cycles:LightCycles --set size=12", "connect_four:ConnectFour"):
        video = tmp_path / f"{game[:4]}.gif"
        assert not main([*f"watch examples.games.{game} --steps 2 --video".split(), str(video)])
        assert video.read_bytes().startswith(b"GIF")


def test_connect_four_equals_pettingzoos():
    from pettingzoo.classic.connect_four.connect_four import env

    assert compare(ConnectFour, env, 600) > 15
    moves = iter("010101101010232323323232454545545454666666")  # a draw, which chance seldom gives
    assert compare(ConnectFour, env, 42, policy=lambda _: [[int(next(moves))] * 2]) == 1
    assert compare(ConnectFour, env, 7, policy=lambda _: [[0, 0]], illegal="pass") == 1
