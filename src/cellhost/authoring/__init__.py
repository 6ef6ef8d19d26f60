"""Templates for new cells, and the rules for a model's changes to a home's cells.

The names listed here are public, and the modules are not. Each is imported on first use, so that a cell which only
asks where things are loads none of the rules.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cellhost.authoring.cells import main_code as main_code
    from cellhost.authoring.cells import written_settings as written_settings
    from cellhost.authoring.changes import Change as Change
    from cellhost.authoring.changes import NewFolder as NewFolder
    from cellhost.authoring.changes import change_cells as change_cells
    from cellhost.authoring.changes import touches_cells as touches_cells
    from cellhost.authoring.templates import Style as Style
    from cellhost.authoring.templates import cell_name_for as cell_name_for
    from cellhost.authoring.templates import render_cell as render_cell
    from cellhost.authoring.templates import render_package as render_package
    from cellhost.authoring.templates import template as template
    from cellhost.authoring.upkeep import broken_sources as broken_sources
    from cellhost.authoring.upkeep import create_cell as create_cell
    from cellhost.authoring.upkeep import set_aside as set_aside
    from cellhost.authoring.upkeep import stale_settings as stale_settings
    from cellhost.authoring.whitelist import unlist_with_approval as unlist_with_approval
    from cellhost.authoring.whitelist import whitelist_with_approval as whitelist_with_approval
    from cellhost.discovery.builtin import builtin_dir as builtin_dir
    from cellhost.discovery.layout import SKILLS as SKILLS
    from cellhost.discovery.reserved import BUILTIN_CELLS as BUILTIN_CELLS
    from cellhost.records.settings import source_name as source_name
    from cellhost.settings.places import protected_paths as protected_paths

_EXPORTS = {
    "authoring.cells": ["main_code", "written_settings"],
    "authoring.changes": ["Change", "NewFolder", "change_cells", "touches_cells"],
    "authoring.templates": ["Style", "cell_name_for", "render_cell", "render_package", "template"],
    "authoring.upkeep": ["broken_sources", "create_cell", "set_aside", "stale_settings"],
    "authoring.whitelist": ["unlist_with_approval", "whitelist_with_approval"],
    "discovery.builtin": ["builtin_dir"],
    "discovery.layout": ["SKILLS"],
    "discovery.reserved": ["BUILTIN_CELLS"],
    "records.settings": ["source_name"],
    "settings.places": ["protected_paths"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"cellhost.{_MODULE_OF[name]}"), name)
