"""Calls many cells from many threads while their files are edited and their workers are killed.

Exits 1 on any wrong, lost or repeated reply, or if memory, descriptors or processes grow. Linux only.

    python benchmarks/soak.py [--calls 1000000] [--threads 32] [--cells 200] [--backend auto]
"""

import argparse
import contextlib
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from statistics import median
from typing import NamedTuple

from cellhost import Host

CELL = """\
import os, time
from cellhost import BaseCell

class Cell(BaseCell):
    cell_name = "{name}"
    concurrency = {concurrency}

    def _cmd_echo(self, token: str, padding: str = ""):
        with open(self.data_dir / "runs", "a") as runs:
            runs.write(token + "\\n")
        if token.endswith("1"):  # Long enough for a kill to land in it.
            time.sleep(0.02)
        return {{"token": token, "cell": "{name}", "version": {version}, "size": len(padding), "pid": os.getpid()}}
"""
STALL_SECONDS = 60
CALLS_IN_A_ROW = 50
CALLS_A_KILL = 200


class Usage(NamedTuple):
    host_mb: float
    workers_mb: float
    descriptors: float
    threads: float
    processes: float


SLACK = Usage(host_mb=15, workers_mb=200, descriptors=30, threads=20, processes=15)
"""Growth beyond this and a tenth is a leak. Workers come and go, so less is noise."""


def parent_of(pid: int) -> int:
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return 0


def is_ours(pid: int) -> bool:
    while pid and (pid := parent_of(pid)) != os.getpid():
        pass
    return bool(pid)


def descendants() -> list[int]:
    parents = {int(name): parent_of(int(name)) for name in os.listdir("/proc") if name.isdigit()}
    family = [os.getpid()]
    for pid in family:
        family += [child for child, parent in parents.items() if parent == pid]
    return family[1:]


def resident_mb(pid: int) -> float:
    with contextlib.suppress(OSError):
        return int(Path(f"/proc/{pid}/statm").read_bytes().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
    return 0


def usage() -> Usage:
    family, descriptors = descendants(), len(os.listdir("/proc/self/fd"))
    memory = resident_mb(os.getpid()), sum(map(resident_mb, family))
    return Usage(*memory, descriptors, threading.active_count(), len(family))


class Soak:
    def __init__(self, home: Path, cells: int) -> None:
        self.home = home
        self.names = [f"cell_{number}" for number in range(cells)]
        self.versions = dict.fromkeys(self.names, 0)
        self.faults: list[str] = []
        self.crashed: set[str] = set()
        self.kills = 0
        self.done: Counter[int] = Counter()
        self.recent_pid = 0
        (home / "components").mkdir()
        for name in self.names:
            self.edit(name)

    def edit(self, name: str) -> None:
        self.versions[name] += 1
        concurrency = 1 if self.names.index(name) % 10 else 3
        draft = self.home / "draft"
        draft.write_text(CELL.format(name=name, version=self.versions[name], concurrency=concurrency))
        draft.replace(self.home / "components" / f"{name}.py")

    def kill_a_worker(self) -> None:
        """The descriptor pins the process first, so that only one of this script's own can be hit."""
        pid = self.recent_pid
        with contextlib.suppress(OSError), open(os.pidfd_open(pid), "rb", buffering=0) as process:
            if is_ours(pid):
                signal.pidfd_send_signal(process.fileno(), signal.SIGKILL)
                self.kills += 1

    def disturb(self, stop: threading.Event) -> None:
        chance = random.Random(-1)
        while not stop.wait(0.05):
            if self.done.total() < self.kills * CALLS_A_KILL:  # Or a backend that starts slowly would only restart.
                continue
            self.kill_a_worker()
            if chance.random() < 0.3:
                self.edit(chance.choice(self.names))

    def make_calls(self, host: Host, thread: int, count: int) -> None:
        chance = random.Random(thread)
        seen = dict.fromkeys(self.names, 0)
        for number in range(count):
            if number % CALLS_IN_A_ROW == 0:
                name = chance.choice(self.names)
            token, size = f"{thread}-{number}", 200_000 if chance.random() < 0.002 else 0
            result = host.call(name, {"token": token, "padding": "x" * size})
            if result.get("error_type") == "crashed" and "stderr" not in result:
                self.crashed.add(token)
            elif (result.get("token"), result.get("cell"), result.get("size")) != (token, name, size):
                self.faults.append(f"call {token} to {name} got {result}")
            elif not seen[name] <= result["version"] <= self.versions[name]:
                self.faults.append(f"call {token} went from version {seen[name]} of {name} to {result['version']}")
            else:
                seen[name], self.recent_pid = result["version"], result["pid"]
            self.done[thread] += 1

    def run(self, host: Host, calls: int, threads: int) -> list[Usage]:
        samples, stop, pool = [], threading.Event(), ThreadPoolExecutor(threads + 1)
        disturber = pool.submit(self.disturb, stop)
        self.done.update(dict.fromkeys(range(threads), 0))
        shares = [len(range(thread, calls, threads)) for thread in range(threads)]
        callers = [pool.submit(self.make_calls, host, thread, share) for thread, share in enumerate(shares)]
        progress, progressed_at = 0, time.monotonic()
        while wait(callers, 0.5).not_done:
            if not any(caller.done() for caller in callers):
                samples.append(usage())
            if progress != (progress := self.done.total()):
                progressed_at = time.monotonic()
            elif time.monotonic() - progressed_at > STALL_SECONDS:
                self.faults.append(f"no reply for {STALL_SECONDS} s, with {calls - progress} calls to go")
                break
        stop.set()
        for future in [disturber, *(caller for caller in callers if caller.done())]:
            future.result()
        return samples

    def check_runs(self, calls: int) -> None:
        """Each cell wrote down the calls that it ran."""
        runs = Counter(token for file in self.home.glob(".cellhost/data/**/runs") for token in file.read_text().split())
        self.faults += [f"call {token} ran {count} times" for token, count in runs.items() if count > 1]
        if (ran := len(runs.keys() | self.crashed)) != calls:
            self.faults.append(f"{calls - ran} calls never ran")
        if len(self.crashed) > self.kills:
            self.faults.append(f"{len(self.crashed)} calls crashed, from only {self.kills} kills")

    def check_growth(self, samples: list[Usage]) -> None:
        """The first quarter is left to warm up."""
        quarter = len(samples) // 4
        if quarter < 3:
            return print("too short a run to judge growth")
        parts = [samples[start : start + quarter] for start in range(0, 4 * quarter, quarter)]
        for index, (field, slack) in enumerate(SLACK._asdict().items()):
            levels = [median(sample[index] for sample in part) for part in parts]
            print(f"{field:12} by quarter:", *(f"{level:7.0f}" for level in levels))
            if levels[3] > min(levels[1:3]) * 1.1 + slack:
                self.faults.append(f"{field} grew from {min(levels[1:3]):.0f} to {levels[3]:.0f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, default=32)
    parser.add_argument("--cells", type=int, default=200)
    parser.add_argument("--backend", default="auto")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(Path(folder), options.cells)
        (soak.home / "settings.yaml").write_text(f"sandbox: {{backend: {options.backend}}}\n")
        with Host(soak.home) as host:
            soak.faults += map(str, host.errors())
            started = time.monotonic()
            samples = soak.run(host, options.calls, options.threads)
            seconds = time.monotonic() - started
        edits = sum(soak.versions.values()) - options.cells
        print(f"{soak.done.total():,} calls in {seconds:.0f} s, with {edits} edits and {soak.kills} kills")
        print(f"{len(soak.crashed)} calls lost their worker, and said so")
        if left := descendants():
            soak.faults.append(f"{len(left)} processes outlived the host")
        soak.check_runs(options.calls)
        soak.check_growth(samples)
    print(*soak.faults[:20], f"{len(soak.faults)} faults", sep="\n")
    return int(bool(soak.faults))


if __name__ == "__main__":
    sys.exit(main())
