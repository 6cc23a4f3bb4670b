"""Open whatever the user passes as data."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from deconfound.errors import DeconfoundError, listing
from deconfound.table.delimited import HEADER_WITHIN, open_delimited, without_blank_rows
from deconfound.table.source import Source, batch_rows, from_arrow, from_pandas, header, header_score, reading

PIECE_ROWS = 100_000
NO_ANSWER = re.compile(r"missing|refus|n.t know|unknown|no answer|not (applic|ask|answer|stated)|^(n/?a|dk)$", re.I)


def open_source(data: Any, wanted: Sequence[str]) -> Source:
    """`wanted` are column names that the header is expected to hold."""
    if isinstance(data, pd.DataFrame):
        return from_pandas(data, index=data.index)
    if hasattr(data, "__arrow_c_stream__"):
        return from_arrow(pa.table(data))
    if not isinstance(data, str | os.PathLike):
        raise DeconfoundError(f"data must be a path, or a pandas, polars or Arrow table, not {type(data).__name__}.")
    path = Path(data).expanduser()
    if not path.exists():
        raise DeconfoundError(f"There is no file or folder {str(data)!r}.")
    path, suffix = path.absolute(), path.suffix.lower()
    if path.is_dir() or suffix in (".parquet", ".pq"):
        return _parquet(path)
    if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
        return _workbook(path, wanted)
    if suffix in (".dta", ".sav", ".zsav", ".sas7bdat", ".xpt"):
        return _labelled(path)
    return _npz(path) if suffix == ".npz" else open_delimited(path, wanted)


@dataclass(frozen=True)
class ParquetPiece:
    """Some row groups of one file. Any process that sees the file can read them for itself."""

    path: Path
    groups: list[int]
    partition: dict[str, Any]  # values named by folders such as site=3

    def batches(self, columns: list[str]) -> Iterator[pa.Table]:
        with reading(self.path), pq.ParquetFile(self.path, buffer_size=1 << 16, pre_buffer=False) as file:
            stored = dict(zip(header(file.schema_arrow.names), file.schema_arrow.names, strict=True))
            absent = [name for name in columns if name not in stored and name not in self.partition]
            if absent:
                raise DeconfoundError(f"{self.path} lacks {listing(absent)}, which other files in its folder have.")
            names = [stored[name] for name in columns if name in stored]
            for batch in file.iter_batches(batch_rows(len(columns)), self.groups, names, use_threads=False):
                arrays = dict(zip(header(batch.schema.names), batch.columns, strict=True))
                arrays |= {name: pa.repeat(value, len(batch)) for name, value in self.partition.items()}
                yield pa.table({name: arrays[name] for name in columns})


def _parquet(path: Path) -> Source:
    import pyarrow.dataset as ds

    pieces, rows = [], 0
    with reading(path):
        dataset = ds.dataset(path, format="parquet", partitioning="hive" if path.is_dir() else None)
        # part-10 comes after part-9, as it was written.
        for fragment in sorted(dataset.get_fragments(), key=lambda f: re.sub(r"\d+", lambda m: m[0].zfill(12), f.path)):
            partition, metadata = ds.get_partition_keys(fragment.partition_expression), fragment.metadata
            sizes = np.array([metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)], int)
            share = (sizes.cumsum() - sizes) // PIECE_ROWS
            pieces += [
                ParquetPiece(Path(fragment.path), np.flatnonzero(share == k).tolist(), partition)
                for k in np.unique(share)
            ]
            rows += metadata.num_rows
    if not pieces:
        raise DeconfoundError(f"{path} holds no Parquet rows.")
    names = [name for name in dataset.schema.names if not name.startswith("__index_level_")]
    return Source(header(names), pieces, rows)


def _workbook(path: Path, wanted: Sequence[str]) -> Source:
    import fastexcel

    candidates = []
    with reading(path, fastexcel.FastExcelError):
        book = fastexcel.read_excel(path)
        for name in book.sheet_names:
            top = book.load_sheet(name, header_row=None, n_rows=HEADER_WITHIN, dtypes="string", eager=True)
            rows = list(zip(*(column.to_pylist() for column in top.columns), strict=True))
            if rows:
                line = max(range(len(rows)), key=lambda i: (header_score(rows[i], wanted), sum(map(bool, rows[i])) > 1))
                candidates.append((header_score(rows[line], wanted), name, line, rows[line]))
        if not candidates:
            raise DeconfoundError(f"{path} is empty.")
        best = [c for c in candidates if c[0] == max(c[0] for c in candidates)]
        if len(best) > 1 and best[0][0] == len(set(wanted)):
            sheets = listing(c[1] for c in best)
            raise DeconfoundError(
                f"The sheets {sheets} of {path.name} all hold these columns. Save the one to use by itself."
            )
        _, name, line, cells = best[0]
        text = book.load_sheet(name, header_row=None, dtypes="string", eager=True).slice(line + 1)
        numbers = book.load_sheet(name, header_row=None, dtypes="float", eager=True).slice(line + 1)
    # As text, a number keeps only nine decimals; as a float, a word is lost. Take each cell's better form.
    columns = [_cells(words, values) for words, values in zip(text.columns, numbers.columns, strict=True)]
    return from_arrow(without_blank_rows(pa.Table.from_arrays(columns, header(cells))))


def _cells(words: pa.Array, values: pa.Array) -> pa.Array:
    fraction = pc.and_(pc.match_substring_regex(words, r"^-?(0|\d+\.\d+)$"), pc.is_valid(values))
    return pc.if_else(fraction, values.cast(words.type), words)


def _labelled(path: Path) -> Source:
    """Stata, SPSS and SAS. A column whose values all have labels is read as those labels."""
    import pyreadstat

    suffix = path.suffix.lower()[1:]
    reader = getattr(pyreadstat, "read_" + {"zsav": "sav", "xpt": "xport"}.get(suffix, suffix))
    with reading(path, pyreadstat.ReadstatError, pyreadstat.PyreadstatError):
        frame, details = reader(str(path))
        labels = details.variable_value_labels
        catalogs = [c for c in (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")) if c.exists()]
        if suffix == "sas7bdat" and catalogs:
            formats = pyreadstat.read_sas7bcat(str(catalogs[0]))[1].value_labels
            labels = {name: formats[key] for name, key in details.variable_to_label.items() if key in formats}
    codes = {}
    for name, label_of in labels.items():
        values = frame[name].dropna()
        if values.isin(list(label_of)).all():
            frame[name] = frame[name].map(label_of).astype("category")
            codes[name] = {label: code for code, label in label_of.items() if not isinstance(code, str)}
        else:  # such as an age of 999, labelled "refused"
            frame[name] = frame[name].mask(
                frame[name].isin([c for c, text in label_of.items() if NO_ANSWER.search(text)])
            )
    return from_pandas(frame, codes=codes)


def _npz(path: Path) -> Source:
    """Arrays become columns: x, y and a matrix v give x, y, v1, v2, ..."""
    columns = {}
    with reading(path, BadZipFile, TypeError), np.load(path, allow_pickle=False) as arrays:
        for name, array in arrays.items():
            matrix = array.reshape(len(array), -1)
            for j in range(matrix.shape[1]):
                columns[name if matrix.shape[1] == 1 else f"{name}{j + 1}"] = matrix[:, j]
        return from_arrow(pa.table(columns))
