"""Where each scope keeps its things, which paths are the host's own, and which links under a home it may follow.

The settings name the owner's workspace, and the owner's `data/`, `logs/` and stores lie directly in the state folder.
Any other scope has all of these in the state's `users/<digest of the user>/`, where no grant reaches.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from cellhost.errors import SettingsError
from cellhost.records.scopes import OWNER, Scope
from cellhost.records.settings import FILE_NAME, STATE_FOLDER, Settings
from cellhost.records.variables import ENV_FILE
from cellhost.system.files import contains, digest
from cellhost.system.private_files import user_state_dir

PROTECTED_NAMES = (FILE_NAME, ENV_FILE, STATE_FOLDER)
"""What a home holds that no tool may read or change, whatever it is granted."""
_DATA, _LOGS, _USERS, _WORKSPACE = "data", "logs", "users", "workspace"
_MAX_LINKS = 40


def protected_paths(settings: Settings) -> tuple[str, ...]:
    """The real paths of the home's `PROTECTED_NAMES`, and of what cellhost keeps for the user outside homes."""
    return tuple(map(os.path.realpath, (*(settings.home / name for name in PROTECTED_NAMES), user_state_dir())))


def workspace_of(settings: Settings, scope: Scope) -> Path:
    """A real path. Only the settings can move a workspace, so any scope's but the owner's has no link on its way."""
    if scope == OWNER:
        return settings.workspace_dir
    path = settings.state_dir.resolve().joinpath(*_scope_parts(scope), _WORKSPACE)
    if path.resolve() != path:
        raise SettingsError(f"A link leads {path} elsewhere. Remove that link.")
    return path


def data_parts(scope: Scope, kind: str) -> tuple[str, ...]:
    """The way from the state folder to the data folders of one kind of source."""
    return (*_scope_parts(scope), _DATA, kind)


def log_parts(scope: Scope, kind: str) -> tuple[str, ...]:
    """The way from the state folder to the logs of one kind of source."""
    return (*_scope_parts(scope), _LOGS, kind)


def cells_folders(settings: Settings) -> list[str]:
    """The folders that hold every scope's workspace and data, where cells write with no grant."""
    state = os.path.realpath(settings.state_dir)
    return [str(settings.workspace_dir), os.path.join(state, _DATA), os.path.join(state, _USERS)]


def state_path(settings: Settings, *parts: str, scope: Scope = OWNER) -> Path:
    """The real path of something under a scope's state, for the functions of `system.private_files`.

    A link on the way is followed only if no cell can steer it. Any other is a `SettingsError`.
    """
    path = str(settings.state_dir.joinpath(*_scope_parts(scope), *parts))
    if (real := os.path.realpath(path)) != path:
        check_links(path, settings)
    return Path(real)


def check_links(path: str, settings: Settings) -> None:
    """Refuse a path that passes through a folder where cells can write, since they could turn it anywhere."""
    writable = [str(settings.workspace_dir), *_granted_folders(settings)]
    for pattern in (f"{_DATA}/*/*", f"{_USERS}/*/{_DATA}/*/*", f"{_USERS}/*/{_WORKSPACE}"):
        writable += (os.path.realpath(own) for own in settings.state_dir.glob(pattern) if not _is_builtin(own))
    writable = [root for root in writable if not contains(root, str(settings.home))]  # No cell is given those.
    for folder, _ in lookups(path):
        if root := next((root for root in writable if contains(root, folder)), None):
            raise SettingsError(f"A link leads {path} through {root}, where cells can write. Remove that link.")


def links_in(settings: Settings, in_state: bool = True) -> list[Path]:
    """Those of the host's own paths in a home that are links."""
    named = (settings.home / name for name in ("workspace", "components", FILE_NAME, STATE_FOLDER))
    links = [path for path in named if path.is_symlink()]
    entries = state_entries(settings.home / STATE_FOLDER) if in_state else ()
    return links + [Path(entry) for entry in entries if entry.is_symlink()]


def state_entries(folder: Path, parts: tuple[str, ...] = ()) -> Iterator[os.DirEntry[str]]:
    """What the host itself opens in a state folder, which leaves out the insides of packages and cells' data."""
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return
    depth = 4 if parts[:2] == (_DATA, "builtin") else 3 if parts[:1] in ((_DATA,), (_LOGS,)) else 2
    for entry in entries:
        yield entry
        if len(parts) + 1 < depth and entry.is_dir():
            yield from state_entries(Path(entry), (*parts, entry.name))


def _scope_parts(scope: Scope) -> tuple[str, ...]:
    """A user's name may be any text, so it is never a folder's."""
    return () if scope.user is None else (_USERS, digest(scope.user.encode(errors="surrogatepass")))


def _is_builtin(data_folder: Path) -> bool:
    return data_folder.parent.name == "builtin"


def _granted_folders(settings: Settings) -> Iterator[str]:
    for grant in settings.sandbox.grants.values():
        yield from (os.path.realpath(settings.home / os.path.expanduser(path)) for path in grant.write)


def lookups(path: str) -> Iterator[tuple[str, str]]:
    """Each real folder in which the kernel looks up a name while it resolves `path`, with the path of that name."""
    folder, pending, links = "", list(reversed(Path(path).parts)), 0
    while pending:
        step = os.path.normpath(os.path.join(folder, pending.pop()))
        yield folder, step
        if not os.path.islink(step):
            folder = step
        elif (links := links + 1) > _MAX_LINKS:
            raise SettingsError(f"The links on the way to {path} go round in a circle. Remove them.")
        else:
            pending += reversed(Path(os.readlink(step)).parts)
