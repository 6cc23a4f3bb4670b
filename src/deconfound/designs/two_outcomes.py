"""Two outcomes of the same rows, folds and weights, whose ratio is what a study is after."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from deconfound.designs.arms.aipw import AIPW, aipw
from deconfound.designs.arms.estimator import answer_of, by_row_of, corrected
from deconfound.designs.doubly_robust import cross_fitted
from deconfound.fit import Fit
from deconfound.inference.scores import Scores
from deconfound.nuisance.stack import Stack
from deconfound.study.study import Study


def with_outcome(study: Study, values: np.ndarray, *, binary: bool = False) -> Study:
    """The study with these values as its outcome, in the rows that have one."""
    outcome = replace(study.outline.outcome, levels=["0", "1"] if binary else [], chosen=int(binary))
    rows = replace(study.rows, y=np.where(study.rows.observed, values, np.nan))
    return replace(study, outline=replace(study.outline, outcome=outcome), rows=rows)


def fit_first(study: Study, stack: Stack, n_jobs: int | None) -> tuple[Fit, AIPW]:
    """The arms' analysis of one outcome, without its rows' effects or its means."""
    nuisance = cross_fitted(study, stack, n_jobs)
    found, _ = corrected(study, nuisance)
    answer = replace(answer_of(study, nuisance, found), means=[], crude=None)
    by_row = by_row_of(study, nuisance, found)
    return Fit(answer, by_row, nuisance=nuisance, egm=nuisance.egm, probe=partial(nuisance.probe, study)), found


def fit_second(
    study: Study, first: Fit, found: AIPW, stack: Stack, *, name: str, n_jobs: int | None
) -> tuple[Fit, AIPW]:
    """That of another, by the `first`'s folds and weights. Its learners join the first's table under `name`."""
    values = study.rows.y[study.rows.observed]
    if np.ptp(values) <= 1e-9 * np.abs(values).max():  # there is nothing to learn
        constant = np.full(found.scores.predicted.shape, values[0])
        return first, aipw(replace(found.weights, rows=study.rows), constant)
    assert first.nuisance
    assert first.answer.learners is not None
    nuisance = cross_fitted(replace(study, shared_propensity=first.nuisance), stack, n_jobs)
    second, _ = corrected(study, nuisance)
    learners = with_losses(first.answer.learners, nuisance.table(), name)
    answer = replace(first.answer, learners=learners)
    if second.bias:  # each thing is said once
        warned = found.bias and found.bias.findings
        findings = answer.findings + ([] if warned else second.bias.findings)
        steps = answer.steps + ([] if found.bias else second.bias.steps)
        answer = replace(answer, findings=findings, steps=steps)
    return replace(first, answer=answer), second


def with_losses(table: pd.DataFrame, other: pd.DataFrame, name: str) -> pd.DataFrame:
    """A table of learners, with the outcome's columns of an `other` under this name."""
    own = other.drop_duplicates("learner").set_index("learner")
    further = pd.DataFrame({"learner": own.index.difference(table["learner"], sort=False)})  # tried only for the other
    table = pd.concat([table[:-1], further, table[-1:]], ignore_index=True)
    table[f"{name}_loss"] = table["learner"].map(own["outcome_loss"])
    table[f"{name}_weight"] = table["learner"].map(own["outcome_weight"])
    return table.fillna(dict.fromkeys(table.filter(like="_weight"), 0))


def linearised(parts: Sequence[Scores], slopes: np.ndarray, values: np.ndarray) -> Scores:
    """The scores of a smooth function of the `parts`' means, to first order, for the diagnostics to read.

    It has these `values` by arm, and `slopes` is its (part, arm) derivative.
    """
    first = parts[0]
    predicted = np.zeros(first.predicted.shape)
    residual = np.zeros(first.residual.shape)
    deviations: dict[str, list[np.ndarray]] = {}
    biases: dict[str, list[np.ndarray]] = {}
    for part, slope in zip(parts, slopes, strict=True):
        predicted += slope * part.predicted
        residual += (part.received @ slope) * part.residual
        for name, moves in part.deviations.items():
            deviations.setdefault(name, []).append(np.float32(slope) * moves)
        for name, moves in part.biases.items():
            biases.setdefault(name, []).append(slope * moves)
    weight = first.rows.weight
    means = ((weight * first.population) @ predicted + (weight * residual) @ first.riesz) / (weight @ first.population)
    return replace(
        first,
        binary=False,
        predicted=predicted - means + values,
        residual=residual,
        deviations={name: np.concatenate(moves) for name, moves in deviations.items()},
        biases={name: np.concatenate(moves) for name, moves in biases.items()},
    )
