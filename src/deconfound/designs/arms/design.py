"""A treatment with two or more arms."""

from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from deconfound.analysis import Analysis, Table
from deconfound.designs.account import Account
from deconfound.designs.arms import overlap
from deconfound.designs.arms.account import ArmsAccount
from deconfound.designs.arms.contrast import contrast
from deconfound.designs.arms.exposure import ByArm
from deconfound.designs.base import OF_ROW_EFFECTS
from deconfound.designs.cross_section import CrossSection
from deconfound.diagnostics.comparison import had_event, tally
from deconfound.diagnostics.exposure import Exposure
from deconfound.findings import Finding, finding
from deconfound.fit import Answer, Fit
from deconfound.study.study import Study

if TYPE_CHECKING:
    from deconfound.nuisance.fitting import Nuisance
    from deconfound.nuisance.stack import Stack

FEWEST_EFFECTIVE_ROWS = 20  # this and the next are the customary limits of normal approximations
FEWEST_EVENTS = 5


class Arms(CrossSection):
    subject = "a treatment with arms"
    needs_stack = False
    exposure_type: ClassVar[type[Exposure]] = ByArm
    account_type: ClassVar[type[Account]] = ArmsAccount
    questions: ClassVar[Collection[str]] = (*OF_ROW_EFFECTS, "contrast", "ratios", "subgroup_ratios")

    @classmethod
    def fit(cls, study: Study, stack: "Stack", n_jobs: int | None) -> Fit:
        from deconfound.designs.arms.estimator import fit_aipw
        from deconfound.designs.doubly_robust import cross_fitted

        return fit_aipw(study, cross_fitted(study, stack, n_jobs), n_jobs)

    @classmethod
    def plug_in(cls, study: Study, nuisance: "Nuisance", answer: Answer, n_jobs: int | None) -> Fit:
        from deconfound.designs.arms.estimator import plug_in_arms

        return plug_in_arms(study, nuisance, answer, n_jobs)

    def overlap(self) -> Table:
        return overlap.overlap(self.analysis)

    def subgroup_counts(self, codes: np.ndarray, arm: int) -> dict[str, np.ndarray]:
        """Rows and events, in the arm and in the control."""
        rows = self.analysis.by_row("subgroups()").described
        found = {}
        for side, own in (("arm", arm), ("control", self.outline.treatment.chosen)):
            found[f"rows_{side}"] = np.bincount(codes, rows.observed & (rows.t == own)).astype(int)
            if self.outline.outcome.levels:
                found[f"events_{side}"] = np.bincount(codes, had_event(self.analysis) & (rows.t == own)).astype(int)
        return found

    def contrast(self, a: Any, b: Any) -> Table:
        treatment = self.outline.treatment
        return contrast(self.analysis, *(treatment.levels[treatment.number_of(each)] for each in (a, b)))

    def saved_questions(self) -> Iterable[Callable[[Analysis], object]]:
        return (overlap.overlap, overlap.histogram, *super().saved_questions())

    def ratios(self) -> Table:
        """Each arm's mean over the control's, with its `arm`; none if the outcome can be negative."""
        positive = tally(self.analysis).frame.attrs["positive"]
        table = self.answer.means[0].measures(self.outline.treatment.levels, self.spec.level, positive=positive)
        return Table(table[table["measure"].isin(["risk ratio", "ratio of means"])])

    def thin_data(self) -> list[Finding]:
        treatment = self.outline.treatment
        counts = tally(self.analysis).frame.to_dict("records")
        by_arm = self.overlap().frame
        findings = []
        for arm, size in sorted(zip(treatment.order, by_arm["effective_rows"], strict=True)):
            if size < FEWEST_EFFECTIVE_ROWS:
                findings.append(finding("small_arm", arm=treatment.levels[arm], rows=size))
            if "events" in counts[arm]:
                rarer = min(counts[arm]["events"], counts[arm]["observed"] - counts[arm]["events"])
                if rarer < FEWEST_EVENTS:
                    findings.append(finding("few_events", arm=treatment.levels[arm], events=rarer))
        if bounded := int(by_arm["weights_bounded"].sum()):
            findings.append(finding("weights_bounded", rows=bounded))
        return findings
