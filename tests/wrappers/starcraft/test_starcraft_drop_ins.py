"""`StarCraft2Env` and XuanCe's classes over the compiled game. See also xuance_check.py."""

from types import SimpleNamespace

import numpy as np
import pytest

from marlcore.games.battle.scenarios import capability_config
from marlcore.wrappers.starcraft import StarCraft2Env, XuanCeEnv, XuanCeVecEnv
from tests.support.smac_reference import CASES

# What PyMARL passes, beside the map and the seed.
PYMARL_ARGS = {"continuing_episode": False, "difficulty": "7", "game_version": None, "debug": False}
PYMARL_ARGS |= {"move_amount": 2, "step_mul": 8, "replay_dir": "", "replay_prefix": ""}
PYMARL_ARGS |= {"reward_death_value": 10, "reward_win": 200, "reward_scale_rate": 20}


def aggressive(masks):
    """Choose for each agent an attack, or else east, or else the no-op."""
    return [4 if mask[4] and not any(mask[6:]) else np.flatnonzero(mask)[-1] for mask in masks]


@pytest.mark.parametrize("case", CASES, ids=[case["map"] for case in CASES])
def test_recorded_scenes_through_smacs_methods(case):
    scales = {key: case[key] for key in ("max_distance_x", "max_distance_y")}
    for expected in (case, case["variant"]):
        env = StarCraft2Env(case["map"], terrain="flat", **scales, **expected.get("kwargs", {}))
        obs, state = env.reset(scene=case)
        np.testing.assert_allclose(obs, expected["obs"], rtol=0, atol=2e-6)
        np.testing.assert_allclose(state, expected["state"], rtol=0, atol=2e-6)
        assert (env.get_obs_size(), env.get_state_size()) == (len(obs[0]), len(state))
        assert env.get_avail_actions() == case["avail_actions"]
        assert env.get_avail_agent_actions(1) == case["avail_actions"][1]
        np.testing.assert_array_equal(env.get_obs_agent(1), obs[1])
        assert env.get_unit_by_id(1).pos.x == case["allies"][1]["x"]


def test_pymarls_episode_loop():
    env = StarCraft2Env(map_name="3m", seed=7, **PYMARL_ARGS)
    sizes = {"state_shape": 48, "obs_shape": 30, "n_actions": 9, "n_agents": 3, "episode_limit": 60}
    assert sizes.items() <= env.get_env_info().items() and env.seed() == 7
    assert (env.n_agents, env.n_enemies, env.episode_limit, env.get_total_actions()) == (
        3,
        3,
        60,
        9,
    )
    wins = 0
    for _ in range(12):
        env.reset()
        total, done = 0, False
        while not done:
            reward, done, info = env.step(np.array(aggressive(env.get_avail_actions())))
            total += reward
        assert type(reward) is float and set(info) == {"battle_won", "dead_allies", "dead_enemies"}
        assert sum(mask[0] for mask in env.get_avail_actions()) == info["dead_allies"]
        assert (total == pytest.approx(20)) == info["battle_won"]
        wins += info["battle_won"]
    stats = env.get_stats()
    assert (stats["battles_game"], stats["battles_won"], stats["win_rate"]) == (12, wins, wins / 12)


@pytest.mark.parametrize("continuing", [False, True])
def test_a_timeout_ends_the_episode_as_in_smac(continuing):
    env = StarCraft2Env("2s_vs_1sc", 8, 2, "7", None, 0, continuing, max_episode_steps=2)
    env.reset()
    assert "episode_limit" not in env.step([1, 1])[2]
    _, done, info = env.step([1, 1])
    assert done and info.get("episode_limit", False) == continuing
    assert env.get_stats()["timeouts"] == env.get_stats()["battles_draw"] == 1
    with pytest.raises(RuntimeError, match="call reset"):
        env.step([1, 1])


def test_the_state_dict_and_the_visibility_matrix():
    env = StarCraft2Env("2s3z", seed=0, state_timestep_number=True)
    env.reset()
    for _ in range(4):
        env.step([4] * 5)
    parts = env.get_state_dict()
    assert [np.shape(part) for part in parts.values()] == [(5, 7), (5, 6), (5, 11), ()]
    np.testing.assert_array_equal(np.hstack([np.ravel(p) for p in parts.values()]), env.get_state())
    seen = np.array(env.get_obs())[:, 4:44].reshape(5, 5, 8).any(2)
    assert seen.any()
    np.testing.assert_array_equal(env.get_visibility_matrix(), np.hstack([1 - np.eye(5), seen]))


def test_the_heuristic_overwrites_the_callers_actions():
    env = StarCraft2Env("3m", seed=0, heuristic_ai=True)
    env.reset()
    env.step(actions := [1, 1, 1])
    assert min(actions) >= 6 and env.get_state_dict()["last_action"][:, 1].all()


def test_smacv2s_keywords():
    shipped = {
        "conic_fov": False,
        "num_fov_actions": 12,
        "prob_obs_enemy": 1.0,
        "action_mask": True,
    }
    config = capability_config("10gen_protoss", 10, 11)
    env = StarCraft2Env("10gen_protoss", capability_config=config, obs_own_pos=True, **shipped)
    assert (env.n_agents, env.n_enemies, env.get_obs_size()) == (10, 11, 191)
    assert StarCraft2Env("3m", capability_config={}).n_agents == 3


def test_mistakes_name_their_cause_and_move_nothing():
    with pytest.raises(ValueError, match='conic_fov=True needs backend="sc2"'):
        StarCraft2Env("10gen_zerg", conic_fov=True)
    with pytest.raises(ValueError, match="unknown backend"):
        StarCraft2Env(backend="real")
    with pytest.raises(TypeError, match="Did you mean 'reward_win'"):
        StarCraft2Env(reward_won=1)
    env = StarCraft2Env("3m")
    with pytest.raises(RuntimeError, match="call reset"):
        env.get_obs()
    _, state = env.reset()
    with pytest.raises(AssertionError, match="Agent 2 cannot perform action 6"):
        env.step([4, 4, 6])
    with pytest.raises(ValueError, match="3 actions"):
        env.step([4, 4])
    np.testing.assert_array_equal(env.get_state(), state)
    with pytest.warns(UserWarning, match="no replay"):
        env.save_replay()


def test_the_window_shows_the_battle_until_it_is_closed(monkeypatch):
    pygame = pytest.importorskip("pygame")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    env = StarCraft2Env("3m")
    env.reset()
    assert env.render("rgb_array").dtype == np.uint8 and env.render() is None
    red, _, blue = pygame.surfarray.array3d(pygame.display.get_surface()).astype(int).T
    assert (blue - red).max() > 150 and (red - blue).max() > 150
    pygame.event.post(pygame.event.Event(pygame.QUIT))
    env.render(), env.render()
    assert pygame.display.get_surface() is None
    env.close()


@pytest.mark.parametrize("env_args", [{}, {"max_episode_steps": 9}])
def test_the_vector_env_equals_single_envs_that_reset_themselves(env_args):
    def factory(env_seed):
        return XuanCeEnv(SimpleNamespace(env_id="3m", env_seed=env_seed, env_args=env_args))

    singles, vector = [factory(5 + i) for i in range(3)], XuanCeVecEnv([factory] * 3, 5)
    assert vector.env_info == singles[0].get_env_info() and vector.num_enemies == 3
    np.testing.assert_equal(vector.reset()[0], [single.reset()[0] for single in singles])
    scores, totals = np.zeros(3), np.zeros((4, 3), int)
    for _ in range(60):
        actions = [
            dict(zip(vector.agents, aggressive(masks.values()), strict=True))
            for masks in (single.avail_actions() for single in singles)
        ]
        for i, (*results, info) in enumerate(zip(*vector.step(actions), strict=True)):
            single = singles[i]
            *expected, report = single.step(actions[i])
            np.testing.assert_equal(results, expected)
            scores[i] += expected[1]["agent_0"]
            assert info["episode_score"] == pytest.approx(dict.fromkeys(vector.agents, scores[i]))
            report |= {"state": single.state(), "avail_actions": single.avail_actions()}
            report["agent_mask"] = single.agent_mask()
            if expected[2]["agent_0"]:
                totals[:, i] += [
                    1,
                    *(report[k] for k in ("battle_won", "dead_allies", "dead_enemies")),
                ]
                scores[i], report["reset_obs"] = 0, single.reset()[0]
                report["reset_state"] = single.state()
                report["reset_avail_actions"] = single.avail_actions()
            assert set(info) - set(report) == {"episode_step", "episode_score"}
            np.testing.assert_equal({key: info[key] for key in report}, report)
    counters = ["battles_game", "battles_won", "dead_allies_count", "dead_enemies_count"]
    np.testing.assert_array_equal([getattr(vector, name) for name in counters], totals)
    assert totals[0].min() >= 2 and len(vector.render("rgb_array")) == 3
    vector.close()
