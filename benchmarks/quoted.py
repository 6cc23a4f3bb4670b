"""Figures quoted from "CausalEGM: a general causal inference framework by encoding generative modeling"."""

# RMSE, MAPE and slope error on Hirano-Imbens, Sun, Colangelo-Lee and Twins.
TABLE_1 = [(0.041, 0.019, 0.082), (0.0738, 0.0345, 0.0247), (0.125, 0.119, 0.216), (0.0339, 0.090, 0.491)]
# ATE error and PEHE on the instance 629e.
TABLE_2 = {"CausalEGM": (0.0097, 0.0069), "CEVAE": (0.035, 0.012), "GANITE": (0.27, 0.14)}
# RMSE with and without the round trip.
TABLE_3 = {"quoted, with": (0.0706, 0.0436, 0.886, 0.0242), "quoted, without": (0.0936, 0.106, 1.28, 0.0641)}
# RMSE on Hirano-Imbens and Sun, by whether the covariate GAN and the latent reconstruction are on.
TABLE_4 = {
    "latent-only": (0.0727, 0.0436),
    "gan+latent": (0.0906, 0.0567),
    "gan-only": (0.0845, 0.0592),
    "neither": (0.0784, 0.0622),
}
