"""Write the results into docs/benchmarks.md, between its markers, and draw its figures."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import contest, data, dose, figures, runner, shape_designs, speed, table_designs
from benchmarks import coverage_designs as designs
from benchmarks.quoted import TABLE_1, TABLE_2, TABLE_3, TABLE_4

DOCS = Path(__file__).parents[1] / "docs"
METRICS = ["rmse", "mape", "slope"]


def frame(table):
    """Rows with no commit were measured for the first release."""
    return pd.DataFrame([{"commit": "4b1f1ac"} | row for row in runner.read(table)])


def cell(value):
    if isinstance(value, str):
        return value
    return "" if pd.isna(value) else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def markdown(rows, first=""):
    """`rows` maps each row's name to its cells."""
    columns = list(dict.fromkeys(name for row in rows.values() for name in row))
    lines = [[first, *columns], ["---"] * (1 + len(columns))]
    lines += [[str(name), *(cell(row.get(column)) for column in columns)] for name, row in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def triple(values):
    return ", ".join(f"{value:.3f}" if value < 10 else f"{value:.0f}" for value in values)


def count(flags):
    return f"{int(flags.dropna().sum())} of {flags.count()}" if flags.count() else ""


def dose_table(prefix=""):
    rows, results = {}, frame("dose").query("variant == 'default'")
    for method in ("auto", "egm", "egm-paper", "ols", "reg", "kernel-dml"):
        for dataset, part in results.query("method == @method").groupby("dataset", sort=False):
            rows.setdefault(f"`{method}`", {})[dataset] = triple(part[[prefix + name for name in METRICS]].mean())
    return rows


def quoted(values):
    return {dataset: triple(each) for dataset, each in zip(data.DOSE_SETS, values, strict=False)}


def _variants(method, names):
    """For each named variant, the mean and range over three draws of the curve's RMSE on each data set."""
    results, rows = frame("dose").query("seed < 3 and method == @method"), {}
    for variant, name in names.items():
        for dataset, rmse in results[results["variant"] == variant].groupby("dataset", sort=False)["rmse"]:
            rows.setdefault(name, {})[dataset] = f"{rmse.mean():.3f} ({rmse.min():.3f} to {rmse.max():.3f})"
    return rows


def round_trip():
    rows = _variants("egm-paper", {"default": "`egm-paper`, with", "no-round-trip": "`egm-paper`, without"})
    return markdown(rows | {name: dict(zip(data.DOSE_SETS, values, strict=True)) for name, values in TABLE_3.items()})


def ablations():
    rows = _variants("egm-paper", {"default": "latent-only"} | {name: name for name in dose.LOSSES})
    pair = data.DOSE_SETS[:2]
    return markdown(
        {name: {d: row[d] for d in pair} | {"quoted, for the two": triple(TABLE_4[name])} for name, row in rows.items()}
    )


def latent_sizes():
    rows = _variants("egm-paper", {"default": "1, 1, 1, 7"} | {name: name.replace("-", ", ") for name in dose.SIZES})
    return markdown({name: {"hirano-imbens": row["hirano-imbens"]} for name, row in rows.items()}, "z0 to z3")


def reconstruction():
    means = frame("reconstruction")[["held_out", "optimum", "total_variance"]].mean()
    return "The held-out error is {:.3f}, against PCA's optimum of {:.3f} and a total variance of {:.2f}.".format(
        *means
    )


def binary():
    rows = {}
    results = frame("binary").assign(root=lambda table: np.sqrt(table["pehe"]))
    for method in (
        "auto",
        "egm",
        "autoencoder",
        "propensity-net",
        "bcf",
        "doubleml",
        "causal-forest",
        "tarnet",
        "cfr",
        "dragonnet",
    ):
        for dataset, part in results.query("method == @method and dataset != 'acic2018-paper'").groupby(
            "dataset", sort=False
        ):
            errors = part[["scaled_error"] if dataset == "acic2018" else ["error", "root"]].mean()
            rows.setdefault(f"`{method}`", {})[dataset] = ", ".join(
                filter(None, [triple(errors), count(part["covered"])])
            )
    return markdown(rows)


def paper_instance():
    results = frame("binary").query("dataset == 'acic2018-paper'").groupby("method")[["error", "pehe"]].mean()
    rows = {
        f"`{method}`": {"ATE error": row["error"], "PEHE": row["pehe"]}
        for method, row in results.sort_values("pehe").iterrows()
    }
    return markdown(rows | {f"{name}, quoted": {"ATE error": a, "PEHE": b} for name, (a, b) in TABLE_2.items()})


def coverage(names, **extra):
    rows, results = {}, frame("coverage").query("method == 'auto' and design in @names")
    for design, part in _by_design(results, names):
        extras = {name.replace("_", " "): count(part[column]) for name, column in extra.items()}
        rows[design.replace("_", " ")] = _accuracy(part, pooled=design == "pooled") | extras
    return markdown(rows)


def _by_design(results, names):
    return [*((name, results[results["design"] == name]) for name in names), ("pooled", results)]


def _rms(values):
    return np.sqrt(np.mean(values**2))


def _accuracy(part, *, pooled):
    row, rmse = {"covered": count(part["covered"])}, _rms(part["error"])
    errors = {"bias": f"{part['error'].mean():.3f}", "RMSE": f"{rmse:.3f}"}
    return row if pooled else row | errors | {"SE / RMSE": f"{part['std_error'].mean() / rmse:.2f}"}


def checks():
    results = frame("coverage").query("method == 'auto'")
    constant = results.query("design in ['heavy_tails_no_effect', 'many_weak', 'small_and_wide']")
    varying, hidden = (results.query("design == @name") for name in designs.CHECKS)
    flags = {
        "Heterogeneity test rejects, constant effect": constant["heterogeneity_p"] < 0.05,
        "Heterogeneity test rejects, strongly varying effect": varying["heterogeneity_p"] < 0.05,
        "With a confounder hidden, the plain interval holds the truth": hidden["covered"],
        "With a confounder hidden, the sensitivity interval holds it": hidden["bounds_covered"],
        "Overlap warning, poor-overlap design": results.query("design == 'poor_overlap'")["overlap_warning"],
        "Overlap warning, no-effect design": results.query("design == 'heavy_tails_no_effect'")["overlap_warning"],
    }
    return markdown({name: {"replications": count(values)} for name, values in flags.items()})


def real():
    published = {"nhefs": "3.44 (2.4 to 4.5)", "rhc": "1.24 (1.03 to 1.49)", "nsw-cps-att": "1,794, by experiment"}
    published["orange-juice"] = "-2.61 (-2.94 to -2.28), by fixed effects"
    rows = {}
    for row in runner.read("real"):
        if "effects" in row:
            line = row["effects"][2 if row["study"] == "rhc" else 0]
            found = f"{cell(line['estimate'])} ({cell(line['ci_low'])} to {cell(line['ci_high'])})"
            warned = any(warning.startswith("Poor overlap") for warning in row["warnings"])
            cells = {"contrast": line["contrast"].split(":")[0], "published": published.get(row["study"], "")}
            rows.setdefault(row["study"], cells)[f"`{row['method']}`"] = found + ", poor overlap" * warned
    return markdown(rows)


def against_r():
    [row] = [row for row in runner.read("real") if row["study"] == "r-matching"]
    return (
        f"The largest gap from R's 18 estimates is ${row['estimate_gap']:.4f}, and from their standard errors "
        f"{row['error_gap']:.4%}. Greedy matching gives MatchIt's {row['pairs']} pairs and {row['greedy']:.2f}. "
        f"Standardised differences before matching agree with MatchIt's to {row['balance_gap']:.5f}."
    )


def matching(*experiments):
    rows, results = {}, frame("matching")
    for (experiment, method), part in results.query("experiment in @experiments").groupby(
        ["experiment", "method"], sort=False
    ):
        part = part.dropna(axis=1, how="all").drop(
            columns=["experiment", "method", "seed", "commit", *["seconds"] * (experiment != "engine")]
        )
        name = f"{experiment}: {method}" if len(experiments) > 1 else method
        rows[name] = {
            column.replace("_", " "): count(values) if column == "covered" else values.mean()
            for column, values in part.items()
        }
    return markdown(rows)


def tables(names):
    rows, right = {}, {design.__name__: known for design, known in table_designs.RIGHT.items()}
    for design, part in _by_design(frame("tables").query("design in @names"), names):
        ratio = f"{_rms(part['error']) / _rms(part['expert_error']):.2f}" + " (right)" * right.get(design, False)
        beside = {} if design == "pooled" else {"RMSE / the other's": ratio}
        rows[design.replace("_", " ")] = _accuracy(part, pooled=design == "pooled") | beside
    return markdown(rows)


def variance():
    """Coverage with all terms, and without each, over the designs that have the term."""
    runs = [row for table in ("coverage", "tables") for row in runner.read(table) if row.get("without")]
    lines = [
        (row["design"], "a dose" if "followed noise" in row["without"] else "arms", term, row["covered"], covered)
        for row in runs
        if row.get("method", "auto") == "auto"
        for term, covered in row["without"].items()
    ]
    results, rows = pd.DataFrame(lines, columns=["design", "kind", "term", "with", "without"]), {}
    for (kind, term), part in results.groupby(["kind", "term"]):
        by_design = part.groupby("design")[["with", "without"]].sum()
        worst = part[part["design"] == (name := (by_design["without"] - by_design["with"]).idxmin())]
        rows[f"{kind}: {term}"] = {"with": count(part["with"]), "without": count(part["without"])}
        if worst["with"].sum() > worst["without"].sum():
            lost = f"{name.replace('_', ' ')}: {worst['with'].sum()} to {count(worst['without'])}"
            rows[f"{kind}: {term}"]["where it matters most"] = lost
    return markdown(rows)


def abstracts():
    [row] = [row for row in runner.read("real") if row["study"] == "abstracts"]
    return (
        f"With each abstract's field as a hidden confounder, adjusting for the text removes "
        f"{1 - row['bias'] / row['crude_bias']:.0%} of the crude bias, over {row['draws']} draws."
    )


def contest_table(folder):
    ours = frame("contest").query("replication == 8")
    table = contest.standings(ours, pd.read_csv(folder / "acic2016/contest/entrants_8.csv.gz"))[:5]
    table = table.assign(coverage=table["coverage"].map("{:.0%}".format))
    return markdown(table.set_axis(["RMSE", "covered", "length", "RMSE / the best entrant's"], axis=1).to_dict("index"))


def commits():
    rows = {}
    for path in sorted(runner.RESULTS.glob("*.jsonl")):
        results = frame(path.stem)[["commit"]]
        rows[f"`{path.name}`"] = {
            "runs, by commit": ", ".join(f"{n:,} at {c}" for (c,), n in results.value_counts().items())
        }
    return markdown(rows)


def scale(design):
    rows = {}
    for (n, p, method), part in frame("scale").query("design == @design").groupby(["rows", "columns", "method"]):
        row = {"draws": len(part)} | part[["seconds", "gigabytes", "error"]].mean().to_dict()
        row |= {"SE": part["std_error"].mean(), "covered": count(part["covered"])} if design == "binary" else {}
        row["commit"] = part["commit"].iloc[0]
        name = "`CausalEGM`, mapped" if method == "mapped" else f"`{method}`"
        rows[f"{n:,} x {p:,}, {name}"] = {"seconds": "gave out"} if part["gave_out"].any() else row
    return markdown(rows)


TABLES = {
    "dose": lambda: markdown(dose_table() | {"CausalEGM, quoted": quoted(TABLE_1)}),
    "dose-observed": lambda: markdown(dose_table(prefix="observed_")),
    "round-trip": round_trip,
    "ablations": ablations,
    "latent-sizes": latent_sizes,
    "reconstruction": reconstruction,
    "binary": binary,
    "paper-instance": paper_instance,
    "coverage-binary": lambda: coverage(list(designs.BINARY), plug_in_covered="plug_in_covered"),
    "coverage-dose": lambda: coverage(list(designs.DOSE), band_covered="band_covered"),
    "coverage-studies": lambda: coverage(list(designs.STUDIES), ignoring_the_design="careless_covered"),
    "checks": checks,
    "real": real,
    "against-r": against_r,
    "swiss-roll": lambda: matching("swiss-roll"),
    "jittered-pairs": lambda: matching("jittered-pairs"),
    "outcome-as-input": lambda: matching("outcome-as-input"),
    "matching-wins": lambda: matching("manifold", "manifold-3d", "nonlinear-assignment"),
    "engine": lambda: matching("engine"),
    "speed": lambda: markdown(speed.table(runner.read("speed"))),
    "tables": lambda: tables(list(table_designs.DESIGNS)),
    "shapes": lambda: tables(list(shape_designs.DESIGNS)),
    "variance": variance,
    "abstracts": abstracts,
    "commits": commits,
    "contest": lambda: contest_table(args.data),
    "scale-rows": lambda: scale("binary"),
    "scale-columns": lambda: scale("hirano_imbens"),
}

if __name__ == "__main__":
    args, page = runner.parser(__doc__).parse_args(), DOCS / "benchmarks.md"
    marked = re.compile(r"<!-- ([\w-]+) -->\n.*?<!-- end -->", re.DOTALL)
    text = marked.sub(
        lambda found: f"<!-- {found[1]} -->\n\n{TABLES[found[1]]()}\n\n<!-- end -->", page.read_text("utf-8")
    )
    page.write_text(text, "utf-8")
    figures.curves(frame("dose"), args.data).savefig(DOCS / "curves.png", dpi=110)
    figures.job_corps(args.data).savefig(DOCS / "jobcorps.png", dpi=110)
    figures.scale(frame("scale")).savefig(DOCS / "scale.png", dpi=100)
    figures.matching().savefig(DOCS / "matching.png", dpi=100)
