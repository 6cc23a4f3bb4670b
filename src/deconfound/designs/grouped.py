"""What groups add to an analysis: chances within them, their effects on new rows, and checks."""

from functools import partial

import numpy as np
from scipy.special import logit

from deconfound.errors import DeconfoundError, listing
from deconfound.findings import Finding, finding
from deconfound.inference.estimates import Estimates
from deconfound.inference.groups import FixedEffects, recalibrated
from deconfound.inference.sampling import Sampling
from deconfound.io.names import plain
from deconfound.learners.features import Features
from deconfound.study.rows import Rows
from deconfound.study.structure import varies_within
from deconfound.study.study import Study

DISAGREEMENT = 0.01  # the level of the test between the estimates within and between clusters
FEWEST_COMPARED = 3  # the treatment's sum of squares within groups, which is that of six pairs


def propensity(rows: Rows, chances: np.ndarray, response: np.ndarray) -> np.ndarray:
    """The learners' chances, made to agree with each group's count of outcomes in each arm."""
    assert rows.groups is not None
    log_odds = logit(chances.clip(1e-6, 1 - 1e-6))
    refit = partial(recalibrated, rows.groups, rows.weight * response)
    if chances.shape[1] == 2:
        treated = refit(log_odds[:, 1], rows.t)
        return np.c_[1 - treated, treated]
    columns = np.stack([refit(index, (rows.t == arm).astype(float)) for arm, index in enumerate(log_odds.T)], 1)
    return columns / columns.sum(1, keepdims=True)


def check(study: Study) -> None:
    """Refuse, before training, groups that leave nothing to compare."""
    rows = study.rows
    treatment = study.outline.treatment
    if rows.groups is None:
        return
    t = treatment.indicators(rows.t)
    if (rows.observed @ FixedEffects.of(rows).within(t) ** 2).min() < FEWEST_COMPARED:
        names = [covariate.name for covariate in study.outline.encoding.groupings]
        raise DeconfoundError(
            f"Treatment {treatment.name!r} hardly varies within {listing(names)}, so their effects cannot be told from "
            f"its own. If whole groups were treated, say cluster={names[0]!r} and take it out of the covariates."
        )


def group_effects(study: Study, effects: np.ndarray, residual: np.ndarray) -> Features | None:
    """What each level adds to a predicted outcome, from each row's unshrunk effect.

    A small level is drawn towards the others, as its BLUP would be. A level that was not seen adds nothing.
    """
    rows = study.rows
    encoding = study.matrix.encoding
    if rows.groups is None:
        return None
    fixed = FixedEffects(rows.groups, rows.weight * rows.observed)
    noise = np.mean(residual[rows.observed] ** 2) / (1 - fixed.leverage().mean())
    centred = effects - np.average(effects, weights=fixed.weight)
    columns = []
    tables = []
    for k, table in fixed.tables(centred[:, None]).items():
        sizes = np.bincount(fixed.groups[:, k], rows.observed)
        between = max((sizes @ table[:, 0] ** 2 - noise * np.count_nonzero(sizes)) / sizes.sum(), 1e-300)
        shrunk = table[:, 0] * sizes * between / (sizes * between + noise + 1e-300)
        grouping = encoding.groupings[k]
        columns += encoding.columns(grouping.name, "code")
        tables.append(np.r_[shrunk[: len(grouping.levels)], 0])
    return Features(tuple(columns), tables, None)


def between_clusters(study: Study, residual: np.ndarray, treatment_residual: np.ndarray) -> list[Finding]:
    """A warning for each cluster column that was not adjusted for, yet confounds (Mundlak's form of Hausman's test).

    `treatment_residual` has, for each contrast, the part of the treatment that the covariates do not foretell.
    """
    rows = study.rows
    notes = []
    adjusted = {plain(covariate.name) for covariate in study.outline.encoding.groupings}
    for name, cluster in zip(study.outline.spec.clusters, (rows.cluster, rows.crossing), strict=False):
        if plain(name) in adjusted or cluster is None or not varies_within(cluster, rows.t):
            continue
        weight = rows.weight * rows.observed
        means = FixedEffects(cluster[:, None], weight).fitted(treatment_residual)
        design = np.c_[means, treatment_residual, np.ones(len(means))]
        lever = np.linalg.pinv(design.T * weight @ design) @ design.T * weight
        coef = lever @ residual
        slopes = Estimates.of(coef, (lever * (residual - design @ coef)).T, Sampling(cluster))
        if slopes.take(range(means.shape[1])).p_all_zero() < DISAGREEMENT:
            notes.append(finding("clusters_confound", name=name))
    return notes
