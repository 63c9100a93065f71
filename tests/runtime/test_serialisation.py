"""What a worker receives is the problem that the user posed. Nothing here needs a fit."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import glmjax as gj
from glmjax.runtime.fingerprint import fingerprint
from glmjax.runtime.schedule import Schedule
from glmjax.runtime.serialisation import pack, unpack
from glmjax.tracing import Traced

X = np.repeat(np.linspace(0.1, 3, 8), 3)
Y = np.arange(48.0).reshape(24, 2) % 5


@pytest.fixture
def pose(monkeypatch):
    """The problem that a call hands to the engine."""

    class Posed(Exception):
        pass

    def stop(self, work, shared, *rest, **more):
        raise Posed(shared)

    def problem_of(call, *arguments, **options):
        with monkeypatch.context() as patch, pytest.raises(Posed) as posed:
            patch.setattr(Schedule, "map", stop)
            call(*arguments, **options)
        return posed.value.args[0]

    return problem_of


@pytest.mark.parametrize("name", ["von_mises_degrees", "hill", "onset", "place_field"])
def test_ready_made_model_and_link_arrive_as_themselves(name, pose):
    model = getattr(gj.models, name)
    x = np.column_stack([X, X**2]) if name == "place_field" else X
    problem = pose(gj.fit, model, x, Y, family="poisson")
    arrived = unpack(pack(problem))
    assert arrived.predictor.model is model
    assert arrived.link is problem.link
    assert arrived.predictor.function == problem.predictor.function
    assert fingerprint(arrived) == fingerprint(problem)


def test_varied_model_and_optimizer_arrive(pose):
    x = {"t": X, "side": np.tile(["left", "right"], 12)}
    model = gj.vary(gj.models.onset, by="side", params=["tau"])
    problem = pose(gj.fit, model, x, Y, optimizer=optax.lbfgs())
    arrived = unpack(pack(problem))
    assert arrived.predictor.function == problem.predictor.function
    assert arrived.parameters.layout.names == problem.parameters.layout.names
    assert arrived.optimizer.init(np.ones(2, "f4"))[0].params.shape == (2,)


def test_penalty_arrives():
    arrived = unpack(pack(gj.Lasso([0.1, 1.0], folds=3)))
    assert type(arrived) is gj.Lasso
    assert (arrived.strength, arrived.l1_ratio, arrived.folds) == ([0.1, 1.0], 1.0, 3)


def test_caches_stay_behind(pose):
    problem = pose(gj.fit, gj.models.hill, X, Y)
    size = len(pack(problem))
    problem.predictor.cache["large"] = np.zeros(10**5)
    assert problem.rows is not None and problem.predictor.pooled is not None
    assert len(pack(problem)) == size


def test_values_changed_since_the_fit_do_not_travel(pose):
    captured = {"scale": 2.0, "table": np.array([1.0, 2.0])}

    def curve(x, a):
        inner = jax.jit(lambda value: value + captured["scale"])
        return inner(a * x) * (captured["table"] * a).sum()

    family = gj.Family(lambda y, mean: -captured["scale"] * (y - mean) ** 2)
    link = gj.Link(lambda mean: mean / 2, lambda eta: captured["scale"] * eta)
    problem = pose(gj.fit, curve, X, Y, family=family, link=link)
    captured["scale"] = 7.0
    captured["table"][0] = 9.0
    arrived = unpack(pack(problem))
    np.testing.assert_allclose(arrived.predictor.eta(np.array([[0.5]]))[0, 0], (X / 2 + 2) * 1.5)
    with jax.enable_x64(True):
        assert arrived.family.density(3.0, 1.0) == -8
        assert arrived.link.inverse(3.0) == 6


def test_function_that_now_does_other_operations_is_refused():
    steps = [jnp.exp]
    with jax.enable_x64(True):
        traced = Traced(lambda value: steps[0](value), 0.5)
    steps[0] = jnp.sin
    with pytest.raises(ValueError, match="other operations"):
        unpack(pack(traced))


def test_function_that_cannot_travel_is_named_and_its_twin_is_not_blamed(pose):
    lock = threading.Lock()

    def locked(x, a):
        with lock:
            return jnp.tanh(a * x) * 1.25

    with pytest.raises(ValueError, match="^executor: .*lock"):
        pack(pose(gj.fit, locked, X, Y))
    twin = pose(gj.fit, lambda x, a: jnp.tanh(a * x) * 1.25, X, Y)
    assert unpack(pack(twin)).predictor.function == twin.predictor.function


def test_fingerprint_tells_apart_whatever_could_change_a_result(pose):
    def line(power=1.0, first=1.0):
        return gj.Model(lambda x, a: a * x**power, start=lambda x, y: {"a": first})

    changed = Y.copy()
    changed[-1, -1] += 1
    problems = [
        pose(gj.fit, line(), X, Y),
        pose(gj.fit, line(power=1.5), X, Y),
        pose(gj.fit, line(first=2.0), X, Y),
        pose(gj.fit, line(), X + 1e-15, Y),
        pose(gj.fit, line(), X, changed),
        pose(gj.fit, line(), X, Y, family="poisson"),
        pose(gj.fit, line(), X, Y, family="quasipoisson"),
        pose(gj.fit, line(), X, Y, link="log"),
        pose(gj.fit, line(), X, Y, where=X > 1),
        pose(gj.fit, line(), X, Y, bounds={"a": (0, 9)}),
        pose(gj.fit, line(), X, Y, penalty=gj.Ridge(0.1)),
        pose(gj.fit, line(), X, Y, max_steps=3),
        pose(gj.fit, line(), X, Y, optimizer=optax.adam(0.1)),
        pose(gj.fit, line(), X, Y, optimizer=optax.adam(0.2)),
    ]
    assert len(set(map(fingerprint, problems))) == len(problems)
    assert fingerprint(pose(gj.fit, line(), list(X), np.asfortranarray(Y))) == fingerprint(
        problems[0]
    )


def test_fingerprint_sees_seeds_in_any_form():
    forms = [int, np.random.SeedSequence, np.random.default_rng]
    assert len({fingerprint(form(seed)) for form in forms for seed in (1, 1, 2)}) == 6
