"""Turn the `method` argument into the analysis that it stands for, and run it."""

from dataclasses import dataclass
from typing import Any

from joblib import effective_n_jobs

from deconfound.errors import DeconfoundError, require_choice
from deconfound.estimators import grouped
from deconfound.estimators.aipw.estimator import analyse_arms
from deconfound.estimators.dose.estimator import analyse_dose
from deconfound.estimators.fit import Fit
from deconfound.estimators.matching.estimator import Matching, analyse_matching, check_matching
from deconfound.estimators.matching.offsets import with_outcomes
from deconfound.estimators.plug_in import analyse_plug_in
from deconfound.learners.autoencoder import Autoencoder
from deconfound.learners.egm.estimator import CausalEGM, egm_learners
from deconfound.learners.propensity_net import PropensityNet
from deconfound.nuisance.crossfit import training_size
from deconfound.nuisance.fitting import fit_nuisance
from deconfound.nuisance.stack import Stack, members_of, splitting
from deconfound.table.limits import check_memory
from deconfound.table.study import Study

Method = Stack | CausalEGM | Matching
NAMED = {
    "auto": Stack,
    "egm": CausalEGM,
    "egm-paper": CausalEGM.paper,
    "autoencoder": lambda: Matching(on=Autoencoder()),
    "propensity-net": lambda: Matching(on=PropensityNet()),
}


@dataclass(frozen=True)
class Described:
    """A method in words, which is all that a result keeps of it."""

    name: str  # as it would be passed: one of NAMED, or the object's repr
    kind: str  # "doubly robust", "plug-in" or "matching"
    details: dict[str, Any]


def resolve(method: Any) -> tuple[Method, Described]:
    name = method if isinstance(method, str) else " ".join(repr(method).split())
    if isinstance(method, str):
        require_choice("method", method, NAMED)
        method = NAMED[method]()  # type: ignore[operator]
    if isinstance(method, Matching):
        on = "the standardised covariates" if method.on is None else type(method.on).__name__
        settings = {
            "k": method.k,
            "replace": bool(method.replace),
            "caliper": method.caliper,
            "variance": method.variance,
        }
        exact = [method.exact] if isinstance(method.exact, str) else list(method.exact)
        return method, Described(
            name, "matching", settings | {"on": on, "exact": exact, "bias_correction": bool(method.bias_correction)}
        )
    if not isinstance(method, Stack | CausalEGM):
        raise DeconfoundError(f"method must be a name, or a dc.CausalEGM, dc.Stack or dc.Matching. It is {name}.")
    return method, Described(name, "plug-in" if getattr(method, "recipe", None) == "paper" else "doubly robust", {})


def population(study: Study, method: Method, n_jobs: int | None) -> Study:
    """The study as the method takes it. Matching needs an outcome in every row."""
    if not isinstance(method, Matching):
        return study
    check_matching(method, study)
    return with_outcomes(study, n_jobs)


def run(study: Study, method: Method, n_jobs: int | None) -> Fit:
    if isinstance(method, Matching):
        check_matching(method, study)
        return analyse_matching(study, method, n_jobs)
    outline, (rows, columns) = study.outline, study.design.shape
    grouped.check(outline)
    arms, stack = len(outline.treatment.levels), method if isinstance(method, Stack) else Stack([method])
    members = members_of(stack, arms > 0, bool(outline.outcome.levels))
    folds, repeats = splitting(stack, rows)
    workers = min(effective_n_jobs(-1 if n_jobs is None else n_jobs), folds * repeats * len(members))
    per_row = 150 + max(arms, 1) * (80 + 8 * repeats * len(members))
    check_memory(
        rows * per_row + workers * min(rows, training_size(columns)) * (4 * columns + 16 * min(columns, 1000)),
        "This analysis",
    )
    if isinstance(method, CausalEGM) and method.recipe == "paper":
        return analyse_plug_in(study, egm_learners(method)[0], n_jobs)
    return (analyse_arms if arms else analyse_dose)(study, fit_nuisance(study, members, folds, repeats, n_jobs), n_jobs)
