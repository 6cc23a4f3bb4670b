"""Dense networks as plain lists of arrays.

The same functions run under JAX, for training, and under NumPy, for prediction, which then
compiles nothing and takes any number of rows.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

Array = Any  # a NumPy or a JAX array
Net = list[dict[str, Array]]
NEGATIVE_SLOPE = {"relu": 0.0, "leaky": 0.2}


def init(rng: np.random.Generator, sizes: Sequence[int], *, normalised: bool = False) -> Net:
    """Glorot-uniform weights. A hidden layer with a `gain` is batch-normalised."""
    net = []
    for inputs, outputs in pairwise(sizes):
        limit = np.sqrt(6 / (inputs + outputs))
        weights = rng.uniform(-limit, limit, (inputs, outputs)).astype(np.float32)
        net.append({"w": weights, "b": np.zeros(outputs, np.float32)})
    if normalised:
        for layer in net[:-1]:
            layer["gain"] = np.ones_like(layer["b"])
    return net


def activate(h: Array, activation: str) -> Array:
    xp = h.__array_namespace__()
    if activation == "silu":
        out = xp.tanh(half := 0.5 * h)
        out += 1  # in place, under NumPy
        out *= half
        return out
    if activation == "tanh":
        return xp.tanh(h)
    return xp.where(h > 0, h, NEGATIVE_SLOPE[activation] * h)


def _derivative(h: np.ndarray, activation: str) -> np.ndarray:
    if activation == "silu":
        tanh = np.tanh(0.5 * h)
        return 0.5 * (1 + tanh) + 0.25 * h * (1 - tanh**2)
    if activation == "tanh":
        return 1 - np.tanh(h) ** 2
    return np.where(h > 0, 1, NEGATIVE_SLOPE[activation])


def forward(net: Net, x: Array, activation: str, dropout: Array | None = None) -> Array:
    """Apply `net` to the rows of `x`. `dropout` holds one scaled mask for each hidden layer."""
    for depth, layer in enumerate(net[:-1]):
        x = x @ layer["w"]
        if "gain" in layer:
            x = x - x.mean(-2, keepdims=True)
            x = x * layer["gain"] * ((x * x).mean(-2, keepdims=True) + 1e-3) ** -0.5
        x += layer["b"][None]
        x = activate(x, activation)
        if dropout is not None:
            x = x * dropout[depth]
    return x @ net[-1]["w"] + net[-1]["b"][None]


def forward_with_shortcut(net: Net, x: Array, activation: str) -> Array:
    """Like `forward`, but the first layer's last columns skip straight to the output.

    Linear maps are then easy to learn, and every use of an input still passes through one row of
    the first layer, where the group lasso can remove it.
    """
    first = x @ net[0]["w"]
    first += net[0]["b"][None]
    hidden = net[1]["w"].shape[0]
    out = forward(net[1:], activate(first[:, :hidden], activation), activation)
    return out + first[:, hidden:] if first.shape[1] > hidden else out


def forward_with_treatment(net: Net, x: Array, treatment: Array, activation: str) -> Array:
    """One value for each row. Outputs past the first multiply the treatment's features, which eases effect
    modification."""
    out = forward_with_shortcut(net, x.__array_namespace__().concat([x, treatment], axis=1), activation)
    return out[:, 0] + (out[:, 1:] * treatment[:, : out.shape[1] - 1]).sum(1)


def jacobian(net: Net, x: np.ndarray, activation: str) -> np.ndarray:
    """The derivatives of `forward_with_shortcut`, or of `forward`, as (row, input, output).

    The chain rule in NumPy takes milliseconds, where JAX would take a second to load and compile.
    """
    if len(net) == 1:
        return np.broadcast_to(net[0]["w"], (len(x), *net[0]["w"].shape))
    hidden = net[1]["w"].shape[0]
    weights, shortcut = np.split(net[0]["w"], [hidden], axis=1)
    h = x @ weights + net[0]["b"][:hidden]
    out = weights @ (_derivative(h, activation)[:, :, None] * jacobian(net[1:], activate(h, activation), activation))
    return out + shortcut if shortcut.size else out


def init_with_shortcut(rng: np.random.Generator, sizes: Sequence[int]) -> Net:
    return init(rng, [sizes[0], sizes[1] + sizes[-1]]) + init(rng, sizes[1:])
