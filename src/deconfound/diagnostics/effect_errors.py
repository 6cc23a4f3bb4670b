"""How far each row's estimated effect may be from the average effect among rows like it.

The learners give no standard errors, so a second, Bayesian regression judges them. It regresses the held-out doubly
robust scores on the covariates, their bends, and the terms that best mimic the estimated effects. A row's standard
error is the root of its estimate's mean squared error under that posterior: the posterior variance, which holds the
noise and whatever variation is too faint to have been found, plus the squared gap to the posterior mean.
"""

from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from deconfound.analysis import Analysis, Table, remembered
from deconfound.diagnostics.peers import RowValues, peers_of
from deconfound.inference.groups import FixedEffects
from deconfound.inference.intervals import clustered, square_root
from deconfound.learners import blend, terms
from deconfound.learners.features import screen
from deconfound.learners.terms import Term
from deconfound.records import saved_as
from deconfound.table.encoding import Encoding
from deconfound.table.mapping import for_all_rows
from deconfound.table.rows import Rows

MOST_ROWS, SEARCH_ROWS, MOST_COLUMNS, MOST_BENDS = 200_000, 2000, 80, 20
BLUR = 0.1  # noise added to the estimates, in their standard deviations, so that the search stops at terms that matter
WIDER = 2.0  # a term's prior standard deviation, in multiples of its size in the estimates
MOST_BELIEVED = 0.9  # of the variation that no term mimics: learners that found some have missed some too
UNITS_PER_TERM = 5  # with fewer, a sandwich variance is too noisy to count for half


@saved_as("error terms")
@dataclass(frozen=True)
class Terms:
    columns: np.ndarray  # of the matrix
    bent: np.ndarray  # those of them that also enter by their distance from the mean
    found: tuple[Term, ...]  # in the same numbering

    @classmethod
    def of(cls, x: np.ndarray, targets: np.ndarray, encoding: Encoding, rng: np.random.Generator) -> Self:
        """`x` has rows in random order, and `targets` their estimated effects, then their predicted outcome."""
        from deconfound.learners.search import search

        spread = targets.std(0) + 1e-6 * np.abs(targets).max(0) + 1e-300
        targets = ((targets - targets.mean(0)) / spread).astype(np.float32)
        columns = np.delete(np.arange(x.shape[1]), encoding.coded)
        columns = columns[screen(x[:, columns], targets, MOST_COLUMNS)]
        x, smooth = x[:, columns], np.flatnonzero([not encoding.features[j].binary for j in columns])
        found: list[Term] = []
        for target in targets.T[:-1] if len(columns) else ():
            if target.std() > 0.5:
                blurred = target + BLUR * rng.standard_normal(len(x))
                found += search(np.ascontiguousarray(x.T), x.shape[1], blurred, np.ones(len(x)))
        plain = {((j, terms.POWER, 1),) for j in range(len(columns))}
        found = [term for term in dict.fromkeys(found) if term not in plain][: 2 * MOST_COLUMNS]
        return cls(columns, smooth[screen(x[:, smooth], targets, MOST_BENDS)], tuple(found))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(term, row)"""
        columns = np.ascontiguousarray(x.take(self.columns, 1).T).clip(-6, 6)
        found = np.ones((len(self.found) + 1, len(x)), np.float32)
        for row, term in zip(found[1:], self.found, strict=True):
            for j, shape, at in term:
                row *= terms.factor(columns[j], shape, at)
        return np.concatenate([found, columns, np.abs(columns[self.bent])])


@saved_as("error model")
@dataclass(frozen=True)
class ErrorModel:
    terms: Terms
    gap: np.ndarray  # (contrast, term): with `doubt` times the estimate, the posterior mean less the estimate
    doubt: np.ndarray
    root: np.ndarray  # (contrast, direction, term): of the posterior covariance
    rest: np.ndarray  # the variance beyond the terms
    least: np.ndarray  # the average effect's standard error

    def __call__(self, x: np.ndarray, effects: np.ndarray) -> np.ndarray:
        values = self.terms(x)
        gap = (self.gap @ values).T - self.doubt * effects
        variance = np.stack([np.square(root @ values).sum(0) for root in self.root], 1)
        return np.maximum(np.sqrt(variance + gap**2 + self.rest), self.least)


@saved_as("effect errors")
@dataclass(frozen=True)
class EffectErrors(Table):
    model: ErrorModel | None = None  # None if the method holds no effects out
    own: RowValues | None = None  # its answers for the analysed rows


def _likelihood(basis: np.ndarray, score: np.ndarray, mass: np.ndarray, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The precision and the moment of the normal likelihood of the coefficients. `basis` is (term, row)."""
    scaled = basis * np.float32(np.sqrt(mass))
    gram = (scaled @ scaled.T).astype(float) + 1e-5 * mass.sum() * np.eye(len(basis))
    moment, inverse = basis @ score, np.linalg.inv(gram)
    # A fit that uses up few degrees of freedom, and so leaves the residuals their size.
    fitted = np.float32(np.linalg.solve(gram + 10 * len(basis) * mass.mean() * np.eye(len(basis)), moment)) @ basis
    units = clustered((basis * np.float32(score - mass * fitted)).T, rows)
    meat, own = (units.T @ units).astype(float), len(units) / (len(units) + UNITS_PER_TERM * len(basis))
    rank = np.vdot(inverse, gram - 1e-5 * mass.sum() * np.eye(len(basis)))
    meat = own * meat + (1 - own) * (np.vdot(inverse, meat) / rank + 1e-12 * mass.mean()) * gram
    meat += 1e-5 * np.diag(np.diag(meat))
    if fixed := FixedEffects.for_outcomes(rows):
        meat /= max(fixed.freedom().mean(), 0.1)
    bread = np.linalg.solve(meat, gram).T
    return bread @ gram, bread @ moment


def _posterior(precision: np.ndarray, moment: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients' mean and covariance. Their prior variances are `known`, plus a common one for what the learners
    missed, whose root has a flat prior (Gelman, "Prior Distributions for Variance Parameters in Hierarchical Models").
    """
    sizes = np.geomspace(0.03, 10, 16) / np.sqrt(np.median(np.diag(precision)))
    means, covariances, logs = [], [], []
    for size in sizes:
        prior = known + size**2
        covariances.append(np.linalg.inv(precision + np.diag(1 / prior)))
        means.append(covariances[-1] @ moment)
        logs.append((moment @ means[-1] + np.linalg.slogdet(covariances[-1])[1] - np.log(prior).sum()) / 2)
    belief = np.exp(logs - np.max(logs)) * sizes
    belief /= belief.sum()
    gaps = means - (mean := belief @ means)
    return mean, np.tensordot(belief, covariances, 1) + gaps.T * belief @ gaps


def _fit(analysis: Analysis) -> ErrorModel:
    origin, rng = analysis.origin("Intervals for rows' effects"), np.random.default_rng(analysis.outline.spec.seed)
    scores, design = origin.fit.scores, origin.study.design
    index = rng.permutation(np.flatnonzero(~np.isnan(scores.cate[:, 0])))[:MOST_ROWS]  # type: ignore[index]
    rows, effects, some = scores.rows.only(index), origin.fit.effects[index], index[:SEARCH_ROWS]
    targets = np.c_[effects[:SEARCH_ROWS], scores.predicted[some].mean(1)]
    chosen = Terms.of(design.take(some), targets, design.encoding, rng)
    numbered = Terms(np.arange(len(chosen.columns)), chosen.bent, chosen.found)
    basis = numbered(design.take(index, chosen.columns))
    centre, scale = basis.mean(1) * (np.arange(len(basis)) > 0), basis.std(1)
    scale = np.where(scale > 1e-6, scale, np.inf)
    scale[0] = 1
    basis -= centre[:, None]
    basis /= scale[:, None]
    back = np.diag(1 / scale)  # from these standardised terms' coefficients to the plain ones'
    back[0] -= centre / scale
    mimic = np.linalg.solve(
        basis @ basis.T + (10 + 1e-3 * len(index)) * np.eye(len(basis)), basis @ (effects - effects.mean(0))
    )
    by_contrast, population = scores.on_overlap()
    held_out = (scores.predicted[:, scores.treated] - scores.predicted[:, [scores.control]])[index]
    mass, fields = rows.weight * population[index], []
    for k, mimicked in enumerate(mimic.T):
        # In units of the scores' own spread, about the mean estimate.
        mean, score = effects[:, k].mean(), rows.weight * by_contrast[index, k]
        unit = np.sqrt(np.sum((score - mass * mean) ** 2) / (mass @ mass)) or 1.0
        score, smooth = (score - mass * mean) / unit, mimicked @ basis
        known = np.r_[1e4, (WIDER * mimicked[1:] / unit) ** 2]
        coef, covariance = _posterior(*_likelihood(basis, score, mass, rows), known)
        rough = (held_out[:, k] - np.average(held_out[:, k] - smooth, weights=mass) - smooth) / unit
        lever, left = rough / (mass @ rough**2 + 1e-300), score - mass * (coef @ basis)
        std_error = float(np.linalg.norm(clustered(lever * left, rows)))
        believed = min(blend.shrinkage(lever @ left, std_error), MOST_BELIEVED)
        gap = back @ (unit * coef - believed * mimicked)
        gap[0] += (1 - believed) * mean
        rest = believed * (1 - believed) * np.mean((effects[:, k] - mean - smooth) ** 2)
        fields.append((gap, 1 - believed, np.float32(unit * square_root(covariance) @ back.T), rest))
    least = np.array([analysis.estimates[arm].std_error for arm in scores.treated])
    gaps, doubts, roots, rests = map(np.array, zip(*fields, strict=True))
    return ErrorModel(chosen, gap=gaps, doubt=doubts, root=roots, rest=rests, least=least)


def errors_of(analysis: Analysis) -> EffectErrors:
    known = analysis.source is not None or "effect_errors" in analysis.tables
    return cast(EffectErrors, effect_errors(analysis)) if known else EffectErrors()


@remembered
def effect_errors(analysis: Analysis) -> Table:
    origin = analysis.origin("Intervals for rows' effects")
    if origin.fit.scores.cate is None or not analysis.has_interval:
        return EffectErrors()
    peers_of(analysis)  # which says where the intervals rest on extrapolation
    model, effects = _fit(analysis), origin.fit.effects
    own = for_all_rows("Intervals", origin.study.design, model, effects.shape[1], analysis.n_jobs, effects)
    return EffectErrors(model=model, own=RowValues(own))
