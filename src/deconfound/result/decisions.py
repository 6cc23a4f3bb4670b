"""What a result says of single rows."""

from typing import Any

import numpy as np
import pandas as pd

from deconfound.result.base import Base
from deconfound.table import roles
from deconfound.table.mapping import for_all_rows
from deconfound.table.spec import Names, plain


class Decisions(Base):
    def individual_effects(self, data: Any = None) -> pd.DataFrame:
        """The average effect among rows like each one: the conditional average treatment effect (CATE).

        Args:
            data: A path or a table of new rows, which need the covariates only. By default, the study's own rows.

        Returns:
            `estimate` for each row (with several arms, `estimate_<arm>`), after the `id` column if there is one. It is
            NaN for a row that was excluded, unmatched or had no outcome. `supported` is false there, and for a new row
            with a level that training never saw, or a value far out of its range.

        Example:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
            >>> len(result.individual_effects(data[:3]))
            3
        """
        analysis = self._analysis
        if data is None:
            by_row = analysis.by_row("individual_effects() of the study's own rows")
            roster = by_row.roster
            effects = np.full((len(roster.included), len(analysis.contrasts)), np.nan)
            effects[roster.included] = np.where(by_row.scores.rows.observed[:, None], by_row.effects, np.nan)
            return self._effects_table(effects, ~np.isnan(effects).any(1), roster.ids, roster.index)
        predictor, new, name = analysis.predictor(), self._new_rows(data), analysis.outline.spec.id
        effects = for_all_rows("Predicting", new.design, predictor.effects, len(analysis.contrasts), analysis.n_jobs)
        source, ids = new.source, None
        if name is not None and len(effects) and plain(name) in map(plain, source.columns):
            ids = roles.read_ids(source.column(Names(source.columns).find(name, "id")))
        return self._effects_table(effects, new.familiar, ids, source.index)

    def _effects_table(
        self, effects: np.ndarray, supported: np.ndarray, ids: np.ndarray | None, index: pd.Index | None
    ) -> pd.DataFrame:
        contrasts, outline = self._analysis.contrasts, self._analysis.outline
        arms, levels, name = sorted(contrasts), outline.treatment.levels, str(outline.spec.id)
        columns = {
            "estimate" if len(arms) == 1 else f"estimate_{levels[arm]}": effects[:, arms.index(arm)]
            for arm in contrasts
        } | {"supported": supported}
        return pd.DataFrame(({} if ids is None else {"id" if name in columns else name: ids}) | columns, index=index)
