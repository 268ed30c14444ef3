"""Has a game write one frame to places of the caller's choosing."""

from libc.stdint cimport int32_t, uint8_t
from libc.stdlib cimport free, malloc

from marlcore._ext.game cimport Frame, Game
from marlcore._ext.runner cimport Column, FullFrame, Place


def start_episode(Game game not None):
    game.reset(0)


def observe_into(
    Game game not None,
    uint8_t[::1] memory,
    const Py_ssize_t[:, :, ::1] obs_places,
    const Py_ssize_t[:, :, ::1] mask_places,
    const Py_ssize_t[::1] offsets,
    Py_ssize_t first_state,
    Py_ssize_t first_info,
    uint8_t[:, ::1] flags,
):
    """Env 0's first frame. Column i starts at `offsets[i]`; `flags` is alive and active."""
    cdef Py_ssize_t i
    cdef int32_t steps = 0
    cdef Column* columns = <Column*>malloc(offsets.shape[0] * sizeof(Column))
    if columns == NULL:
        raise MemoryError()
    for i in range(offsets.shape[0]):
        columns[i] = Column(<char*>&memory[offsets[i]], 0)
    cdef FullFrame frame = FullFrame(
        columns, <const Place*>&obs_places[0, 0, 0], <const Place*>&mask_places[0, 0, 0],
        obs_places.shape[1], first_state, first_info, flags.shape[1], &flags[0, 0], &flags[1, 0],
        &steps, False)
    try:
        game.observe(0, <const Frame*>&frame)
    finally:
        free(columns)
