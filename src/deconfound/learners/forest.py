"""Evaluate LightGBM's trees in NumPy, which is faster and spares a saved model the import.

Every split is tested on every row. One that sends the row right rules out the leaves to its left, and the row ends in
the leftmost leaf that remains (Lucchese and others, "QuickScorer").
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

BLOCK_CELLS = 400_000  # of splits times rows; stays in the processor's cache


@dataclass(frozen=True)
class _Splits:
    """Arrays of (split, tree), padded with splits that rule nothing out."""

    column: np.ndarray
    threshold: np.ndarray
    left: np.ndarray  # a bit for each leaf on the left

    @classmethod
    def of(cls, trees: list[list[tuple[int, float, int]]], bits: np.dtype) -> Self:
        shape = (max(map(len, trees)), len(trees))
        column, exact, left = np.zeros(shape, int), np.zeros(shape), np.zeros(shape, bits)
        for k, splits in enumerate(trees):
            if splits:
                column[: len(splits), k], exact[: len(splits), k], left[: len(splits), k] = zip(*splits, strict=True)
        threshold = exact.astype(np.float32)  # rounded down, so that single-precision values fall on the same side
        threshold = np.where(threshold > exact, np.nextafter(threshold, np.float32(-np.inf)), threshold)
        return cls(column, threshold[..., None], left[..., None])

    def ruled_out(self, columns: np.ndarray) -> np.ndarray:
        """(tree, row)"""
        return np.bitwise_or.reduce((columns.take(self.column, 0) > self.threshold) * self.left)


def _tree(text: str) -> tuple[list[tuple[int, float, int]], list[float]]:
    """One tree's splits, and the values of its leaves from left to right."""
    fields = {name: values.split() for name, _, values in (line.partition("=") for line in text.splitlines())}
    splits, leaves = [], []
    waiting: list[tuple[int, int | None]] = [(0 if fields["split_feature"] else -1, None)]
    while waiting:
        node, first = waiting.pop()
        if node < 0:
            leaves.append(float(fields["leaf_value"][~node]))
        elif first is None:
            waiting += [(node, len(leaves)), (int(fields["left_child"][node]), None)]
        else:
            left = (1 << len(leaves)) - (1 << first)
            splits.append((int(fields["split_feature"][node]), float(fields["threshold"][node]), left))
            waiting.append((int(fields["right_child"][node]), None))
    return splits, leaves


@dataclass(frozen=True)
class Forest:
    """Trees of up to 64 leaves, with numeric splits and no missing values."""

    on_covariates: _Splits
    on_treatment: _Splits
    leaves: np.ndarray  # (tree, leaf)

    @classmethod
    def parse(cls, text: str, covariates: int) -> Self:
        """From LightGBM's text format. The columns from `covariates` on are the treatment's."""
        trees = [_tree(part) for part in text.partition("end of trees")[0].split("\nTree=")[1:]]
        width = max(len(leaves) for _, leaves in trees)
        bits = np.min_scalar_type((1 << width) - 1)
        return cls(
            _Splits.of([[split for split in splits if split[0] < covariates] for splits, _ in trees], bits),
            _Splits.of(
                [[(j - covariates, at, left) for j, at, left in splits if j >= covariates] for splits, _ in trees], bits
            ),
            np.array([leaves + [0.0] * (width - len(leaves)) for _, leaves in trees]),
        )

    def __call__(self, x: np.ndarray, treatments: Sequence[np.ndarray]) -> np.ndarray:
        """(treatment, row)"""
        out, size = np.empty((len(treatments), len(x))), max(128, BLOCK_CELLS // self.leaves.size)
        starts = np.arange(0, self.leaves.size, self.leaves.shape[1])[:, None]
        for rows in (slice(first, first + size) for first in range(0, len(x), size)):
            shared = self.on_covariates.ruled_out(np.ascontiguousarray(x[rows].T))
            for k, t in enumerate(treatments):
                gone = shared | self.on_treatment.ruled_out(t[rows].T)
                out[k, rows] = self.leaves.take(starts + np.bitwise_count(gone & ~(gone + 1))).sum(0)
        return out
