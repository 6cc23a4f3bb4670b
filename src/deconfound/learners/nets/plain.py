"""Training steps of the two plain networks: the autoencoder and the propensity classifier."""

from dataclasses import dataclass

import jax

from deconfound.learners.nets import layers, loop
from deconfound.learners.nets.layers import Array, Net


@dataclass(frozen=True)
class Config:
    activation: str
    adadelta: bool = False


def reconstruct(config: Config, nets: dict[str, Net], x: Array, mask: Array) -> Array:
    """`mask` zeroes the code's later dimensions, so that the earlier ones learn to matter most."""
    code = layers.forward_with_shortcut(nets["encoder"], x, config.activation)
    return layers.forward(nets["decoder"], code * mask, config.activation)


def autoencoder_step(config: Config, state: loop.Trained, batch: loop.Batch) -> tuple[loop.Trained, dict[str, Array]]:
    def loss(nets: dict[str, Net]) -> Array:
        return ((reconstruct(config, nets, batch["x"], batch["mask"]) - batch["x"]) ** 2).mean()

    value, grads = jax.value_and_grad(loss)(state.params)
    return loop.update(state, grads, loop.adamw(batch["rate"], decay=batch["decay"])), {"reconstruction": value}


def classifier_step(config: Config, state: loop.Trained, batch: loop.Batch) -> tuple[loop.Trained, dict[str, Array]]:
    def loss(net: Net) -> Array:
        logits = layers.forward(net, batch["x"], config.activation, batch.get("dropout"))
        return -(batch["target"] * jax.nn.log_softmax(logits)).sum(1).mean()

    value, grads = jax.value_and_grad(loss)(state.params)
    if config.adadelta:
        return loop.update(state, grads, loop.adadelta(batch["rate"])), {"cross_entropy": value}
    state = loop.update(state, grads, loop.adamw(batch["rate"], decay=batch["decay"]))
    state.params[0]["w"] = loop.shrink_rows(state.params[0]["w"], batch["rate"] * batch["shrink"])
    return state, {"cross_entropy": value}
