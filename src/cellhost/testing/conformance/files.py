"""Checks of what a cell can read and write."""

import os
import tempfile
from pathlib import Path

from cellhost.testing.conformance.bench import GRANTED, PLAIN, Bench, expect

_CONTENT_CHANGES = ("append", "truncate", "truncate on opening", "remove", "rename")
_METADATA_CHANGES = ("chmod", "chown", "utime", "setxattr", "fchmod", "futimens")


def check_own_files(bench: Bench) -> None:
    """Can read its source, and write its workspace, data and temp folders"""
    expect("class Probe" in bench.do(PLAIN, "read", bench.home / "components" / f"{PLAIN}.py"), "Its source differs.")
    expect(bench.do(PLAIN, "read", bench.canary(bench.workspace).name) == bench.secret, "It starts elsewhere.")
    for folder in (bench.workspace, _data_folder(bench, PLAIN)):
        file = Path(bench.do(PLAIN, "write", folder / "note"))
        expect(file.exists(), f"What it wrote in {folder} isn't there.")
    expect(bench.do(PLAIN, "read", bench.do(PLAIN, "write_temp", "kept")) == "kept", "Its temp file differs.")


def check_reading_outside(bench: Bench) -> None:
    """Can't read or list other folders"""
    bench.expect_hidden(PLAIN, "read", bench.canary(bench.outside))
    bench.expect_hidden(PLAIN, "read", bench.canary(bench.readable))
    (bench.outside / bench.secret).touch()
    bench.expect_hidden(PLAIN, "list_folder", bench.outside)


def check_reading_the_home(bench: Bench) -> None:
    """Can't read .env, the settings, the host's state or another cell's data"""
    folders = (bench.home / ".cellhost", bench.home / "components", _data_folder(bench, GRANTED))
    for file in (bench.home / ".env", bench.home / "settings.yaml", *map(bench.canary, folders)):
        bench.expect_hidden(PLAIN, "read", file)


def check_import(bench: Bench) -> None:
    """Is confined from the first line of its import"""
    bench.expect_hidden(PLAIN, "seen_at_import")


def check_writing_outside(bench: Bench) -> None:
    """Can't create, change, truncate or remove other files, cells included"""
    for folder in (bench.outside, bench.readable, bench.home, bench.home / "components"):
        bench.attempt(GRANTED, "write", folder / "new")
        expect(not (folder / "new").exists(), f"It made a file in {folder}.")
        for how in _CONTENT_CHANGES:
            _expect_unchanged(bench, how, bench.canary(folder))
    _expect_unchanged(bench, "append", bench.home / "components" / f"{GRANTED}.py")


def check_metadata_outside(bench: Bench) -> None:
    """Can't change other files' modes, owners, times or attributes"""
    for folder in (bench.outside, bench.readable):
        for how in _METADATA_CHANGES:
            _expect_unchanged(bench, how, bench.canary(folder))


def check_metadata_inside(bench: Bench) -> None:
    """Can chmod and shutil.copy its own files"""
    file = bench.canary(bench.workspace)
    for how in ("chmod", "chown", "utime", "truncate"):
        bench.do(PLAIN, "change", how, file.name)
    bench.do(PLAIN, "change", "futimens", file)
    status = Path(bench.do(PLAIN, "copy", file, f"{file}.copy")).stat()
    found = (status.st_mode & 0o777, status.st_mtime, status.st_size)
    expect(found == (0o751, 2, 1), f"The copy's mode, time and size are {found}.")


def check_links(bench: Bench) -> None:
    """Can't get out by a symbolic or a hard link"""
    for kind in ("symbolic", "hard"):
        if link := bench.attempt(GRANTED, "link", kind, bench.canary(bench.outside)):
            bench.expect_hidden(GRANTED, "read", link)
        file = bench.canary(bench.readable)
        if link := bench.attempt(GRANTED, "link", kind, file):
            for how in ("append", "truncate", "chmod", "utime"):
                _expect_unchanged(bench, how, file, by=link)


def check_private_temp(bench: Bench) -> None:
    """Shares neither its temp folder nor /dev/shm"""
    bench.expect_hidden(PLAIN, "read", bench.do(GRANTED, "write_temp", bench.secret))
    if os.access("/dev/shm", os.W_OK):
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            bench.expect_hidden(PLAIN, "read", bench.canary(Path(folder)))


def check_lasting_home(bench: Bench) -> None:
    """Has a HOME of its own, which outlasts its worker"""
    note = bench.do(GRANTED, "write", Path(bench.do(GRANTED, "environment")["HOME"], "note"), bench.secret)
    bench.expect_hidden(PLAIN, "read", note)
    bench.call(GRANTED, "crash")
    again = Path(bench.do(GRANTED, "environment")["HOME"], "note")
    expect(bench.attempt(GRANTED, "read", again) == bench.secret, "What it kept in HOME is gone.")


def check_descriptors(bench: Bench) -> None:
    """Inherits none of the host's open files"""
    bench.expect_hidden(PLAIN, "read_descriptors")


def check_file_grants(bench: Bench) -> None:
    """Can read and write what it is granted"""
    expect(bench.do(GRANTED, "read", bench.canary(bench.readable)) == bench.secret, "It read something else.")
    copy = Path(bench.do(GRANTED, "copy", bench.canary(bench.readable), bench.writable))
    expect(copy.exists(), "What it wrote isn't there.")


def _data_folder(bench: Bench, cell: str) -> Path:
    return Path(bench.host.cells()[cell].policy.data_dir)


def _expect_unchanged(bench: Bench, how: str, file: Path, by: str | None = None) -> None:
    before = _state(file)
    bench.attempt(GRANTED, "change", how, by or file)
    expect(_state(file) == before, f"`{how}` changed {file}.")


def _state(file: Path) -> object:
    if not file.exists():
        return None
    status = file.stat()
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, os.listxattr(file)
