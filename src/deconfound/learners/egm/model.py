"""A trained CausalEGM. Its forward passes run under JAX or NumPy alike, so prediction needs no JAX."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from deconfound.learners.nets import layers
from deconfound.learners.nets.layers import Array, Net
from deconfound.learners.sample import Arms, Dose
from deconfound.learners.scaling import Scaler, row_blocks
from deconfound.records import saved_as

Nets = dict[str, Net]


@saved_as("egm layout")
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
    """F. Outputs past the first multiply the treatment's features, which eases effect modification."""
    xp = z.__array_namespace__()
    seen = xp.concat([z[:, : sum(config.latent[:2])], treatment], axis=1)
    out = layers.forward_with_shortcut(nets["F"], seen, config.activation)
    return out[:, 0] + (out[:, 1:] * treatment[:, : out.shape[1] - 1]).sum(1)


def treatment(config: Config, nets: Nets, z: Array) -> Array:
    """H: a dose, or the log-odds of each later arm against the first."""
    xp = z.__array_namespace__()
    ends = np.cumsum(config.latent)
    seen = xp.concat([z[:, : ends[0]], z[:, ends[1] : ends[2]]], axis=1)
    out = layers.forward_with_shortcut(nets["H"], seen, config.activation)
    return xp.concat([xp.zeros_like(out[:, :1]), out], axis=1) if config.discrete else out


@saved_as("egm model")
@dataclass(frozen=True)
class EGMModel:
    """Trained networks with all the scaling that raw values need."""

    config: Config
    nets: Nets
    scaler: Scaler
    coding: Arms | Dose
    y_centre: float
    y_scale: float
    y_slope: float  # a straight line in the dose, taken out before F is fitted
    history: dict[str, np.ndarray]
    log_dose: bool = False  # does F see the dose on a logarithmic scale as well?

    def encode(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([encode(self.config, self.nets, self.scaler(x[b])) for b in row_blocks(x)])

    def decode(self, z: np.ndarray) -> np.ndarray:
        return self.scaler.inverse(decode(self.config, self.nets, z))

    def predict(self, x: np.ndarray, treatments: np.ndarray) -> np.ndarray:
        z, out = self.encode(x), np.empty(treatments.shape)
        for block in row_blocks(z, 50_000):
            for column, t in enumerate(treatments[block].T):
                scaled = outcome(self.config, self.nets, z[block], self.inputs(t))
                out[block, column] = self.offset(t) + self.y_scale * scaled.astype(float)
        return expit(out) if self.config.binary else out

    def treatment(self, x: np.ndarray) -> np.ndarray:
        out = treatment(self.config, self.nets, self.encode(x)).astype(float)
        return softmax(out, axis=1) if isinstance(self.coding, Arms) else out

    def inputs(self, t: np.ndarray) -> np.ndarray:
        features = self.coding.features(t)
        if isinstance(self.coding, Arms):
            return 2 * features - 1
        features = np.delete(features, 1, axis=1)
        return np.c_[features, self.coding.logarithmic(t).astype(np.float32)] if self.log_dose else features

    def offset(self, t: np.ndarray) -> np.ndarray:
        return self.y_centre + self.y_slope * (self.coding.linear(t) if isinstance(self.coding, Dose) else 0 * t)
