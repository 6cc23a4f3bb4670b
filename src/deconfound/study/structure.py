"""Find structure that standardised columns would hide: cycles in dates, codes among numbers, and groups.

Each candidate is tried on what a linear model leaves of the treatment and of every outcome. It is taken if it helps
with any, as in double selection (Belloni, Chernozhukov and Hansen, "Inference on Treatment Effects after Selection
among High-Dimensional Controls"), or with a sum or difference, which shows a confounder too faint for either part.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import fdtrc

from deconfound.io import parsing
from deconfound.io.levels import MANY_LEVELS
from deconfound.study import calendar
from deconfound.study.encoding import Covariate, Encoding

# The F test's level. Whole numbers are far more often quantities than codes, and a table may have hundreds.
CHANCE = {"cycle": 0.005, "levels": 0.01, "numbers": 1e-4}
AFFORDABLE = 1.2  # the factor on the variance, a tenth on the standard error, that a guessed grouping may cost
PILOT_COLUMNS = 50


@dataclass(frozen=True)
class Candidate:
    name: str
    kind: str  # a key of CHANCE
    values: np.ndarray  # the days of a cycle, or else each row's level: for numbers, in their order
    blank: np.ndarray
    part: str = ""

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.values)

    @property
    def recurs(self) -> bool:
        """Do most rows share their level? Pairs do, though they have lost some rows. Fees with a few ties do not."""
        zeros = self.counts.max() if self.kind == "numbers" else 0  # a sparse amount's are no level
        return len(self.values) - zeros >= 1.5 * (len(self.counts) + self.blank.sum())


@dataclass(frozen=True)
class Guess:
    """`use` is "cycle", "indicators", "groups", "clusters" (whole levels were treated) or "doubt" (too costly)."""

    candidate: Candidate
    use: str


@dataclass(frozen=True)
class Residuals:
    """A column for each contrast of the treatment, and then for each outcome."""

    values: np.ndarray
    arms: int

    @cached_property
    def directions(self) -> np.ndarray:
        """(column, direction): each column, and the sum and difference of each contrast with each outcome."""
        unit = np.eye(self.values.shape[1])
        pairs = [t + sign * y for t in unit[: self.arms] for y in unit[self.arms :] for sign in (1, -1)]
        return np.column_stack([unit, *pairs])

    @cached_property
    def squares(self) -> np.ndarray:
        return (self.directions * (self.values.T @ self.values @ self.directions)).sum(0)

    def means(self, candidate: Candidate) -> np.ndarray:
        sums = [np.bincount(candidate.values, column) for column in self.values.T]
        return np.column_stack(sums) / candidate.counts[:, None]


def _winsorised(values: np.ndarray) -> np.ndarray:
    """Standardised, with no row so far out that it could pass for a level's effect."""
    values = values - values.mean(0)
    values = (values / (values.std(0) + 1e-12)).clip(-4, 4)
    return np.asfortranarray((values - values.mean(0)) / (values.std(0) + 1e-12))


def _residuals(x: np.ndarray, t: np.ndarray, outcomes: list[np.ndarray]) -> Residuals:
    """What the most telling columns leave of the treatment, and with it of the outcomes. A blank outcome leaves 0."""
    arms = t.shape[1]
    targets = _winsorised(np.column_stack([t, *(np.nan_to_num(y - np.nanmean(y)) for y in outcomes)]))
    strongest = np.argsort(-np.abs(np.float32(targets.T) @ x).max(0), kind="stable")
    leaders = np.c_[np.ones(len(t)), x[:, strongest[: min(PILOT_COLUMNS, len(t) // 10)]]]
    targets -= leaders @ np.linalg.lstsq(leaders.T @ leaders, leaders.T @ targets)[0]
    own = targets[:, :arms]
    for column, y in zip(targets.T[arms:], outcomes, strict=True):
        seen = ~np.isnan(y)
        column[:] = seen * (column - own @ np.linalg.lstsq(own[seen], column[seen])[0])
    return Residuals(_winsorised(targets), arms)


def _curve(candidate: Candidate, means: np.ndarray) -> tuple[np.ndarray, int]:
    """What the levels' means would be if the candidate were no code, and the degrees of freedom that this takes.

    A quantity's effect is a curve, which the learners find for themselves: here a broken line through its ranks.
    """
    if candidate.kind == "levels":
        return np.zeros_like(means), 1
    levels = len(means)
    knots = np.linspace(0, levels - 1, np.clip(levels // 3, 2, 15))
    hats = np.column_stack([np.interp(np.arange(levels), knots, unit) for unit in np.eye(len(knots))])
    weighted = hats.T * candidate.counts
    return hats @ np.linalg.lstsq(weighted @ hats, weighted @ means)[0], len(knots)


def _cycle_fit(candidate: Candidate, residuals: Residuals) -> tuple[np.ndarray, int]:
    block = np.nan_to_num(calendar.columns(candidate.part, candidate.values))
    block -= block.mean(0)
    coef, _, rank, _ = np.linalg.lstsq(block.T @ block, block.T @ residuals.values, 1e-9)
    return block @ coef, int(rank)


def _evidence(candidate: Candidate, residuals: Residuals) -> float:
    """How far the F statistic of the best direction beats chance, in standard deviations; 0 if the candidate fails."""
    rows, directions = len(residuals.values), residuals.directions
    if candidate.kind == "cycle":
        fitted, df = _cycle_fit(candidate, residuals)
        explained = gained = ((fitted @ directions) ** 2).sum(0)
        spent = df + 1
    else:
        means = residuals.means(candidate) @ directions
        curve, knots = _curve(candidate, means)
        explained, gained = candidate.counts @ means**2, candidate.counts @ (means - curve) ** 2
        spent, df = len(means), len(means) - knots
    if df < 1 or rows - spent < 10:
        return 0.0
    noise = (residuals.squares - explained).clip(0) / (rows - spent) + 1e-12
    best = np.argmax(gained / noise)
    ratio = gained[best] / df / noise[best]
    outcomes = max(residuals.values.shape[1] - residuals.arms, 1)
    if fdtrc(df, rows - spent, ratio) * outcomes > CHANCE[candidate.kind]:
        return 0.0
    if candidate.kind == "numbers":
        residual, means = residuals.values @ directions[:, best], means[:, best]
        squares = np.bincount(candidate.values, (residual - means[candidate.values]) ** 2)
        # The means' variances. A level's own noise counts where it is the larger, as it often is at a scale's ends.
        errors = np.maximum(squares / (candidate.counts + 2), noise[best]) / candidate.counts
        if spent > MANY_LEVELS and not (
            _jagged(means, errors) and _beats_own_noise(candidate, squares, gained[best] / df)
        ):
            return 0.0
        robust = np.sum((means - curve[:, best]) ** 2 / errors) / df
        # In a large table any bend is significant, so the levels must also explain 1%.
        if spent <= MANY_LEVELS and (fdtrc(df, rows - spent, robust) > CHANCE["numbers"] or df * robust < 0.01 * rows):
            return 0.0
    return float((ratio - 1) * np.sqrt(df / 2))


def _beats_own_noise(candidate: Candidate, squares: np.ndarray, between: float) -> bool:
    """The F test again, with the noise of all levels but the commonest. `squares` is each level's sum of them.

    Most rows of a pixel or a gene's count are 0, and those may vary far less than the rest, whose levels are on trial.
    """
    others = np.arange(len(squares)) != candidate.counts.argmax()
    df = (candidate.counts[others] - 1).sum()
    noise = squares[others].sum() / max(df, 1) + 1e-12
    return bool(fdtrc(others.sum(), df, between / noise) < CHANCE["numbers"])


def _jagged(means: np.ndarray, errors: np.ndarray) -> bool:
    """Do most numbers differ from their two neighbours, as codes do? A quantity has a few steps at most.

    A difference must beat the noise, and be sizeable beside the spread of all the means, which a steep curve's is not.
    Each squared z counts up to 4. With no codes its mean is then 0.92, and it adds 2.4 to the variance of the sum.
    """
    differences = means[1:-1] - (means[:-2] + means[2:]) / 2
    variances = errors[1:-1] + (errors[:-2] + errors[2:]) / 4
    variances = np.maximum(variances, 0.1 * means.var())
    return bool(np.minimum(differences**2 / variances, 4).mean() > 0.92 + 3 * np.sqrt(2.4 / len(differences)))


def _pays(candidate: Candidate, residuals: Residuals) -> bool:
    """Is the slope within levels about as precise as the pooled slope, or else different from it by Hausman's test?"""
    codes, means, arms = candidate.values, residuals.means(candidate), residuals.arms
    pooled = residuals.values - _curve(candidate, means)[0][codes]
    within = np.where(candidate.blank[:, None], 0, residuals.values - means[codes])
    df = max((~candidate.blank).sum() - len(means), 1)
    for t, t_within in zip(pooled.T[:arms], within.T[:arms], strict=True):
        for y, y_within in zip(pooled.T[arms:], within.T[arms:], strict=True):
            slope = t @ y / (t @ t)
            variance = (np.bincount(codes, t * (y - slope * t)) ** 2).sum() / (t @ t) ** 2
            variance = max(variance, np.mean((y - slope * t) ** 2) / (t @ t))
            spread = t_within @ t_within + 1e-12
            slope_within = t_within @ y_within / spread
            variance_within = ((y_within - slope_within * t_within) ** 2).sum() / df / spread
            affordable = variance_within <= AFFORDABLE * variance
            if affordable or abs(slope_within - slope) > 2 * np.sqrt(variance_within - variance):
                return True
    return False


def _use(candidate: Candidate, residuals: Residuals, t: np.ndarray) -> str:
    if candidate.kind == "cycle":
        return "cycle"
    if candidate.kind == "levels" and candidate.recurs:  # that these are levels is no guess
        return "groups"
    if len(candidate.counts) <= MANY_LEVELS:
        return "indicators"
    codes = candidate.values[~candidate.blank]
    in_mixed_levels = mixed_levels(codes, t[~candidate.blank])[codes].mean()
    if not varies_within(codes, t[~candidate.blank]) and in_mixed_levels < 0.5:  # one large mixed level is no cluster
        return "clusters"
    return "groups" if _pays(candidate, residuals) else "doubt"


def _without(candidate: Candidate, residuals: Residuals) -> Residuals:
    if candidate.kind == "cycle":
        fitted = _cycle_fit(candidate, residuals)[0]
    else:
        fitted = residuals.means(candidate)[candidate.values]
    return Residuals(_winsorised(residuals.values - fitted), residuals.arms)


def _candidates(covariate: Covariate, column: parsing.Column, cluster: np.ndarray | None) -> Iterator[Candidate]:
    name, style = covariate.name, covariate.style
    if style == parsing.LEVELS:
        if len(covariate.levels) > MANY_LEVELS:
            codes = covariate.codes(column, style)
            yield Candidate(name, "levels", pd.factorize(codes, use_na_sentinel=False)[0], ~(codes >= 0))
    elif style not in (parsing.WORDS, parsing.VECTOR) and not covariate.features[0].binary:
        values = covariate.numbers(column, style)
        clock = style == parsing.CLOCK  # so the values are fractions of a day
        blank = np.isnan(values)
        whole = bool((blank | (values == values.round())).all())
        if clock or parsing.is_moment(column, style):
            parts = [part for part in calendar.PARTS if (not whole if part in calendar.WITHIN_A_DAY else not clock)]
            yield from (Candidate(name, "cycle", values, blank, part) for part in parts)
        if whole:
            codes = pd.factorize(values, sort=True, use_na_sentinel=False)[0]
            candidate = Candidate(name, "numbers", codes, blank)
            # A number that describes whole clusters repeats for that reason alone.
            described = cluster is not None and nested(cluster, codes)
            unmarked = len(candidate.counts) - len(covariate.marks) - blank.any()
            if unmarked > 2 and (candidate.recurs or codes.max() < MANY_LEVELS) and not described:
                yield candidate


def discover(
    covariates: list[Covariate],
    sample: pa.Table,
    t: np.ndarray,
    contrasts: np.ndarray,
    outcomes: list[np.ndarray],
    cluster: np.ndarray | None,
) -> list[Guess]:
    """The candidates that matter, strongest first. `contrasts` has the treatment's columns; outcomes may be blank."""
    pending = [each for c in covariates for each in _candidates(c, sample[c.name], cluster)]
    if not pending:
        return []
    pilot = [c for c in covariates if not c.vocabulary and len(c.levels) <= MANY_LEVELS]
    pilot = pilot[: max(PILOT_COLUMNS, 8_000_000 // len(t))]  # cells
    x = np.zeros((len(t), 0), np.float32)
    if pilot:
        x = Encoding(pilot).transform(sample.select([c.name for c in pilot]), [c.style for c in pilot])
    residuals = _residuals(x, contrasts, [y for y in outcomes if not np.isnan(y).all()])
    guesses: list[Guess] = []
    while True:  # a strong grouping drowns the others until it is taken out
        scores = np.array([_evidence(each, residuals) for each in pending])
        if not scores.any():
            return guesses
        for k in np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]:
            if _evidence(pending[k], residuals):
                guesses.append(Guess(pending[k], _use(pending[k], residuals, t)))
                residuals = residuals if guesses[-1].use == "doubt" else _without(pending[k], residuals)
        pending = [each for each in pending if not any(each is guess.candidate for guess in guesses)]


def nested(inner: np.ndarray, outer: np.ndarray) -> bool:
    """Does each level of `inner` lie within one of `outer`? `inner` holds numbers from 0."""
    home = np.zeros(inner.max() + 1, outer.dtype)
    home[inner] = outer
    return bool((home[inner] == outer).all())


def mixed_levels(codes: np.ndarray, t: np.ndarray) -> np.ndarray:
    """For each level, whether its rows differ in treatment."""
    last = np.zeros(codes.max() + 1)
    last[codes] = t
    return np.bincount(codes, t != last[codes]) > 0


def varies_within(codes: np.ndarray, t: np.ndarray) -> bool:
    """Can rows be compared within levels? It takes a tenth of those that share a level, and three such levels."""
    mixed, counts = mixed_levels(codes, t), np.bincount(codes)
    return bool(mixed.sum() >= 3 and counts @ mixed >= 0.1 * (counts @ (counts > 1)))
