"""Any table as a list of pieces, each of which yields its rows in Arrow batches."""

import lzma
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any, Protocol
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from deconfound.errors import DeconfoundError
from deconfound.findings import Finding
from deconfound.io.cells import Column, is_text
from deconfound.io.names import plain

BATCH_CELLS = 8_000_000
HEADER_WITHIN = 100  # rows
UNNAMED = "unnamed_"


def batch_rows(columns: int) -> int:
    # Not a power of two, at which the columns of a batch would evict each other from the processor's cache.
    return int(np.clip(BATCH_CELLS // max(columns, 1), 64, 12_500))


class Piece(Protocol):
    def batches(self, columns: list[str]) -> Iterator[pa.Table]: ...


def stamp(path: Path) -> tuple[int, int]:
    return (status := path.stat()).st_size, status.st_mtime_ns


@dataclass(frozen=True)
class Source:
    columns: list[str]
    pieces: Sequence[Piece]
    rows: int | None = None  # if known without reading
    labels: dict[str, dict[Any, str]] = field(default_factory=dict)  # each column's value labels, by code
    titles: dict[str, str] = field(default_factory=dict)  # and its own label
    index: pd.Index | None = None
    notes: dict[str, Finding] = field(default_factory=dict)  # what to tell whoever uses a column
    semicolons: bool = False  # between fields, as where numbers have decimal commas
    stamps: dict[Path, tuple[int, int]] = field(default_factory=dict)  # of the files that are read again on demand
    frame: pd.DataFrame | None = None  # whose memory the pieces share. While it lives, no edit elsewhere reaches that

    def batches(self, columns: list[str]) -> Iterator[pa.Table]:
        for piece in self.pieces:
            yield from piece.batches(columns)

    def column(self, name: str) -> pa.ChunkedArray:
        for path, was in self.stamps.items():
            with reading(path):
                if stamp(path) != was:
                    raise DeconfoundError(f"{path} has changed since it was analysed. Estimate again.")
        tables = list(self.batches([name])) or [pa.table({name: pa.nulls(0)})]
        return pa.concat_tables(tables, promote_options="permissive").column(0)


def refuse_unreadable(reasons: dict[str, str], columns: list[str]) -> None:
    for name in reasons.keys() & columns:
        raise DeconfoundError(
            f"Column {name!r} cannot be read: {reasons[name]}. Correct it, or say exclude=[{name!r}]."
        )


def unknown_zones(schema: pa.Schema) -> dict[str, str]:
    """The reason, for each column of times whose zone does not exist. Arrow looks it up only when it reads a cell."""
    reasons = {}
    for name, kind in zip(header(schema.names), schema.types, strict=True):
        if getattr(kind, "tz", None):
            try:
                pa.scalar(0, kind).as_py()
            except (ValueError, KeyError):
                reasons[name] = f"its time zone {kind.tz!r} is not known"
    return reasons


@dataclass(frozen=True)
class HeldPiece:
    table: pa.Table
    unreadable: dict[str, str] = field(default_factory=dict)  # why, by column. That matters only if it is asked for

    def batches(self, columns: list[str]) -> Iterator[pa.Table]:
        refuse_unreadable(self.unreadable, columns)
        table, size = self.table.select(columns), batch_rows(len(columns))
        return (table.slice(first, size) for first in range(0, len(table), size))


def held_pieces(table: pa.Table, unreadable: dict[str, str] | None = None) -> list[HeldPiece]:
    size = 4 * batch_rows(table.num_columns)
    return [HeldPiece(table.slice(first, size), unreadable or {}) for first in range(0, len(table), size)]


def ordinary(column: Column) -> Column:
    """A column in a type that Arrow's functions take: no views, periods, intervals or UUIDs."""
    if pa.types.is_integer(column.type) or column.type == pa.float64():
        return column
    kind, coded = column.type, pa.types.is_dictionary(column.type)
    values = kind.value_type if coded else kind
    if values == pa.string_view():
        return column.cast(pa.dictionary(pa.int32(), pa.large_string(), kind.ordered) if coded else pa.large_string())
    if kind == pa.float16():
        return column.cast(pa.float32())
    if pa.types.is_fixed_size_binary(values) or values == pa.binary_view():
        return pa.array([cell and cell.hex() for cell in column.to_pylist()], pa.string())
    if values in (pa.binary(), pa.large_binary()):
        try:
            return column.cast(pa.large_string())  # some databases write their text so
        except pa.ArrowInvalid:
            return pa.array([cell and cell.hex() for cell in column.to_pylist()], pa.large_string())
    if not isinstance(values, pa.BaseExtensionType):
        return column
    if not values.extension_name.startswith("pandas."):
        return ordinary(column.cast(values.storage_type))
    series = column.to_pandas()
    if isinstance(series.dtype, pd.PeriodDtype):
        return pa.array(series.dt.to_timestamp())
    return _as_text(series).dictionary_encode()


def _as_text(column: pd.Series) -> pa.Array:
    return pa.array(column.astype(object).map(str).where(column.notna(), None), pa.string(), from_pandas=True)


def from_arrow(table: pa.Table, **details: Any) -> Source:
    return _from_columns(table.columns, table.column_names, **details)


def _from_columns(
    columns: Sequence[Column], names: list[str], unreadable: dict[str, str] | None = None, **details: Any
) -> Source:
    table = pa.Table.from_arrays([ordinary(column) for column in columns], header(names))
    unreadable = unknown_zones(table.schema) | (unreadable or {})
    return Source(table.column_names, held_pieces(table, unreadable), len(table), **details)


def from_pandas(frame: pd.DataFrame, /, **details: Any) -> Source:
    arrays = []
    for _, column in frame.items():
        if isinstance(column.dtype, pd.SparseDtype):
            column = column.sparse.to_dense()
        try:
            if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.dtype.kind == "O":
                column = column.cat.rename_categories(str)  # such as the intervals of pd.cut
            numeric = isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiu"  # quicker as a bare array
            arrays.append(pa.array(column.to_numpy() if numeric else column, from_pandas=True))
        except (pa.ArrowException, OverflowError, TypeError, ValueError):  # mixed objects are read as their text
            arrays.append(_as_text(column))
    return _from_columns(arrays, [str(name) for name in frame.columns.tolist()], **details)


def header(cells: Iterable[object]) -> list[str]:
    return [str(cell or "").strip() or f"{UNNAMED}{i}" for i, cell in enumerate(cells, 1)]


def find_header(rows: Sequence[Sequence[object]], wanted: Iterable[str]) -> tuple[tuple[int, bool], int] | None:
    """The header's rank and place: the first row with the most of the user's names, and as full as a row of data."""
    names = set(map(plain, wanted))
    filled = [sum(bool(str(cell).strip()) for cell in row) for row in rows]
    if not any(filled):
        return None
    usual = np.median([count for count in filled if count])
    ranks = {
        k: (len(names & set(map(plain, row))), bool(usual > 1 and 3 * filled[k] > 2 * usual))
        for k, row in enumerate(rows)
        if filled[k]
    }
    best = max(ranks, key=ranks.__getitem__)
    return ranks[best], best


def without_blank_rows(table: pa.Table) -> pa.Table:
    def filled(column: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.not_equal(pc.utf8_trim_whitespace(column.fill_null("")), "") if is_text(column) else column.is_valid()

    if pc.all(filled(table.column(0))).as_py():
        return table
    return table.filter(reduce(pc.or_, map(filled, table.columns)))


def clock_text(seconds: float) -> str:
    """A duration as hours, minutes and seconds, which is how `parsing` knows one of any length."""
    minutes, rest = divmod(round(abs(seconds), 6), 60)
    return f"{'-' if seconds < 0 else ''}{minutes // 60:.0f}:{minutes % 60:02.0f}:{rest:09.6f}"


@contextmanager
def reading(path: Path, *kinds: type[Exception]) -> Iterator[None]:
    """Turn a reader's complaint about a file into this package's error."""
    try:
        yield
    except DeconfoundError:
        raise
    except pa.ArrowNotImplementedError as error:  # such as polars' 128-bit integers
        raise DeconfoundError(
            f"Cannot read {path}: {error}. Install polars, or open it with another library and pass the table."
        ) from error
    except (OSError, ValueError, EOFError, pa.ArrowException, BadZipFile, lzma.LZMAError, zlib.error, *kinds) as error:
        raise DeconfoundError(f"Cannot read {path}: {error}") from error
