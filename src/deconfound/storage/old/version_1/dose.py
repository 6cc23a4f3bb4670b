"""A dose's test of heterogeneity and its bounds on bias, which that release did not save, and computed otherwise."""

from dataclasses import dataclass, replace

import numpy as np

from deconfound.analysis import Analysis
from deconfound.diagnostics.heterogeneity import heterogeneity
from deconfound.diagnostics.sensitivity import bias_bounds
from deconfound.inference.scores import Scores


@dataclass(frozen=True, kw_only=True)
class _Scores(Scores):
    fitted: np.ndarray

    def noise(self) -> np.ndarray:
        """About the models' predictions, before their correction."""
        return np.nan_to_num(self.rows.y - self.fitted) ** 2

    def on_overlap(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row counts by the square of its dose's residual."""
        dose = self.received[:, 1]
        response = self.riesz[:, 0]
        return (dose**2 * self.predicted[:, 1] + dose * response * self.residual)[:, None], dose**2


def answer_for_a_dose(analysis: Analysis) -> None:
    """The answers are remembered in the analysis's tables."""
    if "curve" not in analysis.answer.record:
        return
    rows = analysis.by_row("A dose's checks")
    scores = _Scores(**vars(rows.scores), fitted=rows.columns["outcome_fitted"])
    as_it_was = replace(analysis, rows=replace(rows, scores=scores))
    if analysis.has_interval:
        bias_bounds(as_it_was)
    if rows.cate is not None and scores.folds is not None:
        heterogeneity(as_it_was)
