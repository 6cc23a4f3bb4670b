"""What a column's values mean: numbers, dates, levels or free text, however they were typed."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deconfound.errors import DeconfoundError, noting
from deconfound.io import amounts, cells, dates
from deconfound.io.amounts import COMMA, PATTERNS, POINT
from deconfound.io.cells import Column, is_text, share
from deconfound.io.dates import CLOCK, DURATION, MOMENT
from deconfound.io.levels import ALL_INDICATORS, MANY_LEVELS
from deconfound.io.levels import levels as levels
from deconfound.io.levels import spelling as spelling

# A column's style is one of these, or an amount's, or a date's.
LEVELS, WORDS, VECTOR = "levels", "words", "vector"
TRUTH = "truth"  # True and False where numbers are expected, or among 0 and 1

LOOK = 2000  # values that are enough to judge what most of a column is like
# Four words, or three of which two are in lower case, are more than a name. Some scripts have no spaces.
PROSE = r"(\pL\S*\s.*){3}\pL|^(\S+\s+\p{Ll}+\s+\p{Ll}+|\p{Ll}+\s+\p{Ll}+\s+\S+)|[\p{Han}\p{Hiragana}\p{Thai}]{8}"
SENTENCE = 50  # characters
PADDED = r"^(0\d+|\d{16,})$"  # no amount begins with a zero, or has more digits than a double keeps
# Text that leads with a number or a currency, or has a fraction, a unit, or a day and a year, measures something...
MEASURE = (
    rf"^([^\pL\d]{{0,3}}|({amounts.CURRENCY}) ?|-?\p{{Sc}}-?)\p{{Nd}}"
    r"|^\pL+\.? -?\d+[.,]\d|\d( \pL{2,6}| [gml]| ?%)$|\b\d\d?\b.* (19|20)\d\d\b"
)
# ...unless it is a telephone number, a network or e-mail address, or a code such as 12-345 or 12b.
CODE = r"^[+(]?\d+([-_ ()]+\d+)+[a-z]?$|^\d+[-_]?[a-z]$|^\d+(\.\d+){3}$|@|^\d+[-_][a-z]"
# Weeks, quarters, ISO 8601 durations and dates with unusual separators look like codes, and are none.
TIMED = (
    r"^(19|20)\d\d[-_ ](w\d|q\d|[01]\d[-_ ][0-3]\d([-_ ]|$))|^(q\d|\d\d[_ ]\d\d)[-_ ](19|20)\d\d$|^pt?\d+[dhms]"
    rf"|\b{dates.MONTH}\W+\d"
)
WITH_UNIT = r"\p{Sc}|\d ?%|\d( [a-z/]{1,6}|kg|mg|cm|mm|ml)$"


def is_date(column: Column) -> bool:
    return pa.types.is_date(column.type) or pa.types.is_timestamp(column.type)


def is_moment(column: Column, style: str) -> bool:
    """Whether `numbers` gives days since 1970."""
    return dates.is_dated(style) or (style == POINT and is_date(column))


def _some(values: Column) -> Column:
    return values.take(np.arange(0, len(values), 1 + len(values) // LOOK))


def _typed_style(name: str, column: Column, known: str | None) -> str:
    kind = column.type
    if pa.types.is_floating(kind) or (known and pa.types.is_integer(kind)):
        return POINT
    if _holds_vectors(kind):
        return VECTOR
    if pa.types.is_nested(kind) or pa.types.is_interval(kind):
        raise DeconfoundError(f"Column {name!r} holds {kind}, not numbers, dates or text. Use exclude=[{name!r}].")
    # As POINT, a typed date is an instant, and a typed time counts nanoseconds.
    if known != POINT and is_date(column):
        return POINT if known == dates.UTC else MOMENT
    if known != POINT and pa.types.is_time(kind):
        return CLOCK
    if known is None and kind in (pa.int64(), pa.uint64()) and (pc.max(column).as_py() or 0) >= 10**15:
        return LEVELS if _repeats(column.drop_null()) else POINT
    return LEVELS if kind == pa.bool_() and known is None else POINT


def _repeats(values: Column) -> bool:
    return 2 * len(values.unique()) <= len(values)


def _text_styles(name: str, column: Column, known: str | None, measured: bool) -> list[str]:
    """`measured` says that the column is expected to hold numbers, so that few kinds of them are no levels."""
    # Most columns are plain numbers throughout, which need no folding. Arrow also takes "nan" for one.
    doubles = amounts.as_doubles(column) if column.type == pa.string() else None
    plain_numbers = doubles is not None and pc.all(pc.is_finite(doubles)).as_py()
    if plain_numbers and share(column[:100], r"\.\d(\d|\d{3,})?$"):  # no group of thousands, and no code
        return [POINT]
    text = (column if plain_numbers else cells.folded(column)).drop_null()
    if styles := amounts.bare_styles(text):
        coded = not measured and styles == [POINT] and _is_padded(text)
        return [LEVELS] if coded else styles
    kinds, some = text.unique(), _some(text)
    if share(kinds, r"^(true|false|[01](\.0)?)$") == 1 and (known or share(kinds, r"\d")):
        return [TRUTH]
    many = measured or len(kinds) > MANY_LEVELS or not _repeats(text)
    if dates.looks_dated(some, months=many):
        return [dates.date_style(name, kinds, known if known and dates.is_dated(known) else None)]
    if many and (style := dates.time_style(kinds)):
        return [known if known in (CLOCK, DURATION) else style]
    if many and (styles := amounts.unit_styles(text)):
        return styles
    fit = max((cells.holds(text, pattern) for pattern in PATTERNS.values()), key=lambda fit: pc.sum(fit).as_py())
    numeric, words = text.filter(fit), text.filter(pc.invert(fit)).unique()
    mostly_numbers = 2 * len(numeric) >= len(text) or len(numeric.unique()) > max(MANY_LEVELS, len(words))
    if not measured and (not many or (len(numeric) and _are_codes(numeric, words))):
        return [LEVELS]
    if known is not None or mostly_numbers or _measures(words, len(kinds) / len(text)):
        raise amounts.not_numbers(name, words if len(words) else kinds)
    return [WORDS if _is_prose(column, text, kinds) else LEVELS]


def _are_codes(numeric: Column, words: Column) -> bool:
    """Whether the words among numbers show that all are codes, as 136a or V45.1 does, and as no unit would."""
    short = share(words, r"^[a-z]{0,2}[\d.]*[a-z]{0,3}\d?$") > 0.9
    return short and share(words, r"^\d*a$|^[a-z]\d") > 0 and not share(numeric, "^-")


def _is_padded(text: Column) -> bool:
    """Whether whole numbers are codes. Mostly distinct ones would say nothing as levels."""
    whole = share(text[:100], r"^\d+$") == 1 and len(kinds := text.unique()) * 2 <= len(text)
    return whole and share(kinds, r"^\d+$") == 1 and share(kinds, PADDED) > 0


def _measures(kinds: Column, distinct: float) -> bool:
    """Whether unread text such as 106/64 or '3 lb 2 oz' is too many measurements, in few forms, to be labels."""
    if len(kinds) <= MANY_LEVELS:
        return False
    some = _some(kinds)
    if distinct <= 0.5 and len(kinds) <= ALL_INDICATORS and share(some, WITH_UNIT) <= 0.5:
        return False
    forms = pc.replace_substring_regex(some, r"\p{Nd}+", "0").unique()
    # Identifiers never repeat, and labels always do. In between, 'R 3200' is money of a kind that is not listed.
    money = 0.5 < distinct < 0.95 and share(some, r"^\pL{1,3}\.? [1-9]\d*$") == 1
    measures = money or share(some, TIMED) > 0.9 or share(some, MEASURE) > 0.9 > share(some, CODE)
    return measures and len(forms) <= min(len(some) / 4, ALL_INDICATORS)


def _is_prose(column: Column, text: Column, kinds: Column) -> bool:
    """Free text: several words that seldom repeat, or whole sentences of too many kinds to be a form's options."""
    if len(kinds) <= MANY_LEVELS:
        return False
    some = _some(cells.trimmed(column).unique().drop_null())
    long = len(kinds) > ALL_INDICATORS and pc.mean(pc.utf8_length(some)).as_py() > SENTENCE
    return share(some, PROSE) > 0.5 and (long or not _repeats(text))


def _possible_styles(name: str, column: Column, known: str | None, measured: bool) -> list[str]:
    if known in (WORDS, VECTOR):
        return [known]
    if pa.types.is_dictionary(column.type) and known is None and not measured:
        return [LEVELS]
    if not is_text(column):
        return [_typed_style(name, column, known)]
    return _text_styles(name, column, known, measured or known is not None)


def styles_of(
    table: pa.Table,
    categorical: Collection[str],
    known: dict[str, str] | None = None,
    *,
    measured: Collection[str] = (),
    semicolons: bool = False,
    doubts: dict[str, str] | None = None,
) -> dict[str, str]:
    """Each column's style. `known` gives the styles that columns had when a model was fitted.

    The columns in `measured` are expected to hold numbers. `semicolons` between fields suggest decimal commas.
    Given `doubts`, a column that would be refused is put there instead, with the reason.
    """
    possible = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        with noting(doubts, name):
            was = (known or {}).get(name)
            possible[name] = [LEVELS] if name in categorical else _possible_styles(name, column, was, name in measured)
    styles = {name: options[0] for name, options in possible.items() if len(options) == 1}
    mark = _decimal_mark(table, possible, semicolons) if len(styles) < len(possible) else None
    for name in [name for name in possible if name not in styles]:
        with noting(doubts, name):
            was = (known or {}).get(name, "")
            if was in possible[name] and (was.startswith(COMMA) or not semicolons):  # spelled as in training
                styles[name] = was
            else:
                styles[name] = amounts.settled(name, cells.folded(table[name]).drop_null(), possible[name], mark)
    return styles


def _decimal_mark(table: pa.Table, possible: dict[str, list[str]], semicolons: bool) -> str | None:
    """The mark that the columns which are not in doubt show."""
    clear = {name: options[0].partition(" ")[0] for name, options in possible.items() if len(options) == 1}
    if COMMA in clear.values():
        return COMMA
    pointed = (cells.first(table[name], r"\d\.\d") for name in clear if clear[name] == POINT)
    return None if semicolons and not any(pointed) else POINT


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


def numbers(name: str, column: Column, style: str) -> np.ndarray:
    """Doubles, NaN where missing. Dates, times and durations count days."""
    if style in (WORDS, VECTOR):
        held = "free text" if style == WORDS else "lists of numbers"
        raise DeconfoundError(f"Column {name!r} holds {held}, so it can only be a covariate.")
    if style == POINT and is_text(column) and (doubles := amounts.as_doubles(column)) is not None:
        column = doubles
    elif is_text(column):
        column = cells.folded(column)
        if style == TRUTH:
            column = pc.replace_substring(pc.replace_substring(column, "true", "1"), "false", "0")
            return numbers(name, column, POINT)
        if not amounts.is_amount(style):
            values = dates.days(column, style)
            if np.isnan(values).sum() > column.null_count:
                raise DeconfoundError(f"Not all dates or times in column {name!r} have one format. {dates.ADVICE}")
            return values
        column = amounts.digits(name, column, style)
    elif pa.types.is_time(column.type):
        nanoseconds = numbers(name, column.cast(pa.time64("ns")).cast(pa.int64()), POINT)
        return nanoseconds if style == POINT else nanoseconds / 86_400e9
    elif pa.types.is_temporal(column.type):
        if pa.types.is_date(column.type):
            column = column.cast(pa.timestamp("ms"))
        elif style == MOMENT and getattr(column.type, "tz", None):
            column = pc.local_timestamp(column)
        moments = column.to_numpy(zero_copy_only=False)
        return (moments - np.zeros((), moments.dtype)) / np.timedelta64(1, "D")
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):  # NumPy's cast has less overhead
        values = column.to_numpy(zero_copy_only=False).astype(float, copy=False)
    else:
        values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if np.isinf(values).any():
        raise DeconfoundError(f"Column {name!r} holds an infinite value. Replace it with a number or leave it empty.")
    return values


def zone_offsets(column: Column) -> np.ndarray:
    """In days: how far each moment's wall clock is ahead of UTC. NaN where it does not say."""
    if is_text(column):
        return dates.zone_offsets(cells.folded(column))
    if getattr(column.type, "tz", None):
        return numbers("", column, MOMENT) - numbers("", column, POINT)
    return np.full(len(column), np.nan)


def with_numbers(table: pa.Table, styles: dict[str, str]) -> pa.Table:
    """With the text that is styled as plain numbers read once and for all."""
    columns = dict(zip(table.column_names, table.columns, strict=True))
    texts = {name: each for name, each in columns.items() if styles.get(name) == POINT and is_text(each)}
    read = {name: pa.array(numbers(name, text, POINT), from_pandas=True) for name, text in texts.items()}
    return pa.table(columns | read) if read else table
