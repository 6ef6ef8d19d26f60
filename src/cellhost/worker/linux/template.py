"""A worker's start: it does what it can ahead of time, waits for its policy, and confines itself."""

import contextlib
import os
import resource
import select
import signal
import socket
import sys
from importlib.machinery import PathFinder
from time import monotonic
from typing import NoReturn

import msgspec

from cellhost.worker import launcher
from cellhost.worker.channel import Channel
from cellhost.worker.linux import filters, kernel, landlock, names, own_process, seccomp
from cellhost.worker.linux.messages import READY, Setup, WorkerPolicy
from cellhost.worker.linux.namespaces import Support
from cellhost.worker.linux.site import sitecustomize
from cellhost.worker.linux.view import View
from cellhost.worker.linux.warm_up import PLAIN, warm_up
from cellhost.worker.serve import serve

_WIRE = 3
_RESOLVER_FILES = ("/etc/resolv.conf", "/etc/hosts")
_AUTHORITY_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    *("GIT_SSL_CAINFO", "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "DENO_CERT"),
)
_FRESH_SECONDS = 2.0
_QUIET_SECONDS = 0.01
_decode_policy = msgspec.json.Decoder(WorkerPolicy).decode


class WorkerTemplate:
    """What the server prepares once, and the filter that it takes on, for every worker to inherit."""

    def __init__(self, setup: Setup, support: Support) -> None:
        os.environ.clear()
        os.environ["PYTHONPATH"] = os.path.dirname(sitecustomize.__file__)
        self.abi = setup.abi
        self._setup = setup
        self._cgroup_files = own_process.cgroup_files()
        self._landlock = landlock.Landlock(setup.abi)
        seccomp.install(filters.server_filter(setup.abi))
        self._filter = filters.worker_filter(setup.abi)
        self._last_filter = filters.last_filter()
        self._view = View(support, self._landlock)
        self._rules: list[landlock.Rule] = []
        self._fresh_until = 0.0
        self._unlistable = _unlistable(setup.system)

    def refresh(self) -> None:
        """Open the system's paths again now and then, since a rule names a file and not whatever replaces it."""
        if monotonic() > self._fresh_until:
            for rule in self._rules:
                os.close(rule.fd)
            self._rules = self._system_rules(self._setup.system, self._setup.toolchains)
            self._fresh_until = monotonic() + _FRESH_SECONDS

    def become_worker(self, wire: socket.socket, log: int, handover: socket.socket, temp: str) -> NoReturn:
        """Run in a new fork of the server. The broker's end of the filter goes back over `handover`."""
        try:
            os.dup2(log, 1)
            os.dup2(log, 2)
            ruleset = self._prepare(wire, handover, temp)
            if not select.select([_WIRE], [], [], _QUIET_SECONDS)[0]:
                self._view.prepare(temp)
                warm_up(PLAIN)  # It copies the pages that a load writes to, while nobody waits.
            channel = Channel(_WIRE, _WIRE)
            policy = _decode_policy(channel.receive()[-1])
            ruleset = self._confine(policy, ruleset, temp)
            if policy.command is not None:
                self._run(policy.command, ruleset)
            self._enforce(ruleset)
        except (EOFError, ConnectionError):
            os._exit(0)
        except BaseException as error:
            os.write(2, f"The worker couldn't confine itself: {error!r}. Try `cellhost doctor`.\n".encode())
            os._exit(1)
        serve(channel)

    def _system_rules(self, system: tuple[str, ...], toolchains: tuple[str, ...]) -> list[landlock.Rule]:
        """A toolchain may lie in another host's workspace, whose cells can put a link in its place."""
        rules = self._landlock.rules((*system, *self._cgroup_files), landlock.READ)
        self._view.note_system(rules := landlock.without_relinked(rules, exact := frozenset(toolchains)), exact)
        return rules + self._landlock.rules([os.devnull], landlock.WRITE)

    def _prepare(self, wire: socket.socket, handover: socket.socket, temp: str) -> int:
        """Gives the ruleset so far. No other descriptor of the server's stays open."""
        os.setsid()
        kernel.prctl(kernel.SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        with contextlib.suppress(OSError):  # If the machine runs out of memory, cells go first.
            os.write(os.open("/proc/self/oom_score_adj", os.O_WRONLY), b"1000")
        os.environ["TMPDIR"] = temp
        ruleset = self._landlock.ruleset(self._rules)
        socket.send_fds(handover, [b"."], [seccomp.install_with_listener(self._filter)])
        os.dup2(wire.fileno(), _WIRE, inheritable=False)
        os.dup2(ruleset, _WIRE + 1)
        kernel.close_from(_WIRE + 2)
        return _WIRE + 1

    def _confine(self, policy: WorkerPolicy, ruleset: int, temp: str) -> int:
        """All but Landlock. Gives the ruleset, for `_enforce`."""
        if policy.system is not None:
            ruleset = self._landlock.ruleset(self._system_rules(policy.system, policy.toolchains))
        if policy.does_work:
            self._view.prepare(temp)
        # The resolver's files may have been replaced while this worker waited.
        read = policy.read + _RESOLVER_FILES if policy.network or policy.limits.hosts else policy.read
        reading = self._landlock.rules(read, landlock.READ)
        reading += self._landlock.exact_rules(policy.granted_read, landlock.READ)
        writing = self._landlock.rules((temp, *policy.limits.write), landlock.WRITE)
        writing += self._landlock.exact_rules(policy.limits.granted_write, landlock.WRITE)
        landlock.add(ruleset, reading + writing)
        self._view.enter(policy, reading, writing)
        self._keep_listings()
        try:
            os.chdir(policy.workspace)
        except OSError:
            os.chdir(temp)
        if granted := policy.env.pop("PYTHONPATH", ""):
            os.environ["PYTHONPATH"] += os.pathsep + granted
        os.environ["HOME"] = policy.home if os.path.isdir(policy.home) else temp
        names.is_own_resolver = not policy.network
        os.environ.update(policy.env)
        _cap(resource.RLIMIT_DATA, policy.limits.memory_mb << 20)
        _cap(resource.RLIMIT_STACK, policy.limits.memory_mb << 20)
        kernel.drop_privileges()
        seccomp.install(self._last_filter)
        if policy.authorities:
            _trust(policy.authorities, temp)
        return ruleset

    def _enforce(self, ruleset: int, *kept: int) -> None:
        landlock.add(ruleset, self._view.rules)
        landlock.enforce(ruleset)
        kernel.close_all_but((*self._view.descriptors, *kept), _WIRE + 1)

    def _run(self, command: list[str], ruleset: int) -> None:
        """The fork comes first, so that the rules can name the program's files in /proc. The parent holds them."""
        pid, pipe = launcher.fork()
        self._view.show_process(pid or os.getpid())
        self._enforce(ruleset, pipe)
        if pid:
            os.close(_WIRE)
            launcher.end_with(pid, pipe)
        _take_streams()
        kernel.close_all_but([pipe], _WIRE)
        launcher.become(command)

    def _keep_listings(self) -> None:
        """Python lists a folder to import from it, which it soon can't where only pieces are readable."""
        for entry in self._unlistable:
            PathFinder.find_spec("-", [entry])
            if finder := sys.path_importer_cache.get(entry):
                vars(finder)["_fill_cache"] = lambda: None


def _trust(authorities: str, temp: str) -> None:
    with open(path := os.path.join(temp, f".cellhost-{os.urandom(4).hex()}.pem"), "x") as file:
        file.write(authorities)
    os.environ.update(dict.fromkeys(_AUTHORITY_VARIABLES, path))


def _take_streams() -> None:
    """The host sends them only when asked, since the channel reads ahead and would drop them."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, _WIRE) as wire:
        wire.send(READY)
        if len(streams := socket.recv_fds(wire, 1, 3)[1]) < 3:
            raise EOFError
    for number, fd in enumerate(streams):
        os.dup2(fd, number)


def _unlistable(system: tuple[str, ...]) -> list[str]:
    """The folders that Python imports from and that are readable only in pieces, such as a package around the home."""
    roots = tuple(os.path.realpath(root) + "/" for root in system if os.path.isdir(root))
    folders = set()
    for entry in sys.path:
        if not (real := os.path.realpath(entry) + "/").startswith(roots):
            folders.add(entry)
            for piece in system:
                while (piece := os.path.dirname(piece)).startswith(real) and piece != real:
                    folders.add(os.path.join(entry, piece.removeprefix(real)))
    return sorted(folders)


def _cap(kind: int, most: int) -> None:
    soft, hard = (most if limit == resource.RLIM_INFINITY else min(limit, most) for limit in resource.getrlimit(kind))
    resource.setrlimit(kind, (soft, hard))
