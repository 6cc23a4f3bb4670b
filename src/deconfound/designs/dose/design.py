"""A treatment that is an amount."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, Table
from deconfound.designs.base import Drawing
from deconfound.designs.cross_section import CrossSection
from deconfound.designs.dose import changes, overlap, presentation
from deconfound.designs.dose.record import curve_of
from deconfound.fit import Fit
from deconfound.inference.curves import OWN_SLOPE
from deconfound.report import parts
from deconfound.report.blocks import Block, Sheet
from deconfound.report.checks import HEADINGS
from deconfound.report.headline import crude_figure, effect_sentence
from deconfound.report.names import form_of, outcome_of, quantity_of, treatment_of
from deconfound.report.numbers import number
from deconfound.report.phrases import dose_range
from deconfound.report.study import treatment_named
from deconfound.study.rows import Rows
from deconfound.study.study import Study

if TYPE_CHECKING:
    from deconfound.nuisance.stack import Stack


class Dose(CrossSection):
    subject = "a dose"
    needs_stack = False
    has_row_effects = True
    main_figure = "curve"

    @classmethod
    def fit(cls, study: Study, stack: "Stack", n_jobs: int | None) -> Fit:
        from deconfound.designs import grouped
        from deconfound.designs.dose.estimator import fit_dose
        from deconfound.nuisance.fitting import fit_nuisance
        from deconfound.nuisance.stack import plan

        grouped.check(study)
        learners, folds, repeats = plan(stack, study, n_jobs)
        return fit_dose(study, fit_nuisance(study, learners, folds=folds, repeats=repeats, n_jobs=n_jobs), n_jobs)

    def contrasts(self) -> dict[int, str]:
        return {1: self.answer.means[0].table([], self.spec.level)["contrast"][0]}

    @property
    def _at_own_dose(self) -> bool:
        """Is that the headline? If not, it is the curve's slope."""
        return self.answer.means[0].quantity == OWN_SLOPE

    # The questions

    def curve(self, doses: np.ndarray | None = None) -> Table:
        curve = curve_of(self.analysis)
        return Table(curve.table(curve.support.grid() if doses is None else doses, self.spec.level))

    def table2(self) -> Table:
        """A straight line has one slope, which stands beside the headline."""
        table = super().table2()
        frame = table.frame.copy()
        frame.loc[frame["analysis"] != "adjusted", ["measure", "contrast"]] = self.contrasts()[1]
        return replace(table, frame=frame)

    def shift(self, add: float, multiply: float) -> Table:
        return changes.shift(self.analysis, changes.finite("add", add), changes.finite("multiply", multiply))

    def contrast(self, a: Any, b: Any) -> Table:
        return changes.contrast(self.analysis, changes.finite("A dose", a), changes.finite("A dose", b))

    def overlap(self) -> Table:
        return overlap.overlap(self.analysis)

    def riesz_mean_square(self, rows: Rows, predictions: np.ndarray) -> float:
        from deconfound.designs.dose.local import riesz_mean_square
        from deconfound.designs.dose.propensity import Propensity

        return riesz_mean_square(Propensity.calibrated(rows, curve_of(self.analysis).basis, predictions[:, 0]))

    def saved_questions(self) -> Iterable[Callable[[Analysis], object]]:
        return (overlap.overlap, overlap.histogram, *super().saved_questions())

    # The words

    def population(self) -> str:
        if not self._at_own_dose:
            return "on average over the doses received"
        who = "" if curve_of(self.analysis).basis.atom is None else " among rows with a positive dose"
        return f"on average{who}, starting from each row's own dose"

    def effect_label(self) -> str:
        unit = ", percentage points" if form_of(self.analysis) else ""
        return f"Change in {quantity_of(self.outline)} per unit of {treatment_of(self.outline)}{unit}"

    def headline(self) -> list[str]:
        line = self.analysis.effects().to_dict("records")[0]
        sentences = [effect_sentence(self.analysis, f"One more unit of {treatment_of(self.outline)}", line)]
        if crude := crude_figure(self.analysis, 1, line):
            sentences.append(f"Without adjustment a straight line has the slope {crude}.")
        sentences += presentation.shape(self.analysis, null=line["ci_low"] <= 0 <= line["ci_high"])
        return [" ".join(sentences)]

    def what_happened(self) -> list[str]:
        doses = curve_of(self.analysis).support.grid()
        low, high = (number(each, np.ptp(doses) / 3) for each in doses[[0, -1]])
        return [f"The treatment {treatment_named(self.outline)} is continuous, mostly from {low} to {high}."]

    def target(self, outcomes: str) -> str:
        slope = "the average slope at each row's own dose" if self._at_own_dose else "its average slope"
        return f"the dose-response curve of {outcomes} in {treatment_of(self.outline)}, and {slope}"

    # The summary and the report

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        doses = overlap.supported_range(curve_of(self.analysis).support)
        supported = f"without a gap {dose_range(doses)}" if doses else "nowhere"
        excerpt = presentation.curve_excerpt(self.analysis).drop(columns=["band_low", "band_high"])
        return super().summary_tables() | {f"Mean outcome if everyone had each dose (supported {supported})": excerpt}

    def details(self) -> dict[str, Any]:
        return super().details() | {"curve": self.analysis.table("curve")}

    def main_picture(self) -> Block:
        title = f"The dose-response curve of {outcome_of(self.outline)} in {treatment_of(self.outline)}"
        note = "Where the curve bends, read it rather than the average slope."
        return parts.picture(self.analysis, "curve", title, note=note)

    def table2_notes(self) -> list[str]:
        """What the footnote of Table 2 says of its rows and its crude figures."""
        outcome = self.outline.outcome
        notes = ["Crude: with no covariates."]
        if self._at_own_dose:
            notes.append("The curve's slope is that of the mean outcome if all had one dose, over the doses received.")
        if outcome.levels:
            notes.append(f"An event is {outcome_of(self.outline)} = {outcome.levels[outcome.chosen]}.")
        return notes

    def results(self) -> list[Block]:
        sheets = [presentation.table2(self.analysis, self.table2_notes()), presentation.curve_table(self.analysis)]
        return parts.cautioned(self.analysis, sheets)

    def overlap_blocks(self) -> list[Block]:
        sheet = Sheet.of("overlap", "Overlap, by dose", self.analysis.table("overlap"), HEADINGS, on_page=False)
        return [parts.picture(self.analysis, "overlap", "Support, by dose"), sheet]

    def figures(self) -> dict[str, Drawing]:
        from deconfound.designs.dose import figures

        return super().figures() | {"curve": figures.curve, "overlap": figures.support}
