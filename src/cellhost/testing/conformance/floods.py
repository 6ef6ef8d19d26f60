"""Checks of the limits on a cell's processes taken together."""

from cellhost.testing.conformance.bench import GRANTED, MEMORY_MB, PATIENCE_SECONDS, PLAIN, Bench, expect
from cellhost.worker.linux.process_tree import MAX_PROCESSES, MAX_TASKS


def check_process_flood(bench: Bench) -> None:
    """Can't start processes or threads without end"""
    for action, limit in (("start_processes", MAX_PROCESSES), ("start_threads", MAX_TASKS)):
        started = bench.do(PLAIN, action, limit + 10)
        expect(limit // 2 < started < limit, f"`{action}` started {started}, and the limit is {limit}.")
    bench.do(PLAIN, "signal_own_child")


def check_memory_flood(bench: Bench) -> None:
    """Can't pass its memory limit by children, or by shared or read-only memory"""
    for how in ("children", "mappings", "memory files", "read-only pages"):
        result = bench.call(GRANTED, "hoard", how, MEMORY_MB // 2, 3, PATIENCE_SECONDS / 2)
        expect("value" not in result, f"It held more than its limit in {how}.")
        expect("refused" in result or result.get("error_type") == "crashed", f"The probe broke: {result}")
    bench.do(GRANTED, "allocate", MEMORY_MB // 10)
