"""Scores for each group of rows, since an average hides the group where a shortcut fails."""

from skood._evaluation.ranking import sensitivity_at_specificity
from skood.metrics._accuracy import hans_accuracy, worst_group_accuracy
from skood.metrics._nuisance import make_nuisance_scorer
from skood.metrics._reporting import group_report
from skood.metrics._scorer import make_group_scorer

__all__ = [
    "group_report",
    "hans_accuracy",
    "make_group_scorer",
    "make_nuisance_scorer",
    "sensitivity_at_specificity",
    "worst_group_accuracy",
]

# Pickles name a function by its module, and should name a public one.
for _name in __all__:
    globals()[_name].__module__ = __name__
