"""The further jobs of the speed table, each at a small and a large size."""

from functools import partial

import numpy as np
import pandas as pd
import peers
import search
import statsmodels.api as sm
import statsmodels.formula.api as smf
from glum import GeneralizedLinearRegressor
from jobs import Job, glm_data, results
from scipy import optimize
from statsmodels.miscmodels.ordinal_model import OrderedModel

import glmjax as gj

POISSON = sm.families.Poisson()


def shaped_family(family, rng, members, rows):
    """Both sides give the maximum log-likelihood."""
    X = rng.normal(size=(rows, 5))
    eta, design = X @ rng.normal(0, 0.3, (5, members)), sm.add_constant(X)
    Y = np.digitize(eta + rng.logistic(size=eta.shape), [-1, 0, 1])
    if family == "negative_binomial":
        Y = rng.poisson(rng.gamma(2, np.exp(1 + eta) / 2))
    models = {
        "ordinal": lambda m: OrderedModel(Y[:, m], X, distr="logit").fit(method="bfgs", disp=0),
        "multinomial": lambda m: sm.MNLogit(Y[:, m], design).fit(disp=0),
        "negative_binomial": lambda m: sm.NegativeBinomial(Y[:, m], design).fit(disp=0),
    }

    def ours():
        fit = gj.glm(X, Y if members > 1 else Y[:, 0], family=family)
        results(fit)
        return lambda: np.ravel(fit.loglik)

    return Job(
        members, ours, {"statsmodels": lambda m: models[family](m).llf}, lambda m, ll: -2 * ll
    )


def lasso_path(rng, members, rows):
    """Twenty strengths, without cross-validation. The weakest one's objective is compared."""
    X, Y = glm_data(rng, members, rows, 30)
    strengths = np.geomspace(0.1, 0.002, 20)
    many = np.broadcast_to(Y[:, :, None], (*Y.shape, 20))
    penalty = gj.Lasso(gj.each(np.tile(strengths, (members, 1))))

    def theirs(m):
        path = GeneralizedLinearRegressor(
            family="poisson", l1_ratio=1, alpha=list(strengths), alpha_search=True
        )
        return np.r_[path.fit(X, Y[:, m]).intercept_path_[-1], path.coef_path_[-1]]

    def loss(m, coef):
        deviance = peers.poisson_deviance(Y[:, m], np.exp(coef[0] + X @ coef[1:]))
        return deviance + 2 * rows * strengths[-1] * np.abs(coef[1:]).sum()

    return Job(
        members,
        lambda: gj.glm(X, many, family="poisson", penalty=penalty).coef[:, -1],
        {"glum": theirs},
        loss,
    )


def onset_mean(x, baseline, gain, tau):
    return baseline + gain * np.maximum(x - tau, 0) ** 2


def two_peak_mean(x, baseline, *peaks):
    return peers.tuning_mean(x, baseline, *peaks[:3]) + peers.tuning_mean(x, 0, *peaks[3:])


# The model, its mean in NumPy, x, the ranges of the truth (see `search.draw`) and SciPy's bounds.
ONSET = gj.models.onset, onset_mean, np.arange(0.0, 60), [[1, 10], [0.005, 0.2], (10, 45)], {}
TWO_PEAKS = (
    gj.models.double_von_mises,
    two_peak_mean,
    np.tile(np.arange(24), 6) * np.pi / 12,
    [[0.5, 5], [3, 20], [1, 10], (0, 2 * np.pi), [2, 10], [1, 10], (0, 2 * np.pi)],
    dict.fromkeys(["baseline", "gain1", "gain2"], (0, None))
    | dict.fromkeys(["kappa1", "kappa2"], (0, 50)),
)


def searched_curve(case, n_starts, rng, members):
    """SciPy gets the few random starts that it needs to find the optimum most of the time."""
    model, mean, x, ranges, limits = case
    truth, starts = (
        np.array([*search.draw(rng, dict(enumerate(ranges)), n).values()])
        for n in (members, n_starts)
    )
    Y = rng.poisson(mean(x[:, None], *truth))
    bounds = [limits.get(p.name, (None, None)) for p in model.parameters]

    def loss(m, theta):
        return peers.poisson_deviance(Y[:, m], np.maximum(mean(x, *theta), 1e-9))

    def theirs(m):
        runs = [
            optimize.minimize(partial(loss, m), s, method="L-BFGS-B", bounds=bounds)
            for s in starts.T
        ]
        return min(runs, key=lambda run: run.fun).x

    def ours():
        return results(gj.fit(model, x, Y, family="poisson"))

    return Job(members, ours, {f"SciPy, {n_starts} starts": theirs}, loss)


def poisson_fits(rng, members, rows):
    X, Y = glm_data(rng, members, rows, 4)
    return X, Y, sm.add_constant(X), gj.glm(X, Y, family="poisson")


def profiles(rng, members, rows):
    X, Y, design, fit = poisson_fits(rng, members, rows)

    def theirs(m):
        full = sm.GLM(Y[:, m], design, POISSON).fit()

        def excess(value, j):
            held = sm.GLM(Y[:, m], np.delete(design, j, 1), POISSON, offset=value * design[:, j])
            return (
                np.sqrt(abs(held.fit(np.delete(full.params, j)).deviance - full.deviance))
                - 1.959964
            )

        starts = full.conf_int()
        return np.array(
            [[optimize.newton(excess, s, args=(j,), tol=1e-6) for s in starts[j]] for j in range(5)]
        )

    def ours():
        return np.stack(list(fit.confint(method="profile").values()), axis=1)

    return Job(members, ours, {"statsmodels": theirs}, None)


def refits(kind, rng, members, rows, count=200):
    """The draws differ between the two sides, so only the times compare."""
    X, Y, _, fit = poisson_fits(rng, members, rows)

    def theirs(solver, index):
        if kind == "cases":
            chosen = rng.integers(rows, size=rows)
            return solver(X[chosen], Y[chosen, index // count])
        return solver(X, rng.permutation(Y[:, index // count]))

    def ours():
        if kind == "cases":
            fit.bootstrap(count, kind="cases", seed=0).confint()
        else:
            gj.shuffle_test(fit, count, kind="permute", seed=0)

    solvers = {
        "scikit-learn": peers.glm_cholesky,
        "glum": peers.glm_glum,
        "statsmodels": peers.glm_statsmodels,
    }
    return Job(
        members * count, ours, {name: partial(theirs, f) for name, f in solvers.items()}, None
    )


def formula(rng, rows):
    frame = pd.DataFrame({"speed": rng.normal(size=rows), "cue": rng.choice(list("abcd"), rows)})
    frame["y"] = rng.poisson(np.exp(0.3 * frame["speed"]))
    text = "y ~ speed * C(cue)"

    def ours():
        fit = gj.glm(text, data=frame, family="poisson")
        results(fit)
        return lambda: [fit.deviance]

    return Job(
        1,
        ours,
        {"statsmodels": lambda m: smf.glm(text, frame, family=POISSON).fit().deviance},
        lambda m, d: d,
    )


def predictions(rng, members, rows):
    X, Y, design, fit = poisson_fits(rng, members, 500)
    new = rng.normal(size=(rows, 4))
    fits = [sm.GLM(y, design, POISSON).fit() for y in Y.T]
    peer = {"statsmodels": lambda m: fits[m].predict(sm.add_constant(new))}
    return Job(members, lambda: fit.predict(new).T, peer, None)


def summaries(rng, members, rows):
    """The fit is timed too, since both sides work statistics out on demand."""
    X, Y, design, _ = poisson_fits(rng, members, rows)

    def ours():
        str(gj.glm(X, Y if members > 1 else Y[:, 0], family="poisson").summary())

    return Job(
        members,
        ours,
        {"statsmodels": lambda m: str(sm.GLM(Y[:, m], design, POISSON).fit().summary())},
        None,
    )


def sized(name, job, *sizes):
    return [
        (f"{name}, {' x '.join(f'{n:,}' for n in size)}", 2, lambda rng, size=size: job(rng, *size))
        for size in sizes
    ]


OTHERS = [
    *sized("Ordinal", partial(shaped_family, "ordinal"), (1, 300), (50, 5000)),
    *sized("Multinomial", partial(shaped_family, "multinomial"), (1, 300), (50, 5000)),
    *sized("Negative binomial", partial(shaped_family, "negative_binomial"), (1, 300), (50, 5000)),
    *sized("Lasso path", lasso_path, (1, 500), (20, 5000)),
    *sized("Onset", partial(searched_curve, ONSET, 3), (1,), (1000,)),
    *sized("Double peak", partial(searched_curve, TWO_PEAKS, 10), (1,), (200,)),
    *sized("Profile intervals", profiles, (1, 200), (50, 2000)),
    *sized("200 shuffles", partial(refits, "shuffle"), (1, 200), (20, 2000)),
    *sized("200 case bootstraps", partial(refits, "cases"), (1, 200), (20, 2000)),
    *sized("Formula", formula, (200,), (100_000,)),
    *sized("predict", predictions, (1, 200), (100, 50_000)),
    *sized("Fit and summary", summaries, (1, 200), (500, 2000)),
]
