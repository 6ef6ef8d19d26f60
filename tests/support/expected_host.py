"""What the manual says that a host serves, worked out from plain data. It shares no code with cellhost."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Code:
    """The content of one file. Its number tells it from every other."""

    number: int
    tool: str
    fault: str = ""
    needs_approval: bool = False
    by_model: bool = False


@dataclass
class ExpectedHome:
    """What lasts from one host to the next. Sources go by their names."""

    files: dict[str, Code] = field(default_factory=dict)
    granted: set[str] = field(default_factory=set)
    has_sandbox: bool = True
    owners: dict[str, str] = field(default_factory=dict)
    """The source that each tool's name stays with."""
    approved: set[Code] = field(default_factory=set)
    """The model's code that a person has let have `platform_context`."""


class ExpectedHost:
    """A home as one host saw it at its last reload."""

    def __init__(self, home):
        self.home = home
        self.lent = set()
        self.granted = set()
        self.last_good = {}
        self.owners = dict(home.owners)
        self.reload()

    def reload(self):
        self.files, self.has_sandbox = dict(self.home.files), self.home.has_sandbox
        self.broken = {source for source, code in self.files.items() if code.fault or not self.has_sandbox}
        had_rights, self.granted = self.granted, self.home.granted | self.lent
        kept = {
            source: code
            for source, code in self.last_good.items()
            if source in self.broken and not (code.by_model and source in self.granted - had_rights)
        }
        loaded = {source: code for source, code in self.files.items() if source not in self.broken}
        self.last_good = kept | loaded
        tools = {*self.owners, *(code.tool for code in self.last_good.values())}
        self.owners = self.home.owners = {tool: owner for tool in tools if (owner := self._owner_of(tool))}

    @property
    def served(self):
        """The source of each tool that answers."""
        return {tool: owner for tool, owner in self.owners.items() if owner in self._claimants(tool)}

    @property
    def failing(self):
        """The sources that have a load error."""
        return self.broken | (self.last_good.keys() - self.served.values())

    def code_of(self, tool):
        return self.last_good[self.served[tool]]

    def gives_context_to(self, code):
        return not code.by_model or code in self.home.approved

    def guards(self, source):
        """Whether a model's change to this source needs a person's yes."""
        versions = filter(None, (self.files.get(source), self.last_good.get(source)))
        return source in self.granted or not self.has_sandbox or any(code.needs_approval for code in versions)

    def _claimants(self, tool):
        return [source for source, code in self.last_good.items() if code.tool == tool and self.has_sandbox]

    def _owner_of(self, tool):
        owner, claimants = self.owners.get(tool), self._claimants(tool)
        if owner in claimants or owner in self.broken:
            return owner
        first = min(claimants, key=lambda name: (self.last_good[name].by_model, name != tool, name), default=None)
        if first and self.last_good[first].by_model and tool in self.broken - {first}:
            return None  # The broken source that is called as the tool is may be the one that has it.
        return first
