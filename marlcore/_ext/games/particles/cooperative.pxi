# The games in which everyone is on one side: simple, spread, speaker_listener and reference.

from marlcore._ext.game cimport RUNNING, TERMINATED, reward_row, state_row

cdef enum:
    COLORS = 3  # landmarks of speaker_listener and reference: red, green and blue
    REFERENCE_WORDS = 10

cdef double SPREADER_RADIUS = 0.15
cdef double COVERED_WITHIN = 0.1


cdef class SimpleCore(ParticleCore):
    def _configure(self):
        self._set_sizes(1, 1)

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef World world = world_of(self, env)
        glide(world, step, env, 0, self.continuous)
        reward_row(step, env)[0] = -squared_distance(world.positions[0], world.landmarks[0])
        return RUNNING

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef World world = world_of(self, env)
        cdef Pen pen = Pen(NULL, <float*>state_row(frame, env, 0))
        begin(&pen, frame, env, 0)
        write_vector(&pen, world.velocities[0])
        write_offset(&pen, world.positions[0], world.landmarks[0])
        return 0


cdef inline int collisions_of(World world, int agent, int agents) noexcept nogil:
    """It overlaps itself too, which does not count."""
    return count_within(world.positions[agent], world.positions, agents, 2 * SPREADER_RADIUS) - 1


cdef inline void step_spread(
    World world, Py_ssize_t env, const Step* step, bint continuous, double local_ratio,
    double collision_cost, int agents
) noexcept nogil:
    cdef Vector* at = world.positions
    cdef Vector[CAPACITY] forces
    cdef float* reward = reward_row(step, env)
    cdef int i, j
    cdef double uncovered = 0

    for i in range(agents):
        forces[i] = push(step, env, i, continuous, THRUST)
    for i in range(agents):
        for j in range(i + 1, agents):
            touch(at[i], at[j], 2 * SPREADER_RADIUS, &forces[i], &forces[j])
        move(world, i, forces[i], INFINITY)

    for j in range(agents):
        uncovered += distance_to_nearest(world.landmarks[j], at, agents)
    for i in range(agents):
        reward[i] = (
            -uncovered * (1 - local_ratio) - collisions_of(world, i, agents) * collision_cost)


cdef bint all_covered(World world, int agents) noexcept nogil:
    cdef int i
    for i in range(agents):
        if distance_to_nearest(world.landmarks[i], world.positions, agents) >= COVERED_WITHIN:
            return False
    return True


cdef inline void observe_spread(
    World world, Py_ssize_t env, const Frame* frame, const Sight* sight, int agents
) noexcept nogil:
    cdef int[CAPACITY] seen
    cdef int i, _, others
    cdef Pen pen = Pen(NULL, <float*>state_row(frame, env, 0))
    for i in range(agents):
        begin(&pen, frame, env, i)
        write_vector(&pen, world.velocities[i])
        write_vector(&pen, world.positions[i])
        see_landmarks(&pen, sight, world, i, agents, seen)
        others = see_others(&pen, sight, world, i, agents, NULL, seen)
        for _ in range(others):
            write(&pen, 0, 0)  # the others' messages; nobody speaks


cdef void report_spread(World world, float* report, int agents) noexcept nogil:
    cdef double gap, uncovered = 0
    cdef int i, collisions, covered = 0
    for i in range(agents):
        gap = distance_to_nearest(world.landmarks[i], world.positions, agents)
        uncovered += gap
        covered += gap < COVERED_WITHIN
    for i in range(agents):
        collisions = collisions_of(world, i, agents)
        report[4 * i], report[4 * i + 1] = -uncovered - collisions, collisions
        report[4 * i + 2], report[4 * i + 3] = uncovered, covered


cdef class SpreadCore(ParticleCore):
    cdef double[::1] local_ratio

    def _configure(self, agents):
        self._set_sizes(agents, agents)
        self.local_ratio = self.episode_settings["local_ratio"]

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef World world = world_of(self, env)
        cdef double ratio = self.local_ratio[env]
        cdef double cost = 0 if self.stages and self.stages[env] == 0 else ratio
        if self.num_agents == 3:
            step_spread(world, env, step, self.continuous, ratio, cost, 3)
        else:
            step_spread(world, env, step, self.continuous, ratio, cost, self.num_agents)
        if self.ends_on_success and all_covered(world, self.num_agents):
            return TERMINATED
        return RUNNING

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef World world = world_of(self, env)
        cdef Sight room
        cdef const Sight* sight = sight_of(self, env, &room)
        if self.num_agents == 3 and sight == NULL:
            observe_spread(world, env, frame, NULL, 3)
        else:
            observe_spread(world, env, frame, sight, self.num_agents)
        if self.reports:
            report_spread(world, report_row(frame, env), self.num_agents)
        if self.ends_on_success and all_covered(world, self.num_agents):
            show_success(self, frame, env)
        return 0


cdef inline void pay_for_listening(World world, float* reward) noexcept nogil:
    reward[0] = reward[1] = -squared_distance(world.positions[1], world.landmarks[world.goals[0]])


cdef class SpeakerListenerCore(ParticleCore):
    """Slot 0 speaks, and slot 1 moves."""

    def _configure(self):
        self._set_sizes(2, COLORS, goals=1, messages=(1, COLORS))

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef World world = world_of(self, env)
        speak(world.messages, COLORS, action_row(step, env, 0, 0), self.continuous, False)
        glide(world, step, env, 1, self.continuous)
        pay_for_listening(world, reward_row(step, env))
        return RUNNING

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef World world = world_of(self, env)
        cdef int[COLORS] seen
        cdef Pen pen = Pen(NULL, <float*>state_row(frame, env, 0))
        begin(&pen, frame, env, 0)
        write_one_hot(&pen, world.goals[0], COLORS, 0.65, 0.15)
        begin(&pen, frame, env, 1)
        write_vector(&pen, world.velocities[1])
        see_landmarks(&pen, NULL, world, 1, COLORS, seen)
        write_values(&pen, world.messages, COLORS)
        if self.reports:
            pay_for_listening(world, report_row(frame, env))
        return 0


cdef class ReferenceCore(ParticleCore):
    """`goals[i]` is the landmark that agent i sees, and that the other must reach."""

    cdef double[::1] local_ratio

    def _configure(self):
        self._set_sizes(2, COLORS, goals=2, messages=(2, REFERENCE_WORDS))
        self.local_ratio = self.episode_settings["local_ratio"]

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef World world = world_of(self, env)
        cdef double local_ratio = self.local_ratio[env]
        cdef float* reward = reward_row(step, env)
        cdef double[2] gaps
        cdef int i
        for i in range(2):
            glide(world, step, env, i, self.continuous)
            speak(
                world.messages + i * REFERENCE_WORDS, REFERENCE_WORDS, action_row(step, env, i, 0),
                self.continuous, True)
        for i in range(2):
            gaps[i] = distance(world.positions[1 - i], world.landmarks[world.goals[i]])
        for i in range(2):
            reward[i] = -(gaps[0] + gaps[1]) / 2 * (1 - local_ratio) - gaps[i] * local_ratio
        return RUNNING

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef World world = world_of(self, env)
        cdef int[COLORS] seen
        cdef int i
        cdef Pen pen = Pen(NULL, <float*>state_row(frame, env, 0))
        for i in range(2):
            begin(&pen, frame, env, i)
            write_vector(&pen, world.velocities[i])
            see_landmarks(&pen, NULL, world, i, COLORS, seen)
            write_one_hot(&pen, world.goals[i], COLORS, 0.75, 0.25)
            write_values(&pen, world.messages + (1 - i) * REFERENCE_WORDS, REFERENCE_WORDS)
        return 0
