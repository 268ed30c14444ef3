# One env's memory, and the sizes of its bodies. Units are metres, seconds, kilograms and radians.

from libc.stdint cimport int32_t


cdef extern from * nogil:
    """
    #define HS_FLOOR 6.0
    #define HS_RADIUS 0.15
    #define HS_HALF_CUBE 0.25
    #define HS_HALF_LONG 0.825
    #define HS_HALF_THIN 0.075
    #define HS_HALF_WALL 0.05
    #define HS_HEIGHT 0.5
    #define HS_DOOR 0.7
    #define HS_REACH 0.25
    #define HS_STEP_TIME 0.075
    #define HS_MAX_OVERLAP 0.01
    """
    const double FLOOR "HS_FLOOR"  # the side of the square
    const double RADIUS "HS_RADIUS"  # of an agent
    const double HALF_CUBE "HS_HALF_CUBE"  # of a ramp too
    const double HALF_LONG "HS_HALF_LONG"  # of an elongated box
    const double HALF_THIN "HS_HALF_THIN"
    const double HALF_WALL "HS_HALF_WALL"
    const double HEIGHT "HS_HEIGHT"  # of boxes, ramps and inner walls
    const double DOOR "HS_DOOR"
    const double REACH "HS_REACH"  # from an agent's centre
    const double STEP_TIME "HS_STEP_TIME"
    const double MAX_OVERLAP "HS_MAX_OVERLAP"  # no two solid things ever overlap by more

    int lowest_bit "__builtin_ctz"(unsigned int members)


cdef enum:
    MAX_TEAM = 6
    MAX_BOXES = 9
    MAX_RAMPS = 4
    MAX_AGENTS = 12
    MAX_BODIES = 25  # a set of bodies is the bits of an int
    MAX_INNER_WALLS = 8
    MAX_WALLS = 12
    NOTHING = -1
    NEUTRAL = 5  # the movement that applies no force


cdef struct Shape:  # a rectangle, or an agent's disc
    double x, y  # the centre
    double cos, sin  # of the yaw
    double half_x, half_y  # along its own axes; zero for a box that this episode lacks


cdef struct Body:
    Shape shape
    double yaw, vx, vy, spin
    double z, vz
    double start_x, start_y


cdef struct Status:  # of a body
    int32_t raised  # an agent that is on top of things
    int32_t climbing  # the set of ramps that let this agent in
    int32_t holding  # the body that this agent grabs, or NOTHING
    int32_t sees  # the set of bodies that this agent sees
    int32_t locked
    int32_t owner  # the agent that locked it last


cdef struct Episode:
    int32_t clock  # steps played
    int32_t inner_walls
    int32_t enclosed  # whether four outer walls follow the inner ones
    int32_t seen_steps  # steps after the preparation that ended with a hider in sight


# The bodies are the hiders, the seekers, the boxes and the ramps, in that order.
cdef struct World:
    int hiders, agents, first_ramp, count
    Body* bodies
    Status* status
    Shape* walls
    Episode* episode


cdef struct Command:  # one agent's action
    int[3] movement  # along x, along y and about z, each from 0 to 10
    bint grab, lock


cdef inline bint has(int members, int body) noexcept nogil:
    return (members >> body) & 1


cdef inline bint exists(const World* world, int body) noexcept nogil:
    return world.bodies[body].shape.half_x > 0


cdef inline bint is_box(const World* world, int body) noexcept nogil:
    return world.agents <= body < world.first_ramp


cdef inline int wall_count(const World* world) noexcept nogil:
    return world.episode.inner_walls + 4 * world.episode.enclosed


cdef inline double clip(double value, double low, double high) noexcept nogil:
    return min(max(value, low), high)
