"""Runs prompts through the agent loop on a schedule, with the rights of whoever scheduled them."""

from .cell import Scheduler

__all__ = ["Scheduler"]
