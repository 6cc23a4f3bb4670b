"""Ties classes to the kinds of record that the saved format's schema describes."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T", bound=type)
KINDS: dict[str, type] = {}


def saved_as(kind: str) -> Callable[[T], T]:
    """Mark a dataclass as holding one kind of record. The file knows the kind, and never the class."""

    def register(holder: T) -> T:
        KINDS[kind] = holder
        return holder

    return register
