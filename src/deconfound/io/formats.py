"""Open whatever the user passes as data."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import time
from functools import partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from deconfound.errors import DeconfoundError, listing
from deconfound.io.delimited import open_delimited
from deconfound.io.levels import spelling
from deconfound.io.names import plain
from deconfound.io.source import (
    Source,
    batch_rows,
    clock_text,
    from_arrow,
    from_pandas,
    header,
    ordinary,
    reading,
    refuse_unreadable,
    stamp,
    unknown_zones,
)
from deconfound.io.workbook import open_workbook

PIECE_ROWS = 100_000
PLAIN_FORMAT = r"%-?[\d.,]+[a-z]+|([AF$]|BEST)?[\d.]*"  # of numbers and text, which need no second reading as dates


def open_source(data: Any, wanted: Sequence[str]) -> Source:
    """`wanted` are column names that the header is expected to hold."""
    if isinstance(data, str | os.PathLike):
        with reading(path := Path(data)):
            return _file(path.expanduser(), wanted)
    if isinstance(data, Mapping):
        try:
            data = pd.DataFrame({name: list(c) if np.ndim(c) > 1 else c for name, c in data.items()})
        except (ValueError, TypeError) as error:
            raise DeconfoundError(f"A dict must hold columns of one length: {error}") from error
    if isinstance(data, pd.DataFrame):
        frame = data.copy(deep=int(pd.__version__.split(".")[0]) < 3)  # from release 3, pandas copies on writing
        return from_pandas(frame, index=frame.index, frame=frame)
    if hasattr(data, "collect_schema") and hasattr(data, "lazy"):
        return _from_polars(data)
    if hasattr(data, "__arrow_c_stream__"):
        return from_arrow(pa.table(data))
    raise DeconfoundError(
        f"data must be a path, a pandas, polars or Arrow table, or a dict of columns, not {type(data).__name__}."
    )


def _from_polars(frame: Any) -> Source:
    """Arrow lacks its 128-bit integers. They are read as text, unless they lie in lists or structures."""
    import polars as pl

    wide = {name: kind for name, kind in frame.collect_schema().items() if "Int128" in str(kind)}
    nested = {name: "it holds 128-bit integers" for name, kind in wide.items() if kind.is_nested()}
    table = frame.lazy().with_columns(pl.lit(None).alias(name) for name in nested).cast(dict.fromkeys(wide, str))
    return from_arrow(pa.table(table.collect()), unreadable=nested)


def _file(path: Path, wanted: Sequence[str]) -> Source:
    try:
        path.stat()  # `exists` would take a lack of permission for absence, from Python 3.14
    except FileNotFoundError as error:
        raise DeconfoundError(f"There is no file or folder {str(path)!r}.") from error
    path, suffix = path.absolute(), path.suffix.lower()
    feather = suffix in (".feather", ".arrow", ".ipc") and not path.is_dir()
    if feather or path.is_dir() or suffix in (".parquet", ".pq"):
        try:
            return _feather(path) if feather else _parquet(path)
        except pa.ArrowNotImplementedError:
            if not find_spec("polars"):
                raise
        return _by_polars(path, feather=feather)
    if suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
        return open_workbook(path, wanted)
    if suffix in (".dta", ".sav", ".zsav", ".sas7bdat", ".xpt"):
        return _labelled(path)
    return _npz(path) if suffix == ".npz" else open_delimited(path, wanted)


def _feather(path: Path) -> Source:
    with pa.OSFile(str(path)) as file:
        return from_arrow(pa.ipc.open_file(file).read_all())


def _by_polars(path: Path, *, feather: bool) -> Source:
    """One of polars' 128-bit integers in a file stops Arrow from opening it at all, even for its other columns."""
    import polars as pl

    with reading(path, pl.exceptions.PolarsError):
        return _from_polars(pl.read_ipc(path.read_bytes()) if feather else pl.scan_parquet(path, glob=False))


@dataclass(frozen=True)
class ParquetPiece:
    """Some row groups of one file. Any process that sees the file can read them for itself."""

    path: Path
    groups: list[int]
    partition: dict[str, str | None]  # values named by folders such as site=3

    def batches(self, columns: list[str]) -> Iterator[pa.Table]:
        # In nanoseconds, Spark's 9999-12-31 would wrap round to 1816.
        options = {"buffer_size": 1 << 16, "pre_buffer": False, "coerce_int96_timestamp_unit": "us"}
        with reading(self.path), pq.ParquetFile(self.path, **options) as file:
            stored = dict(zip(header(file.schema_arrow.names), file.schema_arrow.names, strict=True))
            absent = [name for name in columns if name not in stored and name not in self.partition]
            if absent:
                raise DeconfoundError(
                    f"{self.path} lacks {listing(absent)}, which other files in its folder have. Add it there, or say "
                    f"exclude=[{absent[0]!r}]."
                )
            refuse_unreadable(unknown_zones(file.schema_arrow), columns)
            names = [stored[name] for name in columns if name in stored]
            for batch in file.iter_batches(batch_rows(len(columns)), self.groups, names, use_threads=False):
                arrays = {name: pa.repeat(pa.scalar(v, pa.string()), len(batch)) for name, v in self.partition.items()}
                arrays |= zip(header(batch.schema.names), map(ordinary, batch.columns), strict=True)
                yield pa.table({name: arrays[name] for name in columns})


def _refuse_versioned(folder: Path) -> None:
    """Such a table keeps the files that it has replaced, and only its log says which those are."""
    for name, log, call in (
        ("Delta", "_delta_log", "deltalake.DeltaTable(path).to_pyarrow_table()"),
        ("Iceberg", "metadata/*.metadata.json*", "pyiceberg's table.scan().to_arrow()"),
        ("Hudi", ".hoodie", "the hudi package, or Spark"),
    ):
        above = (found for parent in folder.resolve().parents for found in parent.glob(log))
        if next(chain(above, folder.rglob(log)), None):
            raise DeconfoundError(
                f"{folder} holds files of a table in {name} format, some of which may have been replaced or deleted. "
                f"Read it with its own library, and pass the table: {call}."
            )


def _parquet(path: Path) -> Source:
    import pyarrow.dataset as ds

    if path.is_dir():
        _refuse_versioned(path)
    pieces, rows, names = [], 0, dict[str, None]()
    # part-10 comes after part-9, as it was written.
    for file in sorted(ds.dataset(path).files, key=lambda name: re.sub(r"\d+", lambda m: m[0].zfill(12), name)):
        # As text, so that site=01 keeps its zero.
        folders = (part.partition("=") for part in Path(file).relative_to(path).parent.parts if "=" in part)
        partition = {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, _, v in folders}
        with pq.ParquetFile(file) as opened:
            metadata = opened.metadata
            names |= dict.fromkeys([*opened.schema_arrow.names, *partition])
        sizes = np.array([metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)], int)
        share = (sizes.cumsum() - sizes) // PIECE_ROWS
        pieces += [ParquetPiece(Path(file), np.flatnonzero(share == k).tolist(), partition) for k in np.unique(share)]
        rows += metadata.num_rows
    if not pieces:
        raise DeconfoundError(f"{path} holds no Parquet rows.")
    columns = header(name for name in names if not name.startswith("__index_level_"))
    return Source(columns, pieces, rows, stamps={piece.path: stamp(piece.path) for piece in pieces})


def _labelled(path: Path) -> Source:
    """Stata, SPSS and SAS. Columns hold their codes; `recoding` decides where labels take their place."""
    import pyreadstat

    suffix = path.suffix.lower()[1:]
    reader = getattr(pyreadstat, "read_" + {"zsav": "sav", "xpt": "xport"}.get(suffix, suffix))
    reader = partial(reader, str(path))
    unreadable: dict[str, str] = {}
    with reading(path, pyreadstat.ReadstatError, pyreadstat.PyreadstatError):
        try:
            frame, details = reader(disable_datetime_conversion=True)
        except UnicodeDecodeError:  # a transport file does not name its encoding, and SAS's own is Western
            reader = partial(reader, encoding="windows-1252")
            frame, details = reader(disable_datetime_conversion=True)
        formatted = [
            name
            for name, kind in details.original_variable_types.items()
            if kind and not re.fullmatch(PLAIN_FORMAT, kind)
        ]
        for name, column in _with_dates(reader, formatted, unreadable).items():
            if column.dtype != frame[name].dtype:
                frame[name] = _with_whole_days(column, frame[name] / (1000 if suffix == "dta" else 1))
        labels = details.variable_value_labels
        catalogs = [c for c in (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")) if c.exists()]
        if suffix == "sas7bdat" and catalogs:
            formats = pyreadstat.read_sas7bcat(str(catalogs[0]))[1].value_labels
            labels = {name: formats[key] for name, key in details.variable_to_label.items() if key in formats}
    titles = {name: title for name, title in details.column_names_to_labels.items() if title}
    return from_pandas(
        frame,
        labels={name: _distinct(label_of) for name, label_of in labels.items()},
        titles=titles,
        unreadable=unreadable,
    )


def _with_dates(reader: Callable[..., Any], names: list[str], unreadable: dict[str, str]) -> dict[str, pd.Series]:
    """These columns as their formats say. One date out of range stops the reader, so its column is found by halving."""
    try:
        return dict(reader(usecols=names)[0].items()) if names else {}
    except (OverflowError, ValueError) as error:
        if len(names) == 1:
            unreadable[names[0]] = str(error)
            return {}
    half = len(names) // 2
    return _with_dates(reader, names[:half], unreadable) | _with_dates(reader, names[half:], unreadable)


def _with_whole_days(column: pd.Series, seconds: pd.Series) -> pd.Series:
    """The reader turns a duration into a time of day, which loses them."""
    timed = isinstance(next(iter(column.dropna()), None), time)
    return seconds.map(clock_text, na_action="ignore") if timed else column


def _distinct(label_of: dict[Any, str]) -> dict[Any, str]:
    """Two codes with one label stay two levels."""
    uses = Counter(map(plain, label_of.values()))
    return {
        code: label if uses[plain(label)] == 1 and label.strip() else f"{label} ({spelling(code)})"
        for code, label in label_of.items()
    }


def _npz(path: Path) -> Source:
    """Arrays become columns: x, y and a matrix v give x, y, v1, v2, ..."""
    columns = {}
    with reading(path, TypeError), np.load(path, allow_pickle=False) as arrays:
        for name, array in arrays.items():
            matrix = array.reshape(len(array), -1)
            for j in range(matrix.shape[1]):
                columns[name if matrix.shape[1] == 1 else f"{name}{j + 1}"] = matrix[:, j]
        return from_arrow(pa.table(columns))
