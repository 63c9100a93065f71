"""The same fits by other libraries, each written as a careful user would for speed."""

import warnings

import numpy as np
from scipy import optimize

TUNING_BOUNDS = [(1e-9, None), (0, None), (0, 50), (None, None)]


def poisson_deviance(y, mean):
    return 2 * (y * np.log(np.maximum(y, 1e-300) / np.maximum(mean, 1e-300)) - y + mean).sum(0)


def tuning_start(angle, y):
    """The usual hand start: the resultant's direction, and the size of the counts."""
    pref = np.arctan2(y @ np.sin(angle), y @ np.cos(angle))
    return np.array([y.mean() / 2 + 0.01, y.mean() + 0.01, 2.0, pref])


def tuning_mean(angle, baseline, gain, kappa, pref):
    return baseline + gain * np.exp(kappa * (np.cos(angle - pref) - 1))


def tuning_scipy(angle, y):
    def loss(theta):
        baseline, gain, kappa, pref = theta
        drop = np.cos(angle - pref) - 1
        peak = np.exp(kappa * drop)
        mean = baseline + gain * peak
        slope = 1 - y / mean
        part = slope * peak
        gradient = [
            slope.sum(),
            part.sum(),
            gain * (part @ drop),
            gain * kappa * (part @ np.sin(angle - pref)),
        ]
        return mean.sum() - y @ np.log(mean), np.array(gradient)

    start = tuning_start(angle, y)
    return optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=TUNING_BOUNDS).x


def hill_mean(x, bottom, top, ic50, hill):
    return bottom + (top - bottom) / (1 + (x / ic50) ** hill)


def hill_jacobian(x, bottom, top, ic50, hill):
    share = 1 / (1 + (x / ic50) ** hill)
    bend = (top - bottom) * share * (1 - share)
    return np.column_stack([1 - share, share, bend * hill / ic50, -bend * np.log(x / ic50)])


def hill_scipy(x, y, start):
    return optimize.curve_fit(hill_mean, x, y, start, jac=hill_jacobian)[0]


def hill_lmfit(x, y, start):
    import lmfit

    names = ["bottom", "top", "ic50", "hill"]
    result = lmfit.Model(hill_mean).fit(y, x=x, **dict(zip(names, start, strict=True)))
    return np.array([result.params[name].value for name in names])


def _coefficients(estimator, X, y):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        estimator.fit(X, y)
    return np.r_[estimator.intercept_, estimator.coef_]


def glm_lbfgs(X, y):
    from sklearn.linear_model import PoissonRegressor

    return _coefficients(PoissonRegressor(alpha=0, tol=1e-6, max_iter=1000), X, y)


def glm_cholesky(X, y):
    from sklearn.linear_model import PoissonRegressor

    return _coefficients(PoissonRegressor(alpha=0, tol=1e-6, solver="newton-cholesky"), X, y)


def glm_glum(X, y):
    from glum import GeneralizedLinearRegressor

    return _coefficients(GeneralizedLinearRegressor(family="poisson", alpha=0), X, y)


def glm_statsmodels(X, y):
    import statsmodels.api as sm

    return sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit().params


def glm_nemos(X, Y):
    """All neurons in one call, as NeMoS is meant to be used."""
    import jax
    import nemos

    with jax.enable_x64(True):
        model = nemos.glm.PopulationGLM(solver_name="LBFGS").fit(X, Y)
        return np.column_stack([model.intercept_, np.transpose(model.coef_)])


def hill_optimistix(x):
    """A function of (replicates, start) that runs Levenberg-Marquardt under vmap."""
    import jax
    import optimistix

    def one(y, start):
        solver = optimistix.LevenbergMarquardt(rtol=1e-8, atol=1e-8)
        return optimistix.least_squares(
            lambda theta, _: hill_mean(x, *theta) - y, solver, start, throw=False
        ).value

    return _in_float64(jax.jit(jax.vmap(one, (1, None))))


def hill_plain_vmap(x):
    """The yardstick: a damped Newton loop under `jit(vmap(...))`, and nothing else."""
    import jax
    import jax.numpy as jnp

    def one(y, start):
        def loss(theta):
            return ((hill_mean(x, *theta) - y) ** 2).sum()

        def advance(state):
            theta, damping, _, steps = state
            gradient, hessian = jax.grad(loss)(theta), jax.hessian(loss)(theta)
            step = jnp.linalg.solve(hessian + damping * jnp.diag(abs(jnp.diag(hessian))), gradient)
            is_lower = loss(theta - step) <= loss(theta)
            damping = jnp.where(is_lower, damping / 10, damping * 10)
            return (
                jnp.where(is_lower, theta - step, theta),
                damping,
                abs(gradient @ step),
                steps + 1,
            )

        state = (start, 1e-3, jnp.inf, 0)
        return jax.lax.while_loop(lambda s: (s[2] > 1e-12) & (s[3] < 100), advance, state)[0]

    return _in_float64(jax.jit(jax.vmap(one, (1, None))))


def _in_float64(function):
    import jax

    def call(*arguments):
        with jax.enable_x64(True):
            return np.asarray(function(*arguments))

    return call
