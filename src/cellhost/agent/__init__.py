"""The agent loop: a model, a host's tools, and a conversation."""

from cellhost.agent.loop import AgentLoop

__all__ = ["AgentLoop"]
