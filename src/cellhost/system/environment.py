"""The Python environment that workers share with the host."""

import os
import site
import sys
from typing import NamedTuple, Self

from cellhost.system.files import current_folder, digest, signature

PACKAGE_DIR = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_STARTED_IN = current_folder()
"""`python -m` puts it on the import path, where it stays when the program changes folder."""


class Environment(NamedTuple):
    python_path: tuple[str, ...]
    stamp: str
    """Changes when Python does, or a package is installed, upgraded or removed."""

    @classmethod
    def at(cls, entries: tuple[str, ...]) -> Self:
        """As these entries of an import path are now."""
        path = tuple(filter(os.path.exists, entries))
        facts = [sys.version, sys.executable, *((folder, signature(folder)) for folder in path)]
        return cls(path, digest(ascii(facts).encode()))


def python_path() -> tuple[str, ...]:
    """The host's import path, less the embedding program's own folder, which is no business of a cell's."""
    script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    private = {_STARTED_IN, current_folder(), os.path.dirname(os.path.realpath(script)) if script else ""}
    asked_for = os.environ.get("PYTHONPATH", "").split(os.pathsep) + site.getsitepackages()
    private -= {os.path.abspath(entry) for entry in asked_for if entry} | {os.path.dirname(PACKAGE_DIR)}
    entries = (os.path.abspath(entry) for entry in sys.path if entry and isinstance(entry, str))
    return tuple(dict.fromkeys(entry for entry in entries if entry not in private))


def cellhost_stamp() -> str:
    """Changes with Python and with any of cellhost's own code, since an editable install keeps its version."""
    signatures: list[object] = [sys.version]
    for folder, subfolders, names in os.walk(PACKAGE_DIR):
        subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
        signatures += [signature(os.path.join(folder, name)) for name in sorted(names)]
    return digest(repr(signatures).encode())


def python_command(module: str, path: tuple[str, ...]) -> list[str]:
    """The command that runs `module.main()` in a clean, isolated interpreter with the host's packages."""
    bootstrap = (
        "import site, sys; wanted = sys.argv[1:]; "
        "[site.addsitedir(folder) for folder in wanted if folder not in sys.path]; "
        "sys.path[:] = dict.fromkeys(wanted + sys.path); "
        f"from {module} import main; main()"
    )
    return [sys.executable, "-I", "-X", "utf8", "-c", bootstrap, *path]
