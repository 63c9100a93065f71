"""A drug's absorption and saturable elimination, which has no closed form, for 12 subjects.

python examples/ode.py
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.ode import odeint

import glmjax as gj

DOSE, VOLUME = 100.0, 10.0  # mg, litres
HOURS = np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 10, 12, 16, 24])


def concentration(hours, absorption, v_max, k_m):
    def slope(state, _):
        gut, blood = state
        return -absorption * gut, absorption * gut / VOLUME - v_max * blood / (k_m + blood)

    # odeint starts at its first time, and the dose is given at 0.
    return odeint(slope, (DOSE, 0.0), jnp.append(0.0, hours))[1][1:]


def simulate():
    rng = np.random.default_rng(0)
    truth = rng.uniform([0.8, 0.7, 1.5], [2.0, 1.3, 3.0], (12, 3))
    with jax.enable_x64(True):
        means = jax.vmap(lambda row: concentration(HOURS, *row), out_axes=1)(truth)
    return truth, rng.normal(means, 0.05)


def main():
    truth, measured = simulate()
    start = {"absorption": 1.0, "v_max": 1.0, "k_m": 2.0}
    bounds = dict.fromkeys(start, (0.01, 50))
    fit = gj.fit(concentration, HOURS, measured, start=start, bounds=bounds, search=False)
    print(fit.summary())
    return truth, fit


if __name__ == "__main__":
    main()
