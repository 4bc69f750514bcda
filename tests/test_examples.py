"""The code in the README and the manual runs as it stands. `make docs` runs the gallery."""

import ast
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from skood import DFLClassifier, JTTClassifier, NURDClassifier, PoEClassifier
from skood.metrics import worst_group_accuracy

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: page.read_text("utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
# These have tests of their own, which check what the page says of the outcome too.
TESTED_APART = {"calibration.md", "metrics.md", "tutorial.md"}


def code(page, fence="python"):
    return "\n".join(re.findall(rf"```{fence}\n(.*?)```", PAGES[page], re.S))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a page's code in an empty folder, and return its variables."""
    monkeypatch.chdir(tmp_path)

    def run(page):
        variables = {"__name__": "page"}
        with sklearn.config_context():
            exec(code(page), variables)
        return variables

    return run


@pytest.mark.parametrize("page", [p for p in PAGES if code(p) and p not in TESTED_APART])
@pytest.mark.filterwarnings("error:.*nearly never predicts")
def test_a_pages_code_runs_without_a_warning(page, run):
    run(page)


@pytest.mark.parametrize("page", [p for p in PAGES if code(p, "python skip")])
def test_code_that_cannot_run_here_parses_and_imports_real_names(page):
    for node in ast.walk(ast.parse(code(page, "python skip"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("skood"):
            exec(ast.unparse(node), {})


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", PAGES["README.md"], re.M))
    assert listed == set(PAGES) - {"README.md", "index.md"}


def test_the_tutorial_finds_the_shortcut_and_removes_it(run):
    page = run("tutorial.md")
    assert page["before"].average > 0.85
    assert page["before"].worst_score < 0.45
    assert page["audit"].is_relied_on
    assert page["search"].best_params_ == {"biased_transform__mask_size": 0.5}
    assert page["after"].worst_score > 0.65


def test_the_page_on_calibration_is_right_about_priors(run):
    page = run("calibration.md")
    X, y, scanner = page["X_new"], page["y_new"], page["scanner_new"]

    def share(model):
        return model.predict_proba(X)[:, 1].mean()

    def fitted(cls, **params):
        model = cls(biased_estimator=LogisticRegression(), max_epochs=5, random_state=0, **params)
        return model.fit(page["X"], page["y"], nuisance=page["scanner"])

    for cls in (NURDClassifier, JTTClassifier, PoEClassifier, DFLClassifier):
        assert share(fitted(cls, class_weight=None)) == pytest.approx(0.2, abs=0.04)
    assert share(fitted(JTTClassifier)) > 0.3
    assert share(fitted(DFLClassifier, gamma=2)) > 0.3

    tempered = CalibratedClassifierCV(FrozenEstimator(page["model"]), method="temperature")
    assert share(tempered.fit(page["X_held"], page["y_held"])) > 0.33

    before, after, at_prior = (
        worst_group_accuracy(y, page[name].predict_proba(X)[:, 1] > threshold, groups=scanner)
        for name, threshold in [("model", 0.5), ("calibrated", 0.5), ("calibrated", 0.2)]
    )
    assert after < min(before, at_prior) - 0.1


@pytest.mark.filterwarnings("ignore::UserWarning")  # One epoch on noise learns nothing.
def test_the_tables_example_runs_on_files_in_the_uci_layout(tmp_path, monkeypatch, capsys):
    rng = np.random.default_rng(0)

    def write(name, table):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        table = table.astype(object)
        table.iloc[0, 1] = "?"
        table.to_csv(tmp_path / name, header=False, index=False)

    for hospital in ("cleveland", "hungarian", "switzerland", "va"):
        table = pd.DataFrame(rng.integers(3, size=(30, 14)))
        write(f"heart_disease/processed.{hospital}.data", table)
    adult = pd.DataFrame(rng.integers(3, size=(300, 15)))
    adult[9], adult[14] = rng.choice([" Female", " Male"], 300), rng.choice(["<=50K", ">50K"], 300)
    write("adult/adult.data.gz", adult)

    monkeypatch.setenv("SKOOD_DATA", str(tmp_path))
    monkeypatch.setattr("sys.argv", ["tables.py", str(tmp_path / "tables.png"), "--quick"])
    runpy.run_path(str(ROOT / "examples/tables.py"), run_name="__main__")
    assert capsys.readouterr().out.count("beat ERM") == 2
    assert (tmp_path / "tables.png").read_bytes().startswith(b"\x89PNG")
