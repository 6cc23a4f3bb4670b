"""Held-out prediction: the one way in which every design learns its nuisance functions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from deconfound import tasks
from deconfound.learners.built_in import built_in
from deconfound.learners.code import Code, learning_rows
from deconfound.learners.learner import Learner
from deconfound.nuisance.call import ON_CODE, Call
from deconfound.nuisance.crossfit import CrossFit, cross_fit
from deconfound.nuisance.stacking import Stacked, stacked
from deconfound.nuisance.targets import Problem, Target


def held_out(
    learners: Sequence[Learner],
    targets: Sequence[Target],
    problem: Problem,
    folds: np.ndarray,
    *,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> list[Stacked]:
    """Cross-fit each target by the learners that serve it, and stack them. All the fits share the cores.

    `folds` is (repeat, row). A row is predicted by its own fold's models, which were trained on the other folds,
    whether or not it is among the rows that the target is learned from.

    What is costly is tried only where the residuals call for it: first every learner on a code of the covariates, if
    one of them brings a code; and then the learners that were kept in reserve.
    """
    if not problem.matrix.shape[1]:  # there are only means to learn
        learners = [built_in("linear")]

    def fitted(some: Sequence[Learner], numbers: Sequence[int], seen: Problem) -> dict[int, CrossFit]:
        fits = cross_fit(some, [targets[j] for j in numbers], seen, folds, rng=rng, n_jobs=n_jobs)
        return dict(zip(numbers, fits, strict=True))

    networks = [each for each in learners if each.network]
    reserves = [each for each in learners if each.reserve]
    stacks = _stacks(fitted([each for each in learners if not each.reserve], range(len(targets)), problem), problem)
    for numbers in _by_columns(targets):
        own = {j: stacks[j] for j in numbers}
        call = Call(own, problem, {each.name + view for each in networks for view in ("", ON_CODE)})
        wanted = any(each.encodes for each in learners) and call.for_code(own)
        if wanted and (view := encoded(problem, targets[numbers[0]].columns)):
            renamed = [replace(each, name=each.name + ON_CODE) for each in learners]
            own = _with_more(own, fitted(renamed, numbers, view), problem)
        if reserves and call.for_reserves(own):
            own = _with_more(own, fitted(reserves, numbers, problem), problem)
        stacks |= own
    return [stacks[j] for j in range(len(targets))]


def encoded(problem: Problem, columns: Sequence[int] | None = None) -> Problem | None:
    """The problem as seen through a code of these columns, if they share causes.

    The code uses neither the treatment nor the outcome, so it is learned once, whatever the folds.
    """
    count, width = problem.matrix.shape
    x = problem.matrix.take(np.random.default_rng(0).permutation(count)[: learning_rows(width)])

    def learn() -> Code | None:
        code = Code.learn(x, problem.measured(columns))
        return code and code.with_kinds(x)

    [code] = tasks.run("Learning the code", [learn], 1)
    return None if code is None else replace(problem, features=replace(problem.features, code=code))


def _by_columns(targets: Sequence[Target]) -> list[list[int]]:
    """The targets' numbers, in sets that may use the same columns."""
    sets: dict[tuple[int, ...] | None, list[int]] = {}
    for j, target in enumerate(targets):
        sets.setdefault(None if target.columns is None else tuple(target.columns), []).append(j)
    return list(sets.values())


def _stacks(fits: dict[int, CrossFit], problem: Problem) -> dict[int, Stacked]:
    """The stack of an outcome must know where its learners extrapolate, which the chances of the arms tell."""
    stacks = {j: stacked(fit, problem) for j, fit in fits.items() if fit.target.role != "outcome"}
    chances = next((each.predictions() for each in stacks.values() if problem.has_arms(each.fit.target)), None)
    if chances is None:
        chances = problem.chances
    return stacks | {j: stacked(fit, problem, chances) for j, fit in fits.items() if j not in stacks}


def _with_more(stacks: dict[int, Stacked], more: dict[int, CrossFit], problem: Problem) -> dict[int, Stacked]:
    further = _stacks(more, problem)
    return _stacks({j: stack.fit.beside(further[j].fit) for j, stack in stacks.items()}, problem)
