"""The PEP 723 block in which a cell declares its own packages."""

from itertools import takewhile

OPENING = "# /// script"
_CLOSING = "# ///"


def requirements_of(text: str) -> tuple[str, ...]:
    """Raises `ValueError`, with the line, for a block that is malformed or can't be met."""
    lines = [line.rstrip() for line in text.splitlines()]
    if OPENING not in lines:
        return ()
    start = lines.index(OPENING) + 1
    comments = list(takewhile(lambda line: line.startswith("#"), lines[start:]))
    try:
        if _CLOSING not in comments:
            raise ValueError(f"it isn't closed by a `{_CLOSING}` line")
        return _read_toml("\n".join(line[1:] for line in comments[: comments.index(_CLOSING)]))
    except ValueError as error:
        raise ValueError(f"line {start}: the `{OPENING}` block can't be used: {error}") from None


def _read_toml(text: str) -> tuple[str, ...]:
    import platform
    import tomllib

    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet

    header = tomllib.loads(text)
    python, listed = str(header.get("requires-python", "")), header.get("dependencies", [])
    if not SpecifierSet(python).contains(platform.python_version(), prereleases=True):
        raise ValueError(f"it needs Python {python}, and this is {platform.python_version()}")
    if not isinstance(listed, list | str):
        raise ValueError("`dependencies` must be a list of strings")
    requirements = [Requirement(str(item)) for item in ([listed] if isinstance(listed, str) else listed)]
    for requirement in requirements:
        if requirement.url or requirement.name.endswith((".whl", ".zip", ".gz")):
            raise ValueError(f"{requirement} is a file or an address, and only an index's packages are installed")
    return tuple(str(item) for item in requirements if item.name.lower() != "cellhost")
