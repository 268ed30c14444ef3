"""The rules of `swarm`: deaths, kill counters, rewards and views. The arithmetic is in swarm.h."""

import numpy as np

from libc.math cimport cos, sin
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memchr, memcpy, memset

from marlcore._ext.game cimport (
    RUNNING, TERMINATED, Frame, Game, Step, action_row, alive_row, checked_abi, info_row, obs_row,
    random_uniform, reward_row, state_row,
)


cdef extern from "swarm.h" nogil:
    enum:
        MAX_TEAM, CAPACITY
        FLYING, SHOT, OUT_OF_BOUNDS, HIT_TARGET

    const float ARENA_RADIUS, CEILING, ZONE_RADIUS, FIRE_RANGE

    ctypedef struct Model:
        float top_speed, top_climb, top_dive

    const Model BLUE, RED

    ctypedef struct Controls:
        float[CAPACITY] throttle, azimuth, elevation

    ctypedef struct Fleet:
        float[CAPACITY] x, y, z
        int32_t[CAPACITY] living
        Controls controls

    ctypedef struct Kernels:
        void (*load)(Fleet*, int, int, const float*, const float*, const uint8_t*) noexcept nogil
        void (*store)(const Fleet*, float*, float*) noexcept nogil
        void (*read_controls)(Fleet*, int, int, const float*) noexcept nogil
        void (*fly)(Fleet*) noexcept nogil
        void (*find_targets)(const Fleet*, int32_t*) noexcept nogil
        void (*describe)(const Fleet*, float*) noexcept nogil
        void (*script_blues)(Fleet*) noexcept nogil
        void (*script_reds)(Fleet*) noexcept nogil
        int (*count_strays)(const Fleet*) noexcept nogil

    const Kernels* choose_kernels()
    bint in_cone(const Fleet* fleet, int shooter, int target)

    void mc_prefetch(const void* start, size_t size)

    bint mc_use_avx2()
    enum: LINE_FLOATS

    ctypedef struct Stream:
        pass

    void open_stream(Stream* stream, float* target)
    void append(Stream* stream, const float* source, int count)
    void append_zeros(Stream* stream, int count)
    void stream_zeros(float* target, int count)
    void close_stream(Stream* stream)
    void finish_streams()


TEAM_LIMIT = MAX_TEAM
FATES = {"flying": FLYING, "shot": SHOT, "out of bounds": OUT_OF_BOUNDS, "hit target": HIT_TARGET}
SIZES = {"arena": ARENA_RADIUS, "ceiling": CEILING, "zone": ZONE_RADIUS, "range": FIRE_RANGE}
TOP_SPEEDS = {  # level, climbing, diving
    "blue": (BLUE.top_speed, BLUE.top_climb, BLUE.top_dive),
    "red": (RED.top_speed, RED.top_climb, RED.top_dive),
}

cdef enum:
    STEPS_TO_KILL = 2
    VALUES = 6  # This many values are observed of each drone.
    ROW = VALUES + 1  # A row adds a flag to them.
    PADDED_STATE = CAPACITY * ROW + LINE_FLOATS  # A stream reads a line beyond its source.
    # A batch's observations are streamed from this size, at which they would not stay in a cache.
    STREAMING_BYTES = 16 << 20


cdef struct Start:  # This is a row of the table that `start_table` makes.
    double radius, bearing, height
    double radius_noise, bearing_noise, height_noise
    double vx, vy


cdef struct Events:  # These happened in one step.
    int blues_left, reds_left
    int hits, kills, strays
    bint blue_out, red_out, timeout


cdef inline double blue_reward(const Events* events) noexcept nogil:
    if not events.reds_left and not events.hits:
        return 10
    if not events.blues_left:
        return -10
    if events.blue_out:
        return -0.8
    if events.timeout:
        return -0.7
    return -0.01 - 10 * events.hits + 10 * events.kills + 0.04 * events.strays


cdef inline double red_reward(const Events* events) noexcept nogil:
    cdef double reward = -0.01 + 10 * events.hits - 10 * events.kills - 0.04 * events.strays
    if not events.reds_left:
        return reward
    if not events.blues_left:
        return reward + 10 * events.reds_left
    return reward - 0.8 * events.red_out - 0.7 * events.timeout * events.reds_left


cdef inline double clip(double value, double low, double high) noexcept nogil:
    return min(max(value, low), high)


cdef class SwarmCore(Game):
    cdef const Kernels* kernels
    cdef int blues, reds, drones
    cdef int first_agent, last_agent  # The caller flies the drones in this half-open range.
    cdef bint blue_scripted, red_scripted, joint, streaming
    cdef const double[:, ::1] starts  # [drone]: a Start each

    cdef float[:, :, ::1] positions, velocities  # [env, drone, 3]
    cdef uint8_t[:, ::1] fates  # [env, drone]
    cdef uint8_t[:, ::1] moved  # [env, drone]: it was living when the last step began
    cdef float[:, ::1] time_to_live  # [env, red]
    cdef uint8_t[:, :, ::1] counters  # [env, blue, red]: consecutive steps of fire
    cdef uint8_t[:, ::1] under_fire  # [env, red]: whether any of its counters is above 0
    cdef uint8_t[::1] ended  # [env]
    cdef const double[::1] blue_distances, red_distances  # [env]

    abi = checked_abi()

    def _configure(self, blues, reds, scripted, joint, starts):
        if not (0 < blues <= MAX_TEAM and 0 < reds <= MAX_TEAM):
            raise ValueError(f"each team needs between 1 and {MAX_TEAM} drones")
        self.kernels = choose_kernels()
        self.blues, self.reds, self.drones = blues, reds, blues + reds
        self.blue_scripted, self.red_scripted = scripted == "blue", scripted == "red"
        self.first_agent = blues if self.blue_scripted else 0
        self.last_agent = blues if self.red_scripted else blues + reds
        self.joint, self.starts = joint, starts
        rows = self.num_envs * (self.last_agent - self.first_agent) * (1 + self.drones)
        self.streaming = rows * ROW * sizeof(float) >= STREAMING_BYTES and mc_use_avx2()
        self.blue_distances = self.episode_settings["blue_distance"]
        self.red_distances = self.episode_settings["red_distance"]

        self.counters = self.allocate("counters", np.uint8, (blues, reds))
        self.positions = self.allocate("positions", np.float32, (self.drones, 3))
        self.velocities = self.allocate("velocities", np.float32, (self.drones, 3))
        self.fates = self.allocate("fates", np.uint8, (self.drones,))
        self.moved = self.allocate("moved", np.uint8, (self.drones,))
        self.time_to_live = self.allocate("time_to_live", np.float32, (reds,))
        self.under_fire = self.allocate("under_fire", np.uint8, (reds,))
        self.ended = self.allocate("ended", np.uint8)

    def _script(self, Py_ssize_t start, Py_ssize_t stop):
        """Return both scripts' actions, `[env, drone, 3]`. Those of the dead are zeros."""
        if not 0 <= start <= stop <= self.num_envs:
            raise IndexError(f"envs {start} to {stop} are not among the {self.num_envs}")
        result = np.zeros((stop - start, self.drones, 3), np.float32)
        cdef float[:, :, ::1] actions = result
        cdef Fleet fleet
        cdef Py_ssize_t row, i
        with nogil:
            for row in range(stop - start):
                self.load(start + row, &fleet)
                self.kernels.script_blues(&fleet)
                self.kernels.script_reds(&fleet)
                for i in range(self.drones):
                    if fleet.living[i]:
                        actions[row, i, 0] = fleet.controls.throttle[i]
                        actions[row, i, 1] = fleet.controls.azimuth[i]
                        actions[row, i, 2] = fleet.controls.elevation[i]
        return result

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        cdef double blue_distance = self.blue_distances[env]
        cdef double red_distance = self.red_distances[env]
        cdef double factor, radius, bearing, height
        cdef const Start* start
        cdef int i
        for i in range(self.drones):
            start = <const Start*>&self.starts[i, 0]
            factor = blue_distance if i < self.blues else red_distance
            radius = start.radius + random_uniform(&self.rng[env], 0, start.radius_noise)
            bearing = start.bearing + factor * random_uniform(
                &self.rng[env], 0, start.bearing_noise)
            height = start.height + random_uniform(&self.rng[env], 0, start.height_noise)
            radius = clip(factor * radius, 110, 4500)
            self.positions[env, i, 0] = radius * cos(bearing)
            self.positions[env, i, 1] = radius * sin(bearing)
            self.positions[env, i, 2] = clip(factor * height, 110, 540)
            self.velocities[env, i, 0] = start.vx
            self.velocities[env, i, 1] = start.vy
            self.velocities[env, i, 2] = 0
            self.fates[env, i], self.moved[env, i] = FLYING, True
            if i >= self.blues:
                self.time_to_live[env, i - self.blues] = 2 * radius / RED.top_speed + 4
        memset(&self.counters[env, 0, 0], 0, self.blues * self.reds)
        memset(&self.under_fire[env, 0], 0, self.reds)
        self.ended[env] = False
        return 0

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef Fleet fleet
        cdef Events events
        cdef float* reward = reward_row(step, env)
        cdef int i
        memset(&events, 0, sizeof(events))

        if env + 1 < self.num_envs:
            self.prefetch(env + 1, step)
        self.load(env, &fleet)
        self.read_controls(env, step, &fleet)
        self.kernels.fly(&fleet)
        events.strays = self.kernels.count_strays(&fleet)
        self.land(env, &fleet, &events)
        self.fire(env, &fleet, &events)
        self.kernels.store(&fleet, &self.positions[env, 0, 0], &self.velocities[env, 0, 0])

        cdef float blue = blue_reward(&events), red = red_reward(&events)
        if self.joint:
            reward[0] = red if self.blue_scripted else blue
        else:
            for i in range(self.first_agent, self.last_agent):
                reward[i - self.first_agent] = blue if i < self.blues else red

        self.ended[env] = (
            not events.blues_left or not events.reds_left
            or self.red_scripted and (events.blue_out or events.timeout)
            or self.blue_scripted and (events.red_out or events.timeout))
        return TERMINATED if self.ended[env] else RUNNING

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef Fleet fleet
        cdef float[CAPACITY * VALUES] values
        cdef const uint8_t* fates = &self.fates[env, 0]
        cdef int32_t hits = 0, kills = 0
        cdef int i
        self.load(env, &fleet)
        self.kernels.describe(&fleet, values)
        if self.joint:
            self.observe_jointly(env, frame, values)
        else:
            self.observe_each(env, frame, values)
        for i in range(self.blues, self.drones):
            hits += fates[i] == HIT_TARGET
            kills += fates[i] == SHOT
        (<int32_t*>info_row(frame, env, 0))[0] = hits
        (<int32_t*>info_row(frame, env, 1))[0] = kills
        return 0

    cdef inline void prefetch(self, Py_ssize_t env, const Step* step) noexcept nogil:
        """Fetch an env's larger rows early. The observations push them out of the cache."""
        cdef size_t triples = self.drones * 3 * sizeof(float)
        mc_prefetch(&self.positions[env, 0, 0], triples)
        mc_prefetch(&self.velocities[env, 0, 0], triples)
        mc_prefetch(&self.time_to_live[env, 0], self.reds * sizeof(float))
        mc_prefetch(action_row(step, env, 0, 0), triples)
        mc_prefetch(reward_row(step, env), self.drones * sizeof(float))

    cdef inline void load(self, Py_ssize_t env, Fleet* fleet) noexcept nogil:
        self.kernels.load(
            fleet, self.blues, self.reds, &self.positions[env, 0, 0], &self.velocities[env, 0, 0],
            &self.fates[env, 0])

    cdef inline void read_controls(
        self, Py_ssize_t env, const Step* step, Fleet* fleet
    ) noexcept nogil:
        # A team is a group, so in every layout its agents' rows follow each other.
        cdef int first_red = 0 if self.joint else self.blues - self.first_agent
        if not self.blue_scripted:
            self.kernels.read_controls(
                fleet, 0, self.blues, <const float*>action_row(step, env, 0, 0))
        if not self.red_scripted:
            self.kernels.read_controls(
                fleet, self.blues, self.reds,
                <const float*>action_row(step, env, first_red, self.joint))
        if self.blue_scripted:
            self.kernels.script_blues(fleet)
        if self.red_scripted:
            self.kernels.script_reds(fleet)

    cdef inline void land(self, Py_ssize_t env, Fleet* fleet, Events* events) noexcept nogil:
        """End the flights that reached the zone or left the arena, and ground those shot before."""
        cdef uint8_t* fates = &self.fates[env, 0]
        cdef uint8_t* moved = &self.moved[env, 0]
        cdef float* time_to_live = &self.time_to_live[env, 0]
        cdef int blues = self.blues, i
        cdef float square, z
        cdef bint out
        for i in range(self.drones):
            moved[i] = fleet.living[i]
            if not moved[i]:
                if fates[i] == SHOT:
                    fleet.z[i] = 0
                continue
            square, z = fleet.x[i] * fleet.x[i] + fleet.y[i] * fleet.y[i], fleet.z[i]
            out = z <= 0 or z >= CEILING or square >= ARENA_RADIUS * ARENA_RADIUS
            if out:
                fates[i], fleet.living[i] = OUT_OF_BOUNDS, False
            if i < blues:
                events.blue_out |= out
                events.blues_left += not out
                continue
            if square + z * z < ZONE_RADIUS * ZONE_RADIUS:
                fates[i], fleet.living[i] = HIT_TARGET, False
                events.hits += 1
            time_to_live[i - blues] -= 1
            events.timeout |= time_to_live[i - blues] < 0
            events.red_out |= out
            events.reds_left += fleet.living[i]

    cdef inline void fire(self, Py_ssize_t env, const Fleet* fleet, Events* events) noexcept nogil:
        """Advance blue's counters. Red has none, as no time under its fire is enough to kill."""
        cdef int32_t[MAX_TEAM] targeted
        cdef uint8_t* under_fire = &self.under_fire[env, 0]
        cdef uint8_t* counter
        cdef int blue, red
        cdef bint killed
        self.kernels.find_targets(fleet, targeted)
        for red in range(self.reds):
            if not targeted[red] and not under_fire[red]:
                continue
            under_fire[red], killed = targeted[red], False
            for blue in range(self.blues):
                counter = &self.counters[env, blue, red]
                if targeted[red] and fleet.living[blue] and in_cone(fleet, blue, self.blues + red):
                    counter[0] += 1
                    killed |= counter[0] >= STEPS_TO_KILL
                else:
                    counter[0] = 0
            if killed:
                self.fates[env, self.blues + red] = SHOT
                events.kills += 1
                events.reds_left -= 1

    cdef inline void write_fire(
        self, Py_ssize_t env, void* blue_fire, void* red_fire
    ) noexcept nogil:
        cdef int blue, red
        memset(blue_fire, 0, self.blues * self.reds * sizeof(float))
        memset(red_fire, 0, self.blues * self.reds * sizeof(float))
        for red in range(self.reds):
            if self.under_fire[env, red]:
                for blue in range(self.blues):
                    (<float*>blue_fire)[blue * self.reds + red] = (
                        <float>self.counters[env, blue, red] / <float>STEPS_TO_KILL)

    cdef inline void observe_jointly(
        self, Py_ssize_t env, const Frame* frame, const float* values
    ) noexcept nogil:
        cdef const uint8_t* fates = &self.fates[env, 0]
        cdef uint8_t* blue_dead = <uint8_t*>obs_row(frame, env, 0, 4)
        cdef uint8_t* red_dead = <uint8_t*>obs_row(frame, env, 0, 5)
        cdef int blues = self.blues, reds = self.reds, i
        memcpy(obs_row(frame, env, 0, 0), values, blues * VALUES * sizeof(float))
        memcpy(obs_row(frame, env, 0, 1), values + blues * VALUES, reds * VALUES * sizeof(float))
        self.write_fire(env, obs_row(frame, env, 0, 2), obs_row(frame, env, 0, 3))
        for i in range(blues):
            blue_dead[i] = fates[i] != FLYING
        for i in range(reds):
            red_dead[i] = fates[blues + i] != FLYING
        alive_row(frame, env)[0] = not self.ended[env]

    cdef inline void observe_each(
        self, Py_ssize_t env, const Frame* frame, const float* values
    ) noexcept nogil:
        """The state is a row for each drone. An agent sees its own row and team, then the state."""
        cdef float[PADDED_STATE] state
        cdef const uint8_t* fates = &self.fates[env, 0]
        cdef uint8_t* alive = alive_row(frame, env)
        cdef int i, drones = self.drones, first = self.first_agent, last = self.last_agent
        for i in range(drones):
            memcpy(&state[i * ROW], values + i * VALUES, VALUES * sizeof(float))
            state[i * ROW + VALUES] = fates[i] == FLYING
        for i in range(first, last):
            alive[i - first] = fates[i] == FLYING
        if self.streaming:
            self.stream_rows(env, frame, state)
        else:
            self.copy_rows(env, frame, state)

    cdef inline void copy_rows(
        self, Py_ssize_t env, const Frame* frame, const float* state
    ) noexcept nogil:
        """Write the agents' observations, the state and the fire."""
        cdef size_t state_bytes = self.drones * ROW * sizeof(float)
        cdef float* obs
        cdef int i
        for i in range(self.first_agent, self.last_agent):
            obs = <float*>obs_row(frame, env, i - self.first_agent, 0)
            if self.moved[env, i]:
                memcpy(obs, state + i * ROW, VALUES * sizeof(float))
                obs[VALUES] = i >= self.blues
                memcpy(obs + ROW, state, state_bytes)
            else:
                memset(obs, 0, ROW * sizeof(float) + state_bytes)
        memcpy(state_row(frame, env, 0), state, state_bytes)
        self.write_fire(env, info_row(frame, env, 2), info_row(frame, env, 3))

    cdef inline void stream_rows(
        self, Py_ssize_t env, const Frame* frame, const float* state
    ) noexcept nogil:
        """Write what `copy_rows` does, past the cache."""
        cdef float[PADDED_STATE] heads
        cdef Stream stream
        cdef const uint8_t* moved = &self.moved[env, 0]
        cdef int i, size = self.drones * ROW, first = self.first_agent, last = self.last_agent
        cdef float* obs = <float*>obs_row(frame, env, 0, 0)
        cdef float* expected = obs
        # A stream's last line is shared with the next env, so it goes through the cache.
        mc_prefetch(<float*>obs_row(frame, env, last - first - 1, 0) + ROW + size - 1, 1)
        mc_prefetch(<float*>state_row(frame, env, 0) + size - 1, 1)
        memcpy(heads, state, size * sizeof(float))
        for i in range(first, last):
            heads[i * ROW + VALUES] = i >= self.blues
        open_stream(&stream, obs)
        for i in range(first, last):
            obs = <float*>obs_row(frame, env, i - first, 0)
            if obs != expected:  # Each team has an array of its own in this layout.
                close_stream(&stream)
                open_stream(&stream, obs)
            if moved[i]:
                append(&stream, &heads[i * ROW], ROW)
                append(&stream, state, size)
            else:
                append_zeros(&stream, ROW + size)
            expected = obs + ROW + size
        close_stream(&stream)
        open_stream(&stream, <float*>state_row(frame, env, 0))
        append(&stream, state, size)
        close_stream(&stream)
        if memchr(&self.under_fire[env, 0], True, self.reds):
            self.write_fire(env, info_row(frame, env, 2), info_row(frame, env, 3))
        else:
            stream_zeros(<float*>info_row(frame, env, 2), self.blues * self.reds)
            stream_zeros(<float*>info_row(frame, env, 3), self.blues * self.reds)
        finish_streams()
