"""The settings of a running host: the last good ones, as far as the home is trusted."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from cellhost.context import Answer, Approval
from cellhost.errors import SettingsError
from cellhost.records import LoadError
from cellhost.settings import trust
from cellhost.settings.grants import combined
from cellhost.settings.model import FILE_NAME, Settings
from cellhost.settings.reading import parse, read_text
from cellhost.worker.protocol import Grant

_REMEDY = "If you trust this folder, run `cellhost trust` in it, or name it with --home."


class LiveSettings:
    """Bad settings at the start raise `SettingsError`. Later they are an entry in `errors`."""

    def __init__(self, home: Path, named: bool, ask: Callable[[Approval], Answer | None]) -> None:
        self._home = home
        self._trusted = named
        self._text = read_text(home / FILE_NAME)
        self.lent: dict[str, Grant] = {}
        """Grants that last as long as the host."""
        self.errors: tuple[LoadError, ...] = ()
        self._written = self.current = parse(self._text, home)
        if not named:
            self._ask_for_trust(ask)
        self.refresh()

    def refresh(self) -> None:
        try:
            if (text := read_text(self._home / FILE_NAME)) != self._text:
                self._written, self._text = parse(text, self._home), text
        except SettingsError as error:
            self.errors = (LoadError(FILE_NAME, "settings", f"{error} The last good settings still apply."),)
            return
        safe, withheld = (self._written, []) if self._trusted else trust.withhold(self._written)
        if withheld and not trust.recalls(self._home):
            message = f"Not applied, since this home isn't trusted: {', '.join(withheld)}. {_REMEDY}"
            self.current, self.errors = self._with_lent(safe), (LoadError(FILE_NAME, "settings", message),)
        else:
            self.current, self.errors = self._with_lent(self._written), ()

    def _with_lent(self, settings: Settings) -> Settings:
        held = settings.sandbox.grants
        grants = held | {name: combined(held.get(name, Grant()), grant) for name, grant in self.lent.items()}
        return replace(settings, sandbox=replace(settings.sandbox, grants=grants))

    def _ask_for_trust(self, ask: Callable[[Approval], Answer | None]) -> None:
        links = [f"the link {path.relative_to(self._home)}" for path in trust.links_out(self.current)]
        risks = trust.withhold(self.current)[1] + links
        if not risks or trust.recalls(self._home):
            return
        question = f"{self._home} widens what tools may do ({', '.join(risks)}). Trust this folder?"
        if ask(Approval(kind="home", question=question, remedy=_REMEDY)):
            trust.remember(self._home)
        elif links:
            raise SettingsError(f"This home isn't trusted, and {links[0]} leads out of it. {_REMEDY}")
