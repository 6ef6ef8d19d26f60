"""Reads what a command prints, in batches."""

import codecs
import os
import selectors
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cellhost import Program

TAIL_CHARACTERS = 8_000

_BATCH_CHARACTERS = 1 << 18
_BATCH_SECONDS = 0.05


class Chunk(NamedTuple):
    """What is new on a stream, and how many characters were dropped before it."""

    skipped: int = 0
    text: str = ""


def batches(program: Program, max_characters: int, is_stopped: Callable[[], object]) -> Iterator[list[Chunk]]:
    """A chunk of stdout and one of stderr at a time, until the program has ended, whoever still holds its pipes."""
    streams = [_Stream(max_characters), _Stream(max_characters)]
    with selectors.PollSelector() as selector:
        for pipe, stream in zip((program.stdout, program.stderr), streams, strict=True):
            selector.register(pipe, selectors.EVENT_READ, stream)
        due, has_ended = 0.0, False
        while not has_ended:
            has_ended = program.wait(0 if selector.get_map() else _BATCH_SECONDS) is not None or bool(is_stopped())
            for key, _ in selector.select(0 if has_ended or not selector.get_map() else _BATCH_SECONDS):
                if not (data := os.read(key.fd, 4 * _BATCH_CHARACTERS)):
                    selector.unregister(key.fileobj)
                key.data.add(data, is_last=has_ended or not data)
            pending = sum(len(stream.pending.text) for stream in streams)
            if pending > _BATCH_CHARACTERS or (pending and (has_ended or time.monotonic() >= due)):
                yield [stream.take() for stream in streams]
                due = time.monotonic() + _BATCH_SECONDS


class _Stream:
    """Past `room` characters, only the latest are passed on, so that a flood costs little."""

    def __init__(self, room: int) -> None:
        self.pending = Chunk()
        self._room = room
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, data: bytes, is_last: bool) -> None:
        text = self.pending.text + self._decoder.decode(data, final=is_last)
        skipped = max(0, len(text) - TAIL_CHARACTERS) if self._room <= 0 else 0
        self.pending = Chunk(self.pending.skipped + skipped, text[skipped:])

    def take(self) -> Chunk:
        chunk, self.pending = self.pending, Chunk()
        self._room -= len(chunk.text)
        return chunk
