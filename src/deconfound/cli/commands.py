"""The commands."""

import csv
import json
import sys
from contextlib import nullcontext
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
Treatment = Annotated[str | None, Option(help="The column with the arms or the dose.")]
Outcome = Annotated[str | None, Option(help="A numeric or two-valued column.")]
Covariates = Annotated[
    list[str] | None, Option(help="Columns fixed before treatment, as in 'age,smoke*'. '*' is all others.")
]
Exclude = Annotated[list[str] | None, Option(help="Columns to take out of the covariates.")]
Categorical = Annotated[list[str] | None, Option(help="Columns whose numbers are category codes.")]
Control = Annotated[str | None, Option(help="The untreated level.")]
Event = Annotated[str | None, Option(help="The level of a two-valued outcome that counts as 1.")]
TreatmentType = Annotated[str | None, Option(help="discrete or continuous.")]
Weights = Annotated[str | None, Option(help="The column of sampling weights.")]
Cluster = Annotated[list[str] | None, Option(help="The column that groups dependent rows, or two.")]
Id = Annotated[str | None, Option(help="The column that names rows in the output.")]
MissingOutcome = Annotated[str | None, Option(help="correct (default) or drop.")]
Missing = Annotated[
    list[str] | None,
    Option(metavar="COLUMN=CODES", help="Codes for missing, as in income=-99,refused. 'income=' says none."),
]
SpecFile = Annotated[Path | None, Option(help="A study.toml to run again. Other flags override it.")]
Data = Annotated[
    Path | None, Argument(metavar="FILE", help="CSV, TSV, Parquet, Feather, xlsx, Stata, SPSS, SAS or npz.")
]


def _version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _about(version: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False) -> None:
    """Estimate what a treatment or a dose did to an outcome, from an observational table."""


def _split(lists: list[str]) -> list[str]:
    return [name.strip() for line in csv.reader(lists, skipinitialspace=True) for name in line if name.strip()]


def _arguments(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that are arguments of the Python call, and not the command line's own."""
    own = ("spec", "refute", "out", "as_json", "force", "scheduler")
    return {name: value for name, value in flags.items() if name not in own}


def _codes(flags: list[str]) -> dict[str, list[str]]:
    codes: dict[str, list[str]] = {}
    for flag in flags:
        name, equals, values = flag.partition("=")
        if not equals:
            raise DeconfoundError(f"--missing takes a column and its codes, as in income=-99,refused. It is {flag!r}.")
        codes.setdefault(name.strip(), []).extend(_split([values]))
    return codes


def _settings(
    command: str, given: dict[str, Any], spec: Path | None, required: tuple[str, ...]
) -> tuple[dict[str, Any], str | None]:
    """A spec's settings under the flags that were given, and the hash of the data that it was written for."""
    from deconfound.cli.outputs import read_spec

    settings, digest = read_spec(spec) if spec else ({}, None)
    for name, value in given.items():
        if name == "missing" and value:
            settings[name] = settings.get(name, {}) | _codes(value)
        elif value not in (None, []):
            settings[name] = _split(value) if isinstance(value, list) else value
    for name in required:
        if name not in settings:
            raise DeconfoundError(
                f"Missing {'FILE' if name == 'data' else '--' + name}. See: deconfound {command} --help"
            )
    return settings, digest


@app.command()
def estimate(
    data: Data = None,
    treatment: Treatment = None,
    outcome: Outcome = None,
    covariates: Covariates = None,
    exclude: Exclude = None,
    categorical: Categorical = None,
    missing: Missing = None,
    method: Annotated[str | None, Option(help="auto (default), egm, egm-paper, autoencoder or propensity-net.")] = None,
    estimand: Annotated[str | None, Option(help="ate (default), att, atc or overlap.")] = None,
    control: Control = None,
    event: Event = None,
    treatment_type: TreatmentType = None,
    weights: Weights = None,
    cluster: Cluster = None,
    id: Id = None,
    missing_outcome: MissingOutcome = None,
    level: Annotated[float | None, Option(help="Confidence level. Default: 0.95.")] = None,
    seed: Annotated[int | None, Option(help="Fixes every random choice. Default: 0.")] = None,
    spec: SpecFile = None,
    refute: Annotated[bool, Option("--refute", help="Also run the placebo and other checks: five refits.")] = False,
    out: Folder = None,
    as_json: AsJson = False,
    force: Force = False,
    n_jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Estimate the effect of a treatment on an outcome."""
    given = _arguments(locals())
    with working(scheduler):
        settings, digest = _settings("estimate", given, spec, ("data", "treatment", "outcome", "covariates"))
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

    with outputs.claimed(out, settings["data"], force=force) if out else nullcontext():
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
def inspect(
    data: Data = None,
    treatment: Treatment = None,
    outcome: Outcome = None,
    covariates: Covariates = None,
    exclude: Exclude = None,
    categorical: Categorical = None,
    missing: Missing = None,
    control: Control = None,
    event: Event = None,
    treatment_type: TreatmentType = None,
    weights: Weights = None,
    cluster: Cluster = None,
    id: Id = None,
    missing_outcome: MissingOutcome = None,
    spec: SpecFile = None,
    as_json: AsJson = False,
) -> None:
    """Show how each column would be read, and what would stop an analysis. Trains nothing."""
    given = _arguments(locals())
    with working():
        from deconfound import api
        from deconfound.cli.outputs import inspection_text

        settings = _settings("inspect", given, spec, ("data",))[0]
        table = api.inspect(**{name: value for name, value in settings.items() if name in given})
    table["doubt"] = table["doubt"].map(as_flags)
    _show(table.to_json(orient="records", indent=2) if as_json else inspection_text(table), None)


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
        _write_table(result.individual_effects(data).assign(**outcome), out, force)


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
    _write_table(getattr(datasets, name.replace("-", "_"))(seed=seed, **sizes).data, out, force)
    print(f"Next: deconfound estimate {out} --treatment t --outcome y --covariates 'x*'", file=sys.stderr)


def _check_table(out: Path, inputs: list[Path], force: bool) -> None:
    files.guard(out, inputs, force=force)
    if not out.name.lower().endswith((".csv", ".csv.gz", ".parquet")):
        raise DeconfoundError(f"{out} must end in .csv, .csv.gz or .parquet.")


def _write_table(table: Any, out: Path, force: bool) -> None:
    with files.replacing(out) as draft:
        if out.suffix.lower() == ".parquet":
            table.to_parquet(draft, index=False, row_group_size=100_000)
        else:
            files.write_csv(table, draft)
        files.guard(out, [], force=force)  # another run may have written it meanwhile
