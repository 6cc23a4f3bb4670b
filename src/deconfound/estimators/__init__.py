"""Each estimator turns a study into scores and a predictor."""
