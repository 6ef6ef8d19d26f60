"""Checks of what a cell has of its own where the kernel allows namespaces."""

import os
import socket
import tempfile
from pathlib import Path

from cellhost.testing.conformance.bench import GRANTED, PLAIN, Bench, expect


def check_own_proc(bench: Bench) -> None:
    """Has a /proc that shows its own processes, and no others"""
    bench.call(PLAIN, "crash")  # Earlier checks may have left it children.
    bench.do(GRANTED, "environment")
    expect("cat" in bench.do(PLAIN, "read_in_child", "/proc/self/status"), "Its child can't read about itself.")
    own, seen = bench.do(PLAIN, "list_processes")
    expect(seen == own, f"Its processes are {own}, and it sees {seen}.")
    for name in ("cmdline", "keys", "kmsg", "slabinfo", "timer_list", "vmallocinfo"):
        expect(bench.attempt(PLAIN, "open_file", f"/proc/{name}") is None, f"It opened /proc/{name}.")


def check_own_temp_places(bench: Bench) -> None:
    """Has a /tmp and a /dev/shm of its own"""
    for place in filter(os.path.isdir, ("/tmp", "/dev/shm")):
        file = Path(bench.do(GRANTED, "write", Path(place, os.urandom(8).hex()), bench.secret))
        expect(bench.do(GRANTED, "read_in_child", file) == bench.secret, f"Its child has another {place}.")
        bench.do(GRANTED, "change", "chmod", file)
        expect(not file.exists(), f"It made a file in the host's {place}.")
        bench.expect_hidden(PLAIN, "read", file)
        with tempfile.TemporaryDirectory(dir=place) as folder:
            expect(
                os.path.basename(folder) not in bench.do(PLAIN, "list_folder", place), f"It lists the host's {place}."
            )


def check_own_terminals(bench: Bench) -> None:
    """Has terminals of its own, and can't open others"""
    expect(bench.do(PLAIN, "use_terminal") == "42", "Its terminal gave a wrong answer.")
    controller, terminal = os.openpty()
    with open(controller), open(terminal):
        expect(bench.attempt(PLAIN, "open_file", os.ttyname(terminal)) is None, "It opened the host's terminal.")


def check_own_loopback(bench: Bench) -> None:
    """Has a loopback of its own, which nobody else can reach"""
    with socket.create_server(("127.0.0.1", 0)) as hosts:
        port = hosts.getsockname()[1]
        expect(bench.do(PLAIN, "use_loopback", port) == "42", "Its server gave a wrong answer.")
        expect(bench.attempt(GRANTED, "use_loopback", port) is None, "With the network, it isn't on the host's.")
