"""This folder is on a confined worker's PYTHONPATH, for the Pythons that a cell starts."""
