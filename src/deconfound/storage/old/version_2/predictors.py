"""Models of new rows, whose every class had a kind of its own."""

from collections.abc import Callable
from functools import partial
from typing import Any

from deconfound.decisions.rules import Reduced
from deconfound.diagnostics.effect_errors import ErrorModel
from deconfound.diagnostics.peers import PeerModel
from deconfound.learners.egm.anchor import ShrunkSplines
from deconfound.learners.egm.model import Config, EGMModel, TreatmentHead
from deconfound.learners.features import Features
from deconfound.learners.learner import Constant, OneAgainstRest, Regression
from deconfound.learners.nets.fitted import Encoder, Scorer
from deconfound.learners.sample import Arms, Dose, Unconditional
from deconfound.learners.surface import Surface
from deconfound.nuisance.models import Ensemble, Fitted
from deconfound.nuisance.units import Units
from deconfound.storage.old import predictors
from deconfound.storage.old.records import Old
from deconfound.storage.old.version_2 import converted, today

# Those that take a record's fields as they are.
CLASSES: dict[str, type] = {
    "no treatment": Unconditional,
    "arms": Arms,
    "dose": Dose,
    "regression": Regression,
    "one against the rest": OneAgainstRest,
    "constant chances": Constant,
    "shrunk splines": ShrunkSplines,
    "egm layout": Config,
    "egm model": EGMModel,
    "egm treatment head": TreatmentHead,
    "autoencoder": Encoder,
    "propensity network": Scorer,
    "fold model": Fitted,
    "ensemble": Ensemble,
    "outcome units": Units,
    "surface": Surface,
    "error model": ErrorModel,
    "peer model": PeerModel,
    "reduced effects": Reduced,
    "treatment by period": predictors.Periods,
    "hazard": predictors.Hazard,
    "risk model": predictors.Risk,
    "confounder block": predictors.Confounders,
}


def _built(holder: type, old: Old) -> Any:
    return holder(**converted(vars(old)))


def _blank_bias(old: Old) -> predictors.BlankBias | None:
    if old.hidden is None or old.learned is None:
        return None
    return predictors.BlankBias(**vars(old.hidden), slopes=old.learned)


def _arm_predictor(old: Old) -> Any:
    fields = converted(old.without("shrinkage", "hidden", "learned"))
    return predictors.ArmPredictor(**fields, **vars(old.shrinkage), bias=_blank_bias(old))


def _dose_predictor(old: Old) -> Any:
    return predictors.DosePredictor(
        **converted(old.without("curve", "hidden", "learned")),
        basis=converted(old.curve.basis),
        correction=old.curve.correction,
        binary=old.curve.binary,
        bias=_blank_bias(old),
    )


CONVERTERS: dict[str, Callable[[Old], Any]] = {
    **{kind: partial(_built, holder) for kind, holder in CLASSES.items()},
    "arm predictor": _arm_predictor,
    "dose predictor": _dose_predictor,
    "group effects": lambda old: Features(tuple(old.columns), old.tables, None),
    "row values": lambda old: old.values,
    "peers": lambda old: today("row model", **vars(old)),
    "effect errors": lambda old: today("row model", model=old.models, own=old.own),
}
