"""Every pair of players meets in every seating, from the same starts."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from marlcore.engine.vector_env import VectorEnv
from marlcore.rollouts import Lineup, Score, evaluate
from marlcore.rollouts.lineup import UnlearntSeatError
from marlcore.rollouts.matches import Match, play_match, seatings_of
from marlcore.rollouts.ratings import fit_ratings
from marlcore.studies.intervals import interval
from marlcore.validation import require_count

MAX_PLAYERS = 128


@dataclass(frozen=True, repr=False)
class CrossPlay:
    """What `crossplay` found. An interval is half the width of a 95% one, or NaN if unknown.

    Attributes:
        players: Their names.
        scores: `[i, j]`: the mean return of i beside or against j, over the seatings. It is NaN
            if they can share none, as when both learnt only the same seat.
        intervals: Of those, over the starts.
        episodes: `[i, j]`: how many they played. A seating that repeats one episode counts once.
        ratings: For opposed players, Bradley-Terry ratings with the first at 0, and NaN for one
            who cannot swap sides with another; otherwise None.
        rating_intervals: Of those.
        self_play: For partners, the mean of the diagonal and its interval over the players,
            leaving out `random` and `script`; otherwise None.
        cross_play: Likewise for the other cells.
        notes: What a reader of these figures must know.
    """

    players: list[str]
    scores: np.ndarray
    intervals: np.ndarray
    episodes: np.ndarray
    ratings: np.ndarray | None
    rating_intervals: np.ndarray | None
    self_play: tuple[float, float] | None
    cross_play: tuple[float, float] | None
    notes: list[str]

    def as_json(self) -> dict[str, Any]:
        """Plain values, with None for NaN, and without what does not apply."""

        def plain(value: Any) -> Any:
            if isinstance(value, tuple):
                return dict(zip(("mean", "interval"), plain(np.array(value)), strict=True))
            if isinstance(value, np.ndarray):
                return np.where(np.isnan(value), None, value).tolist()  # type: ignore[call-overload]
            return value

        return {name: plain(value) for name, value in vars(self).items() if value is not None}


def crossplay(
    env: VectorEnv,
    players: Mapping[str, Any],
    episodes: int = 200,
    seed: int = 0,
    *,
    opposed: bool | None = None,
    score: Callable[..., Score] | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> CrossPlay:
    """Play every pair, and each player with itself. See docs/seats.md.

    Args:
        env: Any batch of two agents or more. It is reset.
        players: By name, what `Lineup` can seat.
        episodes: For each pair, shared out among the seatings.
        seed: Decides the starts, and the players' draws.
        opposed: Whether to rate them. By default, if what one gains the other always loses.
        score: Takes the place of `evaluate` on this batch: `score(policy, episodes, seed)`.
        progress: Is told how many pairs have played, and how many there are.
    """
    if not isinstance(players, Mapping):
        raise TypeError(f"players must be a dict of them by name, not {players!r:.80}")
    count = require_count("the number of players", len(players), high=MAX_PLAYERS)
    names, entrants, seatings = list(map(str, players)), list(players.values()), seatings_of(env)
    starts, half = -(-require_count("episodes", episodes) // len(seatings)), len(seatings) // 2
    takes = [_seatings_for(env, name, one) for name, one in zip(names, entrants, strict=True)]
    play = partial(score or partial(evaluate, env), episodes=starts, seed=seed)
    scores, intervals = np.full((2, count, count), np.nan)
    played, points = np.zeros((count, count), np.int64), np.zeros((count, count))
    pairs = list(itertools.combinations_with_replacement(range(count), 2))
    totals, gaps, partial_pairs, repeating = list[float](), list[float](), 0, 0
    for done, (i, j) in enumerate(pairs):
        allowed = takes[i] & np.roll(takes[j], half)
        partial_pairs += not allowed.all()
        if i == j:
            allowed[half:] = False  # they would be the first half again
        if allowed.any():
            match = play_match(env, entrants[i], [entrants[j]], play, seed, allowed)
            ours, theirs = match.returns[:, allowed]
            for cell, returns in (((i, j), ours), ((j, i), theirs)):
                by_start = ((ours + theirs) / 2 if i == j else returns).mean(0)
                scores[cell] = by_start.mean()
                intervals[cell] = np.nan if match.repeats[allowed].all() else interval(by_start)
                played[cell] = match.counts.sum()
            if i != j:
                points[i, j], points[j, i] = _points_of(match)
            repeating += bool(match.repeats.any()) and starts > 1
            share = seatings[allowed].mean(1, keepdims=True)
            paid = share * ours + (1 - share) * theirs  # the mean over all agents
            totals += [paid.min(), paid.max()]
            gaps.append(abs(ours - theirs).max())
        if progress is not None:
            progress(done + 1, len(pairs))

    if not played.any():
        raise ValueError("no pair can fill the seats, as there is one that none of them has learnt")
    notes = []
    if repeating:
        notes.append(
            f"In {repeating} of {len(pairs)} pairs, a seating repeats one episode, which is "
            "counted once. For more, let the players draw their actions (greedy=false)."
        )
    if partial_pairs:
        limited = ", ".join(
            name for name, taken in zip(names, takes, strict=True) if not taken.all()
        )
        notes.append(f"Some seats were never learnt by {limited}, so those seatings are left out.")
    if opposed is None:
        opposed = bool(gaps) and np.ptp(totals) < 1e-4 * max(gaps)
    table = names, scores, intervals, played
    if opposed:
        ratings, widths = _ratings(points)
        if unrated := [name for name, one in zip(names, ratings, strict=True) if np.isnan(one)]:
            notes.append(
                f"There is no rating for {', '.join(unrated)}. That needs games from both sides, "
                "since one may be the easier."
            )
        return CrossPlay(*table, ratings, widths, None, None, notes)
    trained = [index for index, one in enumerate(entrants) if not isinstance(one, str)]
    return CrossPlay(*table, None, None, *partner_means(scores[np.ix_(trained, trained)]), notes)


def _ratings(points: np.ndarray) -> np.ndarray:
    """`[2, player]`: ratings and intervals. NaN where no games lead to the first who has any."""
    from scipy.sparse.csgraph import connected_components

    games, found = points + points.T, np.full((2, len(points)), np.nan)
    if games.any() or len(points) == 1:
        _, parts = connected_components(games > 0)
        linked = parts == parts[games.any(1).argmax()]
        found[:, linked] = fit_ratings(points[np.ix_(linked, linked)])
    return found


def partner_means(scores: np.ndarray) -> tuple[Any, Any]:
    """Self-play's mean and interval, and cross-play's; None where there is no such cell.

    Cells share players, so the second interval is the jackknife's, which leaves out each in turn.
    """
    alone, count = scores.diagonal()[~np.isnan(scores.diagonal())], len(scores)
    crossed = np.ma.masked_invalid(np.where(np.eye(count, dtype=bool), np.nan, scores))
    self_play = cross_play = None
    if len(alone):
        self_play = float(alone.mean()), float(interval(alone))
    if crossed.count():
        others = [np.delete(np.arange(count), one) for one in range(count)]
        without = [np.ma.filled(crossed[np.ix_(rest, rest)].mean(), np.nan) for rest in others]
        cross_play = float(crossed.mean()), float(interval((count - 1) * np.array(without, float)))
    return self_play, cross_play


def _seatings_for(env: VectorEnv, name: str, player: Any) -> np.ndarray:
    """Bool `[seating]`: those that it has learnt. One that fits no seat is refused by its name."""
    takes = []
    for seated in seatings_of(env):
        try:
            Lineup(env, {env.agents[slot]: "random" for slot in (~seated).nonzero()[0]}, player)
            if isinstance(player, str) and player == "script":
                env.reset()
                env.scripted_actions()
            takes.append(True)
        except UnlearntSeatError:
            takes.append(False)
        except (ValueError, NotImplementedError) as error:
            raise ValueError(f"{name}: {error}") from None
    return np.array(takes)


def _points_of(match: Match) -> tuple[float, float]:
    won = float(np.nansum(match.points.mean(1) * match.games))
    return won, match.games.sum() - won
