"""What is said of a study and shown of it: its words, its summary and its report."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from deconfound.analysis import Analysis, Table
from deconfound.findings import Finding, finding
from deconfound.report import flow, methods, parts, study
from deconfound.report.authors import FOR_EVERY_STUDY
from deconfound.report.blocks import Block, Part
from deconfound.report.names import form_of, quantity_of, time_unit_of, treatment_of
from deconfound.report.numbers import percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from deconfound.designs.base import Design

Drawing = Callable[..., "Figure"]  # of the analysis, and then of whatever `parts.picture` was given


class Account(ABC):
    """A design's `account_type`. It reads one analysis, and computes no estimate."""

    noun: ClassVar[str] = "row"  # what the census counts as analysed
    main_figure: str = "effects"  # what `plot()` draws by default

    def __init__(self, design: "Design") -> None:
        self.design = design
        self.analysis = design.analysis
        self.outline = design.outline
        self.spec = design.spec
        self.answer = design.answer

    def arguments(self) -> dict[str, Any]:
        """Those that repeat the analysis, other than the data and the method."""
        return {name: value for name, value in self.spec.arguments().items() if name != "estimand"}

    # The words

    def kind_of_study(self) -> str:
        """For the line under the report's title."""
        return "observational study"

    def cause(self) -> str:
        """The treatment, as titles name it."""
        return treatment_of(self.outline)

    @abstractmethod
    def population(self) -> str:
        """Whom the headline is about, as in "on average among the treated (ATT)"."""

    def effect_label(self) -> str:
        """The headline's measure with its unit, for an axis."""
        unit = ", percentage points" if form_of(self.analysis) else ""
        return f"Difference in {quantity_of(self.outline)}{unit}"

    def measure_format(self, measure: str) -> tuple[str, str, float]:
        """How Table 2 shows a measure: in which form of `figures_of`, with what unit, and times what factor."""
        if "ratio" in measure:
            return "ratio", "", 1
        if measure.endswith("risk"):
            return "points", ", %", 1
        if measure.endswith("risk difference") or ("slope" in measure and form_of(self.analysis)):
            return "points", ", percentage points", 1
        if "time" in measure and (unit := time_unit_of(self.outline)):
            return "", f", {unit}", 1
        return "", "", 1

    @abstractmethod
    def headline(self) -> list[str]:
        """A few sentences for each contrast. `report.headline.effect_sentence` gives the usual first one."""

    @abstractmethod
    def proviso(self) -> str:
        """The one assumption that a reader of the headline must know of."""

    def concerns(self) -> list[Table]:
        """The checks whose findings, where they are among the wording's `CONCERNS`, go on the report's first screen."""
        return []

    @abstractmethod
    def assumptions(self) -> list[str]: ...

    def who(self) -> list[str]:
        """Sentences on who was analysed."""
        return [*study.rows_analysed(self.analysis), *study.sampling(self.analysis)]

    @abstractmethod
    def aim(self, outcomes: str) -> str:
        """The methods' first sentences: what was estimated, for the `outcomes` in words, and under what assumption."""

    def sample(self, analyses: list[Analysis]) -> str:
        """The methods' sentences on who was analysed, for all the study's outcomes."""
        return methods.rows_analysed(analyses)

    def steps(self) -> list[Finding]:
        """The methods' second paragraph: how the estimate and its interval came about."""
        spec, steps = self.spec, list(self.answer.steps)
        if spec.weights:
            steps.append(finding("sampling_weights", name=spec.weights))
        if not self.analysis.has_interval:
            return steps
        if spec.cluster and self.analysis.census.clusters:
            steps.append(finding("clustered", names=spec.clusters))
        steps.append(finding("confidence", level=percent(spec.level)))
        if len(self.design.contrasts()) > 1:
            steps.append(finding("arms_jointly"))
        return steps

    def further_steps(self, shown: set[str]) -> list[Finding]:
        """The third: the checks, for a report that has the tables named in `shown`."""
        if "negative_controls" in shown:
            return [finding("controls_checked", names=list(self.spec.negative_controls))]
        return []

    def for_authors(self) -> list[str]:
        """What a paper must say that only its authors know."""
        return list(FOR_EVERY_STUDY)

    # The summary and the report

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        """What `print(result)` shows, by title."""
        several = len(self.design.contrasts()) > 1
        title = "Effects (the contrasts' intervals and p-values hold for all arms at once)" if several else "Effects"
        return {title: self.analysis.effects()}

    def details(self) -> dict[str, Any]:
        """What it adds to `to_dict()`. A data frame becomes a list of its lines."""
        return {}

    def flow(self, *, events: bool = True) -> pd.DataFrame:
        """`stage, detail, rows`, for the flow diagram. Stages after the rows analysed are boxed by their detail."""
        return flow.table(self.analysis, [])

    def figures(self) -> dict[str, Drawing]:
        """By the kind that `plot` takes."""
        from deconfound.report.figures import flow, forest

        return {"effects": forest.effects, "flow": flow.flow_diagram, "subgroups": forest.subgroups}

    def main_picture(self) -> Block:
        """The figure on the report's first screen."""
        return parts.forest(self.analysis)

    def sections(self) -> dict[str, list[Part]]:
        """The report's parts by section. The methods go before the "Appendix"."""
        return {
            "Who was analysed": [parts.flow],
            "Results": [parts.subgroups],
            "Checks": [parts.negative_controls],
            "Appendix": [parts.estimates],
        }
