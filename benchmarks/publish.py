"""Write the results into docs/benchmarks.md, between its markers, and draw its figures."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import coverage_designs as designs
from benchmarks import data, figures, runner
from benchmarks.quoted import TABLE_1, TABLE_2, TABLE_3, TABLE_4

DOCS = Path(__file__).parents[1] / "docs"
METRICS = ["rmse", "mape", "slope"]
NOT_RUN = "Not measured yet."


def frame(table):
    return pd.DataFrame(runner.read(table))


def cell(value):
    if isinstance(value, str):
        return value
    return "" if pd.isna(value) else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def markdown(rows, first=""):
    """`rows` maps each row's name to its cells."""
    if not rows:
        return NOT_RUN
    columns = list(dict.fromkeys(name for row in rows.values() for name in row))
    lines = [[first, *columns], ["---"] * (1 + len(columns))]
    lines += [[str(name), *(cell(row.get(column)) for column in columns)] for name, row in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def triple(values):
    return ", ".join(f"{value:.3f}" if value < 10 else f"{value:.0f}" for value in values)


def count(flags):
    return f"{int(flags.dropna().sum())} of {flags.count()}" if flags.count() else ""


def dose_table(variant="default", prefix=""):
    rows, results = {}, frame("dose").query("variant == @variant")
    for method in ("auto", "egm", "egm-paper", "ols", "reg", "kernel-dml"):
        for dataset, part in results.query("method == @method").groupby("dataset", sort=False):
            rows.setdefault(f"`{method}`", {})[dataset] = triple(part[[prefix + name for name in METRICS]].mean())
    return rows


def quoted(values):
    return {dataset: triple(each) for dataset, each in zip(data.DOSE_SETS, values, strict=False)}


def round_trip():
    rows = {}
    for (method, variant), part in (
        frame("dose").query("seed < 3 and method.str.startswith('egm')").groupby(["method", "variant"])
    ):
        rows[f"`{method}`, {'with' if variant == 'default' else 'without'}"] = (
            part.groupby("dataset", sort=False)["rmse"].mean().to_dict()
        )
    return markdown(
        rows | {name: dict(zip(data.DOSE_SETS, values, strict=True)) for name, values in TABLE_3.items()}, "Curve RMSE"
    )


def ablations():
    rows = {}
    for row in runner.read("paper"):
        if "rmse" in row:
            rows.setdefault(row["variant"], {})[row["dataset"]] = np.mean(row["rmse"])
    if not rows:
        return NOT_RUN
    default = (
        frame("dose")
        .query("seed < 3 and method == 'egm-paper' and variant == 'default'")
        .groupby("dataset")["rmse"]
        .mean()
    )
    rows = {"latent-only": default[data.DOSE_SETS[:2]].to_dict()} | rows
    for variant, values in TABLE_4.items():
        rows.setdefault(variant, {})["quoted, for the two"] = triple(values)
    return markdown(rows, "Curve RMSE")


def reconstruction():
    names = ("held_out", "optimum", "total_variance")
    rows = [row for row in runner.read("paper") if "held_out" in row]
    return markdown({row["variant"]: {name.replace("_", " "): row[name] for name in names} for row in rows})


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
    rows, results = {}, frame("coverage")
    for design, part in [
        *((name, results.query("design == @name")) for name in names),
        ("pooled", results.query("design in @names")),
    ]:
        row = {"covered": count(part["covered"])}
        if design != "pooled":
            row |= {
                "bias": part["error"].mean(),
                "SE / RMSE": part["std_error"].mean() / np.sqrt(np.mean(part["error"] ** 2)),
            }
        rows[design.replace("_", " ")] = row | {
            name.replace("_", " "): count(part[column]) for name, column in extra.items()
        }
    return markdown(rows)


def checks():
    results = frame("coverage")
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
    rows = {}
    for row in runner.read("real"):
        if "effects" in row:
            line = row["effects"][2 if row["study"] == "rhc" else 0]
            found = f"{cell(line['estimate'])} ({cell(line['ci_low'])} to {cell(line['ci_high'])})"
            warned = any(warning.startswith("Poor overlap") for warning in row["warnings"])
            rows[row["study"]] = {
                "contrast": line["contrast"].split(":")[0],
                "`auto`": found,
                "published": published.get(row["study"], ""),
                "overlap warning": "yes" if warned else "no",
            }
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
            columns=["experiment", "method", "seed", *["seconds"] * (experiment != "engine")]
        )
        name = f"{experiment}: {method}" if len(experiments) > 1 else method
        rows[name] = {
            column.replace("_", " "): count(values) if column == "covered" else values.mean()
            for column, values in part.items()
        }
    return markdown(rows)


def speed():
    rows = {}
    for row in runner.read("speed"):
        cells = {"first run, s": row["ours"], "again, s": row.get("ours_again")}
        if "authors_iteration_ms" in row:
            theirs = row["authors_iteration_ms"]
            cells["beside it"] = (
                f"The authors' 30,000 iterations: {30 * theirs:.0f} s, {30 * theirs / row['ours']:.1f} times ours. "
                f"One iteration of the published recipe: {theirs:.1f} ms there, {row['paper_iteration_ms']:.2f} ms "
                f"here, {theirs / row['paper_iteration_ms']:.1f} times as fast"
            )
        if "bcf" in row:
            cells["beside it"] = f"EconML's causal forest {row['causal-forest']:.1f} s; BCF {row['bcf']:.1f} s"
        rows[row["work"]] = cells
    return markdown(rows)


def scale():
    rows, results = (
        {},
        frame("scale").reindex(
            columns=["design", "rows", "columns", "method", "seconds", "gigabytes", "error", "covered"]
        ),
    )
    for (design, n, p, method), part in results.groupby(["design", "rows", "columns", "method"]):
        means = part[["seconds", "gigabytes", "error"]].mean().to_dict()
        rows[f"{design}, {n:,} x {p:,}, `{method}`"] = means | {"covered": count(part["covered"])}
    return markdown(rows)


TABLES = {
    "dose": lambda: markdown(dose_table() | {"CausalEGM, quoted": quoted(TABLE_1)}),
    "dose-observed": lambda: markdown(dose_table(prefix="observed_")),
    "round-trip": round_trip,
    "ablations": ablations,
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
    "speed": speed,
    "scale": scale,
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
    figures.matching().savefig(DOCS / "matching.png", dpi=100)
