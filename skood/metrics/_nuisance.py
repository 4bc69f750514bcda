"""A scorer without group labels, which holds all candidates to the same reference weights."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from threading import Lock
from typing import Any

import numpy as np
from sklearn.utils.metadata_routing import MetadataRequest

from skood._evaluation.metric import Metric
from skood._inputs.formats import read_rows
from skood._inputs.kinds import is_raw_table
from skood._inputs.labelling import check_indexes
from skood._utils.caching import digest
from skood._utils.messages import warn_caller
from skood.metrics._biased_models import check_biased_model_params, fit_biases, name_transforms
from skood.metrics._scorer import predict_and_bind

# A search pickles its scorer for each task, so the weights of the latest folds are kept by process.
_WEIGHTS: OrderedDict[str, list[np.ndarray]] = OrderedDict()
_MAX_FOLDS = 64
_LOCK = Lock()


@dataclass(eq=False, repr=False)
class NuisanceScorer:
    """The result of :func:`make_nuisance_scorer`.

    A fitted search pickles it by this class's path, so the path and the fields must stay.
    """

    biased_transforms: dict[str, Any]
    metric: str | Callable
    random_state: int
    params: dict[str, Any]

    def __call__(self, estimator: Any, X: Any, y_true: Any) -> float:
        """Return the mean over the references of the reweighted score. Higher is better."""
        check_indexes(X=X, y_true=y_true)
        metric, data = predict_and_bind(self.metric, estimator, X, y_true)
        if not (references := self._weights(X, y_true)):
            warn_caller(
                "Every reference of the nuisance scorer is at chance on these rows, so the score "
                "is unweighted, and rewards any shortcut. Add milder corruptions, or use larger "
                "folds."
            )
        scores = [metric(replace(data, weights=w)) for w in references or [np.ones(len(data))]]
        return float(np.mean(scores)) * (1 if metric.greater_is_better else -1)

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask a search for nothing."""
        return MetadataRequest(owner=repr(self))

    def __repr__(self) -> str:
        return f"make_nuisance_scorer([{', '.join(self.biased_transforms)}])"

    def _weights(self, X: Any, y: Any) -> list[np.ndarray]:
        axis = self.params.get("channel_axis", "auto")
        rows = X if is_raw_table(X) else read_rows(X, channel_axis=axis)[0]
        settings = self.biased_transforms, self.random_state, self.params
        key = digest((settings, rows, np.asarray(y).tolist()))
        with _LOCK:
            if key not in _WEIGHTS:
                biases = fit_biases(self.biased_transforms, X, y, self.random_state, self.params)
                informed = [bias for bias in biases.values() if not bias.at_chance]
                _WEIGHTS[key] = [bias.independence_factors() for bias in informed]
                if len(_WEIGHTS) > _MAX_FOLDS:
                    _WEIGHTS.popitem(last=False)
            return _WEIGHTS[key]


def make_nuisance_scorer(
    biased_transforms: Any,
    *,
    metric: str | Callable = "balanced_accuracy",
    random_state: int = 0,
    **params: Any,
) -> NuisanceScorer:
    """Make a scorer that cancels the shortcut without group labels, and without metadata routing.

    Each transform gives a reference: a biased model, cross-fitted on the rows being scored, whose
    weights make the label independent of what it sees. References at chance are dropped. The score
    is the mean over the rest of the weighted `metric`. All candidates meet the same references,
    which are fitted once for each fold.

    Parameters
    ----------
    biased_transforms : transformer, or list or dict of them
        The corruptions that might expose the shortcut. The grid that you search will do.
    metric : str or callable, default="balanced_accuracy"
        As in :func:`make_group_scorer`. It must take `sample_weight`. With unequal classes, plain
        accuracy would favour a candidate that has learned nothing but the largest one.
    random_state : int, default=0
        Seeds the references.
    **params
        Settings of the biased models, as in :class:`~skood.NURDClassifier`: `module`, `module__*`,
        `freeze_backbone`, `biased_estimator`, `biased_max_epochs`, `cv`, `memory`, `lr`,
        `batch_size`, `image_size`, `channel_axis`, `device` and `verbose`. Each worker process of a
        search fits the references for itself, unless they share a `memory`.

    Returns
    -------
    scorer : callable
        ``scorer(estimator, X, y)`` returns a float; higher is better. It ranks candidates. It is
        no estimate of accuracy: a reference that keeps real signal pulls all towards chance.

    See Also
    --------
    make_group_scorer : The better choice where you have groups.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skood.corruptions import FeatureMask
    >>> from skood.metrics import make_nuisance_scorer
    >>> y = np.arange(1000) % 2
    >>> X = np.c_[np.random.default_rng(0).normal(y), y ^ (np.arange(1000) < 100)]
    >>> cheat = LogisticRegression().fit(X * [0, 1], y)
    >>> scorer = make_nuisance_scorer(FeatureMask(0), biased_estimator=LogisticRegression())
    >>> cheat.score(X, y), round(scorer(cheat, X, y), 1)
    (0.9, 0.5)
    """
    if isinstance(random_state, bool) or not isinstance(random_state, int | np.integer):
        raise TypeError(
            "random_state must be an integer, so that all candidates meet the same references. "
            f"Got {random_state!r}."
        )
    # Bad settings are refused now, since a search would turn the error into NaN.
    Metric.for_estimators(metric)
    check_biased_model_params(params, random_state, "make_nuisance_scorer")
    return NuisanceScorer(name_transforms(biased_transforms), metric, int(random_state), params)
