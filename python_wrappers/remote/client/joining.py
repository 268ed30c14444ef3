"""`connect`: the envs of one or more servers as one batch."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from marlcore import VectorEnv
from marlcore.concatenation import Concatenation
from marlcore.engine.vector_env import Invocation
from marlcore.validation import check_fault_arguments, require_count
from marlcore.wrappers.remote.client.batch import ServerBatch
from marlcore.wrappers.remote.client.fleet import MAX_SERVERS, Fleet
from marlcore.wrappers.remote.client.peer import Location
from marlcore.wrappers.remote.wire.security import load_keys, permitted_endpoint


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
    return batch_of(Fleet(locations, load_keys(keys, "client"), timeout, restarts))


def batch_of(fleet: Fleet) -> VectorEnv:
    """One source for each server, joined. Closing the batch closes the fleet."""
    members = [ServerBatch.whole(fleet, peer) for peer in fleet.peers]
    if len(members) == 1:
        return members[0]
    return JoinedServers(members, np.ones(sum(member.num_envs for member in members), bool))


class JoinedServers(Concatenation):
    """As `concat`, but a call that one server would refuse is sent to none."""

    def _perform(self, invocation: Invocation) -> list[Any]:
        for member, rows in zip(self._members, self._rows, strict=True):
            assert isinstance(member, ServerBatch)
            share = invocation.rows(range(rows.start, rows.stop), -rows.start)
            if share.envs and share.operation not in ("has_attr", "get_options"):
                member.call_body(share)
        return super()._perform(invocation)
