"""Collectors and `evaluate`, beside plain loops."""

from functools import partial

import numpy as np
import pytest

import marlcore
from marlcore.rollouts import Collector, EpisodeCollector, evaluate
from marlcore.toolkit import same_values, tree_map
from marlcore.wrappers import AliveFirst
from tests.support.adapter_envs import Counter, Relay, inline

MODES = ["same_step", "next_step", "disabled"]
GAMES = {
    "battle": {"map_name": "3m", "max_episode_steps": 9},
    "tag": {"max_episode_steps": 5},
    "hide_and_seek": {"max_episode_steps": 5},
    "Hanabi-Small": {},
}


def first_legal(obs, info):
    return info["action_mask"].argmax(-1)


def last_legal(obs, info):
    return info["action_mask"].shape[-1] - 1 - info["action_mask"][..., ::-1].argmax(-1)


def row(tree, *index):
    return tree_map(lambda array: array[index], tree)


@pytest.mark.parametrize("autoreset", MODES)
@pytest.mark.parametrize("game", GAMES)
def test_rollouts_equal_a_plain_loop(game, autoreset):
    make = partial(marlcore.make, game, 5, autoreset=autoreset, **GAMES[game])
    with make() as env, make() as plain:
        collector, (obs, info) = Collector(env, 7, seed=3), plain.reset(seed=3)
        rollouts = [collector.collect(lambda *_: env.sample_actions()) for _ in range(3)]
        for rollout, time in [(collected, time) for collected in rollouts for time in range(7)]:
            assert same_values(row(rollout.obs, time), obs)
            assert np.array_equal(rollout.active[time], info["active"])
            obs, reward, terminated, _, info = plain.step(row(rollout.actions, time))
            assert np.array_equal(rollout.reward[time], reward)
            assert np.array_equal(rollout.terminated[time], terminated)
            assert np.array_equal(rollout.valid[time], info["valid"])
            for index, done in enumerate(info["done"]):
                frame = info["final"] if done else {**info, "obs": obs}
                assert same_values(row(rollout.next_obs, time, index), row(frame["obs"], index))
                assert np.array_equal(rollout.next_state[time, index], frame["state"][index])
            if autoreset == "disabled":
                obs, info = plain.reset(options={"reset_mask": info["done"]})
        assert any(collected.done.any() for collected in rollouts)


def test_overlapped_parts_give_the_same_rollout():
    def collect(parts):
        with marlcore.vectorize(Relay, 5, num_workers=2) as env:
            ids = np.arange(5)
            policy = lambda obs, info: (first_legal(obs, info), {"env": ids[info["envs"]]})  # noqa: E731
            return Collector(env, 12, 0, parts=parts).collect(policy)

    whole, overlapped = collect(1), collect(2)
    for name in ("obs", "next_obs", "next_action_mask", "actions", "reward", "truncated", "extras"):
        assert same_values(getattr(whole, name), getattr(overlapped, name))
    assert (whole.extras["env"] == np.arange(5)).all()


def test_a_policys_mistakes_are_named_and_collecting_can_go_on():
    collector = Collector(inline(Relay, illegal="raise"), 4, 0)
    with pytest.raises(ValueError, match=r"extras\['value'\] needs a row for each of 2"):
        collector.collect(lambda *frame: (first_legal(*frame), {"value": np.zeros(3)}))
    with pytest.raises(ValueError, match="extras changed"):
        collector.collect(lambda o, i: (first_legal(o, i), {int(o[0, 1, 0]): np.zeros(2)}))
    with pytest.raises(ValueError, match="illegal"):
        collector.collect(lambda obs, info: (~info["action_mask"]).argmax(-1))
    assert collector.collect(first_legal).obs[0, 0, 1, 0] == 1
    with pytest.raises(ValueError, match="AliveFirst"):
        Collector(AliveFirst(inline(Relay)), 4)


def test_a_saved_rollout_is_plain_npz(tmp_path):
    with marlcore.make("hide_and_seek", 2, max_episode_steps=3) as env:
        rollout = Collector(env, 5, 0).collect(lambda *_: env.sample_actions())
    rollout.save(tmp_path / "data.npz")
    with np.load(tmp_path / "data.npz") as file:
        assert np.array_equal(file["next_obs/lidar"], rollout.next_obs["lidar"])
        assert np.array_equal(file["actions/action_pull"], rollout.actions["action_pull"])
    assert [path.name for path in tmp_path.iterdir()] == ["data.npz"]


@pytest.mark.parametrize("autoreset", MODES)
def test_whole_episodes(autoreset):
    collector = EpisodeCollector(inline(Relay, 3, autoreset=autoreset), 0, steps=3)
    for count in (1, 4, 2):
        episodes = collector.collect(first_legal, count, length=7)
        assert episodes.lengths.tolist() == [5] * count
        assert (episodes.obs[:, :, 1, 0] == [0, 1, 2, 3, 4, 5, 0, 0]).all()
        assert (episodes.filled == [1, 1, 1, 1, 1, 0, 0]).all()
        assert (episodes.reward.sum(1) == [2, 10, 9]).all() and episodes.truncated[:, 4, 1:].all()


def test_episodes_of_unlike_lengths_are_those_that_the_batch_played():
    with marlcore.make("Hanabi-Small", 4) as env:
        episodes = EpisodeCollector(env, 1).collect(last_legal, 9)
        rollout = Collector(env, 100, 1).collect(last_legal)
    assert len(set(episodes.lengths)) > 1
    assert np.array_equal(episodes.lengths, rollout.episode_length[rollout.done][:9])
    assert np.allclose(episodes.reward.sum(1), rollout.episode_return[rollout.done][:9], atol=1e-4)
    assert np.array_equal(
        episodes.obs[range(9), episodes.lengths], rollout.next_obs[rollout.done][:9]
    )


@pytest.mark.parametrize("autoreset", MODES)
@pytest.mark.parametrize("num_envs", [1, 4, 16])
def test_the_kth_episode_is_from_the_kth_seed(num_envs, autoreset):
    with marlcore.make("Hanabi-Small", num_envs, autoreset=autoreset) as env:
        score = evaluate(env, last_legal, episodes=11, seed=5)
    with marlcore.make("Hanabi-Small", 1) as one:
        for index, seed in enumerate(marlcore.spawn_seeds(5, 11)):
            obs, info = one.reset(seed=[seed])
            while not info["done"][0]:
                obs, *_, info = one.step(last_legal(obs, info))
            assert score.lengths[index] == info["episode_length"][0]
            assert np.array_equal(score.returns[index], info["episode_return"][0])
            assert score.info["cards_played"][index] == info["final"]["env"]["cards_played"][0]
    assert len(set(score.lengths)) > 1


def test_episodes_can_be_cut_short():
    score = evaluate(inline(Relay), first_legal, 3, max_steps=2)
    assert score.lengths.tolist() == [2] * 3 and (score.returns == [2, 4, 0]).all()


class Crashing(Counter):
    crashes = 0

    def step(self, action):
        result = super().step(action)
        if Crashing.crashes and result[0].item() == 2:
            Crashing.crashes -= 1
            raise OSError("the simulator fell over")
        return result


@pytest.mark.filterwarnings("ignore")
def test_a_crash_is_no_episode_to_score_and_ends_one_to_replay():
    def idle(obs, info):
        return np.zeros((1, 1), int)

    env = inline(partial(Crashing, 4), 1, on_error="restart")
    Crashing.crashes = 1
    assert evaluate(env, idle, 2).lengths.tolist() == [4, 4]
    Crashing.crashes = 1
    episodes = EpisodeCollector(env, 0).collect(idle, 2)
    assert episodes.lengths.tolist() == [1, 4]
    assert episodes.truncated[0, 0, 0] and episodes.obs[0, 1].item() == 1


def test_a_kept_view_never_changes_and_is_aligned_for_jax():
    with marlcore.make("battle", 64, map_name="3m") as env:
        collector = Collector(env, 16, 0)
        kept = collector.collect(last_legal).obs[3:]
        before = kept.copy()
        later = [collector.collect(last_legal).obs.ctypes.data % 64 for _ in range(3)]
    assert np.array_equal(kept, before) and later == [0] * 3


@pytest.mark.parametrize("autoreset", MODES)
@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
@pytest.mark.parametrize("fails_at", [1, 3, 9, 14])
def test_an_error_in_the_policy_costs_no_step(fails_at, error, autoreset):
    calls = []

    def policy(obs, info):
        calls.append(1)
        if len(calls) == fails_at:
            obs[:] = 7
            raise error
        return last_legal(obs, info)

    make = partial(marlcore.make, "Hanabi-Small", 3, autoreset=autoreset)
    collector = EpisodeCollector(make(), 0)
    with pytest.raises(error):
        collector.collect(policy, 30)
    expected = EpisodeCollector(make(), 0).collect(last_legal, 30)
    assert same_values(vars(collector.collect(policy, 30)), vars(expected))


@pytest.mark.parametrize("steps_between", [0, 1, 2, 5])
def test_episodes_that_something_else_moved_are_left_out(steps_between):
    env = inline(Relay, 2)
    collector = EpisodeCollector(env, 0, steps=7)
    collector.collect(first_legal, 2)
    Collector(env, steps_between, reset=False).collect(
        first_legal
    ) if steps_between else env.reset()
    assert (collector.collect(first_legal, 4).obs[:, :, 1, 0] == np.arange(6)).all()
