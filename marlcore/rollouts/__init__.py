"""Collecting experience and scoring policies, for any batch. NumPy only. See docs/rollouts.md.

A policy is any callable `policy(obs, info)` that returns actions, or `(actions, extras)` with a
dict of `[env, ...]` arrays to keep.
"""

from marlcore.rollouts.collector import Collector
from marlcore.rollouts.episodes import EpisodeCollector, Episodes
from marlcore.rollouts.evaluation import evaluate
from marlcore.rollouts.lineup import Lineup
from marlcore.rollouts.packing import Packing
from marlcore.rollouts.replay import Replay
from marlcore.rollouts.rollout import Boundary, Rollout
from marlcore.rollouts.sampling import Sampler
from marlcore.rollouts.score import Score

__all__ = [
    "Boundary",
    "Collector",
    "EpisodeCollector",
    "Episodes",
    "Lineup",
    "Packing",
    "Replay",
    "Rollout",
    "Sampler",
    "Score",
    "evaluate",
]
