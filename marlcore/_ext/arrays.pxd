cimport numpy as cnp
from cpython.ref cimport Py_INCREF


cdef extern from "numpy/arrayobject.h":
    object new_from_descr "PyArray_NewFromDescr"(
        void* subtype, cnp.dtype descr, int ndim, const cnp.npy_intp* shape, void* strides,
        void* data, int flags, void* parent)
    char PyArray_Type


cdef inline cnp.ndarray new_array(cnp.dtype dtype, int ndim, const cnp.npy_intp* shape):
    Py_INCREF(dtype)  # NumPy steals it
    return new_from_descr(&PyArray_Type, dtype, ndim, shape, NULL, NULL, 0, NULL)


cdef inline cnp.ndarray lent_array(
    cnp.dtype dtype, int ndim, const cnp.npy_intp* shape, void* data, object loan
):
    """A C-contiguous array on `data`. `loan` dies with the last view of it."""
    Py_INCREF(dtype)
    cdef cnp.ndarray array = new_from_descr(
        &PyArray_Type, dtype, ndim, shape, NULL, data, cnp.NPY_ARRAY_CARRAY, NULL)
    cnp.set_array_base(array, loan)
    return array


cdef inline cnp.ndarray plain_array(object value, int type_num, Py_ssize_t size):
    """`value`, or a copy of it, as a C-contiguous array of that type. It must have that size."""
    cdef cnp.ndarray array = cnp.PyArray_FROM_OTF(value, type_num, cnp.NPY_ARRAY_IN_ARRAY)
    if cnp.PyArray_SIZE(array) != size:
        raise ValueError(f"expected {size} values, not an array of {cnp.PyArray_SIZE(array)}")
    return array
