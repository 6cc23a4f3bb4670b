"""The words and the report that the designs of `estimate` share."""

from abc import abstractmethod
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, Table
from deconfound.designs.account import Account, Drawing
from deconfound.diagnostics.comparison import regression, tally
from deconfound.diagnostics.missingness import missingness
from deconfound.errors import DeconfoundError
from deconfound.findings import Finding, finding
from deconfound.report import authors, flow, methods, parts, study
from deconfound.report.blocks import Block, Part
from deconfound.report.names import outcome_of, treatment_of

if TYPE_CHECKING:
    from deconfound.designs.cross_section import CrossSection

POSITIVITY = {
    "ate": "every kind of row could have had each treatment",
    "att": "every kind of treated row could have gone untreated",
    "atc": "every kind of untreated row could have been treated",
    "overlap": "some kinds of row could have had each treatment",
}


class CrossSectionAccount(Account):
    design: "CrossSection"

    def arguments(self) -> dict[str, Any]:
        return self.spec.arguments()

    def kind_of_study(self) -> str:
        return "experiment" if self.design.randomised else "observational study"

    def proviso(self) -> str:
        if self.design.randomised:
            condition = "if treatment was assigned at random, with the stated chances"
            return f"This is an experiment: the effect is causal {condition}."
        condition = "only if the covariates include every common cause of the treatment and the outcome"
        return f"This is a causal effect {condition}."

    def concerns(self) -> list[Table]:
        tables = [self.analysis.tables.get("refute", Table())]
        for question in (
            ()
            if self.design.randomised
            else (self.design.balance, lambda: missingness(self.analysis), self.design.sensitivity)
        ):
            with suppress(DeconfoundError):  # the check's own section says why
                tables.append(question())
        return tables

    def identification(self) -> list[str]:
        """The assumptions that make the estimate causal."""
        treatment = treatment_of(self.outline)
        if self.design.randomised:
            return [f"Randomisation: {treatment} was assigned at random, with the stated chances, and is as assigned."]
        return [
            f"No unmeasured confounding: every common cause of {treatment} and {outcome_of(self.outline)} is among the "
            "covariates. The data cannot confirm this.",
            f"Positivity, or overlap: {POSITIVITY[self.spec.estimand]}.",
        ]

    def missing_at_random(self) -> str:
        return "Whether the outcome is missing depends only on the covariates and the treatment."

    def assumptions(self) -> list[str]:
        census, encoding = self.analysis.census, self.outline.encoding
        lines = self.identification()
        if encoding.covariates:
            lines.append("The covariates were fixed before treatment: none is a consequence of it or of the outcome.")
        lines.append(f"Consistency: each value of {self.cause()} stands for one well-defined treatment.")
        units = "rows" if not census.clusters else "clusters" if self.spec.cluster else "groups"
        lines.append(f"One row's treatment does not affect another's outcome, and {units} are independent.")
        if census.analysed > self.analysis.n_used:
            lines.append(self.missing_at_random())
        lines.append("Every row is followed from the moment its treatment was assigned.")
        if encoding.blank and not self.design.randomised:
            lines.append(
                "A blank confounder is either missing at random, given the treatment and the other covariates, or was "
                "never measured and so swayed no one's treatment. The methods say which was assumed."
            )
        return lines

    def who(self) -> list[str]:
        return [*study.rows_analysed(self.analysis), *self.what_happened(), *study.sampling(self.analysis)]

    def what_happened(self) -> list[str]:
        """Sentences on the treatments that the rows had."""
        return []

    @abstractmethod
    def target(self, outcomes: str) -> str:
        """What "we estimated"."""

    def aim(self, outcomes: str) -> str:
        data = "a randomised experiment" if self.design.randomised else "observational data"
        assuming = "" if self.design.randomised else ", assuming no unmeasured confounding, positivity and consistency"
        return f"Using {data}, we estimated {self.target(outcomes)}. {methods.adjusted_for(self.outline, assuming)}"

    def steps(self) -> list[Finding]:
        steps = super().steps()
        if self.spec.corrects_missing_outcomes and "the outcome is missing" in self.outline.exclusions:
            steps.insert(len(self.answer.steps), finding("reweighted"))
        return steps

    def further_steps(self, shown: set[str]) -> list[Finding]:
        steps = []
        with suppress(DeconfoundError):
            steps += regression(self.analysis).findings
        steps += self.scales_and_overlap(shown)
        if "balance" in shown:
            steps.append(self.analysis.exposure.balance_checked(self.design.balance().frame["after"].abs().max()))
        by_table = {
            "subgroups": finding("subgroups_projected", names=list(self.spec.subgroups)),
            "sensitivity": finding("sensitivity_bounded", e_value=self.has_e_value),
            "heterogeneity": finding("heterogeneity_tested"),
            "effect_by": finding("modifier_smoothed"),
            "best_linear": finding("modifiers_regressed"),
            "policy": finding("policy_valued"),
            "refute": finding("refitted"),
        }
        return [*steps, *(step for name, step in by_table.items() if name in shown), *super().further_steps(shown)]

    @property
    def has_e_value(self) -> bool:
        return False

    def scales_and_overlap(self, shown: set[str]) -> list[Finding]:
        """The steps that depend on the kind of treatment."""
        return []

    def for_authors(self) -> list[str]:
        own = authors.FOR_EXPERIMENTS if self.design.randomised else authors.FOR_OBSERVATIONAL_STUDIES
        return [*super().for_authors(), *own, *authors.heaped_values(self.analysis)]

    def stages(self, *, events: bool) -> dict[str, np.ndarray]:
        """What became of the analysed rows: counts by the arm's number, or one count for a dose."""
        counts = tally(self.analysis).frame
        stages: dict[str, np.ndarray] = {}
        if (lost := counts["rows"] - counts["observed"]).any():
            stages |= {"Outcome missing": lost.to_numpy(), "With an outcome": counts["observed"].to_numpy()}
        if events and "events" in counts:
            stages["Events"] = counts["events"].to_numpy()
        return stages

    def flow(self, *, events: bool = True) -> pd.DataFrame:
        stages = self.stages(events=events)
        return flow.table(self.analysis, [(stage, "", counts.sum()) for stage, counts in stages.items()])

    def figures(self) -> dict[str, Drawing]:
        from deconfound.report.figures import checks, forest, networks

        return super().figures() | {
            "balance": checks.love_plot,
            "sensitivity": checks.sensitivity_plot,
            "heterogeneity": checks.calibration_plot,
            "refute": forest.refits,
            "subgroup_ratios": forest.subgroup_ratios,
            "losses": networks.losses,
            "latent": networks.blocks,
        }

    @abstractmethod
    def results(self) -> list[Block]:
        """The section of results, which Table 2 opens."""

    @abstractmethod
    def overlap_blocks(self) -> list[Block]:
        """The figure and the table of overlap."""

    def sections(self) -> dict[str, list[Part]]:
        checks = [parts.balance, parts.blanks]
        if not self.design.randomised:  # an experiment has no confounding, and its overlap is by design
            checks = [_overlap, *checks, parts.sensitivity]
        return {
            "Who was analysed": [parts.flow, parts.table1],
            "Results": [_results, parts.subgroups],
            "Decisions": [parts.decisions],
            "Checks": [*checks, parts.negative_controls, parts.refutation],
            "Appendix": [parts.estimates, parts.heterogeneity, parts.network],
        }


def _account(analysis: Analysis) -> CrossSectionAccount:
    account = analysis.account
    assert isinstance(account, CrossSectionAccount)
    return account


def _results(analysis: Analysis) -> list[Block]:
    return _account(analysis).results()


def _overlap(analysis: Analysis) -> list[Block]:
    opening = parts.check(analysis, "Overlap: are there comparable rows?", analysis.ask("overlap"))
    return [*opening, *_account(analysis).overlap_blocks()]
