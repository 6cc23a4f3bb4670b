"""Rewrites what release 0.1.0 saved as the records of version 2.

Its files name each object by its class at the time, and hold held-out predictions where later ones hold scores.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from deconfound.storage.old.records import Old
from deconfound.storage.old.version_1.analysis import analysis
from deconfound.storage.old.version_1.dose import answer_for_a_dose
from deconfound.storage.old.version_2 import converted

RENAMED = {
    **{name: name.lower() for name in ("Spec", "Variable", "Rows", "Feature", "Covariate", "Encoding", "Scaler")},
    **{name: name.lower() for name in ("Arms", "Dose", "Splines", "Trees", "Curve", "Links", "Sites", "Pairing")},
    "Config": "egm layout",
    "EGMModel": "egm model",
    "Features": "learner inputs",
    "Fitted": "fold model",
    "Linear": "ridge",
    "Encoder": "autoencoder",
    "Scorer": "propensity network",
    "Confounders": "confounder block",
    "Space": "matching space",
    "DoseBasis": "dose basis",
    "Support": "dose support",
    "MatchPredictor": "match predictor",
    "Units": "outcome units",
    "Pooling": "effect shrinkage",
}
# The fields that version 2 added, with the values that leave a record as it was.
ADDED: dict[str, dict[str, Any]] = {
    "Spec": dict.fromkeys(("time", "horizon", "propensity"))
    | dict.fromkeys(("censored", "competing", "negative_controls", "subgroups"), ())
    | {"missing": {}, "labels": {}},
    "Covariate": {"grouping": False, "vocabulary": None, "width": 0, "blanks": (), "extent": None},
    "Rows": dict.fromkeys(("crossing", "groups", "chance", "time", "status")),
    "Features": {"texts": [], "lexicons": []},
    "EGMModel": {"embedded": (), "anchors": {}, "network_weights": {}},
    "Trees": {"columns": None},
    "Pooling": {"bounds": None},
    "MatchPredictor": {"model": None},
}
NO_BLANKS_OR_GROUPS = dict.fromkeys(("groups", "hidden", "learned"))


def _outcome_model(old: Old) -> Old:
    if old.saved_kind == "egm model":
        return old
    return Old("regression", regressor=old.outcome, **old.without("outcome", "arms"))


def _treatment_model(old: Old) -> Old:
    if old.saved_kind == "egm model":
        return Old("egm treatment head", model=old)
    arms = old.coding.saved_kind == "arms"
    units = {"centre": 0.0, "scale": 1.0, "bounds": (-4.0, 4.0)}
    models = [Old("regression", regressor=each, coding=Old("no treatment"), binary=arms, **units) for each in old.arms]
    return Old("one against the rest", models=models) if arms else models[0]


def _ensembles(old: Old) -> dict[str, Old]:
    """One ensemble held the models of both the outcome and the treatment."""

    def part(weights: np.ndarray, model: Callable[[Old], Old]) -> Old:
        used = np.flatnonzero(weights.any(1))
        models = [old.models[m].changed(model=model(old.models[m].model)) for m in used]
        return Old("ensemble", models=models, weights=weights[used])

    return {
        "outcome": part(old.outcome_weights, _outcome_model),
        "treatment": part(old.treatment_weights[:, None], _treatment_model),
    }


def _arm_predictor(old: Old) -> Old:
    fields = old.without("ensemble", "pooling") | _ensembles(old.ensemble) | NO_BLANKS_OR_GROUPS
    return Old("arm predictor", **fields, shrinkage=old.pooling, level=0.0)


def _dose_predictor(old: Old) -> Old:
    fields = old.without("ensemble") | _ensembles(old.ensemble) | NO_BLANKS_OR_GROUPS
    return Old("dose predictor", **fields, score_curve=None)


REWRITTEN: dict[str, Callable[[Old], Old]] = {
    "Estimate": lambda old: Old("estimate", value=old.value, std_error=old.error, df=old.df, limit=np.inf),
    "ArmMeans": lambda old: Old("means", **vars(old), quantity="risk" if old.binary else "mean"),
    "ArmPredictor": _arm_predictor,
    "DosePredictor": _dose_predictor,
    "Findings": analysis,
}


def record(name: str, /, **fields: Any) -> Old:
    """Any class that is neither renamed nor rewritten is a part of one that is."""
    old = Old(RENAMED.get(name, name), **ADDED.get(name, {}), **fields)
    return REWRITTEN[name](old) if name in REWRITTEN else old


def opened(old: Old) -> Any:
    """Today's analysis, from the record of a whole file."""
    found = converted(old)
    answer_for_a_dose(found)
    return found
