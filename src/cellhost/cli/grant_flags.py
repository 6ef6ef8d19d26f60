"""The flags that spell a grant, for `grant` and `call`."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click

from cellhost.records.hosts import HostRule
from cellhost.records.policies import MAX_MEMORY_MB, MAX_SECONDS, Grant

_OPTIONS = [
    click.option("--network", is_flag=True, help="Allow the whole network."),
    click.option("--host", "hosts", multiple=True, metavar="HOST[:PORT]", help="Allow connecting to this host."),
    click.option("--socket", "sockets", multiple=True, metavar="PATH", help="Allow connecting to this Unix socket."),
    click.option("--secret", "secrets", multiple=True, metavar="NAME=HOST", help="Let it send this variable, unseen."),
    click.option("--env", multiple=True, metavar="NAME", help="Pass on this environment variable."),
    click.option("--read", multiple=True, metavar="PATH", help="Allow reading this file or folder."),
    click.option("--write", multiple=True, metavar="PATH", help="Allow writing to this file or folder."),
    click.option(
        "--timeout", type=click.FloatRange(0, MAX_SECONDS, min_open=True), metavar="SECONDS", help="A command's time."
    ),
    click.option("--memory-mb", type=click.IntRange(1, MAX_MEMORY_MB), metavar="MB", help="A worker's memory."),
]


def grant_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags to a command, which gets them as one `grant`."""

    @functools.wraps(command)
    def with_grant(**options: Any) -> None:
        values = {name: options.pop(name) for name in Grant.__struct_fields__}
        for key in ("read", "write", "sockets"):
            values[key] = tuple(path if path.startswith("~") else os.path.abspath(path) for path in values[key])
        if assignment := next((name for name in values["env"] if "=" in name), None):
            raise click.UsageError(f"--env takes only a name. Set {assignment.partition('=')[0]} in the environment.")
        values["secrets"] = _hosts_by_name(values["secrets"])
        try:
            grant = Grant(**values)
        except ValueError as error:  # Such as `nan`, which is in every range.
            raise click.UsageError(str(error)) from None
        command(grant=grant, **options)

    return functools.reduce(lambda wrapped, option: option(wrapped), reversed(_OPTIONS), with_grant)


def _hosts_by_name(pairs: tuple[str, ...]) -> dict[str, list[str]]:
    secrets: dict[str, list[str]] = {}
    for name, _, host in (pair.partition("=") for pair in pairs):
        try:
            HostRule.parse(host)
        except ValueError:  # It may be the key itself, so it isn't shown.
            raise click.UsageError("--secret takes a variable and a host, as in WEATHER_KEY=api.example.com.") from None
        secrets.setdefault(name, []).append(host)
    return secrets


def check_paths_exist(grant: Grant) -> None:
    for path in grant.read + grant.write + grant.sockets:
        if not os.path.exists(os.path.expanduser(path)):
            raise click.UsageError(f"{path} doesn't exist, and the sandbox can only allow what does.")
