"""The effect in each row, of the study or of a new table, with its interval."""

from functools import partial

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, Table
from deconfound.diagnostics.effect_correction import corrected_effects, corrected_predictor
from deconfound.diagnostics.effect_errors import ErrorModel, errors_of, std_errors
from deconfound.diagnostics.peers import PeerModel, peers_of
from deconfound.fit import Predictor
from deconfound.inference.estimates import quantile
from deconfound.study.mapping import for_all_rows
from deconfound.study.new_rows import NewRows

QUESTION = "individual_effects() of the study's own rows"


def _answers(
    predictor: Predictor, errors: tuple[ErrorModel, ...] | None, peers: PeerModel | None, x: np.ndarray
) -> np.ndarray:
    """Effects, their standard errors, and whether the row has peers in every arm."""
    effects = predictor.effects(x)
    spreads = std_errors(errors, x) if errors else np.full(effects.shape, np.nan)
    return np.c_[effects, spreads, peers(x).all(1) if peers else np.ones(len(x))]


def _of_new_rows(analysis: Analysis, new: NewRows) -> np.ndarray:
    ask = partial(_answers, corrected_predictor(analysis), errors_of(analysis).model, peers_of(analysis).model)
    answers = for_all_rows("Predicting", new.matrix, ask, 2 * len(analysis.contrasts) + 1, analysis.n_jobs)
    answers[:, -1] *= new.familiar
    return answers


def _of_own_rows(analysis: Analysis) -> np.ndarray:
    """The same for every input row; NaN if it was left out, or had no outcome."""
    by_row = analysis.by_row(QUESTION)
    effects = corrected_effects(analysis, QUESTION)
    errors, peers = errors_of(analysis).own, peers_of(analysis).own
    supported = ~np.isnan(effects).any(1) & (True if peers is None else peers.all(1))
    own = np.c_[effects, np.full(effects.shape, np.nan) if errors is None else errors, supported]
    answers = np.full((len(by_row.roster.included), own.shape[1]), np.nan)
    answers[by_row.roster.included] = np.where(by_row.described.observed[:, None], own, np.nan)
    return answers


def _stacked(new: NewRows | None, analysis: Analysis) -> Table:
    """All the rows for the first contrast, then for the next."""
    answers = _of_own_rows(analysis) if new is None else _of_new_rows(analysis, new)
    arms = sorted(analysis.contrasts)
    frames = []
    for arm in analysis.contrasts:
        headline = analysis.estimates[arm]
        effect, std_error = answers[:, arms.index(arm)], answers[:, len(arms) + arms.index(arm)]
        margin = quantile(analysis.outline.spec.level, headline.df) * std_error
        value, low, high = np.clip([effect, effect - margin, effect + margin], -headline.limit, headline.limit)
        columns = {"estimate": value, "std_error": std_error, "ci_low": low, "ci_high": high}
        frames.append(pd.DataFrame(columns | {"supported": answers[:, -1] == 1}))
    return Table(pd.concat(frames, ignore_index=True))


def row_effects(analysis: Analysis, new: NewRows | None = None) -> dict[str, np.ndarray]:
    """The columns of `individual_effects`."""
    table = analysis.answered(partial(_stacked, new)).frame
    arms = list(analysis.contrasts)
    by_arm = {name: np.split(column.to_numpy(), len(arms)) for name, column in table.items()}
    supported = by_arm.pop("supported")[0]
    columns: dict[str, np.ndarray] = {}
    for k, arm in enumerate(arms):
        suffix = f"_{analysis.outline.treatment.levels[arm]}" if len(arms) > 1 else ""
        columns |= {f"{name}{suffix}": parts[k] for name, parts in by_arm.items()}
    return columns | {"supported": supported}
