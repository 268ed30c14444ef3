"""`warehouse` beside rware 2.0."""

import gymnasium
import networkx as nx
import numpy as np
import pytest
import rware
from rware.warehouse import ImageLayer, ObservationType, RewardType

import marlcore
from marlcore.games.warehouse import Warehouse
from marlcore.testing import scene_of
from tests.support.grid_twins import (
    assert_same_distributions,
    assert_same_face,
    assert_same_observations,
    original,
    play_beside,
)

pytestmark = [pytest.mark.filterwarnings("ignore:.*precision lowered"), pytest.mark.timeout(600)]

SMALL_PLAN = """
    .......
    .xx.xx.
    .xx.xx.
    .......
    .g...g.
"""
SMALL = {"layout": SMALL_PLAN, "max_steps": 100}
IMAGE = {"observation_type": ObservationType.IMAGE}
CASES = {
    "tiny": ("rware-tiny-2ag-v2", {}),
    "four": ("rware-tiny-4ag-hard-v2", {}),
    "small": ("rware-small-4ag-v2", {}),
    "medium": ("rware-medium-6ag-easy-v2", {"reward_type": RewardType.GLOBAL}),
    "large": ("rware-large-8ag-v2", {"sensor_range": 2, "normalised_coordinates": True}),
    "crowded": ("rware-tiny-7ag-v2", SMALL),
    "two stages": ("rware-tiny-3ag-v2", SMALL | {"reward_type": RewardType.TWO_STAGE}),
    "impatient": ("rware-tiny-3ag-v2", SMALL | {"max_inactivity_steps": 12, "sensor_range": 0}),
    "messages": ("rware-tiny-4ag-v2", SMALL | {"msg_bits": 2}),
    "image": ("rware-tiny-4ag-v2", SMALL | IMAGE | {"sensor_range": 2}),
    "upright image": (
        "rware-tiny-3ag-v2",
        SMALL
        | {"observation_type": ObservationType.IMAGE_DICT, "image_observation_directional": False},
    ),
    "dict": (
        "rware-tiny-3ag-v2",
        SMALL | {"observation_type": ObservationType.DICT, "msg_bits": 1},
    ),
    "normalised dict": (
        "rware-tiny-2ag-v2",
        SMALL | {"observation_type": ObservationType.DICT, "normalised_coordinates": True},
    ),
}


def twin_of(name, keywords, count=1):
    return marlcore.make(name, count, autoreset="disabled", **keywords)


class Follower:
    """Steps rware after the twin, and has it settle ties and draw requests as the twin did."""

    def __init__(self, twin, env, monkeypatch):
        self.twin, self.env, self.ties, self.longest_path = twin, env, 0, nx.dag_longest_path
        monkeypatch.setattr(nx.algorithms, "dag_longest_path", self.break_tie)

    def break_tie(self, graph):
        """Of the lines as long as rware's choice, the one with the lowest indices from its head."""
        chosen = self.longest_path(graph)
        lines = nx.shortest_path(graph, target=chosen[-1]).values()
        tied = [line for line in lines if len(line) == len(chosen)]
        self.ties += len(tied) > 1
        return min(tied, key=lambda line: [self.env.grid[0, y, x] for x, y in line[::-1]])

    def choice(self, candidates):
        shelves = self.twin.call("get_scene")[0]["shelves"]
        wanted = [(shelf["x"], shelf["y"]) for shelf in shelves if shelf["requested"]]
        self.made += 1
        if self.made < self.twin.get_attr("counts")[0][2] - self.before:
            # Another delivery follows. If no request stands on a goal, this one must cause it.
            at_goals = [s for s in self.env.request_queue if (s.x, s.y) in self.env.goals]
            wanted = wanted if len(at_goals) > 1 else self.env.goals
        return next(shelf for shelf in candidates if (shelf.x, shelf.y) in wanted)

    def __call__(self, actions):
        self.made, self.before = 0, self.before if self.env._cur_steps else 0
        generator, self.env.np_random = self.env.np_random, self
        result = self.env.step(actions)
        self.env.np_random, self.before = generator, self.before + self.made
        return result


@pytest.mark.parametrize("steps", [70, pytest.param(3000, marks=pytest.mark.release)])
@pytest.mark.parametrize("case", CASES)
def test_the_same_actions_give_the_same_game(case, steps, monkeypatch):
    name, keywords = CASES[case]
    twin, env = twin_of(name, keywords), original(name, **keywords)
    play = {"limit": env.max_steps, "step_original": Follower(twin, env, monkeypatch)}
    assert play_beside(twin, env, steps + 1, 0, **play) >= 2
    for random_share in (0.3, 1):
        play_beside(twin, env, steps, random_share, **play)


@pytest.mark.parametrize("starts", [100, pytest.param(3000, marks=pytest.mark.release)])
def test_lines_rings_and_ties_in_a_jam(starts, monkeypatch):
    name, keywords = "rware-tiny-9ag-v2", {"layout": "xxx.\nx.xg\n.xx.", "request_queue_size": 2}
    twin, env = twin_of(name, keywords), original(name, **keywords)
    follower, rng, rings = Follower(twin, env, monkeypatch), np.random.default_rng(0), 0
    for seed in range(starts):
        env.reset(seed=seed)
        if seed % 2 == 0:  # rings are rare by chance, so turn the robots at the top left into one
            turns = {(0, 0): "RIGHT", (1, 0): "DOWN", (1, 1): "LEFT", (0, 1): "UP"}
            for agent in env.agents:
                agent.dir = type(agent.dir)[turns.get((agent.x, agent.y), agent.dir.name)]
        twin.reset(seed=seed, options={"scene": scene_of(env)})
        for forward in (0, 0.9, 0.9):
            actions = np.where(rng.random(9) < forward, 1, rng.choice([0, 4], 9))
            before = env.grid[0, :2, :2].copy()
            assert_same_observations(twin.step([actions])[0], follower(actions)[0])
            rings += before.all() and np.array_equal(np.rot90(before, -1), env.grid[0, :2, :2])
        assert twin.call("get_scene")[0] == scene_of(env)
    assert rings and follower.ties


def test_the_layers_that_rware_transposes_are_right_on_the_diagonal():
    layers = [ImageLayer.AGENT_DIRECTION, ImageLayer.AGENT_LOAD]
    keywords = IMAGE | {"image_observation_layers": layers, "layout": "x..\n.xx\ng.."}
    twin, env = twin_of("rware-tiny-2ag-v2", keywords), original("rware-tiny-2ag-v2", **keywords)
    assert twin.single_observation_space == env.observation_space[0]
    env.reset(seed=0)
    for index, agent in enumerate(env.agents):
        agent.x = agent.y = index
    env._recalc_grid()
    twin.reset(options={"scene": scene_of(env)})
    for actions in ([4, 2], [3, 4], [3, 2], [4, 2], [3, 3]):
        assert_same_observations(twin.step([actions])[0], env.step(actions)[0])


@pytest.mark.parametrize("case", CASES)
def test_agents_and_spaces_are_those_of_vectorize(case):
    name, keywords = CASES[case]
    assert_same_face(twin_of(name, keywords), lambda: original(name, **keywords))


def test_every_kind_of_registered_id_has_the_originals_settings(monkeypatch):
    registered = {name: s.kwargs for name, s in gymnasium.registry.items() if "rware" in name}
    monkeypatch.setattr(rware, "register", lambda id, kwargs, **_: registered.update({id: kwargs}))
    monkeypatch.setattr(rware, "range", lambda *ends: range(*ends)[-1:], raising=False)
    rware.image_registration()
    rware.full_registration()
    assert len(registered) > 350
    defaults = {name: setting.default for name, setting in Warehouse.settings.items()}
    for name, keywords in registered.items():
        ours = defaults | Warehouse.settings_of_id(name)
        for key, value in keywords.items():
            assert ours[key] == (value.name.lower() if hasattr(value, "name") else value), name


@pytest.mark.parametrize(
    "blocks", [(1, 1, 1), (2, 1, 3), (1, 3, 1), (4, 9, 15), (3, 5, 2), (2, 7, 1)]
)
def test_floors_of_blocks(blocks):
    keywords = dict(zip(("shelf_rows", "shelf_columns", "column_height"), blocks, strict=True))
    env = original("rware-tiny-1ag-hard-v2", **keywords)
    env.reset(seed=0)
    if not env.shelfs:
        with pytest.raises(ValueError, match="no shelf"):
            twin_of("rware-tiny-1ag-hard-v2", keywords)
        return
    twin = twin_of("rware-tiny-1ag-hard-v2", keywords)
    twin.reset(seed=0)
    for key in ("floor_plan", "shelves"):
        assert twin.call("get_scene")[0][key] == scene_of(env)[key]


def features(scene):
    first, *_, last = scene["robots"]
    requests = [(shelf["x"], shelf["y"]) for shelf in scene["shelves"] if shelf["requested"]]
    return {
        "first cell": (first["x"], first["y"]),
        "last cell": (last["x"], last["y"]),
        "headings": (first["heading"], last["heading"]),
        "gap": abs(first["x"] - last["x"]) + abs(first["y"] - last["y"]),
        "requests": len(requests),
        "first request": requests[0],
        "last request": requests[-1],
        "under a request": (first["x"], first["y"]) in requests,
    }


@pytest.mark.long
def test_starts_have_the_same_distribution():
    twin, env, theirs = twin_of("rware-tiny-4ag-v2", {}, 1600), original("rware-tiny-4ag-v2"), []
    for seed in range(800):
        env.reset(seed=seed)
        theirs.append(features(scene_of(env)))
    twin.reset(seed=0)
    assert_same_distributions([*map(features, twin.call("get_scene"))], theirs)
