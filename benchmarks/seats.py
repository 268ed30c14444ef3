"""What a pool costs, and how long a cross-play takes, and what is learnt with others."""

from __future__ import annotations

import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import marlcore
from benchmarks.timing import Result, Sections, main
from benchmarks.training import UNSCORED, medians, training_rate
from examples.games.connect_four import COLUMNS, ROWS, ConnectFour
from marlcore.rollouts import Lineup, evaluate
from marlcore.studies import crossplay
from marlcore.training import Policy, load, train

#: A run that is there already is not made again.
RUNS = Path("build/seats")
QUIET = {"resume": True, "quiet": True, "video_steps": 0, "plot": False}
#: Chosen by the scores beside the population, never beside the partners that are held out.
WITH_PARTNERS = {"steps": 4e6, "fade_steps": 1e6, "num_envs": 256, "hidden": 128, "lam": 0.9}
WITH_PARTNERS |= {"learning_rate": 4e-3, "entropy": 0.03, "final_entropy": 0.002}


def pool() -> list[Result]:
    """A new policy joins after each rollout, so the pool is full for all that is timed."""
    results = []
    for game in ("tag", ConnectFour):
        run = partial(training_rate, 32, env=game, env_settings={}, self_play=True, processes=1)
        pooled, plain = medians(pooled=partial(run, opponents="pool", pool_every=1), plain=run)
        name = f"training {getattr(game, '__name__', game)}: with a pool of 8 / without"
        detail = f"{pooled:,.0f} and {plain:,.0f} steps/s"
        results.append(Result(name, pooled / plain, 0.8, detail=detail))
    return results


def hanabi() -> list[Result]:
    """The whole command. The runs are short, so the length of their games is given."""
    folder = RUNS / "hanabi"
    for seed in range(12):
        train("hanabi", folder / f"seed-{seed}", seed=seed, steps=500_000, **UNSCORED | QUIET)
    with marlcore.make("hanabi", 100) as env:
        moves = evaluate(env, load(folder / "seed-0")).lengths.mean()
    command = [sys.executable, "-m", "marlcore", "crossplay", str(folder), "--episodes", "1000"]
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    name, seconds = "seconds for the cross-play of 12 runs on hanabi", time.perf_counter() - start
    return [Result(name, seconds, None, 60, f"1,000 games a pair, of about {moves:.0f} moves")]


def against_search(policy: Policy, games: int = 400, simulations: int = 100) -> float:
    """Its share of the points against OpenSpiel's MCTS, with the seats alternating."""
    import pyspiel

    game, points = pyspiel.load_game("connect_four"), 0.0
    for index in range(games):
        rollouts, seat = pyspiel.RandomRolloutEvaluator(1, index), index % 2
        search = pyspiel.MCTSBot(game, rollouts, 2.0, simulations, 1000, True, index, False)
        state, board = game.new_initial_state(), np.zeros((ROWS, COLUMNS), np.int8)
        while not state.is_terminal():
            mover = state.current_player()
            column = _move_of(policy, board, seat) if mover == seat else search.step(state)
            board[(board[:, column] == 0).sum() - 1, column] = 1 + mover
            state.apply_action(column)
        points += (1 + state.returns()[seat]) / 2
    return points / games


def _move_of(policy: Policy, board: np.ndarray, seat: int) -> int:
    views = np.array([np.stack([board == 1 + p, board == 2 - p], -1) for p in range(2)])
    mask = np.tile(board[0] == 0, (1, 2, 1))
    obs = {"observation": views[None].astype(np.int8), "action_mask": mask.astype(np.int8)}
    return int(policy(obs, {"active": np.arange(2)[None] == seat, "action_mask": mask})[0, seat])


def connect_four() -> list[Result]:
    """The example's file, beside plain self-play of equal time, and the file without its pool."""
    run = partial(train, ConnectFour, **QUIET)
    example = partial(run, config="examples/games/connect_four.toml")
    pooled = example(RUNS / "four-pool")
    trial = run(RUNS / "four-trial", self_play=True, steps=1e6).final
    steps = round(pooled.final["seconds"] * trial["steps"] / trial["seconds"])
    runs = {
        "the example": pooled,
        "plain self-play": run(RUNS / "four-plain", self_play=True, steps=steps),
        "the example without a pool": example(
            RUNS / "four-latest", opponents="latest", pool_share=0.5, self_play=True
        ),
    }
    with marlcore.make(ConnectFour, 500) as env:
        drawing = {name: one.policy.variant(False) for name, one in runs.items()}
        met: Any = crossplay(env, drawing, 4000)
    results = []
    for index, (name, one) in enumerate(runs.items()):
        points, goal = against_search(one.policy), None if index else 0.5
        spent = f"{one.steps:,} steps in {one.final['seconds']:.0f} s"
        results.append(
            Result(f"Connect Four, {name}: points against MCTS", points, goal, None, spent)
        )
        if index:
            lead, interval = -met.ratings[index], f"± {met.rating_intervals[index]:.0f}"
            results.append(Result(f"the example's lead over {name}", lead, 0, None, interval))
    return results


def progress() -> list[Result]:
    """The policies at each quarter of a run on tag."""
    policies = {}

    def keep(figures: dict[str, float]) -> None:
        policies[f"{figures['steps']}"] = load(RUNS / "tag")

    settings = QUIET | {"resume": False, "overwrite": True, "callback": keep}
    train("tag", RUNS / "tag", opponents="pool", eval_every=500_000, **settings)
    with marlcore.make("tag", 500) as env:
        ratings: Any = crossplay(env, policies, 2000, opposed=True).ratings
    name = "tag with a pool: the least gain in rating over a quarter"
    return [Result(name, np.diff(ratings).min(), 0, detail=f"ratings {ratings.round()}")]


def partners(population: int = 6, held_out: int = 6, steps: float = 1.5e6) -> list[Result]:
    """Fictitious co-play on the coordination ring, with each partner half-trained and trained.

    The ratio is over the population's own policies. The detail ends with two more from self-play,
    which had the learner's settings.
    """
    kitchen = {"kitchen": "coordination_ring", "old_dynamics": True}
    run = partial(train, "overcooked", env_settings=kitchen, optimizer="muon", **QUIET)
    folders = [RUNS / f"ring-{seed}" for seed in range(population + held_out)]
    early = [folder.with_name(f"{folder.name}-early") for folder in folders]
    for seed, (folder, copy) in enumerate(zip(folders, early, strict=True)):
        if not copy.exists():
            run(folder, seed=seed, steps=steps / 3, decay_steps=steps, fade_steps=steps * 0.75)
            shutil.copytree(folder, copy)
        run(folder, steps=steps)
    seats = {"cook_1": [*folders[:population], *early[:population]]}
    trained = run(RUNS / "ring-all", seats=seats, rotate_seats=True, **WITH_PARTNERS)
    alike = [run(RUNS / f"ring-alone-{seed}", seed=seed, **WITH_PARTNERS) for seed in (100, 101)]
    with marlcore.make("overcooked", 50, **kitchen) as env:

        def score(policy: Policy, partner: Policy) -> float:
            lineups = [Lineup(env, {seat: partner}, policy) for seat in env.agents]
            return float(np.mean([evaluate(env, one, 50).info["score"] for one in lineups]))

        runs = list(map(load, folders))
        players = [trained.policy, *runs[:population], *(one.policy for one in alike)]
        scores = np.array([[score(one, other) for other in runs[population:]] for one in players])
    results = []
    for partner, reduce, goal in ("held-out partners", np.mean, 1.2), ("the worst", np.min, None):
        together, *alone = reduce(scores, axis=1)
        name = f"the ring with {partner}: a population's score / self-play's"
        detail = f"{together:.0f}, and {', '.join(f'{one:.0f}' for one in alone)}"
        results.append(Result(name, together / np.mean(alone[:population]), goal, detail=detail))
    return results


SECTIONS: Sections = {"pool": pool, "hanabi": hanabi}
#: `make bench` leaves these out, since they train for most of an hour.
LEARNING: Sections = {"connect_four": connect_four, "progress": progress, "partners": partners}

if __name__ == "__main__":
    main(SECTIONS | LEARNING)
