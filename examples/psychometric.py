"""Does each participant's threshold differ between conditions? Needs pandas.

python examples/psychometric.py [TRIALS.csv] [--figure curves.png]

A table has a row for each trial, with `participant`, `cond`, `phase` and `resp` (0 or 1).
"""

import argparse

import numpy as np
import pandas as pd

import glmjax as gj


def simulate():
    """The first participant's threshold is the same in both conditions."""
    design = [["P1", "P2", "P3"], ["cond1", "cond2"], np.repeat(np.arange(-250, 101, 50), 40)]
    trials = pd.MultiIndex.from_product(design, names=["participant", "cond", "phase"]).to_frame(
        False
    )
    shift = trials["participant"].map({"P1": 0, "P2": 50, "P3": 80}) * (trials["cond"] == "cond2")
    chance = 0.1 + 0.8 / (1 + np.exp(-(trials["phase"] + 110 - shift) / 25))
    return trials.assign(resp=np.random.default_rng(0).binomial(1, chance))


def main(path=None, figure=None):
    trials = pd.read_csv(path) if path else simulate()

    x, responses = trials[["phase", "cond"]], trials.pivot(columns="participant", values="resp")
    model = gj.vary(gj.models.psychometric, by="cond", params=["threshold"])
    shared = gj.fit(gj.models.psychometric, trials["phase"], responses, family="binomial")
    fit = gj.fit(model, x, responses, family="binomial")
    test = gj.lrt(shared, fit)
    shift = fit.derive(lambda params: params["threshold"][1] - params["threshold"][0])

    print(fit.summary(), "Shift of the threshold:", shift, test, sep="\n\n")
    if figure:
        np.ravel(fit.plot(xlabel="Phase"))[0].figure.savefig(figure, dpi=150)
    return shift, test


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?")
    parser.add_argument("--figure", help="where to save a figure")
    main(**vars(parser.parse_args()))
