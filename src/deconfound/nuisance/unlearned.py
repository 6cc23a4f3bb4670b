"""An allowance for the confounding that a model on a code has too few rows to learn.

No residual shows it, since it is finer than the gaps between rows. So two things are assumed. What the outcome's model
has yet to learn has a variance of some multiple of v, its jackknife variance over the folds. And it goes with the
treatment as what the model has learned does (compare Altonji, Elder and Taber, "Selection on Observed and Unobserved
Variables"). With c the slope of the treatment on the model's predictions, and r the treatment's residual,

    bias = multiple * c v / mean of r².
"""

import numpy as np

from deconfound.nuisance.call import ON_CODE
from deconfound.nuisance.fitting import Nuisance
from deconfound.nuisance.remainder import Remainder
from deconfound.nuisance.stacking import Stacked

# On the tuning draws, the bias that the second-order term left was 1 to 2 of these units where causes are smooth; and
# 2 to 6 where rows are of kinds, whose sharp borders are learned more slowly. Intervals reach twice the allowance.
SMOOTH_MULTIPLE = 1.0
KINDS_MULTIPLE = 3.0
ROWS = 1500  # which give c and v to about a tenth


def leans_on_code(stack: Stacked) -> bool:
    on_code = [name.endswith(ON_CODE) for name in stack.fit.learners]
    return bool(stack.weights[on_code].mean(1).sum() > 0.5)


def unlearned_bias(
    nuisance: Nuisance, remainder: Remainder, treatment: np.ndarray, treatment_residual: np.ndarray
) -> np.ndarray:
    """One standard deviation of it, in the outcome's units for each column of the treatment."""
    stack = nuisance.outcome
    rows = remainder.problem.rows
    index = remainder.index[:ROWS]
    x = remainder.matrix[:ROWS]
    usual = np.full((len(x), 1), np.quantile(rows.t, 0.5, method="nearest"))
    folds = [key for key in stack.fit.models if key[0] == 0]
    by_fold = nuisance.units.scale * np.array([stack.ensemble(key).predict(x, usual).mean(1) for key in folds])
    variance = (len(folds) - 1) * by_fold.var(0).mean()  # v
    learned = by_fold.mean(0) - by_fold.mean()
    predicted = treatment[index] - treatment_residual[index]
    slope = learned @ predicted / (learned @ learned + 1e-300)  # c
    multiple = KINDS_MULTIPLE if stack.code and stack.code.eigenmap else SMOOTH_MULTIPLE
    squares = treatment_residual.T @ treatment_residual / len(treatment_residual)
    return multiple * variance * np.linalg.pinv(squares) @ slope
