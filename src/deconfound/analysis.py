"""Everything that is known once a study has been analysed. This is what a saved file holds."""

import logging
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Self

import numpy as np
import pandas as pd

from deconfound import __version__
from deconfound.diagnostics import overlap
from deconfound.diagnostics.balance import balance
from deconfound.diagnostics.heterogeneity import heterogeneity
from deconfound.diagnostics.latent import Latent
from deconfound.diagnostics.sensitivity import Exposure, sensitivity
from deconfound.errors import DeconfoundError, listing
from deconfound.estimators import methods
from deconfound.estimators.dose.correction import Curve, DoseScores
from deconfound.estimators.fit import Fit
from deconfound.estimators.matching.matched import Matched
from deconfound.inference.effects import effect_row
from deconfound.inference.intervals import Estimate, effective_size
from deconfound.nuisance import swaps
from deconfound.nuisance.fitting import LEAST_RESPONSE
from deconfound.table.study import Outline, Study

LIBRARIES = ("jax", "lightgbm", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy")


@dataclass(frozen=True)
class Findings:
    outline: Outline
    method: methods.Described
    fit: Fit
    balance: pd.DataFrame
    covariates: pd.DataFrame
    benchmarks: pd.DataFrame
    latent: Latent | None
    warnings: list[str]
    versions: dict[str, str]
    file: str | None  # the name of the data file, without its folder
    asked: dict[str, pd.DataFrame] = field(default_factory=dict)  # tables that needed the data or refits

    @classmethod
    def of(
        cls, study: Study, method: methods.Method, described: methods.Described, file: str | None, n_jobs: int | None
    ) -> Self:
        for warning in study.outline.warnings:  # said now, while the run can still be stopped
            logging.getLogger("deconfound").warning(warning)
        fit = methods.run(study, method, n_jobs)
        latent = None if fit.egm is None else Latent.of(study, fit.egm)
        benchmarks = pd.DataFrame() if fit.probe is None else swaps.benchmarks(fit.probe)
        versions = {"deconfound": __version__} | {name: version(name) for name in LIBRARIES}
        warnings = _warnings(study.outline, fit, described)
        tables = balance(study, fit.scores, n_jobs)
        return cls(
            study.outline,
            described,
            replace(fit, egm=None, probe=None),
            *tables,
            benchmarks,
            latent,
            warnings,
            versions,
            file,
        )

    @property
    def n_used(self) -> int:
        return int(self.outline.rows.observed.sum())

    @property
    def estimates(self) -> dict[int, Estimate]:
        return estimates_of(self.fit)

    @property
    def contrasts(self) -> dict[int, str]:
        """The name of each arm's contrast with the control. A dose's one contrast is numbered 0."""
        treatment = self.outline.treatment
        control = treatment.levels[treatment.chosen] if treatment.levels else ""
        return {arm: f"{treatment.levels[arm]} vs {control}" for arm in treatment.order[1:]} or {0: "average slope"}

    def effects(self) -> pd.DataFrame:
        answer, level = self.fit.answer, self.outline.spec.level
        if isinstance(answer, Curve):
            return pd.DataFrame([effect_row("average slope", answer.slope, level)])
        return answer.table(self.outline.treatment.levels, level)

    def curve(self, doses: np.ndarray | None = None) -> pd.DataFrame:
        answer = self.fit.answer
        if not isinstance(answer, Curve):
            raise DeconfoundError(
                f"Treatment {self.outline.treatment.name!r} is discrete, so it has no curve. See `effects`."
            )
        return answer.table(answer.support.grid() if doses is None else doses, self.outline.spec.level)

    def crude(self) -> dict[int, float]:
        """Each contrast with no adjustment at all."""
        rows = self.outline.rows
        t, y, weight = (values[rows.observed] for values in (rows.t, rows.y, rows.weight))
        if not self.outline.treatment.levels:
            dose = t - np.average(t, weights=weight)
            return {0: float((weight * dose) @ (y - y.mean()) / (weight @ dose**2))}
        means = np.bincount(t.astype(int), weight * y) / np.bincount(t.astype(int), weight)
        return {arm: float(means[arm] - means[self.outline.treatment.chosen]) for arm in self.contrasts}

    def overlap(self) -> pd.DataFrame:
        scores, answer = self.fit.scores, self.fit.answer
        if isinstance(scores, DoseScores):
            assert isinstance(answer, Curve)
            return overlap.dose_overlap(self.outline, scores, answer.support)
        return overlap.arm_overlap(self.outline, scores)

    def require_interval(self, question: str) -> None:
        if self.method.kind == "plug-in":
            raise DeconfoundError(
                f"{question} needs a standard error, which the published recipe lacks. Use method='auto'."
            )

    def sensitivity(
        self, cf_y: float = 0.03, cf_d: float = 0.03, refitted: dict[int, list[tuple[str, float, float]]] | None = None
    ) -> pd.DataFrame:
        self.require_interval("Sensitivity analysis")
        if not (0 <= cf_y < 1 and 0 <= cf_d < 1):
            raise DeconfoundError("cf_y and cf_d are shares of variance: 0 or more, and below 1.")
        swapped = [(f"as strong as {name}", y, d) for name, y, d in self.benchmarks.itertuples(index=False)]
        exposures, effects = exposures_of(self.fit), self.effects()
        return sensitivity(
            {name: exposures[arm] for arm, name in self.contrasts.items()},
            {
                name: [("chosen strength", cf_y, cf_d), *(swapped if refitted is None else refitted[arm])]
                for arm, name in self.contrasts.items()
            },
            effects[effects["contrast"].str.startswith("risk ratio")],
            self.outline.spec.level,
        )

    def heterogeneity(self) -> pd.DataFrame:
        fit = self.fit
        if fit.held_out_effects is None or fit.folds is None or isinstance(fit.scores, Matched):
            raise DeconfoundError("The test of heterogeneity needs held-out predictions of effects. Use method='auto'.")
        return heterogeneity(fit.scores, self.contrasts, fit.held_out_effects, fit.folds, self.outline.spec.level)

    def diagnostics(self) -> dict[str, pd.DataFrame]:
        """Every diagnostic table that applies and costs no refit, and any that were asked for."""
        tables = {"overlap": self.overlap(), "balance": self.balance}
        if self.method.kind != "plug-in":
            tables["sensitivity"] = self.sensitivity()
        if self.method.kind == "doubly robust":
            tables["heterogeneity"] = self.heterogeneity()
        return tables | ({"refute": self.asked["refute"]} if "refute" in self.asked else {})


def estimates_of(fit: Fit) -> dict[int, Estimate]:
    return {0: fit.answer.slope} if isinstance(fit.answer, Curve) else fit.answer.differences()


def exposures_of(fit: Fit) -> dict[int, Exposure]:
    return {
        arm: Exposure.of(each, fit.scores.linearised(arm), fit.scores.rows) for arm, each in estimates_of(fit).items()
    }


def _warnings(outline: Outline, fit: Fit, method: methods.Described) -> list[str]:
    rows, scores, name = outline.rows, fit.scores, outline.outcome.name
    notes: list[str | None] = []
    if isinstance(scores, DoseScores):
        assert isinstance(fit.answer, Curve)
        notes.append(overlap.support_warning(scores, fit.answer.support))
    else:
        notes.append(overlap.overlap_warning(scores))
        for arm, level in enumerate(outline.treatment.levels):
            own = (rows.t == arm) & rows.observed
            if (size := effective_size((rows.weight * scores.balancing)[own])) < 20:
                notes.append(
                    f"The arm {level!r} counts for only {size:.0f} rows once weighted, so its interval is rough."
                )
            if outline.outcome.levels and (count := int(min(rows.y[own].sum(), (1 - rows.y[own]).sum()))) < 5:
                notes.append(
                    f"The rarer outcome occurs {count} times in the arm {level!r}, so its risk and ratios are "
                    "unreliable."
                )
        if not isinstance(scores, Matched) and method.kind != "plug-in" and (count := int(scores.bounded().sum())):
            notes.append(
                f"Extreme weights were bounded for {count:,} rows; the outcome model stands in for the part cut off."
            )
    if missing := int((~rows.observed).sum()):
        notes.append(
            f"The outcome {name!r} is missing in {missing:,} rows. The estimate corrects for that, assuming that "
            "whether it is missing depends only on the covariates and the treatment."
        )
        if not isinstance(scores, Matched) and (count := int((scores.response >= 1 / LEAST_RESPONSE).sum())):
            notes.append(
                f"For {count:,} rows the chance of an observed outcome was raised to its floor of {LEAST_RESPONSE}."
            )
    if blank := [feature.column for feature in outline.encoding.features if feature.kind == "missing"]:
        notes.append(
            f"There are blank cells in {listing(blank)}. "
            + (
                "This method does not correct for any confounding that they hide."
                if method.kind == "plug-in"
                else "The estimate corrects for the confounding that they hide, assuming that a cell's being blank is "
                "unrelated to the outcome and to the effect, given the treatment and the covariates' true values."
            )
        )
    if (dropped := outline.exclusions.get("the outcome is missing")) and outline.spec.missing_outcome == "correct":
        notes.append(
            f"The outcome {name!r} is missing in {dropped:,} rows, which cannot be matched. The others are weighted to "
            "stand for them, assuming that whether it is missing depends only on the covariates and the treatment."
        )
    elif dropped:
        notes.append(
            f"{dropped:,} rows with no outcome were dropped, so the estimate is for those with one, who may differ "
            "from the rest."
        )
    if (count := min((int(c.max()) + 1 for c in (rows.cluster, rows.crossing) if c is not None), default=30)) < 30:
        notes.append(
            f"There are only {count} clusters. The interval has a small-sample correction, but is approximate."
        )
    return [*filter(None, notes), *fit.notes, *outline.warnings]
