"""Grants: adding them up, putting them in words, and recording them."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from cellhost.records.hosts import not_allowed
from cellhost.records.policies import Grant
from cellhost.system.files import current_folder

if TYPE_CHECKING:
    from cellhost.settings.editing import SettingsEditor

_LISTS = {"hosts": "--host", "sockets": "--socket", "env": "--env", "read": "--read", "write": "--write"}


def combined(first: Grant, second: Grant) -> Grant:
    return Grant(
        network=first.network or second.network,
        hosts=tuple(dict.fromkeys(first.hosts + second.hosts)),
        sockets=tuple(dict.fromkeys(first.sockets + second.sockets)),
        secrets={
            name: tuple(dict.fromkeys(first.secrets.get(name, ()) + second.secrets.get(name, ())))
            for name in first.secrets | second.secrets
        },
        env=tuple(dict.fromkeys(first.env + second.env)),
        read=tuple(dict.fromkeys(first.read + second.read)),
        write=tuple(dict.fromkeys(first.write + second.write)),
        timeout=second.timeout or first.timeout,
        memory_mb=second.memory_mb or first.memory_mb,
    )


def as_declared(wanted: Grant, needs: Grant) -> Grant:
    """A variable that a cell `needs` as a secret is asked for as one, so that its value stays hidden.

    So it is with a connection to one of its hosts, which would be of no use without the key.
    """
    secrets = {
        name: hosts
        for name, hosts in needs.secrets.items()
        if name in wanted.env or not_allowed(wanted.hosts, hosts) != wanted.hosts
    }
    plain = tuple(name for name in wanted.env if name not in secrets)
    return msgspec.structs.replace(wanted, env=plain, secrets=wanted.secrets | secrets)


def in_words(grant: Grant) -> str:
    parts = ["the network"] * grant.network
    parts += [f"connecting to {place}" for place in grant.hosts + grant.sockets]
    parts += [f"sending the secret {name} to {' and '.join(hosts)}" for name, hosts in grant.secrets.items()]
    parts += [f"the environment variable {name}" for name in grant.env]
    parts += [f"reading {path}" for path in grant.read] + [f"writing to {path}" for path in grant.write]
    parts += [f"{grant.timeout:g} s a command"] if grant.timeout else []
    parts += [f"{grant.memory_mb} MB of memory"] if grant.memory_mb else []
    return ", ".join(parts) or "nothing"


def command_line(name: str, grant: Grant, home: Path) -> str:
    """The command that records a grant, quoted so that it is safe to paste whatever the cell asked for."""
    flags = ["--network"] * grant.network
    for key, flag in _LISTS.items():
        flags += [word for value in getattr(grant, key) for word in (flag, value)]
    for variable, hosts in grant.secrets.items():
        flags += [word for host in hosts for word in ("--secret", f"{variable}={host}")]
    flags += ["--timeout", f"{grant.timeout:g}"] if grant.timeout else []
    flags += ["--memory-mb", str(grant.memory_mb)] if grant.memory_mb else []
    return cellhost_command(home, "grant", name, *flags)


def cellhost_command(home: Path, *words: str) -> str:
    """A command line that works from the host's current folder."""
    return shlex.join(["cellhost", *words, *([] if str(home) == current_folder() else ["--home", str(home)])])


def record(editor: "SettingsEditor", name: str, grant: Grant) -> None:
    for key, value in msgspec.to_builtins(grant).items():
        if key in _LISTS:
            editor.update_list(["sandbox", "grants", name, key], add=value)
        elif key == "secrets":
            for variable, hosts in value.items():
                editor.update_list(["sandbox", "grants", name, key, variable], add=hosts)
        else:
            editor.set(["sandbox", "grants", name, key], value)


def revoke(editor: "SettingsEditor", name: str, grant: Grant) -> None:
    """Take back these rights, or with an empty grant all of them."""
    if (held := editor.settings.sandbox.grants.get(name)) is None:
        return
    for key, value in msgspec.to_builtins(held if grant == Grant() else grant).items():
        if key in _LISTS:
            editor.update_list(["sandbox", "grants", name, key], remove=value)
        elif key == "secrets":
            for variable, hosts in value.items():
                editor.update_list(["sandbox", "grants", name, key, variable], remove=hosts)
        elif getattr(held, key):
            editor.set(["sandbox", "grants", name, key], False if key == "network" else None)
