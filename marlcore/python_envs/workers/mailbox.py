"""The file that a parent and one worker share: the channel, then room for each key's message.

Unlike a pipe, it never blocks a writer, and a message cannot be left half read by Ctrl-C.
"""

from __future__ import annotations

import os
import pickle
from typing import Any

from marlcore._ext.python_envs.signalling import Channel, channel_bytes
from marlcore.layout.buffers import map_block, needing
from marlcore.python_envs.workers.shipping import by_name, by_value

#: The file is sparse, so only what is written takes memory.
MAX_MESSAGE_BYTES = 2**31 - 2**16


def open_channel(descriptor: int, keys: int, wake_socket: int) -> Channel:
    return Channel(map_block(descriptor, 0, channel_bytes(keys)), keys, wake_socket)


def _offset(key: int) -> int:
    return (key + 1) << 31


def pack(value: Any, has_script: bool) -> bytes:
    """`has_script` says that the receiver has the classes of the caller's script already."""
    return (by_name if has_script else by_value)(value, MAX_MESSAGE_BYTES)


def write(descriptor: int, key: int, data: bytes) -> int:
    written = 0
    with needing(len(data)):
        while written < len(data):
            written += os.pwrite(descriptor, memoryview(data)[written:], _offset(key) + written)
    return written


def read(descriptor: int, key: int, nbytes: int) -> Any:
    return pickle.loads(os.pread(descriptor, nbytes, _offset(key)))
