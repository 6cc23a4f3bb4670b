"""Matching's predictor and its matches."""

from typing import Any

from deconfound.storage.old.predictors import MatchPredictor
from deconfound.storage.old.records import Old
from deconfound.storage.old.version_2 import converted, today


def _predictor(old: Old) -> MatchPredictor:
    return MatchPredictor(**converted(old.space.without("is_score") | old.without("space")))


def _matches(old: Old) -> Any:
    pairing = old.pairing
    return today("matches", **vars(pairing.links), **pairing.without("links"), sites=old.sites.changed(rank=old.rank))


CONVERTERS = {"match predictor": _predictor, "matches": _matches}
