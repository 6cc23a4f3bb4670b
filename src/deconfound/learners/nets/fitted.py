"""Networks once trained, in NumPy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from deconfound.formulas import in_blocks, one_step, softmax
from deconfound.learners import blend
from deconfound.learners.features import Features
from deconfound.learners.nets import layers
from deconfound.learners.scaling import Scaler
from deconfound.records import saved_as

BLOCK_CELLS = 100_000  # whose hidden layers stay in the processor's cache


@saved_as("network")
@dataclass(frozen=True)
class Network:
    net: layers.Net
    activation: str

    @one_step
    def __call__(self, x: np.ndarray) -> np.ndarray:
        return layers.forward_with_shortcut(self.net, x, self.activation)

    def predict(self, x: np.ndarray, treatments: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """As a `Regressor`."""
        return (layers.forward_with_treatment(self.net, x, t, self.activation) for t in treatments)


@dataclass(frozen=True)
class Encoder:
    scaler: Scaler
    net: layers.Net
    activation: str
    metric: np.ndarray  # stretches the code so that its distances mean what the covariates' do
    view: Features | None = None  # through which it sees the covariates, if not as they are

    def _code(self, x: np.ndarray) -> np.ndarray:
        seen = x if self.view is None else self.view(x)
        return Network(self.net, self.activation)(self.scaler(seen).astype(float))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return in_blocks(self._code, 5 * BLOCK_CELLS, 1, x) @ self.metric


@dataclass(frozen=True)
class Scorer:
    scaler: Scaler
    nets: list[layers.Net]
    weights: np.ndarray
    activation: str
    calibration: np.ndarray

    def _chances(self, x: np.ndarray) -> np.ndarray:
        scaled = self.scaler(x).astype(float)
        each = [softmax(Network(net, self.activation)(scaled)) for net in self.nets]
        return blend.calibrated(np.tensordot(self.weights, np.stack(each), 1), self.calibration)

    def chances(self, x: np.ndarray) -> np.ndarray:
        return in_blocks(self._chances, BLOCK_CELLS, 1, x)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.chances(x)[:, 1:]
