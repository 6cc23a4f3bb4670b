"""CSV and TSV files, read as text in batches. `parsing` decides what the text means."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from bs4 import UnicodeDammit
from pandas.io.common import get_handle

from deconfound.errors import DeconfoundError
from deconfound.table.source import Source, header, header_score, reading

DELIMITERS = ",;\t|"
HEADER_WITHIN = 100  # rows
BLOCK_BYTES = 1 << 22


def _open(path: Path) -> Any:
    return get_handle(path, "rb", compression="infer", is_text=False)


@dataclass(frozen=True)
class DelimitedPiece:
    path: Path
    encoding: str
    delimiter: str
    header_lines: int
    names: list[str]

    def batches(self, columns: list[str]) -> Iterator[pa.Table]:
        ragged = []

        def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.replace(self.delimiter, "").strip():
                return "skip"
            ragged.append(row)
            return "error"

        with reading(self.path, BadZipFile), _open(self.path) as file:
            try:
                for batch in pyarrow.csv.open_csv(
                    file.handle,
                    pyarrow.csv.ReadOptions(
                        use_threads=False,
                        block_size=BLOCK_BYTES * (1 + len(self.names) // 500),
                        skip_rows=self.header_lines,
                        column_names=self.names,
                        encoding=self.encoding,
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
                    ),
                    pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self.names, pa.string())),
                ):
                    yield without_blank_rows(pa.table(batch)).select(columns)
            except pa.ArrowInvalid as error:
                if not ragged:
                    raise
                raise DeconfoundError(
                    f"Line {self._line_of_ragged_row()} of {self.path.name} has {ragged[0].actual_columns} fields, "
                    f"but the header has {len(self.names)}: {ragged[0].text[:80]!r}. Mend or delete that line."
                ) from error

    def _line_of_ragged_row(self) -> int:
        """Arrow counts rows, which blank lines and line breaks in cells set apart from lines."""
        with _open(self.path) as file:
            rows = csv.reader(io.TextIOWrapper(file.handle, self.encoding, newline=""), delimiter=self.delimiter)
            for cells in rows:
                if rows.line_num > self.header_lines and len(cells) != len(self.names) and "".join(cells).strip():
                    break
            return rows.line_num


def without_blank_rows(table: pa.Table) -> pa.Table:
    def filled(column: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.not_equal(pc.utf8_trim_whitespace(column.fill_null("")), "")

    if pc.all(filled(table.column(0))).as_py():
        return table
    return table.filter(reduce(pc.or_, map(filled, table.columns)))


def open_delimited(path: Path, wanted: Sequence[str]) -> Source:
    with reading(path, BadZipFile, csv.Error):
        with _open(path) as file:
            blocks = iter(lambda: file.handle.read(BLOCK_BYTES) + file.handle.readline(), b"")
            telling = next((block for block in blocks if not block.isascii()), b" ")
        telling += b"\0" * (len(telling) % 2)  # whole UTF-16 units
        encoding = UnicodeDammit(telling, user_encodings=["utf-8", "windows-1252"]).original_encoding or "utf-8"
        with _open(path) as file:
            lines = list(islice(io.TextIOWrapper(file.handle, encoding, newline=""), HEADER_WITHIN))
        candidates = []
        for delimiter in DELIMITERS:
            rows = csv.reader((line.lstrip("\ufeff") for line in lines), delimiter=delimiter)
            for cells in _until_unreadable(rows):
                rank = (header_score(cells, wanted), sum(bool(cell.strip()) for cell in cells) > 1, -rows.line_num)
                candidates.append((rank, len(cells), delimiter, rows.line_num, cells))
    if not any("".join(cells).strip() for *_, cells in candidates):
        raise DeconfoundError(f"{path} is empty.")
    *_, delimiter, line, cells = max(candidates, key=lambda candidate: candidate[:2])
    return Source(header(cells), [DelimitedPiece(path, encoding, delimiter, line, header(cells))])


def _until_unreadable(rows: Iterator[list[str]]) -> Iterator[list[str]]:
    try:
        yield from rows
    except csv.Error:  # under the wrong delimiter, a wide line is one overlong field
        return
