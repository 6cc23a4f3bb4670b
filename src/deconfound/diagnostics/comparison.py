"""What stands beside the estimate in a paper: the arms' counts, and the answer of an ordinary regression."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from deconfound.analysis import Analysis, NotApplicable, Table, remembered
from deconfound.fit import BALANCING
from deconfound.inference.estimates import Estimates
from deconfound.inference.groups import FixedEffects
from deconfound.inference.sampling import Sampling
from deconfound.study.matrix import SAMPLE_CELLS
from deconfound.study.rows import EVENT, Rows

MOST_TERMS = 500  # beyond this and the next, nobody would fit one
ROWS_PER_TERM = 3


def had_event(analysis: Analysis) -> np.ndarray:
    """For a two-valued outcome; or in a survival study, whose `y` is a pseudo-outcome, by the horizon."""
    rows = analysis.by_row("Counting events").described
    if rows.time is None:
        return rows.y == 1
    time, status = rows.follow_up()
    return (status == EVENT) & (time <= analysis.outline.spec.horizon) & rows.observed


def never_negative(analysis: Analysis) -> bool:
    return bool(analysis.outline.outcome.levels or np.nanmin(analysis.by_row("Ratios").described.y) >= 0)


@remembered
def tally(analysis: Analysis) -> Table:
    """By arm, in the order of its number, or for a dose in one line: `rows`, those `observed` and `used`, `events`."""
    by_row = analysis.by_row("Counting the rows")
    rows = by_row.described
    arm = analysis.exposure.arm_numbers(rows.t)
    used = rows.observed & (by_row.columns.get(BALANCING, 1) > 0)
    counted = {"rows": None, "observed": rows.observed, "used": used}
    if analysis.outline.outcome.levels:
        counted["events"] = had_event(analysis)
    table = pd.DataFrame({name: np.bincount(arm, which).astype(int) for name, which in counted.items()})
    table.attrs["positive"] = never_negative(analysis)
    return Table(table)


class _Regression(NamedTuple):
    coef: np.ndarray
    influence: np.ndarray  # (row, term), with the sandwich's usual correction for the number of terms (HC1)


def _newton(x: np.ndarray, y: np.ndarray, weight: np.ndarray, *, logistic: bool) -> _Regression:
    """Least squares, or logistic regression."""
    coef = np.zeros(x.shape[1])
    ridge = (1e-6 if logistic else 0) * np.eye(x.shape[1])  # a level may have no events
    for _ in range(30 if logistic else 1):
        mean = expit(x @ coef) if logistic else x @ coef
        scaled = x * np.sqrt(weight * mean * (1 - mean) if logistic else weight)[:, None]
        inverse = np.linalg.pinv(scaled.T @ scaled + ridge, 1e-11, hermitian=True)
        gradient = x.T @ (weight * (y - mean)) - ridge @ coef
        step = inverse @ gradient
        coef += step / (max(np.abs(x @ step).max() / 10, 1) if logistic else 1)
        if step @ gradient < 1e-8:
            break
    residual = weight * (y - (expit(x @ coef) if logistic else x @ coef))
    residual /= np.sqrt(1 - x.shape[1] / np.count_nonzero(weight))
    return _Regression(coef, residual[:, None] * (x @ inverse))


def standardised(x: np.ndarray, rows: Rows, share: np.ndarray, *, arms: int, binary: bool) -> Estimates:
    """The predictions under each arm, averaged over a population. `x` begins with the arms' indicators."""
    coef, influence = _newton(x, np.nan_to_num(rows.y), rows.weight * rows.observed, logistic=binary)
    predicted = (x[:, arms:] @ coef[arms:])[:, None] + coef[:arms]
    predicted = expit(predicted) if binary else predicted
    slopes = share[:, None] * (predicted * (1 - predicted) if binary else np.ones(arms))
    gradient = np.r_[np.diag(slopes.sum(0)), x[:, arms:].T @ slopes]
    values = share @ predicted
    return Estimates.of(values, influence @ gradient + share[:, None] * (predicted - values), Sampling.of(rows))


def coefficients(x: np.ndarray, rows: Rows, count: int) -> Estimates:
    """The first `count` coefficients of a linear regression within any groups."""
    weight = rows.weight * rows.observed
    groups = FixedEffects.with_constant(rows.groups, weight)
    coef, influence = _newton(groups.within(x), groups.within(np.nan_to_num(rows.y)), weight, logistic=False)
    sampling = Sampling.of(rows)
    return Estimates.of(coef[:count], groups.unshrunk(influence[:, :count], sampling), sampling)


@remembered
def regression(analysis: Analysis) -> Table:
    """Main effects only, on the rows with an outcome, with sandwich errors. Laid out as `Means.measures` is."""
    analysis.design.require("regression")
    origin = analysis.origin("The plain regression")
    outline = analysis.outline
    rows = origin.described.rows
    grouped = {covariate.name for covariate in outline.encoding.groupings}
    terms = [j for j, each in enumerate(outline.encoding.features) if each.measured and each.column not in grouped]
    if not outline.encoding.features:
        raise NotApplicable("A plain regression needs covariates.")
    if len(terms) > min(MOST_TERMS, analysis.n_used / ROWS_PER_TERM, SAMPLE_CELLS / len(rows.t)):
        raise NotApplicable("This table has too many columns for a plain regression.")

    x = origin.described.matrix.take(np.arange(len(rows.t)), np.array(terms, int))
    return analysis.exposure.regression(analysis, x, rows)
