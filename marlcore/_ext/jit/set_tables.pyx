"""Reads and writes the hash table of a Python set, which decides the order of its items.

That order depends on the set's history, so a copy that is to go on alike needs the same table.
"""

from cpython.mem cimport PyMem_Calloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF


cdef extern from "Python.h":
    ctypedef struct setentry:
        PyObject* key
        Py_hash_t hash

    ctypedef struct PySetObject:
        Py_ssize_t fill, used, mask, finger
        setentry* table

    bint PyAnySet_CheckExact(object)


def read(items):
    """Return the table's size, each item's place, the removed items', and where `pop` goes on."""
    if not PyAnySet_CheckExact(items):
        raise TypeError(f"a set is needed, not {type(items).__name__}")
    cdef PySetObject* inner = <PySetObject*>items
    cdef Py_ssize_t at
    places, gone = [], []
    for at in range(inner.mask + 1):
        if inner.table[at].key != NULL:
            (gone if inner.table[at].hash == -1 else places).append(at)
    return inner.mask + 1, places, gone, inner.finger


def write(set empty not None, list items, Py_ssize_t size, list places, list gone, finger):
    """Give a new set such a table. The caller has checked that it is sound for those items."""
    cdef PySetObject* inner = <PySetObject*>empty
    cdef Py_ssize_t at
    taken = {*places, *gone}
    if inner.fill or inner.mask != 7 or size < 8 or size & (size - 1) or len(taken) >= size:
        raise ValueError("this is no table for a new set")
    if len(taken) != len(items) + len(gone) or not all([0 <= at < size for at in taken]):
        raise ValueError("these are no places in the set's table")
    entries = list(zip(places, items, map(hash, items), strict=True))
    inner.finger = finger
    if size > 8:
        table = <setentry*>PyMem_Calloc(size, sizeof(setentry))
        if table == NULL:
            raise MemoryError()
        inner.table, inner.mask = table, size - 1
    for at, item, code in entries:
        Py_INCREF(item)
        inner.table[at].key, inner.table[at].hash = <PyObject*>item, code
    cdef set emptied = {0}
    emptied.remove(0)  # leaves Python's mark of a removed item
    for at in gone:
        inner.table[at] = (<PySetObject*>emptied).table[0]
    inner.fill, inner.used = len(taken), len(items)
