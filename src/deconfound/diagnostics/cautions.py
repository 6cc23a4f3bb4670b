"""Everything that a reader of the estimate should be warned of."""

from deconfound.analysis import Analysis, Table, remembered
from deconfound.diagnostics.comparison import tally
from deconfound.diagnostics.overlap import overlap
from deconfound.findings import Finding, finding

# These undermine the estimate itself.
ALARMS = {"poor_overlap", "poor_support", "earlier_alarm", "controls_failed", "assignment_mismatch"}
ALARMS |= {"arm_absent", "seldom_followed", "like_follow_up"}
FEWEST_EFFECTIVE_ROWS, FEWEST_EVENTS, FEWEST_CLUSTERS = 20, 5, 30  # the customary limits of normal approximations


@remembered
def cautions(analysis: Analysis) -> Table:
    outline, census, checked = analysis.outline, analysis.census, overlap(analysis)
    findings = [each for each in checked.findings if each.code in ALARMS]
    findings += _thin_arms(analysis, checked) if outline.treatment.levels else []
    name, dropped = outline.outcome.name, outline.exclusions.get("the outcome is missing")
    if missing := census.analysed - analysis.n_used:
        findings.append(finding("outcomes_corrected", name=name, rows=missing))
    if dropped:
        code = "outcomes_reweighted" if outline.spec.missing_outcome == "correct" else "outcomes_dropped"
        findings.append(finding(code, name=name, rows=dropped))
    if (count := min(census.clusters, default=FEWEST_CLUSTERS)) < FEWEST_CLUSTERS:
        findings.append(finding("few_clusters", clusters=count))
    findings += [*analysis.answer.findings, *outline.findings]
    return Table(findings=sorted(findings, key=lambda each: each.code not in ALARMS))


def _thin_arms(analysis: Analysis, checked: Table) -> list[Finding]:
    counts, treatment, findings = tally(analysis).frame.to_dict("records"), analysis.outline.treatment, []
    for arm, size in sorted(zip(treatment.order, checked.frame["effective_rows"], strict=True)):
        level, events = treatment.levels[arm], counts[arm].get("events")
        if size < FEWEST_EFFECTIVE_ROWS:
            findings.append(finding("small_arm", arm=level, rows=size))
        if events is not None and (count := min(events, counts[arm]["observed"] - events)) < FEWEST_EVENTS:
            findings.append(finding("few_events", arm=level, events=count))
    if count := int(checked.frame["weights_bounded"].sum()):
        findings.append(finding("weights_bounded", rows=count))
    return findings
