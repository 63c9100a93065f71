import runpy
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.filterwarnings("ignore::glmjax.FitWarning")


def main_of(path):
    return runpy.run_path(str(ROOT / path))["main"]


def test_the_onset_example_finds_the_latency():
    row = main_of("examples/onset_latency.py")(n_replicates=100).iloc[0]
    assert row["percentile low"] < 0.2 < row["percentile high"] and row.pvalue == 0.05
    assert row["2 SE low"] < 0.2 < row["2 SE high"] and row.se < 0.04


def test_the_tuning_example_finds_the_tuned_neurons():
    table = main_of("examples/tuned_neurons.py")(n_neurons=8, n_replicates=99)
    assert list(table.index) == [0, 2, 4, 6]
    assert ((table.pref_deg_low < table.pref_deg) & (table.pref_deg < table.pref_deg_high)).all()


def test_the_calibration_benchmark_runs():
    results = main_of("benchmarks/calibration.py")(["logistic", "flat_neuron"], 30, 40, 99)
    assert np.mean([list(row.values()) for row in results["logistic"]["rows"].values()]) > 0.85
    assert results["flat_neuron"]["rows"][""]["refitted"] < 0.2
