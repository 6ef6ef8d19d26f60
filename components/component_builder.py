"""`component`: how a model writes, inspects and fixes its own tools."""

from pathlib import PurePath
from typing import Annotated, Any, get_args

from msgspec import Meta

from cellhost import BaseCell, CellInfo, HostApi, authoring

from . import _cell_reports as reports

Result = dict[str, Any]
Items = str | list[str | dict[str, str]]
Positive = Annotated[int, Meta(ge=1)]


class ComponentBuilder(BaseCell):
    """Makes and inspects tools. When no tool fits a task: `generate` a cell (or start from a `template`), fill in its
    commands with the `file` tool, fix any load error, and then try it with a real call."""

    cell_name = "component"

    @property
    def _host(self) -> HostApi:
        return self.current_call().host

    def _cmd_dir(self) -> Result:
        """Give the folder where cells go."""
        folder = self._host.settings.components_dir
        return {
            "success": True,
            "components_dir": folder,
            "builtin_dir": authoring.builtin_dir(),
            "workspace": self.workspace,
            "mode": "checkout" if folder == authoring.builtin_dir() else "installed",
            "exists": folder.is_dir(),
            "component_count": sum(cell.source.root == str(folder) for cell in self._host.cells().values()),
        }

    def _cmd_template(self, style: authoring.Style = "minimal") -> Result:
        """Give a working cell to start from.

        Args:
            style: Which one.
        """
        styles = get_args(authoring.Style)
        return {"success": True, "template": authoring.template(style), "style": style, "available_styles": styles}

    def _cmd_generate(self, name: str, description: str = "", commands: Items = "") -> Result:
        """Write and load a new cell with unfilled commands.

        Args:
            name: The tool's name.
            description: What the tool is for.
            commands: A list of names, or of {"name", "desc"} objects.
        """
        name, source = authoring.cell_name_for(name), authoring.render_cell(name, description, commands)
        path = self._host.settings.components_dir / f"{name}.py"
        created = authoring.create_cell(self.current_call(), name, {path.name: source})
        return created | {"file_path": path, "source": source}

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
        name, files = authoring.cell_name_for(name), authoring.render_package(name, description, commands, modules)
        folder = self._host.settings.components_dir
        main, *helpers = files
        return authoring.create_cell(self.current_call(), name, files) | {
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
        found = reports.matching(self._cells().values(), search)
        return reports.listing(self._host, found, show_commands, page, page_size)

    def _cmd_info(self, name: str = "") -> Result:
        """Describe a cell and its load errors; without a name, all of them.

        Args:
            name: The tool's name.
        """
        served = self._cells()
        if not name:
            return self._cmd_list(show_commands=True, page_size=max(1, len(served)))
        return reports.details(name, served, self._host.errors())

    def _cmd_reload(self) -> Result:
        """Load what has changed on disk."""
        before = self._cells()
        self._host.reload()
        return reports.reloaded(before, self._cells(), self._host.errors())

    def _cmd_cleanup(self, dry_run: bool = True, force: bool = False) -> Result:
        """Find broken cells and stale settings.

        Args:
            dry_run: Whether only to report.
            force: Whether to set aside, by renaming, the cells that don't load.
        """
        if not dry_run:
            self._host.reload()  # This also drops the entries of `enabled_components` whose files have gone.
        broken, stale = authoring.broken_sources(self._host), authoring.stale_settings(self._host)
        set_aside = authoring.set_aside(self.current_call(), broken) if broken and force and not dry_run else []
        summary = f"{len(broken)} broken, {len(set_aside)} set aside, {len(stale)} stale in settings.yaml."
        if broken and not set_aside:
            summary += " Fix the broken ones, or set them aside with dry_run=false and force=true."
        report = {"broken": broken, "set_aside": set_aside, "stale_settings": stale}
        return {"success": True, "dry_run": dry_run, "force": force, "report": report, "summary": summary}

    def _cmd_sandbox_list(self) -> Result:
        """Say which cells run outside the sandbox."""
        settings, served, stale = self._host.settings, self._cells(), authoring.stale_settings(self._host)
        return {
            "success": True,
            "builtin": sorted(authoring.BUILTIN_CELLS.values()),
            "custom": settings.sandbox.whitelist,
            "effective": [name for name, cell in served.items() if cell.policy.trusted],
            "in_sandbox": [name for name, cell in served.items() if cell.confined],
            "unconfined": [name for name, cell in served.items() if not (cell.confined or cell.policy.trusted)],
            "stale": [entry for entry in settings.sandbox.whitelist if authoring.source_name(entry) in stale],
            "whitelist_file": settings.file,
        }

    def _cmd_sandbox_add(self, name: str, auto_reload: bool = True) -> Result:
        """Ask the user to let a cell run outside the sandbox.

        Args:
            name: The tool's name.
            auto_reload: Whether to wait until the change applies.
        """
        entry = authoring.whitelist_with_approval(self.current_call(), name)
        return self._whitelist_changed(f"{entry} is on the whitelist, and runs in the host.", auto_reload)

    def _cmd_sandbox_remove(self, name: str, auto_reload: bool = True) -> Result:
        """Ask the user to put a cell back in the sandbox.

        Args:
            name: The tool's name.
            auto_reload: Whether to wait until the change applies.
        """
        entry = authoring.unlist_with_approval(self.current_call(), name)
        return self._whitelist_changed(f"{entry} is off the whitelist.", auto_reload)

    def _cmd_help(self, topic: str = "") -> Result:
        """Explain these commands, with examples.

        Args:
            topic: One command to explain.
        """
        commands = self.get_commands()
        return {
            "name": self.cell_name,
            "description": self._host.cells()[self.current_call().tool].spec.docstring,
            "available_commands": {topic: commands[topic]} if topic in commands else commands,
            "command_count": len(commands),
            "usage_examples": reports.examples(self._cells(), self.current_call().tool),
        }

    def _cells(self) -> dict[str, CellInfo]:
        """Those that the caller may use."""
        allowed = self.current_call().allowed_tools
        return {name: cell for name, cell in self._host.cells().items() if allowed is None or name in allowed}

    def _whitelist_changed(self, message: str, reload: bool) -> Result:
        host = self._host
        if reload:
            host.reload([])
        return {
            "success": True,
            "message": message,
            "custom": authoring.written_settings(host).sandbox.whitelist,
            "whitelist_file": host.settings.file,
            "reloaded": reload,
            "load_errors": reports.listed(host.errors()),
        }
