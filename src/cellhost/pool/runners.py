"""The workers of one revision of one source, in every scope, from its first load until its last call has ended."""

from collections.abc import Callable
from functools import partial

from cellhost.pool.base import QueuedCall, Runner, Workers
from cellhost.pool.queued_workers import QueuedWorkers
from cellhost.pool.shared import SharedWorker
from cellhost.pool.supervisor import Supervisor
from cellhost.records.calls import Call
from cellhost.records.policies import Policy
from cellhost.records.scopes import OWNER, Scope
from cellhost.records.specs import CellSpec, Description
from cellhost.sandbox.base import Sandbox
from cellhost.system.uninterrupted import uninterrupted


class WorkerGroup:
    """`sandbox` and `policy` are the owner's. `open_for` gives another scope's, or is None if all share the owner's.

    `on_described` hears what the owner's later workers find, which may differ from what the registry holds.
    Another scope's workers have no say in that, since every scope reads the registry.
    """

    def __init__(
        self,
        supervisor: Supervisor,
        sandbox: Sandbox,
        policy: Policy,
        open_for: Callable[[Scope], tuple[Sandbox, Policy]] | None,
    ) -> None:
        self.sandbox = sandbox
        self.policy = policy
        self.on_described: Callable[[Description], None] = _ignore
        self._supervisor = supervisor
        self._open_for = open_for
        self._by_scope = {OWNER: self._new_workers(sandbox, policy, lambda found: self.on_described(found))}
        self._retired = False

    def describe(self, keep_worker: bool) -> Description:
        """Load the source in the owner's scope. With `keep_worker`, that worker may stay for the first call."""
        return self._by_scope[OWNER].describe(keep_worker)

    def runner(self, spec: CellSpec) -> Runner:
        """The way to a cell's workers in the scope of each call."""
        return partial(self._route, spec, {OWNER: self._by_scope[OWNER].runner(spec)})

    def retire(self) -> None:
        """Take no more calls. Those already queued finish here."""
        with self._supervisor.lock:
            if not self._retired:
                for workers in self._by_scope.values():
                    workers.retire()
                self._retired = True

    def _route(self, spec: CellSpec, runners: dict[Scope, Runner], call: Call) -> QueuedCall:
        if (runner := runners.get(call.scope)) is None:
            runner = runners[call.scope] = uninterrupted(lambda: self._workers_of(call.scope).runner(spec))
        return runner(call)

    def _workers_of(self, scope: Scope) -> Workers:
        """A hook opens the sandbox, so that is done under no lock, and another call may get there first."""
        if self._open_for is None:
            return self._by_scope[OWNER]
        if scope not in self._by_scope:
            opened = self._new_workers(*self._open_for(scope), _ignore)
            with self._supervisor.lock:
                if self._by_scope.setdefault(scope, opened) is not opened or self._retired:
                    opened.retire()
        return self._by_scope[scope]

    def _new_workers(self, sandbox: Sandbox, policy: Policy, on_described: Callable[[Description], None]) -> Workers:
        if sandbox.reentrant:
            return SharedWorker(self._supervisor, sandbox, on_described)
        return QueuedWorkers(self._supervisor, sandbox, policy, on_described)


def _ignore(description: Description) -> None:
    pass
