"""What the designs of `estimate` share: a row for each unit, and `Scores` from which the diagnostics come."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, Table
from deconfound.designs.base import Design
from deconfound.diagnostics import balance, benchmarks, heterogeneity, latent, sensitivity, subgroups
from deconfound.diagnostics.cautions import missing_outcomes
from deconfound.diagnostics.comparison import regression, tally
from deconfound.diagnostics.description import description
from deconfound.diagnostics.effect_errors import effect_errors
from deconfound.diagnostics.missingness import missingness
from deconfound.diagnostics.summaries import subgroups_of_few_levels
from deconfound.family import Family
from deconfound.findings import Finding
from deconfound.fit import Answer, Estimator, Fit
from deconfound.inference.effects import Means
from deconfound.io.parsing import Column
from deconfound.report import baseline, results
from deconfound.report.wording import is_alarm
from deconfound.study.study import Study

if TYPE_CHECKING:
    from deconfound.nuisance.fitting import Nuisance


class CrossSection(Design):
    questions: ClassVar[Collection[str]] = (
        *("table1", "table2", "regression", "subgroups", "scores"),
        *("balance", "overlap", "sensitivity", "heterogeneity", "refute", "latent"),
    )

    @classmethod
    def plug_in(cls, study: Study, nuisance: "Nuisance", answer: Answer, n_jobs: int | None) -> Fit:
        """`answer` with the outcome model's own estimates, for a design that does not need a stack."""
        raise NotImplementedError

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
        """Its first finding is the verdict."""
        raise NotImplementedError

    def regression(self) -> Table:
        return regression(self.analysis)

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
        if "predict" in self.questions:
            yield from (sensitivity.bias_bounds, benchmarks.benchmarks, heterogeneity.heterogeneity, effect_errors)
