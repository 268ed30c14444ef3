"""Runs JaxMARL's own SMAX for `original.py`, in a Python that has it. It imports no marlcore.

Requests and replies are pickles on the standard streams. A frame is a dict of `[env, ...]` arrays:
the original's state, and what its agents see of it. The server keeps nothing between requests.
"""

import importlib.util
import os
import pickle
import sys

import jax
import jax.numpy as jnp
import numpy as np

# Only SMAX is loaded, since the packages' own imports need every other game's dependencies.
for package in ("jaxmarl", "jaxmarl.environments"):
    sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))
smax = importlib.import_module("jaxmarl.environments.smax")

#: A frame's key -> the field of the original's state.
FIELDS = {
    "positions": "unit_positions",
    "health": "unit_health",
    "types": "unit_types",
    "cooldowns": "unit_weapon_cooldowns",
    "last_moves": "prev_movement_actions",
    "last_attacks": "prev_attack_actions",
}


class Game:
    """One env of the original, from the keywords of `marlcore.make`."""

    def __init__(self, map_name=None, enemy="script", rules="0.2", **keywords):
        if map_name:
            keywords["scenario"] = smax.map_name_to_scenario(map_name)
        for name in keywords.keys() - {"unit_type_names"}:
            if name.startswith("unit_type_"):
                keywords[name] = jnp.array(keywords[name], jnp.float32)
        self.has_script = enemy == "script"
        self.env = (smax.HeuristicEnemySMAX if self.has_script else smax.SMAX)(**keywords)
        self.units = self.env.num_allies + self.env.num_enemies
        self.clock, self.over = ("step", "done") if rules == "0.2" else ("time", "terminal")
        if self.clock not in smax.smax_env.State.__dataclass_fields__:
            raise RuntimeError(f"{smax.__file__} is not of JaxMARL {rules}")

    def frame(self, obs, state):
        agents, world = self.env.agents, state.state if self.has_script else state
        masks = self.env.get_avail_actions(state)
        widest = max(len(mask) for mask in masks.values())
        frame = {key: getattr(world, field) for key, field in FIELDS.items()}
        if self.has_script:
            frame["goals"] = state.enemy_policy_state.default_target
            frame["targets"] = state.enemy_policy_state.last_attacked_enemy
        return frame | {
            "steps": getattr(world, self.clock),
            "obs": jnp.stack([obs[agent] for agent in agents]),
            "state": obs["world_state"],
            "masks": jnp.stack([jnp.pad(masks[a], (0, widest - len(masks[a]))) for a in agents]),
        }

    def state(self, frame):
        world = smax.smax_env.State(
            unit_alive=frame["health"] > 0,
            unit_teams=self.env.teams.astype(jnp.float32),
            **{field: frame[key] for key, field in FIELDS.items()},
            **{self.clock: frame["steps"], self.over: False},
        )
        if not self.has_script:
            return world
        script = smax.heuristic_enemy.HeuristicPolicyState(frame["goals"], frame["targets"])
        return smax.heuristic_enemy_smax_env.State(world, script)

    def reset(self, seed):
        return self.frame(*self.env.reset(jax.random.PRNGKey(seed)))

    def step(self, seed, frame, actions):
        key, agents = jax.random.PRNGKey(seed), self.env.agents
        by_agent = dict(zip(agents, actions, strict=True))
        obs, state, rewards, dones, _ = self.env.step_env(key, self.state(frame), by_agent)
        return self.frame(obs, state) | {
            "reward": jnp.stack([rewards[agent] for agent in agents]),
            "done": dones["__all__"],
            "draws": self.draws(key),
        }

    def draws(self, key):
        """The step's random numbers from 0 to 1, `[unit, 2 + tick]`, as the twin takes them."""
        split, uniform = jax.random.split, jax.vmap(jax.random.uniform)
        choices, players = jnp.zeros((self.units, 2)), len(self.env.agents)
        is_continuous = self.env.action_type == "continuous"
        if self.has_script:
            key, script_key = split(key)
            keys = jax.vmap(split)(split(script_key, self.env.num_enemies))
            # `jax.random.choice` counts from the far end of its range.
            choices = choices.at[players:].set(1 - jax.vmap(uniform)(keys[:, ::-1]))
        if is_continuous or not self.has_script:
            key, action_key = split(key)
        if is_continuous:
            # `jax.random.categorical` takes the first of two if its chance is above this number.
            noise = jnp.stack([jax.random.gumbel(k, (2, self.units)) for k in split(action_key)])
            chances = jax.nn.sigmoid(noise[:, 1] - noise[:, 0]).T
            choices = choices.at[:players].set(chances[:players])

        def tick(key, _):
            key, tick_key = split(key)
            return key, uniform(split(tick_key, self.units))

        jitters = jax.lax.scan(tick, key, length=self.env.world_steps_per_env_step)[1]
        return jnp.concatenate([choices, jitters.T], axis=1)


def serve():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    game = Game(**pickle.load(sys.stdin.buffer))
    methods = {name: jax.jit(jax.vmap(getattr(game, name))) for name in ("reset", "step")}
    while sys.stdin.buffer.peek(1):
        name, arguments = pickle.load(sys.stdin.buffer)
        frame = {key: np.asarray(array) for key, array in methods[name](*arguments).items()}
        pickle.dump(frame, replies)
        replies.flush()


if __name__ == "__main__":
    serve()
