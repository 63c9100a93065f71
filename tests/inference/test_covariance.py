import numpy as np
import pytest
import statsmodels.api as sm
from inference_data import DOSE, X, counts, doses, hill_mean, poisson, reference
from numpy.testing import assert_allclose
from statsmodels.tools.numdiff import approx_hess

import glmjax as gj

GROUPS = np.arange(200) % 17
KINDS = ["sandwich", gj.Cluster(GROUPS), gj.HAC(4)]


@pytest.mark.parametrize(
    ("cov", "name", "options", "factor"),
    [
        (KINDS[0], "HC0", None, 1),
        (KINDS[1], "cluster", {"groups": GROUPS, "use_correction": False}, 17 / 16),
        (KINDS[2], "HAC", {"maxlags": 4, "use_correction": False}, 1),
    ],
)
def test_robust_kinds_agree_with_statsmodels(cov, name, options, factor):
    wanted = reference().fit(cov_type=name, cov_kwds=options, tol=1e-12).cov_params() * factor
    assert_allclose(poisson(cov=cov).cov, wanted, rtol=1e-6)
    assert_allclose(poisson(cov=cov, family="quasipoisson").cov, wanted, rtol=1e-6)


@pytest.mark.parametrize("cov", KINDS)
def test_freq_gives_the_expanded_table(cov, rng):
    freq = rng.permutation(np.tile([0, 1, 2, 1], 50))
    rows = np.repeat(np.arange(200), freq)
    written_out = gj.Cluster(GROUPS[rows]) if isinstance(cov, gj.Cluster) else cov
    assert_allclose(
        poisson(freq=freq, cov=cov).cov, poisson(counts()[rows], X[rows], cov=written_out).cov
    )


@pytest.mark.parametrize("cov", KINDS)
def test_members_keep_to_themselves(cov):
    y = counts(4)
    y[:, 1], y[:, 2], y[GROUPS == 3, 3] = 0, np.nan, np.nan
    fit = poisson(y, cov=cov)
    assert np.isnan(fit.stderr[1:3]).all()
    for member in (0, 3):
        assert_allclose(fit.cov[member], poisson(y[:, member], cov=cov).cov, rtol=1e-7)


def test_cluster_labels_may_be_text():
    named = gj.Cluster([f"trial {g}" for g in GROUPS])
    assert_allclose(poisson(cov=named).cov, poisson(cov=KINDS[1]).cov)


def test_observed_information_of_a_curve_is_its_hessian():
    y, expected = doses()
    fit = gj.fit(gj.models.hill, DOSE, y, cov="observed")
    hessian = approx_hess(fit.coef, lambda theta: ((y - hill_mean(*theta)) ** 2).sum() / 2)
    assert_allclose(fit.cov, np.linalg.inv(hessian) * fit.dispersion, rtol=1e-4)
    assert not np.allclose(fit.cov, expected.cov, rtol=1e-3, atol=0)


def test_negative_binomial_errors_are_conditional_on_theta(rng):
    y = rng.negative_binomial(2, 2 / (2 + np.exp(1 + X[:, 0] / 2)))
    fit = poisson(np.column_stack([y, y]), family="negative_binomial", cov="observed")
    family = sm.families.NegativeBinomial(alpha=1 / fit.family_params["theta"][0])
    hessian = reference(y, family=family).hessian(fit.coef[0], observed=True)
    assert_allclose(fit.cov[0], np.linalg.inv(-hessian), rtol=1e-6)


def test_a_separated_level_leaves_the_other_errors():
    level = np.arange(200) < 20
    y, x = counts() * ~level, np.column_stack([X[:, 0], level])
    wanted = reference(y[~level], x[~level, :1]).fit(cov_type="HC0", tol=1e-12).bse
    assert_allclose(poisson(y, x, cov="sandwich").stderr, [*wanted, np.nan], rtol=1e-5)


@pytest.mark.parametrize(
    "cov",
    ["robust", gj.Cluster([1, 2]), gj.Cluster(np.ones(200)), gj.Cluster([None] * 200), gj.HAC(-1)],
)
def test_a_wrong_kind_is_refused(cov):
    with pytest.raises(ValueError, match="^cov"):
        poisson(cov=cov)
