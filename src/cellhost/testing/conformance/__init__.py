"""Tries a sandbox against the policy, with a real host and real workers. It needs Linux, but not pytest.

    with Bench("bubblewrap") as bench:
        for check in CHECKS:
            check(bench)  # Raises AssertionError, saying what got through or failed to work.

A check aims only at files, processes and loopback servers that the bench has made, and every flood is bounded.
"""

from cellhost.testing.conformance import files, floods, namespaces, network, processes, programs
from cellhost.testing.conformance.bench import Bench, Check, checks_in

__all__ = ["CHECKS", "FLOOD_CHECKS", "NAMESPACE_CHECKS", "Bench", "Check"]

CHECKS: tuple[Check, ...] = checks_in(files, network, processes, programs)
"""The policy, which a sandbox must hold to if it says that it confines."""

FLOOD_CHECKS: tuple[Check, ...] = checks_in(floods)
"""Limits on a cell's processes taken together, which the default sandbox adds."""

NAMESPACE_CHECKS: tuple[Check, ...] = checks_in(namespaces)
"""What the default sandbox gives a cell of its own, where the kernel allows namespaces."""
