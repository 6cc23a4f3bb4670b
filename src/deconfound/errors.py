"""The package's one error class, and the checks and wording that its messages share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import inf
from numbers import Integral, Real


class DeconfoundError(ValueError):
    """Raised on purpose: bad input, a question that does not apply, or a fit that failed."""


@contextmanager
def noting(doubts: dict[str, str] | None, column: str) -> Iterator[None]:
    """Put a column's first refusal in `doubts` and carry on; or, with no `doubts`, let it rise."""
    try:
        yield
    except DeconfoundError as error:
        if doubts is None:
            raise
        doubts.setdefault(column, str(error))


def listing(values: Iterable[object], most: int = 6, empty: str = "none") -> str:
    """Quote values for a sentence: 'a', 'b' and 'c'."""
    words = [repr(str(value)) for value in values]
    if len(words) > most:
        return f"{', '.join(words[:most])} and {len(words) - most:,} more"
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]])) or empty


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    options = list(choices)
    if value not in options:
        raise DeconfoundError(f"Unknown {name} {value!r}. The choices are {listing(options, 20)}.")


def require_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise DeconfoundError(f"{name} must be a whole number, {least} or more. It is {value!r}.")


def require_amount(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) < inf:
        raise DeconfoundError(f"{name} must be a number, 0 or more. It is {value!r}.")
