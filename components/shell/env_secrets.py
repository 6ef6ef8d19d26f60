"""The secrets that a command can read, and that its output mustn't show."""

import io
import os
from collections.abc import Iterable, Iterator
from itertools import islice

from cellhost import Settings
from cellhost.toolkit.redaction import Redactor

from .._workspace.git import content_of

_MAX_SECRETS = 2000


def secrets_within_reach(settings: Settings, env_files: Iterable[str]) -> list[str]:
    """Those of its granted variables and of the workspace's .env files, line by line."""
    granted = grant.env if (grant := settings.sandbox.grants.get("shell")) else ()
    found = [secret for name in granted for secret in Redactor.secrets_in(name, settings.variables.get(name, ""))]
    found += islice((secret for path in env_files for secret in _secrets_of_file(path)), _MAX_SECRETS)
    return [line for secret in found for line in secret.splitlines() if line == secret or len(line) > 8]


def _secrets_of_file(path: str) -> Iterator[str]:
    """A command may have written the file, so no `${NAME}` in it is expanded."""
    from dotenv.parser import parse_stream

    text = (content_of(os.path.realpath(path)) or b"").decode("utf-8-sig", "replace")
    for name, value, *_ in parse_stream(io.StringIO(text)):
        yield from Redactor.secrets_in(name or "", value or "", literal=True)
