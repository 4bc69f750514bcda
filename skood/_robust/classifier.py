"""The estimator: read the rows once, gather the proposals, and fit the candidate that is chosen."""

import copy
from dataclasses import asdict, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from skood._estimators.base import BaseClassifier
from skood._estimators.constraints import AUTO, SHARED_CONSTRAINTS, TRANSFORM, check_main_classifier
from skood._estimators.export.wrappers import export
from skood._estimators.shell import Shell, record_feature_names
from skood._estimators.storage import without_rare_group_names
from skood._fitting.learners.base import MainModel
from skood._fitting.learners.exact import ExactLearner
from skood._fitting.learners.network import NetworkLearner
from skood._fitting.method import outcome_warnings
from skood._fitting.problem import Problem
from skood._fitting.settings import Settings
from skood._robust.main_models import main_models, network_params
from skood._robust.proposals import Proposal, proposal_steps
from skood._robust.report import RobustReport
from skood._robust.selection import Selection, select
from skood._robust.suspects import with_suspects
from skood._utils.messages import progress_bar
from skood._utils.seeding import Seed
from skood._utils.sklearn_private import check_constraints
from skood.corruptions import KeepWords
from skood.modules._loading.models import DEFAULT_ENCODER


class RobustClassifier(Shell):
    """Use whatever you know about a shortcut, try the methods that apply, and keep one.

    You may know nothing, a few rows' nuisance, a corruption, or every row's group. Each method that
    this allows is tried beside plain training, with the classes counted equally. All are scored on
    the same held-out rows, and the best trains on all the rows. `report_` says what was found, and
    what the choice gained and cost. Told nothing, it gives up at most one point of balanced
    accuracy on those rows.

    `predict` counts the classes equally, with a threshold that is placed for the worst group if a
    shortcut was named. `predict_proba` keeps the classes' prevalence.

    Parameters
    ----------
    module : torch module, its class, or a Hugging Face model, default=None
        As in :class:`ERMClassifier`. With None, photos get "facebook/dinov2-small", and text gets
        "sentence-transformers/all-MiniLM-L6-v2" or a :class:`~skood.modules.BagOfWords`. Images
        under 48 pixels a side get :class:`~skood.modules.ConvNet`. Tables get a linear model, a
        network or boosted trees.
    estimator : classifier, default=None
        Your own scikit-learn classifier or pipeline, as the only model to try. It must take
        `sample_weight`, and have `predict_proba` or `decision_function`. Given photos or text that
        it cannot read itself, it gets the features of `module`.
    biased_transform : transformer or list of them, default=None
        Corruptions that destroy the real signal and keep the shortcut, such as
        :class:`~skood.corruptions.KeepWords`. Each is tried. None is ever used unless it is here.
    freeze_backbone : bool or "auto", default="auto"
        Train only a new last layer. "auto" does so for a pretrained model, and for any module that
        is passed as an instance, which is taken to be trained. For a new network, pass its class or
        set False.
    image_size : int, (int, int) or "auto", default="auto"
        The side, or the height and width, to which images are resized. "auto" is as in
        :class:`ERMClassifier`, except that the default model for photos gets at most 224 x 224.
    memory : str, path or joblib.Memory, default=None
        A folder in which to keep features for later fits. One fit computes them once either way.
    device : str or torch.device, default="auto"
        "auto" is a CUDA GPU if there is one. Otherwise it is the CPU, except that a Hugging Face
        model takes Apple's GPU ("mps") if there is one.
    n_jobs : int, default=None
        How many candidates to try at once. None is one, and -1 is one for each core.
    random_state : int, RandomState or None, default=None
        Seeds every stage. On the CPU, the same seed gives the same model.
    verbose : int or "auto", default="auto"
        "auto" shows a progress bar for each stage that takes over ten seconds. 0 shows none, 1 all,
        and 2 prints the epochs too.
    **skorch_params
        `module__*`, as in :class:`ERMClassifier`.

    Attributes
    ----------
    best_estimator_ : estimator
        The fitted :class:`ERMClassifier`, :class:`NURDClassifier`, :class:`PoEClassifier`,
        :class:`GroupDROClassifier`, :class:`BLOODClassifier` or :class:`XRMClassifier` that makes
        the predictions. A clone of it trains by the same method, but does not keep the penalty and
        the threshold that were chosen here.
    report_ : report
        What was known, found, tried and chosen. It prints, shows in a notebook, and has a `plot`
        method. docs/robust.md lists its attributes.
    classes_, n_features_in_, feature_names_in_
        As in :class:`ERMClassifier`.

    See Also
    --------
    skood.inspection.audit_shortcuts : Names the likely shortcuts.
    skood.model_selection.compare : Compares estimators on rows that chose nothing.

    Examples
    --------
    >>> import numpy as np
    >>> from skood import RobustClassifier
    >>> rng = np.random.default_rng(0)
    >>> y = rng.integers(2, size=400)
    >>> ward = y ^ (rng.random(400) < 0.1)
    >>> X = np.c_[rng.normal(2 * y), ward]
    >>> known = np.where(np.arange(400) < 200, ward, np.nan)
    >>> model = RobustClassifier(random_state=0).fit(X, y, nuisance=known)
    >>> model.report_.method.endswith("on the nuisance")
    True
    """

    __metadata_request__fit = {"groups": True, "nuisance": True, "split_groups": True}

    _parameter_constraints = {
        **{
            name: SHARED_CONSTRAINTS[name]
            for name in ("module", "estimator", "image_size", "memory", "device", "random_state")
        },
        "biased_transform": [*TRANSFORM, list, tuple],
        "freeze_backbone": [AUTO, "boolean"],
        "n_jobs": [None, Integral],
        "verbose": [AUTO, "verbose"],
    }

    module: Any
    estimator: Any
    biased_transform: Any
    freeze_backbone: bool | str
    image_size: int | tuple[int, int] | str
    memory: Any
    device: str | torch.device
    n_jobs: int | None
    random_state: int | np.random.RandomState | None
    verbose: int | str

    best_estimator_: BaseClassifier
    report_: RobustReport

    def __init__(
        self,
        module: Any = None,
        *,
        estimator: Any = None,
        biased_transform: Any = None,
        freeze_backbone: bool | str = "auto",
        image_size: int | tuple[int, int] | str = "auto",
        memory: Any = None,
        device: str | torch.device = "auto",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int | str = "auto",
        **skorch_params: Any,
    ) -> None:
        self._store(locals())

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        nuisance: Any = None,
        sample_weight: Any = None,
        split_groups: Any = None,
    ) -> Self:
        """Try the candidates, and train the chosen one. If that fails, nothing is changed.

        Parameters
        ----------
        X : table of shape (n, n_features), images, or texts
            In any form that :class:`ERMClassifier` takes.
        y : array-like of shape (n,)
            The labels. None takes them from a Dataset of (image, label) items.
        groups : array-like of shape (n,) or (n, n_columns), default=None
            Each row's environment, such as its hospital, between which a shortcut may differ. A
            search passes it on only after `sklearn.set_config(enable_metadata_routing=True)`.
        nuisance : array-like of shape (n,) or (n, n_columns), default=None
            What the model should not lean on, such as the scanner. Missing values are inferred from
            the rows that have one, of which about 200 are enough. It may also be a suspect from
            :func:`~skood.inspection.audit_shortcuts`, or a list of them.
        sample_weight : array-like of shape (n,), default=None
            The rows' weights. A row of weight 0 is left out.
        split_groups : array-like of shape (n,), default=None
            The unit that no internal split may divide, such as the patient.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit(
            X,
            y,
            groups=groups,
            nuisance=nuisance,
            sample_weight=sample_weight,
            split_groups=split_groups,
        )

    def export(self, *, decisions: bool = False) -> nn.Module:
        """Return the chosen network as a torch module, as :meth:`ERMClassifier.export` does."""
        return export(self, decisions=decisions)

    def _with_network(self) -> Shell:
        check_is_fitted(self)
        if not hasattr(self.best_estimator_, "net_"):
            raise ValueError(
                f"There is no network to export, as the {self.report_.model} took its place, in "
                "best_estimator_.estimator_. For a network, fit "
                "clone(best_estimator_).set_params(estimator=None)."
            )
        return self.best_estimator_

    def _run_stages(self, X: Any, y: Any, arguments: dict[str, Any]) -> None:
        seed = Seed.of(copy.deepcopy(self.random_state))
        prints_epochs = int(self.verbose not in ("auto", 0, 1))
        settings = Settings(
            module=self.module,
            estimator=self.estimator,
            image_size=self.image_size,
            device=self.device,
            verbose=prints_epochs,
            skorch_params=self._skorch_params,
        )
        with settings.fitting(seed):
            is_for_module = self.module is not None
            read = replace(settings, freeze_backbone=is_for_module).read_rows(X)
        params = network_params(self.module, self.estimator, self.freeze_backbone, *read)
        if not isinstance(self.image_size, str):
            params["image_size"] = self.image_size
        settings = replace(settings, **params)
        if self.estimator is not None:
            params["estimator"] = self.estimator
            if not settings.freeze_backbone:
                self._refuse(
                    ["module", *self._skorch_params],
                    "is of no use to estimator, unless it is frozen",
                )
        with settings.fitting(seed):
            problem = Problem.read(X, y, settings, seed, already_read=read, **arguments)
            record_feature_names(self, X, None, problem)
            problem = without_rare_group_names(problem).with_class_weight("auto")
            problem = self._prepared(problem, settings)
            proposals = self._proposals(problem)
            self._note_suspects(problem)
            models = main_models(problem, params | self._skorch_params, self._named_words(problem))
            selection = select(problem, models, proposals, self.n_jobs, self.verbose)
            self._warn(*selection.doubts)
            self.report_, best = selection.report, self._trained(selection, X)
            if proposals[0].is_a_guess:
                self.report_ = with_suspects(self.report_, selection, seed)
        if self.module is None and best.freeze_backbone:
            backbone = settings.module or DEFAULT_ENCODER
            self.report_.notes.append(f"The {self.report_.model} reads the features of {backbone}.")
        self.best_estimator_, self.classes_ = best, best.classes_

    def _trained(self, selection: Selection, X: Any) -> BaseClassifier:
        """Train the chosen candidate on all the rows, and give it its threshold."""
        candidate, _, threshold, choice = selection.chosen
        best = candidate.unfitted(
            memory=self.memory, device=self.device, random_state=self.random_state
        )
        problem, plan = candidate.task()
        record_feature_names(best, X, None, problem)
        if choice and selection.trials:
            choice = choice if threshold is None else choice._replace(threshold=threshold)
            model = selection.trials.linear_model(candidate.model)
            best._keep(
                problem, plan, ExactLearner(warn=self._warn).finish(problem, plan, model, choice)
            )
        else:
            best._train(problem, plan)
            if threshold is not None:
                best._decision_offset = threshold
        return best

    def _prepared(self, problem: Problem, settings: Settings) -> Problem:
        """Raise for whatever would fail later, before time is spent on features."""
        data = problem.data
        if data.groups is not None and len(np.unique(data.groups[data.active])) < 2:
            raise ValueError(
                "groups has only one distinct value, which tells nothing. Leave it out."
            )
        if settings.freeze_backbone:
            problem = problem.on_features(self.memory)
            assert problem.backbone is not None
            problem.backbone.shows_progress = self.verbose
        if problem.estimator is None:
            NetworkLearner(warn=self._warn).prepare(problem)
        return problem

    def _proposals(self, problem: Problem) -> list[Proposal]:
        # With random_state=None, no later fit could use a cached biased model.
        memory = None if self.random_state is None else self.memory
        steps, proposals = proposal_steps(problem, self._transforms, memory), []
        with progress_bar("Looking for shortcuts", len(steps), "method", self.verbose) as bar:
            for step in steps:
                proposals.append(step())
                # A method that holds back is no cause for a warning here. The report tells of it.
                outcome = replace(proposals[-1].plan.outcome, reason=None)
                self._warn(*outcome_warnings(outcome, problem.data, ignored=[]))
                bar.update()
        return proposals

    @property
    def _transforms(self) -> list:
        given = self.biased_transform
        return list(given) if isinstance(given, list | tuple) else [given] * (given is not None)

    def _named_words(self, problem: Problem) -> list[str]:
        lists = [each.words for each in self._transforms if isinstance(each, KeepWords)]
        lists += [problem.data.nuisance.words] if problem.data.nuisance else []
        return sorted({str(word) for words in lists for word in words})

    def _check_params(self) -> None:
        self._check_skorch_params()
        check_constraints(self)
        if others := [name for name in self._skorch_params if not name.startswith("module__")]:
            raise ValueError(
                f"RobustClassifier takes no {others[0]}, as it trains each candidate with the "
                "default settings. Set it on a clone of best_estimator_."
            )
        if (estimator := self.estimator) is not None:
            check_main_classifier(estimator)
            if not (hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")):
                raise ValueError(
                    "estimator must have predict_proba or decision_function, for its threshold to "
                    f"be placed. {type(estimator).__name__} has neither."
                )
        for each in self._transforms:
            if isinstance(each, type) or not (hasattr(each, "fit") and hasattr(each, "transform")):
                raise ValueError(
                    f"biased_transform holds {each!r}, which is not a transformer. Pass instances "
                    "of corruptions, such as KeepWords(words) or PatchRandomization()."
                )

    def _main_model(self) -> MainModel:
        check_is_fitted(self)
        self.best_estimator_.device, self.best_estimator_.memory = self.device, self.memory
        return self.best_estimator_._main_model()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "best_estimator_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = self.module is None
        if self.module is None and hasattr(self.estimator, "__sklearn_tags__"):
            inner = get_tags(self.estimator).input_tags
            tags.input_tags.allow_nan, tags.input_tags.sparse = inner.allow_nan, inner.sparse
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | ({"report_": asdict(self.report_)} if "report_" in state else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "report_" in state:
            self.report_ = RobustReport(**state["report_"])
