"""Which doses the data support: enough rows near the dose, and rows of most kinds among them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from deconfound.inference.estimates import effective_size
from deconfound.study.rows import Rows

FEWEST_NEARBY = 20  # the customary least for a mean to be about normal
LEAST_COMPARABLE = 0.5  # below which the curve there is more extrapolated than seen
CHECKPOINTS = 81  # at even steps, besides every twentieth quantile
WINDOW = 0.1  # of the middle 80% of the doses, on either side of one
TAIL_WINDOW = 0.15  # of a dose's distance from the median, if that is more: a long tail is read on a ratio scale
ODD_ROWS = 0.002  # at either end of a window's expected doses, which do not stretch its range


def _windows(rows: Rows, expected: np.ndarray, doses: np.ndarray, radius: np.ndarray, atom: float | None) -> np.ndarray:
    """(2, dose): the rows nearby and the comparable share, each for its own window alone."""
    seen = np.flatnonzero(rows.observed)
    seen = seen[np.argsort(rows.t[seen], kind="stable")]
    t = rows.t[seen]
    population = np.sort(expected)
    expected = expected[seen]
    weight = rows.weight[seen]
    at_atom = int(np.sum(t == atom))  # which is the lowest dose
    found = np.zeros((2, len(doses)))
    for k, dose in enumerate(doses):
        within = slice(max(t.searchsorted(dose - radius[k]), at_atom), t.searchsorted(dose + radius[k], "right"))
        near = slice(0, at_atom) if dose == atom else within
        if near.stop > near.start:
            low, high = np.quantile(expected[near], [ODD_ROWS, 1 - ODD_ROWS])
            alike = population.searchsorted(high, "right") - population.searchsorted(low)
            found[:, k] = effective_size(weight[near]), alike / len(population)
    return found


def support_by_dose(rows: Rows, expected: np.ndarray, atom: float | None) -> pd.DataFrame:
    """For each `dose`: `rows_nearby`, the effective number with about that dose; and `comparable`, the share of the
    population whose expected dose lies in the range of theirs."""
    t = rows.t[rows.observed]
    spread = t[t != atom]
    low, lower, upper, high = np.quantile(spread, [0.005, 0.1, 0.9, 0.995])
    steps = np.linspace(low, high, CHECKPOINTS)
    doses = np.unique(np.r_[steps, np.quantile(spread, np.linspace(0, 1, 21)), t.min()])
    radius = np.maximum(WINDOW * ((upper - lower) or (high - low)), TAIL_WINDOW * np.abs(doses - np.median(spread)))
    nearby, comparable = _windows(rows, expected, doses, radius, atom)
    # Support is not regained further out: there it would hang on the one or two odd rows that a window takes in.
    ordinary = np.flatnonzero((nearby > 0) & (doses != atom))
    peak = (comparable * nearby)[ordinary].argmax()
    for side in (ordinary[peak:], ordinary[peak::-1]):
        thin = nearby[side] < FEWEST_NEARBY
        comparable[side[~thin]] = np.minimum.accumulate(comparable[side[~thin]])
        tail = (doses[side] < lower) | (doses[side] > upper)
        nearby[side] = np.minimum(nearby[side], np.minimum.accumulate(np.where(thin & tail, nearby[side], np.inf)))
    return pd.DataFrame({"dose": doses, "rows_nearby": nearby, "comparable": comparable})


@dataclass(frozen=True)
class Support:
    by_dose: pd.DataFrame
    atom: float | None

    def __call__(self, doses: np.ndarray) -> np.ndarray:
        checked = self.by_dose["dose"].to_numpy()
        nearby = np.interp(doses, checked, self.by_dose["rows_nearby"], 0, 0)
        comparable = np.interp(doses, checked, self.by_dose["comparable"], 0, 0)
        supported = (nearby >= FEWEST_NEARBY) & (comparable >= LEAST_COMPARABLE)
        if self.atom is not None:  # nobody had a dose between the atom and the next lowest
            supported &= (doses == self.atom) | (doses >= checked[1])
        return supported

    def grid(self) -> np.ndarray:
        """Even doses across the bulk of the data."""
        doses, nearby = self.by_dose[["dose", "rows_nearby"]].to_numpy().T
        spread = doses[doses != self.atom]
        dense = doses[(doses != self.atom) & (nearby >= FEWEST_NEARBY)]
        low, high = (dense if len(dense) > 1 else spread)[[0, -1]]
        return np.linspace(low, high, 101) if self.atom is None else np.r_[self.atom, np.linspace(low, high, 100)]

    def table(self) -> pd.DataFrame:
        return self.by_dose.assign(supported=self(self.by_dose["dose"].to_numpy()))
