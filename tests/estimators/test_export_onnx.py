"""onnxruntime gives what the estimator does. docs/exporting.md tests its own recipe too."""

import numpy as np
import onnxruntime
import pandas as pd
import torch
from helpers import Linear, as_numbers, make_images, make_table, needs_temperature, quick
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier

import skood
from skood import ERMClassifier

TABLE = make_table(300, flip=[0.3])


def erm(**params):
    return quick(ERMClassifier, lr=0.01, validation_fraction=None, **params)


def in_onnx(exported, X):
    """Convert with the first two rows, and return a function that runs onnxruntime on an array."""
    example, sizes = torch.tensor(X[:2]).contiguous(), {0: torch.export.Dim("n")}
    program = torch.export.export(exported, (example,), dynamic_shapes=[sizes], strict=False)
    proto = torch.onnx.export(program, verbose=False).model_proto
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    return lambda rows: session.run(None, {"input": rows})


def test_a_frame_with_categories_and_gaps_through_isotonic_folds_and_a_threshold():
    ward = np.array(["day", "icu"], dtype=object)[TABLE.shortcut]
    ward[:30], ward[-30:], ward[::7] = "burns", "eye", None  # Each fold lacks a category.
    frame = pd.DataFrame({"dose": TABLE.X[:, 1] - TABLE.X[:, 0], "ward": ward})
    frame.loc[::9, "dose"] = np.nan
    calibrated = CalibratedClassifierCV(erm(), method="isotonic", cv=2).fit(frame, TABLE.y)
    frame.loc[100:110, "ward"] = "new"
    levels, counts = np.unique(calibrated.predict_proba(frame)[:, 0], return_counts=True)
    shared = levels[1:][counts[1:].argmax()]  # Many rows are exactly on this threshold.
    decider = FixedThresholdClassifier(calibrated, threshold=shared, pos_label=0)

    exported = skood.export(decider)
    X = as_numbers(exported, frame)
    run = in_onnx(exported, X)
    for n in (1, 300):
        probabilities, decisions = run(X[:n])
        assert_allclose(probabilities, decider.predict_proba(frame[:n]), atol=1e-4)
        assert_array_equal(decisions, decider.predict(frame[:n]))
    assert set(decisions) == {0, 1}


def test_a_row_that_predict_refuses_gets_no_class_even_if_a_layer_swallows_nan():
    layers = [torch.nn.Linear(4, 8), torch.nn.Threshold(0, 0), torch.nn.Linear(8, 2)]
    model = erm(module=torch.nn.Sequential(*layers)).fit(TABLE.X, TABLE.y)
    isotonic = CalibratedClassifierCV(FrozenEstimator(model), method="isotonic")
    X = TABLE.X[:20].copy()
    X[0, 1], X[1, 2] = np.nan, np.inf
    for wrapper in (model, FixedThresholdClassifier(isotonic.fit(TABLE.X, TABLE.y))):
        probabilities, decisions = in_onnx(skood.export(wrapper, decisions=True), TABLE.X)(X)
        assert np.isnan(probabilities[:2]).all()
        assert decisions.tolist() == [2, 2, *wrapper.predict(X[2:])]


def test_images_are_resized_and_scaled():
    images = make_images(40, side=20)
    model = erm(image_size=8, module__width=4).fit(images.X / 255, images.y)
    expected = model.predict_proba(images.X)
    assert np.ptp(expected[:, 1]) > 0.05
    run = in_onnx(skood.export(model), images.X)
    assert_allclose(run(images.X)[0], expected, atol=1e-3)  # A pixel may round the other way.


def test_an_image_on_another_scale_gets_no_probabilities():
    images = make_images(40)
    X = (images.X / 255).astype(np.float32)
    model = erm(module__width=4).fit(X, images.y)
    (found,) = in_onnx(model.export(), X)(np.stack([X[0], 255 * X[1], X[2]]))
    assert np.isnan(found[1]).all()
    assert_allclose(found[::2], model.predict_proba(X[[0, 2]]), atol=1e-5)


@needs_temperature
def test_a_temperature_softens_a_probability_of_exactly_0():
    model = erm(module=Linear).fit(TABLE.X, TABLE.y)
    with torch.no_grad():
        model.module_.layer.weight *= 300
    assert (model.predict_proba(TABLE.X)[:, 1] == 1).any()
    tempered = CalibratedClassifierCV(FrozenEstimator(model), method="temperature", cv=2)
    expected = tempered.fit(TABLE.X, TABLE.y).predict_proba(TABLE.X)
    assert expected.min() > 0.01
    run = in_onnx(skood.export(tempered), TABLE.X)
    assert_allclose(run(TABLE.X)[0], expected, atol=1e-4)
