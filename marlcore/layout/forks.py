"""Keeps a forked child, such as a DataLoader's, apart from the memory that workers share.

The child's mappings become private, and the arrays that were on loan keep what they held.
"""

from __future__ import annotations

import ctypes
import os
from typing import Any
from weakref import WeakSet

#: Every shared mapping of this process, and the columns that lend arrays from them.
mappings: WeakSet[Any] = WeakSet()
lenders: WeakSet[Any] = WeakSet()
_lent: list[tuple[Any, int, bytes]] = []  # a lender, kept alive, an address, and the bytes there


def _copy_lent_arrays() -> None:
    """This runs in the parent, which may reuse a buffer before its child has run at all."""
    _lent[:] = [
        (lender, address, ctypes.string_at(address, nbytes))
        for lender in list(lenders)
        for address, nbytes in lender.lent_spans()
    ]


def _make_private() -> None:
    for mapping in list(mappings):
        mapping.make_private()
    for _, address, data in _lent:
        ctypes.memmove(address, data, len(data))
    for collection in (mappings, lenders, _lent):
        collection.clear()


os.register_at_fork(
    before=_copy_lent_arrays, after_in_parent=_lent.clear, after_in_child=_make_private
)
