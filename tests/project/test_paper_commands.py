"""The commands for the papers' experiments run to their tables, on miniature copies of the data.

One epoch on a miniature learns nothing. So every model is really fitted and run, but its answers
are then replaced: one candidate's by the truth, and the others' by wrong labels. That decides every
figure in the table.
"""

import os
import re
import runpy
import subprocess
import sys
import textwrap
from types import NoneType

import numpy as np
import pytest
from helpers import ALL, ROOT
from miniatures import write_all
from PIL import Image

from skood import BLOODClassifier, DFLClassifier, GroupDROClassifier, JTTClassifier, NURDClassifier
from skood.corruptions import FrequencyFilter, NGramRandomization, ROIMask


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("miniatures")
    write_all(folder)
    return folder


@pytest.fixture
def table_of(data, tmp_path, monkeypatch, capsys):
    """Run a script whose models predict `answer(model, X)`, and return its table's figures."""
    predict = {cls: cls.predict for cls in ALL}

    def run(answer, script, *arguments):
        def replaced(model, X):
            assert predict[type(model)](model, X).shape == (len(X),)
            return answer(model, X)

        arguments = [script, *map(str, arguments), "--seeds", "0", "--results", str(tmp_path)]
        for cls in ALL:
            monkeypatch.setattr(cls, "predict", replaced)
        monkeypatch.setattr("sys.argv", arguments)
        monkeypatch.setenv("SKOOD_DATA", str(data))
        monkeypatch.syspath_prepend(ROOT / "benchmarks")
        runpy.run_path(str(ROOT / "benchmarks" / script), run_name="__main__")
        lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
        (_, *columns), _, *rows = (line[2:-2].split(" | ") for line in lines)
        return {
            name: {col: float(cell.split()[0]) for col, cell in zip(columns, cells, strict=True)}
            for name, *cells in rows
        }

    return run


def candidate(cls, transform=NoneType, **params):
    return lambda model: (
        type(model) is cls
        and isinstance(getattr(model, "biased_transform", None), transform)
        and params.items() <= model.get_params().items()
    )


def has_a_white_centre(path):
    with Image.open(path) as image:
        return image.convert("L").getpixel((image.width // 2, image.height // 2)) > 128


BEST = "Best on validation"
PUBLISHED = candidate(BLOODClassifier, algorithm="published")
PEELING = candidate(BLOODClassifier, algorithm="peeling")
# The winner, its rows, its number of mistakes, and the figure that those leave. One mistake tells
# the worst group from the average, and the test rows from the validation rows.
IMAGE_EXPERIMENTS = {
    "waterbirds-nurd": (
        candidate(NURDClassifier, FrequencyFilter),
        ["Frequency filter", BEST],
        0,
        1,
    ),
    "waterbirds-jtt": (candidate(JTTClassifier, ROIMask), ["ROI mask", BEST], 1, 11 / 12),
    "cardiomegaly": (candidate(NURDClassifier), ["Known nuisance"], 0, 1),
    "camelyon17": (PUBLISHED, ["BLOOD as published"], 1, 47 / 48),
    "fmow": (candidate(GroupDROClassifier), ["GroupDRO"], 1, 3 / 4),
    "celeba": (PEELING, ["BLOOD"], 0, 1),
}
FOLDERS = {"cardiomegaly": ["chexpert", "mimic"], "celeba": ["celeba"]}


@pytest.mark.filterwarnings("ignore:This copy has too few images")
@pytest.mark.parametrize("experiment", IMAGE_EXPERIMENTS)
def test_an_image_experiment_scores_each_candidate_in_its_own_row(experiment, data, table_of, tiny):
    wins, rows, n_mistakes, figure = IMAGE_EXPERIMENTS[experiment]

    def answer(model, X):
        is_right = (np.arange(len(X)) >= n_mistakes) & wins(model)
        return model.classes_[(is_right == [has_a_white_centre(path) for path in X]).astype(int)]

    paths = [data / folder for folder in FOLDERS.get(experiment, [])]
    options = ["--quick", "--module", tiny["resnet"]]
    table = table_of(answer, "paper_images.py", experiment, *paths, *options)
    assert len(table) >= 6
    expected = dict.fromkeys(table, 0) | dict.fromkeys(rows, round(100 * figure, 1))
    assert {name: score for name, row in table.items() for score in row.values()} == expected


def label_of(premise, hypothesis):
    if hypothesis.endswith(" ."):  # HANS
        return "entailment" if re.search(" by | and |Certainly", premise) else "neutral"
    if re.search("someone|no secret", hypothesis):
        return "entailment"
    return "neutral" if re.search("knows|never met", hypothesis) else "contradiction"


@pytest.mark.parametrize(
    ("experiment", "wins", "winner", "columns"),
    [
        (
            "hans",
            candidate(DFLClassifier, NGramRandomization),
            "DFL, n-grams",
            {"HANS", "ANLI R3", "CAD revised_premise"},
        ),
        ("negation", candidate(JTTClassifier), "JTT, vanilla", {"Worst group", "Average"}),
    ],
    ids=["hans", "negation"],
)
def test_an_nli_experiment_scores_each_candidate_in_its_own_row(
    experiment, wins, winner, columns, table_of, tiny
):
    def answer(model, X):
        truth = np.array([label_of(*pair) for pair in X])
        return truth if wins(model) else np.where(truth == "entailment", "neutral", "entailment")

    table = table_of(
        answer, "paper_nli.py", experiment, "--rows", 60, "--module", tiny["long bert"]
    )
    assert columns <= set(table[winner])
    assert set(table.pop(winner).values()) == {100}
    assert {score for row in table.values() for score in row.values()} == {0}


def test_workers_run_a_benchmark_that_caches_its_data(tmp_path):
    script = """
        from functools import cache, partial
        from runner import Run, arguments, collect

        @cache
        def load(seed):
            return seed + 1

        def evaluate(factor, run):
            return {"value": factor * load(run.seed)}

        if __name__ == "__main__":
            options = arguments("", seeds=[0, 1]).parse_args()
            runs = [Run("task", "method", seed) for seed in options.seeds]
            print(*collect(runs, partial(evaluate, 10), options).values())
    """
    (tmp_path / "cached.py").write_text(textwrap.dedent(script))
    command = [sys.executable, tmp_path / "cached.py", "--jobs", "2", "--results", tmp_path]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "benchmarks")}
    printed = subprocess.check_output(command, env=environment, text=True)
    assert printed == "{'value': 10} {'value': 20}\n"
