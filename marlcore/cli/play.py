"""Take a seat in the window, against or beside a run or a game's script."""

from __future__ import annotations

import argparse
import contextlib
import secrets
from typing import Any

from marlcore.cli.env_arguments import ENV_HELP, add_settings_argument
from marlcore.cli.run_arguments import add_stored_run_arguments
from marlcore.cli.stage import opened_stage
from marlcore.engine.vector_env import VectorEnv
from marlcore.rollouts import Lineup
from marlcore.rollouts.lineup import slots_of
from marlcore.validation import require_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("env", metavar="RUN", help=f"the folder of a run; or {ENV_HELP}")
    add_settings_argument(parser)
    add(
        "--seat",
        dest="seats",
        action="append",
        default=[],
        metavar="SEAT[=PLAYER]",
        help="the agent that you play; or a seat for a run, random or script; may be repeated",
    )
    add("--fps", type=float, help="steps a second; by default the env's real time")
    add("--wait", action="store_true", help="wait for a key on every step")
    add("--episodes", type=int, metavar="N", help="by default until you leave")
    add("--seed", type=int, help="for the same episodes every time")
    add_stored_run_arguments(parser, seats=False)
    parser.set_defaults(num_envs=1, layout=None)


def run(arguments: argparse.Namespace) -> None:
    from marlcore.wrappers import KeyboardPlayer

    yours = [text for text in arguments.seats if "=" not in text]
    arguments.seat = [tuple(text.split("=", 1)) for text in arguments.seats if "=" in text]
    if len(yours) > 1:
        raise ValueError(f"you can take one seat, not {', '.join(yours)}")
    if arguments.episodes is not None:
        require_count("--episodes", arguments.episodes)
    with contextlib.ExitStack() as stack:
        stage = stack.enter_context(opened_stage(arguments))
        env = stage.wrap(stage.base)
        agent = _agent(env, yours, stage.player, dict(arguments.seat))
        if str(agent) in dict(arguments.seat):
            raise ValueError(f"{agent} is your seat, and cannot have another player")
        if env.single_action_space != stage.base.single_action_space:
            raise ValueError("the run's wrap changes the actions, so the game's keys do not fit")
        you = KeyboardPlayer(env, agent, fps=arguments.fps, waits=arguments.wait)
        stack.callback(you.close)
        seats = {seat: pool for seat, pool in stage.seats.items() if seat != str(agent)}
        seed = secrets.randbits(63) if arguments.seed is None else arguments.seed
        lineup = Lineup(env, {agent: you} | seats, stage.player, seed)
        lineup.prepare_batch(env)
        obs, info = env.reset(seed=seed)
        episodes = 0
        while True:
            actions = lineup(obs, info)
            if you.has_left or episodes == arguments.episodes:
                return
            obs, *_, info = env.step(actions)
            if info["done"][0] and info["valid"][0]:
                episodes += 1
                earned = info["episode_return"][0, env.agents.index(agent)]
                steps = info["episode_length"][0]
                print(
                    f"episode {episodes}: {agent} earned {earned:.4g} in {steps} steps", flush=True
                )


def _agent(env: VectorEnv, yours: list[str], player: Any, named: dict[str, str]) -> Any:
    """By default one that the run never learnt, or else the first that has no named player."""
    if not yours:
        taken = {slot for seat in named for slot in slots_of(env, seat)}
        unlearnt = [] if isinstance(player, str) else player.conditions.unlearnt
        free = [slot for slot in (*unlearnt, *range(env.num_agents)) if slot not in taken]
        if not free:
            raise ValueError("every seat has a player; name yours, as --seat AGENT")
        return env.agents[free[0]]
    if len(slots := slots_of(env, yours[0])) > 1:
        agents = ", ".join(str(env.agents[slot]) for slot in slots)
        raise ValueError(f"you can play one agent, and {yours[0]} has several: {agents:.400}")
    return env.agents[slots[0]]
