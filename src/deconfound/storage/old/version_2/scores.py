"""Scores, which were of one kind for arms and doses, and held all else that was known of the rows."""

from typing import Any

import numpy as np

from deconfound.storage.old.records import Old
from deconfound.storage.old.version_2 import today

SHARED = ("rows", "control", "binary", "population", "predicted", "riesz", "residual", "received", "folds", "inflation")


def _scores(old: Old) -> Any:
    fields = {name: getattr(old, name) for name in SHARED}
    if old.rivals is not None:
        fields["deviations"] = {"learners": old.rivals}
    if old.drift is not None:
        fields["biases"] = {"extrapolation": np.eye(old.drift.shape[1], dtype=np.float32)[:, None] * old.drift}
    if old.propensity is None:
        return today("scores", **fields)
    fields |= {"local_noise": old.noise, "orthogonal_square": old.riesz_square}
    return today("arm scores", **fields, propensity=old.propensity, response=old.response, bounded=old.bounded)


def _by_row(old: Old) -> Any:
    moved = {name: getattr(old.scores, name) for name in ("influence", "columns", "cate")}
    return today("by row", **old.without("matches"), **moved, record=old.matches)


def _answer(old: Old) -> Any:
    own = ("curve", "follow_up", "survival")
    record = {name: value for name in own if (value := getattr(old, name)) is not None}
    return today("answer", **old.without(*own), record=record)


CONVERTERS = {"scores": _scores, "by row": _by_row, "answer": _answer}
