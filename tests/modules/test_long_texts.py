"""Every part of a long text counts. The tiny BERT reads 24 tokens at once."""

import pickle

import numpy as np
import pytest
import torch
from helpers import quick
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from tiny_models import load, text_proba
from torch.func import functional_call

from skood import BLOODClassifier, ERMClassifier
from skood.feature_extraction import FrozenFeatures

CLASSIFIER = "AutoModelForSequenceClassification"
WORDS = np.random.default_rng(0).choice(list("abcdefgh"), 200).tolist()
SHORT, Y = ["the cat runs", "a", "good dog", "b c"], [0, 1] * 2
NO_DROPOUT = {"module__hidden_dropout_prob": 0.0, "module__attention_probs_dropout_prob": 0.0}


def words(start, stop):
    return " ".join(WORDS[start:stop])


def with_endings(n_rows, seed):
    rng, y = np.random.default_rng(seed), np.arange(n_rows) % 2
    starts = (" ".join(rng.choice(list("ab"), rng.integers(28, 36))) for _ in y)
    endings = np.array([" dog bad zed bad", " cat good qux good"])[y]
    return [start + ending for start, ending in zip(starts, endings, strict=True)], y


def unchanged(given, rows, **params):
    return quick(ERMClassifier, module=given, lr=1e-12, max_epochs=1, **params).fit(rows, Y)


@pytest.mark.parametrize(("is_frozen", "in_pairs"), [(True, False), (True, True), (False, False)])
def test_a_label_that_the_last_words_decide_is_learned(is_frozen, in_pairs, tiny):
    (X, y), (X_test, y_test) = with_endings(200, 0), with_endings(100, 1)
    if in_pairs:
        X, X_test = ([(text, "zed") for text in texts] for texts in (X, X_test))
    params = (
        {"freeze_backbone": True} if is_frozen else {"lr": 0.003, "max_epochs": 6, "batch_size": 16}
    )
    model = ERMClassifier(tiny["bert"], random_state=0, **NO_DROPOUT, **params).fit(X, y)
    assert model.score(X_test, y_test) > 0.9


# A window has room for 22 tokens of a text or 21 of a pair, and shares an eighth of that.
@pytest.mark.parametrize(
    ("row", "windows"),
    [
        ([(0, 22)], [[(0, 22)]]),
        ([(0, 23)], [[(0, 13)], [(10, 23)]]),
        ([(0, 62)], [[(0, 22)], [(20, 42)], [(40, 62)]]),
        ([(0, 30), (50, 53)], [[(0, 16), (50, 53)], [(14, 30), (50, 53)]]),
        ([(50, 53), (0, 30)], [[(50, 53), (0, 16)], [(50, 53), (14, 30)]]),
        ([(0, 19), (50, 71)], [[(0, 10), (50, 61)], [(9, 19), (60, 71)]]),
    ],
)
def test_a_loaded_classifier_gives_its_windows_mean_logits(row, windows, tiny):
    row, *windows = (tuple(words(*span) for span in each) for each in (row, *windows))
    given, tokenizer = load(tiny["bert"], CLASSIFIER), load(tiny["bert"], "AutoTokenizer")
    expected = softmax(np.log(text_proba(given, tokenizer, windows)).mean(axis=0))
    model = unchanged(given, [(text,) * len(row) for text in SHORT])
    assert_allclose(model.predict_proba([row])[0], expected, atol=1e-6)

    features = FrozenFeatures(given).fit([row])
    assert_allclose(
        features.transform([row])[0], features.transform(windows).mean(axis=0), atol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "is_frozen", "n_texts"),
    [("bert", True, 2), ("xlnet", False, 2), ("gpt2", False, 1), ("t5", True, 1)],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_row_gives_the_same_alone_in_a_batch_stored_and_exported(name, is_frozen, n_texts, tiny):
    rows = [(words(0, 5), words(0, 90)), (words(9, 200), "a"), ("a", ""), (words(0, 30),) * 2]
    rows = [row if n_texts == 2 else row[0] for row in rows]
    tokenizer = load(tiny[name], "AutoTokenizer", model_max_length=24)
    model = quick(ERMClassifier, module=tiny[name], module__tokenizer=tokenizer, lr=0.01)
    model.set_params(freeze_backbone=is_frozen, max_epochs=1, validation_fraction=None).fit(rows, Y)
    alone = np.concatenate([model.predict_proba([row]) for row in rows])
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(rows), alone, atol=1e-5)
    exported = model.export()
    tokens = exported.tokenizer(rows, padding=True, truncation=True, return_tensors="pt")
    assert_allclose(exported(**tokens).detach(), alone, atol=1e-5)


def test_a_step_keeps_no_more_for_its_backward_pass_than_one_of_short_texts(tiny):
    network = unchanged(tiny["bert"], SHORT).module_.train()

    def kept(text):
        sizes = []
        batch = network.tokenizer(np.full((4, 1), text)).padded(np.arange(4), torch.device("cpu"))
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), id):
            network(batch)
        return sum(sizes)

    assert kept(words(0, 200)) <= kept(words(0, 22))


def test_the_gradient_is_that_of_the_weights_which_the_forward_pass_had(tiny):
    network = unchanged(tiny["bert"], SHORT).module_
    weights = {name: (2 * p).detach().requires_grad_() for name, p in network.named_parameters()}

    def gradient(*texts):
        tokens = network.tokenizer(np.array(texts)[:, None])
        batch = tokens.padded(np.arange(len(texts)), torch.device("cpu"))
        logit = functional_call(network, weights, (batch,))[:, 0].mean()
        return torch.autograd.grad(logit, weights["model.bert.embeddings.word_embeddings.weight"])

    assert_allclose(*gradient(words(0, 23)), *gradient(words(0, 13), words(10, 23)), atol=1e-5)


def test_second_order_gradients_pass_through_windows(tiny):
    X, y = with_endings(32, 0)
    params = {"algorithm": "published", "second_order": True, "inner_steps": 1, "max_epochs": 1}
    model = quick(BLOODClassifier, module=tiny["bert"], validation_fraction=None, **params)
    model.set_params(**NO_DROPOUT).fit(X, y, groups=np.arange(32) // 16)
    assert np.isfinite(model.history_[-1, "train_loss"])


def test_a_model_that_was_stored_before_windows_still_cuts(tiny, tmp_path):
    rows = [words(start, start + 40) for start in range(8)]
    features = FrozenFeatures(tiny["bert"], memory=tmp_path).fit(rows)
    whole, starts = features.transform(rows), features.transform([row[:43] for row in rows])
    state = features.__getstate__()
    for key in ("truncates", "n_texts", "prompt", "lowercases", "sentence"):
        del state["_backbone"][key]
    features.__setstate__(state)
    with pytest.warns(UserWarning, match="more than 24 tokens"):
        assert_allclose(features.transform(rows), starts, atol=1e-6)
    assert abs(whole - starts).max() > 0.01


def test_features_are_cached_apart_for_each_size_of_window(tiny, tmp_path):
    rows = [words(start, start + 40) for start in range(8)]
    for size in (24, 12):
        tokenizer = load(tiny["bert"], "AutoTokenizer", model_max_length=size)
        features = FrozenFeatures(tiny["bert"], memory=tmp_path, module__tokenizer=tokenizer)
        cached = features.fit_transform(rows)
        assert_array_equal(cached, features.set_params(memory=None).transform(rows))
