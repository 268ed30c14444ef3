"""The main loop of a worker process."""

from __future__ import annotations

import os
import signal
import traceback
from functools import partial

from marlcore._ext.python_envs.signalling import die_with_parent
from marlcore.errors import EnvError
from marlcore.layout.buffers import map_block
from marlcore.python_envs.host import BatchPlan, Host, Reply
from marlcore.python_envs.workers import mailbox

#: What schedulers send to every process of a job, as a notice to save and stop.
_NOTICES = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def main(
    parent: int,
    shared_file: int,
    mail: int,
    wake_socket: int,
    keys: int,
    plan: BatchPlan | None = None,
) -> None:
    """Serve requests until the caller hangs up. A forked worker has inherited the `plan`."""
    die_with_parent(parent)
    leave_signals_to_the_caller()
    for descriptor in (shared_file, mail, wake_socket):
        os.set_inheritable(descriptor, False)
    channel = mailbox.open_channel(mail, keys, wake_socket)
    host = Host(partial(map_block, shared_file), channel.progress, owns_process=True)
    if plan is not None:
        host.load(plan)
    orphaned = False
    try:
        while (request := channel.take()) is not None:
            key, start, stop, first, message_bytes = request
            try:
                message = mailbox.read(mail, key, message_bytes) if message_bytes else None
                reply = host.serve(message, start, stop, first)
                data = None if reply is None else mailbox.pack(reply, has_script=True)
            except Exception as error:
                reason = f"a value could not pass between the caller and its worker: {error!r}"
                failure = EnvError(reason, remote_traceback=traceback.format_exc())
                data = mailbox.pack(Reply(failures=[failure]), has_script=True)
            channel.finish(key, 0 if data is None else mailbox.write(mail, key, data))
        # A dying parent's socket closes a moment before getppid() changes.
        orphaned = not channel.dismissed
    finally:
        try:
            host.close()
        finally:
            if orphaned or os.getppid() != parent:  # nobody else can end what the envs started
                os.killpg(0, signal.SIGKILL)


def leave_signals_to_the_caller() -> None:
    """The trainer may want to finish its rollout and save. If it dies instead, so does this worker.

    A handler is used rather than SIG_IGN, which the programs that an env starts would inherit.
    """

    def restore_defaults() -> None:
        for number in _NOTICES:
            if signal.getsignal(number) is _ignore:
                signal.signal(number, signal.SIG_DFL)

    for number in _NOTICES:
        signal.signal(number, _ignore)
        signal.siginterrupt(number, False)
    os.register_at_fork(after_in_child=restore_defaults)


def _ignore(number: int, frame: object) -> None:
    pass
