"""Stable-Baselines3's PPO over the F1TENTH protocol."""

import pytest

sb3 = pytest.importorskip("stable_baselines3")

from marlcore.wrappers.adapters import to_sb3  # noqa: E402
from marlcore.wrappers.f1tenth import F1TenthVecEnv, connect_f1tenth  # noqa: E402
from tests.support.f1tenth_wire import served  # noqa: E402
from tests.support.racing_reference import room, save_map  # noqa: E402

pytestmark = pytest.mark.heavy


def train(env):
    model = sb3.PPO("MlpPolicy", env, n_steps=64, batch_size=64, n_epochs=2, seed=0, device="cpu")
    before = model.policy.parameters_to_vector()
    model.learn(128 * env.num_envs)
    assert 0 < abs(model.policy.parameters_to_vector() - before).max() < 1
    return model


def test_ppo_trains_on_two_simulators(tmp_path):
    path = save_map(tmp_path, room())
    with (
        served() as (first, _),
        served() as (second, _),
        connect_f1tenth([first, second], map=path, max_episode_steps=50) as env,
    ):
        assert train(to_sb3(env)).num_timesteps == 512


@pytest.mark.parametrize("legacy", [False, True])
def test_ppo_takes_the_vec_env_as_it_is(legacy):
    with served(track_seed=0) as (address, _), F1TenthVecEnv(address, legacy=legacy) as env:
        assert train(env).env is env
