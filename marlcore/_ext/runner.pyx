"""Drives a range of games.

This is the code that knows autoreset, time limits, action repeat, final frames, crashes and
episode statistics. All its state is in the block, so any process or thread can run any row.
"""

import numpy as np

cimport cython
from libc.stdint cimport uintptr_t
from libc.string cimport memchr, memcpy, memset

from marlcore._ext.game cimport CRASHED, RUNNING, TERMINATED, TRUNCATED, Frame, Step


cdef extern from "<alloca.h>" nogil:
    void* alloca(size_t size)


# An env's phase. Snapshots store these numbers, and the roles'.
cdef enum:
    UNSTARTED = 0
    PLAYING = 1
    ENDED = 2
    LOST = 3  # ended, and the env that could show the ending is gone

# An agent's role in this episode.
cdef enum:
    ABSENT = 0
    TAKING_PART = 1
    FLAGGED = 2

cdef enum:
    SAME_STEP, NEXT_STEP, DISABLED

cdef enum:
    DO_STEP = 0
    DO_RESET = 1
    DO_HOLD = 2
    DO_STOP = 3  # a wrapper has ended the episode: hold the env as if it had ended by itself
    WAS_REBUILT = 4  # added to a command: the env failed at it, and is a new one now

# The two values of each setting that can change between episodes.
cdef enum:
    IN_USE = 0
    UPCOMING = 1

# Envs are stepped a tile at a time, so that the bookkeeping runs in long loops while they are
# still in the cache.
cdef enum:
    MAX_TILE = 128
    TILE_BYTES = 32768
    NARROW_ROW = 32  # bytes; clearing all such rows is faster than finding the used ones

STEP, RESET, HOLD, STOP, REBUILT = DO_STEP, DO_RESET, DO_HOLD, DO_STOP, WAS_REBUILT
AUTORESET_MODES = ("same_step", "next_step", "disabled")


cdef inline uint8_t* row(const Column* column, Py_ssize_t env) noexcept nogil:
    return <uint8_t*>column.data + env * column.stride


cdef inline void settle_flags(
    uint8_t* roles, uint8_t* terminated, uint8_t* truncated, const uint8_t* alive, Py_ssize_t count
) noexcept nogil:
    """Let each agent keep its first flag alone, and note who has joined."""
    cdef Py_ssize_t i
    cdef uint8_t role, ends, cut
    for i in range(count):
        role = roles[i]
        ends = (terminated[i] != 0) & (role != FLAGGED)
        cut = (truncated[i] != 0) & (role != FLAGGED) & (ends ^ 1)
        terminated[i] = ends
        truncated[i] = cut
        role |= (role == ABSENT) & (alive[i] != 0)
        roles[i] = max(role, <uint8_t>(FLAGGED * (ends | cut)))


@cython.final
cdef class Runner:
    """Carries out each row's command, and writes every output of that row."""

    def __init__(
        self, Game game not None, layout, block, autoreset, step_limit, bint tiled=True,
        int action_repeat=1,
    ):
        """Without `tiled`, each env is stepped and observed before the next is touched.

        `step_limit` counts the game's own steps, of which a transition has up to `action_repeat`.
        """
        self.game, self.action_repeat = game, action_repeat
        self.episode_settings = game.episode_setting_rows
        plan = layout.frame_plan
        self.at = {
            **{column.name.replace(" ", "_"): i for i, column in enumerate(layout.fixed_columns)},
            **{key: plan[key] for key in ("alive", "active", "episode_step")},
            "shown": layout.shown,
        }
        self.outcome_columns = np.array(layout.outcome_columns, np.intp)
        self.block = block
        self.base = <char*><uintptr_t>block.ctypes.data
        self.table = np.array([(c.offset, c.pitch, c.row_bytes) for c in layout.columns], np.intp)
        self.obs_places = layout.obs_places()
        self.mask_places = layout.mask_places()
        self.action_places = layout.action_places()
        self.idle_masks, self.free_masks = layout.mask_templates()
        sizes = [cohort.size for cohort in layout.cohorts]
        self.mask_widths = np.repeat(np.array(layout.mask_widths, np.intp), sizes)
        pairs = [(layout.live + self.at.active, layout.acting)] + [
            (layout.live + mask, legal) for mask, legal in zip(layout.masks, layout.legal)
            if mask >= 0]
        self.mirrors = np.array([p for p in pairs if p[0] != p[1]], np.intp).reshape(-1, 2)
        self.agents = len(layout.spec.agents)
        self.num_envs = layout.num_envs
        self.frame_size = layout.frame_size
        self.first_leaf = layout.first_leaf
        self.first_state, self.first_info = layout.first_state, layout.first_info
        self.live, self.final, self.kept = layout.live, layout.final, layout.kept
        self.dirty, self.choices = layout.dirty, layout.choices
        self.pool_size = layout.columns[layout.dirty].copies // layout.frame_size
        frame_bytes = sum([c.row_bytes for c in layout.columns[layout.live:layout.final]])
        self.tile = max(1, min(MAX_TILE, TILE_BYTES // frame_bytes)) if tiled else 1
        self.autoreset = AUTORESET_MODES.index(autoreset)
        self.step_limit = step_limit or 0
        self.turn_based = layout.spec.turn_based
        self.padded = layout.padded
        self.has_masks = any(layout.mask_widths)
        self.game_writes_masks = layout.spec.masks

    def run(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first):
        """Run rows `start` to `stop` of the call whose first env is `first`, holding the GIL."""
        if not 0 <= first <= start <= stop <= self.num_envs or first == self.num_envs:
            raise IndexError(f"rows {start} to {stop} from {first} of {self.num_envs}")
        self.run_rows(start, stop, first)

    cdef int run_rows(self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t first) except -1 nogil:
        cdef Py_ssize_t i, env, count = self.table.shape[0]
        cdef Column* columns = <Column*>alloca(count * sizeof(Column))
        cdef Call call
        call.columns = columns
        call.choices = <uint8_t*>self.base + self.table[self.choices, 0] + first * count
        for i in range(count):
            columns[i].data = self.base + self.table[i, 0] + call.choices[i] * self.table[i, 1]
            columns[i].stride = self.table[i, 2]
        call.step.columns = columns
        call.step.actions = <const Place*>&self.action_places[0, 0, 0]
        call.step.leaves = self.action_places.shape[1]
        call.step.agents = self.agents
        call.step.reward = <float*>columns[self.at.reward].data
        call.step.terminated = <uint8_t*>columns[self.at.terminated].data
        call.step.truncated = <uint8_t*>columns[self.at.truncated].data
        call.step.steps = <int32_t*>columns[self.at.steps].data
        self.open_frame(&call.live, columns, False)
        self.open_frame(&call.final, columns, True)
        self.clear_rows(&call, start, stop)

        cdef const uint8_t* commands = row(&columns[self.at.command], 0)
        cdef const uint8_t* phases = row(&columns[self.at.phase], 0)
        cdef const Column* output
        cdef Py_ssize_t last
        while start < stop:
            env, last = start, min(stop, start + self.tile)
            while env < last and commands[env] == DO_STEP and phases[env] == PLAYING:
                env += 1
            if env > start:
                self.play(&call, start, env)
            else:
                self.obey(&call, env, commands[env])
                env += 1
            for i in range(self.mirrors.shape[0]):
                output = &columns[self.mirrors[i, 0]]
                memcpy(
                    row(&columns[self.mirrors[i, 1]], start), row(output, start),
                    (env - start) * output.stride)
            start = env
        return 0

    cdef void open_frame(self, FullFrame* frame, const Column* columns, bint final) noexcept nogil:
        frame.columns = columns + (self.final if final else self.live)
        frame.obs = <const Place*>&self.obs_places[0, 0, 0]
        frame.masks = <const Place*>&self.mask_places[0, 0, 0]
        frame.leaves = self.obs_places.shape[1]
        frame.first_state = self.first_state
        frame.first_info = self.first_info
        frame.agents = self.agents
        frame.alive = row(&frame.columns[self.at.alive], 0)
        frame.active = row(&frame.columns[self.at.active], 0)
        frame.steps = <int32_t*>columns[self.at.steps].data
        frame.is_final = final

    cdef void clear_rows(self, const Call* call, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """Zero the outcome, and the rows that earlier endings left in these final arrays."""
        cdef Py_ssize_t i
        cdef const Column* column
        cdef uint8_t* marks
        cdef uint8_t* mark
        for i in range(self.outcome_columns.shape[0]):
            column = &call.columns[self.outcome_columns[i]]
            memset(row(column, start), 0, (stop - start) * column.stride)
        for i in range(self.frame_size):
            column = &call.final.columns[i]
            marks = dirty_marks(self, call, i)
            mark = <uint8_t*>memchr(marks + start, 1, stop - start)
            if mark != NULL and column.stride <= NARROW_ROW:
                memset(marks + start, 0, stop - start)
                memset(row(column, start), 0, (stop - start) * column.stride)
                continue
            while mark != NULL:
                mark[0] = 0
                memset(row(column, mark - marks), 0, column.stride)
                mark = <uint8_t*>memchr(mark, 1, marks + stop - mark)

    cdef int play(self, const Call* call, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        """Make a real transition in each env of a tile."""
        cdef Py_ssize_t i, agents = self.agents, count = stop - start, at = start * self.agents
        cdef double* returns = <double*>call.columns[self.at.returns].data + at
        cdef const float* reward = call.step.reward + at
        cdef int statuses[MAX_TILE]
        self.tick(call, start, stop, statuses)
        if self.action_repeat > 1:
            self.repeat(call, start, stop, statuses)
        memset(call.columns[self.at.valid].data + start, 1, count)
        for i in range(count * agents):
            returns[i] += reward[i]

        # Endings are set aside without a branch, as they cannot be predicted.
        cdef uint8_t running[MAX_TILE]
        cdef uint8_t ended[MAX_TILE]
        cdef Py_ssize_t endings = 0
        for i in range(count):
            running[i - endings] = ended[endings] = i
            endings += statuses[i] != RUNNING
        self.before_observing(&call.live, start, stop)
        for i in range(count - endings):
            self.game.observe(start + running[i], <const Frame*>&call.live)
        for i in range(endings):
            memset(call.live.alive + at + ended[i] * agents, 0, agents)
        self.after_observing(&call.live, start, stop, False)
        settle_flags(
            <uint8_t*>call.columns[self.at.roles].data + at, call.step.terminated + at,
            call.step.truncated + at, call.live.alive + at, count * agents)
        for i in range(endings):
            self.end(call, start + ended[i], statuses[ended[i]])
        return 0

    cdef inline int tick(
        self, const Call* call, Py_ssize_t start, Py_ssize_t stop, int* statuses
    ) except -1 nogil:
        """Take one of the game's own steps in each env, and enforce the time limit."""
        cdef int32_t* steps = <int32_t*>call.step.steps + start
        cdef int32_t limit = self.step_limit
        cdef Py_ssize_t i
        self.game.step_many(start, stop, <const Step*>&call.step, statuses)
        for i in range(stop - start):
            steps[i] += statuses[i] != CRASHED
            statuses[i] += TRUNCATED * ((statuses[i] == RUNNING) & (steps[i] == limit))
        return 0

    cdef int repeat(
        self, const Call* call, Py_ssize_t start, Py_ssize_t stop, int* statuses
    ) except -1 nogil:
        """Take the remaining steps of a transition. Rewards add up, and a first flag stays."""
        cdef Py_ssize_t i, first, last, count = stop - start, slots = count * self.agents
        cdef float* reward = call.step.reward + start * self.agents
        cdef uint8_t* terminated = call.step.terminated + start * self.agents
        cdef uint8_t* truncated = call.step.truncated + start * self.agents
        cdef double* earned = <double*>alloca(slots * (sizeof(double) + 2))
        cdef uint8_t* was_terminated = <uint8_t*>(earned + slots)
        cdef uint8_t* was_truncated = was_terminated + slots
        cdef int taken = 1
        cdef uint8_t unflagged
        memset(earned, 0, slots * (sizeof(double) + 2))
        while True:
            for i in range(slots):
                earned[i] += reward[i]
                unflagged = (was_terminated[i] | was_truncated[i]) == 0
                was_terminated[i] |= unflagged & (terminated[i] != 0)
                was_truncated[i] |= unflagged & (truncated[i] != 0)
            first = 0
            while first < count and statuses[first] != RUNNING:
                first += 1
            if taken == self.action_repeat or first == count:
                break
            taken += 1
            memset(reward, 0, slots * sizeof(float))
            memset(terminated, 0, slots)
            memset(truncated, 0, slots)
            while first < count:  # each run of envs that have not ended
                last = first
                while last < count and statuses[last] == RUNNING:
                    last += 1
                if last > first:
                    self.tick(call, start + first, start + last, statuses + first)
                first = last + 1
        for i in range(slots):
            reward[i] = <float>earned[i]
        memcpy(terminated, was_terminated, slots)
        memcpy(truncated, was_truncated, slots)
        return 0

    cdef inline int32_t transitions(self, int32_t steps) noexcept nogil:
        """Count the batch's steps from the game's. Only an episode's last can be cut short."""
        return steps // self.action_repeat + (steps % self.action_repeat != 0)

    cdef int obey(self, const Call* call, Py_ssize_t env, int command) except -1 nogil:
        """Carry out any command but a real transition."""
        cdef const Column* columns = call.columns
        cdef uint8_t* phase = row(&columns[self.at.phase], env)
        if command & WAS_REBUILT:
            command -= WAS_REBUILT
            columns[self.at.crashed].data[env] = 1
            phase[0] = LOST
            if command != DO_RESET and columns[self.at.kept_phase].data[env] == PLAYING:
                memcpy(
                    row(&columns[self.at.roles], env), row(&columns[self.at.kept_roles], env),
                    self.agents)
                return self.end(call, env, CRASHED)
        if command == DO_STOP and phase[0] == PLAYING:
            phase[0] = ENDED
        if command == DO_RESET or (command == DO_STEP and self.autoreset != DISABLED):
            return self.begin(call, env)
        if phase[0] == LOST:
            self.repeat_kept(call, self.live, env)
            return 0
        return self.show(&call.live, env, phase[0] == ENDED)

    cdef int begin(self, const Call* call, Py_ssize_t env) except -1 nogil:
        cdef Py_ssize_t i
        cdef uint8_t* roles = row(&call.columns[self.at.roles], env)
        cdef double* returns = <double*>row(&call.columns[self.at.returns], env)
        (<int32_t*>call.columns[self.at.steps].data)[env] = 0
        for i in range(self.episode_settings.shape[0]):
            self.episode_settings[i, IN_USE, env] = self.episode_settings[i, UPCOMING, env]
        self.game.reset(env)
        self.show(&call.live, env, False)
        call.columns[self.at.phase].data[env] = PLAYING
        for i in range(self.agents):
            returns[i] = 0
            roles[i] = TAKING_PART if call.live.alive[env * self.agents + i] else ABSENT
        return 0

    cdef int end(self, const Call* call, Py_ssize_t env, int status) except -1 nogil:
        """Write the final frame, the last flags and the statistics; then the live frame."""
        cdef const Column* columns = call.columns
        cdef Py_ssize_t i, agents = self.agents
        cdef uint8_t* phase = row(&columns[self.at.phase], env)
        cdef uint8_t* roles = row(&columns[self.at.roles], env)
        cdef uint8_t* terminated = row(&columns[self.at.terminated], env)
        cdef uint8_t* truncated = row(&columns[self.at.truncated], env)
        cdef uint8_t* remaining = terminated if status == TERMINATED else truncated
        cdef const double* returns = <double*>row(&columns[self.at.returns], env)
        for i in range(self.frame_size):
            dirty_marks(self, call, i)[env] = 1
        if phase[0] == LOST:
            self.repeat_kept(call, self.final, env)
        else:
            phase[0] = ENDED
            self.show(&call.final, env, True)

        if status == CRASHED:
            columns[self.at.crashed].data[env], columns[self.at.valid].data[env] = 1, 0
            memset(call.step.reward + env * agents, 0, agents * sizeof(float))
            memset(terminated, 0, agents)
            memset(truncated, 0, agents)
        else:
            (<int32_t*>columns[self.at.episode_length].data)[env] = self.transitions(
                call.step.steps[env])
            for i in range(agents):
                (<float*>row(&columns[self.at.episode_return], env))[i] = <float>returns[i]
        for i in range(agents):
            if roles[i] == TAKING_PART or (
                    roles[i] == ABSENT and call.final.alive[env * agents + i]):
                roles[i] = FLAGGED
                remaining[i] = 1
            columns[self.at.timeout].data[env] |= truncated[i]
        columns[self.at.done].data[env] = 1
        return self.obey(call, env, DO_RESET if self.autoreset == SAME_STEP else DO_HOLD)

    cdef int show(self, const FullFrame* frame, Py_ssize_t env, bint over) except -1 nogil:
        """Have the game write its current frame; `over` if nobody will act on it."""
        self.before_observing(frame, env, env + 1)
        self.game.observe(env, <const Frame*>frame)
        self.after_observing(frame, env, env + 1, over)
        return 0

    cdef inline void before_observing(
        self, const FullFrame* frame, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        cdef Py_ssize_t i, count = stop - start
        if self.padded:
            for i in range(self.first_leaf, self.first_state):
                memset(row(&frame.columns[i], start), 0, count * frame.columns[i].stride)
        memset(frame.alive + start * self.agents, 1, count * self.agents)
        if self.turn_based:
            memset(frame.active + start * self.agents, 0, count * self.agents)

    cdef inline void after_observing(
        self, const FullFrame* frame, Py_ssize_t start, Py_ssize_t stop, bint over
    ) noexcept nogil:
        cdef Py_ssize_t i, count = stop - start, slots = (stop - start) * self.agents
        cdef const uint8_t* alive = frame.alive + start * self.agents
        cdef uint8_t* active = frame.active + start * self.agents
        cdef int32_t* episode_step = <int32_t*>row(&frame.columns[self.at.episode_step], start)
        if self.action_repeat == 1:
            memcpy(episode_step, frame.steps + start, 4 * count)
        else:
            for i in range(count):
                episode_step[i] = self.transitions(frame.steps[start + i])
        memset(row(&frame.columns[self.at.shown], start), 1, count)
        if over:
            memset(active, 0, slots)
        elif self.turn_based:
            for i in range(slots):
                active[i] &= alive[i]
        else:
            memcpy(active, alive, slots)
        if self.has_masks:
            for i in range(start, stop):
                self.narrow_masks(frame, i, over)

    cdef void narrow_masks(self, const FullFrame* frame, Py_ssize_t env, bint over) noexcept nogil:
        cdef const uint8_t* playing = (frame.alive if over else frame.active) + env * self.agents
        cdef Py_ssize_t i
        for i in range(self.agents):
            if not (playing[i] and self.game_writes_masks) and self.mask_widths[i]:
                memcpy(
                    row(&frame.columns[frame.masks[i].column], env) + frame.masks[i].offset,
                    &self.free_masks[i, 0] if playing[i] else &self.idle_masks[i, 0],
                    self.mask_widths[i])

    cdef void repeat_kept(self, const Call* call, Py_ssize_t frame, Py_ssize_t env) noexcept nogil:
        cdef const Column* target = call.columns + frame
        cdef const Column* kept = call.columns + self.kept
        cdef Py_ssize_t i
        for i in range(self.frame_size):
            memcpy(row(&target[i], env), row(&kept[i], env), kept[i].stride)
        memset(row(&target[self.at.active], env), 0, self.agents)


cdef inline uint8_t* dirty_marks(Runner runner, const Call* call, Py_ssize_t i) noexcept nogil:
    """Which envs' rows are not zero in the copy of final column `i` that this call fills."""
    cdef Py_ssize_t copy = i * runner.pool_size + call.choices[runner.final + i]
    return <uint8_t*>call.columns[runner.dirty].data + copy * runner.table[runner.dirty, 1]
