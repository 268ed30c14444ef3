"""`from_batched` on the real ALE, EnvPool and VMAS, beside a twin that is stepped directly."""

import gymnasium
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


@pytest.mark.parametrize("name", ["TicTacToe-v1", "ConnectFour-v1", "KuhnPoker-v1"])
def test_envpools_games_of_two_are_refused(name):
    with pytest.raises(ValueError, match="has up to 2 players"):
        marlcore.from_batched(pool(name))


def test_other_interfaces_are_refused():
    with pytest.raises(TypeError, match="make_gymnasium"):
        marlcore.from_batched(pytest.importorskip("envpool").make_dm("CartPole-v1"))
    with pytest.raises(TypeError, match="wrapper=None"):
        marlcore.from_batched(
            scenario("balance", wrapper="gymnasium_vec", terminated_truncated=True)
        )
    with pytest.raises(ValueError, match="batch_size"):
        marlcore.from_batched(pong(batch_size=1))


def pong(**options):
    pytest.importorskip("ale_py")
    return gymnasium.make_vec("ALE/Pong-v5", 2, num_threads=1, **options)


def test_ale_takes_every_seed():
    twin, large = pong(), 0
    with marlcore.from_batched(pong()) as env:
        for seed in range(6):
            first = marlcore.spawn_seeds(seed, 1)[0]
            large += first >= 2**31
            obs, info = env.reset(seed=seed)
            seen, twin_info = twin.reset(seed=first % (2**31 - 2))
            np.testing.assert_array_equal(obs[:, 0], seen)
            np.testing.assert_array_equal(info["env"]["frame_number"], twin_info["frame_number"])
    assert 0 < large < 6


@pytest.mark.parametrize("own_mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("mode", MODES)
def test_ale_keeps_the_contract(mode, own_mode):
    sim = pong(max_num_frames_per_episode=60, autoreset_mode=own_mode)
    with marlcore.from_batched(sim, autoreset=mode) as env:
        check_env(env, 16)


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
    beside_its_twin(name, options)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("continuous", [True, False])
def test_every_stock_vmas_scenario(continuous, subtests):
    vmas = pytest.importorskip("vmas")
    for name in (*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios):
        with subtests.test(name):
            beside_its_twin(name, {"continuous_actions": continuous}, is_checked=False)


def beside_its_twin(name, options, is_checked=True):
    torch = pytest.importorskip("torch")
    with marlcore.from_batched(scenario(name, **options)) as env:
        env.reset(seed=[5, None, None])
        actions = [env.sample_actions() for _ in range(6)]
        results = list(map(env.step, actions))
        if is_checked:
            check_env(env, 14)
        else:  # some envs begin anew while others play on
            steps = env.step(env.sample_actions())[4]["episode_step"]
            info = env.reset(options={"reset_mask": np.array([False, True, False])})[1]
            assert info["episode_step"].tolist() == [steps[0], 0, steps[2]]

    def of_agent(value, agent, space):
        slot = env.agents.index(agent)
        cohort = next(cohort for cohort in env.cohorts if slot < cohort.slots.stop)
        return cohort.pick(value)[:, slot - cohort.slots.start, *map(slice, space.shape)]

    twin = scenario(name, **options | {"dict_spaces": True})
    twin.reset(seed=5)
    for step_actions, (obs, reward, _, _, info) in zip(actions, results, strict=True):
        moves = {a: of_agent(step_actions, a, twin.action_space[a]) for a in env.agents}
        seen, paid, ended, *_ = twin.step({a: torch.tensor(move) for a, move in moves.items()})
        for slot, agent in enumerate(env.agents):
            live, last = (
                of_agent(frame, agent, twin.observation_space[agent])
                for frame in (obs, info["final"]["obs"])
            )
            np.testing.assert_array_equal(np.where(info["done"][:, None], last, live), seen[agent])
            np.testing.assert_array_equal(reward[:, slot], paid[agent].reshape(3).float())
        if not twin.terminated_truncated:
            np.testing.assert_array_equal(info["done"], ended)
        if info["done"].any():
            break
    assert info["done"].any() and not info["episode_step"][info["done"]].any()
    np.testing.assert_array_equal(info["timeout"], info["done"] & ~twin.scenario.done().numpy())


@pytest.mark.parametrize("mode", MODES)
def test_vmas_keeps_the_contract(mode):
    with marlcore.from_batched(scenario("transport"), autoreset=mode) as env:
        check_env(env, 16)
