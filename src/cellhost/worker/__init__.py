"""The code that runs beside a cell. It imports nothing of the host, and little else, so workers stay small."""
