"""Tokens that a user has added, and what a tokenizer remembers."""

import json
import pickle

import pytest
import transformers as t
from helpers import quick
from numpy.testing import assert_allclose
from tiny_models import load, text_proba

from skood import ERMClassifier

CLASSIFIER = "AutoModelForSequenceClassification"
TEXTS, Y = ["[DRUG] the cat", "a [DRUG]b", "good dog", "zed"], [0, 1] * 2


def with_marker(folder):
    tokenizer = load(folder, "AutoTokenizer")
    tokenizer.add_special_tokens({"additional_special_tokens": ["[DRUG]"]})
    return tokenizer


@pytest.mark.parametrize(("name", "marker"), [("bert", "[SEP]"), ("t5", "</s>")])
def test_an_added_token_reaches_the_model_and_its_own_markers_stay_text(
    name, marker, tiny, tmp_path
):
    given, tokenizer = load(tiny[name], CLASSIFIER), with_marker(tiny[name])
    given.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    expected = text_proba(given, tokenizer, TEXTS)
    model = quick(ERMClassifier, module=given, module__tokenizer=tokenizer, lr=1e-12, max_epochs=1)
    model = pickle.loads(pickle.dumps(model.fit(TEXTS, Y)))
    assert_allclose(model.predict_proba(TEXTS), expected, atol=1e-5)
    assert "[DRUG]" in tokenizer.all_special_tokens

    model.module_.save_pretrained(tmp_path)
    for each in (model.export().tokenizer, load(tmp_path, "AutoTokenizer")):
        assert each(TEXTS).input_ids == tokenizer(TEXTS).input_ids
        assert each.convert_ids_to_tokens(each.encode(f"a {marker} b")).count(marker) == 1


@pytest.mark.parametrize("is_special", [False, True])
def test_a_token_without_an_embedding_is_refused_before_training(is_special, tiny):
    tokenizer = load(tiny["bert"], "AutoTokenizer")
    tokenizer.add_tokens(["[DRUG]"], special_tokens=is_special)
    with pytest.raises(ValueError, match=r"(?i)tokenizer has the added token '\[DRUG\]'"):
        ERMClassifier(tiny["bert"], module__tokenizer=tokenizer).fit(TEXTS, Y)


@pytest.fixture
def in_python(tmp_path):
    """A tokenizer that keeps a cache of the words that it has cut up."""
    letters = ["<unk>", *"abcdefgh", *(f"{letter}@@" for letter in "abcdefgh")]
    (tmp_path / "vocab.json").write_text(json.dumps({c: i for i, c in enumerate(letters)}))
    (tmp_path / "merges.txt").write_text("#version\n")
    return t.CTRLTokenizer(str(tmp_path / "vocab.json"), str(tmp_path / "merges.txt"))


def test_no_word_of_the_training_texts_leaves_in_a_tokenizers_cache(in_python, tiny):
    model = quick(ERMClassifier, module=tiny["gpt2"], module__tokenizer=in_python, max_epochs=1)
    model.fit(["a b", "c hagbacheg", "d", "e f"], Y)
    for stored in (model, model.module_, model.export()):
        assert b"hagbacheg" not in pickle.dumps(stored)


def test_an_added_token_that_a_python_tokenizer_would_cut_up_is_refused(in_python, tiny):
    in_python.add_tokens(["[DRUG]"])
    with pytest.raises(ValueError, match=r"X has the added token '\[DRUG\]'"):
        ERMClassifier(tiny["gpt2"], module__tokenizer=in_python).fit(TEXTS, Y)
