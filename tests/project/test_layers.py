"""The package keeps the shape that docs/architecture.md describes."""

import ast
import re
from graphlib import TopologicalSorter
from inspect import signature

import pytest
from helpers import ALL, ROOT

from skood import ERMClassifier

LAYERS = [
    {"_utils"},
    {"_compat"},
    {"_inputs"},
    {"_evaluation"},
    {"corruptions"},
    {"modules"},
    {"_training"},
    {"_fitting"},
    {"_estimators"},
    {"feature_extraction", "metrics", "inspection"},
    {"_methods"},
    {"model_selection"},
    {"_robust"},
]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(
        ".__init__"
    ): path.read_text("utf-8")
    for path in (ROOT / "skood").rglob("*.py")
    if path.parent.name != "skood"
}


def imports_of(source):
    """Yield each imported name in full, wherever in the file it is imported."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, "Imports are absolute."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def packages_used():
    used = {name.split(".")[1]: set() for name in FILES}
    for name, source in FILES.items():
        found = {each.split(".")[1] for each in imports_of(source) if each.startswith("skood.")}
        used[name.split(".")[1]] |= found - {name.split(".")[1]}
    return used


def test_each_package_imports_only_from_those_above_it():
    used = packages_used()
    list(TopologicalSorter(used).static_order())  # This raises for a cycle within a layer.
    assert used.pop("datasets") <= {"_utils", "_compat", "_inputs"}
    level = {package: number for number, layer in enumerate(LAYERS) for package in layer}
    assert used.keys() == level.keys()
    for package, others in used.items():
        assert all(level[other] <= level[package] for other in others), (package, others)


def test_no_modules_import_each_other_in_a_circle():
    """Imports within a function count too, and so do those that only annotations need."""
    used = {
        name: {each if each in FILES else each.rpartition(".")[0] for each in imports_of(source)}
        for name, source in FILES.items()
    }
    assert any(modules & FILES.keys() for modules in used.values())
    TopologicalSorter(used).prepare()  # Its error names the modules of a circle.


def test_private_names_of_other_libraries_are_used_in_one_module_each():
    found = set()
    for name, source in FILES.items():
        attributes = [n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Attribute)]
        for path in [*imports_of(source), *map(ast.unparse, attributes)]:
            if library := re.match(r"(torch|sklearn|skorch)(\.\w+)*\._[a-z]", path):
                found.add((library[1], name))
    assert found == {
        ("torch", "skood._utils.torch_private"),
        ("sklearn", "skood._utils.sklearn_private"),
    }


@pytest.mark.parametrize("cls", ALL)
def test_the_constructors_agree_on_the_parameters_that_they_share(cls):
    own = dict(signature(cls).parameters)
    for other in ALL:
        for name, parameter in signature(other).parameters.items():
            if name == "class_weight":
                default = None if cls is ERMClassifier else "auto"
                assert own[name] == parameter.replace(default=default)
            elif name in own:
                assert own[name] == parameter
    assert own.keys() >= signature(ERMClassifier).parameters.keys() - {"estimator"}
    assert own.keys() - {"skorch_params"} == cls._parameter_constraints.keys()


@pytest.mark.parametrize("cls", ALL)
def test_a_method_has_the_defaults_of_its_estimator(cls):
    model = cls()
    assert model._from_params(cls._method) == cls._method()
