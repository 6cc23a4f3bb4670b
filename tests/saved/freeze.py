"""Save a small result of every method and design, with its answers: `python -m tests.saved.freeze v2.tar.xz`.

Run it once for each release that brings a new format, with that release. Never regenerate an archive: its files stand
for those that users have.
"""

import json
import sys
import tarfile
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.special import expit

import deconfound as dc
from tests.saved.questions import questions, sample

ROWS = 200
LINEAR = dc.Stack(["linear"], folds=2, repeats=1)
NETWORK = dc.CausalEGM(steps=100)


def people(rows=ROWS):
    rng = np.random.default_rng(0)
    x1, x2, x3 = rng.normal(size=(3, rows))
    site = np.arange(rows) % 25
    at_site = rng.normal(size=25)[site]
    knee = rng.random(rows) < 0.5
    t = (rng.random(rows) < expit(0.9 * x1 + 0.4 * x2)).astype(int)
    dose = 0.6 * x1 + 0.3 * x2 + rng.normal(size=rows)
    base = 2 * x1 + x2 + 0.5 * rng.normal(size=rows)
    y = base + t * (1 + 2 * x3)
    ending, leaving = rng.exponential(np.exp(-0.5 * x1 - 0.5 * t)), rng.exponential(3, rows)
    remarks = np.where(knee, "the knee hurts badly on most days", "seen again about a cough this day")
    day = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 365, rows), "D")
    return pd.DataFrame(
        {
            "name": [f"person {i}" for i in range(rows)],
            "x1": x1,
            "x2": x2,
            "x3": x3,
            "x4": np.r_[["rare 1", "rare 1", "rare 2"], rng.choice(["a", "b"], rows - 3)],
            "site": [f"site {k}" for k in site],
            "ward": rng.integers(0, 20, rows),
            "note": [f"{remark} visit{i}" for i, remark in enumerate(remarks)],
            "day": day.strftime("%Y-%m-%d"),
            "weight": rng.uniform(0.5, 2, rows),
            "price": rng.uniform(0, 2, rows),
            "t": t,
            "sharp": (x1 + 0.35 * rng.normal(size=rows) > 0).astype(int),
            "arm": np.where(rng.random(rows) < 0.3, 2, t),
            "dose": dose,
            "amount": dose.clip(0),
            "y": y,
            "high": (y + rng.normal(size=rows) > 0).astype(int),
            "before": base + rng.normal(size=rows),
            "y_dose": base + dose * (1 + x3),
            "y_site": y + 4 * at_site,
            "y_note": y + 3 * knee + 3 * (day.day_of_week >= 5),
            "y_some": np.where(rng.random(rows) < expit(1.5 + x2), y, np.nan),
            "time": np.minimum(ending, leaving),
            "status": np.where(leaving < ending, "left", np.where(rng.random(rows) < 0.25, "other", "died")),
        }
    )


def results():
    data = people()
    gaps = np.random.default_rng(1).random((ROWS, 2)) < 0.25
    blanks = data.assign(x1=data["x1"].mask(gaps[:, 0]), x2=data["x2"].mask(gaps[:, 1]))
    follow_up = {"time": "time", "horizon": 1, "event": "died", "censored": "left", "competing": "other"}

    def run(treatment="t", outcome="y", *more, table=data, method=LINEAR, **options):
        return dc.estimate(table, treatment, outcome, ["x*", *more], method=method, n_jobs=1, **options)

    def asked(result, *names):
        for name in names:
            questions(result)[name](result)
        return result

    every = dc.Stack([NETWORK, "splines", "trees", "linear"], folds=2, repeats=1)
    arms = asked(run(id="name", subgroups="x4"), "refute", "benchmark", "effect_by", "best_linear")
    several_arms = run("arm", control=0, treatment_type="discrete", weights="weight", cluster=["site", "ward"])
    poor_overlap = run("sharp")
    yield "policy-prices", arms.policy("higher", cost="price", budget=0.3)
    yield "policy-reduced", arms.policy("higher", using=["x3"], share=0.4)
    yield "policy-tree", several_arms.policy("higher", cost=0.5, depth=2)
    yield "policy-peers", poor_overlap.policy("lower")
    yield "policy-blanks", run(table=blanks).policy("higher", cost=1)
    yield "policy-groups", run("t", "y_site", "site").policy("higher", cost=1)
    yield "arms", arms
    yield "several-arms", several_arms
    yield "poor-overlap", poor_overlap
    yield "stack", run(method=every)
    yield "stack-risk", run("t", "high", estimand="att", method=dc.Stack(["splines", "trees"], folds=2, repeats=2))
    yield "egm", run("t", "high", method=dc.Stack([NETWORK], folds=2, repeats=1))
    yield "egm-paper", run(method=dc.CausalEGM(recipe="paper", steps=100))
    yield "missing-outcomes", run("t", "y_some", estimand="overlap", negative_controls="before")
    yield "blanks", run(table=blanks)
    yield "blanks-risk", run("t", "high", table=blanks)
    yield "groups", run("t", "y_site", "site")
    yield "visits", run("t", "y_site", "site", cluster="site")
    yield "recoded", run(table=blanks.fillna(-99), missing={"x1": [-99], "x2": [-99], "x4": ["rare 2"]})
    yield "text", run("t", "y_note", "note", "day", labels={"y_note": "Pain"})
    yield "experiment", run(propensity=0.5, table=data.assign(t=np.arange(ROWS) % 2))
    yield "dose", asked(run("dose", "y_dose"), "shift", "effect_by", "best_linear")
    yield "dose-stack", run("amount", "high", method=every)
    yield "dose-paper", run("dose", "y_dose", method=dc.CausalEGM(recipe="paper", steps=100))
    yield "dose-blanks", run("dose", "y_dose", table=blanks)
    yield "dose-groups", run("dose", "y_site", "site")
    yield "survival", run("t", "status", **follow_up)
    yield "survival-blanks", run("t", "status", table=blanks, weights="weight", **follow_up)
    yield "survival-dose", run("dose", "status", **follow_up)
    yield "matching", run(method=dc.Matching(k=2), id="name")
    yield "matching-pairs", run("t", "high", method=dc.Matching(replace=False, caliper=0.8, exact="x4"), estimand="att")
    yield "matching-blanks", run("t", "y_some", table=blanks, method=dc.Matching(bias_correction="model"))
    yield "matching-groups", run("t", "y_site", method=dc.Matching(exact="site"))
    yield "autoencoder", run(method=dc.Matching(on=dc.Autoencoder(2, steps=100)))
    yield "propensity-net", run(method=dc.Matching(on=dc.PropensityNet(steps=100)))
    yield "matching-egm", run(method=dc.Matching(on=NETWORK, bias_correction="linear"))
    yield "outcomes", run("t", ["y", "high"])


def answers(saved):
    found = {}
    for name, ask in questions(saved).items():
        with suppress(dc.DeconfoundError):  # it does not apply, or needs what was not saved
            found[name] = json.loads(sample(ask(saved)).to_json(orient="split", index=False, double_precision=8))
    return {"tables": found, "warnings": getattr(saved, "warnings", None)}


def freeze(folder):
    frozen = {}
    for name, result in results():
        for stem, rows in ((name, False), (f"{name}-rows", True)):
            result.save(folder / f"{stem}.deconfound", rows=rows)
            frozen[stem] = answers(dc.load(folder / f"{stem}.deconfound"))
    (folder / "answers.json").write_text(json.dumps(frozen))


if __name__ == "__main__":
    with TemporaryDirectory() as folder, tarfile.open(sys.argv[1], "x:xz") as archive:
        freeze(Path(folder))
        for path in sorted(Path(folder).iterdir()):
            archive.add(path, path.name)
