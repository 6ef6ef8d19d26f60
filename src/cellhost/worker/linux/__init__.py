"""Kernel confinement, which a worker applies to itself before it reads any of the cell's code."""
