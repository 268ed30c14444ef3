"""Python envs as a Game: each has a Reader that holds its current frame, written out from here."""

import warnings
from copy import deepcopy

import numpy as np

from marlcore._ext.python_envs.writes import Codec as make_codec, MaskWriter as make_mask_writer

cimport cython

from marlcore._ext.game cimport (
    CRASHED, RUNNING, TERMINATED, Frame, active_row, alive_row, mask_row, reward_row,
    terminated_row, truncated_row,
)
from marlcore._ext.python_envs.writes cimport Codec, MaskWriter

#: What `progress[1]` means.
PHASES = ("construct", "reset", "step", "call")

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
        """What the protocol asks for after an ending, once that frame has been read."""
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

    def settle(self, bint has_masks, bint has_state):
        """Stop looking for what the batch has no room for."""
        self.looks_for_masks, self.needs_state = has_masks, has_state
        if not has_state:
            self.state_source = None


@cython.final
cdef class PythonGame(Game):
    """`readers[env]` is None until that env is built. `progress` is (env, phase) of the moment."""

    def __init__(self, num_envs, step_limit, progress, before_seeded_reset):
        self.num_envs, self.step_limit = num_envs, step_limit or 0
        self.readers = [None] * num_envs
        self.progress, self.before_seeded_reset = progress, before_seeded_reset
        self.objects = []
        self.infos = InfoWriter()

    def bind(self, layout):
        spec = layout.spec
        self.turn_based = spec.turn_based
        made = {}

        def for_each_agent(make, spaces, shared):
            """Agents with the same space share one."""
            result = []
            for cohort in layout.cohorts:
                for own in spaces[cohort.slots]:
                    key = (make, id(own), cohort.name)
                    if key not in made:
                        made[key] = make(own, getattr(cohort, shared))
                    result.append(made[key])
            return result

        self.obs_codecs = for_each_agent(
            lambda own, shared: make_codec("obs", own, shared, self.objects),
            spec.observation_spaces, "observation_space")
        self.action_codecs = for_each_agent(
            lambda own, shared: make_codec("action", own, shared, self.objects),
            spec.action_spaces, "action_space")
        self.mask_writers = self.state_codec = None
        if spec.masks:
            self.mask_writers = for_each_agent(make_mask_writer, spec.action_spaces, "action_space")
        if spec.state_space is not None:
            self.state_codec = make_codec("state", spec.state_space, spec.state_space, self.objects)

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
            status = self.enter(env, STEPPING).advance(self)
            self.reader.info_due = status != CRASHED
            self.reader.over = status != RUNNING or step.steps[env] + 1 == self.step_limit
            if status != CRASHED:
                self.reader.read_state(status == TERMINATED)
            if status != RUNNING:
                self.reader.wind_up()
        return status

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        with gil:
            # A held env has been neither stepped nor reset in this call.
            phase = self.progress[1] if self.progress[0] == env else RESETTING
            write_frame(self, self.enter(env, phase), env, frame)
        return 0

    cdef object action(self, Py_ssize_t slot):
        value = (<Codec>self.action_codecs[slot]).read(
            self.rows, self.env, slot, self.action_objects)
        return value if self.reader.map_action is None else self.reader.map_action(slot, value)

    cdef int pay(self, Py_ssize_t slot, reward) except -1:
        if not (type(reward) is float or type(reward) is int or isinstance(reward, NUMPY_FLOAT)):
            reward = single_number(reward, self.reader.agents[slot], "reward")
        reward_row(self.rows, self.env)[slot] = <double>reward
        return 0

    cdef void flag(self, Py_ssize_t slot, bint terminated, bint truncated) noexcept:
        terminated_row(self.rows, self.env)[slot] = terminated
        truncated_row(self.rows, self.env)[slot] = truncated

    cdef bint truth(self, Py_ssize_t slot, value, str name) except -1:
        if value is False or value is NUMPY_FALSE:
            return False
        if value is True or value is NUMPY_TRUE:
            return True
        return single_number(value, self.reader.agents[slot], name) != 0


cdef object single_number(value, agent, str name):
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        hint = '. If that is one for each agent, pass protocol="multi_agent"' * (array.size > 1)
        raise ValueError(f"agent {agent!r}: {name} must be one number, not {value!r:.80}{hint}")
    return array.item()


cdef int write_frame(PythonGame game, Reader reader, Py_ssize_t env, const Frame* frame) except -1:
    cdef Py_ssize_t slot = 0
    cdef uint8_t* alive = alive_row(frame, env)
    cdef uint8_t* active = active_row(frame, env)
    cdef MaskWriter writer
    cdef bint allows
    try:
        for slot in range(reader.count):
            alive[slot], active[slot] = reader.alive[slot], reader.active[slot]
            value = reader.obs[slot]
            if value is None:
                (<Codec>game.obs_codecs[slot]).clear(frame, env, slot)
            else:
                (<Codec>game.obs_codecs[slot]).write(value, frame, env, slot)
            if game.mask_writers is not None and alive[slot]:
                writer = game.mask_writers[slot]
                if writer.padded_width:
                    allows = writer.write(reader.masks[slot], mask_row(frame, env, slot))
                    if not reader.over and (active[slot] or not game.turn_based):
                        reader.review_mask(slot, allows)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"agent {reader.agents[slot]!r}: {error}") from None
    if game.state_codec is not None:
        if reader.state is None and not reader.needs_state:
            (<Codec>game.state_codec).clear(frame, env, -1)
        else:
            (<Codec>game.state_codec).write(reader.state, frame, env, -1)
    if reader.info_due:
        write_infos(game.infos, reader, env, frame.is_final)
        reader.info_due = frame.is_final  # once in the live frame, so nothing is counted twice
    return 0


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
            infos.write(info, final, env, slot)
    return 0
