"""What STROBE and TARGET ask of a paper that only its authors can supply, and what in the data they should look at."""

from contextlib import suppress

from deconfound.analysis import Analysis
from deconfound.diagnostics.description import description
from deconfound.errors import DeconfoundError, listing
from deconfound.report.names import named

MOST_SPIKES = 6
FOR_EVERY_STUDY = (
    "The setting and dates, who was eligible, and how the study's size was arrived at.",
    "What each treatment consists of, and how it, the outcome and the covariates were measured.",
)
FOR_OBSERVATIONAL_STUDIES = (
    "Time zero: when eligibility was met, treatment was assigned and follow-up began. If treatment can begin after "
    "follow-up does, the treated had to survive until then, and that immortal time biases the estimate.",
    "Why these covariates were chosen, and which confounders went unmeasured.",
)
FOR_EXPERIMENTS = ("How the treatment was randomised and concealed, and who was blinded.",)


def to_add(analysis: Analysis) -> list[str]:
    outline = analysis.outline
    lines = analysis.account.for_authors()
    if outline.spec.subgroups:
        lines.append("Whether the subgroups were chosen before the outcomes were seen.")
    if unlabelled := [each.name for each in outline.encoding.covariates if each.name not in outline.labels]:
        lines.append(f"Names for readers: pass `labels` for {listing(unlabelled)}.")
    return lines


def heaped_values(analysis: Analysis) -> list[str]:
    with suppress(DeconfoundError):
        if "spike" in (table := description(analysis).frame):
            some = table.dropna(subset="spike").nlargest(MOST_SPIKES, "spike_share").itertuples()
            values = (
                f"{named(analysis.outline, str(e.column))} is {e.spike:z.6g} in {e.spike_share:.0%}" for e in some
            )
            return [
                "Whether these heaped values are measurements, or stand for missing ones and belong in `missing`: "
                f"{'; '.join(values)} of the rows."
            ]
    return []
