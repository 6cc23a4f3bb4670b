"""Learn a policy from an analysis, and again without each fold, so that the fold can say what it is worth.

Rules are fitted to the estimated effects, which are far less noisy than the scores. The scores judge them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from deconfound.analysis import Analysis, Table
from deconfound.decisions import search
from deconfound.decisions.plan import Plan, encoded_costs, lots, narrowed
from deconfound.decisions.rules import TIE, LeafFinder, Options, Prices, Reduced, Tree, by_lot
from deconfound.decisions.statement import stated, verdict
from deconfound.decisions.terms import Terms
from deconfound.decisions.value import Ranking, Trial
from deconfound.diagnostics.effect_correction import (
    by_fold,
    corrected_effects,
    corrected_predictor,
    own_shifts,
    shifts,
)
from deconfound.diagnostics.peers import peers_of
from deconfound.errors import DeconfoundError, listing
from deconfound.io import parsing
from deconfound.io.names import Names
from deconfound.study import calendar
from deconfound.study.encoding import Encoding, Feature

# The estimated effects have no noise, so more rows than these would add next to nothing.
TREE_ROWS, REDUCED_ROWS, FEWEST_ROWS, SAMPLE_CELLS = 20_000, 5000, 2000, 20_000_000
SOME_COLUMNS = "A policy with `depth` or `using`"


class _Learned(NamedTuple):
    """A rule, and what it does with the rows that it was asked about."""

    rule: Prices | Tree
    model: Any  # for prices, what gives new rows' effects
    arms: np.ndarray
    best: np.ndarray  # each row's arm, were it to be treated
    merit: np.ndarray  # and how much it deserves that
    gains: np.ndarray | None = None  # for a tree, (leaf, arm): the mean gain before costs


class _Learner(Protocol):
    def __call__(self, fold: int | None, wanted: np.ndarray) -> _Learned:
        """Learn without that fold, and apply the rule to the wanted rows."""


def _priced(options: Options, weight: np.ndarray, terms: Terms, model: Any) -> _Learned:
    prices = Prices.of(options, weight, terms)
    return _Learned(prices, model, prices.arms(options, terms.control), *prices.merit(options, terms.control))


@dataclass(frozen=True)
class _ByEffect:
    """Each row goes by its own estimated effect."""

    analysis: Analysis
    options: Options
    terms: Terms

    @cached_property
    def _held_out_gain(self) -> np.ndarray:
        scores, gain = self.analysis.by_row("policy()").scores, self.options.gain
        effects = scores.predicted[:, scores.treated] - scores.predicted[:, [scores.control]]
        held_out = self.terms.gain(effects + own_shifts(self.analysis, held_out=True))
        held_out += np.average(gain - held_out, 0, scores.rows.weight)
        return np.where(np.ptp(gain, axis=0) > 0, held_out, gain)

    def __call__(self, fold: int | None, wanted: np.ndarray) -> _Learned:
        options = self.options if fold is None else self.options._replace(gain=self._held_out_gain).only(wanted)
        weight = self.analysis.by_row("policy()").scores.rows.weight[wanted]
        return _priced(options, weight, self.terms, corrected_predictor(self.analysis))


class _Sample:
    """Rows in random order on which to fit a rule of some columns of the matrix, and of any columns of costs."""

    def __init__(self, analysis: Analysis, columns: np.ndarray, costs: np.ndarray, most: int) -> None:
        origin = analysis.origin(SOME_COLUMNS)
        if origin.fit.fold_effects is None:
            raise DeconfoundError("This method cannot learn a rule with `depth` or `using`.")
        self._analysis = analysis
        self._fold_effects = origin.fit.fold_effects
        self._matrix = origin.described.matrix
        self._costs = costs
        self._corrections = by_fold(analysis)
        self.columns = columns
        count, width = self._matrix.shape
        most = min(most, max(FEWEST_ROWS, SAMPLE_CELLS // max(width, 1)))
        self.index = np.random.default_rng(analysis.outline.spec.seed).permutation(count)[:most]
        self._whole = self._matrix.take(self.index)
        self.x = np.c_[self._whole.take(columns, 1), costs[self.index]]

    def effects(self, fold: int | None) -> np.ndarray:
        if fold is None:
            return corrected_effects(self._analysis, SOME_COLUMNS)[self.index]
        return self._fold_effects(fold, self._whole) + shifts(self._corrections.get(fold, ()), self._whole)

    def apply(self, function: Callable[[np.ndarray], np.ndarray], wanted: np.ndarray) -> np.ndarray:
        """To the wanted rows of the study, with the columns of `x`."""
        blocks = (
            np.c_[block[wanted[rows]].take(self.columns, 1), self._costs[rows][wanted[rows]]]
            for rows, block in self._matrix.blocks()
        )
        return np.concatenate([function(block) for block in blocks if len(block)])


@dataclass(frozen=True)
class _BySomeColumns:
    """Each row goes by its effect as far as they tell it."""

    sample: _Sample
    options: Options
    weight: np.ndarray
    terms: Terms

    def __call__(self, fold: int | None, wanted: np.ndarray) -> _Learned:
        sample = self.sample
        model = Reduced.fit(sample.x, sample.effects(fold), self.weight[sample.index], sample.columns)
        gain = self.terms.gain(sample.apply(model.of_columns, wanted))
        return _priced(self.options.only(wanted)._replace(gain=gain), self.weight[wanted], self.terms, model)


def _leaf_means(leaf: np.ndarray, values: np.ndarray, weight: np.ndarray, count: int) -> np.ndarray:
    totals = np.array([np.bincount(leaf, weight * each, count) for each in values.T])
    return (totals / (np.bincount(leaf, weight, count) + 1e-300)).T


@dataclass(frozen=True)
class _ByTree:
    sample: _Sample
    options: Options
    weight: np.ndarray
    terms: Terms
    features: list[Feature]
    depth: int
    dated: set[str]

    def __call__(self, fold: int | None, wanted: np.ndarray) -> _Learned:
        sample, terms, features = self.sample, self.terms, self.features
        weight = self.weight[sample.index]
        seen = self.options.only(sample.index)._replace(gain=terms.gain(sample.effects(fold)))
        tree = search.grow(sample.x, features, seen, weight, terms=terms, depth=self.depth, dated=self.dated)

        own = self.options.only(wanted)
        sampled = tree.leaf_of(sample.x, features)
        leaf = sample.apply(lambda block: tree.leaf_of(block, features), wanted)
        net = _leaf_means(sampled, seen.gain - seen.cost, weight, len(list(tree.leaves())))[leaf]
        ranking = Prices().merit(own._replace(gain=net, cost=np.zeros(net.shape)), terms.control)

        if fold is None:
            settled = search.settle(tree, leaf, own, self.weight, terms)
        else:
            settled = search.settle(tree, sampled, seen, weight, terms)
        gains = _leaf_means(settled.leaf_of(sample.x, features), seen.gain, weight, len(list(settled.leaves())))
        leaf = sample.apply(lambda block: settled.leaf_of(block, features), wanted)
        arms = by_lot(settled.leaf_ends()[leaf], own.allowed, own.lot, terms.control)
        return _Learned(settled, None, arms, *ranking, gains)


def _readable(feature: Feature, encoding: Encoding) -> bool:
    """Can a person check it for a row, and may it be named?"""
    covariate = next(each for each in encoding.covariates if each.name == feature.column)
    if feature.kind == "calendar":
        return calendar.PARTS[feature.level.split(": ")[0]] is not calendar.WAVES
    if feature.kind == "level":
        return feature.level not in covariate.rare
    plain = covariate.style not in (parsing.VECTOR, parsing.WORDS)
    return plain and feature.kind in ("number", "missing", "blank", "mark")


def _cost_features(analysis: Analysis, terms: Terms, cost: np.ndarray) -> list[Feature]:
    """For the columns of costs that are no covariates, on which a tree may also split."""
    names = Names(analysis.origin(SOME_COLUMNS).study.source.columns)
    covariates = {each.name for each in analysis.outline.encoding.covariates}
    features = {}
    for given, values in zip(terms.costs, cost.T, strict=True):
        if isinstance(given, str) and names.find(given, "cost") not in covariates and np.ptp(values):
            features[given] = Feature(given, "number", "", float(values.mean()), float(values.std()), False)
    return list(features.values())


def _permitted(
    encoding: Encoding, costs: list[Feature], using: tuple[str, ...] | None, *, tree: bool
) -> tuple[np.ndarray, list[Feature]]:
    """The columns of the matrix that the rule may go by, and those of the costs."""
    names = [each.name for each in encoding.covariates] + [each.column for each in costs]
    chosen = set(names if using is None else Names(names).expand(using, "in `using`, which takes covariates"))
    own = [(j, each) for j, each in enumerate(encoding.features) if each.column in chosen]
    columns = [j for j, each in own if (_readable(each, encoding) if tree else each.measured)]
    costs = [each for each in costs if each.column in chosen]
    if using is not None and not columns and not costs:
        raise DeconfoundError(f"No rule can be made of {listing(using, empty='no columns')}. Name others in `using`.")
    return np.array(columns, int), costs


def _dated(analysis: Analysis, features: list[Feature]) -> set[str]:
    source, names = analysis.origin(SOME_COLUMNS).study.source, {each.column for each in features}
    return {
        each.name
        for each in analysis.outline.encoding.covariates
        if each.name in names
        and each.style != parsing.LEVELS
        and parsing.is_moment(next(source.batches([each.name]))[each.name], each.style)
    }


def _places(learned: _Learned, lot: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The share of the rows ranked ahead of each."""
    order = np.lexsort((lot, -np.float32(learned.merit)))
    places = np.empty(len(lot))
    places[order] = (weight[order].cumsum() - weight[order] / 2) / weight.sum()
    return places


def _cross_fitted(
    learn: _Learner, folds: np.ndarray, lot: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, Ranking]:
    """Each row's arm and its ranking, under the rule that was learned without its fold."""
    arms = np.empty(len(folds), int)
    ranking = Ranking(np.empty(len(folds), int), np.empty(len(folds)))
    for fold in np.unique(folds).tolist():
        own = folds == fold
        learned = learn(fold, own)
        arms[own] = learned.arms
        ranking.arm[own] = learned.best
        ranking.place[own] = _places(learned, lot[own], weight[own])
    return arms, ranking


def _targets(final: _Learned, options: Options) -> bool:
    """A rule that gives every row one arm, or goes by lot alone, has learned nothing that could vary between folds."""
    merit = final.merit[np.isfinite(final.merit)]
    return bool(np.ptp(final.arms) > 0 and np.ptp(merit) > 10 * TIE * np.abs(options.gain).max())


def _spellings(analysis: Analysis) -> list[Any]:
    """The arms as the data hold them: numbers, booleans or text."""
    levels = analysis.outline.treatment.levels
    if analysis.source is None:
        if set(levels) == {"False", "True"}:
            return [level == "True" for level in levels]
        return list(map(int, levels)) if all(level.removeprefix("-").isdecimal() for level in levels) else list(levels)
    study = analysis.source.study
    first = np.flatnonzero(study.roster.included)[np.unique(study.rows.t, return_index=True)[1]]
    cells = study.source.column(analysis.outline.treatment.name).take(first).to_pylist()
    numeric = all(
        isinstance(cell, str) and cell.removeprefix("-").isdecimal() and str(int(cell)) == cell for cell in cells
    )
    if numeric and analysis.source.path:  # a text file has no types
        return list(map(int, cells))
    return [cell if isinstance(cell, str | int | float) else level for cell, level in zip(cells, levels, strict=True)]


def _check(analysis: Analysis, depth: int | None) -> None:
    outline = analysis.outline
    by_row = analysis.by_row("policy()")
    if by_row.cate is None or by_row.scores.folds is None or not analysis.has_interval:
        raise DeconfoundError("A policy is judged on held-out rows, which this method lacks. Use method='auto'.")
    if outline.spec.estimand != "ate":
        raise DeconfoundError(
            f"A policy is for all rows, and this result is weighted for the {outline.spec.estimand!r} population. "
            "Estimate again with estimand='ate'."
        )
    if depth is not None and (isinstance(depth, bool) or depth not in search.GRID):
        raise DeconfoundError(f"depth must be 1, 2 or 3. It is {depth!r}. Without it, the rule has no such limit.")


def _options(analysis: Analysis, terms: Terms, cost: np.ndarray, columns: np.ndarray) -> Options:
    roster, peers = analysis.by_row("policy()").roster, peers_of(analysis)
    allowed = np.ones(cost.shape, bool) if peers.own is None else peers.own.copy()
    allowed[:, terms.control] = True
    if analysis.source and terms.limited:
        ids = None if roster.ids is None else roster.labels()
        lot = lots(analysis.source.described.matrix, columns, ids, analysis.n_jobs)
    else:
        lot = np.random.default_rng(0).random(len(cost))
    return Options(terms.gain(corrected_effects(analysis, "policy()")), cost, allowed, lot)


def _appraised(
    analysis: Analysis, learn: _Learner, options: Options, terms: Terms, using: list[str]
) -> tuple[_Learned, Trial, Table, Table]:
    """The rule, its trial, its value and its gain curve."""
    outline, by_row = analysis.outline, analysis.by_row("policy()")
    scores, weight = by_row.arm_scores, by_row.scores.rows.weight
    assert scores.folds is not None
    final = learn(None, np.ones(len(weight), bool))
    arms, ranking = _cross_fitted(learn, scores.folds[0], options.lot, weight)
    targets = _targets(final, options)
    alternative = analysis.alternative.by_row("policy()").arm_scores if analysis.alternative else None
    held_out = arms if targets else final.arms
    trial = Trial(by_row.roster, scores, options.cost, options.allowed, final.arms, held_out, alternative)
    value = trial.value(None, outline, terms)
    final_ranking = Ranking(final.best, _places(final, options.lot, weight))
    findings = [verdict(value, terms, targets=targets), *stated(final.rule, outline, trial, terms, using)]
    gain_curve = trial.gain_curve(ranking, final_ranking, terms, outline.spec.level)
    return final, trial, Table(value, findings), Table(gain_curve)


def learn_policy(
    analysis: Analysis, prefer: str, *, depth: int | None, using: tuple[str, ...] | None, **limits: Any
) -> Plan:
    """`limits` are the cost, the budget and the share."""
    _check(analysis, depth)
    outline, by_row = analysis.outline, analysis.by_row("policy()")
    encoding, weight = outline.encoding, by_row.scores.rows.weight
    terms = Terms.of(outline, prefer, **limits)
    source = analysis.origin("A column of costs").study.source if terms.columns else None
    cost = terms.cost(source, by_row.roster.included)

    whole = depth is None and using is None
    columns, costs = np.arange(len(encoding.features)), []
    if not whole:
        costs = _cost_features(analysis, terms, cost) if depth else []
        columns, costs = _permitted(encoding, costs, using, tree=depth is not None)
    features = [encoding.features[j] for j in columns] + costs
    options = _options(analysis, terms, cost, columns)
    learn: _Learner = _ByEffect(analysis, options, terms)
    if depth:
        sample = _Sample(analysis, columns, encoded_costs(costs, terms, cost), TREE_ROWS)
        learn = _ByTree(sample, options, weight, terms, features, int(depth), _dated(analysis, features))
    elif not whole:
        sample = _Sample(analysis, columns, encoded_costs([], terms, cost), REDUCED_ROWS)
        learn = _BySomeColumns(sample, options, weight, terms)

    named = [] if whole else list(dict.fromkeys(each.column for each in features))
    final, trial, value, gain_curve = _appraised(analysis, learn, options, terms, named)
    rule = final.rule
    plan = Plan(
        outline,
        terms,
        prices=rule if isinstance(rule, Prices) else None,
        model=final.model,
        peers=peers_of(analysis).model,
        drawn_from=columns,
        spellings=_spellings(analysis),
        value=value,
        gain_curve=gain_curve,
        trial=trial,
    )
    if not (whole or plan.peers):
        plan = _with_own_columns(plan, rule, columns)
    if isinstance(rule, Prices):
        return plan
    costs = [each for each in costs if each in rule.features()]
    finder = LeafFinder(rule, plan.outline.encoding.features + costs)
    return replace(plan, model=finder, cost_features=costs, ends=rule.leaf_ends(), gains=final.gains)


def _with_own_columns(plan: Plan, rule: Prices | Tree, columns: np.ndarray) -> Plan:
    """So that new rows need no others."""
    features = plan.outline.encoding.features
    names = {features[j].column for j in columns}
    if isinstance(rule, Tree) and all(len(leaf.chances) == 1 for leaf, _ in rule.leaves()):
        names = {each.column for each in rule.features()}
        columns = columns[:0]  # no lot is drawn
    kept = np.array([each.column in names for each in features], bool)
    columns = (kept.cumsum() - 1)[columns]
    model = plan.model and replace(plan.model, columns=columns)
    return replace(plan, outline=narrowed(plan.outline, names), model=model, drawn_from=columns)
