# What an agent sees, and how that is written.

from libc.stdint cimport uint8_t

from marlcore._ext.game cimport Frame, obs_row

cdef enum:
    UNSEEN = -1  # in a slot of an observation: nothing is there, or it is out of sight


cdef struct Sight:  # limits on what is seen; a NULL pointer to one stands for no limits
    int agents, landmarks  # how many of the nearest, or 0 for all
    double radius  # or infinity
    bint compact  # what is limited is listed nearest first, rather than in slot order


cdef struct Pen:  # an observation is also a stretch of the state, so both are written at once
    float* obs
    float* state


cdef inline void begin(Pen* pen, const Frame* frame, Py_ssize_t env, int agent) noexcept nogil:
    pen.obs = <float*>obs_row(frame, env, agent, 0)


cdef inline void write(Pen* pen, double x, double y) noexcept nogil:
    cdef float first = <float>x, second = <float>y
    pen.obs[0], pen.obs[1] = first, second
    pen.state[0], pen.state[1] = first, second
    pen.obs += 2
    pen.state += 2


cdef inline void write_vector(Pen* pen, Vector vector) noexcept nogil:
    write(pen, vector.x, vector.y)


cdef inline void write_offset(Pen* pen, Vector here, Vector there) noexcept nogil:
    write(pen, there.x - here.x, there.y - here.y)


cdef inline void write_values(Pen* pen, const float* values, int count) noexcept nogil:
    memcpy(pen.obs, values, count * sizeof(float))
    memcpy(pen.state, values, count * sizeof(float))
    pen.obs += count
    pen.state += count


cdef inline void write_one_hot(
    Pen* pen, int index, int count, float hot, float cold
) noexcept nogil:
    """mpe2's colours are of this form too. `UNSEEN` gives zeros."""
    cdef int i
    cdef float rest = 0 if index == UNSEEN else cold
    for i in range(count):
        pen.obs[i] = pen.state[i] = rest
    if index != UNSEEN:
        pen.obs[index] = pen.state[index] = hot
    pen.obs += count
    pen.state += count


cdef inline bint nearest_first(const Sight* sight, int limit) noexcept nogil:
    return sight.compact and (limit > 0 or sight.radius < INFINITY)


cdef int look(
    const Sight* sight, int limit, Vector here, const Vector* points, int count,
    int own, const uint8_t* hidden, int* seen,
) noexcept nogil:
    """Fill each slot of `seen` with a point's index or `UNSEEN`, and return how many there are.

    The point `own` has no slot. One that is `hidden` does not count towards the limit.
    """
    cdef double[CAPACITY + 1] gaps
    cdef int[CAPACITY + 1] chosen
    cdef int i, at, found = 0, room = limit or count, slots = count - (own != UNSEEN)
    cdef bint ordered = nearest_first(sight, limit)
    cdef double gap
    for i in range(count):
        gap = distance(points[i], here)
        if i == own or not gap <= sight.radius or (hidden != NULL and hidden[i]):
            continue
        at = found
        while (ordered or limit) and at > 0 and gaps[at - 1] > gap:
            gaps[at], chosen[at] = gaps[at - 1], chosen[at - 1]
            at -= 1
        gaps[at], chosen[at] = gap, i
        found = min(found + 1, room)
    if ordered and limit:
        slots = limit
    for i in range(slots):
        seen[i] = UNSEEN
    for i in range(found):
        seen[i if ordered else chosen[i] - (0 <= own < chosen[i])] = chosen[i]
    return slots


cdef inline void write_seen(
    Pen* pen, Vector here, const Vector* points, const int* seen, int slots
) noexcept nogil:
    cdef int i
    for i in range(slots):
        write_offset(pen, here, here if seen[i] == UNSEEN else points[seen[i]])


cdef inline int see_landmarks(
    Pen* pen, const Sight* sight, World world, int agent, int landmarks, int* seen
) noexcept nogil:
    """Write where the landmarks are from this agent; fill `seen` and return as `look` does."""
    cdef Vector here = world.positions[agent]
    cdef int i, slots = landmarks
    if sight == NULL:
        for i in range(landmarks):
            seen[i] = i
            write_offset(pen, here, world.landmarks[i])
    else:
        slots = look(sight, sight.landmarks, here, world.landmarks, landmarks, UNSEEN, NULL, seen)
        write_seen(pen, here, world.landmarks, seen, slots)
    return slots


cdef inline int see_others(
    Pen* pen, const Sight* sight, World world, int agent, int agents, const uint8_t* hidden,
    int* seen,
) noexcept nogil:
    """Likewise for the other agents. `hidden` is 0 or 1 `[agent]`, or NULL if nobody is.

    If it and `sight` are both NULL, everyone is in their slot, and `seen` is left as it is.
    """
    cdef Vector here = world.positions[agent]
    cdef int i, other, slots = agents - 1
    cdef int unseen  # all ones or all zeros: who is hidden cannot be predicted, so do not branch
    if sight == NULL and hidden == NULL:
        for other in range(agents):
            if other != agent:
                write_offset(pen, here, world.positions[other])
    elif sight == NULL:
        for i in range(slots):
            other = i + (i >= agent)
            unseen = -<int>hidden[other]
            seen[i] = other | unseen
            write_offset(pen, here, world.positions[other + ((agent - other) & unseen)])
    else:
        slots = look(sight, sight.agents, here, world.positions, agents, agent, hidden, seen)
        write_seen(pen, here, world.positions, seen, slots)
    return slots
