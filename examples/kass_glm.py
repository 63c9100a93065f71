"""The generalised linear models of Kass, Eden and Brown, Analysis of Neural Data, Section 14.1.

python examples/kass_glm.py  # needs glmjax[frames]
"""

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy.special import logsumexp
from jax.scipy.stats import poisson

import glmjax as gj

# Observer S.S. of Hecht, Shlaer and Pirenne (1942), J Gen Physiol 25:819-840, Table V.
FLASHES = 50
HECHT = pd.DataFrame(
    {"quanta": [24.1, 37.6, 58.6, 91.0, 141.9, 221.3], "seen": [0, 2, 9, 27, 47, 50]}
)

# Spike counts of a supplementary eye field neuron: Olson et al. (2000), in Kass's Table 14.5.
SEF = {
    "left": [9, 6, 9, 9, 6, 6, 8, 5, 7, 9, 4, 8, 8, 3, 6],
    "up": [2, 0, 6, 4, 4, 0, 0, 0, 5, 2, 1, 0, 3, 0],
    "right": [4, 8, 2, 2, 4, 0, 3, 4, 1, 1, 0, 3, 4, 0, 2],
    "down": [1, 5, 1, 2, 0, 4, 4, 4, 4, 3, 6, 1, 1, 1],
}


def frequency_of_seeing():
    """Example 5.5: Tables 14.1 to 14.4 and Figure 14.1."""
    frame = HECHT.assign(intensity=np.log10(HECHT.quanta))

    def binomial(terms, link="logit"):
        return gj.glm(f"seen ~ {terms}", data=frame, family="binomial", link=link, trials=FLASHES)

    fits = {
        "Table 14.1": gj.glm("I(seen / FLASHES) ~ intensity", data=frame),
        "Table 14.2": binomial("intensity"),
        "Table 14.3": binomial("intensity + I(intensity**2)"),
        "Table 14.4": binomial("intensity + I(center(intensity)**2)"),
        "Figure 14.1, probit": binomial("intensity", link="probit"),
    }
    doubling = fits["Table 14.2"].derive(lambda params: params["intensity"] * np.log10(2))
    low, high = np.exp(doubling.confint())
    print(f"Twice the light multiplies the odds of seeing by {low:.1f} to {high:.1f} (95%).")
    return fits


def seeing(y, absorbed, threshold):
    """The log probability of seeing (1) or not (0) a flash that must deliver `threshold` quanta."""
    quanta = jnp.arange(200)
    return logsumexp(poisson.logpmf(quanta, absorbed), where=(quanta >= threshold) == (y == 1))


def quanta_needed():
    """Footnote 2: Hecht's own model, as a family of one's own, with one fit for each threshold."""
    family = gj.Family(seeing, shapes={"threshold": 1.0}, link="log", name="poisson_threshold")
    thresholds = np.arange(1, 13)
    outcome = np.repeat([1, 0], len(HECHT))
    fit = gj.glm(
        "~ 1",  # the log of the share of quanta that the retina absorbs
        pd.DataFrame(dict.fromkeys(thresholds, outcome)),
        data={"quanta": np.tile(HECHT.quanta, 2)},
        family=family,
        offset="log(quanta)",
        freq=np.append(HECHT.seen, FLASHES - HECHT.seen),
        fixed={"threshold": gj.each(thresholds)},
    )
    best = fit.loglik.argmax()
    share = np.exp(fit.params["intercept"][best])
    print(f"Seeing takes {thresholds[best]} quanta, with {share:.1%} of the light absorbed.")
    return fit


def direction_of_saccades():
    """Example 14.1. The printed tables use Helmert contrasts, with levels in alphabetical order."""
    rows = [(direction, count) for direction, counts in SEF.items() for count in counts]
    frame = pd.DataFrame(rows, columns=["direction", "count"])
    formula = "count ~ C(direction, Helmert)"
    fits = {
        "Table 14.6": gj.glm(formula, data=frame),
        "Table 14.7": gj.glm(formula, data=frame, family="poisson"),
    }
    for title, fit in fits.items():
        test = gj.lrt(fit)
        print(f"{title}: against a constant, {test.statistic:.2f} (p = {test.pvalue:.1g}).")
    return fits


def main():
    fits = frequency_of_seeing() | direction_of_saccades()
    thresholds = quanta_needed()
    for title, fit in fits.items():
        print(f"\n{title}\n{fit.summary()}")
    return fits | {"Footnote 2": thresholds}


if __name__ == "__main__":
    main()
