"""What learners see of the covariates: groups by their summaries, words by their scores, and wide tables screened."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import numpy as np
from scipy import sparse

from deconfound.formulas import one_step
from deconfound.learners.code import Code
from deconfound.learners.sample import Sample
from deconfound.learners.scaling import Scaler, row_blocks
from deconfound.records import saved_as
from deconfound.study import words
from deconfound.study.encoding import Encoding

T = TypeVar("T")
MOST_BESIDE_CODE = 24  # a table that needs more is better served by its columns alone


def targets_of(sample: Sample) -> np.ndarray:
    """The treatment, and the outcome net of the treatment, standardised."""
    treatment = sample.coding.target(sample.t).astype(float)
    seen = ~np.isnan(sample.y)
    own = np.c_[np.ones(seen.sum()), sample.coding.features(sample.t[seen])]
    outcome = np.zeros(len(seen))
    outcome[seen] = sample.y[seen] - own @ np.linalg.lstsq(own, sample.y[seen])[0]
    treatment = treatment[:, treatment.shape[1] == 2 :]
    targets = np.c_[treatment - treatment.mean(0), outcome]
    return (targets / (targets.std(0) + 1e-12)).astype(np.float32)


@saved_as("learner inputs")
@dataclass(frozen=True)
class Features:
    coded: tuple[int, ...]  # columns that hold the numbers of levels or words
    tables: list[np.ndarray]  # for each of them, what stands in for each number; the last row is for -1
    kept: np.ndarray | None
    texts: list[list[int]] = field(default_factory=list)  # the columns of each text's words
    lexicons: list[np.ndarray] = field(default_factory=list)  # (word, score); the first row is for the padding
    scaler: Scaler | None = None  # for a matrix that does not come standardised
    code: Code | None = None  # whose causes come first

    def with_words(self, sample: Sample, plain: np.ndarray) -> Self:
        """With each word's scores for the treatment and the outcome, beyond the `plain` columns, on these rows."""
        targets = targets_of(sample)
        others = sample.x[:, plain]
        targets = _less(targets, others, screen(others, targets, 20))
        lexicons = []
        for columns in self.texts:
            present = words.presence(sample.x[:, columns], words.MOST_WORDS)
            coef = np.stack([words.lasso(present, target.astype(float)) for target in targets.T], 1)
            coef = coef[: 1 + np.flatnonzero(coef.any(1)).max(initial=0)] / ((present @ coef).std(0) + 1e-12)
            lexicons.append(np.pad(coef, ((1, 1), (0, 0))).astype(np.float32))
        return replace(self, lexicons=lexicons)

    def screened(
        self,
        x: np.ndarray,
        guides: Callable[[], np.ndarray] | None,
        columns: Sequence[int] | None = None,
        width: int = 0,
    ) -> tuple[Self, np.ndarray]:
        """Cut to what a learner is to see of the training rows `x`; and those rows as they then look.

        That is what comes of these `columns` and is not constant. Given guides, it is then the `width` columns that
        bear most on them, or else the code and the columns that bear on them beyond it.
        """
        seen = self(x)
        size = self.code.size if self.code else 0
        sources = [-1] * size + self.sources(list(range(x.shape[1])))
        wanted = _varying(seen)[: len(sources)]
        if columns is not None:
            wanted &= np.isin(sources, [-1, *columns])
        kept = np.flatnonzero(wanted)
        if guides and size:
            others = kept[kept >= size]
            kept = np.r_[:size, others[_beyond_code(seen.take(others, 1), seen[:, :size], guides())]]
        elif guides and len(kept) > width:
            kept = kept[screen(seen if wanted.all() else seen.take(kept, 1), _with_size(guides()), width)]
        if len(kept) == seen.shape[1]:
            return self, seen
        return replace(self, kept=kept), _some_column(seen.take(kept, 1))

    def shareable(self, encoding: Encoding) -> Self:
        return replace(
            self, tables=[encoding.without_rare(*pair) for pair in zip(self.coded, self.tables, strict=True)]
        )

    def sources(self, names: list[T]) -> list[T]:
        """Given a name for each column that goes in, the name behind each that comes of them, but for the code."""
        coded = set(self.coded)
        out = [name for j, name in enumerate(names) if j not in coded]
        out += [names[j] for j, table in zip(self.coded, self.tables, strict=True) for _ in table.T]
        out += [names[text[0]] for text, lexicon in zip(self.texts, self.lexicons, strict=False) for _ in lexicon.T]
        return out

    def slopes(self, width: int) -> sparse.csr_array:
        """(column that goes in, column that comes out): how each moves each, or stands for it."""
        sources = self.sources(list(range(width)))
        places = (sources, np.arange(len(sources)))
        slopes = sparse.csr_array((np.ones(len(sources)), places), (width, len(sources)))
        if self.code:
            slopes = sparse.hstack([sparse.csr_array(self.code.slopes(width)), slopes], "csr")
        return slopes if self.kept is None else slopes[:, self.kept]

    @one_step
    def __call__(self, x: np.ndarray) -> np.ndarray:
        plain = self._plain(x)
        if not self.code:
            return _some_column(plain if self.kept is None else plain.take(self.kept, 1))
        code = self.code(x)
        size = code.shape[1]
        return np.hstack([code, plain if self.kept is None else plain.take(self.kept[size:] - size, 1)])

    @one_step
    def sum_of_levels(self, x: np.ndarray) -> np.ndarray:
        """Of what stands in for each row's levels, such as their effects."""
        return np.sum(self._of_levels(x), 0)

    def _of_levels(self, x: np.ndarray) -> list[np.ndarray]:
        return [look_up(table, x[:, j]) for j, table in zip(self.coded, self.tables, strict=True) if table.size]

    def _plain(self, x: np.ndarray) -> np.ndarray:
        if self.coded:
            parts = self._of_levels(x)
            parts += [look_up(each, x[:, text]).sum(1) for text, each in zip(self.texts, self.lexicons, strict=False)]
            x = np.hstack([np.delete(x, self.coded, axis=1), *parts])
        return self.scaler(x) if self.scaler else x


def _with_size(guides: np.ndarray) -> np.ndarray:
    """And the size of the last, which gives away columns that act only in a product."""
    size = np.abs(guides[:, -1:])
    return np.hstack([guides, (size - size.mean()) / (size.std() + 1e-12)])


def _varying(x: np.ndarray) -> np.ndarray:
    """Marks the columns that are not constant. Most show it in the first rows."""
    varying = (x[:100] != x[0]).any(0)
    varying[~varying] = (x[:, ~varying] != x[0, ~varying]).any(0)
    return varying


def _beyond_code(x: np.ndarray, code: np.ndarray, guides: np.ndarray) -> np.ndarray:
    """The columns that bear on what a quadratic in the code leaves of the guides, by more than chance would have it.

    Compare Fan, Ke and Wang, "Factor-Adjusted Regularized Model Selection".
    """
    first, second = np.triu_indices(min(code.shape[1], int(np.sqrt(len(x) / 20))))
    terms = np.c_[code, code[:, first] * code[:, second]]
    every = np.arange(terms.shape[1])
    guides = _less(guides, terms, every)
    score = np.maximum(relevance(x, guides), relevance(x, _less(np.abs(guides[:, -1:]), terms, every)))
    count = np.count_nonzero(score > 2 * np.log(x.shape[1] * guides.shape[1] + 1) + 4)
    return np.sort(np.argsort(-score, kind="stable")[: min(count, MOST_BESIDE_CODE)])


def _some_column(x: np.ndarray) -> np.ndarray:
    """Learners need one, even if it says nothing."""
    return x if x.shape[1] else np.zeros((len(x), 1), np.float32)


def look_up(table: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return table.take(np.minimum(numbers.astype(np.intp), len(table) - 1), 0)


def _less(targets: np.ndarray, x: np.ndarray, columns: np.ndarray) -> np.ndarray:
    leaders = np.c_[np.ones(len(x), np.float32), x.take(columns, 1)]
    targets = targets - leaders @ np.linalg.lstsq(leaders, targets)[0]
    return targets / (targets.std(0) + 1e-12)


def relevance(x: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """How far each column is related, in a line or a bend, to any of the targets.

    A second look, after the leaders are regressed out, finds the columns that those had masked.
    """
    score = np.zeros(x.shape[1])
    for _ in range(2):
        sums = np.zeros((2, targets.shape[1], x.shape[1]))
        moments = np.zeros((2, 2, x.shape[1]))
        for block in row_blocks(x):
            tame = x[block].clip(-3, 3)
            for k, values in enumerate((tame, tame * tame)):
                sums[k] += targets[block].T @ values
                moments[k] += values.sum(0), np.einsum("ij,ij->j", values, values)
        spread = moments[:, 1] - moments[:, 0] ** 2 / len(x)
        score = np.maximum(score, (sums**2 / (spread[:, None] + 1e-3 * len(x))).max((0, 1)))
        targets = _less(targets, x, np.argsort(-score)[: min(10, len(x) // 20)])
    return score


def screen(x: np.ndarray, targets: np.ndarray, width: int) -> np.ndarray:
    """The `width` most relevant columns."""
    if x.shape[1] <= width:
        return np.arange(x.shape[1])
    return np.sort(np.argsort(-relevance(x, targets), kind="stable")[:width])
