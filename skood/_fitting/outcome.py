from skood._fitting.method import Action as Action  # FORWARD
from skood._fitting.method import has_too_few_contradicting as has_too_few_contradicting  # FORWARD
from skood._fitting.method import outcome_warnings as outcome_warnings  # FORWARD
