"""From a panel to its estimates: learn the adjustment, pass once over the cells, and tabulate their averages."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from deconfound import tasks
from deconfound.analysis import Table
from deconfound.designs.did import description, tables, trends
from deconfound.designs.did.adjustment import Adjustment, NoAdjustment
from deconfound.designs.did.averages import Average, Averages, Multipliers, Units, plainly
from deconfound.designs.did.cells import CellEffect, cell_effect
from deconfound.designs.did.layout import Cell, Layout
from deconfound.designs.did.learning import learn
from deconfound.designs.did.loading import PanelStudy
from deconfound.designs.did.record import EFFECT, OVER_COHORTS, OVER_TIMES, TWO_WAY, Record
from deconfound.designs.did.two_way import two_way_fixed_effects
from deconfound.findings import Finding, finding
from deconfound.fit import Answer, Fit
from deconfound.inference.estimates import Estimates

if TYPE_CHECKING:
    from deconfound.nuisance.stack import Stack

SCARCE_ODDS = 20  # a treated unit with fewer comparisons like it than one to this many is extrapolated to
SCARCE_SHARE = 0.1  # of the treated, from which that is warned of


@dataclass(frozen=True, kw_only=True)
class PanelFit(Fit):
    adjustment: Adjustment | NoAdjustment  # for subgroups


def fit_panel(study: PanelStudy, stack: "Stack", n_jobs: int | None) -> PanelFit:
    adjusted = bool(study.outline.encoding.features)
    learned = learn(study, stack, n_jobs)
    level = study.outline.spec.level
    treated = [cell for cell in study.cells if cell.treated]
    others = {"crude": overall_effect(study, study.layout, treated, NoAdjustment())} if adjusted else {}
    others[TWO_WAY] = two_way_fixed_effects(study)

    position = study.periods.position
    by_since = _grouped(study.cells, lambda cell: position[cell.period] - position[cell.cohort])
    by_cohort = _grouped(treated, lambda cell: cell.cohort)
    by_lead = _grouped((cell for cell in study.cells if cell.lead > 0), lambda cell: cell.lead)
    placebos = list(map(plainly, trends.placebo_terms(study.cells)))
    lengths = Counter(cell.cohort for cell in treated)
    over_cohorts = {cell: 1 / lengths[cell.cohort] for cell in treated}
    wanted = [plainly(treated), over_cohorts, *by_since.values(), *by_cohort.values(), *by_lead.values(), *placebos]
    averages, cells = _one_pass(study, learned.adjustment, wanted)

    headline = averages[plainly(treated)]
    later = [averages[each] for since, each in by_since.items() if since >= 0]
    over_times = Estimates.stack(later).contrast(np.full(len(later), 1 / len(later)))
    effects = {EFFECT: headline, OVER_COHORTS: averages[over_cohorts], OVER_TIMES: over_times}
    verdict = trends.earlier_trends(study, averages, placebos, by_since)
    compared = others | {"adjusted": headline}
    record = Record(
        headline=headline.without_rows(),
        counts=description.counts(study),
        effects=Table(pd.DataFrame(tables.effect(name, each, level) for name, each in effects.items())),
        table2=Table(
            pd.DataFrame({"analysis": name} | tables.effect(EFFECT, each, level) for name, each in compared.items())
        ),
        event_study=tables.event_study(study, {since: averages[each] for since, each in by_since.items()}, verdict),
        cohorts=tables.cohorts(study, {cohort: averages[each] for cohort, each in by_cohort.items()}),
        cells=cells,
        adoption=Table(description.adoption(study)),
        trends=Table(description.raw_trends(study)),
        table1=Table(description.baseline(study)),
    )
    if study.periods.words:
        record["period_words"] = study.periods.names
    if sensitivity := trends.sensitivity(study, headline, {lead: averages[each] for lead, each in by_lead.items()}):
        record["sensitivity"] = sensitivity
    findings = [each for each in verdict if each.code == "did_trends_differ"]
    findings += _overlap(study, learned.adjustment) + learned.findings
    answer = Answer([], None, learned.steps, findings, learners=learned.learners, record=dict(record))
    return PanelFit(answer, headline=headline, adjustment=learned.adjustment)


def overall_effect(
    study: PanelStudy, layout: Layout, treated: list[Cell], adjustment: Adjustment | NoAdjustment
) -> Estimates:
    """The headline alone, from these cells of a layout that may have only some of the units."""
    average = Average(Units.of(study))
    for effect in _cell_effects(study, layout, treated, adjustment):
        average.add(effect)
    return average.estimates()


def _cell_effects(
    study: PanelStudy, layout: Layout, cells: list[Cell], adjustment: Adjustment | NoAdjustment
) -> Iterator[CellEffect]:
    for done, cell in enumerate(cells):
        tasks.report("Comparing cohorts", done / len(cells))
        yield cell_effect(cell, layout.groups(cell), study.rows, layout.cluster, adjustment)


def _grouped(cells: Iterable[Cell], key: Callable[[Cell], Hashable]) -> dict:
    """The multipliers of each key's cells, in the keys' order."""
    groups: dict = {}
    for cell in cells:
        groups.setdefault(key(cell), []).append(cell)
    return {each: plainly(groups[each]) for each in sorted(groups)}


def _one_pass(
    study: PanelStudy, adjustment: Adjustment | NoAdjustment, wanted: list[Multipliers]
) -> tuple[Averages, Table]:
    """The averages, and the table of cells. Their band is Šidák's, which needs no covariance between so many."""
    units = Units.of(study)
    level = study.outline.spec.level
    averages = Averages(wanted, units)
    lines = []
    for effect in _cell_effects(study, study.layout, list(study.cells), adjustment):
        averages.add(effect)
        alone = Average(units)
        alone.add(effect)
        lines += tables.lines_of([alone.estimates()], level, band_level=level ** (1 / len(study.cells)))
    return averages, tables.cells(study, lines)


def _overlap(study: PanelStudy, adjustment: Adjustment | NoAdjustment) -> list[Finding]:
    """The share of the treated's periods for which the comparison holds hardly any units like them."""
    scarce = total = 0.0
    for cell in (cell for cell in study.cells if cell.treated):
        focal, compared, *_ = study.layout.groups(cell)
        limit = SCARCE_ODDS * max(len(focal.units) / len(compared.units), 1)
        scarce += focal.weights(study.rows.weight) @ (adjustment.odds(focal, compared, focal.units) > limit)
        total += study.cells[cell].weight
    return [finding("did_poor_overlap", share=float(scarce / total))] if scarce > SCARCE_SHARE * total else []
