"""Scores for each group of rows, since an average hides the group where a shortcut fails."""

from skood.metrics._accuracy import worst_group_accuracy
from skood.metrics._hans import hans_accuracy
from skood.metrics._nuisance import make_nuisance_scorer
from skood.metrics._report import group_report
from skood.metrics._scorer import make_group_scorer
from skood.metrics._sensitivity import sensitivity_at_specificity

__all__ = [
    "group_report",
    "hans_accuracy",
    "make_group_scorer",
    "make_nuisance_scorer",
    "sensitivity_at_specificity",
    "worst_group_accuracy",
]
