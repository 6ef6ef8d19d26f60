"""seccomp: assembles a table of verdicts into a filter, and hears the calls that a filter refers."""

import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cellhost.worker.linux import kernel

ALLOW, REFER = 0x7FFF0000, 0x7FC00000
_FAIL = 0x00050000
_LOAD, _AND, _JUMP_IF_EQUAL, _JUMP_IF_GREATER, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_WORD = 0xFFFFFFFF
_NEWEST_REVIEWED = 462
"""Later calls, such as setxattrat, are refused as an older kernel would. That covers every x32 call too."""

_SET_FILTER, _ASK_ACTION = 1, 2
NEW_LISTENER, _WAIT_KILLABLE = 1 << 3, 1 << 5
_RECEIVE, _SEND, _IS_VALID = 0xC0502100, 0xC0182101, 0x40082102
_ADD_DESCRIPTOR, _AT_NUMBER = 0x40182103, 1
_CONTINUE = 1
ANSWERED = -1
"""In place of a verdict: the call has had its answer, or gets it later."""
_NOTICE = struct.Struct("=QIIiIQ6Q")
_instruction = struct.Struct("=HBBI").pack


def fail(number: int) -> int:
    return _FAIL | number


class Test(NamedTuple):
    """Whether half of an argument, under a mask, has a value. The kernel reads an `int` from the low half."""

    argument: int
    value: int
    mask: int = _WORD
    equal: bool = True
    high: bool = False


def any_bit(argument: int, mask: int) -> Test:
    return Test(argument, 0, mask, equal=False)


Case = tuple[Sequence[Test], int]
"""A verdict, for when all the tests hold. A call's first such case decides, and with none it is allowed."""


def assemble(table: Mapping[str, Sequence[Case]], machine: str = kernel.MACHINE) -> bytes:
    absent = _instruction(_RETURN, 0, 0, fail(errno.ENOSYS))
    program = [
        _instruction(_LOAD, 0, 0, _ARCHITECTURE_AT),
        _instruction(_JUMP_IF_EQUAL, 1, 0, kernel.ARCHITECTURES[machine]),
        absent,
        _instruction(_LOAD, 0, 0, _NUMBER_AT),
        _instruction(_JUMP_IF_GREATER, 0, 1, _NEWEST_REVIEWED),
        absent,
    ]
    allow = _instruction(_RETURN, 0, 0, ALLOW)
    numbers = kernel.numbers(machine)
    for name, cases in table.items():
        if name in numbers:
            block = [step for case in cases for step in _case(*case)] + ([allow] if cases[-1][0] else [])
            program += [_instruction(_JUMP_IF_EQUAL, 0, len(block), numbers[name]), *block]
    return b"".join([*program, allow])


def _case(tests: Sequence[Test], verdict: int) -> list[bytes]:
    steps = [_instruction(_RETURN, 0, 0, verdict)]
    for test in reversed(tests):
        jumps = (0, len(steps)) if test.equal else (len(steps), 0)
        steps[:0] = [
            _instruction(_LOAD, 0, 0, _ARGUMENTS_AT + 8 * test.argument + 4 * test.high),
            *([] if test.mask == _WORD else [_instruction(_AND, 0, 0, test.mask)]),
            _instruction(_JUMP_IF_EQUAL, *jumps, test.value),
        ]
    return steps


def can_refer() -> bool:
    try:
        return kernel.syscall("seccomp", _ASK_ACTION, 0, struct.pack("=I", REFER)) == 0
    except OSError:
        return False


def install(program: bytes, flags: int = 0) -> int:
    address = ctypes.c_void_p.from_buffer(ctypes.c_char_p(program)).value
    return kernel.syscall("seccomp", _SET_FILTER, flags, struct.pack("HP", len(program) // 8, address))


def install_with_listener(program: bytes) -> int:
    """Gives the descriptor on which the referred calls arrive."""
    try:
        return install(program, NEW_LISTENER | _WAIT_KILLABLE)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Before Linux 5.19.
            raise
        return install(program, NEW_LISTENER)


class Notice(NamedTuple):
    """A referred call, whose thread waits for the answer."""

    listener: int
    key: int
    thread: int
    number: int
    arguments: tuple[int, ...]

    @classmethod
    def receive(cls, listener: int) -> "Notice":
        buffer = bytearray(_NOTICE.size)
        fcntl.ioctl(listener, _RECEIVE, buffer)
        key, thread, _, number, _, _, *arguments = _NOTICE.unpack(buffer)
        return cls(listener, key, thread, number, tuple(arguments))

    def integer(self, index: int) -> int:
        return ctypes.c_int(self.arguments[index]).value

    def check_waiting(self) -> None:
        """Raise unless the thread still waits, which proves that what was opened by its number is its own."""
        fcntl.ioctl(self.listener, _IS_VALID, struct.pack("=Q", self.key))

    def add_descriptor(self, fd: int, close_on_exec: bool, number: int | None = None) -> int:
        """Give the caller a copy of one of ours, in place of its own with that `number`, or else as a new one."""
        flags = 0 if number is None else _AT_NUMBER
        request = struct.pack("=QIIiI", self.key, flags, fd, number or 0, os.O_CLOEXEC * close_on_exec)
        return int(fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, bytearray(request)))

    def answer(self, error: int | None, result: int = 0) -> None:
        """End the call with an error number, or with 0 for success. None lets the kernel carry it out."""
        if error == ANSWERED:
            return
        flags = _CONTINUE if error is None else 0
        fcntl.ioctl(self.listener, _SEND, struct.pack("=QqiI", self.key, result, -(error or 0), flags))
