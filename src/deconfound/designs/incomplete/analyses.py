"""The data cannot tell why a cell is blank, so a study whose blanks hide confounding is analysed in both ways.

Never measured: the value swayed no one, and an indicator of the blank is all the adjustment that it needs.

Blank at random: the value existed, and may have swayed the treatment. The complete rows are then a second phase of
sampling. The others keep their place in the population, with imputed covariates, and their outcomes are treated as
missing; so the outcome's models and residuals rest on real values alone. Where many columns leave few complete rows,
or the outcome decides who is blank, all outcomes are used, and the variance allows for the imputation.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, cast

import numpy as np

from deconfound.analysis import Analysis
from deconfound.designs import grouped
from deconfound.designs.doubly_robust import KIND
from deconfound.designs.group_slopes import with_slopes
from deconfound.designs.incomplete.imputation import Imputation
from deconfound.designs.incomplete.screening import confounding, with_blanks
from deconfound.errors import DeconfoundError
from deconfound.findings import Finding, finding
from deconfound.study.encoding import Covariate
from deconfound.study.loading import check_sizes
from deconfound.study.mapping import for_all_rows
from deconfound.study.study import Study

if TYPE_CHECKING:
    from deconfound.designs.cross_section import CrossSection

# Complete rows are used if they are this share of those that have even the blankest column. Below it, they would cost
# over 1.4 times the standard error that that column alone does.
LEAST_COMPLETE = 0.5
DEAREST = 4.0  # nor are they used at over this many times imputation's variance, which is twice its standard error
FEWEST_COMPLETE = 30  # in each arm, and events among them: the customary size for a normal approximation
DIFFERENT = 1.0  # standard errors between the two estimates, which make the joint interval a quarter longer
OF_MISSING_OUTCOMES = ("never_observed", "response_floored")

Fitter = Callable[[Study], Analysis]


def _enough(study: Study) -> bool:
    """Would the rows that still have an outcome make a study of their own?"""
    rows = study.rows
    outline = study.outline
    try:
        check_sizes(rows, outline.treatment, outline.outcome, FEWEST_COMPLETE)
        grouped.check(study)
    except DeconfoundError:
        return False
    return not outline.outcome.levels or min(np.sum(rows.y == event) for event in (0, 1)) >= FEWEST_COMPLETE


def at_random(study: Study, covariates: list[Covariate], *, may_lack_outcomes: bool) -> tuple[Study, Finding]:
    """The study as it is to be fitted if these covariates are blank at random; and what was done.

    Only a doubly robust estimator keeps rows that lack an outcome in its population.
    """
    imputation = Imputation.of(study, covariates)
    names = [each.name for each in covariates]
    complete = imputation.blank.sum(1) == 0
    many = complete.mean() < LEAST_COMPLETE * (~imputation.blank).mean(0).min()
    representative = may_lack_outcomes and not many and not imputation.follows_outcome()
    filled = replace(study, matrix=study.matrix.patched(imputation.cells()))
    if study.rows.slopes is not None:  # which may be in a column that has just been filled
        filled = with_slopes(filled)
    second_phase = replace(filled, rows=replace(filled.rows, y=np.where(complete, study.rows.y, np.nan)))
    factor = cache(imputation.variance_factor)
    cheap = DEAREST * complete.mean() >= 1 or DEAREST * complete.mean() * factor() >= 1  # the factor is at least 1
    if representative and cheap and _enough(second_phase):
        return second_phase, finding("blanks_complete_rows", names=names, rows=int(complete.sum()))
    return replace(filled, inflation=factor()), finding("blanks_imputed", names=names, factor=factor())


def _warnings(refit: Analysis, indicated: Analysis, names: list[str]) -> list[Finding]:
    """The refit's. But those of missing outcomes are about the outcomes that were missing from the start, and a kind of
    row that has only now lost all of its own is one whose cells are always blank."""
    own = [each for each in refit.answer.findings if each.code not in OF_MISSING_OUTCOMES]
    before = [each for each in indicated.answer.findings if each.code in OF_MISSING_OUTCOMES]
    lost = [each.facts["share"] for each in refit.answer.findings if each.code == "never_observed"]
    if lost and not any(each.code == "never_observed" for each in before):
        own.append(finding("blanks_extrapolated", names=names, share=lost[0]))
    return own + before


def _refitted(indicated: Analysis, covariates: list[Covariate], fit: Fitter) -> Analysis:
    """With these covariates blank at random. What describes the table is that of the table as it was read."""
    if not covariates:
        return indicated
    origin = indicated.origin("Blanks")
    study, step = at_random(origin.study, covariates, may_lack_outcomes=origin.estimator.kind == KIND)
    found = fit(study)
    found.answer.steps.insert(0, step)
    found.answer.findings[:] = _warnings(found, indicated, step.facts["names"])
    refit = found.origin("Blanks")
    rows = found.rows and replace(found.rows, as_read=origin.study.rows)
    if rows and found.model and refit.fit.nuisance:  # as for new rows, not at the values that happened to be drawn
        count = rows.effects.shape[1]
        effects = for_all_rows("Individual effects", origin.study.matrix, found.model.effects, count, found.n_jobs)
        rows = replace(rows, effects=effects)
    return replace(
        found,
        census=indicated.census,
        answer=cast("CrossSection", found.design).described_as(indicated.answer),
        rows=rows,
        source=replace(refit, as_read=origin.study),
    )


def _compared(first: Analysis, second: Analysis, names: list[str]) -> Finding:
    """Both estimates, of the contrast in which they differ most."""
    swayed = [] if first.outline.spec.propensity is not None else ["the treatment"]
    if first.census.analysed > first.n_used:
        swayed.append("who has an outcome")
    gaps = {
        arm: abs(each.value - second.estimates[arm].value) / each.std_error for arm, each in first.estimates.items()
    }
    arm = max(gaps, key=gaps.__getitem__)
    return finding(
        "blanks_differ" if gaps[arm] > DIFFERENT else "blanks_agree",
        names=names,
        contrast=first.contrasts[arm] if len(gaps) > 1 else "",
        at_random=first.estimates[arm].value,
        unmeasured=second.estimates[arm].value,
        std_error=first.estimates[arm].std_error,
        points=bool(first.outline.outcome.levels),
        swayed=" or ".join(swayed),
    )


def with_blanks_analysed(indicated: Analysis, fit: Fitter) -> Analysis:
    """From the analysis with an indicator for every blank, the one that `blanks=` asks for."""
    origin = indicated.origin("Blanks")
    spec = indicated.outline.spec
    blank = with_blanks(indicated.outline.encoding.covariates)
    rows = origin.study.rows
    if not blank or (rows.chance is not None and rows.observed.all()):  # then nothing confounds
        return indicated
    doubted = [each for each in blank if spec.blanks_in(each.name) != "unmeasured"]
    probe = origin.fit.probe() if doubted else None
    if doubted and probe is None:
        indicated.answer.findings.append(finding("blanks_uncorrected", names=[each.name for each in doubted]))
    hiding = confounding(probe, doubted) if probe else []
    declared = [each for each in hiding if spec.blanks_in(each.name) == "at-random"]
    unknown = [each.name for each in hiding if spec.blanks_in(each.name) == "either"]

    first = _refitted(indicated, hiding, fit)
    if indicators := [each.name for each in blank if each not in hiding]:
        first.answer.steps.insert(0, finding("blanks_indicated", names=indicators))
    if not unknown:
        return first
    second = _refitted(indicated, declared, fit)
    first.answer.steps.append(finding("blanks_spanned", names=unknown))
    first.answer.findings.append(_compared(first, second, unknown))
    return replace(first, alternative=second)
