"""What a result keeps of a study of strategies, besides its estimates."""

from typing import TypedDict

import pandas as pd

LATER_ROWS = "they are their units' earlier and later rows"  # a study's rows are those at time zero


class Record(TypedDict):
    plans: dict[str, list[int | str]]  # by name, as a `Strategy` has them
    waiting: list[str]  # the strategies that leave a period as observed before one in which they set the treatment
    periods: int
    final: bool
    adherence: pd.DataFrame
    balance: pd.DataFrame
    natural_course: pd.DataFrame
