"""What the report says, in the order that a reader needs it: the answer, the rows, the results, the checks, the
methods, and last the models."""

from dataclasses import replace
from functools import partial

from deconfound.analysis import Analysis, NotApplicable
from deconfound.errors import DeconfoundError
from deconfound.family import Family
from deconfound.report import parts, results
from deconfound.report.authors import to_add
from deconfound.report.blocks import Block, Heading, Items, Part, Picture, Sheet, Text
from deconfound.report.figures import forest
from deconfound.report.methods import methods
from deconfound.report.names import outcome_of
from deconfound.report.opening import opening
from deconfound.report.study import first_of, spec_toml
from deconfound.report.summary import analyses_of
from deconfound.report.wording import cited, defined

# The sections that no two outcomes share.
RESULTS = "Results"
APPENDIX = "Appendix"


def _blocks(part: Part, analysis: Analysis) -> list[Block]:
    """A part that applies, but cannot be had, leaves the reason in its place."""
    try:
        return part(analysis)
    except NotApplicable:
        return []
    except DeconfoundError as error:
        return [Text(f"Left out here: {error}", "note")]


def _main_picture(analysis: Analysis) -> list[Block]:
    return parts.cautioned(analysis, [analysis.account.main_picture()])


def _alike(first: list[Block], second: list[Block]) -> bool:
    """Do two outcomes give a part the same tables?"""
    sheets = [[each.frame for each in blocks if isinstance(each, Sheet)] for blocks in (first, second)]
    return len(first) == len(second) and all(a.equals(b) for a, b in zip(*sheets, strict=True))


def _of_outcome(block: Block, number: int) -> Block:
    """Its files go in a folder by number, since an outcome's name may be no name for a file."""
    if isinstance(block, Sheet | Picture):
        return replace(block, name=f"outcome_{number}/{block.name}")
    return replace(block, depth=4) if isinstance(block, Heading) else block


def _section(title: str, own_parts: list[Part], analyses: list[Analysis]) -> list[Block]:
    """What all outcomes share, and then each one's own."""
    if len(analyses) == 1:
        return [block for part in own_parts for block in _blocks(part, analyses[0])]
    shared = []
    apart = []
    for part in [_main_picture, *own_parts] if title == RESULTS else own_parts:
        if part is parts.flow:  # without their events, the outcomes can share one diagram
            part = partial(parts.flow, events=False)
        found = [_blocks(part, each) for each in analyses]
        if title not in (RESULTS, APPENDIX) and all(_alike(found[0], each) for each in found[1:]):
            shared += found[0]
        else:
            apart.append(found)
    for k, analysis in enumerate(analyses):
        if blocks := [_of_outcome(block, k + 1) for found in apart for block in found[k]]:
            shared += [Heading(outcome_of(analysis.outline), 3), *blocks]
    return shared


def _methods(analyses: list[Analysis], paragraphs: list[str]) -> list[Block]:
    assumptions = dict.fromkeys(words for each in analyses for words in each.account.assumptions())
    return [
        *map(Text, paragraphs),
        Heading("Assumptions", 3),
        Items(list(assumptions), numbered=True),
        Heading("References", 3),
        Items(cited(" ".join(paragraphs))),
        Heading("For the authors to add", 3),
        Items(to_add(analyses[0])),
    ]


def _reproduction(study: Analysis | Family, data: str | None) -> list[Block]:
    first = first_of(study)
    call = first.design.entry_point
    return [
        Heading("Reproducing this analysis", 3),
        Text(
            f"These are the arguments of deconfound.{call}. With a named method and a data file, save them as "
            f"study.toml and run: deconfound {call} --spec study.toml"
        ),
        Text(spec_toml(study, data or first.provenance.file), "code"),
        Text(", ".join(f"{name} {version}" for name, version in first.provenance.versions.items()), "note"),
    ]


def contents(study: Analysis | Family, data: str | None = None) -> list[Block]:
    """`data` is where the spec is to look for the table."""
    analyses = analyses_of(study)
    sections = {title: _section(title, own, analyses) for title, own in analyses[0].account.sections().items()}
    appendix = sections.pop(APPENDIX, [])
    blocks = opening(study)
    if isinstance(study, Family):
        blocks.append(Picture("outcomes", "The effect on each outcome", partial(forest.outcomes, study)))
        table = results.outcome_table(study)
        sections[RESULTS][:0] = parts.cautioned(analyses[0], [table])
        appendix = [each for each in appendix if not (isinstance(each, Sheet) and each.name == table.name)]
    else:
        blocks += _main_picture(study)
    sheets = [each for own in (*sections.values(), appendix) for each in own if isinstance(each, Sheet)]
    paragraphs = methods(analyses, {each.name.split("/")[-1] for each in sheets})
    if terms := defined(" ".join(paragraphs[1:])):
        appendix += [Heading("Terms used in the methods", 3), Items(terms)]
    sections |= {"Methods": _methods(analyses, paragraphs), APPENDIX: appendix + _reproduction(study, data)}
    for title, own in sections.items():
        if own:
            blocks += [Heading(title), *own]
    return blocks
