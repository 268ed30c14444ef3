"""Scenes and actions that the tests of `hide_and_seek` share."""

import math
from functools import partial

import numpy as np

import marlcore

make = partial(marlcore.make, "hide_and_seek", num_threads=1)

EAST, NORTH, WEST, SOUTH = math.pi / 2, math.pi, -math.pi / 2, 0.0  # an agent's yaw
#: The quadrant, with one door from y = 1.25 to 1.95 in its west wall.
ROOM = [[3.05, 3.05, 5.95, 3.15], [3.05, 0.05, 3.15, 1.25], [3.05, 1.95, 3.15, 3.15]]


def at(x, y, yaw=0.0, **more):
    return {"x": x, "y": y, "yaw": yaw, **more}


def start(hiders, seekers, boxes=(), ramps=(), scene=None, copies=1, **settings):
    """A batch with no preparation, reset to this scene; and its first observation."""
    bodies = {"hiders": hiders, "seekers": seekers, "boxes": list(boxes), "ramps": list(ramps)}
    counts = {kind: len(given) for kind, given in bodies.items()}
    env = make(copies, **{"prep_fraction": 0.0, **counts, **settings})
    return env, env.reset(seed=0, options={"scene": bodies | (scene or {})})[0]


def orders(env, **by_agent):
    """Neutral actions, apart from `agent=(x, y, turn, grab, lock)`, with forces from -5 to 5."""
    table = np.zeros((env.num_envs, env.num_agents, 5), int)
    for agent, values in by_agent.items():
        table[:, env.agents.index(agent), : len(values)] = values
    return {
        "action_movement": table[..., :3] + 5,
        "action_pull": table[..., 3],
        "action_glueall": table[..., 4],
    }


def repeat(env, steps, **by_agent):
    """The last result of that many steps with the same orders."""
    return [env.step(orders(env, **by_agent)) for _ in range(steps)][-1]


def mixed(env, scripted):
    """The scripts' actions where `scripted`, which broadcasts to `[env, agent]`; else random."""
    actions, script = env.sample_actions(), env.scripted_actions()
    chosen = np.broadcast_to(scripted, (env.num_envs, env.num_agents))
    for key in actions:
        actions[key][chosen] = script[key][chosen]
    return actions


def scene_of(env, index=0):
    return env.call("get_scene", envs=[index])[0]
