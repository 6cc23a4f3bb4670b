"""Two arms that are compared by matching their rows."""

import numpy as np
import pandas as pd

from deconfound.analysis import Table
from deconfound.designs.arms.design import Arms
from deconfound.designs.matching import pairs
from deconfound.designs.matching.account import MatchedArmsAccount
from deconfound.designs.matching.sites import Pairing


class MatchedArms(Arms):
    account_type = MatchedArmsAccount
    questions = ("matches", "unmatched")

    def _matches(self) -> tuple[Pairing, np.ndarray]:
        by_row = self.analysis.by_row("The table of matches")
        return by_row.record, by_row.roster.labels()

    def matches(self) -> Table:
        matches, labels = self._matches()
        table = pairs.pairs(matches)
        return Table(table.assign(unit=labels[table["unit"]], match=labels[table["match"]]))

    def unmatched(self) -> Table:
        matches, labels = self._matches()
        return Table(pd.DataFrame({"unit": labels[pairs.unmatched(matches)]}))
