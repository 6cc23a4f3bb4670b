"""A rule for whom to treat, with what it is worth."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from deconfound import files
from deconfound.analysis import Table
from deconfound.decisions.plan import Plan
from deconfound.errors import DeconfoundError
from deconfound.io.names import Names, plain
from deconfound.report.wording import log, sentence, with_verdict
from deconfound.result.base import aligned
from deconfound.storage.file import to_bytes
from deconfound.study import roles
from deconfound.study.new_rows import NewRows, new_rows
from deconfound.study.study import Outline

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def ids_of(new: NewRows, outline: Outline) -> np.ndarray | None:
    """The new rows' ids, if the study had such a column and they have it too."""
    name, source = outline.spec.id, new.source
    if name is None or not new.matrix.shape[0] or plain(name) not in map(plain, source.columns):
        return None
    return roles.read_ids(source.column(Names(source.columns).find(name, "id")))


@dataclass(frozen=True, repr=False, eq=False)
class Policy:
    """A rule that gives each row an arm. `Result.policy` and `load` make one.

    Examples:
        >>> import deconfound as dc
        >>> data = dc.datasets.binary(500, 4).data
        >>> policy = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"])).policy("higher", share=0.25)
        >>> float(policy.assign(data).mean())
        0.25
    """

    _plan: Plan
    _n_jobs: int | None = None
    _input: Path | None = None

    @property
    def value(self) -> pd.DataFrame:
        """The mean outcome under the policy, net of its costs, less that under each alternative; and then its own.

        Laid out as `effects` is, and estimated on rows that did not shape the rule. `attrs["verdict"]` says whether
        targeting is shown to help.
        """
        return with_verdict(Table(self._plan.value.frame, self._plan.value.findings[:1]))

    @property
    def rules(self) -> str:
        """The rule in words, and whether targeting is shown to help."""
        verdict, *rules = self._plan.value.findings
        return "\n".join(map(sentence, [*rules, verdict]))

    def assign(self, data: Any, exact: bool = False) -> pd.Series:
        """Apply the rule.

        Args:
            data: A path or a table with the covariates that the rule needs, and any column of costs.
            exact: Whether to fill the share or the budget within these rows, the most promising first. By default each
                row is judged alone, so rows keep to a limit only as far as they resemble the study's.

        Returns:
            Each row's treatment value, as the study's data spell it.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> policy = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"])).policy("higher", cost=100)
            >>> policy.assign(data[:3]).tolist() == [0, 0, 0]
            True
        """
        return self._assignments(data, exact=exact).iloc[:, -1]

    def evaluate(self, assignments: Any) -> pd.DataFrame:
        """What a rule of your own is worth on the study's rows, at this policy's costs.

        Args:
            assignments: One treatment value, or one for each input row. A Series is aligned by its index. They must
                follow from what was known before treatment, by a rule that these rows' outcomes did not shape.

        Returns:
            A table like `value`, which also sets the rule against the policy.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> policy = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"])).policy("higher")
            >>> policy.evaluate(data["x1"] > 0)["contrast"][0]
            'rule vs treating no one'
        """
        plan, trial = self._plan, self._plan.trial
        if trial is None:
            raise DeconfoundError(
                "evaluate() needs values row by row, which a policy holds after save(path, rows=True)."
            )
        included = trial.roster.included
        values = np.atleast_1d(np.asarray(aligned(assignments, trial.roster.index, len(included)), object)).ravel()
        if len(values) not in (1, len(included)):
            raise DeconfoundError(f"Give one treatment value, or one for each of the {len(included):,} input rows.")
        codes, names = pd.factorize(np.broadcast_to(values, len(included))[included], use_na_sentinel=False)
        arms = np.array([plan.outline.treatment.number_of(name) for name in names])[codes]
        return with_verdict(plan.evaluate(trial, arms))

    def gain_curve(self) -> pd.DataFrame:
        """The Qini curve: what treating each share of the rows would gain, the most promising first.

        Returns:
            `share, estimate, std_error, ci_low, ci_high, band_low, band_high, slope, supported`. The gain is per row of
            the whole population, over treating no one, net of costs and on held-out rows. More is better.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> policy = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"])).policy("higher")
            >>> policy.gain_curve()["share"].tolist()[-1]
            1.0
        """
        return self._plan.gain_curve.frame.copy()

    def plot(self, kind: str = "gain_curve") -> "Figure":
        """Draw the gain curve or the value.

        Args:
            kind: "gain_curve" or "value".

        Returns:
            A matplotlib figure.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> figure = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"])).policy("higher").plot()
        """
        from deconfound.report.decisions import policy_plot

        return policy_plot(self._plan, kind)

    def save(self, path: str | os.PathLike[str], rows: bool = False, groups: bool = False) -> None:
        """Write a file that `load` and `deconfound predict` open.

        Args:
            path: The file to write or replace.
            rows: Whether to keep values row by row, for `evaluate`. By default the file holds no one's data.
            groups: Whether to keep the names and effects of the levels of groupings and clusters, which `rows` also
                does. A group may be a person, so by default they are left out, and every new row is scored as being in
                a new group.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(500, 4).data
            >>> policy = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"])).policy("higher", depth=1)
            >>> policy.save("policy.deconfound")
            >>> dc.load("policy.deconfound").rules == policy.rules
            True
        """
        files.write(Path(path).expanduser(), self._to_bytes(rows=rows, groups=groups), inputs=[self._input])

    def __repr__(self) -> str:
        from deconfound.report.numbers import shown

        return f"{self.rules}\n\n{shown(self.value).to_string(index=False)}"

    def _to_bytes(self, *, rows: bool, groups: bool = False) -> bytes:
        if rows and self._plan.trial is None:
            raise DeconfoundError("This policy was saved without its rows, so it has none to save.")
        return to_bytes(self._plan, rows=rows, groups=groups)

    def _assignments(self, data: Any, *, exact: bool = False) -> pd.DataFrame:
        new = new_rows(data, self._plan.outline)
        ids = ids_of(new, self._plan.outline)
        arms, findings = self._plan.assign(new, ids, self._n_jobs, exact=exact)
        log(new.findings + findings)
        return self._table(arms, {} if ids is None else {str(self._plan.outline.spec.id): ids}, new.source.index)

    def _own_assignments(self) -> pd.DataFrame:
        """Of the analysed rows, by id or by position from 0."""
        trial = self._plan.trial
        assert trial
        return self._table(trial.final, {self._plan.outline.spec.id or "row": trial.roster.labels()}, None)

    def _table(self, arms: np.ndarray, names: dict[str, np.ndarray], index: pd.Index | None) -> pd.DataFrame:
        values = pd.Series(self._plan.spellings).to_numpy()[arms]
        return pd.DataFrame(names | {self._plan.outline.treatment.name: values}, index=index)
