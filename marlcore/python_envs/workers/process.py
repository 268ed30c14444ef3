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
from collections.abc import Iterator
from types import FrameType

from marlcore._ext.python_envs.python_game import PHASES
from marlcore._ext.python_envs.signalling import channel_bytes
from marlcore.layout.buffers import SharedFile
from marlcore.python_envs.workers import mailbox

# A fresh interpreter: nothing of the caller's script runs again, and no thread or lock is copied.
_BOOT = (
    "import json, sys; sys.path[:], arguments = json.loads(sys.argv.pop());"
    "from marlcore.python_envs.workers.main import main; main(*arguments)"
)
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS",
     "VECLIB_MAXIMUM_THREADS"],
    "1",
)  # fmt: skip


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


class Worker:
    """Hosts `envs`. Key i is for the call whose rows start at `envs[i]`; the last, for messages."""

    def __init__(self, envs: range, shared_file: int) -> None:
        self.envs = envs
        self.message_key = len(envs)
        #: Once it is gone: why, and the env and phase that it was at.
        self.ending: tuple[str, int | None, str | None] | None = None
        keys = len(envs) + 1
        with contextlib.ExitStack() as resources:
            self.mail = SharedFile()
            resources.callback(self.mail.close)
            self.mail.reserve(channel_bytes(keys))
            self._wake_socket, their_socket = socket.socketpair()
            resources.enter_context(self._wake_socket)
            with their_socket:
                self.channel = mailbox.open_channel(
                    self.mail.descriptor, keys, self._wake_socket.fileno()
                )
                self.channel.progress[0] = -1
                descriptors = shared_file, self.mail.descriptor, their_socket.fileno()
                arguments = [[str(path) for path in sys.path], [os.getpid(), *descriptors, keys]]
                self.process = subprocess.Popen(
                    [sys.executable, "-c", _BOOT, json.dumps(arguments)],
                    stdin=subprocess.DEVNULL,
                    pass_fds=descriptors,
                    env=os.environ | ONE_THREAD,
                    # Ctrl-C then reaches the caller alone, and the group holds what envs start.
                    start_new_session=True,
                )
            self._resources = resources.pop_all()

    def position(self) -> tuple[int | None, str | None]:
        env, phase = self.channel.progress.tolist()
        return (None, None) if env < 0 else (env, PHASES[phase])

    def is_gone(self) -> bool:
        if self.ending is None and (code := self.process.poll()) is not None:
            how = f"exited with code {code}"
            if code < 0:
                how = f"was killed by {signal.Signals(-code).name} (signal {-code})"
            self.kill(f"its worker (pid {self.process.pid}) {how}")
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
        self.process.wait()
        self.ending = (reason, *self.position())
        self.channel.hang_up()
        self._resources.close()
