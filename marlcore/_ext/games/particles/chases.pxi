# The games of hunters, who take the first slots, and prey: tag and world_comm.

cdef enum:
    LEADER_WORDS = 4
    FOREST_BITS = 64  # the forests that an agent is in are the bits of one integer


cdef struct Body:
    double radius, thrust, top_speed


cdef struct Cast:  # how many there are of each; landmarks are obstacles, then food, then forests
    int agents, hunters, obstacles, food, forests


cdef Body HUNTER = Body(radius=0.075, thrust=3, top_speed=1)
cdef Body PREY = Body(radius=0.05, thrust=4, top_speed=1.3)
cdef Body FORAGER = Body(radius=0.045, thrust=4, top_speed=1.3)  # the prey of world_comm
cdef double[3] PACES = [0.5, 0.75, 1]  # of tag's prey, by the curriculum's stage
cdef double OBSTACLE_RADIUS = 0.2, FOOD_RADIUS = 0.03, FOREST_RADIUS = 0.3
# Of an obstacle, of food, of a forest, and of an empty slot.
cdef float[3] GREY = [0.25, 0.25, 0.25], BLUE = [0.15, 0.15, 0.65]
cdef float[3] GREEN = [0.6, 0.9, 0.6], BLACK = [0, 0, 0]


cdef inline double straying_cost(double coordinate) noexcept nogil:
    cdef double out = fabs(coordinate)
    if out < 1:
        return max(out - 0.9, 0) * 10
    return min(exp(2 * min(out, 3) - 2), 10)


cdef inline void chase(
    World world, Py_ssize_t env, const Step* step, bint continuous, Cast cast, Body* prey
) noexcept nogil:
    """Move everyone, against each other and the obstacles."""
    cdef Vector* at = world.positions
    cdef Vector[CAPACITY] forces
    cdef Vector on_obstacle = Vector(0, 0)  # which does not move
    cdef int i, j
    cdef Body* body
    cdef double reach

    for i in range(cast.agents):
        body = &HUNTER if i < cast.hunters else prey
        forces[i] = push(step, env, i, continuous, body.thrust)
    for i in range(cast.agents):
        body = &HUNTER if i < cast.hunters else prey
        for j in range(i + 1, cast.agents):
            reach = body.radius + (HUNTER.radius if j < cast.hunters else prey.radius)
            touch(at[i], at[j], reach, &forces[i], &forces[j])
        for j in range(cast.obstacles):
            reach = body.radius + OBSTACLE_RADIUS
            touch(at[i], world.landmarks[j], reach, &forces[i], &on_obstacle)
        move(world, i, forces[i], body.top_speed)


cdef inline void write_prey_velocities(
    Pen* pen, const Sight* sight, World world, int agent, int hunters, const int* seen, int slots
) noexcept nogil:
    """Where the others are listed nearest first, a hunter's slot gets zeros. Otherwise none."""
    cdef int i, first = hunters - (agent < hunters)
    cdef Vector[2] shown  # indexed rather than chosen by a branch, which could not be predicted
    shown[0] = Vector(0, 0)
    if sight != NULL and nearest_first(sight, sight.agents):
        first = 0
    for i in range(first, slots):
        shown[1] = world.velocities[max(seen[i], 0)]
        write_vector(pen, shown[seen[i] >= hunters])


cdef class ChaseCore(ParticleCore):
    cdef Cast cast
    cdef bint default_sizes

    def _configure(self, hunters, prey, obstacles, food=0, forests=0):
        if forests > FOREST_BITS:
            raise ValueError(f"the game holds at most {FOREST_BITS} forests, not {forests}")
        self.cast = Cast(hunters + prey, hunters, obstacles, food, forests)
        self.default_sizes = (hunters, prey, obstacles, food, forests) == self._default_sizes
        landmarks = obstacles + food + forests
        self._set_sizes(hunters + prey, landmarks, landmark_extent=0.9, messages=self._messages)


cdef void report_catches(World world, float* report, Cast cast, Body* prey) noexcept nogil:
    cdef int i
    for i in range(cast.agents):
        report[i] = 0 if i >= cast.hunters else count_within(
            world.positions[i], world.positions + cast.hunters, cast.agents - cast.hunters,
            HUNTER.radius + prey.radius)


cdef bint all_caught(World world, Cast cast) noexcept nogil:
    cdef Vector* at = world.positions
    cdef int i
    for i in range(cast.hunters, cast.agents):
        if not count_within(at[i], at, cast.hunters, HUNTER.radius + PREY.radius):
            return False
    return True


cdef inline void step_tag(
    World world, Py_ssize_t env, const Step* step, bint continuous, Cast cast, Body* prey
) noexcept nogil:
    cdef Vector* at = world.positions
    cdef float* reward = reward_row(step, env)
    cdef int i, caught, catches = 0
    chase(world, env, step, continuous, cast, prey)
    for i in range(cast.hunters, cast.agents):
        caught = count_within(at[i], at, cast.hunters, HUNTER.radius + PREY.radius)
        reward[i] = -10 * caught - straying_cost(at[i].x) - straying_cost(at[i].y)
        catches += caught
    for i in range(cast.hunters):
        reward[i] = 10 * catches


cdef inline void observe_tag(
    World world, Py_ssize_t env, const Frame* frame, const Sight* sight, Cast cast
) noexcept nogil:
    cdef int[CAPACITY] seen
    cdef int i, j, others
    cdef Pen pen = Pen(NULL, <float*>state_row(frame, env, 0))
    for i in range(cast.agents):
        begin(&pen, frame, env, i)
        write_vector(&pen, world.velocities[i])
        write_vector(&pen, world.positions[i])
        see_landmarks(&pen, sight, world, i, cast.obstacles, seen)
        others = see_others(&pen, sight, world, i, cast.agents, NULL, seen)
        if sight != NULL:
            write_prey_velocities(&pen, sight, world, i, cast.hunters, seen, others)
            continue
        for j in range(cast.hunters, cast.agents):
            if j != i:
                write_vector(&pen, world.velocities[j])


cdef class TagCore(ChaseCore):
    cdef double[::1] paces  # [env], with a curriculum

    _default_sizes = (3, 1, 2, 0, 0)
    _messages = (0, 0)

    def _set_curriculum(self, ends_on_success):
        super()._set_curriculum(ends_on_success)
        self.paces = self.memory.get("prey_pace")

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        if self.stages:
            self.paces[env] = PACES[self.stages[env]]
        return ChaseCore.reset(self, env)

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef World world = world_of(self, env)
        cdef Body prey = PREY
        if self.stages:
            prey.thrust *= self.paces[env]
            prey.top_speed *= self.paces[env]
        if self.default_sizes:
            step_tag(world, env, step, self.continuous, Cast(4, 3, 2, 0, 0), &prey)
        else:
            step_tag(world, env, step, self.continuous, self.cast, &prey)
        return TERMINATED if self.ends_on_success and all_caught(world, self.cast) else RUNNING

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef World world = world_of(self, env)
        cdef Sight room
        cdef const Sight* sight = sight_of(self, env, &room)
        if self.default_sizes and sight == NULL:
            observe_tag(world, env, frame, NULL, Cast(4, 3, 2, 0, 0))
        else:
            observe_tag(world, env, frame, sight, self.cast)
        if self.reports:
            report_catches(world, report_row(frame, env), self.cast, &PREY)
        if self.ends_on_success and all_caught(world, self.cast):
            show_success(self, frame, env)
        return 0


cdef inline void step_world_comm(
    World world, Py_ssize_t env, const Step* step, bint continuous, Cast cast
) noexcept nogil:
    cdef Vector* at = world.positions
    cdef const Vector* food = world.landmarks + cast.obstacles
    cdef float* reward = reward_row(step, env)
    cdef int i, caught, catches = 0, prey = cast.agents - cast.hunters
    chase(world, env, step, continuous, cast, &FORAGER)
    speak(world.messages, LEADER_WORDS, action_row(step, env, 0, 0), continuous, True)
    for i in range(cast.hunters, cast.agents):
        caught = count_within(at[i], at, cast.hunters, HUNTER.radius + FORAGER.radius)
        catches += caught
        reward[i] = (
            -5 * caught - 2 * (straying_cost(at[i].x) + straying_cost(at[i].y))
            + 2 * count_within(at[i], food, cast.food, FORAGER.radius + FOOD_RADIUS)
            - 0.05 * distance_to_nearest(at[i], food, cast.food))
    for i in range(cast.hunters):
        reward[i] = 5 * catches - 0.1 * distance_to_nearest(at[i], at + cast.hunters, prey)


cdef void write_landmark_colors(Pen* pen, Cast cast, const int* seen, int slots) noexcept nogil:
    cdef int i
    for i in range(slots):
        if seen[i] == UNSEEN:
            write_values(pen, BLACK, 3)
        elif seen[i] < cast.obstacles:
            write_values(pen, GREY, 3)
        elif seen[i] < cast.obstacles + cast.food:
            write_values(pen, BLUE, 3)
        else:
            write_values(pen, GREEN, 3)


cdef void write_roles(Pen* pen, int hunters, const int* seen, int slots) noexcept nogil:
    """A one-hot for each slot: prey, hunter or leader."""
    cdef int i, role
    for i in range(slots):
        role = UNSEEN if seen[i] == UNSEEN else (seen[i] < hunters) + (seen[i] == 0)
        write_one_hot(pen, role, 3, 1, 0)


cdef inline void write_forests(Pen* pen, uint64_t inside, int forests) noexcept nogil:
    cdef int i
    cdef float sign
    for i in range(forests):
        sign = 2 * <int>(inside >> i & 1) - 1
        write_values(pen, &sign, 1)


cdef inline void observe_world_comm(
    World world, Py_ssize_t env, const Frame* frame, const Sight* sight, Cast cast
) noexcept nogil:
    cdef const Vector* forests = world.landmarks + cast.obstacles + cast.food
    cdef uint64_t[CAPACITY] inside
    cdef uint8_t[CAPACITY] hidden
    cdef int[CAPACITY] seen
    cdef int i, j, slots, landmarks = cast.obstacles + cast.food + cast.forests
    cdef double reach
    cdef Pen pen = Pen(NULL, <float*>state_row(frame, env, 0))
    for i in range(cast.agents):
        reach = FOREST_RADIUS + (HUNTER.radius if i < cast.hunters else FORAGER.radius)
        inside[i] = 0
        for j in range(cast.forests):
            inside[i] |= <uint64_t>within(world.positions[i], forests[j], reach) << j
    for i in range(cast.agents):
        # Two see each other if they share a forest or are both in the open. The leader sees all.
        for j in range(cast.agents):
            hidden[j] = (i > 0) & (inside[i] & inside[j] == 0) & (inside[i] | inside[j] != 0)
        begin(&pen, frame, env, i)
        write_vector(&pen, world.velocities[i])
        write_vector(&pen, world.positions[i])
        slots = see_landmarks(&pen, sight, world, i, landmarks, seen)
        if sight != NULL and nearest_first(sight, sight.landmarks):
            write_landmark_colors(&pen, cast, seen, slots)
        slots = see_others(&pen, sight, world, i, cast.agents, hidden, seen)
        if sight != NULL and nearest_first(sight, sight.agents):
            write_roles(&pen, cast.hunters, seen, slots)
        if i >= cast.hunters:
            write_forests(&pen, inside[i], cast.forests)
        write_prey_velocities(&pen, sight, world, i, cast.hunters, seen, slots)
        if i < cast.hunters:
            write_forests(&pen, inside[i], cast.forests)
            write_values(&pen, world.messages, LEADER_WORDS)


cdef class WorldCommCore(ChaseCore):
    """The hunter in slot 0 leads: it sees into the forests, and speaks."""

    _default_sizes = (4, 2, 1, 2, 2)
    _messages = (1, LEADER_WORDS)

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        if self.default_sizes:
            step_world_comm(world_of(self, env), env, step, self.continuous, Cast(6, 4, 1, 2, 2))
        else:
            step_world_comm(world_of(self, env), env, step, self.continuous, self.cast)
        return RUNNING

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef World world = world_of(self, env)
        cdef Sight room
        cdef const Sight* sight = sight_of(self, env, &room)
        if self.default_sizes and sight == NULL:
            observe_world_comm(world, env, frame, NULL, Cast(6, 4, 1, 2, 2))
        else:
            observe_world_comm(world, env, frame, sight, self.cast)
        if self.reports:
            report_catches(world, report_row(frame, env), self.cast, &FORAGER)
        return 0
