"""Ties classes to the kinds of record that the saved format's schema describes."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T", bound=type)
KINDS: dict[str, type] = {}
FORMULAS: dict[type, tuple[str, ...]] = {}


def saved_as(kind: str) -> Callable[[T], T]:
    """Mark a dataclass as holding one kind of record. The file knows the kind, and never the class."""

    def register(holder: T) -> T:
        KINDS[kind] = holder
        return holder

    return register


def saved_as_formula(*methods: str) -> Callable[[T], T]:
    """Mark a class as one of which a file keeps only what these methods compute: see `formulas`."""

    def register(holder: T) -> T:
        FORMULAS[holder] = methods
        return holder

    return register
