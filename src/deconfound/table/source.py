"""Any table as a list of pieces, each of which yields its rows in Arrow batches."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from deconfound.errors import DeconfoundError
from deconfound.table.spec import plain

BATCH_CELLS = 8_000_000
UNNAMED = "unnamed_"


def batch_rows(columns: int) -> int:
    return int(np.clip(BATCH_CELLS // max(columns, 1), 64, 32_768))


class Piece(Protocol):
    def batches(self, columns: list[str]) -> Iterator[pa.Table]: ...


@dataclass(frozen=True)
class Source:
    columns: list[str]
    pieces: Sequence[Piece]
    rows: int | None = None  # if known without reading
    codes: dict[str, dict[str, float]] = field(default_factory=dict)  # the number behind each value label
    index: pd.Index | None = None

    def batches(self, columns: list[str]) -> Iterator[pa.Table]:
        for piece in self.pieces:
            yield from piece.batches(columns)


@dataclass(frozen=True)
class HeldPiece:
    table: pa.Table

    def batches(self, columns: list[str]) -> Iterator[pa.Table]:
        table, size = self.table.select(columns), batch_rows(len(columns))
        return (table.slice(first, size) for first in range(0, len(table), size))


def _ordinary(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """polars hands over text as views, which most of Arrow's functions cannot take."""
    if column.type == pa.string_view():
        return column.cast(pa.large_string())
    if pa.types.is_dictionary(column.type) and column.type.value_type == pa.string_view():
        return column.cast(pa.dictionary(pa.int32(), pa.large_string()))
    return column


def from_arrow(table: pa.Table, **details: Any) -> Source:
    table = pa.Table.from_arrays([_ordinary(column) for column in table.columns], header(table.column_names))
    size = 4 * batch_rows(table.num_columns)
    pieces = [HeldPiece(table.slice(first, size)) for first in range(0, len(table), size)]
    return Source(table.column_names, pieces, len(table), **details)


def from_pandas(frame: pd.DataFrame, **details: Any) -> Source:
    arrays = []
    for _, column in frame.items():
        try:
            arrays.append(pa.array(column, from_pandas=True))
        except (pa.ArrowException, OverflowError):  # mixed objects are read as their text would be
            arrays.append(pa.array(column.astype(object).map(str).where(column.notna(), None), pa.string()))
    return from_arrow(pa.Table.from_arrays(arrays, [str(name) for name in frame.columns]), **details)


def header(cells: Iterable[object]) -> list[str]:
    return [str(cell or "").strip() or f"{UNNAMED}{i}" for i, cell in enumerate(cells, 1)]


def header_score(cells: Sequence[object], wanted: Iterable[str]) -> int:
    """How many of the user's names a row holds. The header is the first row to hold the most."""
    return len({plain(cell) for cell in cells} & {plain(name) for name in wanted})


@contextmanager
def reading(path: Path, *kinds: type[Exception]) -> Iterator[None]:
    """Turn a reader's complaint about a file into this package's error."""
    try:
        yield
    except DeconfoundError:
        raise
    except (OSError, ValueError, EOFError, pa.ArrowException, *kinds) as error:
        raise DeconfoundError(f"Cannot read {path}: {error}") from error
