"""The one way in which a finding gets its words.

They come from the modules here, and from each design's `wording.py`. Such a module may have:

    WORDS       for each code, a template in `str.format`'s language, or a function of the facts
    ALARMS      the codes of warnings that undermine the estimate itself, and so stand above the headline; each with a
                brief template for the foot of every table of results, or ""
    CONCERNS    the codes of checks' findings that belong on the report's first screen
    REFERENCES  works, by the words that cite them
    TERMS       definitions for the report's appendix, by the words of the methods that need one
    ELSEWHERE   by a question that only this design answers, what to tell one who asks another
    FILES       the names of a design's own tables and figures, by which `--out` knows an earlier run's files

Templates have some formats of their own: `:list` quotes names, `:names` joins them unquoted, `:series` does so with
"and", `:p` gives a p-value, and `:upper` capitals.
"""

import logging
from collections.abc import Callable, Iterable
from functools import cache
from html import escape
from importlib import import_module
from importlib.resources import files
from pkgutil import iter_modules
from string import Formatter
from types import ModuleType
from typing import Any

import pandas as pd

from deconfound.analysis import Table
from deconfound.errors import listing
from deconfound.findings import Finding
from deconfound.report.phrases import series

FORMATS: dict[str, Callable[[Any], str]] = {
    "list": listing,
    "names": ", ".join,
    "series": series,
    "p": lambda p: "p < 0.001" if p < 0.001 else f"p = {p:.3f}",
    "upper": str.upper,
}


@cache
def modules() -> list[ModuleType]:
    designs = sorted(each.name for each in files("deconfound.designs").iterdir() if (each / "wording.py").is_file())
    names = [f"{__name__}.{each.name}" for each in iter_modules(__path__)]
    return [import_module(name) for name in [*names, *(f"deconfound.designs.{each}.wording" for each in designs)]]


@cache
def gathered(name: str) -> dict[str, Any]:
    """All the modules' WORDS, ALARMS, REFERENCES, TERMS or ELSEWHERE."""
    return {key: entry for module in modules() for key, entry in getattr(module, name, {}).items()}


class _Formatter(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        return FORMATS[format_spec](value) if format_spec in FORMATS else format(value, format_spec)


def sentence(finding: Finding) -> str:
    words = gathered("WORDS")[finding.code]
    return _Formatter().vformat(words, (), finding.facts) if isinstance(words, str) else words(**finding.facts)


def paragraph(findings: Iterable[Finding]) -> str:
    return " ".join(map(sentence, findings))


def is_alarm(finding: Finding) -> bool:
    return finding.code in gathered("ALARMS")


def is_concern(finding: Finding) -> bool:
    return any(finding.code in getattr(module, "CONCERNS", ()) for module in modules())


def in_brief(alarm: Finding) -> str:
    return _Formatter().vformat(gathered("ALARMS")[alarm.code], (), alarm.facts)


def cited(text: str) -> list[str]:
    works = gathered("REFERENCES")
    return [works[key] for key in sorted(works, key=str.casefold) if key in text]


def defined(text: str) -> list[str]:
    terms = gathered("TERMS")
    used = sorted((words for words in terms if f" {words}" in text), key=lambda words: text.index(f" {words}"))
    return [f"“{words}”: {terms[words]}" for words in used]


def log(findings: Iterable[Finding]) -> None:
    for each in findings:
        logging.getLogger("deconfound").warning(sentence(each))


class Diagnostic(pd.DataFrame):
    """A data frame that a notebook shows with its verdict. Whatever is made from it is a plain one."""

    def _repr_html_(self) -> str | None:
        table = pd.DataFrame(self)._repr_html_()
        if table is None or "verdict" not in self.attrs:
            return table
        return f'<p class="tex2jax_ignore mathjax_ignore">{escape(self.attrs["verdict"])}</p>{table}'


def with_verdict(table: Table) -> pd.DataFrame:
    """A copy of the table for the user, with what it shows in `attrs["verdict"]`."""
    frame = table.frame.copy()
    if not table.findings:
        return frame
    shown = Diagnostic(frame)
    shown.attrs = frame.attrs | {"verdict": paragraph(table.findings)}
    return shown
