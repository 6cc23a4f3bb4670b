"""Name the rows that lack comparable ones, where one covariate tells them apart."""

import numpy as np

from deconfound.findings import Finding, finding
from deconfound.io.amounts import is_amount
from deconfound.study.encoding import Encoding, Feature
from deconfound.study.study import Study

SLACK = 1e-3  # of a rounding step, for the encoded values' single precision


def _nameable(encoding: Encoding) -> dict[int, Feature]:
    """By their place: amounts, and the levels that enough rows share to be named."""
    amounts = {each.name for each in encoding.covariates if is_amount(each.style)}
    rare = {(each.name, level) for each in encoding.covariates for level in each.rare}
    return {
        j: each
        for j, each in enumerate(encoding.features)
        if (each.kind == "level" and (each.column, each.level) not in rare)
        or (each.kind == "number" and each.column in amounts)
    }


def absences(study: Study, population: np.ndarray, least: float) -> list[Finding]:
    """The largest part of the population, if over `least`, that lies beyond all of an arm's values of a covariate."""
    encoding = study.outline.encoding
    treatment = study.outline.treatment
    features = _nameable(encoding)
    if not features:
        return []
    centre, scale = np.array([(each.centre, each.scale) for each in features.values()]).T
    blank = np.array([bool(encoding.columns(each.column, "missing")) for each in features.values()])
    step = 10 ** (np.floor(np.log10(np.abs(scale))) - 1)  # a bound is rounded outwards, so it is no row's own value

    def both_ways(x: np.ndarray) -> np.ndarray:
        """(row, side, feature), in steps, and NaN where blank. The second side is negated."""
        x = x[:, list(features)]
        return (np.where(blank & (x == 0), np.nan, x * scale + centre) / step)[:, None] * [[1], [-1]]

    lowest = np.full((len(treatment.levels), 2, len(features)), np.nan)
    for block, x in study.matrix.blocks():
        for arm, own in enumerate(lowest):
            np.fmin(own, np.fmin.reduce(both_ways(x[study.rows.t[block] == arm]), 0, initial=np.nan), out=own)
    bounds = np.floor(lowest + SLACK)
    beyond = np.zeros(bounds.shape)
    for block, x in study.matrix.blocks():
        values = both_ways(x) + SLACK
        beyond += [np.einsum("r,rsf->sf", population[block], values < each) for each in bounds]
    share = float(beyond.max() / population.sum())
    if share <= least:
        return []
    arm, above, k = map(int, np.unravel_index(beyond.argmax(), beyond.shape))
    feature = list(features.values())[k]
    bound = float(bounds[arm, above, k] * step[k])
    who = {"name": feature.column, "level": feature.level, "bound": -bound if above else bound, "above": bool(above)}
    return [finding("arm_absent", share=share, treatment=treatment.name, arm=treatment.levels[arm], **who)]
