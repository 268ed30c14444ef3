"""The batch contract as a plain Python loop over single envs, sharing no code with marlcore."""

import copy

import numpy as np

import marlcore


class Twin:
    """One env. `obs`, `masks`, `alive` and `active` are lists by slot; a missing obs is None."""

    def __init__(self, env, agents):
        self.env, self.agents = env, agents

    def state(self):
        return self.env.state()

    def hold(self, obs, infos):
        self.obs = [copy.deepcopy(obs.get(agent)) for agent in self.agents]
        self.masks = []
        for agent, own in zip(self.agents, self.obs, strict=True):
            mask = own.get("action_mask") if isinstance(own, dict) else None
            self.masks.append(infos.get(agent, {}).get("action_mask") if mask is None else mask)

    def by_slot(self, values, default):
        return [values.get(agent, default) for agent in self.agents]


class GymTwin(Twin):
    def reset(self, seed):
        obs, info = self.env.reset(seed=seed)
        self.hold({self.agents[0]: obs}, {self.agents[0]: info})
        self.alive = self.active = [True]

    def step(self, actions):
        obs, reward, terminated, truncated, info = self.env.step(actions[0])
        self.hold({self.agents[0]: obs}, {self.agents[0]: info})
        self.alive = [not terminated]
        return [reward], [terminated], [truncated and not terminated], terminated or truncated


class ListTwin(Twin):
    def reset(self, seed):
        self.hold(dict(zip(self.agents, self.env.reset(seed=seed)[0], strict=True)), {})
        self.alive = self.active = [True] * len(self.agents)

    def step(self, actions):
        obs, rewards, ended, cut, _ = self.env.step(actions)
        self.hold(dict(zip(self.agents, obs, strict=True)), {})
        count = len(self.agents)
        self.alive = [not ended] * count
        return rewards, [ended] * count, [cut and not ended] * count, ended or cut


class ParallelTwin(Twin):
    def reset(self, seed):
        self.hold(*self.env.reset(seed=seed))
        self.alive = self.active = [agent in self.env.agents for agent in self.agents]

    def step(self, actions):
        acted = list(self.env.agents)
        obs, rewards, ended, cut, infos = self.env.step(
            {agent: actions[self.agents.index(agent)] for agent in acted}
        )
        self.hold(obs, infos)
        ended = [a in acted and bool(ended.get(a)) for a in self.agents]
        cut = [
            a in acted and bool(cut.get(a)) and not e
            for a, e in zip(self.agents, ended, strict=True)
        ]
        done = not self.env.agents
        self.alive = self.active = cut if done else [a in self.env.agents for a in self.agents]
        return self.by_slot(rewards, 0), ended, cut, done


class BoardTwin(Twin):
    """An AEC game whose players all end together."""

    def look(self):
        self.hold({agent: self.env.observe(agent) for agent in self.agents}, self.env.infos)
        self.active = [agent == self.env.agent_selection for agent in self.agents]

    def reset(self, seed):
        self.env.reset(seed=seed)
        self.alive = [True] * len(self.agents)
        self.look()

    def step(self, actions):
        self.env.step(actions[self.agents.index(self.env.agent_selection)])
        self.look()
        ended = self.by_slot(self.env.terminations, False)
        cut = self.by_slot(self.env.truncations, False)
        self.alive, rewards = [not flag for flag in ended], self.by_slot(self.env.rewards, 0)
        if done := all(ended) or all(cut):
            seen = {}
            for agent in self.env.agent_iter():
                seen[agent] = copy.deepcopy(self.env.last()[0])
                self.env.step(None)
            self.hold(seen, {})
        return rewards, ended, cut, done


def own_part(batch, tree, env, slot):
    if batch.layout == "grouped":
        group, slots = next((g, s) for g, s in batch.groups.items() if s.start <= slot < s.stop)
        tree, slot = tree[group], slot - slots.start
    return pick(tree, (env, slot))


def pick(tree, index):
    if isinstance(tree, dict):
        return {key: pick(value, index) for key, value in tree.items()}
    if isinstance(tree, tuple):
        return tuple(pick(value, index) for value in tree)
    return tree[index]


def assert_holds(found, expected):
    """`found` is `expected` followed by zeros, bit for bit. None stands for all zeros."""
    if isinstance(found, dict | tuple):
        for key in found if isinstance(found, dict) else range(len(found)):
            assert_holds(found[key], None if expected is None else expected[key])
        return
    if found is None or isinstance(found, str):  # a leaf without a fixed shape
        assert found == expected
        return
    found = np.asarray(found)
    if found.dtype.hasobject:
        assert expected is None and all(value is None for value in found.flat)
        return
    padded = np.zeros_like(found)
    if expected is not None:
        padded[(*map(slice, np.shape(expected)), ...)] = expected
    assert found.tobytes() == padded.tobytes(), (found, expected)


def assert_frame(batch, frame, env, twin, steps, over):
    assert frame["alive"][env].tolist() == twin.alive
    assert frame["episode_step"][env] == steps
    if "active" in frame:
        assert frame["active"][env].tolist() == [a and not over for a in twin.active]
    for slot, obs in enumerate(twin.obs):
        assert_holds(own_part(batch, frame["obs"], env, slot), obs)
        if any(mask is not None for mask in twin.masks):
            chooses = (twin.alive if over else twin.active)[slot]
            own = twin.masks[slot] if chooses and np.any(twin.masks[slot]) else [True]
            assert_holds(own_part(batch, frame["action_mask"], env, slot), own)
    if "state" in frame and (any(twin.alive) or not over):
        assert_holds(pick(frame["state"], env), twin.state())


def assert_equals_plain_loop(batch, factory, twin_class, steps, seed=7):
    """Returns how many episodes ended and how many agents ended before their env."""
    twins = [twin_class(factory(), batch.agents) for _ in range(batch.num_envs)]
    lengths, over = [0] * len(twins), [False] * len(twins)
    returns = np.zeros((len(twins), batch.num_agents))
    endings = early_flags = 0

    def restart(env, seed=None):
        twins[env].reset(seed)
        lengths[env], returns[env], over[env] = 0, 0, False

    def assert_live(obs, info):
        for env, twin in enumerate(twins):
            assert_frame(batch, {**info, "obs": obs}, env, twin, lengths[env], over[env])

    for env, own_seed in enumerate(marlcore.spawn_seeds(seed, len(twins))):
        restart(env, own_seed)
    assert_live(*batch.reset(seed=seed))
    for step in range(steps):
        actions = batch.sample_actions()
        obs, reward, terminated, truncated, info = batch.step(actions)
        for env, twin in enumerate(twins):
            nothing = [False] * batch.num_agents
            valid, paid, ended, cut, done = not over[env], nothing, nothing, nothing, False
            if valid:
                own = [own_part(batch, actions, env, slot) for slot in range(batch.num_agents)]
                paid, ended, cut, done = twin.step(own)
                lengths[env] += 1
                returns[env] += np.float32(paid)
            assert reward[env].tolist() == np.float32(paid).tolist()
            assert (terminated[env].tolist(), truncated[env].tolist()) == (ended, cut)
            assert (info["valid"][env], info["done"][env]) == (valid, done)
            assert info["timeout"][env] == (done and any(cut))
            assert info["episode_length"][env] == lengths[env] * done
            assert info["episode_return"][env].tolist() == np.float32(returns[env] * done).tolist()
            endings, early_flags = endings + done, early_flags + (any(ended + cut) and not done)
            if done:
                assert_frame(batch, info["final"], env, twin, lengths[env], True)
                over[env] = True
            else:
                assert_holds(pick(info["final"]["obs"], env), None)
            if {"same_step": done, "next_step": not valid, "disabled": False}[batch.autoreset]:
                restart(env)
        assert_live(obs, info)
        if batch.autoreset == "disabled" and step % 3 == 0:
            mask = np.array(over)
            for env in np.flatnonzero(mask):
                restart(env)
            assert_live(*batch.reset(options={"reset_mask": mask}))
    return endings, early_flags
