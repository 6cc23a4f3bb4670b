"""The saved-result format: one safetensors file of arrays, with a JSON manifest that arranges them.

Loading builds only the classes listed here, from plain values, so a file cannot run code. Their
names and fields are the format: changing one needs a new VERSION and a migration in `read`.
"""

import hashlib
import json
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from deconfound import analysis as findings
from deconfound.diagnostics.latent import Latent
from deconfound.errors import DeconfoundError
from deconfound.estimators import fit, grouped, methods
from deconfound.estimators.aipw import estimator as arms
from deconfound.estimators.aipw.correction import ArmScores
from deconfound.estimators.blanks import Blanks, Hidden
from deconfound.estimators.dose import estimator as dose
from deconfound.estimators.dose.correction import Curve, DoseScores, Rivals
from deconfound.estimators.matching import estimator as matching
from deconfound.estimators.matching import matched, neighbours
from deconfound.estimators.matching import space as matching_space
from deconfound.inference import dose_basis, effects, intervals, support
from deconfound.learners import features, linear, sample, scaling, splines, trees
from deconfound.learners import learner as members
from deconfound.learners.egm.model import Config, EGMModel
from deconfound.learners.nets import fitted
from deconfound.nuisance import crossfit, preparation, stack
from deconfound.table import encoding, extent, recoding, roles, spec, study
from deconfound.table.rows import Rows
from deconfound.table.words import Vocabulary

FORMAT, VERSION = "deconfound", 2
CLASSES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(spec.Spec, roles.Variable, Rows, study.Outline),
        *(encoding.Feature, encoding.Covariate, encoding.Encoding, extent.Extent, recoding.Recode),
        *(Config, EGMModel, scaling.Scaler, sample.Arms, sample.Dose, features.Features, crossfit.Fitted),
        *(linear.Linear, splines.Splines, trees.Trees, members.Regressions, stack.Ensemble),
        *(fitted.Encoder, fitted.Scorer, matching_space.Confounders, matching_space.Space),
        *(intervals.Estimate, effects.ArmMeans, ArmScores, DoseScores, Curve, dose_basis.DoseBasis, support.Support),
        *(neighbours.Links, matched.Sites, matched.Pairing, matched.Matched, matching.MatchPredictor),
        *(
            preparation.Units,
            grouped.GroupEffects,
            Blanks,
            Hidden,
            Rivals,
            Vocabulary,
            arms.Pooling,
            arms.ArmPredictor,
            dose.DosePredictor,
            fit.Fit,
        ),
        *(Latent, methods.Described, findings.Findings),
    )
}


class _Packer:
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._seen: dict[int, tuple[str, np.ndarray]] = {}

    def __call__(self, value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, list):
            return [self(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self(list(value))}
        if isinstance(value, dict):
            return {"dict": [[self(key), self(item)] for key, item in value.items()]}
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, pd.RangeIndex):
            return {"range": [value.start, value.stop, value.step]}
        if isinstance(value, pd.Index):
            return {
                "index": self([[value.get_level_values(k).to_numpy() for k in range(value.nlevels)], list(value.names)])
            }
        if isinstance(value, pd.DataFrame):
            return {"table": self([{name: column.to_numpy() for name, column in value.items()}, dict(value.attrs)])}
        if CLASSES.get(type(value).__name__) is type(value):
            return {
                "class": type(value).__name__,
                "fields": {f.name: self(getattr(value, f.name)) for f in fields(value)},
            }
        raise DeconfoundError(
            f"This result holds your own {type(getattr(value, 'estimator', value)).__name__}, which cannot be saved "
            "without pickle, and a pickle can run code when opened. Keep its tables and report, or use the built-in "
            "learners."
        )

    def _array(self, value: np.ndarray) -> dict[str, Any]:
        if value.dtype.kind in "Mm":
            return {"times": [self(value.view(np.int64)), value.dtype.str]}
        if value.dtype.kind not in "biuf":
            return {
                "objects": [
                    item if item is None or isinstance(item, int | float) else str(item) for item in value.tolist()
                ]
            }
        if id(value) not in self._seen:
            self._seen[id(value)] = (name := str(len(self.arrays))), value
            self.arrays[name] = np.asarray(value, order="C")
        return {"array": self._seen[id(value)][0]}


def _unpack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_unpack(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if "class" in value:
        return CLASSES[value["class"]](**{name: _unpack(item, arrays) for name, item in value["fields"].items()})
    [(tag, content)] = value.items()
    content = _unpack(content, arrays)
    if tag == "table":
        table = pd.DataFrame(content[0])
        table.attrs = content[1]
        return table
    if tag == "index":
        index = pd.MultiIndex.from_arrays(content[0], names=content[1])
        return index if index.nlevels > 1 else index.get_level_values(0)
    builders: dict[str, Any] = {
        "tuple": tuple,
        "dict": dict,
        "array": arrays.__getitem__,
        "objects": lambda items: np.array(items, object),
        "times": lambda pair: pair[0].astype(np.dtype(pair[1])),
        "range": lambda ends: pd.RangeIndex(*ends),
    }
    return builders[tag](content)


def _checksum(arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(arrays[name].reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def to_bytes(found: findings.Findings) -> bytes:
    packer = _Packer()
    manifest = json.dumps(packer(found), separators=(",", ":")).encode()
    arrays = packer.arrays | {"manifest": np.frombuffer(manifest, np.uint8)}
    return safetensors.numpy.save(arrays, {"format": FORMAT, "version": str(VERSION), "sha256": _checksum(arrays)})


def read(path: Path) -> findings.Findings:
    if not path.is_file():
        raise DeconfoundError(f"There is no saved result at {path}.")
    try:
        with safe_open(path, "numpy") as file:
            details = file.metadata() or {}
            if details.get("format") != FORMAT:
                raise DeconfoundError(f"{path} is not a result saved by deconfound.")
            if int(details["version"]) > VERSION:
                raise DeconfoundError(
                    f"{path} has format version {details['version']}, and this release reads up to {VERSION}. "
                    "Upgrade deconfound."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (no mapping)
        if _checksum(arrays) != details["sha256"]:
            raise DeconfoundError(f"{path} is damaged: its contents do not match its checksum.")
        found = _unpack(json.loads(arrays["manifest"].tobytes()), arrays)
        if not isinstance(found, findings.Findings):
            raise TypeError("its manifest holds no result")
    except DeconfoundError:
        raise
    except (SafetensorError, OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise DeconfoundError(f"{path} is truncated, damaged or not a result saved by deconfound ({error}).") from error
    return found if details["version"] != "1" else _from_version_1(found)


def _from_version_1(found: findings.Findings) -> findings.Findings:
    """Fields that were added since have defaults. What remains is to own up to that release's fault."""
    learners = found.fit.learners
    networks = learners is not None and learners["outcome_weight"][learners["learner"].str.startswith("egm")].any()
    if not (found.outline.outcome.levels and (networks or found.method.kind == "plug-in")):
        return found
    note = (
        "This result should be refitted. It was made by release 0.1.0, whose CausalEGM predicted the wrong risks for a "
        "two-valued outcome."
    )
    return replace(found, warnings=[*found.warnings, note])
