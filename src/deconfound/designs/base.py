"""What a design is: all that differs between one kind of study and another.

A design has a folder in `designs/` and a line in `registry.py`. Nothing outside that folder asks which design made a
result: it asks `analysis.design`, `.exposure` or `.account`. The folder holds

    design.py     a subclass of `Design`, which imports its estimator only inside `fit`: a saved result loads no JAX
    account.py    a subclass of `Account`, which likewise imports its figures only when they are asked for
    wording.py    `WORDS` for its findings, and whatever else `report.wording` lists
    schema.toml   its saved records
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, Census, NotApplicable, Table
from deconfound.diagnostics.cautions import few_clusters
from deconfound.diagnostics.exposure import Exposure
from deconfound.diagnostics.subgroups import Within, projected
from deconfound.errors import DeconfoundError
from deconfound.family import Family
from deconfound.findings import Finding
from deconfound.fit import Estimator, Fit
from deconfound.inference.effects import effect_row
from deconfound.inference.estimates import Estimate, Estimates
from deconfound.registry import given
from deconfound.report.wording import gathered
from deconfound.study.spec import Role, Spec
from deconfound.study.study import Study

if TYPE_CHECKING:
    from deconfound.designs.account import Account
    from deconfound.nuisance.stack import Stack

# What is asked of a design that estimates an effect for each row. `decisions/` answers them, from its predictor.
OF_ROW_EFFECTS = ("predict", "individual_effects", "effect_by", "best_linear", "policy")


class Design:
    """The class methods take a study from its arguments to a `Fit`. An instance reads one finished analysis."""

    subject: ClassVar[str]  # for refusals, as in "does not apply to a panel"
    entry_point: ClassVar[str] = "estimate"  # the function and the command that run it
    roles: ClassVar[Mapping[str, str]] = {}  # its own arguments that name columns, and what each holds: see `Role`
    options: ClassVar[tuple[str, ...]] = ()  # its other own arguments
    needs_stack: ClassVar[bool] = True  # if so, matching and the published recipe are refused
    exposure_type: ClassVar[type[Exposure]]  # how the shared checks compare its rows
    account_type: ClassVar["type[Account]"]  # its words and its report
    # As a rule each question is a method that returns a `Table`. Both of these add to those of the base classes.
    questions: ClassVar[Collection[str]] = ("effects", "joint_effects")
    refusals: ClassVar[Mapping[str, str]] = {}  # by question, why it does not apply; which withdraws an inherited one

    def __init_subclass__(cls) -> None:
        bases = [vars(each) for each in reversed(cls.__mro__)]
        cls.refusals = {question: why for each in bases for question, why in each.get("refusals", {}).items()}
        cls.questions = {question for each in bases for question in each.get("questions", ())} - set(cls.refusals)

    # From the arguments to a fit

    @classmethod
    def spec_of(cls, arguments: dict[str, Any]) -> Spec:
        """From an entry point's arguments, for one outcome. Extend this to refuse what the design cannot take."""
        common = {each.name for each in fields(Spec)}
        if foreign := sorted(given(arguments) - common - {*cls.roles, *cls.options}):
            raise DeconfoundError(f"{foreign[0]}= cannot be combined with {cls.subject}.")
        own_roles = {name: Role.of(arguments.get(name), holds) for name, holds in cls.roles.items()}
        own_arguments = {name: arguments[name] for name in cls.options if name in arguments}
        shared = {name: value for name, value in arguments.items() if name in common}
        return Spec.of(shared | {"own_roles": own_roles, "own_arguments": own_arguments})

    @classmethod
    def for_negative_control(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """A negative control's arguments, which choose its design afresh."""
        return arguments | {"negative_controls": ()}

    @classmethod
    def load(cls, data: Any, specs: list[Spec], estimator: Estimator) -> list[Study]:
        """A study for each outcome, in order. A subclass of `Study` can carry whatever else `fit` needs."""
        from deconfound.study.loading import load_studies

        return load_studies(data, specs, estimator.fewest_in_arm, estimator.exact)

    @classmethod
    def prepare(cls, study: Study, estimator: Estimator, n_jobs: int | None) -> Study:
        """One outcome's study as it is to be fitted."""
        return study

    @classmethod
    def fit(cls, study: Study, stack: "Stack", n_jobs: int | None) -> Fit:
        raise NotImplementedError

    @classmethod
    def completed(cls, analysis: Analysis, analyse: Callable[[Study], Analysis]) -> Analysis:
        """With any further analysis that the first one shows to be needed."""
        return analysis

    @classmethod
    def census(cls, study: Study) -> Census:
        return Census.of(study.roster, study.rows, cls.exposure_type(study.outline).arm_numbers(study.rows.t))

    @classmethod
    def family(cls, analyses: dict[str, Analysis], whole: Study) -> Family:
        """Several outcomes, whose intervals are to hold together. Each fit's `headline` must have the same rows."""
        headlines = [each.origin("Joint intervals").fit.headline for each in analyses.values()]
        level = whole.outline.spec.level
        known = [each for each in headlines if each is not None]
        if len(known) == len(headlines) and len({len(each.influence) for each in known}) == 1:
            return Family(analyses, Estimates.stack(known).studentised().band_level(level))
        count = sum(len(each.contrasts) for each in analyses.values())
        return Family(analyses, level ** (1 / count))  # Šidák's, which holds under any correlation

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self.outline = analysis.outline
        self.spec = analysis.outline.spec
        self.answer = analysis.answer

    @property
    def weighted(self) -> bool:
        """Are the rows described under their weights? Those that only an estimator gave them do not count."""
        return self.spec.weights is not None

    # The numbers

    def contrasts(self) -> dict[int, str]:
        """The name of each headline contrast, by its arm, in the order shown."""
        treatment = self.outline.treatment
        control = treatment.levels[treatment.chosen]
        return {arm: f"{treatment.levels[arm]} vs {control}" for arm in treatment.order[1:]}

    def estimates(self) -> dict[int, Estimate]:
        """The headline contrasts, under the same keys."""
        return self.answer.means[0].differences()

    def effects(self) -> Table:
        """`contrast, estimate, std_error, ci_low, ci_high, p_value`, with the headline contrasts first.

        The first line gives a result its `estimate`, `std_error`, `ci` and `p_value`.
        """
        tables = [means.table(self.outline.treatment.levels, self.spec.level) for means in self.answer.means]
        return Table(pd.concat(tables, ignore_index=True))

    def joint_effects(self, joint_level: float) -> Table:
        """The headline's lines, with intervals and p-values that allow for there being other outcomes."""
        estimates = self.estimates()
        lines = [
            effect_row(name, estimates[arm], self.spec.level, joint_level) for arm, name in self.contrasts().items()
        ]
        return Table(pd.DataFrame(lines))

    def confidence_set(self) -> list[tuple[float, float]]:
        line = self.analysis.effects().iloc[0]
        return [(float(line["ci_low"]), float(line["ci_high"]))]

    def crude(self) -> dict[int, float]:
        """Each headline contrast with no adjustment, if there is such a figure."""
        crude = self.answer.crude
        return {} if crude is None else {arm: each.value for arm, each in crude.differences().items()}

    def variance_parts(self) -> dict[str, np.ndarray]:
        """Each headline contrast's variance from sampling and from each allowance, in the order of `estimates`."""
        return self.answer.means[0].contrasts().variance_parts() if self.answer.means else {}

    def cautions(self) -> list[Finding]:
        """Everything that a reader of the estimate should be warned of."""
        return [*few_clusters(self.analysis), *self.answer.findings, *self.outline.findings]

    # The `questions` are put through `Analysis.ask`. One that needs the data should be `remembered`, and be among the
    # `saved_questions`.

    def reason(self, question: str) -> str | None:
        """Why it does not apply, in this design's words or in those of the designs that answer it."""
        why = self.refusals.get(question) or gathered("ELSEWHERE").get(question)
        return why and why.format(treatment=self.outline.treatment.name)

    def require(self, question: str) -> None:
        if question in self.questions:
            return
        reason = f"{question}() does not apply to {self.subject}."
        if question in OF_ROW_EFFECTS:
            reason = f"{question}() needs an effect for each row, and the analysis of {self.subject} estimates none."
        raise NotApplicable(self.reason(question) or reason)

    def table1_weights(self) -> dict[str, np.ndarray]:
        """Further columns of Table 1: by its heading, each row's weight in that population, which may be negative."""
        return {}

    def subgroup_contrasts(self, codes: np.ndarray, *, ratios: bool) -> Iterable[Within]:
        """For `diagnostics.subgroups`, which lays them out. `codes` numbers each analysed row's subgroup."""
        return projected(self.analysis, codes, ratios=ratios)

    def subgroup_counts(self, codes: np.ndarray, arm: int) -> dict[str, np.ndarray]:
        """The last columns of that table, each with a count for every subgroup."""
        return {}

    def saved_questions(self) -> Iterable[Callable[[Analysis], object]]:
        """Those to answer before saving, since they need what a saved result lacks."""
        return ()
