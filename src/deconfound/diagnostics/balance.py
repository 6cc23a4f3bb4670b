"""How the covariates differ between arms, or vary with the dose, before and after adjustment."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from deconfound.analysis import Analysis, Table, remembered
from deconfound.errors import DeconfoundError
from deconfound.findings import finding
from deconfound.inference.intervals import effective_size
from deconfound.inference.scores import Scores
from deconfound.table.encoding import RARE, Encoding, Feature
from deconfound.table.mapping import over_rows
from deconfound.table.study import Study

BALANCED = 0.1


def _pooling(encoding: Encoding) -> tuple[list[Feature], sparse.csr_array]:
    """The measures that may be shown, and the map to them from the matrix. A covariate's rare levels become one."""
    measures: dict[object, Feature] = {}
    places, loadings = [], []
    for covariate in encoding.covariates:
        for j, feature in zip(encoding.columns(covariate.name), covariate.features, strict=True):
            if not feature.measured:
                continue
            if rare := feature.kind == "level" and feature.level in covariate.rare:
                share = feature.centre + (measures[covariate.name].centre if covariate.name in measures else 0)
                measures[covariate.name] = replace(feature, level=RARE, centre=share, scale=1.0)
            else:
                measures[j] = feature
            places.append((j, covariate.name if rare else j))
            loadings.append(feature.scale if rare else 1.0)
    number = {key: k for k, key in enumerate(measures)}
    index = np.array([(j, number[key]) for j, key in places], int).reshape(-1, 2).T
    return list(measures.values()), sparse.csr_array((loadings, tuple(index)), (len(encoding.features), len(measures)))


def _sums(groups: int, pooling: sparse.csr_array, x: np.ndarray, group: np.ndarray, weights: np.ndarray) -> np.ndarray:
    out, as_they_are = np.zeros((1, groups, weights.shape[1] + 1, pooling.shape[1])), pooling.shape[1] == x.shape[1]
    for k in range(groups):
        own, weight = x[group == k].astype(float), weights[group == k]
        own = own * pooling.diagonal() if as_they_are else own @ pooling
        out[0, k, :-1], out[0, k, -1] = weight.T @ own, weight[:, 0] @ np.square(own, out=own)
    return out


def _moments(analysis: Analysis, group: np.ndarray, weights: np.ndarray) -> tuple[list[Feature], np.ndarray]:
    """The measures, and (group, weight, measure): their sums under each weight, then of squares under the first."""
    design = analysis.origin("balance()").study.design
    if not design.shape[1]:
        raise DeconfoundError("This study has no covariates to balance.")
    measures, pooling = _pooling(design.encoding)
    jobs = [(partial(_sums, int(group.max()) + 1, pooling), None)]
    parts = over_rows("Balance", design, jobs, [group, weights], analysis.n_jobs)
    return measures, np.sum([values.sum(0) for *_, values in parts], 0)


def _among_present(features: list[Feature], mean: np.ndarray, square: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means and standard deviations in the covariates' own units, missing values (held as 0) set aside."""
    centre, scale = np.array([(f.centre, f.scale) for f in features]).T
    absent = {f.column: centre[j] + scale[j] * mean[j] for j, f in enumerate(features) if f.kind == "missing"}
    present = np.array([1 - (f.kind != "missing") * absent.get(f.column, 0) for f in features])
    present = np.where(present > 1e-6, present, np.nan)
    return centre + scale * mean / present, np.abs(scale) * np.sqrt((square / present - (mean / present) ** 2).clip(0))


def _whole(codes: dict[str, np.ndarray], weight: np.ndarray, shares: np.ndarray) -> pd.DataFrame:
    """For each column of many levels, the largest imbalance that any scoring of them has, less what chance gives.

    `shares` has each row's signed part in a difference of means, before adjustment and after. For two arms the measure
    is Yang and Dalton's, "A Unified Approach to Measuring the Effect Size between Two Groups Using SAS".
    """
    lines = []
    for name, level in codes.items():
        sizes, line = np.bincount(level, weight) / weight.sum() + 1e-100, []
        for signed in shares.T:
            total, squares, fourths = (np.bincount(level, signed**power) for power in (1, 2, 4))
            excess, chance = (
                (total**2 - squares) @ (1 / sizes),
                np.sqrt(2 * (squares**2 - fourths).clip(0) @ sizes**-2.0),
            )
            line.append(np.sqrt(excess) if excess > 2 * chance else 0.0)
        lines.append((f"{name} (all levels)", *line))
    return pd.DataFrame(lines, columns=["covariate", "before", "after"]).astype({"before": float, "after": float})


def _codes(study: Study) -> dict[str, np.ndarray]:
    features = study.design.encoding.features
    coded = [j for j, feature in enumerate(features) if feature.kind == "code"]
    numbers = study.design.take(np.arange(len(study.rows.t)), np.array(coded)) if coded else np.zeros((0, 0))
    return {features[j].column: column.astype(int) + 1 for j, column in zip(coded, numbers.T, strict=True)}


def _correlations(analysis: Analysis, scores: Scores, codes: dict[str, np.ndarray]) -> pd.DataFrame:
    weight, t = scores.rows.weight, scores.rows.t
    doses = np.c_[t - np.average(t, weights=weight), scores.treatment_residual]
    shares = (weight / weight.sum())[:, None] * np.c_[np.ones(len(t)), doses / np.sqrt(np.average(doses**2, 0, weight))]
    measures, [[mean, *products, square]] = _moments(analysis, np.zeros(len(t), np.int8), shares)
    before, after = np.sign([f.scale for f in measures]) * products / np.sqrt((square - mean**2).clip(0) + 1e-12)
    table = pd.DataFrame({"covariate": [f.label for f in measures], "before": before, "after": after})
    return pd.concat([table, _whole(codes, weight, shares[:, 1:])])


def _differences(analysis: Analysis, scores: Scores, codes: dict[str, np.ndarray]) -> pd.DataFrame:
    rows, treatment, control, parts = scores.rows, analysis.outline.treatment, scores.control, []
    group, weights = rows.t.astype(np.int8), np.c_[rows.weight, rows.weight * scores.balancing]
    shares = weights / np.stack([np.bincount(group, column) for column in weights.T], 1)[group]
    measures, moments = _moments(analysis, group, shares)
    mean, adjusted, square = moments.transpose(1, 0, 2)
    sizes = np.array([effective_size(rows.weight[group == arm]) for arm in range(len(mean))])
    bessel = np.where([f.binary for f in measures], 1, (sizes / np.maximum(sizes - 1, 1))[:, None])
    variance, sign = (square - mean**2).clip(0) * bessel, np.sign([f.scale for f in measures])
    for arm in treatment.order[1:]:
        spread = variance[{"att": [arm], "atc": [control]}.get(analysis.outline.spec.estimand, [arm, control])].mean(0)
        unit = sign / np.sqrt(np.where(spread > 1e-6, spread, 1))  # else the whole table's SD
        named = {"arm": treatment.levels[arm]} if len(mean) > 2 else {}
        sides = {"before": (mean[arm] - mean[control]) * unit, "after": (adjusted[arm] - adjusted[control]) * unit}
        parts.append(pd.DataFrame({"covariate": [f.label for f in measures]} | named | sides))
        signed = shares * ((group == arm).astype(float) - (group == control))[:, None]
        parts.append(_whole(codes, rows.weight, signed).assign(**named))
    return pd.concat(parts)


@remembered
def balance(analysis: Analysis) -> Table:
    """Standardised differences, or correlations with a dose, before and after adjustment."""
    origin, outline = analysis.origin("balance()"), analysis.outline
    measure = _differences if outline.treatment.levels else _correlations
    table = measure(analysis, origin.fit.scores, _codes(origin.study)).reset_index(drop=True).infer_objects()
    before, after = table["before"].abs(), table["after"].abs()
    texts = [covariate.name for covariate in outline.encoding.covariates if covariate.vocabulary]
    largest = finding(
        "largest_difference" if outline.treatment.levels else "largest_correlation",
        before=[before.max(), table["covariate"][before.idxmax()]],
        after=[after.max(), table["covariate"][after.idxmax()]],
    )
    facts = [largest] + [finding("text_by_topics", names=texts)] * bool(texts)
    if after.max() <= BALANCED:
        return Table(table, [finding("balanced", whole=not texts, limit=BALANCED), *facts])
    verdict = finding("unbalanced", measures=int((after > BALANCED).sum()), of=len(table), limit=BALANCED)
    return Table(table, [verdict, *facts, finding("rest_to_the_model")])


@remembered
def covariates(analysis: Analysis) -> Table:
    """Each measure's mean and standard deviation, by arm."""
    rows, treatment = analysis.origin("The table of covariates").study.rows, analysis.outline.treatment
    group = (rows.t * bool(treatment.levels)).astype(np.int8)
    measures, moments = _moments(analysis, group, (rows.weight / np.bincount(group, rows.weight)[group])[:, None])
    described: dict[str, object] = {"covariate": [f.label for f in measures]}
    for arm in treatment.order or [0]:
        suffix = f": {treatment.levels[arm]}" if treatment.levels else ""
        described[f"mean{suffix}"], spread = _among_present(measures, *moments[arm])
        described[f"sd{suffix}"] = np.where([f.binary for f in measures], np.nan, spread)
    return Table(pd.DataFrame(described))
