"""`AgentDicts` under the base class by which AgileRL tells a vector env from a single one."""

from __future__ import annotations

from agilerl.vector.pz_vec_env import PettingZooVecEnv

from marlcore.wrappers.adapters.agent_dicts import AgentDicts


class AgileRLEnv(AgentDicts, PettingZooVecEnv):
    """See `to_agent_dicts`."""
