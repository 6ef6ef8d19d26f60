"""Landlock: the paths that a process and its children may use."""

import contextlib
import ctypes
import os
import stat
import struct
from collections.abc import Iterable
from typing import NamedTuple

from cellhost.worker.linux.kernel import NUMBERS, syscall

# The versions of Landlock that brought each thing.
REFER_ABI, TRUNCATE_ABI, DEVICE_ABI, SCOPE_ABI, UNIX_ABI = 2, 3, 5, 6, 9

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_CHAR, _MAKE_BLOCK = 1 << 6, 1 << 11
_REFER, _TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 15, 1 << 16
_RIGHTS_SINCE = {
    1: _REFER - 1,
    REFER_ABI: _REFER,
    TRUNCATE_ABI: _TRUNCATE,
    DEVICE_ABI: _IOCTL_DEV,
    UNIX_ABI: _RESOLVE_UNIX,
}
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV
_ABSTRACT_SOCKETS_AND_SIGNALS = 3
_ASK_VERSION = _PATH_BENEATH = 1

READ = _EXECUTE | _READ_FILE | _READ_DIR
LIST = _READ_DIR
# With `_RESOLVE_UNIX` granted nowhere, the only sockets in reach are those that the worker's own processes made.
WRITE = ~(_MAKE_CHAR | _MAKE_BLOCK | _RESOLVE_UNIX)


def abi_version() -> int:
    """The kernel's Landlock version, or 0 if it has none."""
    try:
        return syscall("landlock_create_ruleset", None, None, _ASK_VERSION) if NUMBERS else 0
    except OSError:
        return 0


class Rule(NamedTuple):
    fd: int
    packed: bytes
    path: str


class Landlock:
    """Makes rules and rulesets in the terms of one version."""

    def __init__(self, abi: int) -> None:
        self._handled = sum(rights for since, rights in _RIGHTS_SINCE.items() if abi >= since)
        self._attributes = struct.pack("=3Q", self._handled, 0, _ABSTRACT_SOCKETS_AND_SIGNALS * (abi >= SCOPE_ABI))

    def rules(self, paths: Iterable[str], rights: int) -> list[Rule]:
        """Rules for those of the paths that exist. Each holds a descriptor, which the caller closes."""
        rules = []
        for path in paths:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                fd = os.open(path, os.O_PATH)
                fitting = rights if stat.S_ISDIR(os.fstat(fd).st_mode) else rights & _FILE_RIGHTS
                rules.append(Rule(fd, struct.pack("=Qi", fitting & self._handled, fd), path))
        return rules

    def exact_rules(self, paths: Iterable[str], rights: int) -> list[Rule]:
        """The same for real paths. Raises if one now goes through a link."""
        rules = []
        for path in paths:
            for rule in self.rules([path], rights):
                if not _is_exact(rule):
                    raise OSError(f"a link now leads the granted {path} to {os.path.realpath(path)}")
                rules.append(rule)
        return rules

    def ruleset(self, rules: Iterable[Rule]) -> int:
        ruleset = syscall("landlock_create_ruleset", self._attributes, ctypes.c_long(len(self._attributes)), 0)
        add(ruleset, rules)
        return ruleset


def without_relinked(rules: list[Rule], exact: frozenset[str]) -> list[Rule]:
    """Closes and leaves out the rules for those of the `exact` paths that now go through a link."""
    relinked = {rule for rule in rules if rule.path in exact and not _is_exact(rule)}
    for rule in relinked:
        os.close(rule.fd)
    return [rule for rule in rules if rule not in relinked]


def _is_exact(rule: Rule) -> bool:
    """Whether no link led to it. A file system that ignores case may spell it otherwise."""
    return os.readlink(f"/proc/self/fd/{rule.fd}").casefold() == rule.path.casefold()


def add(ruleset: int, rules: Iterable[Rule]) -> None:
    for rule in rules:
        syscall("landlock_add_rule", ruleset, _PATH_BENEATH, rule.packed, 0)


def enforce(ruleset: int) -> None:
    syscall("landlock_restrict_self", ruleset, 0)
