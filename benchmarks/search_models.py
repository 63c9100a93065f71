"""Models from several fields, as their papers write them, each in a few spellings and units."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf, gammaln

TURN, RATE = 2 * np.pi, (0, None)


class Case(NamedTuple):
    """A parameter's true range is (low, high), or [low, high] to draw evenly in its logarithm."""

    function: Callable
    x: object
    truth: dict
    noise: object  # a standard deviation, "poisson" or "binomial"
    bounds: dict = {}
    start: dict = {}  # of the arrays, which gives their shapes


def tile(values, times):
    return np.tile(np.asarray(values, float), times)


def plane(low, high, side):
    return np.stack(np.meshgrid(*[np.linspace(low, high, side)] * 2), -1).reshape(-1, 2)


rng = np.random.default_rng(0)
ANGLE, TRACK = tile(np.arange(12) * TURN / 12, 10), tile(np.linspace(0, 200, 60), 2)
DOSE, PEAK = tile(np.geomspace(1, 3000, 9), 3), {"b": [0.5, 4], "g": [6, 30]}


def von_mises(x, b, g, kappa, pref):
    return b + g * jnp.exp(kappa * (jnp.cos(x - pref) - 1))


def bump(z, b, g, w):
    return b + g * jnp.exp(-(z**2) / (2 * w**2))


def gabor(x, a, x0, y0, sigma, f, theta, phase):
    dx, dy = x[:, 0] - x0, x[:, 1] - y0
    along = dx * jnp.cos(theta) + dy * jnp.sin(theta)
    return a * jnp.exp(-(dx**2 + dy**2) / (2 * sigma**2)) * jnp.cos(TURN * f * along + phase)


PIXELS = plane(-10, 10, 16)
BARS = np.array(
    [
        abs(PIXELS @ [np.cos(a), np.sin(a)] - p) < 1.5
        for a in np.arange(4) * np.pi / 4
        for p in np.linspace(-10, 10, 16)
    ],
    float,
)


def receptive_field(bars, x0, y0, sigma, gain, base):
    weight = jnp.exp(-((PIXELS[:, 0] - x0) ** 2 + (PIXELS[:, 1] - y0) ** 2) / (2 * sigma**2))
    return base + gain * bars @ weight / weight.sum()


def grid_cell(x, b, g, spacing, theta, x0, y0):
    k, angles = 4 * np.pi / (np.sqrt(3) * spacing), theta + np.arange(3) * np.pi / 3
    along = (x[:, :1] - x0) * jnp.cos(angles) + (x[:, 1:] - y0) * jnp.sin(angles)
    return b + g * (jnp.cos(k * along).sum(1) + 1.5) / 4.5


def q_learning(x, alpha, beta):
    def trial(q, row):
        choice, reward = row
        return q.at[choice.astype(int)].add(alpha * (reward - q[choice.astype(int)])), q[1] - q[0]

    return jax.nn.sigmoid(beta * jax.lax.scan(trial, jnp.zeros(2), x)[1])


def lorentzians(x, b, a, c, w):
    return b + (a / (1 + ((x[:, None] - c) / w) ** 2)).sum(1)


def subunits(X, w1, w2, b):
    return b + jax.nn.softplus(X @ w1) + jax.nn.softplus(X @ w2)


def lifetime(t, b, a, t0, sigma, tau):
    rise = 1 + erf((t - t0 - sigma**2 / tau) / (np.sqrt(2) * sigma))
    return b + a / 2 * jnp.exp(sigma**2 / (2 * tau**2) - (t - t0) / tau) * rise


def oral_dose(t, ka, ke, volume):
    return 100 * ka / (volume * (ka - ke)) * (jnp.exp(-ke * t) - jnp.exp(-ka * t))


CHOICES = rng.integers(2, size=400)
REWARDS = rng.random(400) < np.where((np.arange(400) // 50 + CHOICES) % 2, 0.85, 0.15)
STIMULUS, ONES = rng.normal(size=(1200, 8)), np.ones(8)
B_VALUES = tile([0, 10, 20, 40, 80, 120, 200, 400, 600, 800, 1000], 3)

# The search was developed on these.
DEVELOPMENT = {
    "von Mises": [
        Case(
            von_mises,
            ANGLE,
            PEAK | {"kappa": [0.7, 8], "pref": (0, TURN)},
            "poisson",
            {"b": RATE, "g": RATE, "kappa": (0, 50)},
        ),
        Case(
            lambda x, b, g, width, pref: von_mises(
                jnp.deg2rad(x), b, g, 1 / width**2, jnp.deg2rad(pref)
            ),
            np.rad2deg(ANGLE),
            PEAK | {"width": [0.35, 1.2], "pref": (0, 360)},
            "poisson",
        ),
    ],
    "Two von Mises peaks": [
        Case(
            lambda x, b, g, k1, p1, g2, k2, p2: (
                von_mises(x, b, g, k1, p1) + von_mises(x, 0, g2, k2, p2)
            ),
            tile(np.arange(24) * TURN / 24, 6),
            PEAK | {"k1": [2, 10], "p1": (0, 2), "g2": [4, 12], "k2": [2, 10], "p2": (3, 5)},
            "poisson",
            {"b": RATE, "g": RATE, "g2": RATE, "k1": (0, 50), "k2": (0, 50)},
        ),
    ],
    "Place field on a track": [
        Case(
            lambda x, b, g, c, w: bump(x - c, b, g, w),
            TRACK,
            PEAK | {"c": (20, 180), "w": [4, 30]},
            "poisson",
            {"b": RATE, "c": (0, 200)},
        ),
        Case(
            lambda x, b, g, c, log_w: bump(1e3 * (x - c), b, g, jnp.exp(log_w)),
            TRACK / 1e3,
            PEAK | {"c": (0.02, 0.18), "log_w": (1.4, 3.4)},
            "poisson",
        ),
    ],
    "Frequency tuning": [
        Case(
            lambda x, b, g, c, w: bump(jnp.log2(x / c), b, g, w),
            1e3 * 2 ** (TRACK / 40),
            PEAK | {"c": [1500, 22000], "w": [0.15, 0.7]},
            "poisson",
        ),
    ],
    "Hill": [
        Case(
            lambda x, low, high, k, h: low + (high - low) / (1 + (x / k) ** h),
            DOSE,
            {"low": (0, 5), "high": (15, 30), "k": [5, 600], "h": [0.6, 3]},
            1.0,
            {"k": RATE},
        ),
        Case(
            lambda x, low, high, log_k, h: (
                low + (high - low) / (1 + 10 ** ((log_k - jnp.log10(x)) * h))
            ),
            DOSE * 1e-9,
            {"low": (0, 5), "high": (15, 30), "log_k": (-8.3, -6.3), "h": [0.6, 3]},
            1.0,
        ),
    ],
    "Naka-Rushton": [
        Case(
            lambda c, b, g, c50, n: b + g * c**n / (c**n + c50**n),
            tile([0, 2, 4, 8, 16, 32, 64, 100], 12),
            PEAK | {"c50": [6, 40], "n": [1.2, 4]},
            "poisson",
            {"b": RATE, "c50": (0, 100), "n": (0.5, 8)},
        ),
    ],
    "Psychometric": [
        Case(
            lambda x, b0, b1, lapse: lapse + (1 - 2 * lapse) * jax.nn.sigmoid(b0 + b1 * x),
            tile(np.linspace(400, 600, 11), 60),
            {"b0": (-26, -24), "b1": (0.047, 0.053), "lapse": (0.02, 0.1)},
            "binomial",
            {"lapse": (0, 0.3)},
        ),
        Case(
            lambda x, a, k: 0.5 + 0.48 * (1 - jnp.exp(-((x / a) ** k))),
            tile(np.geomspace(0.01, 0.6, 9), 80),
            {"a": [0.04, 0.2], "k": [1, 3]},
            "binomial",
        ),
    ],
    "Gabor": [
        Case(
            gabor,
            plane(0, 19, 20),
            {
                "a": (1, 2),
                "x0": (6, 13),
                "y0": (6, 13),
                "sigma": (2, 4),
                "f": (0.08, 0.25),
                "theta": (0, np.pi),
                "phase": (0, TURN),
            },
            0.15,
            {"x0": (0, 19), "y0": (0, 19), "sigma": (0.5, 10), "f": (0.02, 0.5)},
        ),
    ],
    "Population receptive field": [
        Case(
            receptive_field,
            BARS,
            {"x0": (-6, 6), "y0": (-6, 6), "sigma": [0.9, 2.5], "gain": (4, 10), "base": (99, 101)},
            0.4,
            {"x0": (-10, 10), "y0": (-10, 10), "sigma": (0.3, 10)},
        ),
    ],
    "Grid cell": [
        Case(
            grid_cell,
            plane(0, 100, 22),
            {
                "b": (0.2, 1),
                "g": (8, 15),
                "spacing": (30, 60),
                "theta": (0, 1),
                "x0": (0, 30),
                "y0": (0, 30),
            },
            "poisson",
            {"b": RATE, "g": RATE, "spacing": (20, 90)},
        ),
    ],
    "Difference of Gaussians": [
        Case(
            lambda f, kc, rc, ks, rs: (
                kc * jnp.exp(-((np.pi * rc * f) ** 2)) - ks * jnp.exp(-((np.pi * rs * f) ** 2))
            ),
            tile(np.geomspace(0.02, 8, 16), 3),
            {"kc": (30, 50), "rc": [0.08, 0.3], "ks": (10, 25), "rs": [0.8, 3]},
            1.0,
            {"rc": RATE, "rs": RATE},
        ),
    ],
    "Fluorescence lifetime": [
        Case(
            lifetime,
            np.linspace(0, 12.5, 128),
            {"b": (1, 4), "a": [100, 600], "t0": (1, 3), "sigma": (0.1, 0.3), "tau": [0.8, 4]},
            "poisson",
            {"b": RATE, "sigma": (0.01, 1), "tau": (0.1, 10)},
        ),
        Case(
            lambda t, b, a1, t1, a2, t2: b + a1 * jnp.exp(-t / t1) + a2 * jnp.exp(-t / t2),
            np.linspace(0, 25e-9, 128),
            {
                "b": (2, 5),
                "a1": [500, 2000],
                "t1": [3e-10, 9e-10],
                "a2": [300, 900],
                "t2": [3e-9, 6e-9],
            },
            "poisson",
        ),
    ],
    "Diffusion MRI (IVIM)": [
        Case(
            lambda b, s0, f, d, d_star: s0 * (f * jnp.exp(-b * d_star) + (1 - f) * jnp.exp(-b * d)),
            B_VALUES,
            {"s0": (800, 1200), "f": (0.1, 0.35), "d": [6e-4, 2e-3], "d_star": [0.015, 0.08]},
            8.0,
            {"f": (0, 1), "d": (0, 0.005), "d_star": (0.005, 0.5)},
        ),
    ],
    "Spectral peaks": [
        Case(
            lorentzians,
            np.linspace(1000, 1800, 240),
            {
                "b": (0, 1),
                "a": ([1] * 3, [4] * 3),
                "c": ([1100, 1330, 1520], [1290, 1480, 1700]),
                "w": ([6] * 3, [25] * 3),
            },
            0.15,
            {"a": RATE, "c": (1000, 1800), "w": (2, 100)},
            {"a": np.ones(3), "c": np.array([1200.0, 1400, 1600]), "w": np.full(3, 10.0)},
        ),
    ],
    "Q-learning": [
        Case(
            q_learning,
            np.column_stack([CHOICES, REWARDS]).astype(float),
            {"alpha": (0.15, 0.7), "beta": [2, 8]},
            "binomial",
            {"alpha": (0, 1), "beta": (0, 50)},
        ),
    ],
    "Oral dose": [
        Case(
            oral_dose,
            tile([0.25, 0.5, 1, 2, 3, 5, 7, 9, 12, 24], 2),
            {"ka": [0.7, 3], "ke": [0.05, 0.25], "volume": [10, 40]},
            0.1,
            {"ka": RATE, "ke": RATE, "volume": RATE},
        ),
    ],
    "LN neuron": [
        Case(
            lambda X, w, top, threshold, b: b + top * jax.nn.sigmoid(X @ w - threshold),
            STIMULUS,
            {"w": (-ONES, ONES), "top": (5, 8), "threshold": (1, 2), "b": (0.2, 0.4)},
            "poisson",
            {"b": RATE},
            {"w": 0 * ONES},
        ),
    ],
    "Subunits": [
        Case(
            subunits,
            STIMULUS,
            {"w1": (-2 * ONES, 2 * ONES), "w2": (-2 * ONES, 2 * ONES), "b": (0.2, 0.6)},
            "poisson",
            {},
            {"w1": 0 * ONES, "w2": 0 * ONES},
        ),
    ],
    "Damped oscillation": [
        Case(
            lambda t, b, a, tau, f, phase: (
                b + a * jnp.exp(-t / tau) * jnp.cos(TURN * f * t + phase)
            ),
            np.arange(300) / 1000,
            {"b": (-1, 1), "a": (1, 3), "tau": [0.04, 0.3], "f": [10, 120], "phase": (0, TURN)},
            0.25,
            {"tau": RATE, "f": (1, 500)},
        ),
    ],
    "Haemodynamic response": [
        Case(
            lambda t, a, shape, scale: (
                a * jnp.exp((shape - 1) * jnp.log(t / scale) - t / scale - gammaln(shape))
            ),
            np.arange(0.5, 25, 0.5),
            {"a": (4, 8), "shape": (3, 9), "scale": (0.6, 1.5)},
            0.05,
            {"shape": (1, 20), "scale": (0.1, 5)},
        ),
    ],
    "Response onset": [
        Case(
            lambda t, b, g, tau: b + g * jnp.maximum(t - tau, 0) ** 2,
            np.arange(60.0),
            {"b": [1, 10], "g": [0.02, 0.2], "tau": (10, 40)},
            "poisson",
        ),
    ],
}


def theta_rhythm(lag, a, tau, depth, period, burst):
    rhythm = 1 + depth * jnp.cos(TURN * lag / period)
    return a * rhythm * jnp.exp(-lag / tau) + burst * jnp.exp(-((lag / 15) ** 2))


def size_tuning(d, base, kc, wc, ks, ws):
    return base + kc * erf(d / wc) ** 2 / (1 + ks * erf(d / ws) ** 2)


def spot(x, background, photons, x0, y0, sx, sy):
    z = ((x[:, 0] - x0) / sx) ** 2 + ((x[:, 1] - y0) / sy) ** 2
    return background + photons / (TURN * sx * sy) * jnp.exp(-z / 2)


def speed_tuning(s, b, a, pref, sigma, s0):
    return b + a * jnp.exp(-(jnp.log((s + s0) / (pref + s0)) ** 2) / (2 * sigma**2))


def gompertz(t, top, rate, lag):
    return top * jnp.exp(-jnp.exp(rate * np.e / top * (lag - t) + 1))


def synaptic_current(t, a, onset, rise, decay):
    since = jnp.maximum(t - onset, 0)
    return a * (jnp.exp(-since / decay) - jnp.exp(-since / rise))


def aperiodic_and_peak(f, offset, knee, exponent, height, centre, width):
    peak = height * jnp.exp(-((f - centre) ** 2) / (2 * width**2))
    return offset - jnp.log10(knee + f**exponent) + peak


# These were written once the search was finished.
HELD_OUT = {
    "Theta rhythm of an autocorrelogram": [
        Case(
            theta_rhythm,
            np.arange(2.5, 600, 5),
            {
                "a": (20, 60),
                "tau": (250, 700),
                "depth": (0.3, 0.8),
                "period": (100, 170),
                "burst": (10, 60),
            },
            "poisson",
            {"depth": (0, 1), "period": (60, 300), "tau": RATE},
        ),
    ],
    "Size tuning (ratio of Gaussians)": [
        Case(
            size_tuning,
            tile(np.geomspace(0.1, 20, 10), 10),
            {"base": (1, 4), "kc": (30, 80), "wc": (0.4, 1), "ks": (0.5, 3), "ws": (2, 5)},
            "poisson",
            {"ks": RATE, "wc": RATE, "ws": RATE},
        ),
    ],
    "Single-molecule spot": [
        Case(
            spot,
            plane(0, 1000e-9, 11),
            {
                "background": (3, 10),
                "photons": (5e-12, 2e-11),
                "x0": (3e-7, 7e-7),
                "y0": (3e-7, 7e-7),
                "sx": (1e-7, 1.8e-7),
                "sy": (1e-7, 1.8e-7),
            },
            "poisson",
            {"x0": (0, 1e-6), "y0": (0, 1e-6), "sx": RATE, "sy": RATE},
        ),
    ],
    "Speed tuning in MT": [
        Case(
            speed_tuning,
            tile([0, 0.5, 1, 2, 4, 8, 16, 32, 64], 12),
            {"b": (1, 5), "a": (20, 50), "pref": [2, 20], "sigma": (0.7, 1.4), "s0": (0.2, 1)},
            "poisson",
            {"pref": (0, 100), "sigma": (0.1, 10), "s0": (0.01, 10)},
        ),
    ],
    "Gompertz growth": [
        Case(
            gompertz,
            np.arange(0, 48, 1.0),
            {"top": (0.8, 2), "rate": (0.08, 0.3), "lag": (4, 15)},
            0.04,
            {"top": RATE},
        ),
        Case(
            gompertz,
            3600 * np.arange(0, 48, 1.0),
            {"top": (8e8, 2e9), "rate": (2e4, 8e4), "lag": (15e3, 54e3)},
            4e7,
        ),
    ],
    "Substrate inhibition": [
        Case(
            lambda s, vmax, km, ki: vmax * s / (km + s * (1 + s / ki)),
            tile(np.geomspace(1e-6, 1e-2, 12), 3),
            {"vmax": (80, 120), "km": [1e-5, 1e-4], "ki": [5e-4, 5e-3]},
            2.0,
            {"km": RATE, "ki": RATE},
        ),
    ],
    "Channel activation": [
        Case(
            lambda v, g, reversal, half, k: g * (v - reversal) / (1 + jnp.exp((half - v) / k)),
            np.arange(-80, 61, 5.0),
            {"g": (5, 20), "reversal": (35, 60), "half": (-40, -15), "k": (4, 9)},
            15.0,
            {"k": (0.5, 30)},
        ),
        Case(
            lambda v, g, reversal, half, z: (
                g * (v - reversal) / (1 + jnp.exp(z * 96485 * (half - v) / (8.314 * 295)))
            ),
            np.arange(-80, 61, 5.0) / 1e3,
            {"g": (5e-9, 2e-8), "reversal": (0.035, 0.06), "half": (-0.04, -0.015), "z": (3, 6)},
            15e-12,
        ),
    ],
    "Synaptic current": [
        Case(
            synaptic_current,
            np.arange(0, 60, 0.25),
            {"a": (-80, -30), "onset": (5, 20), "rise": (0.4, 1.5), "decay": (4, 12)},
            2.0,
            {"rise": (0.05, 3), "decay": (3, 50)},
        ),
    ],
    "Power spectrum with a peak": [
        Case(
            aperiodic_and_peak,
            np.arange(1, 60, 0.5),
            {
                "offset": (1, 3),
                "knee": [5, 100],
                "exponent": (1.5, 2.5),
                "height": (0.4, 1),
                "centre": (6, 30),
                "width": (1, 3),
            },
            0.06,
            {"knee": RATE, "height": RATE, "centre": (1, 60), "width": (0.5, 8)},
        ),
    ],
    "Circadian rhythm": [
        Case(
            lambda t, mesor, amplitude, period, peak: (
                mesor + amplitude * jnp.cos(TURN * (t - peak) / period)
            ),
            np.sort(rng.uniform(0, 120, 90)),
            {"mesor": (36, 38), "amplitude": (0.5, 1), "period": (21, 27), "peak": (0, 24)},
            0.25,
            {"period": (12, 36)},
        ),
    ],
    "Delay discounting": [
        Case(
            lambda x, log_k, beta: jax.nn.sigmoid(
                beta * (x[:, 0] / (1 + jnp.exp(log_k) * x[:, 1]) - 20)
            ),
            np.column_stack([rng.uniform(21, 80, 300), rng.choice([1, 7, 30, 90, 180], 300)]),
            {"log_k": (-5, -2), "beta": (0.1, 0.5)},
            "binomial",
            {"beta": (0, 10)},
        ),
    ],
    "A field in each of three rooms": [
        Case(
            lambda x, b, g, c, w: bump(x[:, 0] - c[x[:, 1].astype(int)], b, g, w),
            np.column_stack([tile(TRACK, 3), np.repeat(np.arange(3), len(TRACK))]),
            PEAK | {"c": ([20] * 3, [180] * 3), "w": [5, 20]},
            "poisson",
            {"c": (0, 200)},
            {"c": np.zeros(3)},
        ),
    ],
}
