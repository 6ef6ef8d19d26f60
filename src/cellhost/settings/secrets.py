"""Tells which of the values that the host hands out are secrets. Masking a harmless one would spoil results."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote

from cellhost.records.policies import Grant, Policy
from cellhost.records.secrets import looks_random
from cellhost.records.settings import McpServerSettings, Settings
from cellhost.records.variables import REFERENCE, Variables

_SHORTEST = 4
_LONG = 16
_SECRET_NAME = re.compile(
    r"token\b|secret|passw|passphrase|credential|authorization|cookie|webhook|apikey|\b(?:keys?|pass|pwd|pat|auth|dsn|sig)\b"
)
_HARMLESS_NAME = re.compile(
    r"(?:\b(?:ids?|name|user|username|email|host|port|region|zone|model|version|file|dir|folder|path|home|root|lang"
    r"|locale|mode|type|level|format|bucket|project|branch|commit|agent|accept|header|method|env)"
    r"|pythonpath|\b(?:sort|primary|foreign|partition|cache|public|project|group) key)$"
)
_OPTION_NAME = re.compile(
    r"\b(?:provider|backend|domain|prefix|suffix|scheme|scopes?|issuer|audience|algorithm|hasher|policy|store|samesite"
    r"|ttl|timeout|expiry|expires|in|expiration|lifetime|age|ms|seconds|minutes|days|limit|budget|length|size|count)$"
)
"""As in `AUTH_PROVIDER` or `TOKEN_TTL`, whose first word says nothing of their values."""
_STAND_INS = frozenset(
    {"bearer", "disabled", "empty", "enabled", "false", "none", "not-needed", "null", "ollama", "password", "true"}
)
"""What people put where no secret is needed. These are everyday words in results."""
_URL = re.compile(r"[a-z][a-z0-9+.:-]{0,30}://(?:([^/?#\s]*)@)?[^/?#\s]*([^?#\s]*)\??([^#\s]*)", re.IGNORECASE)
_PLAIN_FORM = re.compile(r"(?:~|\.{0,2}|[A-Z]:)[/\\][\w ./\\:@-]*|(?:[\w.+-]+@)?(?:[a-z0-9-]+\.)+[a-z]{2,12}(?::\d+)?")
_INNER_PASSWORD = re.compile(r"\b(?:password|pwd|accountkey)=([^\s;&]+)", re.IGNORECASE)
_SCHEME = re.compile(r"\A(?:Bearer|Basic|Token|Bot) +", re.IGNORECASE)


def secrets_in(name: str, value: str, *, literal: bool = False) -> list[str]:
    """What to mask of a variable's value: all, a part such as a URL's password, or nothing.

    A `literal`, which someone wrote out in the settings, is less likely to be a secret than a variable is.
    """
    value = _SCHEME.sub("", value.strip())
    words = " ".join(re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()
    harmless = bool(_HARMLESS_NAME.search(words))
    named = bool(_SECRET_NAME.search(words)) and not (harmless or _OPTION_NAME.search(words))
    found = _INNER_PASSWORD.findall(value)
    if url := _URL.match(value):
        found += _in_url(url, named or not literal)
    elif named and not (_PLAIN_FORM.fullmatch(value) and value[0] in "/~." and not looks_random(value, _LONG)):
        found += [value, *filter(looks_random, re.split(r"\s+|\\n|[\",]", value))]
    elif harmless or _PLAIN_FORM.fullmatch(value) or (" " in value and not value.startswith("{")):
        pass
    elif looks_random(value, _LONG if literal else 8) or (not literal and _is_long_phrase(value)):
        found.append(value)
    return [secret for secret in found if len(secret) >= _SHORTEST and secret.lower() not in _STAND_INS]


def secrets_of(settings: Settings) -> Iterator[str]:
    """Every secret that the settings hand out or the home's .env holds."""
    variables = settings.variables
    for name, value in variables.from_file.items():
        yield from secrets_in(name, value)
    for grant in settings.sandbox.grants.values():
        yield from source_secrets(grant, {}, variables)
    for config in settings.cells.values():
        yield from _written(config, "", variables)
    for server in settings.mcp_servers.values():
        yield from _of_server(server, variables)
    yield from _written([settings.model.base_url, settings.model.options], "", variables)


def source_secrets(grant: Grant, config: Mapping[str, Any], variables: Variables) -> Iterator[str]:
    """Those that one source is handed. `config` is as it is written, with its `${NAME}`s."""
    yield from filter(None, (variables.get(name, "").strip() for name in grant.secrets))
    for name in grant.env:
        yield from secrets_in(name, variables.get(name, ""))
    yield from _written(config, "", variables)


def credential_secrets(credentials: Mapping[str, str], policy: Policy) -> Iterator[str]:
    """The values of the `credentials` that a cell declares, from its settings or else from their variables."""
    variables = Variables(policy.env) if policy.trusted else policy.env
    for key, variable in credentials.items():
        value = str(policy.config.get(key) or variables.get(variable, ""))
        if all(value != hidden.placeholder for hidden in policy.hidden_keys):
            yield from secrets_in(f"credential {key}", value)


def context_secrets(platform_context: Mapping[str, Any]) -> Iterator[str]:
    for key, text in _leaves(platform_context, ""):
        yield from secrets_in(key, text, literal=True)


def _written(value: Any, key: str, variables: Variables) -> Iterator[str]:
    for nearest_key, text in _leaves(value, key):
        yield from secrets_in(nearest_key, variables.expand(text), literal=True)
        for name in REFERENCE.findall(text):
            yield from secrets_in(name, variables.get(name, ""))


def _leaves(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """Each text and whole number, with the nearest key above it."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _leaves(item, str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item, key)
    elif isinstance(value, int | str):
        yield key, str(value)


def _of_server(server: McpServerSettings, variables: Variables) -> Iterator[str]:
    yield from _written([server.command, server.url, server.env, server.headers], "", variables)
    for name, value in (*server.env.items(), *server.headers.items(), ("", server.url or "")):
        yield from secrets_in(name, variables.expand(value))
    for before, argument in zip(("", *server.args), server.args, strict=False):
        if named := re.fullmatch(r"([\w-]+)(?:=|: ?(?!//))(.*)", argument):  # --token=…, KEY=… or a header.
            yield from _written(named[2], named[1], variables)
        elif not argument.startswith("-"):
            yield from _written(argument, before if re.fullmatch(r"-[\w-]+", before) else "", variables)


def _in_url(url: re.Match[str], path_too: bool) -> Iterator[str]:
    user, colon, password = (url[1] or "").partition(":")
    if colon:
        yield unquote(password)
    if looks_random(user):
        yield unquote(user)
    if path_too:  # As a webhook's address has it.
        yield from (part for part in url[2].split("/") if looks_random(part, _LONG))
    for name, value in parse_qsl(url[3]):
        yield from secrets_in(name, value, literal=True)


def _is_long_phrase(value: str) -> bool:
    """Not a time zone, a repository, a list or a date."""
    return len(value) >= _LONG and not re.search("[/,]", value) and bool(re.search("[A-Za-z]{2}", value))
