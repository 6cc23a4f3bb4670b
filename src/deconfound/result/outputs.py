"""A result as text, figures and files."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from deconfound import files
from deconfound.diagnostics.summaries import answer_ahead
from deconfound.errors import DeconfoundError
from deconfound.report import tables, text
from deconfound.result.checks import Checks
from deconfound.storage.file import to_bytes

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Outputs(Checks):
    def summary(self) -> str:
        """The answer in words, with its tables and warnings.

        Returns:
            The text that `print(result)` shows.

        Example:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
            >>> result.summary()[:26]
            'Having t = 1 rather than 0'
        """
        return text.summary(self._analysis)

    def to_dict(self) -> dict[str, Any]:
        """The answer as plain values.

        Returns:
            A dictionary that is ready for JSON, with None for any number that does not exist.

        Example:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
            >>> result.to_dict()["n_used"]
            500
        """
        return tables.as_dict(self._analysis)

    def plot(self, kind: str | None = None, by: str | ArrayLike | None = None) -> "Figure":
        """Draw the answer or a diagnostic.

        Args:
            kind: "effects", "curve", "losses", or a diagnostic's name. By default, the effects or the curve.
            by: For "subgroups", what to group by.

        Returns:
            A matplotlib figure.

        Example:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
            >>> figure = result.plot("balance")
        """
        from deconfound.report.plots import plot

        table = self.refute() if kind == "refute" else None
        if kind == "subgroups":
            if by is None:
                raise DeconfoundError("Say what to group by: plot('subgroups', by='sex').")
            table = self.subgroups(by)
        return plot(self._analysis, kind, table)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML file, which holds no row's data.

        Args:
            path: The file to write or replace.

        Example:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
            >>> result.report("report.html")
        """
        from deconfound.report.page import Page

        self._write(path, Page(self._analysis).html().encode())

    def save(self, path: str | os.PathLike[str], rows: bool = False) -> None:
        """Write a file that `load` opens.

        Args:
            path: The file to write or replace.
            rows: Whether to keep values row by row, for `scores()`, `matches`, new subgroups and the like. By default
                the file holds the estimates, the summary tables and the models, and no one's data.

        Example:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
            >>> result.save("model.deconfound")
            >>> dc.load("model.deconfound").estimate == result.estimate
            True
        """
        self._write(path, self._to_bytes(rows=rows))

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return tables.notebook_html(self._analysis)

    def _to_bytes(self, *, rows: bool) -> bytes:
        if rows:
            self._analysis.by_row("Saving rows")
        answer_ahead(self._analysis)
        return to_bytes(self._analysis, rows=rows)

    def _write(self, path: str | os.PathLike[str], content: bytes) -> None:
        source = self._analysis.source
        files.write(Path(path).expanduser(), content, inputs=[source.path] if source else [])
