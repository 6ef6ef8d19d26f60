"""What to do about something that the sandbox refused."""

from typing import NamedTuple

from cellhost.records.policies import Grant


class Remedy(NamedTuple):
    grant: Grant | None
    """What would allow it, if anything may."""
    advice: str
