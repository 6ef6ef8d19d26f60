from pathlib import Path

import click

from cellhost.cli.hosting import named_home
from cellhost.cli.output import echo
from cellhost.records.settings import FILE_NAME, STATE_FOLDER

_SETTINGS = """\
# Every key is optional, and changes apply without a restart.

# cellhost keeps this list up to date. With `auto_enable: false` it is an allow-list.
enabled_components:

# model:
#   name: qwen3
#   base_url: http://localhost:11434/v1   # Ollama, for one
#   context_tokens: 4096                  # its default context

# sandbox:
#   timeout: 120
#   grants:                               # `cellhost grant` writes these
#     weather: {secrets: {WEATHER_KEY: [api.example.com]}}

# cells:                                  # each cell's `self.config`
#   weather: {units: metric}
"""


@click.command("init")
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path | None) -> None:
    """Make a home: settings.yaml, components/ and workspace/. What is there already stays as it is."""
    home = (folder or named_home() or Path()).expanduser()
    for name in ("components", "workspace"):
        (home / name).mkdir(parents=True, exist_ok=True)
    for name, text in {FILE_NAME: _SETTINGS, ".gitignore": f"{STATE_FOLDER}/\n.env\n"}.items():
        if not (home / name).exists():
            (home / name).write_text(text, "utf-8")
    echo(f"{home.resolve()} is a home. Start a cell in it with `cellhost new NAME`.")
