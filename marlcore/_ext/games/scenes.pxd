# Starting an episode from a scene, for a game whose Python class is a DeclaredGame.

from libc.stdint cimport uintptr_t
from libc.string cimport memcpy


cdef struct SceneCopy:  # one array
    char* position
    const char* scene
    size_t nbytes  # of one env's row


cdef inline const SceneCopy* scene_copies(object game) except NULL:
    """Call this once, after `declare`. The game owns the result."""
    return <const SceneCopy*><uintptr_t>game._scene_copies.ctypes.data


cdef inline bint start_from_scene(const SceneCopy* copy, Py_ssize_t env) noexcept nogil:
    """If the env was given a scene, copy that into its arrays and return True."""
    cdef size_t byte
    cdef char given = 0
    for byte in range(copy.nbytes):  # the first entry is the flag
        given |= copy.scene[env * copy.nbytes + byte]
    copy += 1
    while given and copy.position:
        memcpy(copy.position + env * copy.nbytes, copy.scene + env * copy.nbytes, copy.nbytes)
        copy += 1
    return given != 0
