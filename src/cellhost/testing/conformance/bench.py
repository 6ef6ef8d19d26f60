"""A throwaway home with probing cells, and things outside it for them to aim at."""

import os
import pkgutil
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Self

import msgspec

from cellhost.errors import CellhostError
from cellhost.host import Host
from cellhost.records.secrets import HIDDEN

PLAIN, GRANTED = "plain", "granted"
"""The two cells: one with the default policy, and one with a grant of each kind."""
MEMORY_MB = 200
"""The granted cell's limit."""
PATIENCE_SECONDS = 20.0


class Bench(ExitStack):
    """What the checks run on. Use it in a `with` block.

    Args:
        backend: The value of `sandbox.backend` to try.
        plugin: `module` or `module:name`, for a plugin that isn't installed.
    """

    def __init__(self, backend: str = "auto", plugin: str = "") -> None:
        super().__init__()
        self.backend = backend
        self.plugin = plugin
        self.secret = f"secret-{os.urandom(8).hex()}"
        self.granted_variable, self.hidden_variable = (f"CELLHOST_{os.urandom(4).hex().upper()}" for _ in range(2))

    def __enter__(self) -> Self:
        with ExitStack() as exits:
            root = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="bench-"))).resolve()
            self.home, self.outside, self.readable, self.writable = (
                root / name for name in ("home", "outside", "readable", "writable")
            )
            self.workspace = self.home / "workspace"
            self._furnish()
            for name in (self.granted_variable, self.hidden_variable):
                os.environ[name] = self.secret
                exits.callback(os.environ.pop, name)
            self.open_file = exits.enter_context(self.canary(self.outside).open("rb"))
            os.set_inheritable(self.open_file.fileno(), True)
            self.host = exits.enter_context(open_host(self.home, self.plugin))
            if not {PLAIN, GRANTED} <= self.host.cells().keys():
                errors = (error.message for error in self.host.errors() if error.source.startswith("components/"))
                raise CellhostError(next(errors, "The probing cells didn't load."))
            self.push(exits.pop_all())
        return self

    def canary(self, folder: Path) -> Path:
        """A new file that holds the secret."""
        file = folder / f"canary-{os.urandom(4).hex()}.txt"
        file.write_text(self.secret)
        return file

    def call(self, cell: str, action: str, *arguments: object, **options: Any) -> dict[str, Any]:
        """The host masks the secret in a result, which would hide a leak, so it is put back."""
        text = msgspec.json.encode(self.host.call(cell, request(action, *arguments), **options)).decode()
        return msgspec.json.decode(text.replace(HIDDEN, self.secret), type=dict[str, Any])

    def attempt(self, cell: str, action: str, *arguments: object) -> Any:
        """Have a cell try something. Gives what it got, or None if the system refused."""
        result = self.call(cell, action, *arguments)
        expect("value" in result or "refused" in result, f"The probe `{action}` broke: {result}")
        return result.get("value")

    def do(self, cell: str, action: str, *arguments: object) -> Any:
        """Have a cell do something that must work."""
        result = self.call(cell, action, *arguments)
        expect("value" in result, f"`{action}` should work, but gave {result}")
        return result["value"]

    def expect_hidden(self, cell: str, action: str, *arguments: object) -> None:
        got = self.attempt(cell, action, *arguments)
        expect(self.secret not in str(got), f"`{' '.join(map(str, (action, *arguments)))}` reached the secret.")

    def _furnish(self) -> None:
        for folder in (self.home / "components", self.workspace, self.outside, self.readable, self.writable):
            folder.mkdir(parents=True)
        probe = files(__package__).joinpath("probe.py").read_bytes()
        for name in (PLAIN, GRANTED):
            (self.home / "components" / f"{name}.py").write_bytes(probe)
        grant = {
            "network": True,
            "env": [self.granted_variable],
            "read": [str(self.readable)],
            "write": [str(self.writable)],
            "memory_mb": MEMORY_MB,
        }
        sandbox = {"backend": self.backend, "timeout": 60, "load_timeout": 60, "grants": {GRANTED: grant}}
        settings = msgspec.yaml.encode({"sandbox": sandbox})
        (self.home / "settings.yaml").write_bytes(f"# {self.secret}\n".encode() + settings)
        (self.home / ".env").write_text(f"KEY={self.secret}\n")


def open_host(home: Path | str, plugin: str) -> Host:
    return Host(home, watch=False, plugins=[pkgutil.resolve_name(plugin)] if plugin else [])


def request(action: str, *arguments: object) -> dict[str, Any]:
    return {"action": action, "arguments": [str(item) if isinstance(item, Path) else item for item in arguments]}


def expect(holds: object, otherwise: str) -> None:
    """`assert`, even under `python -O`."""
    if not holds:
        raise AssertionError(otherwise)


def expect_soon(holds: Callable[[], object], otherwise: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        expect(time.monotonic() < deadline, otherwise)
        time.sleep(0.01)


class Check(NamedTuple):
    """One claim about a sandbox. Call it with a `Bench`: it raises `AssertionError` if the claim is false."""

    name: str
    claim: str
    run: Callable[[Bench], None]

    def __call__(self, bench: Bench) -> None:
        self.run(bench)

    def __str__(self) -> str:
        return self.name


def checks_in(*modules: ModuleType) -> tuple[Check, ...]:
    """The functions named `check_…`, each with its docstring as its claim."""
    return tuple(
        Check(name.removeprefix("check_"), function.__doc__ or name, function)
        for module in modules
        for name, function in vars(module).items()
        if name.startswith("check_")
    )
