"""The sdist and the wheel hold what they should, and the wheel works without any extra."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from helpers import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
NEEDED = [
    *("LICENSE", "CITATION.cff", "README.md", "Makefile", "constraints*.txt"),
    *("skood/**/*.py", "skood/py.typed", "tests/**/*.py", "tests/stored/**/*.pkl"),
    *("docs/*.md", "docs/*.py", "docs/_templates/**/*"),
    *("examples/*.py", "examples/*.rst", "benchmarks/*.py"),
]
STRAY = [
    "benchmarks/results/fit.json",
    "demo.png",
    "docs/api/skood.rst",
    "docs/gallery/index.rst",
    "examples/__pycache__/demo.pyc",
]

# To the import system, the packages named in the arguments are not installed.
HIDE = """
import sys
from importlib.machinery import PathFinder

class Hiding(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in sys.argv[1:] else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = Hiding
"""

JOB = """
import pickle

import numpy as np
import sklearn
import torch
from sklearn.model_selection import GridSearchCV

import skood
from skood import BLOODClassifier, ERMClassifier, NURDClassifier
from skood.corruptions import PatchRandomization
from skood.datasets import make_colored_digits
from skood.inspection import plot_corruptions
from skood.metrics import group_report, make_group_scorer

print(skood.__file__)
train = make_colored_digits(400, random_state=0).train
X, y = train.X, train.y
short = {"max_epochs": 2, "module__width": 2, "random_state": 0}

sklearn.set_config(enable_metadata_routing=True)
search = GridSearchCV(
    NURDClassifier(biased_transform=PatchRandomization(), biased_max_epochs=2, cv=2, **short),
    {"biased_transform__patch_size": [1, 4]},
    scoring=make_group_scorer(),
    cv=2,
    error_score="raise",
).fit(X, y, groups=train.color)
blood = BLOODClassifier(**short).fit(X, y, groups=train.environment)

for model in (search, blood):
    loaded = pickle.loads(pickle.dumps(model))
    exported = getattr(loaded, "best_estimator_", loaded).export()
    with torch.no_grad():
        np.testing.assert_allclose(exported(torch.as_tensor(X)), model.predict_proba(X), atol=1e-5)

with open("scan.dcm", "wb") as file:
    file.write(bytes(128) + b"DICM" + bytes(100))

for needs_extra in (
    lambda: plot_corruptions(X),
    lambda: group_report(y, blood.predict(X), groups=train.color).plot(),
    lambda: ERMClassifier().fit([f"text number {i}" for i in range(len(y))], y),
    lambda: ERMClassifier(distributed=True).fit(X, y),
    lambda: ERMClassifier().fit(["scan.dcm"] * len(y), y),
):
    try:
        needs_extra()
    except ImportError as error:
        print(error)
"""


def python(*arguments, **options):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def files_in(folder, *patterns):
    paths = (path for pattern in patterns for path in folder.glob(pattern))
    return {path.relative_to(folder).as_posix() for path in paths if path.is_file()}


def needed_by(distribution):
    """Return, by name, the distributions that installing this one without extras brings."""
    found, seen, queue = {}, set(), [(distribution, "")]
    while queue:
        parent, extra = queue.pop()
        for needed in map(Requirement, parent.requires or []):
            if needed.marker is None or needed.marker.evaluate({"extra": extra}):
                name = canonicalize_name(needed.name)
                found[name] = metadata.distribution(name)
                new = {(name, extra) for extra in ("", *needed.extras)} - seen
                seen |= new
                queue += [(found[name], extra) for _, extra in new]
    return found


def build(kind, source):
    """Call the backend itself, since a frontend would download another setuptools."""
    python("-c", f"from setuptools import build_meta; build_meta.build_{kind}('dist')", cwd=source)
    (built,) = (source / "dist").iterdir()
    return built


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    """The unpacked sdist of a used checkout. That is a copy, since building writes to it."""
    source = tmp_path_factory.mktemp("source")
    for name in files_in(ROOT, "pyproject.toml", "MANIFEST.in", *NEEDED):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(ROOT / name, source / name)
    for name in STRAY:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).touch()
    folder = tmp_path_factory.mktemp("sdist")
    with tarfile.open(build("sdist", source)) as archive:
        archive.extractall(folder, filter="data")
    (unpacked,) = folder.iterdir()
    return unpacked


@pytest.fixture(scope="module")
def installed(sdist, tmp_path_factory):
    """A folder that holds only skood, installed from a wheel that was built from the sdist."""
    target = tmp_path_factory.mktemp("installed")
    options = ["--no-deps", "--no-index", "--no-compile", "--target", target]
    python("-m", "pip", "--isolated", "install", *options, build("wheel", sdist))
    return target


def test_the_sdist_holds_what_the_tests_and_docs_need_and_nothing_stray(sdist):
    assert files_in(sdist, *NEEDED) == files_in(ROOT, *NEEDED)
    assert not files_in(sdist, *STRAY)


def test_the_wheel_holds_the_typed_package_and_its_licence(installed):
    (info,) = installed.glob("*.dist-info")
    assert {path.name for path in installed.iterdir()} == {"skood", info.name}
    expected = files_in(ROOT, "skood/**/*.py") | {"skood/py.typed"}
    assert files_in(installed, "skood/**/*.py", "skood/py.typed") == expected
    assert (info / "licenses/LICENSE").read_text("utf-8").startswith("MIT License")


def test_the_core_runs_outside_the_checkout_and_the_rest_names_its_extra(installed, tmp_path):
    core = needed_by(metadata.Distribution.at(*installed.glob("*.dist-info")))
    hidden = [
        package
        for package, owners in metadata.packages_distributions().items()
        if {*core, "skood"}.isdisjoint(map(canonicalize_name, owners))
    ]
    # Without the site module, an editable install cannot supply what the wheel lacks.
    folders = dict.fromkeys([installed, *(each.locate_file("") for each in core.values())])
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders)), "OMP_NUM_THREADS": "1"}
    output = python("-S", "-c", HIDE + JOB, *hidden, cwd=tmp_path, env=env)
    assert Path(output.splitlines()[0]).is_relative_to(installed)
    named = re.findall(r'pip install "skood\[(\w+)\]"', output)
    assert named == ["plot", "plot", "pretrained", "distributed", "dicom"]
    assert {*named, "all", "dev"} == PROJECT["optional-dependencies"].keys()


def test_the_lowest_constraints_are_the_declared_bounds():
    extras = PROJECT["optional-dependencies"]
    optional = (line for name in extras.keys() - {"all", "dev"} for line in extras[name])
    declared = [line.partition(">=") for line in (*PROJECT["dependencies"], *optional)]
    lines = (ROOT / "constraints-lowest.txt").read_text("utf-8").splitlines()
    pins = dict(line.split("==") for line in lines if line[:1].isalpha())
    assert {name: Version(pins[name]) for name, _, _ in declared} == {
        name: Version(bound.partition(",")[0]) for name, _, bound in declared
    }
