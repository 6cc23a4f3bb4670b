"""What one outcome's result and several outcomes' share: their text and their files."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from deconfound import files
from deconfound.analysis import Analysis
from deconfound.diagnostics.summaries import answer_ahead
from deconfound.family import Family
from deconfound.report.plain import as_dict
from deconfound.report.summary import analyses_of, notebook_html, summary
from deconfound.result.notebook import Report
from deconfound.storage.file import to_bytes


class Documents:
    @property
    def _study(self) -> Analysis | Family:
        raise NotImplementedError

    def summary(self) -> str:
        """The answer in words, with its tables and warnings.

        Returns:
            The text that `print(result)` shows.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
            >>> "Having t = 1 rather than 0 changes y by" in result.summary()
            True
        """
        return summary(self._study)

    def to_dict(self) -> dict[str, Any]:
        """The answer as plain values.

        Returns:
            A dictionary that is ready for JSON, with None for any number that does not exist.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
            >>> result.to_dict()["n_used"]
            500
        """
        return as_dict(self._study)

    def report(self, path: str | os.PathLike[str] | None = None) -> Report | None:
        """Write one self-contained HTML file, which holds no row's data; or show it in a notebook.

        Args:
            path: The file to write or replace.

        Returns:
            With no `path`, an object that a notebook shows in place, and whose `html` is the page.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
            >>> result.report("report.html")
        """
        from deconfound.report.contents import contents
        from deconfound.report.page import page

        content = page(contents(self._study))
        if path is None:
            return Report(content.decode())
        self._write({Path(path): content})
        return None

    def export(self, folder: str | os.PathLike[str], formats: str | Iterable[str] = ("csv", "svg")) -> list[Path]:
        """Write each of the report's tables and figures as a file of its own. None holds a row's data.

        Args:
            folder: Where to write. Files of the same names are replaced.
            formats: Any of "csv", "tex" and "docx" for the tables, and "svg", "pdf" and "png" for the figures.

        Returns:
            The files' paths.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
            >>> "table1.tex" in [path.name for path in result.export("paper", formats=["tex"])]
            True
        """
        from deconfound.report.contents import contents
        from deconfound.report.export import check_formats, exported

        formats = check_formats(formats)
        return self._write({Path(folder) / name: each for name, each in exported(contents(self._study), formats)})

    def save(self, path: str | os.PathLike[str], rows: bool = False, groups: bool = False) -> None:
        """Write a file that `load` opens.

        Args:
            path: The file to write or replace.
            rows: Whether to keep values row by row, for `scores()`, `matches`, new subgroups and the like. By default
                the file holds the estimates, the summary tables and the models, and no one's data.
            groups: Whether to keep the names and effects of groups and clusters, which `rows` also does. A group may be
                a person. Without them a model scores each row as if its group were new, and says so.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
            >>> result.save("model.deconfound")
            >>> dc.load("model.deconfound").estimate == result.estimate
            True
        """
        self._write({Path(path): self._to_bytes(rows=rows, groups=groups)})

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return notebook_html(self._study)

    def _to_bytes(self, *, rows: bool, groups: bool = False) -> bytes:
        for analysis in analyses_of(self._study):
            if rows and analysis.source is None and "predict" in analysis.design.questions:
                analysis.by_row("Saving rows")
            answer_ahead(analysis)
        return to_bytes(self._study, rows=rows, groups=groups)

    def _write(self, contents: dict[Path, bytes]) -> list[Path]:
        contents = {path.expanduser(): content for path, content in contents.items()}
        files.write_all(contents, inputs=[each.source.path for each in analyses_of(self._study) if each.source])
        return list(contents)
