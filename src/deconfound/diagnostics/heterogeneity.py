"""Do individual effects beat a constant one, on rows that the models never saw?"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from deconfound.diagnostics.verdict import with_verdict
from deconfound.estimators.aipw.correction import ArmScores
from deconfound.estimators.dose.correction import DoseScores
from deconfound.inference.effects import effect_row
from deconfound.inference.intervals import Estimate, clustered, summarise
from deconfound.table.rows import Rows

GROUPS = 5
# Each fold's rows help to predict every other's. When the predictions are pure noise, that
# dependence can double the variance of a test statistic.
CROSS_FIT = np.sqrt(2)


def _pseudo(scores: ArmScores | DoseScores, arm: int, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Doubly robust scores and their weights: a group's effect is the ratio of their sums."""
    if isinstance(scores, DoseScores):
        surprise = scores.surprise()
        return surprise * scores.response * scores.residual + surprise**2 * predicted, surprise**2
    each = scores.scores()
    return each[:, arm] - each[:, scores.control], scores.target


def _weighted(values: np.ndarray, score: np.ndarray, mass: np.ndarray, rows: Rows) -> Estimate:
    """The mass-weighted covariance of `values` with the effect."""
    centred = values - mass @ values / mass.sum()
    terms = centred * (score - mass * score.sum() / mass.sum()) / mass.sum()
    return summarise(terms.sum(), CROSS_FIT * clustered(terms - terms.sum() * mass / mass.sum(), rows))


def heterogeneity(
    scores: ArmScores | DoseScores, contrasts: dict[int, str], held_out: np.ndarray, folds: np.ndarray, level: float
) -> pd.DataFrame:
    some = np.flatnonzero(~np.isnan(held_out[:, 0]))
    lines: list[dict[str, Any]] = []
    rows, fold, verdicts = scores.rows.only(some), folds[0, some], []
    limit = 1.0 if isinstance(scores, ArmScores) and scores.binary else np.inf
    # Rows count as far as they have peers in each arm; elsewhere a score only repeats the prediction.
    scores = replace(scores, estimand="overlap") if isinstance(scores, ArmScores) else scores
    for arm, contrast in contrasts.items():
        predicted = held_out[:, sorted(contrasts).index(arm)]
        score, mass = (rows.weight * each[some] for each in _pseudo(scores, arm, predicted))
        predicted = predicted[some]
        # Folds' models differ in their average effect, which is no variation between rows.
        centred = predicted - (np.bincount(fold, mass * predicted) / (np.bincount(fold, mass) + 1e-300))[fold]
        spread = np.average(centred**2, weights=mass)
        varies = spread > 1e-12 * np.mean(predicted**2)
        slope = _weighted(centred / spread, score, mass, rows) if varies else Estimate(0.0, np.inf, 3.0)
        order = np.argsort(-centred, kind="stable")
        ahead = np.empty(len(order))  # the share of the population ranked at or above each row
        ahead[order] = mass[order].cumsum() / mass.sum()
        rate = _weighted(-np.log(ahead.clip(1 / len(ahead))), score, mass, rows)
        for quantity, estimate in (("calibration slope", slope), ("rank-weighted effect", rate)):
            line = effect_row(contrast, estimate, level)
            line["p_value"] = line["p_value"] / 2 if estimate.value > 0 else 1 - line["p_value"] / 2
            lines.append({"contrast": contrast, "quantity": quantity, "predicted": np.nan} | line)
        p_value = min(lines[-2]["p_value"] * len(contrasts), 1)
        group = GROUPS - 1 - np.minimum(ahead * GROUPS, GROUPS - 1).astype(int)
        for k in range(GROUPS):
            if (total := mass @ (own := group == k)) > 0:
                value = score @ own / total
                estimate = summarise(value, clustered(own * (score - value * mass) / total, rows))
                line = effect_row(contrast, replace(estimate, limit=limit), level)
                mean = (mass * own) @ predicted / total
                lines.append(
                    {"contrast": contrast, "quantity": f"fifth {k + 1}", "predicted": mean} | line | {"p_value": np.nan}
                )
        chance = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
        verdict = (
            f"The effect varies between rows ({chance}): predicted differences hold up on held-out rows, with a "
            f"calibration slope of {slope.value:.2f} (1 is ideal)."
            if p_value < 1 - level
            else f"There is no evidence that the effect varies between rows ({chance}). "
            "That does not prove it constant."
        )
        verdicts.append(f"For {contrast}: {verdict}" if len(contrasts) > 1 else verdict)
    return with_verdict(pd.DataFrame(lines), " ".join(verdicts))
