"""Matching as a method of `estimate`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from deconfound import tasks
from deconfound.diagnostics.overlap import refuse_separation
from deconfound.errors import DeconfoundError, listing, require_amount, require_choice, require_count
from deconfound.estimators.fit import Fit
from deconfound.estimators.matching.matched import Matched, Pairing, Sites, asking_arms, local_differences, regression
from deconfound.estimators.matching.offsets import offsets, quick_probe
from deconfound.estimators.matching.space import Space, fit_space, quick_propensity
from deconfound.table.limits import check_memory
from deconfound.table.spec import Names
from deconfound.table.study import Study

CORRECTED_COLUMNS = 2000


class Matching(BaseEstimator):
    """Nearest-neighbour matching, with Abadie-Imbens standard errors.

    `on` is a transformer (match in its output), a classifier (match on its probability), a
    `CausalEGM` (match on its cross-fitted block z0) or None (standardised covariates). `caliper` is
    the greatest distance allowed in that space. `exact` names covariates that must agree.
    `variance` is "robust" or "homoskedastic".
    """

    def __init__(
        self,
        on: Any = None,
        k: int = 1,
        replace: bool = True,
        caliper: float | None = None,
        exact: Sequence[str] = (),
        bias_correction: bool = True,
        variance: str = "robust",
    ) -> None:
        self.on = on
        self.k = k
        self.replace = replace
        self.caliper = caliper
        self.exact = exact
        self.bias_correction = bias_correction
        self.variance = variance


def check_matching(method: Matching, study: Study) -> None:
    outline, spec = study.outline, study.outline.spec
    arms = len(outline.treatment.levels)
    exact = Names(study.source.columns).expand(
        [method.exact] if isinstance(method.exact, str) else method.exact, "exact"
    )
    groupings = [covariate.name for covariate in outline.encoding.groupings if covariate.name not in exact]
    texts = [covariate.name for covariate in outline.encoding.covariates if covariate.vocabulary]
    for what, refused in {
        f"a dose, and {outline.treatment.name!r} is continuous": arms == 0,
        f"more than two arms, and {outline.treatment.name!r} has {arms}": arms > 2,
        "sampling weights": spec.weights is not None,
        "clusters": spec.cluster is not None or (outline.rows.cluster is not None and outline.rows.groups is None),
        f"free text, as in {listing(texts)}, unless it is excluded": bool(texts),
        f"the levels of {listing(groupings)}, which bear on the treatment, unless they are `exact`": bool(groupings),
        "estimand='overlap'": spec.estimand == "overlap",
    }.items():
        if refused:
            raise DeconfoundError(f"Matching cannot handle {what}. Use method='auto'.")
    if not method.replace and spec.estimand == "ate":
        raise DeconfoundError("Matching without replacement cannot estimate the ATE. Say estimand='att' or 'atc'.")
    require_choice("variance", method.variance, ("robust", "homoskedastic"))
    require_count("k", method.k)
    if method.caliper is not None:
        require_amount("caliper", method.caliper)
    sizes = np.bincount(outline.rows.t.astype(int))
    if method.k > (pool := min(sizes[1 - arm] for arm in asking_arms(spec.estimand, outline.treatment.chosen))):
        raise DeconfoundError(f"k is {method.k}, but there are only {pool} rows to draw matches from.")
    rows, columns = study.design.shape
    if method.bias_correction and columns > CORRECTED_COLUMNS:
        raise DeconfoundError(
            f"Bias correction takes at most {CORRECTED_COLUMNS:,} covariate columns. Use method='auto'."
        )
    check_memory(rows * (36 * columns + 400 + 80 * method.k), "Matching")


@dataclass(frozen=True)
class MatchPredictor:
    """For new rows: the bias-corrected mean outcome of the nearest rows in each arm."""

    space: Space
    sites: Sites
    net: np.ndarray  # each site's mean outcome, less its trend
    slopes: np.ndarray  # (column, arm)
    shifts: np.ndarray  # for each arm
    k: int
    caliper: float
    control: int
    binary: bool

    def at(self, arm: int, x: np.ndarray, stratum: np.ndarray, code: np.ndarray) -> np.ndarray:
        links = self.sites.search(arm, stratum, code, self.k, self.caliper)
        outcome = (
            Pairing(stratum, np.ones(len(x), int), links).average(self.net) + x @ self.slopes[:, arm] + self.shifts[arm]
        )
        return outcome.clip(0, 1) if self.binary else outcome

    def outcomes(self, x: np.ndarray) -> np.ndarray:
        views = [[self.at(arm, self.space.columns(x), *view) for arm in (0, 1)] for view in self.space.views(x)]
        return np.mean(views, 0).T

    def effects(self, x: np.ndarray) -> np.ndarray:
        outcomes = self.outcomes(x)
        return outcomes[:, [1 - self.control]] - outcomes[:, [self.control]]

    def predict(self, x: np.ndarray, t: np.ndarray) -> np.ndarray:
        return self.outcomes(x)[np.arange(len(x)), t.astype(int)]


def _trends(matched: Matched, both: Matched, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each arm's slopes, fitted on the rows that serve as matches, and how they change those rows' weights."""
    slopes, added = np.zeros((x.shape[1], 2)), np.zeros(len(x))
    for arm in (0, 1):
        # An arm that the estimand draws no matches from still needs slopes, for individual effects.
        source = matched if matched.target[matched.arm != arm].any() else both
        used = (source.balancing - source.target) * source.rows.weight * (source.arm == arm)
        asking = source.target * source.rows.weight * (source.arm != arm)
        if used.any():
            some = used > 0
            slopes[:, arm], change = regression(x[some], y[some], used[some], asking @ x / asking.sum())
            added[some] = change * (source is matched)
    return slopes, added


def analyse_matching(study: Study, method: Matching, n_jobs: int | None) -> Fit:
    outline = study.outline
    control, binary = outline.treatment.chosen, bool(outline.outcome.levels)
    rows = replace(outline.rows, cluster=None, groups=None)  # any groups are matched exactly
    arm, everyone = rows.t.astype(int), np.arange(len(rows.t))
    space, x, stratum, code, folds = fit_space(study, method.on, method.exact, n_jobs)
    treated = code[:, 0] if space.is_score else quick_propensity(x, arm != control)
    propensity = np.where(np.arange(2) == control, 1 - treated[:, None], treated[:, None]).clip(1e-9)
    refuse_separation(outline, propensity, in_sample_columns=x.shape[1])

    tasks.report("Matching", 0)
    sites, asking = Sites.of(arm, stratum, code), asking_arms(outline.spec.estimand, control)
    caliper, priority = np.inf if method.caliper is None else float(method.caliper), None
    if not method.replace:  # the hardest to match go first
        away = np.linalg.norm(sites.code - sites.code[sites.arm != asking[0]].mean(0), axis=1)
        priority = sites.code[:, 0] * (-1 if asking == [control] else 1) if space.is_score else away
    ids = everyone if outline.ids is None else np.unique(outline.ids[outline.included], return_inverse=True)[1]
    pairing = Pairing.of(sites, asking, method.k, caliper, priority)
    matched = Matched(
        rows=rows,
        sites=sites,
        pairing=pairing,
        trend=np.zeros((len(x), 2)),
        noise=np.zeros(len(x)),
        extra=np.zeros((2, 2)),
        propensity=propensity,
        rank=ids,
        estimand=outline.spec.estimand,
        control=control,
        binary=binary,
    )
    if matched.target.sum() < 2:
        raise DeconfoundError(
            "Fewer than two rows found a match. Widen the caliper, or match exactly on fewer columns."
        )
    rest = (
        matched
        if len(asking) == 2
        else replace(matched, pairing=Pairing.of(sites, [1 - asking[0]], method.k, caliper, None))
    )
    if not method.replace and outline.ids is not None:  # ids break ties, whatever the rows' order
        matched = matched.by_row()
    tasks.report("Matching", 0.6)

    probe = quick_probe(study, n_jobs)
    offset = offsets(study, probe, n_jobs)
    y = rows.y - offset.values
    slopes, added = (
        _trends(matched, rest, x, y) if method.bias_correction else (np.zeros((x.shape[1], 2)), np.zeros(len(x)))
    )
    trend = x @ slopes
    in_outcome, in_trend = local_differences(sites, y, trend[everyone, arm])
    noise, target = (in_outcome - in_trend) ** 2 / offset.freedom, matched.target * rows.weight
    extra = np.bincount(arm, added * (added + 2 * matched.balancing * rows.weight) * noise, 2).clip(0)
    matched = replace(
        matched, trend=trend + offset.values[:, None], noise=noise, extra=np.diag(extra) / target.sum() ** 2
    )
    if method.variance == "homoskedastic":
        matched = matched.homoskedastic()
    matched = replace(matched, extra=matched.extra + offset.variance * np.array([[1, -1], [-1, 1]]) / 4)

    # Noisy columns average out of the estimate, but not out of one pair. So a pair gets only as much of
    # its own correction as holds between neighbours, and the average correction for the remainder.
    share = float(np.clip(in_outcome @ in_trend / (in_trend @ in_trend + 1e-300), 0, 1))
    outcomes, shifts = np.empty((len(x), 2)), np.zeros(2)
    for other in (0, 1):
        source, imputed = matched if 1 - other in asking else rest, arm != other
        full, partial = (
            replace(source, trend=each + offset.values[:, None]).outcomes[:, other] for each in (trend, share * trend)
        )
        asked = source.target * rows.weight * imputed
        gap = asked @ (full - partial) / max(asked.sum(), 1)
        outcomes[:, other], shifts[other] = partial + gap * imputed, gap * imputed.mean()
    outcomes[np.r_[matched.unmatched(), rest.unmatched()]] = np.nan
    outcomes = outcomes.clip(0, 1) if binary else outcomes
    net = sites.mean(y + offset.groups - share * trend[everyone, arm])
    predictor = MatchPredictor(space, sites, net, share * slopes, shifts, int(method.k), caliper, control, binary)
    effects = outcomes[:, [1 - control]] - outcomes[:, [control]]
    egm = space.maps[0].fitted if folds is not None else None
    notes = _notes(matched, method, asking)
    return Fit(matched, matched.means(), predictor, effects, folds=folds, egm=egm, notes=notes, probe=probe)


def _notes(matched: Matched, method: Matching, asking: list[int]) -> list[str]:
    notes, lost, pairing = [], len(matched.unmatched()), matched.pairing
    if lost:
        notes.append(
            f"{lost:,} of the {np.isin(matched.arm, asking).sum():,} rows to be matched found no match and were "
            "dropped (result.unmatched lists them). That changes the population: the estimate is for the matched "
            f"rows only, and is no longer the {matched.estimand.upper()} of the whole table."
        )
    if short := int(pairing.size @ ((pairing.found > 0) & (pairing.found < method.k))):
        notes.append(
            f"{short:,} rows have fewer than the {method.k} matches asked for, because no more were available."
        )
    return notes
