"""A result as tables and plain values."""

import json
from dataclasses import asdict
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from deconfound.analysis import Findings
from deconfound.estimators.aipw.correction import ArmScores
from deconfound.estimators.dose.correction import DoseScores
from deconfound.report import text
from deconfound.table.study import Outline


def row_labels(outline: Outline) -> np.ndarray:
    """Each analysed row's id, or else its position in the input, from 0."""
    return np.flatnonzero(outline.included) if outline.ids is None else outline.ids[outline.included]


def effects_table(
    found: Findings, effects: np.ndarray, supported: np.ndarray, ids: np.ndarray | None, index: pd.Index | None
) -> pd.DataFrame:
    arms, levels = sorted(found.contrasts), found.outline.treatment.levels
    columns = {
        "estimate" if len(arms) == 1 else f"estimate_{levels[arm]}": effects[:, arms.index(arm)]
        for arm in found.contrasts
    } | {"supported": supported}
    name = str(found.outline.spec.id)
    return pd.DataFrame(({} if ids is None else {"id" if name in columns else name: ids}) | columns, index=index)


def individual_effects(found: Findings) -> pd.DataFrame:
    outline = found.outline
    effects = np.full((len(outline.included), len(found.contrasts)), np.nan)
    effects[outline.included] = np.where(outline.rows.observed[:, None], found.fit.effects, np.nan)
    return effects_table(found, effects, ~np.isnan(effects).any(1), outline.ids, outline.index)


def scores(found: Findings) -> pd.DataFrame:
    fit, rows, treatment = found.fit, found.outline.rows, found.outline.treatment
    columns: dict[str, Any] = {"row": row_labels(found.outline), "weight": rows.weight}
    if fit.folds is not None:
        columns["fold"] = fit.folds[0]
    if isinstance(fit.scores, DoseScores):
        columns |= {"outcome_fitted": fit.scores.fitted, "expected_dose_score": fit.scores.expected}
    else:
        columns["balancing_weight"] = fit.scores.balancing
        chances = fit.scores.propensity
        if isinstance(fit.scores, ArmScores) and fit.scores.estimand == "ate":
            chances = np.maximum(chances, fit.scores.floor)  # as they enter the weights
        for arm in treatment.order:
            columns[f"outcome_{treatment.levels[arm]}"] = fit.scores.outcomes[:, arm]
            columns[f"propensity_{treatment.levels[arm]}"] = chances[:, arm]
    if found.method.kind != "plug-in":
        for arm, estimate in found.estimates.items():
            name = "score" if len(found.contrasts) == 1 else f"score_{treatment.levels[arm]}"
            influence = fit.scores.linearised(arm).influence
            columns[name] = estimate.value + influence - np.average(influence, weights=rows.weight)
    return pd.DataFrame(columns)


def as_dict(found: Findings) -> dict[str, Any]:
    outline, effects = found.outline, found.effects()
    single = len(found.contrasts) == 1
    out: dict[str, Any] = {
        name: effects[name][0] if single else None for name in ("estimate", "std_error", "ci_low", "ci_high")
    }
    out |= {
        "n_used": found.n_used,
        "warnings": found.warnings,
        "headline": " ".join(text.headline(found)),
        "treatment_type": "discrete" if outline.treatment.levels else "continuous",
        "method": found.method.name,
        "n_rows": len(outline.included),
        "n_missing_outcome": len(outline.rows.t) - found.n_used,
        "excluded": outline.exclusions,
        "crude": {name: found.crude()[arm] for arm, name in found.contrasts.items()},
        "effects": effects.to_dict("records"),
    }
    if not outline.treatment.levels:
        out["curve"] = found.curve().to_dict("records")
    if found.fit.learners is not None:
        out["learners"] = found.fit.learners.to_dict("records")
    out |= {"spec": asdict(outline.spec), "data_sha256": outline.digest, "versions": found.versions}
    return json.loads(json.dumps(out), parse_constant=lambda _: None)


def notebook_html(found: Findings) -> str:
    lead = text.headline(found)
    notes = "".join(f"<li>{escape(warning)}</li>" for warning in found.warnings if warning not in lead)
    table = text.shown(found.effects()).to_html(index=False, escape=True)
    # These classes keep MathJax away from dollar signs in the user's names.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(" ".join(lead))}</p>{table}<ul>{notes}</ul></div>'
