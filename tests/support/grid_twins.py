"""What the tests of `foraging` and `warehouse` share."""

import warnings

import gymnasium
import numpy as np
from scipy.stats import chi2_contingency

import marlcore
from marlcore.layout.trees import tree_get, tree_items
from marlcore.testing import scene_of


def original(name, **keywords):
    """The bare env of an id. Its package must have been imported."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the originals' spaces lose precision
        return gymnasium.make(name, disable_env_checker=True, **keywords).unwrapped


def assert_same_face(twin, factory):
    """A policy for the twin must fit the original under `vectorize`."""
    with marlcore.vectorize(factory, 1, num_workers=0) as theirs:
        assert (twin.agents, twin.groups) == (theirs.agents, theirs.groups)
        assert twin.single_observation_space == theirs.single_observation_space
        assert twin.single_action_space == theirs.single_action_space
        assert twin.has_action_masks == theirs.has_action_masks


def assert_same_observations(ours, theirs):
    for agent, own in enumerate(theirs):
        for path, leaf in tree_items(ours):
            expected = tree_get(own, path)
            assert np.array_equal(leaf[0, agent], expected), (agent, path, leaf[0, agent], expected)


def play_beside(twin, env, steps, random_share, limit, step_original=None):
    """Play both from the original's starts, and return the sum of the rewards.

    Each agent's action is random with that chance, and otherwise the twin's script's. `twin` is a
    batch of one without autoreset. `step_original(actions)` runs after the twin has stepped.
    """
    rng, total, done = np.random.default_rng(0), 0, True
    env.reset(seed=0)
    twin.reset(seed=0)
    for _ in range(steps):
        if done:
            theirs, clock = env.reset()[0], 0
            assert_same_observations(twin.reset(options={"scene": scene_of(env)})[0], theirs)
        actions, randoms = twin.scripted_actions(), twin.sample_actions()
        chosen = rng.random(actions.shape[:2]) < random_share
        actions[chosen] = randoms[chosen]
        ours, reward, terminated, truncated, _ = twin.step(actions)
        theirs, rewards, done, *_ = (step_original or env.step)(actions[0].tolist())
        clock += 1
        assert_same_observations(ours, theirs)
        assert reward[0].tolist() == np.float32(rewards).tolist()
        assert ((terminated | truncated) == done).all()
        assert clock == limit or not truncated.any()
        total += sum(rewards)
    assert twin.call("get_scene")[0] == scene_of(env)
    return total


def assert_same_distributions(ours, theirs):
    """Each is a list of starts, described as {feature: value}. Rare values are pooled."""
    for feature in ours[0]:
        values = [repr(start[feature]) for start in ours + theirs]
        kinds = np.unique(values, return_inverse=True)[1]
        table = np.array(
            [np.bincount(part, minlength=kinds.max() + 1) for part in np.split(kinds, [len(ours)])]
        )
        rare = table.sum(0) * min(len(ours), len(theirs)) / len(values) < 5
        table = np.column_stack([table[:, ~rare], table[:, rare].sum(1)])
        assert chi2_contingency(table[:, table.any(0)]).pvalue > 1e-4, (feature, table)


def mean_return(env, policy):
    """The team's, over each env's first episode."""
    env.reset(seed=0)
    returns, finished = 0, np.zeros(env.num_envs, bool)
    while not finished.all():
        _, reward, *_, info = env.step(policy())
        returns += reward.sum(1) @ ~finished
        finished |= info["done"]
    return returns / env.num_envs


def assert_edited_snapshots_are_safe(make, rounds):
    """Each snapshot with a few changed numbers is refused, or can be played and drawn."""
    rng, source, target, refused = np.random.default_rng(0), make(), make(), 0
    source.reset(seed=0)
    source.set_options({"scene": source.call("get_scene")[0]}, envs=0)
    sound = source.snapshot()
    arrays = [array for name, array in source._game.memory.items() if name != "rng"]
    for index in range(rounds):
        source.restore(sound)
        array = arrays[index % len(arrays)]
        ends = np.iinfo(array.dtype)
        values = np.array([ends.min, ends.max, -1, 0, 1, 2, *rng.integers(0, 256, 3)])
        array.flat[rng.integers(array.size, size=2)] = rng.choice(values, 2).astype(array.dtype)
        try:
            target.restore(source.snapshot())
        except ValueError:
            refused += 1
            continue
        for step in range(12):
            actions = target.sample_actions() if step % 2 else target.scripted_actions()
            assert np.isfinite(target.step(actions)[1]).all()
        if index % 10 == 0:
            target.render(envs=0)
    assert 0 < refused < rounds
