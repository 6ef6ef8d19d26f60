"""The files in which projects keep their keys."""

import re

_NAME = re.compile(r"\.envrc|.*\.env|\.env[._-].+", re.IGNORECASE | re.DOTALL)
_PUBLIC = re.compile(r"(?:^|[._-])(?:example|sample|template|dist)(?:$|[._-])", re.IGNORECASE)


def is_env_file(name: str) -> bool:
    """True of `.env`, `.env.local` and `prod.env`, but not of `.env.example`."""
    return bool(_NAME.fullmatch(name)) and not _PUBLIC.search(name)
