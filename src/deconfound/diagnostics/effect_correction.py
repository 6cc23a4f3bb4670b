"""A correction of rows' effects on a risk, by the held-out scores.

The learners model a risk's log-odds. So they miss an effect that adds to the risk where that is low, and overstate it
where the risk is high. The scores' errors, e = score - predicted effect, are on the risk's own scale. Here they are
fitted by a sum of a few effects,

    e = sum over effects of f(x_j) (a + b z(x)) + noise,

where f is a step or a line in one column, and z is the outcome's standard deviation, standardised. Which f an effect
has, or whether it has none, is unknown, and is averaged over (Wang, Sarkar, Carbonetto and Stephens, "A Simple New
Approach to Variable Selection in Regression, with Application to Genetic Fine Mapping"). The posterior mean corrects a
row's effect, and the posterior variance widens its interval. Other outcomes need none of this: their learners search
these very steps, on the same scale.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import softmax

from deconfound.analysis import Analysis, Origin, Table, remembered
from deconfound.diagnostics.row_models import RowModel, row_model
from deconfound.fit import Predictor
from deconfound.formulas import at_arm, expit, indicators, logit, sum_of_lines
from deconfound.inference.estimates import Estimates
from deconfound.inference.sampling import Sampling
from deconfound.inference.scores import Scores
from deconfound.learners.features import screen
from deconfound.learners.surface import Surface
from deconfound.records import saved_as_formula
from deconfound.study.mapping import for_all_rows

CHECKED_ROWS, CHECKED_CELLS = 60_000, 10_000_000  # whose scores are looked at
SURFACE_ROWS, MOST_COLUMNS = 4000, 40
CUTS = np.linspace(0.04, 0.96, 24)  # quantiles
# The prior, and the floor, were chosen on five simulated designs. Other values moved mean coverage by 1 to 3 points.
EFFECTS, SWEEPS = 3, 3
ABSENT = 0.2  # the chance that an effect has no f
GUIDED = 0.8  # the part of the rest that follows the learners
SIZES = np.array([2.0, 4.0, 8.0])  # an effect's root mean square, in standard errors of the mean: each is as likely
FLOOR = 0.1  # of the mean variance, added to each row's: a risk that is predicted to be near 0 may not be
REACH = 0.9  # of the way to 0 or 1, by which a predicted risk may be moved: none is certain


def checked_rows(origin: Origin, seed: int) -> np.ndarray:
    """Some of those that have a held-out effect, in random order."""
    cate = origin.fit.rows.cate
    assert cate is not None
    known = np.random.default_rng(seed).permutation(np.flatnonzero(~np.isnan(cate[:, 0])))
    return known[: np.clip(CHECKED_CELLS // max(origin.study.matrix.shape[1], 1), 1000, CHECKED_ROWS)]


def score_errors(scores: Scores) -> tuple[np.ndarray, np.ndarray]:
    """(row, contrast): each score less the held-out effect; and the rows' weights in a mean of those."""
    weighted, population = scores.on_overlap()
    errors = weighted / (population[:, None] + 1e-300) - (
        scores.predicted[:, scores.treated] - scores.predicted[:, [scores.control]]
    )
    return errors * (population > 1e-12 * population.mean())[:, None], scores.rows.weight * population


@saved_as_formula("__call__")
@dataclass(frozen=True)
class Correction:
    """Of one contrast. Each column is cut into bins, and `tables` has a line for every bin of every column."""

    log_odds: Surface  # of the risk, which is also the last column
    columns: np.ndarray
    cuts: list[np.ndarray]
    typical: float  # the mean of the outcome's variance
    tables: np.ndarray  # (bin, 2 EFFECTS + 3): each effect's mean by 1 and by sd; all their squares by 1, sd and sd²

    def bins(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(row, column): the lines of each row's bins; and the outcome's standard deviation over its typical one."""
        log_odds = self.log_odds(x)
        values = [*(x[:, j] for j in self.columns), log_odds]
        places = np.stack([np.searchsorted(cuts, each) for cuts, each in zip(self.cuts, values, strict=True)], 1)
        starts = np.cumsum([0, *(len(cuts) + 1 for cuts in self.cuts[:-1])])
        return places + starts, np.sqrt(expit(log_odds) * expit(-log_odds) / self.typical)

    def of_bins(self, bins: np.ndarray, deviation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean and variance."""
        sums = sum_of_lines(self.tables, bins)
        means = sums[:, :EFFECTS] + sums[:, EFFECTS:-3] * deviation[:, None]
        squares = sums[:, -3] + sums[:, -2] * deviation + sums[:, -1] * deviation**2
        return means.sum(1), (squares - (means**2).sum(1)).clip(0)

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, the variance, and the outcome's variance over its typical one."""
        bins, deviation = self.bins(x)
        return *self.of_bins(bins, deviation), deviation**2


class _Errors(NamedTuple):
    """Of some rows."""

    bins: sparse.csr_array
    deviation: np.ndarray
    errors: np.ndarray
    weight: np.ndarray
    expected: np.ndarray  # in proportion to (weight * error)², were the held-out risks right

    def only(self, wanted: np.ndarray) -> Self:
        return type(self)(*(each[wanted] for each in self))


def _cuts(values: np.ndarray) -> np.ndarray:
    cuts = np.unique(np.quantile(values, CUTS, method="lower"))
    return cuts[cuts < values.max()]


def _shapes(values: list[np.ndarray], cuts: list[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each column, (bin, shape) its steps and any line; and their prior chances, of which a line has half."""
    for own, edges in zip(values, cuts, strict=True):
        steps = np.tri(len(edges) + 1, len(edges), -1)
        chances = np.full(len(edges), 1 / max(len(edges), 1))
        if len(edges) <= 2:
            yield steps, chances
        else:
            bins = edges.searchsorted(own)
            yield np.c_[steps, np.bincount(bins, own) / np.bincount(bins)], np.r_[chances, 1] / 2


def _centred(shapes: list[np.ndarray], totals: np.ndarray) -> sparse.csr_array:
    """(bin, f) for all the columns, each averaging 0 under the bins' total weights."""
    parts = np.split(totals, np.cumsum([len(each) for each in shapes])[:-1])
    centred = [each - np.average(each, 0, weight) for each, weight in zip(shapes, parts, strict=True)]
    return sparse.csr_array(sparse.block_diag([sparse.coo_array(each) for each in centred]))


def _prior(
    rows: _Errors, shapes: list[np.ndarray], even: np.ndarray, log_ratio: np.ndarray, log_odds: np.ndarray
) -> np.ndarray:
    """The chance of each f. Some is spread evenly over the columns, and the rest goes where the learners found that
    the odds ratio varies, other than with the risk: that is where a wrong scale would mislead them."""
    terms = np.vander(log_odds, 3)
    varying = log_ratio - terms @ np.linalg.lstsq(terms, log_ratio)[0]
    counts = rows.bins.sum(0)
    shape = _centred(shapes, counts)
    explained = (shape.T @ (rows.bins.T @ varying)) ** 2 / (shape.power(2).T @ counts + 1e-300)
    guided = even * (explained + 1e-12)
    return (1 - GUIDED) * even / even.sum() + GUIDED * guided / guided.sum()


def _posterior(rows: _Errors, shapes: list[np.ndarray], prior: np.ndarray, design_effect: float) -> np.ndarray:
    """`Correction.tables`. Each f has two terms, f and f (sd - c), with c such that they are orthogonal."""
    weight, deviation = rows.weight, rows.deviation
    errors = rows.errors - np.average(rows.errors, weights=weight)
    shape = _centred(shapes, rows.bins.T @ weight)
    squared = shape.power(2)
    powers = np.vander(deviation, 3, increasing=True)
    by_power = squared.T @ (rows.bins.T @ (weight[:, None] * powers))
    centre = by_power[:, 1] / (by_power[:, 0] + 1e-300)

    def sums_of_squares(values: np.ndarray) -> np.ndarray:
        """(term, f): the sum of `values` times the term's square."""
        plain, once, twice = (squared.T @ (rows.bins.T @ (values[:, None] * powers))).T
        return np.array([plain, twice - 2 * centre * once + centre**2 * plain]).clip(1e-100)

    noise = design_effect * (weight * errors) ** 2
    sizes = sums_of_squares(weight).clip(1e-9 * weight.sum())
    seen = sums_of_squares(noise) / sizes**2
    null = sums_of_squares(rows.expected * noise.sum() / rows.expected.sum()) / sizes**2
    # Events where few were expected are strong evidence, which their own variance would hide. With this mixture a
    # squared z is about the likelihood ratio statistic of a Poisson count.
    variance = (2 * null + seen) / 3
    prior_variance = SIZES[:, None, None] ** 2 * noise.sum() / weight.sum() / sizes
    kept = prior_variance / (prior_variance + variance)  # (size, term, f)
    log_prior = np.log(prior * (1 - ABSENT) / len(SIZES))

    def on_powers(coef: np.ndarray) -> np.ndarray:
        """From the two terms' coefficients, those of f and of f sd."""
        return np.stack([coef[..., 0, :] - centre * coef[..., 1, :], coef[..., 1, :]], -1)

    fitted = np.zeros((EFFECTS, len(errors)))
    means = np.zeros((EFFECTS, shape.shape[0], 2))
    squares = np.zeros((EFFECTS, shape.shape[0], 3))
    for k in list(range(EFFECTS)) * SWEEPS:
        left = errors - fitted.sum(0) + fitted[k]
        left = weight * (left - np.average(left, weights=weight))
        plain, once = (shape.T @ (rows.bins.T @ (left[:, None] * powers[:, :2]))).T
        coef = np.array([plain, once - centre * plain]) / sizes
        with np.errstate(divide="ignore"):  # a term that is 0 in every row has no variance, and its f gets no chance
            log_odds = log_prior + (np.log1p(-kept) + kept * coef**2 / variance).sum(1) / 2
        chances = softmax(np.r_[log_odds.ravel(), np.log(ABSENT)])[:-1].reshape(*log_odds.shape, 1)
        level, slope = np.moveaxis(on_powers(kept * coef), -1, 0)
        of_level, of_slope = np.moveaxis(kept * np.maximum(variance, seen), 1, 0)
        second = [
            level**2 + of_level + centre**2 * of_slope,
            2 * (level * slope - centre * of_slope),
            slope**2 + of_slope,
        ]
        means[k] = shape @ (chances * np.stack([level, slope], -1)).sum(0)
        squares[k] = squared @ (chances * np.stack(second, -1)).sum(0)
        fitted[k] = ((rows.bins @ means[k]) * powers[:, :2]).sum(1)
    return np.c_[means[:, :, 0].T, means[:, :, 1].T, squares.sum(0)]


def _design_effect(terms: np.ndarray, scores: Scores, index: np.ndarray) -> float:
    terms = terms - terms.mean()
    clustered = Estimates.of(0, terms, Sampling.of(scores.rows.only(index))).covariance[0, 0]
    return max(clustered / (terms @ terms + 1e-300), 1.0)


def _fit(origin: Origin, contrast: int, index: np.ndarray) -> list[Correction]:
    """From all the rows, and then without each fold."""
    scores, matrix = origin.fit.rows.arm_scores, origin.study.matrix
    assert scores.folds is not None
    x = matrix.take(index)
    errors, mass = (each[index] for each in score_errors(scores))
    pair = [scores.treated[contrast], scores.control]
    risks = scores.predicted[index][:, pair].clip(1e-4, 1 - 1e-4)
    # A score's noise is mostly that of the scarcer arm's outcome.
    shares = scores.propensity[index][:, pair[::-1]]
    shares /= shares.sum(1, keepdims=True)
    variance = (shares * risks * (1 - risks)).sum(1)
    typical = float(np.average(variance, weights=mass))
    weight = mass / (variance / typical + FLOOR)
    terms = weight * errors[:, contrast]

    measured = np.delete(np.arange(x.shape[1]), matrix.encoding.coded)
    some = slice(SURFACE_ROWS)
    log_odds = Surface.fit(x[some], logit((shares * risks).sum(1))[some], np.ones(len(x[some])), measured)
    # Columns are chosen by the predictions, and not by the errors, which each fold's correction must not have seen.
    targets = np.c_[logit(risks[:, 1]), np.diff(logit(risks))].astype(np.float32)
    targets = (targets - targets.mean(0)) / (targets.std(0) + 1e-12)
    columns = measured[screen(x[:, measured], targets, MOST_COLUMNS)]
    values = [*x.take(columns, 1).T, log_odds(x)]
    cuts = [_cuts(each) for each in values]
    shapes, chances = zip(*_shapes(values, cuts), strict=True)

    draft = Correction(log_odds, columns, cuts, typical, np.zeros((sum(map(len, shapes)), 2 * EFFECTS + 3)))
    bins, deviation = draft.bins(x)
    expected = weight**2 * variance / (mass + 1e-300)
    rows = _Errors(indicators(bins, len(draft.tables)), deviation, errors[:, contrast], weight, expected)
    fold = scores.folds[0, index]
    parts = [rows, *(rows.only(fold != k) for k in range(scores.folds[0].max() + 1))]
    if not (any(map(len, cuts)) and all(np.ptp(part.weight * part.errors) for part in parts)):
        return [draft] * len(parts)
    design_effect = _design_effect(terms, scores, index)
    prior = _prior(rows, [*shapes], np.concatenate(chances), np.diff(logit(risks))[:, 0], values[-1])
    return [replace(draft, tables=_posterior(part, [*shapes], prior, design_effect)) for part in parts]


def shifts(models: tuple[Correction, ...], x: np.ndarray) -> np.ndarray | float:
    """What to add to the rows' effects."""
    return np.stack([model(x)[0] for model in models], 1) if models else 0.0


@saved_as_formula("effects", "predict")
@dataclass(frozen=True)
class Corrected:
    """The control's risk stays as it was."""

    predictor: Predictor
    models: tuple[Correction, ...]
    control: int

    def effects(self, x: np.ndarray) -> np.ndarray:
        return self.predictor.effects(x) + shifts(self.models, x)

    def predict(self, x: np.ndarray, t: np.ndarray) -> np.ndarray:
        by_arm = np.insert(shifts(self.models, x), self.control, 0, axis=1)
        risks = self.predictor.predict(x, t)
        return risks + at_arm(by_arm, t).clip(-REACH * risks, REACH * (1 - risks))


def _both_shifts(fitted: list[list[Correction]], x: np.ndarray, fold: np.ndarray) -> np.ndarray:
    shifts = np.zeros((len(x), 2, len(fitted)))
    for contrast, (whole, *others) in enumerate(fitted):
        bins, deviation = whole.bins(x)
        shifts[:, 0, contrast] = whole.of_bins(bins, deviation)[0]
        for k, model in enumerate(others):
            own = fold == k
            shifts[own, 1, contrast] = model.of_bins(bins[own], deviation[own])[0]
    return shifts


def _fit_all(analysis: Analysis) -> list[list[Correction]]:
    """By contrast; none unless the outcome is a risk under arms, and its effects are held out."""
    origin = analysis.origin("Correcting rows' effects")
    scores = origin.fit.rows.scores
    if not (scores.binary and origin.fit.fold_effects and origin.study.matrix.shape[1]):
        return []
    index = checked_rows(origin, analysis.outline.spec.seed)
    return [_fit(origin, contrast, index) for contrast in range(len(scores.treated))]


def by_fold(analysis: Analysis) -> dict[int, tuple[Correction, ...]]:
    """The corrections that never saw each fold."""
    return dict(enumerate(zip(*(each[1:] for each in _fit_all(analysis)), strict=True)))


@remembered
def corrections(analysis: Analysis) -> Table:
    if not (fitted := _fit_all(analysis)):
        return RowModel()
    matrix = analysis.origin("Correcting rows' effects").described.matrix
    folds = analysis.by_row("Correcting rows' effects").scores.folds
    assert folds is not None
    own = for_all_rows("Correcting", matrix, partial(_both_shifts, fitted), 2 * len(fitted), analysis.n_jobs, folds[0])
    by_kind = own.reshape(len(own), 2, -1).swapaxes(0, 1)
    return RowModel(model=tuple(each[0] for each in fitted), own=by_kind)


def corrections_of(analysis: Analysis) -> RowModel:
    """It has a `Correction` for each contrast, if the outcome is a risk under arms."""
    return row_model(corrections, analysis)


def own_shifts(analysis: Analysis, *, held_out: bool = False) -> np.ndarray | float:
    """(row, contrast), for the analysed rows: by the corrections, or by ones that never saw the row's fold."""
    own = corrections_of(analysis).own
    return 0.0 if own is None else own[int(held_out)]


def corrected_predictor(analysis: Analysis) -> Predictor:
    predictor = analysis.predictor()
    models = corrections_of(analysis).model
    return Corrected(predictor, models, analysis.outline.treatment.chosen) if models else predictor


def corrected_effects(analysis: Analysis, question: str) -> np.ndarray:
    """(row, contrast), for the analysed rows."""
    return analysis.by_row(question).effects + own_shifts(analysis)
