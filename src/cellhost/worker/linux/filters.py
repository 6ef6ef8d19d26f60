"""What a worker's system calls may do where Landlock has no say."""

from errno import EACCES, ENOSYS, ENOTTY, EPERM

from cellhost.worker.linux import landlock, mounts
from cellhost.worker.linux.seccomp import ALLOW, NEW_LISTENER, REFER, Case, Test, any_bit, assemble, fail

Table = dict[str, list[Case]]

FORKS = ("clone", "fork", "vfork")
SIGNALS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
TUNING = ("prlimit64", "sched_setaffinity", "sched_setattr", "sched_setparam", "sched_setscheduler")
PRIORITIES = {"setpriority": 0, "ioprio_set": 1}
"""Each with the first argument by which it means one process, and not a group or a user."""
SOCKETS = ("socket", "connect", "bind", "listen", "getsockname", "getpeername", "getsockopt", "setsockopt")
CLONE_THREAD = 0x10000

# fmt: off
_FILE_CHANGES = (
    "chmod", "fchmod", "fchmodat", "fchmodat2", "chown", "lchown", "fchown", "fchownat",
    "utime", "utimes", "futimesat", "utimensat",
    "setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr",
)
_FORBIDDEN = (
    # Other processes.
    "ptrace", "process_vm_readv", "process_vm_writev", "process_madvise", "process_mrelease", "pidfd_getfd", "kcmp",
    "migrate_pages", "move_pages", "perf_event_open",
    # Things shared by all of a user's processes, under no path.
    "add_key", "keyctl", "request_key", "mq_open", "mq_unlink", "msgctl", "msgget", "msgrcv", "msgsnd",
    "semctl", "semget", "semop", "semtimedop", "shmat", "shmctl", "shmget",
    # Namespaces, mounts and the kernel itself.
    "unshare", "setns", "chroot", "pivot_root", "mount", "umount2", "mount_setattr", "move_mount", "open_tree",
    "fsconfig", "fsmount", "fsopen", "fspick", "open_by_handle_at", "quotactl", "quotactl_fd",
    "bpf", "fanotify_init", "syslog", "userfaultfd",
)
# Programs fall back from these when told that the kernel lacks them.
_ABSENT = (
    "clone3", "openat2", "io_uring_setup", "io_uring_enter", "io_uring_register",  # A filter can't read their flags.
    "memfd_create", "memfd_secret",  # Their memory counts against no limit.
    "inotify_init", "inotify_init1",  # A watch would list a folder that can't be read.
)
# fmt: on
_NEEDED_AT_FIRST = (*mounts.CALLS, "openat2")
"""The server, or a worker that has no policy yet, makes these."""

_NEW_NAMESPACES = 0x7E020000
_UNIX, _INET, _INET6 = 1, 2, 10
_STREAM, _DATAGRAM, _SEQPACKET, _TYPE_BITS = 1, 2, 5, 0xF
_IP_PROTOCOLS = (0, 1, 6, 17, 58)  # The default, ICMP, TCP, UDP and ICMPv6.
_SOCKET_LEVEL, _SOCKET_ERROR = 1, 4
_ACCESS_BITS, _TRUNCATE, _CREATES = 3, 0o1000, 0o100 | 0o20000000
_SET_ID_BITS = 0o6000
_SHARED_ANONYMOUS, _GROWS_DOWN = 0x21, 0x100
_SIGCHLD = 17
_SET_DUMPABLE = 4
_SET_OWNER, _SET_LEASE = (8, 15), 1024
_IOCTL_SET_OWNER = (0x8901, 0x8902)
_IOCTL_TYPING = (0x5412, 0x541C)
_IOCTL_HARMLESS = (0x80086601, 0xC020660B, 0x40049409, 0x4020940D)  # Read flags, map extents, and two clones.
_IOCTL_FILE_SYSTEMS = (*b"fXvr", 0x94, 0xBC, 0xF5)
"""The families of requests, chattr's among them, that can change a file through a read-only descriptor."""


def syscall_filter() -> bytes:
    """A seccomp program for a jail made of namespaces, in the form that `bwrap --seccomp` reads.

    It refuses what namespaces leave open: Unix sockets that others listen on, keyrings, io_uring, and memory
    that no limit counts. It leaves IP sockets to the jail.
    """
    return assemble(_refusals(own_unix_sockets=False))


def server_filter(abi: int) -> bytes:
    """The plain refusals. The server takes them on itself, so that a worker has them at no cost."""
    table = _refusals(own_unix_sockets=abi >= landlock.UNIX_ABI)
    table["socket"].insert(0, ([Test(0, _UNIX)], ALLOW))  # The broker needs them, and decides on a worker's.
    return assemble({name: cases for name, cases in table.items() if name not in _NEEDED_AT_FIRST})


def worker_filter(abi: int) -> bytes:
    """What a worker adds. It refers to the broker whatever needs a look at more than the arguments."""
    table: Table = {}

    def extend(name: str, *cases: Case) -> None:
        table.setdefault(name, []).extend(cases)

    for name in (*FORKS, "setsid", *_FILE_CHANGES):
        extend(name, ((), REFER))
    for name in SOCKETS:
        extend(name, ([Test(1, _SOCKET_LEVEL, equal=False)] if name.endswith("sockopt") else (), REFER))
    extend("recvfrom", ([Test(4, 0), Test(4, 0, high=True)], ALLOW), ((), REFER))
    extend("getsockopt", ([Test(2, _SOCKET_ERROR)], REFER))
    for name in TUNING:
        extend(name, ([Test(0, 0, equal=False)], REFER))
    for name, one_process in PRIORITIES.items():
        extend(name, ([Test(0, one_process, equal=False)], fail(EPERM)), ([Test(1, 0, equal=False)], REFER))
    extend("mmap", ([Test(3, _SHARED_ANONYMOUS, _SHARED_ANONYMOUS)], REFER))
    extend("rt_sigaction", ([Test(1, 0), Test(1, 0, high=True)], ALLOW), ([Test(0, _SIGCHLD)], REFER))
    extend("seccomp", ([any_bit(1, NEW_LISTENER)], fail(EPERM)))  # Its listener would overrule the broker.
    extend("prctl", ([Test(0, _SET_DUMPABLE)], fail(0)))  # Ignored, since it would hide the process from the broker.
    if abi < landlock.TRUNCATE_ABI:
        extend("truncate", ((), REFER))
    if abi < landlock.SCOPE_ABI:
        for name in SIGNALS:
            extend(name, ((), REFER))
        extend("pidfd_send_signal", ((), fail(ENOSYS)))
        extend("fcntl", *_each(1, _SET_OWNER, fail(EPERM)))  # A descriptor's owner gets signals.
        extend("ioctl", *_each(1, _IOCTL_SET_OWNER, fail(EPERM)))
    return assemble(table)


def last_filter() -> bytes:
    """What a worker adds once it has its policy, and has hidden what that names."""
    table = _refusals(own_unix_sockets=False)
    return assemble({name: table[name] for name in _NEEDED_AT_FIRST})


def _refusals(own_unix_sockets: bool) -> Table:
    """`own_unix_sockets` says that something else keeps the worker from those of others."""
    unix: list[Case] = [([Test(0, _UNIX)], ALLOW)] if own_unix_sockets else []
    refused: Case = ((), fail(EACCES))
    table: Table = {
        "ioctl": [
            *_each(1, _IOCTL_TYPING, fail(EPERM)),
            *_each(1, _IOCTL_HARMLESS, ALLOW),
            *(([Test(1, family << 8, 0xFF00)], fail(ENOTTY)) for family in _IOCTL_FILE_SYSTEMS),
        ],
        "fcntl": [([Test(1, _SET_LEASE)], fail(EPERM))],  # A lease stalls whoever else opens the file.
        "mmap": [([any_bit(3, _GROWS_DOWN)], fail(EPERM))],  # It would pass for a stack, which no limit sums.
        "openat": _opening(2),
        "open": _opening(1),
        "clone": [([any_bit(0, _NEW_NAMESPACES)], fail(EPERM))],
        "socket": [
            *unix,
            ([Test(0, _INET, equal=False), Test(0, _INET6, equal=False)], fail(EACCES)),
            ([Test(1, kind, _TYPE_BITS, equal=False) for kind in (_STREAM, _DATAGRAM)], fail(EACCES)),
            *_each(2, _IP_PROTOCOLS, ALLOW),
            refused,
        ],
        # Unlike these two kinds, one of a pair of datagram sockets can send to any address.
        "socketpair": [
            *unix,
            *(([Test(0, _UNIX), Test(1, kind, _TYPE_BITS)], ALLOW) for kind in (_STREAM, _SEQPACKET)),
            refused,
        ],
    }
    for name, mode in {"creat": 1, "mknod": 1, "mknodat": 2}.items():
        table[name] = [([any_bit(mode, _SET_ID_BITS)], fail(EPERM))]
    for names, error in ((_FORBIDDEN, EPERM), (_ABSENT, ENOSYS)):
        table |= {name: [((), fail(error))] for name in names}
    return table


def _opening(flags: int) -> list[Case]:
    """Landlock checks neither reading nor writing for access mode 3, nor at first truncation without writing."""
    return [
        ([Test(flags, _ACCESS_BITS, _ACCESS_BITS)], fail(EACCES)),
        ([Test(flags, _TRUNCATE, _TRUNCATE | _ACCESS_BITS)], fail(EACCES)),
        ([any_bit(flags, _CREATES), any_bit(flags + 1, _SET_ID_BITS)], fail(EPERM)),
    ]


def _each(argument: int, values: tuple[int, ...], verdict: int) -> list[Case]:
    return [([Test(argument, value)], verdict) for value in values]
