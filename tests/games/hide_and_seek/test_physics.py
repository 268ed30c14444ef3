"""Speeds, pushing, grabbing and ramps; and what must hold under the roughest play."""

import numpy as np
import pytest

from marlcore._ext.games.hide_and_seek.core import BODY_FIELDS, STATUS_FIELDS
from tests.games.hide_and_seek.support import EAST, ROOM, at, make, repeat, scene_of, start

OPEN = {"outer_walls": False}
FAR_SEEKER = [at(1, 5)]


@pytest.mark.parametrize("notches", [1, 3, 5])
def test_top_speeds_follow_from_force_damping_and_friction(notches):
    env, _ = start([at(1, 1)], FAR_SEEKER, scene=OPEN)
    own = repeat(env, 30, hider_0=(notches, 0, -notches))[0]["observation_self"][0, 0]
    assert own[4:8] == pytest.approx([(18 * notches - 10) / 10, 0, 0, -1.8 * notches], abs=1e-4)


def test_an_agent_gathers_speed_in_a_tenth_of_a_second():
    env, _ = start([at(1, 1)], FAR_SEEKER)
    speed = repeat(env, 2, hider_0=(5,))[0]["observation_self"][0, 0, 4]
    assert speed == pytest.approx(8 * (1 - np.exp(-1.5)), rel=0.04)


def test_a_box_slides_as_far_as_friction_allows():
    env, _ = start([at(1, 1)], FAR_SEEKER, [at(1, 3, vx=6, spin=3)])
    repeat(env, 12)
    box = scene_of(env)["boxes"][0]
    assert box["x"] - 1 == pytest.approx(6**2 / (2 * 10), rel=0.04)
    assert (box["vx"], box["spin"]) == (0, 0) and box["yaw"] > 0


@pytest.mark.parametrize(("force", "grab", "speed"), [(5, 0, 7), (5, 1, 7), (-5, 1, -7), (1, 1, 0)])
def test_pushing_and_pulling_meet_the_friction_of_both(force, grab, speed):
    env, _ = start([at(2.6, 3, EAST)], FAR_SEEKER, [at(3, 3)], scene=OPEN)
    obs = repeat(env, 25, hider_0=(force, 0, 0, grab))[0]
    assert obs["box_obs"][0, 0, 0, 5] == pytest.approx(speed, abs=0.03)


def test_a_grab_is_rigid_and_a_locked_box_holds_its_holder():
    env, _ = start([at(2.55, 3.1, EAST)], FAR_SEEKER, [at(3, 3)])
    repeat(env, 9, hider_0=(2, -3, 4, 1))
    (hider,), (box,) = (scene_of(env)[kind] for kind in ("hiders", "boxes"))
    offset = complex(hider["x"] - box["x"], hider["y"] - box["y"]) / np.exp(1j * box["yaw"])
    assert offset == pytest.approx(-0.45 + 0.1j) and abs(box["yaw"]) > 1
    assert hider["yaw"] - box["yaw"] == pytest.approx(EAST)
    repeat(env, 3, hider_0=(5, 5, 5, 1, 1))
    assert scene_of(env)["hiders"] == [hider | {"vx": 0, "vy": 0, "spin": 0}]


@pytest.mark.parametrize("force", [1, 5])
def test_a_ramp_takes_an_agent_over_a_wall_and_lets_it_down(force):
    env, _ = start([at(2.1, 2.5, EAST)], FAR_SEEKER, [], [at(2.8, 2.5)], {"walls": ROOM})
    path = np.array(
        [repeat(env, 1, hider_0=(force,))[0]["observation_self"][0, 0] for _ in range(30)]
    )
    x, z, climb = path[:, 0], path[:, 2], path[:, 6]
    assert (z[(x > 2.8) & (x < 3.3)] == 0.5).all() and not z[(x < 2.55) | (x > 3.31)].any()
    assert z.max() == 0.5 and x[-1] > 3.5
    assert climb == pytest.approx(np.diff(z, prepend=0) / 0.075, abs=1e-4)


@pytest.mark.parametrize("yaw", [np.pi / 2, np.pi])
def test_a_ramp_is_solid_from_the_side_and_the_back(yaw):
    env, _ = start([at(2, 2.5)], FAR_SEEKER, [], [at(2.8, 2.5, yaw)], {"walls": ROOM})
    own = repeat(env, 20, hider_0=(5,))[0]["observation_self"][0, 0]
    assert own[:3] == pytest.approx([2.4, 2.5, 0], abs=0.02)


def test_no_ramp_leads_over_an_outer_wall():
    env, _ = start([at(4.8, 3)], FAR_SEEKER, [], [at(5.6, 3)])
    own = repeat(env, 20, hider_0=(5,))[0]["observation_self"][0, 0]
    assert own[:3] == pytest.approx([5.7, 3, 0.5], abs=0.011)


class Frame:
    """Every env's bodies as `[env, body]` arrays, with points as complex numbers."""

    def __init__(self, env):
        bodies, status = (np.array(env.get_attr(name)) for name in ("bodies", "status"))
        assert np.isfinite(bodies).all()
        vars(self).update(zip(BODY_FIELDS, np.moveaxis(bodies, -1, 0), strict=True))
        vars(self).update(zip(STATUS_FIELDS, np.moveaxis(status, -1, 0), strict=True))
        self.agents, self.centre = env.num_agents, self.x + 1j * self.y
        self.shapes = np.concatenate([bodies[..., :6], np.array(env.get_attr("walls"))], 1)
        self.inner_walls = np.array(env.get_attr("episode"))[:, 1]

    def energy(self):
        inertia = (self.half_x**2 + self.half_y**2) / 3
        inertia[:, : self.agents] = 0.009
        return (self.vx**2 + self.vy**2 + inertia * self.spin**2).sum(1) / 2

    def deepest_overlap(self):
        count, agents = self.x.shape[1], self.agents
        a, b = np.triu_indices(self.shapes.shape[1], 1)
        a, b = a[a < count], b[a < count]
        x, y, cos, sin, half_x, half_y = np.moveaxis(self.shapes, -1, 0)
        centre, turn = x + 1j * y, cos + 1j * sin

        def beyond(box, other, has_sides):
            """How far `other` lies past the box's faces, on each of the box's axes."""
            offset = (centre[:, other] - centre[:, box]) * turn[:, box].conj()
            angle = turn[:, other] * turn[:, box].conj() * has_sides
            c, s, width, height = (
                abs(angle.real),
                abs(angle.imag),
                half_x[:, other],
                half_y[:, other],
            )
            return (
                abs(offset.real) - half_x[:, box] - c * width - s * height,
                abs(offset.imag) - half_y[:, box] - s * width - c * height,
            )

        gaps = np.maximum.reduce([*beyond(a, b, True), *beyond(b, a, True)])
        from_disc = np.hypot(*np.maximum(beyond(b, a, False), 0)) - 0.15
        gaps = np.where(a < agents, from_disc, gaps)
        gaps = np.where(b < agents, abs(centre[:, a] - centre[:, b]) - 0.3, gaps)
        raised = self.raised[:, a] == 1
        solid = np.where(raised, b >= count + self.inner_walls[:, None], True)
        solid &= (self.climbing[:, a] >> np.minimum(b, 30)) & 1 == 0
        solid = np.where(
            b < agents, ~raised & (self.raised[:, np.minimum(b, count - 1)] == 0), solid
        )
        return -gaps[solid & (half_x[:, a] > 0) & (half_x[:, b] > 0)].min()


def hostile_actions(env, frame, rng):
    """Each env's agents act at random, or at full force: to one side, or onto one object."""
    actions, shape = env.sample_actions(), (env.num_envs, env.num_agents)
    style = rng.integers(4, size=(env.num_envs, 1))
    target = frame.centre[np.arange(env.num_envs), rng.integers(-4, 0, env.num_envs)][:, None]
    way = np.where(
        style == 1, target - frame.centre[:, : env.num_agents], np.exp(7j * rng.random(style.shape))
    )
    full = np.stack([way.real, way.imag, rng.normal(size=shape)], -1)
    movement = actions["action_movement"]
    movement[:] = np.where(style[..., None] == 0, movement, 10 * (full > 0))
    actions["action_pull"] |= style == 3
    actions["action_glueall"] &= rng.random(shape) < 0.1
    return actions


def seal(scene):
    """Close the quadrant's doors, which no body starts in."""
    return scene | {"walls": [[3.05, 3.05, 5.95, 3.15], [3.05, 0.05, 3.15, 3.15]]}


def rough_play(settings, envs, steps, seed):
    """Sealed rooms show any tunnelling at once; one step in four has no force, to show energy."""
    rng, sealed = np.random.default_rng(seed), settings.get("scenario") is None
    with make(
        envs, prep_fraction=0.0, max_episode_steps=steps + 1, lidar_rays=8, **settings
    ) as env:
        env.reset(seed=seed)
        if sealed:
            env.reset(options=[{"scene": seal(scene)} for scene in env.call("get_scene")])
        before, fastest = Frame(env), 0
        first, climbers = before, env.num_agents * bool(settings["ramps"])
        enclosed = np.array(env.get_attr("episode"))[:, 2] == 1
        for step in range(steps):
            if step % 8 == 0:
                actions = hostile_actions(env, before, rng)
            coasting = rng.random(envs) < 0.25
            movement = np.where(coasting[:, None, None], 5, actions["action_movement"])
            obs = env.step(actions | {"action_movement": movement})[0]
            after = Frame(env)
            assert all(np.isfinite(values).all() for values in obs.values())
            assert after.deepest_overlap() <= 0.01 + 1e-6
            assert (after.energy() <= before.energy() + 1e-9)[coasting].all()
            within = np.maximum(abs(after.x - 3), abs(after.y - 3)) < 2.85
            assert (within | (after.half_x == 0))[enclosed].all()
            if sealed:
                now, then = ((f.x > 3.1) & (f.y < 3.1) for f in (after, first))
                assert (now == then)[:, climbers:].all()
            before, fastest = after, max(fastest, np.hypot(after.vx, after.vy).max())
    assert fastest > 10


ROUGH = [
    {"ramps": 1, "boxes": 3},
    {"hiders": 6, "seekers": 6, "boxes": 6, "elongated": True, "ramps": 0, "lock_rule": "any_lock"},
    {"scenario": "random_walls", "hiders": 6, "seekers": 6, "ramps": 4, "outer_walls": 0.9},
]


@pytest.mark.parametrize("settings", ROUGH, ids=str)
def test_rough_play_never_tunnels_or_gains_energy(settings):
    rough_play(settings, envs=32, steps=120, seed=0)


@pytest.mark.release
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("settings", "rounds"), list(zip(ROUGH, (16, 4, 2), strict=True)), ids=str)
def test_millions_of_rough_steps(settings, rounds):
    for seed in range(1, 1 + rounds):
        rough_play(settings, envs=250, steps=400, seed=seed)
