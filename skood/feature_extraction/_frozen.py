"""A frozen backbone as a scikit-learn transformer."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skood._estimators.constraints import SHARED_CONSTRAINTS
from skood._estimators.params import SkorchParamsEstimator
from skood._estimators.storage import from_stored, to_stored
from skood._fitting.backbone import Backbone, features_for_prediction
from skood._fitting.preprocessing import prepare_for_module, preprocessor_of
from skood._fitting.settings import Settings
from skood._inputs.containers import is_frame
from skood._inputs.formats import ImageFormat
from skood._utils.seeding import Seed
from skood._utils.sklearn_private import check_constraints
from skood.modules._pretrained import device_for


class FrozenFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, SkorchParamsEstimator):
    """Turn images or text into a pretrained network's features, for any scikit-learn model.

    The features are what the network's last linear layer gets. They are the ones that the
    estimators train on with `freeze_backbone=True`, and the two share a cache.

    Parameters
    ----------
    module : torch module, its class, or a Hugging Face model
        As in :class:`~skood.ERMClassifier`. A module of your own must end with a `torch.nn.Linear`
        layer, which may have any number of outputs. For text, None is the default encoder.
    memory : str, path or joblib.Memory, default=None
        A folder in which to cache the features, so that each row goes through the network once.
    image_size, channel_axis, device
        As in :class:`~skood.ERMClassifier`.
    **skorch_params
        `module__*`, as in :class:`~skood.ERMClassifier`.

    Examples
    --------
    >>> import numpy as np
    >>> from torch import nn
    >>> from skood.feature_extraction import FrozenFeatures
    >>> network = nn.Sequential(nn.Conv2d(3, 5, 8), nn.Flatten(), nn.Linear(5, 1000))
    >>> FrozenFeatures(network).fit_transform(np.zeros((4, 8, 8, 3), dtype=np.uint8)).shape
    (4, 5)
    """

    module: Any
    memory: Any
    device: str | torch.device

    _parameter_constraints = {
        name: SHARED_CONSTRAINTS[name]
        for name in ("module", "memory", "image_size", "channel_axis", "device")
    }

    def __init__(
        self,
        module: Any,
        *,
        memory: Any = None,
        image_size: int | tuple[int, int] | str = "auto",
        channel_axis: int | str = "auto",
        device: str | torch.device = "auto",
        **skorch_params: Any,
    ) -> None:
        self._store(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Load the network, and note the size and kind of the rows. Nothing is learned.

        Parameters
        ----------
        X : images or texts
            In any form that the estimators take, or a frame with one column of paths or texts.
        y : None
            Ignored.

        Returns
        -------
        self : object
            This transformer.
        """
        self._check_skorch_params()
        check_constraints(self)
        if others := [name for name in self._skorch_params if not name.startswith("module__")]:
            raise ValueError(f"{others[0]} is for training, and FrozenFeatures trains nothing.")
        settings = self._from_params(
            Settings, freeze_backbone=True, skorch_params=self._skorch_params
        )
        seed = Seed.of(0)
        with settings.fitting(seed):
            rows, input_format = settings.read_rows(X)
            # The head is never used, so any two classes will do.
            trainer = settings.make_trainer(rows, classes=np.arange(2))
            rows, preprocessor = prepare_for_module(
                rows, input_format, trainer, settings.image_size, augment=None
            )
            network = trainer.build_module(
                rows, np.arange(min(len(rows), 4)), seed, keeps_head=False
            )
            backbone = Backbone(network, rows, trainer.device, self.memory)
        if backbone.cache:
            backbone.cache.write({})
        input_format = preprocessor.input_format
        if is_frame(X) and not isinstance(input_format, ImageFormat):
            input_format = replace(input_format, columns=list(map(str, X.columns)))
        # All at once, as another thread may be transforming.
        self.__dict__.update(
            _backbone=network,
            _input_format=input_format,
            _n_features_out=backbone.n_features,
        )
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return a float32 array with the features of each row of `X`."""
        check_is_fitted(self)
        fitted = vars(self).copy()
        network = fitted["_backbone"]
        rows = preprocessor_of(fitted["_input_format"], network)(X)
        device = device_for(network, self.device)
        return features_for_prediction(network, rows, device, self.memory).table.table

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_backbone")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return to_stored(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(from_stored(state, self._defaults()))
