"""Changes to the list of sources that run in the host."""

from cellhost.authoring.cells import CellHost, locked, written_settings
from cellhost.authoring.changes import require_approval
from cellhost.authoring.layout import UNREADABLE, Layout
from cellhost.discovery.reserved import BUILTIN_SOURCES, RESERVED_TOOLS
from cellhost.errors import CallError, CellhostError, did_you_mean
from cellhost.records.approvals import Approval
from cellhost.records.calls import Call
from cellhost.records.settings import source_name
from cellhost.registry.authorship import Authorship
from cellhost.settings.editing import SettingsEditor, edit_settings
from cellhost.system.display import printable


def whitelist_entry(host: CellHost, name: str) -> str:
    """How the whitelist spells a source, given its name, its path or the name of its tool."""
    layout, cells = Layout(host.settings.components_dir), host.cells()
    packaged = {
        source.name for source in host.sources() if not (source.built_in or source.in_components or source.sandbox)
    }
    source = source_name(name)
    if not layout.entry(source) and source not in packaged and name in cells:
        source = cells[name].source.name
    if entry := layout.entry(source):
        if source in RESERVED_TOOLS:
            raise CellhostError(f"The name {source} is reserved. Rename components/{entry}.")
        return f"components/{entry}"
    if source in BUILTIN_SOURCES:
        raise CellhostError(f"{name} is built in, and already runs in the host.")
    if source not in packaged:
        raise CellhostError(f"No file, folder or installed cell is named {name!r}.{did_you_mean(name, cells)}")
    return source


def add_to_whitelist(host: CellHost, name: str) -> str:
    """Let a source run in the host from the next reload, and give its entry. It asks nobody."""
    entry = whitelist_entry(host, name)

    def add(editor: SettingsEditor) -> None:
        if not editor.settings.whitelists(source_name(entry), "/" in entry):
            editor.update_list(["sandbox", "whitelist"], [entry])

    edit_settings(host.home, add)
    return entry


def whitelisted_as(host: CellHost, name: str) -> list[str]:
    """The entries in settings.yaml for a source, given its name, its path or the name of its tool."""
    whitelist, cell = written_settings(host).sandbox.whitelist, host.cells().get(name)
    sources = [source_name(name), *([cell.source.name] if cell else [])]
    for source in sources:
        if entries := [entry for entry in whitelist if source_name(entry) == source]:
            return entries
    if BUILTIN_SOURCES.intersection(sources):
        raise CellhostError(f"{name} is built in, and always runs in the host. `disabled_components` turns it off.")
    raise CellhostError(f"{name!r} isn't on the whitelist.{did_you_mean(name, map(source_name, whitelist))}")


def remove_from_whitelist(host: CellHost, name: str) -> list[str]:
    """Send a source back to the sandbox from the next reload, and give the entries that went. It asks nobody."""
    entries = whitelisted_as(host, name)
    edit_settings(host.home, lambda editor: editor.update_list(["sandbox", "whitelist"], remove=entries))
    return entries


def whitelist_with_approval(call: Call, name: str) -> str:
    """`add_to_whitelist` once a person agrees, provided that the code is still what it was when they were asked."""
    host: CellHost = call.host
    layout, entry = Layout(host.settings.components_dir), whitelist_entry(host, name)

    def code() -> dict[str, bytes]:
        if UNREADABLE in (units := layout.reach([source_name(entry)])):
            raise CallError("denied", f"Some of the code of {entry} can't be read. `info` gives its load error.")
        return layout.code_of(units)

    before = code()
    files = f" Its code is in: {', '.join(sorted(before))}." if len(before) > 1 else ""
    question = printable(f"Let {entry} run inside the host, with no sandbox and all of your rights?{files}")
    remedy = f"The user can run `cellhost whitelist add {entry}`."
    listing = Authorship(lambda: host.settings).listing(before)
    require_approval(call, Approval(kind="whitelist", question=question, remedy=remedy), listing)
    with locked(host):
        if code() != before:
            raise CallError("denied", f"{entry} changed while the user was being asked. Ask again.")
        return add_to_whitelist(host, entry)


def unlist_with_approval(call: Call, name: str) -> str:
    """`remove_from_whitelist` once a person agrees."""
    entry = whitelisted_as(call.host, name)[0]
    remedy = f"The user can run `cellhost whitelist remove {entry}`."
    call.require_approval(Approval(kind="whitelist", question=f"Take {entry} off the whitelist?", remedy=remedy))
    remove_from_whitelist(call.host, entry)
    return entry
