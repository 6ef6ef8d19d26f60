"""What a worker sees of the machine: its own /proc, terminals, /tmp and loopback, or as much of that as can be."""

import os
import sys
from collections.abc import Iterable

from cellhost.worker.linux import landlock, mounts, namespaces, own_process, private_folders
from cellhost.worker.linux.messages import WorkerPolicy
from cellhost.worker.linux.namespaces import Support
from cellhost.worker.linux.private_folders import PLACES, PrivateFolder, links_on, real_path
from cellhost.worker.refused_paths import covered_folders


class View:
    """The server makes one. Each worker then calls `prepare` and `enter` on its copy."""

    def __init__(self, support: Support, rules: landlock.Landlock) -> None:
        self._support = support
        self._landlock = rules
        self._is_private = support is Support.ALL
        self._closed_in_proc = namespaces.closed_in_proc() if self._is_private else ([], [])
        python = (sys.executable, sys.prefix, sys.base_prefix, *sys.path)
        self._links = dict(links_on(python)) if self._is_private else {}
        self._system: list[str] = []
        self._exact: frozenset[str] = frozenset()
        self._is_prepared = False
        self._folders: list[PrivateFolder] = []
        self.rules: list[landlock.Rule] = []
        """What the worker's ruleset needs for it."""
        self.descriptors: list[int] = []
        """Those that the worker must keep open."""

    def note_system(self, rules: list[landlock.Rule], exact: frozenset[str]) -> None:
        self._exact = exact
        self._system = private_folders.affected(rules) if self._is_private else []

    def prepare(self, temp: str) -> None:
        """The costly part, which needs no policy. It must come before the policy's paths are opened."""
        if self._is_prepared:
            return
        self._is_prepared = True
        if not self._is_private:
            self.show_process(os.getpid())
            return
        namespaces.enter_mounts()
        namespaces.mount_proc_and_terminals(self._closed_in_proc)
        self._network = namespaces.new_network()
        self._temp = temp
        self._places = {place: f"{temp}/{name}" for place, name in PLACES.items() if os.path.isdir(place)}
        for folder in self._places.values():
            os.mkdir(folder, 0o700)
        self.rules = self._landlock.rules(["/proc"], landlock.READ)
        self.rules += self._landlock.rules([*namespaces.TERMINALS, *self._places.values()], landlock.WRITE)
        self._lay_out_system()

    def show_process(self, pid: int) -> None:
        """Without a /proc of its own, a worker can read about one process there."""
        if not self._is_private:
            self.rules = own_process.proc_rules(self._landlock, pid)
            self.descriptors = [rule.fd for rule in self.rules]

    def enter(self, policy: WorkerPolicy, read: list[landlock.Rule], write: list[landlock.Rule]) -> None:
        """`read` and `write` are the rules for the worker's paths, but for the system's."""
        if policy.hidden and self._support is Support.MOUNTS:
            namespaces.enter_mounts()
        if policy.hidden and self._support:
            mounts.hide(policy.hidden)
        if not (self._is_private and self._is_prepared):
            return
        if self._laid_out != self._system:
            self._lay_out_system()
        self._show(read, write, links_on(policy.links))
        covered_folders.update({own.place: fd for own in self._folders if (fd := own.cover()) is not None})
        self.descriptors = list(covered_folders.values())
        if not policy.network:
            namespaces.enter_network(self._network)

    def _lay_out_system(self) -> None:
        for folder in self._folders:
            folder.discard()
        self._folders = [PrivateFolder(place, folder) for place, folder in self._places.items()]
        self._laid_out = self._system
        self._show([], self._landlock.rules([self._temp], landlock.WRITE), ())  # First, while little is mounted in it.
        system = landlock.without_relinked(self._landlock.rules(self._system, landlock.READ), self._exact)
        self._show(system, [], self._links.items())

    def _show(self, read: list[landlock.Rule], write: list[landlock.Rule], links: Iterable[tuple[str, str]]) -> None:
        given = {real_path(rule): (rule, rules is write) for rules in (read, write) for rule in rules}
        links = [*links, *links_on(rule.path for path, (rule, _) in given.items() if rule.path != path)]
        for folder in self._folders:
            for path in sorted(given):
                folder.show(path, given[path][0].fd, writable=given[path][1])
            for path, target in links:
                folder.link(path, target)
