"""A worker that speaks on its standard input and output, for sandboxes that start a command."""

import os
import sys
from typing import NoReturn

from cellhost.worker.channel import Channel
from cellhost.worker.launcher import limit_memory
from cellhost.worker.serve import serve


def main() -> NoReturn:
    channel = Channel(os.dup(0), os.dup(1))
    # What the cell prints goes to its log, and what it reads is empty, so neither touches the wire.
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.argv[1:] = []
    limit_memory(int(sys._xoptions.get("cellhost_memory_mb", 0)))
    serve(channel)
