"""CausalEGM's two recipes, as settings of one fit. docs/causalegm.md gives the reason for each value."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Recipe:
    paper: bool
    anchor: bool  # fit splines first, to guide the encoder and to be averaged with the heads
    latent_sizes: tuple[int, ...]
    encoder: tuple[int, ...]  # hidden widths
    decoder: tuple[int, ...]
    outcome_head: tuple[int, ...]
    treatment_head: tuple[int, ...]
    critics: tuple[int, ...]
    steps: int
    batch_size: int
    round_trip_rows: int
    critic_steps: int
    learning_rate: float
    weight_decay: float
    sparsity: float  # strength of the group lasso on the encoder's inputs
    effect_penalty: float  # on the spread of individual effects
    round_trip: float
    covariate_gan: bool
    latent_reconstruction: bool


def paper_recipe(discrete: bool) -> Recipe:
    return Recipe(
        paper=True,
        anchor=False,
        latent_sizes=(3, 6, 3, 6) if discrete else (1, 1, 1, 7),
        encoder=(64,) * 5,
        decoder=(64,) * 5,
        outcome_head=(64, 32, 8),
        treatment_head=(64, 32, 8),
        critics=(64, 32, 8),
        steps=30_000,
        batch_size=32,
        round_trip_rows=32,
        critic_steps=5,
        learning_rate=2e-4,
        weight_decay=0.0,
        sparsity=0.0,
        effect_penalty=0.0,
        round_trip=1.0,
        covariate_gan=discrete,
        latent_reconstruction=True,
    )


def tuned_recipe(rows: int, *, dose: bool = False) -> Recipe:
    size = rows / 4000  # the constants were tuned near this many rows
    # A curve asks about doses that rows did not have. There the network extrapolates better than its anchor, if it
    # has the rows and the steps to.
    curve = dose and size > 1
    return Recipe(
        paper=False,
        anchor=True,
        latent_sizes=(4, 4, 4, 4),
        encoder=(32, 32),
        decoder=(16,),
        outcome_head=(32, 32),
        treatment_head=(16,),
        critics=(16,),
        steps=100 * int(np.clip(round(5 * size ** (1 if curve else 0.3)), 2, 25 if curve else 40)),
        batch_size=128 if rows < 10_000 else 256 if rows < 100_000 else 512,
        round_trip_rows=16,
        critic_steps=1,
        learning_rate=0.015 if curve else 0.025,
        weight_decay=min(500 / rows, 3.0),
        sparsity=4 * size**-0.2,
        effect_penalty=0.5 / rows**0.5,
        round_trip=0.005,
        covariate_gan=False,
        latent_reconstruction=True,
    )
