"""Whose a call's work is."""

from msgspec import Struct


class Scope(Struct, frozen=True):
    """Each scope has its own workspace, data folders, stores, policies and workers."""

    user: str | None = None
    """None is the home's owner."""


OWNER = Scope()
