"""The settings and spaces of `overcooked`, and the checks on its snapshots."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete

from marlcore._ext.games.overcooked.core import IDLE, ITEMS, OvercookedCore
from marlcore.compiled.settings import Setting
from marlcore.games.declared import DeclaredGame
from marlcore.games.fields import require_fields
from marlcore.games.keys import in_order
from marlcore.games.memory import Field
from marlcore.games.overcooked import layouts
from marlcore.games.overcooked.drawing import Painter
from marlcore.games.overcooked.kitchens import Kitchen
from marlcore.games.overcooked.scenes import LONGEST_COOK, describe_scene, scene_rows
from marlcore.games.overcooked.soups import POT_SIZE, SPELLINGS, aims_of, by_soup, table_of
from marlcore.layout.spec import Spec

HORIZON = 400
STAY = 4
LARGEST_REWARD = 1e6
_per_episode = partial(Setting, per_episode=True)
_COOK_TIME = _per_episode(20, "steps that a soup cooks for", low=1, high=LONGEST_COOK)
_PRICE = Setting(20.0, "what a soup pays", low=-LARGEST_REWARD, high=LARGEST_REWARD)
#: The shaped rewards, by the original's names. It has three more, which it never pays.
_SHAPING = {"PLACEMENT_IN_POT_REW": 3, "DISH_PICKUP_REWARD": 3, "SOUP_PICKUP_REWARD": 5}
_NEVER_PAID = ("DISH_DISP_DISTANCE_REW", "POT_DISTANCE_REW", "SOUP_DISTANCE_REW")
#: In the order in which the rules write them.
INFO = {
    "score": (np.float32, ()),
    "sparse_reward": (np.float32, (2,)),
    "shaped_reward": (np.float32, (2,)),
    "shaped_score": (np.float32, (2,)),
}


class Overcooked(OvercookedCore, DeclaredGame):
    """Two cooks make and serve soup in a small kitchen, as in overcooked_ai."""

    keyboard = in_order(up="north", down="south", right="east", left="west", x="stay", space="use")
    settings: ClassVar[Mapping[str, Setting]] = {
        "kitchen": Setting("cramped_room", "a name, a plan or a .layout file", kind=object),
        "old_dynamics": _per_episode(False, "a full pot starts by itself, as in the 2019 paper"),
        "shaping_weight": _per_episode(
            0.0, "times a cook's shaped reward, added to its reward", low=0, high=LARGEST_REWARD
        ),
        "orders": Setting(None, "what each soup pays; by default {'OOO': 20}", kind=object),
        "cook_time": _COOK_TIME,
        "cook_times": Setting(None, "other times for some soups, as {'OT': 22}", kind=object),
        "shuffle_seats": _per_episode(False, "the cooks change places in half the episodes"),
        "random_start_pos": _per_episode(False, "the cooks start anywhere on the floor"),
        "rnd_obj_prob_thresh": _per_episode(
            0.0, "the chance that a pot or a cook starts with something", low=0, high=1
        ),
        "start": Setting(None, "a scene that episodes start from", kind=object),
        "rew_shaping_params": Setting(None, f"by default {_SHAPING}", kind=object),
    }
    layout_setting = "kitchen"
    settings_of_keywords = staticmethod(layouts.settings_of_keywords)

    def setup(
        self,
        kitchen: Any,
        orders: Any,
        cook_times: Any,
        start: Any,
        rew_shaping_params: Any,
        **per_episode: Any,
    ) -> Spec:
        plan = self._kitchen = Kitchen(kitchen)
        if orders is None and not plan.has("O"):
            raise ValueError(
                "the kitchen has no onions, and by default only onion soup pays; "
                "give orders, such as {'TTT': 20}"
            )
        self._orders = by_soup("orders", {"OOO": 20} if orders is None else orders, _PRICE)
        self._times = by_soup("cook_times", {} if cook_times is None else cook_times, _COOK_TIME)
        self.check_episode_settings(per_episode)
        self._horizon = int(self.max_episode_steps or HORIZON)
        self._aims = aims_of(self._orders, "".join(filter(plan.has, "OT")))
        self._painter = Painter(plan, self._horizon)
        prices, times = table_of(self._orders), table_of(self._times)
        self.declare(_memory(plan, self._horizon), flag="scene_given")
        bare = self.parse_scene({"cooks": [{"position": plan.place(at)} for at in plan.starts]})
        usual, shaping = (
            bare if start is None else self.parse_scene(start),
            _shaping(rew_shaping_params),
        )
        is_bare = all(np.array_equal(usual[name], row) for name, row in bare.items())
        self._special = {
            "start": None if is_bare else {name: row.tolist() for name, row in usual.items()},
            "rew_shaping_params": None if shaping == [*_SHAPING.values()] else shaping,
        }
        self._configure(
            plan.tiles, plan.starts, plan.holders, prices, times, shaping, usual, self._horizon
        )
        return Spec(
            ["cook_0", "cook_1"],
            _observation_space(plan),
            Discrete(6),
            state_space=_state_space(plan),
            info=INFO,
            max_episode_steps=HORIZON,
            noop_action=STAY,
            render_fps=6,
        )

    def identity(self, settings: dict[str, Any]) -> dict[str, Any]:
        return settings | {
            **self._special,
            "kitchen": "|".join(self._kitchen.rows),
            "orders": {soup: price for soup, price in sorted(self._orders.items()) if price},
            "cook_times": dict(sorted(self._times.items())),
        }

    def check_episode_settings(self, values: Mapping[str, Any]) -> None:
        small = [soup for soup, price in self._orders.items() if price and len(soup) < POT_SIZE]
        if values["old_dynamics"] and small:
            raise ValueError(
                f"with old_dynamics only a full pot cooks, so nobody could make {small[0]!r}"
            )

    def parse_scene(self, scene: Any) -> dict[str, np.ndarray]:
        rows = scene_rows(scene, self._kitchen, self._horizon)
        return {name: np.array(row, self.memory[name].dtype) for name, row in rows.items()}

    def get_scene(self, env: int) -> dict[str, Any]:
        return describe_scene(
            {name: rows[env] for name, rows in self.memory.items()}, self._kitchen
        )

    def check_position(self, arrays: Mapping[str, np.ndarray]) -> None:
        cells, _, held = np.moveaxis(arrays["cooks"], 2, 0)
        items, timers = arrays["items"], arrays["timers"]
        soups, anything = items[:, : timers.shape[1]], [*SPELLINGS, *ITEMS.values()]
        faults = {
            "cooks has a cook off the floor": ~np.isin(cells, self._kitchen.floor),
            "cooks has both cooks in one cell": cells[:, :1] == cells[:, 1:],
            "cooks has an unknown item": ~np.isin(held, anything),
            "items has an unknown item": ~np.isin(items, anything),
            "items has a pot with no soup's code": ~np.isin(soups, [*SPELLINGS]),
            "timers has an empty pot that cooks": (soups == 0) & (timers != IDLE),
        }
        for fault, found in faults.items():
            if (envs := np.flatnonzero(found.any(1))).size:
                raise ValueError(f"{fault}, in env {envs[0]}")

    def scripted_actions(self, start: int, stop: int) -> np.ndarray:
        return self._script(start, stop, self._aims)

    def draw(self, env: int) -> np.ndarray:
        cooks, items, timers = (self.memory[name][env] for name in ("cooks", "items", "timers"))
        score = float(self.memory["earnings"][env, :, 2].sum())
        usual = int(self.episode_settings["cook_time"][env])
        times = [time or usual for time in table_of(self._times)]
        return self._painter.draw(cooks, items, timers, self.memory["clock"][env], score, times)


def _shaping(given: Any) -> list[float]:
    paid = {} if given is None else given
    paid = _SHAPING | dict(
        require_fields("rew_shaping_params", paid, (), [*_SHAPING, *_NEVER_PAID])
    )
    return [_PRICE.check(name, paid[name]) for name in _SHAPING]


def _memory(kitchen: Kitchen, horizon: int) -> dict[str, Field]:
    last_item = max(ITEMS.values())
    return {
        "cooks": Field(np.int16, (2, 3), 0, (max(kitchen.floor), 3, last_item)),
        "items": Field(np.uint8, (len(kitchen.holders),), 0, last_item),
        "timers": Field(np.int16, (len(kitchen.pots),), IDLE, LONGEST_COOK),
        "clock": Field(np.int64, (), 0, horizon - 1, reach=(0, horizon)),
        "first": Field(np.uint8, (), 0, 1),
        "earnings": Field(np.float32, (2, 4), -1e30, 1e30, in_scene=False),
    }


def _observation_space(kitchen: Kitchen) -> Box:
    high = np.ones((kitchen.width, kitchen.height, 26), np.uint8)
    high[..., 16:20], high[..., 20] = POT_SIZE, LONGEST_COOK
    return Box(np.zeros_like(high), high, dtype=np.uint8)


def _state_space(kitchen: Kitchen) -> Box:
    item = [1, 1, 1, POT_SIZE, POT_SIZE]
    cook = [kitchen.width - 1, kitchen.height - 1, 1, 1, 1, 1, *item]
    pots = [POT_SIZE, POT_SIZE, 1, LONGEST_COOK] * len(kitchen.pots)
    counters = item * (len(kitchen.holders) - len(kitchen.pots))
    high = np.array([*cook, *cook, *pots, *counters, 1], np.float32)
    return Box(np.zeros_like(high), high)
