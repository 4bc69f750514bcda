import random
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pydicom
import pytest
import torch
import transformers
from PIL import Image
from tiny_models import WORDS, load, save_zero_shot

from skood._inputs.images import sources
from skood.inspection import zero_shot_labels

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(0, 256, (20, 2, 2, 3), dtype=np.uint8).repeat(8, axis=1).repeat(10, axis=2)
TEXTS = [" ".join(RNG.choice(WORDS[:8], 4)) for _ in range(20)]
CONCEPTS = ["the cat", "dog", "{0} {bad}, zed {"]
IMAGE_TASK, TEXT_TASK = "zero-shot-image-classification", "zero-shot-classification"
few_rows = pytest.mark.filterwarnings("ignore:.*sampled rows were labelled")


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return save_zero_shot(tmp_path_factory.mktemp("zero shot"))


@pytest.fixture(scope="module")
def nli(folders):
    return transformers.pipeline(TEXT_TASK, folders["nli"], device="cpu")


@pytest.fixture
def clip(folders):
    """A pipeline, whose `seen` lists the pixels that it was given."""
    pipeline = transformers.pipeline(IMAGE_TASK, folders["clip"], device="cpu")
    pipeline.seen, preprocess = [], pipeline.preprocess

    def record(image, **params):
        pipeline.seen.append(np.asarray(image))
        return preprocess(image, **params)

    pipeline.preprocess = record
    return pipeline


@torch.no_grad()
def entailed(folder, texts, template="This example is %s."):
    """Return the concept that plain transformers finds most entailed by each text."""
    model = load(folder, "AutoModelForSequenceClassification")
    tokenizer = load(folder, "AutoTokenizer", split_special_tokens=True)

    def score(text, concept):
        tokens = tokenizer(text, template % concept, truncation="only_first", return_tensors="pt")
        return model(**tokens).logits[0, 1]

    labels = [max(CONCEPTS, key=lambda concept: score(text, concept)) for text in texts]
    assert len(set(labels)) > 1
    return labels


@pytest.mark.parametrize(("name", "padding"), [("clip", True), ("siglip", "max_length")])
def test_each_image_gets_the_concept_that_the_model_scores_highest(name, padding, folders):
    folder = folders[name]
    sentences = [f"This is a photo of {concept}." for concept in CONCEPTS]
    tokens = load(folder, "AutoTokenizer")(sentences, padding=padding, return_tensors="pt")
    pixels = load(folder, "AutoImageProcessor")(list(IMAGES), return_tensors="pt")
    expected = [CONCEPTS[i] for i in load(folder)(**tokens, **pixels).logits_per_image.argmax(1)]
    assert len(set(expected)) > 1
    labels = zero_shot_labels(IMAGES, CONCEPTS, model=folder)
    assert (labels.dtype, labels.tolist()) == (object, expected)


def test_each_text_gets_the_concept_that_it_entails_most(folders):
    texts = [*TEXTS, "cat " * 200, *(f"[SEP] {text} [SEP]" for text in TEXTS[:8]), ""]
    labels = zero_shot_labels(texts, set(CONCEPTS), model=folders["nli"], n_samples=None)
    assert labels.tolist() == entailed(folders["nli"], texts)


def test_the_whole_of_a_long_text_counts(nli):
    start = f"{TEXTS[0]} " * 16  # This is all that the model reads at once.
    expected = zero_shot_labels([f"{text} " * 8 for text in TEXTS[:6]], CONCEPTS, model=nli)
    assert len(set(expected)) > 1
    texts = [start + f"{text} " * 64 for text in TEXTS[:6]]
    assert zero_shot_labels(texts, CONCEPTS, model=nli).tolist() == expected.tolist()


def test_a_pair_is_read_as_one_text(folders, nli):
    frame = pd.DataFrame([text.split(" ", 1) for text in TEXTS], index=range(20, 0, -1))
    assert zero_shot_labels(frame, CONCEPTS, model=nli).tolist() == entailed(folders["nli"], TEXTS)


def test_a_pipeline_keeps_its_own_template(folders):
    own = transformers.pipeline(TEXT_TASK, folders["nli"], hypothesis_template="good {} runs")
    expected = entailed(folders["nli"], TEXTS, "good %s runs")
    assert expected != entailed(folders["nli"], TEXTS)
    assert zero_shot_labels(TEXTS, CONCEPTS, model=own).tolist() == expected


@few_rows
@pytest.mark.parametrize(
    "form",
    [
        lambda X: X.transpose(0, 3, 1, 2),
        lambda X: torch.tensor(X / 255),
        lambda X: list(map(Image.fromarray, X)),
        lambda X: torch.utils.data.TensorDataset(torch.tensor(X / 255).permute(0, 3, 1, 2)),
    ],
    ids=["channels first", "floats", "PIL", "Dataset"],
)
def test_the_model_sees_the_same_pixels_in_any_form(form, clip):
    dark = IMAGES[:3] // 2
    zero_shot_labels(form(dark), CONCEPTS, model=clip)
    np.testing.assert_array_equal(clip.seen, dark)


@few_rows
def test_only_the_sampled_files_are_decoded_each_at_its_own_size(clip, tmp_path, monkeypatch):
    images = [image[:, : i + 1] for i, image in enumerate(IMAGES)]
    paths = [str(tmp_path / f"{i}.png") for i in range(20)]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
    decoded, decode = [], sources.decode
    monkeypatch.setattr(
        sources, "decode", lambda path, *how: decoded.append(path) or decode(path, *how)
    )
    rows = np.flatnonzero(zero_shot_labels(paths, CONCEPTS, model=clip, n_samples=5))
    assert len(rows) == 5
    assert decoded == [paths[i] for i in rows]
    np.testing.assert_equal(clip.seen, [images[i] for i in rows])


@few_rows
def test_a_deep_grey_scan_is_stretched_to_8_bit_rgb(clip, tmp_path):
    scan = pydicom.Dataset()
    scan.SOPClassUID, scan.Modality = pydicom.uid.SecondaryCaptureImageStorage, "DX"
    scan.set_pixel_data(np.uint16([[100, 300], [700, 1100]]).repeat(4, axis=0), "MONOCHROME2", 16)
    scan.save_as(tmp_path / "scan.dcm", enforce_file_format=True)
    zero_shot_labels([tmp_path / "scan.dcm"], CONCEPTS, model=clip)
    expected = np.array([[0, 51], [153, 255]]).repeat(4, axis=0)
    np.testing.assert_array_equal(clip.seen, [np.dstack([expected] * 3)])


@few_rows
@pytest.mark.parametrize(
    ("n_samples", "counts"),
    [(3, [1, 1, 1]), (7, [2, 2, 3]), (10, [2, 4, 4]), (16, [2, 6, 8]), (99, [2, 6, 12])],
)
def test_classes_share_the_sample_evenly_as_far_as_they_can(n_samples, counts, folders, nli):
    y = pd.Series(list("aabbbbbbcccccccccccc"), index=range(20, 0, -1))
    labels = zero_shot_labels(TEXTS, CONCEPTS, y=y, n_samples=n_samples, model=nli)
    rows = [i for i, label in enumerate(labels) if label is not None]
    assert sorted(Counter(y.iloc[rows]).values()) == counts
    assert labels[rows].tolist() == np.array(entailed(folders["nli"], TEXTS))[rows].tolist()


@few_rows
def test_the_default_repeats_and_no_global_state_changes(folders):
    def states():
        return torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()  # noqa: NPY002

    def run(**params):
        return list(zero_shot_labels(TEXTS, CONCEPTS, n_samples=8, model=folders["nli"], **params))

    before = states()
    assert run() == run() != run(random_state=1)
    assert run(random_state=None).count(None) == 12
    np.testing.assert_equal(states(), before)


def test_the_bar_counts_rows_unless_it_is_silenced(clip, capsys):
    capsys.readouterr()
    zero_shot_labels(IMAGES, CONCEPTS, model=clip, verbose=False)
    assert capsys.readouterr() == ("", "")
    zero_shot_labels(IMAGES, CONCEPTS, model=clip)
    assert "20/20" in capsys.readouterr().err


def test_one_concept_for_nearly_all_rows_warns(folders, nli):
    labels = entailed(folders["nli"], TEXTS)
    other = next(text for text, label in zip(TEXTS, labels, strict=True) if label != labels[0])
    with pytest.warns(UserWarning, match="19 of the 20 sampled rows were labelled") as caught:
        zero_shot_labels([TEXTS[0]] * 19 + [other], CONCEPTS, model=nli)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": np.ones((5, 3))}, "X holds a table"),
        ({"X": pd.DataFrame({"text": TEXTS, "age": range(20)})}, "X holds a table"),
        ({"X": "the cat"}, "X is a single string"),
        ({"concepts": "cat, dog"}, "concepts is a single string"),
        ({"concepts": ["cat"]}, "at least two"),
        ({"concepts": ["cat", "dog", "Cat "]}, "'cat' more than once"),
        ({"concepts": ["cat", None]}, "concepts holds None"),
        ({"y": [0, 1]}, "y has 2 rows, but the data has 20"),
        ({"n_samples": 0}, "'n_samples' parameter"),
        ({"model": len}, "or a 'zero-shot-classification' pipeline"),
        ({"device": "abacus"}, "device='abacus' cannot be used"),
    ],
)
def test_bad_arguments_are_named(arguments, message, folders):
    with pytest.raises(ValueError, match=message):
        zero_shot_labels(**{"X": TEXTS, "concepts": CONCEPTS, "model": folders["nli"]} | arguments)


def test_an_unsuitable_model_is_refused(folders, nli, tmp_path):
    for X, model, message in [
        (IMAGES, nli, "X holds images, so model must be"),
        (IMAGES, folders["nli"], "Cannot load model="),
        (TEXTS, tmp_path, "Cannot load model="),
        (TEXTS, folders["encoder"], "must be trained on natural language inference"),
    ]:
        with pytest.raises(ValueError, match=message):
            zero_shot_labels(X, CONCEPTS, model=model)


@pytest.mark.parametrize("package", ["transformers", "sentencepiece"])
def test_a_missing_extra_is_named(package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=f"needs {package}.*'pretrained' extra"):
        zero_shot_labels(IMAGES, CONCEPTS)
