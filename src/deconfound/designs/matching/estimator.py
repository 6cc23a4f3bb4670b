"""Matching as a method of `estimate`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from deconfound import tasks
from deconfound.designs.arms.estimator import refuse_separation
from deconfound.designs.arms.exposure import ByArm
from deconfound.designs.matching.correction import linear_trends
from deconfound.designs.matching.embedding import fit_space, quick_propensity
from deconfound.designs.matching.individual import imputed, share_that_holds
from deconfound.designs.matching.matched import Matched
from deconfound.designs.matching.offsets import Offsets, offsets, quick_probe, with_outcomes
from deconfound.designs.matching.pairs import unmatched, untied
from deconfound.designs.matching.predictor import MatchPredictor
from deconfound.designs.matching.sites import Pairing, Sites
from deconfound.designs.matching.variance import SamplingError, local_differences, pooled_noise
from deconfound.designs.steps import design_steps
from deconfound.errors import DeconfoundError, listing, require_amount, require_choice, require_count
from deconfound.findings import Finding, finding
from deconfound.fit import BALANCING, Answer, ByRow, Estimator, Fit
from deconfound.inference.effects import Means
from deconfound.inference.estimates import effective_size
from deconfound.inference.peers import members_of
from deconfound.inference.scores import ArmScores
from deconfound.io.limits import check_memory
from deconfound.io.names import Names
from deconfound.learners.autoencoder import Autoencoder
from deconfound.learners.egm.estimator import CausalEGM
from deconfound.learners.propensity_net import PropensityNet
from deconfound.study.study import Study

CORRECTED_COLUMNS = 2000  # the regression takes time as their cube


class Matching(BaseEstimator):
    """Nearest-neighbour matching, with the standard errors of Abadie and Imbens.

    Args:
        on: A transformer (match in its output), a classifier (on its probability), a `CausalEGM` (on its cross-fitted
            block z0) or None (on the standardised covariates).
        k: Matches for each row. With replacement, all that tie with the kth are kept.
        replace: Whether a row may serve as a match more than once. False needs `estimand="att"` or `"atc"`.
        caliper: The greatest distance allowed: a difference in probability for a classifier, and otherwise Euclidean.
        exact: Columns that must agree. They count as covariates.
        bias_correction: How to correct each match for the differences that remain: "linear" (Abadie and Imbens's
            regression), "model" (a cross-fitted outcome model) or False. True means "model" in the space of one of
            this package's networks, whose neighbours can be far apart, and "linear" otherwise.
        variance: "robust" or "homoskedastic".

    Examples:
        >>> import deconfound as dc
        >>> data = dc.datasets.binary(500, 4).data
        >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Matching(k=2), estimand="att")
        >>> result.matches.columns.tolist()
        ['unit', 'match', 'distance', 'weight']
    """

    def __init__(
        self,
        on: Any = None,
        k: int = 1,
        replace: bool = True,
        caliper: float | None = None,
        exact: Sequence[str] = (),
        bias_correction: bool | str = True,
        variance: str = "robust",
    ) -> None:
        self.on = on
        self.k = k
        self.replace = replace
        self.caliper = caliper
        self.exact = exact
        self.bias_correction = bias_correction
        self.variance = variance


def _asking_arms(study: Study) -> list[int]:
    """Those whose rows make the estimand's population."""
    return np.flatnonzero(
        members_of(np.arange(2), study.outline.spec.estimand, study.outline.treatment.chosen)
    ).tolist()


def _check(method: Matching, study: Study) -> None:
    covariates = study.outline.encoding.covariates
    exact = Names(study.source.columns).expand(_exact(method), "exact")
    if texts := [each.name for each in covariates if each.vocabulary]:
        raise DeconfoundError(
            f"Matching cannot handle free text, as in {listing(texts)}, unless it is excluded. Use method='auto'."
        )
    if groupings := [each.name for each in covariates if each.grouping and each.name not in exact]:
        raise DeconfoundError(
            f"Matching cannot handle the levels of {listing(groupings)}, which bear on the treatment, unless they are "
            "`exact`. Use method='auto'."
        )
    if not method.replace and study.outline.spec.estimand == "ate":
        raise DeconfoundError("Matching without replacement cannot estimate the ATE. Say estimand='att' or 'atc'.")
    require_choice("variance", method.variance, ("robust", "homoskedastic"))
    require_count("k", method.k)
    if method.caliper is not None:
        require_amount("caliper", method.caliper)
    sizes = np.bincount(study.rows.t.astype(int))
    if method.k > (pool := min(sizes[1 - arm] for arm in _asking_arms(study))):
        raise DeconfoundError(f"k is {method.k}, but there are only {pool} rows to draw matches from.")
    rows, columns = study.matrix.shape
    if _correction(method) == "linear" and columns > CORRECTED_COLUMNS:
        raise DeconfoundError(
            f"Bias correction takes at most {CORRECTED_COLUMNS:,} covariate columns. Use method='auto'."
        )
    check_memory(rows * (36 * columns + 400 + 80 * method.k), "Matching")


def _caliper(method: Matching) -> float:
    return np.inf if method.caliper is None else float(method.caliper)


def _difficulty(sites: Sites, arm: int, control: int, *, is_score: bool) -> np.ndarray:
    """How hard each site is to match, were it of `arm`: its chance of that arm, or its distance from the other's."""
    if is_score:
        return -sites.code[:, 0] if arm == control else sites.code[:, 0]
    return np.linalg.norm(sites.code - sites.code[sites.arm != arm].mean(0), axis=1)


def _match(method: Matching, study: Study, sites: Sites, *, is_score: bool) -> tuple[Pairing, Pairing]:
    """The estimand's matches; and the converse ones, of any arm that it leaves out, for individual effects."""
    asking = _asking_arms(study)
    caliper = _caliper(method)
    control = study.outline.treatment.chosen
    priority = None if method.replace else _difficulty(sites, asking[0], control, is_score=is_score)
    pairs = Pairing.of(sites, asking, method.k, caliper, priority)
    if pairs.size @ (pairs.found > 0) < 2:
        raise DeconfoundError(
            "Fewer than two rows found a match. Widen the caliper, or match exactly on fewer columns."
        )
    if len(asking) == 2:
        return pairs, pairs
    converse = Pairing.of(sites, [1 - asking[0]], method.k, caliper, None)
    ids_break_ties = not method.replace and sites.rank is not None
    return untied(pairs) if ids_break_ties else pairs, converse


def _means(error: SamplingError, offset: Offsets, control: int, *, binary: bool) -> Means:
    halves = np.where(np.arange(2) == control, -0.5, 0.5)  # of a move of the effect, for each arm
    arms = error.arms().allowing({name: moves * halves for name, moves in offset.allowances.items()})
    weight = error.matched.balancing * error.matched.rows.weight
    sizes = np.array([effective_size(weight[own]) for own in error.matched.received.T])
    return Means.of(arms, control=control, binary=binary, sizes=sizes)


def _by_row(
    error: SamplingError, local: np.ndarray, propensity: np.ndarray, study: Study, folds: np.ndarray | None
) -> ByRow:
    matched = error.matched
    control = study.outline.treatment.chosen
    rows, balancing = matched.rows, matched.balancing
    influence = error.influence(local) * (-1 if control else 1) * rows.weight.sum() / rows.weight
    scores = ArmScores(
        rows=rows,
        control=control,
        binary=bool(study.outline.outcome.levels),
        population=matched.population,
        predicted=matched.trend,
        riesz=matched.received * balancing[:, None],
        residual=matched.residual,
        received=matched.received,
        response=np.ones(len(balancing)),
        local_noise=error.noise,
        propensity=propensity,
        folds=folds,
    )
    columns = {BALANCING: balancing, "outcome": matched.outcomes, "propensity": propensity}
    return ByRow(study.roster, scores, influence[:, None], columns)


def _estimate(method: Matching, study: Study, n_jobs: int | None) -> Fit:
    _check(method, study)
    control = study.outline.treatment.chosen
    binary = bool(study.outline.outcome.levels)
    rows = replace(study.rows, cluster=None, groups=None)  # any groups are matched exactly
    space, x, stratum, code, folds = fit_space(study, method.on, _exact(method), n_jobs)
    chance = code[:, 0] if space.is_score else quick_propensity(x, rows.t != control)
    propensity = np.where(np.arange(2) == control, 1 - chance[:, None], chance[:, None]).clip(1e-9)
    refuse_separation(study, propensity, in_sample_columns=x.shape[1])

    tasks.report("Matching", 0)
    by_id = None if study.roster.ids is None else np.unique(study.roster.labels(), return_inverse=True)[1]
    sites = Sites.of(rows.t.astype(int), stratum, code, by_id)
    pairs, converse_pairs = _match(method, study, sites, is_score=space.is_score)
    tasks.report("Matching", 0.6)

    # The trend is what models foretell of the outcome, and then a line through what they leave.
    offset = offsets(study, whole_model=_correction(method) == "model", n_jobs=n_jobs)
    matched, converse = (Matched(rows, each, offset.values) for each in (pairs, converse_pairs))
    left = matched.residual
    # Rows with one score differ widely in their covariates, so there the line follows a whole model too.
    linear = bool(method.bias_correction) and (offset.model is None or space.is_score)
    slopes = np.zeros((x.shape[1], 2))
    correcting = np.zeros(len(x))
    if linear:
        slopes, correcting = linear_trends(matched, converse, x, left)
    line = x @ slopes
    matched = replace(matched, trend=offset.values + line)

    in_outcome, in_line = local_differences(sites, left, line[matched.received])
    local = (in_outcome - in_line) * np.sqrt(offset.noise)
    if method.variance == "robust":
        error = SamplingError(matched, local**2, correcting, study.inflation)
    else:
        error = SamplingError(matched, np.full(len(x), pooled_noise(matched)), np.zeros(len(x)), study.inflation)

    share = share_that_holds(in_outcome, in_line)
    matchings = [matched if 1 - arm in _asking_arms(study) else converse for arm in (0, 1)]
    single = imputed(matchings, matched.trend, offset.values + share * line)
    outcomes = single.outcomes.clip(0, 1) if binary else single.outcomes
    effects = outcomes[:, [1 - control]] - outcomes[:, [control]]
    effects[np.r_[unmatched(pairs), unmatched(converse_pairs)]] = np.nan
    predictor = MatchPredictor(
        space=space,
        sites=sites,
        net=sites.mean(left + offset.groups - share * line[matched.received]),
        slopes=share * slopes,
        shifts=single.shifts + offset.lacking(study, n_jobs),
        k=int(method.k),
        caliper=_caliper(method),
        control=control,
        binary=binary,
        model=offset.model,
    )
    answer = Answer(
        means=[_means(error, offset, control, binary=binary)],
        crude=ByArm(study.outline).crude(rows),
        steps=_steps(method, by_model=offset.model is not None, linear=linear) + design_steps(study),
        findings=offset.findings + _shortfalls(method, pairs, study.outline.spec.estimand),
    )
    return Fit(
        answer,
        replace(_by_row(error, local, propensity, study, folds), effects=effects, record=pairs),
        predictor,
        egm=None if folds is None else space.maps[0].fitted,
        probe=partial(quick_probe, study, n_jobs),
    )


def _fit(method: Matching, study: Study, n_jobs: int | None) -> Fit:
    with tasks.limited_to(n_jobs):
        return _estimate(method, study, n_jobs)


def _steps(method: Matching, *, by_model: bool, linear: bool) -> list[Finding]:
    on = "the standardised covariates" if method.on is None else type(method.on).__name__
    steps = [finding("matched", k=int(method.k), replace=bool(method.replace), on=on)]
    if method.caliper is not None:
        steps.append(finding("caliper", caliper=float(method.caliper)))
    if method.exact:
        steps.append(finding("matched_exactly", names=list(_exact(method))))
    if by_model:
        steps.append(finding("matches_modelled"))
    if linear:
        steps.append(finding("matches_corrected"))
    steps.append(
        finding("matching_variance", variance=method.variance) if method.replace else finding("pairs_variance")
    )
    return steps


def _shortfalls(method: Matching, pairs: Pairing, estimand: str) -> list[Finding]:
    size = pairs.size
    found = pairs.found
    findings = []
    if lost := int(size @ (found == 0)):
        findings.append(finding("unmatched", rows=lost, asked=int(size.sum()), estimand=estimand))
    if short := int(size @ ((found > 0) & (found < method.k))):
        findings.append(finding("few_matches", rows=short, k=int(method.k)))
    return findings


def _correction(method: Matching) -> str | None:
    if isinstance(method.bias_correction, str):
        require_choice("bias_correction", method.bias_correction, ("linear", "model"))
        return method.bias_correction
    own = isinstance(method.on, Autoencoder | PropensityNet | CausalEGM)
    return ("model" if own else "linear") if method.bias_correction else None


def _exact(method: Matching) -> tuple[str, ...]:
    return (method.exact,) if isinstance(method.exact, str) else tuple(method.exact)


def _rows_taken(method: Matching, study: Study, n_jobs: int | None) -> Study:
    _check(method, study)
    return with_outcomes(study, n_jobs)


def matching(method: Matching) -> Estimator:
    return Estimator(
        "matching",
        partial(_fit, method),
        fewest_in_arm=3,
        exact=_exact(method),
        handles=("groups", "missing outcomes", "att"),
        rows_taken=partial(_rows_taken, method),
    )
