"""Recognises the classes of libraries that we mustn't import."""

from functools import lru_cache


@lru_cache(256)
def class_names(kind: type) -> tuple[str, ...]:
    """A class and its bases as `package.Class`, nearest first. Libraries move classes among their modules."""
    return tuple(f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in kind.__mro__)


def is_a(value: object, name: str) -> bool:
    kind: type = type(value)
    return name in class_names(kind)
