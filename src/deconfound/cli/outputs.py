"""The folder that --out writes, and the spec file that reruns it, and what `inspect` prints."""

import json
import os
import tomllib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

import pandas as pd

from deconfound import files
from deconfound.api import estimate
from deconfound.cli.terminal import as_flags
from deconfound.diagnostics.balance import covariates
from deconfound.errors import DeconfoundError, listing
from deconfound.report import text
from deconfound.result import Result

CHECKS = ("balance", "overlap", "sensitivity", "heterogeneity", "refute", "latent")
BY_ROW = ("individual_effects", "matches", "unmatched")
TABLES = ("effects", "curve", "covariates", "learners", *BY_ROW, *CHECKS)
NAMES = [
    *("report.html", "result.json", "study.toml", "model.deconfound"),
    *(f"{name}.csv" for name in TABLES),
    *(f"{name}.svg" for name in ("effects", "curve", "losses", *CHECKS)),
]


def read_spec(path: Path) -> tuple[dict[str, Any], str | None]:
    """Arguments for `estimate`, and the hash of the data that they were first run on."""
    try:
        given = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise DeconfoundError(f"Cannot read the spec {path}: {error}") from error
    digest = given.pop("data_sha256", None)
    if unknown := set(given) - set(signature(estimate).parameters):
        raise DeconfoundError(f"The spec {path} has unknown settings: {listing(sorted(unknown))}.")
    if "data" in given:
        given["data"] = path.resolve().parent / Path(str(given["data"])).expanduser()
    return given, digest


def _check_folder(folder: Path, data: Path | None, *, force: bool) -> None:
    for name in NAMES:
        files.guard(folder / name, [data], force=force)


@contextmanager
def claimed(folder: Path, data: Path | None, *, force: bool) -> Iterator[None]:
    """Hold the folder from before training until it is written."""
    _check_folder(folder, data, force=force)
    with files.claiming(folder):
        _check_folder(folder, data, force=force)  # another run may have finished in between
        yield


def _place(data: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(data.resolve(), folder.resolve())).as_posix()
    except ValueError:  # Windows has no relative path from one drive to another
        return data.resolve().as_posix()


def write_folder(result: Result, folder: Path, data: Path | None, *, save_rows: bool = False) -> str:
    """Draft every file, then move them all into place, so that a failure leaves an earlier run whole.

    Returns the names of those that hold values row by row.
    """
    from deconfound.report.page import Page

    analysis = result._analysis
    place = None if data is None else _place(data, folder)
    page = Page(analysis, place)
    frames = {
        "effects": result.effects,
        "covariates": covariates(analysis).frame,
        "individual_effects": result.individual_effects(),
    }
    optional: dict[str, Callable[[], pd.DataFrame]] = {
        "curve": result.curve,
        "learners": lambda: result.learners,
        "matches": lambda: result.matches,
        "unmatched": lambda: pd.DataFrame({"unit": result.unmatched}),
    }
    for name, table in optional.items():
        with suppress(DeconfoundError):  # it does not apply to this study
            frames[name] = table()
    words = {
        "report.html": page.html(),
        "result.json": json.dumps(result.to_dict(), indent=2),
        "study.toml": text.spec_toml(analysis, place),
    }
    words |= {f"{name}.svg": svg for name, svg in page.figures.items()}
    writers: dict[str, Callable[[Path], object]] = {
        "model.deconfound": lambda path: path.write_bytes(result._to_bytes(rows=save_rows))
    }
    writers |= {name: partial(Path.write_bytes, data=content.encode()) for name, content in words.items()}
    writers |= {f"{name}.csv": partial(files.write_csv, frame) for name, frame in (frames | page.diagnostics).items()}
    with ExitStack() as stack:
        for name, write in writers.items():
            write(stack.enter_context(files.replacing(folder / name)))
    for name in set(NAMES) - set(writers):  # an earlier run's curve must not pass for this one's
        (folder / name).unlink(missing_ok=True)
    private = [f"{name}.csv" for name in BY_ROW if name in frames] + ["model.deconfound"] * save_rows
    return ", ".join(private)


def inspection_text(table: pd.DataFrame) -> str:
    """The table, with its doubts below it, since they are sentences."""
    cells = [
        list(table.columns),
        *table.assign(doubt=table["doubt"].map(lambda d: "see below" * bool(d))).astype(str).values,
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    if rows := table.attrs.get("rows"):
        seen = table.attrs["rows_seen"]
        lines += ["", f"{rows:,} rows" + f", of which {seen:,} are described" * (seen < rows) + "."]
    lines += [f"Note: {as_flags(note)}" for note in table.attrs.get("notes", ())]
    return "\n".join(lines + [f"Doubt: {doubt}" for doubt in table["doubt"].unique() if doubt])
