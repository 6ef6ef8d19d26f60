"""Text from a cell or a model, made fit to show."""

from cellhost.errors import did_you_mean as did_you_mean


def printable(text: str) -> str:
    """The text with nothing in it that could hide, reorder or redraw the rest on a terminal."""
    return "".join(mark if mark.isprintable() or mark in "\n\t" else ascii(mark)[1:-1] for mark in text)
