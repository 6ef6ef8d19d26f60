"""`component`: how a model writes, inspects and mends its own tools."""

import os
import time
from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any, get_args

from msgspec import Meta

from cellhost import Approval, BaseCell, CallError, CellInfo, Host, LoadError
from cellhost.authoring import cells, templates, whitelist
from cellhost.authoring.changes import Change, change_cells
from cellhost.authoring.layout import Layout
from cellhost.toolkit.display import did_you_mean
from cellhost.toolkit.paths import Root

Result = dict[str, Any]
Items = str | list[str | dict[str, str]]
Positive = Annotated[int, Meta(ge=1)]

_PREVIEW_CHARACTERS = 2000


class ComponentBuilder(BaseCell):
    """Makes and inspects tools. When no tool fits a task: `generate` a cell (or start from a `template`), fill in its
    commands with the `file` tool, mend any load error, and then try it with a real call."""

    cell_name = "component"

    @property
    def _host(self) -> Host:
        return self.current_call().host

    def _cmd_dir(self) -> Result:
        """Give the folder where cells go."""
        folder = self._host.settings.components_dir
        return {
            "success": True,
            "components_dir": folder,
            "builtin_dir": cells.builtin_dir(),
            "workspace": self.workspace,
            "mode": "checkout" if folder == cells.builtin_dir() else "installed",
            "exists": folder.is_dir(),
            "component_count": sum(cell.source.root == str(folder) for cell in self._host.cells().values()),
        }

    def _cmd_template(self, style: templates.Style = "minimal") -> Result:
        """Give a working cell to start from.

        Args:
            style: Which one.
        """
        styles = get_args(templates.Style)
        return {"success": True, "template": templates.template(style), "style": style, "available_styles": styles}

    def _cmd_generate(self, name: str, description: str = "", commands: Items = "") -> Result:
        """Write and load a new cell with unfilled commands.

        Args:
            name: The tool's name.
            description: What the tool is for.
            commands: A list of names, or of {"name", "desc"} objects.
        """
        name, source = templates.cell_name_for(name), templates.render_cell(name, description, commands)
        path = self._host.settings.components_dir / f"{name}.py"
        return self._create(name, {path.name: source}) | {"file_path": path, "source": source}

    def _cmd_generate_package(
        self, name: str, description: str = "", commands: Items = "", modules: Items = ""
    ) -> Result:
        """The same, as a folder with helper modules.

        Args:
            name: The tool's name.
            description: What the tool is for.
            commands: A list of names, or of {"name", "desc"} objects.
            modules: The helper modules, listed like `commands`.
        """
        name, files = templates.cell_name_for(name), templates.render_package(name, description, commands, modules)
        folder = self._host.settings.components_dir
        main, *helpers = files
        return self._create(name, files) | {
            "package_dir": folder / name,
            "files": [folder / path for path in files],
            "modules": [PurePath(path).stem for path in helpers],
            "source": files[main],
        }

    def _cmd_list(
        self, show_commands: bool = False, search: str = "", page: Positive = 1, page_size: Positive = 27
    ) -> Result:
        """List the cells and the load errors.

        Args:
            show_commands: Whether to name each cell's commands.
            search: Text to find in a cell's name, description or commands.
            page: Which page.
            page_size: Cells to a page.
        """
        found = [cell for cell in self._cells().values() if search.strip().casefold() in _searchable(cell)]
        pages = max(1, -(-len(found) // page_size))
        errors = self._host.errors()
        return {
            "components": [_summary(cell, show_commands) for cell in found[(page - 1) * page_size : page * page_size]],
            "total": len(found),
            "page": page,
            "total_pages": pages,
            "has_next": page < pages,
            "has_prev": page > 1,
            "components_dir": self._host.settings.components_dir,
            "load_errors": _listed(errors),
            "error_count": len(errors),
        }

    def _cmd_info(self, name: str = "") -> Result:
        """Describe a cell and its load errors; without a name, all of them.

        Args:
            name: The tool's name.
        """
        served, errors = self._cells(), self._host.errors()
        if not name:
            return self._cmd_list(show_commands=True, page_size=max(1, len(served)))
        source = cells.source_name(name)
        cell = served.get(name) or next((cell for cell in served.values() if cell.source.name == source), None)
        if cell:
            return _details(cell, [error for error in errors if error.source == cell.source.origin])
        if own := [error for error in errors if source in (cells.source_name(error.source), *error.source.split())]:
            return {"name": name, "loaded": False, "has_issues": True, "load_errors": _listed(own)}
        message = f"There is no cell {name[:80]!r}.{did_you_mean(name, served)}"
        return CallError("invalid_arguments", message, available=list(served)).result

    def _cmd_reload(self) -> Result:
        """Load what has changed on disk."""
        before = self._cells()
        self._host.reload()
        after = self._cells()
        changes = {
            "added": [after[name] for name in after if name not in before],
            "removed": [before[name] for name in before if name not in after],
            "updated": [after[name] for name in after if name in before and after[name] != before[name]],
        }
        return {
            "status": "ok",
            "report": {
                kind: [{"name": cell.name, "class": cell.spec.class_name} for cell in changed]
                for kind, changed in changes.items()
            },
            "summary": ", ".join(f"{len(changed)} {kind}" for kind, changed in changes.items()),
            "total_loaded": len(after),
            "tools_registered": sum(not cell.unavailable for cell in after.values()),
            "load_errors": _listed(self._host.errors()),
        }

    def _cmd_cleanup(self, dry_run: bool = True, force: bool = False) -> Result:
        """Find broken cells and stale settings.

        Args:
            dry_run: Whether only to report.
            force: Whether to set aside, by renaming, the cells that don't load.
        """
        host = self._host
        if not dry_run:
            host.reload()  # This also drops the entries of `enabled_components` whose files have gone.
        serving = {cell.source.origin for cell in host.cells().values()}
        # A cell that waits for its packages or for a sandbox has nothing wrong with it.
        failing = {error.source for error in host.errors() if error.stage not in ("install", "sandbox")}
        broken = sorted(origin for origin in failing - serving if origin.startswith("components/"))
        set_aside = self._set_aside(broken) if broken and force and not dry_run else []
        stale = {name: key for name, key in cells.named_sources(host.settings).items() if not self._exists(name)}
        summary = f"{len(broken)} broken, {len(set_aside)} set aside, {len(stale)} stale in settings.yaml."
        if broken and not set_aside:
            summary += " Mend the broken ones, or set them aside with dry_run=false and force=true."
        report = {"broken": broken, "set_aside": set_aside, "stale_settings": stale}
        return {"success": True, "dry_run": dry_run, "force": force, "report": report, "summary": summary}

    def _cmd_sandbox_list(self) -> Result:
        """Say which cells run outside the sandbox."""
        settings, served = self._host.settings, self._cells()
        return {
            "success": True,
            "builtin": sorted(cells.BUILTIN_CELLS.values()),
            "custom": settings.sandbox.whitelist,
            "effective": [name for name, cell in served.items() if cell.policy.trusted],
            "in_sandbox": [name for name, cell in served.items() if cell.confined],
            "unconfined": [name for name, cell in served.items() if not (cell.confined or cell.policy.trusted)],
            "stale": [entry for entry in settings.sandbox.whitelist if not self._exists(cells.source_name(entry))],
            "whitelist_file": settings.file,
        }

    def _cmd_sandbox_add(self, name: str, auto_reload: bool = True) -> Result:
        """Ask the user to let a cell run outside the sandbox.

        Args:
            name: The tool's name.
            auto_reload: Whether to wait until the change applies.
        """
        entry = whitelist.whitelist_with_approval(self.current_call(), name)
        return self._whitelist_changed(f"{entry} is on the whitelist, and runs in the host.", auto_reload)

    def _cmd_sandbox_remove(self, name: str, auto_reload: bool = True) -> Result:
        """Ask the user to put a cell back in the sandbox.

        Args:
            name: The tool's name.
            auto_reload: Whether to wait until the change applies.
        """
        entry = whitelist.whitelisted_as(self._host, name)[0]
        remedy = f"The user can run `cellhost whitelist remove {entry}`."
        approval = Approval(kind="whitelist", question=f"Take {entry} off the whitelist?", remedy=remedy)
        self.current_call().require_approval(approval)
        whitelist.remove_from_whitelist(self._host, entry)
        return self._whitelist_changed(f"{entry} is off the whitelist.", auto_reload)

    def _cmd_help(self, topic: str = "") -> Result:
        """Explain these commands, with examples.

        Args:
            topic: One command to explain.
        """
        spec = self._host.cells()[self.cell_name].spec
        commands = {command.name: command.docstring for command in spec.commands}
        return {
            "name": self.cell_name,
            "description": spec.docstring,
            "available_commands": {topic: commands[topic]} if topic in commands else commands,
            "command_count": len(commands),
            "usage_examples": [
                {"command": "generate", "name": "hasher", "commands": [{"name": "md5", "desc": "Hash a file."}]},
                {"command": "template", "style": "example"},
                {"command": "info", "name": "hasher"},
            ],
        }

    def _cells(self) -> dict[str, CellInfo]:
        """Those that the caller may use."""
        allowed = self.current_call().allowed_tools
        return {name: cell for name, cell in self._host.cells().items() if allowed is None or name in allowed}

    def _exists(self, source: str) -> bool:
        host = self._host
        known = {found.name for found in host.sources()}
        return source in known or bool(Layout(host.settings.components_dir).entry(source))

    def _create(self, name: str, files: Mapping[str, str]) -> Result:
        host = self._host
        root = Root(host.settings.components_dir)

        def plan() -> list[Change]:
            if name in host.cells() or any(root.stat(path, follow_last=False) for path in (name, f"{name}.py")):
                message = f"{name} already exists. Change it with the `file` tool, or pick another name."
                raise CallError("invalid_arguments", message)
            return [Change(root, PurePath(path), text.encode()) for path, text in files.items()]

        return (outcome := change_cells(self.current_call(), plan)) | {
            "cell_name": name,
            "class_name": templates.class_name_for(name),
            "module_path": f"components.{name}",
            "commands": outcome.get("tools", {}).get(name, []),
            "reload_result": {"loaded": outcome["loaded"]},
            "next": "Write each command's body with the `file` tool, then try it with a real call.",
        }

    def _set_aside(self, origins: list[str]) -> list[str]:
        """Rename sources to backups, which the host passes over."""
        root, suffix = Root(self._host.settings.components_dir), f".{time.time_ns()}~"
        changes = [Change(root, PurePath(origin).relative_to("components"), None) for origin in origins]
        change_cells(
            self.current_call(), lambda: changes, lambda change: os.rename(change.target, f"{change.target}{suffix}")
        )
        return [origin + suffix for origin in origins]

    def _whitelist_changed(self, message: str, reload: bool) -> Result:
        host = self._host
        if reload:
            host.reload([])
        return {
            "success": True,
            "message": message,
            "custom": cells.written_settings(host).sandbox.whitelist,
            "whitelist_file": host.settings.file,
            "reloaded": reload,
            "load_errors": _listed(host.errors()),
        }


def _searchable(cell: CellInfo) -> str:
    return " ".join([cell.name, cell.spec.docstring, *(command.name for command in cell.spec.commands)]).casefold()


def _summary(cell: CellInfo, show_commands: bool) -> Result:
    commands = {command.name: command.summary for command in cell.spec.commands}
    return {
        "name": cell.name,
        "class": cell.spec.class_name,
        "command_count": len(commands),
        "source_file": cell.source.origin,
        "has_help": True,  # The host gives one to a cell that has none.
    } | ({"commands": commands} if show_commands else {})


def _details(cell: CellInfo, errors: list[LoadError]) -> Result:
    source = cell.source
    code = source.files.get(f"{source.name}.py") or source.files.get(f"{source.name}/__init__.py", b"")
    warnings = [*cell.spec.warnings, *filter(None, [cell.unavailable, cell.load_error])]
    return _summary(cell, show_commands=True) | {
        "loaded": True,
        "description": cell.spec.docstring,
        "parameters": {command.name: command.schema for command in cell.spec.commands},
        "confined": cell.confined,
        "needs": cell.spec.needs,
        "code_preview": code.decode("utf-8-sig", "replace")[:_PREVIEW_CHARACTERS],
        "has_issues": bool(errors or warnings),
        "warnings": warnings,
        "load_errors": _listed(errors),
    }


def _listed(errors: list[LoadError]) -> list[Result]:
    return [{"file": error.source, "error": error.message, "error_type": error.stage} for error in errors]
