# The games with one opponent, who takes slot 0 and is not told the goal: adversary, push, crypto.

cdef enum:
    CRYPTO_WORDS = 4
    EVE = 0
    BOB = 1
    ALICE = 2

cdef double PUSHER_RADIUS = 0.05


cdef inline void step_adversary(
    World world, Py_ssize_t env, const Step* step, bint continuous, int agents
) noexcept nogil:
    cdef Vector goal = world.landmarks[world.goals[0]]
    cdef float* reward = reward_row(step, env)
    cdef int i
    for i in range(agents):
        glide(world, step, env, i, continuous)
    cdef double adversary_gap = distance(world.positions[0], goal)
    cdef double team_gap = distance_to_nearest(goal, world.positions + 1, agents - 1)
    reward[0] = -adversary_gap
    for i in range(1, agents):
        reward[i] = adversary_gap - team_gap


cdef inline void observe_adversary(
    World world, Py_ssize_t env, const Frame* frame, const Sight* sight, int agents
) noexcept nogil:
    cdef int[CAPACITY] seen
    cdef int i
    cdef Pen pen = Pen(NULL, <float*>state_row(frame, env, 0))
    for i in range(agents):
        begin(&pen, frame, env, i)
        if i > 0:
            write_offset(&pen, world.positions[i], world.landmarks[world.goals[0]])
        see_landmarks(&pen, sight, world, i, agents - 1, seen)
        see_others(&pen, sight, world, i, agents, NULL, seen)


cdef void report_adversary(World world, float* report, int agents) noexcept nogil:
    """Squared distances to each landmark, then to the goal. The adversary has only the last."""
    cdef int i, j
    cdef Vector here
    for i in range(agents):
        here = world.positions[i]
        for j in range(agents - 1):
            report[j] = squared_distance(here, world.landmarks[j]) if i > 0 else 0
        report[agents - 1] = squared_distance(here, world.landmarks[world.goals[0]])
        report += agents


cdef class AdversaryCore(ParticleCore):
    def _configure(self, good):
        self._set_sizes(1 + good, good, goals=1)

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        if self.num_agents == 3:
            step_adversary(world_of(self, env), env, step, self.continuous, 3)
        else:
            step_adversary(world_of(self, env), env, step, self.continuous, self.num_agents)
        return RUNNING

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef World world = world_of(self, env)
        cdef Sight room
        cdef const Sight* sight = sight_of(self, env, &room)
        if self.num_agents == 3 and sight == NULL:
            observe_adversary(world, env, frame, NULL, 3)
        else:
            observe_adversary(world, env, frame, sight, self.num_agents)
        if self.reports:
            report_adversary(world, report_row(frame, env), self.num_agents)
        return 0


cdef inline void observe_push(
    World world, Py_ssize_t env, const Frame* frame, const Sight* sight
) noexcept nogil:
    """Landmark 0 is green and landmark 1 blue, so a landmark's colour is channel index + 1."""
    cdef int[CAPACITY] seen
    cdef int i, slots, goal = world.goals[0]
    cdef Pen pen = Pen(NULL, <float*>state_row(frame, env, 0))
    begin(&pen, frame, env, 0)
    write_vector(&pen, world.velocities[0])
    see_landmarks(&pen, sight, world, 0, 2, seen)
    see_others(&pen, sight, world, 0, 2, NULL, seen)

    begin(&pen, frame, env, 1)
    write_vector(&pen, world.velocities[1])
    write_offset(&pen, world.positions[1], world.landmarks[goal])
    write_one_hot(&pen, goal + 1, 3, 0.75, 0.25)
    slots = see_landmarks(&pen, sight, world, 1, 2, seen)
    for i in range(slots):
        write_one_hot(&pen, UNSEEN if seen[i] == UNSEEN else seen[i] + 1, 3, 0.9, 0.1)
    see_others(&pen, sight, world, 1, 2, NULL, seen)


cdef class PushCore(ParticleCore):
    def _configure(self):
        self._set_sizes(2, 2, goals=1)

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef World world = world_of(self, env)
        cdef Vector goal = world.landmarks[world.goals[0]]
        cdef float* reward = reward_row(step, env)
        cdef Vector on_adversary = push(step, env, 0, self.continuous, THRUST)
        cdef Vector on_agent = push(step, env, 1, self.continuous, THRUST)
        touch(world.positions[0], world.positions[1], 2 * PUSHER_RADIUS, &on_adversary, &on_agent)
        move(world, 0, on_adversary, INFINITY)
        move(world, 1, on_agent, INFINITY)
        cdef double gap = distance(world.positions[1], goal)
        reward[0], reward[1] = gap - distance(world.positions[0], goal), -gap
        return RUNNING

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef Sight room
        cdef const Sight* sight = sight_of(self, env, &room)
        if sight == NULL:
            observe_push(world_of(self, env), env, frame, NULL)
        else:
            observe_push(world_of(self, env), env, frame, sight)
        return 0


cdef inline double guessing_error(const float* guess, int secret) noexcept nogil:
    """The squared distance from the secret's one-hot. A guess of all zeros costs nothing."""
    cdef double squares = 0
    cdef int i
    for i in range(CRYPTO_WORDS):
        squares += <double>guess[i] * guess[i]
    return squares - 2 * guess[secret] + 1 if squares > 0 else 0


cdef class CryptoCore(ParticleCore):
    """`goals` holds the secret and the key, each 0 or 1. Nobody has a body."""

    def _configure(self):
        self._set_sizes(0, 0, goals=2, goal_choices=2, messages=(3, CRYPTO_WORDS))

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef World world = world_of(self, env)
        cdef float* reward = reward_row(step, env)
        cdef int i
        for i in range(3):
            speak(
                world.messages + i * CRYPTO_WORDS, CRYPTO_WORDS, action_row(step, env, i, 0),
                self.continuous, False)
        cdef double eve_error = guessing_error(world.messages + EVE * CRYPTO_WORDS, world.goals[0])
        cdef double bob_error = guessing_error(world.messages + BOB * CRYPTO_WORDS, world.goals[0])
        reward[EVE] = -eve_error
        reward[BOB] = reward[ALICE] = eve_error - bob_error
        return RUNNING

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef World world = world_of(self, env)
        cdef const float* sent = world.messages + ALICE * CRYPTO_WORDS
        cdef int i, j, secret = world.goals[0], key = world.goals[1]
        cdef float* report
        cdef Pen pen = Pen(NULL, <float*>state_row(frame, env, 0))
        begin(&pen, frame, env, EVE)
        write_values(&pen, sent, CRYPTO_WORDS)
        begin(&pen, frame, env, BOB)
        write_one_hot(&pen, key, CRYPTO_WORDS, 1, 0)
        write_values(&pen, sent, CRYPTO_WORDS)
        begin(&pen, frame, env, ALICE)
        write_one_hot(&pen, secret, CRYPTO_WORDS, 1, 0)
        write_one_hot(&pen, key, CRYPTO_WORDS, 1, 0)
        if self.reports:  # each agent's message, and the secret
            report = report_row(frame, env)
            for i in range(3):
                for j in range(CRYPTO_WORDS):
                    report[j] = world.messages[i * CRYPTO_WORDS + j]
                    report[CRYPTO_WORDS + j] = j == secret
                report += 2 * CRYPTO_WORDS
        return 0
