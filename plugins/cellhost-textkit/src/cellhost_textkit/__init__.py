"""Cells for working with text."""
