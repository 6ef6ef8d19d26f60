"""System calls that Python's own modules lack, or have only in some builds."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable

_SHARED = {
    "pidfd_send_signal": 424,
    "io_uring_setup": 425,
    "io_uring_enter": 426,
    "io_uring_register": 427,
    "open_tree": 428,
    "move_mount": 429,
    "fsopen": 430,
    "fsconfig": 431,
    "fsmount": 432,
    "fspick": 433,
    "pidfd_open": 434,
    "clone3": 435,
    "close_range": 436,
    "openat2": 437,
    "pidfd_getfd": 438,
    "process_madvise": 440,
    "mount_setattr": 442,
    "quotactl_fd": 443,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
    "memfd_secret": 447,
    "process_mrelease": 448,
    "fchmodat2": 452,
}
# Each call's number on x86_64, then on aarch64, which lacks the oldest.
# fmt: off
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "add_key": (248, 217), "bpf": (321, 280), "capset": (126, 91), "chmod": (90, None), "chown": (92, None),
    "chroot": (161, 51), "clone": (56, 220), "creat": (85, None), "fanotify_init": (300, 262), "fchmod": (91, 52),
    "fchmodat": (268, 53), "fchown": (93, 55), "fchownat": (260, 54), "fcntl": (72, 25), "fork": (57, None),
    "fremovexattr": (199, 16), "fsetxattr": (190, 7), "futimesat": (261, None), "inotify_init": (253, None),
    "inotify_init1": (294, 26), "ioctl": (16, 29), "ioprio_set": (251, 30), "kcmp": (312, 272), "keyctl": (250, 219),
    "kill": (62, 129), "lchown": (94, None), "lremovexattr": (198, 15), "lsetxattr": (189, 6),
    "memfd_create": (319, 279), "migrate_pages": (256, 238), "mknod": (133, None), "mknodat": (259, 33),
    "mmap": (9, 222), "mount": (165, 40), "move_pages": (279, 239), "mq_open": (240, 180), "mq_unlink": (241, 181),
    "msgctl": (71, 187), "msgget": (68, 186), "msgrcv": (70, 188), "msgsnd": (69, 189), "open": (2, None),
    "open_by_handle_at": (304, 265), "openat": (257, 56), "perf_event_open": (298, 241), "pivot_root": (155, 41),
    "prctl": (157, 167), "prlimit64": (302, 261), "process_vm_readv": (310, 270), "process_vm_writev": (311, 271),
    "ptrace": (101, 117), "quotactl": (179, 60), "removexattr": (197, 14), "request_key": (249, 218),
    "rt_sigaction": (13, 134), "rt_sigqueueinfo": (129, 138), "rt_tgsigqueueinfo": (297, 240),
    "sched_setaffinity": (203, 122), "sched_setattr": (314, 274), "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119), "seccomp": (317, 277), "semctl": (66, 191), "semget": (64, 190),
    "semop": (65, 193), "semtimedop": (220, 192), "setns": (308, 268), "setpriority": (141, 140),
    "setsid": (112, 157), "setxattr": (188, 5), "shmat": (30, 196), "shmctl": (31, 195), "shmget": (29, 194),
    "signalfd4": (289, 74), "socket": (41, 198), "socketpair": (53, 199), "syslog": (103, 116), "tgkill": (234, 131),
    "timer_create": (222, 107), "timer_delete": (226, 111), "timer_settime": (223, 110),
    "tkill": (200, 130), "truncate": (76, 45), "umount2": (166, 39), "unshare": (272, 97), "userfaultfd": (323, 282),
    "utime": (132, None), "utimensat": (280, 88), "utimes": (235, None), "vfork": (58, None),
    "bind": (49, 200), "connect": (42, 203), "getpeername": (52, 205), "getsockname": (51, 204),
    "getsockopt": (55, 209), "listen": (50, 201), "recvfrom": (45, 207), "setsockopt": (54, 208),
}
# fmt: on
ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
"""The processors whose numbers are known, each with the mark that seccomp gives its calls."""

MACHINE = os.uname().machine if sys.platform == "linux" and sys.maxsize > 1 << 32 else ""

SET_PARENT_DEATH_SIGNAL, SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVS = 1, 36, 38
_CPU_CLOCK = 2
_CAPABILITY_HEADER = ctypes.create_string_buffer(struct.pack("=Ii", 0x20080522, 0))
_CAP_DAC_OVERRIDE, _CAP_FOWNER, _CAP_NET_ADMIN, _CAP_SYS_ADMIN = 1 << 1, 1 << 3, 1 << 12, 1 << 21
_FOR_NAMESPACES = _CAP_SYS_ADMIN | _CAP_NET_ADMIN | _CAP_DAC_OVERRIDE
"""The last is to hide a file in a folder that a command has closed, and could open again."""


def numbers(machine: str) -> dict[str, int]:
    column = list(ARCHITECTURES).index(machine)
    return _SHARED | {name: number for name, row in _NUMBERS.items() if (number := row[column]) is not None}


NUMBERS = numbers(MACHINE) if MACHINE in ARCHITECTURES else {}
if NUMBERS:
    _libc = ctypes.CDLL(None, use_errno=True)
    _syscall, _capget = _libc.syscall, _libc.capget


def syscall(name: str, *arguments: object) -> int:
    """An `int` argument is 32 bits wide. Wrap one that the kernel reads as a `long` in `ctypes.c_long`."""
    result: int = _syscall(NUMBERS[name], *arguments)
    if result < 0:
        raise OSError(number := ctypes.get_errno(), f"{os.strerror(number)} ({name})")
    return result


def prctl(option: int, value: int) -> None:
    syscall("prctl", option, ctypes.c_long(value), None, None, None)


def close_from(first: int, last: int = -1) -> None:
    syscall("close_range", first, last, 0)


def close_all_but(kept: Iterable[int], first: int) -> None:
    for fd in sorted(kept):
        if first < fd:
            close_from(first, fd - 1)
        first = fd + 1
    close_from(first)


def signal_fd(*signals: int) -> int:
    """A descriptor that is readable while one of these signals is pending. The caller blocks them."""
    mask = struct.pack("=Q", sum(1 << (number - 1) for number in signals))
    return syscall("signalfd4", -1, mask, ctypes.c_long(len(mask)), os.O_CLOEXEC | os.O_NONBLOCK)


def cpu_timer(pid: int, signal: int, seconds: float) -> int:
    """Send us a signal, with `pid` as its value, each time that process has used so much CPU. Gives the timer."""
    clock, timer = ~pid << 3 | _CPU_CLOCK, ctypes.c_int()
    syscall("timer_create", clock, struct.pack("=qi52x", pid, signal), ctypes.byref(timer))
    syscall("timer_settime", timer, 0, struct.pack("=2q", *divmod(int(seconds * 10**9), 10**9)) * 2, None)
    return timer.value


def drop_privileges(spare_mounting: bool = False) -> None:
    """Give up every capability for good, but root's two that pass over a file's owner and mode.

    Root in a container needs those for a home that belongs to somebody else, and Landlock still says which files.
    With `spare_mounting`, the rights that namespaces take stay in reserve, with no effect until `use_spare_privileges`.
    """
    prctl(SET_NO_NEW_PRIVS, 1)
    held = _permitted()
    kept = held & (_CAP_DAC_OVERRIDE | _CAP_FOWNER) if os.geteuid() == 0 else 0
    _set_capabilities(kept, kept | (held & _FOR_NAMESPACES if spare_mounting else 0))


def use_spare_privileges() -> None:
    _set_capabilities(held := _permitted(), held)


def _permitted() -> int:
    _capget(_CAPABILITY_HEADER, held := (ctypes.c_uint32 * 6)())
    return int(held[1])


def _set_capabilities(effective: int, permitted: int) -> None:
    syscall("capset", _CAPABILITY_HEADER, struct.pack("=6I", effective, permitted, 0, 0, 0, 0))
