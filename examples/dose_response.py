"""Hill curves of several assays, with profile intervals for the IC50. Needs pandas.

python examples/dose_response.py [ASSAYS.csv] [--figure curves.png]

A table has the columns `CURVE`, `HERBICIDE`, `DOSE` and `SLOPE` (the response).
"""

import argparse

import numpy as np
import pandas as pd

import glmjax as gj


def simulate():
    rng = np.random.default_rng(0)
    curve, dose = np.repeat([0, 1, 2], 40), np.tile([0, *np.geomspace(0.01, 100, 9)], 12)
    slope = (
        0.1 + 1.5 / (1 + (dose / np.array([0.2, 1, 5])[curve]) ** 1.2) + rng.normal(0, 0.08, 120)
    )
    herbicide = np.array(["A", "B", "C"])[curve]
    return pd.DataFrame({"CURVE": curve + 1, "HERBICIDE": herbicide, "DOSE": dose, "SLOPE": slope})


def main(path=None, figure=None):
    table = pd.read_csv(path) if path else simulate()

    # A column for each assay, NaN in the rows of the others, so that they may differ in dose.
    table["assay"] = table["CURVE"].astype(str) + " " + table["HERBICIDE"]
    responses = table.pivot(columns="assay", values="SLOPE")
    fit = gj.fit(gj.models.hill, table["DOSE"], responses)
    ic50 = pd.DataFrame(fit.confint(method="profile")["ic50"], fit.labels, ["lower", "upper"])
    ic50.insert(0, "ic50", fit.params["ic50"])

    print(fit.summary(), ic50.round(3), sep="\n\n")
    if figure:
        import matplotlib.pyplot as plt

        _, (left, right) = plt.subplots(
            1, 2, figsize=(8.5, 3.5), width_ratios=[2, 1], layout="constrained"
        )
        fit.plot(ax=left, xlabel="Dose")
        right.hlines(ic50.index, ic50["lower"], ic50["upper"], color="black")
        right.plot(ic50["ic50"], ic50.index, "ko")
        right.set(xscale="log", xlabel="IC50, with 95% interval", ylim=(len(ic50) - 0.5, -0.5))
        right.xaxis.set_minor_formatter(plt.NullFormatter())
        right.set_xlim(ic50["ic50"].min() / 5, ic50["ic50"].max() * 6)
        left.figure.savefig(figure, dpi=150)
    return ic50


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?")
    parser.add_argument("--figure", help="where to save a figure")
    main(**vars(parser.parse_args()))
