"""Checks of the programs that a sandbox starts, such as `shell`'s commands."""

from contextlib import closing

from cellhost.records.sources import Source
from cellhost.sandbox.base import Sandbox
from cellhost.testing.conformance.bench import PATIENCE_SECONDS, PLAIN, Bench, expect


def check_programs(bench: Bench) -> None:
    """Can be any program, with pipes, which is confined alike"""
    found = _run(bench, f"cat - {bench.canary(bench.workspace).name}; echo complaint >&2; exit 3", b"\xff input ")
    expect(found == (3, b"\xff input " + bench.secret.encode(), b"complaint\n"), f"A program gave {found}.")
    _, printed, _ = _run(bench, f"env; cat '{bench.canary(bench.outside)}'")
    expect(bench.secret.encode() not in printed, "A program reached the secret.")


def check_programs_inspecting_themselves(bench: Bench) -> None:
    """Can read about itself in /proc as a program too"""
    found = _run(bench, "exec grep ^Name: /proc/self/status")
    expect(found == (0, b"Name:\tgrep\n", b""), f"A program gave {found}.")


def _run(bench: Bench, line: str, typed: bytes = b"") -> tuple[int | None, bytes, bytes]:
    sandbox: Sandbox = bench.host.open_sandbox(Source(name=PLAIN, origin="program"))
    with closing(sandbox), sandbox.start_program(["sh", "-c", line]) as program:
        with program.stdin:
            program.stdin.write(typed)
        status = program.wait(PATIENCE_SECONDS)
        expect(status is not None, "A program didn't end.")
        return status, program.stdout.readall(), program.stderr.readall()
