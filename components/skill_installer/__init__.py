"""Installs, updates and removes skills. It uses no network, and runs nothing that a skill holds."""

from .cell import SkillInstaller

__all__ = ["SkillInstaller"]
