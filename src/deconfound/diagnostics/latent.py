"""What a CausalEGM has learned: its losses, its latent blocks, and which covariates feed each."""

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, NotApplicable, Table, remembered
from deconfound.findings import finding
from deconfound.learners.egm.model import EGMModel, input_shares
from deconfound.nuisance.models import Fitted

BLOCKS = ("z0", "z1", "z2", "z3")
ROWS = 500


def _network(analysis: Analysis) -> tuple[Fitted, EGMModel]:
    fitted = analysis.source and analysis.source.fit.egm
    if not fitted or not isinstance(fitted.model, EGMModel):
        raise NotApplicable("This method trained no CausalEGM.")
    return fitted, fitted.model


def _some_rows(analysis: Analysis) -> tuple[np.ndarray, np.ndarray]:
    """The network's inputs and the treatment, for about as many rows of each arm."""
    fitted = _network(analysis)[0]
    study = analysis.origin("latent()").study
    t = study.rows.t
    arm = analysis.exposure.arm_numbers(t)
    groups = [np.flatnonzero(arm == k)[:100_000] for k in range(arm.max() + 1)]
    index = np.concatenate([group[:: 1 + len(group) * len(groups) // ROWS] for group in groups])
    return fitted.features(study.matrix.take(index)), t[index]


@remembered
def latent(analysis: Analysis) -> Table:
    """Each covariate's share in each block."""
    fitted, model = _network(analysis)
    names = [feature.column for feature in analysis.outline.encoding.features]
    shares = pd.DataFrame(
        input_shares(model, _some_rows(analysis)[0], fitted.features.slopes(len(names))), columns=BLOCKS
    )
    table = shares.loc[:, np.array(model.config.latent) > 0].groupby(pd.Series(names, name="covariate")).sum()
    table = table.iloc[np.argsort(-table.max(axis=1).to_numpy(), kind="stable")].reset_index()
    return Table(table, [finding("latent", leaders=table.nlargest(3, "z0")["covariate"].tolist())])


@remembered
def losses(analysis: Analysis) -> Table:
    return Table(pd.DataFrame(_network(analysis)[1].history))


@remembered
def confounder_block(analysis: Analysis) -> Table:
    """`group, p10, p25, p50, p75, p90`: where the arms, or the doses' quarters, lie along z0's main direction."""
    model = _network(analysis)[1]
    x, t = _some_rows(analysis)
    z = model.encode(x)[:, : model.config.latent[0]]
    z = z - z.mean(0)
    values = z @ np.linalg.svd(z, full_matrices=False)[2][0]
    groups, names = analysis.exposure.strata(t)
    table = pd.Series(values).groupby(groups).quantile(np.array([0.1, 0.25, 0.5, 0.75, 0.9])).unstack()
    table = table.set_axis(["p10", "p25", "p50", "p75", "p90"], axis=1).set_axis([names[k] for k in table.index])
    return Table(table.reset_index(names="group"))
