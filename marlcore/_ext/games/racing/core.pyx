"""The rules of a race: cars move and scan, touch walls and each other, and count their laps."""

import numpy as np

from libc.math cimport INFINITY, cos, fabs, fmax, remainder, sin
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from marlcore._ext.game cimport (
    RUNNING, TERMINATED, Frame, Game, Step, action_row, alive_row, checked_abi, info_row, obs_row,
    random_below, random_bits, reward_row, state_row,
)


cdef extern from "racing_car.h" nogil:
    const int C_BEAMS "BEAMS"
    const double C_MAX_RANGE "MAX_RANGE"
    const double C_FIELD_OF_VIEW "FIELD_OF_VIEW"
    const int C_NOISE_BOUND "NOISE_BOUND"

    ctypedef struct lidar:
        int use_avx2

    ctypedef struct car_state:
        double x, y, steer, speed, yaw, yaw_rate, slip

    ctypedef struct vehicle:
        double width, length

    void lidar_init(lidar*, const float*, int, int, double, double, double, double)
    double beam_angle(int beam)
    double clearance(const lidar*, double x, double y, double outside)
    void march_plain(const lidar*, double x, double y, double yaw, float* scan)
    void scan_walls(const lidar*, double x, double y, double yaw, float* scan)
    void scan_car(const lidar*, double, double, double, double, double, double, double, double,
                  float* scan)
    void add_noise(const lidar*, uint64_t key, float sigma, float* scan)
    double clamp(double value, double low, double high)
    double wrap_yaw(double yaw)
    void drive(const vehicle*, car_state*, double steer, double speed, double dt, bint euler)
    bint path_is_blocked(const lidar*, double x0, double y0, double x1, double y1)
    int crashing_beam(const lidar*, const vehicle*, double speed, double nearest, const float*)
    bint cars_touch(const vehicle*, const car_state*, const vehicle*, const car_state*)


cdef enum:
    PARAMETERS = 18  # the doubles in a `vehicle`
    C_MAX_CARS = 64

BEAMS = C_BEAMS
MAX_RANGE = C_MAX_RANGE
FIELD_OF_VIEW = C_FIELD_OF_VIEW
NOISE_BOUND = C_NOISE_BOUND
MAX_CARS = C_MAX_CARS

cdef double CAR_CONTACT = -100  # the collision angle that stands for another car
# A car is at its start line within this half width and the root of this squared distance, in m.
cdef double GATE_HALF_WIDTH = 2, GATE_DEPTH_SQUARED = 0.1


cdef struct Record:  # what the race remembers of one car
    double steer_queue[2]  # the commands of the last two steps, the older first
    double gate_x, gate_y, gate_cos, gate_sin  # its start line
    double ahead  # m past that line
    double lap_started, last_lap, race_time  # s
    double arc, progress  # m along the centre line: from its first point, and since the reset
    double collision_angle
    int32_t segment  # of the centre line, the nearest
    int32_t toggles  # times that it has left or reached its start line
    int32_t collided, spare


# The same by name, for snapshots.
RECORD = np.dtype([
    ("steer_queue", "f8", 2), ("gate", "f8", 4), ("ahead", "f8"), ("lap_started", "f8"),
    ("last_lap", "f8"), ("race_time", "f8"), ("arc", "f8"), ("progress", "f8"),
    ("collision_angle", "f8"), ("segment", "i4"), ("toggles", "i4"), ("collided", "i4"),
    ("spare", "i4")])
assert RECORD.itemsize == sizeof(Record)


cdef class Lidar:
    """A map's distance field, and scans of its walls."""

    cdef lidar sensor
    cdef const float[:, ::1] field

    def __init__(self, const float[:, ::1] field, double resolution, origin):
        x, y, yaw = origin
        self.field = field
        lidar_init(&self.sensor, &field[0, 0], field.shape[0] - 1, field.shape[1] - 1, resolution,
                   x, y, yaw)

    @property
    def uses_avx2(self):
        return bool(self.sensor.use_avx2)

    def scan(self, poses, bint plain=False):
        """Ranges `[pose, BEAMS]` from poses `[pose, 3]`. `plain` asks for the textbook march."""
        cdef const double[:, ::1] at = np.ascontiguousarray(poses, np.float64).reshape(-1, 3)
        result = np.empty((at.shape[0], C_BEAMS), np.float32)
        cdef float[:, ::1] scans = result
        cdef Py_ssize_t i
        for i in range(at.shape[0]):
            if plain:
                march_plain(&self.sensor, at[i, 0], at[i, 1], at[i, 2], &scans[i, 0])
            else:
                scan_walls(&self.sensor, at[i, 0], at[i, 1], at[i, 2], &scans[i, 0])
        return result

    def clearance(self, points):
        """Metres from each of `points` `[n, 2]` to a wall: 0 inside one, -1 outside the image."""
        cdef const double[:, ::1] at = np.ascontiguousarray(points, np.float64).reshape(-1, 2)
        result = np.empty(at.shape[0])
        cdef double[::1] room = result
        cdef Py_ssize_t i
        for i in range(at.shape[0]):
            room[i] = clearance(&self.sensor, at[i, 0], at[i, 1], -1)
        return result


cdef class RacingCore(Game):
    cdef Lidar walls
    cdef Py_ssize_t cars
    cdef const double[::1] ego, laps, timestep, noise, lidar_dist  # [env]: the episode's settings
    cdef const double* episode_parameters[PARAMETERS]  # likewise
    cdef bint euler, pays_progress, ego_crash_ends, any_crash_ends
    cdef const double[:, :, ::1] grids  # [grid, car, 3]: a reset takes one of them
    cdef const double[:, ::1] line  # [segment + 1, 3]: x, y and arc length
    cdef Py_ssize_t segments  # 0 without a centre line
    cdef bint closed

    cdef double[:, :, ::1] states  # [env, car, 7]: a car_state each
    cdef uint8_t[:, :, ::1] records  # [env, car, bytes]: a Record each
    cdef float[:, :, ::1] scans  # [env, car, beam]
    cdef uint8_t[::1] over  # [env]
    cdef double[:, :, ::1] poses  # [env, car, 3]: the reset option
    cdef uint8_t[::1] has_poses  # [env]
    cdef double* parameters[PARAMETERS]  # each [env, car], so that each can be set alone
    cdef const uint8_t* is_assigned[PARAMETERS]  # each [env]: set_attr has set it, for good

    abi = checked_abi()

    def _configure(self, Lidar walls, grids, line, bint closed, vehicle_values, settings):
        cdef double[:, ::1] values
        cdef const double[::1] episode_values
        cdef const uint8_t[::1] flags
        cdef int index
        episode = self.episode_settings
        self.walls, self.grids, self.cars = walls, grids, grids.shape[1]
        self.line, self.segments, self.closed = line, max(len(line) - 1, 0), closed
        self.ego, self.laps = episode["ego_index"], episode["laps"]
        self.timestep, self.euler = episode["timestep"], settings["integrator"] == "euler"
        self.noise, self.lidar_dist = episode["lidar_noise"], episode["lidar_dist"]
        self.pays_progress = settings["reward"] == "progress"
        self.ego_crash_ends = settings["end_on_crash"] == "ego"
        self.any_crash_ends = settings["end_on_crash"] == "any"
        if self.cars > C_MAX_CARS or len(vehicle_values) != PARAMETERS:
            raise ValueError("too many cars, or the wrong number of vehicle parameters")
        self.scans = self.allocate("scan", np.float32, (self.cars, C_BEAMS))
        self.states = self.allocate("state", np.float64, (self.cars, 7))
        self.records = self.allocate("records", RECORD, (self.cars,))[..., None].view(np.uint8)
        self.over = self.allocate("over", np.uint8)
        self.poses = self.allocate("poses", np.float64, (self.cars, 3), option=True)
        self.has_poses = self.allocate("has_poses", np.uint8, option=True)
        for index, (name, value) in enumerate(vehicle_values.items()):
            values = self.allocate(name, np.float64, (self.cars,))
            values[:] = value
            episode_values, flags = episode[name], self.allocate(f"assigned_{name}", np.bool_)
            self.parameters[index] = &values[0, 0]
            self.episode_parameters[index], self.is_assigned[index] = &episode_values[0], &flags[0]

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        cdef vehicle vehicles[C_MAX_CARS]
        cdef car_state* states = <car_state*>&self.states[env, 0, 0]
        cdef Record* records = <Record*>&self.records[env, 0, 0]
        cdef const double* poses = &self.poses[env, 0, 0]
        cdef Py_ssize_t car, i, ego = <Py_ssize_t>self.ego[env]
        cdef double gate_yaw
        for i in range(PARAMETERS):
            if not self.is_assigned[i][env]:
                for car in range(self.cars):
                    self.parameters[i][env * self.cars + car] = self.episode_parameters[i][env]
        if not self.has_poses[env]:
            poses = &self.grids[random_below(&self.rng[env], self.grids.shape[0]), 0, 0]
        self.load_vehicles(env, vehicles)
        memset(states, 0, self.cars * sizeof(car_state))
        memset(records, 0, self.cars * sizeof(Record))
        self.over[env] = 0
        for car in range(self.cars):
            states[car].x = records[car].gate_x = poses[3 * car]
            states[car].y = records[car].gate_y = poses[3 * car + 1]
            states[car].yaw = wrap_yaw(poses[3 * car + 2])
            # f1tenth_gym turns every start line as the ego's. Our own grids may run round a bend.
            gate_yaw = poses[3 * (ego if self.has_poses[env] else car) + 2]
            records[car].gate_cos, records[car].gate_sin = cos(gate_yaw), sin(gate_yaw)
            self.project(&states[car], &records[car], INFINITY)
            self.sense_walls(env, car, &vehicles[car])
        self.sense_cars(env, vehicles)
        return 0

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef vehicle vehicles[C_MAX_CARS]
        cdef Record* records = <Record*>&self.records[env, 0, 0]
        cdef bint finished = self.laps[env] > 0, crashed = False
        cdef Py_ssize_t car
        cdef double gained, timestep = self.timestep[env]
        self.load_vehicles(env, vehicles)
        for car in range(self.cars):
            gained = self.move(env, car, &vehicles[car], <float*>action_row(step, env, car, 0))
            reward_row(step, env)[car] = <float>(gained if self.pays_progress else timestep)
            self.count_laps(env, car, (step.steps[env] + 1) * timestep)
            finished &= self.has_finished(env, &records[car])
        self.sense_cars(env, vehicles)
        for car in range(self.cars):
            if self.any_crash_ends or (self.ego_crash_ends and car == self.ego[env]):
                crashed |= records[car].collided
        self.over[env] = finished or crashed
        return TERMINATED if self.over[env] else RUNNING

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef float* shared = <float*>state_row(frame, env, 0)
        cdef const car_state* state
        cdef const Record* record
        cdef float* row
        cdef Py_ssize_t car, i
        for car in range(self.cars):
            state = <car_state*>&self.states[env, car, 0]
            record = <Record*>&self.records[env, car, 0]
            memcpy(obs_row(frame, env, car, 0), &self.scans[env, car, 0], C_BEAMS * sizeof(float))
            row = <float*>obs_row(frame, env, car, 1)
            row[0], row[1], row[2] = state.x, state.y, state.yaw
            row = <float*>obs_row(frame, env, car, 2)
            row[0], row[1], row[2] = state.speed, 0, state.yaw_rate
            for i in range(7):
                shared[7 * car + i] = self.states[env, car, i]
            # In the order of INFO in marlcore/games/racing/game.py.
            (<uint8_t*>info_row(frame, env, 0))[car] = record.collided
            (<float*>info_row(frame, env, 1))[car] = record.collision_angle
            (<int32_t*>info_row(frame, env, 2))[car] = record.toggles // 2
            (<float*>info_row(frame, env, 3))[car] = record.race_time
            (<float*>info_row(frame, env, 4))[car] = record.last_lap
            (<uint8_t*>info_row(frame, env, 5))[car] = self.has_finished(env, record)
            (<float*>info_row(frame, env, 6))[car] = record.progress
            alive_row(frame, env)[car] = not self.over[env]
        return 0

    def _standings(self, Py_ssize_t env):
        """Each car's (collided, laps, start line's x, y, cosine and sine), for drawing."""
        cdef const Record* r = <Record*>&self.records[env, 0, 0]
        return [
            (r[i].collided, r[i].toggles // 2, r[i].gate_x, r[i].gate_y, r[i].gate_cos,
             r[i].gate_sin)
            for i in range(self.cars)
        ]

    cdef void load_vehicles(self, Py_ssize_t env, vehicle* vehicles) noexcept nogil:
        cdef double values[PARAMETERS]
        cdef Py_ssize_t car, i
        for car in range(self.cars):
            for i in range(PARAMETERS):
                values[i] = self.parameters[i][env * self.cars + car]
            memcpy(&vehicles[car], values, sizeof(vehicle))

    cdef double move(
        self, Py_ssize_t env, Py_ssize_t car, const vehicle* body, const float* action
    ) noexcept nogil:
        """Drive one car and scan the walls. Returns the metres gained along the centre line."""
        cdef car_state* state = <car_state*>&self.states[env, car, 0]
        cdef Record* record = <Record*>&self.records[env, car, 0]
        cdef double x = state.x, y = state.y, arc = record.arc, gained
        drive(body, state, record.steer_queue[0], action[1], self.timestep[env], self.euler)
        record.steer_queue[0], record.steer_queue[1] = record.steer_queue[1], action[0]
        record.collided, record.collision_angle = False, 0
        if path_is_blocked(&self.walls.sensor, x, y, state.x, state.y):
            state.x, state.y, record.collided = x, y, True
        self.sense_walls(env, car, body)
        if record.collided:
            state.speed = state.yaw_rate = state.slip = 0
        self.project(state, record, 1 + 2 * (fabs(state.x - x) + fabs(state.y - y)))
        gained = record.arc - arc
        if self.closed:
            gained = remainder(gained, self.line[self.segments, 2])
        record.progress += gained
        return gained

    cdef void sense_walls(self, Py_ssize_t env, Py_ssize_t car, const vehicle* body) noexcept nogil:
        cdef const lidar* sensor = &self.walls.sensor
        cdef const car_state* state = <car_state*>&self.states[env, car, 0]
        cdef Record* record = <Record*>&self.records[env, car, 0]
        cdef float* scan = &self.scans[env, car, 0]
        cdef double x = state.x + self.lidar_dist[env] * cos(state.yaw)
        cdef double y = state.y + self.lidar_dist[env] * sin(state.yaw)
        scan_walls(sensor, x, y, state.yaw, scan)
        if self.noise[env] > 0:
            add_noise(sensor, random_bits(&self.rng[env]), self.noise[env], scan)
        cdef double nearest = clearance(sensor, x, y, 0) - C_NOISE_BOUND * self.noise[env]
        cdef int beam = crashing_beam(sensor, body, state.speed, nearest, scan)
        if beam >= 0:
            record.collided, record.collision_angle = True, beam_angle(beam)

    cdef void sense_cars(self, Py_ssize_t env, const vehicle* bodies) noexcept nogil:
        cdef const car_state* s = <car_state*>&self.states[env, 0, 0]
        cdef Record* records = <Record*>&self.records[env, 0, 0]
        cdef Py_ssize_t a, b
        for a in range(self.cars):
            for b in range(self.cars):
                if a != b:
                    scan_car(&self.walls.sensor, s[a].x, s[a].y, s[a].yaw, s[b].x, s[b].y, s[b].yaw,
                             bodies[b].length, bodies[b].width, &self.scans[env, a, 0])
                if a < b and cars_touch(&bodies[a], &s[a], &bodies[b], &s[b]):
                    records[a].collided = records[b].collided = True
                    records[a].collision_angle = records[b].collision_angle = CAR_CONTACT

    cdef inline bint has_finished(self, Py_ssize_t env, const Record* record) noexcept nogil:
        return self.laps[env] > 0 and record.toggles >= 2 * self.laps[env]

    cdef void count_laps(self, Py_ssize_t env, Py_ssize_t car, double now) noexcept nogil:
        cdef Record* record = <Record*>&self.records[env, car, 0]
        cdef double dx = self.states[env, car, 0] - record.gate_x
        cdef double dy = self.states[env, car, 1] - record.gate_y
        cdef double ahead = dx * record.gate_cos + dy * record.gate_sin
        cdef double beside = fmax(
            0, fabs(dy * record.gate_cos - dx * record.gate_sin) - GATE_HALF_WIDTH)
        cdef bint near = ahead * ahead + beside * beside <= GATE_DEPTH_SQUARED
        if not self.has_finished(env, record):
            record.race_time = now
        if record.toggles % 2 and beside == 0 and ahead * record.ahead < 0:
            near = True  # a long step has carried it right over the line
        record.ahead = ahead
        if near != (record.toggles % 2 == 0):
            record.toggles += 1
            if near:
                record.last_lap, record.lap_started = now - record.lap_started, now

    cdef void project(self, const car_state* state, Record* record, double window) noexcept nogil:
        """Move `record.arc` to the nearest point within `window` metres of it along the line.

        Looking no further keeps a car on its own side of a hairpin or a crossing.
        """
        cdef Py_ssize_t start = record.segment, segment, direction, _
        cdef double best = INFINITY, covered, length, dx, dy, along, off_x, off_y
        for direction in range(-1, 2, 2):
            segment, covered = start, 0
            for _ in range(self.segments):
                length = self.line[segment + 1, 2] - self.line[segment, 2]
                dx = self.line[segment + 1, 0] - self.line[segment, 0]
                dy = self.line[segment + 1, 1] - self.line[segment, 1]
                off_x, off_y = state.x - self.line[segment, 0], state.y - self.line[segment, 1]
                along = clamp((off_x * dx + off_y * dy) / (length * length), 0, 1)
                off_x, off_y = off_x - along * dx, off_y - along * dy
                if off_x * off_x + off_y * off_y < best:
                    best = off_x * off_x + off_y * off_y
                    record.segment, record.arc = segment, self.line[segment, 2] + along * length
                if segment != start:
                    covered += length
                segment += direction
                if covered > window or not (self.closed or 0 <= segment < self.segments):
                    break
                segment = (segment + self.segments) % self.segments
