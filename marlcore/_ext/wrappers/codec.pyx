"""The wire's work on each array of a message. A format is `(dtype, shape)`."""

import numpy as np

cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.ref cimport Py_INCREF
from libc.string cimport memcpy, memset

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        type kind, cnp.dtype dtype, int ndim, cnp.npy_intp* shape, cnp.npy_intp* strides,
        void* data, int flags, void* parent)


cdef enum:
    MAX_AXES = 64

cdef object BYTE = np.dtype(np.uint8)
cdef type NDARRAY = np.ndarray


cdef inline Py_ssize_t padded(Py_ssize_t nbytes) noexcept:
    return nbytes + 7 & -8


cpdef int flatten(tree, list keys, list arrays) except -1:
    """Append the leaves to `arrays`, and to `keys` enough to tell this tree's form from another."""
    cdef bint is_dict = isinstance(tree, dict)
    keys.append(tuple(tree) if is_dict else len(tree))
    for value in tree.values() if is_dict else tree:
        if cnp.PyArray_CheckExact(value):
            arrays.append(value)
        elif isinstance(value, (dict, tuple)):
            keys.append(len(arrays))
            flatten(value, keys, arrays)
        else:
            arrays.append(np.asarray(value))
    return 0


cpdef object build(plan, list arrays):
    """The tree that `plan` describes, whose leaves are indices into `arrays`."""
    cdef dict tree
    if type(plan) is int:
        return arrays[<Py_ssize_t>plan]
    if type(plan) is tuple:
        return tuple([build(child, arrays) for child in <tuple>plan])
    tree = plan.copy()  # faster than growing a dict
    for key, child in (<dict>plan).items():
        tree[key] = build(child, arrays)
    return tree


def have_formats(list arrays not None, list formats not None):
    """Whether each array has its format."""
    cdef cnp.ndarray array
    cdef tuple shape
    cdef Py_ssize_t at, axis
    if len(arrays) != len(formats):
        return False
    for at in range(len(arrays)):
        array = <cnp.ndarray?>arrays[at]
        dtype, shape = formats[at]
        if len(shape) != array.ndim or not (array.descr is dtype or array.descr == dtype):
            return False
        for axis in range(array.ndim):
            if array.shape[axis] != <Py_ssize_t>shape[axis]:
                return False
    return True


def joined(bytes head not None, list arrays not None):
    """`head`, then the bytes of each array of numbers in C order, padded to a multiple of 8."""
    cdef cnp.ndarray array
    cdef Py_ssize_t nbytes, total = len(head)
    for given in arrays:
        total += padded(cnp.PyArray_NBYTES(<cnp.ndarray?>given))
    cdef bytes data = PyBytes_FromStringAndSize(NULL, total)
    cdef char* target = PyBytes_AS_STRING(data)
    memcpy(target, PyBytes_AS_STRING(head), len(head))
    target += len(head)
    for given in arrays:
        array = cnp.PyArray_GETCONTIGUOUS(given)
        nbytes = cnp.PyArray_NBYTES(array)
        memcpy(target, array.data, nbytes)
        memset(target + nbytes, 0, padded(nbytes) - nbytes)
        target += padded(nbytes)
    return data


def views(buffer, list formats not None):
    """The inverse of `joined`, without a head: arrays that lie in a writable, aligned buffer."""
    cdef cnp.ndarray array, base = np.frombuffer(buffer, BYTE)
    cdef cnp.npy_intp[MAX_AXES] dims
    cdef cnp.dtype dtype
    cdef tuple shape
    cdef Py_ssize_t axis, offset = 0
    cdef list arrays = []
    if not cnp.PyArray_ISWRITEABLE(base):
        raise ValueError("the buffer is read-only")
    for dtype, shape in formats:
        if len(shape) > MAX_AXES or dtype is None or cnp.PyDataType_ISOBJECT(dtype):
            raise ValueError(f"an array of {dtype} and {len(shape)} axes cannot lie in a buffer")
        for axis in range(len(shape)):
            dims[axis] = shape[axis]
        Py_INCREF(dtype)  # NumPy takes this reference
        array = PyArray_NewFromDescr(
            NDARRAY, dtype, len(shape), dims, NULL, base.data + offset, cnp.NPY_ARRAY_WRITEABLE,
            NULL)
        if cnp.PyArray_NBYTES(array) > base.shape[0] - offset:
            raise ValueError(f"the arrays need more than the buffer's {base.shape[0]} bytes")
        cnp.set_array_base(array, base)
        offset += padded(cnp.PyArray_NBYTES(array))
        arrays.append(array)
    return arrays
