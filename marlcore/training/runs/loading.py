"""Opens a stored run: its policy, and the env and settings to play it with."""

from __future__ import annotations

import contextlib
import hashlib
import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from marlcore.rollouts.lineup import NAMED_PLAYERS
from marlcore.training.algorithms import Algorithm
from marlcore.training.code import CodeSetting, is_findable
from marlcore.training.conditions import Conditions
from marlcore.training.networks.actors import ACTORS
from marlcore.training.networks.groups import Group
from marlcore.training.networks.model import Design
from marlcore.training.policy import Policy
from marlcore.training.runs import checkpoint
from marlcore.training.runs.encoding import first_unreadable
from marlcore.training.runs.isolation import isolated, reseed
from marlcore.training.runs.settings import Settings, declared_by
from marlcore.training.runs.state import load_state
from marlcore.training.runs.task import Task, is_address
from marlcore.training.runs.trust import Consent
from marlcore.validation import require_choice


def load(
    folder: str | os.PathLike[str], which: str = "best", *, network: Any = None, trust: bool = False
) -> Policy:
    """Return a run's policy, on the CPU, for a batch of any size with the same spaces.

    Nothing is unpickled. A network of the user's own is imported only if this user made the run.

    Args:
        folder: The run's, or one of its .npz files.
        which: "best" is the policy with the best score, or the last where scores cannot rank
            them, as in self-play. "last" is the last.
        network: The class of the run's network, in place of the one that it names.
        trust: Import what the run names although someone else made it, and remember that.
    """
    given = {} if network is None else {"network": network}
    return StoredRun(folder, which, given, trust).policy()


class StoredRun:
    """A run that is opened to be played. What `given` has overrides the run's own settings.

    Attributes:
        saved: The checkpoint with its policy.
        settings: The run's and those that all algorithms have. Read code through `code`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        which: str = "best",
        given: Mapping[str, Any] | None = None,
        trust: bool = False,
    ) -> None:
        self.saved = checkpoint.read_policy(
            folder, require_choice("policy", which, ("best", "last"))
        )
        self._given, self._trust = dict(given or {}), trust
        self._consent, declared = Consent(self.saved.header, folder, trust), declared_by(Algorithm)
        stored = {
            name: value
            for name, value in self.saved.header["settings"].items()
            if name in declared and name != "algorithm" and not first_unreadable(value)
        }
        with self.saved.unpacking():
            Settings(stored)
        self.settings = Settings(stored | self._given)
        self.settings.rotate_seats &= "seats" not in self._given
        self.settings.batch = {**stored.get("batch", {}), **self.settings.batch}

    def code(self, name: str) -> Any:
        """The class or function of that setting, if it may be used."""
        if name not in self._given and isinstance(self.settings.declared[name], CodeSetting):
            self._consent.require(name, getattr(self.settings, name))
        return self.settings.resolved(name)

    def policy(self) -> Policy:
        settings, network = self.settings, self.code("network")
        design = Design(network, settings.hidden, settings.layer_norm, settings.share)
        with self.saved.unpacking():
            stored = self.saved.header["policy"]
            kind, groups = ACTORS[stored["kind"]], [Group(**group) for group in stored["groups"]]
            state = actors_of(self.saved.state["algorithm"])
            for group in groups:
                str(group), range(group.start, group.stop)[0]
        with isolated():
            reseed([0])
            actors = nn.ModuleList(kind(index, group, design) for index, group in enumerate(groups))
        load_state(actors, state, torch.device("cpu"))
        policy = Policy(actors.eval(), settings.greedy)
        with self.saved.unpacking():
            policy.view, policy.wrapper_state = (
                dict(stored["view"]),
                dict(self.saved.state["wrappers"]),
            )
            policy.conditions = Conditions(**stored.get("conditions", {}))
        return policy

    def players(self) -> dict[str, list[Any]]:
        """Those of its `seats`. `--trust` vouches for a run, not for those that it names."""
        unreadable = first_unreadable(self.saved.header["settings"].get("seats"))
        if unreadable and "seats" not in self._given:
            raise ValueError(unreadable.complaint("a seat's player"))
        players = players_of(self.settings.seats, self._trust and "seats" in self._given)
        if "seats" not in self._given:
            for path in changed_players(
                self.saved.header, digests_of(self.settings.seats, players)
            ):
                warnings.warn(f"{path} has changed since this run trained with it", stacklevel=2)
        return players

    @contextlib.contextmanager
    def task(self, env: Any = None, settings: Mapping[str, Any] | None = None) -> Iterator[Task]:
        """The run's env with those settings changed; or `env` with those settings alone."""
        header, settings = self.saved.header, dict(settings or {})
        options = self.settings.batch
        if env is not None:
            options = self._given.get("batch", {})
        elif (env := header["env"]) is None:
            raise ValueError("this run's env has no name that a command can open; give it one")
        else:
            stored = {
                key: value for key, value in header["env_settings"].items() if key not in settings
            }
            self._consent.require_env(env, stored, False)
            for key, value in stored.items():
                if unreadable := first_unreadable(value):
                    raise ValueError(unreadable.complaint(f"the env's setting {key}"))
            settings = stored | settings
            require_findable(env)
        with opened_task(env, settings, options) as task:
            yield task


def actors_of(state: Mapping[str, Any]) -> dict[str, Any]:
    """The part of an algorithm's state that makes its policy."""
    return {k.removeprefix("actors."): v for k, v in state.items() if k.startswith("actors.")}


def players_of(seats: Mapping[str, list[Any]], trust: bool) -> dict[str, list[Any]]:
    """Load each run that a seat names, once."""
    paths = {p for pool in seats.values() for p in pool if isinstance(p, str)} - {*NAMED_PLAYERS}
    loaded = {path: load(path, trust=trust) for path in sorted(paths)}
    return {
        seat: [loaded.get(player, player) if isinstance(player, str) else player for player in pool]
        for seat, pool in seats.items()
    }


def digests_of(seats: Mapping[str, list[Any]], players: Mapping[str, list[Any]]) -> dict[str, str]:
    """By the path of each run that a seat names, a digest of the weights that it has now."""
    digests = {}
    for seat, pool in seats.items():
        for path, player in zip(pool, players[seat], strict=True):
            if isinstance(path, str) and isinstance(player, Policy):
                weights = [one for actor in player.actors for one in actor.parameters()]
                data = b"".join(one.numpy(force=True).tobytes() for one in weights)
                digests[path] = hashlib.sha256(data).hexdigest()[:16]
    return digests


def changed_players(header: Mapping[str, Any], digests: Mapping[str, str]) -> list[str]:
    """The paths of those that are no longer what the run of that header met."""
    met = header["policy"].get("players", {})
    return [path for path, digest in digests.items() if met.get(path, digest) != digest]


def require_findable(env: str) -> None:
    if not is_findable(env):
        raise ValueError(f"the run's env was {env}, which no other program can import; name one")


@contextlib.contextmanager
def opened_task(
    env: Any, settings: Mapping[str, Any] | None = None, options: Mapping[str, Any] | None = None
) -> Iterator[Task]:
    """A server is connected to for as long as the task is in use."""
    if not is_address(env):
        yield Task(env, dict(settings or {}), dict(options or {}))
        return
    if settings:
        raise ValueError(f"{env} exists already, and cannot be given {list(settings)}")
    from marlcore.wrappers.remote import connect

    with connect(env) as batch:
        yield Task(batch, address=env)
