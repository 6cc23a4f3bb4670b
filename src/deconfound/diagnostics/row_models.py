"""Models that say something more of each row: how sure its effect is, what corrects it, and where it has peers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from deconfound.analysis import Analysis, Table
from deconfound.records import saved_as


@saved_as("row model")
@dataclass(frozen=True)
class RowModel(Table):
    """A `Table` with no lines, so that it is remembered and saved as the answer to a question is."""

    model: Any = None  # None where there is nothing to say
    own: np.ndarray | None = None  # its answers for the analysed rows


def row_model(question: Callable[[Analysis], Table], analysis: Analysis) -> RowModel:
    """An empty one, if a saved result lacks it."""
    known = analysis.source is not None or question.__name__ in analysis.tables
    return cast(RowModel, question(analysis)) if known else RowModel()
