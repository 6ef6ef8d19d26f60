"""The settings of a running host: the last good ones, as far as the home is trusted."""

import os
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from cellhost.errors import SettingsError
from cellhost.records.approvals import Answer, Approval
from cellhost.records.policies import Grant
from cellhost.records.secrets import Secrets
from cellhost.records.settings import FILE_NAME, STATE_FOLDER, Settings
from cellhost.records.sources import LoadError
from cellhost.records.variables import ENV_FILE, TRUST_REMEDY, Variables
from cellhost.settings import state, trust
from cellhost.settings.env_file import read_env_file
from cellhost.settings.grants import combined
from cellhost.settings.places import check_links, links_in
from cellhost.settings.reading import parse, read_text
from cellhost.settings.secrets import secrets_of
from cellhost.settings.widening import without_widening

_STORED = f"the conversations, memories, tasks, packages and cells' data in {STATE_FOLDER}"
_WHY_FOREIGN = "They may be a stranger's: they came with the folder, or it was moved, or an older cellhost stored them."


class LiveSettings:
    """Bad settings at the start raise `SettingsError`. Later they are an entry in `errors`."""

    def __init__(
        self, home: Path, named: bool, ask: Callable[[Approval], Answer | None], workspace: Path | None = None
    ) -> None:
        """`workspace` takes the place of the one in the settings."""
        self._home = home
        self._workspace = workspace
        self._trusted = named
        self._text = read_text(home / FILE_NAME)
        self.lent: dict[str, Grant] = {}
        """Grants that last as long as the host."""
        self.secrets = Secrets()
        """Every secret that the host has handed out."""
        self.errors: tuple[LoadError, ...] = ()
        self._written = self.current = parse(self._text, home)
        self._separate_state = None if self.is_trusted() else self._ask_for_trust(ask)
        self._apply()
        if not self._separate_state:
            state.adopt(home)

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
            self._apply()
        except SettingsError as error:
            self.errors = (LoadError(FILE_NAME, "settings", f"{error} The last good settings still apply."),)

    def _apply(self) -> None:
        settings, trusted, errors = self._written, self.is_trusted(), []
        if not trusted and (withheld := trust.unagreed_keys(settings)):
            settings = without_widening(settings)
            message = f"Not applied, since this home isn't trusted: {', '.join(withheld)}. {TRUST_REMEDY}"
            errors.append(LoadError(FILE_NAME, "settings", message))
        if self._workspace:
            settings = replace(settings, workspace=str(self._workspace))
        if self._separate_state:
            errors.append(self._state_error(trusted))
        settings = replace(self._with_lent(settings), trusted=trusted, separate_state=self._separate_state)
        self._check_links(settings, trusted)
        settings = replace(settings, variables=self._variables(trusted, errors))
        self.secrets.add(*secrets_of(settings))
        self.current, self.errors = settings, tuple(errors)

    def _with_lent(self, settings: Settings) -> Settings:
        held = settings.sandbox.grants
        grants = held | {name: combined(held.get(name, Grant()), grant) for name, grant in self.lent.copy().items()}
        return replace(settings, sandbox=replace(settings.sandbox, grants=grants))

    def _variables(self, trusted: bool, errors: list[LoadError]) -> Variables:
        """The file may be another program's too, so a fault in it never stops the host."""
        path = self._home / ENV_FILE
        if not trusted:
            return Variables(unread=path if os.path.isfile(path) else None)
        try:
            values, faulty_lines = read_env_file(path)
        except SettingsError as error:
            errors.append(LoadError(ENV_FILE, "settings", str(error)))
            return self.current.variables
        for line in faulty_lines[:3]:
            errors.append(LoadError(ENV_FILE, "settings", f"{ENV_FILE}, line {line}: expected NAME=value."))
        return Variables(values)

    def _check_links(self, settings: Settings, trusted: bool) -> None:
        """The state is gone through only when what cells can write to may have changed, as it can be large."""
        before = self.current
        changed = (before.workspace, before.sandbox) != (settings.workspace, settings.sandbox)
        links = links_in(settings, in_state=changed or before is self._written)
        if links and not trusted:
            raise SettingsError(
                f"This home isn't trusted, and {links[0].relative_to(self._home)} is a link. The host would write"
                f" wherever it leads, whether it stays in the home or leads out of it. {TRUST_REMEDY}"
            )
        others = [self._home / os.path.expanduser(settings.workspace), self._home / ENV_FILE] if trusted else []
        for path in map(str, links + others):
            if os.path.realpath(path) != os.path.normpath(path):
                check_links(path, settings)

    def _ask_for_trust(self, ask: Callable[[Approval], Answer | None]) -> Path | None:
        """Give the folder that is to stand in for the home's state, if that can't be believed."""
        links = links_in(self._written) + _linked_cells(self._written)
        risks = [f"the link {path.relative_to(self._home)}" for path in links] + trust.unagreed_keys(self._written)
        is_foreign = not (self._home / STATE_FOLDER).is_symlink() and state.is_foreign(self._home)
        reasons = [f"{self._home} widens what tools may do ({', '.join(risks)})."] if risks else []
        reasons += [f"In {self._home}, a yes opens {_STORED}. {_WHY_FOREIGN}"] if is_foreign else []
        question = " ".join([*reasons, "Trust this folder?"])
        if reasons and ask(Approval(kind="home", question=question, remedy=TRUST_REMEDY)) in (True, "once", "always"):
            trust.remember(self._home)
            return None
        return state.separate_state(self._home) if is_foreign else None

    def _state_error(self, trusted: bool) -> LoadError:
        remedy = "The home is trusted by now, so a restart opens them." if trusted else TRUST_REMEDY
        message = f"Not opened, since this home wasn't trusted at the start: {_STORED}. {_WHY_FOREIGN} {remedy}"
        return LoadError(STATE_FOLDER, "settings", f"{message} Until then, state is kept in {self._separate_state}.")


def _linked_cells(settings: Settings) -> list[Path]:
    """The links at the top of components/ that lead out of the home."""
    entries = os.scandir(settings.components_dir) if settings.components_dir.is_dir() else ()
    links = (Path(entry.path) for entry in entries if entry.is_symlink() and not entry.name.startswith("."))
    return [link for link in links if not Path(os.path.realpath(link)).is_relative_to(settings.home)]
