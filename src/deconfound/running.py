"""Run an estimator on each outcome of a study."""

import os
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from deconfound import __version__
from deconfound.analysis import Analysis, Origin, Provenance, design_of
from deconfound.designs.doubly_robust import KIND
from deconfound.errors import DeconfoundError
from deconfound.family import Family
from deconfound.fit import Estimator, Fit
from deconfound.io.names import tidy
from deconfound.registry import design_for
from deconfound.report.wording import log
from deconfound.study.spec import Spec
from deconfound.study.study import Study

LIBRARIES = ("jax", "lightgbm", "numpy", "optax", "pandas", "pyarrow", "scikit-learn", "scipy")


@cache
def _versions() -> dict[str, str]:
    return {"deconfound": __version__} | {library: version(library) for library in LIBRARIES}


def _load(data: Any, specs: list[Spec], estimator: Estimator) -> list[Study]:
    design = design_for(specs[0].arguments(), kind=estimator.kind)
    if design.needs_stack and estimator.kind != KIND:
        raise DeconfoundError(f"{estimator.kind.capitalize()} cannot handle {design.subject}. Use method='auto'.")
    return design.load(data, specs, estimator)


def _studies(data: Any, specs: list[Spec], estimator: Estimator) -> list[Study]:
    """A negative control that is named as a covariate stays one, so its own check reads the table without it."""
    named = set(map(tidy, specs[0].covariates))
    controls = specs[0].negative_controls
    apart = [spec for spec in specs if spec.outcome in controls and tidy(spec.outcome) in named]
    batches = [[spec for spec in specs if spec not in apart]]
    for spec in apart:
        others = (name for name in controls if tidy(name) not in named)
        batches.append([replace(spec, exclude=(*spec.exclude, *others, spec.outcome))])
    return [study for batch in batches for study in _load(data, batch, estimator)]


def analyse(data: Any, specs: list[Spec], method: str, estimator: Estimator, *, n_jobs: int | None) -> Family:
    """`specs` has the outcomes', and then the negative controls'."""
    studies = _studies(data, specs, estimator)
    log(studies[0].outline.findings)  # said now, while the run can still be stopped
    path = Path(data).expanduser().absolute() if isinstance(data, str | os.PathLike) else None
    provenance = Provenance(method, estimator.kind, path.name if path else None, dict(_versions()))
    analyses: dict[str, Analysis] = {}
    first_fits: dict[int, Fit] = {}  # by their matrix: outcomes on the same rows share a treatment model

    def analysed(study: Study) -> Analysis:
        first = first_fits.get(id(study.matrix))
        fit = estimator.fit(replace(study, shared_propensity=first and first.nuisance), n_jobs)
        first_fits.setdefault(id(study.matrix), fit)
        return Analysis.of(Origin(study, estimator, fit, path), provenance, n_jobs)

    for loaded in studies:
        design = design_of(loaded.outline, estimator.kind)
        study = design.prepare(loaded, estimator, n_jobs)
        analyses[study.outline.spec.outcome] = design.completed(analysed(study), analysed)
    if controls := {name: analyses.pop(name) for name in specs[0].negative_controls}:
        check = _family(controls, studies[0]).as_negative_controls()
        for analysis in analyses.values():
            analysis.tables["negative_controls"] = check
            analysis.answer.findings.extend(each for each in check.findings if each.code == "controls_failed")
    return _family(analyses, studies[0])


def _family(analyses: dict[str, Analysis], whole: Study) -> Family:
    return next(iter(analyses.values())).design.family(analyses, whole)
