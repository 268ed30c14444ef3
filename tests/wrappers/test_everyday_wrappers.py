"""The everyday wrappers against a few lines of Python for one agent, on every kind of source."""

import contextlib

import numpy as np
import pytest
from gymnasium import spaces

import marlcore
from marlcore.layout.spaces import leaves
from marlcore.layout.trees import path_name, tree_get, tree_map
from marlcore.testing import check_env
from marlcore.wrappers import (
    AgentId,
    FlattenObservation,
    FrameStack,
    LastAction,
    MoverView,
    NormalizeObservation,
    NormalizeReward,
    RescaleAction,
    TeamReward,
)
from tests.support.journal import SOURCES, Journal, by_agent, each_source_and_mode
from tests.support.small_envs import MODES, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:restarting")
each_mode = pytest.mark.parametrize("mode", MODES)


@contextlib.contextmanager
def journal_of(wrap, source, mode, **options):
    with SOURCES[source](autoreset=mode) as inner, SOURCES[source](autoreset=mode) as bare:
        yield Journal(wrap(inner), bare, **options)


def cohort_of(env, slot):
    return next(cohort for cohort in env.cohorts if slot < cohort.slots.stop)


def appended(obs, key, extra):
    if isinstance(obs, np.ndarray) and obs.ndim == 1:
        return np.concatenate([obs, extra]).astype(obs.dtype)
    return {**(obs if isinstance(obs, dict) else {"observation": obs}), key: np.float32(extra)}


def stacked(bare, episode, slot):
    frames = [episode[max(0, len(episode) - age)].obs[slot] for age in (3, 2, 1)]
    return tree_map(lambda *arrays: np.stack(arrays), *frames)


def with_id(bare, episode, slot):
    return appended(episode[-1].obs[slot], "agent_id", np.eye(bare.num_agents)[slot])


def with_last_action(bare, episode, slot):
    space = cohort_of(bare, slot).action_space
    last = np.zeros(spaces.flatdim(space))
    if len(episode) > 1 and episode[-2].active[slot]:
        last = spaces.flatten(space, episode[-1].actions[slot])
    return appended(episode[-1].obs[slot], "last_action", last)


def flattened(bare, episode, slot):
    space = cohort_of(bare, slot).observation_space
    return np.float32(spaces.flatten(space, episode[-1].obs[slot]))


OBSERVERS = {
    "FrameStack": (lambda env: FrameStack(env, 3), stacked),
    "AgentId": (AgentId, with_id),
    "LastAction": (LastAction, with_last_action),
    "FlattenObservation": (FlattenObservation, flattened),
}


@each_source_and_mode
@pytest.mark.parametrize("name", OBSERVERS)
def test_observations(name, source, mode):
    wrap, expected = OBSERVERS[name]
    with journal_of(wrap, source, mode) as journal:
        env, bare, endings = journal.env, journal.bare, 0
        for ours, theirs in journal.calls():
            shown = [(ours, *pair) for pair in enumerate(journal.episodes)]
            shown += [(ours["final"], *pair) for pair in journal.endings.items()]
            for frame, index, episode in shown:
                wanted = [expected(bare, episode, slot) for slot in range(env.num_agents)]
                assert_equal(by_agent(env, frame["obs"], index), wanted)
            assert_same(ours["episode_return"], theirs["episode_return"])
            endings += len(journal.endings)
        assert endings


def assert_equal(ours, theirs):
    """As `assert_same`, which is too slow for this many small arrays."""

    def fingerprint(array):
        return array.dtype, array.shape, array.tobytes()

    if tree_map(fingerprint, tuple(ours)) != tree_map(fingerprint, tuple(theirs)):
        assert_same(ours, theirs)


@each_source_and_mode
def test_observations_are_normalised_by_each_frame_of_the_living_once(source, mode):
    with journal_of(NormalizeObservation, source, mode) as journal:
        env, bare, seen = journal.env, journal.bare, []
        for ours, theirs in journal.calls():
            seen += [frame for _, frame in journal.fresh]
            statistics = env.statistics
            for cohort in bare.cohorts:
                root = () if cohort.name is None else (cohort.name,)
                slots = range(bare.num_agents)[cohort.slots]
                living = [frame.obs[s] for frame in seen for s in slots if frame.alive[s]]
                for path, leaf in leaves(cohort.observation_space):
                    got, raw = (tree_get(one["obs"], root + path) for one in (ours, theirs))
                    if not isinstance(leaf, spaces.Box) or leaf.dtype == bool:
                        assert_same(got, raw)
                    elif living:
                        name = path_name("obs", root + path)
                        wanted = standardised([tree_get(o, path) for o in living], statistics, name)
                        has_values = raw.reshape(*raw.shape[:2], -1).any(-1)
                        shown = theirs["alive"][:, cohort.slots] | has_values
                        assert not got[~shown].any()
                        if not journal.through_parts:  # a part has not seen the later parts' frames
                            np.testing.assert_allclose(got[shown], wanted(raw[shown]), atol=2e-3)
            if "state" in theirs:
                wanted = standardised([frame.state for frame in seen], statistics, "state")
                if not journal.through_parts:
                    np.testing.assert_allclose(ours["state"], wanted(theirs["state"]), atol=2e-3)


def standardised(samples, statistics, name):
    """Check the wrapper's statistics, and return the function that the samples' own give."""
    samples = np.array(samples, np.float64)
    mean, var = samples.mean(0), samples.var(0)
    assert statistics[f"{name}.count"] == len(samples)
    np.testing.assert_allclose(statistics[f"{name}.mean"], mean, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(statistics[f"{name}.var"], var, rtol=1e-4, atol=1e-7)
    return lambda raw: np.clip((raw - mean) / np.sqrt(var + 1e-8), -10, 10)


@each_source_and_mode
def test_rewards_are_scaled_by_the_discounted_returns_of_the_living(source, mode):
    with journal_of(lambda env: NormalizeReward(env, 0.9), source, mode) as journal:
        returns = []
        for ours, theirs in journal.calls():
            for index in np.flatnonzero(theirs["valid"]):
                episode = journal.endings.get(index, journal.episodes[index])
                discounted = sum(0.9**age * m.reward for age, m in enumerate(episode[:0:-1]))
                returns += list(discounted[episode[-2].alive])
            assert_same(ours["episode_return"], theirs["episode_return"])
            if "reward" in ours and not journal.through_parts:
                scale = np.std(returns) or 1
                np.testing.assert_allclose(ours["reward"], theirs["reward"] / scale, rtol=1e-4)
        assert journal.env.statistics["return.count"] == len(returns) > 0


def test_scaled_rewards_never_reach_the_episode_return():
    class Clip(marlcore.VectorWrapper):
        keeps_returns = True

        def transform_outcome(self, outcome, previous_frame):
            return outcome | {"reward": outcome["reward"].clip(-0.1, 0.1)}

    with marlcore.make("spread", 3) as bare, marlcore.make("spread", 3) as inner:
        with pytest.raises(ValueError, match="Put NormalizeReward around it"):
            TeamReward(AgentId(NormalizeReward(inner)))
        clipped = Clip(NormalizeReward(inner))
        bare.reset(seed=0), clipped.reset(seed=0)
        for _ in range(bare.max_episode_steps):
            ours, theirs = clipped.step(actions := bare.sample_actions()), bare.step(actions)
        assert np.abs(ours[1]).max() == np.float32(0.1)
        assert theirs[4]["episode_return"].all()
        assert_same(ours[4]["episode_return"], theirs[4]["episode_return"])


@each_source_and_mode
@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_team_rewards(reduce, source, mode):
    def shared(reward, index):
        result, present = np.zeros(len(reward)), bare.agent_spaces(index)
        for slots in bare.groups.values():
            team = [slot for slot in range(len(reward))[slots] if bare.agents[slot] in present]
            result[team] = getattr(np, reduce)(reward[team])
        return result

    with journal_of(lambda env: TeamReward(env, reduce), source, mode) as journal:
        bare = journal.bare
        for ours, theirs in journal.calls():
            if "reward" in ours:
                wanted = [shared(reward, index) for index, reward in enumerate(theirs["reward"])]
                np.testing.assert_allclose(ours["reward"], wanted, rtol=1e-5)
                wanted = [shared(own, index) for index, own in enumerate(theirs["episode_return"])]
                np.testing.assert_allclose(ours["episode_return"], wanted, rtol=1e-5)
                assert_same(*([one["terminated"], one["truncated"]] for one in (ours, theirs)))


@each_mode
def test_rescaled_actions(mode):
    def mapped(actions):
        return tree_map(lambda array: (array + 2) / 4, actions)

    wrap = lambda env: RescaleAction(env, -2, 2)  # noqa: E731
    with journal_of(wrap, "box actions", mode, inner_actions=mapped) as journal:
        assert journal.env.single_action_space["agent"] == spaces.Box(-2, 2, (5,))
        for ours, theirs in journal.calls():
            assert_same(ours, theirs)


@each_mode
def test_the_mover_view_shows_whoever_is_to_move(mode):
    def shown_slot(episode):
        last = episode[-1] if episode[-1].active is not None and episode[-1].active.any() else None
        return (last or episode[-2]).active.argmax()

    for_all = lambda actions: actions.repeat(2, axis=1)  # noqa: E731
    with journal_of(MoverView, "turns", mode, inner_actions=for_all) as journal:
        for ours, theirs in journal.calls():
            shown = [(ours, theirs, *pair) for pair in enumerate(journal.episodes)]
            shown += [(ours["final"], theirs["final"], *pair) for pair in journal.endings.items()]
            for frame, plain, index, episode in shown:
                slot = shown_slot(episode)
                assert frame["mover"][index] == slot
                for key in ("obs", "action_mask"):
                    assert_same(frame[key][index, 0], plain[key][index, slot])
            assert_same(ours["episode_return"], theirs["episode_return"][:, :1])
            if "reward" in ours:
                for key in ("reward", "terminated", "truncated"):
                    assert_same(ours[key], theirs[key][:, :1])
        check_env(journal.env, 15)


@each_source_and_mode
def test_the_whole_pipeline_keeps_the_contract(source, mode):
    with SOURCES[source](autoreset=mode) as env:
        env = FrameStack(NormalizeObservation(LastAction(AgentId(env))), 2)
        check_env(NormalizeReward(TeamReward(FlattenObservation(env))), 12)


def test_a_snapshot_carries_the_pipeline_to_a_new_batch():
    def pipeline():
        env = LastAction(marlcore.make("battle", 3, map_name="3m", max_episode_steps=7))
        return NormalizeReward(FrameStack(NormalizeObservation(env), 3))

    env, other = pipeline(), pipeline()
    env.reset(seed=0)
    obs = [env.step(env.sample_actions()) for _ in range(9)][-1][0]
    assert_same(other.restore(env.snapshot())[0], obs)
    for _ in range(9):
        assert_same(other.step(other.sample_actions()), env.step(env.sample_actions()))
