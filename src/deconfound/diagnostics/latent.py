"""What a CausalEGM has learned: its losses, its latent blocks, and which covariates feed each."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from deconfound.diagnostics.verdict import with_verdict
from deconfound.learners.egm.model import EGMModel
from deconfound.learners.nets import layers
from deconfound.nuisance.crossfit import Fitted
from deconfound.table.study import Study

BLOCKS = ("z0", "z1", "z2", "z3")
ROWS = 500


@dataclass(frozen=True)
class Latent:
    history: pd.DataFrame
    codes: pd.DataFrame  # the leading direction of each block, for some rows, and their treatment
    feeds: pd.DataFrame

    @classmethod
    def of(cls, study: Study, fitted: Fitted) -> Self:
        model, rows = fitted.model, study.outline.rows
        assert isinstance(model, EGMModel)
        arms = len(study.outline.treatment.levels)
        groups = [np.flatnonzero(rows.t == arm) for arm in range(arms)] or [np.arange(len(rows.t))]
        index = np.concatenate([group[:100_000][:: 1 + len(group[:100_000]) * len(groups) // ROWS] for group in groups])
        x = fitted.features(study.design.take(index))
        z, (entry, *rest) = model.encode(x), model.nets["E"]

        # The Jacobian, by differences at the first layer's outputs, which are far fewer than its inputs.
        hidden, step = (model.scaler(x) @ entry["w"] + entry["b"]).astype(float), 1e-3
        tail = [{"w": np.eye(hidden.shape[1]), "b": np.zeros(hidden.shape[1])}, *rest]
        here = layers.forward_with_shortcut(tail, hidden, model.config.activation)
        slopes = np.stack(
            [
                layers.forward_with_shortcut(tail, hidden + step * axis, model.config.activation) - here
                for axis in tail[0]["w"]
            ]
        )

        names = fitted.features.sources([feature.column for feature in study.outline.encoding.features])
        codes, feeds, ends = {"treatment": rows.t[index]}, {}, np.r_[0, np.cumsum(model.config.latent)]
        for block, start, stop in zip(BLOCKS, ends, ends[1:], strict=False):
            if stop > start:
                own = slopes[:, :, start:stop].reshape(len(slopes), -1)
                energy = ((entry["w"] @ (own @ own.T)) * entry["w"]).sum(1)
                feeds[block] = energy / (energy.sum() + 1e-300)
                centred = z[:, start:stop] - z[:, start:stop].mean(0)
                codes[block] = centred @ np.linalg.svd(centred, full_matrices=False)[2][0]
        table = pd.DataFrame(feeds).groupby(pd.Series(names, name="covariate")).sum()
        table = table.iloc[np.argsort(-table.max(axis=1).to_numpy(), kind="stable")].reset_index()
        verdict = (
            f"The shared block z0 draws most on {', '.join(table.nlargest(3, 'z0')['covariate'])}. The outcome "
            "network also reads z1 and the treatment network z2; nothing forces a confounder into z0, so these "
            "shares describe the model and do not identify confounders."
        )
        return cls(pd.DataFrame(model.history), pd.DataFrame(codes), with_verdict(table, verdict))
