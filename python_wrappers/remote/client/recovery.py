"""`on_error="restart"`: stands in for a lost server's envs until it is back."""

from __future__ import annotations

import warnings

import numpy as np

from marlcore import EnvError
from marlcore.toolkit import by_slot
from marlcore.toolkit.sources import OUTCOME_KEYS, ResetRequest, Seeds, restart_seed, sampler_state
from marlcore.wrappers.remote.client.frame_store import FrameStore
from marlcore.wrappers.remote.client.peer import Peer
from marlcore.wrappers.remote.client.share import Share
from marlcore.wrappers.remote.wire.frames import Frame


class Recovery:
    """Follows the episodes of one server's envs as the caller sees them.

    An env is `lost` while what the caller sees of it is made up here. Its server may be back and
    stepping it unseen: in the modes that wait for a reset, it rejoins only when that comes.
    """

    def __init__(self, peer: Peer, max_restarts: int) -> None:
        description = peer.description
        count, agents = description.num_envs, len(description.attributes["agents"])
        self._peer, self._max_restarts = peer, max_restarts
        self._autoreset = description.attributes["autoreset"]
        self._last, self._opening, self._unseen = (FrameStore(count) for _ in range(3))
        self._final_keys: list[str] = []
        self._lost, self._ended, self._opened = np.zeros((3, count), bool)
        self._took_part, self._flagged = np.zeros((2, count, agents), bool)  # by slot
        self._restarts, self._streaks = np.zeros((2, count), np.int64)
        self._seeds: Seeds = [None] * count
        self._sampler = sampler_state([0])

    def note_seeds(self, share: Share, seeds: Seeds | None, mask: np.ndarray) -> None:
        for env, seed, chosen in zip(share.envs, seeds or (), mask, strict=False):
            if chosen and seed is not None:
                self._seeds[env], self._restarts[env] = seed, 0

    def fill_actions(self, share: Share, actions: list[np.ndarray]) -> None:
        """Give the envs that are stepped unseen actions that their server will take."""
        lost, description = self._lost[share.on_server], self._peer.description
        if lost.any() and not self._peer.stale[share.on_server].any():
            active, masks = description.acting(self._unseen.read(share.on_server))
            drawn = description.rules.sample(active, masks, self._sampler)
            for own, legal in zip(actions, description.rules.read(drawn, len(lost)), strict=True):
                own[lost] = legal[lost]

    def frame(self, share: Share, phase: str, reset: ResetRequest | None) -> Frame:
        """The share's finished step or reset, with crashes in place of a failure."""
        envs = share.on_server
        answer = None
        try:
            answer = share.frame(phase)
        except EnvError as error:
            if share.ticket is not None:
                self._count_failure(envs, error)
        if answer is None or self._lost[envs].any():
            answer = self._stand_in(share, answer, reset)
        self._follow(envs, answer, reset)
        return answer

    def _count_failure(self, envs: slice, error: EnvError) -> None:
        self._streaks[envs] += 1
        if self._streaks[envs].max() >= self._max_restarts:
            self._streaks[envs] = 0
            error.args = (f"{error.args[0]} ({self._max_restarts} failures in a row)",)
            raise error
        warnings.warn(f"restarting: {str(error).splitlines()[0]}", RuntimeWarning, stacklevel=2)

    def _stand_in(self, share: Share, answer: Frame | None, reset: ResetRequest | None) -> Frame:
        envs = share.on_server
        if answer is None:
            self._lost[envs] = True
        lost, ended = self._lost[envs].copy(), self._ended[envs]
        asked = np.zeros_like(lost) if reset is None else reset.mask
        ends = lost & ~ended & ~asked
        begins = lost & self._restarted(ends, ended, reset)
        fresh, options = answer, None if reset is None else reset.options
        if answer is None:
            fresh = self._restart(share, options)
        elif reset is None and begins.any():
            fresh = self._reset(share, None, ResetRequest(begins, None))
        if fresh is not None:
            self._lost[envs] &= ~begins
            self._unseen.write(envs, {k: fresh[k] for k in ("active", "action_mask") if k in fresh})
        if not self._opened[envs].all():  # it has never shown a frame that could be repeated
            while fresh is None:
                if not self._peer.reconnect(self._peer.timeout):
                    raise self._peer.absence("reset", share.rows.start)
                fresh = self._restart(share, options)
            self._lost[envs], fresh["crashed"][:] = False, True
            return fresh

        last = self._last.read(envs)
        last["active"][:] = False
        shown, final = FrameStore(len(lost)), FrameStore(len(lost))
        shown.write(slice(None), answer or last)
        shown.write(lost, last, lost)
        shown.write(begins, fresh or self._opening.read(envs), begins)
        frame = shown.read()
        for key in OUTCOME_KEYS:
            frame[key][lost] = 0
        owed = self._took_part[envs] & ~self._flagged[envs]
        if "order" in last:
            owed = np.take_along_axis(owed, last["order"], 1)
        frame["truncated"] |= owed & ends[:, None]
        frame["timeout"] |= ends & owed.any(1)
        frame["done"] |= ends
        frame["crashed"] |= answer is None
        if answer is not None:
            final.write(~lost, answer["final"], ~lost)
        final.write(ends, {key: last[key] for key in self._final_keys}, ends)
        return {**frame, "final": final.read(read_only=True)}

    def _restart(self, share: Share, options: list | None) -> Frame | None:
        """New episodes for all of the share, if its server is there now."""
        if not self._peer.reconnect(0):
            return None
        self._restarts[share.on_server] += 1
        seeds = [restart_seed(self._seeds[env], int(self._restarts[env])) for env in share.envs]
        return self._reset(share, seeds, ResetRequest(np.ones(len(seeds), bool), options))

    def _reset(self, share: Share, seeds: Seeds | None, request: ResetRequest) -> Frame | None:
        share.post_reset(share.reset_payload(seeds, request), request.mask)
        share.wait()
        try:
            return share.frame("reset")
        except EnvError as error:
            self._count_failure(share.on_server, error)
            return None

    def _restarted(
        self, done: np.ndarray, ended: np.ndarray, reset: ResetRequest | None
    ) -> np.ndarray:
        """The envs that begin an episode, given those that end now and those that had ended."""
        restarted = done & (self._autoreset == "same_step")
        if reset is not None:
            return restarted | reset.mask
        return restarted | (ended & (self._autoreset == "next_step"))

    def _follow(self, envs: slice, frame: Frame, reset: ResetRequest | None) -> None:
        restarted = self._restarted(frame["done"], self._ended[envs], reset)
        self._ended[envs] = (self._ended[envs] | frame["done"]) & ~restarted
        flags, alive = frame["terminated"] | frame["truncated"], frame["alive"]
        if "order" in frame:  # AliveFirst: flags are in the rows of the frame before
            alive = by_slot(alive, frame["order"])
            if "order" in self._last.arrays:
                flags = by_slot(flags, self._last.arrays["order"][envs])
        kept = ~restarted[:, None]
        self._flagged[envs] = (self._flagged[envs] | flags) & kept
        self._took_part[envs] = (self._took_part[envs] & kept) | alive
        self._streaks[envs][frame["valid"]] = 0
        self._last.write(envs, frame)
        if reset is not None:
            self._final_keys = list(frame["final"])
            self._opening.write(np.flatnonzero(reset.mask) + envs.start, frame, reset.mask)
            self._opened[envs] |= reset.mask
