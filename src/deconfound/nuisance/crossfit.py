"""Cross-fitting: every row is predicted by models that never saw it, nor its cluster."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from deconfound import tasks
from deconfound.errors import DeconfoundError
from deconfound.learners.features import Features
from deconfound.learners.learner import Learner
from deconfound.learners.nets.loop import on_accelerator
from deconfound.learners.sample import Arms, Dose, Model, Sample, each_arm
from deconfound.table.design import Design, Part
from deconfound.table.rows import Rows

TRAINING_ROWS = 400_000  # a fold trains on a random sample of at most this many rows
WORD_ROWS = 50_000  # enough to find any word that is common enough to confound
SEEDS = 2**31 - 1  # LightGBM's are 32-bit


def training_size(columns: int) -> int:
    """Fewer rows of a wide table: learners copy up to 1,000 columns, and screening reads them all."""
    return min(TRAINING_ROWS, 40_000_000 // min(columns, 1000), max(2000, 100_000_000 // columns))


@dataclass(frozen=True)
class Problem:
    """What there is to learn, and from what."""

    design: Design
    rows: Rows
    coding: Arms | Dose
    binary: bool
    features: Features

    def sample(self, index: np.ndarray, seed: int) -> Sample:
        """These rows, as yet without their covariates."""
        rows = self.rows
        return Sample(np.empty(0), rows.t[index], rows.y[index], rows.weight[index], self.coding, self.binary, seed)


@dataclass(frozen=True)
class Fitted:
    """One member's model for one fold, taking the encoded covariates as they are."""

    features: Features
    model: Model

    def outcomes(self, x: np.ndarray, treatments: np.ndarray) -> np.ndarray:
        return self.model.predict(self.features(x), treatments)

    def treatment(self, x: np.ndarray) -> np.ndarray:
        return self.model.treatment(self.features(x))


@dataclass(frozen=True)
class CrossFit:
    members: list[Learner]
    folds: np.ndarray  # (repeat, row)
    models: dict[tuple[int, int], list[Fitted]]  # by (repeat, fold), then member
    outcome: np.ndarray  # (repeat, member, row, arm); for a dose, one column at the dose received
    treatment: np.ndarray  # (repeat, member, row, arm)

    def serving(self, role: str) -> list[int]:
        return [k for k, member in enumerate(self.members) if role in member.roles]


def assign_folds(rows: Rows, coding: Arms | Dose, binary: bool, count: int, rng: np.random.Generator) -> np.ndarray:
    """Deal whole clusters to folds, evenly within each arm and each level of a binary outcome."""
    unit = np.arange(len(rows.t)) if rows.cluster is None else rows.cluster
    arm = rows.t if isinstance(coding, Arms) else np.digitize(coding.target(rows.t)[:, 0], [-1.3, -0.5, 0, 0.5, 1.3])
    kind = np.where(rows.observed, rows.y if binary else 0, 2)
    stratum = 3 * arm.astype(int) + pd.factorize(kind)[0]
    rarity = np.bincount(arm.astype(int))[arm.astype(int)]
    of_unit = np.empty(unit.max() + 1, int)
    commonest_first = np.argsort(-rarity, kind="stable")
    of_unit[unit[commonest_first]] = stratum[commonest_first]  # a cluster counts for its rarest arm
    shuffled = rng.permutation(len(of_unit))
    folds = np.empty(len(of_unit), np.int8)
    folds[shuffled[np.argsort(of_unit[shuffled], kind="stable")]] = np.arange(len(of_unit)) % count
    return folds[unit]


def training_rows(
    rows: Rows, coding: Arms | Dose, allowed: np.ndarray, columns: int, rng: np.random.Generator
) -> np.ndarray:
    """The allowed rows in random order, or as many as a fold may hold."""
    index = rng.permutation(np.flatnonzero(allowed))[: training_size(columns)]
    if isinstance(coding, Arms) and len(np.unique(rows.t[index][rows.observed[index]])) < coding.count:
        raise DeconfoundError("An arm is so rare, or in so few clusters, that one training fold has none of it.")
    return index


def _learn_words(features: Features, design: Design, sample: Sample, index: np.ndarray) -> Features:
    plain = np.flatnonzero([feature.measured and feature.kind != "topic" for feature in design.encoding.features])
    return features.with_words(replace(sample, x=design.take(index)), plain)


def _fit(member: Learner, design: Design, folds: list[tuple[Features, Sample, np.ndarray]]) -> list[Fitted]:
    prepared = [each.screened(replace(sample, x=design.take(index)), member.width) for each, sample, index in folds]
    models = member.fit([sample for _, sample in prepared])
    return [Fitted(features, model) for (features, _), model in zip(prepared, models, strict=True)]


def fit_members(
    members: Sequence[Learner],
    problem: Problem,
    allowed: Sequence[np.ndarray],
    rng: np.random.Generator,
    n_jobs: int | None,
) -> list[list[Fitted]]:
    """Train every member on each set of allowed rows."""
    design = problem.design
    indices = [training_rows(problem.rows, problem.coding, mask, design.shape[1], rng) for mask in allowed]
    seeds, features = rng.integers(SEEDS, size=len(indices)), [problem.features] * len(indices)
    if problem.features.texts:
        some = [index[:WORD_ROWS] for index in indices]
        calls = [partial(_learn_words, problem.features, design, problem.sample(i, 0), i) for i in some]
        features = list(tasks.run("Reading words", calls, n_jobs))
    jobs = []
    for m, member in enumerate(members):
        together = member.network and on_accelerator()
        for group in [range(len(indices))] if together else [[k] for k in range(len(indices))]:
            folds = [(features[k], problem.sample(indices[k], (int(seeds[k]) + m) % SEEDS), indices[k]) for k in group]
            jobs.append((group, m, partial(_fit, member, design, folds)))
    # A network goes first, so that it compiles while the other learners keep the cores busy.
    jobs.sort(key=lambda job: (job[1] > 0 or job[0][0] > 0, members[job[1]].network))
    fitted: dict[tuple[int, int], Fitted] = {}
    for (group, m, _), models in zip(jobs, tasks.run("Training", [job[2] for job in jobs], n_jobs), strict=True):
        fitted |= {(k, m): model for k, model in zip(group, models, strict=True)}
    return [[fitted[k, m] for m in range(len(members))] for k in range(len(indices))]


def _apply(
    function: Callable[..., np.ndarray], part: Part, wanted: np.ndarray | None, extras: list[np.ndarray]
) -> np.ndarray:
    out, done = [], 0
    for x in part.blocks(wanted):
        out.append(function(x, *(extra[done : done + len(x)] for extra in extras)))
        done += len(x)
    return np.concatenate(out)


def over_rows(
    stage: str,
    design: Design,
    jobs: Sequence[tuple[Callable[..., np.ndarray], np.ndarray | None]],
    extras: Sequence[np.ndarray],
    n_jobs: int | None,
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Apply each job's function to its wanted rows, part by part. Yields (job, row numbers, values)."""
    places, calls = [], []
    for part in design.parts:
        for j, (function, wanted) in enumerate(jobs):
            mask = np.ones(part.rows.stop - part.first, bool) if wanted is None else wanted[part.rows]
            if mask.any():
                places.append((j, part.first, mask))
                calls.append(partial(_apply, function, part, mask, [extra[part.rows][mask] for extra in extras]))
    for (j, first, mask), values in zip(places, tasks.run(stage, calls, n_jobs), strict=True):
        yield j, first + np.flatnonzero(mask), values


def _predict(models: list[Fitted], roles: list[tuple[str, ...]], arms: int, x: np.ndarray, t: np.ndarray) -> np.ndarray:
    out = np.zeros((len(x), 2, len(models), max(arms, 1)))
    for m, model in enumerate(models):
        if "outcome" in roles[m]:
            out[:, 0, m] = model.outcomes(x, each_arm(len(x), arms) if arms else t[:, None])
        if "treatment" in roles[m]:
            out[:, 1, m] = model.treatment(x)
    if not np.isfinite(out).all():
        raise DeconfoundError("A learner predicted a value that is not finite.")
    return out


def predict_folds(
    members: list[Learner],
    models: dict[tuple[int, int], list[Fitted]],
    folds: np.ndarray,
    problem: Problem,
    n_jobs: int | None,
) -> CrossFit:
    """Ask the models of each (repeat, fold) about that fold's rows."""
    design, rows, arms = problem.design, problem.rows, problem.coding.count if isinstance(problem.coding, Arms) else 0
    roles, keys = [m.roles for m in members], list(models)
    out = np.zeros((2, len(folds), len(members), len(rows.t), max(arms, 1)), np.float32)
    jobs = [(partial(_predict, models[key], roles, arms), folds[key[0]] == key[1]) for key in keys]
    for j, index, values in over_rows("Scoring", design, jobs, [rows.t], n_jobs):
        out[:, keys[j][0]][:, :, index] = values.transpose(1, 2, 0, 3)
    return CrossFit(members, folds, models, out[0], out[1])


def cross_fit(
    members: list[Learner],
    problem: Problem,
    folds: np.ndarray,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> CrossFit:
    keys = [(repeat, int(fold)) for repeat in range(len(folds)) for fold in np.unique(folds[repeat])]
    models = fit_members(members, problem, [folds[r] != k for r, k in keys], rng, n_jobs)
    return predict_folds(members, dict(zip(keys, models, strict=True)), folds, problem, n_jobs)
