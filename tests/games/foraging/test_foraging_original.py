"""`foraging` beside lbforaging 2.0."""

import gymnasium
import lbforaging
import numpy as np
import pytest

import marlcore
from marlcore.games.foraging import Foraging
from marlcore.testing import scene_of
from tests.support.grid_twins import (
    assert_same_distributions,
    assert_same_face,
    assert_same_observations,
    original,
    play_beside,
)

pytestmark = [pytest.mark.filterwarnings("ignore:.*precision lowered"), pytest.mark.timeout(600)]

CASES = {
    "coop": ("Foraging-8x8-2p-2f-coop-v3", {}),
    "coop, short sight": ("Foraging-2s-8x8-2p-2f-coop-v3", {}),
    "three": ("Foraging-10x10-3p-3f-v3", {}),
    "three, short sight": ("Foraging-2s-10x10-3p-3f-v3", {}),
    "five foods": ("Foraging-15x15-4p-4f-v3", {"max_num_food": 5}),
    "crowded": ("Foraging-2s-5x5-9p-4f-v3", {"penalty": 0.1}),
    "hidden levels": ("Foraging-7x7-4p-3f-v3", {"observe_agent_levels": False, "sight": 1}),
    "sight to the edge": ("Foraging-6x6-3p-2f-v3", {"sight": 5, "normalize_reward": False}),
    "sight short of the edge": ("Foraging-6x6-3p-2f-v3", {"sight": 4}),
    "oblong": ("Foraging-2s-6x6-3p-3f-v3", {"field_size": (6, 11)}),
    "listed levels": (
        "Foraging-8x8-3p-3f-v3",
        {
            "min_player_level": [1, 2, 4],
            "max_player_level": [1, 3, 6],
            "min_food_level": [1, 3, 5],
            "max_food_level": [2, 3, 9],
        },
    ),
}


def twin_of(name, keywords, count=1):
    return marlcore.make(name, count, autoreset="disabled", **keywords)


@pytest.mark.parametrize("steps", [100, pytest.param(4000, marks=pytest.mark.release)])
@pytest.mark.parametrize("case", CASES)
def test_the_same_actions_give_the_same_game(case, steps):
    name, keywords = CASES[case]
    twin, env = twin_of(name, keywords), original(name, **keywords)
    assert play_beside(twin, env, steps, 0, 50) > 1
    for random_share in (0.3, 1):
        play_beside(twin, env, steps, random_share, 50)


@pytest.mark.parametrize("shows_levels", [True, False])
def test_grid_observations(shows_levels, monkeypatch):
    """lbforaging gives this space a wrong shape, which Gymnasium refuses, so it is left out."""
    box = gymnasium.spaces.Box
    keywords = {"grid_observation": True, "observe_agent_levels": shows_levels}
    twin = twin_of("Foraging-2s-6x6-5p-2f-v3", keywords)
    with monkeypatch.context() as patch:
        patch.setattr(gymnasium.spaces, "Box", lambda shape, **others: box(**others))
        env = original("Foraging-2s-6x6-5p-2f-v3", **keywords)
    assert twin.single_observation_space == env.observation_space[0]
    assert play_beside(twin, env, 400, 0.6, 50) > 1


@pytest.mark.parametrize("case", [case for case in CASES if case != "oblong"])
def test_agents_and_spaces_are_those_of_vectorize(case):
    name, keywords = CASES[case]
    assert_same_face(twin_of(name, keywords), lambda: original(name, **keywords))


def test_every_registered_id_has_the_originals_settings(monkeypatch):
    registered = {name: s.kwargs for name, s in gymnasium.registry.items() if "Foraging" in name}
    monkeypatch.setattr(lbforaging, "sizes", [5, 19])
    monkeypatch.setattr(
        lbforaging, "register", lambda id, kwargs, **_: registered.update({id: kwargs})
    )
    lbforaging.register_grid_envs()
    assert len(registered) > 3000
    defaults = {name: setting.default for name, setting in Foraging.settings.items()}
    for name, keywords in registered.items():
        ours = defaults | Foraging.settings_of_id(name) | {"max_episode_steps": 50}
        ours["sight"] = ours["sight"] or ours["field_size"][0]
        assert keywords.items() <= ours.items(), name


def test_a_scene_from_the_middle_of_an_episode_keeps_its_clock_and_its_scale():
    name = "Foraging-8x8-2p-3f-v3"
    twin, env = twin_of(name, {}), original(name)
    env.reset(seed=1)
    twin.reset(options={"scene": scene_of(env)})
    while not any(env.step(twin.scripted_actions()[0])[1]):
        twin.reset(options={"scene": scene_of(env)})
    twin.reset(options={"scene": (scene := scene_of(env))})
    assert scene["food_spawned"] > sum(food["level"] for food in scene["foods"]) > 0
    rewards, done = [], False
    while not done:
        actions = twin.scripted_actions() * (not any(rewards))
        ours, reward, _, truncated, _ = twin.step(actions)
        theirs, paid, done, *_ = env.step(actions[0])
        assert_same_observations(ours, theirs)
        assert reward[0].tolist() == np.float32(paid).tolist() and truncated.all() == done
        rewards += paid
    assert any(rewards)


def features(scene):
    foods, players = scene["foods"], scene["players"]
    cells = [(piece["row"], piece["col"]) for piece in foods + players]
    return {
        "foods": len(foods),
        "levels": [player["level"] for player in players],
        "food levels": [food["level"] for food in foods],
        "first food's level by team": ([f["level"] for f in foods[:1]], players[0]["level"]),
        "first cell": cells[0],
        "last food": cells[len(foods) - 1],
        "first player": cells[len(foods)],
        "last player": cells[-1],
        "gaps": np.abs(np.subtract(cells[0], cells[1])).tolist(),
        "way to a food": np.abs(np.subtract(cells[0], cells[-1])).sum().item(),
    }


@pytest.mark.parametrize(
    ("case", "count"),
    [(case, 700) for case in ("coop", "five foods", "listed levels")]
    + [pytest.param(case, 3000, marks=pytest.mark.release) for case in ("oblong", "crowded")],
)
@pytest.mark.long
def test_starts_have_the_same_distribution(case, count):
    name, keywords = CASES[case]
    twin, env, theirs = twin_of(name, keywords, 4 * count), original(name, **keywords), []
    for seed in range(count):
        for player in env.players:
            player.position = None  # as in a new env: a reset avoids the last episode's cells
        env.reset(seed=seed)
        theirs.append(features(scene_of(env)))
    twin.reset(seed=0)
    assert_same_distributions([*map(features, twin.call("get_scene"))], theirs)


def test_the_comparison_of_starts_tells_the_versions_apart():
    def starts(version, count):
        env = marlcore.make(f"Foraging-8x8-2p-2f-coop-{version}", count)
        env.reset(seed=count)
        return [*map(features, env.call("get_scene"))]

    with pytest.raises(AssertionError, match="player"):
        assert_same_distributions(starts("v1", 1400), starts("v3", 700))
