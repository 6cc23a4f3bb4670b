"""`estimate` with measurements taken after treatment, which serve only to correct for missing outcomes."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from deconfound.analysis import Analysis
from deconfound.designs.arms.design import Arms
from deconfound.designs.cross_section import CrossSection
from deconfound.designs.dose.design import Dose
from deconfound.designs.longitudinal.auxiliary_account import ArmsWithAuxiliariesAccount, DoseWithAuxiliariesAccount
from deconfound.errors import DeconfoundError
from deconfound.findings import Finding, finding
from deconfound.fit import Fit
from deconfound.study.spec import PREDICTORS, Spec
from deconfound.study.study import Study

if TYPE_CHECKING:
    from deconfound.nuisance.stack import Stack

COMPLETION = "completion"  # in the record, from `fit` until `completed`: its step, and its warnings


class WithAuxiliaries(CrossSection):
    """The usual analysis, of an outcome that has been made complete."""

    subject = "auxiliary measurements"
    roles: ClassVar = {"auxiliary": PREDICTORS}
    needs_stack = True

    @classmethod
    def spec_of(cls, arguments: dict[str, Any]) -> Spec:
        spec = super().spec_of(arguments)
        if spec.time:
            raise DeconfoundError(
                "In a survival study, later measurements need their times. Give a row for each unit and period to "
                "deconfound.longitudinal, with strategies={'treated': [1, 'observed'], 'control': [0, 'observed']}."
            )
        if not spec.corrects_missing_outcomes:
            raise DeconfoundError(
                "auxiliary= corrects for missing outcomes, so it cannot go with "
                f"missing_outcome={spec.missing_outcome!r}."
            )
        return replace(spec, missing_outcome="correct")

    @classmethod
    def fit(cls, study: Study, stack: "Stack", n_jobs: int | None) -> Fit:
        from deconfound.designs.longitudinal.completion import pseudo_outcome

        rows = study.rows
        if rows.observed.all() or not rows.own:  # a refit is given the pseudo-outcome, and no auxiliaries
            return super().fit(study, stack, n_jobs)
        y, step, findings = pseudo_outcome(study, stack, n_jobs)
        fit = super().fit(replace(study, rows=replace(rows, y=y, own={})), stack, n_jobs)
        record = fit.answer.record | {COMPLETION: (step, findings)}
        answer = replace(fit.answer, crude=cls.exposure_type(study.outline).crude(rows), record=record)
        return replace(fit, answer=answer).showing(pseudo_outcome=y)

    @classmethod
    def completed(cls, analysis: Analysis, analyse: Callable[[Study], Analysis]) -> Analysis:
        """Further analyses take the pseudo-outcome as it is. Counts and crude figures are of the recorded outcome."""
        origin = analysis.origin("Auxiliaries")
        if COMPLETION not in analysis.answer.record:
            found = super().completed(analysis, analyse)
            found.answer.findings.append(finding("auxiliaries_unused"))
            return found
        step, findings = analysis.answer.record.pop(COMPLETION)
        complete = replace(origin.study, rows=analysis.by_row("Auxiliaries").scores.rows)
        found = super().completed(replace(analysis, source=replace(origin, study=complete)), analyse)

        def described(each: Analysis) -> Analysis:
            answer = each.answer
            return replace(
                each,
                answer=replace(answer, steps=[step, *answer.steps], findings=findings + answer.findings),
                rows=replace(each.by_row("Auxiliaries"), as_read=replace(origin.study.rows, own={})),
                source=replace(each.origin("Auxiliaries"), as_read=origin.study),
            )

        return replace(described(found), alternative=found.alternative and described(found.alternative))

    def cautions(self) -> list[Finding]:
        names = list(self.spec.own_roles["auxiliary"].columns)
        return [
            finding("outcomes_completed", names=names, **each.facts) if each.code == "outcomes_corrected" else each
            for each in super().cautions()
        ]


class ArmsWithAuxiliaries(WithAuxiliaries, Arms):
    account_type = ArmsWithAuxiliariesAccount


class DoseWithAuxiliaries(WithAuxiliaries, Dose):
    account_type = DoseWithAuxiliariesAccount
