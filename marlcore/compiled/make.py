"""`make`: a compiled game behind the batch."""

from __future__ import annotations

from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np

from marlcore._ext.callback_game import CallbackGame
from marlcore._ext.game import Game
from marlcore.catalogue import BUILT_IN
from marlcore.compiled.batch import CompiledBatch
from marlcore.compiled.registry import resolve_game
from marlcore.compiled.row_check import check_rows
from marlcore.compiled.settings import resolve_settings
from marlcore.compiled.simulation import Simulation, new_game
from marlcore.engine.block_batch import check_batch_arguments
from marlcore.engine.vector_env import VectorEnv
from marlcore.layout.spaces import is_ragged, leaves, mask_parts
from marlcore.layout.spec import LAYOUTS, Spec, arrange
from marlcore.machine import permitted_cpus
from marlcore.validation import require_choice, require_count

MAX_THREADS = 1024


def make(
    name: Any,
    num_envs: int = 1,
    *,
    num_threads: int | None = None,
    autoreset: str = "same_step",
    layout: str | None = None,
    max_episode_steps: int | None = None,
    render_mode: str | None = None,
    illegal: str | None = None,
    action_repeat: int | None = None,
    **settings: Any,
) -> VectorEnv:
    """A batch of a compiled game. `marlcore list` shows the games and their settings.

    Args:
        name: A built-in or registered game, the id of a benchmark such as "rware-tiny-4ag-v2", a
            game's class, or "module:game" for a module that registers or defines one.
        num_envs: How many copies.
        num_threads: The caller's included; by default one for each permitted CPU. Results do not
            depend on it.
        autoreset: "same_step", "next_step" or "disabled".
        layout: "stacked", "grouped" or "padded"; by default the game's own. `warehouse` and
            `overcooked` also take a floor plan here, as their originals do.
        max_episode_steps: Replaces the game's own time limit.
        render_mode: "rgb_array", to allow `render`.
        illegal: What a masked action does: "raise" (the default), "replace" or "pass".
        action_repeat: How many of the game's own steps each action is played for.
        **settings: The game's own. A `JitGame` also takes `compile=False`, to run as Python, and
            `checked=False`, to drop the checks of indices and divisions.
    """
    name, game_class, named_settings = resolve_game(name)
    if "action_repeat" in game_class.settings:  # a game's own setting of that name comes first
        repeat_setting = {} if action_repeat is None else {"action_repeat": action_repeat}
        settings, action_repeat = settings | repeat_setting, None
    layout, settings = _in_the_games_words(game_class, layout, settings)
    action_repeat = 1 if action_repeat is None else action_repeat
    check_batch_arguments(num_envs, autoreset, layout, max_episode_steps, illegal, action_repeat)
    require_choice("render_mode", render_mode, (None, "rgb_array"))
    threads = permitted_cpus() if num_threads is None else num_threads
    threads = min(require_count("num_threads", threads, high=MAX_THREADS), num_envs)
    settings = resolve_settings(name, game_class.settings, named_settings | settings)
    game, spec = new_game(game_class, int(num_envs), max_episode_steps, settings)
    spec = replace(
        spec,
        layout=layout or spec.layout,
        max_episode_steps=int(max_episode_steps or spec.max_episode_steps or 0) or None,
    )
    if render_mode and game_class.draw is Game.draw:
        raise ValueError(f"{name} cannot be rendered, as {game_class.__name__} defines no draw()")
    _require_compilable(spec)
    game.prepare(spec)
    threads = 1 if game.needs_gil else threads
    if name not in BUILT_IN and not isinstance(game, CallbackGame):
        # On a spare copy, before a slip with a raw pointer can reach the batch's memory.
        check_rows(*new_game(game_class, 1, max_episode_steps, settings))
    simulation = Simulation(name, game, settings, spec, autoreset, int(threads), int(action_repeat))
    started = np.zeros(num_envs, bool)
    return CompiledBatch(simulation, range(num_envs), started, illegal or "raise", render_mode)


def _in_the_games_words(
    game_class: type[Game], layout: Any, settings: dict[str, Any]
) -> tuple[str | None, dict[str, Any]]:
    """Return the batch's layout, and the settings that the keywords of an original stand for."""
    plan = getattr(game_class, "layout_setting", None)
    if plan and layout is not None and not get_close_matches(str(layout).lower(), LAYOUTS, 1, 0.7):
        if settings.get(plan) is not None:
            raise ValueError(f"give the floor as layout or as {plan}, not both")
        layout, settings = None, settings | {plan: layout}
    return layout, getattr(game_class, "settings_of_keywords", dict)(settings)


def _require_compilable(spec: Spec) -> None:
    """A game writes plain rows, so padding may only lengthen them."""
    for cohort in arrange(spec):
        for kind, shared, spaces in (
            ("observation", cohort.observation_space, spec.observation_spaces),
            ("action", cohort.action_space, spec.action_spaces),
        ):
            for agent_space in {id(space): space for space in spaces[cohort.slots]}.values():
                for (_, wide), (_, leaf) in zip(leaves(shared), leaves(agent_space), strict=True):
                    if is_ragged(leaf):
                        raise ValueError(f"a compiled game cannot have the {kind} space {leaf}")
                    if leaf.shape[1:] != wide.shape[1:]:
                        raise ValueError(f'this game\'s {kind}s cannot be padded; use "grouped"')
                if spec.masks and kind == "action" and _inner(agent_space) != _inner(shared):
                    raise ValueError('this game\'s masks cannot be padded; use "grouped"')


def _inner(space: Any) -> list[int]:
    return mask_parts(space)[:-1]
