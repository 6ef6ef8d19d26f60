"""`backend: bubblewrap` runs each worker in namespaces of its own."""

import os
import shutil

from cellhost import CellhostError, CommandSandbox, Policy, Sandbox, Source, hookimpl, syscall_filter


class Bubblewrap(CommandSandbox):
    confines = True

    def wrap(self, command: list[str]) -> list[str]:
        policy = self.policy
        tmpfs = ["--size", str(policy.memory_mb << 20), "--tmpfs"]
        bwrap = shutil.which("bwrap", path=policy.search_path) or os.devnull
        relinked = {path for path in policy.toolchains if os.path.realpath(path) != path}
        jail = [bwrap, "--unshare-all", "--cap-drop", "ALL", *tmpfs, "/tmp"]
        for path in policy.system + policy.read:
            jail += [] if path in relinked else ["--ro-bind-try", path, path]
        jail += ["--proc", "/proc", "--dev", "/dev", *tmpfs, "/dev/shm"]
        for path in policy.write:
            jail += ["--bind-try", path, path]
        for path in policy.hidden:
            jail += ["--ro-bind", "/dev/null", path]
        jail += ["--remount-ro", "/dev", "--remount-ro", "/", *(["--share-net"] if policy.network else [])]
        # Namespaces leave Unix sockets within reach, so a filter refuses them. bwrap reads it from descriptor 9.
        program = "".join(f"\\{byte:o}" for byte in syscall_filter())
        feed = 'exec 8<&0; printf "$0" | "$@" 9<&0 <&8 8<&-'
        return ["/bin/sh", "-c", feed, program, *jail, "--seccomp", "9", "--", *command]


@hookimpl
def cellhost_open_sandbox(source: Source, policy: Policy) -> Sandbox | None:
    if policy.backend != "bubblewrap":
        return None
    if not shutil.which("bwrap", path=policy.search_path):
        raise CellhostError("The bubblewrap backend needs bwrap. Install it: apt install bubblewrap")
    return Bubblewrap(source, policy)
