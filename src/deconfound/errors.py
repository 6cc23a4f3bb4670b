"""The package's one error class, and the wording that its messages share."""

from collections.abc import Iterable


class DeconfoundError(ValueError):
    """Raised on purpose: bad input, a question that does not apply, or a fit that failed."""


def listing(values: Iterable[object], most: int = 6) -> str:
    """Quote values for a sentence: 'a', 'b' and 'c'."""
    words = [repr(str(value)) for value in values]
    if len(words) > most:
        return f"{', '.join(words[:most])} and {len(words) - most:,} more"
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    options = list(choices)
    if value not in options:
        raise DeconfoundError(f"Unknown {name} {value!r}. The choices are {listing(options, 20)}.")
