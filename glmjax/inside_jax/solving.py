"""`solve`: from a user's function and arrays to the loop and back, with no value ever read."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from .._types import Array
from ..core.implicit import Closed, Criterion, can_be_trusted, optimum
from ..core.likelihood import Likelihood, Rows
from ..core.objectives import Dense
from ..core.penalty import Penalty
from ..core.tolerances import POSITIVE
from ..families import FAMILIES, Categorical, Distribution, Family, Ordinal
from ..links import LINKS, Link
from ..models.model import Model, as_model
from ..penalties import ElasticNet, Quadratic
from ..problem.arrays import choose, unknown_name
from ..problem.function import unfrozen
from ..settings import usual_promotion
from .statistics import Member


class Optimum(NamedTuple):
    """The result of `solve`, a pytree.

    Attributes:
        params: The estimates, shaped as `start`.
        se: Their standard errors; NaN on a bound, and under a lasso.
        cov: The covariance of the entries of `params`, in the order of the function's signature.
        deviance: Without any penalty or prior.
        converged: Whether the score is zero and the Hessian definite, within the bounds, and no
            estimate is on its way to infinity.
        steps: The steps taken.
        family_params: The family's estimated shapes.
    """

    params: dict[str, Any]
    se: dict[str, Any]
    cov: Array
    deviance: Array
    converged: Array
    steps: Array
    family_params: dict[str, Array]


def solve(
    f: Model | Callable[..., Any],
    x: Any,
    y: Any,
    start: Mapping[str, Any],
    *,
    family: str | Family = "gaussian",
    link: str | Link | None = None,
    weights: Any = None,
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    penalty: Any = None,
    prior: Callable[..., Any] | None = None,
    max_steps: int = 500,
) -> Optimum:
    """One fit of `f(x, **params)` as a pure JAX function, for `jit`, `vmap` and `grad`.

    It follows `start`, with no search and no checks of values, in JAX's current precision. It is
    differentiable in `x`, `y`, `weights`, the bounds, a penalty's strength and what `f` captures.

    Args:
        f: The mean function, or a `Model`, which brings its link and bounds.
        x: Whatever `f` takes first.
        y: `(n,)`. NaN marks a missing observation, and classes are numbered from 0.
        start: By name, a number, an array or any pytree of arrays. An ordinal fit's cut points
            are `alpha1`, `alpha2`, ...
        family: The noise, by name or as a `Family`.
        link: The scale on which `f` returns the mean; by default the mean itself.
        weights: Divides the variance. For binomial proportions, their trials.
        bounds: `(low, high)` by name, with `None` for open.
        penalty: `Ridge`, `Lasso`, `ElasticNet` or `Quadratic` with one strength, or a dict of them.
        prior: The log density of the dict of parameters, which is added to the log-likelihood.
        max_steps: The most steps.
    """
    model = as_model(f)
    if model.by is not None:
        raise ValueError("f: in place of gj.vary, index an array parameter, as in gain[x['task']]")
    if not isinstance(start, Mapping) or not start:
        raise ValueError(f"start: expected a dict with a value for each parameter, got {start!r}")
    distribution = (
        family.unfrozen() if isinstance(family, Family) else choose("family", family, FAMILIES)
    )
    if prior is not None and penalty is not None and distribution.estimates_dispersion:
        raise ValueError("prior: with an estimated dispersion, give a prior or a penalty, not both")
    default = distribution.default_link if distribution.is_categorical else "identity"
    link = link or model.link or default
    likelihood = Likelihood(
        distribution, link if isinstance(link, Link) else choose("link", link, LINKS)
    )
    options = (weights, {**model.bounds, **(bounds or {})}, penalty, prior, max_steps)
    with usual_promotion(), jax.default_matmul_precision("highest"):
        # One program, even where the caller has no jit of their own.
        x, y = (
            jnp.asarray(v) if isinstance(v, list) or hasattr(v, "__array__") else v for v in (x, y)
        )
        return jax.jit(lambda x, y: _solve(model, likelihood, x, y, start, *options))(x, y)


@dataclass(frozen=True)
class _Function:
    """The user's function of named pytrees, as the engine's function of a vector."""

    model: Model
    names: tuple[str, ...]
    leading: tuple[str, ...]  # the cut points, which belong to the family
    like: list[Any]  # each name's start

    def vector(self, by_name: Mapping[str, Any], default: Any) -> Array:
        """A value for each entry, from one for each of some names."""
        parts = []
        for name, like in zip(self.names, self.like, strict=True):
            value = default if by_name.get(name) is None else by_name[name]
            parts += [jnp.broadcast_to(value, leaf.shape).ravel() for leaf in jax.tree.leaves(like)]
        return jnp.concatenate(parts).astype(float)

    def named(self, theta: Array) -> dict[str, Any]:
        return dict(zip(self.names, ravel_pytree(self.like)[1](theta), strict=True))

    def split(self, theta: Array) -> list[Array]:
        own = ravel_pytree(self.like[len(self.leading) :])[1](theta)
        return jax.tree.leaves(own)

    def __call__(self, values: Sequence[Array], inputs: tuple[Any, Array]) -> Array:
        (x, y), first = inputs, len(self.leading)
        trees = jax.tree.unflatten(jax.tree.structure(self.like[first:]), values)
        eta = jnp.asarray(
            self.model.function(x, **dict(zip(self.names[first:], trees, strict=True)))
        )
        if eta.ndim > 2 or eta.shape[:1] not in ((), y.shape):
            raise ValueError(f"f: it returns shape {eta.shape}, but y has the shape {y.shape}")
        return jnp.atleast_2d(jnp.broadcast_to(eta, (len(y), *eta.shape[1:])).T).astype(float)


def _read_function(model: Model, family: Distribution, start: Mapping[str, Any]) -> _Function:
    """Names are in the signature's order, since `jit` would sort those of a dict."""
    arguments = list(inspect.signature(model.function).parameters)[1:]
    cuts = [f"alpha{j + 1}" for j in range(len(start)) if isinstance(family, Ordinal)]
    leading = tuple(name for name in cuts if name in start and name not in arguments)
    if isinstance(family, Ordinal) and not leading:
        raise ValueError("start: an ordinal fit needs its cut points, alpha1 > alpha2 > ...")
    if missing := [
        p.name for p in model.parameters if p.name not in start and p.default is p.empty
    ]:
        raise ValueError(f"start: it needs a value for every parameter, and lacks {missing}")
    own = [name for name in arguments if name in start]
    names = (*leading, *own, *sorted(start.keys() - {*leading, *own}))

    def as_arrays(value: Any) -> Any:
        is_numbers = isinstance(value, list | tuple) and all(map(np.isscalar, value))
        return jax.tree.map(
            partial(jnp.asarray, dtype=float), np.array(value) if is_numbers else value
        )

    return _Function(model, names, leading, [as_arrays(start[name]) for name in names])


def _solve(
    model: Model,
    likelihood: Likelihood,
    x: Any,
    y: Array,
    start: Mapping[str, Any],
    weights: Any,
    bounds: Mapping[str, Any],
    penalty: Any,
    prior: Any,
    max_steps: int,
) -> Optimum:
    if y.ndim != 1:
        raise ValueError(f"y: expected shape (n,), got {y.shape}; use jax.vmap for a batch")
    if np.shape(weights) not in ((), y.shape):
        raise ValueError(f"weights: expected y's shape {y.shape}, got {np.shape(weights)}")
    function, family = _read_function(model, likelihood.family, start), likelihood.family
    theta = ravel_pytree(function.like)[0]
    n_cuts, inputs = len(function.leading), (x, y)
    width = len(jax.eval_shape(function, function.split(theta[n_cuts:]), inputs))
    if isinstance(family, Categorical):
        family = replace(family, n_classes=1 + (n_cuts or width))
    if width != family.n_predictors:
        raise ValueError(f"f: it must return one value for each observation, not {width}")
    if family.name == "multinomial":
        likelihood = likelihood._replace(link=LINKS["identity"])
    likelihood, hidden = likelihood._replace(family=family), () if n_cuts else family.auxiliary

    is_missing = jnp.isnan(y)
    weight = jnp.where(is_missing, 0.0, 1.0 if weights is None else jnp.asarray(weights, float))
    rows = Rows(jnp.where(weight > 0, y.astype(float), family.placeholder), weight)
    member = Member(Dense(likelihood, unfrozen(function, theta[n_cuts:], inputs)), rows, inputs)

    def log_prior(theta: Array) -> Array:
        return jnp.sum(prior(function.named(theta[len(hidden) :])))

    lower, upper = _limits(function, bounds, hidden)
    l1, ridge = _penalty(function, penalty, len(hidden), weight.sum())
    model_at = member.model if prior is None else partial(member.posterior, log_prior)
    penalised = Penalty(l1, None if ridge is None else jnp.ones_like(lower), ridge)
    criterion = Criterion(Closed(likelihood, function, model_at), penalised, lower, upper)
    auxiliary = jnp.array(family.neutral_auxiliary[: len(hidden)], float)
    theta, run = optimum(criterion, jnp.concatenate([auxiliary, theta]), max_steps)

    cov, deviance = member.covariance(criterion, theta, None if prior is None else log_prior)
    has_se = ((theta > lower) & (theta < upper) & (l1 is None))[len(hidden) :]
    cov = cov[len(hidden) :, len(hidden) :]
    se = jnp.where(has_se, jnp.sqrt(jnp.where(has_se, jnp.diag(cov), 1.0)), jnp.nan)
    return Optimum(
        function.named(theta[len(hidden) :]),
        function.named(se),
        jnp.where(has_se & has_se[:, None], cov, jnp.nan),
        deviance,
        can_be_trusted(run),
        run.steps.astype(int),
        family.report_auxiliary(theta[: len(hidden)]),
    )


def _limits(function: _Function, bounds: Mapping[str, Any], hidden: Any) -> tuple[Array, Array]:
    for name in bounds.keys() - set(function.names):
        raise unknown_name("bounds", name, function.names)
    lower, upper = (
        function.vector({name: pair[side] for name, pair in bounds.items()}, end)
        for side, end in enumerate((-math.inf, math.inf))
    )
    lower = jnp.maximum(
        lower, function.vector(dict.fromkeys(function.model.positive, POSITIVE), -math.inf)
    )
    ends = jnp.array([[shape.lower, shape.upper] for shape in hidden], float).reshape(-1, 2)
    return jnp.concatenate([ends[:, 0], lower]), jnp.concatenate([ends[:, 1], upper])


def _penalty(function: _Function, penalty: Any, n_hidden: int, n: Array) -> tuple[Any, Any]:
    """The lasso's strengths and the ridge's matrix, in the units of the loss; None for none."""
    own = function.names[len(function.leading) :]
    parts = (
        {(k,): v for k, v in penalty.items()} if isinstance(penalty, Mapping) else {own: penalty}
    )
    sizes = [ravel_pytree(like)[0].size for like in function.like]
    owners, size = np.repeat(function.names, sizes), n_hidden + sum(sizes)
    l1 = ridge = None
    for names, part in () if penalty is None else parts.items():
        for name in set(names) - set(function.names):
            raise unknown_name("penalty", name, function.names)
        is_known = isinstance(part, ElasticNet | Quadratic)
        if not is_known or isinstance(part.strength, str) or np.ndim(part.strength):
            raise ValueError(
                "penalty: expected gj.Ridge, Lasso, ElasticNet or Quadratic with one number for "
                f"its strength, or a dict of them; got {part!r}"
            )
        chosen = np.eye(size)[n_hidden + np.flatnonzero(np.isin(owners, names))]
        ratio = getattr(part, "l1_ratio", 0.0)
        matrix = jnp.asarray(getattr(part, "matrix", np.eye(len(chosen))), float)
        if matrix.shape != (len(chosen),) * 2:
            raise ValueError(f"penalty: the matrix must be {len(chosen)} x {len(chosen)}")
        if ratio > 0:
            l1 = n * part.strength * ratio * chosen.sum(0) + (0 if l1 is None else l1)
        if ratio < 1:
            block = n * part.strength * (1 - ratio) * chosen.T @ (matrix + matrix.T) @ chosen / 2
            ridge = block + (0 if ridge is None else ridge)
    return l1, ridge
