cdef class InfoWriter:
    cdef dict env_nodes, agent_nodes
    cdef list columns
    cdef readonly list loose
    cdef Py_ssize_t agents

    cdef int write(self, info, bint final, Py_ssize_t env, Py_ssize_t agent) except -1
    cdef int write_entries(
        self, dict nodes, dict info, tuple path, bint final, Py_ssize_t env, Py_ssize_t agent
    ) except -1
