"""`AliveFirst` and `FilterWrapper` against per-env Python."""

from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, Tuple

import marlcore
from marlcore.testing import check_env
from marlcore.wrappers import AliveFirst, FilterWrapper
from tests.support.small_envs import MODES, TEAMS, Counter, Lives, assert_same

RED, BLUE = range(3), range(3, 5)


class Shooters(Lives):
    def show(self, agents):
        obs, infos = super().show(agents)
        return obs, {**infos, "fire": self.rng.random((3, 2))}


def order_of(alive):
    return [slot for group in (RED, BLUE) for slot in sorted(group, key=lambda s: not alive[s])]


def corner(fire, rows, columns):
    result = np.zeros_like(fire)
    result[: rows.sum(), : columns.sum()] = fire[rows][:, columns]
    return result


def side_by_side(env, plain, translate, steps):
    """Yields (actions, our result, the plain result, its previous obs and info) for each call."""
    ours, theirs = env.reset(seed=4), plain.reset(seed=4)
    yield None, ours, theirs, None
    for step in range(steps):
        previous, actions = (theirs[0], theirs[-1]), env.sample_actions()
        ours, theirs = env.step(actions), plain.step(translate(actions, *previous))
        yield actions, ours, theirs, previous
        if step % 7 == 6:
            options = {"reset_mask": np.arange(env.num_envs) % 3 == step % 3}
            ours, theirs = env.reset(options=options), plain.reset(options=options)
            yield None, ours, theirs, None


def frames_of(ours, theirs, env):
    yield {**ours[-1], "obs": ours[0]}, {**theirs[-1], "obs": theirs[0]}
    if theirs[-1]["done"][env]:
        yield ours[-1]["final"], theirs[-1]["final"]


@pytest.mark.parametrize("layout", ["stacked", "grouped"])
@pytest.mark.parametrize("mode", MODES)
def test_alive_first(mode, layout):
    def whole(value):
        return np.concatenate(list(value.values()), axis=1) if isinstance(value, dict) else value

    def in_slot_order(actions, _, info):
        rows = [np.argsort(order_of(alive)) for alive in info["alive"]]
        return np.take_along_axis(whole(actions), np.array(rows), axis=1)

    factory = partial(Shooters, agents=TEAMS, masks="info", state="declared")
    opened = partial(marlcore.vectorize, factory, 5, num_workers=0, autoreset=mode, illegal="raise")
    moved = endings = 0
    with AliveFirst(opened(layout=layout), {"fire": ("red", "blue")}) as env, opened() as plain:
        for _, ours, theirs, previous in side_by_side(env, plain, in_slot_order, 30):
            assert_same(ours[-1]["episode_return"], theirs[-1]["episode_return"])
            for e in range(5):
                for frame, raw in frames_of(ours, theirs, e):
                    alive = raw["alive"][e]
                    order = order_of(alive)
                    assert frame["order"][e].tolist() == order
                    assert frame["num_alive"][e].tolist() == [alive[:3].sum(), alive[3:].sum()]
                    for key in {"obs", "alive", "active", "action_mask"} & set(raw):
                        assert_same(whole(frame[key])[e], raw[key][e][order])
                    assert_same(frame["state"][e], raw["state"][e])
                    if "fire" in raw["env"]:
                        assert_same(frame["env"]["_t"][e], raw["env"]["_t"][e][order])
                        sorted_fire = corner(raw["env"]["fire"][e], alive[:3], alive[3:])
                        assert_same(frame["env"]["fire"][e], sorted_fire)
                if previous:
                    acted = order_of(previous[1]["alive"][e])
                    assert_same([a[e] for a in ours[1:4]], [a[e][acted] for a in theirs[1:4]])
                    assert ours[4]["next_row"][e].tolist() == [order.index(s) for s in acted]
                    moved, endings = moved + (order != acted), endings + theirs[4]["done"][e]
        assert_same(env.get_attr("t"), plain.get_attr("t"))
        assert env.get_attr("heard") == plain.get_attr("heard")
        check_env(env, 25)
    assert moved > 10
    assert endings > 5


def test_alive_first_refuses_wrong_pairs():
    factory = partial(Shooters, agents=TEAMS)
    with marlcore.vectorize(factory, num_workers=0) as env:
        with pytest.raises(ValueError, match="unknown group 'green'"):
            AliveFirst(env, {"fire": ("red", "green")})
        with pytest.raises(ValueError, match=r"pairwise groups make it \(1, 2, 3\)"):
            AliveFirst(env, {"fire": ("blue", "red")}).reset()
        misspelt = AliveFirst(env, {"fier": ("red", "blue")})
        misspelt.reset()
        with pytest.warns(RuntimeWarning, match="Did you mean 'fire'"):
            misspelt.step(misspelt.sample_actions())


class JointView(Counter):
    """5 v 3, of whom a few die on every step."""

    def __init__(self):
        teams, fires = (
            [Box(1, 2, (5, 6)), Box(1, 2, (3, 6))],
            [Box(1, 2, (5, 3)), Box(1, 2, (3, 5))],
        )
        self.observation_space = Tuple([*teams, *fires, MultiBinary(5), MultiBinary(3)])
        self.action_space = Tuple([Box(1, 2, (5, 2)), Box(1, 2, (3, 2))])
        self.actions = []

    def show(self):
        parts = self.observation_space[:4]
        return *(1 + self.np_random.random(part.shape) for part in parts), *np.split(self.dead, [5])

    def reset(self, *, seed=None, options=None):
        self.np_random = self.np_random if seed is None else np.random.default_rng(seed)
        self.dead = np.zeros(8, bool)
        return self.show(), {}

    def step(self, action):
        self.actions.append(action)
        self.dead = self.dead | (self.np_random.random(8) < 0.25)
        return self.show(), 1.0, self.dead[5:].all(), False, {}


@pytest.mark.parametrize(("mode", "count"), [*((mode, 6) for mode in MODES), ("same_step", 600)])
def test_filter_wrapper(mode, count):
    def expanded(actions, obs, _):
        result = tuple(map(np.zeros_like, actions))
        for team, own, dead in zip(result, actions, obs[4:], strict=True):
            for e in range(count):
                team[e, 0, dead[e, 0] == 0] = own[e, 0, : (dead[e, 0] == 0).sum()]
        return result

    opened = partial(marlcore.vectorize, JointView, count, num_workers=0, autoreset=mode)
    endings = 0
    with FilterWrapper(opened()) as env, opened() as plain:
        assert env.single_observation_space[4:] == (Discrete(6), Discrete(4))
        for _, ours, theirs, _ in side_by_side(env, plain, expanded, 20):
            endings += theirs[-1]["done"].sum()
            for e in range(6):
                for frame, raw in frames_of(ours, theirs, e):
                    blues, reds, blue_fire, red_fire, *dead = (part[e, 0] for part in raw["obs"])
                    blue, red = dead[0] == 0, dead[1] == 0
                    expected = [
                        np.concatenate([blues[blue], blues[~blue]]),
                        np.concatenate([reds[red], reds[~red]]),
                        corner(blue_fire, blue, red),
                        corner(red_fire, red, blue),
                        (~blue).sum(),
                        (~red).sum(),
                    ]
                    assert_same([part[e, 0] for part in frame["obs"]], expected)
        assert_same(env.get_attr("actions", slice(6)), plain.get_attr("actions", slice(6)))
        check_env(env, 15)
    assert endings > 5


def test_filter_wrapper_says_what_it_needs():
    with marlcore.make("spread") as env, pytest.raises(ValueError, match="use AliveFirst"):
        FilterWrapper(env)
