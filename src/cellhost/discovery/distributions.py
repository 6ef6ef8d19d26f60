"""cellhost's entry points in the installed packages."""

import importlib
import os
import site
from typing import Any

import msgspec

from cellhost.records.cache import CacheApi
from cellhost.system.environment import Environment
from cellhost.system.files import signature

PLUGINS = "cellhost"
CELLS = "cellhost.cells"


class InstalledEntry(msgspec.Struct, frozen=True):
    group: str
    name: str
    module: str
    attribute: str | None
    distribution: str
    revision: str
    """Changes when the package is installed again, even at the same version."""

    def load(self) -> Any:
        target = importlib.import_module(self.module)
        for part in self.attribute.split(".") if self.attribute else ():
            target = getattr(target, part)
        return target


class Installed(msgspec.Struct, frozen=True):
    entries: tuple[InstalledEntry, ...]
    editable_roots: tuple[str, ...]
    """The folders that editable installs import from."""
    unreadable: dict[str, str]
    """Why a package's entry points can't be read, by its name."""


_decoder = msgspec.json.Decoder(Installed)


def installed(environment: Environment, cache: CacheApi) -> Installed:
    """Reading every package's metadata is slow, so the answer is kept until a package comes or goes."""
    found = cache.get("installed", environment.stamp, _decoder)
    if found is None:
        cache.put("installed", environment.stamp, found := _scan(environment))
    return found


def _scan(environment: Environment) -> Installed:
    import importlib_metadata

    importlib_metadata.MetadataPathFinder.invalidate_caches()
    entries: list[InstalledEntry] = []
    roots: list[str] = []
    unreadable: dict[str, str] = {}
    seen = set()
    for package in importlib_metadata.distributions(path=list(environment.python_path)):
        name = "a package"
        try:
            if '"editable"' in (package.read_text("direct_url.json") or ""):
                roots += _editable_roots(package)
            if PLUGINS not in (package.read_text("entry_points.txt") or ""):
                continue
            name = package.name.lower().replace("_", "-").replace(".", "-")
            if name not in seen:  # The first on the path is the one that imports.
                seen.add(name)
                record = next(
                    (file for file in package.files or () if str(file).endswith(("METADATA", "PKG-INFO"))), None
                )
                revision = f"{package.version} {signature(str(record.locate())) if record else ''}"
                entries += [
                    InstalledEntry(point.group, point.name, point.module, point.attr, name, revision)
                    for point in package.entry_points
                    if point.group in (PLUGINS, CELLS)
                ]
        except Exception as error:  # Metadata can be damaged in any way, or be half installed.
            unreadable[name] = f"Its metadata can't be read: {type(error).__name__}: {error}"
    entries.sort(key=lambda entry: (entry.name, entry.distribution))
    return Installed(tuple(entries), tuple(roots), unreadable)


def _editable_roots(package: Any) -> list[str]:
    """The folders in the package's .pth files, or else its project folder, where an import hook leads."""
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    lines = [line for file in package.files or () if file.suffix == ".pth" for line in file.read_text().splitlines()]
    folders = [line for line in lines if os.path.isabs(line) and line not in site.getsitepackages()]
    return folders or [url2pathname(urlsplit(package.origin.url).path)]
