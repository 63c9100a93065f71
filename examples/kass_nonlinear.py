"""The nonlinear models of Kass, Eden and Brown, Analysis of Neural Data, Section 14.2.

The book does not print these data, so each example simulates them. No fit is given a start.

python examples/kass_nonlinear.py            # all of them
python examples/kass_nonlinear.py 14.4 8.2   # some of them
"""

import sys

import jax.numpy as jnp
import numpy as np

import glmjax as gj

DIRECTIONS = np.tile(np.arange(16) * np.pi / 8, 12)


def mean(model, x, truth):
    return np.asarray(model(x, **truth), float)


def magnesium_block(rng):
    """Example 14.2: NMDA current against magnesium, as the textbook writes it."""

    def relative_current(magnesium, ic50, hill):
        return 1 / (1 + (magnesium / ic50) ** hill)

    truth = {"ic50": 20.0, "hill": 0.9}
    magnesium = np.repeat([0, 1, 3, 10, 30, 100, 300, 1000.0], 5)
    current = rng.normal(mean(relative_current, magnesium, truth), 0.03)
    return gj.fit(relative_current, magnesium, current), truth


def skewed_tuning(rng):
    """Example 14.3, neuron 1: equation 14.16 with Poisson counts."""
    model = gj.models.skewed_von_mises
    truth = {"baseline": 5.0, "gain": 30.0, "kappa": 2.0, "pref": 2.0, "skew": 0.4}
    counts = rng.poisson(mean(model, DIRECTIONS, truth))
    return gj.fit(model, DIRECTIONS, counts, family="poisson"), truth


def two_peaks(rng):
    """Example 14.3, neuron 2: equation 14.17 by least squares."""
    model = gj.models.double_von_mises
    truth = {"baseline": 8.0, "gain1": 30.0, "kappa1": 4.0, "pref1": 1.0}
    truth |= {"gain2": 15.0, "kappa2": 6.0, "pref2": 4.0}
    return gj.fit(model, DIRECTIONS, rng.normal(mean(model, DIRECTIONS, truth), 3)), truth


def spike_width(rng):
    """Example 8.2: spikes are wider after short intervals, up to a change point."""
    truth = {"baseline": 1.0, "gain": 0.002, "tau": 15.0}
    interval = rng.uniform(2, 40, 192)
    width = rng.normal(mean(gj.models.plateau, interval, truth), 0.03)
    return gj.fit(gj.models.plateau, interval, width), truth


def onset_latency(rng):
    """Example 14.4: a Poisson change point, with both intervals of Figure 14.3."""
    truth = {"baseline": 6.0, "gain": 0.02, "tau": 40.0}
    time = np.arange(0.0, 80, 2)
    counts = rng.poisson(mean(gj.models.onset, time, truth))
    fit = gj.fit(gj.models.onset, time, counts, family="poisson")
    replicates = fit.bootstrap(200, seed=0)
    usual = fit.params["tau"] + 2 * replicates.se["tau"] * np.array([-1, 1])
    print(f"Onset: {usual.round(1)} as ± 2 SE, {replicates.confint()['tau'].round(1)} by quantiles")
    return fit, truth


def place_cell(rng):
    """Example 14.5: equation 14.21 for a rat in a circular arena."""
    truth = {"log_peak": 0.0, "center_x": -0.2, "center_y": -0.3}
    truth |= {"var_x": 0.06, "var_y": 0.04, "cov_xy": 0.02}
    radius, angle = np.sqrt(rng.random(2000)), rng.uniform(0, 2 * np.pi, 2000)
    position = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    spikes = rng.poisson(np.exp(mean(gj.models.place_field, position, truth)))
    return gj.fit(gj.models.place_field, position, spikes, family="poisson"), truth


def exponential_regression(rng):
    """Section 14.2.3: the exponential model, which a regression of log y only approximates."""

    def growth(x, log_scale, rate):
        return jnp.exp(log_scale + rate * x)

    truth = {"log_scale": 2.0, "rate": -0.5}
    x = np.linspace(0, 4, 40)
    y = rng.normal(mean(growth, x, truth), 0.2)
    rate, log_scale = np.polyfit(x, np.log(y), 1)
    print(f"The regression of log y on x gives {log_scale:.3f} and {rate:.3f}")
    return gj.fit(growth, x, y), truth


EXAMPLES = {
    "14.2": magnesium_block,
    "14.3a": skewed_tuning,
    "14.3b": two_peaks,
    "8.2": spike_width,
    "14.4": onset_latency,
    "14.5": place_cell,
    "exponential": exponential_regression,
}


def main(names=()):
    results = {}
    for name in names or EXAMPLES:
        print(EXAMPLES[name].__doc__)
        fit, truth = results[name] = EXAMPLES[name](np.random.default_rng(0))
        print(f"{fit.summary()}\nSimulated from {truth}\n")
    return results


if __name__ == "__main__":
    main(sys.argv[1:])
