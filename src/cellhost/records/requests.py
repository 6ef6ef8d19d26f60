"""What confined code may ask of the host during a call. Every field is the cell's own word."""

from msgspec import Struct


class ApprovalRequest(Struct, frozen=True, tag="approval"):
    """A yes or no from the caller's person."""

    question: str


HostRequest = ApprovalRequest
"""The union of the requests, which their tags tell apart."""
