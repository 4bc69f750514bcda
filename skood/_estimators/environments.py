"""What the methods that train on environments share."""

from numbers import Integral

import numpy as np
from sklearn.utils._param_validation import Interval

from skood._estimators.base import BaseClassifier
from skood._inputs.data import Data
from skood._training.seeding import Seed

# A step draws on this many environments at most, so a row costs the same however many there are.
ENVIRONMENTS_PER_STEP = 4


class EnvironmentClassifier(BaseClassifier):
    """Requires `groups`, or deals the rows into `n_environments` at random."""

    __metadata_request__fit = {"groups": True}

    _parameter_constraints = BaseClassifier._parameter_constraints | {
        "n_environments": [None, Interval(Integral, 2, None, closed="left")]
    }

    n_environments: int | None

    def _check_groups(self, data: Data, validation: Data | None, seed: Seed) -> None:
        if (count := self.n_environments) is not None:
            if data.groups is not None:
                raise ValueError(
                    "n_environments deals the rows into random environments, but groups was "
                    "given too. Set n_environments=None to train on the groups."
                )
            if count > len(data.active):
                raise ValueError(f"n_environments={count} is more than the number of rows.")
            data.groups = np.zeros(len(data), dtype=np.int64)
            data.groups[data.active] = seed.numpy().permutation(len(data.active)) % count
            data.group_labels = list(range(count))
        if data.groups is None:
            raise ValueError(
                f"{type(self).__name__} needs each row's environment: fit(X, y, "
                "groups=environment). A search or cross_validate passes groups on only after "
                "sklearn.set_config(enable_metadata_routing=True). For random environments, set "
                "n_environments."
            )
        if len(np.unique(data.groups[data.active])) < 2:
            raise ValueError(
                f"groups has only one environment, and {type(self).__name__} compares two or "
                "more. With one, use NURDClassifier and a biased_transform."
            )
        self.environments_ = list(data.group_labels or ())
