"""`to_torchrl` under TorchRL's own checker and collector, and beside the bare batch."""

import pytest

pytest.importorskip("torchrl")

from copy import deepcopy
from functools import partial

import numpy as np
import torch
import torchrl
from gymnasium import spaces
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl import collectors
from torchrl.envs import GymWrapper, RewardSum, StepCounter, TransformedEnv, check_env_specs
from torchrl.envs.utils import check_marl_grouping
from torchrl.modules import EGreedyModule, QValueModule
from torchrl.objectives import DQNLoss

import marlcore
from marlcore.catalogue import BUILT_IN
from marlcore.wrappers import AliveFirst, PreparationPhase
from marlcore.wrappers.adapters import to_gymnasium, to_torchrl
from tests.support.adapter_envs import Counter, Echo, Relay, inline, turn_based
from tests.support.small_envs import MODES

pytestmark = pytest.mark.heavy
Collector = getattr(collectors, "Collector", None) or collectors.SyncDataCollector
NESTED = spaces.Dict(
    place=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(-1, 1, (2, 2))]),
    keys=spaces.MultiBinary(3),
    dials=spaces.MultiDiscrete([2, 5]),
    image=spaces.Box(0, 255, (2, 2, 3), np.uint8),
)
SOURCES = {
    **{game: partial(marlcore.make, game, 2, max_episode_steps=2) for game in BUILT_IN},
    "padded": partial(marlcore.make, "tag", 1, layout="padded"),
    "wrapped": lambda: PreparationPhase(marlcore.make("tag", 3)),
    "relay": partial(inline, Relay),
    "turns": turn_based,
    "nested": partial(inline, lambda: Echo(deepcopy(NESTED))),
}


@pytest.mark.parametrize("name", SOURCES)
def test_check_env_specs(name):
    env = to_torchrl(SOURCES[name]())
    check_marl_grouping(env.group_map, env.batch.agents)
    check_env_specs(env)
    check_env_specs(env, break_when_any_done=False)
    env.close()
    assert env.batch.closed


@pytest.mark.parametrize("mode", MODES)
def test_a_collector_gets_the_batchs_own_transitions(mode):
    env = to_torchrl(marlcore.make("battle", 4, map_name="3m", autoreset=mode))
    (group,) = env.group_map

    def policy(data):
        weights = data[group, "action_mask"].flatten(0, 1).float()
        return data.set((group, "action"), weights.multinomial(1).view(4, 3))

    torch.manual_seed(0)
    collector = Collector(
        env, policy, frames_per_batch=4 * 40, total_frames=4 * 80, trust_policy=True
    )
    collector.set_seed(1, static_seed=True)
    collector.reset()
    data = torch.cat([chunk.clone() for chunk in collector], 1)
    collector.shutdown()

    twin = marlcore.make("battle", 4, map_name="3m")
    obs, info = twin.reset(seed=1)
    same = np.testing.assert_array_equal
    for now in data.unbind(1):
        same(now[group, "observation"], obs)
        same(now[group, "mask"], info["active"])
        same(now["state"], info["state"])
        obs, reward, terminated, truncated, info = twin.step(now[group, "action"])
        after, done, final = now["next"], info["done"], info["final"]
        same(after[group, "observation"], np.where(done[:, None, None], final["obs"], obs))
        same(after["state"], np.where(done[:, None], final["state"], info["state"]))
        same(after[group, "reward"][..., 0], reward)
        same(after[group, "terminated"][..., 0], terminated)
        same(after[group, "truncated"][..., 0], truncated)
        same(after["done"][:, 0], done)
        same(after["truncated"][:, 0], info["timeout"])
        same(after["info", "dead_allies"][done, 0], final["env"]["dead_allies"][done])
    ended = data["next", "done"][..., 0]
    assert (ended.any(0) & ~ended.all(0)).any()  # there were partial resets


@pytest.mark.parametrize("mode", MODES)
def test_a_death_does_not_end_the_episode(mode):
    env = to_torchrl(inline(Relay, autoreset=mode, groups={"all": ["a", "b", "c"]}))
    data = TransformedEnv(env, RewardSum()).rollout(10, break_when_any_done=False)[0]
    after = data["next"]
    assert after["done"][:, 0].tolist() == after["truncated"][:, 0].tolist() == [0, 0, 0, 0, 1] * 2
    assert after["all", "terminated"][:, 0, 0].tolist() == [0, 1, 1, 1, 1] * 2
    assert data["all", "mask"][:5].T.tolist() == [[1, 1, 0, 0, 0], [1] * 5, [0, 0, 0, 1, 1]]
    assert data["all", "action_mask"].any(-1).all()
    assert after["all", "info", "number"][4, :, 0].tolist() == [0, 2, 3]
    assert after["all", "episode_reward"][9, :, 0].tolist() == [2, 10, 9]


@pytest.mark.parametrize("mode", MODES)
def test_every_episode_starts_with_its_resets_info(mode):
    factories = [partial(Counter, 2), partial(Counter, 3)]
    env = to_torchrl(inline(factories, autoreset=mode))
    env.set_seed(0)
    data = env.rollout(6, break_when_any_done=False)
    for row, seed in enumerate(marlcore.spawn_seeds(0, 2)):
        alone = factories[row]()
        expected = [alone.reset(seed=one)[1]["drawn"] for one in (seed, None)]
        assert data["info", "drawn"][row, [0, alone.length], 0].tolist() == expected


def test_turns_show_in_the_mask():
    data = to_torchrl(turn_based()).rollout(4)
    assert data["agent", "mask"][0].tolist() == np.eye(3)[[0, 1, 2, 0]].tolist()


@pytest.mark.xfail(
    torchrl.__version__.startswith("0.11"), reason="its StepCounter mis-shapes flags by agent"
)
def test_a_transform_may_end_episodes_first():
    env = TransformedEnv(to_torchrl(inline(partial(Counter, 9))), StepCounter(2))
    data = env.rollout(5, break_when_any_done=False)
    assert data["agent", "observation"][0].flatten().tolist() == [0, 1, 0, 1, 0]


def test_waiting_for_every_env_needs_autoreset_disabled():
    factories = [partial(Counter, 2), partial(Counter, 4)]
    until_all_end = {"break_when_any_done": False, "break_when_all_done": True}
    data = to_torchrl(inline(factories, autoreset="disabled")).rollout(9, **until_all_end)
    assert data["next", "agent", "observation"].flatten(1).tolist() == [[1, 2, 2, 2], [1, 2, 3, 4]]
    with pytest.raises(RuntimeError, match='autoreset="disabled"'):
        to_torchrl(inline(factories)).rollout(9, **until_all_end)


def test_seeds_and_options():
    env = to_torchrl(inline(Counter))
    drawn = []
    for seed in (1, 1, 2):
        env.set_seed(seed)
        drawn.append(env.rollout(3)["info", "drawn"].tolist())
    assert drawn[0] == drawn[1] != drawn[2]
    assert env.reset(options={"start": 2})["agent", "observation"].flatten().tolist() == [2, 2]
    assert "info" not in to_torchrl(inline(Counter), info=False).reset()


def test_torchrls_gym_wrapper_takes_to_gymnasium():
    env = GymWrapper(to_gymnasium(marlcore.make("cartpole", 3, autoreset="disabled")))
    assert env.rollout(40, break_when_any_done=False)["next", "done"].any()


def test_refusals():
    with pytest.raises(ValueError, match="AliveFirst"):
        to_torchrl(AliveFirst(marlcore.make("spread")))
    with pytest.raises(ValueError, match="one shape"):
        to_torchrl(inline(partial(Echo, spaces.Text(3))))
    with pytest.raises(ValueError, match="keeps the key 'state'"):
        to_torchrl(inline(Relay, groups={"state": ["a", "b", "c"]}))
    env = to_torchrl(inline(Counter))
    with pytest.raises(ValueError, match="only envs that have ended"):
        env.step(env.rand_action(env.reset()).set("_step", torch.tensor([True, False])))


@pytest.mark.parametrize("transformed", [False, True])
def test_the_random_policy_of_a_collector_keeps_to_the_masks(transformed):
    env = to_torchrl(marlcore.make("battle", 4, map_name="3m"))  # a masked action raises
    env = TransformedEnv(env, RewardSum()) if transformed else env
    (data,) = Collector(env, None, frames_per_batch=240, total_frames=240)
    (group,) = env.group_map
    actions, masks = data[group, "action"], data[group, "action_mask"]
    assert masks.gather(-1, actions[..., None]).all() and (actions == 0).any()


@pytest.mark.parametrize("transformed", [False, True])
def test_torchrls_q_learning_takes_a_masked_action_spec(transformed):
    env = to_torchrl(marlcore.make("battle", 4, map_name="3m"))  # a masked action raises
    env = TransformedEnv(env, RewardSum()) if transformed else env
    (group,) = env.group_map
    keys = {f"{name}_key": (group, name) for name in ("action", "action_mask")}
    values, spec = (group, "action_value"), env.full_action_spec_unbatched
    greedy = TensorDictSequential(
        TensorDictModule(torch.nn.Linear(30, 9), [(group, "observation")], [values]),
        QValueModule(
            action_value_key=values,
            action_mask_key=keys["action_mask_key"],
            out_keys=[keys["action_key"], values, (group, "chosen_action_value")],
            spec=spec,
        ),
    )
    policy = TensorDictSequential(greedy, EGreedyModule(spec, eps_init=0.5, **keys))
    (data,) = Collector(env, policy, frames_per_batch=240, total_frames=240)
    assert data[group, "action_mask"].gather(-1, data[group, "action"][..., None]).all()
    loss = DQNLoss(greedy, action_space=spec[group, "action"])
    assert loss.action_space == "categorical"
