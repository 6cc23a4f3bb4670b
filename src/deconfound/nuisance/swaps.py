"""What each covariate does in the fitted models, seen by swapping its values between otherwise similar rows.

Two rows' values differ by twice the variance that the other covariates leave, so half the mean product of two changes
in prediction is the covariance that the covariate alone gives them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
import pandas as pd

from deconfound.estimators.blanks import Blanks, Hidden
from deconfound.estimators.fit import for_all_rows
from deconfound.inference.peers import weight_bound
from deconfound.learners.features import relevance, screen
from deconfound.learners.sample import each_arm
from deconfound.nuisance.stack import Ensemble
from deconfound.table.encoding import Covariate
from deconfound.table.study import Study

ROWS, CELLS = 1500, 10_000_000  # which measure a covariate's strength to about a twentieth
MOST_BENCHMARKS, SHOWN_BENCHMARKS, MOST_BLANK, SEPARATE_BLANK, NEIGHBOUR_COLUMNS = 20, 5, 40, 4, 60
NEGLIGIBLE = 0.02  # a bias of this many standard errors is not worth a term


@dataclass(frozen=True)
class Probe:
    """Some of a study's rows, and one fold's models to ask about them."""

    study: Study
    models: Ensemble
    index: np.ndarray
    x: np.ndarray
    scale: float  # the learners' unit of the outcome
    outcome_noise: float  # held-out squared errors, in the learners' units
    treatment_noise: float

    @classmethod
    def of(cls, study: Study, models: Ensemble, scale: float, outcome_noise: float, treatment_noise: float) -> "Probe":
        count, width = study.design.shape
        index = np.sort(np.random.default_rng(0).permutation(count)[: min(ROWS, max(CELLS // width, 200))])
        return cls(study, models, index, study.design.take(index), scale, outcome_noise, treatment_noise)

    def ask(self, x: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The outcome in each arm or at the dose received, and the arms' chances or the expected dose."""
        arms = len(self.study.outline.treatment.levels)
        return self.models.outcomes(x, each_arm(len(x), arms) if arms else t[:, None]), self.models.treatment(x)

    def swapped(
        self, covariates: list[Covariate], most: int, *, alike_in_treatment: bool
    ) -> Iterator[tuple[Covariate, np.ndarray, tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]]:
        """For the `most` relevant covariates: the rows where each is filled in, and the answers before and after."""
        encoding, t = self.study.design.encoding, self.study.outline.rows.t[self.index]
        before, arms = self.ask(self.x, t), len(self.study.outline.treatment.levels)
        targets = np.hstack(before).astype(np.float32)
        targets = (targets - targets.mean(0)) / (targets.std(0) + 1e-12)
        score = relevance(self.x, targets) * [f.measured and f.kind != "missing" for f in encoding.features]
        leaders = np.argsort(-score, kind="stable")[: min(NEIGHBOUR_COLUMNS, len(t) // 10, np.count_nonzero(score))]
        context = np.c_[np.ones(len(t)), np.argsort(np.argsort(t)) / len(t) * (alike_in_treatment and not arms)]
        covariates = sorted(covariates, key=lambda c: -score[encoding.columns(c.name)].max())
        for covariate in covariates[:most]:
            own = encoding.columns(covariate.name)
            rows = np.flatnonzero(~_marks(self.study, covariate, self.x))
            if len(rows) < 10:
                continue
            others = np.c_[context, self.x[:, np.setdiff1d(leaders, own)]][rows]
            main = self.x[rows, own[score[own].argmax()]]
            likely = others @ np.linalg.lstsq(others, main)[0] + 1e-9 * np.random.default_rng(0).random(len(rows))
            order = np.lexsort((likely, t[rows] * (alike_in_treatment and arms > 0)))
            donors = np.empty(len(rows), int)
            donors[order] = order[np.minimum(np.arange(len(rows)) ^ 1, len(rows) - 1)]
            x = self.x[rows]
            x[:, own] = x[:, own][donors]
            yield covariate, rows, (before[0][rows], before[1][rows]), self.ask(x, t[rows])


def _marks(study: Study, covariate: Covariate, x: np.ndarray) -> np.ndarray:
    """Where the covariate is blank."""
    encoding = study.design.encoding
    columns = encoding.columns(covariate.name, "missing")
    return (x[:, columns] * [encoding.features[j].scale for j in columns] > 0).any(1)


def benchmarks(probe: Probe) -> pd.DataFrame:
    """The strongest covariates' cf_y and cf_d."""
    rows, lines = probe.study.outline.rows, []
    weight, arms = rows.weight[probe.index], len(probe.study.outline.treatment.levels)
    arm = rows.t[probe.index].astype(int) if arms else np.zeros(len(weight), int)
    floor = (np.bincount(arm, weight) / weight.sum() / weight_bound(rows))[arm]
    covariates = [c for c in probe.study.design.encoding.covariates if not c.grouping]
    for covariate, some, before, after in probe.swapped(covariates, MOST_BENCHMARKS, alike_in_treatment=True):
        (y, t), (other_y, other_t) = ([v[np.arange(len(some)), arm[some]] for v in each] for each in (before, after))
        share = weight[some] / weight.sum()
        if arms:  # the weights' variance with the covariate, and the part of it that is the covariate's
            t, other_t = 1 / t.clip(floor[some]), 1 / other_t.clip(floor[some])
        gain = share @ (t - other_t) ** 2 / 2
        without = max(share @ t**2 / share.sum() - gain, 1e-12) if arms else probe.treatment_noise
        lines.append((covariate.name, share @ (y - other_y) ** 2 / 2 / (probe.outcome_noise + 1e-300), gain / without))
    table = pd.DataFrame(lines, columns=["covariate", "cf_y", "cf_d"])
    table[["cf_y", "cf_d"]] = table[["cf_y", "cf_d"]].astype(float).clip(0, 0.99)
    strongest = np.argsort(-(table["cf_y"] * table["cf_d"]).to_numpy(), kind="stable")[:SHOWN_BENCHMARKS]
    return table.iloc[strongest].reset_index(drop=True)


def hidden_confounding(probe: Probe) -> Hidden | None:
    """The bias of each contrast where each covariate is blank, had its cells gone blank by chance.

    A dose's bias is per unit of its normal score.
    """
    outline, encoding = probe.study.outline, probe.study.design.encoding
    blank = [c for c in encoding.covariates if not c.grouping and encoding.columns(c.name, "missing")]
    if not blank:
        return None
    columns, biases, least = [], [], NEGLIGIBLE * np.sqrt(probe.outcome_noise / len(outline.rows.t))
    for covariate, _, (y, t), (other_y, other_t) in probe.swapped(blank, MOST_BLANK, alike_in_treatment=False):
        if outline.treatment.levels:
            shifts = ((y - other_y) * (t - other_t) / (t + other_t + 1e-12)).mean(0)
            bias = np.delete(shifts - shifts[outline.treatment.chosen], outline.treatment.chosen)
        else:
            bias = ((y - other_y) * (t - other_t)).mean(0) / (2 * probe.treatment_noise + np.mean((t - other_t) ** 2))
        [column] = encoding.columns(covariate.name, "missing")
        if encoding.features[column].centre * np.abs(bias).max() > least:
            columns.append(column)
            biases.append(probe.scale * bias)
    if not columns:
        return None
    total, shares = np.array(biases).T, np.array([encoding.features[j].centre for j in columns])
    strongest = np.argsort(-np.abs(total).max(0) * shares, kind="stable")[: SEPARATE_BLANK * (len(columns) > 1)]
    loadings = total[:, :, None] * np.c_[np.ones(len(columns)), np.eye(len(columns))[:, strongest]]
    signs = np.sign([encoding.features[j].scale for j in columns])
    return Hidden(np.array(columns), signs, loadings, np.abs(total) @ shares + 1e-300)


def _controls(columns: np.ndarray, squares: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Values and their squares. Both are 0 in a blank cell and average 0 elsewhere, so neither marks the blanks."""
    values = x[:, columns].clip(-4, 4)
    return np.c_[np.ones(len(x)), values, (values**2 - squares) * (values != 0)]


@dataclass(frozen=True)
class _Terms:
    hidden: Hidden
    columns: np.ndarray
    squares: np.ndarray
    coef: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        foretold = self.hidden.terms_of(_controls(self.columns, self.squares, x) @ self.coef)
        terms = self.hidden.terms(x)
        return np.stack([terms, terms - foretold]).transpose(2, 0, 1, 3)


def blanks_of(study: Study, hidden: Hidden, n_jobs: int | None) -> Blanks:
    """Every row's terms, and what is left of them once the other covariates have foretold who is blank."""
    (count, width), features = study.design.shape, study.design.encoding.features
    x = study.design.take(np.arange(0, count, 1 + count * max(width, 200) // 40_000_000))
    marks = hidden.marks(x)
    usable = np.array([j for j, f in enumerate(features) if f.measured and f.kind != "missing"])
    targets = ((marks - marks.mean(0)) / (marks.std(0) + 1e-12)).astype(np.float32)
    columns = usable[screen(x[:, usable], targets, min(NEIGHBOUR_COLUMNS, len(x) // 40))]
    squares = (x[:, columns].clip(-4, 4) ** 2).sum(0) / np.count_nonzero(x[:, columns], 0).clip(1)
    controls = _controls(columns, squares, x)
    gram, moments = controls.T @ controls, controls.T @ marks
    coef = np.zeros(moments.shape)
    for k, j in enumerate(hidden.columns):
        other = np.r_[True, np.tile([features[i].column != features[j].column for i in columns], 2)].astype(bool)
        coef[other, k] = np.linalg.lstsq(gram[other][:, other], moments[other, k], 1e-9)[0]
    shape = (2, *hidden.terms(x[:1]).shape[::2])
    values = for_all_rows("Blank cells", study.design, _Terms(hidden, columns, squares, coef), prod(shape), n_jobs)
    return Blanks(*np.float32(values).reshape(count, *shape).transpose(1, 2, 0, 3))
