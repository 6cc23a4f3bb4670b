"""From the rows read to the rows analysed."""

import pandas as pd

from deconfound.analysis import Analysis
from deconfound.diagnostics.comparison import tally
from deconfound.report.names import arm_of

READ, EXCLUDED, ANALYSED = "Rows read", "Excluded", "Rows analysed"
LOST, OBSERVED, UNUSED, USED = "Outcome missing", "With an outcome", "Not matched", "Matched"
ENDINGS = {
    "events": "Events",
    "competing": "Competing events",
    "censored": "Censored",
    "completed": "Event-free at the end",
}


def flow(analysis: Analysis, events: bool = True) -> pd.DataFrame:
    """`stage, detail, rows`. The detail is a reason for exclusion, or an arm."""
    outline, census, counts = analysis.outline, analysis.census, tally(analysis).frame
    lines = [(READ, "", census.read), *((EXCLUDED, reason, count) for reason, count in outline.exclusions.items())]
    lines.append((ANALYSED, "", census.analysed))
    lost, unused = counts["rows"] - counts["observed"], counts["observed"] - counts["used"]
    followed = analysis.answer.follow_up
    for k, arm in enumerate(outline.treatment.order or [0]):
        name = arm_of(outline, arm) if outline.treatment.levels else ""
        lines += [("Arm", name, counts["rows"][arm])] * bool(name)
        lines += [(LOST, name, lost[arm]), (OBSERVED, name, counts["observed"][arm])] * bool(lost.any())
        lines += [(UNUSED, name, unused[arm]), (USED, name, counts["used"][arm])] * bool(unused.any())
        if events and followed is None and "events" in counts:
            lines.append((ENDINGS["events"], name, counts["events"][arm]))
        if followed is not None:
            lines += [(stage, name, followed[each][k]) for each, stage in ENDINGS.items() if followed[each].any()]
    return pd.DataFrame(lines, columns=["stage", "detail", "rows"])
