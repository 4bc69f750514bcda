"""The examples, and the code in the README and the manual, run as they stand."""

import re
import runpy
from pathlib import Path

import pytest
import sklearn

from skood.datasets import make_colored_digits

ROOT = Path(__file__).parents[1]
# The metrics page has its own test, which also compares the printed output.
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/metrics.md"})]
CODE = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S) for page in PAGES
}


@pytest.mark.parametrize("page", [name for name, blocks in CODE.items() if blocks])
def test_a_pages_code_runs_without_a_warning(page):
    with sklearn.config_context():
        exec("\n".join(CODE[page]), {})


def test_the_demo_shows_erm_failing_and_the_methods_holding(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["demo.py", str(tmp_path / "demo.png")])
    scores = runpy.run_path(str(ROOT / "examples/demo.py"), run_name="__main__")["scores"]
    assert min(scores.pop("ERM")) < 0.25
    assert len(scores) == 5
    assert min(map(min, scores.values())) > 0.62
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_the_history_plot_shows_that_blood_found_colour():
    draw = runpy.run_path(str(ROOT / "examples/blood_history.py"))["draw"]
    figure = draw(make_colored_digits(2000, random_state=0), max_epochs=4, random_state=0)
    predictions, groups = figure.axes[:2]
    shape, colour = (line.get_ydata()[-1] for line in predictions.lines)
    assert shape > 0.5 > abs(colour)
    assert groups.containers[1][0].get_height() < -0.9
