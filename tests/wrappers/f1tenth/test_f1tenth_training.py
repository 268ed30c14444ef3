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


def test_it_is_a_whole_vec_env_through_wrappers():
    vec_env = sb3.common.vec_env
    with served(track_seed=0) as (address, _), F1TenthVecEnv(address) as inner:
        assert {name for name in dir(vec_env.VecEnv) if name[0] != "_"} <= set(dir(inner))
        env = vec_env.VecNormalize(vec_env.VecMonitor(inner), norm_obs=False)
        assert env.unwrapped is inner and env.address == address
        assert env.has_attr("legacy") and not env.has_attr("team") and not hasattr(env, "team")
        env.set_attr("team", "red")
        env.set_attr("team", "blue", indices=1)
        assert env.has_attr("team") and env.get_attr("team", iter([1, 0])) == ["blue", "red"]
        assert env.env_method("update_params", mu=0.5) == [None, None]
        env.set_options({"poses": [[1, 0, 0], [-1, 0, 0]]})
        assert env.reset()[0, 2160:2162].tolist() == [1, -1]
        with pytest.warns(UserWarning, match="no picture"):
            env.render()
        with pytest.raises(AttributeError, match="use update_params"):
            env.set_attr("mu", 0.5)
        with pytest.raises(ValueError, match="both cars share"):
            env.set_attr("legacy", True, indices=[0])
        with pytest.raises(ValueError, match="at most 1"):
            env.get_attr("legacy", 2)
        with pytest.raises(ValueError, match="equal poses"):
            env.set_options([{"poses": None}, {"poses": [[1, 0, 0], [-1, 0, 0]]}])
