"""Find out whether there is a shortcut, label one, and see what a corruption keeps of the data."""

from skood.inspection._audit import audit_shortcuts
from skood.inspection._corruptions import plot_corruptions
from skood.inspection._zero_shot import zero_shot_labels

__all__ = ["audit_shortcuts", "plot_corruptions", "zero_shot_labels"]
