"""The one place where a finding gets its words.

Each module's `WORDS` gives a code a template in `str.format`'s language, or a function of the facts. Templates have
some formats of their own: `:list` quotes names, `:names` joins them unquoted, `:series` does so with "and", `:p` gives
a p-value, and `:upper` capitals.
"""

import logging
from collections.abc import Callable, Iterable
from importlib import import_module
from pkgutil import iter_modules
from string import Formatter
from typing import Any

import pandas as pd

from deconfound.analysis import Table
from deconfound.errors import listing
from deconfound.findings import Finding
from deconfound.report.wording.steps import series

WORDS: dict[str, str | Callable[..., str]] = {
    code: words
    for part in iter_modules(__path__)
    for code, words in import_module(f"{__name__}.{part.name}").WORDS.items()
}
FORMATS: dict[str, Callable[[Any], str]] = {
    "list": listing,
    "names": ", ".join,
    "series": series,
    "p": lambda p: "p < 0.001" if p < 0.001 else f"p = {p:.3f}",
    "upper": str.upper,
}


class _Formatter(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        return FORMATS[format_spec](value) if format_spec in FORMATS else format(value, format_spec)


def sentence(finding: Finding) -> str:
    words = WORDS[finding.code]
    return _Formatter().vformat(words, (), finding.facts) if isinstance(words, str) else words(**finding.facts)


def paragraph(findings: Iterable[Finding]) -> str:
    return " ".join(map(sentence, findings))


def log(findings: Iterable[Finding]) -> None:
    for each in findings:
        logging.getLogger("deconfound").warning(sentence(each))


def with_verdict(table: Table) -> pd.DataFrame:
    """A copy of the table for the user, with what it shows in `attrs["verdict"]`."""
    frame = table.frame.copy()
    if table.findings:
        frame.attrs["verdict"] = paragraph(table.findings)
    return frame
