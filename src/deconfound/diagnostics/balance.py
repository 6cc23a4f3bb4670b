"""How the covariates differ between arms, or vary with the dose, before and after adjustment."""

from functools import partial

import numpy as np
import pandas as pd

from deconfound.diagnostics.verdict import with_verdict
from deconfound.errors import listing
from deconfound.estimators.aipw.correction import ArmScores
from deconfound.estimators.dose.correction import DoseScores
from deconfound.estimators.matching.matched import Matched
from deconfound.inference.intervals import effective_size
from deconfound.nuisance.crossfit import over_rows
from deconfound.table.encoding import Feature
from deconfound.table.study import Study

BALANCED = 0.1


def _sums(groups: int, x: np.ndarray, group: np.ndarray, weights: np.ndarray) -> np.ndarray:
    out = np.zeros((1, groups, weights.shape[1] + 1, x.shape[1]))
    for k in range(groups):
        own, weight = x[group == k].astype(float), weights[group == k]
        out[0, k, :-1], out[0, k, -1] = weight.T @ own, weight[:, 0] @ np.square(own, out=own)
    return out


def _moments(study: Study, group: np.ndarray, weights: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """(group, weight, column): sums under each weight, then sums of squares under the first."""
    jobs = [(partial(_sums, int(group.max()) + 1), None)]
    return np.sum(
        [values.sum(0) for *_, values in over_rows("Balance", study.design, jobs, [group, weights], n_jobs)], 0
    )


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


def balance(
    study: Study, scores: ArmScores | DoseScores | Matched, n_jobs: int | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The balance table, and the table of covariates by arm."""
    outline, rows = study.outline, scores.rows
    features, levels = outline.encoding.features, outline.treatment.levels
    shown = np.array([f.measured for f in features])
    labels, sign = np.array([f.label for f in features], object), np.sign([f.scale for f in features])
    if isinstance(scores, DoseScores):
        doses = np.c_[rows.t - np.average(rows.t, weights=rows.weight), scores.surprise()]
        doses /= np.sqrt(np.average(doses**2, 0, rows.weight))
        group, weights = (np.zeros(len(doses), np.int8), rows.weight[:, None] * np.c_[np.ones(len(doses)), doses])
    else:
        group, weights = rows.t.astype(np.int8), np.c_[rows.weight, rows.weight * scores.balancing]
    totals = np.stack([np.bincount(group, column) for column in weights.T], 1)
    sums = _moments(study, group, weights, n_jobs)
    mean, square = sums[:, 0] / totals[:, :1], sums[:, -1] / totals[:, :1]
    variance = (square - mean**2).clip(0)

    described, binary = {"covariate": labels}, np.array([f.binary for f in features])
    for arm in outline.treatment.order or [0]:
        suffix = f": {levels[arm]}" if levels else ""
        described[f"mean{suffix}"], spread = _among_present(features, mean[arm], square[arm])
        described[f"sd{suffix}"] = np.where(binary, np.nan, spread)

    coded = [j for j, feature in enumerate(features) if feature.kind == "code"]
    numbers = study.design.take(np.arange(len(group)), np.array(coded)).astype(int) + 1 if coded else np.zeros((0, 0))
    codes = {features[j].column: column for j, column in zip(coded, numbers.T, strict=True)}
    if isinstance(scores, DoseScores):
        before, after = sign * sums[0, 1:3] / totals[0, 0] / np.sqrt(variance[0] + 1e-12)
        table = pd.DataFrame({"covariate": labels, "before": before, "after": after})[shown]
        shares = (rows.weight / rows.weight.sum())[:, None] * doses
        table = pd.concat([table, _whole(codes, rows.weight, shares)])
    else:
        sizes = np.array([effective_size(rows.weight[group == arm]) for arm in range(len(levels))])
        variance = variance * np.where(binary, 1, (sizes / np.maximum(sizes - 1, 1))[:, None])
        adjusted, control, parts = sums[:, 1] / totals[:, 1:], scores.control, []
        for arm in outline.treatment.order[1:]:
            spread = variance[{"att": [arm], "atc": [control]}.get(scores.estimand, [arm, control])].mean(0)
            unit = sign / np.sqrt(np.where(spread > 1e-6, spread, 1))  # else the whole table's SD
            columns = {"covariate": labels, **({"arm": levels[arm]} if len(levels) > 2 else {})}
            before, after = (mean[arm] - mean[control]) * unit, (adjusted[arm] - adjusted[control]) * unit
            parts.append(pd.DataFrame(columns | {"before": before, "after": after})[shown])
            shares = weights / totals[group] * ((group == arm).astype(float) - (group == control))[:, None]
            parts.append(_whole(codes, rows.weight, shares).assign(**{k: v for k, v in columns.items() if k == "arm"}))
        table = pd.concat(parts)
    table, texts = (
        table.reset_index(drop=True).infer_objects(),
        [c.name for c in outline.encoding.covariates if c.vocabulary],
    )
    return with_verdict(table, _verdict(table, scores, texts)), pd.DataFrame(described)[shown].reset_index(drop=True)


def _verdict(table: pd.DataFrame, scores: ArmScores | DoseScores | Matched, texts: list[str]) -> str:
    measure = "correlation with the dose" if isinstance(scores, DoseScores) else "standardised difference"
    before, after = table["before"].abs(), table["after"].abs()
    facts = (
        f"The largest {measure} was {before.max():.2f} ({table['covariate'][before.idxmax()]}), and is now "
        f"{after.max():.2f} ({table['covariate'][after.idxmax()]})."
    )
    if texts:
        facts += (
            f" The text in {listing(texts)} is checked by its topics only, so a single word may still be unbalanced."
        )
    if after.max() <= BALANCED:
        return f"All {'measures' if texts else 'covariates'} are balanced to within {BALANCED}. {facts}"
    remedy = "Matching's bias correction, if on, removes only its linear part." if isinstance(scores, Matched) else (
        "The estimate relies on the outcome model to adjust for what remains."
    )  # fmt: skip
    return (
        f"{(after > BALANCED).sum():,} of {len(table):,} measures exceed {BALANCED} after adjustment. {facts} {remedy}"
    )
