"""A validated study: who is analysed, with what treatment, outcome and covariates."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from deconfound import tasks
from deconfound.errors import DeconfoundError, listing
from deconfound.table import leaks, limits, parsing, roles
from deconfound.table.design import Design, Survey, design_of, survey
from deconfound.table.encoding import Covariate, Encoding
from deconfound.table.formats import open_source
from deconfound.table.roles import Variable
from deconfound.table.source import UNNAMED, Source
from deconfound.table.spec import Spec, resolve

FEWEST_CLUSTERS = 6
FEWEST_DOSE_ROWS = 50
FEWEST_EVENTS = 5
LEAK_ROWS = 5000


@dataclass(frozen=True)
class Rows:
    """A few numbers for each analysed row. `y` is NaN where the outcome is missing."""

    t: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    cluster: np.ndarray | None

    @property
    def observed(self) -> np.ndarray:
        return ~np.isnan(self.y)

    def only(self, wanted: np.ndarray) -> "Rows":
        cluster = None if self.cluster is None else pd.factorize(self.cluster[wanted])[0]
        weight = self.weight[wanted]
        # Rounded, so that rescaling the weights changes no digit.
        return Rows(self.t[wanted], self.y[wanted], np.float32(weight / weight.mean()).astype(float), cluster)


@dataclass(frozen=True)
class Outline:
    """What a result remembers of its table."""

    spec: Spec
    treatment: Variable
    outcome: Variable
    encoding: Encoding
    rows: Rows
    included: np.ndarray  # for each input row
    exclusions: dict[str, int]
    ids: np.ndarray | None  # for each input row
    index: pd.Index | None
    digest: str
    warnings: list[str]


@dataclass(frozen=True)
class Study:
    outline: Outline
    design: Design
    source: Source


def load_study(data: Any, spec: Spec, fewest_in_arm: int) -> Study:
    source = open_source(data, [*spec.roles.values(), *(name for name in spec.covariates if "*" not in name)])
    named, covariates, categorical = resolve(spec, source.columns)
    limits.check_columns(len(covariates))
    limits.check_rows(source.rows or 0)
    limits.check_memory(100 * (source.rows or 0), "Reading this table")
    seen = survey(source, list(dict.fromkeys(named.values())), covariates)
    labels = {named[role] for role in ("cluster", "id") if role in named} - set(covariates)
    styles = parsing.styles_of(seen.sample, categorical | labels)

    def column(role: str) -> tuple[str, parsing.Column, str]:
        return named[role], seen.whole[named[role]], styles[named[role]]

    treatment, t = roles.read_treatment(*column("treatment"), source.codes.get(named["treatment"], {}), spec)
    outcome, y = roles.read_outcome(*column("outcome"), source.codes.get(named["outcome"], {}), spec)
    weight = roles.read_weights(*column("weights")) if "weights" in named else np.ones(len(t))
    cluster = roles.read_clusters(*column("cluster")[:2]) if "cluster" in named else None
    ids = roles.read_ids(column("id")[1]) if "id" in named else None

    included, exclusions = np.ones(len(t), bool), {}
    for reason, lacking in {
        "the treatment is missing": np.isnan(t),
        "the weight is 0": weight == 0,
        "the outcome is missing": np.isnan(y) & (spec.missing_outcome == "drop"),
    }.items():
        if count := int((lacking & included).sum()):
            exclusions[reason] = count
            included &= ~lacking
    if not (included & ~np.isnan(y)).any():
        raise DeconfoundError(f"No row has both a treatment {treatment.name!r} and an outcome {outcome.name!r}.")
    rows = Rows(t, y, weight, cluster).only(included)
    check_sizes(rows, treatment, outcome, fewest_in_arm)
    if (
        ids is not None
        and named["id"] != named.get("cluster")
        and (twice := pd.Index(ids[included]).duplicated()).any()
    ):
        raise DeconfoundError(
            f"The id {named['id']!r} repeats, as in {listing(ids[included][twice][:1])}. "
            f"If one unit has several rows, say cluster={named['id']!r} instead."
        )

    encoding, warnings = _encode(seen, included, covariates, styles)
    warnings += _check_leaks(seen, included, encoding, treatment, t, outcome, y)
    names = [covariate.name for covariate in encoding.covariates]
    design = design_of(source, seen.sizes, names, [styles[name] for name in names], encoding, included)
    seen = replace(seen, sample=seen.sample.select([]))
    design = design.held()
    digest = hashlib.sha256(np.concatenate([rows.t, rows.y, rows.weight]).data)
    for block, x in design.blocks():  # this also finds any bad value that the sample missed
        tasks.report("Checking", block.stop / len(rows.t))
        digest.update(x.data)
    pa.default_memory_pool().release_unused()
    outline = Outline(
        spec, treatment, outcome, encoding, rows, included, exclusions, ids, source.index, digest.hexdigest(), warnings
    )
    return Study(outline, design, source)


def check_sizes(rows: Rows, treatment: Variable, outcome: Variable, fewest_in_arm: int) -> None:
    seen = rows.observed
    t, y = rows.t[seen], rows.y[seen]
    cluster = None if rows.cluster is None else rows.cluster[seen]
    for arm, level in enumerate(treatment.levels):
        if (count := int((t == arm).sum())) < fewest_in_arm:
            raise DeconfoundError(
                f"Too few rows in an arm: {count} with an outcome have {treatment.name} = {level}, and each arm needs "
                f"at least {fewest_in_arm}. If that level is a typing error, correct it."
            )
        if cluster is not None and (count := len(np.unique(cluster[t == arm]))) < 3:
            raise DeconfoundError(
                f"Too few clusters: {treatment.name} = {level} occurs in {count}, and each arm needs 3."
            )
    if not treatment.levels and (len(t) < FEWEST_DOSE_ROWS or len(np.unique(t)) < 3):
        raise DeconfoundError(
            f"Too few rows: a curve needs {FEWEST_DOSE_ROWS} with an outcome, at three doses or more. There are "
            f"{len(t)}."
        )
    if cluster is not None and (count := len(np.unique(cluster))) < FEWEST_CLUSTERS:
        raise DeconfoundError(
            f"Too few clusters: there are {count}, and a standard error needs at least {FEWEST_CLUSTERS}. "
            "List that column among the covariates, as categorical, instead."
        )
    if np.ptp(y) == 0:
        raise DeconfoundError(f"The outcome {outcome.name!r} is constant in the rows that can be analysed.")
    if outcome.levels and (count := int(min(y.sum(), len(y) - y.sum()))) < min(FEWEST_EVENTS, fewest_in_arm):
        raise DeconfoundError(
            f"Too few events: the rarer level of {outcome.name!r} occurs {count} times, and {FEWEST_EVENTS} are needed."
        )


def _encode(seen: Survey, included: np.ndarray, names: list[str], styles: dict[str, str]) -> tuple[Encoding, list[str]]:
    covariates, warnings, constant = [], [], []
    analysed = included[seen.sampled]
    for name in names:
        column = seen.sample[name] if analysed.all() else seen.sample[name].filter(analysed)
        covariate = Covariate.fit(name, column, styles[name])
        if not covariate.features:
            constant += [] if name.startswith(UNNAMED) else [name]
        elif not leaks.is_identifier(covariate, column):
            covariates.append(covariate)
        elif covariate.levels or name.startswith(UNNAMED):
            warnings.append(f"Covariate {name!r} is a row identifier, so it was left out.")
        else:
            covariates.append(covariate)
            warnings.append(
                f"Covariate {name!r} looks like a row identifier. If it is one, leave it out: exclude=[{name!r}]."
            )
    if not covariates:
        raise DeconfoundError(f"There is nothing to adjust for: {listing(names)} are constant or identify rows.")
    if wild := [covariate.name for covariate in covariates if covariate.fences]:
        warnings.append(
            f"A few values of {listing(wild)} lie so far from the rest that they were drawn in, keeping their order. "
            "If they are codes for a missing value, empty those cells."
        )
    if constant:
        warnings.append(f"Left out as constant or empty: {listing(constant)}.")
    encoding = Encoding(covariates)
    limits.check_columns(len(encoding.features) // 2)
    return encoding, warnings


def _check_leaks(
    seen: Survey,
    included: np.ndarray,
    encoding: Encoding,
    treatment: Variable,
    t: np.ndarray,
    outcome: Variable,
    y: np.ndarray,
) -> list[str]:
    picked = np.flatnonzero(included[seen.sampled])
    if len(picked) > LEAK_ROWS:  # rare arms and events keep their share of the look
        kinds = t[seen.sampled[picked]] * bool(treatment.levels) * 2 + (y[seen.sampled[picked]] == 1) * bool(
            outcome.levels
        )
        groups = [picked[kinds == kind] for kind in np.unique(kinds)]
        picked = np.sort(np.concatenate([group[:: 1 + len(group) * len(groups) // LEAK_ROWS] for group in groups]))
    table = seen.sample.select([covariate.name for covariate in encoding.covariates]).take(picked)
    t, y = t[seen.sampled[picked]], y[seen.sampled[picked]]
    arms = range(len(treatment.levels) if len(treatment.levels) > 2 else len(treatment.levels) // 2)
    targets = [("treatment", treatment.name, values) for values in [(t == arm).astype(float) for arm in arms] or [t]]
    codes = {c.name: parsing.levels(table[c.name])[0] + 1 for c in encoding.covariates if c.levels}
    x = encoding.transform(table, [covariate.style for covariate in encoding.covariates])
    return leaks.check(encoding, x, codes, [*targets, ("outcome", outcome.name, y)])
