"""Confounders that no single column shows: the default, its parts, its peers, and the check for shared bias.

The defaults were tuned on seeds from 100 up. A method with "0.2.0" in its name is that release's, which must then be
the one installed.
"""

import time

import numpy as np
from sklearn.decomposition import PCA

import deconfound as dc
from benchmarks import data, peers, runner
from benchmarks.coverage_designs import BINARY, DOSE, STUDIES
from benchmarks.hidden_designs import DESIGNS, LATENT

OTHERS = ["splines", "trees", "linear", "smooth"]
COMPONENTS = 10
DRAWS = 100
SIZES = [(3000, 600), (12_000, 600), (48_000, 600), (3000, 2400), (3000, 9600)]


def _fired(result):
    return any("missed some of the measured confounding" in warning for warning in result.warnings)


def _ours(table, method="auto"):
    result = dc.estimate(table, "t", "y", "*", method=method, n_jobs=1)
    row = {"estimate": result.estimate, "fired": _fired(result)}
    if method == "egm-paper":
        return row
    return row | {"std_error": result.std_error, "low": result.ci[0], "high": result.ci[1]}


def _arrays(table):
    return data.arrays(table.assign(**table.select_dtypes("datetime").astype("int64")))


def _doubleml(table):
    x, t, y = _arrays(table)
    if len(np.unique(t)) > 2:
        model = peers._doubleml("DoubleMLPLR", x, t, y, peers._boosters()[0])
        estimate, (low, high) = model.coef[0], model.confint().to_numpy()[0]
    else:
        estimate, (low, high), _ = peers.doubleml(x, t, y)
    return {"estimate": estimate, "std_error": (high - low) / 3.92, "low": low, "high": high}


def _components(study):
    x = _arrays(study.table())[0]
    return _ours(study.table(PCA(min(COMPONENTS, x.shape[1]), random_state=0).fit_transform(x)))


METHODS = {
    "auto": lambda study: _ours(study.table()),
    "0.2.0": lambda study: _ours(study.table()),
    "no code": lambda study: _ours(study.table(), dc.Stack([dc.CausalEGM(round_trip=0), *OTHERS])),
    "components": _components,
    "true causes": lambda study: _ours(study.table(study.causes)),
    "linear": lambda study: _ours(study.table(), dc.Stack(["linear"])),
    "linear in 0.2.0": lambda study: _ours(study.table(), dc.Stack(["linear"])),
    "doubleml": lambda study: _doubleml(study.table()),
    "egm-paper": lambda study: _ours(study.table(), "egm-paper"),
    "match on z0": lambda study: _ours(study.table(), dc.Matching(dc.CausalEGM())),
    "match on z0 in 0.2.0": lambda study: _ours(study.table(), dc.Matching(dc.CausalEGM())),
    "autoencoder": lambda study: _ours(study.table(), "autoencoder"),
    "autoencoder in 0.2.0": lambda study: _ours(study.table(), "autoencoder"),
}


def measure(folder, design, method, seed):
    study = DESIGNS[design](np.random.default_rng(seed), folder)
    start = time.process_time()
    return METHODS[method](study) | {"truth": study.truth, "seconds": time.process_time() - start}


def false_alarm(design, seed):
    """Does the check fire on a design of the coverage study?"""
    rng = np.random.default_rng(seed)
    table, options = STUDIES[design](rng)[:2] if design in STUDIES else ((BINARY | DOSE)[design](rng).data, {})
    return {"fired": _fired(dc.estimate(table, "t", "y", "x*", seed=seed, n_jobs=1, **options))}


def growth(rows, columns):
    table = dc.datasets.wide(rows, columns).data
    start = time.process_time()
    dc.estimate(table, "t", "y", "*", n_jobs=1)
    return {"seconds": time.process_time() - start}


def cases():
    for seed in range(DRAWS):
        for method in METHODS:
            few = method == "no code" or method.startswith(("match", "autoencoder"))
            yield from ({"design": design, "method": method, "seed": seed} for design in (LATENT if few else DESIGNS))


if __name__ == "__main__":
    options = runner.parser(__doc__)
    options.add_argument("part", choices=["errors", "alarms", "growth"])
    args = options.parse_args()
    if args.part == "errors":
        runner.run("hidden", list(cases()), lambda **case: measure(args.data, **case), args)
    elif args.part == "growth":
        runner.run("hidden-growth", [{"rows": rows, "columns": columns} for rows, columns in SIZES], growth, args)
    else:
        draws = [{"design": design, "seed": seed} for seed in range(DRAWS) for design in (*BINARY, *DOSE, *STUDIES)]
        runner.run("hidden-alarms", draws, false_alarm, args)
