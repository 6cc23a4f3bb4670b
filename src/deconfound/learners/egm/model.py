"""A trained CausalEGM. Its forward passes run under JAX or NumPy alike, so prediction needs no JAX."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from deconfound.formulas import by_column, expit, for_each_row, in_blocks, regressed, softmax
from deconfound.learners.nets import layers
from deconfound.learners.nets.fitted import Network
from deconfound.learners.nets.layers import Array, Net
from deconfound.learners.sample import Arms, Coding, Dose, Model
from deconfound.learners.scaling import BLOCK_CELLS, Scaler, row_blocks

Nets = dict[str, Net]
WAVE = 1.6 * np.pi  # an embedded column runs through 1.6 periods, most of them within two standard deviations
HEAD_CELLS = 50_000  # of codes, whose hidden layers stay in the processor's cache


@dataclass(frozen=True)
class Config:
    """Everything that shapes the compiled step."""

    latent: tuple[int, ...]
    discrete: bool
    binary: bool  # is the outcome 0/1?
    activation: str
    likelihood: bool  # negative log-likelihoods for F and H, in place of squared errors
    round_trip: float  # weight of the reconstruction and adversarial terms; 0 removes G and the critics
    covariate_gan: bool
    latent_reconstruction: bool
    betas: tuple[float, float]


def encode(config: Config, nets: Nets, v: Array) -> Array:
    return layers.forward_with_shortcut(nets["E"], v, config.activation)


def decode(config: Config, nets: Nets, z: Array) -> Array:
    return layers.forward(nets["G"], z, config.activation)


def outcome(config: Config, nets: Nets, z: Array, treatment: Array) -> Array:
    """F."""
    return layers.forward_with_treatment(nets["F"], z[:, : sum(config.latent[:2])], treatment, config.activation)


def treatment(config: Config, nets: Nets, z: Array) -> Array:
    """H: a dose, or the log-odds of each later arm against the first."""
    xp = z.__array_namespace__()
    seen = xp.concat(_treatment_blocks(config, z), axis=1)
    out = layers.forward_with_shortcut(nets["H"], seen, config.activation)
    return xp.concat([xp.zeros_like(out[:, :1]), out], axis=1) if config.discrete else out


def _treatment_blocks(config: Config, z: Array) -> list[Array]:
    """z0 and z2."""
    ends = np.cumsum(config.latent)
    return [z[:, : ends[0]], z[:, ends[1] : ends[2]]]


@dataclass(frozen=True)
class EGMModel:
    """Trained networks with all the scaling that raw values need."""

    config: Config
    nets: Nets
    scaler: Scaler
    coding: Coding
    y_centre: float
    y_scale: float
    y_slope: float  # a straight line in the dose, taken out before F is fitted
    history: dict[str, np.ndarray]
    log_dose: bool = False  # does F see the dose on a logarithmic scale as well?
    embedded: tuple[int, ...] = ()  # columns that E also sees as a sine and a cosine
    anchors: dict[str, Model] = field(default_factory=dict)  # by role: a regression to be averaged with the head
    network_weights: dict[str, float] = field(default_factory=dict)  # by role: the head's weight in that average

    def embed(self, x: np.ndarray, width: int = 0) -> np.ndarray:
        """E's inputs, padded with zeros to `width`.

        See Gorishniy, Rubachev and Babenko, "On Embeddings for Numerical Features in Tabular Deep Learning".
        """
        v = self.scaler(x)
        parts = [v]
        if self.embedded:
            angle = np.float32(WAVE) * np.tanh(v.take(self.embedded, -1) / 2)
            parts += [np.sin(angle), np.cos(angle)]
        if (padding := width - len(self.scaler.mean) - 2 * len(self.embedded)) > 0:
            parts.append(np.zeros((*v.shape[:-1], padding), np.float32))
        return np.concatenate(parts, axis=-1) if len(parts) > 1 else v

    def _network(self, name: str) -> Network:
        return Network(self.nets[name], self.config.activation)

    def _encode(self, x: np.ndarray) -> np.ndarray:
        return self._network("E")(self.embed(x))

    def encode(self, x: np.ndarray) -> np.ndarray:
        return in_blocks(self._encode, BLOCK_CELLS, 1, x)

    def decode(self, z: np.ndarray) -> np.ndarray:
        return self.scaler.inverse(decode(self.config, self.nets, z)[:, : len(self.scaler.mean)])

    def weighted(self, role: str, weight: float) -> Self:
        return replace(self, network_weights=self.network_weights | {role: weight})

    @property
    def averaged(self) -> bool:
        return "outcome" in self.anchors

    def with_share(self, share: float) -> Self:
        return self.weighted("outcome", share) if self.averaged else self

    def predict(self, x: np.ndarray, treatments: np.ndarray) -> np.ndarray:
        return self._anchored("outcome", self._outcome_head, x, treatments)

    def treatment(self, x: np.ndarray) -> np.ndarray:
        """Each arm's probability, or one column with the dose's expected normal score."""
        return self._anchored("treatment", self._treatment_head, x, for_each_row(x, np.zeros(1)))

    def _scaled_outcomes(self, z: np.ndarray, treatments: np.ndarray) -> np.ndarray:
        return regressed(self._network("F"), z[:, : sum(self.config.latent[:2])], by_column(self.inputs, treatments))

    def _outcome_head(self, x: np.ndarray, treatments: np.ndarray) -> np.ndarray:
        scaled = in_blocks(self._scaled_outcomes, HEAD_CELLS, 1, self.encode(x), treatments)
        out = self.offset(treatments) + self.y_scale * scaled.astype(float)
        return expit(out) if self.config.binary else out

    def _treatment_head(self, x: np.ndarray, _: np.ndarray) -> np.ndarray:
        out = self._network("H")(np.concatenate(_treatment_blocks(self.config, self.encode(x)), 1)).astype(float)
        return softmax(np.insert(out, 0, 0, axis=1)) if self.config.discrete else out

    def _anchored(self, role: str, head: Callable, x: np.ndarray, treatments: np.ndarray) -> np.ndarray:
        if role not in self.anchors:
            return head(x, treatments)
        parts = (self.network_weights[role], head), (1 - self.network_weights[role], self.anchors[role].predict)
        return reduce(np.add, (weight * predict(x, treatments) for weight, predict in parts if weight))

    def inputs(self, t: np.ndarray) -> np.ndarray:
        features = self.coding.features(t)
        if isinstance(self.coding, Arms):
            return 2 * features - 1
        if not isinstance(self.coding, Dose):
            return features
        features = np.delete(features, 1, axis=1)
        if not self.log_dose:
            return features
        return np.concatenate([features, self.coding.logarithmic(t).astype(np.float32)[:, None]], 1)

    def offset(self, t: np.ndarray) -> np.ndarray:
        return self.y_centre + self.y_slope * (self.coding.linear(t) if isinstance(self.coding, Dose) else 0 * t)


@dataclass(frozen=True)
class TreatmentHead:
    """A CausalEGM as a model of the treatment."""

    model: EGMModel

    @property
    def averaged(self) -> bool:
        return "treatment" in self.model.anchors

    def with_share(self, share: float) -> "TreatmentHead":
        return TreatmentHead(self.model.weighted("treatment", share)) if self.averaged else self

    def predict(self, x: np.ndarray, treatments: np.ndarray) -> np.ndarray:
        return self.model.treatment(x)


def input_shares(model: EGMModel, x: np.ndarray, slopes: Any = None) -> np.ndarray:
    """(column, block): each standardised column's share of the encoder's squared Jacobian at the rows `x`.

    If `x` comes of other columns, by these sparse (other, column) `slopes`, the shares are theirs. The shares of a
    block sum to one, or are all zero if it is empty.
    """
    columns = x.shape[1]
    embedded = list(model.embedded)
    energy = np.zeros((columns if slopes is None else slopes.shape[0], sum(model.config.latent)))
    for block in row_blocks(x, 100_000 * columns // len(energy)):
        v = model.embed(x[block]).astype(float)
        jacobian = layers.jacobian(model.nets["E"], v, model.config.activation)
        direct, by_sine, by_cosine = np.split(jacobian, [columns, columns + len(embedded)], axis=1)
        sine, cosine = np.split(v[:, columns:, None], 2, axis=1)
        turning = WAVE / 2 * (1 - np.tanh(v[:, embedded, None] / 2) ** 2)
        direct[:, embedded] += turning * (cosine * by_sine - sine * by_cosine)
        by_column = direct.transpose(1, 0, 2).reshape(columns, -1)
        if slopes is not None:
            by_column = slopes @ (by_column / model.scaler.scale[:, None])
        energy += (by_column.reshape(len(energy), len(v), -1) ** 2).sum(1)
    by_block = np.stack([part.sum(1) for part in np.split(energy, np.cumsum(model.config.latent)[:-1], axis=1)], 1)
    return by_block / (by_block.sum(0) + 1e-300)
