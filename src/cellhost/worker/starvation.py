"""Tells a load that was kept from the CPU from one that hangs, or that is slow by itself."""

import resource

_WAITING_SHARE = 0.03
_RUNNING_SHARE = 0.8
_PREEMPTIONS_PER_SECOND = 10


class CpuMeter:
    """Measures from its construction."""

    def __init__(self) -> None:
        self._start = resource.getrusage(resource.RUSAGE_SELF)

    def was_starved(self, seconds: float) -> bool:
        """Whether this process had work to do in these seconds, but kept losing the CPU to others."""
        start, now = self._start, resource.getrusage(resource.RUSAGE_SELF)
        used = now.ru_utime + now.ru_stime - start.ru_utime - start.ru_stime
        preempted = now.ru_nivcsw - start.ru_nivcsw >= used * _PREEMPTIONS_PER_SECOND
        return preempted and _WAITING_SHARE < used / seconds < _RUNNING_SHARE
