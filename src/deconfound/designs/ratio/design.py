"""A ratio of two totals, such as clicks per session or events per person-year."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, Table, remembered
from deconfound.designs.arms.design import FEWEST_EVENTS, Arms
from deconfound.designs.base import OF_ROW_EFFECTS
from deconfound.designs.ratio import units
from deconfound.designs.ratio.account import RatioAccount
from deconfound.diagnostics import benchmarks, sensitivity
from deconfound.diagnostics.comparison import tally
from deconfound.diagnostics.subgroups import Within, on_subgroups
from deconfound.errors import DeconfoundError
from deconfound.findings import Finding, finding
from deconfound.fit import Answer, Estimator, Fit
from deconfound.inference.effects import Means
from deconfound.inference.estimates import Estimates
from deconfound.inference.ratios import quotients
from deconfound.io.names import plain
from deconfound.io.parsing import Column
from deconfound.report.names import named
from deconfound.study.roles import Variable
from deconfound.study.spec import TOTAL, Spec, as_names
from deconfound.study.structure import nested
from deconfound.study.study import Study

if TYPE_CHECKING:
    from deconfound.nuisance.stack import Stack

NEARLY_ZERO = 1e-6  # of the largest subgroup's value: less is rounding error
NO_ROWS = "A ratio of totals belongs to a population, not to a row. subgroups() gives it by any column."


def _per(spec: Spec) -> str:
    return spec.own_roles["per"].columns[0]


def _noting(study: Study, note: Finding) -> Study:
    return replace(study, outline=replace(study.outline, findings=[*study.outline.findings, note]))


class Ratio(Arms):
    subject = "a ratio of totals (per=)"
    account_type = RatioAccount
    roles: ClassVar = {"per": TOTAL}
    needs_stack = True
    refusals: ClassVar = {
        **dict.fromkeys((*OF_ROW_EFFECTS, "heterogeneity"), NO_ROWS),
        "regression": "A plain regression gives no ratio of totals.",
    }

    @classmethod
    def spec_of(cls, arguments: dict[str, Any]) -> Spec:
        spec = super().spec_of(arguments)
        if spec.time is not None:
            raise DeconfoundError("per= cannot be combined with time=. A survival study gives incidence rates itself.")
        if len(spec.own_roles["per"].columns) > 1:
            raise DeconfoundError("per takes one column.")
        return spec

    @classmethod
    def for_negative_control(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """It is an ordinary outcome, since the treatment may move the denominator."""
        exclude = (*as_names(arguments.get("exclude")), *as_names(arguments["per"]))
        return super().for_negative_control(arguments) | {"per": None, "exclude": exclude}

    @classmethod
    def load(cls, data: Any, specs: list[Spec], estimator: Estimator) -> list[Study]:
        """With whole clusters as the units, where the treatment may have changed which rows they have."""
        studies = super().load(data, specs, estimator)
        first = studies[0]
        if not first.outline.treatment.levels:
            raise DeconfoundError(
                f"per= compares arms, and {first.outline.treatment.name!r} is a dose. Cut it into a few arms."
            )
        cluster = units.treated_clusters(first)
        if cluster is None:
            return studies
        if varying := units.varying_covariates(first, cluster):
            counts_rows = np.nanmin(first.rows.own["per"]) == np.nanmax(first.rows.own["per"])
            if first.rows.chance is None and not counts_rows:  # they may confound, as the patients of a clinic do
                return [_noting(each, finding("rows_taken_as_fixed", names=varying)) for each in studies]
            without = [replace(spec, exclude=(*spec.exclude, *varying)) for spec in specs]
            left_out = finding("varying_left_out", names=varying)
            studies = [_noting(each, left_out) for each in super().load(data, without, estimator)]
        return [replace(each, rows=units.by_cluster(each.rows, cluster)) for each in studies]

    @classmethod
    def prepare(cls, study: Study, estimator: Estimator, n_jobs: int | None) -> Study:
        study = super().prepare(study, estimator, n_jobs)
        outline = study.outline
        rows = study.rows
        per = _per(outline.spec)
        numerator = rows.y[rows.observed]
        denominator = rows.own["per"][rows.observed]
        totals = np.bincount(rows.t[rows.observed].astype(int), denominator)
        if not totals.all():
            level = outline.treatment.levels[totals.argmin()]
            raise DeconfoundError(f"{per!r} is 0 in every row with {outline.treatment.name} = {level}: it has no rate.")
        if np.allclose(numerator, numerator.sum() / denominator.sum() * denominator, rtol=1e-6, atol=0):
            raise DeconfoundError(f"{outline.outcome.name!r} is the same multiple of {per!r} in every row.")
        names = {"numerator": named(outline, outline.outcome.name), "denominator": named(outline, per)}
        labels = outline.labels | {outline.outcome.name: " per ".join(names.values())}
        own = outline.own | {role: Variable(name, [], 0, {}) for role, name in names.items()}
        return replace(study, outline=replace(outline, labels=labels, own=own))

    @classmethod
    def fit(cls, study: Study, stack: "Stack", n_jobs: int | None) -> Fit:
        from deconfound.designs.ratio.estimator import fit_ratio

        return fit_ratio(study, stack, n_jobs)

    def described_as(self, other: Answer) -> Answer:
        return replace(super().described_as(other), record=self.answer.record | {"crude": other.record["crude"]})

    @property
    def by_cluster(self) -> bool:
        return self.answer.record["by_cluster"]

    @property
    def weighted(self) -> bool:
        return super().weighted or self.by_cluster

    def _measures(self, means: Means) -> pd.DataFrame:
        ratios = means.quantity == "rate" and tally(self.analysis).frame.attrs["positive"]
        return self._from_zero(means.measures(self.outline.treatment.levels, self.spec.level, positive=ratios))

    def _from_zero(self, table: pd.DataFrame) -> pd.DataFrame:
        """With no arm's interval below 0, if its values never are."""
        bounded = table["measure"].isin(["rate", "numerator"]) & tally(self.analysis).frame.attrs["positive"]
        return table.assign(ci_low=table["ci_low"].mask(bounded, table["ci_low"].clip(0)))

    def table2(self) -> Table:
        return Table(self._from_zero(super().table2().frame))

    def effects(self) -> Table:
        table = pd.concat(map(self._measures, self.answer.means), ignore_index=True)
        return Table(table.drop(columns=["measure", "arm"]))

    def ratios(self) -> Table:
        table = self._measures(self.answer.means[0])
        return Table(table[table["measure"] == "rate ratio"])

    def crude_means(self) -> list[Means]:
        return self.answer.record["crude"]

    def thin_data(self) -> list[Finding]:
        return [*super().thin_data(), *few_events(self.analysis).findings]

    # The questions

    def subgroups(self, name: str, values: Column | None = None) -> Table:
        if values is None and plain(name) == plain(_per(self.spec)):
            raise DeconfoundError("Subgroups must be fixed before treatment, so not by the denominator.")
        return super().subgroups(name, values)

    def subgroup_contrasts(self, codes: np.ndarray, *, ratios: bool) -> Iterator[Within]:
        by_row = self.analysis.by_row("subgroups()")
        if self.by_cluster and not nested(by_row.scores.rows.own[units.UNIT], codes):
            raise DeconfoundError(
                "These subgroups split clusters, and the treatment may have changed how many rows a cluster has in "
                "each. Use a column with one value for each cluster, or estimate on each subgroup's own totals."
            )
        excess, denominator = (on_subgroups(scores, codes) for scores in by_row.record)
        if not excess or not denominator:
            return
        projection, groups, at = denominator
        means = projection.coef @ at.T
        exposed = means.min(0) > NEARLY_ZERO * means.max()
        for arm in self.contrasts() if exposed.any() else ():
            both = np.eye(len(means))[[arm, self.outline.treatment.chosen]]
            functionals = np.einsum("ia,gt->igat", both, at[exposed]).reshape(-1, *projection.coef.shape)
            rates = quotients(excess[0].estimates(functionals), projection.estimates(functionals))
            rates = replace(rates, values=self.answer.record["pooled"] + rates.values)
            yield from _compared(rates, arm, groups[exposed], ratios=ratios)

    def saved_questions(self) -> Iterator[Callable[[Analysis], object]]:
        yield from super().saved_questions()
        yield from (few_events, sensitivity.bias_bounds, benchmarks.benchmarks)


def _compared(rates: Estimates, arm: int, groups: np.ndarray, *, ratios: bool) -> Iterator[Within]:
    """From an arm's rate in each subgroup, and then the control's."""
    differences = np.hstack([np.eye(len(groups)), -np.eye(len(groups))])
    yield Within("difference", arm, groups, rates.contrast(differences))
    positive = rates.values > NEARLY_ZERO * np.abs(rates.values).max()
    defined = positive.reshape(2, -1).all(0)
    if ratios and defined.any():
        values = np.where(positive, rates.values, 1)
        logs = rates.transform(np.log(values), np.diag(1 / values))
        yield Within("ratio", arm, groups[defined], logs.contrast(differences[defined]))


@remembered
def few_events(analysis: Analysis) -> Table:
    """A warning for each arm whose numerator rests on very few rows."""
    rows = analysis.by_row("Counting events").described
    levels = analysis.outline.treatment.levels
    counts = np.bincount(rows.t.astype(int), rows.observed & (rows.y != 0)).astype(int).tolist()
    few = [arm for arm, count in enumerate(counts) if count < FEWEST_EVENTS]
    return Table(findings=[finding("few_events", arm=levels[arm], events=counts[arm]) for arm in few])
