"""What the shared checks and tables need to know of the kind of treatment: whether it has arms, or is a dose."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from deconfound.analysis import Analysis, Table
from deconfound.findings import Finding
from deconfound.fit import ByRow
from deconfound.inference.effects import Means
from deconfound.study.rows import Rows
from deconfound.study.study import Outline

if TYPE_CHECKING:
    from deconfound.diagnostics.measures import Sums


class Exposure(ABC):
    kind: ClassVar[str]  # as `treatment_type` has it
    loss: ClassVar[str]  # by which the treatment is learned, in words
    imbalance: ClassVar[str]  # its measure, for the head of a column
    largest_imbalance: ClassVar[str]  # the code of that finding

    def __init__(self, outline: Outline) -> None:
        self.outline = outline

    @abstractmethod
    def arm_numbers(self, t: np.ndarray) -> np.ndarray:
        """By which rows are counted. All doses count as one arm."""

    @abstractmethod
    def strata(self, t: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """By which rows are described: each one's number, and the names."""

    def order(self, strata: int) -> list[int]:
        """In which so many strata are shown."""
        return list(range(strata))

    @abstractmethod
    def crude(self, rows: Rows) -> Means:
        """The comparison with no adjustment."""

    @abstractmethod
    def regression(self, analysis: Analysis, x: np.ndarray, rows: Rows) -> Table:
        """The comparison by an ordinary regression on the columns of `x`, laid out as `Means.measures` is."""

    @abstractmethod
    def riesz_mean_square(self, analysis: Analysis, rows: Rows, predictions: np.ndarray) -> float:
        """That of the estimate's weights, up to a factor, if some rows had these predictions of their treatment."""

    # Balance

    @abstractmethod
    def balance_weights(self, by_row: ByRow, weight: np.ndarray) -> np.ndarray:
        """(row, 2): each row's part in its stratum's sums, before adjustment and after."""

    @abstractmethod
    def signs(self, stratum: np.ndarray, arm: int) -> np.ndarray:
        """With which those parts enter a contrast's imbalance."""

    @abstractmethod
    def imbalances(self, sums: "Sums", variances: np.ndarray, share: np.ndarray, arm: int) -> np.ndarray:
        """(2, measure), before and after, from the strata's sums and variances. `share` marks the two-valued."""

    # Words

    @abstractmethod
    def imbalance_label(self) -> str:
        """For an axis."""

    @abstractmethod
    def imbalance_note(self) -> str:
        """For the foot of Table 1."""

    @abstractmethod
    def balance_checked(self, largest: float) -> Finding:
        """For the methods."""

    @abstractmethod
    def strata_heads(self, names: list[str]) -> tuple[str, list[str]]:
        """What Table 1 is by, and its heads for the strata of these names."""

    @abstractmethod
    def contrast_name(self, arm: int) -> str:
        """Empty if there is nothing to tell apart."""

    @abstractmethod
    def per_unit(self) -> str:
        """What follows "change in the outcome"."""
