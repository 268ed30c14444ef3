"""The trainer's settings: defaults, then a game's tuned file, then the user's file and keywords."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from marlcore.compiled.registry import is_game, resolve_game
from marlcore.compiled.settings import Setting, resolve_settings

TUNED = Path(__file__).with_name("tuned")
NETWORKS = ("mlp", "gru", "conv", "conv_channels_first")
SETTINGS = {
    "steps": Setting(5_000_000, "env steps after which training stops", low=1),
    "goal": Setting(None, "a score at which training stops sooner", kind=float),
    "num_envs": Setting(None, "by default 256 of a game, or 32 of a Python env", kind=int, low=1),
    "horizon": Setting(32, "steps of each env between updates", low=1, high=100_000),
    "epochs": Setting(2, "passes over each rollout", low=1, high=1000),
    "minibatches": Setting(8, "updates in each pass", low=1, high=100_000),
    "network": Setting("mlp", "the policy's", choices=NETWORKS),
    "hidden": Setting(64, "the width of the policy's two hidden layers", low=1, high=16384),
    "critic": Setting(
        "central", "sees the state, or one agent", choices=("central", "independent")
    ),
    "critic_hidden": Setting(128, "the width of the critic's", low=1, high=16384),
    "optimizer": Setting("adam", "for the hidden layers", choices=("muon", "adam")),
    "learning_rate": Setting(2e-3, "at the start", low=0, high=1),
    "decay_steps": Setting(5_000_000, "over which the rate falls to a twentieth", low=1),
    "gamma": Setting(0.99, "the discount", low=0, high=1),
    "lam": Setting(0.9, "of the advantage estimates", low=0, high=1),
    "clip": Setting(0.2, "of PPO's ratio", low=0),
    "entropy": Setting(0.01, "the weight of the entropy bonus, at the start", low=0),
    "final_entropy": Setting(None, "that weight after decay_steps", kind=float, low=0),
    "team_reward": Setting(False, "each agent learns from its group's summed reward"),
    "fade": Setting({}, "reset options that fall to 0, such as a shaping weight", kind=dict),
    "fade_steps": Setting(2_000_000, "over which they fall", low=1),
    "score": Setting("mean", "'mean' or 'sum' of the agents' returns, or a key of the env's info"),
    "self_play": Setting(False, "the groups are opposed, so each is scored against random play"),
    "greedy": Setting(True, "score the likeliest actions rather than drawn ones"),
    "eval_every": Setting(200_000, "env steps between scores, and between checkpoints", low=1),
    "eval_episodes": Setting(128, "in each score; the last has ten times as many", low=1),
    "eval_max_steps": Setting(10_000, "where a scored episode is cut short", low=1),
    "video_steps": Setting(200, "of the final video; 0 for none", low=0),
}
#: The only settings that a resumed run may change. None of them alters what is learnt.
RESUMABLE = ("steps", "goal", "video_steps")


class Settings(SimpleNamespace):
    """Has an attribute for each of `SETTINGS`."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        given = {name: _whole(name, value) for name, value in given.items()}
        super().__init__(**resolve_settings("training", SETTINGS, given))
        fade = self.fade
        if not isinstance(fade, dict) or not all(isinstance(v, int | float) for v in fade.values()):
            raise TypeError(f"fade must be a table of numbers by reset option, not {fade!r}")

    def at(self, steps: int) -> tuple[float, float]:
        """Return the learning rate and the entropy's weight after that many env steps."""
        done = min(steps / self.decay_steps, 1)
        last = self.entropy if self.final_entropy is None else self.final_entropy
        return self.learning_rate * (1 - 0.95 * done), self.entropy + (last - self.entropy) * done


def _whole(name: str, value: Any) -> Any:
    """Counts may be written as 5e6."""
    setting = SETTINGS.get(name)
    is_count = setting is not None and (setting.kind or type(setting.default)) is int
    return int(value) if is_count and isinstance(value, float) and value.is_integer() else value


def gather_settings(
    env: Any, env_settings: Mapping[str, Any], config: str | os.PathLike[str] | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the trainer's settings and the env's, from the tuned file and then `config`.

    In a file, `[env]` has the env's settings. A `[[variant]]` applies if the env's settings
    include its table `when`.
    """
    files, in_force = [] if config is None else [Path(config)], {}
    if is_game(env):
        name, game, named = resolve_game(env)
        in_force = {key: setting.default for key, setting in game.settings.items()} | named
        files = [file for file in TUNED.iterdir() if file.stem == name] + files
    own: dict[str, Any] = {}
    of_env: dict[str, Any] = {}
    for file in files:
        try:
            table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise ValueError(f"{file} is not TOML in UTF-8: {error}") from None
        variants = table.pop("variant", [])
        for part in [table, *(variants if isinstance(variants, list) else [variants])]:
            if not all(isinstance(t, dict) for t in (part, *_tables(part))):
                raise ValueError(f"in {file}, each of variant, when and env must be a table")
            given = in_force | of_env | dict(env_settings)
            if all(given.get(key) == value for key, value in part.pop("when", {}).items()):
                of_env |= part.pop("env", {})
                own |= part
    return own, of_env | dict(env_settings)


def _tables(part: Any) -> list[Any]:
    return [part.get(key, {}) for key in ("when", "env")] if isinstance(part, dict) else []
