"""The fitted map from a table's covariate columns to a standardised matrix."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from deconfound.table import parsing
from deconfound.table.spec import plain

ALL_INDICATORS = 64  # with more levels, only the commonest get an indicator
COMMON_INDICATORS = 16
WILD = 5  # a standard deviation of this many times the range of the middle 98%


@dataclass(frozen=True)
class Feature:
    """One column of the matrix: (value - centre) / scale."""

    column: str
    kind: str  # "number", "missing", "level", or "code": a level's number, for learners to encode
    level: str
    centre: float
    scale: float  # negative where that makes the skew positive, so that reversing a scale changes nothing
    binary: bool

    @property
    def label(self) -> str:
        return {"missing": f"{self.column} (missing)", "level": f"{self.column} = {self.level}"}.get(
            self.kind, self.column
        )


def _feature(column: str, kind: str, values: np.ndarray, level: str = "") -> Feature:
    present = values[~np.isnan(values)]
    centre = present.mean()
    deviation = present - centre
    peak = np.abs(deviation).max()
    deviation /= peak  # so that no power overflows
    squares = deviation * deviation
    scale = peak * np.sqrt(squares.sum() / len(values)) * (-1 if squares @ deviation < -1e-6 else 1)
    binary = bool(((present == present.min()) | (present == present.max())).all())
    return Feature(column, kind, level, float(centre), float(scale), binary)


def _fences(values: np.ndarray) -> tuple[float, float] | None:
    """Set only if a few values are so wild that, on their scale, all the others would look alike."""
    low, high = np.quantile(values, 0.01, method="higher"), np.quantile(values, 0.99, method="lower")
    width = high - low
    if width <= 0 or np.mean(((values - low) / width).clip(-1e9, 1e9) ** 2) < WILD**2:
        return None
    return float(low - width / 4), float(high + width / 4)


def _drawn_in(values: np.ndarray, fences: tuple[float, float] | None) -> np.ndarray:
    if fences is None:
        return values
    inside, unit = values.clip(*fences), (fences[1] - fences[0]) / 30
    return inside + unit * np.arcsinh(np.arcsinh((values - inside) / unit))


@dataclass(frozen=True)
class Covariate:
    name: str
    style: str
    levels: list[str]  # commonest first
    features: list[Feature]  # empty if the column is constant
    fences: tuple[float, float] | None  # beyond which wild values are drawn in

    @classmethod
    def fit(cls, name: str, column: parsing.Column, style: str) -> Self:
        features, levels, fences = [], [], None
        if style == parsing.LEVELS:
            codes, names = parsing.levels(column)
            missing, counts = codes < 0, np.bincount(codes[codes >= 0], minlength=len(names))
            order = sorted(range(len(names)), key=lambda k: (-counts[k], plain(names[k])))
            levels = [names[k] for k in order]
            shown = (
                order[1:] if len(order) <= 2 else order[: None if len(order) <= ALL_INDICATORS else COMMON_INDICATORS]
            )
            features = [_feature(name, "level", np.where(missing, np.nan, codes == k), names[k]) for k in shown]
            if len(order) > ALL_INDICATORS:
                features.append(Feature(name, "code", "", 0.0, 1.0, False))
        else:
            values = parsing.numbers(name, column, style)
            missing = np.isnan(values)
            if not missing.all() and np.nanmin(values) < np.nanmax(values):
                fences = _fences(values[~missing])
                features = [_feature(name, "number", _drawn_in(values, fences))]
        if missing.any() and not missing.all():
            features.append(_feature(name, "missing", missing.astype(float)))
        return cls(name, style, levels, features, fences)

    @cached_property
    def _number_of(self) -> dict[str, int]:
        return {plain(level): k for k, level in enumerate(self.levels)}

    def values(self, column: parsing.Column, style: str) -> Iterator[np.ndarray]:
        """Each feature's raw values. NaN, for a missing value or an unseen level, becomes the average."""
        if self.style == parsing.LEVELS:
            codes, names = parsing.levels(column)
            missing = codes < 0
            values = np.array([*(self._number_of.get(plain(name), np.nan) for name in names), np.nan])[codes]
        else:
            values = _drawn_in(parsing.numbers(self.name, column, style), self.fences)
            missing = np.isnan(values)
        for feature in self.features:
            if feature.kind == "level":
                yield np.where(np.isnan(values), np.nan, values == self._number_of[plain(feature.level)])
            elif feature.kind == "code":
                yield np.nan_to_num(values, nan=-1)
            else:
                yield missing if feature.kind == "missing" else values


@dataclass(frozen=True)
class Encoding:
    covariates: list[Covariate]

    @cached_property
    def features(self) -> list[Feature]:
        return [feature for covariate in self.covariates for feature in covariate.features]

    @property
    def coded(self) -> tuple[int, ...]:
        """The matrix's columns that hold level numbers."""
        return tuple(j for j, feature in enumerate(self.features) if feature.kind == "code")

    def transform(self, table: pa.Table, styles: list[str]) -> np.ndarray:
        """`table` has one column for each covariate, in order. Single precision comes after centring."""
        out = np.empty((len(self.features), len(table)), np.float32)
        rows = iter(out)
        for covariate, column, style in zip(self.covariates, table.columns, styles, strict=True):
            for feature, values in zip(covariate.features, covariate.values(column, style), strict=True):
                row = next(rows)
                row[:] = (values - feature.centre) / feature.scale
                row[np.isnan(row)] = 0
        return np.ascontiguousarray(out.T)
