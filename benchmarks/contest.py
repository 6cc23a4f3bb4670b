"""The ACIC 2016 contest: the effect on the treated in all 77 settings, beside the 24 entrants.

The defaults were tuned on replication 7, so the figures to quote are replication 8's.
"""

import warnings

import numpy as np
import pandas as pd

import deconfound as dc
from benchmarks import runner

SETTINGS = range(1, 78)
METHODS = {"auto": "auto", "egm": "egm", "regressions": dc.Stack(["splines", "trees", "linear"])}


def measure(covariates, draws, setting, method, **_):
    rows = draws[draws.setting == setting].reset_index(drop=True)
    with warnings.catch_warnings(action="ignore"):
        result = dc.estimate(
            covariates.assign(t=rows.z, y=rows.y), "t", "y", "*", method=METHODS[method], estimand="att"
        )
    return {"estimate": result.estimate, "low": result.ci[0], "high": result.ci[1]}


def standings(ours, entrants):
    """Errors and lengths are in standard deviations of the outcome. Only the settings that we have run count."""
    truth = entrants.groupby("setting")[["satt", "sd_y"]].first()
    rows = pd.concat([ours.join(truth, on="setting"), entrants[entrants.setting.isin(ours.setting)]])
    scores = rows.assign(
        rmse=((rows.estimate - rows.satt) / rows.sd_y) ** 2,
        coverage=rows.satt.between(rows.low, rows.high),
        length=(rows.high - rows.low) / rows.sd_y,
    )
    table = scores.groupby("method")[["rmse", "coverage", "length"]].mean()
    table["rmse"] = np.sqrt(table.rmse)
    return table.assign(against_best=table.rmse / table.rmse[entrants.method.unique()].min()).sort_values("rmse")


if __name__ == "__main__":
    options = runner.parser(__doc__)
    options.add_argument("--replication", type=int, default=8)
    options.add_argument("--method", choices=METHODS, default="auto")
    args = options.parse_args()
    home = args.data / "acic2016"
    covariates = pd.read_csv(home / "x.csv.gz")
    draws = pd.read_csv(home / f"contest/replication_{args.replication}.csv.gz")
    cases = [{"replication": args.replication, "method": args.method, "setting": setting} for setting in SETTINGS]
    runner.run("contest", cases, lambda **case: measure(covariates, draws, **case), args)
    ours = pd.DataFrame(runner.read("contest", args.results)).query("replication == @args.replication")
    print(standings(ours, pd.read_csv(home / f"contest/entrants_{args.replication}.csv.gz")).round(4).to_string())
