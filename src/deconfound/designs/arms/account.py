"""What is said and shown of a treatment with arms."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from deconfound.designs.account import Drawing
from deconfound.designs.arms import presentation
from deconfound.designs.cross_section_account import CrossSectionAccount
from deconfound.diagnostics.comparison import tally
from deconfound.findings import Finding, finding
from deconfound.inference.peers import SCARCE
from deconfound.report import flow, parts
from deconfound.report.blocks import Block
from deconfound.report.headline import effect_sentence
from deconfound.report.names import arm_of, treatment_of
from deconfound.report.phrases import series
from deconfound.report.study import treatment_named

if TYPE_CHECKING:
    from deconfound.designs.arms.design import Arms

POPULATIONS = {
    "ate": "on average over all rows (ATE)",
    "att": "on average among the treated (ATT)",
    "atc": "on average among the untreated (ATC)",
    "overlap": "on average among rows that could have had any arm (overlap-weighted)",
}


class ArmsAccount(CrossSectionAccount):
    design: "Arms"

    def population(self) -> str:
        return POPULATIONS[self.spec.estimand]

    def headline(self) -> list[str]:
        lines = self.analysis.effects().to_dict("records")
        return [" ".join(self.sentences(arm, line)) for arm, line in zip(self.design.contrasts(), lines, strict=False)]

    def sentences(self, arm: int, line: dict[Any, Any]) -> list[str]:
        """On one arm's contrast with the control, which is this `line` of `effects`."""
        analysis = self.analysis
        sentences = [effect_sentence(analysis, presentation.cause(self.outline, arm), line)]
        if self.design.randomised:
            sentences += presentation.relative_change(analysis, arm)
        if line["ci_low"] <= 0 <= line["ci_high"]:
            sentences.append("That interval includes zero, so the data are compatible with no average effect.")
        sentences += presentation.unadjusted(analysis, arm, line)
        if not self.design.randomised:
            sentences += presentation.risk_ratio(analysis, arm, line)
        return sentences

    def what_happened(self) -> list[str]:
        treatment, census = self.outline.treatment, self.analysis.census
        counted = "with an outcome" if census.analysed > self.analysis.n_used else "rows"
        sizes = ", ".join(f"{treatment.levels[arm]} ({census.observed[arm]:,} {counted})" for arm in treatment.order)
        return [f"The treatment {treatment_named(self.outline)} is discrete: {sizes}. The first is the control."]

    def target(self, outcomes: str) -> str:
        treatment = self.outline.treatment
        arms = series([treatment.levels[arm] for arm in self.design.contrasts()])
        compared = f"{treatment_of(self.outline)} ({arms} against {treatment.levels[treatment.chosen]})"
        return f"the effect of {compared} on {outcomes}, {self.population()}"

    @property
    def has_e_value(self) -> bool:
        return bool(self.outline.outcome.levels)

    def scales_and_overlap(self, shown: set[str]) -> list[Finding]:
        steps = []
        if self.outline.outcome.levels and self.analysis.has_interval:
            steps.append(finding("risk_scales"))
        if "overlap" in shown:
            table = self.design.overlap()
            share = table.findings[0].facts["share"]
            sizes = table.frame["effective_rows"].tolist()
            steps.append(finding("overlap_checked", scarce=SCARCE, share=share, sizes=sizes))
        return steps

    def flow(self, *, events: bool = True) -> pd.DataFrame:
        """With a box for each arm."""
        stages = {flow.ARM: tally(self.analysis).frame["rows"].to_numpy()} | self.stages(events=events)
        arms = {arm: arm_of(self.outline, arm) for arm in self.outline.treatment.order}
        lines = [(stage, name, counts[arm]) for arm, name in arms.items() for stage, counts in stages.items()]
        return flow.table(self.analysis, lines)

    def table2_notes(self) -> list[str]:
        """What the footnote of Table 2 says of its rows and its crude figures."""
        return presentation.event_notes(self.outline)

    def results(self) -> list[Block]:
        return parts.cautioned(self.analysis, [presentation.table2(self.analysis, self.table2_notes())])

    def overlap_blocks(self) -> list[Block]:
        figure = parts.picture(self.analysis, "overlap", "Propensity scores, by arm")
        return [figure, presentation.overlap_table(self.analysis)]

    def figures(self) -> dict[str, Drawing]:
        from deconfound.designs.arms.figures import propensity_scores

        return super().figures() | {"overlap": propensity_scores}
