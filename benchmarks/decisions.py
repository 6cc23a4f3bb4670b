"""Decisions on real covariates: intervals for rows' effects on ACIC 2017, and policies on Hillstrom's experiment.

The intervals were tuned on replication 1, so the figures to quote are replication 2's.
"""

import io
import logging
import subprocess

import numpy as np
import pandas as pd
from scipy.special import expit

import deconfound as dc
from benchmarks import runner

COVARIATES = ["recency", "history", "mens", "womens", "zip_code", "newbie", "channel"]
NONE, MENS, WOMENS = "No E-Mail", "Mens E-Mail", "Womens E-Mail"
RULES = {"cost": {"cost": 0.06}, "tree": {"cost": 0.06, "depth": 2}, "share": {"share": 0.3}}
GRF = """
d <- read.csv(file("stdin"))
forest <- grf::causal_forest(as.matrix(d[-(1:2)]), d$y, d$t, num.threads = 1, seed = 0)
write.csv(predict(forest, estimate.variance = TRUE)[1:2], row.names = FALSE)
"""


def _grf(covariates, rows, rscript):
    data = pd.concat([rows[["y", "z"]].rename(columns={"z": "t"}), pd.get_dummies(covariates, dtype=int)], axis=1)
    done = subprocess.run(
        [rscript, "-e", GRF], input=data.to_csv(index=False), capture_output=True, text=True, check=True
    )
    estimate, variance = pd.read_csv(io.StringIO(done.stdout)).to_numpy().T
    margin = 1.96 * np.sqrt(variance)
    return pd.DataFrame({"estimate": estimate, "ci_low": estimate - margin, "ci_high": estimate + margin})


def rows_intervals(covariates, draws, rscript, setting, **_):
    rows = draws[draws.setting == setting].reset_index(drop=True)
    if rscript:
        table = _grf(covariates, rows, rscript)
    else:
        table = dc.estimate(covariates.assign(t=rows.z, y=rows.y), "t", "y", "*", n_jobs=1).individual_effects()
    return {
        "coverage": rows.tau.between(table.ci_low, table.ci_high).mean(),
        "length": (table.ci_high - table.ci_low).mean(),
        "root_pehe": np.sqrt(((table.estimate - rows.tau) ** 2).mean()),
    }


def _experiment(data, covariates=COVARIATES):
    chances = dict.fromkeys((NONE, MENS, WOMENS), 1 / 3)
    return dc.estimate(data, "segment", "visit", covariates, control=NONE, propensity=chances, n_jobs=1)


def halves(data, seed):
    """Each half's rules, as it values them and as the other half does."""
    first = np.random.default_rng(seed).random(len(data)) < 0.5
    parts, out = [data[first], data[~first]], []
    results = [_experiment(part) for part in parts]
    for name, terms in RULES.items():
        policies = [result.policy("higher", **terms) for result in results]
        for own, other, rows in zip(policies, policies[::-1], parts[::-1], strict=True):
            stated, found = own.value.iloc[0], other.evaluate(own.assign(rows)).iloc[0]
            out.append([name, stated.estimate, stated.std_error, found.estimate, found.std_error])
    return {"rules": out}


def confounded(data, seed):
    """Keep mailed rows more often where a visit is likely anyway, and the others less often."""
    rng, two = np.random.default_rng(seed), data[data.segment != WOMENS]
    keen = expit(0.3 * (6 - two.recency) + 0.8 * (two.mens * two.womens) - (two.newbie - 0.5)).clip(0.1, 0.9)
    sample = two[rng.random(len(two)) < np.where(two.segment == MENS, keen, 1 - keen)]
    result = dc.estimate(sample, "segment", "visit", COVARIATES, control=NONE, n_jobs=1)
    policy = result.policy("higher", cost=0.07)
    value, arms = policy.value.iloc[0], policy.assign(two) == MENS

    def gap(rows):
        return rows.visit[rows.segment == MENS].mean() - rows.visit[rows.segment == NONE].mean()

    # The rule is judged on the whole experiment, of which the sample is half.
    return {
        "crude": gap(sample),
        "effect": [result.estimate, result.std_error, gap(two)],
        "value": [value.estimate, value.std_error, arms.mean() * (gap(two[arms]) - 0.07)],
    }


def main():
    options = runner.parser(__doc__)
    options.add_argument("table", choices=["acic2017", "hillstrom"])
    options.add_argument("--replication", type=int, default=2)
    options.add_argument("--grf", metavar="RSCRIPT", help="run R's grf instead, with this Rscript")
    args = options.parse_args()
    logging.disable(logging.WARNING)
    if args.table == "acic2017":
        covariates = pd.read_csv(args.data / "acic2017/x.csv.gz")
        draws = pd.read_csv(args.data / f"acic2017/replication_{args.replication}.csv.gz")
        cases = [{"replication": args.replication, "setting": int(setting)} for setting in draws.setting.unique()]
        name = "decisions-acic2017" + "-grf" * bool(args.grf)
        runner.run(name, cases, lambda **case: rows_intervals(covariates, draws, args.grf, **case), args)
        found = pd.DataFrame(runner.read(name, args.results)).query("replication == @args.replication")
        print(found[["coverage", "length", "root_pehe"]].agg(["mean", "min", "max"]).round(3))
        return
    data, checks = pd.read_csv(args.data / "hillstrom/hillstrom.csv.gz"), {"halves": halves, "confounded": confounded}
    cases = [{"check": check, "seed": seed} for check in checks for seed in range(3)]
    runner.run("decisions-hillstrom", cases, lambda check, seed: checks[check](data, seed), args)
    rows = runner.read("decisions-hillstrom", args.results)
    rules = [rule for row in rows for rule in row.get("rules", ())]
    rules = pd.DataFrame(rules, columns=["rule", "stated", "stated_error", "found", "found_error"])
    print(rules.assign(z=(rules.stated - rules.found) / np.hypot(rules.stated_error, rules.found_error)).round(4))
    print(pd.DataFrame(row for row in rows if row["check"] == "confounded").to_string())


if __name__ == "__main__":
    main()
