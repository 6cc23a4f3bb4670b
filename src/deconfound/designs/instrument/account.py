"""What is said and shown of an instrument."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from deconfound.designs.arms.account import ArmsAccount
from deconfound.designs.cross_section_account import CrossSectionAccount
from deconfound.designs.instrument import presentation
from deconfound.report import methods, parts
from deconfound.report.blocks import Block
from deconfound.report.names import form_of, named, outcome_of, quantity_of, treatment_of

if TYPE_CHECKING:
    from deconfound.designs.instrument.design import ContinuousInstrument, Instrument, Instrumented

COMPLIERS = {
    "ate": "on average among compliers, whose treatment the instrument decides (LATE)",
    "att": "on average among the compliers who had the instrument",
    "atc": "on average among the compliers who did not have the instrument",
    "overlap": "on average among compliers who could have had either value of the instrument (overlap-weighted)",
}


class InstrumentedAccount(CrossSectionAccount):
    design: "Instrumented"

    def arguments(self) -> dict[str, Any]:
        return super().arguments() if self.design.has_compliers else super().arguments() | {"estimand": "ate"}

    def kind_of_study(self) -> str:
        return "experiment with an instrument" if self.design.randomised else "instrumental-variable study"

    def cause(self) -> str:
        return named(self.outline, self.design.treatment.name)

    def population(self) -> str:
        if self.design.has_compliers:
            return COMPLIERS[self.spec.estimand]
        return "on average over the changes that the instrument brings about"

    def effect_label(self) -> str:
        if self.design.treatment.levels:
            return super().effect_label()
        unit = ", percentage points" if form_of(self.analysis) else ""
        return f"Change in {quantity_of(self.outline)} per unit of {self.cause()}{unit}"

    def headline(self) -> list[str]:
        return [" ".join(presentation.sentences(self.analysis, self.design.confidence_set(), self.design.strength))]

    def proviso(self) -> str:
        instrument = treatment_of(self.outline)
        chance = "was assigned at random" if self.design.randomised else "is as good as random given the covariates"
        return (
            f"This is a causal effect only if {instrument} {chance}, affects the outcome only through {self.cause()}, "
            "and moves nobody the opposite way."
        )

    def identification(self) -> list[str]:
        instrument = treatment_of(self.outline)
        outcome = outcome_of(self.outline)
        if self.design.randomised:
            independence = f"Randomisation: {instrument} was assigned at random, with the stated chances."
        else:
            independence = (
                f"Independence: every common cause of the instrument, {instrument}, and of {self.cause()} or {outcome} "
                "is among the covariates, and the covariates leave the instrument to chance. The treatment itself may "
                "be confounded."
            )
        lines = [
            independence,
            f"Exclusion: {instrument} affects {outcome} only through {self.cause()}. The data cannot confirm this.",
            f"Monotonicity: {instrument} moves {self.cause()} in the same direction for everyone whom it moves.",
            f"Relevance: {instrument} does move {self.cause()}. The interval holds however weakly it does.",
        ]
        if not self.design.has_compliers:
            lines.append("If the effect differs between rows or doses, the slope is a weighted average of its values.")
        return lines

    def missing_at_random(self) -> str:
        return (
            "Whether the outcome is missing depends only on the covariates and the instrument, and not on the "
            "treatment received."
        )

    def what_happened(self) -> list[str]:
        return presentation.who_had_what(self.analysis)

    def target(self, outcomes: str) -> str:
        return f"the effect of {self.cause()} on {outcomes}, {self.population()}"

    def aim(self, outcomes: str) -> str:
        instrument = f"{'the randomised ' if self.design.randomised else ''}{treatment_of(self.outline)}"
        assuming = (
            "That assumes that the instrument is independent of unmeasured causes, affects the outcome only through "
            "the treatment, and moves the treatment in one direction (Imbens and Angrist 1994)."
        )
        target = f"Using {instrument} as an instrument, we estimated {self.target(outcomes)}."
        return f"{target} {assuming} {methods.adjusted_for(self.outline)}"

    def for_authors(self) -> list[str]:
        return [*super().for_authors(), "Why the instrument has no path to the outcome but through the treatment."]

    def details(self) -> dict[str, Any]:
        pieces = pd.DataFrame(self.design.confidence_set(), columns=["low", "high"])
        kind = "discrete" if self.design.treatment.levels else "continuous"
        return super().details() | {
            "treatment_type": kind,
            "confidence_set": pieces,
            "first_stage_f": self.design.strength,
        }

    def results(self) -> list[Block]:
        return parts.cautioned(
            self.analysis, [presentation.table2(self.analysis, self.design.confidence_set(), self.design.strength)]
        )


class InstrumentAccount(InstrumentedAccount, ArmsAccount):
    design: "Instrument"


class ContinuousInstrumentAccount(InstrumentedAccount):
    design: "ContinuousInstrument"

    def overlap_blocks(self) -> list[Block]:
        return []
