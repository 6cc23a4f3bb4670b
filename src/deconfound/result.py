"""The result of `estimate`: one object from which every table, plot and file is had."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from deconfound import files, storage
from deconfound.analysis import Findings
from deconfound.diagnostics import refits
from deconfound.diagnostics.subgroups import grouping, subgroups
from deconfound.errors import DeconfoundError
from deconfound.estimators import methods
from deconfound.estimators.fit import for_all_rows
from deconfound.estimators.matching.matched import Matched
from deconfound.inference.intervals import Estimate
from deconfound.report import tables, text
from deconfound.table import parsing, roles
from deconfound.table.new_rows import new_rows
from deconfound.table.source import Source, from_pandas
from deconfound.table.spec import Names, plain
from deconfound.table.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SAVED_SUBGROUPS = 12


@dataclass(frozen=True)
class Origin:
    """The data and the method, which a result has only in the process that made it."""

    study: Study
    method: methods.Method
    path: Path | None


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """An estimate, with its diagnostics. Each diagnostic table has a sentence in `attrs["verdict"]`."""

    _findings: Findings
    _origin: Origin | None
    _n_jobs: int | None

    @property
    def estimate(self) -> float:
        """The one contrast of a two-level treatment, or the average slope of a dose."""
        return self._headline().value

    @property
    def std_error(self) -> float:
        return self._headline().error

    @property
    def ci(self) -> tuple[float, float]:
        return self._headline().interval(self._findings.outline.spec.level)

    @property
    def effects(self) -> pd.DataFrame:
        """Every arm against the control, then the arm means."""
        return self._findings.effects()

    @property
    def n_used(self) -> int:
        """Analysed rows with an observed outcome."""
        return self._findings.n_used

    @property
    def warnings(self) -> list[str]:
        return list(self._findings.warnings)

    @property
    def learners(self) -> pd.DataFrame:
        """Each learner's held-out loss and its weight in the stack."""
        if self._findings.fit.learners is None:
            raise DeconfoundError("This method stacks no learners.")
        return self._findings.fit.learners.copy()

    @property
    def matches(self) -> pd.DataFrame:
        """Each matched row with each of its matches, by `id` or row number."""
        pairs, labels = self._matched().pairs(), tables.row_labels(self._findings.outline)
        return pairs.assign(unit=labels[pairs["unit"]], match=labels[pairs["match"]])

    @property
    def unmatched(self) -> list[Any]:
        """The rows that found no match, by `id` or row number."""
        return tables.row_labels(self._findings.outline)[self._matched().unmatched()].tolist()

    def curve(self, doses: ArrayLike | None = None) -> pd.DataFrame:
        """The mean outcome if everyone had each dose. The band holds over all supported doses at once."""
        return self._findings.curve(None if doses is None else _doses(doses))

    def individual_effects(self, data: Any = None) -> pd.DataFrame:
        """One row for each input row, NaN where it was excluded. New rows need the covariates only.

        `supported` is false for a new row with a level that training never saw, or a value far out of its range.
        """
        found = self._findings
        if data is None:
            return tables.individual_effects(found)
        new = new_rows(data, found.outline)
        design, source = new.design, new.source
        effects = for_all_rows("Predicting", design, found.fit.predictor.effects, len(found.contrasts), self._n_jobs)
        name = found.outline.spec.id
        has_ids = name is not None and len(effects) > 0 and plain(name) in map(plain, source.columns)
        ids = roles.read_ids(_column(source, str(name))) if has_ids else None
        return tables.effects_table(found, effects, new.familiar, ids, source.index)

    def predict(self, data: Any, treatment: Any) -> np.ndarray:
        """Each row's expected outcome under one treatment value, or under one value for each row."""
        variable, new = self._findings.outline.treatment, new_rows(data, self._findings.outline)
        design, treatment = new.design, _aligned(treatment, new.source.index, new.design.shape[0])
        if variable.levels:
            codes, names = pd.factorize(np.atleast_1d(np.asarray(treatment, object)).ravel(), use_na_sentinel=False)
            t = np.array([variable.number_of(name) for name in names], float)[codes]
        else:
            t = _doses(treatment)
        if len(t) not in (1, design.shape[0]):
            raise DeconfoundError(f"Give one treatment value, or one for each of the {design.shape[0]:,} rows.")
        t = np.broadcast_to(t, design.shape[:1])
        return for_all_rows("Predicting", design, self._findings.fit.predictor.predict, 1, self._n_jobs, t)[:, 0]

    def scores(self) -> pd.DataFrame:
        """For each analysed row: its held-out predictions, its weights and its score."""
        return tables.scores(self._findings)

    def balance(self) -> pd.DataFrame:
        """Standardised differences, or correlations with a dose, before and after adjustment."""
        return self._findings.balance.copy()

    def overlap(self) -> pd.DataFrame:
        """Scores and effective sizes by arm, or support by dose."""
        return self._findings.overlap()

    def sensitivity(self, cf_y: float = 0.03, cf_d: float = 0.03, benchmark: str | Sequence[str] = ()) -> pd.DataFrame:
        """Bounds under an unmeasured confounder. Each covariate named in `benchmark` costs one refit."""
        table = self._findings.sensitivity(cf_y, cf_d)
        if not (names := [benchmark] if isinstance(benchmark, str) else list(benchmark)):
            return table
        key = f"sensitivity: {cf_y} {cf_d} {names}"
        if key not in self._findings.asked:
            origin = self._data("A benchmark")
            gains = refits.benchmarks(origin.study, origin.method, names, self._n_jobs)
            self._findings.asked[key] = self._findings.sensitivity(cf_y, cf_d, gains)
        return self._findings.asked[key].copy()

    def refute(self) -> pd.DataFrame:
        """Five refits: with a shuffled treatment, with a random covariate, and on three subsets."""
        if "refute" not in self._findings.asked:
            origin = self._data("refute()")
            self._findings.asked["refute"] = refits.refute(self._findings, origin.study, origin.method, self._n_jobs)
        return self._findings.asked["refute"].copy()

    def heterogeneity(self) -> pd.DataFrame:
        """A held-out test of individual effects against a constant one, and their calibration."""
        return self._findings.heterogeneity()

    def subgroups(self, by: str | ArrayLike) -> pd.DataFrame:
        """Effects within the levels, or the quarters, of a column or of one value for each input row."""
        found, outline = self._findings, self._findings.outline
        found.require_interval("subgroups()")
        if isinstance(by, str):
            if (key := f"subgroups: {plain(by)}") in found.asked:
                return found.asked[key].copy()
            if plain(by) in (plain(outline.treatment.name), plain(outline.outcome.name)):
                raise DeconfoundError(
                    "Subgroups must be fixed before treatment, so not by the treatment or the outcome."
                )
            source = self._data(f"Grouping by the name {by!r}, rather than by values,").study.source
            name, column = by, _column(source, by)
        else:
            name = str(getattr(by, "name", None) or "group")
            values = pd.Series(_aligned(by, outline.index, len(outline.included)))
            column = from_pandas(values.to_frame(name="group")).column("group")
        if len(column) != len(outline.included):
            raise DeconfoundError(f"Give one group for each of the {len(outline.included):,} input rows.")
        column = column.filter(outline.included)
        known = {plain(covariate.name): covariate.style for covariate in outline.encoding.covariates}
        style = (
            known[plain(name)]
            if isinstance(by, str) and plain(name) in known
            else parsing.styles_of(pa.table({name: column}), ())[name]
        )
        table = subgroups(found.fit.scores, found.contrasts, name, *grouping(name, column, style), outline.spec.level)
        if isinstance(by, str):
            found.asked[key] = table.copy()
        return table

    def latent(self) -> pd.DataFrame:
        """Each covariate's share in each of CausalEGM's latent blocks."""
        if self._findings.latent is None:
            raise DeconfoundError("This method trained no CausalEGM.")
        return self._findings.latent.feeds.copy()

    def summary(self) -> str:
        return text.summary(self._findings)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON, with None for any that does not exist."""
        return tables.as_dict(self._findings)

    def plot(self, kind: str | None = None, by: str | ArrayLike | None = None) -> "Figure":
        """A matplotlib figure of the effects or the curve, or of the diagnostic named `kind`."""
        from deconfound.report.plots import plot

        if kind == "subgroups" and by is None:
            raise DeconfoundError("Say what to group by: plot('subgroups', by='sex').")
        table = (
            self.subgroups(by)
            if kind == "subgroups" and by is not None
            else self.refute()
            if kind == "refute"
            else None
        )
        return plot(self._findings, kind, table)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML file."""
        from deconfound.report.page import Page

        self._write(path, Page(self._findings).html().encode())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `deconfound.load` opens. It holds each row's treatment and outcome."""
        self._write(path, self._to_bytes())

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return tables.notebook_html(self._findings)

    def _to_bytes(self) -> bytes:
        found = self._findings
        # The file holds no covariates, so answer the likeliest questions that need them now.
        if self._origin is not None and found.method.kind != "plug-in" and len(found.outline.rows.t) <= 100_000:
            few = [c for c in found.outline.encoding.covariates if len(c.levels) <= 10 and c.features[0].binary]
            with suppress(DeconfoundError):  # the data file may be gone, and the result must still be saved
                for covariate in few[:SAVED_SUBGROUPS]:
                    self.subgroups(covariate.name)
        return storage.to_bytes(found)

    def _write(self, path: str | os.PathLike[str], content: bytes) -> None:
        target = Path(path).expanduser()
        files.guard(target, [self._origin.path] if self._origin else [], force=True)
        with files.replacing(target) as draft:
            draft.write_bytes(content)

    def _headline(self) -> Estimate:
        estimates = self._findings.estimates
        if len(estimates) > 1:
            raise DeconfoundError(f"With {len(estimates) + 1} arms there is no single estimate. See `effects`.")
        return next(iter(estimates.values()))

    def _matched(self) -> Matched:
        if not isinstance(self._findings.fit.scores, Matched):
            raise DeconfoundError("Only matching methods have matches.")
        return self._findings.fit.scores

    def _data(self, need: str) -> Origin:
        if self._origin is None:
            raise DeconfoundError(
                f"{need} needs the data, which a saved result does not hold. Ask before saving, or estimate again."
            )
        return self._origin


def _column(source: Source, name: str) -> parsing.Column:
    return source.column(Names(source.columns).find(name, "asked for"))


def _aligned(values: Any, index: pd.Index | None, rows: int) -> Any:
    """A Series in the order of the table's rows, by its index. Rows of a file are numbered from 0."""
    own = pd.RangeIndex(rows) if index is None else index
    if not isinstance(values, pd.Series) or values.index.equals(own):
        return values
    if values.index.is_unique and own.isin(values.index).all():
        return values.reindex(own)
    if index is None or values.index.equals(pd.RangeIndex(len(values))):  # one side has no labels to go by
        return values
    raise DeconfoundError("The Series' index does not match the table's. To go by position, pass its to_numpy().")


def _doses(values: Any) -> np.ndarray:
    try:
        doses = np.asarray(values, float).ravel()
    except (TypeError, ValueError) as error:
        raise DeconfoundError("A dose must be a number.") from error
    if not np.isfinite(doses).all():
        raise DeconfoundError("A dose must be a finite number.")
    return doses
