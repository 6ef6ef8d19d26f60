"""A function's signature, whether or not the names in its annotations exist."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _OPTIONS: dict[str, Any] = {"annotation_format": Format.FORWARDREF}
else:
    _OPTIONS: dict[str, Any] = {}


def signature(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    """From Python 3.14, an unquoted annotation may name what is imported only for type checkers."""
    return inspect.signature(function, follow_wrapped=follow_wrapped, **_OPTIONS)
