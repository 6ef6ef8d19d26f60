"""Servers on loopback that answer as each provider does, and refuse what it refuses."""
