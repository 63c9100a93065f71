"""The examples against the numbers that the source texts print."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import glmjax as gj


def example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))


def test_kass_tables():
    module = example("kass_glm")
    fits = module["main"]()
    for title, coef, stderr, last_digit in [
        ("Table 14.1", [-1.78, 1.20], [0.30, 0.16], 0.01),
        ("Table 14.2", [-20.5, 10.7], [2.4, 1.2], 0.1),
        ("Table 14.3", [-4.3, -6.6, 4.6], [15.8, 17.0, 4.6], 0.1),
        ("Table 14.4", [-20.3, 10.5, 4.6], [2.3, 1.2, 4.6], 0.1),
        ("Table 14.6", [3.49, 2.11, -0.74, -0.52], [0.26, 0.37, 0.21, 0.15], 0.01),
        ("Table 14.7", [1.12, 0.475, -0.173, -0.155], [0.079, 0.096, 0.063, 0.052], 0.01),
    ]:
        assert_allclose(fits[title].coef, coef, atol=last_digit)
        assert_allclose(fits[title].stderr, stderr, atol=last_digit)
    assert gj.lrt(fits["Table 14.6"]).statistic == pytest.approx(18.76, abs=0.005)
    assert gj.lrt(fits["Table 14.7"]).statistic == pytest.approx(57.3, abs=0.05)

    quanta, seen = module["HECHT"].quanta, module["HECHT"].seen

    def loss(log_share, threshold):
        absorbed = stats.poisson(quanta * np.exp(log_share))
        return -seen @ absorbed.logsf(threshold - 1) - (50 - seen) @ absorbed.logcdf(threshold - 1)

    best = [optimize.minimize_scalar(loss, (-4, -3), args=(n,)).fun for n in range(1, 13)]
    assert_allclose(-fits["Footnote 2"].loglik, best)


def assert_near_truth(fit, truth):
    assert fit.status == "converged"
    assert (np.abs(fit.coef - truth) < 3.5 * fit.stderr).all()


def test_lecture_notes():
    fits = example("lecture_notes")["main"]()
    assert_allclose(fits["logistic"].coef, [-84.8331094, 0.4985354], rtol=1e-6)
    assert_near_truth(fits["poisson"], [1, -3])
    assert_near_truth(fits["ordinal"], [-3, -4.5, -6, 0.08])


@pytest.mark.parametrize("name", ["14.2", "14.3a", "14.3b", "8.2", "14.4", "14.5", "exponential"])
def test_kass_nonlinear_models_recover_the_truth(name):
    fit, truth = example("kass_nonlinear")["main"]([name])[name]
    assert_near_truth(fit, [truth[parameter] for parameter in fit.names])
