"""Environments, for the methods that cannot train without them."""

import numpy as np

from skood._inputs.data import Data


def require_environments(data: Data, n_environments: int | None, rng: np.random.Generator) -> None:
    """Check that `data` has two environments or more, or deal it into `n_environments`."""
    if n_environments is not None:
        if data.groups is not None:
            raise ValueError(
                "n_environments deals the rows into random environments, but groups was given "
                "too. Set n_environments=None to train on the groups."
            )
        if n_environments > len(data):
            raise ValueError(f"n_environments={n_environments} is more than the {len(data)} rows.")
        data.groups = rng.permutation(len(data)) % n_environments
        data.group_labels = list(range(n_environments))
    if data.groups is None:
        raise ValueError(
            "This method needs each row's environment: fit(X, y, groups=environment). A search or "
            "cross_validate passes groups on only after "
            "sklearn.set_config(enable_metadata_routing=True). For random environments, set "
            "n_environments."
        )
    if len(np.unique(data.groups[data.active])) < 2:
        raise ValueError(
            "groups has only one environment, and shortcuts are found by comparing two or more. "
            "With one, use NURDClassifier and a biased_transform."
        )
