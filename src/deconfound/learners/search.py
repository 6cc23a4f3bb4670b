"""Greedy search for the few nonlinear terms and interactions that explain a target.

Each round narrows three times. A scan finds the columns worth multiplying a known term by. Sums over each such column's
bins then score all its factors at once. Last, the best are added, dropped and exchanged by exact least squares.
Few parameters mean little noise, and sane extrapolation where overlap is poor.
"""

import math
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import combinations, product
from typing import Self

import numpy as np
from scipy import sparse

from deconfound import tasks
from deconfound.learners.ridge import gram
from deconfound.learners.terms import ABOVE, BELOW, OVER, POWER, SOFT, UNDER, Factor, Term, factor

Offer = tuple[Term, int]  # a parent, and the column whose factors it may take on
ROUNDS = {"outcome": 8, "treatment": 5}  # more gained under 0.5% of held-out loss on the benchmark tables
MOST_TERMS = 80  # the benchmark tables' fits seldom take half as many
SCAN_WINNERS = 30  # offers that a scan passes on
PER_OFFER = 6  # factors that an offer passes on
POOL = 100  # terms that compete by exact least squares in a round
ALL_PAIRS = 100  # with up to so many covariates, every pair's product is scanned
LITTLE_NOISE = 0.01  # of the target's variance: with less left, the search is tried again from cubics
MOST_CUBICS = 8
MOST_SUSPECTS = 5
SUSPICION = 20.0  # a chi-square that chance gives one column in 100,000
# Of the residual, that a suspects' product must explain. Noise that merely varies in size also makes suspects, and in a
# panel of stores their lesser products fitted the weeks' chance levels.
SUSPECT_SHARE = 0.1
BENDING_PRICE = 2.0  # for the choice among a column's shapes
REFINING_PRICE = 2.0  # Akaike's, since no column is being searched for
PROMISE = 0.7  # the share of its price that a new product must show in the scan, where its shape is only a guess
# A term that lives on a handful of rows swings wildly on new ones. A product of covariates needs the larger number.
FEWEST_ROWS = (4, 12)
SHAPE_ROWS = 5000  # enough to place knots
STEPS = np.linspace(0.02, 0.98, 25)  # this and the next two are the quantiles at which knots may lie
SIGMOIDS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
HINGES = STEPS[1::2]
SPAN_EDGES = 16  # of further bins of equal width, which resolve a long tail
BINS = len(STEPS) + SPAN_EDGES + 1
FACTORS = 3 + len(SIGMOIDS) + 2 * len(HINGES) + 2 * len(STEPS)
BLOCK_CELLS = 500_000  # stays in the processor's cache
KEPT_CELLS = 5_000_000  # of terms' values that are remembered


@dataclass(frozen=True)
class _Menu:
    """The factors on offer for one column, simplest first, and the column in bins on which each is nearly constant."""

    factors: list[Factor]
    table: np.ndarray  # (factor, bin), padded to one size for all columns
    rough: slice  # the steps among the factors, unless the column has only those
    order: np.ndarray  # the rows, bin by bin
    counts: np.ndarray  # in each bin

    @classmethod
    def of(cls, column: int, values: np.ndarray, smooth: bool, two_valued: bool) -> Self:
        if two_valued:
            edges = values[:SHAPE_ROWS].min(keepdims=True)
            knots = {OVER: edges, UNDER: edges}
        else:
            ordered = np.sort(values[:SHAPE_ROWS])
            steps, hinges, soft = (
                np.unique(ordered[(shares * (len(ordered) - 1)).astype(int)]) for shares in (STEPS, HINGES, SIGMOIDS)
            )
            edges = np.r_[steps, np.linspace(ordered[0], ordered[-1], SPAN_EDGES, dtype=np.float32)]
            knots = {POWER: np.arange(1.0, 4), SOFT: soft}
            knots |= {} if smooth else {ABOVE: hinges, BELOW: hinges, OVER: steps, UNDER: steps}
        bins = (values > edges[:, None]).sum(0, np.uint8)
        counts = np.bincount(bins, minlength=BINS)
        means = np.bincount(bins, values, BINS) / np.maximum(counts, 1)
        factors = [(column, shape, at) for shape in knots for at in knots[shape].tolist()]
        table = np.zeros((FACTORS, BINS), np.float32)
        table[: len(factors)] = np.concatenate(
            [
                means ** at[:, None] if shape == POWER else factor(means, shape, at[:, None])
                for shape, at in knots.items()
            ]
        )
        rough = slice(len(factors) - (0 if two_valued or smooth else 2 * len(steps)), None)
        return cls(factors, table, rough, bins.argsort(kind="stable").astype(np.int32), counts)


def _swaps(terms: list[Term]) -> list[Offer]:
    """Each term without one of its factors, and that factor's column."""
    return [(term[:k] + term[k + 1 :], term[k][0]) for term in terms for k in range(len(term))]


class _Search:
    """`columns` has one row for each variable; those from `covariates` on describe the treatment."""

    def __init__(self, columns: np.ndarray, covariates: int, y: np.ndarray, weight: np.ndarray) -> None:
        self.columns = columns
        self.covariates = covariates
        self.root = np.sqrt(weight / weight.mean()).astype(np.float32)
        self.y = y * self.root
        self.menus: dict[int, _Menu] = {}
        self.known: dict[Term, np.ndarray] = {}
        some = columns[:, :SHAPE_ROWS]
        ends = (some == some.min(1, keepdims=True)) | (some == some.max(1, keepdims=True))
        self.two_valued = ends.all(1).tolist()
        self.bendable = np.flatnonzero(~ends.all(1))
        self.lines: list[Term] = [  # each column's simplest term, which is first on its menu
            ((j, OVER, low) if self.two_valued[j] else (j, POWER, 1.0),) for j, low in enumerate(some.min(1).tolist())
        ]
        self.probes = np.empty((len(columns) + 2 * len(self.bendable), len(y)), np.float32)
        lines, bends, waves = np.split(self.probes, [len(columns), len(columns) + len(self.bendable)])
        lines[:] = columns
        lines.take(self.bendable, 0, waves, "clip").clip(-3, 3, waves)
        np.square(waves, bends)
        np.sin(np.multiply(waves, 2, waves), waves)
        self.probes -= self.probes.mean(1, keepdims=True)
        self.spread = np.vecdot(self.probes, self.probes) / len(y) + 1e-3

    def menu(self, j: int) -> _Menu:
        if j not in self.menus:
            self.menus[j] = _Menu.of(j, self.columns[j], j >= self.covariates, self.two_valued[j])
        return self.menus[j]

    def value(self, term: Term) -> np.ndarray:
        """Times the root of the weights."""
        if not term:
            return self.root
        if term not in self.known:
            if len(self.known) * len(self.y) > KEPT_CELLS:
                self.known.clear()
            j, shape, at = term[-1]
            self.known[term] = self.value(term[:-1]) * factor(self.columns[j], shape, at)
        return self.known[term]

    def values(self, terms: list[Term], dtype: type = np.float32) -> np.ndarray:
        return np.array([self.value(term) for term in terms], dtype)

    def price(self, term: Term) -> float:
        """The chi-square that a term must earn: about the largest that chance gives among its kind."""
        count = bent = 0
        for j, shape, at in term:
            if j < self.covariates:
                count = count + 1
                bent = bent + (not self.two_valued[j] and (shape, at) != (POWER, 1))
        if not count:
            return 2 + 2 * len(term)
        return 2 + 2 * math.log(self.covariates + 1) * (0.4 + 0.6 * count) + BENDING_PRICE * bent + (count < len(term))

    def reach(self, terms: list[Term]) -> np.ndarray:
        """A surcharge on each effect modifier that varies far more in the population than in one arm.

        Such a term is mostly extrapolated there, so of two that fit alike the tamer should win.
        """
        charges = np.zeros(len(terms))
        modifiers: dict[int, dict[int, Term]] = {}
        for k, term in enumerate(terms):
            if 0 < (count := sum(item[0] < self.covariates for item in term)) < len(term):
                modifiers.setdefault(term[count][0], {})[k] = term[:count]
        for j, parts in modifiers.items():
            # The rows in and out of an arm, or those with the lowest and the highest doses.
            ordered = np.sort(self.columns[j, :SHAPE_ROWS])
            column = self.columns[j]
            tail = 0 if self.two_valued[j] else len(ordered) // 10
            among = np.stack([column <= ordered[tail], column >= ordered[-1 - tail], np.ones(len(column), bool)])
            values = self.values(list(parts.values())) / self.root
            shares = np.float32(among.T / among.sum(1))
            mean = values @ shares
            variance = (np.square(values, values) @ shares - mean**2).clip(0)
            ratio = (variance[:, 2:] + (mean[:, 2:] - mean) ** 2) / (variance + 1e-6)
            charges[list(parts)] = (2 * (ratio.max(1) - 1)).clip(0, 30)
        return charges

    def project(self, terms: list[Term]) -> tuple[np.ndarray, np.ndarray]:
        """An orthonormal basis of the terms, and what they leave of the target."""
        values = self.values(terms, float)
        size, axes = np.linalg.eigh(values @ values.T)
        keep = size > 1e-11 * size.max()
        basis = values.T @ (axes[:, keep] / np.sqrt(size[keep]))
        return basis, self.y - basis @ (self.y @ basis)

    def is_exact(self, residual: np.ndarray) -> bool:
        return bool(residual @ residual < 1e-10 * (self.y @ self.y) + 1e-20)

    def cost(self, fixed: list[Term], chosen: list[Term]) -> float:
        """What the search lowers: minus twice the log likelihood, plus the terms' prices."""
        residual = self.project(fixed + chosen)[1]
        deviance = len(residual) * np.log(residual @ residual + 1e-20)
        return float(deviance + self.reach(chosen).sum() + sum(map(self.price, chosen)))

    def cubics(self, terms: list[Term]) -> list[Term]:
        """The first three powers of the covariates that these terms use most."""
        used = Counter(j for term in terms for j, _, _ in term if j < self.covariates and not self.two_valued[j])
        return [((j, POWER, power),) for j, _ in used.most_common(MOST_CUBICS) for power in (1.0, 2.0, 3.0)]

    def scan(self, parents: list[Term], residual: np.ndarray, least_share: float = 0.0) -> list[Offer]:
        """The parents and columns whose products correlate most with the residual, and explain at least this share of
        it. The first parent is the constant."""
        values = self.values(parents)
        residual = (residual / residual.std()).astype(np.float32)
        mass = np.vecdot(values, values)[:, None] + 1e-9
        values *= residual - values * ((values @ residual)[:, None] / mass)
        score = (values @ self.probes.T) ** 2 / (mass * self.spread)
        score, bends, waves = np.split(score, [len(self.columns), len(self.columns) + len(self.bendable)], axis=1)
        score[:, self.bendable] = np.max([score[:, self.bendable], bends, waves], 0)
        best = [(0, j) for j in np.argsort(-score[0], kind="stable")[: SCAN_WINNERS // 2].tolist()]
        best += [divmod(k, score.shape[1]) for k in np.argsort(-score.ravel())[:SCAN_WINNERS].tolist()]
        best = [(i, j) for i, j in best if score[i, j] >= least_share * len(residual)]
        return [
            (parents[i], j) for i, j in best if score[i, j] > PROMISE * self.price((*parents[i], (j, POWER, 1))) - 2
        ]

    def suspects(self, residual: np.ndarray) -> list[Term]:
        """The covariates with which the residual's size varies most, and their pairs: a product may hide there, whose
        columns do nothing alone."""
        size = np.abs(residual).astype(np.float32)
        size -= size.mean()
        chi_square = (self.probes @ size) ** 2 / (self.spread * (size @ size + 1e-20))
        score = chi_square[: len(self.columns)]
        bends = chi_square[len(self.columns) : len(self.columns) + len(self.bendable)]
        score[self.bendable] = np.maximum(score[self.bendable], bends)
        best = np.argsort(-score[: self.covariates], kind="stable")[:MOST_SUSPECTS]
        lines = [self.lines[j] for j in np.sort(best[score[best] > SUSPICION]).tolist()]
        return lines + [first + second for first, second in combinations(lines, 2)]

    def gains(self, offers: list[Offer], against: np.ndarray) -> np.ndarray:
        """(offer, factor): the chi-square of each product, given the standardised residual and then a basis."""
        menus = [self.menu(j) for _, j in offers]
        values = np.concatenate(
            [self.value(parent).take(menu.order) for (parent, _), menu in zip(offers, menus, strict=True)]
        )
        starts = np.r_[0, np.concatenate([menu.counts for menu in menus]).cumsum()].astype(np.int32)
        binned = sparse.csr_array((values, np.concatenate([menu.order for menu in menus]), starts))
        tables = np.array([menu.table for menu in menus])
        sums = tables @ (binned @ against).reshape(len(offers), BINS, -1)
        filled = np.flatnonzero(np.diff(starts))
        moments = []
        for _ in range(2):
            values = np.square(values, values)
            tables = np.square(tables, dtype=float)
            totals = np.zeros(len(starts) - 1)
            totals[filled] = np.add.reduceat(values, starts[filled])
            moments.append(np.vecdot(tables, totals.reshape(len(offers), 1, BINS)))
        size, fourth = moments
        left = np.maximum(size - np.vecdot(sums[..., 1:], sums[..., 1:]), 1e-4 * size + 1e-9)
        fewest = np.array([[FEWEST_ROWS[bool(parent) and parent[0][0] < self.covariates]] for parent, _ in offers])
        return np.where(fewest * fourth < size**2, sums[..., 0] ** 2 / left, 0)

    def shortlist(
        self, offers: list[Offer], taken: list[Term], basis: np.ndarray, residual: np.ndarray, refining: bool = False
    ) -> list[Term]:
        """The new terms that would help most if added alone to the orthonormal `basis`."""
        offers = [
            (parent, j)
            for parent, j in dict.fromkeys(offers)
            if sum(item[0] < self.covariates for item in parent) < 3 and all(item[0] != j for item in parent)
        ]
        against = np.empty((len(residual), 1 + basis.shape[1]), np.float32)
        against[:, 0] = residual / residual.std()
        against[:, 1:] = basis
        surplus = {}
        size = max(1, BLOCK_CELLS // len(residual))
        rivals = set(_swaps(taken))  # these can win by replacing a term, without paying a second price
        for block in (offers[first : first + size] for first in range(0, len(offers), size)):
            tasks.checkpoint()
            gains = self.gains(block, against)
            for row, (_, j) in zip(gains, block if refining else (), strict=False):
                row[self.menu(j).rough] = 0
            gains[:, 0] += BENDING_PRICE * (gains[:, 0] > 0)  # a straight line is cheaper
            best = np.argsort(-gains, kind="stable")[:, : PER_OFFER * (2 if refining else 1)]
            for (parent, j), numbers, values in zip(
                block, best.tolist(), np.take_along_axis(gains, best, 1).tolist(), strict=True
            ):
                for k, gain in zip(numbers, values, strict=True):
                    if gain > (0 if refining else REFINING_PRICE):
                        term = tuple(sorted((*parent, self.menu(j).factors[k])))
                        price = 0 if refining else self.price(term)
                        if gain > price / 2 or (parent, j) in rivals:
                            surplus[term] = gain - price
        return [term for term in sorted(surplus, key=surplus.__getitem__, reverse=True) if term not in taken][:POOL]

    def select(self, fixed: list[Term], chosen: list[Term], pool: list[Term], refining: bool = False) -> list[Term]:
        """Add, drop and exchange terms while the penalised likelihood rises, by sweeping their Gram matrix."""
        terms = [*fixed, *chosen, *pool]
        values = self.values([*terms, ()])
        values[-1] = self.y
        table = gram([values.T])
        inside = np.zeros(len(terms), bool)
        sizes = np.sqrt(np.diag(table)) + 1e-30
        table /= np.outer(sizes, sizes)
        prices = self.reach(terms) + [self.price(term) for term in terms]
        if refining:
            prices[len(terms) - len(pool) :] = REFINING_PRICE
        free = np.arange(len(terms)) >= len(fixed)

        def sweep(k: int) -> None:
            pivot = table[k, k]
            line = table[k].copy()
            table[:] -= line[:, None] * (line / pivot)
            table[k] = table[:, k] = line / abs(pivot)
            table[k, k] = -1 / pivot
            inside[k] = not inside[k]

        for k in range(len(fixed) + len(chosen)):
            if table[k, k] > 1e-6:
                sweep(k)
        for _ in range(3 * MOST_TERMS):
            pivots = table.diagonal()[:-1]
            links = table[-1, :-1]
            error = max(table[-1, -1], 0) + 1e-9
            count = np.count_nonzero(inside)
            allowed = free & (inside | ((pivots > 1e-4) & (count < min(MOST_TERMS, len(self.y) / 8))))
            after = np.maximum(error - links**2 / np.where(allowed, pivots, np.inf), 1e-9)
            gain = allowed * ((len(self.y) - count) * np.log(error / after) + np.where(inside, prices, -prices))
            if gain.max() > 0.1:
                sweep(int(gain.argmax()))
                continue
            # What each outsider would add once each insider had left.
            out = np.flatnonzero(free & inside)
            new = np.flatnonzero(free & ~inside)
            shared = table[np.ix_(out, new)]
            ratio = shared / pivots[out, None]
            room = pivots[new] - ratio * shared
            last = after[out, None] - (links[new] - ratio * links[out, None]) ** 2 / np.where(room > 1e-4, room, np.inf)
            gain = (len(self.y) - count) * np.log(error / last.clip(1e-9)) + prices[out, None] - prices[new]
            if gain.max(initial=0) < 0.5:
                break
            leaver, joiner = divmod(int(gain.argmax()), len(new))
            sweep(out[leaver])
            sweep(new[joiner])
        return [terms[k] for k in np.flatnonzero(free & inside)]

    def refined(self, fixed: list[Term], found: list[Term]) -> list[Term]:
        """With cheap extra terms that round out the covariates' shapes. What is left rough would still confound.

        A term in the treatment that only stood in for such a shape then no longer earns its price.
        """
        plain = [term for term in found if all(item[0] < self.covariates for item in term)]
        pool = self.shortlist(_swaps(plain), fixed + found, *self.project(fixed + found), refining=True)
        return plain + self.select(fixed + plain, [term for term in found if term not in plain], pool, refining=True)


def _grown(state: _Search, fixed: list[Term], arms: list[Term], chosen: list[Term]) -> list[Term]:
    """Rounds of the search, from the terms that are `chosen` at first."""
    covariates = state.covariates
    treatment = range(covariates, len(state.columns))
    tried: set[Offer] = set()
    for round_ in range(ROUNDS["outcome" if treatment else "treatment"]):
        basis, residual = state.project(fixed + chosen)
        if state.is_exact(residual):
            break
        # Each chosen term offers to swap one factor, to take on another, or to meet the treatment.
        swaps = _swaps(chosen)
        parents = [*fixed, *arms, *chosen, *(parent for parent, _ in swaps)]
        parents += [state.lines[j] for _, j in swaps]
        if round_ in (1, 2) and covariates <= ALL_PAIRS:  # products whose columns do nothing alone
            parents += state.lines[:covariates]
        parents = [term for term in dict.fromkeys(parents) if len(term) < 3]
        offers = state.scan(parents, residual) + [((), j) for j in treatment]
        if round_ in (1, 2) and (suspects := state.suspects(residual)):
            offers += [offer for offer in state.scan([(), *suspects], residual, SUSPECT_SHARE) if offer[0]]
        offers += [offer for offer in [*swaps, *product(chosen, treatment)] if offer not in tried]
        tried.update(offers)
        previous = chosen
        chosen = state.select(fixed, chosen, state.shortlist(offers, fixed + chosen, basis, residual))
        if set(chosen) == set(previous) and round_ > 0:
            break
    return chosen


def search(columns: np.ndarray, covariates: int, y: np.ndarray, weight: np.ndarray) -> list[Term]:
    """Terms for predicting `y`, among them the treatment's own columns, which are always kept."""
    state = _Search(columns, covariates, y, weight)
    treatment = range(covariates, len(columns))
    fixed: list[Term] = [(), *state.lines[covariates:]]
    arms: list[Term] = [(state.menu(j).factors[1],) for j in treatment if state.two_valued[j]]
    chosen = _grown(state, fixed, arms, [])
    # A greedy search can patch a steep curve with ever more hinges, or with products of the treatment where a covariate
    # all but sets that, and never come to the few powers that fit. With little noise the patches are most of the error.
    residual = state.project(fixed + chosen)[1]
    if treatment and residual @ residual < LITTLE_NOISE * (state.y @ state.y):
        again = _grown(state, fixed, arms, state.cubics(chosen))
        chosen = min(chosen, again, key=partial(state.cost, fixed))
    # Refining a model of the treatment would mostly add noise to the weights. A dose gets a second pass,
    # since its correction removes less of the model's bias than that for arms does.
    if treatment and not state.is_exact(state.project(fixed + chosen)[1]):
        for _ in range(1 if len(arms) == len(treatment) else 2):
            chosen = state.refined(fixed, chosen)
    return fixed[1:] + chosen
