"""The experiments of "Deep Learning for Causal Inference", and two where its methods ought to win."""

import sys

import numpy as np
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import Isomap, LocallyLinearEmbedding

import deconfound as dc
from benchmarks import runner
from benchmarks.coverage_designs import table
from benchmarks.processes import timed
from deconfound.datasets import Simulation


def swiss_roll(rng):
    """The paper's roll. It gives no coefficients or noise, so these are ours."""
    angle, height = 1.5 * np.pi * (1 + 2 * rng.random(1500)), 11 * rng.random(1500)
    x = np.c_[angle * np.cos(angle), height, angle * np.sin(angle)] + rng.normal(0, 0.05, (1500, 3))
    t, effects = rng.integers(2, size=1500), x @ [1, 2, -0.5]
    return Simulation(table(x, t, x.sum(1) + t * effects), effects=effects, ate=effects.mean())


def manifold(rng, dimensions=2, frequency=0.9, noise=0.8):
    """A few hidden confounders, seen through 100 noisy, curved columns."""
    z = rng.uniform(-1.7, 1.7, (2000, dimensions))
    x = np.sin(z @ rng.normal(0, frequency, (dimensions, 100)) + rng.uniform(0, 2 * np.pi, 100))
    t, effects = rng.binomial(1, expit(0.5 * z[:, 0] - 0.3 * z[:, 1])), 1 + np.sin(2 * z[:, -1])
    y = rng.normal(z[:, 0] + np.sin(2 * z[:, 1]) + z[:, 0] * z[:, -1] + t * effects, 0.1)
    return Simulation(table(rng.normal(x, noise), t, y), effects=effects, ate=1.0)


def nonlinear_assignment(rng):
    x = rng.normal(size=(2000, 6))
    bend, product = x[:, 0] ** 2 - 1, x[:, 1] * x[:, 2]
    t = rng.binomial(1, expit(0.8 * np.tanh(bend) + 0.8 * np.tanh(product) + 0.3 * x[:, 3] - 0.6))
    y = rng.normal(0.7 * bend + 0.7 * product + x[:, 3] + 2 * t)
    return Simulation(table(x, t, y), effects=np.full(2000, 2.0), ate=2.0)


def embedding(method, size):
    return {
        "raw": None,
        "pca": PCA(size),
        "isomap": Isomap(n_neighbors=10, n_components=size),
        "lle": LocallyLinearEmbedding(n_neighbors=12, n_components=size),
        "autoencoder": dc.Autoencoder(),
        "autoencoder-2": dc.Autoencoder(2),
        "autoencoder-paper": dc.Autoencoder.paper(),
        "logistic": LogisticRegression(),
        "propensity-net": dc.PropensityNet(),
        "propensity-net-paper": dc.PropensityNet.paper(),
    }[method]


def pairs_of_rows(rng):
    """1,000 treated rows of two covariates and an outcome, and then a jittered control for each."""
    treated = rng.random((1000, 3))
    return np.r_[treated, treated + rng.uniform(-0.02, 0.02, treated.shape)], np.repeat([1, 0], 1000)


def jittered_pairs(method, seed):
    """Scored with the outcome as an input, as in the paper."""
    rng = np.random.default_rng(seed)
    rows, t = pairs_of_rows(rng)
    train = rng.random(2000) < 0.8
    score = embedding(method, 0).set_params(random_state=seed).fit(rows[train], t[train]).predict_proba(rows)[:, 1]
    chosen = np.abs(score[:1000, None] - score[None, 1000:]).argmin(1)
    return {
        "index_error": np.abs(chosen - np.arange(1000)).mean() / 1000,
        "misassigned": np.mean(chosen != np.arange(1000)),
        "accuracy": np.mean((score[~train] > 0.5) == t[~train]),
    }


def outcome_as_input(method, seed):
    """The ATT, truly 2, from a score fitted on the covariates alone or on the outcome too."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2000, 2))
    t = rng.binomial(1, expit(0.5 * x.sum(1)))
    y = rng.normal(x.sum(1) + 2 * t)
    inputs = np.c_[x, y] if method == "with-outcome" else x
    score = dc.PropensityNet.paper(random_state=seed).fit(inputs, t).predict_proba(inputs)[:, 1]
    chosen = np.abs(score[t == 1, None] - score[None, t == 0]).argmin(1)
    return {"estimate": np.mean(y[t == 1] - y[t == 0][chosen])}


def engine(method):
    """Runs in a child process: a million rows on a score, or 100,000 in an 8-dimensional code."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100_000 if method.startswith("code") else 1_000_000, 8 if method.startswith("code") else 4))
    t = rng.binomial(1, expit(0.5 * x[:, 0] - 1))
    matching = dc.Matching(None if method.startswith("code") else LogisticRegression(), replace="once" not in method)
    return dc.estimate(table(x, t, rng.normal(x[:, 0] + t)), "t", "y", "*", method=matching, estimand="att").matches


def measure(experiment, method, seed):
    if experiment == "engine":
        return timed([sys.executable, "-c", f"from benchmarks.matching import engine; engine({method!r})"])
    if experiment in ("jittered-pairs", "outcome-as-input"):
        return (jittered_pairs if experiment == "jittered-pairs" else outcome_as_input)(method, seed)
    rng, roll = np.random.default_rng(seed), experiment == "swiss-roll"
    study = {
        "swiss-roll": swiss_roll,
        "manifold": manifold,
        "manifold-3d": lambda rng: manifold(rng, 3, 0.6, 0.4),
        "nonlinear-assignment": nonlinear_assignment,
    }[experiment](rng)
    # The paper has no bias correction, which would fit the roll's linear outcome exactly.
    matching = dc.Matching(
        embedding(method, 3 if experiment == "manifold-3d" else 2), bias_correction=not roll and "linear"
    )
    estimand = "att" if experiment == "nonlinear-assignment" else "ate"
    result = dc.estimate(study.data, "t", "y", "*", method=matching, estimand=estimand, seed=seed)
    return {
        "individual_error": np.abs(result.individual_effects()["estimate"] - study.effects).mean(),
        "error": abs(result.estimate - study.ate),
        "covered": result.ci[0] <= study.ate <= result.ci[1],
    }


EXPERIMENTS = {
    "swiss-roll": (5, ["raw", "pca", "isomap", "lle", "autoencoder-paper", "autoencoder-2", "autoencoder"]),
    "jittered-pairs": (5, ["logistic", "propensity-net-paper", "propensity-net"]),
    "outcome-as-input": (5, ["covariates-only", "with-outcome"]),
    "manifold": (20, ["raw", "pca", "isomap", "autoencoder"]),
    "manifold-3d": (20, ["raw", "pca", "isomap", "autoencoder"]),
    "nonlinear-assignment": (20, ["logistic", "propensity-net"]),
    "engine": (1, ["score", "score-once", "code", "code-once"]),
}

if __name__ == "__main__":
    cases = [
        {"experiment": experiment, "method": method, "seed": seed}
        for experiment, (seeds, methods) in EXPERIMENTS.items()
        for method in methods
        for seed in range(seeds)
    ]
    runner.run("matching", cases, measure, runner.parser(__doc__).parse_args())
