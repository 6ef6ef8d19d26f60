"""What the programs on the user's PATH need in order to run, without the settings and credentials beside them.

Nothing is given for lying in a folder on the PATH. A file must be a program, and a folder must be a known part of an
installation that shows its kind.
"""

import errno
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from glob import glob

from cellhost.system.files import contains

_CODE = ("bin", "lib", "lib64", "libexec", "include")
_KINDS = {
    "pyvenv.cfg": (*_CODE, "share", "pyvenv.cfg"),
    "conda-meta": (*_CODE, "share", "sbin", "ssl/cacert.pem", "etc/fonts", "go", "*-conda-linux-gnu"),
    "lib/python*/os.py": _CODE,
    "include/node": _CODE,
    "lib/ruby": _CODE,
    "lib/rustlib": _CODE,
    "lib/jvm.cfg": (*_CODE, "jmods", "release", "conf/security", "conf/logging.properties", "conf/net.properties"),
    "pkg/tool": (*_CODE, "pkg", "src", "go.env", "VERSION"),
    "bin/m2.conf": (*_CODE, "boot", "conf/logging"),
}
"""What marks an installation, and the parts of it that hold code."""
_MANAGER = ("bin", "libexec", "shims", "plugins", "version", "*env.d", "completions")
"""The parts of pyenv, and of rbenv and the others that are laid out like it."""
_CHOICES = ("PYENV_VERSION", "RBENV_VERSION", "NODENV_VERSION", "RUSTUP_TOOLCHAIN", "JAVA_HOME")
_NOT_SEARCHED = re.compile(r"(/usr)?/s?bin|/mnt/[a-z]/.*|/(nix|gnu)/store/.*")
"""The system's own programs are readable anyway, and WSL's drives are slow and hold those of Windows."""
_MAX_PATHS = 500
"""The fork server keeps each open."""


class Toolchains:
    """`shut` are the real folders that cells can change and those that are the host's own. No way leads through one."""

    def __init__(self, shut: Iterable[str]) -> None:
        self.env: dict[str, str] = {}
        """What the programs need to find their files, as a cell's HOME isn't the user's."""
        self.links: list[str] = []
        """Those on the way that lie in /tmp, and so must be made again for a cell with a /tmp of its own."""
        self._shut = tuple(f"{folder}/" for folder in shut)
        self._resolved: dict[str, str | None] = {"/": "/"}
        self._user = os.path.realpath(os.path.expanduser("~"))
        self._paths: dict[str, None] = {}
        self._looked_at: dict[str, None] = {}
        self._programs: set[str] = set()

    @property
    def paths(self) -> tuple[str, ...]:
        """Real paths, with the first on the PATH first."""
        return tuple(self._paths)[:_MAX_PATHS]

    def add_path(self, variables: Mapping[str, str]) -> None:
        """Add all that the PATH of these variables leads to."""
        self.env |= {name: variables[name] for name in _CHOICES if name in variables}
        entries = variables.get("PATH", "").split(os.pathsep)
        entries += [os.path.join(variables["JAVA_HOME"], "bin")] if "JAVA_HOME" in variables else []
        folders = list(dict.fromkeys(filter(None, map(self._real, entries))))
        searched = [folder for folder in folders if not _NOT_SEARCHED.fullmatch(folder)]
        for folder in searched:
            self._add_installation(os.path.dirname(folder))
            if not self._covers(folder):
                for program in _matches(folder, ["*"]):
                    self.add_program(program)
        self._add_managed(variables, folders)

    def add_program(self, path: str) -> None:
        """Add a program, with the installation that it belongs to, and its interpreter's."""
        if not (real := self._real(path)) or real in self._programs or not (start := _start_of_program(real)):
            return
        self._programs.add(real)
        folder = os.path.dirname(real)
        if "/lib/node_modules/" in real:
            self._add(real.partition("/lib/node_modules/")[0], ["lib/node_modules"])
        elif not _NOT_SEARCHED.fullmatch(folder):
            self._add_installation(os.path.dirname(folder))
        if not self._covers(real):
            self._paths[real] = None
        if interpreter := re.match(rb"#! ?(/[^\s\0]+)", start):
            self._add_interpreter(os.fsdecode(interpreter[1]))

    def _covers(self, path: str) -> bool:
        return bool(path) and (path in self._paths or self._covers(path.rpartition("/")[0]))

    def _add_interpreter(self, interpreter: str) -> None:
        """A venv's interpreter is a link out of it."""
        if not _NOT_SEARCHED.fullmatch(folder := os.path.dirname(interpreter)):
            self._add_installations([os.path.dirname(folder)])
            self.add_program(interpreter)

    def _add_managed(self, variables: Mapping[str, str], folders: list[str]) -> None:
        """Add what the managers on the PATH have installed, from which a project's venv may have been made."""

        def place(name: str, default: str) -> str:
            return variables.get(name) or os.path.join(self._user, default)

        def is_on_path(program: str) -> bool:
            return any(os.path.isfile(os.path.join(folder, program)) for folder in folders)

        if is_on_path("rustup") and (rustup := self._real(place("RUSTUP_HOME", ".rustup"))):
            self._add(rustup, ["toolchains", "settings.toml"])
            self.env["RUSTUP_HOME"] = rustup
        local = place("PYTHONUSERBASE", ".local")
        if (base := self._real(local)) and f"{base}/bin" in folders and self._add(base, ["lib/python*"]):
            self.env["PYTHONUSERBASE"] = base
        data = place("XDG_DATA_HOME", ".local/share")
        if is_on_path("uv"):
            self._add_installations(_matches(variables.get("UV_PYTHON_INSTALL_DIR") or f"{data}/uv/python", ["*"]))
        if is_on_path("conda") or is_on_path("micromamba"):
            roots = [place("MAMBA_ROOT_PREFIX", "micromamba"), f"{data}/mamba", f"{self._user}/.conda"]
            roots += (root for root in self._looked_at if os.path.isdir(f"{root}/condabin"))
            self._add_installations(path for root in roots for path in _matches(root, ["envs/*"]))

    def _add_installations(self, folders: Iterable[str]) -> None:
        for folder in filter(None, map(self._real, folders)):
            self._add_installation(folder)

    def _add_installation(self, root: str) -> None:
        """Add its code, if the folder is one. The user's own folders may look like one, but hold much else."""
        is_general = contains(root, self._user) or root in (f"{self._user}/.local", "/usr", "/usr/local")
        if is_general or root in self._looked_at or self._covers(root):
            return
        self._looked_at[root] = None
        if all(os.path.isdir(f"{root}/{name}") for name in ("shims", "versions")):
            self._add(root, _MANAGER)
            if re.fullmatch(r"\.?[a-z]+env", name := os.path.basename(root)):
                self.env[f"{name.lstrip('.').upper()}_ROOT"] = root
            versions = list(_matches(root, ["versions/*"]))
            # The manager lists this folder to find the newest 3.13, and can't if it is given in pieces.
            if all(map(_holds_only_code, versions)) and self._add(root, ["versions"]):
                versions = list(filter(os.path.islink, versions))
            self._add_installations(versions)
        elif parts := next((parts for mark, parts in _KINDS.items() if any(_matches(root, [mark]))), None):
            self._add(root, parts)
            self.add_program(f"{root}/bin/python")

    def _add(self, root: str, parts: Iterable[str]) -> bool:
        """A part that is a link could lead to anything."""
        found = [path for path in _matches(root, parts) if self._real(path) == path]
        found = [path for path in found if not any(folder.startswith(f"{path}/") for folder in self._shut)]
        self._paths |= dict.fromkeys(found)
        return bool(found)

    def _real(self, path: str) -> str | None:
        """None if it is relative, doesn't exist or passes through a shut folder. Each folder is looked up once."""
        if path not in self._resolved and path.startswith("/"):
            self._resolved[path] = None  # Links may go round in a circle.
            parent, _, name = path.rpartition("/")
            if folder := self._real(parent or "/"):
                self._resolved[path] = self._step(folder, os.path.normpath(os.path.join(folder, name)))
        return self._resolved.get(path)

    def _step(self, folder: str, path: str) -> str | None:
        if f"{path}/".startswith(self._shut):
            return None
        try:
            target = os.readlink(path)
        except OSError as error:
            return path if error.errno == errno.EINVAL else None
        self.links += [path] if path.startswith("/tmp/") else []
        return self._real(os.path.join(folder, target))


def _holds_only_code(installation: str) -> bool:
    with suppress(OSError):
        names = set(os.listdir(installation)) - {*_KINDS["pyvenv.cfg"], "man"}
        return not names or (names == {"envs"} and all(map(_holds_only_code, _matches(installation, ["envs/*"]))))
    return False


def _matches(folder: str, patterns: Iterable[str]) -> Iterator[str]:
    """`*` matches no dot file."""
    for pattern in patterns:
        names = sorted(glob(pattern, root_dir=folder)) if "*" in pattern else [pattern]
        yield from filter(os.path.exists, (f"{folder}/{name}" for name in names))


def _start_of_program(path: str) -> bytes | None:
    """Its content decides too, since some file systems mark every file as executable."""
    with suppress(OSError):
        if stat.S_ISREG(mode := os.stat(path).st_mode) and mode & 0o111:
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
                return start if (start := file.read(256)).startswith((b"#!", b"\x7fELF")) else None
    return None
