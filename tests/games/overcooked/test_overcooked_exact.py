"""The twin beside overcooked_ai: its recorded episodes, and the package where it is installed."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import chi2_contingency

import marlcore
from marlcore.games.overcooked import settings_of
from marlcore.games.overcooked.kitchens import CLASSIC
from marlcore.testing import scene_of
from tests.games.overcooked.original import (
    RECORDED,
    RECORDED_CASES,
    assert_twin_replays,
    count_starts,
    make_original,
    record,
)


def recorded(index):
    with np.load(RECORDED) as file:
        return {key: file[f"{index}.{key}"] for key in ("start", "obs", "steps")}


@pytest.mark.parametrize("index", range(len(RECORDED_CASES)), ids=map(str, RECORDED_CASES))
def test_recorded_episodes(index):
    (name, old_dynamics, things), episode = RECORDED_CASES[index], recorded(index)
    assert episode["steps"][:, 1].any(), "no soup was served, so the episode shows too little"
    if name not in CLASSIC:
        return assert_twin_replays(episode)
    assert_twin_replays(episode, kitchen=name, old_dynamics=old_dynamics)
    if not things:
        assert_array_equal(
            marlcore.make("overcooked", 1, kitchen=name).reset()[0], episode["obs"][:1]
        )


def test_random_starts_are_distributed_as_the_recorded_ones():
    env = marlcore.make("overcooked", 10_000, random_start_pos=True, rnd_obj_prob_thresh=0.6)
    ours = count_starts(env.reset(seed=0)[0][:, 0])
    with np.load(RECORDED) as file:
        theirs = json.loads(str(file["starts"]))
    for name, counts in theirs.items():
        assert ours[name].keys() == counts.keys()
        table = [(count, ours[name][value]) for value, count in counts.items()]
        assert chi2_contingency(table).pvalue > 0.001, name


@pytest.fixture
def package():
    np.random.seed(0)
    return pytest.importorskip("overcooked_ai_py", reason="see docs/games/overcooked.md")


@pytest.mark.release
@pytest.mark.parametrize("old_dynamics", [False, True])
@pytest.mark.parametrize("name", CLASSIC)
def test_ten_thousand_steps_beside_the_original(package, name, old_dynamics):
    rng, score = np.random.default_rng(1), 0
    for things in (0, 0, 0, 0.5, 0.9):
        for noise in (0.05, 0.3, 0.5, 0.75, 1):
            episode = record(make_original(name, old_dynamics, things), rng, noise)
            assert_twin_replays(episode, kitchen=name, old_dynamics=old_dynamics)
            score += episode["steps"][:, 1, 0].sum()
    assert score > 1000


@pytest.mark.release
def test_the_original_as_an_env_plays_as_the_twin_does(package):
    from marlcore.games.overcooked.original import Original

    twin = marlcore.make("overcooked", 1, kitchen="coordination_ring")
    with twin, marlcore.vectorize(lambda: Original("coordination_ring"), 1) as original:
        assert_array_equal(original.reset()[0], twin.reset()[0])
        for _ in range(400):
            actions = twin.scripted_actions()
            *theirs, info = original.step(actions)
            *ours, own_info = twin.step(actions)
            for one, other in zip(theirs, ours, strict=True):
                assert_array_equal(one, other)
    assert (info["final"]["env"]["score"] == own_info["final"]["env"]["score"]).all()
    assert info["episode_return"][0, 0] > 100


@pytest.mark.release
def test_every_layout_of_the_original_for_two_cooks(package):
    rng, played, refused = np.random.default_rng(2), 0, {}
    for file in sorted(Path(package.__file__).parent.glob("data/layouts/*.layout")):
        try:
            original = make_original(file.stem, horizon=300)
            marlcore.make("overcooked", 1, **settings_of(original)).close()
        except ValueError as error:
            refused[file.stem] = str(error)
            continue
        first = original.lossless_state_encoding_mdp(original.state)
        assert_array_equal(marlcore.make("overcooked", 1, kitchen=file).reset()[0][0], first)
        episode = record(original, rng, 0.3)
        assert_twin_replays(episode)
        assert_twin_replays(episode, kitchen=file, max_episode_steps=300)
        played += 1
    assert played == 44, refused
    assert "must be finite" in refused.pop("tutorial_3")
    assert all("the twin has two cooks" in reason for reason in refused.values())


@pytest.mark.release
def test_scenes_from_the_middle_of_episodes_in_either_seat(package):
    from overcooked_ai_py.mdp.overcooked_env import Overcooked

    base = make_original("coordination_ring")
    original = Overcooked(base, base.lossless_state_encoding_mdp)
    twin = marlcore.make("overcooked", 1, autoreset="disabled", **settings_of(original))
    rng, seats = np.random.default_rng(3), set()
    for _ in range(8):
        obs, done = original.reset(), False
        base._mp = "unused"
        seats.add(original.agent_idx)
        while not done:
            if base.state.timestep % 7 == 0:
                ours = twin.reset(options={"scene": json.loads(json.dumps(scene_of(original)))})[0]
                assert_array_equal(ours[0], obs["both_agent_obs"])
            random = rng.random(2) < 0.3
            actions = np.where(random, rng.integers(6, size=2), twin.scripted_actions()[0])
            obs, reward, done, _ = original.step(actions)
            ours, paid, _, truncated, _ = twin.step(actions[None])
            assert_array_equal(ours[0], obs["both_agent_obs"])
            assert (paid == reward).all() and (truncated == done).all()
    assert seats == {0, 1}
    with pytest.raises(TypeError, match="pass the OvercookedEnv"):
        scene_of(base.mdp)
