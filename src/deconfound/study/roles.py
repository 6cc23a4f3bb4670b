"""Read the treatment, outcome, weight, cluster and id columns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from deconfound.errors import DeconfoundError, listing
from deconfound.io import cells, parsing
from deconfound.io.levels import OFF_ON as OFF_ON
from deconfound.io.levels import likeness
from deconfound.io.limits import MOST_ARMS
from deconfound.io.names import plain, tidy
from deconfound.records import saved_as
from deconfound.study.spec import ASSIGNMENT, TOTAL, Spec


@saved_as("variable")
@dataclass(frozen=True)
class Variable:
    """The treatment or the outcome. With `levels`, its values are their numbers."""

    name: str
    levels: list[str]
    chosen: int  # the control arm, or the level that counts as an event
    aliases: dict[str, int]  # other accepted spellings, such as the codes behind value labels

    @property
    def order(self) -> list[int]:
        """The levels' numbers as they are shown: the chosen one, then the others by name."""
        return sorted(range(len(self.levels)), key=lambda k: (k != self.chosen, self.levels[k]))

    def indicators(self, values: np.ndarray) -> np.ndarray:
        """(row, column): one for each level; or an amount alone, in standard deviations."""
        if not self.levels:
            return (values / values.std())[:, None]
        return (values[:, None] == np.arange(len(self.levels))).astype(float)

    def regressors(self, values: np.ndarray) -> np.ndarray:
        """The same beside a constant, and so without the first level."""
        return self.indicators(values)[:, 1:] if self.levels else self.indicators(values)

    def _find(self, level: object) -> int | None:
        """By its spelling; or else regardless of case or of leading zeros, if that leaves just one."""
        for form in (tidy, plain, likeness):
            found = [k for k, name in enumerate(self.levels) if form(name) == form(parsing.spelling(level))]
            if len(found) == 1:
                return found[0]
            if form is plain and plain(parsing.spelling(level)) in self.aliases:
                return self.aliases[plain(parsing.spelling(level))]
        return None

    def has(self, level: object) -> bool:
        return self._find(level) is not None

    def number_of(self, level: object) -> int:
        if (number := self._find(level)) is None:
            raise DeconfoundError(
                f"{self.name!r} has no level {level!r}. Its levels are {listing(self.levels, MOST_ARMS)}."
            )
        return number


def _discrete(name: str, levels: list[str], labels: dict[Any, str]) -> tuple[Variable, tuple[int, int] | None]:
    """A variable with these levels, and its (off, on) pair if their names make that plain."""
    aliases = {
        plain(parsing.spelling(code)): k
        for code, label in labels.items()
        for k, level in enumerate(levels)
        if level == parsing.spelling(label)
    }
    for known in ({likeness(level) if level.isdigit() else plain(level): k for k, level in enumerate(levels)}, aliases):
        for off, on in OFF_ON:
            if set(known) == {off, on} and len(levels) == 2:
                usual = {word: known[(off, on)[side]] for pair in OFF_ON for side, word in enumerate(pair)}
                return Variable(name, levels, 0, usual | aliases), (known[off], known[on])
    return Variable(name, levels, 0, aliases), None


def _coded(column: parsing.Column, values: np.ndarray | None) -> tuple[np.ndarray, list[str]]:
    padded = parsing.is_text(column) and cells.first(
        cells.trimmed(column.unique()), parsing.PADDED
    )  # 01 keeps its zero
    codes, levels = parsing.levels(column if values is None or padded else pa.array(values, from_pandas=True))
    same, names = pd.factorize(np.array([parsing.spelling(level) for level in levels], object))  # 1.0 is arm 1
    return np.append(same, np.nan)[codes], list(names)


def amounts(name: str, column: parsing.Column, style: str) -> np.ndarray:
    """A role's numbers. Times count hours, since an effect in fractions of a day would be hard to read."""
    values = parsing.numbers(name, column, parsing.POINT if style == parsing.LEVELS else style)
    return 24 * values if style in (parsing.CLOCK, parsing.DURATION) else values


def _require_variation(role: str, name: str, distinct: list) -> None:
    if len(distinct) < 2:
        held = f"is always {parsing.spelling(distinct[0])!r}" if len(distinct) else "is empty"
        raise DeconfoundError(f"The {role} {name!r} {held}. A constant {role} allows no comparison.")


def blank_or_mark(role: str, name: str, level: str) -> DeconfoundError:
    return DeconfoundError(
        f"The {role} {name!r} is always {level!r} or blank. If a blank means that there was no event, say "
        "missing_outcome='zero'."
    )


def read_treatment(
    name: str, column: parsing.Column, style: str, labels: dict[Any, str], spec: Spec
) -> tuple[Variable, np.ndarray]:
    values = None
    if style != parsing.LEVELS or spec.treatment_type == "continuous":
        values = amounts(name, column, style)
        distinct = np.unique(values[~np.isnan(values)])
        _require_variation("treatment", name, distinct[:2].tolist())
        kind = spec.treatment_type or ("discrete" if len(distinct) == 2 or spec.control is not None else None)
        # One instrument cannot tell three arms apart, so there it can only be a dose.
        if kind is None and len(distinct) <= MOST_ARMS and not spec.role_that(ASSIGNMENT):
            raise DeconfoundError(
                f"Treatment {name!r} has {len(distinct)} values, {listing(map(parsing.spelling, distinct))}, which "
                "could be separate arms or amounts of a dose. Say treatment_type='discrete' or "
                "treatment_type='continuous'."
            )
        if kind != "discrete":
            if len(distinct) < 3:
                raise DeconfoundError(
                    f"Treatment {name!r} has only two values, so it is no dose. Leave treatment_type out."
                )
            if spec.control is not None or spec.estimand != "ate":
                raise DeconfoundError(
                    f"Treatment {name!r} is a dose, so it takes no control and no estimand but 'ate'."
                )
            return Variable(name, [], 0, {}), values
    numbers, levels = _coded(column, values)
    _require_variation("treatment", name, levels)
    if len(levels) > MOST_ARMS:
        raise DeconfoundError(
            f"Treatment {name!r} has {len(levels):,} levels; the limit is {MOST_ARMS} arms. "
            "Merge some, or if it is a dose say treatment_type='continuous' and give no control."
        )
    variable, pair = _discrete(name, levels, labels)
    if spec.control is None and pair is None:
        dose = " If its codes are amounts of a dose, say treatment_type='continuous'." if labels and levels[2:] else ""
        raise DeconfoundError(
            f"Treatment {name!r} has the levels {listing(sorted(levels), MOST_ARMS)}. "
            f"Say which is untreated: control={min(levels)!r}.{dose}"
        )
    control = pair[0] if spec.control is None and pair else variable.number_of(spec.control)
    return Variable(name, levels, control, variable.aliases), numbers


def read_outcome(
    name: str, column: parsing.Column, style: str, labels: dict[Any, str], spec: Spec
) -> tuple[Variable, np.ndarray]:
    total, zero = spec.role_that(TOTAL) is not None, spec.missing_outcome == "zero"
    values = None if style == parsing.LEVELS else amounts(name, column, style)
    if values is None and total:  # true and false, or yes and no, count as 1 and 0
        return Variable(name, [], 0, {}), read_outcome(name, column, style, labels, replace(spec, own_roles={}))[1]
    if values is not None and zero:
        values = np.nan_to_num(values)
    if values is not None and (total or len(np.unique(values[~np.isnan(values)])) > 2):
        if spec.event is not None:
            raise DeconfoundError(f"Outcome {name!r} has more than two values, so it takes no event.")
        return Variable(name, [], 0, {}), values
    numbers, levels = _coded(column, values)
    if len(levels) == 1 and np.isnan(numbers).any() and likeness(levels[0]) != "0":  # a mark, such as "x", or nothing
        if not zero:
            raise blank_or_mark("outcome", name, levels[0])
        return Variable(name, ["0", *levels], 1, {}), 1.0 * (numbers == 0)
    _require_variation("outcome", name, levels)
    if len(levels) > 2:
        raise DeconfoundError(
            f"Outcome {name!r} has the levels {listing(sorted(levels))}. An outcome must be a number or have two "
            "levels. Name any that mean missing in `missing`."
        )
    variable, pair = _discrete(name, levels, labels)
    if spec.event is None and pair is None:
        raise DeconfoundError(
            f"Outcome {name!r} has the levels {listing(sorted(levels))}. Say which counts as the event: "
            f"event={max(levels)!r}."
        )
    event = pair[1] if spec.event is None and pair else variable.number_of(spec.event)
    return Variable(name, levels, event, variable.aliases), np.where(
        np.isnan(numbers), 0 if zero else np.nan, 1.0 * (numbers == event)
    )


def read_levels(name: str, column: parsing.Column, style: str, labels: dict[Any, str]) -> tuple[Variable, np.ndarray]:
    numbers, levels = _coded(column, None if style == parsing.LEVELS else amounts(name, column, style))
    return _discrete(name, levels, labels)[0], numbers


def read_assignment(
    role: str, name: str, column: parsing.Column, style: str, labels: dict[Any, str]
) -> tuple[Variable, np.ndarray]:
    """Arms, of which 0 or "no" or else the first by name is the reference; or an amount, if it has over two values."""
    values = None if style == parsing.LEVELS else amounts(name, column, style)
    if values is not None and len(np.unique(values[~np.isnan(values)])) > 2:
        return Variable(name, [], 0, {}), values
    numbers, levels = _coded(column, values)
    _require_variation(role, name, levels)
    variable, pair = _discrete(name, levels, labels)
    return replace(variable, chosen=pair[0] if pair else levels.index(min(levels))), numbers


def read_total(role: str, name: str, column: parsing.Column, style: str) -> np.ndarray:
    totals = amounts(name, column, style)
    if (bad := np.flatnonzero(totals < 0)).size:
        raise DeconfoundError(f"{name!r} ({role}) is negative in {bad.size:,} rows, first in data row {bad[0] + 1}.")
    return totals


def read_weights(name: str, column: parsing.Column, style: str) -> np.ndarray:
    weights = amounts(name, column, style)
    if (bad := np.flatnonzero(~(weights >= 0))).size:
        raise DeconfoundError(
            f"The weight {name!r} is negative or missing in {bad.size:,} rows, first in data row {bad[0] + 1}. "
            "Give a row the weight 0 to leave it out."
        )
    return weights


def read_codes(role: str, name: str, column: parsing.Column) -> np.ndarray:
    codes = parsing.levels(column)[0]
    if (bad := np.flatnonzero(codes < 0)).size:
        raise DeconfoundError(f"The {role} {name!r} is missing in {bad.size:,} rows, first in data row {bad[0] + 1}.")
    return codes


def read_ids(column: parsing.Column) -> np.ndarray:
    """Ids as they were written: whole numbers where that loses nothing, and text otherwise."""
    if pa.types.is_integer(column.type) and not column.null_count:
        return column.to_numpy()
    if pa.types.is_floating(column.type) and np.array_equal(values := np.asarray(column), values.round()):
        column = pa.array([f"{value:.0f}" for value in values])  # Arrow would write 1e+12
    text = pc.utf8_trim_whitespace(column.cast(pa.string())).fill_null("")
    if pc.all(pc.match_substring_regex(text, r"^(0|-?[1-9]\d{0,17})$")).as_py():
        return text.cast(pa.int64()).to_numpy()
    return np.array(text.to_pylist(), object)
