"""Links against SciPy's distributions, far into both tails."""

import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from glmjax.links import LINKS, Mean


@pytest.mark.parametrize(
    ("name", "distribution", "eta"),
    [
        ("logit", stats.logistic, [-700, -40, -1, 0, 1, 40, 700]),
        ("probit", stats.norm, [-200, -30, -1, 0, 1, 30, 200]),
        ("cauchit", stats.cauchy, [-1e12, -50, -1, 0, 1, 50, 1e12]),
        ("cloglog", stats.gumbel_l, [-600, -40, -1, 0, 1, 3, 30]),
        ("loglog", stats.gumbel_r, [-30, -3, -1, 0, 1, 40, 600]),
    ],
)
def test_log_probabilities_hold_in_the_tails(name, distribution, eta):
    eta = np.array(eta, float)

    def logs(eta):
        mean = Mean(LINKS[name], eta)
        return mean.log(), mean.log_complement()

    with jax.enable_x64(True):
        values, slopes = jax.jit(lambda eta: jax.jvp(logs, (eta,), (eta * 0 + 1,)))(eta)
    expected = [distribution.logcdf(eta), distribution.logsf(eta)]
    assert_allclose(values, expected, rtol=1e-11, atol=1e-15)
    assert np.isfinite(slopes).all()


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_inverse_undoes_link_and_builtins_pickle_as_themselves(link):
    mean = np.array([1e-9, 0.01, 0.3, 0.5, 0.9, 0.999])
    with jax.enable_x64(True):
        assert_allclose(jax.jit(link.inverse)(link.link(mean)), mean, rtol=1e-6)
    assert pickle.loads(pickle.dumps(link)) is link


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_numpy_and_jax_compute_the_same(link):
    eta = np.array([-700, -40, -3, -0.2, 0, 0.4, 3, 40, 700, np.inf, -np.inf, np.nan])

    def forms(eta):
        mean = Mean(link, eta)
        return mean.value, mean.complement, mean.log(), mean.log_complement()

    with np.errstate(all="ignore"), jax.enable_x64(True):
        plain = forms(eta)
        assert all(type(values) is np.ndarray for values in plain)
        assert_allclose(plain, jax.jit(forms)(eta), rtol=1e-11, atol=1e-15)
