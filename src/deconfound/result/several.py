"""The results of several outcomes."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from deconfound import files
from deconfound.diagnostics.summaries import answer_ahead
from deconfound.family import Family
from deconfound.result import Result
from deconfound.storage.file import to_bytes


class Results(Mapping[str, Result]):
    """A `Result` for each outcome, by its name. `estimate` returns one when `outcome` is a list.

    Example:
        >>> import deconfound as dc
        >>> data = dc.datasets.binary(500, 4).data.assign(high=lambda table: table["y"] > 1)
        >>> results = dc.estimate(data, "t", ["y", "high"], "x*", method=dc.Stack(["linear"]))
        >>> results["high"].effects["contrast"][0]
        'risk difference: 1 vs 0'
    """

    def __init__(self, family: Family) -> None:
        self._family = family
        self._results = {name: Result(analysis) for name, analysis in family.analyses.items()}

    def __getitem__(self, outcome: str) -> Result:
        return self._results[outcome]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    @property
    def effects(self) -> pd.DataFrame:
        """Each outcome's `effects`, under an `outcome` column. `ci_low` and `ci_high` hold for one outcome;
        `band_low`, `band_high` and `p_adjusted` hold for all the headline contrasts at once."""
        return self._family.effects()

    def summary(self) -> str:
        return "\n\n".join(result.summary() for result in self.values())

    def save(self, path: str | os.PathLike[str], rows: bool = False) -> None:
        """Write one file that `load` opens. The arguments are those of `Result.save`."""
        analyses = self._family.analyses.values()
        for analysis in analyses:
            answer_ahead(analysis)
        inputs = [analysis.source.path for analysis in analyses if analysis.source]
        files.write(Path(path).expanduser(), to_bytes(self._family, rows=rows), inputs=inputs)

    def __repr__(self) -> str:
        return self.summary()
