"""The parent's handle on one worker: starting it, learning how it ended, and ending it."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import FrameType
from weakref import WeakSet

from marlcore._ext.python_envs.python_game import PHASES
from marlcore._ext.python_envs.signalling import channel_bytes
from marlcore.layout.buffers import SharedFile
from marlcore.python_envs.host import BatchPlan
from marlcore.python_envs.workers import mailbox
from marlcore.python_envs.workers.main import main

# A fresh interpreter: nothing of the caller's script runs again, and no thread or lock is copied.
# Its imports leave little garbage, and looking for that would take a tenth of its start.
_BOOT = (
    "import gc; gc.disable(); import json, sys;"
    "sys.path[:], module, arguments = json.loads(sys.argv.pop());"
    "main = __import__(module, fromlist=['main']).main;"
    "gc.freeze(); gc.enable(); main(*arguments)"
)
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS",
     "VECLIB_MAXIMUM_THREADS"],
    "1",
)  # fmt: skip
_LONGEST_GAP_SECONDS = 0.2
#: A worker learns of its caller's death when the caller's end closes, so no fork may hold one.
_callers_sockets: WeakSet[socket.socket] = WeakSet()


def _close_callers_sockets() -> None:
    for one in list(_callers_sockets):
        one.close()


os.register_at_fork(after_in_child=_close_callers_sockets)


def _one_hash_seed() -> dict[str, str]:
    """With a seed of its own, each worker would walk a set of strings in another order."""
    return {} if os.environ.get("PYTHONHASHSEED", "").isdigit() else {"PYTHONHASHSEED": "0"}


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Puts Ctrl-C off until the end, so that no process is started or ended by halves."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    frames: list[FrameType | None] = []
    signal.signal(signal.SIGINT, lambda _, frame: frames.append(frame))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if frames:
            handler(signal.SIGINT, frames[0])


def spawn(
    module: str, arguments: Sequence[int], descriptors: Sequence[int]
) -> subprocess.Popen[bytes]:
    """Call that module's `main` in a fresh interpreter, which inherits those descriptors."""
    return subprocess.Popen(
        [sys.executable, "-c", _BOOT, json.dumps([list(map(str, sys.path)), module, arguments])],
        stdin=subprocess.DEVNULL,
        pass_fds=descriptors,
        env=os.environ | ONE_THREAD | _one_hash_seed(),
        # Ctrl-C then reaches the caller alone, and the group holds what envs start.
        start_new_session=True,
    )


def how_it_ended(code: int) -> str:
    if code < 0:
        return f"was killed by {signal.Signals(-code).name} (signal {-code})"
    return f"exited with code {code}"


class Fork:
    """A worker that is a copy of this process, with the calls of `Popen` that we use."""

    def __init__(self, run: Callable[[], None]) -> None:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        self.returncode: int | None = None
        self.pid = os.fork()
        if self.pid:
            return
        try:
            os.setsid()
            if util := sys.modules.get("multiprocessing.util"):
                util._run_after_forkers()  # gives a Manager's proxies connections of their own
            run()
            sys.stdout.flush()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)

    def poll(self, options: int = os.WNOHANG) -> int | None:
        if self.returncode is None:
            pid, status = os.waitpid(self.pid, options)
            self.returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self.returncode

    def wait(self) -> None:
        self.poll(0)


class Worker:
    """One process that hosts `envs`.

    Its channel has a slot, or key, for each env: a step of the rows that start at `envs[i]` uses
    key i. One more, `message_key`, is for requests that step nothing. With `inherited_plan` the
    worker is a fork, and otherwise a fresh interpreter.
    """

    def __init__(self, envs: range, shared_file: int, inherited_plan: BatchPlan | None) -> None:
        self.envs = envs
        self.message_key = len(envs)
        #: Once it is gone: why, and the env and phase that it was at.
        self.ending: tuple[str, int | None, str | None] | None = None
        self._last_look: tuple[object, float] = None, 0.0
        self._seconds_there = 0.0
        self.process: subprocess.Popen[bytes] | Fork
        keys = len(envs) + 1
        with contextlib.ExitStack() as resources:
            self.mail = SharedFile()
            resources.callback(self.mail.close)
            self.mail.reserve(channel_bytes(keys))
            self._wake_socket, their_socket = socket.socketpair()
            resources.enter_context(self._wake_socket)
            _callers_sockets.add(self._wake_socket)
            with their_socket:
                descriptor = self.mail.descriptor
                self.channel = mailbox.open_channel(descriptor, keys, self._wake_socket.fileno())
                self.channel.progress[0] = -1
                descriptors = shared_file, descriptor, their_socket.fileno()
                arguments = os.getpid(), *descriptors, keys
                if inherited_plan is not None:
                    self.process = Fork(partial(main, *arguments, inherited_plan))
                else:
                    self.process = spawn(main.__module__, arguments, descriptors)
            self._resources = resources.pop_all()

    def seconds_in_place(self) -> float:
        """How long it has been seen at its present env and phase. Call it again and again.

        A long gap between two calls counts for little, as the whole job may have been suspended.
        """
        place, now = (self.channel.finished_count(), self.position()), time.monotonic()
        (last_place, last_time), self._last_look = self._last_look, (place, now)
        gap = min(now - last_time, _LONGEST_GAP_SECONDS)
        self._seconds_there = self._seconds_there + gap if place == last_place else 0.0
        return self._seconds_there

    def position(self) -> tuple[int | None, str | None]:
        env, phase = self.channel.progress.tolist()
        return (None, None) if env < 0 else (env, PHASES[phase])

    @uninterrupted()
    def exit_code(self) -> int | None:
        """None while it runs. The system tells the code once, so Ctrl-C must not come between."""
        return self.process.poll()

    def is_gone(self) -> bool:
        if self.ending is None and (code := self.exit_code()) is not None:
            self.kill(f"its worker (pid {self.process.pid}) {how_it_ended(code)}")
        return self.ending is not None

    def hang_up(self) -> None:
        """Ask it to close its envs and exit."""
        if self.ending is None:
            self.channel.dismissed = True
            with contextlib.suppress(OSError):
                self._wake_socket.shutdown(socket.SHUT_RDWR)

    @uninterrupted()
    def kill(self, reason: str) -> None:
        """End it and whatever its envs started."""
        if self.ending is not None:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS: only zombies left
            os.killpg(self.process.pid, signal.SIGKILL)
        if isinstance(self.process, Fork) and self.process.poll() is None:
            os.kill(self.process.pid, signal.SIGKILL)  # it may not have its own group yet
        self.process.wait()
        self.ending = (reason, *self.position())
        self.channel.hang_up()
        self._resources.close()
