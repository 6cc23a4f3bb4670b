"""What matching needs models for: missing outcomes, correcting the matches, and benchmarks for sensitivity."""

from dataclasses import dataclass, field, replace

import numpy as np

from deconfound.designs import grouped
from deconfound.designs.arms.estimator import corrected
from deconfound.designs.arms.predictor import ArmPredictor
from deconfound.designs.matching.embedding import distinct_rows
from deconfound.findings import Finding
from deconfound.inference.groups import FixedEffects
from deconfound.learners.built_in import built_in
from deconfound.nuisance.fitting import fit_nuisance, inflation_of, response_weights
from deconfound.nuisance.folds import assign_folds
from deconfound.nuisance.preparation import prepare
from deconfound.nuisance.shared_bias import SHARED_BIAS
from deconfound.nuisance.swaps import Probe
from deconfound.study.loading import without_missing_outcomes
from deconfound.study.mapping import for_all_rows
from deconfound.study.matrix import Matrix
from deconfound.study.study import Study

FOLDS = 5
PROBE_ROWS = 4000  # enough to rank the covariates, and a fit takes a fraction of a second
FEWEST_IN_ARM = 10  # to cross-fit on


def with_outcomes(study: Study, n_jobs: int | None) -> Study:
    """The rows that have an outcome, each weighted by the inverse of its chance of having one."""
    outline = study.outline
    seen = study.rows.observed
    if seen.all():
        return study
    problem = prepare(study, n_jobs).problem
    rng = np.random.default_rng(outline.spec.seed)
    folds = assign_folds(study.rows, problem.coding, bool(outline.outcome.levels), FOLDS, rng)
    rows = replace(study.rows, weight=response_weights(problem, seen, folds[None], rng=rng, n_jobs=n_jobs))
    return without_missing_outcomes(replace(study, rows=rows))


def quick_probe(study: Study, n_jobs: int | None) -> Probe | None:
    """Splines on a few thousand rows of each arm, if there are enough."""
    arm = study.rows.t.astype(int)
    rng = np.random.default_rng(0)
    if np.bincount(arm).min() < FEWEST_IN_ARM:
        return None
    some = study.only(rng.random(len(arm)) < max(PROBE_ROWS / len(arm), 100 / np.bincount(arm).min()))
    return fit_nuisance(some, [built_in("splines")], folds=2, repeats=1, n_jobs=n_jobs).probe(some)


@dataclass(frozen=True)
class Offsets:
    """The part of each row's outcome that its matches cannot be expected to share."""

    values: np.ndarray  # (row, arm)
    groups: np.ndarray  # the part of that which is its groups'
    noise: float = 1.0  # by which the variance of what is left must be multiplied, for having estimated it
    allowances: dict[str, np.ndarray] = field(default_factory=dict)  # for the model's bias: (move, 1) of the effect
    model: ArmPredictor | None = None  # if it is the whole outcome model, the same for new rows
    findings: list[Finding] = field(default_factory=list)  # that explain the allowances

    def lacking(self, study: Study, n_jobs: int | None) -> np.ndarray:
        """By arm: what the correction added to the held-out predictions, and the model for new rows lacks."""
        if self.model is None:
            return np.zeros(2)
        predicted = for_all_rows("Scoring", study.matrix, self.model.outcomes, 2, n_jobs)
        return (self.values - self.groups[:, None] - predicted).mean(0)


def _sorted(study: Study) -> tuple[Study, np.ndarray]:
    """The rows in an order of their own, so that the table's cannot decide the folds; and each row's place there."""
    x = study.matrix.take(np.arange(len(study.rows.t)))
    order = np.lexsort((study.rows.y, study.rows.t, distinct_rows(x)[1]))
    ordered = replace(study, rows=study.rows.only(order), matrix=Matrix.of_matrix(x[order], study.matrix.encoding))
    return ordered, np.argsort(order)


def offsets(study: Study, *, whole_model: bool, n_jobs: int | None) -> Offsets:
    """From a doubly robust analysis: its whole outcome model, or only the groups' effects."""
    count = len(study.rows.t)
    enough = np.bincount(study.rows.t.astype(int)).min() >= FEWEST_IN_ARM
    if not enough or not (whole_model or study.rows.groups is not None):
        return Offsets(np.zeros((count, 2)), np.zeros(count))
    grouped.check(study)
    study, place = _sorted(study)
    learners = [built_in(name) for name in (("splines", "trees", "linear") if whole_model else ("splines",))]
    learners = [replace(each, encodes=whole_model) for each in learners]  # a wide table's code serves them too
    folds = FOLDS if count <= 50_000 else 2  # half of a large table trains well enough
    nuisance = fit_nuisance(study, learners, folds=folds, repeats=1, n_jobs=n_jobs)
    aipw, model = corrected(study, nuisance)
    groups = aipw.projection.fitted.group_effects[place]
    noise = 1 / (1 - FixedEffects.of(study.rows).leverage().mean())
    if not whole_model:
        return Offsets(np.c_[groups, groups], groups, noise=noise)
    noise *= inflation_of(replace(study, inflation=1.0))  # the sampling error allows for the study's own
    contrasts = aipw.contrasts
    findings = []
    if aipw.bias:  # the matches' residuals undo its correction, so that too is only allowed for
        contrasts = contrasts.allowing({SHARED_BIAS: aipw.bias.correction})
        findings = aipw.bias.findings
    return Offsets(aipw.outcomes[place], groups, noise, contrasts.allowances, model, findings)
