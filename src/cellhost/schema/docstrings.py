"""Adds to a description what its docstrings say: each command's summary, and each parameter's text."""

import re

from msgspec.structs import replace

from cellhost.records.specs import CellSpec, CommandSpec

_MAX_LENGTH = 20_000
_ARGUMENTS = r"Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments|参数"
_OTHERS = r"Returns?|Raises|Yields|Examples?|Notes?|Attributes|返回"
_SECTION = re.compile(
    rf"^[ \t]*(?:(?:{_ARGUMENTS})[ \t]*[:：]|(?:{_OTHERS})[ \t]*[:：]|(?:{_ARGUMENTS})[ \t]*$|[\w ]+\n[ \t]*---+"
    r"|[:@](?:param|type|arg|return|rtype|raise))",
    re.MULTILINE,
)
_GOOGLE_ARGUMENTS = re.compile(rf"^([ \t]*)(?:{_ARGUMENTS})[ \t]*[:：](.*)$", re.MULTILINE)
_ENTRY = re.compile(r"(?:[-*] )?`?(\*{0,2}\w+)`?[ \t]*(?:\(.{0,200}?\))?[ \t]*(?:[:：]| - )(.*)")


def documented(spec: CellSpec) -> CellSpec:
    return replace(spec, commands=tuple(_documented(command) for command in spec.commands))


def split(docstring: str) -> tuple[str, str]:
    """The prose, and the sections after it. "Notes: list them" is a fine way to begin the prose."""
    docstring = docstring[:_MAX_LENGTH]
    section = _SECTION.search(docstring, 1 if re.match(_OTHERS, docstring) else 0)
    at = section.start() if section else len(docstring)
    return docstring[:at].strip(), docstring[at:]


def _documented(command: CommandSpec) -> CommandSpec:
    opening, sections = split(command.docstring)
    names = {parameter.name for parameter in command.parameters}
    texts = _parameter_texts(sections, names) if sections and names else {}
    return replace(
        command,
        summary=command.summary or " ".join(opening.strip().partition("\n\n")[0].split()),
        parameters=tuple(
            replace(parameter, description=parameter.description or texts.get(parameter.name, ""))
            for parameter in command.parameters
        ),
    )


def _parameter_texts(sections: str, names: set[str]) -> dict[str, str]:
    from docstring_parser import DocstringStyle, ParseError, parse

    style = DocstringStyle.AUTO
    if _GOOGLE_ARGUMENTS.search(sections):
        sections, style = _tidy_google(sections, names), DocstringStyle.GOOGLE
    try:
        parsed = parse(f"\n{sections}", style)
    except (ParseError, IndexError, ValueError):
        return {}
    return {
        name.strip(): " ".join((entry.description or "").split())
        for entry in parsed.params
        for name in entry.arg_name.split(",")
    }


def _tidy_google(sections: str, names: set[str]) -> str:
    """Only the `Args:` entries, one to a line, since the parser gives up on a section with one odd line."""
    entries: list[str] = []
    for heading in _GOOGLE_ARGUMENTS.finditer(sections):
        entry_indent = None
        for line in [f"{heading[1]} {heading[2].strip()}", *sections[heading.end() :].splitlines()]:
            if not (text := line.strip()):
                continue
            indent = len(line) - len(line.lstrip())
            entry = _ENTRY.match(text)
            continues = entry_indent is not None and indent > entry_indent and not heading[2].strip()
            if entry and not continues and (entry[1] in names or not _SECTION.match(text)):
                entry_indent = indent
                entries.append(f"    {entry[1].lstrip('*')}: {entry[2]}")
            elif not continues and _SECTION.match(text):
                break
            elif entries and entry_indent is not None and indent > entry_indent:
                entries[-1] += f" {text}"
    return "\n".join(["Args:", *entries])
