import numpy as np
import pytest

import glmjax as gj
from glmjax.core.loop import Exit
from glmjax.fitting import STATUS_NAMES, first_order
from glmjax.fitting.diagnosis import Evidence, diagnose

FIRST = [True, False]


def evidence(exit=Exit.MINIMUM, on_edge=False, is_flat=False, **masks):
    """Of one member with two parameters, in arrays that cannot be written to."""
    fields = {"exit": exit, "steps": 3, "loss": 1.0, "theta": [1.0, 2.0], "root": np.eye(2)}
    fields |= dict.fromkeys(["at_bound", "runaway", "undetermined", "dropped"], [False, False])
    fields |= {"on_edge": on_edge, "is_flat": is_flat} | masks
    return Evidence(**{k: np.broadcast_to(v, (1, *np.shape(v))) for k, v in fields.items()})


@pytest.mark.parametrize(
    ("found", "status"),
    [
        ({}, "converged"),
        ({"at_bound": FIRST}, "boundary"),
        ({"on_edge": True}, "boundary"),
        ({"at_bound": FIRST, "exit": Exit.LIMIT}, "max_steps"),
        ({"exit": Exit.STALLED, "dropped": FIRST}, "max_steps"),
        ({"exit": Exit.STALLED, "is_flat": True}, "unidentified"),
        ({"dropped": FIRST}, "unidentified"),
        ({"dropped": FIRST, "runaway": FIRST}, "unidentified"),
        ({"dropped": FIRST, "runaway": [True, True], "is_flat": True}, "diverged"),
        ({"exit": Exit.LIMIT, "runaway": FIRST}, "diverged"),
        ({"exit": Exit.INVALID, "runaway": FIRST}, "failed"),
    ],
)
def test_the_gravest_finding_stands(found, status):
    solution = diagnose(evidence(**found))
    assert STATUS_NAMES[solution.status] == [status]
    assert solution.runaway.any() == (status == "diverged")
    assert (solution.undetermined >= (solution.runaway | solution.dropped)).all()
    assert np.isnan(solution.theta).all() == (status == "failed")


@pytest.mark.filterwarnings("ignore::glmjax.FitWarning")
@pytest.mark.parametrize("fault", ["copied column", "empty column", "separation", "silence"])
def test_newton_and_lbfgs_agree_on_status_and_degrees_of_freedom(fault, rng, monkeypatch):
    X = rng.normal(size=(200, 3))
    y = rng.poisson(np.exp(0.5 + 0.3 * X[:, 0])) * (fault != "silence")
    X[:, 2] = {"copied column": X[:, 1], "empty column": 0}.get(fault, np.arange(200) < 20)
    y[:20] = 0
    newton = gj.glm(X, y, family="poisson")
    monkeypatch.setattr(first_order, "is_large", lambda _: True)
    monkeypatch.setattr(first_order, "_MOST_EXACT", 0)
    large = gj.glm(X, y, family="poisson")
    assert large.solution.root is None
    assert (large.status, large.df_resid) == (newton.status, newton.df_resid)
    assert large.deviance == pytest.approx(newton.deviance, abs=1e-6)
