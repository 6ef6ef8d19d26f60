"""The remedy for what a sandbox refused a program, and the question about it."""

import re
from functools import partial, reduce
from os.path import isdir, join

from cellhost.records.approvals import Approval
from cellhost.records.calls import Call
from cellhost.records.policies import Grant
from cellhost.records.remedies import Remedy
from cellhost.records.sources import Source
from cellhost.settings.grants import combined, in_words
from cellhost.settings.places import workspace_of
from cellhost.worker.refused_paths import wanted_in

_MAX_IN_ONE = 5


class Remedies:
    """For the runs of one command. What it printed is believed no further than to word a question."""

    def __init__(self, call: Call, command: str) -> None:
        self.once = Grant()
        """What a person has allowed for this command alone, to pass to `open_sandbox`."""
        self._call = call
        self._command = command
        self._name = ""
        self._found: Remedy | None = None

    def find(self, source: Source, printed: str, wanted: Grant | None = None) -> str | None:
        """The advice, or None if the sandbox wasn't the cause. `wanted` is what the sandbox itself has reported."""
        remedy_for = partial(self._call.host.remedy, source, extra=self.once)
        paths = wanted_in(printed, self._folder(), lambda path: not remedy_for(Grant(read=(path,))), self._command)
        found = list(filter(None, map(remedy_for, dict.fromkeys(filter(None, [wanted, *paths])))))
        grants = [remedy.grant for remedy in found if remedy.grant][:_MAX_IN_ONE]
        self._name = source.name
        self._found = remedy_for(reduce(combined, grants)) if grants else next(iter(found), None)
        return self._found.advice if self._found else None

    def ask(self) -> bool:
        """Whether a person allows what was last found, and so wants the command to run again."""
        if not self._found or not (grant := self._found.grant):
            return False
        question = f"A command of {self._name} was refused {in_words(grant)}. Allow it, and run the command again?"
        approval = Approval(kind="grant", question=question, remedy=self._found.advice, can_remember=True)
        answer = self._call.host.ask(approval, self._call)
        self._call.cancellation.raise_if_cancelled()
        if answer == "always":
            self._call.host.grant(self._name, grant, remember=True)
        elif answer:
            self.once = combined(self.once, grant)
        return bool(answer)

    def _folder(self) -> str:
        """Where its relative paths most likely start."""
        folder = str(workspace_of(self._call.host.settings, self._call.scope))
        for target in re.findall(r"(?:^|[;&(\n])\s*cd +([^\s;&|]+)", self._command):
            folder = join(folder, target) if isdir(join(folder, target)) else folder
        return folder
