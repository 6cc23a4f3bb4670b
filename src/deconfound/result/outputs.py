"""A result's tables and figures for a paper."""

from typing import TYPE_CHECKING

import pandas as pd
from numpy.typing import ArrayLike

from deconfound.analysis import Analysis, NotApplicable
from deconfound.errors import DeconfoundError, require_choice
from deconfound.report import results
from deconfound.result.checks import Checks
from deconfound.result.documents import Documents

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Outputs(Documents, Checks):
    @property
    def _study(self) -> Analysis:
        return self._analysis

    def table1(self) -> pd.DataFrame:
        """The covariates by arm, or by quarter of the doses, in the order that they were given.

        Returns:
            `variable, level`, a column of text for each arm and for `All`, and `smd_before, smd_after`: standardised
            differences, or correlations with a dose. `attrs["rows"]` has the arms' sizes, and `attrs["note"]` the
            table's footnote.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
            >>> result.table1().columns.tolist()
            ['variable', 'level', '0', '1', 'All', 'smd_before', 'smd_after']
        """
        return self._analysis.table("table1").copy()

    def table2(self) -> pd.DataFrame:
        """The crude estimates, a plain regression's and the adjusted ones, on every scale that applies.

        Returns:
            `analysis` and the columns of `effects`, whose rows are joined by the number needed to treat, or by the
            ratio of means for an outcome that is never negative.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
            >>> result.table2()["analysis"].unique().tolist()
            ['crude', 'regression', 'adjusted']
        """
        return results.for_users(self._analysis.table("table2"))

    def plot(self, kind: str | None = None, by: str | ArrayLike | None = None) -> "Figure":
        """Draw the answer or a diagnostic.

        Args:
            kind: "effects", "curve", "survival", "event_study", "flow", "losses", "subgroup_ratios" or the name of a
                diagnostic or a decision, such as "balance" or "effect_by". By default, the report's first figure.
            by: For subgroups, what to group by; by default, the study's `subgroups`. For "effect_by" and "best_linear",
                the columns; by default, those last asked for.

        Returns:
            A matplotlib figure.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
            >>> figure = result.plot("balance")
        """
        from deconfound.report import decisions
        from deconfound.report.figures.canvas import drawn

        analysis = self._analysis
        figures = analysis.account.figures()
        kind = kind or analysis.account.main_figure
        if kind in decisions.KINDS:
            analysis.design.require(kind)
            return drawn(decisions.plot, analysis, kind, by)
        if kind not in figures and (reason := analysis.design.reason(kind)):
            raise NotApplicable(reason)
        require_choice("kind of plot", kind, [*figures, *decisions.KINDS])
        if not kind.startswith("subgroup"):
            return drawn(figures[kind], analysis)
        groupings = analysis.outline.spec.subgroups if by is None else [by]
        if not groupings:
            raise DeconfoundError("Say what to group by: plot('subgroups', by='sex').")
        return drawn(figures[kind], analysis, [self.subgroups(each) for each in groupings])
