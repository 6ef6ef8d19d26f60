import click

from cellhost.cli.hosting import ask_except_installs, open_host, require_trust
from cellhost.cli.output import echo
from cellhost.discovery.layout import main_file
from cellhost.discovery.reserved import BUILTIN_CELLS
from cellhost.errors import CellhostError, did_you_mean
from cellhost.records.settings import source_name
from cellhost.settings.editing import edit_settings
from cellhost.system.files import write_atomically


@click.command("eject")
@click.argument("name")
def command(name: str) -> None:
    """Copy a built-in cell into components/ for editing, and whitelist the copy."""
    files_by_name = {tool: file for file, tool in BUILTIN_CELLS.items()} | {file: file for file in BUILTIN_CELLS}
    if not (stem := files_by_name.get(source_name(name))):
        known = ", ".join(sorted(BUILTIN_CELLS.values()))
        raise CellhostError(
            f"{name} is not a built-in cell.{did_you_mean(name, files_by_name) or f' They are: {known}.'}"
        )
    host = open_host(approve=ask_except_installs())
    require_trust(host)
    components = host.settings.components_dir
    source = next(source for source in host.sources() if source.built_in and source.name == stem)
    copies = {components / path: content for path, content in source.files.items()}
    clashes = [str(path) for path, content in copies.items() if path.exists() and path.read_bytes() != content]
    # The whitelist goes by name, so anything else of that name would come to be trusted.
    clashes += [error.source for error in host.errors() if source_name(error.source) == stem]
    if source.root == str(components):
        clashes.append(source.origin)
    if clashes:
        raise CellhostError(f"{clashes[0]} is there already, so nothing was copied. Move it away first.")
    main = components / str(main_file(stem, source.files))
    for path in sorted(copies, key=main.__eq__):  # A running host takes up the copy as soon as its main file is there.
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, copies[path], durable=False)
    entry = f"components/{stem}.py" if f"{stem}.py" in source.files else f"components/{stem}"
    edit_settings(host.home, lambda editor: editor.update_list(["sandbox", "whitelist"], add=[entry]))
    echo(f"{entry} is yours to edit, and runs in the host. Delete it to get the built-in back.")
    if helpers := sorted({path.partition("/")[0] for path in source.files} - {stem, f"{stem}.py"}):
        echo(f"The helpers that it imports were copied too: {', '.join(helpers)}.")
