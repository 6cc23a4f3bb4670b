"""A result at a glance: as text for a terminal, and as HTML for a notebook."""

import textwrap
from html import escape

import pandas as pd

from deconfound.analysis import Analysis
from deconfound.family import Family
from deconfound.report.headline import warnings
from deconfound.report.numbers import shown
from deconfound.report.study import first_of
from deconfound.report.wording import paragraph

WIDTH = 100
JOINT = "Effects (ci: for one outcome; band and p_adjusted: for all outcomes at once)"


def _wrap(words: str, bullet: str = "") -> str:
    return textwrap.fill(
        words, WIDTH, initial_indent=bullet, subsequent_indent=" " * len(bullet), break_on_hyphens=False
    )


def _table(title: str, frame: pd.DataFrame) -> str:
    cells = shown(frame.dropna(axis=1, how="all"))
    for name in cells.columns[: 2 if cells.columns[0] == "outcome" else 1]:  # the labels, which go to the left
        width = max(len(name), cells[name].str.len().max())
        cells = cells.assign(**{name: cells[name].str.ljust(width)}).rename(columns={name: name.ljust(width)})
    return f"{_wrap(title)}\n" + textwrap.indent(cells.to_string(index=False), "  ")


def analyses_of(study: Analysis | Family) -> list[Analysis]:
    return [study] if isinstance(study, Analysis) else list(study.analyses.values())


def all_warnings(study: Analysis | Family, *, alarms: bool, labels: bool = False) -> list[str]:
    """Each once; and under its outcome's name if the others do not share it."""
    found = {each.outline.outcome.name: warnings(each, alarms=alarms, labels=labels) for each in analyses_of(study)}
    lines = (
        words if all(words in other for other in found.values()) or repr(name) in words else f"For {name}: {words}"
        for name, own in found.items()
        for words in own
    )
    return list(dict.fromkeys(lines))


def lead(study: Analysis | Family) -> list[str]:
    return all_warnings(study, alarms=True) + [
        words for each in analyses_of(study) for words in each.account.headline()
    ]


def _tables(study: Analysis | Family) -> dict[str, pd.DataFrame]:
    return {JOINT: study.effects()} if isinstance(study, Family) else study.account.summary_tables()


def _controls(analysis: Analysis) -> list[str]:
    """A failure is among the alarms already."""
    found = analysis.tables["negative_controls"].findings if "negative_controls" in analysis.tables else []
    return [paragraph([each]) for each in found if each.code != "controls_failed"]


def summary(study: Analysis | Family) -> str:
    first = first_of(study)
    blocks = ["\n".join(map(_wrap, lead(study))), *(_table(*each) for each in _tables(study).items())]
    blocks += [_wrap(words) for words in _controls(first)]
    if rest := all_warnings(study, alarms=False):
        blocks.append("\n".join(["Warnings", *(_wrap(warning, "  - ") for warning in rest)]))
    about = first.account.who()
    if isinstance(study, Family) and any(each.account.who() != about for each in analyses_of(study)):
        about = [f"For {name}: {' '.join(each.account.who())}" for name, each in study.analyses.items()]
    method = first.provenance
    covariates = len(first.outline.encoding.covariates)
    about.append(f"Method: {method.method} ({method.kind}). Covariates: {covariates:,}.")
    blocks.append("\n".join(["Study", *(_wrap(line, "  ") for line in about)]))
    if isinstance(study, Analysis) and study.answer.learners is not None:
        has_losses = study.answer.learners.columns.str.endswith("_loss").any()
        title = "Learners (held-out loss; lower is better)" if has_losses else "Learners"
        blocks.append(_table(title, study.answer.learners))
    return "\n\n".join([*blocks, _wrap(first.account.proviso())])


def notebook_html(study: Analysis | Family) -> str:
    def box(words: str, colour: str) -> str:  # with no background, so that it suits a dark theme too
        return f'<p style="border-left:4px solid {colour};padding-left:.7em;max-width:52em">{escape(words)}</p>'

    alarms = len(all_warnings(study, alarms=True))
    first = first_of(study)
    parts = [box(words, "#d55e00" if k < alarms else "#0072b2") for k, words in enumerate(lead(study))]
    for title, frame in _tables(study).items():
        parts += [f"<p><b>{escape(title)}</b></p>", shown(frame.dropna(axis=1, how="all")).to_html(index=False)]
    notes = [*_controls(first), *all_warnings(study, alarms=False), first.account.proviso()]
    parts.append(f"<ul>{''.join(f'<li>{escape(words)}</li>' for words in notes)}</ul>")
    # These classes keep MathJax away from dollar signs in the user's names.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
