from skood._fitting.outcome import has_too_few_contradicting as has_too_few_contradicting  # FORWARD
from skood._fitting.outcome import outcome_warnings as outcome_warnings  # FORWARD
