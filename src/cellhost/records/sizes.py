"""The limits on how large a result may be."""

from cellhost.errors import CallError
from cellhost.records.policies import MEGABYTE, Limits


def check_size(what: str, size: int, megabytes: float, setting: str) -> None:
    if size > megabytes * MEGABYTE:
        raise CallError(
            "too_large",
            f"{what}: {size / MEGABYTE:.1f} MB is over the limit of {megabytes:g} MB (limits.{setting}). "
            "Pass large data as a file in the workspace.",
        )


def check_result_size(size: int, limits: Limits, what: str = "The result") -> None:
    check_size(what, size, limits.result_mb, "result_mb")
