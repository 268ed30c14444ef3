"""Python envs as a Game: each has a Reader that holds its current frame, written out from here."""

import warnings
from copy import deepcopy

import numpy as np

from marlcore.layout.spaces import space_of_state
from marlcore.layout.trees import detached
from marlcore._ext.python_envs.writes import Codec as make_codec, MaskWriter as make_mask_writer

cimport cython
from libc.string cimport memset

from marlcore._ext.game cimport (
    CRASHED, RUNNING, TERMINATED, TRUNCATED, Frame, active_row, alive_row, mask_row, reward_row,
    terminated_row, truncated_row,
)
from marlcore._ext.python_envs.writes cimport Codec, MaskWriter

#: What `progress[1]` means.
PHASES = ("construct", "reset", "step", "call", "close")

cdef enum:
    RESETTING = 1
    STEPPING = 2

cdef object NUMPY_TRUE = np.True_, NUMPY_FALSE = np.False_
cdef type NUMPY_FLOAT = np.floating


cdef class Reader:
    """One env. A subclass speaks its protocol: `begin` after a reset, `advance` for a step."""

    def __init__(self, env, agents, reset_env, state_source):
        self.env, self.agents, self.count = env, list(agents), len(agents)
        self.slot_of = {agent: slot for slot, agent in enumerate(self.agents)}
        self.reset_env, self.step_env, self.state_source = reset_env, env.step, state_source
        self.looks_for_masks = True
        self.obs, self.masks = [None] * self.count, [None] * self.count
        self.alive, self.active, self.had_mask = np.zeros((3, self.count), np.uint8)

    def restart(self):
        """Begin an episode, with the seed and options that are waiting for it."""
        if not self.already_reset:
            options = self.next_options if self.has_next_options else deepcopy(self.kept_options)
            seed, self.next_seed, self.has_next_options = self.next_seed, None, False
            self.begin(self.reset_env(seed, options))
            self.read_state(False)
        self.already_reset = self.over = False
        self.info_due = True

    cdef int begin(self, result) except -1:
        raise NotImplementedError

    cdef int advance(self, PythonGame game) except -1:
        """Step the env with `game.action`, report to `game.pay` and `game.flag`, give a status."""
        raise NotImplementedError

    cdef int wind_up(self) except -1:
        """Do what the protocol asks after an ending. Return whether the env plays on after all."""
        return 0

    cdef int see(self, Py_ssize_t slot, obs, info) except -1:
        """Hold an agent's observation, and its mask from there or from its info."""
        if obs is None and self.alive[slot]:
            raise ValueError(f"agent {self.agents[slot]!r} is alive but has no observation")
        self.obs[slot] = obs
        if self.looks_for_masks:
            mask = obs.get("action_mask") if isinstance(obs, dict) else None
            if mask is None and isinstance(info, dict):
                mask = info.get("action_mask")
            self.masks[slot] = mask
        return 0

    cdef int review_mask(self, Py_ssize_t slot, bint allows) except -1:
        """Of an agent who must act. Both slips change the game, so neither passes in silence."""
        cdef bint given = self.masks[slot] is not None
        if not allows or (self.had_mask[slot] and not given):
            problem = "allows nothing, so it gets action 0" if given else "is gone, so all is legal"
            warnings.warn(f"agent {self.agents[slot]!r}: its action_mask {problem}", RuntimeWarning)
        self.had_mask[slot] |= given
        return 0

    cdef int read_state(self, bint terminated) except -1:
        if self.state_source is None:
            return 0
        try:
            self.state = self.state_source()
        except Exception as error:
            # It may be inherited or forwarded, and not really there.
            absent = isinstance(error, NotImplementedError) or (
                isinstance(error, AttributeError) and "'state'" in str(error))
            if absent and not self.needs_state:
                self.state_source = None
            elif terminated:  # nothing bootstraps from it; magent2 fails once a team is gone
                warnings.warn(
                    f"state() raised {error!r} after the episode terminated, so the final state "
                    "repeats the one before", RuntimeWarning)
            else:
                error.add_note("To do without the global state, pass state=False to vectorize")
                raise
        return 0

    def reads_state(self):
        return self.state_source is not None

    def has_waiting_agents(self):
        """Whether some living agent is not to act on the present frame."""
        return False

    def shown_state_space(self):
        """The space of the present frame's state, or None if it has none."""
        return None if self.state is None else space_of_state(self.state)

    def settle(self, bint has_masks, state_space):
        """Stop looking for what the batch has no room for."""
        self.looks_for_masks, self.needs_state = has_masks, state_space is not None
        if state_space is None:
            self.state_source = None

    def watch_limit(self, Py_ssize_t limit, on_early_end):
        """Call `on_early_end(steps)` for an episode that ends earlier, if none was longer."""
        self.asked_limit, self.on_early_end = limit, on_early_end


@cython.final
cdef class PythonGame(Game):
    """`readers[env]` is None until that env is built. `progress` is (env, phase) of the moment."""

    def __init__(self, num_envs, step_limit, action_repeat, progress, before_seeded_reset):
        self.num_envs, self.step_limit = num_envs, step_limit or 0
        self.action_repeat = action_repeat
        self.readers = [None] * num_envs
        self.progress, self.before_seeded_reset = progress, before_seeded_reset
        self.objects = []
        self.infos = InfoWriter()

    def bind(self, layout, bint is_mixed):
        """Write to that layout. In a mixed batch, envs differ in agents and sizes."""
        self.layout, self.is_mixed, self.turn_based = layout, is_mixed, layout.spec.turn_based
        self.shared_codecs = self.codecs_for(layout.spec)
        state = layout.spec.state_space
        self.state_codec = (
            None if state is None else make_codec("state", state, state, self.objects))
        for reader in filter(None, self.readers):
            self.fit(reader)

    def fit(self, Reader reader not None):
        """Give an env's reader the means to move its values to and from the layout."""
        codecs = self.codecs_for(reader.spec) if self.is_mixed else self.shared_codecs
        reader.places, reader.obs_codecs, reader.action_codecs, reader.mask_writers = codecs
        reader.state_codec = None if self.is_mixed else self.state_codec

    def codecs_for(self, spec):
        layout, made = self.layout, {}
        slot_of = {agent: slot for slot, agent in enumerate(layout.spec.agents)}
        places = np.array([slot_of[agent] for agent in spec.agents], np.intp)
        cohorts = [cohort for cohort in layout.cohorts for _ in range(cohort.size)]

        def for_each_agent(make, spaces, shared):
            """Agents with the same space share one."""
            result = []
            for place, own in zip(places, spaces):
                key = (make, id(own), cohorts[place].name)
                if key not in made:
                    made[key] = make(own, getattr(cohorts[place], shared))
                result.append(made[key])
            return result

        return (
            places,
            for_each_agent(
                lambda own, shared: make_codec("obs", own, shared, self.objects),
                spec.observation_spaces, "observation_space"),
            for_each_agent(
                lambda own, shared: make_codec("action", own, shared, self.objects),
                spec.action_spaces, "action_space"),
            for_each_agent(make_mask_writer, spec.action_spaces, "action_space")
            if layout.spec.masks else None,
        )

    cdef Reader enter(self, Py_ssize_t env, int phase):
        self.progress[0], self.progress[1] = env, phase
        self.env, self.reader = env, self.readers[env]
        if self.reader is None:
            raise RuntimeError("it was lost with its worker")
        return self.reader

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        with gil:
            self.enter(env, RESETTING)
            if self.reader.next_seed is not None:
                self.before_seeded_reset(self.reader.next_seed)
            self.reader.restart()
        return 0

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef int status
        with gil:
            self.rows = step
            status = self.play(self.enter(env, STEPPING), step.steps[env])
        return status

    cdef int play(self, Reader reader, Py_ssize_t taken) except -1:
        """Take one of the env's own steps, after `taken` earlier ones, and return its status."""
        cdef Py_ssize_t slot
        cdef list last_views = None
        cdef bint at_limit = taken + 1 == reader.terminates_at
        self.is_repeating = taken % self.action_repeat != 0
        if self.is_repeating:  # whoever died earlier in this transition still shows its last view
            last_views = [
                None if reader.alive[slot] else detached(reader.obs[slot])
                for slot in range(reader.count)]
        were_alive = np.array(reader.alive) if at_limit else None
        cdef int status = reader.advance(self)
        if last_views is not None:
            reader.obs = [old if new is None else new for old, new in zip(last_views, reader.obs)]
        if at_limit and status == TERMINATED:
            status = TRUNCATED
            for slot in np.flatnonzero(were_alive):
                reader.alive[slot] = True
                self.flag(slot, False, False)
        reader.info_due = status != CRASHED
        reader.over = status != RUNNING or taken + 1 == self.step_limit
        if status != CRASHED and (reader.over or (taken + 1) % self.action_repeat == 0):
            reader.read_state(status == TERMINATED)
        if status != RUNNING and reader.wind_up():
            for slot in range(reader.count):
                self.flag(slot, False, False)
            status, reader.over = RUNNING, taken + 1 == self.step_limit
            reader.read_state(False)
        reader.longest = max(reader.longest, taken + 1)
        if reader.longest == taken + 1 < reader.asked_limit and status in (TERMINATED, TRUNCATED):
            reader.on_early_end(taken + 1)
        return status

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        with gil:
            # A held env has been neither stepped nor reset in this call.
            phase = self.progress[1] if self.progress[0] == env else RESETTING
            write_frame(self, self.enter(env, phase), env, frame)
        return 0

    cdef object action(self, Py_ssize_t slot):
        cdef Reader reader = self.reader
        value = (<Codec>reader.action_codecs[slot]).read(
            self.rows, self.env, reader.places[slot], self.action_objects)
        if reader.map_action is not None:
            return reader.map_action(slot, value)
        if self.is_repeating and reader.mend_action is not None and reader.masks[slot] is not None:
            return reader.mend_action(slot, value, reader.masks[slot])
        return value

    cdef int pay(self, Py_ssize_t slot, reward) except -1:
        if not (type(reward) is float or type(reward) is int or isinstance(reward, NUMPY_FLOAT)):
            reward = single_number(reward, self.reader, slot, "reward")
        reward_row(self.rows, self.env)[self.reader.places[slot]] = <double>reward
        return 0

    cdef void flag(self, Py_ssize_t slot, bint terminated, bint truncated) noexcept:
        terminated_row(self.rows, self.env)[self.reader.places[slot]] = terminated
        truncated_row(self.rows, self.env)[self.reader.places[slot]] = truncated

    cdef bint truth(self, Py_ssize_t slot, value, str name) except -1:
        if value is False or value is NUMPY_FALSE:
            return False
        if value is True or value is NUMPY_TRUE:
            return True
        return single_number(value, self.reader, slot, name) != 0


cdef object single_number(value, Reader reader, Py_ssize_t slot, str name):
    array = np.asarray(value)
    if array.size == 1 and array.dtype.kind in "biuf":
        return array.item()
    problem = f"agent {reader.agents[slot]!r}: {name} must be one number, not {value!r:.80}"
    if array.size > 1 and reader.could_be_multi_agent:
        problem += '. If that is one for each agent, pass protocol="multi_agent"'
    if array.size > 1 and name == "reward":
        problem += (
            ". To learn from a vector of objectives, weigh them in a wrapper that leaves the "
            "vector in the info, such as mo_gymnasium.wrappers.LinearReward(env)")
    raise ValueError(problem)


cdef int write_frame(PythonGame game, Reader reader, Py_ssize_t env, const Frame* frame) except -1:
    cdef Py_ssize_t slot = 0, place
    cdef uint8_t* alive = alive_row(frame, env)
    cdef uint8_t* active = active_row(frame, env)
    cdef MaskWriter writer
    cdef bint allows
    if game.is_mixed:  # the slots that this env lacks
        memset(alive, 0, len(game.layout.spec.agents))
    try:
        for slot in range(reader.count):
            place = reader.places[slot]
            alive[place], active[place] = reader.alive[slot], reader.active[slot]
            value = reader.obs[slot]
            if value is None:
                (<Codec>reader.obs_codecs[slot]).clear(frame, env, place)
            else:
                (<Codec>reader.obs_codecs[slot]).write(value, frame, env, place)
            if reader.mask_writers is not None and alive[place]:
                writer = reader.mask_writers[slot]
                if writer.padded_width:
                    allows = writer.write(reader.masks[slot], mask_row(frame, env, place))
                    if not reader.over and (active[place] or not game.turn_based):
                        reader.review_mask(slot, allows)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"agent {reader.agents[slot]!r}: {error}") from None
    if game.state_codec is not None:
        write_state(game, reader, env, frame)
    if reader.info_due:
        write_infos(game.infos, reader, env, frame.is_final)
        reader.info_due = frame.is_final  # once in the live frame, so nothing is counted twice
    return 0


cdef int write_state(PythonGame game, Reader reader, Py_ssize_t env, const Frame* frame) except -1:
    cdef bint is_absent = reader.state is None and not reader.needs_state
    if is_absent or game.is_mixed:
        (<Codec>game.state_codec).clear(frame, env, -1)
    if is_absent or (game.is_mixed and not reader.needs_state):
        return 0
    if reader.state_codec is None:
        own = reader.spec.state_space or reader.shown_state_space()
        reader.state_codec = make_codec("state", own, game.layout.spec.state_space, game.objects)
    return (<Codec>reader.state_codec).write(reader.state, frame, env, -1)


cdef int write_infos(InfoWriter infos, Reader reader, Py_ssize_t env, bint final) except -1:
    infos.write(reader.env_info, final, env, -1)
    if reader.agent_infos is None:
        return 0
    for name, info in (<dict>reader.agent_infos).items():
        if type(info) is dict and not <dict>info:
            continue
        slot = reader.slot_of.get(name)
        if slot is None:
            infos.write({name: info}, final, env, -1)
        else:
            infos.write(info, final, env, reader.places[slot])
    return 0
