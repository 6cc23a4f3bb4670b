import numpy as np
from scipy.special import expit

from deconfound.learners import ridge, terms
from deconfound.learners.sample import Task
from deconfound.learners.splines import Splines
from tests.conftest import within


def test_logistic_ridge_converges_for_a_rare_well_predicted_class():
    rng = np.random.default_rng(0)
    x = np.c_[rng.random(20_000) < 0.03, rng.normal(size=20_000)]
    y = rng.binomial(1, expit(-7 + x @ [6.5, 1]))
    coef = ridge.fit(x[:, :0], [x], y.astype(float), np.ones(len(y)), True)
    assert within(coef, [-7, 6.5, 1], [0.25, 0.25, 0.1])


def test_of_two_modifiers_that_fit_alike_the_one_that_extrapolates_less_is_chosen(monkeypatch):
    def modifiers():
        rng, found = np.random.default_rng(0), []
        for _ in range(10):
            tame, t = rng.normal(size=1000), np.arange(1000) % 2
            wild = tame + np.where(t, 0.01, 2) * rng.normal(size=1000)  # the same column, but only in the treated
            y = rng.normal(t * tame)
            chosen = terms.search(np.float32([tame, wild, t]), 2, y, np.ones(1000))
            found.append(any(term[0][0] == 1 and term[-1][0] == 2 for term in chosen))
        return sum(found)

    assert modifiers() == 0
    monkeypatch.setattr(terms._Search, "_reach", lambda *_: 0)
    assert modifiers() > 1


def test_refining_the_shapes_leaves_less_of_a_confounder(monkeypatch):
    def errors():
        rng, out, t = np.random.default_rng(0), [], np.float32(np.arange(1000) % 2)[:, None]
        for _ in range(20):
            x, new = rng.normal(size=(2, 1000, 100)).astype(np.float32)
            task = Task(x, t, rng.normal(2 * np.sin(2 * x[:, 0])), np.ones(1000), False, False, 0)
            [fitted] = Splines.fit(task).predict(new, [t])
            out.append(np.median(np.abs(fitted - 2 * np.sin(2 * new[:, 0]))))
        return np.array(out)

    refined = errors()
    monkeypatch.setattr(terms, "REFINING_PRICE", np.inf)
    gain = errors() - refined
    assert gain.mean() > 2 * gain.std() / np.sqrt(20)
