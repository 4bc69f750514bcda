"""Classifiers that keep working when a shortcut in the training data stops holding."""

from importlib.metadata import version

from skood import (
    corruptions,
    datasets,
    feature_extraction,
    inspection,
    metrics,
    model_selection,
    modules,
)
from skood._compat.paths import restore_released_paths
from skood._estimators.export.wrappers import export
from skood._estimators.plan import Plan
from skood._methods.blood.method import BLOODClassifier
from skood._methods.dfl import DFLClassifier
from skood._methods.erm import ERMClassifier
from skood._methods.group_dro import GroupDROClassifier
from skood._methods.irm import IRMClassifier
from skood._methods.jtt import JTTClassifier
from skood._methods.nurd import NURDClassifier
from skood._methods.pi import PIClassifier
from skood._methods.poe import PoEClassifier
from skood._methods.xrm import XRMClassifier
from skood._robust.classifier import RobustClassifier

__version__ = version("skood")

__all__ = [
    "BLOODClassifier",
    "DFLClassifier",
    "ERMClassifier",
    "GroupDROClassifier",
    "IRMClassifier",
    "JTTClassifier",
    "NURDClassifier",
    "PIClassifier",
    "Plan",
    "PoEClassifier",
    "RobustClassifier",
    "XRMClassifier",
    "corruptions",
    "datasets",
    "export",
    "feature_extraction",
    "inspection",
    "metrics",
    "model_selection",
    "modules",
]

# Pickles name a class by its module, and must name public ones only.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__

restore_released_paths()
