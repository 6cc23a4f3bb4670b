"""How far each row's estimated effect may be from the average effect among rows like it.

The learners give no standard errors, so a row's variance is built from parts: how much the folds' models disagree about
such rows, variation too faint for any learner to have found, any that the held-out scores show them to have missed,
and for a risk the uncertainty of its correction.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from deconfound.analysis import Analysis, Origin, Table, remembered
from deconfound.diagnostics.effect_correction import Correction, checked_rows, corrections_of, own_shifts, score_errors
from deconfound.diagnostics.peers import peers_of
from deconfound.diagnostics.row_models import RowModel, row_model
from deconfound.inference.estimates import Estimate, Estimates
from deconfound.inference.groups import FixedEffects
from deconfound.inference.sampling import Sampling
from deconfound.learners.surface import Surface
from deconfound.records import saved_as_formula
from deconfound.study.mapping import for_all_rows
from deconfound.study.rows import Rows

SPREAD_ROWS = 4000  # on which the folds' models are compared
# The jackknife multiplies the K folds' variance by K - 1. That is right for a linear learner, and too much for an
# unstable one, whose noise the folds average away. This power of it gave 94% coverage on ACIC 2017's replication 1.
JACKKNIFE = 0.75
LEAST_SPREAD = 0.4  # of the mean: a smooth fit to a few folds' spread can dip to nothing
CONFIRMED = 3.0  # standard errors, for a miss that one half of the rows shows and the other bears out
# A posterior that is fitted one effect at a time understates its variance, and more so if the truth is no sum of steps.
# With 1.5 in its place, a subgroup's added risk was held in under 80% of its rows in two simulated studies of 21.
UNDERSTATED = 2.5


@saved_as_formula("__call__")
@dataclass(frozen=True)
class ErrorModel:
    """Of one contrast."""

    spread: Surface  # the standard deviation that the folds show
    least: float
    stretch: float  # which gives the smooth spread the mean square of the raw one
    missed: list[Surface]
    rest: float  # the variance that is alike for all rows; of a risk, more where the outcome varies more than most
    correction: Correction | None = None

    def __call__(self, x: np.ndarray) -> np.ndarray:
        variance = (self.stretch * self.spread(x).clip(self.least)) ** 2
        if self.missed:
            variance = variance + np.stack([each(x) for each in self.missed]).mean(0) ** 2
        if self.correction is None:
            return np.sqrt(variance + self.rest)
        _, posterior, noise = self.correction(x)
        return np.sqrt(variance + self.rest * noise.clip(1) + UNDERSTATED * posterior)


def std_errors(models: tuple[ErrorModel, ...], x: np.ndarray) -> np.ndarray:
    return np.stack([model(x) for model in models], 1)


def _total(terms: np.ndarray, rows: Rows) -> Estimate:
    """Of terms that are multiples of the residuals, from which the groups' effects were taken."""
    sampling = Sampling.of(rows)
    return Estimates.of(terms.sum(), FixedEffects.of(rows).unshrunk(terms - terms.mean(), sampling), sampling)[0]


def _missed(x: np.ndarray, errors: np.ndarray, mass: np.ndarray, rows: Rows, usable: np.ndarray) -> list[Surface]:
    """What each half of the rows finds in the scores' errors, if the other half confirms it."""
    first = (np.arange(len(x)) if rows.cluster is None else rows.cluster) % 2 == 0
    if min(mass[first].sum(), mass[~first].sum()) <= 0:
        return []
    found = [Surface.fit(x[half], errors[half], mass[half], usable) for half in (first, ~first)]
    foretold = np.where(first, found[1](x) - found[1].centre, found[0](x) - found[0].centre)
    borne_out = _total(mass * foretold * (errors - np.average(errors, weights=mass)), rows)
    # Each half shapes the other's test, which doubles the variance.
    return found if borne_out.value > CONFIRMED * np.sqrt(2) * borne_out.std_error else []


def _too_faint(errors: np.ndarray, mass: np.ndarray, rows: Rows, columns: int) -> float:
    """The variance of what no learner could have found.

    The mean effect, or one column's part in it, is known to some variance at best. Among p columns, a part is found
    only if its square is some 2 + 2 log p times that, so one that is not has about half as much.
    """
    finest = _total(mass * (errors - np.average(errors, weights=mass)) / mass.sum(), rows).std_error
    return finest**2 * (2 + np.log(1 + columns))


def _smoothed(x: np.ndarray, spreads: np.ndarray, usable: np.ndarray) -> tuple[Surface, float, float]:
    """`spread`, `least` and `stretch`."""
    spread = Surface.fit(x, spreads, np.ones(len(x)), usable)
    least = LEAST_SPREAD * spreads.mean()
    return spread, float(least), float(np.linalg.norm(spreads) / (np.linalg.norm(spread(x).clip(least)) + 1e-300))


def _fit(analysis: Analysis, origin: Origin) -> tuple[ErrorModel, ...]:
    scores, matrix, fold_effects = origin.fit.rows.scores, origin.study.matrix, origin.fit.fold_effects
    assert scores.folds is not None
    assert fold_effects
    index = checked_rows(origin, analysis.outline.spec.seed)
    x = matrix.take(index)
    some = x[:SPREAD_ROWS]
    usable = np.delete(np.arange(x.shape[1]), matrix.encoding.coded)
    folds = np.unique(scores.folds[0]).tolist()
    spreads = np.std([fold_effects(fold, some) for fold in folds], 0) * (len(folds) - 1) ** (JACKKNIFE / 2)
    corrections = corrections_of(analysis).model
    errors, mass = score_errors(scores)
    errors = errors - own_shifts(analysis)
    models = []
    for k, arm in enumerate(scores.treated):
        missed = _missed(x, errors[index, k], mass[index], scores.rows.only(index), usable)
        rest = max(_too_faint(errors[:, k], mass, scores.rows, len(usable)), analysis.estimates[arm].std_error ** 2)
        if missed:
            rest += np.mean((missed[0](some) - missed[1](some)) ** 2) / 4
        correction = corrections[k] if corrections else None
        models.append(ErrorModel(*_smoothed(some, spreads[:, k], usable), missed, float(rest), correction))
    return tuple(models)


def errors_of(analysis: Analysis) -> RowModel:
    """It has an `ErrorModel` for each contrast, unless the method holds no effects out."""
    return row_model(effect_errors, analysis)


@remembered
def effect_errors(analysis: Analysis) -> Table:
    origin = analysis.origin("Intervals for rows' effects")
    if origin.fit.fold_effects is None:
        return RowModel()
    peers_of(analysis)  # which says where the intervals rest on extrapolation
    models = _fit(analysis, origin)
    own = for_all_rows("Intervals", origin.described.matrix, partial(std_errors, models), len(models), analysis.n_jobs)
    return RowModel(model=models, own=own)
