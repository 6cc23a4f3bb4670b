"""Per-fold preparation of covariates: encode many-level categories, and screen very wide tables."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from deconfound.learners.sample import Sample
from deconfound.learners.scaling import row_blocks

INNER_FOLDS = 5


def _targets(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The treatment, and the outcome net of the treatment, standardised; and which are known."""
    treatment, seen = sample.coding.target(sample.t).astype(float), ~np.isnan(sample.y)
    own = np.c_[np.ones(seen.sum()), sample.coding.features(sample.t[seen])]
    outcome = np.zeros(len(seen))
    outcome[seen] = sample.y[seen] - own @ np.linalg.lstsq(own, sample.y[seen])[0]
    treatment = treatment[:, treatment.shape[1] == 2 :]
    targets = np.c_[treatment - treatment.mean(0), outcome]
    return targets / (targets.std(0) + 1e-12), np.c_[np.ones(treatment.shape, bool), seen]


def level_means(codes: np.ndarray, targets: np.ndarray, known: np.ndarray, levels: int) -> np.ndarray:
    """Each level's mean of each centred target, shrunk by empirical Bayes. The last row, for -1, is 0."""
    table = np.zeros((levels + 1, targets.shape[1]), np.float32)
    for k, (target, seen) in enumerate(zip(targets.T, known.T & (codes >= 0), strict=True)):
        count, total = (np.bincount(codes[seen], minlength=levels), np.bincount(codes[seen], target[seen], levels))
        explained, used = (total**2 / count.clip(1)).sum(), np.count_nonzero(count)
        within = max(target[seen] @ target[seen] - explained, 1e-6) / max(seen.sum() - used, 1)
        between = max(explained - used * within, 1e-6) / max(seen.sum(), 1)
        table[:-1, k] = total / (count + within / between)
    return table


@dataclass(frozen=True)
class Features:
    coded: tuple[int, ...]
    tables: list[np.ndarray]
    kept: np.ndarray | None

    @classmethod
    def fit(cls, sample: Sample, coded: tuple[int, ...], width: int) -> tuple[Self, Sample]:
        """The preparation, and the training sample prepared by it."""
        if not coded and sample.x.shape[1] <= width:
            return cls((), [], None), sample
        (targets, known), x, tables = _targets(sample), sample.x, []
        if coded:
            columns, inner = [np.delete(x, coded, axis=1)], np.arange(len(x)) % INNER_FOLDS
            for codes in x[:, coded].T.astype(int):
                tables.append(level_means(codes, targets, known, codes.max() + 1))
                columns.append(np.empty(targets.shape, np.float32))
                for k in range(INNER_FOLDS):  # a row's own target must not reach its own features
                    table = level_means(codes, targets, known & (inner != k)[:, None], codes.max() + 1)
                    columns[-1][inner == k] = table[codes[inner == k]]
            x = np.hstack(columns)
        kept = _screen(x, targets.astype(np.float32), width) if x.shape[1] > width else None
        return cls(coded, tables, kept), replace(sample, x=x if kept is None else x.take(kept, 1))

    def sources(self, names: list[str]) -> list[str]:
        """Given a name for each column that goes in, the name behind each that comes out."""
        out = [name for j, name in enumerate(names) if j not in self.coded]
        out += [names[j] for j, table in zip(self.coded, self.tables, strict=True) for _ in table.T]
        return out if self.kept is None else [out[j] for j in self.kept]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if self.coded:
            codes = x[:, self.coded].T.astype(int)
            encoded = [table[np.minimum(c, len(table) - 1)] for c, table in zip(codes, self.tables, strict=True)]
            x = np.hstack([np.delete(x, self.coded, axis=1), *encoded])
        return x if self.kept is None else x.take(self.kept, 1)


def _screen(x: np.ndarray, targets: np.ndarray, width: int) -> np.ndarray:
    """The columns most related, in a line or a bend, to the treatment or to the outcome.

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
        leaders = np.c_[np.ones(len(x), np.float32), x.take(np.argsort(-score)[: min(10, len(x) // 20)], 1)]
        targets = targets - leaders @ np.linalg.lstsq(leaders, targets)[0]
        targets /= targets.std(0) + 1e-12
    return np.sort(np.argsort(-score, kind="stable")[:width])
