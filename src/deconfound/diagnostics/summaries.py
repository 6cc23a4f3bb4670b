"""The questions that are answered before saving, since they need what a saved result lacks."""

from contextlib import suppress

from deconfound.analysis import Analysis
from deconfound.diagnostics import balance, benchmarks, cautions, heterogeneity, latent, overlap, sensitivity, subgroups
from deconfound.diagnostics.comparison import regression, tally
from deconfound.diagnostics.description import description
from deconfound.diagnostics.effect_errors import effect_errors
from deconfound.diagnostics.missingness import missingness
from deconfound.errors import DeconfoundError

SAVED_SUBGROUPS, SUBGROUP_ROWS, SUBGROUP_LEVELS = 12, 100_000, 10
SUMMARIES = (
    *(cautions.cautions, overlap.overlap, overlap.histogram, balance.balance, description, tally, regression),
    *(sensitivity.bias_bounds, benchmarks.benchmarks, heterogeneity.heterogeneity),
    *(latent.latent, latent.losses, latent.confounder_block),
    *(effect_errors, missingness),
)


def answer_ahead(analysis: Analysis) -> None:
    # A question may not apply, and the data file may be gone. The result must still be saved.
    for question in SUMMARIES:
        with suppress(DeconfoundError):
            question(analysis)
    for name in analysis.outline.spec.subgroups:
        subgroups.chosen_subgroups(analysis, name)
    if analysis.census.analysed <= SUBGROUP_ROWS:
        covariates = analysis.outline.encoding.covariates
        few = [each for each in covariates if len(each.levels) <= SUBGROUP_LEVELS and each.features[0].binary]
        for covariate in few[:SAVED_SUBGROUPS]:
            with suppress(DeconfoundError):
                subgroups.by_name(analysis, covariate.name)
