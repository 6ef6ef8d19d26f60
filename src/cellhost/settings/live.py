"""The settings of a running host: the last good ones, as far as the home is trusted."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from cellhost.errors import SettingsError
from cellhost.records.calls import Answer, Approval
from cellhost.records.policies import Grant
from cellhost.records.sources import LoadError
from cellhost.settings import trust
from cellhost.settings.grants import combined
from cellhost.settings.model import FILE_NAME, Settings
from cellhost.settings.reading import parse, read_text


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

    def is_trusted(self) -> bool:
        return self._trusted or trust.recalls(self._home)

    @property
    def is_blank(self) -> bool:
        return not self._text.strip()

    def refresh(self) -> None:
        try:
            if (text := read_text(self._home / FILE_NAME)) != self._text:
                if not text.strip() and self._text.strip() and (self._home / FILE_NAME).exists():
                    raise SettingsError(
                        f"{FILE_NAME} is empty, as it is while being written. For the defaults, delete it."
                    )
                self._written, self._text = parse(text, self._home), text
        except SettingsError as error:
            self.errors = (LoadError(FILE_NAME, "settings", f"{error} The last good settings still apply."),)
            return
        safe, withheld = (self._written, []) if self._trusted else trust.withhold(self._written)
        if withheld and not trust.vouches_for(self._written):
            message = f"Not applied, since this home isn't trusted: {', '.join(withheld)}. {trust.REMEDY}"
            self.current, self.errors = self._with_lent(safe), (LoadError(FILE_NAME, "settings", message),)
        else:
            self.current, self.errors = self._with_lent(self._written), ()

    def _with_lent(self, settings: Settings) -> Settings:
        held = settings.sandbox.grants
        grants = held | {name: combined(held.get(name, Grant()), grant) for name, grant in self.lent.items()}
        return replace(settings, sandbox=replace(settings.sandbox, grants=grants))

    def _ask_for_trust(self, ask: Callable[[Approval], Answer | None]) -> None:
        settings, fatal = self.current, trust.links_out(self.current)
        risks = [f"the link {path.relative_to(self._home)}" for path in fatal + trust.linked_cells(settings)]
        risks += withheld if (withheld := trust.withhold(settings)[1]) and not trust.vouches_for(settings) else []
        if not risks or self.is_trusted():
            return
        question = f"{self._home} widens what tools may do ({', '.join(risks)}). Trust this folder?"
        if ask(Approval(kind="home", question=question, remedy=trust.REMEDY)):
            trust.remember(self._home)
        elif fatal:
            raise SettingsError(f"This home isn't trusted, and {risks[0]} leads out of it. {trust.REMEDY}")
