"""Keep Python's collector of cycles out of the way."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

THRESHOLD = 50_000  # new objects between collections, in place of some hundreds


@contextmanager
def seldom_collected() -> Iterator[None]:
    """Importing JAX and SciPy makes a great many objects and no garbage. Scanning them takes a tenth of a small run.

    Of uses that overlap, only the first sets and restores the threshold.
    """
    before = gc.get_threshold()
    if not 0 < before[0] < THRESHOLD:
        yield
        return
    gc.set_threshold(THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*before)
