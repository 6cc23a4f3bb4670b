"""Other packages' estimators for a binary treatment, untuned.

Each takes covariates, treatment and outcome, and returns the average effect, its 95% interval
(None if it has none) and the individual effects.
"""

import numpy as np
import pandas as pd


def _boosters():
    from lightgbm import LGBMClassifier, LGBMRegressor

    return LGBMRegressor(verbose=-1, random_state=0), LGBMClassifier(verbose=-1, random_state=0)


def _doubleml(model, x, t, y, treatment_learner):
    import doubleml

    np.random.seed(0)  # noqa: NPY002 (DoubleML draws its folds from the global seed)
    table = doubleml.DoubleMLData.from_arrays(x, y, t)
    return getattr(doubleml, model)(table, _boosters()[0], treatment_learner, n_folds=5).fit()


def doubleml(x, t, y):
    model = _doubleml("DoubleMLIRM", x, t, y, _boosters()[1])
    effects = (model.predictions["ml_g1"] - model.predictions["ml_g0"]).ravel()
    return model.coef[0], model.confint().to_numpy()[0], effects


def forest(x, t, y, discrete):
    from econml.dml import CausalForestDML

    regressor, classifier = _boosters()
    model_t = classifier if discrete else regressor
    model = CausalForestDML(model_y=regressor, model_t=model_t, discrete_treatment=discrete, cv=5, random_state=0)
    return model.fit(y, t, X=x)


def causal_forest(x, t, y):
    model = forest(x, t, y, True)
    ate, error = model.ate_.item(), model.ate_stderr_.item()
    return ate, (ate - 1.96 * error, ate + 1.96 * error), model.effect(x)


def _line(slopes, t, y):
    """For a dose, both packages give each row a straight line through its own outcome."""
    return lambda doses: np.mean(y - slopes * t) + np.mean(slopes) * doses


def causal_forest_curve(x, t, y):
    return _line(forest(x, t, y, False).effect(x), t, y)


def doubleml_curve(x, t, y):
    return _line(_doubleml("DoubleMLPLR", x, t, y, _boosters()[0]).coef[0], t, y)


def bcf(x, t, y):
    from stochtree import BCFModel

    model = BCFModel()
    model.sample(
        X_train=pd.DataFrame(x),
        Z_train=t.astype(float),
        y_train=y,
        num_gfr=10,
        num_mcmc=300,
        general_params={"random_seed": 0},
    )
    draws = model.tau_hat_train.reshape(len(y), -1)
    return draws.mean(), np.quantile(draws.mean(0), [0.025, 0.975]), draws.mean(1)


def _catenet(name, **settings):
    def fit(x, t, y):
        from catenets.models import jax as models

        model = getattr(models, name)(**settings)
        model.fit(x, (y - y.mean()) / y.std(), t)
        effects = np.asarray(model.predict(x)).ravel() * y.std()
        return effects.mean(), None, effects

    return fit


PEERS = {
    "doubleml": doubleml,
    "causal-forest": causal_forest,
    "bcf": bcf,
    "tarnet": _catenet("TARNet"),
    "cfr": _catenet("SNet1", penalty_disc=0.1),
    "dragonnet": _catenet("DragonNet"),
}
CURVES = {"doubleml": doubleml_curve, "causal-forest": causal_forest_curve}
