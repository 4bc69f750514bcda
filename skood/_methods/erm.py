"""Empirical risk minimisation (ERM): the mean cross-entropy, CE(f, y)."""

from os import PathLike
from typing import Any

import numpy as np
import torch

from skood._estimators.base import BaseClassifier
from skood._fitting.method import Action, Method, Outcome, TrainingPlan
from skood._fitting.problem import Problem


class ERM(Method):
    def plan(self, problem: Problem) -> TrainingPlan:
        return TrainingPlan(outcome=Outcome(Action.TRAINS_AS_ERM))


class ERMClassifier(BaseClassifier):
    """Ordinary training, which learns any shortcut that helps: the baseline for the others.

    A linear model is solved exactly, as a logistic regression with a ridge penalty. That is the
    last layer of a frozen backbone, :class:`~skood.modules.BagOfWords`, and the default network for
    a wide sparse table or with `module__hidden_layer_sizes=()`. Cross-validation, or `X_val`,
    chooses the penalty, and then every row trains. It trains by epochs like any other network if
    you set one of `max_epochs`, `lr`, `batch_size`, `optimizer`, `average_weights`, `callbacks`,
    `validation_fraction`, `augment`, `mixed_precision`, `gradient_accumulation`, `compile` and
    `distributed`, or if the method's loss changes during training, as GroupDRO's does.

    Parameters
    ----------
    module : torch module, its class, or a Hugging Face model, default=None
        A torch module returns one logit for each class, or a single one for two classes. It gets
        float32 batches: tables as (n, n_features), images as (n, c, h, w) with uint8 divided by
        255, and other arrays as they are. An instance is copied, weights and all. A string or path
        is the name or folder of a Hugging Face image or text model, which gets a new head. A loaded
        transformers model or `PeftModel` is copied too: it keeps its head if that fits the number
        of classes, and only its trainable parameters train. None gives tables a network that takes
        categories, dates and missing values, images :class:`~skood.modules.ConvNet`, and text the
        encoder "sentence-transformers/all-MiniLM-L6-v2". For text, the class
        :class:`~skood.modules.BagOfWords` is a linear model of the words.
    estimator : classifier, default=None
        A scikit-learn classifier to train in place of `module`, as in :class:`NURDClassifier`. The
        fitted copy is `estimator_`.
    max_epochs : int or "auto", default="auto"
        "auto" allows about 2,000 steps, within 10 to 100 epochs, and stops early when validation
        no longer improves. The default network for tables gets half of that, and fine-tuning a
        Hugging Face model a quarter. An integer runs that many epochs. The best epoch is kept
        either way. With "auto", a linear model is solved exactly and has no epochs.
    lr : float or "auto", default="auto"
        The learning rate. "auto" is 0.003 for the default networks, 1e-4 to 1e-5 for fine-tuning
        a Hugging Face model, by its width, ten times that for its adapters, and otherwise 0.001.
    batch_size : int or "auto", default="auto"
        "auto" is 32 to 256, by the number and size of the rows, and 32 for fine-tuning. -1 is as
        many as there are rows.
    optimizer : torch optimizer class or "auto", default="auto"
        "auto" is AdamW, with a weight decay of 0.1 for the default networks and frozen backbones,
        and 0.01 for others. The former decay more where the validation rows show overfitting,
        unless `optimizer__weight_decay` is set. For fine-tuning it adds warm-up, linear decay and
        gradient clipping.
    average_weights : bool, default=True
        Validate and keep a running average of the weights over the latest steps, in place of
        the weights of one step.
    callbacks : list of skorch callbacks, default=None
        Callbacks for the main model. Copies of them run, and are in `net_.callbacks_`. The copies
        share the objects that they hold, such as a TensorBoard writer.
    class_weight : dict, "balanced" or "auto", default=None
        A weight for each class, which multiplies `sample_weight`. "balanced" counts the classes
        equally, in the probabilities too. With "auto", only `predict` does, and `predict_proba`
        keeps their shares of the training set. It gives less weight to a class of under 5 rows.
    validation_fraction : float or None, default=0.1
        The share of rows held out to choose the epoch, unless `fit` gets `X_val`. With None, or
        if it would be under 10 rows, every row trains and the last epoch is kept.
    freeze_backbone : bool, default=False
        Train only a new last linear layer, on features that are computed once for each row. By
        default it is solved exactly.
    augment : corruption, function or list of them, default=None
        Alters training batches only. A function takes and returns a float batch or, for text,
        one string.
    image_size : "auto", int or (height, width), default="auto"
        The size to stretch images to. "auto" keeps theirs if they have one and the network takes
        it. Otherwise it is a Hugging Face model's own size, or their median size. Files of
        over 512 x 512 pixels also get a Hugging Face model's own size.
    channel_axis : {"auto", 1, -1}, default="auto"
        The axis that holds the channels of four-dimensional images.
    device : str or torch.device, default="auto"
        "auto" is a CUDA GPU if there is one. Otherwise it is the CPU, except that a Hugging Face
        model takes Apple's GPU ("mps") if there is one. The workers of a parallel search spread
        over the CUDA GPUs.
    mixed_precision : {"bf16", "fp16"}, default=None
        Train the network in this precision where that is safe. Losses, weights and predictions
        stay in float32.
    gradient_accumulation : int, default=1
        Take a step on this many batches together, with the memory of one.
    compile : bool or dict, default=False
        Train through `torch.compile`, with a dict's entries as its arguments.
    distributed : bool, default=False
        Share each batch between the processes that `accelerate launch` has started. Each must
        call `fit` with the same data.
    memory : str, path or joblib.Memory, default=None
        A folder in which to cache a frozen backbone's features. Any later fit or prediction with
        the same backbone and `memory` computes only the rows that it has not seen.
    checkpoint_dir : str or path, default=None
        Save each network there after each epoch. The same fit, run again after it was stopped,
        goes on from there. A fit that ends deletes its checkpoints.
    random_state : int, RandomState or None, default=None
        Seeds every stage. On the CPU, the same seed gives the same model.
    verbose : int, default=0
        Print the stage, fold and epoch as training goes.
    **skorch_params
        `module__*`, `optimizer__*` and `callbacks__*`, as in skorch. For a Hugging Face model,
        `module__*` sets its configuration, `revision`, `subfolder`, `cache_dir`,
        `local_files_only`, `trust_remote_code`, `image_processor` and, for text, `tokenizer` and
        `max_length`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    module_ : torch module
        The trained network. For a Hugging Face model, its `save_pretrained(folder)` saves it for
        transformers, with its tokenizer or image processor and with any adapters merged.
    logit_offset_ : ndarray of shape (n_classes,)
        What `predict_proba` adds to the logits of `module_`, or to the log-probabilities of
        `estimator_`. It is 0 unless `class_weight` is "auto".
    net_ : skorch net
        The net that trained it.
    history_ : skorch History
        The figures of each epoch. For an exact fit each entry is a penalty that was tried, from the
        strongest down. Its "penalty" is a share of the total variance of the features.
    best_epoch_ : int
        The epoch that was kept, from 1. For an exact fit it is the chosen entry of `history_`.
    selection_rule_ : str
        What chose it on the validation rows: "loss" or "worst-group accuracy", with "balanced"
        in front if the rows were reweighted to cancel the shortcut. Without validation rows it
        is "last epoch", or "fixed penalty" for an exact fit. docs/estimators.md lists
        the rules that some methods add.
    validation_mask_ : ndarray of shape (n,)
        True for the rows of `X` that were held out, and so for none after an exact fit. A pickle
        leaves out this attribute, and every other that has a value for each row.
    sample_weight_ : ndarray of shape (n,)
        Each row's weight in the main model's loss, with a mean of 1 over the rows that train.
        Group weights, which change during training, are in `history_` instead.
    effective_sample_size_ : float
        The number of equally weighted rows that the rows that train amount to.
    n_features_in_ : int
        The length of the second axis of `X`, if that is a table, a frame or an array of images.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns, if `X` had any.

    See Also
    --------
    NURDClassifier : Adjusts for a shortcut that a corruption exposes.
    BLOODClassifier : Finds shortcuts from environments.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from skood import ERMClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> ERMClassifier(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    _method = ERM

    def __init__(
        self,
        module: Any = None,
        *,
        estimator: Any = None,
        max_epochs: int | str = "auto",
        lr: float | str = "auto",
        batch_size: int | str = "auto",
        optimizer: Any = "auto",
        average_weights: bool = True,
        callbacks: list | None = None,
        class_weight: dict | str | None = None,
        validation_fraction: float | None = 0.1,
        freeze_backbone: bool = False,
        augment: Any = None,
        image_size: int | tuple[int, int] | str = "auto",
        channel_axis: int | str = "auto",
        device: str | torch.device = "auto",
        mixed_precision: str | None = None,
        gradient_accumulation: int = 1,
        compile: bool | dict[str, Any] = False,
        distributed: bool = False,
        memory: Any = None,
        checkpoint_dir: str | PathLike | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        **skorch_params: Any,
    ) -> None:
        self._store(locals())
