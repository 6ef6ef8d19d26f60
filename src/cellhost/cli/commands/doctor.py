import platform
import sys
from collections.abc import Iterator
from pathlib import Path

import click
from msgspec import Struct

from cellhost.cli.hosting import named_home
from cellhost.cli.output import json_option, print_json, show
from cellhost.errors import CellhostError
from cellhost.records.settings import FILE_NAME
from cellhost.sandbox.forked import has_namespaces, landlock_abi, why_unavailable
from cellhost.settings import trust
from cellhost.settings.reading import parse, read_text

_UNCONFINED = "The `process` backend confines nothing: a cell can do all that you can."
_NO_NAMESPACES = (
    "Without namespaces, a cell has no /tmp (only $TMPDIR), /dev/shm, terminals or loopback, "
    "and its children can't read /proc."
)


class _Outcome(Struct):
    name: str
    claim: str
    holds: bool
    detail: str = ""


class _Report(Struct):
    system: str
    python: str
    landlock_abi: int
    namespaces: bool
    backend: str
    ok: bool = False
    verdict: str = ""
    notes: list[str] = []
    checks: list[_Outcome] = []


@click.command("doctor")
@click.option("--backend", help="The sandbox to try. [default: the one in the settings]")
@json_option
def command(backend: str | None, as_json: bool) -> None:
    """Show what the sandbox enforces on this machine, by trying it.

    It works in a temporary home, and exits with 1 unless the whole policy holds.
    """
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    report = _Report(system, platform.python_version(), landlock_abi(), has_namespaces(), backend or _chosen_backend())
    if not as_json:
        landlock = f"Landlock ABI {report.landlock_abi}" if report.landlock_abi else "no Landlock"
        namespaces = "namespaces" if report.namespaces else "no namespaces"
        show(f"{report.system}, Python {report.python}, {landlock}, {namespaces}, backend {report.backend}\n")
    try:
        for outcome in _examine(report):
            if not as_json:
                mark = click.style("ok  ", fg="green") if outcome.holds else click.style("NO  ", fg="red", bold=True)
                click.echo(mark + outcome.claim)
                if outcome.detail:
                    show(f"    {outcome.detail}")
    except CellhostError as error:
        report.verdict = str(error)
    if as_json:
        print_json(report)
    else:
        show(*[""] * bool(report.checks), *report.notes, report.verdict)
    sys.exit(not report.ok)


def _chosen_backend() -> str:
    home = (named_home() or Path()).expanduser().resolve()
    settings = parse(read_text(home / FILE_NAME), home)
    applies = named_home() or trust.recalls(home) or not trust.unagreed_keys(settings)
    return settings.sandbox.backend if applies else "auto"


def _examine(report: _Report) -> Iterator[_Outcome]:
    """Fill in the report, giving each outcome as it comes."""
    is_default = report.backend == "auto"
    if is_default and (reason := why_unavailable()):
        raise CellhostError(reason)
    if report.backend == "process":
        advice = "" if why_unavailable() else " This machine can confine them: set sandbox.backend to `auto`."
        raise CellhostError(_UNCONFINED + advice)
    if sys.platform != "linux":
        raise CellhostError(f"The checks need Linux, so what {report.backend} enforces here is unknown.")
    from cellhost.testing.conformance import CHECKS, FLOOD_CHECKS, NAMESPACE_CHECKS, Bench

    checks = CHECKS + NAMESPACE_CHECKS * report.namespaces + FLOOD_CHECKS if is_default else CHECKS
    with Bench(report.backend) as bench:
        for check in checks:
            try:
                check(bench)
                report.checks.append(_Outcome(check.name, check.claim, True))
            except (AssertionError, OSError) as error:
                report.checks.append(_Outcome(check.name, check.claim, False, str(error)))
            yield report.checks[-1]
    report.notes = _limits_of_the_kernel(report.landlock_abi) if is_default else []
    report.notes += [_NO_NAMESPACES] if is_default and not report.namespaces else []
    failed = sum(not outcome.holds for outcome in report.checks)
    report.ok = not failed
    report.verdict = f"{failed} of {len(checks)} checks failed." if failed else f"All {len(checks)} checks hold."


def _limits_of_the_kernel(abi: int) -> list[str]:
    from cellhost.worker.linux import landlock

    limits = {
        landlock.REFER_ABI: "a cell can't rename a file into another folder (shutil.move copies it instead)",
        landlock.UNIX_ABI: "a cell can't listen on a Unix socket of its own, as multiprocessing.Manager does",
    }
    return [f"Before Landlock ABI {since}, {limit}." for since, limit in limits.items() if abi < since]
