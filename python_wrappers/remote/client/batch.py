"""`connect`: the envs of one or more servers as one batch."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterable
from typing import Any

import numpy as np

from marlcore import EnvError, VectorEnv
from marlcore.toolkit import StepResult, require_count
from marlcore.toolkit.sources import (
    IDLE,
    Acting,
    Invocation,
    ResetRequest,
    Seeds,
    Source,
    check_fault_arguments,
    join_results,
)
from marlcore.wrappers.remote.client.fleet import MAX_SERVERS, Fleet
from marlcore.wrappers.remote.client.peer import BUSY_GRACE_SECONDS, Location
from marlcore.wrappers.remote.client.share import Payload, Share
from marlcore.wrappers.remote.server.session import MAX_RANGES, not_exposed
from marlcore.wrappers.remote.wire.frames import Frame, as_result
from marlcore.wrappers.remote.wire.security import load_keys, permitted_endpoint

_KEPT = ("set_attr", "set_options")


def connect(
    address: str | Iterable[str],
    *,
    timeout: float | None = 60.0,
    on_error: str = "raise",
    max_restarts: int = 3,
    keys: Any = None,
    insecure: bool = False,
) -> VectorEnv:
    """The batch of a server, or of several one after another. See docs/remote.md.

    Args:
        address: `tcp://HOST:PORT` or `ipc://PATH`, or a list of them.
        timeout: Seconds that a server may take to answer, the handshake included.
        on_error: "raise", or "restart" to flag a lost server's envs as crashed until it is back.
        max_restarts: So many failures of one server in a row raise.
        keys: The folder that `marlcore keys` wrote. Any address but loopback needs it.
        insecure: Allow such an address without keys.
    """
    check_fault_arguments(timeout, on_error, max_restarts)
    is_list = isinstance(address, Iterable) and not isinstance(address, str | bytes)
    protected = keys is not None or insecure
    addresses = [permitted_endpoint(one, protected) for one in (address if is_list else [address])]
    require_count("the number of addresses", len(addresses), high=MAX_SERVERS)
    if len(set(addresses)) < len(addresses):
        raise ValueError(f"the address {max(addresses, key=addresses.count)} is given twice")
    restarts = max_restarts if on_error == "restart" else None
    locations = list(map(Location, addresses))
    return RemoteBatch.of(Fleet(locations, load_keys(keys, "client"), timeout, restarts))


class RemoteBatch(Source):
    """Actions are checked here, so that no server moves if another would refuse its share."""

    @classmethod
    def of(cls, fleet: Fleet) -> RemoteBatch:
        return cls(fleet, range(fleet.num_envs), np.zeros(fleet.num_envs, bool), owner=True)

    def __init__(self, fleet: Fleet, envs: range, started: np.ndarray, owner: bool) -> None:
        super().__init__(started)
        self._fleet, self._envs, self._owner = fleet, envs, owner
        self._rows = slice(envs.start, envs.stop)
        vars(self).update(fleet.attributes)
        self.cohorts, self.action_rules = fleet.description.cohorts, fleet.description.rules
        self._shares = fleet.shares(envs)
        self._active = fleet.active[self._rows]
        self._masks: list[np.ndarray | None] = [None] * len(self.cohorts)
        self._masks_adopted = False
        self._targets = [
            np.empty((len(envs), *part.leaf.shape), part.leaf.dtype)
            for part in self.action_rules.parts
        ]
        self._actions = [[array[share.rows] for array in self._targets] for share in self._shares]
        self._payloads: list[Payload] = []
        self._request: ResetRequest | None = None  # None while a step is under way

    def scripted_actions(self) -> Any:
        self._require_running("choose actions")
        call = {"operation": "scripted_actions"}
        tickets = [share.post_call(share.call_body(call)) for share in self._shares]
        arrays = [np.zeros_like(target) for target in self._targets]
        for share, ticket in zip(self._shares, tickets, strict=True):
            rows, (active, masks) = share.rows, self.who_acts()
            try:
                if self._fleet.recoveries and share.peer.stale[share.on_server].any():
                    ticket[0].take(ticket[1])
                    raise share.peer.absence("call", rows.start)
                own = self.action_rules.nest(share.result(ticket, len(arrays)))
            except EnvError:
                if not (self._fleet.recoveries and share.peer.any_stale):
                    raise
                masks = [None if mask is None else mask[rows] for mask in masks]
                own = self.action_rules.sample(
                    active[rows], masks, self._sampler
                )  # they will crash
            for array, part in zip(
                arrays, self.action_rules.read(own, len(share.envs)), strict=True
            ):
                array[rows] = part
        return self.action_rules.nest(arrays)

    def who_acts(self) -> Acting:
        if self._state or self._relatives or not self._all_started:
            self._require_running("choose actions")
            self._adopt_masks()
        return self._active, self._masks

    def _adopt_masks(self) -> None:
        """Take views of the fleet's masks, which another handle's frame may have brought."""
        if not self._masks_adopted and self._fleet.masks is not None:
            self._masks = [None if mask is None else mask[self._rows] for mask in self._fleet.masks]
            self._masks_adopted = self.has_action_masks = True

    def _stage(self, actions: Any) -> None:
        self._adopt_masks()
        self.action_rules.store(
            actions, self._targets, self._active, self._masks, self.illegal_policy
        )
        if recoveries := self._fleet.recoveries:
            for share, own in zip(self._shares, self._actions, strict=True):
                recoveries[share.peer].fill_actions(share, own)
        self._payloads = list(map(Share.step_payload, self._shares, self._actions))

    def _launch(self) -> None:
        self._request = None
        for share, payload in zip(self._shares, self._payloads, strict=True):
            share.post_step(payload)

    def _stage_reset(self, seeds: Seeds | None, request: ResetRequest) -> Any:
        payloads = [
            share.reset_payload(seeds and seeds[share.rows], request.rows(share.rows))
            for share in self._shares
        ]
        self._reconnect([share for share in self._shares if request.mask[share.rows].all()])
        if request.options is not None:
            self._check_options(request)
        return seeds, request, payloads

    def _reconnect(self, shares: list[Share]) -> None:
        patience = BUSY_GRACE_SECONDS if self._fleet.recoveries else self._fleet.peers[0].timeout
        until = time.monotonic() + patience
        for share in shares:
            share.peer.reconnect(0)  # so that they are all tried at the same time
        for share in shares:
            if not (share.peer.reconnect(until - time.monotonic()) or self._fleet.recoveries):
                raise share.peer.absence("reset", share.rows.start)

    def _check_options(self, request: ResetRequest) -> None:
        calls = [
            (share, {"envs": np.flatnonzero(own.mask).tolist(), "values": own.options})
            for share, own in ((share, request.rows(share.rows)) for share in self._shares)
            if "check_reset" in share.peer.description.operations and own.mask.any()
        ]
        with contextlib.suppress(EnvError):  # the reset itself will meet it
            self._call("check_reset", calls)

    def _launch_reset(self, staged: Any) -> None:
        seeds, self._request, payloads = staged
        for share, payload in zip(self._shares, payloads, strict=True):
            mask = staged[1].mask[share.rows]
            if recovery := self._fleet.recoveries.get(share.peer):
                recovery.note_seeds(share, seeds and seeds[share.rows], mask)
            share.post_reset(payload, mask)

    def _wait(self, timeout: float | None) -> bool:
        until = math.inf if timeout is None else time.monotonic() + timeout
        for share in self._shares:  # noqa: SIM110 (a generator would cost every step)
            if not share.wait(until):
                return False
        return True

    def _collect(self) -> StepResult:
        phase = "step" if self._request is None else "reset"
        try:
            if self._fleet.recoveries:
                frames = self._recovered_frames(phase)
            else:
                frames = [share.frame(phase) for share in self._shares]
        except Exception as error:
            self._discard()
            if len(self._shares) == 1 and not isinstance(error, EnvError | Warning):
                self._state = IDLE  # the server refused, and no env has moved
            raise
        for share, frame in zip(self._shares, frames, strict=True):
            self._active[share.rows] = frame["active"]
            if "action_mask" in frame:
                self._keep_masks(share.rows, frame)
        if len(frames) == 1:
            return as_result(frames[0])
        return join_results(list(map(as_result, frames)), [len(s.envs) for s in self._shares])

    def _recovered_frames(self, phase: str) -> list[Frame]:
        if not any(share.ticket for share in self._shares):
            self._fleet.await_any(phase)
        return [
            self._fleet.recoveries[share.peer].frame(
                share, phase, self._request and self._request.rows(share.rows)
            )
            for share in self._shares
        ]

    def _keep_masks(self, rows: slice, frame: Frame) -> None:
        fleet = self._fleet
        _, masks = fleet.description.acting(frame)
        if fleet.masks is None:
            fleet.masks = [
                None if mask is None else np.ones((fleet.num_envs, *mask.shape[1:]), bool)
                for mask in masks
            ]
        self._adopt_masks()
        for kept, mask in zip(self._masks, masks, strict=True):
            if kept is not None:
                kept[rows] = mask

    def _discard(self) -> None:
        for share in self._shares:
            share.discard()

    def _perform(self, invocation: Invocation) -> list[Any]:
        operation, name = invocation.operation, invocation.name
        calls: list[tuple[Share, dict[str, Any]]] = []
        for share in self._shares:
            own = invocation.rows(range(share.rows.start, share.rows.stop), -share.rows.start)
            if not own.envs:
                continue
            names = share.peer.description.names
            if operation not in ("render", "set_options") and name not in names:
                if operation == "has_attr":
                    return [False]
                raise AttributeError(f"{share.peer.connection.address}: {not_exposed(name, names)}")
            call: dict[str, Any] = {"name": name, "envs": own.envs}
            if operation == "call":
                call["args"], call["kwargs"] = list(own.arguments[0][0]), own.arguments[0][1]
            elif operation in _KEPT:
                call["values"] = own.arguments
            calls.append((share, call))
        results = self._call(operation, calls)
        if operation == "has_attr" or operation in _KEPT:
            return results
        by_env = {
            share.rows.start + env: value
            for (share, call), values in zip(calls, results, strict=True)
            for env, value in zip(call["envs"], values, strict=True)
        }
        return [by_env[env] for env in invocation.envs]

    def _call(self, operation: str, calls: list[tuple[Share, dict[str, Any]]]) -> list[Any]:
        """Each share's result. Every request is made ready before any is sent."""
        bodies = [share.call_body({"operation": operation, **call}) for share, call in calls]
        tickets = [share.post_call(body) for (share, _), body in zip(calls, bodies, strict=True)]
        results, errors = [], []
        for (share, call), ticket in zip(calls, tickets, strict=True):
            by_env = operation in ("call", "get_attr", "render")
            try:
                results.append(share.result(ticket, len(call["envs"]) if by_env else None))
            except Exception as error:
                is_down = isinstance(error, EnvError) and ticket[0].failure
                if not (is_down and self._fleet.recoveries and operation in _KEPT):
                    errors.append(error)
                    continue
            if operation in _KEPT:
                envs = [share.envs[env] for env in call["envs"]]
                share.peer.keep(operation, call["name"], envs, call["values"])
        if errors:
            raise errors[0]
        return results

    def split_ranges(self, ranges: list[range]) -> list[VectorEnv]:
        if len(self._relatives) + len(ranges) > MAX_RANGES * len(self._shares):
            raise ValueError(f"a server's envs can be split into at most {MAX_RANGES} parts")
        return super().split_ranges(ranges)

    def _part(self, envs: range) -> RemoteBatch:
        rows = slice(envs.start, envs.stop)
        return RemoteBatch(self._fleet, self._envs[rows], self._started[rows], owner=False)

    def _release(self) -> None:
        if self._owner:
            self._fleet.close()
        elif self._state != IDLE:
            self._drop_step()
