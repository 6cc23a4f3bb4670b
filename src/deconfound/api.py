"""The entry points: `estimate`, `inspect` and `load`."""

import os
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deconfound import storage
from deconfound.analysis import Findings
from deconfound.errors import DeconfoundError
from deconfound.estimators import methods
from deconfound.result import Origin, Result
from deconfound.table import inspection
from deconfound.table.spec import Spec
from deconfound.table.study import load_study

FEWEST_IN_ARM = {"matching": 3, "plug-in": 10, "doubly robust": 10}


def estimate(
    data: Any,
    treatment: str,
    outcome: str,
    covariates: str | Iterable[str],
    *,
    exclude: str | Iterable[str] = (),
    categorical: str | Iterable[str] = (),
    missing: Mapping[str, Any] | None = None,
    method: str | methods.Method = "auto",
    estimand: str = "ate",
    control: Any = None,
    event: Any = None,
    treatment_type: str | None = None,
    weights: str | None = None,
    cluster: str | Iterable[str] | None = None,
    id: str | None = None,
    missing_outcome: str = "correct",
    level: float = 0.95,
    seed: int = 0,
    n_jobs: int | None = None,
) -> Result:
    """Estimate the effect of `treatment` on `outcome`, adjusting for `covariates`.

    Args:
        data: A path, or a pandas, polars or Arrow table. It is never modified.
        treatment: The column with the arms or the dose.
        outcome: A numeric or two-valued column.
        covariates: Names or patterns of columns fixed before treatment. "*" is every other column.
        exclude: Names or patterns to take out of `covariates`.
        categorical: Number-coded categories. Text columns need no declaration.
        missing: Codes that mean missing, by column name or pattern, as in {"income": [-99, "refused"]}.
            An empty list says that a column has none.
        method: "auto", "egm", "egm-paper", "autoencoder" or "propensity-net"; or a configured
            `Stack`, `CausalEGM` or `Matching`.
        estimand: "ate", "att", "atc" or "overlap".
        control: The reference arm. Inferred for 0/1, booleans and yes/no only.
        event: The level of a two-valued outcome that counts as 1. Inferred likewise.
        treatment_type: "discrete" or "continuous". Inferred where that is clear.
        weights: The column of sampling weights.
        cluster: The column that groups dependent rows, or two such columns.
        id: The column that names rows in the output.
        missing_outcome: "correct" for missing outcomes, or "drop" their rows.
        level: The intervals' confidence level.
        seed: Fixes every random choice.
        n_jobs: How many tasks run at once; all cores by default. It never changes the answer.
    """
    configured, described = methods.resolve(method)
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise DeconfoundError(f"n_jobs must be None, or a whole number other than 0. It is {n_jobs!r}.")
    # Matching treats the columns that it matches exactly as covariates.
    exact = [name for name in described.details.get("exact", ()) if name not in _names(covariates)]
    weights, id = (None if name is None else str(name) for name in (weights, id))
    spec = Spec(
        str(treatment), str(outcome), _names(covariates) + tuple(exact), _names(exclude), _names(categorical), estimand,
        _plain(control), _plain(event), treatment_type, weights, _clusters(cluster), id, missing_outcome,
        _plain(level), _plain(seed), _codes(missing),
    )  # fmt: skip
    study = load_study(data, spec, FEWEST_IN_ARM[described.kind], described.details.get("exact"))
    study = methods.population(study, configured, n_jobs)
    path = Path(data).expanduser().absolute() if isinstance(data, str | os.PathLike) else None
    findings = Findings.of(study, configured, described, path.name if path else None, n_jobs)
    return Result(findings, Origin(study, configured, path), n_jobs)


def inspect(
    data: Any,
    treatment: str | None = None,
    outcome: str | None = None,
    covariates: str | Iterable[str] | None = None,
    *,
    exclude: str | Iterable[str] = (),
    categorical: str | Iterable[str] = (),
    missing: Mapping[str, Any] | None = None,
    control: Any = None,
    event: Any = None,
    treatment_type: str | None = None,
    weights: str | None = None,
    cluster: str | Iterable[str] | None = None,
    id: str | None = None,
    missing_outcome: str = "correct",
) -> pd.DataFrame:
    """Show how each column would be read, without training anything. The arguments are those of `estimate`.

    Returns:
        A row for each column: `column`, `role`, `read_as`, `blanks`, `values` and `doubt`. A doubt is the message
        with which `estimate` would refuse, and is empty otherwise.
    """
    named = {"treatment": treatment, "outcome": outcome, "weights": weights, "id": id}
    roles: dict[str, Any] = {role: None if name is None else str(name) for role, name in named.items()}
    spec = Spec(
        covariates=_names(covariates) or ("*",), exclude=_names(exclude), categorical=_names(categorical),
        control=_plain(control), event=_plain(event), treatment_type=treatment_type, cluster=_clusters(cluster),
        missing_outcome=missing_outcome, missing=_codes(missing), **roles,
    )  # fmt: skip
    return inspection.inspect(data, spec, FEWEST_IN_ARM["doubly robust"], chosen=bool(_names(covariates)))


def load(path: str | os.PathLike[str]) -> Result:
    """Open a result that `Result.save` wrote. Opening a file never runs code from it."""
    return Result(storage.read(Path(path).expanduser()), None, None)


def _names(names: str | Iterable[str] | None) -> tuple[str, ...]:
    return () if names is None else tuple(map(str, [names] if isinstance(names, str | int) else names))


def _clusters(cluster: str | Iterable[str] | None) -> Any:
    names = _names(cluster)
    return names if len(names) > 1 else next(iter(names), None)


def _codes(missing: Mapping[str, Any] | None) -> dict[str, tuple[Any, ...]]:
    if not isinstance(missing, Mapping | None):
        raise DeconfoundError(f"missing maps columns to codes, as in {{'income': [-99]}}. It is {missing!r}.")
    listed = {n: c if isinstance(c, Iterable) and not isinstance(c, str) else [c] for n, c in (missing or {}).items()}
    return {str(name): tuple(_plain(code) for code in codes if not pd.isna(code)) for name, codes in listed.items()}


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value if value is None or isinstance(value, str | int | float) else str(value)
