"""A worker sees what the caller sees."""

import collections
import json
import multiprocessing
import os
import random
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec

import marlcore
from marlcore import EnvError
from marlcore.python_envs.workers import surroundings
from tests.python_envs.scripts import run_script
from tests.support.small_envs import Counter, Fixed, Fragile, Lives, inline

forks = pytest.mark.filterwarnings("ignore:.*fork")
SETTINGS_MODULE = """
import argparse, gymnasium
parser = argparse.ArgumentParser()
parser.add_argument("--prize", type=int, default=1)
prize = parser.parse_args().prize
gymnasium.register("Packaged-v0", "tests.support.small_envs:Counter", kwargs={"k": 1})
"""
SCRIPT = """
    import dataclasses, enum, functools, json, multiprocessing, pickle, random
    import gymnasium, marlcore, numpy as np, settings
    from gymnasium.spaces import Discrete

    class Colour(enum.Enum):
        RED = 1

    @dataclasses.dataclass
    class Level:
        size: int

    class Opponent:
        strength = 11

    @functools.cache
    def board_size():
        return 9

    counter = "tests.support.small_envs:Counter"
    gymnasium.register("CartPole-v1", counter, kwargs={"k": 2})
    gymnasium.register("Variant-v3", counter, kwargs={"k": 3})
    gymnasium.register("Packaged-v0", counter, kwargs={"k": 4})
    gymnasium.register("Lambda-v0", lambda: gymnasium.make("Variant-v3", k=5))
    saved = pickle.dumps(Opponent())

    class Pair:
        possible_agents = ["p_0", "p_1"]

        def __init__(self, shared, level, colour):
            self.shared, self.level, self.colour = shared, level, colour
            self.drawn = [random.random(), np.random.random()]

        @functools.lru_cache(maxsize=None)
        def observation_space(self, agent):
            return Discrete(board_size())

        @functools.cache
        def action_space(self, agent):
            return self.moves

        @functools.cached_property
        def moves(self):
            return Discrete(2)

        def report(self):
            import settings
            ids = "CartPole-v1", "Variant", "settings:Packaged-v0", "Lambda-v0"
            return {
                "prize": settings.prize,
                "ids": [gymnasium.make(name).unwrapped.k for name in ids],
                "unpickled": pickle.loads(saved).strength,
                "manager": self.shared["level"],
                "classes": [isinstance(self.level, Level), self.colour is Colour.RED],
                "order": list(set("oak ash elm fir yew box bay fig".split())),
                "drawn": self.drawn,
            }

        def reset(self, seed=None, options=None):
            self.agents = self.possible_agents[:]
            return dict.fromkeys(self.agents, 4), {"p_0": {"level": self.level}}

        step = None

    with multiprocessing.get_context("fork").Manager() as manager:
        shared = manager.dict(level=0)
        kwargs = {"shared": shared, "level": Level(6), "colour": Colour.RED}
        with marlcore.vectorize(Pair, 2, env_kwargs=kwargs, num_workers=2) as env:
            shared["level"] = 3
            obs, info = env.reset()
            own = {"obs": obs.tolist(), "comes_back": info["env"]["level"][0, 0] == Level(6)}
            print(json.dumps([own | report for report in env.call("report")]))
"""


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """What the envs of one script saw, each in a worker of its own."""
    folder = tmp_path_factory.mktemp("script")
    (folder / "settings.py").write_text(SETTINGS_MODULE)
    return json.loads(run_script(folder, SCRIPT, "--prize", "7")[-1])


@pytest.mark.parametrize(
    ("what", "expected"),
    [
        ("prize", 7),  # from the command line
        ("ids", [2, 3, 4, 5]),
        ("unpickled", 11),
        ("manager", 3),
        ("classes", [True, True]),
        ("comes_back", True),
        ("obs", [[4, 4], [4, 4]]),  # its spaces are under lru_cache and cached_property
    ],
)
def test_what_a_script_has_set_up(reports, what, expected):
    assert [report[what] for report in reports] == [expected] * 2


def test_workers_walk_a_set_in_one_order_and_draw_different_numbers(reports):
    first, second = reports
    assert first["order"] == second["order"]
    assert len({*first["drawn"], *second["drawn"]}) == 4


class Maze(Counter):
    def __init__(self):
        super().__init__()
        self.walls = random.random(), np.random.random()


@forks
def test_a_seeded_script_builds_the_same_envs_however_they_are_divided():
    def walls(seed, **options):
        if seed is not None:
            random.seed(seed), np.random.seed(seed)
        with marlcore.vectorize(Maze, 3, **{"start": "fork", "num_workers": 1} | options) as env:
            assert env.state_space is None and not env.has_action_masks  # env 0 is built twice
            return env.get_attr("walls")

    first, next_batch = walls(0), walls(None)
    own_draws = random.random(), np.random.random()
    assert own_draws == (random.Random(0).random(), np.random.RandomState(0).random())
    assert walls(0, num_workers=3) == walls(0, start="spawn") == first
    assert len({n for batch in (first, next_batch, walls(1)) for env in batch for n in env}) == 18


def test_envs_that_are_probed_in_the_caller_draw_as_in_a_plain_loop():
    def factory(agents):
        env = Lives(agents=agents, state="undeclared")
        env.walls = np.random.random()
        return env

    np.random.seed(0)
    with inline([partial(factory, "a"), partial(factory, "ab")], layout="padded") as env:
        assert env.state_space is not None
        found = [*env.get_attr("walls"), np.random.random()]
    assert found == np.random.RandomState(0).random(3).tolist()


class Config(dict):
    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


Size = collections.namedtuple("Size", "rows columns")


@forks
@pytest.mark.parametrize("workers", [0, 1])
def test_keywords_and_options_keep_their_classes_and_are_not_shared(workers):
    def factory(**given):
        env = Counter()
        env.given = given
        given["config"].shop.append("sold")
        return env

    given = {
        "config": Config(shop=[]),
        "counts": collections.defaultdict(float),
        "ordered": collections.OrderedDict(b=1, a=2),
        "size": Size(1, 2),
    }
    with marlcore.vectorize(factory, 2, env_kwargs=given, num_workers=workers) as env:
        env.reset(options=Config(level=Config(size=2)))
        for received, resets in zip(env.get_attr("given"), env.get_attr("resets"), strict=True):
            assert list(map(type, received.values())) == list(map(type, given.values()))
            assert (received["config"].shop, received["counts"]["new"]) == (["sold"], 0.0)
            assert resets[0][1].level.size == 2
    assert given["config"].shop == []


@forks
def test_forked_workers_inherit_what_cannot_be_sent(monkeypatch):
    level = multiprocessing.Value("i", 0)

    def factory():
        env = Counter()
        env.level = lambda: level.value
        return env

    with pytest.raises(TypeError, match='start="fork"'):
        marlcore.vectorize(factory, num_workers=1)
    monkeypatch.setattr(Counter, "scaled", lambda self: "patched")
    with marlcore.vectorize(factory, 2, num_workers=2, start="fork") as env:
        level.value = 3
        assert (env.call("level"), env.call("scaled")) == ((3, 3), ("patched",) * 2)


def test_an_env_that_needs_a_monkeypatch_is_pointed_to_fork(monkeypatch):
    monkeypatch.setattr(Fixed, "patched", Fixed, raising=False)
    with pytest.raises(EnvError, match=r'(?s)AttributeError.*start="fork"'):
        marlcore.vectorize(lambda: Fixed.patched(), num_workers=1)


@forks
@pytest.mark.filterwarnings("ignore:restarting")
def test_a_forked_worker_is_replaced_like_any_other():
    options = {"num_workers": 2, "start": "fork", "on_error": "restart"}
    with marlcore.vectorize(partial(Fragile, "kill"), 2, **options) as env:
        kept, _ = env.reset()
        env.step([[0], [0]])
        assert env.step([[0], [1]])[4]["crashed"].tolist() == [False, True]
        assert env.step([[0], [0]])[0].ravel().tolist() == [3, 1]
        assert os.getpid() not in env.get_attr("pid") and not kept.any()


def test_a_worker_registers_ids_without_walking_the_callers(monkeypatch):
    """Each walk would otherwise take as long as the caller has ids."""
    made = []
    monkeypatch.setattr(surroundings, "EnvSpec", lambda name: made.append(name) or EnvSpec(name))
    registry = surroundings._Registry({f"Many{number}-v3": b"" for number in range(50)})
    monkeypatch.setattr(registration, "registry", registry)
    gymnasium.register("Many0-v3", "module:factory")
    assert not made
    assert [registration.find_highest_version(None, "Many7") for _ in range(2)] == [3, 3]
    assert len(made) == 49
