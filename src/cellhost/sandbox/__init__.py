"""The host's side of running a cell: its policy, the ways to start a worker, and the workers' upkeep."""
