"""Tables that carry their own conclusion."""

import pandas as pd


def with_verdict(table: pd.DataFrame, verdict: str) -> pd.DataFrame:
    table.attrs["verdict"] = verdict
    return table
