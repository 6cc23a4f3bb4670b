"""The four commands."""

import csv
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from deconfound import __version__, files
from deconfound.cli.terminal import as_flags, working
from deconfound.errors import DeconfoundError, require_choice

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
SIMULATIONS = ("hirano-imbens", "sun", "colangelo-lee", "binary")

Folder = Annotated[Path | None, Option(metavar="DIR", help="Write the report, tables, figures, spec and model here.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON in place of the summary.")]
Force = Annotated[bool, Option("--force", help="Replace earlier output.")]
Jobs = Annotated[int | None, Option(help="Tasks to run at once. Default: all cores.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run the tasks on this Dask scheduler.")]


def _version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _about(version: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False) -> None:
    """Estimate what a treatment or a dose did to an outcome, from an observational table."""


def _split(lists: list[str] | None) -> list[str] | None:
    if not lists:
        return None
    return [name.strip() for line in csv.reader(lists, skipinitialspace=True) for name in line if name.strip()]


@app.command()
def estimate(
    data: Annotated[
        Path | None, Argument(metavar="FILE", help="CSV, TSV, Parquet, xlsx, Stata, SPSS, SAS or npz.")
    ] = None,
    treatment: Annotated[str | None, Option(help="The column with the arms or the dose.")] = None,
    outcome: Annotated[str | None, Option(help="A numeric or two-valued column.")] = None,
    covariates: Annotated[
        list[str] | None, Option(help="Columns fixed before treatment, as in 'age,smoke*'. '*' is all others.")
    ] = None,
    exclude: Annotated[list[str] | None, Option(help="Columns to take out of the covariates.")] = None,
    categorical: Annotated[list[str] | None, Option(help="Columns whose numbers are category codes.")] = None,
    method: Annotated[str | None, Option(help="auto (default), egm, egm-paper, autoencoder or propensity-net.")] = None,
    estimand: Annotated[str | None, Option(help="ate (default), att, atc or overlap.")] = None,
    control: Annotated[str | None, Option(help="The untreated level.")] = None,
    event: Annotated[str | None, Option(help="The level of a two-valued outcome that counts as 1.")] = None,
    treatment_type: Annotated[str | None, Option(help="discrete or continuous.")] = None,
    weights: Annotated[str | None, Option(help="The column of sampling weights.")] = None,
    cluster: Annotated[list[str] | None, Option(help="The column that groups dependent rows, or two.")] = None,
    id: Annotated[str | None, Option(help="The column that names rows in the output.")] = None,
    missing_outcome: Annotated[str | None, Option(help="correct (default) or drop.")] = None,
    level: Annotated[float | None, Option(help="Confidence level. Default: 0.95.")] = None,
    seed: Annotated[int | None, Option(help="Fixes every random choice. Default: 0.")] = None,
    spec: Annotated[Path | None, Option(help="A study.toml to run again. Other flags override it.")] = None,
    refute: Annotated[bool, Option("--refute", help="Also run the placebo and other checks: five refits.")] = False,
    out: Folder = None,
    as_json: AsJson = False,
    force: Force = False,
    n_jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Estimate the effect of a treatment on an outcome."""
    given = {
        "data": data, "treatment": treatment, "outcome": outcome, "covariates": _split(covariates),
        "exclude": _split(exclude), "categorical": _split(categorical), "method": method, "estimand": estimand,
        "control": control, "event": event, "treatment_type": treatment_type, "weights": weights,
        "cluster": _split(cluster),
        "id": id, "missing_outcome": missing_outcome, "level": level, "seed": seed, "n_jobs": n_jobs,
    }  # fmt: skip
    with working(scheduler):
        from deconfound.cli.outputs import read_spec

        settings, digest = read_spec(spec) if spec else ({}, None)
        settings |= {name: value for name, value in given.items() if value is not None}
        for name in ("data", "treatment", "outcome", "covariates"):
            if name not in settings:
                raise DeconfoundError(
                    f"Missing {'FILE' if name == 'data' else '--' + name}. See: deconfound estimate --help"
                )
        printed = _analyse(settings, out, as_json, force, refute=refute, digest=digest)
    _show(printed, out)


def _analyse(
    settings: dict[str, Any],
    out: Path | None,
    as_json: bool,
    force: bool,
    *,
    refute: bool = False,
    digest: str | None = None,
) -> str:
    from deconfound import api
    from deconfound.cli import outputs

    if out:
        outputs.check_folder(out, settings["data"], force=force)
    result = api.estimate(**settings)
    facts = result.to_dict()
    if digest not in (None, facts["data_sha256"]):
        print("Note: the analysed data differ from those that the spec was written for.", file=sys.stderr)
    if refute:
        facts["refute"] = result.refute().attrs["verdict"]
    if out:
        outputs.write_folder(result, out, settings["data"])
    return (
        json.dumps(facts, indent=2)
        if as_json
        else as_flags(result.summary()) + (f"\n\n{facts['refute']}" if refute else "")
    )


def _show(printed: str, out: Path | None) -> None:
    print(printed.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))
    if out:
        print(f"\nThe report is {out / 'report.html'}", file=sys.stderr)


@app.command()
def demo(out: Folder = None, as_json: AsJson = False, force: Force = False) -> None:
    """Analyse a real study: did quitting smoking cause weight gain? (NHEFS)"""
    with working():
        from importlib.metadata import distribution

        settings = {
            "data": Path(str(distribution("causaldata").locate_file("causaldata/nhefs/nhefs.dta"))),
            "treatment": "qsmk",
            "outcome": "wt82_71",
            "covariates": [
                "sex",
                "race",
                "age",
                "education",
                "smokeintensity",
                "smokeyrs",
                "exercise",
                "active",
                "wt71",
            ],
            "categorical": ["education", "exercise", "active"],
        }
        printed = _analyse(settings, out, as_json, force)
    question = "NHEFS: did quitting smoking (qsmk) change weight from 1971 to 1982 (wt82_71, in kg)?\n\n"
    _show(printed if as_json else question + printed, out)


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A saved result, or the folder that --out wrote.")],
    data: Annotated[Path, Argument(metavar="FILE", help="Rows with the model's covariates.")],
    out: Annotated[Path, Option(help="The .csv or .parquet file to write.")],
    treatment: Annotated[str | None, Option(help="Also give the expected outcome under this treatment value.")] = None,
    force: Force = False,
    n_jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Write each row's estimated effect, from a saved result."""
    model = model / "model.deconfound" if model.is_dir() else model
    _check_table(out, [model, data], force)
    with working(scheduler):
        from deconfound import storage
        from deconfound.result import Result

        result = Result(storage.read(model), None, n_jobs or None)
        outcome = {} if treatment is None else {"expected_outcome": result.predict(data, treatment)}
        _write_table(result.individual_effects(data).assign(**outcome), out)


@app.command()
def simulate(
    name: Annotated[str, Argument(help=", ".join(SIMULATIONS) + ".")],
    out: Annotated[Path, Option(help="The .csv or .parquet file to write.")],
    rows: Annotated[int | None, Option(help="Default: 20,000, or 5,000 for binary.")] = None,
    columns: Annotated[int | None, Option(help="Covariates. Default: 200, or 20 for binary.")] = None,
    seed: int = 0,
    force: Force = False,
) -> None:
    """Write a simulated study, with the columns t, y, x1, x2, ..."""
    require_choice("simulation", name, SIMULATIONS)
    _check_table(out, [], force)
    from deconfound import datasets
    from deconfound.table.limits import check_memory

    check_memory(24 * (rows or 20_000) * (columns or (20 if name == "binary" else 200)), "This simulation")
    sizes = {key: value for key, value in {"rows": rows, "columns": columns}.items() if value is not None}
    _write_table(getattr(datasets, name.replace("-", "_"))(seed=seed, **sizes).data, out)
    print(f"Next: deconfound estimate {out} --treatment t --outcome y --covariates 'x*'", file=sys.stderr)


def _check_table(out: Path, inputs: list[Path], force: bool) -> None:
    files.guard(out, inputs, force=force)
    if not out.name.lower().endswith((".csv", ".csv.gz", ".parquet")):
        raise DeconfoundError(f"{out} must end in .csv, .csv.gz or .parquet.")


def _write_table(table: Any, out: Path) -> None:
    with files.replacing(out) as draft:
        if out.suffix.lower() == ".parquet":
            table.to_parquet(draft, index=False, row_group_size=100_000)
        else:
            files.write_csv(table, draft)
