"""From the rows read to the rows analysed."""

import pandas as pd

from deconfound.analysis import Analysis

READ = "Rows read"
EXCLUDED = "Excluded"
ANALYSED = "Rows analysed"
ARM = "Arm"


def table(analysis: Analysis, later: list[tuple[str, str, int]]) -> pd.DataFrame:
    """`stage, detail, rows`. The detail is a reason for exclusion; or in the `later` lines, the name of their box."""
    excluded = [(EXCLUDED, reason, count) for reason, count in analysis.outline.exclusions.items()]
    lines = [(READ, "", analysis.census.read), *excluded, (ANALYSED, "", analysis.census.analysed), *later]
    return pd.DataFrame(lines, columns=["stage", "detail", "rows"])
