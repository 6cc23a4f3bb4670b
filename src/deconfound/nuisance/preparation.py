"""Ready a study for the learners: the outcome without its groups' effects or wild values, and the groups summarised."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from deconfound.inference.groups import LEAST_UNLEVERED, FixedEffects
from deconfound.learners import ridge
from deconfound.learners.features import Features, screen, targets_of
from deconfound.learners.sample import Arms, Dose, Sample
from deconfound.nuisance.targets import Problem
from deconfound.nuisance.units import Units
from deconfound.study.mapping import for_all_rows
from deconfound.study.rows import Rows
from deconfound.study.study import Study

# The pilot fit only summarises groups and tells wild outcomes from real tails, so it may be small.
PILOT_ROWS = 40_000
PILOT_CELLS = 20_000_000
PILOT_COLUMNS = 200
BENT_COLUMNS = 25  # of those, that may also bend
FENCE = 2.0  # ranges of the middle 95% beyond it: ten standard deviations from a normal outcome's mean
FORETOLD = 0.95  # far outcomes whose covariates typically rank this high are a real tail, which learners can fit


@dataclass(frozen=True)
class Prepared:
    problem: Problem  # its outcome is the one to learn
    units: Units
    winsorised: Rows  # in those units, and with wild outcomes drawn in, but with the groups' effects

    def with_outcome(self, rows: Rows) -> "Prepared":
        """For a pseudo-outcome, which takes the place of the one that was learned."""
        return replace(self, winsorised=rows)


def coding_of(study: Study) -> Arms | Dose:
    levels = study.outline.treatment.levels
    return Arms(len(levels)) if levels else Dose.of(study.rows.t)


def _expanded(columns: np.ndarray, bent: np.ndarray, x: np.ndarray) -> np.ndarray:
    tame = x[:, columns[bent]].clip(-3, 3)
    return np.hstack([x[:, columns], tame * tame, np.sin(2 * tame)])


def _index(columns: np.ndarray, bent: np.ndarray, coef: np.ndarray, x: np.ndarray) -> np.ndarray:
    return _expanded(columns, bent, x) @ coef


def _pilot(study: Study, rows: Rows, coding: Arms | Dose, index: np.ndarray) -> tuple[partial, np.ndarray]:
    """A quick additive fit within groups on some rows: the covariates' part in each treatment column and then in the
    outcome, as a function; and the outcome's coefficients on the treatment's features."""
    x = study.matrix.take(index)
    some = rows.only(index)
    measured = np.delete(np.arange(x.shape[1]), study.matrix.encoding.coded)
    fixed = None if some.groups is None else FixedEffects(some.groups, some.weight)
    y = np.where(some.observed, some.y, np.nanmean(some.y))
    own = coding.features(some.t).astype(float)
    targets = targets_of(Sample(x, some.t, some.y, some.weight, coding=coding, binary=False, seed=0))
    targets = fixed.within(targets).astype(np.float32) if fixed else targets
    columns = measured[screen(x[:, measured], targets, PILOT_COLUMNS)]
    bent = screen(x[:, columns], targets, BENT_COLUMNS)
    values = np.c_[_expanded(columns, bent, x), own, y, coding.target(some.t)]
    values = fixed.within(values) if fixed else values
    plain, bends, own, y, t = np.split(values, np.cumsum([len(columns), 2 * len(bent), own.shape[1], 1]), axis=1)

    def fit(free: np.ndarray, target: np.ndarray, weight: np.ndarray) -> np.ndarray:
        scale = target.std() + 1e-12
        return scale * ridge.fit(free, [plain, bends] if len(columns) else [], target / scale, weight, False)[1:]

    outcome = fit(own, y[:, 0], some.weight * some.observed)
    coef = [fit(own[:, :0], column, some.weight) for column in t.T[t.shape[1] > 1 :]]
    return partial(_index, columns, bent, np.stack([*coef, outcome[own.shape[1] :]], 1)), outcome[: own.shape[1]]


def pilot_rows(study: Study) -> np.ndarray:
    """Some rows, in whole groups if those are small."""
    groups = study.rows.groups
    count, width = study.matrix.shape
    most = min(PILOT_ROWS, PILOT_CELLS // max(width, 1))
    unit = np.arange(count)
    if groups is not None and groups.max() > 20 * count / most:
        unit = groups[:, groups.max(0).argmax()]
    order = np.argsort(np.random.default_rng(0).permutation(unit.max() + 1)[unit], kind="stable")
    return np.sort(order[:most])


def _winsorised(study: Study, coding: Arms | Dose) -> Rows:
    """The rows, with outcomes drawn in that are far out and not foretold. The estimate still uses them as they are."""
    rows = study.rows
    low, high = np.quantile(np.unique(rows.y[rows.observed]), [0.025, 0.975], method="nearest")
    fenced = replace(rows, y=rows.y.clip(low - FENCE * (high - low), high + FENCE * (high - low)))
    far = np.flatnonzero(np.abs(fenced.y - rows.y) > 0)
    if not len(far):
        return rows
    index = np.union1d(pilot_rows(study), far[:1000])
    covariates, slopes = _pilot(study, fenced, coding, index)
    fitted = covariates(study.matrix.take(index))[:, -1] + coding.features(rows.t[index]) @ slopes
    rank = np.argsort(np.argsort(fitted))[index.searchsorted(far[:1000])] / len(index)
    return rows if np.median(np.where(rows.y[far[:1000]] > high, rank, 1 - rank)) > FORETOLD else fenced


def _summaries(rows: Rows, coding: Arms | Dose, indices: np.ndarray) -> dict[int, np.ndarray]:
    """For each grouping, (level, summary): the levels' effects on the treatment, the covariates and having an outcome;
    and their sizes.

    Given these, with each row's own part in them, the groups no longer confound (Mundlak, "On the Pooling of Time
    Series and Cross Section Data"; Arkhangelsky and Imbens, "Fixed Effects and the Generalized Mundlak Estimator").
    """
    assert rows.groups is not None
    fixed = FixedEffects(rows.groups, rows.weight)
    t = coding.target(rows.t).astype(float)
    t = t[:, 1:] if t.shape[1] > 1 else t
    values = np.c_[indices, rows.observed]
    # In an experiment a group's share treated tells nothing, and no residual would check what a learner made of it in
    # the groups that lack an arm.
    if rows.chance is None:
        values = np.c_[t, values]
    if isinstance(coding, Dose):
        values = np.c_[values, np.abs(fixed.within(t))]
    tables = {}
    for k, table in fixed.tables(values - np.average(values, 0, rows.weight)).items():
        sizes = np.bincount(rows.groups[:, k])
        table = np.c_[table, np.log(sizes.clip(1))]
        table -= np.average(table, 0, sizes)
        spread = np.sqrt(np.average(table**2, 0, sizes))
        tables[k] = (table[:, spread > 1e-6] / spread[spread > 1e-6]).astype(np.float32)
    return tables


def _without_group_effects(rows: Rows, fitted: np.ndarray) -> Rows:
    """Each row's group effect comes from the group's other rows, or it would take part of the row's own signal."""
    fixed = FixedEffects(rows.groups, rows.weight * rows.observed)
    gap = np.nan_to_num(rows.y - fitted)
    unlevered = 1 - fixed.leverage()
    y = fitted + np.average(gap, weights=fixed.weight) + fixed.within(gap) / unlevered.clip(LEAST_UNLEVERED)
    return replace(rows, y=np.where(rows.observed & (unlevered > 1e-6), y, np.nan))


def prepare(study: Study, n_jobs: int | None, *, published: bool = False) -> Prepared:
    """`published` leaves the outcome as it is, for an estimator that has no correction to put back what was taken."""
    encoding = study.matrix.encoding
    coding = coding_of(study)
    binary = bool(study.outline.outcome.levels)
    winsorised = study.rows if binary or published else _winsorised(study, coding)
    # A risk's pseudo-outcome may lie beyond 0 and 1, where the logistic loss has no minimum.
    learned = replace(winsorised, y=winsorised.y.clip(0, 1)) if binary else winsorised
    tables = dict.fromkeys(encoding.coded, np.zeros((1, 0), np.float32))
    if study.rows.groups is not None:
        covariates, slopes = _pilot(study, winsorised, coding, pilot_rows(study))
        indices = for_all_rows("Groups", study.matrix, covariates, max(len(study.outline.treatment.levels), 2), n_jobs)
        for k, table in _summaries(study.rows, coding, indices).items():
            grouping = encoding.groupings[k]
            tables[encoding.columns(grouping.name, "code")[0]] = np.pad(table[: len(grouping.levels)], ((0, 1), (0, 0)))
        if not (binary or published):
            learned = _without_group_effects(winsorised, indices[:, -1] + coding.features(study.rows.t) @ slopes)
    texts = [columns for each in encoding.covariates if (columns := encoding.columns(each.name, "word"))]
    features = Features(encoding.coded, list(tables.values()), None, texts)
    units = Units.of(learned.y, binary)
    return Prepared(Problem(study.matrix, units.reduce(learned), coding, features), units, units.reduce(winsorised))
