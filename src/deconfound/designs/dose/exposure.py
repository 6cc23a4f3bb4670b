"""Rows compared along their doses."""

from typing import ClassVar

import numpy as np

from deconfound.analysis import Analysis, Table
from deconfound.designs.dose.record import curve_of
from deconfound.diagnostics.comparison import coefficients
from deconfound.diagnostics.exposure import Exposure
from deconfound.diagnostics.grouping import quarters
from deconfound.diagnostics.measures import AFTER, BEFORE, SAMPLING, Sums
from deconfound.findings import Finding, finding
from deconfound.fit import ByRow
from deconfound.inference.effects import Means
from deconfound.inference.estimates import Estimates
from deconfound.inference.sampling import Sampling
from deconfound.report.names import treatment_of
from deconfound.study.rows import Rows


class ByDose(Exposure):
    kind = "continuous"
    loss = "squared error of its normal score"
    imbalance = "Correlation"
    largest_imbalance = "largest_correlation"
    amount: ClassVar[str] = "dose"

    def arm_numbers(self, t: np.ndarray) -> np.ndarray:
        return np.zeros(len(t), int)

    def strata(self, t: np.ndarray) -> tuple[np.ndarray, list[str]]:
        return quarters(t)

    def crude(self, rows: Rows) -> Means:
        """The slope of a straight line."""
        weight = rows.weight * rows.observed
        dose = rows.t - np.average(rows.t, weights=weight)
        y = np.nan_to_num(rows.y)
        y = y - np.average(y, weights=weight)
        lever = weight * dose / (weight @ dose**2)
        slope = lever @ y
        return Means.of_slope(Estimates.of(slope, lever * (y - slope * dose), Sampling.of(rows)))

    def regression(self, analysis: Analysis, x: np.ndarray, rows: Rows) -> Table:
        slope = coefficients(np.c_[rows.t / rows.t.std(), x], rows, 1).contrast(1 / rows.t.std())
        table = Means.of_slope(slope).measures([], self.outline.spec.level)
        return Table(table, [finding("regression", logistic=False, standardised=False)])

    def riesz_mean_square(self, analysis: Analysis, rows: Rows, predictions: np.ndarray) -> float:
        from deconfound.designs.dose.local import riesz_mean_square
        from deconfound.designs.dose.propensity import Propensity

        return riesz_mean_square(Propensity.calibrated(rows, curve_of(analysis).basis, predictions[:, 0]))

    def balance_weights(self, by_row: ByRow, weight: np.ndarray) -> np.ndarray:
        """They hold the dose and its residual, standardised."""
        doses = np.c_[by_row.scores.rows.t, by_row.scores.treatment_residual]
        doses -= np.average(doses, 0, weight)
        return (weight / weight.sum())[:, None] * doses / np.sqrt(np.average(doses**2, 0, weight))

    def signs(self, stratum: np.ndarray, arm: int) -> np.ndarray:
        return np.ones(len(stratum))

    def imbalances(self, sums: Sums, variances: np.ndarray, share: np.ndarray, arm: int) -> np.ndarray:
        """Correlations with the dose, and with its residual."""
        everyone = sums.pooled()
        [totals] = everyone.totals
        [squares] = everyone.squares
        return totals[[BEFORE, AFTER]] / np.sqrt((squares - totals[SAMPLING] ** 2).clip(0) + 1e-12)

    def imbalance_label(self) -> str:
        return f"Correlation with {treatment_of(self.outline)}"

    def imbalance_note(self) -> str:
        return f"Correlations are with the {self.amount}, and with the part of it that the covariates do not predict."

    def balance_checked(self, largest: float) -> Finding:
        return finding("balance_checked", arms=False, largest=largest)

    def strata_heads(self, names: list[str]) -> tuple[str, list[str]]:
        dose = treatment_of(self.outline)
        return f"quartile of {dose}" if len(names) > 1 else dose, names

    def contrast_name(self, arm: int) -> str:
        return ""

    def per_unit(self) -> str:
        return f" per unit of {treatment_of(self.outline)}"
