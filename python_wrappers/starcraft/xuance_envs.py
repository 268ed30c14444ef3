"""XuanCe's contracts for StarCraft: one env, and a vector of them over one batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

import marlcore
from marlcore.validation import require_choice
from marlcore.wrappers.starcraft.compiled_game import battle_settings, smac_info
from marlcore.wrappers.starcraft.real_batch import vectorize_smac
from marlcore.wrappers.starcraft.real_game import EMPTY_INFO
from marlcore.wrappers.starcraft.smac_env import BACKENDS, StarCraft2Env, smac_version

ByAgent = dict[str, Any]


class XuanCeEnv:
    """XuanCe's `RawMultiAgentEnv` for StarCraft. Put the class in `REGISTRY_MULTI_AGENT_ENV`.

    Args:
        config: Its `env_id` names the map. `env_seed`, `backend` and `env_args` (a dict of SMAC's
            keywords) are read if it has them.
        backend: "compiled" (the default) or "sc2"; it overrides the config's.
    """

    def __init__(self, config: Any, backend: str | None = None) -> None:
        self.map_name = config.env_id
        self.backend = backend or getattr(config, "backend", "compiled")
        self.env_args = dict(getattr(config, "env_args", None) or {})
        self.render_mode = getattr(config, "render_mode", None)
        self.env = StarCraft2Env(self.map_name, backend=self.backend, **self.env_args)
        self.env.seed(getattr(config, "env_seed", None))
        self.env_info = sizes = self.env.get_env_info()
        self.num_agents = sizes["n_agents"]
        self.agents = [f"agent_{i}" for i in range(self.num_agents)]
        self.agent_groups: list[list[str]] = []
        self.max_episode_steps = sizes["episode_limit"]
        self.state_space = Box(-np.inf, np.inf, (sizes["state_shape"],))
        self.observation_space = {
            a: Box(-np.inf, np.inf, (sizes["obs_shape"],)) for a in self.agents
        }
        self.action_space = {agent: Discrete(sizes["n_actions"]) for agent in self.agents}
        self._episode_step = 0

    def get_env_info(self) -> dict[str, Any]:
        names = ["state_space", "observation_space", "action_space", "agents", "num_agents"]
        info = {name: getattr(self, name) for name in [*names, "max_episode_steps"]}
        return info | {"num_enemies": self.env.n_enemies}

    def get_groups_info(self) -> dict[str, Any]:
        groups = self.agent_groups
        return {
            "num_groups": len(groups),
            "agent_groups": groups,
            "num_agents_groups": [len(group) for group in groups],
            "observation_space_groups": [{a: self.observation_space[a] for a in g} for g in groups],
            "action_space_groups": [{a: self.action_space[a] for a in g} for g in groups],
        }

    def reset(self, *, seed: int | None = None) -> tuple[ByAgent, dict[str, Any]]:
        self.env.seed(seed)
        obs, _ = self.env.reset()
        self._episode_step = 0
        return _by_agent(self.agents, obs), {}

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, bool, dict[str, Any]]:
        """As in XuanCe's own wrapper, the time limit sets `terminated` as well as `truncated`."""
        reward, done, info = self.env.step([actions[agent] for agent in self.agents])
        self._episode_step += 1
        return (
            _by_agent(self.agents, self.env.get_obs()),
            dict.fromkeys(self.agents, reward),
            dict.fromkeys(self.agents, done),
            self._episode_step >= self.max_episode_steps,
            info or dict(EMPTY_INFO),
        )

    def state(self) -> np.ndarray:
        return self.env.get_state()

    def avail_actions(self) -> ByAgent:
        return _by_agent(self.agents, self.env.get_avail_actions())

    def agent_mask(self) -> ByAgent:
        """Every agent counts, because the dead share the team's reward."""
        return dict.fromkeys(self.agents, True)

    def render(self, mode: str = "rgb_array") -> np.ndarray | None:
        return self.env.render(mode)

    def close(self) -> None:
        self.env.close()


class XuanCeVecEnv:
    """XuanCe's vector env for StarCraft, over one batch. Put the class in `REGISTRY_VEC_ENV`.

    Args:
        env_fns: What `make_envs` passes: a factory for each copy, of `XuanCeEnv`s that are all
            alike. Or a config as for `XuanCeEnv`, whose `parallels` counts the copies.
        env_seed: Copy i is seeded with `env_seed + i`. By default, the config's.
        backend: "compiled" or "sc2"; it overrides the config's.
    """

    def __init__(
        self, env_fns: Any, env_seed: int | None = None, backend: str | None = None
    ) -> None:
        if isinstance(env_fns, Sequence):
            if not env_fns:
                raise ValueError("env_fns is empty")
            self.num_envs, model = len(env_fns), _unwrap(env_fns[0](env_seed=env_seed))
        else:
            self.num_envs, model = getattr(env_fns, "parallels", 1), XuanCeEnv(env_fns, backend)
            env_seed = getattr(env_fns, "env_seed", None) if env_seed is None else env_seed
        self.env_info, self.groups_info = model.get_env_info(), model.get_groups_info()
        model.close()
        self.agents, self.num_agents = model.agents, model.num_agents
        self.num_enemies = self.env_info["num_enemies"]
        self.observation_space, self.action_space = model.observation_space, model.action_space
        self.state_space, self.max_episode_steps = model.state_space, model.max_episode_steps
        self._batch = _make_batch(model, self.num_envs, backend or model.backend)
        envs = range(self.num_envs)
        self._unused_seeds = None if env_seed is None else [env_seed + env for env in envs]
        self.buf_obs: list[ByAgent] = [{} for _ in envs]
        self.buf_avail_actions: list[ByAgent] = [{} for _ in envs]
        self.buf_info: list[dict[str, Any]] = [{} for _ in envs]
        self.buf_state = [np.zeros(self.state_space.shape, np.float32) for _ in envs]
        self.battles_game, self.battles_won, self.dead_allies_count, self.dead_enemies_count = (
            np.zeros((4, self.num_envs), np.int32)
        )
        self._earlier_returns = np.zeros(self.num_envs)
        self.closed = False

    def reset(self) -> tuple[list[ByAgent], list[dict[str, Any]]]:
        obs, info = self._batch.reset(seed=self._unused_seeds)
        self._unused_seeds = None
        frame = _detach(obs, info)
        for env in range(self.num_envs):
            self._show(env, frame, {}, 0.0)
        return self.buf_obs.copy(), self.buf_info.copy()

    def step_async(self, actions: Sequence[ByAgent]) -> None:
        rows: Any = [actions] if isinstance(actions, Mapping) else actions
        # Read now: after a step that ends an episode, the returns are those of the next one.
        self._earlier_returns = self._batch.running_returns()[:, 0]
        self._batch.send(np.array([[int(row[agent]) for agent in self.agents] for row in rows]))

    def step_wait(self) -> tuple[list[Any], ...]:
        """A copy that ends returns its last frame, with the next episode's first in its info."""
        obs, reward, _, _, info = self._batch.recv()
        scores = (self._earlier_returns + reward[:, 0]).tolist()
        dones, live = info["done"].tolist(), _detach(obs, info)
        final = _detach(info["final"]["obs"], info["final"]) if any(dones) else live
        for env, done in enumerate(dones):
            frame, crashed = final if done else live, info["crashed"][env]
            report: dict[str, Any] = dict(EMPTY_INFO) if crashed else smac_info(frame["env"], env)
            self._show(env, frame, report, scores[env])
            if done:
                report["reset_obs"] = _by_agent(self.agents, live["obs"][env])
                report["reset_avail_actions"] = _by_agent(self.agents, live["masks"][env].tolist())
                report["reset_state"] = live["state"][env]
                self.battles_game[env] += not crashed
                self.battles_won[env] += report["battle_won"]
                self.dead_allies_count[env] += report["dead_allies"]
                self.dead_enemies_count[env] += report["dead_enemies"]
        return (
            self.buf_obs.copy(),
            [dict.fromkeys(self.agents, team) for team in reward[:, 0].tolist()],
            [dict.fromkeys(self.agents, done) for done in dones],
            [report["episode_step"] >= self.max_episode_steps for report in self.buf_info],
            self.buf_info.copy(),
        )

    def step(self, actions: Sequence[ByAgent]) -> tuple[list[Any], ...]:
        self.step_async(actions)
        return self.step_wait()

    def _show(
        self, env: int, frame: Mapping[str, Any], report: dict[str, Any], score: float
    ) -> None:
        """Put one env's frame in the buffers, and add to its info what XuanCe's wrapper adds."""
        self.buf_obs[env] = _by_agent(self.agents, frame["obs"][env])
        self.buf_state[env] = frame["state"][env]
        self.buf_avail_actions[env] = _by_agent(self.agents, frame["masks"][env].tolist())
        self.buf_info[env] = report
        report["episode_step"] = frame["steps"][env]
        report["episode_score"] = dict.fromkeys(self.agents, score)
        report["agent_mask"] = dict.fromkeys(self.agents, True)
        report["avail_actions"] = self.buf_avail_actions[env]
        report["state"] = self.buf_state[env]

    def render(self, mode: str = "rgb_array") -> list[np.ndarray]:
        """Return a picture of each copy, whatever the mode."""
        return list(self._batch.render())

    def close(self) -> None:
        self._batch.close()
        self.closed = True


def _by_agent(agents: Sequence[str], rows: Any) -> ByAgent:
    return dict(zip(agents, rows, strict=True))


def _detach(obs: np.ndarray, info: Mapping[str, Any]) -> dict[str, Any]:
    """Copy a frame's arrays, since XuanCe keeps rows for long and final frames are read-only."""
    return {
        "obs": obs.copy(),
        "state": info["state"].copy(),
        "masks": info["action_mask"].view(np.uint8),
        "steps": info["episode_step"].tolist(),
        "env": info["env"],
    }


def _unwrap(env: Any) -> XuanCeEnv:
    inner = env if isinstance(env, XuanCeEnv) else getattr(env, "env", env)
    if not isinstance(inner, XuanCeEnv):
        env.close()
        raise TypeError(
            f"XuanCeVecEnv batches XuanCeEnv, but the factory made {type(inner).__name__}: "
            'set REGISTRY_MULTI_AGENT_ENV["StarCraft2"] = XuanCeEnv'
        )
    return inner


def _make_batch(model: XuanCeEnv, num_envs: int, backend: str) -> marlcore.VectorEnv:
    keywords = {k: v for k, v in model.env_args.items() if k not in ("seed", "repeatable")}
    if require_choice("backend", backend, BACKENDS) == "compiled":
        settings = battle_settings({"map_name": model.map_name, **keywords})
        return marlcore.make("battle", num_envs, render_mode="rgb_array", **settings)
    version = smac_version(model.map_name, keywords)
    return vectorize_smac(model.map_name, num_envs, version, render_mode="rgb_array", **keywords)
