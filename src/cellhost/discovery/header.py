"""The PEP 723 block in which a cell declares its own packages."""

import re
from collections.abc import Iterator

OPENING = "# /// script"
_CLOSING = "# ///"
_ANY_OPENING = re.compile("# /// [A-Za-z0-9-]+")


def requirements_of(text: str) -> tuple[str, ...]:
    """Raises `ValueError`, with the line, for a block that is malformed or can't be met."""
    lines = [line.rstrip() for line in re.split("\r\n?|\n", text)]
    requirements = None
    for start, end in _script_blocks(lines):
        try:
            if requirements is not None:
                raise ValueError("a file may have only one. Merge it into the first")
            if end is None:
                raise ValueError(f"it isn't closed by a `{_CLOSING}` line. Each line up to that must start with `# `")
            if OPENING in (content := lines[start + 1 : end]):
                raise ValueError("another begins inside it, and a file may have only one. Merge them")
            requirements = _read_toml("\n" * (start + 1) + "\n".join(line[2:] for line in content))
        except ValueError as error:
            raise ValueError(f"line {start + 1}: the `{OPENING}` block can't be used: {error}") from None
    return requirements or ()


def _script_blocks(lines: list[str]) -> Iterator[tuple[int, int | None]]:
    """The first and last line of each. The last closing line in a run of comments is the one that counts."""
    start = end = None
    for number, line in enumerate([*lines, ""]):
        ends_comments = line != "#" and not line.startswith("# ")
        opens = bool(_ANY_OPENING.fullmatch(line)) and (start is None or end == number - 1)
        if start is not None and (ends_comments or opens):
            if lines[start] == OPENING:
                yield start, end
            start = end = None
        if opens or (line == OPENING and (start is None or lines[start] != OPENING)):
            start, end = number, None
        elif line == _CLOSING and start is not None:
            end = number


def _read_toml(text: str) -> tuple[str, ...]:
    import platform
    import tomllib

    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet
    from packaging.version import Version

    try:
        header = tomllib.loads(text)
        python, listed = str(header.get("requires-python", "")), header.get("dependencies", [])
        listed = [listed] if isinstance(listed, str) else listed
        if not isinstance(listed, list) or not all(isinstance(item, str) for item in listed):
            raise ValueError("`dependencies` must be a list of strings")
        requirements = [Requirement(item) for item in listed]
    except RecursionError:
        raise ValueError("it is too deeply nested") from None
    except SyntaxError as error:  # Markers' strings are read as Python's.
        raise ValueError(f"a marker is malformed: {error.msg}") from None
    if not SpecifierSet(python).contains(platform.python_version(), prereleases=True):
        raise ValueError(f"it needs Python {python}, and this is {platform.python_version()}")
    for requirement in requirements:
        if requirement.url or requirement.name.endswith((".whl", ".zip", ".gz")):
            raise ValueError(f"{requirement} is a file or an address, and only an index's packages are installed")
        for specifier in requirement.specifier:
            if specifier.operator == "===":  # Any text may follow it, a path or an address too.
                Version(specifier.version)
    return tuple(str(item) for item in requirements if item.name.lower() != "cellhost")
