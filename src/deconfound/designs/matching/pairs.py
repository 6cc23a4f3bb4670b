"""The matches row by row."""

import numpy as np
import pandas as pd

from deconfound.designs.matching.sites import Pairing, Sites
from deconfound.errors import DeconfoundError

MOST_PAIRS = 50_000_000  # lines of the table, which then takes 1.6 GB


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Each `arange(start, start + length)`, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)


def _turns(values: np.ndarray) -> np.ndarray:
    """How often each value has occurred before."""
    return pd.Series(values).groupby(values).cumcount().to_numpy()


def _team_starts(pairing: Pairing) -> np.ndarray:
    return pairing.sites.starts[pairing.site] + _turns(pairing.site)


def unmatched(pairing: Pairing) -> np.ndarray:
    lost = pairing.found == 0
    return np.sort(pairing.sites.listed[_ranges(_team_starts(pairing)[lost], pairing.size[lost])])


def pairs(pairing: Pairing) -> pd.DataFrame:
    """One line for each row and each of its matches."""
    sites = pairing.sites
    lines = pairing.size[pairing.unit] * pairing.count
    if lines.sum() > MOST_PAIRS:
        raise DeconfoundError(
            f"So many rows tie that the table of matches would have {lines.sum():,} lines; the limit is "
            f"{MOST_PAIRS:,}. The estimate is unaffected. scores() gives each row's weight."
        )
    first_match = sites.starts[pairing.match]
    if pairing.splits:
        first_match += _turns(pairing.match)
    link = np.repeat(np.arange(len(lines)), lines)
    unit, match = np.divmod(_ranges(np.zeros_like(lines), lines), pairing.count[link])
    table = pd.DataFrame(
        {
            "unit": sites.listed[_team_starts(pairing)[pairing.unit][link] + unit],
            "match": sites.listed[first_match[link] + match],
            "distance": pairing.distance[link],
            "weight": 1 / pairing.found[pairing.unit][link],
        }
    )
    return table.sort_values(["unit", "distance", "match"], ignore_index=True)


def untied(pairing: Pairing) -> Pairing:
    """Without replacement: the very rows that `pairs` lists, each as a site of its own."""
    table = pairs(pairing)
    tied = pairing.sites
    of_row = tied.of_row
    units = np.union1d(table["unit"], unmatched(pairing)).astype(int)
    ones = np.ones(len(of_row), int)
    return Pairing(
        unit=units.searchsorted(table["unit"].to_numpy()),
        match=table["match"].to_numpy(),
        distance=table["distance"].to_numpy(),
        count=ones[: len(table)],
        sites=Sites(tied.arm[of_row], tied.stratum[of_row], tied.code[of_row], ones, np.arange(len(ones))),
        site=units,
        size=ones[: len(units)],
    )
