"""How the effect varies with named columns: as a smooth function of one, or as a linear summary of several.

Both project the doubly robust scores, so their intervals hold whether or not the learners found that variation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, Table, remembered
from deconfound.errors import DeconfoundError, listing
from deconfound.findings import Finding, finding
from deconfound.inference.effects import effect_row
from deconfound.inference.estimates import Estimate, Estimates, effective_size
from deconfound.inference.projection import Projection, indicator_basis
from deconfound.inference.scores import Scores
from deconfound.io import parsing
from deconfound.io.names import Names, plain

OTHER, MISSING = "(other levels)", "(missing)"
FEWEST_ROWS = 10  # in each arm, for an estimate
FEWEST_UNITS = 3  # with fewer, a variance has no degrees of freedom to speak of
MOST_LEVELS, MOST_TERMS, MOST_KNOTS, COMPONENTS = 30, 100, 10, 3  # as many as anyone would read
MOST_NUMBERS = 6  # distinct ones, which are then shown as levels
TAIL = 0.025  # of the rows lie beyond each outer knot, where the curve is straight
POINTS, POINTS_AT_ONCE = 101, 500
CURVE_COLUMNS = (
    *("estimate", "std_error", "ci_low", "ci_high", "band_low", "band_high"),
    *("slope", "supported", "contrast"),
)


@dataclass(frozen=True)
class Modifier:
    """A column of the analysed rows: as numbers, NaN where blank; or as the numbers of `levels`, -1 where blank."""

    name: str
    values: np.ndarray
    levels: list[str] | None = None
    dated: bool = False


def _components(analysis: Analysis, name: str) -> list[Modifier]:
    """The leading principal components of a text's topics, or of a column of vectors, standardised."""
    matrix = analysis.origin("A modifier").described.matrix
    columns = np.array(matrix.encoding.columns(name, "topic", "number"))
    x = matrix.take(np.arange(matrix.shape[0]), columns)
    axes = np.linalg.eigh(np.cov(x[:: 1 + len(x) // 20_000].T).reshape(len(columns), -1))[1][:, ::-1][:, :COMPONENTS]
    values = x @ (axes * np.sign(axes.sum(0) + 1e-12))
    return [Modifier(f"{name} (component {k})", each / each.std()) for k, each in enumerate(values.T, 1)]


def read_modifier(analysis: Analysis, name: str, question: str) -> list[Modifier]:
    import pyarrow as pa

    outline, study = analysis.outline, analysis.origin(question).study
    name = Names(study.source.columns).find(name, "asked for")
    after = (outline.treatment.name, outline.outcome.name, *np.atleast_1d(outline.spec.time or ()))
    if name in after or plain(name) in map(plain, after[2:]):
        raise DeconfoundError(f"{question} takes columns that were fixed before treatment, so not {name!r}.")
    covariate = next((each for each in outline.encoding.covariates if each.name == name), None)
    if covariate and covariate.style in (parsing.WORDS, parsing.VECTOR):
        return _components(analysis, name)
    column = study.source.column(name).filter(study.roster.included)
    style = covariate.style if covariate else parsing.styles_of(pa.table({name: column}), ())[name]
    if style in (parsing.WORDS, parsing.VECTOR):
        raise DeconfoundError(f"{name!r} holds text or vectors, which {question} takes only if they are a covariate.")
    if style == parsing.LEVELS:
        return [Modifier(name, *parsing.levels(column))]
    values = covariate.numbers(column, style) if covariate else parsing.numbers(name, column, style)
    return [Modifier(name, values, dated=parsing.is_moment(column, style))]


def _sizes(scores: Scores, codes: np.ndarray, count: int) -> np.ndarray:
    """For each code, the rows with an outcome in its scarcest arm; or 0 if too few clusters or members have it."""
    rows = scores.rows
    sides = scores.sides & rows.observed
    sizes = np.min([np.bincount(codes, own, count) for own in sides], 0) / scores.rows_per_comparison
    enough = np.bincount(codes, scores.population > 0, count) >= FEWEST_UNITS
    if rows.cluster is not None:
        cells = pd.unique(rows.cluster.astype(np.int64) * count + codes)
        enough &= np.bincount(cells % count, minlength=count) >= FEWEST_UNITS
    return sizes * enough


def _pooled(scores: Scores, modifier: Modifier) -> tuple[np.ndarray, list[str]]:
    """Each row's level and the levels' names, with those pooled that are too small to estimate, and so to name."""
    names = [*(modifier.levels or ()), MISSING]
    codes = modifier.values % len(names)
    sizes = _sizes(scores, codes, len(names))
    kept = [k for k in np.argsort(-sizes, kind="stable")[:MOST_LEVELS].tolist() if sizes[k] >= FEWEST_ROWS]
    order = pd.to_numeric(pd.Series(names, dtype=object), errors="coerce").fillna(np.inf).tolist()
    kept.sort(key=lambda k: (names[k] == MISSING, order[k], names[k]))
    place = np.full(len(names), len(kept))
    place[kept] = np.arange(len(kept))
    others = [OTHER] if (place[codes] == len(kept)).any() else []
    return place[codes], [names[k] for k in kept] + others


def _constancy(analysis: Analysis, chances: list[float], names: list[str]) -> list[Finding]:
    if not chances:
        return []
    p_value = min(min(chances) * len(chances), 1)
    code = "modifies" if p_value < 1 - analysis.outline.spec.level else "modifies_not"
    return [finding(code, names=names, p=p_value)]


def _joint_level(analysis: Analysis) -> float:
    """At which one contrast's band must hold, for all to hold at once by Sidak's rule."""
    return analysis.outline.spec.level ** (1 / len(analysis.contrasts))


def _limit(scores: Scores) -> float:
    return 1.0 if scores.binary else np.inf


def _curves(analysis: Analysis, name: str, points: Any, parts: dict[int, pd.DataFrame]) -> pd.DataFrame:
    for arm, part in parts.items():
        part.insert(0, "value" if name in CURVE_COLUMNS else name, points)
        if len(parts) > 1:
            part["contrast"] = analysis.contrasts[arm]
    return pd.concat(parts.values(), ignore_index=True)


def _places(modifier: Modifier, names: list[str], at: list[Any]) -> list[int]:
    """Of the levels that were asked for: by their exact spelling, or else in any letter case."""
    places = {plain(each): k for k, each in enumerate(names)}
    asked = [parsing.spelling(each) for each in at]
    if unknown := [each for each in asked if plain(each) not in places]:
        raise DeconfoundError(f"{modifier.name!r} has no estimate at {listing(unknown)}, only at {listing(names)}.")
    return [names.index(each) if each in names else places[plain(each)] for each in asked]


def _by_level(analysis: Analysis, modifier: Modifier, at: list[Any] | None, *, numeric: bool) -> Table:
    scores, level = analysis.by_row("effect_by()").scores, analysis.outline.spec.level
    codes, names = _pooled(scores, modifier)
    projection = Projection(scores, indicator_basis(codes))
    known = projection.identified & (_sizes(scores, codes, len(names)) >= FEWEST_ROWS)
    if not known.any():
        raise DeconfoundError(f"No level of {modifier.name!r} has {FEWEST_ROWS} rows in every arm.")
    shown = list(range(len(names))) if at is None else _places(modifier, names, at)
    parts, chances = {}, []
    for arm in analysis.contrasts:
        effects = projection.contrast(arm, np.eye(len(names))[known])
        columns = effects.columns(level, effects.band_level(_joint_level(analysis)), _limit(scores))
        table = pd.DataFrame(columns, np.flatnonzero(known)).reindex(shown).reset_index(drop=True)
        parts[arm] = table.assign(slope=np.nan, supported=known[shown])
        if len(effects) > 1:
            chances.append(effects.p_all_equal(independent=scores.rows.cluster is None))
    points: Any = [names[k] for k in shown]
    if numeric and not {OTHER, MISSING} & set(points):
        points = pd.to_numeric(points)
    return Table(_curves(analysis, modifier.name, points, parts), _constancy(analysis, chances, [modifier.name]))


def _points(modifier: Modifier, at: list[Any]) -> np.ndarray:
    try:
        if modifier.dated:
            at = list(
                (pd.to_datetime(pd.Series(at, dtype=str), format="ISO8601") - pd.Timestamp(0)) / pd.Timedelta(days=1)
            )
        points = np.asarray(at, float)
    except (TypeError, ValueError):
        points = np.array([np.nan])
    if not np.isfinite(points).all():
        raise DeconfoundError(f"For {modifier.name!r}, `at` takes {'ISO dates' if modifier.dated else 'numbers'}.")
    return points


def _knots(values: np.ndarray, size: float) -> np.ndarray:
    """They grow as the fifth root of the rows, so that the spline's bias falls faster than its band."""
    count = int(np.clip(min(1.6 * size**0.2, size / FEWEST_ROWS), 2, MOST_KNOTS))
    low, high = np.quantile(values, [TAIL, 1 - TAIL])
    if low == high:
        low, high = np.quantile(np.unique(values), [TAIL, 1 - TAIL])
    places = np.linspace(0, 1, count)
    # Between quantiles, which crowd where a skewed column does, and even steps, which waste knots on its tail.
    quantiles = np.quantile(np.r_[low, values[(values > low) & (values < high)], high], places)
    return 0.75 * quantiles + 0.25 * (low + places * (high - low))


def _natural_spline(knots: np.ndarray) -> Callable[..., np.ndarray]:
    """The basis whose coefficients are the values at the knots, or with `slopes` its derivative."""
    from scipy.interpolate import CubicSpline

    spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")

    def basis(points: np.ndarray, *, slopes: bool = False) -> np.ndarray:
        inside = points.clip(knots[0], knots[-1])
        return spline(inside, 1) if slopes else spline(inside) + spline(inside, 1) * (points - inside)[:, None]

    return basis


def _smooth(analysis: Analysis, modifier: Modifier, at: list[Any] | None) -> Table:
    scores, level = analysis.by_row("effect_by()").scores, analysis.outline.spec.level
    values = modifier.values
    blank = np.isnan(values)
    size = _sizes(scores, blank.astype(int), 2)[0] * effective_size(scores.rows.weight) / len(values)
    if size < FEWEST_ROWS:
        raise DeconfoundError(f"Too few rows have a value of {modifier.name!r} to draw a curve.")
    knots = _knots(values[~blank & (scores.population > 0)], size)
    basis = _natural_spline(knots)
    low, high = knots[[0, -1]]

    # Far values are drawn in, or a few of them would set the slope of a tail.
    terms = basis(np.nan_to_num(values, nan=low).clip(low - (high - low) / 2, high + (high - low) / 2))
    projection = Projection(scores, np.c_[terms * ~blank[:, None], blank] if blank.any() else terms)
    step = 10 ** np.floor(np.log10((high - low) / 100))  # the ends are rounded, so that neither is a row's own value
    grid = np.linspace(np.ceil(low / step) * step, np.floor(high / step) * step, POINTS)
    points = grid if at is None else _points(modifier, at)
    supported = (points >= low) & (points <= high) & _overlaps(scores, values, points, knots)
    parts, chances = {}, []
    for arm in analysis.contrasts:
        coef = projection.contrast(arm, np.eye(len(knots), projection.coef.shape[1])).without_rows()
        band_level = coef.band_level(_joint_level(analysis), basis(grid))
        blocks = np.array_split(points, 1 + len(points) // POINTS_AT_ONCE)
        tables = [coef.contrast(basis(some)).columns(level, band_level, _limit(scores)) for some in blocks]
        table = pd.concat(map(pd.DataFrame, tables), ignore_index=True)
        parts[arm] = table.assign(slope=basis(points, slopes=True) @ coef.values, supported=supported)
        chances.append(coef.p_all_equal())
    findings = _constancy(analysis, chances, [modifier.name])
    if blank.any():
        findings.append(finding("modifier_blank", name=modifier.name, rows=int(blank.sum())))
    if not supported.all():
        findings.append(finding("modifier_unsupported"))
    shown = pd.to_datetime(np.round(points * 86_400), unit="s") if modifier.dated else points
    return Table(_curves(analysis, modifier.name, shown, parts), findings)


def _overlaps(scores: Scores, values: np.ndarray, points: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Has every arm some rows within half a piece of the spline of each point?"""
    widths = np.diff(knots)
    reach = widths[(knots.searchsorted(points) - 1).clip(0, len(widths) - 1)] / 2
    ordered = [np.sort(values[own]) for own in scores.sides & scores.rows.observed]
    counts = [each.searchsorted(points + reach, "right") - each.searchsorted(points - reach) for each in ordered]
    return np.min(counts, 0) >= FEWEST_ROWS / 2


def effect_at(analysis: Analysis, name: str, at: list[Any] | None) -> Table:
    analysis.require_interval("effect_by()")
    modifier = read_modifier(analysis, name, "effect_by()")[0]
    if modifier.levels is not None:
        return _by_level(analysis, modifier, at, numeric=False)
    codes, distinct = pd.factorize(modifier.values)
    if len(distinct) > MOST_NUMBERS:
        return _smooth(analysis, modifier, at)
    names = [str(np.datetime64(int(each), "D")) if modifier.dated else parsing.spelling(each) for each in distinct]
    return _by_level(analysis, Modifier(modifier.name, codes, names), at, numeric=not modifier.dated)


@remembered
def effect_by(analysis: Analysis, name: str) -> Table:
    return effect_at(analysis, name, None)


def _terms(scores: Scores, modifier: Modifier) -> dict[str, np.ndarray]:
    """A number, with an indicator of its blanks; or an indicator for each level but the commonest."""
    name, values = modifier.name, modifier.values
    if modifier.levels is None:
        blank = np.isnan(values)
        if blank.all():
            return {name: np.zeros(len(values))}
        values = np.where(blank, np.nanmean(values), values)
        terms = {f"{name} (years since 1970)": values / 365.2425} if modifier.dated else {name: values}
        enough = _sizes(scores, blank.astype(int), 2)[1] >= FEWEST_ROWS
        return terms | ({f"{name} {MISSING}": blank} if enough else {})
    codes, names = _pooled(scores, modifier)
    sizes = _sizes(scores, codes, len(names))
    base = np.where(np.isin(names, [OTHER, MISSING]), 0, sizes).argmax()
    terms = {f"{name} = {each}": codes == k for k, each in enumerate(names) if k != base and sizes[k] >= FEWEST_ROWS}
    return terms or {name: np.zeros(len(values))}


def _independent(gram: np.ndarray) -> np.ndarray:
    """Which terms add something to those before them."""
    left = gram.copy()
    kept = np.zeros(len(gram), bool)
    for j in range(len(gram)):
        if left[j, j] > 1e-5:
            kept[j] = True
            left = left - np.outer(left[j], left[j]) / left[j, j]
    return kept


def _named(analysis: Analysis, names: tuple[str, ...]) -> list[str]:
    """A pattern stands for covariates, and a name for any column."""
    table = Names(analysis.origin("best_linear()").study.source.columns)
    covariates = Names([each.name for each in analysis.outline.encoding.covariates])
    found = [(covariates if table.is_pattern(name) else table).expand([name], "asked for") for name in names]
    return list(dict.fromkeys(each for matched in found for each in matched))


def _standardised(basis: np.ndarray, share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The basis, whose first column is 1; and the matrix that takes coefficients back to its own units and origins."""
    centre = np.r_[0, share @ basis[:, 1:]]
    scale = np.sqrt(share @ (basis - centre) ** 2)
    scale = np.where(scale > 1e-12 * np.abs(centre), scale, np.inf)
    back = np.diag(1 / scale)
    back[0] -= centre / scale
    return (basis - centre) / scale, back


def _lines(coef: Estimates, labels: np.ndarray, kept: np.ndarray, level: float) -> pd.DataFrame:
    found = dict(zip(np.flatnonzero(kept).tolist(), coef, strict=True))
    unknown = Estimate(np.nan, np.nan, np.nan)
    lines = [effect_row(str(label), found.get(j, unknown), level) for j, label in enumerate(labels)]
    return pd.DataFrame(lines).rename(columns={"contrast": "term"})


@remembered
def best_linear(analysis: Analysis, *names: str) -> Table:
    analysis.require_interval("best_linear()")
    chosen = _named(analysis, names)
    scores = analysis.by_row("best_linear()").scores
    modifiers = [each for name in chosen for each in read_modifier(analysis, name, "best_linear()")]
    terms = [pair for each in modifiers for pair in _terms(scores, each).items()]
    most = min(MOST_TERMS, int(2 * _sizes(scores, np.zeros(len(scores.residual), int), 1)[0] / FEWEST_ROWS))
    if len(terms) > most:
        raise DeconfoundError(f"That makes {len(terms):,} terms, and these rows allow {most}. Name fewer columns.")
    labels = np.array(["intercept", *(name for name, _ in terms)])
    share = scores.rows.weight * scores.population / (scores.rows.weight @ scores.population)
    basis, back = _standardised(np.stack([np.ones(len(share)), *(values for _, values in terms)], 1), share)
    kept = _independent(basis.T * share @ basis)
    projection = Projection(scores, basis[:, kept])
    frames, chances = [], []
    for arm, contrast in analysis.contrasts.items():
        coef = projection.contrast(arm, back[kept][:, kept]).without_rows()
        lines = _lines(coef, labels, kept, analysis.outline.spec.level)
        frames.append(lines.assign(contrast=contrast) if len(analysis.contrasts) > 1 else lines)
        if len(coef) > 1:
            chances.append(coef.take(np.arange(1, len(coef))).p_all_zero())
    findings = _constancy(analysis, chances, chosen)
    if not kept.all():
        findings.append(finding("terms_redundant", names=labels[~kept].tolist()))
    return Table(pd.concat(frames, ignore_index=True), findings)


def _recalled(question: Callable[..., Table], names: tuple[str, ...], analysis: Analysis) -> Table:
    """Under the columns' own spelling. A saved result answers what was asked, in any letter case that is no other's."""
    if analysis.source:
        table = Names(analysis.source.study.source.columns)
        return question(
            analysis, *(each if table.is_pattern(each) else table.find(each, "asked for") for each in names)
        )
    key = ": ".join((question.__name__, *names))
    covariates = {each.name for each in analysis.outline.encoding.covariates}
    twins = len({plain(each) for each in covariates}) < len(covariates)
    alike = [table for asked, table in analysis.tables.items() if plain(asked) == plain(key)]
    return alike[0] if len(alike) == 1 and not twins else question(analysis, *names)


def ask(analysis: Analysis, question: Callable[..., Table], *names: str) -> Table:
    """`effect_by` or `best_linear`, of columns as a person would name them."""
    return analysis.answered(partial(_recalled, question, names))
