"""Pickles name a class or a function by its module, so its released path must still lead to it."""

import sys
from pkgutil import resolve_name
from types import ModuleType

# The released path, and today's.
MOVED = {
    "skood.modules._pooled_network:PooledImageNetwork": (
        "skood.modules._pretrained:PooledImageNetwork"
    ),
    "skood.model_selection._group_table:Score": "skood.model_selection._group_table:GroupScore",
    "skood.metrics._hans:hans_accuracy": "skood.metrics:hans_accuracy",
    "skood.metrics._sensitivity:sensitivity_at_specificity": (
        "skood.metrics:sensitivity_at_specificity"
    ),
    "skood.inspection._statistics:Estimate": "skood._evaluation.intervals:Estimate",
    "skood.inspection._findings:Audit": "skood.inspection._audit:Audit",
    # A text model's `module_` that was saved on its own.
    "skood._inputs.tokens:Tokenizer": "skood._inputs.text.tokens:Tokenizer",
    # A Pipeline in `estimator_` that joins pairs of texts.
    "skood._training.handover:_as_documents": "skood._fitting.sklearn_models:_as_documents",
}


def restore_released_paths() -> None:
    """Call this once all of skood is imported, or a stand-in could hide a real module."""
    for released, current in MOVED.items():
        module, name = released.split(":")
        setattr(sys.modules.setdefault(module, ModuleType(module)), name, resolve_name(current))
