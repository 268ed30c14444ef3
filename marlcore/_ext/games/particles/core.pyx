"""The particle world of Lowe et al. (2017), and its games `spread` and `tag`, as mpe2 plays them.

Contacts are stiff and magnify rounding, so everything is double precision until it is observed.
"""

import numpy as np

from libc.math cimport INFINITY, exp, fabs, log1p, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memset

from marlcore._ext.game cimport (
    RUNNING, Frame, Game, Rng, Step, action_row, checked_abi, obs_row, random_uniform, reward_row,
    state_row,
)

cdef enum:
    CAPACITY = 1024  # agents

cdef double TICK = 0.1
cdef double SPEED_KEPT = 0.75  # per step
cdef double STIFFNESS = 100
cdef double SOFTNESS = 1e-3  # the distance over which a contact sets in
cdef double CONTACT_BAND = 37 * SOFTNESS  # farther from touching, softness is lost in rounding
cdef double[5] PUSH_X = [0, -1, 1, 0, 0], PUSH_Y = [0, 0, 0, -1, 1]


cdef struct Vector:
    double x, y


cdef struct Body:
    double radius, thrust, top_speed


cdef Body SPREADER = Body(radius=0.15, thrust=5, top_speed=INFINITY)
cdef Body HUNTER = Body(radius=0.075, thrust=3, top_speed=1)
cdef Body PREY = Body(radius=0.05, thrust=4, top_speed=1.3)
cdef double OBSTACLE_RADIUS = 0.2

MAX_AGENTS = CAPACITY
RADII = {
    "spreader": SPREADER.radius,
    "hunter": HUNTER.radius,
    "prey": PREY.radius,
    "obstacle": OBSTACLE_RADIUS,
}


cdef struct World:  # one env's rows
    Vector* positions
    Vector* velocities
    Vector* landmarks


cdef struct Pen:  # an observation is also a stretch of the state, so both are written at once
    float* obs
    float* state


cdef inline void write(Pen* pen, double x, double y) noexcept nogil:
    cdef float first = <float>x, second = <float>y
    pen.obs[0], pen.obs[1] = first, second
    pen.state[0], pen.state[1] = first, second
    pen.obs += 2
    pen.state += 2


cdef inline double squared_distance(Vector a, Vector b) noexcept nogil:
    return (a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y)


cdef inline bint within(Vector a, Vector b, double distance) noexcept nogil:
    return squared_distance(a, b) < distance * distance


cdef void repel(Vector a, Vector b, double reach, Vector* on_a, Vector* on_b) noexcept nogil:
    """Add the contact force between two discs that touch when their centres are `reach` apart."""
    cdef double distance = sqrt(squared_distance(a, b))
    if distance == 0:  # no direction to push in
        return
    cdef double overlap = reach - distance
    cdef double depth = max(overlap, 0)
    if overlap < CONTACT_BAND:  # softplus, in the form that cannot overflow
        depth += SOFTNESS * log1p(exp(-fabs(overlap) / SOFTNESS))
    cdef double scale = STIFFNESS * depth / distance
    on_a.x += scale * (a.x - b.x)
    on_a.y += scale * (a.y - b.y)
    on_b.x -= scale * (a.x - b.x)
    on_b.y -= scale * (a.y - b.y)


cdef inline void touch(Vector a, Vector b, double reach, Vector* on_a, Vector* on_b) noexcept nogil:
    if within(a, b, reach + CONTACT_BAND):
        repel(a, b, reach, on_a, on_b)


cdef inline void move(
    Vector* position, Vector* velocity, Vector force, double top_speed
) noexcept nogil:
    """The position advances by the old velocity, so an action shows in it one step later."""
    cdef double x = velocity.x * SPEED_KEPT + force.x * TICK
    cdef double y = velocity.y * SPEED_KEPT + force.y * TICK
    cdef double speed
    position.x += velocity.x * TICK
    position.y += velocity.y * TICK
    if x * x + y * y > top_speed * top_speed:
        speed = sqrt(x * x + y * y)
        x, y = x / speed * top_speed, y / speed * top_speed
    velocity.x, velocity.y = x, y


cdef inline float unit(float value) noexcept nogil:
    return min(max(value, <float>0), <float>1)


cdef inline Vector push(const void* action, bint continuous, double thrust) noexcept nogil:
    cdef const float* levels = <const float*>action  # none, left, right, down, up
    cdef Vector force
    if continuous:
        force.x = thrust * (unit(levels[2]) - unit(levels[1]))
        force.y = thrust * (unit(levels[4]) - unit(levels[3]))
    else:
        force.x = thrust * PUSH_X[(<const int64_t*>action)[0]]
        force.y = thrust * PUSH_Y[(<const int64_t*>action)[0]]
    return force


cdef inline void scatter(Vector* points, int count, double extent, Rng* rng) noexcept nogil:
    cdef int i
    for i in range(count):
        points[i].x = random_uniform(rng, -extent, extent)
        points[i].y = random_uniform(rng, -extent, extent)


cdef inline void write_surroundings(
    Pen* pen, World world, int agent, int agents, int landmarks
) noexcept nogil:
    """How every observation starts: own motion, then the landmarks and the others from here."""
    cdef Vector here = world.positions[agent]
    cdef int i
    write(pen, world.velocities[agent].x, world.velocities[agent].y)
    write(pen, here.x, here.y)
    for i in range(landmarks):
        write(pen, world.landmarks[i].x - here.x, world.landmarks[i].y - here.y)
    for i in range(agents):
        if i != agent:
            write(pen, world.positions[i].x - here.x, world.positions[i].y - here.y)


cdef inline double straying_cost(double coordinate) noexcept nogil:
    cdef double out = fabs(coordinate)
    if out < 1:
        return max(out - 0.9, 0) * 10
    return min(exp(2 * min(out, 3) - 2), 10)


cdef inline void step_spread(
    World world, Py_ssize_t env, const Step* step, bint continuous, double local_ratio, int agents
) noexcept nogil:
    cdef Vector* at = world.positions
    cdef Vector[CAPACITY] forces
    cdef float* reward = reward_row(step, env)
    cdef int i, j, collisions
    cdef double nearest, uncovered = 0

    for i in range(agents):
        forces[i] = push(action_row(step, env, i, 0), continuous, SPREADER.thrust)
    for i in range(agents):
        for j in range(i + 1, agents):
            touch(at[i], at[j], 2 * SPREADER.radius, &forces[i], &forces[j])
        move(&at[i], &world.velocities[i], forces[i], SPREADER.top_speed)

    for j in range(agents):
        nearest = INFINITY
        for i in range(agents):
            nearest = min(nearest, squared_distance(at[i], world.landmarks[j]))
        uncovered += sqrt(nearest)
    for i in range(agents):
        collisions = -1  # it overlaps itself
        for j in range(agents):
            collisions += within(at[i], at[j], 2 * SPREADER.radius)
        reward[i] = -uncovered * (1 - local_ratio) - collisions * local_ratio


cdef inline void observe_spread(
    World world, Py_ssize_t env, const Frame* frame, int agents
) noexcept nogil:
    cdef int i, _
    cdef Pen pen
    pen.state = <float*>state_row(frame, env, 0)
    for i in range(agents):
        pen.obs = <float*>obs_row(frame, env, i, 0)
        write_surroundings(&pen, world, i, agents, agents)
        for _ in range(agents - 1):
            write(&pen, 0, 0)  # the others' messages; nobody speaks


cdef inline void step_tag(
    World world, Py_ssize_t env, const Step* step, bint continuous,
    int agents, int hunters, int obstacles,
) noexcept nogil:
    cdef Vector* at = world.positions
    cdef Vector[CAPACITY] forces
    cdef Vector on_obstacle = Vector(0, 0)  # which does not move
    cdef float* reward = reward_row(step, env)
    cdef int i, j, caught, catches = 0
    cdef const Body* body
    cdef double reach

    for i in range(agents):
        body = &HUNTER if i < hunters else &PREY
        forces[i] = push(action_row(step, env, i, 0), continuous, body.thrust)
    for i in range(agents):
        body = &HUNTER if i < hunters else &PREY
        for j in range(i + 1, agents):
            reach = body.radius + (HUNTER.radius if j < hunters else PREY.radius)
            touch(at[i], at[j], reach, &forces[i], &forces[j])
        for j in range(obstacles):
            reach = body.radius + OBSTACLE_RADIUS
            touch(at[i], world.landmarks[j], reach, &forces[i], &on_obstacle)
        move(&at[i], &world.velocities[i], forces[i], body.top_speed)

    for i in range(hunters, agents):
        caught = 0
        for j in range(hunters):
            caught += within(at[i], at[j], HUNTER.radius + PREY.radius)
        reward[i] = -10 * caught - straying_cost(at[i].x) - straying_cost(at[i].y)
        catches += caught
    for i in range(hunters):
        reward[i] = 10 * catches


cdef inline void observe_tag(
    World world, Py_ssize_t env, const Frame* frame, int agents, int hunters, int obstacles
) noexcept nogil:
    cdef int i, j
    cdef Pen pen
    pen.state = <float*>state_row(frame, env, 0)
    for i in range(agents):
        pen.obs = <float*>obs_row(frame, env, i, 0)
        write_surroundings(&pen, world, i, agents, obstacles)
        for j in range(hunters, agents):
            if j != i:
                write(&pen, world.velocities[j].x, world.velocities[j].y)


cdef class ParticleCore(Game):
    cdef double[:, :, ::1] positions, velocities, landmarks  # [env, agent or landmark, 2]
    cdef int num_agents, num_landmarks
    cdef double landmark_extent
    cdef bint continuous

    abi = checked_abi()

    def _allocate(self, agents, landmarks, landmark_extent, continuous):
        if not 0 < agents <= CAPACITY:
            raise ValueError(f"the game needs between 1 and {CAPACITY} agents, not {agents}")
        self.num_agents, self.num_landmarks = agents, landmarks
        self.landmark_extent, self.continuous = landmark_extent, continuous
        self.positions = self.allocate("positions", np.float64, (agents, 2))
        self.velocities = self.allocate("velocities", np.float64, (agents, 2))
        self.landmarks = self.allocate("landmarks", np.float64, (landmarks, 2))

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        cdef World world = world_of(self, env)
        scatter(world.positions, self.num_agents, 1, &self.rng[env])
        scatter(world.landmarks, self.num_landmarks, self.landmark_extent, &self.rng[env])
        memset(world.velocities, 0, self.num_agents * sizeof(Vector))
        return 0


cdef inline World world_of(ParticleCore game, Py_ssize_t env) noexcept nogil:
    cdef World world
    world.positions = <Vector*>&game.positions[env, 0, 0]
    world.velocities = <Vector*>&game.velocities[env, 0, 0]
    world.landmarks = <Vector*>&game.landmarks[env, 0, 0] if game.num_landmarks else NULL
    return world


# Both games pass their default sizes as constants, for which the compiler unrolls the short loops.
cdef class SpreadCore(ParticleCore):
    cdef double local_ratio

    def _configure(self, agents, local_ratio, continuous):
        self._allocate(agents, agents, 1, continuous)
        self.local_ratio = local_ratio

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef World world = world_of(self, env)
        if self.num_agents == 3:
            step_spread(world, env, step, self.continuous, self.local_ratio, 3)
        else:
            step_spread(world, env, step, self.continuous, self.local_ratio, self.num_agents)
        return RUNNING

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        if self.num_agents == 3:
            observe_spread(world_of(self, env), env, frame, 3)
        else:
            observe_spread(world_of(self, env), env, frame, self.num_agents)
        return 0


cdef class TagCore(ParticleCore):
    cdef int hunters  # they take the first slots
    cdef bint default_sizes

    def _configure(self, hunters, prey, obstacles, continuous):
        self._allocate(hunters + prey, obstacles, 0.9, continuous)
        self.hunters = hunters
        self.default_sizes = (hunters, prey, obstacles) == (3, 1, 2)

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef World world = world_of(self, env)
        cdef bint continuous = self.continuous
        if self.default_sizes:
            step_tag(world, env, step, continuous, 4, 3, 2)
        else:
            step_tag(
                world, env, step, continuous, self.num_agents, self.hunters, self.num_landmarks)
        return RUNNING

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef World world = world_of(self, env)
        if self.default_sizes:
            observe_tag(world, env, frame, 4, 3, 2)
        else:
            observe_tag(world, env, frame, self.num_agents, self.hunters, self.num_landmarks)
        return 0
