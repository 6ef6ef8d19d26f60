"""What libraries such as DuckDB read to learn about their own process and its limits."""

import contextlib
import os

from cellhost.worker.linux import landlock

_FILES = ("auxv", "cgroup", "cmdline", "limits", "maps", "mountinfo", "mounts", "smaps", "stat", "statm", "status")
_CGROUPS = "/sys/fs/cgroup"
_LIMITS = {
    "": ("cpu.max", "cpuset.cpus.effective", "memory.current", "memory.high", "memory.max", "cgroup.controllers"),
    "cpu": ("cpu.cfs_period_us", "cpu.cfs_quota_us", "cpu.shares"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes"),
}
"""By controller. Version 2 has one tree for all, under no name."""


def proc_rules(rules: landlock.Landlock, pid: int) -> list[landlock.Rule]:
    """For a worker that shares the machine's /proc. Its whole folder there would show the machine's sockets, in `net`.

    The descriptors must stay open, or the kernel forgets these files, and makes new ones that no rule names.
    """
    files = rules.rules([f"/proc/{pid}/{name}" for name in _FILES], landlock.READ)
    return files + rules.rules([f"/proc/{pid}"], landlock.LIST)


def cgroup_files() -> list[str]:
    """The limits of this process's cgroups, and of those above them."""
    files: list[str] = []
    with contextlib.suppress(OSError), open("/proc/self/cgroup", errors="surrogateescape") as lines:
        for _, controllers, group in (line.rstrip("\n").split(":", 2) for line in lines):
            parts = [part for part in group.split("/") if part not in ("", "..")]
            for controller in _LIMITS.keys() & controllers.split(","):
                folders = (os.path.join(_CGROUPS, controller, *parts[:depth]) for depth in range(len(parts) + 1))
                files += (os.path.join(folder, name) for folder in folders for name in _LIMITS[controller])
    return list(filter(os.path.exists, files))
