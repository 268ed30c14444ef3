"""The main loop of a worker process."""

from __future__ import annotations

import os
import signal
import traceback

from marlcore._ext.python_envs.signalling import die_with_parent
from marlcore.errors import EnvError
from marlcore.python_envs.host import Host, Reply
from marlcore.python_envs.workers import mailbox


def main(parent: int, shared_file: int, mail: int, wake_socket: int, keys: int) -> None:
    die_with_parent(parent)
    for descriptor in (shared_file, mail, wake_socket):
        os.set_inheritable(descriptor, False)
    channel = mailbox.open_channel(mail, keys, wake_socket)
    host = Host(shared_file, channel.progress, owns_process=True)
    orphaned = False
    try:
        while (request := channel.take()) is not None:
            key, start, stop, first, message_bytes = request
            try:
                message = mailbox.read(mail, key, message_bytes) if message_bytes else None
                reply = host.serve(message, start, stop, first)
                data = None if reply is None else mailbox.pack(reply)
            except Exception as error:
                reason = f"a value could not pass between the caller and its worker: {error!r}"
                failure = EnvError(reason, remote_traceback=traceback.format_exc())
                data = mailbox.pack(Reply(failures=[failure]))
            channel.finish(key, 0 if data is None else mailbox.write(mail, key, data))
        # A dying parent's socket closes a moment before getppid() changes.
        orphaned = not channel.dismissed
    finally:
        try:
            host.close()
        finally:
            if orphaned or os.getppid() != parent:  # nobody else can end what the envs started
                os.killpg(0, signal.SIGKILL)
