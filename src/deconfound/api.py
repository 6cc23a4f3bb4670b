"""The entry points: `estimate`, `did`, `longitudinal`, `inspect` and `load`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from deconfound import tasks
from deconfound.analysis import Analysis
from deconfound.decisions.plan import Plan
from deconfound.errors import DeconfoundError
from deconfound.family import Family
from deconfound.io.names import Names, tidy
from deconfound.registry import design_for
from deconfound.report.wording import sentence
from deconfound.result import Result
from deconfound.result.notebook import showing_progress
from deconfound.result.policy import Policy
from deconfound.result.several import Results
from deconfound.storage.file import read
from deconfound.study.spec import AMOUNTS, CODES, Role, Spec, as_names

if TYPE_CHECKING:
    from deconfound import CausalEGM, Matching, Stack

TRAINING = ("deconfound.nuisance.stack", "deconfound.learners.egm.training", "lightgbm")  # slow to import


def estimate(
    data: Any,
    treatment: str,
    outcome: str | Iterable[str],
    covariates: str | Iterable[str],
    *,
    exclude: str | Iterable[str] = (),
    categorical: str | Iterable[str] = (),
    missing: Mapping[str, Any] | None = None,
    method: "str | Stack | CausalEGM | Matching" = "auto",
    estimand: str = "ate",
    control: Any = None,
    event: Any = None,
    treatment_type: str | None = None,
    weights: str | None = None,
    cluster: str | Iterable[str] | None = None,
    id: str | None = None,
    missing_outcome: str | None = None,
    time: str | Iterable[str] | None = None,
    horizon: float | None = None,
    censored: Any = (),
    competing: Any = (),
    propensity: float | str | Mapping[Any, float | str] | None = None,
    instrument: str | None = None,
    per: str | None = None,
    strata: str | None = None,
    auxiliary: str | Iterable[str] = (),
    blanks: str | Mapping[str, str] = "either",
    ignore: str | Iterable[str] = (),
    negative_controls: str | Iterable[str] = (),
    labels: Mapping[str, str] | None = None,
    subgroups: str | Iterable[str] = (),
    level: float = 0.95,
    seed: int = 0,
    n_jobs: int | None = None,
) -> Any:
    """Estimate the effect of `treatment` on `outcome`, adjusting for `covariates`.

    Args:
        data: A path, or a pandas, polars or Arrow table. It is never modified.
        treatment: The column with the arms or the dose.
        outcome: A numeric or two-valued column, or a list of them.
        covariates: Names or patterns of columns fixed before treatment. "*" is every other column.
        exclude: Names or patterns to take out of `covariates`.
        categorical: Number-coded categories. Text columns need no declaration.
        missing: Codes that mean missing, by column name or pattern, as in {"income": [-99, "refused"]}.
            An empty list says that a column has none.
        method: "auto", "egm", "egm-paper", "autoencoder" or "propensity-net"; or a configured
            `Stack`, `CausalEGM` or `Matching`.
        estimand: "ate", "att", "atc" or "overlap".
        control: The reference arm. Inferred for 0/1, booleans and yes/no only.
        event: The level of a two-valued outcome that counts as 1. Inferred likewise. With several outcomes,
            it may be a mapping by outcome.
        treatment_type: "discrete" or "continuous". Inferred where that is clear.
        weights: The column of sampling weights.
        cluster: The column that groups dependent rows, or two such columns.
        id: The column that names rows in the output.
        missing_outcome: "correct" for missing outcomes, "drop" their rows, or read them as "zero". By default they are
            corrected for, unless the table suggests that a blank means zero: then you are asked.
        time: For a survival study, the column of follow-up times, or two columns of dates, between which days are
            counted. `outcome` is then the status at the end of follow-up, and `event` a status or a list.
        horizon: The time at which a survival study's risks are compared.
        censored: The statuses that mean that follow-up ended without an event.
        competing: The statuses of events that preclude the one of interest.
        propensity: An experiment's known assignment: the chance of the arm that is not the control, as a number or a
            column; or a mapping from each arm to one of those. `covariates` may then be empty.
        instrument: The column of an offer, or of a natural experiment, that sways the treatment and nothing else. The
            estimate is then the effect among compliers, and `propensity` is the instrument's.
        per: A total to divide the outcome's total by, as in clicks per session. The treatment may change both.
        strata: The column of a survey's strata. `cluster` is then the sampling unit, numbered within them.
        auxiliary: Columns that were measured after treatment, and serve only to correct for missing outcomes.
        blanks: Why confounders are blank: "at-random" if the value existed and may have swayed the treatment, or
            "unmeasured" if it swayed no one; or a mapping by column. With "either", intervals span both analyses.
        ignore: Checks to skip. A refusal that rests on a guess gives its check's name.
        negative_controls: Outcomes that the treatment cannot have caused, as a check.
        labels: Names for display, by column. By default, a Stata, SPSS or SAS file's own.
        subgroups: Columns whose subgroups the report shows.
        level: The intervals' confidence level.
        seed: Fixes every random choice.
        n_jobs: How many tasks run at once; all cores by default. It never changes the answer.

    Returns:
        A `Result`; or for a list of outcomes, `Results`: a mapping from each to its `Result`.

    Examples:
        >>> import deconfound as dc
        >>> study = dc.datasets.binary(500, 4)
        >>> result = dc.estimate(study.data, treatment="t", outcome="y", covariates="x*")
        >>> bool(abs(result.estimate - study.ate) < 3 * result.std_error)
        True
    """
    return _run(locals())


def did(
    data: Any,
    treatment: str,
    outcome: str | Iterable[str],
    covariates: str | Iterable[str] = (),
    *,
    period: str,
    unit: str | None = None,
    start: Any = None,
    comparison: str = "not-yet",
    anticipation: int = 0,
    exclude: str | Iterable[str] = (),
    categorical: str | Iterable[str] = (),
    missing: Mapping[str, Any] | None = None,
    method: "str | Stack" = "auto",
    control: Any = None,
    event: Any = None,
    weights: str | None = None,
    cluster: str | Iterable[str] | None = None,
    strata: str | None = None,
    missing_outcome: str | None = None,
    ignore: str | Iterable[str] = (),
    negative_controls: str | Iterable[str] = (),
    labels: Mapping[str, str] | None = None,
    subgroups: str | Iterable[str] = (),
    level: float = 0.95,
    seed: int = 0,
    n_jobs: int | None = None,
) -> Any:
    """Estimate the effect of a treatment that reaches units at some dates and then stays, by difference in differences.

    It assumes that, without the treatment, units with the same covariates would have had parallel trends. Arguments
    that are not described here are as for `estimate`.

    Args:
        data: A path or a table, with a row for each unit and period.
        treatment: The column that is 0 or 1 in each row; or that has each unit's first treated period, with a blank for
            never, or 0 if no period is 0; or, with `start`, that flags the group which begins then.
        outcome: A numeric or two-valued column, or a list of them.
        covariates: Names or patterns of columns on which trends may depend. Their values are taken from before
            treatment.
        period: The column of numbers or dates.
        unit: The column that says whose row it is. Without it the rows are repeated cross-sections, and a treatment by
            row takes its cohorts from `cluster`.
        start: The period in which the flagged group is first treated.
        comparison: Whom the treated are compared with: those "not-yet" treated, or those "never" treated.
        anticipation: For how many periods before treatment it may already have had an effect.

    Returns:
        A `Result`, whose `estimate` is the effect on the treated, averaged over their treated periods; or for a list of
        outcomes, `Results`.

    Examples:
        >>> import deconfound as dc
        >>> study = dc.datasets.panel(300)
        >>> linear = dc.Stack(["linear"])
        >>> result = dc.did(study.data, "t", "y", "x*", unit="unit", period="period", method=linear)
        >>> bool(abs(result.estimate - study.ate) < 3 * result.std_error)
        True
    """
    if period is None:
        raise DeconfoundError("Name the column of periods: period=...")
    return _run(locals())


def longitudinal(
    data: Any,
    treatment: str,
    outcome: str | Iterable[str],
    covariates: str | Iterable[str],
    *,
    unit: str,
    period: str | Iterable[str],
    horizon: float,
    strategies: Mapping[str, Any] | None = None,
    step: float | None = None,
    eligible: str | None = None,
    final: bool = False,
    exclude: str | Iterable[str] = (),
    categorical: str | Iterable[str] = (),
    missing: Mapping[str, Any] | None = None,
    method: "str | Stack" = "auto",
    control: Any = None,
    event: Any = None,
    censored: Any = (),
    competing: Any = (),
    weights: str | None = None,
    cluster: str | Iterable[str] | None = None,
    strata: str | None = None,
    ignore: str | Iterable[str] = (),
    labels: Mapping[str, str] | None = None,
    subgroups: str | Iterable[str] = (),
    level: float = 0.95,
    seed: int = 0,
    n_jobs: int | None = None,
) -> Any:
    """Compare strategies for a treatment that starts, stops or switches over time.

    It assumes that each period's treatment and drop-out depend only on the recorded history. Arguments that are not
    described here are as for `estimate`.

    Args:
        data: A path or a table, with a row for each unit and period. A row holds the covariates as they were when the
            period began, then the treatment, and then the outcome by its end. A unit whose rows stop early, with no
            event, is censored.
        treatment: The column with each row's arm.
        outcome: A status or a two-valued column, which is an event; or a numeric one, which is read at the horizon.
        covariates: Names or patterns of columns, which may change over time.
        unit: The column that says whose row it is.
        period: A column of numbers or dates; or two, for the start and the end of each interval.
        horizon: The number of periods after which the strategies are compared; with `step`, a time.
        strategies: A mapping from each name to an arm, to a list of arms by period, or to a column that holds what the
            strategy would give in each row. "observed", in a list or a column, leaves that period's treatment as it
            would naturally be. For a treatment of 0 and 1, the default is always against never.
        step: The length of a period. Without it, each value of `period` is one.
        eligible: A column of 0 and 1. Time runs from each unit's first eligible row, and earlier rows are history.
        final: Whether to read a two-valued outcome in the horizon's row, rather than as an event.
        control: The reference strategy.

    Returns:
        A `Result`, with strategies for arms.

    Examples:
        >>> import deconfound as dc
        >>> data = dc.datasets.visits(600).data
        >>> settings = {"unit": "patient", "period": "month", "horizon": 2, "method": dc.Stack(["linear"])}
        >>> result = dc.longitudinal(data, "on_drug", "died", "cd4", **settings)
        >>> result.effects["contrast"][0]
        'risk difference: always vs never'
    """
    if period is None or horizon is None:
        raise DeconfoundError("Name the column of periods and the horizon: period=..., horizon=...")
    return _run(locals())


def _jobs(n_jobs: Any) -> int | None:
    if n_jobs is None:
        return None
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise DeconfoundError(f"n_jobs must be None, or a whole number other than 0. It is {n_jobs!r}.")
    return int(n_jobs)


def _run(arguments: dict[str, Any]) -> Result | Results:
    """From all the arguments of an entry point."""
    asked = dict(arguments)
    data = asked.pop("data")
    n_jobs = _jobs(asked.pop("n_jobs"))
    with tasks.workers_importing(TRAINING, n_jobs):
        from deconfound.designs.methods import resolve
        from deconfound.running import analyse
    method, estimator = resolve(asked.pop("method"))
    # Matching treats the columns that it matches exactly as covariates.
    asked["covariates"] = tuple(dict.fromkeys(as_names(asked["covariates"]) + (estimator.exact or ())))
    with showing_progress():
        family = analyse(data, _specs(asked), method, estimator, n_jobs=n_jobs)
    return Result(*family.analyses.values()) if isinstance(asked["outcome"], str | Integral) else Results(family)


def _specs(arguments: dict[str, Any]) -> list[Spec]:
    """One for each outcome, and then for each negative control."""
    outcomes = as_names(arguments["outcome"])
    controls = as_names(arguments.get("negative_controls"))
    names = [*outcomes, *controls]
    if not outcomes or len(set(map(tidy, names))) < len(names):
        raise DeconfoundError("Name at least one outcome, and each outcome and negative control once.")
    event = arguments["event"]
    events = dict.fromkeys(outcomes, event)
    if isinstance(event, Mapping):
        events = {Names(names).find(str(name), "an outcome in `event`"): level for name, level in event.items()}
    for_controls = design_for(arguments).for_negative_control(arguments)
    specs = []
    for name in names:  # each spec stands alone, so it leaves the other outcomes out of its patterns
        exclude = as_names(arguments["exclude"]) + tuple(other for other in outcomes if other != name)
        shared = for_controls if name in controls else arguments
        own = shared | {"outcome": name, "event": events.get(name), "exclude": exclude}
        specs.append(design_for(own).spec_of(own))
    return specs


def inspect(
    data: Any,
    treatment: str | None = None,
    outcome: str | Iterable[str] | None = None,
    covariates: str | Iterable[str] | None = None,
    *,
    exclude: str | Iterable[str] = (),
    categorical: str | Iterable[str] = (),
    missing: Mapping[str, Any] | None = None,
    control: Any = None,
    event: Any = None,
    treatment_type: str | None = None,
    weights: str | None = None,
    cluster: str | Iterable[str] | None = None,
    id: str | None = None,
    missing_outcome: str | None = None,
    time: str | Iterable[str] | None = None,
    horizon: float | None = None,
    censored: Any = (),
    competing: Any = (),
    propensity: float | str | Mapping[Any, float | str] | None = None,
    instrument: str | None = None,
    per: str | None = None,
    strata: str | None = None,
    auxiliary: str | Iterable[str] = (),
    blanks: str | Mapping[str, str] = "either",
    ignore: str | Iterable[str] = (),
    negative_controls: str | Iterable[str] = (),
    unit: str | None = None,
    period: str | Iterable[str] | None = None,
) -> pd.DataFrame:
    """Show how each column would be read, without training anything.

    Args:
        data: A path or a table. The other arguments are those of `estimate`, and are all optional.
        unit: As for `did` and `longitudinal`.
        period: Likewise. With it, the table may have several rows for each unit.

    Returns:
        A row for each column: `column`, `role`, `read_as`, `blanks`, `values` and `doubt`. A doubt is the message
        with which `estimate` would refuse, and is empty otherwise.

    Examples:
        >>> import deconfound as dc
        >>> dc.inspect({"price": ["1,50 €", "2,25 €", "3,10 €"]})["read_as"][0]
        'numbers, in €, with decimal commas'
    """
    arguments = {key: value for key, value in locals().items() if key != "data"}
    from deconfound.study import inspection

    names = as_names(covariates)
    first, *others = as_names(outcome) or [None]
    arguments |= {"outcome": first, "negative_controls": (*others, *as_names(negative_controls))}
    arguments |= {"covariates": names or ("*",), "event": event.get(first) if isinstance(event, Mapping) else event}
    del arguments["unit"], arguments["period"]
    spec = design_for(arguments).spec_of(arguments)
    if period is not None:
        long = {"unit": Role.of(unit, CODES), "period": Role.of(period, AMOUNTS)}
        spec = replace(spec, own_roles={name: role for name, role in long.items() if role.columns})
    table = inspection.inspect(data, spec, chosen=bool(names), whole=period is None)
    table.attrs["notes"] = [sentence(each) for each in table.attrs.get("notes", ())]
    return table


def load(path: str | os.PathLike[str]) -> Any:
    """Open a file that `save` wrote, in this release or an earlier one. That never runs code from the file.

    Args:
        path: The file.

    Returns:
        What was saved.

    Examples:
        >>> import deconfound as dc
        >>> data = dc.datasets.binary(500, 4).data
        >>> result = dc.estimate(data, "t", "y", "x*", method=dc.Stack(["linear"]))
        >>> result.save("model.deconfound")
        >>> dc.load("model.deconfound").n_used
        500
    """
    content = read(Path(path).expanduser())
    if isinstance(content, Family):
        return Results(content)
    if isinstance(content, Plan):
        return Policy(content)
    if not isinstance(content, Analysis):
        raise DeconfoundError(f"{path} is not a result saved by deconfound.")
    return Result(content)
