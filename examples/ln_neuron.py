"""Linear-nonlinear neurons: a temporal filter, a soft threshold and Poisson spikes, from no guess.

python examples/ln_neuron.py
"""

import jax
import numpy as np

import glmjax as gj

LAGS = 12


def rate(stimulus, filter, threshold, gain):
    """`stimulus` has the last `LAGS` frames in each row."""
    return gain * jax.nn.softplus(stimulus @ filter - threshold)


def simulate(n_neurons=4, n_frames=3000):
    rng = np.random.default_rng(0)
    frames = rng.normal(size=n_frames + LAGS - 1)
    stimulus = np.lib.stride_tricks.sliding_window_view(frames, LAGS)[:, ::-1]
    lag = np.arange(LAGS)[:, None] / rng.uniform(1.2, 2.0, n_neurons)
    filters = rng.choice([-2.5, 2.5], n_neurons) * np.sin(lag) * np.exp(-lag / 2)  # ON or OFF
    return stimulus, filters.T, rng.poisson(rate(stimulus, filters, 1.0, 2.0))


def main():
    stimulus, filters, spikes = simulate()
    # An array's start gives its shape. The search takes it from there.
    start, bounds = {"filter": np.zeros(LAGS)}, {"gain": (0, None)}
    fit = gj.fit(rate, stimulus, spikes, family="poisson", start=start, bounds=bounds)
    print(fit[0].summary())
    return filters, fit


if __name__ == "__main__":
    main()
