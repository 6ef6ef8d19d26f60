"""What a run has spent, with the runs that its cells started."""

import threading

from cellhost.records.models import Usage


class Account:
    """A sub-agent's account has its caller's above it. It is charged to both, and stops at either's limit."""

    def __init__(self, limit: int | None, above: "Account | None") -> None:
        self.usage = Usage()
        self._limit = limit
        self._above = above
        self._spent = 0
        self._lock = threading.Lock()

    @property
    def is_used_up(self) -> bool:
        return bool((self._limit and self._spent >= self._limit) or (self._above and self._above.is_used_up))

    def charge(self, usage: Usage, tokens: int) -> None:
        """`tokens` is what counts against the limit, which is a guess if the server counted none."""
        with self._lock:
            self.usage += usage
            self._spent += tokens
        if self._above:
            self._above.charge(usage, tokens)
