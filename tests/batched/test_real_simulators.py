"""`from_batched` on the real EnvPool and VMAS, beside a twin that is stepped directly."""

import numpy as np
import pytest

import marlcore
from marlcore.testing import check_env
from tests.support.small_envs import MODES

pytestmark = pytest.mark.release


def pool(name="CartPole-v1"):
    envpool = pytest.importorskip("envpool")
    return envpool.make_gymnasium(name, num_envs=4, num_threads=1, seed=1, max_episode_steps=15)


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Taxi-v3"])
def test_envpool_gives_its_own_steps(name):
    twin, endings = pool(name), 0
    with marlcore.from_batched(pool(name)) as env:
        np.testing.assert_array_equal(env.reset()[0][:, 0], twin.reset()[0])
        for _ in range(50):
            actions = env.sample_actions()
            *got, info = env.step(actions)
            obs, reward, terminated, truncated, _ = twin.step(actions[:, 0])
            expected = obs, reward, terminated, truncated & ~terminated
            for ours, theirs in zip(got, expected, strict=True):
                np.testing.assert_array_equal(ours[:, 0], theirs)
            endings += info["done"].sum()
    assert endings >= 8


@pytest.mark.filterwarnings("ignore:EnvPool takes its seed")
@pytest.mark.parametrize("limit", [None, 6])
@pytest.mark.parametrize("mode", MODES)
def test_envpool_keeps_the_contract(mode, limit):
    with marlcore.from_batched(pool(), autoreset=mode, max_episode_steps=limit) as env:
        check_env(env, 40, deterministic=False)


def scenario(name, **options):
    return pytest.importorskip("vmas").make_env(name, 3, max_steps=6, seed=0, **options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("balance", {}),
        ("navigation", {"continuous_actions": False}),
        ("simple_tag", {"dict_spaces": True, "terminated_truncated": True}),
        ("simple_speaker_listener", {"continuous_actions": False, "multidiscrete_actions": True}),
    ],
)
def test_vmas_gives_its_own_steps(name, options):
    torch = pytest.importorskip("torch")
    with marlcore.from_batched(scenario(name, **options)) as env:
        env.reset(seed=[5, None, None])
        actions = [env.sample_actions() for _ in range(6)]
        results = list(map(env.step, actions))
        check_env(env, 14)

    def of_agent(value, agent):
        slot = env.agents.index(agent)
        cohort = next(cohort for cohort in env.cohorts if slot < cohort.slots.stop)
        return cohort.pick(value)[:, slot - cohort.slots.start]

    twin = scenario(name, **options | {"dict_spaces": True})
    twin.reset(seed=5)
    for own, (obs, reward, _, _, info) in zip(actions, results, strict=True):
        seen, paid, *_ = twin.step({a: torch.tensor(of_agent(own, a)) for a in env.agents})
        obs = info["final"]["obs"] if info["done"].all() else obs
        for slot, agent in enumerate(env.agents):
            np.testing.assert_array_equal(of_agent(obs, agent), seen[agent])
            np.testing.assert_array_equal(reward[:, slot], paid[agent])
    assert info["timeout"].all() and not info["episode_step"].any()


@pytest.mark.parametrize("mode", MODES)
def test_vmas_keeps_the_contract(mode):
    with marlcore.from_batched(scenario("transport"), autoreset=mode) as env:
        check_env(env, 16)
