"""What is said and shown of a ratio of totals."""

from typing import TYPE_CHECKING, Any

from deconfound.designs.arms.account import ArmsAccount
from deconfound.report.numbers import with_interval

if TYPE_CHECKING:
    from deconfound.designs.ratio.design import Ratio


class RatioAccount(ArmsAccount):
    design: "Ratio"

    def population(self) -> str:
        return f"as a ratio of totals, {super().population().removeprefix('on average ')}"

    def sentences(self, arm: int, line: dict[Any, Any]) -> list[str]:
        sentences = super().sentences(arm, line)
        ratios = self.analysis.table("ratios")
        if not self.design.randomised and len(ratios):
            [ratio] = ratios[ratios["arm"] == arm].to_dict("records")
            sentences.append(f"The adjusted rate ratio is {with_interval(ratio, 'ratio')}.")
        return sentences

    def measure_format(self, measure: str) -> tuple[str, str, float]:
        if measure in ("numerator", "denominator"):
            return (
                "",
                f": mean {self.outline.own[measure].name} in a {'cluster' if self.design.by_cluster else 'row'}",
                1,
            )
        return super().measure_format(measure)

    def assumptions(self) -> list[str]:
        units = "clusters" if self.design.by_cluster else "rows"
        return [
            *super().assumptions(),
            f"The treatment may change both totals, but not which {units} are in the table.",
        ]

    def table2_notes(self) -> list[str]:
        return [*super().table2_notes(), "A rate is the mean of the numerator over the mean of the denominator."]
