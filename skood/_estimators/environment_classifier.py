"""The estimators that train on environments, which ask a search to pass `groups` on."""

from numbers import Integral

from skood._estimators.base import BaseClassifier
from skood._estimators.constraints import SHARED_CONSTRAINTS
from skood._utils.sklearn_private import Interval


class EnvironmentClassifier(BaseClassifier):
    """The shell of BLOOD, GroupDRO, IRM and PI."""

    __metadata_request__fit = {"groups": True}

    _parameter_constraints = SHARED_CONSTRAINTS | {
        "n_environments": [None, Interval(Integral, 2, None, closed="left")]
    }
