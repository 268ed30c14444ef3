"""SMAC's attributes and descriptive methods on the compiled backend, and assignments to them."""

import numpy as np
import pytest

from marlcore.games.battle.catalog import MAP_NAMES
from marlcore.wrappers.starcraft import MultiAgentEnv, StarCraft2Env, StarCraftCapabilityEnvWrapper

SWITCHES = """obs_all_health obs_own_health obs_own_pos obs_last_action obs_pathing_grid
obs_terrain_height obs_timestep_number obs_instead_of_state state_last_action
state_timestep_number"""
LINEUP = {"allies": {"zealot": 1, "marine": 1}, "enemies": {"colossus": 1}}


def stand_still(env):
    """Play an episode, and return the state after each step."""
    env.reset()
    states, done = [], False
    while not done:
        done = env.step([mask.index(1) for mask in env.get_avail_actions()])[1]
        states.append(env.get_state())
    return np.array(states)


@pytest.mark.parametrize("name", [*MAP_NAMES, "lineup"])
def test_the_sizes_and_names_cover_the_arrays(name):
    random = np.random.default_rng(list(name.encode()))
    for _ in range(3):
        settings = {switch: random.random() < 0.5 for switch in SWITCHES.split()}
        settings |= {"lineup": LINEUP} if name == "lineup" else {"map_name": name}
        env = StarCraft2Env(**settings)
        obs, state = env.reset()
        sizes = [env.get_obs_move_feats_size(), np.prod(env.get_obs_enemy_feats_size())]
        sizes += [np.prod(env.get_obs_ally_feats_size()), env.get_obs_own_feats_size()]
        assert sum(sizes) + settings["obs_timestep_number"] == len(obs[0])
        seen = dict(zip(env.get_obs_feature_names(), obs[0], strict=True))
        assert len(seen) == len(obs[0]) and len(set(env.get_state_feature_names())) == len(state)
        own_type = [seen[f"own_unit_type_bit_{bit}"] for bit in range(env.unit_type_bits)]
        assert env.get_capabilities().tolist()[: env.get_cap_size()] == own_type
        assert seen.get("own_health", 1) == 1 and not seen.get("own_padding")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("3m", ["marines", 0, 0, 0, (3, 5), (2, 5), 1, None]),
        ("2c_vs_64zg", ["colossus", 0, 1, 0, (64, 5), (1, 6), 2, None]),
        ("MMM2", ["MMM", 3, 0, 0, (12, 8), (9, 8), 4, None]),
        ("10gen_protoss", ["protoss_gen", 3, 1, 1, (5, 9), (4, 9), 7, 3]),
    ],
)
def test_values_that_the_packages_report(name, expected):
    env = StarCraft2Env(name, step_mul=None)
    assert expected == [
        *(env.map_type, env.unit_type_bits, env.shield_bits_ally, env.shield_bits_enemy),
        *(env.get_obs_enemy_feats_size(), env.get_obs_ally_feats_size()),
        *(env.get_obs_own_feats_size(), env.get_env_info().get("cap_shape")),
    ]
    assert env.step_mul == 8 and env.reward_win == 200
    assert MultiAgentEnv.get_env_info(env).items() <= env.get_env_info().items()


def test_names_and_types_follow_the_units():
    env = StarCraftCapabilityEnvWrapper(map_name="10gen_terran", n_units=2, n_enemies=1)
    with pytest.warns(UserWarning, match="call reset"):
        assert env.get_unit_types() is None
    allies = [
        {"type": "marauder", "x": 9, "y": 9, "health": 0},
        {"type": "marine", "x": 8, "y": 16},
    ]
    enemies = [{"type": "marauder", "x": 23, "y": 16, "health": 25}]
    env.reset(scene={"allies": allies, "enemies": enemies, "last_actions": [0, 4]})
    assert env.get_unit_types() == [env.marauder_id, env.marine_id, 51] == [51, 48, 51]
    assert env.get_capabilities().tolist() == [0, 1, 0, 1, 0, 0]
    assert env.death_tracker_ally.tolist() == [1, 0] and env.last_action[1, 4] == 1
    state = dict(zip(env.get_state_feature_names(), env.get_state(), strict=True))
    assert {name: value for name, value in state.items() if value} == pytest.approx(
        {"ally_health_1": 1, "ally_relative_x_1": -8 / 28, "ally_unit_type_1_bit_0": 1}
        | {"enemy_health_0": 0.2, "enemy_relative_x_0": 7 / 28, "enemy_unit_type_0_bit_1": 1}
        | {"ally_last_action_0_action_0": 1, "ally_last_action_1_action_4": 1}
    )


def test_an_assigned_limit_equals_one_given_to_the_constructor():
    assigned = StarCraft2Env("3m", seed=0, state_timestep_number=True)
    assigned.episode_limit = 5
    given = StarCraft2Env("3m", seed=0, state_timestep_number=True, max_episode_steps=5)
    assert assigned.get_env_info() == given.get_env_info()
    np.testing.assert_array_equal(stand_still(assigned), stand_still(given))
    assert assigned.timeouts == 1


def test_a_limit_assigned_between_episodes_keeps_the_run_repeatable_and_varied():
    def run():
        env = StarCraft2Env("10gen_zerg")
        env.seed(3)
        for env.episode_limit in (2, 3, 2, 3):
            yield stand_still(env)

    episodes = list(run())
    assert [len(states) for states in episodes] == [2, 3, 2, 3]
    assert len({states[0].tobytes() for states in episodes}) == 4
    np.testing.assert_equal(list(run()), episodes)


def test_other_assignments_take_effect_or_raise():
    env = StarCraft2Env("3m")
    env.battles_won, env.battles_game, env.reward_win, env.label = 1, 4, 200, "mine"
    assert env.get_stats()["win_rate"] == 0.25 and env.label == "mine"
    with pytest.raises(ValueError, match="episode_limit must be at least 1"):
        env.episode_limit = 0
    env.reset()
    refusals = {"episode_limit": "before reset", "reward_win": "pass reward_win= to"}
    refusals |= {"step_mul": "pass step_mul=", "n_agents": "cannot change", "backend": "backend="}
    for name, message in refusals.items():
        before = getattr(env, name)
        with pytest.raises(AttributeError, match=message):
            setattr(env, name, 5)
        assert getattr(env, name) == before
    with pytest.raises(AttributeError, match=r"Did you mean 'get_unit_types'"):
        env.get_unit_type()
