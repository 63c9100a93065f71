"""JAX fixes its devices when it starts, so four virtual ones need a process of their own."""

import json

import numpy as np
import pytest
from scaling import regression, run_python

import glmjax as gj

SIZES = (301, 7, 2)
ON_FOUR_DEVICES = f"""
import json
import jax
import numpy as np
import glmjax as gj
from glmjax.runtime import devices
from scaling import regression

sharded, busy = devices._sharded, set()
def watched(*key):
    def call(*arguments):
        result = sharded(*key)(*arguments)
        busy.update(s.device.id for s in result.addressable_shards if np.any(np.asarray(s.data)))
        return result
    return call
devices._sharded = watched

found = {{}}
for size in {SIZES}:
    busy.clear()
    fit = gj.glm(*regression(size), family="poisson", devices=jax.devices(), progress=False)
    found[size] = [sorted(busy), fit.coef.tolist(), fit.stderr.tolist()]

busy.clear()
replicates = gj.glm(*regression(7), family="poisson").bootstrap(31, seed=1, devices=4)
found["bootstrap"] = [sorted(busy), replicates.params["x0"].tolist()]

busy.clear()
dose = np.geomspace(0.01, 100, 40)
truth = np.linspace(0.5, 5, 5)
fit = gj.fit(gj.models.hill, dose, 1 / (1 + dose[:, None] / truth), devices=jax.devices()[1:])
found["hill"] = [sorted(busy), (fit.params["ic50"] / truth).tolist()]
print(json.dumps(found))
"""


def test_uneven_batches_are_spread_over_four_devices():
    found = json.loads(run_python(ON_FOUR_DEVICES, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4"))
    for size in SIZES:
        busy, coef, stderr = found[str(size)]
        expected = gj.glm(*regression(size), family="poisson")
        assert busy == list(range(min(size, 4)))
        np.testing.assert_allclose(coef, expected.coef, rtol=1e-10, atol=1e-12)
        np.testing.assert_allclose(stderr, expected.stderr, rtol=1e-8)
    busy, replicates = found["bootstrap"]
    expected = gj.glm(*regression(7), family="poisson").bootstrap(31, seed=1)
    assert busy == [0, 1, 2, 3]
    np.testing.assert_allclose(replicates, expected.params["x0"], rtol=1e-9, atol=1e-12)
    assert found["hill"] == [[1, 2, 3], pytest.approx([1.0] * 5)]


UNDER_A_DEFAULT_DEVICE = """
import jax
import glmjax as gj
from glmjax.fitting import solver
from scaling import regression

launch, used = solver.launch, []
def watched(*arguments):
    result = launch(*arguments)
    used.extend(device.id for device in result.devices())
    return result
solver.launch = watched

with jax.default_device(jax.devices()[1]):
    gj.glm(*regression(3000), family="poisson", progress=False)
print(used)
"""


def test_every_chunk_runs_on_the_default_device():
    output = run_python(UNDER_A_DEFAULT_DEVICE, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")
    used = json.loads(output)
    assert len(used) > 1 and set(used) == {1}
