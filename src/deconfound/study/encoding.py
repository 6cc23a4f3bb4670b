"""The fitted map from a table's covariate columns to a standardised matrix."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deconfound.errors import DeconfoundError
from deconfound.io import parsing
from deconfound.io.levels import ALL_INDICATORS, as_written, is_blank, likeness, own_order
from deconfound.io.names import plain, tidy
from deconfound.records import saved_as
from deconfound.study import calendar, sentinels
from deconfound.study.extent import Extent
from deconfound.study.words import Vocabulary

COMMON = 0.02  # a level with this share of the rows is a population in its own right, not one of a sample of groups
FEWEST_TO_NAME, RARE = 5, "(rare levels)"  # a level that fewer rows share could identify them, and is shown pooled
WILD = 5  # a standard deviation of this many times the range of the middle 98%


@saved_as("feature")
@dataclass(frozen=True)
class Feature:
    """One column of the matrix: (value - centre) / scale."""

    column: str
    # "number", "missing", "blank" (one of the covariate's `blanks`), "mark" (a number that may be a code), "level",
    # "calendar" or "topic"; or else the number of a level ("code") or of a "word".
    kind: str
    level: str
    centre: float
    scale: float  # negative where that makes the skew positive, so that reversing a scale changes nothing
    binary: bool

    @property
    def measured(self) -> bool:
        """Is it a quantity? The number of a level or a word is only a name."""
        return self.kind not in ("code", "word")

    @property
    def label(self) -> str:
        if self.kind in ("level", "mark"):
            return f"{self.column} = {self.level}"
        detail = f"missing {self.level}".strip() if self.kind in ("missing", "blank") else self.level
        return f"{self.column} ({detail})" if detail else self.column


def _feature(column: str, kind: str, values: np.ndarray, level: str = "") -> list[Feature]:
    """The feature that standardises these values, or none if they are constant."""
    present = values[~np.isnan(values)]
    if not len(present) or present.min() == present.max():
        return []
    centre = present.mean(dtype=float)
    deviation = present - centre
    peak = np.abs(deviation).max()
    deviation /= peak  # so that no power overflows
    squares = deviation * deviation
    scale = peak * np.sqrt(squares.sum() / len(values)) * (-1 if squares @ deviation < -1e-6 else 1)
    binary = bool(((present == present.min()) | (present == present.max())).all())
    return [Feature(column, kind, level, float(centre), float(scale), binary)]


def _block(column: str, kind: str, matrix: np.ndarray, prefix: str) -> list[Feature]:
    return [f for j, values in enumerate(matrix.T, 1) for f in _feature(column, kind, values, f"{prefix} {j}")]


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


def _without(values: np.ndarray, blanks: Sequence[float]) -> np.ndarray:
    return np.where(np.isin(values, blanks), np.nan, values) if blanks else values


@saved_as("covariate")
@dataclass(frozen=True)
class Covariate:
    name: str
    style: str
    levels: list[str]  # commonest first
    features: list[Feature]  # empty if the column is constant
    fences: tuple[float, float] | None  # beyond which wild values are drawn in
    grouping: bool = False  # is each level given an effect of its own?
    vocabulary: Vocabulary | None = None
    width: int = 0  # of its lists, if it holds vectors
    blanks: tuple[float, ...] = ()  # codes that stand for missing, each with an indicator
    extent: Extent | None = None
    common: int = 0  # how many of the levels may be named, since enough rows share them
    withheld: bool = False  # were its levels left out when it was saved?
    places: tuple[int, ...] = ()  # of each level in an ordered category's own order

    @classmethod
    def fit(cls, name: str, column: parsing.Column, style: str, settled: bool = False) -> Self:
        """`settled` says that the column's codes for missing were declared, so that none is looked for."""
        found = cls(name, style, [], [], None)
        if style == parsing.LEVELS:
            found = found.with_levels(column)
            if place_of := {tidy(level): k for k, level in enumerate(own_order(column))}:
                found = replace(found, places=tuple(place_of.get(tidy(level), -1) for level in found.levels))
            missing = found.codes(column, style) == -1
        elif style == parsing.VECTOR:
            matrix = parsing.vectors(name, column)
            missing = np.isnan(matrix).all(1)
            found = replace(found, features=_block(name, "number", matrix, "element"), width=matrix.shape[1])
        elif style == parsing.WORDS:
            vocabulary = Vocabulary.fit(column)
            topics, words = vocabulary.read(column)
            slots = [Feature(name, "word", str(j), 0.0, 1.0, False) for j in range(1, vocabulary.width + 1)]
            missing = words.sum(1) == 0
            found = replace(found, features=_block(name, "topic", topics, "topic") + slots, vocabulary=vocabulary)
        else:
            values = parsing.numbers(name, column, style)
            dated = parsing.is_moment(column, style)
            if dated and not settled and (days := sentinels.shown(values, dated=True)):
                raise sentinels.doubt("Covariate", name, days)
            found = found._with_numbers(values, [] if settled else sentinels.numbers(values))
            missing = np.isnan(values)
        return replace(found, features=found.features + _feature(name, "missing", missing.astype(float)))

    def _with_numbers(self, values: np.ndarray, codes: list[float]) -> Self:
        """What may be a code for missing gets an indicator, and stays a number, drawn in to just beyond the rest."""
        others = values[~np.isnan(_without(values, codes))]
        fences = _fences(others) if len(others) else None
        if codes and fences is None:
            fences = float(others.min()), float(others.max())
        features = _feature(self.name, "number", _drawn_in(values, fences))
        extent = Extent.of(others.clip(*fences) if fences else others) if features else None
        for code in codes:
            features += _feature(
                self.name, "mark", 1.0 * (values == code), f"{code:.7g}" if code % 1 else f"{code:.0f}"
            )
        return replace(self, features=features, fences=fences, extent=extent)

    @property
    def marks(self) -> list[str]:
        """Its numbers that may be codes for missing."""
        return [feature.level for feature in self.features if feature.kind == "mark"]

    def numbers(self, column: parsing.Column, style: str) -> np.ndarray:
        return _without(parsing.numbers(self.name, column, style), self.blanks)

    def with_levels(self, column: parsing.Column, *, grouping: bool = False, coded: bool = False) -> Self:
        """With an indicator for each of the column's levels, or for the common ones; and a code if it needs one."""
        codes, names = parsing.levels(self._as_levels(column, self.style))
        counts = np.bincount(codes[codes >= 0], minlength=len(names))
        order = sorted(range(len(names)), key=lambda k: (-counts[k], plain(names[k]), names[k]))
        many = grouping or len(order) > ALL_INDICATORS
        shown = [k for k in order if counts[k] >= COMMON * len(codes)] if many else order[len(order) <= 2 :]
        if any(f.kind == "number" for f in self.features):  # its rare values are tails, which the number fits better
            shown = [k for k in shown if counts[k] >= FEWEST_TO_NAME]
        shown = [] if coded and not self.levels else shown
        features = [f for f in self.features if f.kind in ("number", "mark", "calendar")]
        for k in shown:
            features += _feature(self.name, "level", np.where(codes < 0, np.nan, codes == k), names[k])
        if many or coded:
            features.append(Feature(self.name, "code", "", 0.0, 1.0, False))
        features += [f for f in self.features if f.kind == "missing"]
        common = int((counts >= FEWEST_TO_NAME).sum())
        return replace(self, levels=[names[k] for k in order], features=features, grouping=grouping, common=common)

    @cached_property
    def rare(self) -> set[str]:
        return set(self.levels[self.common :])

    def shareable(self, _: "Encoding") -> Self:
        """With no name of a rare level. New rows that have one then count as having an unseen level."""
        used = [f.level for f in self.features if f.kind == "level" and f.level in self.rare]
        kept = self.levels[: max([self.common, 1, *(1 + self.levels.index(level) for level in used)])]
        names = {level: f"(rare level {k})" for k, level in enumerate(kept[self.common :], 1)}
        features = [replace(f, level=names.get(f.level, f.level)) if f.kind == "level" else f for f in self.features]
        return replace(
            self, levels=[names.get(level, level) for level in kept], features=features, places=self.places[: len(kept)]
        )

    def with_cycle(self, part: str, days: np.ndarray) -> Self:
        named = zip(calendar.PARTS[part], calendar.columns(part, days).T, strict=True)
        added = [f for name, values in named for f in _feature(self.name, "calendar", values, f"{part}: {name}")]
        return replace(self, features=self.features + added)

    def _as_levels(self, column: parsing.Column, style: str) -> parsing.Column:
        if self.style == parsing.LEVELS:
            return column
        return pa.array(self.numbers(column, style), from_pandas=True)

    @cached_property
    def _number_of(self) -> dict[str, int]:
        return {tidy(level): k for k, level in enumerate(self.levels)}

    @cached_property
    def _number_like(self) -> dict[str, int]:
        """For a level that is spelled otherwise than in training, unless that could make it either of two."""
        keys = list(map(likeness, self.levels))
        uses = Counter(keys)
        return {key: k for k, key in enumerate(keys) if uses[key] == 1}

    def _place(self, level: str) -> float:
        if tidy(level) in self._number_of:
            return self._number_of[tidy(level)]
        # A category NA that training never saw as a level was a blank there.
        return -1 if is_blank(level.lower()) else self._number_like.get(likeness(level), np.nan)

    @cached_property
    def _spellings(self) -> pa.Array:
        return pa.array(self.levels, pa.string())

    def codes(self, column: parsing.Column, style: str) -> np.ndarray:
        """Each row's place in `levels`: -1 if it is blank, and NaN for a level that is not there."""
        column, found = self._as_levels(column, style), np.full(len(column), np.nan)
        if parsing.is_text(column) or pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            # Most cells are spelled as their level is, and then need no Python.
            places = pc.index_in(column.cast(pa.string()), self._spellings)
            found = np.array(places.cast(pa.float64()).to_numpy(zero_copy_only=False))
        if (rest := np.isnan(found)).any():
            codes, names = as_written(column.filter(rest))
            found[rest] = np.array([*map(self._place, names), -1])[codes]
        return found

    def values(self, column: parsing.Column, style: str) -> Iterator[np.ndarray]:
        """Each feature's raw values. NaN, for a missing value or an unseen level, becomes the average."""
        codes = self.codes(column, style) if self.levels else np.full(len(column), -1.0)
        missing, blocks = codes == -1, {}
        if self.vocabulary:
            blocks["topic"], blocks["word"] = self.vocabulary.read(column)
            missing = blocks["word"].sum(1) == 0
        elif self.style == parsing.VECTOR:
            blocks["number"] = self._vectors(column)
            missing = np.isnan(blocks["number"]).all(1)
        elif self.style != parsing.LEVELS:
            written = parsing.numbers(self.name, column, style)
            missing = np.isnan(numbers := _without(written, self.blanks))
        for feature in self.features:
            if feature.kind in blocks:
                yield blocks[feature.kind][:, int(feature.level.split()[-1]) - 1]
            elif feature.kind == "level":
                yield np.where(codes >= 0, codes == self._number_of[tidy(feature.level)], np.nan)
            elif feature.kind == "code":
                yield np.nan_to_num(codes, nan=-1)
            elif feature.kind == "calendar":
                part, name = feature.level.split(": ")
                if part not in blocks:
                    blocks[part] = calendar.columns(part, numbers)
                yield blocks[part][:, calendar.PARTS[part].index(name)]
            elif feature.kind in ("blank", "mark"):
                yield np.isclose(written, float(feature.level), 1e-7, 0)  # as single precision keeps 999.9
            else:
                yield missing if feature.kind == "missing" else _drawn_in(numbers, self.fences)

    def _vectors(self, column: parsing.Column) -> np.ndarray:
        matrix = parsing.vectors(self.name, column)
        if not matrix.shape[1]:
            return np.full((len(column), self.width), np.nan)
        if matrix.shape[1] != self.width:
            raise DeconfoundError(
                f"The lists in column {self.name!r} have {matrix.shape[1]} numbers here, and {self.width} elsewhere."
            )
        return matrix


@saved_as("encoding")
@dataclass(frozen=True)
class Encoding:
    covariates: list[Covariate]

    @cached_property
    def features(self) -> list[Feature]:
        return [feature for covariate in self.covariates for feature in covariate.features]

    @property
    def coded(self) -> tuple[int, ...]:
        """The matrix's columns that hold the numbers of levels or words."""
        return tuple(j for j, feature in enumerate(self.features) if not feature.measured)

    def columns(self, name: str, *kinds: str) -> list[int]:
        """The matrix's columns that come from one covariate: all of them, or those of these kinds."""
        return [j for j in self._places[name] if not kinds or self.features[j].kind in kinds]

    @property
    def groupings(self) -> list[Covariate]:
        """In the order of the columns of `Rows.groups`."""
        return [covariate for covariate in self.covariates if covariate.grouping]

    @property
    def blank(self) -> list[str]:
        """The covariates that have blank cells."""
        return [feature.column for feature in self.features if feature.kind == "missing"]

    @cached_property
    def _places(self) -> dict[str, range]:
        ends = np.cumsum([len(covariate.features) for covariate in self.covariates]).tolist()
        return {c.name: range(end - len(c.features), end) for c, end in zip(self.covariates, ends, strict=True)}

    def without_rare(self, column: int, table: np.ndarray) -> np.ndarray:
        """A table with a row for each level of a coded column and a last for any other, less the rare levels' rows."""
        covariate = next(c for c in self.covariates if c.name == self.features[column].column)
        return np.concatenate([table[:-1][: covariate.common], table[-1:]])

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
