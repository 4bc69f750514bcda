"""The code in the README and the manual runs as it stands. `make docs` runs the gallery."""

import ast
import os
import pickle
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from helpers import ROOT
from matplotlib import pyplot
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV

from skood import DFLClassifier, ERMClassifier, JTTClassifier, NURDClassifier, PoEClassifier
from skood.corruptions import FeatureMask
from skood.inspection import audit_shortcuts
from skood.metrics import make_group_scorer, worst_group_accuracy

PAGES = {
    page.name: page.read_text("utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
# These have tests of their own, which check what the page says of the outcome too.
TESTED_APART = {"calibration.md", "metrics.md", "own_loop.md", "tutorial.md"}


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


def test_the_tutorial_finds_the_shortcut_and_removes_it(run):
    page = run("tutorial.md")
    pyplot.close("all")
    assert page["audit"].suspects[0].name == "a mark at the top left corner"
    assert page["model"].report_.worst_group_gain[1] > 0.1
    assert np.mean(page["risks"][page["held"].label == "ill"] >= page["threshold"]) >= 0.9
    # A model that is not repaired scores under 0.5 at one site, on each of these.
    for name in ("sensitivity", "specificity"):
        assert page["report"].by_metric[name].worst_score > 0.65


@pytest.mark.skipif("SKOOD_DATA" not in os.environ, reason="needs SKOOD_DATA")
@pytest.mark.usefixtures("routing")
def test_a_search_and_an_export_start_from_the_raw_csv_of_adult():
    path = Path(os.environ["SKOOD_DATA"], "adult/adult.data.gz")
    names = "age work weight school years marriage job family race sex gain loss hours country"
    table = pd.read_csv(path, names=[*names.split(), "income"], na_values=" ?", nrows=9000)
    (X, y), (X_test, y_test) = ((part, part.pop("income")) for part in (table[:6000], table[6000:]))
    quick = {"max_epochs": 4, "class_weight": "balanced", "random_state": 0}
    short = {"cv": 2, "biased_max_epochs": 3}
    all_but_sex = FeatureMask(list(X.columns.drop("sex")))

    baseline = ERMClassifier(**quick).fit(X, y)
    audit = audit_shortcuts(X, y, all_but_sex, metadata=X[["sex"]], random_state=0, **short)
    (view,) = audit.views.values()
    assert view.is_available
    assert view.tracked_by["sex"] > 0.9

    grid = {"biased_transform": [all_but_sex]}
    search = GridSearchCV(NURDClassifier(**short, **quick), grid, scoring=make_group_scorer(), cv=2)
    model = search.fit(X, y, groups=X.sex).best_estimator_
    before, after = (
        worst_group_accuracy(y_test, each.predict(X_test), groups=X_test.sex)
        for each in (baseline, model)
    )
    assert after > max(before, 0.72)
    restored = pickle.loads(pickle.dumps(model))
    assert np.array_equal(restored.predict_proba(X_test), model.predict_proba(X_test))
    exported = restored.export()
    codes = {k: pd.Index(known).get_indexer(X_test[k]) for k, known in exported.categories.items()}
    numbers = torch.tensor(X_test.assign(**codes).where(X_test.notna()).to_numpy(dtype=float))
    assert np.allclose(exported(numbers).detach(), model.predict_proba(X_test), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*nearly never predicts")  # That is what None does.
def test_the_page_on_calibration_is_right_about_priors(run):
    page = run("calibration.md")
    X, y, scanner = page["X_new"], page["y_new"], page["scanner_new"]
    as_in_training = page["draw"](5000, prevalence=0.1, agreement=0.5)[0]

    def share(model):
        return model.predict_proba(as_in_training)[:, 1].mean()

    def fitted(cls, **params):
        model = cls(biased_estimator=LogisticRegression(), max_epochs=5, random_state=0, **params)
        return model.fit(page["X"], page["y"], nuisance=page["scanner"])

    for cls in (NURDClassifier, JTTClassifier, PoEClassifier, DFLClassifier):
        assert share(fitted(cls, class_weight=None)) == pytest.approx(0.1, abs=0.02)
    assert share(fitted(JTTClassifier, class_weight="balanced")) > 0.3

    lowered = FixedThresholdClassifier(page["calibrated"], threshold=0.2)
    before, after, at_prior = (
        worst_group_accuracy(y, model.predict(X), groups=scanner)
        for model in (page["model"], page["calibrated"], lowered)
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
