"""The user's JAX settings neither break a fit nor change it."""

import json

import numpy as np
from scaling import run_python

SCRIPT = """
import json
import numpy as np
import glmjax as gj

rng = np.random.default_rng(0)
angle = np.tile(np.arange(8) * np.pi / 4, 6)
Y = rng.poisson(4 * np.exp(np.cos(angle[:, None] - np.arange(200))))
Y[:, 0] = 0
fit = gj.fit(gj.models.von_mises, angle, Y, family="poisson", cov="sandwich")
few, ordinal = fit[1:3], gj.glm(angle, Y[:, 1] % 3, family="ordinal")
found = [fit.coef, fit.stderr, few.predict_interval(angle[:2]), ordinal.predict()]
found += [few.derive(lambda p: 2 * p["gain"]).se, few.bootstrap(9).stderr]
print(json.dumps(np.concatenate([np.ravel(values) for values in found]).tolist()))
"""
STRICT = {
    "JAX_NUMPY_DTYPE_PROMOTION": "strict",
    "JAX_NUMPY_RANK_PROMOTION": "raise",
    "JAX_TRANSFER_GUARD": "disallow",
    "JAX_DEBUG_NANS": "1",
    "JAX_DEBUG_INFS": "1",
    "JAX_DISABLE_JIT": "1",
}


def test_strict_settings_change_nothing():
    usual, strict = (json.loads(run_python(SCRIPT, **settings)) for settings in ({}, STRICT))
    np.testing.assert_array_equal(strict, usual)
