"""A trained or training policy: an actor for each group, and what it remembers of a batch."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from marlcore.compiled.identity import view_of
from marlcore.engine.seeding import sampler_state
from marlcore.engine.vector_env import Info, VectorEnv
from marlcore.layout.trees import tree_map
from marlcore.learnt import learnt_state, load_learnt_state
from marlcore.rollouts.wrapped_views import has_learnt, shown_state
from marlcore.training.conditions import Conditions
from marlcore.training.networks.actions import ActionForm
from marlcore.training.networks.actors import Actor, Decision
from marlcore.training.networks.features import Observations
from marlcore.training.networks.groups import Group, groups_of, space_of
from marlcore.training.networks.transfer import to_device, to_host
from marlcore.validation import require_choice


class _Place:
    """A group of the batch that is being played, and its actor, or None if others play it."""

    def __init__(self, group: Group, actor: Actor | None) -> None:
        self.group, self.slots, self.actor = group, group.slots, actor
        self.features, self.form = Observations(group), ActionForm(space_of(group.action))

    def read(self, obs: Any, rows: tuple[int, ...]) -> np.ndarray:
        """`[env, slot, width]`. A stack of frames must not pass for more envs."""
        try:
            values = self.features.read(obs, None)
        except (ValueError, LookupError, TypeError, AttributeError):
            values = None
        if values is None or values.shape[:2] != rows:
            raise ValueError(
                f"the policy is for {self.group}, which observations of the shape "
                f"{tree_map(np.shape, obs)!r:.300} do not fit; wrap the batch as in training"
            )
        return values


class Policy:
    """Call it with `(obs, info)` of a batch of any size, and it returns the actions.

    A recurrent one forgets where `info["episode_step"]` is 0, and serves one batch at a time.

    Attributes:
        greedy: Whether it takes the likeliest actions, rather than drawing them.
        epsilon: The chance of a random action, where a Q-learner's policy is not `greedy`.
        actors: One for each group.
        wrapper_state: What the batch's wrappers had learnt, as `marlcore.learnt_state` gives it.
    """

    def __init__(self, actors: Sequence[Actor], greedy: bool, seed: Any = 0) -> None:
        self.actors, self.greedy, self.epsilon = list(actors), greedy, 0.05
        self.device, self.wrapper_state = torch.device("cpu"), dict[str, np.ndarray]()
        #: The game that it learnt on, and those settings of it that decide what agents see.
        self.view: Mapping[str, Any] = {}
        self.conditions = Conditions()
        self.generator = sampler_state(["policy", seed])
        #: By the actor's name, a recurrent network's `[env, agent, memory]`.
        self.memory: dict[str, np.ndarray] = {}
        self._places = [_Place(actor.group, actor) for actor in self.actors]
        self._random: Collection[str] = ()

    def variant(
        self, greedy: bool | None = None, seed: int = 0, random: Collection[str] = ()
    ) -> Policy:
        """Return a policy with the same networks. The groups in `random` play at random."""
        for name in random:
            require_choice("group", name, [actor.group.name for actor in self.actors])
        other = copy.copy(self)
        other.greedy = self.greedy if greedy is None else greedy
        other.generator, other.memory, other._random = sampler_state(["policy", seed]), {}, random
        return other

    def require_fit(self, env: VectorEnv) -> None:
        """Raise ValueError unless the batch shows it what it was trained on, in the same form."""
        ours, theirs = [actor.group for actor in self.actors], groups_of(env)
        if ours != theirs:
            layout = "grouped" if ours[0].is_apart else "not grouped"
            raise ValueError(
                f"the policy was trained on {_listed(ours)}, {layout}, but this {env.layout} batch "
                f"has {_listed(theirs)}"
            )
        self._require_view(env)

    def prepare_batch(self, env: VectorEnv) -> None:
        """Give the batch's wrappers the statistics that they had in training.

        It refuses a game that shows other things than in training, and seats that the policy
        never learnt. `evaluate` calls it.
        """
        self._require_view(env)
        self.conditions.require_statistics(env, self.wrapper_state)
        if self.conditions.unlearnt:
            self.seated(env, range(env.num_agents))
        # Whether rewards are scaled is nothing to a policy, so either side may lack a wrapper.
        state = learnt_state(env)
        load_learnt_state(env, state | {k: v for k, v in self.wrapper_state.items() if k in state})

    def seated(self, env: VectorEnv, slots: Collection[int], seed: Any = 0) -> Policy:
        """Return a variant for those slots of a batch, whose other groups may be anything."""
        self._require_view(env)
        self.conditions.require_wrappers(env, self.wrapper_state)
        other = self.variant(seed=seed, random=self._random)
        other._places, other.conditions = [], dataclasses.replace(self.conditions, unlearnt=[])
        for group in groups_of(env):
            actor = None
            if any(group.start <= slot < group.stop for slot in slots):
                actor = self._actor_for(group, env)
                self.conditions.require_seats(env, slots, group, actor.group)
            other._places.append(_Place(group, actor))
        return other

    def for_slots(self, env: VectorEnv, slots: slice) -> Callable[[Info], Any]:
        """Return what `FixedOpponent` calls with the frame of one group, or of one agent."""
        other = self.seated(env, range(env.num_agents)[slots], self.generator.tolist())
        if not has_learnt(env, shown_state(env, self.wrapper_state)):
            raise ValueError(
                "this batch's wrappers have other statistics than the policy was trained with; "
                "call its prepare_batch(env) and freeze them, or seat it in a Lineup"
            )
        (own,) = [place for place in other._places if place.actor is not None]
        alone = dataclasses.replace(own.group, start=0, stop=own.group.size, is_apart=False)
        other._places = [_Place(alone, own.actor)]
        is_own = np.isin(range(own.group.start, own.group.stop), range(slots.start, slots.stop))
        rows = (is_own.cumsum() - 1).clip(0)  # the group's others get a copy, and do not act

        def play(frame: Info) -> Any:
            seen = {key: frame[key] for key in ("obs", "action_mask", "active") if key in frame}
            seen = tree_map(lambda array: array.take(rows, 1), seen)
            seen["active"] &= is_own
            actions = other(seen["obs"], frame | seen | {"envs": frame["env_ids"]})
            return tree_map(lambda array: array[:, is_own], actions)

        return play

    @property
    def is_recurrent(self) -> bool:
        return any(actor.memory_size for actor in self.actors)

    def __call__(self, obs: Any, info: Info) -> Any:
        return self.decide(obs, info)[0]

    def decide(self, obs: Any, info: Info) -> tuple[Any, dict[str, Decision]]:
        """Return the actions, and by the actor's name what a learner needs to know of them."""
        active, places = info["active"], self._places
        if active.shape[1] != places[-1].group.stop:
            raise ValueError(
                f"the policy is for {places[-1].group.stop} agents, not {active.shape[1]}"
            )
        outputs, before = self._outputs(obs, info)
        masks, decisions, actions = info.get("action_mask"), {}, []
        for place in places:
            actor, acting = place.actor, active[:, place.slots]
            if actor is None:
                actions.append(place.form.blank(acting.shape))
                continue
            situation = place.form.legal(place.group.mask_in(masks)), acting, self.generator
            if actor.group.name in self._random:
                decision = actor.guess(*situation)
            elif self.greedy:
                decision = actor.exploit(outputs[place], *situation)
            else:
                decision = actor.explore(outputs[place], *situation, self.epsilon)
            if place in before:
                decision["memory"] = before[place]
            decisions[actor.name] = decision
            actions.append(place.form.actions(decision.get("chosen"), decision.get("values")))
        if places[0].group.is_apart:
            return {p.group.name: one for p, one in zip(places, actions, strict=True)}, decisions
        if len(actions) == 1:
            return actions[0], decisions
        return tree_map(lambda *parts: np.concatenate(parts, 1), *actions), decisions

    def state_dict(self) -> dict[str, Any]:
        """What it has drawn and remembered, for a checkpoint. The weights are the actors'."""
        return {"generator": self.generator, "memory": self.memory}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.generator[:] = state["generator"]
        self.memory.clear()
        self.memory.update(state["memory"])

    def _outputs(self, obs: Any, info: Info) -> tuple[dict[_Place, Any], dict[_Place, Any]]:
        """Run the networks. Return their outputs, and the memories from before this step."""
        active = info["active"]
        frames, envs = np.arange(len(active)), info.get("envs", slice(0, len(active)))
        running, arrays, before = [], [], {}
        for place in self._places:
            if (actor := place.actor) is None:
                continue
            features, acting = place.features, np.ascontiguousarray(active[:, place.slots])
            values = place.read(obs, (acting if place.group.is_apart else active).shape)
            inputs = actor.standardiser.take(features, values, frames, acting)
            if actor.memory_size:
                before[place] = np.array(self._memory_of(place, actor, envs)[envs])
                starts = info["episode_step"][None] == 0
                arrays += [inputs[None], acting[None], before[place], starts]
            else:
                arrays += [inputs, acting]
            running.append((place, actor))
        tensors, results, at = to_device(arrays, self.device), [], 0
        with torch.no_grad():
            for _, actor in running:
                answer = actor(*tensors[at : (at := at + (4 if actor.memory_size else 2))])
                results += answer if actor.memory_size else answer[:1]
        found, outputs = iter(to_host(results, self.device)), {}
        for place, actor in running:
            outputs[place] = next(found)[0] if actor.memory_size else next(found)
            if actor.memory_size:
                self._memory_of(place, actor, envs)[envs] = next(found)
        return outputs, before

    def _memory_of(self, place: _Place, actor: Actor, envs: slice | np.ndarray) -> np.ndarray:
        """The whole batch's, grown to have those envs."""
        key = actor.name if place.group.name == actor.group.name else f"group {place.group.name}"
        rows = envs.stop if isinstance(envs, slice) else int(envs.max()) + 1
        memory = self.memory.get(key)
        if memory is None or len(memory) < rows:
            grown = np.zeros((rows, place.group.size, actor.memory_size), np.float32)
            if memory is not None:
                grown[: len(memory)] = memory
            memory = self.memory[key] = grown
        return memory

    def _actor_for(self, group: Group, env: VectorEnv) -> Actor:
        """The actor of the group of that name, or else the only spare one with its spaces."""
        named = [actor for actor in self.actors if actor.group.name == group.name]
        spare = [actor for actor in self.actors if actor.group.name not in env.groups]
        fitting = [actor for actor in named or spare if actor.group.is_like(group)]
        if len(fitting) != 1:
            groups = _listed([actor.group for actor in self.actors])
            raise ValueError(f"the policy was trained on {groups}, but this seat is in {group}")
        return fitting[0]

    def _require_view(self, env: VectorEnv) -> None:
        view = view_of(env) if self.view else {}
        if view.get("game") != self.view.get("game"):
            return
        for name, value in self.view.items():
            if view.get(name, value) != value:
                raise ValueError(
                    f"the policy was trained on {view['game']} with {name}={value!r}, but this "
                    f"batch has {name}={view[name]!r}, which shows it other things"
                )


def _listed(groups: Sequence[Group]) -> str:
    return f"{', '.join(map(str, groups)):.800}"
