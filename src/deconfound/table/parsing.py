"""What a column's values mean: numbers, dates or levels, however they were typed."""

import re
from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from deconfound.errors import DeconfoundError, listing
from deconfound.table.spec import plain

# A column's style is one of these, or else the strptime format of its dates.
POINT, COMMA, LEVELS, WORDS, VECTOR = "point", "comma", "levels", "words", "vector"
MOMENT, CLOCK = "moment", "clock"  # typed or ISO 8601 dates, on their own wall clock; and times of day

MISSING = ["", ".", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "\\n"]
# These may be levels in their own right, as in the treatment "none", but they are no numbers.
NO_NUMBER = [*MISSING, "none", "missing", "unknown", "nil", "-", "--", "\u2013", "\u2014", "?", "..", "#null!"]
_NUMBER = r"^[-+]?(((\d+|[1-9]\d{{0,2}}({0}\d{{3}})+)({1}\d*)?|{1}\d+)(e[-+]?\d+)?|inf|infinity)$"
PATTERNS = {POINT: _NUMBER.format(",", r"\."), COMMA: _NUMBER.format(r"\.", ",")}
WITH_UNIT = r"^[-+(<>]?\s*([$€£¥]\s*-?\d[\d.,]*|\d[\d.,]*\s*([%$€£¥]|\s[a-z/]{1,6}|kg|mg|cm|mm|ml))\)?$"
LIKE_DATE = (
    r"^(\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|\d{1,2}\.?[- ]?[a-z]{3,9}[- ]?\d{2,4}|[a-z]{3,9} \d{1,2},? \d{4})([ t]\d.*)?$"
)
TIME = r"^\d{1,2}:[0-5]\d(:[0-5]\d(\.\d+)?)?$"
ZONE = r"(\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(Z|UTC|[-+]\d\d(:?\d\d)?)$"
# Four words, or three of which two are in lower case, are more than a name. Some scripts have no spaces.
PROSE = r"(\pL\S*\s.*){3}\pL|^(\S+\s+\p{Ll}+\s+\p{Ll}+|\p{Ll}+\s+\p{Ll}+\s+\S+)|[\p{Han}\p{Hiragana}\p{Thai}]{8}"
DAYS = [
    "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y",
    *(f"{a}{s}{b}{s}{y}" for a, b in (("%d", "%m"), ("%m", "%d")) for s in "/-" for y in ("%Y", "%y")),
    *(f"%d{s}{m}{s}{y}" for s in (" ", "-", "") for m in ("%b", "%B") for y in ("%Y", "%y")),
    *(f"{m} %d{s} %Y" for m in ("%b", "%B") for s in (",", "")),
]  # fmt: skip
DATE_FORMATS = [day + time for day in DAYS for time in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")]
Column: TypeAlias = pa.Array | pa.ChunkedArray


def is_text(column: Column) -> bool:
    return column.type in (pa.string(), pa.large_string(), pa.string_view())


def is_date(column: Column) -> bool:
    return pa.types.is_date(column.type) or pa.types.is_timestamp(column.type)


def is_moment(column: Column, style: str) -> bool:
    """Whether `numbers` gives days since 1970."""
    return style in (MOMENT, "ISO8601") or style.startswith("%") or (style == POINT and is_date(column))


def is_clock(column: Column, style: str) -> bool:
    """Whether `numbers` gives the fraction of a day."""
    return style == CLOCK


def _text(column: Column) -> Column:
    """Lower-case text with no padding, and null for every spelling of a missing number."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(column.cast(pa.string())))
    return pc.if_else(pc.is_in(text, pa.array(NO_NUMBER)), None, text)


def _ungrouped(text: Column) -> Column:
    text = pc.replace_substring(text, "\u2212", "-")
    return pc.replace_substring_regex(text, "[ '\u2019\u00a0\u202f](\\d{3})", r"\1")


def _holds(text: Column, pattern: str) -> Column:
    return pc.match_substring_regex(text, pattern)


def _dates(text: Any, style: str) -> np.ndarray:
    text = pd.Series(text, dtype=object)
    if style == MOMENT:
        text, style = text.str.replace(ZONE, r"\1", regex=True), "ISO8601"
    moments = pd.to_datetime(text, format=style, errors="coerce", utc=True)
    return ((moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(float)


def _date_style(name: str, values: list[str], known: str | None) -> str:
    def fits(style: str) -> bool:
        return not any(np.isnan(_dates([v.upper() for v in some], style)).any() for some in (values[:1], values))

    for style in filter(None, (known, MOMENT)):
        if fits(style):
            return style
    styles = list(filter(fits, DATE_FORMATS))
    if not styles:
        odd = next((v for v in values if not re.match(LIKE_DATE, v)), values[-1])
        raise DeconfoundError(
            f"Column {name!r} holds dates, but no one format fits them all, from {values[0]!r} to {odd!r}. "
            "Write them as year-month-day, such as 2024-02-01."
        )
    if any((_dates(values, style) != _dates(values, styles[0])).any() for style in styles[1:]):
        raise DeconfoundError(
            f"The dates in column {name!r}, such as {values[0]!r}, could have the day or the month first. "
            "Write them as year-month-day, such as 2024-02-01."
        )
    return styles[0]


def _possible_styles(name: str, column: Column, known: str | None) -> list[str]:
    if known == WORDS:
        return [WORDS]
    if _holds_vectors(column.type) or known == VECTOR:
        return [VECTOR]
    if pa.types.is_nested(column.type) or column.type in (pa.binary(), pa.large_binary()):
        raise DeconfoundError(
            f"Column {name!r} holds {column.type}, not numbers, dates or text. Use exclude=[{name!r}]."
        )
    if pa.types.is_dictionary(column.type) and known is None:
        return [LEVELS]
    if not (is_text(column) or pa.types.is_dictionary(column.type)):
        if known != POINT and (is_date(column) or pa.types.is_time(column.type)):
            return [MOMENT if is_date(column) else CLOCK]
        return [LEVELS if column.type == pa.bool_() and known is None else POINT]
    text = _text(column).drop_null()
    digits = _ungrouped(text)
    fits = {style: _holds(digits, pattern) for style, pattern in PATTERNS.items()}
    styles = [style for style, fit in fits.items() if pc.all(fit, min_count=0).as_py()]
    if styles:
        return styles if pc.any(_holds(digits, "[.,]")).as_py() else [POINT]
    if pc.mean(_holds(text, LIKE_DATE).cast(pa.int8())).as_py() > 0.5:
        return [_date_style(name, text.unique().to_pylist(), None if known in PATTERNS else known)]
    if pc.all(_holds(text, TIME)).as_py():
        return [CLOCK]
    if known is None and _is_prose(column):
        return [WORDS]
    fit = max(fits.values(), key=lambda fit: pc.sum(fit).as_py())
    numeric, words = text.filter(fit), text.filter(pc.invert(fit)).unique()
    many = len(numeric.unique()) > max(20, len(words))
    with_units = len(words) > 20 and pc.mean(_holds(words, WITH_UNIT).cast(pa.int8())).as_py() > 0.5
    if known is not None or 2 * len(numeric) >= len(text) or many or with_units:
        raise _not_numbers(name, words)
    return [LEVELS]


def _is_prose(column: Column) -> bool:
    """Free text: several words that seldom repeat, or whole sentences of too many kinds to be a form's options."""
    text = column.cast(pa.string()).filter(pc.is_valid(_text(column)))
    kinds = text.unique()
    some = kinds[:: 1 + len(kinds) // 2000]
    if len(kinds) <= 20 or pc.mean(_holds(some, PROSE)).as_py() <= 0.5:
        return False
    return 2 * len(kinds) > len(text) or (len(kinds) > 64 and pc.mean(pc.utf8_length(some)).as_py() > 50)


def _holds_vectors(kind: pa.DataType) -> bool:
    if not (pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)):
        return False
    return pa.types.is_integer(kind.value_type) or pa.types.is_floating(kind.value_type)


def vectors(name: str, column: Column) -> np.ndarray:
    """A row of doubles for each cell's list, NaN where the cell is null or its list is empty."""
    if column.null_count == len(column):
        return np.empty((len(column), 0))
    if not _holds_vectors(column.type):
        raise DeconfoundError(f"Column {name!r} must hold a list of numbers in each cell, but holds {column.type}.")
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    widths = np.unique(lengths[lengths > 0])
    if len(widths) > 1:
        raise DeconfoundError(
            f"The lists in column {name!r} have from {widths[0]} to {widths[-1]} numbers. Give them one length, or "
            f"use exclude=[{name!r}]."
        )
    out = np.full((len(column), lengths.max()), np.nan)
    if len(widths):
        out[lengths > 0] = numbers(name, pc.list_flatten(column), POINT).reshape(-1, widths[0])
    return out


def _not_numbers(name: str, words: Column) -> DeconfoundError:
    return DeconfoundError(
        f"Column {name!r} looks numeric but holds {listing(words.to_pylist(), 3)}. Make those plain numbers "
        f"or leave them empty. If its values are categories, say categorical=[{name!r}]."
    )


def styles_of(table: pa.Table, categorical: Collection[str], known: dict[str, str] | None = None) -> dict[str, str]:
    """Each column's style. `known` gives the styles that columns had when a model was fitted."""
    possible = {
        name: [LEVELS] if name in categorical else _possible_styles(name, column, (known or {}).get(name))
        for name, column in zip(table.column_names, table.columns, strict=True)
    }
    decimal_commas = [COMMA] in possible.values()
    styles = {}
    for name, options in possible.items():
        styles[name] = options[0]
        if len(options) > 1:  # every separator in the column has exactly three digits after it
            text = _text(table[name]).drop_null()
            example = text.filter(_holds(text, "[.,]"))[0].as_py()
            if ("," in example) != decimal_commas:
                raise DeconfoundError(
                    f"In column {name!r}, {example!r} could be {re.sub('[.,]', '', example)} or "
                    f"{example.replace(',', '.')}. Save the numbers with decimal points and no thousands separators."
                )
            styles[name] = COMMA if decimal_commas else POINT
    return styles


def numbers(name: str, column: Column, style: str) -> np.ndarray:
    """Doubles, NaN where missing. Dates and durations count days."""
    if style in (WORDS, VECTOR):
        held = "free text" if style == WORDS else "lists of numbers"
        raise DeconfoundError(f"Column {name!r} holds {held}, so it can only be a covariate.")
    if style == MOMENT and getattr(column.type, "tz", None):
        column = pc.local_timestamp(column)
    if is_text(column) or pa.types.is_dictionary(column.type):
        column = _text(column)
        if style == CLOCK:
            return np.array(
                pd.to_timedelta(column.to_pandas().str.replace(r"^(\d+:\d+)$", r"\1:00", regex=True))
                / pd.Timedelta(days=1)
            )
        if style not in PATTERNS:
            values = _dates(pc.utf8_upper(column).to_pylist(), style)
            if np.isnan(values).sum() > column.null_count:
                raise DeconfoundError(
                    f"Not all dates in column {name!r} have one format. Write them as year-month-day."
                )
            return values
        if style == COMMA or not _castable(column):
            column = _ungrouped(column)
            words = column.filter(pc.invert(_holds(column, PATTERNS[style])))
            if len(words):
                raise _not_numbers(name, words.unique())
            column = pc.replace_substring(pc.replace_substring(column, "." if style == COMMA else ",", ""), ",", ".")
    elif pa.types.is_time(column.type):
        column = column.cast(pa.time64("ns")).cast(pa.int64())
        if style == CLOCK:  # release 0.1.0's models count nanoseconds
            return numbers(name, column, POINT) / 86_400e9
    elif pa.types.is_temporal(column.type):
        moments = (column.cast(pa.timestamp("ms")) if pa.types.is_date(column.type) else column).to_numpy(
            zero_copy_only=False
        )
        return (moments - np.zeros((), moments.dtype)) / np.timedelta64(1, "D")
    values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if np.isinf(values).any():
        raise DeconfoundError(f"Column {name!r} holds an infinite value. Replace it with a number or leave it empty.")
    return values


def _castable(text: Column) -> bool:
    try:
        text.cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return True


def spelling(value: object) -> str:
    """A level as text, with 1, 1.0 and '1,0' alike."""
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", " ".join(str(value).split()))


def levels(column: Column) -> tuple[np.ndarray, list[str]]:
    """Each row's level number (-1 if missing), and the levels' names in order of appearance."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_dictionary(column.type):
        column = (
            column.dictionary.cast(pa.string()).take(column.indices)
            if is_text(column.dictionary)
            else column.dictionary_decode()
        )
    coded = (column.cast(pa.string()) if is_text(column) or column.type == pa.null() else column).dictionary_encode()
    number_of: dict[str, int] = dict.fromkeys(map(plain, MISSING), -1)
    names: list[str] = []
    lookup = []
    for name in map(spelling, coded.dictionary.to_pylist()):
        lookup.append(number_of.setdefault(plain(name), len(names)))
        if lookup[-1] == len(names):
            names.append(name)
    return np.array([*lookup, -1], np.int32)[coded.indices.fill_null(-1).to_numpy()], names
