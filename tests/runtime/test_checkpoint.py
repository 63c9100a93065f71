import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scaling import assert_same_fit, regression, run_python, start_python

import glmjax as gj
from glmjax.fitting import dispatch
from glmjax.runtime.schedule import Schedule

# With "stall", it hangs on its fourth chunk and says so. `cores` stands for another machine.
JOB = """
import os, sys, threading
folder, mode, cores = sys.argv[1:]
os.environ["GLMJAX_NUM_THREADS"] = cores

import numpy as np
import glmjax as gj
from glmjax.runtime import checkpoint
from scaling import regression

save, saved = checkpoint.Checkpoint.save, []
def watched(self, index, result):
    if mode == "stall" and len(saved) == 3:
        print("stalled", flush=True)
        threading.Event().wait(600)
    saved.append(index)
    save(self, index, result)
checkpoint.Checkpoint.save = watched

def plane(x, a, b, c, d):
    return a + b * x[:, 0] + c * x[:, 1] + d * x[:, 2]

model = gj.Model(plane, link="log", start=lambda x, y: {"a": np.log(y.mean())})
fit = gj.fit(model, *regression(), family="poisson", checkpoint=folder, progress=False)
print([len(saved), fit.coef.tolist()])
"""


@pytest.fixture
def computed(monkeypatch):
    """The size of each chunk that is really fitted."""
    sizes, solve = [], dispatch.fit_linear

    def counted(problem):
        sizes.append(problem.n_members)
        return solve(problem)

    monkeypatch.setattr(dispatch, "fit_linear", counted)
    return sizes


def fit_in(folder, seed=0, **options):
    return gj.glm(*regression(seed=seed), **{"family": "poisson", **options}, checkpoint=folder)


def test_killed_job_resumes_with_another_number_of_cores(tmp_path):
    with start_python(JOB, tmp_path, "stall", 2, PYTHONHASHSEED="1") as process:
        try:
            assert process.stdout.readline() == "stalled\n"
        finally:
            process.kill()
    assert len(list(tmp_path.iterdir())) == 3
    n_computed, coef = json.loads(run_python(JOB, tmp_path, "finish", 5, PYTHONHASHSEED="2"))
    assert 0 < n_computed == len(list(tmp_path.iterdir())) - 3
    np.testing.assert_allclose(coef, fit_in(None).coef, rtol=1e-10, atol=1e-12)


def test_finished_job_is_read_back_and_not_computed(tmp_path, computed):
    first = fit_in(str(tmp_path / "new" / "folder"))
    assert sum(computed) == 300
    again = fit_in(tmp_path / "new" / "folder")
    assert sum(computed) == 300
    np.testing.assert_equal(tuple(again.solution), tuple(first.solution))
    assert_same_fit(again, fit_in(None))


def flipped(content, _):
    middle = len(content) // 3
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    "damage",
    [lambda own, _: own[: len(own) // 2], lambda own, _: b"", flipped, lambda _, other: other],
    ids=["cut", "empty", "flipped", "swapped"],
)
def test_damaged_chunk_alone_is_computed_again(damage, tmp_path, computed):
    first = fit_in(tmp_path)
    files = sorted(tmp_path.iterdir())
    files[1].write_bytes(damage(files[1].read_bytes(), files[0].read_bytes()))
    computed.clear()
    np.testing.assert_equal(tuple(fit_in(tmp_path).solution), tuple(first.solution))
    assert len(computed) == 1


@pytest.mark.parametrize("change", [{"seed": 1}, {"family": "gaussian"}, {"max_steps": 2}])
def test_other_work_is_refused_and_the_folder_left_alone(change, tmp_path):
    fit_in(tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ValueError, match="^checkpoint: .*other data"):
        fit_in(tmp_path, **change)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_unrelated_files_are_kept_and_chunks_hold_no_pickle(tmp_path):
    others = [tmp_path / name for name in ("notes.txt", "fit-1.npz", "fit.part")]
    for file in others:
        file.write_text("mine")
    fit_in(tmp_path)
    assert [file.read_text() for file in others] == ["mine"] * 3
    for file in set(tmp_path.iterdir()) - set(others):
        with np.load(file, allow_pickle=False) as arrays:
            assert all(array.dtype != object for array in arrays.values())


def test_chunks_before_an_error_are_kept(tmp_path):
    def work(shared, job):
        if job == 2 and not (tmp_path / "mended").exists():
            raise OSError("the disk hiccuped")
        return np.full(2, job + (tmp_path / "mended").exists()), (None, np.arange(job))

    with ThreadPoolExecutor(1) as pool, pytest.raises(OSError, match="hiccuped"):
        list(Schedule(executor=pool, checkpoint=tmp_path).map(work, None, range(3)))
    (tmp_path / "mended").touch()
    results = list(Schedule(checkpoint=tmp_path).map(work, None, range(3)))
    expected = [([value] * 2, (None, np.arange(job))) for job, value in enumerate([0, 1, 3])]
    np.testing.assert_equal(results, expected)


def test_fit_bootstrap_and_shuffle_share_a_folder(tmp_path, computed):
    def analysis(folder, seed=1):
        fit = gj.glm(*regression(20), family="poisson", checkpoint=folder)
        replicates = fit.bootstrap(60, seed=seed, checkpoint=folder)
        test = gj.shuffle_test(fit, 60, kind="permute", seed=seed, checkpoint=folder)
        return np.stack([replicates.params["x0"], test.null])

    unbroken = analysis(tmp_path)
    np.testing.assert_allclose(unbroken, analysis(None), rtol=1e-7, atol=1e-12)
    for name in ("bootstrap", "shuffle"):
        min(tmp_path.glob(f"{name}*.npz")).unlink()
    computed.clear()
    np.testing.assert_array_equal(analysis(tmp_path), unbroken)
    assert 0 < sum(computed) < 20 * 60
    with pytest.raises(ValueError, match="holds a bootstrap .*another seed"):
        analysis(tmp_path, seed=2)


def test_later_work_leaves_the_folder_of_its_fit_alone(tmp_path):
    fit = gj.glm(*regression(20), family="poisson", checkpoint=tmp_path)
    files = set(tmp_path.iterdir())
    assert (fit.bootstrap(60, seed=1).params["x0"] != fit.bootstrap(60, seed=2).params["x0"]).all()
    assert set(tmp_path.iterdir()) == files
