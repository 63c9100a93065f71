"""Parameters that are pytrees give what the same model does with plain arrays."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmjax as gj

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 2))
Y = np.tanh(X @ [0.5, -1])[:, None] * [1, 2] + 2 + RNG.normal(0, 0.05, (80, 2))
START = {"layer": {"w": [1.0, -1], "v": 1}, "b": 0.0}


def nested(x, layer, b):
    return jnp.tanh(x @ layer["w"]) * layer["v"] + b


def flat(x, v, w, b):
    return jnp.tanh(x @ w) * v + b


def test_a_tree_is_its_arrays(tmp_path):
    fit, plain = (
        gj.fit(nested, X, Y, start=START),
        gj.fit(flat, X, Y, start={"w": [1.0, -1], "v": 1, "b": 0}),
    )
    assert fit.names == ("layer.v", "layer.w[0]", "layer.w[1]", "b")
    assert "layer.w[1]" in str(fit[0].summary()) and "layer.v_se" in fit.to_frame("members")
    fit.save(tmp_path / "fit")
    for other in (fit, pickle.loads(pickle.dumps(fit)), gj.load(tmp_path / "fit", model=nested)):
        assert_allclose(other[1].predict(X[:3]), plain[1].predict(X[:3]))
        assert_allclose(other.se["layer"]["w"], plain.se["w"], rtol=1e-6)
    assert_allclose(gj.load(tmp_path / "fit").params["layer"]["w"], plain.params["w"])
    assert_allclose(fit.params["layer.w"], plain.params["w"])
    assert_allclose(fit.confint()["layer"]["w"], plain.confint()["w"])
    assert_allclose(fit.derive(lambda p: p["layer"]["v"]).se, plain.se["v"], rtol=1e-6)
    assert fit.bootstrap(5).params["layer"]["w"].shape == (2, 5, 2)


def test_limits_and_penalties_go_by_name_or_path():
    start = {"layer": {"w": [0.1, -0.1], "v": gj.each([0.1, 0.2])}, "b": 0.0}
    assert (
        gj.fit(nested, X, Y, start=start, bounds={"layer": (-0.3, 0.3)}).coef[:, 0] == 0.3
    ).all()
    assert (gj.fit(nested, X, Y, start=start, fixed={"layer.w": [1, 2]}).coef[:, 2] == 2).all()
    held = gj.fit(nested, X, Y, fixed={"layer": START["layer"]})
    assert_allclose(held.params["b"], Y.mean(0) - np.tanh(X @ [1, -1]).mean())
    shrunk = gj.fit(nested, X, Y, start=START, penalty={"layer": gj.Ridge(100.0)})
    assert_allclose(shrunk.coef, np.outer(Y.mean(0), [0, 0, 0, 1]), atol=1e-6)
    with pytest.raises(ValueError, match=r"fixed\['layer'\]: expected one number, or a tree"):
        gj.fit(nested, X, Y, start=START, fixed={"layer": {"v": 1.0}})
    with pytest.raises(ValueError, match=r"start\['layer'\]: it holds no array"):
        gj.fit(nested, X, Y, start={"layer": {"f": jnp.tanh}})


def test_an_equinox_module(tmp_path):
    eqx = pytest.importorskip("equinox")
    net = eqx.nn.MLP(2, "scalar", 1, 1, lambda z: jnp.tanh(z), key=jax.random.key(0))

    def model(x, net):
        return jax.vmap(net)(x)

    fit = gj.fit(model, X, Y[:, 0], start={"net": net})
    assert fit.converged and fit.names[0] == "net.layers[0].weight[0,0]"
    assert_allclose(np.abs(fit.params["net"].layers[0].weight), [[0.5, 1]], atol=0.1)
    assert fit.se["net"].layers[1].bias.shape == (1,)
    assert_allclose(model(X, fit.params["net"]), fit.predict(), rtol=1e-5)
    fit.save(tmp_path / "fit")
    loaded = gj.load(tmp_path / "fit", model=model, start={"net": net})
    for other in (pickle.loads(pickle.dumps(fit)), loaded):
        assert_allclose(other.predict(), fit.predict())
    assert gj.load(tmp_path / "fit").params["net"]["net.layers[1].bias"] == fit.coef[-1]
    with pytest.raises(ValueError, match="start: a file cannot hold the form of 'net'"):
        gj.load(tmp_path / "fit", model=model)
