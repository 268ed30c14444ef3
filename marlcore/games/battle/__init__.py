"""`battle`: SMAC's and SMACv2's exact interface, over an approximation of StarCraft II's combat."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from marlcore._ext.games.battle.core import FLOAT_ROWS, INT_ROWS, RECRUIT_FIELDS, BattleCore
from marlcore.games.battle.catalog import REAL_TICKS_PER_SECOND, TYPES
from marlcore.games.battle.drawing import draw_battle, view_of
from marlcore.games.battle.keywords import SETTINGS
from marlcore.games.battle.rules import BASIC_ACTIONS, build_rules, state_columns
from marlcore.games.battle.scenarios import MAX_LIMIT, choose_scenario
from marlcore.games.battle.scenes import describe_scene, parse_scene
from marlcore.games.battle.snapshots import check_battle, identity_of, lengthen_rows
from marlcore.games.battle.terrain import spiral
from marlcore.games.keys import Keys, in_order, mark_seat, numbered
from marlcore.layout.buffers import private_block
from marlcore.layout.spec import Spec
from marlcore.validation import require_count


class Battle(BattleCore):
    """StarCraft II micromanagement, with the maps, observations and rewards of SMAC and SMACv2."""

    settings = SETTINGS
    reset_options = ("scene",)
    version = 2

    def setup(self, **settings: Any) -> Spec:
        self._scenario = scenario = choose_scenario(settings)
        self.check_episode_settings(settings)
        limit = self.max_episode_steps or scenario.limit
        limit = require_count("max_episode_steps", limit, high=MAX_LIMIT)
        self._rules = rules = build_rules(scenario, settings, limit)
        recruits = [*scenario.sides[0], *scenario.sides[1]]
        roster = np.zeros((len(recruits), len(RECRUIT_FIELDS)), np.float32)
        roster[:, :3] = [(TYPES.index(name), x, y) for name, x, y in recruits]
        self._build(rules, scenario.terrain, roster, spiral())
        info = {"battle_won": np.bool_, "dead_allies": np.int64, "dead_enemies": np.int64}
        if settings["continuing_episode"]:
            info["episode_limit"] = np.bool_
        return Spec(
            [f"agent_{i}" for i in range(rules["allies"])],
            Box(-np.inf, np.inf, (rules["view"]["obs_size"],)),
            Discrete(rules["actions"]),
            state_space=Box(-np.inf, np.inf, (rules["view"]["state_size"],)),
            masks=True,
            info={name: (dtype, ()) for name, dtype in info.items()},
            max_episode_steps=limit,
            noop_action=1,
            render_fps=REAL_TICKS_PER_SECOND / settings["step_mul"],
        )

    def allocate(
        self, name: str, dtype: Any, shape: tuple[int, ...] = (), *, option: bool = False
    ) -> np.ndarray:
        """Start each array on a cache line, so that no vector of its rows straddles two."""
        array = super().allocate(name, dtype, shape, option=option)
        self.memory[name] = private_block(array.nbytes).view(dtype).reshape(array.shape)
        return self.memory[name]

    def check_episode_settings(self, values: Mapping[str, Any]) -> None:
        for side, name in enumerate(("allies_present", "enemies_present")):
            self._scenario.check_present(side, name, values[name])

    def identity(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return identity_of(settings)

    def migrate(self, version: int, identity: dict[str, Any], memory: dict[str, Any]) -> None:
        """Version 1 stored the settings as they were given, and had shorter rows."""
        defaults = {name: setting.default for name, setting in SETTINGS.items()}
        identity.update(identity_of(defaults | identity))
        lengthen_rows(memory)

    def check_memory(self, memory: Mapping[str, np.ndarray]) -> None:
        check_battle(memory, self._scenario, self._rules)

    def expect_repeats(self, action_repeat: int) -> None:
        """An order that turns illegal while it is being repeated makes the unit stop."""
        self.action_repeat = action_repeat

    def parse_options(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        if options.get("scene") is None:
            return {}
        recruits, steps = parse_scene(options["scene"], self._scenario, self._rules)
        return {"scene": recruits, "scene_clock": steps + 1}

    def scripted_actions(self, start: int, stop: int) -> np.ndarray:
        """Play SMAC's heuristic within the masks, walking toward a target that is out of range."""
        return self._heuristic(start, stop, approach=True, legal=True)

    def draw(self, env: int) -> np.ndarray:
        return draw_battle(self._scenario.terrain.name, self._units(env), self._rules["allies"])

    # The methods below are for `env.call`, which supplies the env's index.

    def keyboard_for(self, env: int, slot: int) -> Keys:
        moves = in_order(n="", x="stop", up="north", down="south", right="east", left="west")
        del moves["n"]  # only the dead may take the no-op
        return moves | numbered("target", self._rules["actions"] - BASIC_ACTIONS, BASIC_ACTIONS)

    def draw_for(self, env: int, slot: int) -> np.ndarray:
        """With a ring round that unit, and a number by each of its targets."""
        units, allies = self._units(env), self._rules["allies"]
        heals = TYPES[units["kind"][slot]] == "medivac"
        targets = range(allies) if heals else range(allies, len(units["x"]))
        return mark_seat(view_of(self._scenario.terrain.name, self.draw(env)), units, slot, targets)

    def get_scene(self, env: int) -> dict[str, Any]:
        """Return the env's units as a scene, which `reset` accepts."""
        steps = int(self.memory["status"][env, 0])
        return describe_scene(self._units(env), self._rules["allies"], steps)

    def get_env_info(self, env: int) -> dict[str, Any]:
        """Return the sizes, under SMAC's names."""
        agent_features, enemy_features = state_columns(self._scenario)
        return {
            "state_shape": self._rules["view"]["state_size"],
            "obs_shape": self._rules["view"]["obs_size"],
            "n_actions": self._rules["actions"],
            "n_agents": self._rules["allies"],
            "episode_limit": self._rules["limit"],
            "agent_features": agent_features,
            "enemy_features": enemy_features,
        }

    def get_visibility_matrix(self, env: int) -> np.ndarray:
        """Return who sees whom: bool `[agent, unit]`, allies first."""
        units, allies = self._units(env), self._rules["allies"]
        x, y = units["x"], units["y"]
        sight = np.array(self._obs_ranges(env))
        seen = (x - x[:allies, None]) ** 2 + (y - y[:allies, None]) ** 2 < sight[:, None] ** 2
        seen &= np.outer(units["health"][:allies] > 0, units["health"] > 0)
        mutual = np.triu(seen[:, :allies], 1)  # SMAC goes by the lower index's sight.
        return np.hstack([mutual | mutual.T, seen[:, allies:]])

    def get_heuristic_actions(self, env: int) -> list[int]:
        """Return what `heuristic_ai` will do on the next step."""
        approach = self._episode(env)["heuristic_rest"]
        return self._heuristic(env, env + 1, approach, False)[0].tolist()

    def score(self, env: int, before: Any, after: Any) -> dict[str, Any]:
        """Return what a step from one scene to the other would report. The env is not touched."""
        start, _ = parse_scene(before, self._scenario, self._rules)
        end, steps = parse_scene(after, self._scenario, self._rules)
        verdict = self._judge(env, start, end, steps)
        fallen = self._present(env) & (end[:, RECRUIT_FIELDS.index("health")] == 0)
        dead = np.split(fallen, [self._rules["allies"]])
        info = {
            "battle_won": verdict["won"],
            "dead_allies": int(dead[0].sum()),
            "dead_enemies": int(dead[1].sum()),
        }
        if verdict["timed_out"] and self._rules["reports_limit"]:
            info["episode_limit"] = True
        return {
            "reward": verdict["reward"],
            "reward_battle": verdict["damage_reward"],
            "max_reward": verdict["max_reward"],
            "done": verdict["decided"] or verdict["timed_out"],
            "info": info,
        }

    def _present(self, env: int) -> np.ndarray:
        """Return which slots hold a unit in the env's episode: bool `[unit]`, allies first."""
        sizes = zip(self._scenario.sides, self._episode(env)["present"], strict=True)
        return np.concatenate([np.arange(len(side)) < present for side, present in sizes])

    def _units(self, env: int) -> dict[str, np.ndarray]:
        """Return the env's rows by name. Each is `[unit]`, allies first."""
        count = self._rules["allies"] + self._rules["enemies"]
        rows = [*self.memory["reals"][env, :, :count], *self.memory["wholes"][env, :, :count]]
        return dict(zip(FLOAT_ROWS + INT_ROWS, rows, strict=True), present=self._present(env))
