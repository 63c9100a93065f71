"""The translations in docs/coming-from.md that are easy to get wrong.

The values are from R 4.2.2 and NeMoS 0.2.9, on the data below.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmjax as gj

rng = np.random.default_rng(11)
x, t = rng.normal(size=120), rng.uniform(0.5, 2, 120)
counts = rng.poisson(t * np.exp(1 + 0.4 * x))
grades = np.digitize(x + rng.gumbel(size=120), [0, 1.5])
sizes = 1 + x + rng.normal(size=120)


@pytest.mark.parametrize(
    "link, expected", [("log", [0.98353481, 0.30220134]), ("sqrt", [1.66278662, 0.28453479])]
)
def test_offset_of_r_is_exposure_only_under_a_log_link(link, expected):
    offset = gj.glm(x[:, None], counts, family="poisson", link=link, offset=np.log(t))
    exposure = gj.glm(x[:, None], counts, family="poisson", link=link, exposure=t)
    assert_allclose(offset.coef, expected, rtol=1e-6)
    assert np.allclose(exposure.coef, expected) == (link == "log")


def test_cloglog_of_polr_is_loglog():
    fit = gj.glm(x[:, None], grades, family="ordinal", link="loglog", cov="observed")
    zeta, slope = np.array([-1.0355444, 0.4413661]), 0.5481174
    assert_allclose(fit.coef, [*-zeta, slope], rtol=1e-5)
    assert_allclose(fit.stderr, [0.1702414, 0.1189942, 0.1177361], rtol=1e-5)


def test_ridge_of_nemos_is_halved_only_for_gaussian_data():
    X, strength = np.column_stack([x, t]), 0.2
    poisson = gj.glm(X, counts, family="poisson", penalty=gj.Ridge(strength))
    gaussian = gj.glm(X, sizes, penalty=gj.Ridge(strength / 2))
    assert_allclose(poisson.coef, [0.55390905, 0.26787235, 0.5039456], rtol=1e-6)
    assert_allclose(gaussian.coef, [1.17428536, 0.86143099, -0.13414022], rtol=1e-6)


def test_splines_of_nemos_keep_the_first_column():
    theirs = np.array(
        [
            [0.343, 0.54225, 0.11025, 0.0045, 0, 0],
            [0, 0.01071875, 0.37790625, 0.54271875, 0.06865625, 0],
        ]
    )
    assert_allclose(gj.basis.bspline([0.1, 0.55], 6, (0, 1), intercept=True), theirs)
    assert_allclose(gj.basis.bspline([0.1, 0.55], 5, (0, 1)), theirs[:, 1:])
