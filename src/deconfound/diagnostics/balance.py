"""How the covariates differ between arms, or vary with the dose, before and after adjustment."""

import pandas as pd

from deconfound.analysis import Analysis, Table, remembered
from deconfound.diagnostics.measures import measured
from deconfound.findings import finding

BALANCED = 0.1  # the customary limit of a standardised difference


@remembered
def balance(analysis: Analysis) -> Table:
    """Standardised differences, or correlations with a dose, before and after adjustment."""
    outline = analysis.outline
    measures = measured(analysis).frame
    parts = []
    measures = measures[measures["label"] != ""]
    for arm in analysis.contrasts:
        named = {"arm": outline.treatment.levels[arm]} if len(analysis.contrasts) > 1 else {}
        sides = {side: measures[f"{side}_{arm}"].to_numpy() for side in ("before", "after")}
        parts.append(pd.DataFrame({"covariate": measures["label"].tolist()} | named | sides))
    table = pd.concat(parts, ignore_index=True)
    before, after = (table[side].abs().fillna(0) for side in ("before", "after"))  # an arm may have only blanks
    texts = [covariate.name for covariate in outline.encoding.covariates if covariate.vocabulary]
    largest = finding(
        analysis.exposure.largest_imbalance,
        before=[before.max(), table["covariate"][before.idxmax()]],
        after=[after.max(), table["covariate"][after.idxmax()]],
    )
    facts = [largest, finding("text_by_topics", names=texts)] if texts else [largest]
    if after.max() <= BALANCED:
        return Table(table, [finding("balanced", whole=not texts, limit=BALANCED), *facts])
    verdict = finding("unbalanced", measures=int((after > BALANCED).sum()), of=len(table), limit=BALANCED)
    return Table(table, [verdict, *facts, finding("rest_to_the_model")])
