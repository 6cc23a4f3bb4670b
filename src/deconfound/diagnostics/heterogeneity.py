"""Do individual effects beat a constant one, on rows that the models never saw?"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, NotApplicable, Table, remembered
from deconfound.findings import finding
from deconfound.inference.effects import effect_row
from deconfound.inference.estimates import Estimate, Estimates
from deconfound.inference.sampling import Sampling

GROUPS = 5
# Each fold's rows help to predict every other's. When the predictions are pure noise, that
# dependence can double the variance of a test statistic.
CROSS_FIT = np.sqrt(2)


@dataclass(frozen=True)
class _Effects:
    """Rows' doubly robust effects, each times its overlap weight: `score.sum() / weight.sum()` is their mean."""

    score: np.ndarray
    weight: np.ndarray
    sampling: Sampling

    def mean(self, among: np.ndarray) -> Estimate:
        total = self.weight @ among
        value = self.score @ among / total
        return Estimates.of(value, among * (self.score - value * self.weight) / total, self.sampling)[0]

    def covariance_with(self, values: np.ndarray) -> Estimate:
        share = self.weight / self.weight.sum()
        terms = (values - share @ values) * (self.score - share * self.score.sum()) / self.weight.sum()
        return Estimates.of(terms.sum(), CROSS_FIT * (terms - terms.sum() * share), self.sampling)[0]


def _one_sided(quantity: str, estimate: Estimate, level: float) -> dict[str, Any]:
    line = effect_row("", estimate, level)
    line["p_value"] = line["p_value"] / 2 if estimate.value > 0 else 1 - line["p_value"] / 2
    return {"contrast": "", "quantity": quantity, "predicted": np.nan} | line


def _lines(effects: _Effects, predicted: np.ndarray, fold: np.ndarray, level: float, limit: float) -> list[dict]:
    """For one contrast: the calibration slope, the rank-weighted effect, and each fifth's effect."""
    weight = effects.weight
    # Folds' models differ in their average effect, which is no variation between rows.
    centred = predicted - (np.bincount(fold, weight * predicted) / (np.bincount(fold, weight) + 1e-300))[fold]
    spread = np.average(centred**2, weights=weight)
    varies = spread > 1e-12 * np.mean(predicted**2)
    slope = effects.covariance_with(centred / spread) if varies else Estimate(0.0, np.inf, 3.0)

    order = np.argsort(-centred, kind="stable")
    ahead = np.empty(len(order))  # the share of the population ranked at or above each row
    ahead[order] = weight[order].cumsum() / weight.sum()
    ranked = effects.covariance_with(-np.log(ahead.clip(1 / len(ahead))))
    lines = [_one_sided("calibration slope", slope, level), _one_sided("rank-weighted effect", ranked, level)]

    fifth = GROUPS - 1 - np.minimum(ahead * GROUPS, GROUPS - 1).astype(int)
    for k in np.unique(fifth[weight > 0]):
        line = {"quantity": f"fifth {k + 1}", "predicted": np.average(predicted, weights=weight * (fifth == k))}
        line |= effect_row("", replace(effects.mean(fifth == k), limit=limit), level)
        lines.append(line | {"p_value": np.nan})
    return lines


@remembered
def heterogeneity(analysis: Analysis) -> Table:
    """The calibration of the CATE, its rank-weighted effect, and the effect in each fifth of it.

    See Chernozhukov, Demirer, Duflo and Fernández-Val, "Generic Machine Learning Inference on Heterogeneous Treatment
    Effects in Randomized Experiments", and Yadlowsky and others, "Evaluating Treatment Prioritization Rules via
    Rank-Weighted Average Treatment Effects".
    """
    by_row = analysis.by_row("heterogeneity()")
    scores = by_row.scores
    contrasts = analysis.contrasts
    level = analysis.outline.spec.level
    if by_row.cate is None or scores.folds is None:
        raise NotApplicable("The test of heterogeneity needs held-out predictions of effects. Use method='auto'.")
    some = np.flatnonzero(~np.isnan(by_row.cate[:, 0]))
    rows = scores.rows.only(some)
    by_contrast, population = scores.on_overlap()
    lines = []
    findings = []
    for arm, contrast in contrasts.items():
        column = scores.treated.index(arm)
        effects = _Effects(rows.weight * by_contrast[some, column], rows.weight * population[some], Sampling.of(rows))
        own = _lines(effects, by_row.cate[some, column], scores.folds[0, some], level, 1 if scores.binary else np.inf)
        lines += [line | {"contrast": contrast} for line in own]
        if len(contrasts) > 1:
            findings.append(finding("for_contrast", contrast=contrast))
        p = min(own[0]["p_value"] * len(contrasts), 1)
        findings.append(finding("varies" if p < 1 - level else "no_variation", p=p, slope=own[0]["estimate"]))
    return Table(pd.DataFrame(lines), findings)
