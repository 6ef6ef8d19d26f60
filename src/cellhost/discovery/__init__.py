"""Finds sources without running them: in a folder, among the built-ins, and in installed packages."""
