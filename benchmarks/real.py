"""Real studies against their published answers, and the matching engine against R."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import deconfound as dc
from benchmarks import runner

NHEFS = ["sex", "race", "age", "education", "smokeintensity", "smokeyrs", "exercise", "active", "wt71"]
RHC_AFTERWARDS = ["...1", "ptid", "sadmdte", "dschdte", "dthdte", "lstctdte", "death", "t3d30"]
NMES_CODES = ["RACE3", "beltuse", "educate", "marital", "SREGION", "POVSTALB"]
LALONDE = ["age", "educ", "married", "nodegree", "re74", "re75"]
# R's Matching 4.10: estimate and standard error on covariates, with bias correction, and on the score.
FROM_R = {
    ("att", 1): [(465.04, 1148.24), (405.88, 1155.03), (1968.80, 1085.82)],
    ("att", 4): [(927.22, 858.42), (1089.68, 864.66), (1273.89, 970.92)],
    ("atc", 1): [(-1389.42, 942.73), (-1780.44, 1000.50), (-1284.98, 1938.19)],
    ("atc", 4): [(-1278.93, 807.54), (-1329.13, 823.83), (242.86, 1593.75)],
    ("ate", 1): [(-830.67, 838.66), (-1121.69, 875.92), (-304.61, 1449.16)],
    ("ate", 4): [(-614.21, 735.58), (-600.33, 747.72), (553.51, 1226.11)],
}
MATCHIT_BEFORE = [-0.3094, 0.0550, -0.8263, 0.2450, -0.7211, -0.2903]


def analyse(folder, study, method):
    if study.startswith("nsw-cps"):
        treated = pd.read_stata(folder / "lalonde/nsw_dw.dta").query("treat == 1")
        table = pd.concat([treated, pd.read_stata(folder / "lalonde/cps_controls.dta")], ignore_index=True)
        return dc.estimate(table, "treat", "re78", "*", exclude="data_id", estimand=study[-3:], method=method)
    file, treatment, outcome, options = {
        "nhefs": ("nhefs/NHEFS.csv", "qsmk", "wt82_71", {"covariates": NHEFS}),
        "rhc": ("rhc/rhc.csv", "swang1", "dth30", {"exclude": RHC_AFTERWARDS, "control": "No RHC"}),
        "jobcorps": ("jobcorps/emp_app.csv", "d", "y", {}),
        "nmes": ("nmes/nmes_data.csv", "packyears", "TOTALEXP", {"weights": "HSQACCWT", "categorical": NMES_CODES}),
        "orange-juice": (
            "orangejuice/orangejuice.csv.gz",
            "logprice",
            "logmove",
            {"covariates": ["store", "week", "brand", "feat", "deal", "logrival"], "cluster": ["store", "week"]},
        ),
    }[study]
    return dc.estimate(folder / file, treatment, outcome, method=method, **{"covariates": "*"} | options)


def against_r(folder):
    score = LogisticRegression(C=np.inf, solver="newton-cg", tol=1e-12)

    def match(estimand, on, **settings):
        covariates = LALONDE if on is None else [*LALONDE, "race"]
        method = dc.Matching(on, variance="homoskedastic", **settings)
        file = folder / "lalonde/matchit_lalonde.csv"
        return dc.estimate(file, "treat", "re78", covariates, estimand=estimand, method=method, id="id")

    gaps = []
    for (estimand, k), expected in FROM_R.items():
        for (on, corrected), (value, error) in zip(
            [(None, False), (None, True), (score, False)], expected, strict=True
        ):
            result = match(estimand, on, k=k, bias_correction=corrected)
            gaps.append([abs(result.estimate - value), abs(result.std_error / error - 1)])
    greedy = match("att", score, replace=False, bias_correction=False)
    before = greedy.balance().set_index("covariate")["before"][LALONDE]
    return dict(zip(["estimate_gap", "error_gap"], np.max(gaps, 0), strict=True)) | {
        "greedy": greedy.estimate,
        "pairs": len(greedy.matches),
        "balance_gap": np.abs(before - MATCHIT_BEFORE).max(),
    }


def abstracts(folder, draws=5):
    """A treatment and an outcome simulated from each abstract's field, which is then hidden. The effect is 1."""
    papers, found = pd.read_csv(folder / "abstracts/abstracts.csv.gz"), []
    field, fields = pd.factorize(papers["field"])
    for seed in range(draws):
        rng = np.random.default_rng(seed)
        level = rng.permutation(np.linspace(-1.5, 1.5, len(fields)))[field]
        t = rng.random(len(papers)) < 1 / (1 + np.exp(-level))
        table = papers.assign(t=t, y=rng.normal(t + 1.5 * level))
        result = dc.estimate(table, "t", "y", "abstract", seed=seed)
        found.append([result.estimate - 1, next(iter(result.to_dict()["crude"].values())) - 1])
    bias, crude = np.mean(found, 0)
    return {"bias": bias, "crude_bias": crude, "draws": draws}


def measure(args, study, method):
    if study == "r-matching":
        return against_r(args.data)
    if study == "abstracts":
        return abstracts(args.data)
    result = analyse(args.data, study, method)
    if args.reports:
        result.report(args.reports / f"{study}-{method}.html")
    row = {name: result.to_dict()[name] for name in ("n_used", "crude", "effects", "warnings")}
    if study == "jobcorps":
        published = pd.read_csv(args.data / "jobcorps/published_dose_response.csv")
        row["curve"] = result.curve(np.unique(published["t"]))[["dose", "estimate", "band_low", "band_high"]].to_dict(
            "list"
        )
    return row


if __name__ == "__main__":
    options = runner.parser(__doc__)
    options.add_argument("--reports", type=Path, help="also write each study's report to this folder")
    args = options.parse_args()
    studies = ["nhefs", "rhc", "nsw-cps-att", "nsw-cps-ate", "jobcorps", "nmes", "orange-juice"]
    cases = [{"study": study, "method": method} for method in ("auto", "egm") for study in studies]
    runner.run(
        "real",
        [*cases, {"study": "abstracts", "method": "auto"}, {"study": "r-matching", "method": "matching"}],
        lambda **case: measure(args, **case),
        args,
    )
