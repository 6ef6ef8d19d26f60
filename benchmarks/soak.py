"""Calls many cells from many threads while their files are edited and their workers are killed.

Meanwhile the process forks, its main thread is interrupted, and a second host opens and closes on the same home.
Exits 1 on any wrong, lost or repeated reply, or if memory, descriptors or processes grow. Linux only.

    python benchmarks/soak.py [--calls 1000000] [--threads 32] [--cells 200] [--backend auto]
"""

import argparse
import contextlib
import faulthandler
import itertools
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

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
CALLS_A_FORK = 3 * CALLS_IN_A_ROW
CALLS_A_SECOND_HOST = 10 * CALLS_IN_A_ROW
SECONDS_BETWEEN_HOSTS = 2
INTERRUPTS_A_SAMPLE = 5
FORKING = multiprocessing.get_context("fork")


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


def own_id(pid: int) -> int:
    """What a process takes its id to be. An ordinary user's workers are in a pid namespace."""
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_bytes().partition(b"NSpid:")[2].splitlines()[0].split()[-1])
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


def wait_until(condition: Callable[[], object]) -> bool:
    give_up = time.monotonic() + STALL_SECONDS
    while not (is_met := bool(condition())) and time.monotonic() < give_up:
        time.sleep(0.05)
    return is_met


def start_thread(work: Callable[..., object], *arguments: object) -> threading.Thread:
    (thread := threading.Thread(target=work, args=arguments, daemon=True)).start()
    return thread


class TimedInterrupt(KeyboardInterrupt):
    """A Ctrl-C that this script caused, so that a real one still ends it."""


def interrupt_after(seconds: float, work: Callable[[], Any]) -> Any:
    """Gives what `work` gives, or raises in it wherever it has got to. For the main thread alone."""

    def interrupt(*_: object) -> None:
        if is_working:
            raise TimedInterrupt

    is_working = True
    signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        return work()
    finally:
        is_working = False
        signal.setitimer(signal.ITIMER_REAL, 0)


@dataclass
class Tally:
    """What one process saw."""

    calls: Counter[str] = field(default_factory=Counter)
    """By caller, so that no two threads add to one number."""
    crashed: set[str] = field(default_factory=set)
    interrupted: set[str] = field(default_factory=set)
    faults: list[str] = field(default_factory=list)


class Caller:
    """Calls one host from one thread, and checks each reply."""

    def __init__(self, soak: "Soak", host: Host, name: str) -> None:
        self.soak, self.host, self.name = soak, host, name
        self.chance = random.Random(name)
        self.seen = dict(soak.versions_at_start)
        soak.tally.calls[name] = 0

    def make_calls(self, count: int) -> None:
        for number in range(count):
            if number % CALLS_IN_A_ROW == 0:
                cell = self.chance.choice(self.soak.names)
            self.call(cell)

    def call(self, cell: str, seconds: float | None = None) -> None:
        """With `seconds`, raises `TimedInterrupt` if the reply takes longer."""
        tally = self.soak.tally
        token, size = f"{self.name}-{tally.calls[self.name]}", 200_000 if self.chance.random() < 0.002 else 0
        work = partial(self.host.call, cell, {"token": token, "padding": "x" * size})
        try:
            result = interrupt_after(seconds, work) if seconds else work()
        except TimedInterrupt:
            tally.interrupted.add(token)
            raise
        finally:
            tally.calls[self.name] += 1
        if result.get("error_type") == "crashed" and "stderr" not in result:
            tally.crashed.add(token)
        elif (result.get("token"), result.get("cell"), result.get("size")) != (token, cell, size):
            tally.faults.append(f"call {token} to {cell} got {result}")
        elif not self.seen[cell] <= result["version"] <= self.soak.versions[cell].value + 1:  # One may be on its way.
            tally.faults.append(f"call {token} went from version {self.seen[cell]} of {cell} to {result['version']}")
        else:
            self.seen[cell], self.soak.recent_pid = result["version"], result["pid"]


class Child:
    """A fork that does some work with a tally of its own."""

    def __init__(self, soak: "Soak", name: str, work: Callable[[], object]) -> None:
        def run() -> None:
            soak.tally = Tally()
            work()
            sender.send(soak.tally)

        self._soak = soak
        self._receiver, sender = FORKING.Pipe(duplex=False)
        self._process = FORKING.Process(target=run, name=name, daemon=True)
        with sender:
            self._process.start()

    def join(self) -> None:
        process, tally = self._process, Tally()
        with self._receiver, contextlib.suppress(EOFError):
            if self._receiver.poll(STALL_SECONDS):
                tally = self._receiver.recv()
                wait_until(lambda: not process.is_alive())
        if process.exitcode != 0:
            tally.faults.append(f"{process.name} failed or hung")
        if tally.crashed:  # Only the first host's workers are killed.
            tally.faults.append(f"{len(tally.crashed)} calls of {process.name} crashed")
        process.kill()
        process.join()
        self._soak.tally.faults += tally.faults
        self._soak.childrens_calls += Counter(tally.calls)


class Soak:
    def __init__(self, home: Path, cells: int) -> None:
        self.home = home
        self.names = [f"cell_{number}" for number in range(cells)]
        self.versions = {name: FORKING.RawValue("i", 0) for name in self.names}
        """What is on disk, in memory that all the processes share."""
        self.stop = FORKING.Event()
        self.tally = Tally()
        self.childrens_calls: Counter[str] = Counter()
        self.kills = self.interrupts = self.recent_pid = 0
        (home / "components").mkdir()
        for name in self.names:
            self.edit(name)
        self.note_versions()

    def note_versions(self) -> None:
        """No host that starts after this may serve an older one."""
        self.versions_at_start = {name: version.value for name, version in self.versions.items()}

    def edit(self, name: str) -> None:
        concurrency = 1 if self.names.index(name) % 10 else 3
        draft = self.home / "draft"
        draft.write_text(CELL.format(name=name, version=self.versions[name].value + 1, concurrency=concurrency))
        draft.replace(self.home / "components" / f"{name}.py")
        self.versions[name].value += 1

    def kill_a_worker(self) -> None:
        """The descriptor pins the process first, so that only one of this script's own can be hit."""
        pid = next((pid for pid in descendants()[::-1] if own_id(pid) == self.recent_pid), self.recent_pid)
        with contextlib.suppress(OSError), open(os.pidfd_open(pid), "rb", buffering=0) as process:
            if is_ours(pid):
                signal.pidfd_send_signal(process.fileno(), signal.SIGKILL)
                self.kills += 1

    def disturb(self) -> None:
        chance = random.Random(-1)
        while not self.stop.wait(0.05):
            if self.progress() < self.kills * CALLS_A_KILL:  # Or a backend that starts slowly would only restart.
                continue
            self.kill_a_worker()
            if chance.random() < 0.3:
                self.edit(chance.choice(self.names))

    def interrupt(self, caller: Caller) -> None:
        """Break into a call or a reload at a random moment. The cell must answer the next call."""
        if self.stop.is_set():
            return
        cell, seconds = caller.chance.choice(self.names), 10 ** caller.chance.uniform(-5, -1.5)
        try:
            if caller.chance.random() < 0.2:
                interrupt_after(seconds, caller.host.reload)
            else:
                for _ in range(CALLS_IN_A_ROW):
                    caller.call(cell, seconds)
        except TimedInterrupt:
            self.interrupts += 1
        try:
            caller.call(cell, STALL_SECONDS)
        except TimedInterrupt:
            self.stall(f"no reply from {cell} after an interrupt")

    def keep_forking(self, host: Host) -> None:
        def work(number: int) -> None:
            self.note_versions()
            Caller(self, host, f"fork-{number}").make_calls(CALLS_A_FORK)
            if number % 2:  # The others just exit, as a server's processes do.
                host.close()

        for number in itertools.count():
            Child(self, f"fork {number}", partial(work, number)).join()
            if self.stop.wait(SECONDS_BETWEEN_HOSTS):
                return

    def keep_opening_hosts(self) -> None:
        for number in itertools.count():
            self.note_versions()
            with Host(self.home) as host:
                Caller(self, host, f"second-{number}").make_calls(CALLS_A_SECOND_HOST)
                self.tally.faults += map(str, host.errors())
            if self.stop.wait(SECONDS_BETWEEN_HOSTS):
                return

    def progress(self) -> int:
        return sum(count for caller, count in self.tally.calls.copy().items() if caller != "main")

    def stall(self, fault: str) -> None:
        self.tally.faults.append(fault)
        faulthandler.dump_traceback()
        self.stop.set()

    def run(self, host: Host, calls: int, threads: int) -> list[Usage]:
        main, samples = Caller(self, host, "main"), []
        callers = [
            start_thread(Caller(self, host, f"thread-{number}").make_calls, len(range(number, calls, threads)))
            for number in range(threads)
        ]
        others = [start_thread(self.disturb), start_thread(self.keep_forking, host)]
        progress, progressed_at = 0, time.monotonic()
        while any(caller.is_alive() for caller in callers) and not self.stop.wait(0.25):
            for _ in range(INTERRUPTS_A_SAMPLE):
                self.interrupt(main)
            if all(caller.is_alive() for caller in callers):
                samples.append(usage())
            if progress != (progress := self.progress()):
                progressed_at = time.monotonic()
            elif time.monotonic() - progressed_at > STALL_SECONDS:
                self.stall(f"no reply for {STALL_SECONDS} s, with {calls - progress} calls to go")
        if not self.stop.is_set():
            self.stop.set()
            for thread in others:
                thread.join()
            self.check_versions(main)
        return samples

    def check_versions(self, caller: Caller) -> None:
        """The watcher has missed no edit."""

        def outdated() -> list[str]:
            for name in self.names:
                if caller.seen[name] != self.versions[name].value:
                    caller.call(name)
            return [name for name in self.names if caller.seen[name] != self.versions[name].value]

        if not wait_until(lambda: not outdated()):
            self.tally.faults.append(f"the last edits of {outdated()} were never served")

    def check_runs(self) -> None:
        """Each cell wrote down the calls that it ran."""
        tally, calls = self.tally, self.tally.calls.total() + self.childrens_calls.total()
        runs = Counter(token for file in self.home.glob(".cellhost/data/**/runs") for token in file.read_text().split())
        tally.faults += [f"call {token} ran {count} times" for token, count in runs.items() if count > 1]
        if (ran := len(runs.keys() | tally.crashed | tally.interrupted)) != calls:
            tally.faults.append(f"{calls} calls were made, and {ran} are accounted for")
        if len(tally.crashed) > self.kills:
            tally.faults.append(f"{len(tally.crashed)} calls crashed, from only {self.kills} kills")
        if not (self.kills and self.interrupts):
            tally.faults.append("no kill or no interrupt landed, so the run doesn't show what it should")

    def describe(self, seconds: float) -> None:
        edits = sum(version.value - 1 for version in self.versions.values())
        hosts = Counter(caller.partition("-")[0] for caller in self.childrens_calls)
        print(f"{self.progress():,} calls in {seconds:.0f} s, with {edits} edits and {self.kills} kills")
        print(f"{len(self.tally.crashed)} calls lost their worker, and said so")
        print(f"{self.interrupts} interrupts of the main thread, which made {self.tally.calls['main']:,} calls")
        print(f"{hosts['fork']} forks and {hosts['second']} second hosts made {self.childrens_calls.total():,} calls")

    def check_growth(self, samples: list[Usage]) -> None:
        """The first quarter is left to warm up."""
        quarter = len(samples) // 4
        if quarter < 3:
            return print("too short a run to judge growth")
        parts = [samples[start : start + quarter] for start in range(0, 4 * quarter, quarter)]
        for index, (measure, slack) in enumerate(SLACK._asdict().items()):
            levels = [median(sample[index] for sample in part) for part in parts]
            print(f"{measure:12} by quarter:", *(f"{level:7.0f}" for level in levels))
            if levels[3] > min(levels[1:3]) * 1.1 + slack:
                self.tally.faults.append(f"{measure} grew from {min(levels[1:3]):.0f} to {levels[3]:.0f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, default=32)
    parser.add_argument("--cells", type=int, default=200)
    parser.add_argument("--backend", default="auto")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(Path(folder), options.cells)
        threading.excepthook = lambda event: soak.tally.faults.append("".join(traceback.format_exception(*event[:3])))
        (soak.home / "settings.yaml").write_text(f"sandbox: {{backend: {options.backend}}}\n")
        second = Child(soak, "the second host", soak.keep_opening_hosts)
        with Host(soak.home) as host:
            soak.tally.faults += map(str, host.errors())
            started = time.monotonic()
            samples = soak.run(host, options.calls, options.threads)
            seconds = time.monotonic() - started
            soak.tally.faults += map(str, host.errors())
            second.join()
        soak.describe(seconds)
        if left := descendants():
            soak.tally.faults.append(f"{len(left)} processes outlived the host")
        soak.check_runs()
        soak.check_growth(samples)
    faults = soak.tally.faults
    print(*faults[:20], f"{len(faults)} faults", sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
