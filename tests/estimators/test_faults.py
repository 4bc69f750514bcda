"""What trips the users of skorch and its neighbours, tried on every estimator."""

import gc
import pickle
import signal
import weakref
from functools import cache
from itertools import cycle, islice

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from helpers import ALL, BIASED, BY_ENVIRONMENT, Linear, fit, make_table, quick
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import FunctionTransformer
from skorch.callbacks import Callback
from torch import nn

from skood import (
    BLOODClassifier,
    DFLClassifier,
    ERMClassifier,
    IRMClassifier,
    JTTClassifier,
    NURDClassifier,
    PoEClassifier,
)
from skood.corruptions import FeatureMask

# The fits are cut short. Any other warning, such as that a method trains as ERM, is an error.
pytestmark = pytest.mark.filterwarnings("ignore:.*no better than chance")

N = 160
TABLE = make_table(N, flip=(0, 0.5), signal=1.5, seed=1)
X, Y, SITE = TABLE.X, TABLE.y, TABLE.site
WORDS = np.array(["no", "yes"])

BRIEF = {"max_epochs": 1, "batch_size": 64, "lr": 0.02}
SHORTER = {
    BLOODClassifier: {"max_shortcuts": 1},
    IRMClassifier: {"warmup_steps": 1},
}
CLASSICAL = {"estimator": LogisticRegression(), "biased_transform": FeatureMask([0, 1])}
VARIANTS = {
    **{cls.__name__.removesuffix("Classifier"): (cls, SHORTER.get(cls, {})) for cls in ALL},
    "joint PoE": (PoEClassifier, {"joint": True}),
    "joint DFL": (DFLClassifier, {"joint": True}),
    "published BLOOD": (BLOODClassifier, {"algorithm": "published", "inner_steps": 1}),
    "classical NURD": (NURDClassifier, CLASSICAL),
}
NETWORKS = [name for name, (_, params) in VARIANTS.items() if "estimator" not in params]

every_estimator = pytest.mark.parametrize("name", VARIANTS)
every_network = pytest.mark.parametrize("name", NETWORKS)


def make(name, **params):
    cls, own = VARIANTS[name]
    if name not in NETWORKS:
        return cls(cv=2, random_state=0, **own).set_params(**params)
    return quick(cls, **(BRIEF | own | params))


def needs_groups(name):
    return VARIANTS[name][0] in BY_ENVIRONMENT


@cache
def reference_fit(name):
    """A fit on the plain form of the data."""
    return fit(make(name), TABLE)


def reference(name):
    return reference_fit(name).predict_proba(X)


def by_message(value):
    return value if isinstance(value, str) else ""


def shuffled(values, **params):
    """Return a series or frame whose index is not its positions."""
    kind = pd.Series if values.ndim == 1 else pd.DataFrame
    return kind(values, index=np.random.default_rng(0).permutation(N), **params)


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


def mapped(values, path):
    np.save(path, values)
    return np.load(path, mmap_mode="r")


def backwards(values):
    return np.flip(np.flip(values).copy())


# Each gives X, y and groups. They change together, which takes a third of the fits.
FORMS = {
    "read-only, int32": lambda _: map(read_only, (X, Y.astype(np.int32), SITE.astype(np.int32))),
    "mapped, boolean": lambda folder: (
        mapped(values, folder / f"{i}.npy") for i, values in enumerate((X, Y > 0, SITE > 0))
    ),
    "reversed, strings": lambda _: map(backwards, (X, WORDS[Y], WORDS[SITE])),
    "Fortran, gaps": lambda _: (np.asfortranarray(X), 7 * Y - 3, 1000 * SITE + 5),
    "shuffled index": lambda _: (
        shuffled(X, columns=list("dbca")),
        shuffled(WORDS[Y]),
        shuffled(3 * SITE, dtype="category"),
    ),
    "nullable": lambda _: (
        shuffled(X, dtype="Float64"),
        shuffled(Y > 0, dtype="boolean"),
        shuffled(3 * SITE, dtype="Int64"),
    ),
}


@every_estimator
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_data_gives_the_same_model(name, form, tmp_path):
    rows, labels, groups = FORMS[form](tmp_path)
    model = make(name).fit(rows, labels, groups=groups if needs_groups(name) else None)
    # A classifier works in float64, where the order of a sum shows.
    assert_allclose(model.predict_proba(rows), reference(name), rtol=1e-9)
    assert_labels(model.predict(rows), labels, reference_fit(name).predict(X))


def assert_labels(predicted, labels, codes):
    classes = sorted(set(labels.tolist() if hasattr(labels, "tolist") else labels))
    # By repr, since 1.0 == 1 == True.
    assert repr(predicted.tolist()) == repr([classes[i] for i in codes])


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series(Y * 10, dtype="category"),
        pd.Series(Y, dtype="Int64"),
        pd.Series(Y + 2**60, dtype="Int64"),
        pd.Series(WORDS[Y], dtype="string"),
        pl.Series(WORDS[Y]),
        torch.tensor(Y),
    ],
    ids=["categorical", "nullable", "beyond a float", "nullable strings", "polars", "tensor"],
)
@pytest.mark.parametrize("name", ["ERM", "classical NURD"])
def test_predictions_are_the_users_labels(name, labels):
    assert_labels(make(name).fit(X, labels).predict(X), labels, reference_fit(name).predict(X))


@every_estimator
def test_weights_of_one_change_nothing(name):
    model = fit(make(name), TABLE, sample_weight=np.ones(N))
    assert_array_equal(model.predict_proba(X), reference(name))


@every_estimator
def test_reordered_columns_are_refused(name):
    frame = pd.DataFrame(X, columns=list("abcd"))
    with pytest.raises(ValueError, match="same order"):
        fit(make(name), TABLE, X=frame, X_val=frame[list("bacd")], y_val=Y)
    with pytest.raises(ValueError, match="same order"):
        fit(make(name), TABLE, X=frame).predict(frame[list("bacd")])


@pytest.mark.parametrize("name", ["ERM", "classical NURD"])
def test_reordered_columns_with_numbers_for_names_are_refused(name):
    frame = pd.DataFrame(X)
    model = pickle.loads(pickle.dumps(fit(make(name), TABLE, X=frame)))
    with pytest.raises(ValueError, match="X has the column 1 where the training frame had 0"):
        model.predict(frame[[1, 0, 2, 3]])
    assert_allclose(model.predict_proba(frame), reference(name))


@every_estimator
@pytest.mark.filterwarnings("ignore:BLOODClassifier trains as ERM")
def test_a_class_with_one_row_is_absent_from_a_fold_without_harm(name):
    # It sorts first, so that a fold's columns would land on the wrong classes.
    model = fit(make(name), TABLE, y=np.r_[-1, Y[1:]])
    assert model.classes_.tolist() == [-1, 0, 1]
    assert not getattr(model, "validation_mask_", [False])[0]
    assert_allclose(model.predict_proba(X) @ np.ones(3), 1, rtol=1e-5)
    if type(model) in BIASED:
        assert_array_equal(model.biased_proba_.argmax(axis=1)[1:], 1 + TABLE.shortcut[1:])


def test_a_class_without_weight_keeps_its_column_of_probabilities():
    rows, y = np.r_[X[:1], X], np.r_[-1, Y]
    model = make("classical NURD").fit(rows, y, sample_weight=y >= 0)
    assert_allclose(
        model.predict_proba(X), np.c_[np.zeros(N), reference("classical NURD")], atol=0.01
    )


def with_batch_norm():
    return nn.Sequential(nn.BatchNorm1d(4), nn.LazyLinear(2))


@every_network
@pytest.mark.filterwarnings(r"ignore:\w+Classifier (trains as ERM|has next)")
def test_batch_norm_never_gets_a_last_batch_of_one(name):
    # The main model has 4 * 16 + 1 rows, and a fold's or an environment's has 2 * 16 + 1.
    model = make(name, module=with_batch_norm(), batch_size=16, validation_fraction=None)
    if type(model) in BIASED:
        model.set_params(biased_transform=FeatureMask([0, 1]))
    sizes = fit(model, make_table(65)).history_[0, "batches", :, "train_batch_size"]
    draws_evenly = needs_groups(name) and name != "BLOOD"
    size = 15 if name == "PI" else 16  # Its three groups get five rows each.
    assert sizes == [size, size, size, size if draws_evenly else 17]


@pytest.mark.parametrize("name", ["ERM", "joint PoE", "PI"])
def test_batch_norm_with_batches_of_one_names_batch_size(name):
    with pytest.raises(ValueError, match="Set batch_size to 2 or more"):
        fit(make(name, module=with_batch_norm(), batch_size=1), TABLE)


def with_value(array, value):
    array = array.astype(object if value is None else float)
    array.flat[7] = value
    return array


def assert_refused_before_training(model, message, capsys, **arguments):
    with pytest.raises(ValueError, match=message):
        fit(model.set_params(verbose=1), TABLE, **arguments)
    assert capsys.readouterr().out == ""


@every_estimator
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": Y[1:]}, "y has 159 rows, but the data has 160"),
        ({"groups": Y[1:]}, "groups has 159 rows"),
        ({"sample_weight": Y[1:]}, "sample_weight has 159 rows"),
        ({"split_groups": Y[1:]}, "split_groups has 159 rows"),
        ({"y": with_value(Y, np.nan)}, "y has missing values"),
        ({"y": [1, "1"] * 80}, "cannot be sorted together"),
        ({"y": np.eye(2)[Y]}, "multi-label"),
        ({"y": [["cat"], ["cat", "dog"]] * 80}, "multi-label"),
        ({"y": pd.Series([{0, 1}, {1}] * 80)}, "multi-label"),
        ({"y": X[:, 0]}, "continuous"),
        ({"y": np.ones(N)}, "only one class"),
        ({"sample_weight": Y}, "only one class among"),
        ({"sample_weight": Y - 0.5}, "negative"),
        ({"groups": with_value(Y, np.nan)}, "groups has missing values.*row 7"),
        ({"groups": with_value(WORDS[Y], None)}, "groups has missing values.*row 7"),
        ({"groups": pd.array(with_value(Y, None), "Int64")}, "groups has missing values.*row 7"),
        ({"split_groups": np.ones(N)}, "split_groups has one distinct value"),
        ({"X_val": X}, "requires y_val"),
        ({"y_val": Y}, "y_val was given without X_val"),
        ({"X_val": X, "y_val": Y + 1}, r"labels that y lacks: \[2\]"),
        ({"X_val": X[:, 1:], "y_val": Y}, "X_val has 3 features"),
    ],
    ids=by_message,
)
def test_bad_input_is_named_before_any_training(name, arguments, message, capsys):
    assert_refused_before_training(make(name), message, capsys, **arguments)


@every_network
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": with_value(X, np.nan)}, "X contains NaN"),
        ({"X": pd.DataFrame(with_value(X, None), dtype="Float64")}, "X contains NaN"),
        ({"X": with_value(X, 1e300)}, "X contains.*too large"),
        ({"X": pd.DataFrame({"sex": ["f", "m"] * 80, "age": Y})}, "X must hold numbers"),
        ({"X": pd.DataFrame({"a": Y, "b": pd.Timestamp(0)})}, "X must hold numbers"),
        ({"X_val": with_value(X, np.nan), "y_val": Y}, "X_val contains NaN"),
    ],
    ids=by_message,
)
def test_rows_that_a_users_module_cannot_read_are_named(name, arguments, message, capsys):
    assert_refused_before_training(make(name, module=Linear), message, capsys, **arguments)


class WithFeatures(Linear):
    def forward(self, X):
        return super().forward(X), X


@every_network
@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_epochs": 0}, "'max_epochs' parameter"),
        ({"lr": -1}, "'lr' parameter"),
        ({"validation_fraction": 1.0}, "'validation_fraction' parameter"),
        ({"max_epoch": 3}, "Did you mean max_epochs"),
        ({"optimiser__eps": 1}, "Did you mean optimizer__eps"),
        ({"optimizer__momentun": 1}, "momentun"),
        ({"module__hiden": 1}, "hiden"),
        ({"callbacks__stop__patience": 1}, "names no callback"),
        ({"device": "abacus"}, "device='abacus' cannot be used"),
        ({"channel_axis": 1}, "channel_axis=1 is for images"),
        ({"image_size": 8}, "image_size=8 is for images"),
        ({"class_weight": {5: 2}}, r"class_weight names \[5\]"),
        ({"module": Linear(5)}, r"failed on a float32 batch of shape \(4, 4\)"),
        ({"module": Linear(4, 3)}, r"each of the 2 classes.*returned \(4, 3\)"),
        ({"module": WithFeatures}, "returned tuple. Wrap it"),
        ({"module": nn.Sequential(Linear(), nn.Softmax(1))}, "returns probabilities"),
        ({"module": Linear(), "module__n_classes": 2}, "already built"),
        ({"module": Linear().requires_grad_(False)}, "no parameter to train"),
    ],
    ids=by_message,
)
def test_a_bad_parameter_is_named_before_any_training(name, params, message, capsys):
    assert_refused_before_training(make(name, **params), message, capsys)


@every_network
@pytest.mark.parametrize("last", [nn.Sigmoid(), nn.Softmax(0)], ids=repr)
def test_probabilities_that_do_not_sum_to_one_get_a_warning(name, last):
    # Warnings are errors here, which spares the fit.
    with pytest.raises(UserWarning, match="Drop its last sigmoid or softmax"):
        fit(make(name, module=nn.Sequential(Linear(), last)), TABLE)


def test_a_hidden_sigmoid_and_log_probabilities_are_sound():
    layers = Linear(4, 4), nn.Sigmoid(), Linear()
    plain, logs = (
        fit(make("ERM", module=nn.Sequential(*layers, *last)), TABLE).predict_proba(X)
        for last in ([], [nn.LogSoftmax(1)])
    )
    assert_allclose(logs, plain, atol=1e-4)


class Auxiliary(Linear):
    """Has a second output in training mode alone, as Inception has."""

    def forward(self, X):
        return (super().forward(X), X) if self.training else super().forward(X)


@every_network
def test_a_tuple_in_training_mode_alone_is_named(name):
    with pytest.raises(ValueError, match="in training mode it returned tuple"):
        fit(make(name, module=Auxiliary), TABLE)


DIVERGING = {"optimizer": torch.optim.SGD, "lr": 1e20}
# One step, with a finite loss, that takes the weights to infinity.
LAST_STEP = {"optimizer": torch.optim.SGD, "lr": 1e38, "optimizer__weight_decay": 1e3}
LAST_STEP |= {"batch_size": -1, "validation_fraction": None}


@every_network
def test_a_loss_that_is_not_finite_names_its_stage_and_epoch(name):
    stage = "model of environment 0" if name == "PI" else "main model"
    with pytest.raises(ValueError, match=f"loss is not finite in epoch 1 of the {stage}"):
        fit(make(name, **DIVERGING), TABLE)


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("JTT", {**DIVERGING, "biased_transform": None}, "in epoch 1 of the biased model, fold 1"),
        ("published BLOOD", {"inner_lr": 1e30, "losses_at": "main"}, "in epoch 1 of the main"),
        ("ERM", LAST_STEP, "after epoch 1 of the main model"),
        ("PI", {**LAST_STEP, "biased_max_epochs": 1}, "after epoch 1 of the model of environment"),
        (
            "JTT",
            {**LAST_STEP, "biased_transform": None, "biased_max_epochs": 1, "cv": None},
            "after epoch 1 of the biased model",
        ),
    ],
    ids=by_message,
)
def test_no_stage_diverges_unnoticed(name, params, message):
    with pytest.raises(ValueError, match=f"not finite .*{message}"):
        fit(make(name, **params), TABLE)


def ctrl_c(*args):
    signal.raise_signal(signal.SIGINT)


@pytest.fixture
def keyboard():
    """A process that was started in the background ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


class CtrlC(Callback):
    def on_batch_end(self, net, **kwargs):
        ctrl_c()


class Swallowing(LogisticRegression):
    """Takes Ctrl-C to mean that it has trained enough, as MLPClassifier and skorch's nets do."""

    def fit(self, X, y, sample_weight=None):
        super().fit(X, y, sample_weight)
        try:
            ctrl_c()
        except KeyboardInterrupt:
            return self


@every_estimator
@pytest.mark.usefixtures("keyboard")
def test_ctrl_c_in_the_last_stage_stops_the_fit_and_leaves_the_estimator_as_it_was(name):
    model = fit(make(name), TABLE)
    if name in NETWORKS:
        model.set_params(callbacks=[CtrlC()])
    else:
        model.set_params(estimator=Swallowing(), biased_estimator=LogisticRegression())
    before = dict(vars(model))
    with pytest.raises(KeyboardInterrupt):
        fit(model, TABLE, X=pd.DataFrame(-X, columns=list("abcd")), y=WORDS[Y])
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[key] is value for key, value in before.items())
    assert_array_equal(model.predict_proba(X), reference(name))


class Interrupted(Linear):
    def forward(self, X):
        if self.training:
            ctrl_c()
        return super().forward(X)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        *((name, {"module": Interrupted}) for name in ("ERM", "PI", "published BLOOD")),
        ("JTT", {"module": Interrupted, "biased_transform": None}),
        ("BLOOD", {"biased_transform": FunctionTransformer(ctrl_c)}),
        ("PoE", {"biased_estimator": Swallowing()}),
        ("classical NURD", {"biased_estimator": Swallowing()}),
    ],
    ids=by_message,
)
@pytest.mark.usefixtures("keyboard")
def test_ctrl_c_in_the_first_stage_leaves_nothing_fitted(name, params, capsys):
    model = make(name, verbose=1, **params)
    with pytest.raises(KeyboardInterrupt):
        fit(model, TABLE)
    assert "2/2" not in capsys.readouterr().out
    with pytest.raises(NotFittedError):
        model.predict(X)
    assert not [key for key in vars(model) if key.endswith("_")]


@every_network
def test_a_refit_that_diverges_leaves_the_model_that_there_was(name):
    model = fit(make(name), TABLE)
    with pytest.raises(ValueError, match="not finite"):
        fit(model.set_params(**DIVERGING), TABLE, y=WORDS[Y])
    assert_array_equal(model.predict(X), reference_fit(name).predict(X))


def test_fifty_fits_in_a_row_hold_memory_flat():
    def fit_and_count(n_fits):
        for model in islice(models, n_fits):
            rows = X.copy()
            fit(model, TABLE, X=rows).predict(rows)
            given.append(weakref.ref(rows))
        del rows
        gc.collect()
        alive = gc.get_objects()
        return sum(issubclass(type(each), torch.Tensor) for each in alive), len(alive)

    # Each estimator holds its latest fit, and that alone.
    models, given = cycle([make(name) for name in VARIANTS]), []
    gc.freeze()  # The objects of other tests are left out of the counts.
    try:
        tensors, objects = fit_and_count(len(VARIANTS))
        later_tensors, later_objects = fit_and_count(50)
    finally:
        gc.unfreeze()
    assert later_tensors == tensors > 0
    assert later_objects - objects < 5 * 50  # A fit makes hundreds.
    assert [each() for each in given] == [None] * len(given)


@every_network
def test_x_val_leaves_validation_fraction_without_effect(name):
    held_out = {"X_val": X, "y_val": Y, "groups_val": SITE}
    with pytest.raises(UserWarning, match="ignores validation_fraction, because X_val"):
        fit(make(name, validation_fraction=0.3), TABLE, **held_out)


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        *((name, {"optimizer__lr": 0.01}, "lr, because optimizer__lr") for name in NETWORKS),
        ("ERM", {"validation_fraction": 0.05}, "validation_fraction, because too few rows"),
        ("IRM", {"penalty_weight": 1}, "warmup_steps, because"),
        (
            "BLOOD",
            {"max_shortcuts": 0, "group_lr": 1, "biased_transform": FeatureMask(0)},
            "biased_transform, group_lr, because max_shortcuts=0",
        ),
        ("BLOOD", {"inner_steps": 5}, "inner_steps, because only algorithm='published'"),
        ("classical NURD", {"biased_estimator": LogisticRegression(), "device": "cpu"}, "device"),
    ],
    ids=by_message,
)
def test_a_parameter_that_another_leaves_without_effect_is_named(name, params, message):
    with pytest.raises(UserWarning, match=f"ignores {message}"):
        fit(make(name, **params), TABLE)


@pytest.mark.parametrize("name", ["NURD", "JTT", "PoE", "DFL", "classical NURD"])
def test_memory_has_no_use_without_a_seed(name, tmp_path):
    with pytest.raises(UserWarning, match="ignores memory, because with random_state=None"):
        fit(make(name, memory=tmp_path, random_state=None), TABLE)


@pytest.mark.parametrize(
    ("name", "params", "idle"),
    [
        ("NURD", {"max_weight": 5}, "biased_max_epochs, cv, memory, max_weight"),
        ("joint PoE", {"alpha": 2, "cv": "auto"}, "biased_max_epochs, memory, joint, alpha"),
        ("joint DFL", {"gamma": 2, "biased_max_epochs": "auto"}, "cv, memory, joint, gamma"),
    ],
)
def test_with_nothing_to_adjust_for_the_idle_parameters_are_named(name, params, idle, tmp_path):
    model = make(name, biased_transform=None, memory=tmp_path, **params)
    with pytest.warns(UserWarning, match=f"trains as ERM, ignoring {idle}\\. Set"):
        fit(model, TABLE)
    erm = fit(make("ERM", class_weight="auto"), TABLE)
    assert_array_equal(model.predict_proba(X), erm.predict_proba(X))


def test_a_parameter_without_effect_stops_no_fit():
    with pytest.warns(UserWarning, match="ignores lr") as record:
        model = fit(make("ERM", lr=5, optimizer__lr=BRIEF["lr"]), TABLE)
    assert record[0].filename == fit.__code__.co_filename
    assert_array_equal(model.predict_proba(X), reference("ERM"))


@pytest.mark.parametrize("cls", [NURDClassifier, JTTClassifier, DFLClassifier])
def test_a_classifier_refuses_every_parameter_that_a_network_alone_could_use(cls, capsys):
    values = {
        "module": Linear,
        "max_epochs": 3,
        "lr": 0.1,
        "batch_size": 8,
        "optimizer": torch.optim.SGD,
        "average_weights": False,
        "callbacks": [CtrlC()],
        "validation_fraction": 0.2,
        "augment": torch.neg,
        "mixed_precision": "bf16",
        "gradient_accumulation": 2,
        "compile": True,
        "distributed": True,
        "checkpoint_dir": "unused",
    }
    for_any = {"class_weight", "image_size", "channel_axis", "device", "random_state", "verbose"}
    for_any |= {"estimator", "freeze_backbone", "memory"}
    assert values.keys() | for_any == ERMClassifier().get_params().keys()
    for key, value in (values | {"biased_max_epochs": 1, "module__width": 3}).items():
        model = cls(**CLASSICAL, **{key: value})
        assert_refused_before_training(model, f"^{key} is for a network", capsys)
