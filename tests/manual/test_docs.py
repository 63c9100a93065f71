"""The samples in the manual and the README run, each page in one namespace."""

import re
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[2]
SAMPLES = {
    page.name: samples
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (samples := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}


@pytest.mark.filterwarnings("ignore::glmjax.FitWarning")
@pytest.mark.parametrize("page", SAMPLES)
def test_samples_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for sample in SAMPLES[page]:
        exec(compile(sample, page, "exec"), namespace)
    assert "gj" in namespace
