"""The stack of learners behind `method="auto"`, and the average of its fold models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

from deconfound.errors import DeconfoundError, require_choice, require_count
from deconfound.learners.egm.estimator import CausalEGM, egm_learners
from deconfound.learners.learner import BOTH, BUILT_IN, Learner, built_in, foreign
from deconfound.nuisance.crossfit import Fitted


class Stack(BaseEstimator):
    """Cross-fitted learners, weighted by held-out loss, with a doubly robust estimate on top.

    `learners` model both the outcome and the treatment: names of built-in ones, or a configured
    `CausalEGM`. `outcome` and `treatment` add scikit-learn estimators for one of the two.
    `folds` and `repeats` default to what suits the number of rows.
    """

    def __init__(
        self,
        learners: Sequence[str | CausalEGM] = ("egm", "splines", "trees", "linear"),
        *,
        outcome: Sequence[Any] = (),
        treatment: Sequence[Any] = (),
        folds: int | None = None,
        repeats: int | None = None,
    ) -> None:
        self.learners = learners
        self.outcome = outcome
        self.treatment = treatment
        self.folds = folds
        self.repeats = repeats


def members_of(stack: Stack, discrete: bool, binary: bool) -> list[Learner]:
    members = []
    for name in ("learners", "outcome", "treatment"):
        if not isinstance(getattr(stack, name), list | tuple):
            raise DeconfoundError(f"Stack's {name} must be a list.")
    single = len(stack.learners) > 1  # the other learners then cover what CausalEGM's companions would
    for learner in stack.learners:
        if isinstance(learner, CausalEGM):
            members += egm_learners(learner, single=single)
        else:
            require_choice("learner", learner, ["egm", *BUILT_IN])
            # Trees cannot extrapolate along a dose, so there they only mend what the splines leave.
            aside = learner == "trees" and not discrete and "splines" in stack.learners
            roles = ("treatment",) if aside else BOTH
            members += egm_learners(CausalEGM(), single=single) if learner == "egm" else [built_in(learner, roles)]
    for role, two_valued in (("outcome", binary), ("treatment", discrete)):
        for estimator in getattr(stack, role):
            name = type(estimator).__name__
            if not all(hasattr(estimator, method) for method in ("fit", "predict", "get_params")):
                raise DeconfoundError(f"The {role} learner {name} is no scikit-learn estimator.")
            if is_classifier(estimator) and not (two_valued and hasattr(estimator, "predict_proba")):
                raise DeconfoundError(
                    f"The classifier {name} needs predict_proba and a discrete {role}. Use a regressor."
                )
            members.append(foreign(name, estimator, role))
        if not any(role in member.roles for member in members):
            raise DeconfoundError(f"The stack has no learner for the {role}.")
    # CausalEGM's treatment head has seen the outcome's noise, which it would pass into the weights as
    # a bias. So it models the treatment only where nothing else does.
    if any("treatment" in member.roles and not member.network for member in members):
        members = [replace(member, roles=("outcome",)) if member.network else member for member in members]
    return members


def splitting(stack: Stack, rows: int) -> tuple[int, int]:
    """Folds and repeats. Small samples repeat the split; in large ones half the rows train well enough."""
    folds = (5 if rows <= 100_000 else 2) if stack.folds is None else stack.folds
    repeats = (2 if rows <= 1000 else 1) if stack.repeats is None else stack.repeats
    require_count("folds", folds, 2)
    require_count("repeats", repeats)
    if folds * repeats > 100:
        raise DeconfoundError(f"folds times repeats is {folds * repeats}; the limit is 100.")
    return folds, repeats


@dataclass(frozen=True)
class Ensemble:
    """Fitted models with their weights. An outcome model has one weight, or one for each arm."""

    models: list[Fitted]
    outcome_weights: np.ndarray  # (model, arm)
    treatment_weights: np.ndarray  # (model,)

    @classmethod
    def of(cls, folds: Sequence[Sequence[Fitted]], outcome: np.ndarray, treatment: np.ndarray) -> "Ensemble":
        used = np.flatnonzero(outcome.any(1) | (treatment > 0))
        models, index = [fold[m] for fold in folds for m in used.tolist()], np.tile(used, len(folds))
        return cls(models, outcome[index] / len(folds), treatment[index] / len(folds))

    def outcomes(self, x: np.ndarray, treatments: np.ndarray) -> np.ndarray:
        pairs = zip(self.models, self.outcome_weights, strict=True)
        return np.asarray(sum(weight * model.outcomes(x, treatments) for model, weight in pairs if weight.any()))

    def treatment(self, x: np.ndarray) -> np.ndarray:
        pairs = zip(self.models, self.treatment_weights, strict=True)
        return np.asarray(sum(weight * model.treatment(x) for model, weight in pairs if weight))
