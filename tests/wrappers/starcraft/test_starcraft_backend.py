"""`vectorize_smac` and `backend="sc2"`, against a stand-in for the real game."""

import copy
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import marlcore
from marlcore.games.battle.scenarios import capability_config
from marlcore.wrappers.starcraft import StarCraft2Env, XuanCeEnv, XuanCeVecEnv, vectorize_smac
from tests.conftest import ROOT
from tests.support.smac_stand_in import install, launched_games
from tests.support.waiting import is_gone, until


def forget_packages():
    packages = ("smac", "smacv2", "pysc2")
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Return the game's folder, and make the stand-in packages importable."""
    install(tmp_path / "site")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("SC2PATH", str(tmp_path))
    forget_packages()
    yield tmp_path
    forget_packages()


def runs(pid):
    return not is_gone(pid)


def wait_until_gone(pids):
    until(lambda: all(map(is_gone, pids)), seconds=10)


def crash(pid):
    os.kill(pid, signal.SIGKILL)
    wait_until_gone([pid])


def assert_alike(ours, theirs, path="result"):
    if isinstance(ours, tuple):
        ours, theirs = dict(enumerate(ours)), dict(enumerate(theirs))
    if not hasattr(ours, "keys"):
        np.testing.assert_array_equal(ours, theirs, err_msg=path, strict=True)
        return
    assert set(ours) == set(theirs), path
    for key in ours:
        assert_alike(ours[key], theirs[key], f"{path}[{key!r}]")


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("3m", {"num_workers": 2}),
        ("MMM", {"num_workers": 0, "obs_timestep_number": True, "autoreset": "next_step"}),
        ("2s3z", {"num_workers": 0, "max_episode_steps": 25, "render_mode": "rgb_array"}),
    ],
)
def test_the_batch_is_battles(name, keywords):
    settings = {key: value for key, value in keywords.items() if key != "num_workers"}
    with (
        vectorize_smac(name, 2, **keywords) as real,
        marlcore.make("battle", 2, map_name=name, **settings) as compiled,
    ):
        for trait in ["agents", "groups", "single_observation_space", "single_action_space"]:
            assert getattr(real, trait) == getattr(compiled, trait)
        for trait in ["state_space", "max_episode_steps", "noop_action"]:
            assert getattr(real, trait) == getattr(compiled, trait)
        assert_alike(real.reset(seed=[3, 4]), compiled.reset(seed=[3, 4]))
        endings = dead = 0
        for _ in range(70):
            actions = compiled.scripted_actions()
            expected = compiled.step(actions)
            assert_alike(real.step(actions), expected)
            endings += expected[4]["done"].sum()
            dead += (~expected[4]["alive"]).sum()
        assert endings >= 2 and dead
        if "render_mode" in keywords:
            assert_alike(real.render(), compiled.render())


def test_a_timeout_truncates_and_the_dead_get_the_no_op():
    with vectorize_smac("2s_vs_1sc", 1, num_workers=0, max_episode_steps=40) as env:
        _, info = env.reset(seed=0)
        while not info["done"][0]:  # agent 0 walks into the crawler's fire, and never takes 0
            going = info["episode_step"][0] < 4 or not info["alive"][0, 0]
            _, _, terminated, truncated, info = env.step([[2 if going else 1, 1]])
    assert info["final"]["alive"][0].tolist() == [False, True]
    assert truncated.all() and not terminated.any() and info["timeout"][0]


def test_a_crash_is_a_flagged_truncation_outside_the_win_rate():
    with vectorize_smac("3m", 2) as env:
        env.reset(seed=0)
        before = env.step(env.sample_actions())[0]
        crash(env.get_attr("game_pid")[1])
        _, reward, terminated, truncated, info = env.step(env.sample_actions())
        assert info["crashed"].tolist() == info["done"].tolist() == [False, True]
        assert truncated[1].all() and not terminated.any() and not reward[1].any()
        assert info["valid"].tolist() == [True, False] and info["episode_length"][1] == 0
        np.testing.assert_array_equal(info["final"]["obs"][1], before[1])
        info = env.step(env.sample_actions())[4]
        assert info["valid"].all() and info["episode_step"].tolist() == [3, 1]
        stats = env.call("get_stats")[1]
        assert (stats["restarts"], stats["battles_game"], stats["win_rate"]) == (1, 0, 0)
        assert sum(map(runs, launched_games())) == 2
    wait_until_gone(launched_games())


def test_nothing_launches_before_the_first_reset_and_later_resets_keep_the_scale():
    with vectorize_smac("3m", 2, num_workers=0) as env:
        assert env.state_space.shape == (48,)
        assert not launched_games() and list(env.get_attr("resets")) == [0, 0]
        for _ in range(3):
            env.reset()
        assert len(launched_games()) == 2 and list(env.get_attr("max_reward")) == [365, 365]
        env.set_attr("reward_scale_rate", 0)
        assert not any(env.step(env.sample_actions())[1].any() for _ in range(40))


@pytest.mark.parametrize("first", [True, False])
def test_a_crash_inside_a_reset_is_retried(home, first):
    env = StarCraft2Env("3m", backend="sc2")
    if not first:
        env.reset()
        env.step([4, 4, 4])
    (home / "crash_in_reset").touch()
    _, state = env.reset()
    assert not state[-27:].any()  # no last actions: these are a new episode's units
    assert env.max_reward == 365 and sum(map(runs, launched_games())) == 1
    for attempt in range(4):
        (home / f"crash_in_reset{attempt}").touch()
    with pytest.raises(RuntimeError, match="crashed in 4 resets in a row"):
        env.reset()
    env.close()


def test_a_hung_launch_meets_the_deadline(home):
    (home / "hang").touch()
    with (
        vectorize_smac("3m", 1, timeout=0.5) as env,
        pytest.raises(marlcore.EnvError, match=r"env 0 failed in reset.*0\.5"),
    ):
        env.reset()
    wait_until_gone(launched_games())


def test_games_die_with_a_killed_worker_which_can_be_replaced():
    with vectorize_smac("3m", 1, on_error="restart") as env:
        env.reset(seed=0)
        (game,) = launched_games()
        psutil.Process(game).parent().kill()
        wait_until_gone([game])
        with pytest.warns(RuntimeWarning, match="SIGKILL"):
            assert env.step([[1, 1, 1]])[4]["crashed"][0]
        assert env.step([[1, 1, 1]])[4]["valid"][0]


def test_games_die_with_a_killed_trainer(home):
    script = (
        "import os; from marlcore.wrappers.starcraft import vectorize_smac;"
        "env = vectorize_smac('3m', 1); env.reset(); os.kill(os.getpid(), 9)"
    )
    path = os.pathsep.join([str(home / "site"), str(ROOT)])
    ended = subprocess.run([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": path})
    assert ended.returncode == -9 and len(launched_games()) == 1
    wait_until_gone(launched_games())


def test_seeds_reach_smacv2s_generators():
    def starts(seed):
        with vectorize_smac("10gen_zerg", 2, version=2, n_units=3, num_workers=0) as env:
            assert env.single_observation_space == compiled.single_observation_space
            return np.stack([env.reset(seed=seed)[1]["state"], env.reset()[1]["state"]])

    compiled = marlcore.make("battle", map_name="10gen_zerg", n_units=3)
    np.testing.assert_array_equal(starts(5), starts(5))
    assert len(np.unique(np.concatenate([starts(5), starts(6)]).reshape(8, -1), axis=0)) == 8


def first_state(seed=None, **keywords):
    env = StarCraft2Env("10gen_terran", backend="sc2", seed=123, **keywords)
    env.seed(seed)
    state = env.reset()[1].tobytes()
    env.close()
    return state


def test_equal_seeds_draw_other_scenarios_until_seed_is_called():
    config = capability_config("10gen_terran")
    original = copy.deepcopy(config)
    assert len({first_state(capability_config=config) for _ in range(3)}) == 3
    assert len({first_state(repeatable=True) for _ in range(3)}) == 3
    assert first_state(seed=1) == first_state(seed=1) != first_state(seed=2)
    assert config == original


@pytest.mark.parametrize("workers", [0, 2])
def test_the_envs_of_a_batch_with_one_seed_draw_other_scenarios(workers):
    with vectorize_smac("10gen_terran", 3, 2, seed=123, num_workers=workers) as env:
        assert len(np.unique(env.reset()[1]["state"], axis=0)) == 3
        assert env.call("seed") == (123,) * 3


def test_replays_saved_in_one_second_are_all_kept(home):
    with vectorize_smac("3m", 3, num_workers=0, replay_prefix="run") as env:
        with pytest.raises(marlcore.EnvError, match="call reset"):
            env.call("save_replay")
        env.reset()
        env.call("save_replay"), env.call("save_replay")
        for index, pid in enumerate(env.get_attr("game_pid")):
            saved = [path.read_text() for path in home.glob(f"run_env{index}_*.SC2Replay")]
            assert saved == [str(pid)] * 2
        assert env.get_attr("replay_prefix") == ("run",) * 3


def test_assignments_reach_the_real_game():
    env = StarCraft2Env("3m", step_mul=None, backend="sc2")
    assert env.step_mul == 8
    env.episode_limit, env.step_mul = 2, 4
    env.reset()
    assert [env.step([1, 1, 1])[1] for _ in range(2)] == [False, True]
    assert env._game._inner._step_mul == 4 and env.get_env_info()["episode_limit"] == 2
    env.close()


def test_a_batch_refuses_another_episode_limit():
    with vectorize_smac("3m", 1, num_workers=0) as env:
        with pytest.raises((AttributeError, marlcore.EnvError), match="max_episode_steps=5"):
            env.set_attr("episode_limit", 5)
        assert env.get_attr("episode_limit") == (60,)


def test_a_missing_game_or_map_says_how_to_get_it(home, monkeypatch):
    (home / "no_map").touch()
    with pytest.raises(RuntimeError, match=r"Map 3m not found.*SMAC_Maps"):
        StarCraft2Env("3m", backend="sc2").reset()
    assert not any(map(runs, launched_games()))
    monkeypatch.setenv("SC2PATH", str(home / "nowhere"))
    with (
        vectorize_smac("3m", 1, num_workers=0) as env,
        pytest.raises(marlcore.EnvError, match="Install StarCraft II"),
    ):
        env.reset()


def test_pypis_smac_is_told_apart(home):
    (home / "site" / "smac" / "env.py").unlink()
    with pytest.raises(ImportError, match=r"unrelated.*pip uninstall smac.*oxwhirl/smac\.git"):
        vectorize_smac("3m", 1)


@pytest.mark.parametrize(("version", "package"), [(1, "smac"), (2, "smacv2")])
def test_a_missing_package_says_how_to_get_it(monkeypatch, version, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf"Run: pip install git\+.*oxwhirl/{package}\.git"):
        vectorize_smac("3m", 1, version)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("2s3Z", 1), "Did you mean '2s3z'.*'corridor'"),
        (("10gen_zerg", 1), "version=2"),
        (("3m", 1, 3), "SMAC version"),
        (("3m", 0), "num_envs"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        vectorize_smac(*arguments)


def test_xuance_gets_zeros_for_a_crash():
    config = SimpleNamespace(env_id="3m", env_seed=1, backend="sc2")
    single, vector = XuanCeEnv(config), XuanCeVecEnv(config)
    assert not launched_games()
    single.reset(), vector.reset()
    stop = dict.fromkeys(single.agents, 1)
    single.step(stop), vector.step([stop])
    for pid in launched_games():
        crash(pid)
    for *_, terminated, truncated, info in (single.step(stop), [v[0] for v in vector.step([stop])]):
        assert all(terminated.values()) and not truncated
        assert [info[key] for key in ("battle_won", "dead_allies", "dead_enemies")] == [0, 0, 0]
    assert "reset_obs" in info and vector.battles_game[0] == 0
    assert vector.step([stop])[4][0]["episode_step"] == 1
    single.close(), vector.close()
    wait_until_gone(launched_games())
