"""Two arms that are compared by matching their rows."""

import numpy as np
import pandas as pd

from deconfound.analysis import Table
from deconfound.designs.arms.design import Arms
from deconfound.designs.matching import pairs
from deconfound.designs.matching.sites import Pairing
from deconfound.diagnostics.comparison import tally


class MatchedArms(Arms):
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

    def population(self) -> str:
        if any(each.code == "unmatched" for each in self.answer.findings):
            return "on average among the rows that found a match"
        return super().population()

    def stages(self, *, events: bool) -> dict[str, np.ndarray]:
        counts = tally(self.analysis).frame
        stages = super().stages(events=False)
        if (unused := counts["observed"] - counts["used"]).any():
            stages |= {"Not matched": unused.to_numpy(), "Matched": counts["used"].to_numpy()}
        return stages | super().stages(events=events)

    def table2_notes(self) -> list[str]:
        notes = super().table2_notes()
        if (used := tally(self.analysis).frame["used"].sum()) < self.analysis.n_used:
            notes.append(f"The adjusted estimate uses the {used:,} matched rows, and the others use all.")
        return notes
