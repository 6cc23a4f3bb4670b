"""Gaussian-process regression on landmarks, and the search for the metric in which it fits best.

The metric is learned from the fit's own gradients (Radhakrishnan, Beaglehole, Pandit and Belkin, "Mechanism for
feature learning in neural networks and backpropagation-free machine learning models"), and judged by the evidence.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import eigh, orth

from deconfound import tasks
from deconfound.learners import ridge
from deconfound.learners.landmarks import landmark_kernel, matern

PILOT_LANDMARKS = 150
PENALTIES = np.logspace(-5, 4, 28)[:, None]  # the noise's variance over the process's
# The metric is the gradients' second moment to these powers. A low one first keeps directions that the first, blurred
# fits have missed: 1 throughout left a third more error on a curved surface, and more on images too.
POWERS = (0.5, 0.5, 0.5, 1.0, 1.0)
TURNS = 3  # steps of Gauss and Newton, at most
MOST_TURNED = 400  # entries of A, beyond which such a step would cost more than all the pilots
FAINTEST = 1e-3  # a direction with this share of the steepest one's squared gradient is dropped
SETTLED = 0.01  # a gain in the evidence, as a share of it, that is not worth another step
WIDTH = 0.6  # the rows' standard deviation in kernel lengths, at which a metric is sought
SURFACE_WIDTH = 8.0  # for a surface over two columns, whose features may be small
WIDENING = 3.0


@dataclass(frozen=True)
class Pilot:
    """A fit on a few landmarks, in the metric in which rows lie at x A."""

    axes: np.ndarray  # A
    evidence: float  # twice the log likelihood ratio against noise alone
    freedom: float
    residual: np.ndarray  # this and the next are weighted
    gradients: np.ndarray  # (row, axis)

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, root_weight: np.ndarray, free: np.ndarray, axes: np.ndarray) -> Self:
        """Minimises |y - free b - K a|² + penalty a'Ma, where M is the kernel among the landmarks.

        `y` and `free` are weighted, the columns of `free` are orthonormal, and `y` is orthogonal to them.
        """
        tasks.checkpoint()
        z = x @ axes
        landmarks = z[: min(PILOT_LANDMARKS, len(z) // 3)]
        kernel, decay = matern(z, landmarks)
        kernel -= kernel.mean(0)
        kernel *= root_weight[:, None]
        kernel -= free @ (free.T @ kernel)
        sums = ridge.gram([kernel, y[:, None]])
        size, basis = eigh(sums[:-1, :-1], landmark_kernel(landmarks), check_finite=False)
        size = size.clip(0)
        moment = sums[-1, :-1] @ basis
        total = sums[-1, -1] + 1e-12
        left = (total - (moment**2 / (size + PENALTIES)).sum(1)).clip(1e-9 * total)
        evidence = -len(y) * np.log(left / total) - np.log1p(size / PENALTIES).sum(1)
        best = evidence.argmax()
        coef = (basis @ (moment / (size + PENALTIES[best]))).astype(np.float32)
        decay *= coef
        gradients = (decay @ landmarks - z * decay.sum(1, keepdims=True)) * root_weight[:, None]
        freedom = (size / (size + PENALTIES[best])).sum()
        return cls(axes, float(evidence[best]), float(freedom), y - kernel @ coef, gradients)

    def next_axes(self, power: float) -> np.ndarray:
        in_columns = self.gradients.astype(float) @ self.axes.T
        size, axes = np.linalg.eigh(in_columns.T @ in_columns)
        size = size / (size[-1] + 1e-300)
        kept = size >= min(FAINTEST, size[-1])
        return axes[:, kept] * size[kept] ** (power / 2)

    def turned_axes(self, x: np.ndarray) -> np.ndarray:
        """A step of Gauss and Newton: the residual's ridge regression on the fit's derivatives in A.

        Gradients lie along the axes that there are, so they alone can never rid an axis of a column that strayed in.
        """
        derivatives = (x[:, :, None] * self.gradients[:, None, :]).reshape(len(x), -1)
        scale = derivatives.std() + 1e-12
        noise = self.residual.std() + 1e-12
        step = ridge.fit(x[:, :0], [derivatives / scale], self.residual / noise, np.ones(len(x)), False)[1:]
        return self.axes + step.reshape(self.axes.shape) * noise / scale


def best_metric(
    x: np.ndarray, y: np.ndarray, weight: np.ndarray, free: np.ndarray, starts: Mapping[str, np.ndarray]
) -> Pilot:
    """From the best of the `starts`, which are axes by the kind of pattern that suggested them.

    The `free` columns are fitted afresh each time. The treatment is among them, or it would keep what confounds it.
    """
    root_weight = np.sqrt(weight / weight.mean()).astype(np.float32)
    free = orth(np.c_[np.ones(len(y)), free] * root_weight[:, None], 1e-6).astype(np.float32)
    y = (y * root_weight).astype(np.float32)
    y -= free @ (y @ free)

    def fit(axes: np.ndarray, width: float) -> Pilot:
        spread = np.sqrt((x @ axes).var(0).sum()) + 1e-12
        return Pilot.fit(x, y, root_weight, free, (axes * width / spread).astype(np.float32))

    widths = {kind: SURFACE_WIDTH if kind == "surface" else WIDTH for kind in starts}
    pilots = {kind: fit(axes, widths[kind]) for kind, axes in starts.items()}
    kind = max(pilots, key=lambda kind: pilots[kind].evidence)
    best = pilots[kind]
    width = widths[kind]
    for power in POWERS:
        best, settled = _better(best, fit(best.next_axes(power), width))
        if settled:
            break
    for factor in (1 / WIDENING, WIDENING):
        if (moved := fit(best.axes, width * factor)).evidence > best.evidence:
            best = moved
            width = width * factor
            break
    for _ in range(TURNS if best.axes.size <= MOST_TURNED and best.evidence > best.axes.size else 0):
        best, settled = _better(best, fit(best.turned_axes(x), width))
        if settled:
            break
    return best


def _better(old: Pilot, new: Pilot) -> tuple[Pilot, bool]:
    """The one with more evidence, and whether the search has settled."""
    settled = new.evidence < (1 + SETTLED) * max(old.evidence, 0) + 1
    return new if new.evidence > old.evidence else old, settled
