"""Matching's space and its matches."""

from typing import Any

from deconfound.storage.old.records import Old
from deconfound.storage.old.version_2 import today


def _space(old: Old) -> Any:
    by_fold = any(each.saved_kind == "confounder block" for each in old.maps)
    return today("matching space", **vars(old), by_fold=by_fold)


def _matches(old: Old) -> Any:
    pairing = old.pairing
    return today("matches", **vars(pairing.links), **pairing.without("links"), sites=old.sites.changed(rank=old.rank))


CONVERTERS = {"matching space": _space, "matches": _matches}
