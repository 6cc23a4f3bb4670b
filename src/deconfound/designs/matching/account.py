"""What is said and shown of matched arms."""

from typing import TYPE_CHECKING

import numpy as np

from deconfound.designs.arms.account import ArmsAccount
from deconfound.diagnostics.comparison import tally

if TYPE_CHECKING:
    from deconfound.designs.matching.design import MatchedArms


class MatchedArmsAccount(ArmsAccount):
    design: "MatchedArms"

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
