"""The particle world of Lowe et al. (2017), and its nine games, as mpe2 plays them.

Contacts are stiff and magnify rounding, so everything is double precision until it is observed.
Games pass their default sizes as constants, for which the compiler unrolls the short loops.
"""

from libc.math cimport isnan
from libc.stdint cimport uintptr_t
from libc.string cimport memset

from marlcore._ext.game cimport (
    Game, Rng, alive_row, checked_abi, info_row, random_below, random_uniform,
)
from marlcore._ext.games.scenes cimport SceneCopy, scene_copies, start_from_scene


# The constants only reach the loops if `inline` is obeyed, and compilers take it as a hint.
cdef extern from *:
    """
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline, unused))
    """

include "physics.pxi"
include "senses.pxi"

MAX_AGENTS = CAPACITY


cdef inline void scatter(Vector* points, int count, double extent, Rng* rng) noexcept nogil:
    cdef int i
    for i in range(count):
        points[i].x = random_uniform(rng, -extent, extent)
        points[i].y = random_uniform(rng, -extent, extent)


cdef void* address(array):
    return <void*><uintptr_t>array.ctypes.data


cdef class ParticleCore(Game):
    """Memory, resets and limits of sight."""

    cdef World worlds  # of env 0; the other envs' rows follow
    cdef const SceneCopy* scenes
    cdef readonly tuple _sizes  # bodies, landmarks, goals, choices of a goal, (speakers, words)
    cdef int num_agents, num_landmarks, num_goals, goal_choices, message_size
    cdef double landmark_extent
    cdef bint continuous, reports, ends_on_success
    cdef const int32_t* stages  # [env]; NULL without a curriculum
    cdef Sight sight  # but for its radius, which is each episode's own
    cdef double[::1] radius  # [env]; NaN for none

    abi = checked_abi()

    def _set_sizes(
        self, agents, landmarks, *, landmark_extent=1, goals=0, goal_choices=None, messages=(0, 0)
    ):
        """`agents` counts those with a body, and `messages` is (speakers, words)."""
        if agents > CAPACITY or landmarks > CAPACITY:
            raise ValueError(f"the game holds at most {CAPACITY} agents and as many landmarks")
        self.num_agents, self.num_landmarks = agents, landmarks
        self.landmark_extent = landmark_extent
        self.num_goals, self.goal_choices = goals, goal_choices or landmarks
        self.message_size = messages[0] * messages[1]
        self._sizes = (agents, landmarks, goals, self.goal_choices, messages)

    def _attach(self, continuous, reports):
        """Call this after `declare`."""
        memory = self.memory
        self.worlds = World(
            <Vector*>address(memory["positions"]), <Vector*>address(memory["velocities"]),
            <Vector*>address(memory["landmarks"]), <int32_t*>address(memory["goals"]),
            <float*>address(memory["messages"]))
        self.scenes = scene_copies(self)
        self.continuous, self.reports = continuous, reports

    def _set_curriculum(self, ends_on_success):
        self.ends_on_success = ends_on_success
        if "curriculum_stage" in self.memory:
            self.stages = <int32_t*>address(self.memory["curriculum_stage"])

    def _limit_sight(self, agents, landmarks, compact):
        self.sight = Sight(agents or 0, landmarks or 0, INFINITY, compact)
        self.radius = self.episode_settings["radius"]

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        cdef World world = world_of(self, env)
        cdef int i
        if start_from_scene(self.scenes, env):
            return 0
        scatter(world.positions, self.num_agents, 1, &self.rng[env])
        scatter(world.landmarks, self.num_landmarks, self.landmark_extent, &self.rng[env])
        for i in range(self.num_goals):
            world.goals[i] = <int32_t>random_below(&self.rng[env], self.goal_choices)
        memset(world.velocities, 0, self.num_agents * sizeof(Vector))
        memset(world.messages, 0, self.message_size * sizeof(float))
        return 0


cdef inline World world_of(ParticleCore game, Py_ssize_t env) noexcept nogil:
    cdef World first = game.worlds
    first.positions += env * game.num_agents
    first.velocities += env * game.num_agents
    first.landmarks += env * game.num_landmarks
    first.goals += env * game.num_goals
    first.messages += env * game.message_size
    return first


cdef inline void show_success(ParticleCore game, const Frame* frame, Py_ssize_t env) noexcept nogil:
    """Everyone terminates, unless the episode only starts so."""
    if frame.steps[env]:
        memset(alive_row(frame, env), 0, game.num_agents)


cdef inline const Sight* sight_of(ParticleCore game, Py_ssize_t env, Sight* room) noexcept nogil:
    """This episode's limits of sight, written into `room`; NULL if there are none."""
    cdef double radius = game.radius[env]
    if isnan(radius) and not game.sight.agents and not game.sight.landmarks:
        return NULL
    room[0] = game.sight
    room.radius = INFINITY if isnan(radius) else radius
    return room


cdef inline float* report_row(const Frame* frame, Py_ssize_t env) noexcept nogil:
    """`[agent, ...]` of mpe2's `benchmark_data`, the only entry that these games' info can have."""
    return <float*>info_row(frame, env, 0)


include "cooperative.pxi"
include "competitive.pxi"
include "chases.pxi"

RADII = {
    "spreader": SPREADER_RADIUS,
    "pusher": PUSHER_RADIUS,
    "hunter": HUNTER.radius,
    "prey": PREY.radius,
    "forager": FORAGER.radius,
    "obstacle": OBSTACLE_RADIUS,
    "food": FOOD_RADIUS,
    "forest": FOREST_RADIUS,
}
MAX_FORESTS = FOREST_BITS
