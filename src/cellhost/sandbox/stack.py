"""Finds where a cell was in the stack dump that a dying worker writes."""

import os
import re
from traceback import FrameSummary, format_list

from cellhost.worker.protocol import Boot

_MAX_FRAMES = 10
_DUMP = re.compile(r"Stack \(most recent call first\):\n((?:  .*\n)*)(?:\nExtension modules: .*\n)?")
_FRAME = re.compile(r'^  File "(.+)", line (\d{1,9}) in (.+)$', re.M)


def split_stack(output: str, boot: Boot) -> tuple[str, str]:
    """The output without its last dump, and the cell's own frames in that dump as a traceback."""
    dumps = list(_DUMP.finditer(output))
    if not dumps:
        return output, ""
    # faulthandler escapes what isn't ASCII.
    known = {_escaped(os.path.join(boot.root, file)): file for file in boot.files}
    package = re.compile(rf"[/\\]{re.escape(boot.module.partition('.')[0])}(?:[/\\]|\.py$)")
    frames = [
        _own_frame(boot, known[path], int(line), function)
        if known
        else FrameSummary(path, int(line), function, line="")
        for path, line, function in _FRAME.findall(dumps[-1][1])
        if (path in known if known else package.search(path))
    ]
    return output[: dumps[-1].start()] + output[dumps[-1].end() :], "".join(format_list(frames[:_MAX_FRAMES][::-1]))


def _own_frame(boot: Boot, file: str, number: int, function: str) -> FrameSummary:
    """The line comes from the bytes that were sent: the host opens no file that a worker names."""
    line = b"".join(boot.files[file].splitlines()[number - 1 : number]).decode(errors="replace")
    return FrameSummary(os.path.join(boot.root, file), number, function, line=line)


def _escaped(path: str) -> str:
    return path.encode("ascii", "backslashreplace").decode()
