"""Imports a source from the bytes that the host captured, never from the disk or a `.pyc`."""

import builtins
import importlib
import linecache
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source
from types import ModuleType, SimpleNamespace
from typing import Any

from cellhost.cell import BaseCell, CommandNotFoundError

PACKAGE = "components"

_IN_A_CHILD = """import sys
from cellhost.worker.importer import SourceImporter

del sys.modules[__name__]
SourceImporter(__name__, {root!a}, {files!a}).load(__name__)
"""
_WORKERS_BUILTINS = dict(vars(builtins))
"""A worker has one importer, and a copy made after the fork would copy a page for each name."""
_standard_import = builtins.__import__
_app = SimpleNamespace(
    core=SimpleNamespace(
        exception=SimpleNamespace(CommandNotFoundError=CommandNotFoundError),
        interface=SimpleNamespace(base_cell=SimpleNamespace(BaseCell=BaseCell), icell=SimpleNamespace(ICell=BaseCell)),
    )
)
_CELLIUM_MODULES = {
    "app.core.exception": _app.core.exception,
    "app.core.interface": _app.core.interface,
    "app.core.interface.base_cell": _app.core.interface.base_cell,
    "app.core.interface.icell": _app.core.interface.icell,
}


class SourceImporter:
    """Serves `files` as the package `package`: a finder and a loader, without the cost of importing their ABCs.

    Only these modules see `components`, its helpers by their bare names, and Cellium's `app` paths, since
    they get an `__import__` of their own. An embedding program's packages of those names stay as they are.
    """

    def __init__(self, package: str, root: str, files: Mapping[str, bytes]) -> None:
        self.package = package
        self._root = root
        self._files = files
        self._loaded: list[str] = []
        self._builtins = _WORKERS_BUILTINS if package == PACKAGE else dict(vars(builtins))
        self._builtins["__import__"] = self.import_for_cell
        self._siblings = {path.partition("/")[0].removesuffix(".py") for path in files}
        sys.meta_path.insert(0, self)

    def close(self) -> None:
        sys.meta_path.remove(self)
        for name in self._loaded:
            sys.modules.pop(name, None)

    def load(self, module: str) -> ModuleType:
        return importlib.import_module(self._private_name(module))

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, inside = fullname.partition(".")
        if fullname == "multiprocessing" and self.package == PACKAGE and self._files:
            self._offer_to_children()
        if package != self.package:
            return None
        loader: Any = self
        stem = inside.replace(".", "/")
        for file in (f"{stem}/__init__.py", f"{stem}.py"):
            if file in self._files:
                origin = os.path.join(self._root, file)
                spec = ModuleSpec(fullname, loader, origin=origin, loader_state=file)
                spec.has_location = True
                spec.submodule_search_locations = [os.path.dirname(origin)] if file.endswith("/__init__.py") else None
                return spec
        if not inside or any(file.startswith(f"{stem}/") for file in self._files):
            return ModuleSpec(fullname, loader, is_package=True)
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        self._loaded.append(spec.name)

    def get_data(self, path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read()

    def get_resource_reader(self, fullname: str) -> Any:
        return SourceFileLoader(fullname, sys.modules[fullname].__file__ or "").get_resource_reader(fullname)

    def exec_module(self, module: ModuleType) -> None:
        spec = module.__spec__
        if spec is None or spec.origin is None:
            return
        source = self._files[spec.loader_state]
        code = compile(source, spec.origin, "exec", dont_inherit=True)
        # With no modification time, tracebacks show these lines even after the file has changed.
        lines = [f"{line}\n" for line in decode_source(source).split("\n")]
        linecache.cache[spec.origin] = (len(source), None, lines, spec.origin)
        vars(module)["__builtins__"] = self._builtins
        exec(code, vars(module))

    def import_for_cell(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        if level == 0 and name in _CELLIUM_MODULES:
            return _CELLIUM_MODULES[name] if fromlist else _app
        private = self._private_name(name) if level == 0 else name
        module = _standard_import(private, globals, locals, fromlist or (), level)
        top = name.partition(".")[0]
        return module if fromlist or private == name else sys.modules[self._private_name(top)]

    def _offer_to_children(self) -> None:
        """A process that a pool spawns gets our import path, and must find a cell's functions on it."""
        import tempfile

        sys.path.insert(0, folder := tempfile.mkdtemp(prefix=".source-"))
        with open(os.path.join(folder, f"{PACKAGE}.py"), "w", encoding="ascii") as file:
            file.write(_IN_A_CHILD.format(root=self._root, files=dict(self._files)))

    def _private_name(self, name: str) -> str:
        top = name.partition(".")[0]
        if top == PACKAGE and self._files:
            return self.package + name.removeprefix(PACKAGE)
        return f"{self.package}.{name}" if top in self._siblings and is_helper_name(top) else name


def is_helper_name(name: str) -> bool:
    """Whether `import name` may mean a file beside the cell. A cell called csv.py still gets the real csv."""
    return name.startswith("_") and name not in sys.stdlib_module_names
