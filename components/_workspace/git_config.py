"""Splits a git config file into its settings, and tells those that could make git run a program.

A setting that isn't known to be harmless counts as one that could, and so does any text that doesn't parse.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    r"[ \t\r\n]+|\A\xef\xbb\xbf|[#;][^\n]*"
    r'|\[(?P<section>[A-Za-z0-9.-]+)(?:[ \t]+"(?P<subsection>(?:[^"\\\n\0]++|\\[^\n\0])*)")?\]'
    r"|(?P<key>[A-Za-z][A-Za-z0-9-]*+)[ \t]*+"
    r'(?:=(?P<value>(?:[^"\\\n#;]++|\\(?:\r?\n|[ntb"\\])|"(?:[^"\\\n]++|\\(?:\r?\n|[ntb"\\]))*")*)(?=[\n#;]|\Z)'
    r"|(?=\r?\n|\Z))"
    r"|(?P<rest>.+)",
    re.DOTALL,
)
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b", '"': '"', "\\": "\\"}
_HARMLESS = re.compile(
    r"(?:user|author|committer|advice|color|column|i18n|index|pack|feature|status|log|grep|rerere|fetch|push|rebase"
    r"|checkout|blame|apply|am|stash|clean|worktree|branch|gitflow|gui)\..+"
    r"|core\.(?:repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf"
    r"|eol|safecrlf|quotepath|whitespace|abbrev|compression|longpaths|excludesfile|commentchar|sharedrepository"
    r"|sparsecheckout|sparsecheckoutcone|untrackedcache|preloadindex|commitgraph|multipackindex|splitindex|worktree)"
    r"|extensions\.(?:worktreeconfig|objectformat|refstorage|relativeworktrees|partialclone)"
    r"|remote\.(?:pushdefault|.+\.(?:url|pushurl|fetch|push|mirror|tagopt|prune|promisor|partialclonefilter|gh-resolved))"
    r"|submodule\.(?:active|recurse|.+\.(?:url|active|branch|ignore))"
    r"|init\.defaultbranch|pull\.(?:rebase|ff)|(?:commit|tag)\.(?:gpgsign|verbose|cleanup|sort)|gc\.auto(?:detach)?"
    r"|merge\.(?:ff|conflictstyle|renames|renamelimit|log|autostash)|maintenance\.auto|receive\.deny\w+"
    r"|diff\.(?:algorithm|renames|renamelimit|context|colormoved|noprefix|mnemonicprefix)|safe\.directory"
    r"|lfs\.repositoryformatversion|http\.postbuffer"
)
_HARMLESS_VALUES = re.compile(
    r"core\.fsmonitor\0false|core\.pager\0cat|submodule\.[^\0]+\.update\0(?:checkout|merge|rebase|none)"
)


class Setting(NamedTuple):
    name: str
    """As git spells it, such as `remote.origin.url`. Empty for text that doesn't parse."""
    value: str
    header: str
    """The line that opens its section."""
    start: int
    end: int

    @property
    def is_harmless(self) -> bool:
        if self.name.endswith("url") and re.match(r"[\w+.-]*::|-", self.value):  # It names a helper program.
            return False
        return bool(_HARMLESS.fullmatch(self.name) or _HARMLESS_VALUES.fullmatch(f"{self.name}\0{self.value}"))


def settings_in(content: bytes) -> Iterator[Setting]:
    """Each character of a setting stands for one byte of the file."""
    section = header = ""
    for token in _TOKEN.finditer(content.decode("latin-1")):
        if token["section"]:
            subsection = "" if token["subsection"] is None else "." + re.sub(r"\\(.)", r"\1", token["subsection"])
            section, header = token["section"].lower() + subsection, token[0]
        elif token["key"]:
            value = "true" if token["value"] is None else _unquoted(token["value"])
            yield Setting(f"{section}.{token['key'].lower()}", value, header, *token.span())
        elif token["rest"]:
            yield Setting("", token["rest"], header, *token.span())


def _unquoted(value: str) -> str:
    return re.sub(r'\\\r?\n|\\(.)|"', lambda found: _ESCAPES.get(found[1], ""), value.strip(" \t\r"))
