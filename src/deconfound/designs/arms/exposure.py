"""Rows compared by their arms."""

from dataclasses import replace

import numpy as np

from deconfound.analysis import Analysis, Table
from deconfound.diagnostics.comparison import coefficients, standardised, tally
from deconfound.diagnostics.exposure import Exposure
from deconfound.diagnostics.measures import AFTER, BEFORE, COUNT, Sums
from deconfound.findings import Finding, finding
from deconfound.fit import BALANCING, ByRow
from deconfound.inference.effects import Means
from deconfound.inference.estimates import Estimates, effective_size
from deconfound.inference.sampling import Sampling
from deconfound.report.names import arm_of, treatment_of
from deconfound.study.rows import Rows


class ByArm(Exposure):
    kind = "discrete"
    loss = "log loss"
    imbalance = "SMD"
    largest_imbalance = "largest_difference"

    def arm_numbers(self, t: np.ndarray) -> np.ndarray:
        return t.astype(int)

    def strata(self, t: np.ndarray) -> tuple[np.ndarray, list[str]]:
        return t.astype(int), self.outline.treatment.levels

    def order(self, strata: int) -> list[int]:
        return self.outline.treatment.order

    def crude(self, rows: Rows) -> Means:
        y = np.nan_to_num(rows.y)
        shares = (rows.weight * rows.observed)[:, None] * self.outline.treatment.indicators(rows.t)
        shares /= shares.sum(0)
        values = y @ shares
        return Means.of(
            Estimates.of(values, shares * (y[:, None] - values), Sampling.of(rows)),
            control=self.outline.treatment.chosen,
            binary=bool(self.outline.outcome.levels),
            sizes=np.array([effective_size(each) for each in shares.T]),
        )

    def regression(self, analysis: Analysis, x: np.ndarray, rows: Rows) -> Table:
        treatment = self.outline.treatment
        level = self.outline.spec.level
        binary = bool(self.outline.outcome.levels)
        arms = len(treatment.levels)
        received = treatment.indicators(rows.t)
        if self.outline.encoding.groupings:  # their own effects leave the differences known, but not the arms' means
            differences = coefficients(np.c_[np.delete(received, treatment.chosen, 1), x], rows, arms - 1)
            from_control = differences.contrast(np.delete(np.eye(arms), treatment.chosen, 1))
            means = replace(Means.of(from_control, control=treatment.chosen, binary=binary), values=from_control.values)
            table = means.measures(treatment.levels, level)[: arms - 1]
            return Table(table, [finding("regression", logistic=False, standardised=False)])
        share = rows.weight * analysis.by_row("The plain regression").scores.population
        found = standardised(np.c_[received, x], rows, share / share.sum(), arms=arms, binary=binary)
        means = Means.of(found, control=treatment.chosen, binary=binary)
        table = means.measures(treatment.levels, level, positive=tally(analysis).frame.attrs["positive"])
        return Table(table, [finding("regression", logistic=binary, standardised=True)])

    def riesz_mean_square(self, analysis: Analysis, rows: Rows, predictions: np.ndarray) -> float:
        from deconfound.designs.arms.weights import mean_square_for

        return mean_square_for(rows, predictions, self.outline.spec.estimand, self.outline.treatment.chosen)

    def balance_weights(self, by_row: ByRow, weight: np.ndarray) -> np.ndarray:
        rows = by_row.scores.rows
        arm = rows.t.astype(int)
        weights = np.c_[weight, rows.weight * by_row.columns[BALANCING]]
        return weights / np.stack([np.bincount(arm, column) for column in weights.T], 1)[arm]

    def signs(self, stratum: np.ndarray, arm: int) -> np.ndarray:
        return (stratum == arm).astype(float) - (stratum == self.outline.treatment.chosen)

    def imbalances(self, sums: Sums, variances: np.ndarray, share: np.ndarray, arm: int) -> np.ndarray:
        """(the arm's mean - the control's) / the standard deviation before adjustment."""
        control = self.outline.treatment.chosen
        overall = sums.pooled().means[0, COUNT]
        fallback = np.where(share, (overall * (1 - overall)).clip(1e-12), 1)  # for what is constant in those arms
        scaled_by = {"att": [arm], "atc": [control]}.get(self.outline.spec.estimand, [arm, control])
        variance = variances[scaled_by].mean(0)
        spread = np.sqrt(np.where(variance > 1e-6 * fallback, variance, fallback))
        return (sums.means[arm] - sums.means[control])[[BEFORE, AFTER]] / spread

    def imbalance_label(self) -> str:
        return "Standardised difference"

    def imbalance_note(self) -> str:
        whose = {"att": "the treated arm's", "atc": "the control arm's"}.get(self.outline.spec.estimand, "the pooled")
        largest = "; the largest over the arms" if len(self.outline.treatment.levels) > 2 else ""
        return (
            "SMD: the standardised difference of means from the control, before and after weighting or matching, in "
            f"{whose} standard deviation{largest}."
        )

    def balance_checked(self, largest: float) -> Finding:
        return finding("balance_checked", arms=True, largest=largest)

    def strata_heads(self, names: list[str]) -> tuple[str, list[str]]:
        return treatment_of(self.outline), [arm_of(self.outline, arm) for arm in self.outline.treatment.order]

    def contrast_name(self, arm: int) -> str:
        treatment = self.outline.treatment
        return f"{arm_of(self.outline, arm)} vs {treatment.levels[treatment.chosen]}"

    def per_unit(self) -> str:
        return ""
