"""Between objects and the manifest's plain values, by the schema."""

from collections.abc import Callable
from inspect import ismethod
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis
from deconfound.decisions.plan import Plan
from deconfound.errors import DeconfoundError
from deconfound.formulas import Earlier, Formula
from deconfound.records import FORMULAS, KINDS
from deconfound.storage.schema import kinds
from deconfound.storage.sharing import shared
from deconfound.study.encoding import Encoding


class _HoldsRows(DeconfoundError):
    pass


def _as_record(value: Any) -> Any:
    if ismethod(value):
        return Formula.of(__call__=value)
    if type(value) in FORMULAS:
        return Formula.of(**{name: getattr(value, name) for name in FORMULAS[type(value)]})
    return value


class Packer:
    def __init__(self, *, rows: bool, groups: bool) -> None:
        self._rows = rows
        self._groups = groups
        self._kinds = {each: kind for kind, each in KINDS.items()}
        # What has been packed, in order, by identity. Each is held, so that nothing else can take its id.
        self._arrays: dict[int, tuple[int, np.ndarray]] = {}
        self._records: dict[Any, tuple[int, Any]] = {}
        self._encoding = Encoding([])  # of the analysis that is being packed

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {str(number): np.asarray(array, order="C") for number, array in self._arrays.values()}

    def pack(self, value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, list):
            return [self.pack(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self.pack(list(value))}
        if isinstance(value, dict):
            return {"dict": [[self.pack(key), self.pack(item)] for key, item in value.items()]}
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, pd.RangeIndex):
            return {"range": [value.start, value.stop, value.step]}
        if isinstance(value, pd.Index):
            levels = [value.get_level_values(k).to_numpy() for k in range(value.nlevels)]
            return {"index": self.pack([levels, list(value.names)])}
        if isinstance(value, pd.DataFrame):
            return {
                "table": self.pack([{name: column.to_numpy() for name, column in value.items()}, dict(value.attrs)])
            }
        if isinstance(value, Earlier):
            return {"step": value.step}
        if isinstance(value, slice):
            return {"slice": self.pack([value.start, value.stop, value.step])}
        if value is Ellipsis:
            return {"ellipsis": None}
        if type(value) in self._kinds or type(value) in FORMULAS or ismethod(value):
            return self._once(value)
        raise DeconfoundError(
            f"This result holds your own {type(getattr(value, 'estimator', value)).__name__}, which cannot be saved "
            "without pickle, and a pickle can run code when opened. Keep its tables and report, or use the built-in "
            "learners."
        )

    def _once(self, value: Any) -> dict[str, Any]:
        """A record that occurs again is referred to by its number. What may be shared of it depends on the encoding."""
        encoding = self._encoding
        key = value if ismethod(value) else id(value), id(encoding)
        if key in self._records:
            return {"same": self._records[key][0]}
        packed = self._record(_as_record(value))
        self._records[key] = len(self._records), (value, encoding)
        return packed

    def _record(self, value: Any) -> dict[str, Any]:
        kind = self._kinds[type(value)]
        if not self._rows and isinstance(value, Analysis | Plan):
            value = shared(value, groups=self._groups)
            self._encoding = value.outline.encoding
        if not self._rows and self._by_row(value):
            raise _HoldsRows("This model is made of rows, so it can be saved only with them.")
        if not self._rows and hasattr(value, "shareable"):
            value = value.shareable(self._encoding)
        return {"kind": kind, "fields": {name: self._field(kind, name, value) for name in kinds()[kind]["fields"]}}

    def _by_row(self, value: Any) -> bool:
        if isinstance(value, Formula):  # known at once, since its other parts might not even be fit to save
            return any(map(self._by_row, value.parts()))
        return type(value) in self._kinds and kinds()[self._kinds[type(value)]].get("by_row", False)

    def _field(self, kind: str, name: str, record: Any) -> Any:
        """Null, where the schema allows it, if any part of it holds rows that are not to be saved."""
        if not self._rows and name in kinds()[kind].get("rows_only", ()):
            return None
        arrays = len(self._arrays)
        records = len(self._records)
        try:
            return self.pack(getattr(record, name))
        except _HoldsRows:
            if name not in kinds()[kind].get("null_without_rows", ()):
                raise
        self._arrays = dict(islice(self._arrays.items(), arrays))
        self._records = dict(islice(self._records.items(), records))
        return None

    def _array(self, value: np.ndarray) -> dict[str, Any]:
        if value.dtype.kind in "Mm":
            return {"times": [self.pack(value.view(np.int64)), value.dtype.str]}
        if value.dtype.kind not in "biuf":
            items = value.tolist()
            return {"objects": [item if item is None or isinstance(item, int | float) else str(item) for item in items]}
        number, _ = self._arrays.setdefault(id(value), (len(self._arrays), value))
        return {"array": str(number)}


def _table(content: list[Any]) -> pd.DataFrame:
    table = pd.DataFrame(content[0])
    table.attrs = content[1]
    return table


def _index(content: list[Any]) -> pd.Index:
    index = pd.MultiIndex.from_arrays(content[0], names=content[1])
    return index if index.nlevels > 1 else index.get_level_values(0)


def unpack(manifest: Any, arrays: dict[str, np.ndarray], build: Callable[..., Any]) -> Any:
    """`build` makes a record from its kind and its fields."""
    records: list[Any] = []
    builders: dict[str, Callable[[Any], Any]] = {
        "same": records.__getitem__,
        "array": arrays.__getitem__,
        "tuple": tuple,
        "dict": dict,
        "objects": lambda items: np.array(items, object),
        "times": lambda pair: pair[0].astype(np.dtype(pair[1])),
        "table": _table,
        "index": _index,
        "range": lambda ends: pd.RangeIndex(*ends),
        "step": Earlier,
        "slice": lambda ends: slice(*ends),
        "ellipsis": lambda _: ...,
    }

    def unpacked(value: Any) -> Any:
        if isinstance(value, list):
            return [unpacked(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "fields" in value:
            [kind] = (value[key] for key in value if key != "fields")
            records.append(build(kind, **{name: unpacked(item) for name, item in value["fields"].items()}))
            return records[-1]
        [(tag, content)] = value.items()
        return builders[tag](unpacked(content))

    return unpacked(manifest)
