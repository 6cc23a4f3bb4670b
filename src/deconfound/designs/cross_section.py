"""What the designs of `estimate` share: a row for each unit, and `Scores` from which the diagnostics come."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, Table
from deconfound.designs.base import Design, Drawing
from deconfound.diagnostics import balance, benchmarks, heterogeneity, latent, overlap, sensitivity, subgroups
from deconfound.diagnostics.cautions import missing_outcomes
from deconfound.diagnostics.comparison import regression, tally
from deconfound.diagnostics.description import description
from deconfound.diagnostics.effect_errors import effect_errors
from deconfound.diagnostics.missingness import missingness
from deconfound.diagnostics.summaries import subgroups_of_few_levels
from deconfound.errors import DeconfoundError
from deconfound.family import Family
from deconfound.findings import Finding, finding
from deconfound.fit import Answer, Estimator
from deconfound.inference.effects import Means
from deconfound.io.parsing import Column
from deconfound.report import authors, baseline, flow, methods, parts, results, study
from deconfound.report.blocks import Block, Part
from deconfound.report.names import outcome_of, treatment_of
from deconfound.report.wording import is_alarm
from deconfound.study.study import Study

POSITIVITY = {
    "ate": "every kind of row could have had each treatment",
    "att": "every kind of treated row could have gone untreated",
    "atc": "every kind of untreated row could have been treated",
    "overlap": "some kinds of row could have had each treatment",
}


class CrossSection(Design):
    @classmethod
    def prepare(cls, study: Study, estimator: Estimator, n_jobs: int | None) -> Study:
        from deconfound.designs.group_slopes import with_slopes
        from deconfound.study.loading import without_missing_outcomes

        if study.outline.spec.missing_outcome == "drop":
            study = without_missing_outcomes(study)
        estimator.check(study)
        return with_slopes(estimator.rows_taken(study, n_jobs))

    @classmethod
    def completed(cls, analysis: Analysis, analyse: Callable[[Study], Analysis]) -> Analysis:
        from deconfound.designs.incomplete.analyses import with_blanks_analysed

        return with_blanks_analysed(analysis, analyse)

    def described_as(self, other: Answer) -> Answer:
        """This answer with the counts and crude figures of another, which set no outcome aside."""
        return replace(self.answer, crude=other.crude)

    @classmethod
    def family(cls, analyses: dict[str, Analysis], whole: Study) -> Family:
        return Family.of(analyses, whole)

    def arguments(self) -> dict[str, Any]:
        return self.spec.arguments()

    @property
    def randomised(self) -> bool:
        return self.spec.propensity is not None

    def crude_means(self) -> list[Means]:
        """For Table 2, beside `answer.means`."""
        return [] if self.answer.crude is None else [self.answer.crude]

    def cautions(self) -> list[Finding]:
        alarms = [each for each in self.overlap().findings if is_alarm(each)]
        return [*alarms, *self.thin_data(), *missing_outcomes(self.analysis), *super().cautions()]

    def thin_data(self) -> list[Finding]:
        """Warnings that there is too little for a normal approximation."""
        return []

    # The questions

    def table1(self) -> Table:
        return Table(baseline.table1(self.analysis))

    def table2(self) -> Table:
        return results.compared(self.analysis, self.crude_means())

    def subgroups(self, name: str, values: Column | None = None) -> Table:
        if values is None:
            return subgroups.by_name(self.analysis, name)
        return subgroups.by_values(self.analysis, name, values)

    def sensitivity(self, **strength: Any) -> Table:
        names = strength.pop("benchmark", ())
        table = sensitivity.sensitivity(self.analysis, **strength)  # which checks the strength before any refit
        if not names:
            return table
        from deconfound.diagnostics.refits import refitted_benchmarks

        refitted = refitted_benchmarks(self.analysis, *names).frame
        return sensitivity.sensitivity(self.analysis, **strength, strengths=refitted)

    def balance(self) -> Table:
        return balance.balance(self.analysis)

    def overlap(self) -> Table:
        return overlap.overlap(self.analysis)

    def heterogeneity(self) -> Table:
        return heterogeneity.heterogeneity(self.analysis)

    def refute(self) -> Table:
        from deconfound.diagnostics.refits import refute

        return refute(self.analysis)

    def latent(self) -> Table:
        return latent.latent(self.analysis)

    def scores(self) -> Table:
        by_row = self.analysis.by_row("scores()")
        scores = by_row.scores
        treatment = self.outline.treatment
        columns: dict[str, Any] = {"row": by_row.roster.labels(), "weight": scores.rows.weight}
        if scores.folds is not None:
            columns["fold"] = scores.folds[0]
        columns |= {name: values for name, values in by_row.columns.items() if values.ndim == 1}
        by_arm = {name: values for name, values in by_row.columns.items() if values.ndim == 2}
        for arm in treatment.order:
            columns |= {f"{name}_{treatment.levels[arm]}": values[:, arm] for name, values in by_arm.items()}
        if self.analysis.has_interval:
            estimates = self.estimates()
            centred = by_row.influence - np.average(by_row.influence, 0, scores.rows.weight)
            for (arm, estimate), influence in zip(estimates.items(), centred.T, strict=True):
                name = "score" if len(estimates) == 1 else f"score_{treatment.levels[arm]}"
                columns[name] = estimate.value + influence
        return Table(pd.DataFrame(columns))

    def saved_questions(self) -> Iterable[Callable[[Analysis], object]]:
        yield from (balance.balance, description, tally, regression, missingness)
        yield from (latent.latent, latent.losses, latent.confounder_block, subgroups_of_few_levels)
        if self.has_row_effects:
            yield from (sensitivity.bias_bounds, benchmarks.benchmarks, heterogeneity.heterogeneity, effect_errors)

    # The words

    def kind_of_study(self) -> str:
        return "experiment" if self.randomised else "observational study"

    def proviso(self) -> str:
        if self.randomised:
            condition = "if treatment was assigned at random, with the stated chances"
            return f"This is an experiment: the effect is causal {condition}."
        condition = "only if the covariates include every common cause of the treatment and the outcome"
        return f"This is a causal effect {condition}."

    def concerns(self) -> list[Table]:
        tables = [self.analysis.tables.get("refute", Table())]
        for question in () if self.randomised else (self.balance, lambda: missingness(self.analysis), self.sensitivity):
            with suppress(DeconfoundError):  # the check's own section says why
                tables.append(question())
        return tables

    def identification(self) -> list[str]:
        """The assumptions that make the estimate causal."""
        treatment = treatment_of(self.outline)
        if self.randomised:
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
        if encoding.blank and not self.randomised:
            lines.append(
                "A blank confounder is either missing at random, given the treatment and the other covariates, or was "
                "never measured and so swayed no one's treatment. The methods say which was assumed."
            )
        return lines

    def who(self) -> list[str]:
        return [*study.rows_analysed(self.analysis), *self.what_happened(), *study.sampling(self.analysis)]

    def what_happened(self) -> list[str]:
        """Sentences on the treatments that the rows had."""
        raise NotImplementedError

    def target(self, outcomes: str) -> str:
        """What "we estimated"."""
        raise NotImplementedError

    def aim(self, outcomes: str) -> str:
        data = "a randomised experiment" if self.randomised else "observational data"
        assuming = "" if self.randomised else ", assuming no unmeasured confounding, positivity and consistency"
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
        arms = bool(self.outline.treatment.levels)
        if "balance" in shown:
            steps.append(finding("balance_checked", arms=arms, largest=self.balance().frame["after"].abs().max()))
        by_table = {
            "subgroups": finding("subgroups_projected", names=list(self.spec.subgroups)),
            "sensitivity": finding("sensitivity_bounded", e_value=arms and bool(self.outline.outcome.levels)),
            "heterogeneity": finding("heterogeneity_tested"),
            "effect_by": finding("modifier_smoothed"),
            "best_linear": finding("modifiers_regressed"),
            "policy": finding("policy_valued"),
            "refute": finding("refitted"),
        }
        return [*steps, *(step for name, step in by_table.items() if name in shown), *super().further_steps(shown)]

    def scales_and_overlap(self, shown: set[str]) -> list[Finding]:
        """The steps that depend on the kind of treatment."""
        return []

    def for_authors(self) -> list[str]:
        own = authors.FOR_EXPERIMENTS if self.randomised else authors.FOR_OBSERVATIONAL_STUDIES
        return [*super().for_authors(), *own, *authors.heaped_values(self.analysis)]

    # The report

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
        return flow.by_arm(self.analysis, tally(self.analysis).frame["rows"].to_numpy(), self.stages(events=events))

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

    def results(self) -> list[Block]:
        """The section of results, which Table 2 opens."""
        raise NotImplementedError

    def overlap_blocks(self) -> list[Block]:
        """The figure and the table of overlap."""
        raise NotImplementedError

    def sections(self) -> dict[str, list[Part]]:
        checks = [parts.balance, parts.blanks]
        if not self.randomised:  # an experiment has no confounding, and its overlap is by design
            checks = [_overlap, *checks, parts.sensitivity]
        return {
            "Who was analysed": [parts.flow, parts.table1],
            "Results": [_results, parts.subgroups],
            "Decisions": [parts.decisions],
            "Checks": [*checks, parts.negative_controls, parts.refutation],
            "Appendix": [parts.estimates, parts.heterogeneity, parts.network],
        }


def _design(analysis: Analysis) -> CrossSection:
    assert isinstance(analysis.design, CrossSection)
    return analysis.design


def _results(analysis: Analysis) -> list[Block]:
    return _design(analysis).results()


def _overlap(analysis: Analysis) -> list[Block]:
    opening = parts.check(analysis, "Overlap: are there comparable rows?", analysis.ask("overlap"))
    return [*opening, *_design(analysis).overlap_blocks()]
