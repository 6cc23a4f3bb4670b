"""What is said and shown of a time to an event."""

from typing import TYPE_CHECKING, Any

import numpy as np

from deconfound.designs.account import Drawing
from deconfound.designs.arms.account import ArmsAccount
from deconfound.designs.cross_section_account import CrossSectionAccount
from deconfound.designs.dose.account import DoseAccount
from deconfound.designs.survival import presentation
from deconfound.report import parts
from deconfound.report.blocks import Block
from deconfound.report.names import event_name, event_of, time_unit_of, treatment_of
from deconfound.report.numbers import figures_of, with_interval

if TYPE_CHECKING:
    from deconfound.designs.survival.design import ArmsSurvival, DoseSurvival, FollowUp


class FollowUpAccount(CrossSectionAccount):
    design: "FollowUp"

    def assumptions(self) -> list[str]:
        censoring = (
            "Censoring depends only on the covariates and the treatment, and every kind of row could have been "
            "followed to the horizon."
        )
        return [*super().assumptions(), censoring]

    def what_happened(self) -> list[str]:
        total = self.design.follow_up.sum(numeric_only=True).astype(int)
        competing = f"{total['competing']:,} had a competing event, " if total["competing"] else ""
        endings = (
            f"By the horizon, {total['events']:,} had the event, {competing}{total['censored']:,} were censored, and "
            f"{total['completed']:,} were still followed without one."
        )
        return [*super().what_happened(), endings]

    def details(self) -> dict[str, Any]:
        return super().details() | {"follow_up": self.design.follow_up}

    def stages(self, *, events: bool) -> dict[str, np.ndarray]:
        by_number = self.design.follow_up.iloc[np.argsort(self.outline.treatment.order or [0])]
        endings = {words: by_number[name].to_numpy() for name, words in presentation.ENDINGS.items()}
        return super().stages(events=False) | {words: counts for words, counts in endings.items() if counts.any()}

    def table2_notes(self) -> list[str]:
        return ["Crude: with no covariates, allowing for censoring."]


class DoseSurvivalAccount(FollowUpAccount, DoseAccount):
    design: "DoseSurvival"

    def results(self) -> list[Block]:
        return [*super().results(), *presentation.follow_up_table(self.analysis)]


class ArmsSurvivalAccount(FollowUpAccount, ArmsAccount):
    design: "ArmsSurvival"
    main_figure = "survival"

    def sentences(self, arm: int, line: dict[Any, Any]) -> list[str]:
        lines = {each["contrast"]: each for each in self.analysis.effects().to_dict("records")}
        contrast = self.design.contrasts()[arm]
        quantity = self.answer.means[1].quantity
        value, low, high = figures_of(lines[f"{quantity} difference: {contrast}"])
        change = f"{value} {time_unit_of(self.outline)}".rstrip()
        what = "lost to" if quantity == "time lost" else "free of"
        sentences = super().sentences(arm, line)
        sentences.append(f"The mean time {what} the event until then changes by {change} ({low} to {high}).")
        if ratio := lines.get(f"hazard ratio: {contrast}"):
            sentences.append(f"The marginal hazard ratio is {with_interval(ratio, 'ratio')}.")
        if competing := lines.get(f"competing risk difference: {contrast}"):
            value, low, high = figures_of(competing, "points")
            sentences.append(f"The risk of a competing event changes by {value} points ({low} to {high}).")
        return sentences

    def measure_format(self, measure: str) -> tuple[str, str, float]:
        if measure in ("incidence rate", "incidence rate difference"):
            return "", *presentation.rate_unit(self.outline)
        return super().measure_format(measure)

    def details(self) -> dict[str, Any]:
        return super().details() | {"survival": self.analysis.table("survival")}

    def main_picture(self) -> Block:
        title = f"The risk of {event_name(self.outline)} over time, by {treatment_of(self.outline)}"
        note = f"Adjusted risks are {self.population()}. Numbers at risk are unweighted."
        return parts.picture(self.analysis, "survival", title, note=note)

    def table2_notes(self) -> list[str]:
        notes = [f"Events and risks are of {event_of(self.outline)}, and times are up to then."]
        if "adjusted" in self.answer.record:
            notes.append(
                "A crude incidence rate is events over the time observed; an adjusted one is what that would be with "
                "no censoring. The hazard ratio summarises the whole curves, and is an average if they are not "
                "proportional."
            )
        return [*super().table2_notes(), *notes]

    def results(self) -> list[Block]:
        curves = [presentation.survival_table(self.analysis, adjusted=each) for each in (True, False)]
        own = parts.cautioned(self.analysis, [parts.forest(self.analysis), *curves])
        return [*super().results(), *own, *presentation.follow_up_table(self.analysis)]

    def figures(self) -> dict[str, Drawing]:
        from deconfound.designs.survival.figures import plot

        return super().figures() | {"survival": plot}
