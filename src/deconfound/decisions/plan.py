"""A policy as it is saved and applied to new rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from deconfound.analysis import Table
from deconfound.decisions.rules import Options, Prices, by_lot
from deconfound.decisions.terms import Terms
from deconfound.decisions.value import Trial
from deconfound.diagnostics.peers import PeerModel
from deconfound.errors import DeconfoundError
from deconfound.findings import Finding, finding
from deconfound.inference.estimates import Estimates
from deconfound.inference.sampling import Sampling
from deconfound.inference.scores import Scores
from deconfound.records import saved_as
from deconfound.study.encoding import Feature
from deconfound.study.mapping import for_all_rows
from deconfound.study.matrix import Matrix
from deconfound.study.new_rows import NewRows
from deconfound.study.study import Outline

FEWEST_ALIKE, LEAST_ALIKE = 5, 0.05  # of a batch's rows: fewer with strange values may be slips of typing
FORETELLS = 5  # standard errors: well beyond chance, and beyond a slightly wrong model of the treatment


def _fingerprints(columns: np.ndarray, x: np.ndarray) -> np.ndarray:
    odd = pd.util.hash_array(np.arange(1, len(columns) + 1)) | np.uint64(1)
    return ((x.take(columns, 1) + np.float32(0)).view(np.uint32) @ odd >> np.uint64(11)).astype(float)


def lots(matrix: Matrix, columns: np.ndarray, ids: np.ndarray | None, n_jobs: int | None) -> np.ndarray:
    """A fixed draw between 0 and 1 for each row: from its id, or else its values and how many equal rows precede it."""
    if ids is None:
        keys = pd.Series(for_all_rows("Drawing lots", matrix, partial(_fingerprints, columns), 1, n_jobs)[:, 0])
    else:
        keys = pd.Series(ids).astype(str)
    drawn = pd.util.hash_pandas_object(
        pd.DataFrame({"key": keys, "turn": keys.groupby(keys).cumcount() + 1}), index=False
    )
    return (pd.util.hash_array(drawn.to_numpy()) >> np.uint64(11)) / 2.0**53


def encoded_costs(features: list[Feature], terms: Terms, cost: np.ndarray) -> np.ndarray:
    """(row, feature), from the (row, arm) costs."""
    columns = [(cost[:, terms.costs.index(each.column)] - each.centre) / each.scale for each in features]
    return np.array(columns, np.float32).reshape(len(features), len(cost)).T


def _has_level(columns: tuple[int, ...], x: np.ndarray) -> np.ndarray:
    return x.take(columns, 1).min(1) >= 0


def _leaves(find: Callable[[np.ndarray], np.ndarray], x: np.ndarray, costs: np.ndarray) -> np.ndarray:
    return find(np.c_[x, costs] if costs.size else x)


def _foretells(arms: np.ndarray, scores: Scores) -> bool:
    """Does a rule know more of the treatment received than the covariates do? Its scores are then confounded."""
    weight = scores.rows.weight
    given = np.eye(scores.predicted.shape[1])[arms][:, scores.treated]
    terms = weight * ((given - np.average(given, 0, weight).round(12)) * scores.treatment_residual).sum(1)
    covariance = Estimates.of(terms.sum(), terms - terms.mean(), Sampling.of(scores.rows))[0]
    return abs(covariance.value) > FORETELLS * covariance.std_error


@saved_as("policy")
@dataclass(frozen=True)
class Plan:
    outline: Outline  # with only the covariates that are needed
    terms: Terms
    prices: Prices | None  # None for a tree
    model: Any  # for prices, what gives new rows' `effects`; for a tree, what finds their leaves
    peers: PeerModel | None
    drawn_from: np.ndarray  # the columns of the matrix that fix a row's lot
    spellings: list[Any]  # of the arms, as the data have them
    value: Table  # its findings are the verdict, and then those that state the rule
    gain_curve: Table
    trial: Trial | None  # None if saved without rows
    cost_features: list[Feature] = field(default_factory=list)  # that a tree splits on, and that are no covariates
    ends: np.ndarray | None = None  # (leaf, arm): the lots up to which a leaf's rows take each arm
    gains: np.ndarray | None = None  # (leaf, arm): their mean gain before costs

    def _strays(self, new: NewRows, n_jobs: int | None) -> np.ndarray:
        """The rows whose strange values may be slips. What many rows share, such as a new week, is none; nor is a new
        level of a column with very many."""
        strange = ~new.familiar
        if coded := self.outline.encoding.coded:
            strange &= for_all_rows("Assigning", new.matrix, partial(_has_level, coded), 1, n_jobs)[:, 0] > 0
        return strange & (strange.sum() < max(FEWEST_ALIKE, LEAST_ALIKE * len(strange)))

    def _chooser(self, new: NewRows, lot: np.ndarray, n_jobs: int | None, *, exact: bool) -> Callable:
        """From the (row, arm) arms that are allowed, to each row's."""
        terms = self.terms
        cost = np.zeros((len(lot), len(terms.costs)))
        if exact or self.cost_features or self.prices:
            cost = terms.cost(new.source, np.ones(len(lot), bool))
        if self.ends is None:
            gain = terms.gain(for_all_rows("Assigning", new.matrix, self.model.effects, cost.shape[1] - 1, n_jobs))
        else:
            find = partial(_leaves, self.model)
            costs = encoded_costs(self.cost_features, terms, cost)
            leaf = for_all_rows("Assigning", new.matrix, find, 1, n_jobs, costs)[:, 0].astype(int)
            if not exact:
                return partial(by_lot, self.ends[leaf], lot=lot, control=terms.control)
            if self.gains is None:
                raise DeconfoundError("exact=True needs the gain in each leaf, which this tree lacks. Learn it again.")
            gain = self.gains[leaf]

        def choose(allowed: np.ndarray) -> np.ndarray:
            options = Options(gain, cost, allowed, lot)
            prices = self.prices if self.prices and not exact else Prices.of(options, np.ones(len(lot)), terms)
            return prices.arms(options, terms.control)

        return choose

    def assign(
        self, new: NewRows, ids: np.ndarray | None, n_jobs: int | None, *, exact: bool = False
    ) -> tuple[np.ndarray, list[Finding]]:
        """With `exact`, the limits' prices are found afresh for these rows."""
        terms, count = self.terms, new.matrix.shape[0]
        lot = lots(new.matrix, self.drawn_from, ids, n_jobs) if terms.limited else np.zeros(count)
        choose = self._chooser(new, lot, n_jobs, exact=exact and terms.limited and count > 0)
        everywhere = np.ones((count, len(terms.costs)), bool)
        allowed = everywhere & ~self._strays(new, n_jobs)[:, None]
        if self.peers:
            allowed &= for_all_rows("Assigning", new.matrix, self.peers, len(terms.costs), n_jobs) > 0
        allowed[:, terms.control] = True
        chosen = choose(allowed)
        wanted = chosen if allowed.all() else choose(everywhere)
        held_back = int((~allowed[np.arange(count), wanted]).sum())
        return chosen, [finding("held_back", rows=held_back)] if held_back else []

    def evaluate(self, trial: Trial, arms: np.ndarray) -> Table:
        """`arms` has one for each analysed row."""
        if np.array_equal(arms, trial.scores.rows.t):
            raise DeconfoundError("These are the treatments received. `value` has the policy against current practice.")
        if np.array_equal(arms, trial.final) and not np.array_equal(arms, trial.held_out):
            frame = self.value.frame
            frame = frame.assign(contrast=frame["contrast"].str.replace("policy", "rule", n=1))
            return Table(frame, [finding("rule_is_policy")])
        findings = [finding("rule_foretells" if _foretells(arms, trial.scores) else "rule_evaluated")]
        if lacking := int((~trial.allowed[np.arange(len(arms)), arms]).sum()):
            findings.append(finding("rule_lacks_peers", rows=lacking))
        return Table(trial.value(arms, self.outline, self.terms), findings)


def narrowed(outline: Outline, names: set[str]) -> Outline:
    covariates = [each for each in outline.encoding.covariates if each.name in names]
    recodes = {name: recode for name, recode in outline.recodes.items() if name in names}
    return replace(outline, encoding=replace(outline.encoding, covariates=covariates), recodes=recodes)
