"""Survival studies: against R's values and published figures, on simulated designs, and for speed.

Run one table at a time, such as `python -m benchmarks.survival designs`.
"""

import resource
import time
from functools import cache

import numpy as np
import pandas as pd
from scipy.optimize import brentq

import deconfound as dc
from benchmarks import runner, survival_peers
from benchmarks.survival_designs import DESIGNS, HORIZON, proportional

DRAWS = {"peers": 100, "auto": 100, "grf": 20}
LINEAR, SPLINES = dc.Stack(["linear"]), dc.Stack(["splines", "linear"])
ROTTERDAM = ["year", "age", "meno", "size", "grade", "nodes", "pgr", "er", "hormon", "chemo"]
# R's survival package, at 1,826 days: each arm's risk and standard error, then its restricted mean and standard error.
FROM_R = {
    "rotterdam": [[1 - 0.756225, 1 - 0.640995], [0.008413, 0.026722], [1626.777, 1547.358], [8.059, 25.377]],
    "transplant": [[0.045906, 0.042247]],
    "death": [[0.284401, 0.282267]],
}


def _rotterdam(folder):
    data = pd.read_csv(folder / "survival/rotterdam.csv")
    return data.assign(time=data[["rtime", "dtime"]].min(axis=1), status=data["recur"] | data["death"])


def anchor(args, study):
    """The largest gaps from R: of the crude figures, relative; and of the estimator's with no covariates, in errors."""
    if study == "rotterdam":
        data = _rotterdam(args.data)
        result = dc.estimate(data, "hormon", "death", [], time="dtime", horizon=1826, propensity=data["hormon"].mean())
    else:
        event, competing = (1, 2) if study == "transplant" else (2, 1)
        options = {"event": event, "competing": competing, "censored": 0, "control": 1, "propensity": 0.5}
        result = dc.estimate(args.data / "survival/pbc.csv", "trt", "status", [], time="time", horizon=1826, **options)
    answer, expected, order = result._analysis.answer, np.array(FROM_R[study]), result._analysis.outline.treatment.order
    crude = [
        part
        for m in (answer.crude, answer.record["survival"].crude_time)
        for part in (m.values, np.diag(m.covariance) ** 0.5)
    ]
    crude, own = np.array(crude)[:, order], np.array([means.values[order] for means in answer.means])
    return {
        "crude_gap": np.abs(crude[: len(expected)] / expected - 1).max(),
        "estimator_gap": np.abs((own - crude[::2]) / crude[1::2]).max(),
    }


def published(args, treatment, horizon, estimand):
    """Recurrence-free survival in Rotterdam. Cox's model is fitted to all patients, and to the node-positive."""
    data, covariates = _rotterdam(args.data), [name for name in ROTTERDAM if name != treatment]
    options, start = {"time": "time", "horizon": horizon, "estimand": estimand}, time.process_time()
    result = dc.estimate(data, treatment, "status", covariates, n_jobs=1, **options)
    row = {"cpu": time.process_time() - start, "warnings": result.warnings}
    row |= {"risk": result.effects.iloc[0, 1:5].tolist(), "restricted_mean": result.effects.iloc[5, 1:5].tolist()}
    table = pd.get_dummies(data[covariates], drop_first=True, dtype=float).add_prefix("x")
    table = table.assign(t=data[treatment], time=data["time"], status=data["status"])
    if args.rscript and (treatment, horizon, estimand) == ("chemo", 1826, "ate"):
        row["grf"] = survival_peers.grf(args.rscript, table, horizon)
    table["status"] *= table["time"] <= horizon
    return row | {"cox": [survival_peers.cox_standardised(rows) for rows in (table, table[data["nodes"] > 0])]}


@cache
def _truth(design):
    times = np.linspace(0, HORIZON, 801)
    return times, DESIGNS[design].risks(times)


def _draw(design, seed):
    return DESIGNS[design].draw(np.random.default_rng([seed, *design.encode()]))


def _estimate(data, method, seed):
    options = {"time": "time", "horizon": HORIZON, "event": 1, "censored": 0, "competing": 2}
    return dc.estimate(data, "t", "status", "x*", method=method, seed=seed, n_jobs=1, **options)


def errors(args, design, method, seed):
    """In the risk difference."""
    data = _draw(design, seed)
    [truth] = np.diff(_truth(design)[1][0, :, -1])
    if method == "peers":
        peers = {"cox": survival_peers.cox_standardised, "weighted": survival_peers.weighted_kaplan_meier}
        return {name: peer(data) - truth for name, peer in peers.items()}
    if method == "grf":
        value, std_error, _ = survival_peers.grf(args.rscript, data, HORIZON, trees=500)
        return {"error": value - truth, "std_error": std_error, "risk": abs(value - truth) <= 1.96 * std_error}
    result = _estimate(data, method, seed)
    covered = result.ci[0] <= truth <= result.ci[1]
    return {"error": result.estimate - truth, "std_error": result.std_error, "risk": covered}


def _true_effects(times, curves):
    """By their names in `effects`."""
    lost = np.trapezoid(curves, times)
    rates = curves[0, :, -1] / (HORIZON - lost.sum(0))
    events, free = np.diff(curves[0]), 1 - (curves[..., 1:] + curves[..., :-1]).sum(0) / 2
    ratio = brentq(lambda r: np.sum((events[1] * free[0] - r * events[0] * free[1]) / (free[0] + r * free[1])), 0.1, 10)
    return {
        "risk difference: 1 vs 0": np.diff(curves[0, :, -1])[0],
        "risk: 1": curves[0, 1, -1],
        "restricted mean time difference: 1 vs 0": -np.diff(lost[0])[0],
        "time lost difference: 1 vs 0": np.diff(lost[0])[0],
        "incidence rate: 1": rates[1],
        "hazard ratio: 1 vs 0": ratio,
        "competing risk difference: 1 vs 0": np.diff(curves[1, :, -1])[0],
    }


def coverage(args, design, seed):
    result = _estimate(_draw(design, seed), SPLINES if design == "nonlinear" else LINEAR, seed)
    times, curves = _truth(design)
    effects = result.effects.set_index("contrast")
    effects["true"] = pd.Series(_true_effects(times, curves))
    effects = effects.dropna(subset="true")
    row = effects["true"].between(effects["ci_low"], effects["ci_high"]).rename(lambda name: name.split(":")[0])
    table = result.survival()
    true = pd.Series([np.interp(each.time, times, curves[0, int(each.arm)]) for each in table.itertuples()])
    band = true.between(table["band_low"], table["band_high"]).groupby(table["arm"]).all().mean()
    return row.to_dict() | {"band": band}


def against_cox(args, seed):
    data = proportional(np.random.default_rng(seed))
    line = _estimate(data, SPLINES, seed).effects.set_index("contrast").loc["hazard ratio: 1 vs 0"]
    return {"ratio": line["estimate"], "std_error": line["std_error"], "cox": survival_peers.weighted_cox(data)}


def scale(args, outcome, rows):
    """Run one case in each process, since the memory is the process's peak."""
    data = DESIGNS["drop_out"].draw(np.random.default_rng(0), rows, 50)
    options = {"time": "time", "horizon": HORIZON} if outcome == "survival" else {}
    start = time.process_time()
    result = dc.estimate(data, "t", "status", "x*", n_jobs=1, **options)
    row = {"cpu": time.process_time() - start, "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}
    error = result.estimate - np.diff(_truth("drop_out")[1][0, :, -1])[0]
    return row | ({"error": error, "std_error": result.std_error} if options else {})


TABLES = {
    "anchors": (anchor, [{"study": study} for study in FROM_R]),
    "rotterdam": (
        published,
        [
            {"treatment": treatment, "horizon": horizon, "estimand": estimand}
            for treatment, horizon in (("chemo", 1826), ("chemo", 913), ("chemo", 2739), ("hormon", 3652))
            for estimand in ("ate", "overlap")
        ],
    ),
    "designs": (
        errors,
        [
            {"design": design, "method": method, "seed": seed}
            for method, count in DRAWS.items()
            for seed in range(count)
            for design, cohort in DESIGNS.items()
            if not cohort.site_size
        ],
    ),
    "coverage": (coverage, [{"design": design, "seed": seed} for seed in range(100) for design in DESIGNS]),
    "cox": (against_cox, [{"seed": seed} for seed in range(20)]),
    "scale": (scale, [{"outcome": outcome, "rows": 1_000_000} for outcome in ("binary", "survival")]),
}

if __name__ == "__main__":
    options = runner.parser(__doc__)
    options.add_argument("table", choices=TABLES)
    options.add_argument("--rscript", help="R's Rscript, with grf installed")
    args = options.parse_args()
    measure, cases = TABLES[args.table]
    cases = [case for case in cases if args.rscript or case.get("method") != "grf"]
    runner.run(f"survival_{args.table}", cases, lambda **case: measure(args, **case), args)
