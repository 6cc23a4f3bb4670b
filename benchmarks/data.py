"""The benchmark data sets, each as a table with the columns `t`, `y` and covariates."""

from functools import cache

import numpy as np
import pandas as pd

from deconfound import datasets

DOSE_SETS = ["hirano-imbens", "sun", "colangelo-lee", "twins"]
PAPER_INSTANCE = "629e3d2c63914e45b227cc913c09cebe"
_table = cache(pd.read_csv)


def dose_study(name, seed, folder=None, **size):
    """A simulation, and the even grid on which its curve is scored."""
    if name == "twins":
        pairs = _table(folder / "twins/twins_under2kg_complete.csv.gz")
        x, kg = pairs.iloc[:, 5:].to_numpy(), np.r_[pairs.dbirwt_0, pairs.dbirwt_1] / 1000
        return datasets.twins(np.r_[x, x], kg, seed), np.linspace(*np.quantile(kg, [0.01, 0.99]), 200)
    low, high = (-2, 2) if name == "colangelo-lee" else (0, 3)
    return getattr(datasets, name.replace("-", "_"))(seed=seed, **size), np.linspace(low, high, 200)


def curve_errors(curve, truth, doses):
    """The three metrics of the CausalEGM paper's Table 1."""
    step = 1e-2  # wide enough for single-precision networks
    error = curve(doses) - truth(doses)
    ahead = curve(doses + step) - truth(doses + step)
    return {
        "rmse": np.sqrt(np.mean(error**2)),
        "mape": np.mean(np.abs(error / truth(doses))),
        "slope": np.mean(np.abs(ahead - error)) / step,
    }


def binary_instances(folder):
    """(dataset, instance) pairs."""
    sizes = _table(folder / "acic2018/scaling/params.csv").set_index("ufid")["size"]
    return [
        *(("ihdp", str(i)) for i in range(1, 11)),
        *(("acic2016", str(i)) for i in range(1, 11)),
        *(("acic2018", name) for name, size in sizes.items() if size <= 5000),
        ("acic2018-paper", PAPER_INSTANCE),
    ]


def binary_study(dataset, instance, folder):
    if dataset == "ihdp":
        rows = _table(folder / f"ihdp/ihdp_npci_{instance}.csv.gz")
        x, t, y, effects = rows.filter(regex="^x"), rows.treatment, rows.y_factual, rows.mu1 - rows.mu0
    elif dataset == "acic2016":
        rows = _table(folder / f"acic2016/zymu_{instance}.csv.gz")
        x, t, effects = _table(folder / "acic2016/x.csv.gz"), rows.z, rows.mu1 - rows.mu0
        y = rows.y1.where(t == 1, rows.y0)
    else:
        home = folder / "acic2018" / ("paper" if instance == PAPER_INSTANCE else "scaling")
        rows = _table(home / f"factuals/{instance}.csv.gz").merge(
            _table(home / f"counterfactuals/{instance}_cf.csv.gz"), on="sample_id"
        )
        x = rows[["sample_id"]].merge(_table(folder / "acic2018/x.csv.gz"), how="left").iloc[:, 1:]
        t, y, effects = rows.z, rows.y, rows.y1 - rows.y0
    table = pd.concat([pd.DataFrame({"t": t, "y": y}), x], axis=1)
    return datasets.Simulation(table, effects=effects.to_numpy(), ate=effects.mean())


def arrays(table):
    """Standardised covariates, treatment and outcome, for peers that take matrices."""
    x = pd.get_dummies(table.drop(columns=["t", "y"])).to_numpy(float)
    x = x[:, x.std(0) > 0]
    return (x - x.mean(0)) / x.std(0), table.t.to_numpy(), table.y.to_numpy()
