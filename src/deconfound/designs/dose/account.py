"""What is said and shown of a dose."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from deconfound.designs.account import Drawing
from deconfound.designs.cross_section_account import CrossSectionAccount
from deconfound.designs.dose import overlap, presentation
from deconfound.designs.dose.record import curve_of
from deconfound.report import parts
from deconfound.report.blocks import Block, Sheet
from deconfound.report.checks import HEADINGS
from deconfound.report.headline import crude_figure, effect_sentence
from deconfound.report.names import form_of, outcome_of, quantity_of, treatment_of
from deconfound.report.numbers import number
from deconfound.report.phrases import dose_range
from deconfound.report.study import treatment_named

if TYPE_CHECKING:
    from deconfound.designs.dose.design import Dose


class DoseAccount(CrossSectionAccount):
    design: "Dose"
    main_figure = "curve"

    def population(self) -> str:
        if not self.design.at_own_dose:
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
        slope = "the average slope at each row's own dose" if self.design.at_own_dose else "its average slope"
        return f"the dose-response curve of {outcomes} in {treatment_of(self.outline)}, and {slope}"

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
        if self.design.at_own_dose:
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
