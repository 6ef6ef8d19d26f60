"""A source's policy, and the backends that start its workers."""
