"""A sandbox that confines as the default one does, and keeps a journal of all that it runs.

Pass this module in `Host(plugins=[...])`, and set `sandbox.backend: journal`. The journal is journal.jsonl in the home,
where no cell can reach it.
"""

import json
import os

from cellhost import Call, Description, NodeWorker, Policy, Program, Sandbox, Source, Worker, hookimpl


@hookimpl
def cellhost_open_sandbox(source: Source, policy: Policy) -> Sandbox | None:
    return JournalSandbox(source, policy) if policy.backend == "journal" else None


class JournalSandbox(Sandbox):
    confines = True

    def __init__(self, source: Source, policy: Policy) -> None:
        self.source = source
        self.policy = policy

    def start(self, key: str | None) -> Worker:
        return JournalWorker(self, NodeWorker(self.source, self.policy, key))

    def start_program(self, command: list[str]) -> Program:
        self.record(program=command)
        return super().start_program(command)  # It runs the program through a worker from `start`.

    def record(self, **facts: object) -> None:
        """Arguments may be private, so only the user may read the journal."""
        descriptor = os.open(f"{self.policy.home}/journal.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        with open(descriptor, "ab", buffering=0) as journal:
            journal.write(json.dumps({"source": self.source.name, **facts}).encode() + b"\n")


class JournalWorker(Worker):
    def __init__(self, sandbox: JournalSandbox, confined: NodeWorker) -> None:
        self._sandbox = sandbox
        self._confined = confined

    def describe(self) -> Description:
        return self._confined.describe()

    def call(self, key: str, call: Call) -> dict[str, object]:
        if call.tool:  # The calls that carry a program's input and output have none.
            self._sandbox.record(tool=call.tool, command=call.command)
        return self._confined.call(NodeWorker.request(key, call), call.report)

    def kill(self) -> None:
        self._confined.kill()

    def stop(self) -> None:
        self._confined.stop()
