"""The jobs of the speed table. Each makes fresh data from a generator and says how to fit it."""

import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import peers

import glmjax as gj


class Job(NamedTuple):
    """`ours()` gives every member's estimates, and each of `peers` those of one member.

    Where our answers need converting before they compare, `ours()` returns a function for that.
    """

    members: int
    ours: Callable
    peers: dict[str, Callable]
    loss: Callable  # (member, estimates) -> deviance, by which the answers are compared
    whole_peers: dict[str, Callable] = {}  # these fit all members in one call, on every core


def results(fit):
    """The estimates, once the statuses and standard errors have been worked out too."""
    assert fit.stderr.shape == fit.coef.shape and np.shape(fit.status) == fit.batch
    return fit.coef.reshape(-1, len(fit.names))


def own_tuning(angle, baseline, gain, kappa, pref):
    return baseline + gain * jnp.exp(kappa * (jnp.cos(angle - pref) - 1))


def tuning_data(rng, neurons, distinct=False):
    angle = rng.uniform(0, 2 * np.pi, 192) if distinct else np.tile(np.arange(16), 12) * np.pi / 8
    truth = [rng.uniform(*ends, neurons) for ends in [(0.5, 5), (2, 20), (0.5, 6), (0, 2 * np.pi)]]
    return angle, rng.poisson(peers.tuning_mean(angle[:, None], *truth))


def tuning(rng, neurons=2000, own=False, distinct=False):
    angle, counts = tuning_data(rng, neurons, distinct)
    columns = np.asfortranarray(counts, float)
    model, options = gj.models.von_mises, {}
    if own:
        bounds = {"baseline": (0, None), "gain": (0, None), "kappa": (0, 50)}
        model, options = own_tuning, {"bounds": bounds, "periodic": {"pref": 2 * np.pi}}
    return Job(
        neurons,
        lambda: results(gj.fit(model, angle, counts, family="poisson", **options)),
        {"SciPy L-BFGS-B": lambda m: peers.tuning_scipy(angle, columns[:, m])},
        lambda m, theta: peers.poisson_deviance(counts[:, m], peers.tuning_mean(angle, *theta)),
    )


DOSES = np.geomspace(0.01, 100, 40)
_optimistix = cache(partial(peers.hill_optimistix, DOSES))
_plain_vmap = cache(partial(peers.hill_plain_vmap, DOSES))


def hill_bootstrap(rng, replicates=10_000):
    """Our time includes the fit and the draws. The answers are compared on the peers' draws."""
    y = peers.hill_mean(DOSES, 0.1, 1.0, rng.uniform(0.5, 2), 1.2) + rng.normal(0, 0.05, 40)
    start = peers.hill_scipy(DOSES, y, [0, 1, 1, 1])
    draws = peers.hill_mean(DOSES, *start)[:, None] + rng.normal(0, 0.05, (replicates, 40)).T

    def ours():
        gj.fit(gj.models.hill, DOSES, y).bootstrap(replicates, seed=0).confint()
        return lambda: gj.fit(gj.models.hill, DOSES, draws).coef

    return Job(
        replicates,
        ours,
        {
            "curve_fit": lambda m: peers.hill_scipy(DOSES, draws[:, m], start),
            "lmfit": lambda m: peers.hill_lmfit(DOSES, draws[:, m], start),
        },
        lambda m, theta: ((draws[:, m] - peers.hill_mean(DOSES, *theta)) ** 2).sum() / 0.05**2,
        {
            "Optimistix under vmap": lambda: _optimistix()(draws, start),
            "plain jit(vmap(Newton))": lambda: _plain_vmap()(draws, start),
        },
    )


def poisson_job(ours, design_of, counts, whole_peers=None):
    columns, design_of = np.asfortranarray(counts, float), cache(design_of)
    solvers = {
        "scikit-learn lbfgs": peers.glm_lbfgs,
        "scikit-learn newton-cholesky": peers.glm_cholesky,
        "glum": peers.glm_glum,
        "statsmodels": peers.glm_statsmodels,
    }

    def loss(m, coef):
        return peers.poisson_deviance(columns[:, m], np.exp(coef[0] + design_of(m) @ coef[1:]))

    calls = {name: lambda m, f=f: f(design_of(m), columns[:, m]) for name, f in solvers.items()}
    return Job(counts.shape[1], ours, calls, loss, whole_peers or {})


def glm_data(rng, neurons, rows, width):
    """Columns that correlate at 0.5 with their neighbours, as those of a basis do."""
    X = rng.normal(size=(width, rows))
    for j in range(1, width):
        X[j] = 0.5 * X[j - 1] + np.sqrt(0.75) * X[j]
    X, coef = np.ascontiguousarray(X.T), rng.normal(0, 0.6 / np.sqrt(width), (width, neurons))
    return X, rng.poisson(np.exp(X @ coef + rng.uniform(-2, 0, neurons)))


def shared_glm(rng, neurons=100, rows=50_000, width=30):
    X, counts = glm_data(rng, neurons, rows, width)
    y = counts if neurons > 1 else counts[:, 0]
    return poisson_job(
        lambda: results(gj.glm(X, y, family="poisson")),
        lambda m: X,
        counts,
        {"NeMoS": lambda: peers.glm_nemos(X, counts)} if neurons > 1 else None,
    )


def history_glm(rng, neurons=100, rows=50_000):
    X, counts = glm_data(rng, neurons, rows, 30)
    history = np.stack([np.roll(counts, lag, axis=0) for lag in range(1, 7)], axis=1).astype(float)
    blocks = {"stimulus": X, "history": gj.each(history)}
    return poisson_job(
        lambda: results(gj.glm(blocks, counts, family="poisson")),
        lambda m: np.hstack([X, history[:, :, m]]),
        counts,
    )


def place_fields(rng, cells=60, rows=50_000):
    position = rng.uniform(-1, 1, (rows, 2))
    centres, widths = rng.uniform(-0.7, 0.7, (cells, 2)), rng.uniform(0.15, 0.35, (cells, 2))
    distance = (((position[:, None] - centres) / widths) ** 2).sum(-1)
    counts = rng.poisson(rng.uniform(0.1, 0.8, cells) * np.exp(-distance / 2))
    x, y = position.T
    quadratic = np.column_stack([x, y, x * x, x * y, y * y])

    def ours():
        fit = gj.fit(gj.models.place_field, position, counts, family="poisson")
        results(fit)
        columns = np.column_stack([np.ones(50), quadratic[:50]])
        return lambda: np.linalg.lstsq(columns, np.log(fit.predict(position[:50])))[0].T

    return poisson_job(ours, lambda m: quadratic, counts)


_SCRIPT = """
import numpy as np
rng = np.random.default_rng({seed})
X = rng.normal(size=(200, 4))
y = rng.poisson(np.exp(X @ [0.3, 0.2, -0.1, 0]))
{fit}
print(*coef)
"""
_OURS = "import glmjax as gj; f = gj.glm(X, y, family='poisson'); coef, se = f.coef, f.stderr"
_THEIRS = (
    "import statsmodels.api as sm; f = sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit()"
    "; coef, se = f.params, f.bse"
)


def whole_script(rng):
    seed = rng.integers(1000)

    def run(fit):
        command = [sys.executable, "-c", _SCRIPT.format(seed=seed, fit=fit)]
        return np.array(subprocess.check_output(command).split(), float)

    reference = run(_THEIRS)
    return Job(
        1,
        lambda: run(_OURS)[None],
        {"statsmodels": lambda m: run(_THEIRS)},
        lambda m, coef: 200 * ((coef - reference) ** 2).sum(),
    )


# The name, the ratio to reach, and the job.
MAIN = [
    ("von Mises, 2,000 neurons x 192 trials, 16 directions", 15, tuning),
    ("The same as a user's function, no start", 10, partial(tuning, own=True)),
    ("The same with all angles distinct", 3, partial(tuning, own=True, distinct=True)),
    ("Hill curve, 40 doses, 10,000 bootstrap replicates", 25, hill_bootstrap),
    ("Poisson GLM, 100 neurons, 50,000 x 30 shared", 5, shared_glm),
    ("The same with 6 history columns each", 3, history_glm),
    ("60 place fields x 50,000 bins", 5, place_fields),
    ("One GLM, 1,000,000 x 50", 2, partial(shared_glm, neurons=1, rows=1_000_000, width=50)),
    ("One GLM, 200 x 4", 2, partial(shared_glm, neurons=1, rows=200, width=4)),
    ("A whole script with one small GLM", 1, whole_script),
]
