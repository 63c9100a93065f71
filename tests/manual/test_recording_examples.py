"""Each example finds what its simulation put in, and draws it."""

import runpy
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

matplotlib.use("Agg")
pytestmark = pytest.mark.filterwarnings("ignore::glmjax.FitWarning")


@pytest.fixture
def run(tmp_path):
    def main(name, **options):
        script = runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))
        result = script["main"](figure=tmp_path / "figure.png", **options)
        assert (tmp_path / "figure.png").stat().st_size > 10_000
        return result

    yield main
    plt.close("all")


def test_tuning(run, capsys):
    assert run("tuning", n_neurons=8).converged.all()
    assert "8 fits of 192 observations" in capsys.readouterr().out


def test_place_fields(run):
    _, is_place_cell = run("place_fields", n_shifts=29)
    assert is_place_cell.tolist() == [True] * 6 + [False] * 2


def test_spike_history(run):
    _, tests = run("spike_history")
    assert tests["stimulus alone"].pvalue < 1e-6 and tests["with history"].pvalue > 0.01


def test_dose_response(run):
    ic50 = run("dose_response")
    np.testing.assert_allclose(ic50["ic50"], [0.2, 1, 5], rtol=0.2)
    assert ((ic50["lower"] < ic50["ic50"]) & (ic50["ic50"] < ic50["upper"])).all()


def test_psychometric(run):
    shift, test = run("psychometric")
    assert (np.abs(shift.value - [0, 50, 80]) < 3 * shift.se).all()
    assert (test.pvalue < 0.01).tolist() == [False, True, True]
