"""One Reader for each protocol that Python envs speak."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from marlcore.layout.trees import detached

cimport cython
from cpython.dict cimport PyDict_Check, PyDict_GetItemWithError, PyDict_Next
from cpython.ref cimport PyObject
from libc.stdint cimport uint8_t
from libc.string cimport memchr, memset

from marlcore._ext.game cimport CRASHED, RUNNING, TERMINATED, TRUNCATED, reward_row
from marlcore._ext.python_envs.python_game cimport PythonGame, Reader


cdef tuple step_values(result):
    """The five values of a step, also from old gym's four."""
    if not isinstance(result, (tuple, list)) or len(result) not in (4, 5):
        raise ValueError(f"step() must return five values (old gym: four), not {result!r:.80}")
    if len(result) == 5:
        return tuple(result)
    obs, reward, done, info = result
    if isinstance(info, dict) and info.get("TimeLimit.truncated"):
        return obs, reward, False, done, info
    return obs, reward, done, False, info


cdef inline object entry(mapping, name):
    cdef PyObject* found = PyDict_GetItemWithError(mapping, name)
    return None if found == NULL else <object>found


# Walks a dict by agent beside the slots. Envs fill theirs in order, which saves the lookups.
cdef struct Cursor:
    PyObject* mapping
    Py_ssize_t position
    PyObject* key
    PyObject* value


cdef inline void advance_cursor(Cursor* cursor) noexcept:
    if not PyDict_Next(<object>cursor.mapping, &cursor.position, &cursor.key, &cursor.value):
        cursor.key = NULL


cdef inline Cursor cursor_on(mapping) noexcept:
    cdef Cursor cursor = Cursor(<PyObject*>mapping, 0, NULL, NULL)
    advance_cursor(&cursor)
    return cursor


cdef inline object next_entry(Cursor* cursor, name):
    if cursor.key != <PyObject*>name:
        return entry(<object>cursor.mapping, name)
    value = <object>cursor.value
    advance_cursor(cursor)
    return value


cdef inline object by_agent(value, str what):
    if PyDict_Check(value):
        return value
    if isinstance(value, Mapping):
        return dict(value)
    raise ValueError(f"{what} must be a dict by agent, not {value!r:.80}")


@cython.final
cdef class GymReader(Reader):
    """Gymnasium and old gym. `reset_env` gives (obs, info) for both."""

    cdef object mask_source

    def __init__(self, env, agents, reset_env, state_source, mask_source):
        Reader.__init__(self, env, agents, reset_env, state_source)
        self.mask_source = mask_source

    cdef int hold(self, obs, info) except -1:
        self.env_info = info
        self.see(0, obs, info)
        if self.mask_source is not None and self.looks_for_masks and self.masks[0] is None:
            self.masks[0] = self.mask_source() if self.alive[0] else None
        return 0

    cdef int begin(self, result) except -1:
        self.alive[0] = True
        return self.hold(result[0], result[1])

    cdef int advance(self, PythonGame game) except -1:
        result = self.step_env(game.action(0))
        if type(result) is not tuple or len(<tuple>result) != 5:
            result = step_values(result)
        obs, reward, terminated, truncated, info = <tuple>result
        game.pay(0, reward)
        self.alive[0] = not game.truth(0, terminated, "terminated")
        self.hold(obs, info)
        if not self.alive[0]:
            return TERMINATED
        return TRUNCATED if game.truth(0, truncated, "truncated") else RUNNING


cdef class SeparateEndsReader(Reader):
    """Agents that end one by one. The episode is over when none is left."""

    cdef uint8_t[::1] ended, cut  # [slot]: has had its flag; was truncated on this step

    def __init__(self, env, agents, reset_env, state_source):
        Reader.__init__(self, env, agents, reset_env, state_source)
        self.ended, self.cut = np.zeros((2, self.count), np.uint8)

    cdef int note_flags(self, PythonGame game, Py_ssize_t slot, terminated, truncated) except -1:
        cdef bint ends = terminated is not None and game.truth(slot, terminated, "terminated")
        cdef bint cut = truncated is not None and game.truth(slot, truncated, "truncated")
        if ends or cut:
            game.flag(slot, ends, cut)
            self.ended[slot], self.cut[slot], self.alive[slot] = True, not ends, False
        return 0

    cdef int status(self, PythonGame game) noexcept:
        """Call once per step. In an ending frame, those who were only truncated are alive."""
        cdef Py_ssize_t slot
        cdef int status = RUNNING
        if memchr(&self.alive[0], 1, self.count) == NULL:
            status = TERMINATED if memchr(&self.cut[0], 1, self.count) == NULL else TRUNCATED
        if status != RUNNING or game.rows.steps[game.env] + 1 == game.step_limit:
            for slot in range(self.count):
                self.alive[slot] |= self.cut[slot]
        memset(&self.cut[0], 0, self.count)
        return status


cdef class MultiAgentReader(SeparateEndsReader):
    """Gym-style envs with an entry for each agent. `split` and `join` know how they hold them."""

    cdef object split, join

    def __init__(self, env, agents, reset_env, state_source, split, join):
        SeparateEndsReader.__init__(self, env, agents, reset_env, state_source)
        self.split, self.join = split, join

    cdef list each(self, value, str what):
        """One value for each agent, from that or from one for all."""
        if isinstance(value, (list, tuple)) or np.ndim(value):
            if len(value) == self.count:
                return list(value)
            if len(value) != 1:
                raise ValueError(f"{what} has {len(value)} entries for {self.count} agents")
        return [value] * self.count

    cdef int hold(self, obs, info) except -1:
        cdef Py_ssize_t slot
        cdef list infos = [None] * self.count
        self.env_info, self.agent_infos = info, None
        if isinstance(info, (list, tuple)):
            infos = self.each(info, "info")
            self.env_info, self.agent_infos = None, dict(zip(self.agents, infos))
        elif self.looks_for_masks and info and "action_mask" in info:
            infos = [{"action_mask": m} for m in self.each(info["action_mask"], "action_mask")]
        cdef list observations = self.split(obs)
        for slot in range(self.count):
            self.see(slot, observations[slot], infos[slot])
        return 0

    cdef int begin(self, result) except -1:
        self.alive[:], self.ended[:] = 1, 0
        return self.hold(result[0], result[1])

    cdef int advance(self, PythonGame game) except -1:
        cdef Py_ssize_t slot
        actions = self.join([game.action(slot) for slot in range(self.count)])
        obs, reward, terminated, truncated, info = step_values(self.step_env(actions))
        cdef list rewards = self.each(reward, "reward")
        cdef list terminations = self.each(terminated, "terminated")
        cdef list truncations = self.each(truncated, "truncated")
        for slot in range(self.count):
            game.pay(slot, rewards[slot])
            if not self.ended[slot]:
                self.note_flags(game, slot, terminations[slot], truncations[slot])
        self.hold(obs, info)
        return self.status(game)


@cython.final
cdef class HarlReader(MultiAgentReader):
    """HARL and on-policy MAPPO: a frame is observations, shared observations and available actions.

    Some of MAPPO's envs declare the same spaces, but speak old gym. Only a reset tells them apart.
    """

    cdef object dialect
    cdef bint is_plain

    def __init__(self, env, agents, reset_env, state_source, split, join, dialect):
        MultiAgentReader.__init__(self, env, agents, reset_env, state_source, split, join)
        self.dialect = dialect

    def shown_state_space(self):
        if self.state is None or self.state_source != self.dialect.state:
            return Reader.shown_state_space(self)
        return self.dialect.state_space()

    def settle(self, bint has_masks, state_space):
        Reader.settle(self, has_masks, state_space)
        if self.state_source == self.dialect.state:
            self.dialect.settle(state_space)
            self.read_state(False)

    cdef int look(self, obs, shared, available) except -1:
        cdef Py_ssize_t slot
        cdef list observations = self.split(obs)
        self.dialect.shared = shared
        if available is not None and len(available) != self.count:
            raise ValueError(
                f"available_actions has {len(available)} entries for {self.count} agents")
        for slot in range(self.count):
            self.see(slot, observations[slot], None)
            if available is not None and self.looks_for_masks:
                self.masks[slot] = available[slot]
        return 0

    cdef int begin(self, result) except -1:
        self.is_plain = not self.dialect.is_frame(result[0])
        if self.is_plain:
            return MultiAgentReader.begin(self, result)
        self.alive[:], self.ended[:], self.agent_infos = 1, 0, None
        obs, shared, available = result[0]
        return self.look(obs, shared, available)

    cdef object action_of(self, PythonGame game, Py_ssize_t slot):
        """These trainers give an ended agent an available action too, and envs may check that."""
        action, mask = game.action(slot), self.masks[slot]
        if self.alive[slot] or mask is None or np.ndim(action):
            return action
        return np.argmax(mask)

    cdef int advance(self, PythonGame game) except -1:
        cdef Py_ssize_t slot
        cdef bint cut
        if self.is_plain:
            return MultiAgentReader.advance(self, game)
        result = self.step_env(
            self.dialect.join([self.action_of(game, slot) for slot in range(self.count)]))
        if not isinstance(result, (tuple, list)) or len(result) != 6:
            raise ValueError(
                "step() must return obs, share_obs, rewards, dones, infos and available_actions, "
                f"not {result!r:.80}")
        obs, shared, reward, dones, info, available = result
        cdef list rewards = self.each(reward, "rewards"), endings = self.each(dones, "dones")
        cdef list infos = self.each(info, "infos")
        endings = [game.truth(slot, endings[slot], "done") for slot in range(self.count)]
        cdef bint is_over = all(endings)
        # HARL reads the first agent's info for all, unless each has a critic's input of its own.
        cut_for_all = (infos[0] or {}).get("bad_transition", False)
        cdef int status = TERMINATED if is_over else RUNNING
        for slot in range(self.count):
            game.pay(slot, rewards[slot])
            if not is_over:  # these trainers carry an agent's return on through its death
                self.alive[slot] = not endings[slot]
                continue
            cut = (infos[slot] or {}).get("bad_transition", cut_for_all)
            game.flag(slot, not cut, cut)
            self.alive[slot] &= cut
            status = TRUNCATED if cut else status
        self.agent_infos = dict(zip(self.agents, infos))
        self.look(obs, shared, available)
        return status


cdef class NamedAgentsReader(SeparateEndsReader):
    """PettingZoo: `env.agents` says who is present."""

    cdef uint8_t[::1] present, gone  # [slot]: in env.agents now; ended and has left it

    def __init__(self, env, agents, reset_env, state_source):
        SeparateEndsReader.__init__(self, env, agents, reset_env, state_source)
        self.present, self.gone = np.zeros((2, self.count), np.uint8)

    cdef Py_ssize_t slot(self, name) except -1:
        slot = self.slot_of.get(name)
        if slot is None:
            raise ValueError(f"agent {name!r} is not in possible_agents, so it has no slot")
        return slot

    cdef int read_presence(self) except -1:
        cdef Py_ssize_t slot = 0
        memset(&self.present[0], 0, self.count)
        for name in self.env.agents:
            if slot == self.count or name is not self.agents[slot]:
                slot = self.slot(name)
            if self.gone[slot]:
                raise ValueError(
                    f"agent {name!r} came back after it had ended, which PettingZoo forbids. To "
                    "respawn an agent, keep it in env.agents without a flag")
            self.present[slot] = True
            slot += 1
        return 0

    cdef int begin_presence(self) except -1:
        self.ended[:], self.gone[:] = 0, 0
        self.read_presence()
        self.alive[:] = self.present
        if memchr(&self.alive[0], 1, self.count) == NULL:
            raise ValueError("env.agents is empty after reset()")
        return 0

    cdef int follow(self, PythonGame game, Py_ssize_t slot, terminated, truncated) except -1:
        """One slot after a step. Leaving without a flag counts as terminating."""
        if not self.ended[slot] and (self.alive[slot] or self.present[slot]):
            self.alive[slot] = True
            self.note_flags(game, slot, terminated, truncated)
            if self.alive[slot] and not self.present[slot]:
                self.note_flags(game, slot, True, False)
        self.gone[slot] = self.ended[slot] and not self.present[slot]
        return 0


@cython.final
cdef class ParallelReader(NamedAgentsReader):
    """PettingZoo's ParallelEnv."""

    cdef int begin(self, result) except -1:
        cdef Py_ssize_t slot
        obs, infos = result if isinstance(result, (tuple, list)) else (result, {})
        obs, infos = by_agent(obs, "obs"), by_agent(infos, "infos")
        self.begin_presence()
        for slot in range(self.count):
            self.see(slot, entry(obs, self.agents[slot]), entry(infos, self.agents[slot]))
        self.agent_infos = infos if type(infos) is dict else dict(infos)
        return 0

    cdef int advance(self, PythonGame game) except -1:
        cdef Py_ssize_t slot
        cdef bint acted
        # Copying a dict that has the keys is faster than growing one.
        cdef bint everyone = memchr(&self.alive[0], 0, self.count) == NULL
        cdef dict actions = self.slot_of.copy() if everyone else {}
        for slot in range(self.count):
            if self.alive[slot]:
                actions[self.agents[slot]] = game.action(slot)
        try:
            result = self.step_env(actions)
        except KeyError as error:
            if stale := [name for name in self.env.agents if name not in actions]:
                error.add_note(f"{stale} have ended and get no action: take them out of env.agents")
            raise
        if type(result) is not tuple or len(<tuple>result) != 5:
            result = step_values(result)
        obs, rewards, terminations, truncations, infos = <tuple>result
        obs, rewards = by_agent(obs, "obs"), by_agent(rewards, "rewards")
        terminations, infos = by_agent(terminations, "terminations"), by_agent(infos, "infos")
        truncations = {} if truncations is False else by_agent(truncations, "truncations")
        self.read_presence()
        # RLlib's way to end an episode.
        cdef bint all_end = bool(entry(terminations, "__all__"))
        cdef bint all_cut = bool(entry(truncations, "__all__"))
        cdef Cursor seen = cursor_on(obs), paid = cursor_on(rewards)
        cdef Cursor ending = cursor_on(terminations), cutting = cursor_on(truncations)
        for slot in range(self.count):
            name, acted = self.agents[slot], self.alive[slot]
            reward = next_entry(&paid, name)
            if type(reward) is float:
                reward_row(game.rows, game.env)[self.places[slot]] = <double>reward
            elif reward is not None:
                game.pay(slot, reward)
            elif acted and not isinstance(rewards, defaultdict):
                raise ValueError(f"agent {name!r} acted but has no reward")
            terminated, truncated = next_entry(&ending, name), next_entry(&cutting, name)
            if all_end or all_cut:
                terminated = terminated or (all_end and not (all_cut or truncated))
                truncated = not terminated
            if not (acted and self.present[slot] and terminated is False and truncated is False):
                self.follow(game, slot, terminated, truncated)
            value = next_entry(&seen, name)
            if value is not None or not acted or self.alive[slot]:  # else it keeps its last one
                self.see(slot, value, entry(infos, name) if self.looks_for_masks else None)
        self.agent_infos = infos if type(infos) is dict else dict(infos)
        return self.status(game)


@cython.final
cdef class RllibReader(NamedAgentsReader):
    """RLlib's MultiAgentEnv. Those in the dict of observations act next, and the others wait."""

    cdef bint lists_agents  # whether `env.agents` tells who is present

    def has_waiting_agents(self):
        return bool((np.asarray(self.alive) > self.active).any())

    cdef int note_presence(self, dict obs) except -1:
        if self.lists_agents:
            self.present[:] = 0
            for name in self.env.agents:
                self.present[self.slot(name)] = True
        for name in obs:
            self.present[self.slot(name)] = True
        return 0

    cdef int watch(self, dict obs, dict infos) except -1:
        """An agent who waits keeps its last observation, which is zeros until it has had one."""
        cdef Py_ssize_t slot
        for slot in range(self.count):
            name = self.agents[slot]
            self.active[slot] = self.alive[slot] and name in obs
            if name in obs:
                self.see(slot, detached(obs[name]), infos.get(name))
        self.agent_infos = infos
        return 0

    cdef int begin(self, result) except -1:
        obs, infos = result if isinstance(result, (tuple, list)) else (result, {})
        obs, infos = dict(by_agent(obs, "obs")), dict(by_agent(infos, "infos"))
        self.ended[:], self.present[:] = 0, 0
        self.obs, self.masks = [None] * self.count, [None] * self.count
        self.lists_agents = bool(getattr(self.env, "agents", None))
        self.note_presence(obs)
        self.alive[:] = self.present
        return self.watch(obs, infos)

    cdef int advance(self, PythonGame game) except -1:
        cdef Py_ssize_t slot
        actions = {
            self.agents[slot]: game.action(slot) for slot in range(self.count) if self.active[slot]}
        names = ("obs", "rewards", "terminateds", "truncateds", "infos")
        obs, rewards, terminations, truncations, infos = [
            {} if value is False else dict(by_agent(value, name))
            for value, name in zip(step_values(self.step_env(actions)), names)]
        all_end, all_cut = terminations.get("__all__"), truncations.get("__all__")
        self.note_presence(obs)
        for name, reward in rewards.items():
            if reward is not None:
                game.pay(self.slot(name), reward)
        for slot in range(self.count):
            name = self.agents[slot]
            terminated, truncated = terminations.get(name), truncations.get(name)
            if all_end or all_cut:
                terminated = terminated or (all_end and not (all_cut or truncated))
                truncated = not terminated
            if self.ended[slot]:
                self.obs[slot] = None
            self.follow(game, slot, terminated, truncated)
        self.watch(obs, infos)
        return self.status(game)


@cython.final
cdef class AecReader(NamedAgentsReader):
    """PettingZoo's AECEnv. A step is one move; the `None` steps of ended agents are taken here."""

    cdef Py_ssize_t mover

    cdef int watch(self, Py_ssize_t slot) except -1:
        """Copies, as the env is asked for more before they are written."""
        name = self.agents[slot]
        info = self.agent_infos[name] = detached(self.env.infos.get(name))
        try:
            obs = self.env.observe(name)
        except Exception as error:
            if name != self.env.agent_selection:
                error.add_note(
                    f"It is not the turn of {name!r}, but a batch shows every living agent. Put "
                    "wrappers that know only the mover, such as SuperSuit's, on the parallel env")
            raise
        return self.see(slot, detached(obs), info)

    cdef int dismiss(self) except -1:
        """The selected agent has ended. It sees its last frame now, as in `agent_iter`."""
        self.watch(self.slot(self.env.agent_selection))
        self.step_env(None)
        return 0

    cdef int watch_the_living(self) except -1:
        cdef Py_ssize_t slot
        self.active[:] = 0
        for slot in range(self.count):
            if self.alive[slot]:
                self.watch(slot)
                self.mover = self.slot(self.env.agent_selection)
                self.active[self.mover] = True
        return 0

    cdef int begin(self, result) except -1:
        self.begin_presence()
        self.obs, self.agent_infos = [None] * self.count, {}
        return self.watch_the_living()

    cdef int advance(self, PythonGame game) except -1:
        cdef Py_ssize_t slot
        cdef bint had_ended
        cdef list earned = [0.0] * self.count
        env = self.env
        self.agent_infos = {}
        for slot in range(self.count):
            if self.ended[slot]:
                self.obs[slot] = None
        self.step_env(game.action(self.mover))
        for _ in range(self.count + 1):
            for name, reward in env.rewards.items():
                slot = self.slot(name)
                game.pay(slot, reward)  # checks it, so that the sum is of numbers
                earned[slot] += np.asarray(reward).item() if type(reward) is not float else reward
            self.read_presence()
            terminations, truncations = env.terminations, env.truncations
            for slot in range(self.count):
                name, had_ended = self.agents[slot], self.ended[slot]
                self.follow(game, slot, terminations.get(name), truncations.get(name))
                if self.ended[slot] and not had_ended and self.present[slot]:
                    self.watch(slot)
            if memchr(&self.alive[0], 1, self.count) == NULL:
                break  # the state is read before the env takes its agents away
            if not self.ended[self.slot(env.agent_selection)]:
                break
            self.dismiss()
        else:
            raise ValueError(f"agent {env.agent_selection!r} has ended but is selected for ever")
        for slot in range(self.count):
            game.pay(slot, earned[slot])
        self.watch_the_living()
        return self.status(game)

    cdef int wind_up(self) except -1:
        self.state = detached(self.state)
        cdef list last_movers = list(self.env.agents)
        for _ in last_movers:
            self.dismiss()
        if not self.env.agents:
            return 0
        # A wrapper has joined a further round to this episode, as MultiEpisodeEnv does.
        for name in last_movers:
            self.ended[self.slot(name)] = self.gone[self.slot(name)] = False
        self.read_presence()
        self.alive[:] = self.present
        self.watch_the_living()
        return 1


@cython.final
cdef class SmacReader(Reader):
    """SMAC, PyMARL and EPyMARL: one ending for the team, and getters for the frame."""

    cdef Py_ssize_t steps
    cdef bint gave_info, gave_empty_info

    def __init__(self, env, agents, reset_env, state_source):
        Reader.__init__(self, env, agents, reset_env, state_source)
        self.gave_info = hasattr(env, "full_restart")

    cdef int look(self) except -1:
        cdef Py_ssize_t slot
        obs, masks = self.env.get_obs(), self.env.get_avail_actions()
        if len(obs) != self.count or len(masks) != self.count:
            raise ValueError(
                f"{len(obs)} observations and {len(masks)} masks for {self.count} agents")
        for slot in range(self.count):
            self.obs[slot], self.masks[slot] = obs[slot], masks[slot]
            self.alive[slot] = any(masks[slot][1:])
        return 0

    cdef int begin(self, result) except -1:
        self.steps, self.env_info = 0, getattr(self.env, "reset_info", None)
        return self.look()

    cdef int advance(self, PythonGame game) except -1:
        cdef Py_ssize_t slot
        actions = [int(game.action(slot)) if self.alive[slot] else 0 for slot in range(self.count)]
        timeouts = getattr(self.env, "timeouts", None)
        result = self.step_env(actions)
        if not isinstance(result, (tuple, list)) or len(result) not in (3, 5):
            raise ValueError(
                "step() must return reward, terminated and info, or EPyMARL's five values, not "
                f"{result!r:.80}")
        cdef bint has_five = len(result) == 5, cut = False
        if has_five:
            _, reward, done, truncated, info = result
            cut = game.truth(0, truncated, "truncated")
        else:
            reward, done, info = result
        done = game.truth(0, done, "terminated")
        # SMAC reports a crash so. In an env that never gives an info, it is an ordinary ending.
        reports_crashes = self.gave_info or not (self.gave_empty_info or has_five)
        if done and not info and reports_crashes and not np.any(reward):
            return CRASHED
        self.gave_info |= bool(info)
        self.gave_empty_info |= not info
        self.steps += 1
        self.env_info = info
        self.look()
        is_by_agent = has_five and np.ndim(reward) == 1 and len(reward) == self.count
        for slot in range(self.count):
            game.pay(slot, reward[slot] if is_by_agent else reward)
        if not done:
            return TRUNCATED if cut else RUNNING
        if has_five and "battle_won" not in info and "episode_limit" not in info:
            return TERMINATED
        undecided = (
            0 < self.own_limit <= self.steps and not info.get("battle_won")
            and memchr(&self.alive[0], 1, self.count) != NULL)
        if timeouts is not None:  # SMAC counts them, which also settles a loss with a healer left
            undecided = self.env.timeouts > timeouts
        return TRUNCATED if info.get("episode_limit", undecided) else TERMINATED
