"""What a result says of single rows, of how the effect varies, and of what to do."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from deconfound.decisions import rows
from deconfound.errors import DeconfoundError
from deconfound.report.wording import with_verdict
from deconfound.result.base import Base
from deconfound.result.policy import Policy, ids_of
from deconfound.study.spec import as_names


class Decisions(Base):
    def individual_effects(self, data: Any = None) -> pd.DataFrame:
        """The average effect among rows like each one: the conditional average treatment effect (CATE).

        Args:
            data: A path or a table of new rows, which need the covariates only. By default, the study's own rows.

        Returns:
            `estimate, std_error, ci_low, ci_high, supported` for each row (with several arms, `estimate_<arm>` and so
            on), after the `id` column if there is one. The interval is for that average, and not for the row's own
            effect; matching and the published recipe have none. The numbers are NaN for a row that was excluded,
            unmatched or had no outcome. `supported` is false there, for a row with no peers in some arm, and for a new
            row with a level that training never saw or a value far out of its range.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
            >>> result.individual_effects(data[:3]).columns.tolist()
            ['estimate', 'std_error', 'ci_low', 'ci_high', 'supported']
        """
        analysis = self._analysis
        analysis.design.require("individual_effects")
        if data is None:
            roster = analysis.by_row(rows.QUESTION).roster
            columns, ids, index = rows.row_effects(analysis), roster.ids, roster.index
        else:
            analysis.predictor()  # which refuses before the table is read
            new = self._new_rows(data)
            columns, ids, index = rows.row_effects(analysis, new), ids_of(new, analysis.outline), new.source.index
        name = "id" if analysis.outline.spec.id in columns else analysis.outline.spec.id
        return pd.DataFrame(columns if ids is None else {name: ids} | columns, index=index)

    def effect_by(self, column: str, at: Any = None) -> pd.DataFrame:
        """The average effect as a smooth function of one covariate, or at each of its levels.

        Args:
            column: A covariate's name. Text and vectors enter by their first principal component.
            at: Values at which to read it. By default, 101 across the bulk of the data, or every level.

        Returns:
            The column's values, then `estimate, std_error, ci_low, ci_high, band_low, band_high, slope, supported`,
            and with several arms `contrast`. The band holds over all of it at once.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
            >>> result.effect_by("x1", at=[-1, 0, 1])["x1"].tolist()
            [-1.0, 0.0, 1.0]
        """
        from deconfound.decisions import modifiers

        self._analysis.design.require("effect_by")
        if not isinstance(column, str):
            raise DeconfoundError("effect_by() takes the name of one column. For several, see best_linear().")
        if at is None:
            return with_verdict(modifiers.ask(self._analysis, modifiers.effect_by, column))
        if not (points := list(at) if isinstance(at, Iterable) and not isinstance(at, str) else [at]):
            raise DeconfoundError("`at` has no values.")
        if self._analysis.source is None:
            raise DeconfoundError("`at` needs the data, which a saved result does not hold. Estimate again.")
        return with_verdict(self._analysis.answered(lambda each: modifiers.effect_at(each, column, points)))

    def best_linear(self, columns: str | Iterable[str]) -> pd.DataFrame:
        """The best linear summary of how the effect varies with some covariates.

        Args:
            columns: Names or patterns. A number gets a slope, and a category a term for each level but its commonest.

        Returns:
            `term, estimate, std_error, ci_low, ci_high, p_value`, and with several arms `contrast`. The intercept comes
            first: the effect where every other term is 0.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
            >>> result.best_linear(["x1", "x2"])["term"].tolist()
            ['intercept', 'x1', 'x2']
        """
        from deconfound.decisions import modifiers

        self._analysis.design.require("best_linear")
        return with_verdict(modifiers.ask(self._analysis, modifiers.best_linear, *as_names(columns)))

    def policy(
        self,
        prefer: str,
        cost: float | str | Mapping[Any, float | str] = 0,
        budget: float | None = None,
        share: float | None = None,
        depth: int | None = None,
        using: str | Iterable[str] | None = None,
    ) -> Policy:
        """Whom to give which arm, for the best mean outcome net of costs.

        Args:
            prefer: Whether a "higher" or a "lower" outcome is better.
            cost: Of treating a row, in the outcome's units: a number, a column, or a mapping from each arm to one.
            budget: The most that may be spent, as a mean cost per row.
            share: The largest part of the rows that may be treated.
            depth: 1, 2 or 3, for a tree that a person can read. By default, each row goes by its estimated effect.
            using: Names or patterns of the only covariates that the rule may go by. A tree may also go by a column of
                costs.

        Returns:
            A `Policy`.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
            >>> result.policy("higher", cost=1, depth=2).value["contrast"][0]
            'policy vs treating no one'
        """
        from deconfound.decisions.learning import learn_policy

        analysis, names = self._analysis, None if using is None else as_names(using)
        analysis.design.require("policy")
        plan = learn_policy(analysis, prefer, cost=cost, budget=budget, share=share, depth=depth, using=names)
        terms = plan.terms
        key = ": ".join(map(str, (prefer, terms.costs, terms.budget, terms.share, depth, names)))
        analysis.tables[f"policy: {key}"] = plan.value
        analysis.tables[f"gain_curve: {key}"] = plan.gain_curve
        return Policy(plan, analysis.n_jobs, analysis.source.path if analysis.source else None)

    def shift(self, add: float | None = None, multiply: float | None = None) -> pd.DataFrame:
        """The change in the mean outcome if every row's dose moved from what it was.

        Args:
            add: An amount to add to each dose.
            multiply: A factor for each dose, which is applied first.

        Returns:
            A table laid out as `effects` is. `attrs["beyond"]` is the share of rows that would get a dose beyond those
            seen in their peers.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.colangelo_lee(500, 4).data
            >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
            >>> result.shift(add=0.1)["contrast"][0]
            'difference: t + 0.1 vs as observed'
        """
        if add is None and multiply is None:
            raise DeconfoundError("Say how the doses move: shift(add=1) or shift(multiply=1.05).")
        return with_verdict(self._analysis.ask("shift", 0 if add is None else add, 1 if multiply is None else multiply))

    def contrast(self, a: Any, b: Any) -> pd.DataFrame:
        """The mean outcome if everyone had the arm or the dose `a`, against that if everyone had `b`.

        Args:
            a: An arm or a dose.
            b: The one to compare it with.

        Returns:
            A table laid out as `effects` is. Its intervals are for this comparison alone.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.colangelo_lee(500, 4).data
            >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
            >>> result.contrast(1, 0)["contrast"][0]
            'difference: 1 vs 0'
        """
        return with_verdict(self._analysis.ask("contrast", a, b))
