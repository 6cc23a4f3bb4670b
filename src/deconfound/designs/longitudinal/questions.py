"""The checks of a study of strategies, with their verdicts; and what is asked of its units' scores."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, NotApplicable, Table
from deconfound.designs.longitudinal.record import Record
from deconfound.diagnostics.balance import BALANCED
from deconfound.diagnostics.subgroups import FEWEST_ROWS, Within
from deconfound.findings import finding
from deconfound.inference.effects import NO_RISK
from deconfound.inference.estimates import Estimates, quantile
from deconfound.inference.sampling import Sampling
from deconfound.study.study import Outline

FEWEST_CLUSTERS = 3  # among a subgroup's followers, as in each arm of any study


def adherence(record: Record) -> Table:
    last = record["adherence"].groupby("strategy", sort=False).tail(1).to_dict("records")
    findings = [
        finding("adherence", **{name: line[name] for name in ("strategy", "followers", "effective_size")})
        for line in last
    ]
    return Table(record["adherence"], findings)


def balance(record: Record, outline: Outline) -> Table:
    """Late periods have few followers, so a difference counts only if it is also beyond chance, by Šidák's rule."""
    table = record["balance"]
    beyond_chance = quantile(outline.spec.level ** (1 / len(table)), np.inf) * table["std_error"]
    excess = table["after"].abs() - np.maximum(beyond_chance, BALANCED)
    if excess.max() <= 0:
        sizes = {side: float(table[side].abs().mean()) for side in ("before", "after")}
        return Table(
            table, [finding("periods_balanced", limit=BALANCED, mean_before=sizes["before"], mean_after=sizes["after"])]
        )
    worst = table.to_dict("records")[int(excess.argmax())]
    facts = {"name": worst["covariate"], "strategy": worst["strategy"], "time": worst["time"], "size": worst["after"]}
    return Table(table, [finding("periods_unbalanced", count=int((excess > 0).sum()), limit=BALANCED, **facts)])


def natural_course(record: Record, outline: Outline) -> Table:
    table = record["natural_course"]
    last = table.to_dict("records")[-1]
    differ = not last["ci_low"] <= last["observed"] <= last["ci_high"]
    facts = {"estimate": last["estimate"], "observed": last["observed"], "binary": bool(outline.outcome.levels)}
    return Table(table, [finding("natural_course", differ=differ, **facts)])


def at_time_zero(analysis: Analysis) -> Analysis:
    """As a study of the treatment at time zero, which is what Table 1 describes."""
    first = analysis.outline.own["first treatment"]
    if len(first.levels) < 2:
        raise NotApplicable("Table 1 compares the arms at time zero, and then every unit had the same one.")
    return replace(analysis, outline=replace(analysis.outline, treatment=first))


def scores(analysis: Analysis) -> Table:
    by_row = analysis.by_row("scores()")
    strategies = analysis.outline.treatment
    found = by_row.scores
    assert found.folds is not None
    columns = {"unit": by_row.roster.labels(), "weight": found.rows.weight, "fold": found.folds[0]}
    for arm in strategies.order:
        name = strategies.levels[arm]
        columns |= {f"followed_{name}": found.received[:, arm], f"outcome_{name}": found.predicted[:, arm]}
    for arm in analysis.contrasts:
        name = "score" if len(analysis.contrasts) == 1 else f"score_{strategies.levels[arm]}"
        columns[name] = found.predicted[:, arm] - found.predicted[:, strategies.chosen]
    return Table(pd.DataFrame(columns))


def within_subgroups(analysis: Analysis, codes: np.ndarray, *, ratios: bool) -> Iterator[Within]:
    """The means of the units' scores, in each subgroup where enough follow both strategies."""
    found = analysis.by_row("subgroups()").scores
    rows = found.rows
    sampling = Sampling.of(found.rows)

    def enough(among: np.ndarray) -> bool:
        clusters = np.inf if rows.cluster is None else len(np.unique(rows.cluster[among]))
        return among.sum() >= FEWEST_ROWS and clusters >= FEWEST_CLUSTERS

    def means(group: int, arm: int) -> Estimates:
        share = rows.weight * (codes == group) / (rows.weight @ (codes == group))
        pair = found.predicted[:, [arm, found.control]]
        return Estimates.of(share @ pair, sampling.left_out(share[:, None] * (pair - share @ pair), share), sampling)

    for arm in analysis.contrasts:
        followers = found.received[:, [arm, found.control]].T
        pairs = {k: means(k, arm) for k in np.unique(codes) if all(enough(own & (codes == k)) for own in followers)}
        if pairs:
            differences = [pair.contrast([1, -1]) for pair in pairs.values()]
            yield Within("difference", arm, np.array(list(pairs)), Estimates.stack(differences))
        positive = {k: pair for k, pair in pairs.items() if pair.values.min() > NO_RISK}
        if ratios and positive:
            logs = [p.transform(np.log(p.values[0] / p.values[1]), [1, -1] / p.values) for p in positive.values()]
            yield Within("ratio", arm, np.array(list(positive)), Estimates.stack(logs))
