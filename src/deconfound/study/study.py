"""A validated study: who is analysed, with what treatment, outcome and covariates."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from deconfound.findings import Finding
from deconfound.io.names import plain
from deconfound.io.recoding import Recode
from deconfound.io.source import Source
from deconfound.records import saved_as
from deconfound.study.encoding import RARE, Encoding
from deconfound.study.matrix import Matrix
from deconfound.study.roles import Variable
from deconfound.study.rows import Rows
from deconfound.study.spec import Spec


@saved_as("outline")
@dataclass(frozen=True)
class Outline:
    """What there is to say about the table as a whole."""

    spec: Spec
    treatment: Variable
    outcome: Variable
    encoding: Encoding
    exclusions: dict[str, int]  # rows, by the reason for leaving them out
    digest: str
    findings: list[Finding]
    recodes: dict[str, Recode] = field(default_factory=dict)  # of the covariates, for new rows
    labels: dict[str, str] = field(default_factory=dict)  # names for display, by column
    order: list[str] = field(default_factory=list)  # the covariates as the user gave them; empty if unknown
    own: dict[str, Variable] = field(default_factory=dict)  # a design's roles that hold arms or an assignment

    def shareable(self, _: Encoding) -> Self:
        """Without the value labels that name rare levels, or levels that no row had."""
        named = {c.name: set(map(plain, c.levels[: c.common])) for c in self.encoding.covariates}
        recodes = {
            name: replace(each, labels={k: v if plain(v) in named[name] else RARE for k, v in each.labels.items()})
            for name, each in self.recodes.items()
        }
        return replace(self, recodes=recodes)


@saved_as("roster")
@dataclass(frozen=True)
class Roster:
    """Each input row: whether it is analysed, and what it is called."""

    included: np.ndarray
    ids: np.ndarray | None
    index: pd.Index | None

    def labels(self) -> np.ndarray:
        """Each analysed row's id, or else its position in the input, from 0."""
        return np.flatnonzero(self.included) if self.ids is None else self.ids[self.included]


@dataclass(frozen=True)
class Study:
    outline: Outline
    roster: Roster
    rows: Rows
    matrix: Matrix
    source: Source
    shared_propensity: Any = None  # another outcome's nuisance models on these rows, whose treatment model serves again
    inflation: float = 1.0  # the factor on the residual variance, for cells that were imputed
    headline_only: bool = False  # for a check that refits, and so needs no effects of rows and no risk curves

    def only(self, wanted: np.ndarray) -> "Study":
        """Some of the analysed rows, in memory."""
        included = self.roster.included.copy()
        included[self.roster.included] = wanted
        matrix = Matrix.of_matrix(self.matrix.take(np.flatnonzero(wanted)), self.outline.encoding)
        roster = replace(self.roster, included=included)
        return Study(self.outline, roster, self.rows.only(wanted), matrix, self.source, inflation=self.inflation)
