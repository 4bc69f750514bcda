import pickle

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import make_pairs, modules_named_in
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from tiny_models import WORDS, bert_tokenizer, load

from skood import ERMClassifier, GroupDROClassifier, XRMClassifier
from skood.modules import BagOfWords

PAIRS = make_pairs(200, noise=0.1)
TEXTS = [" ".join(pair) for pair in PAIRS.X]


@pytest.fixture
def bag(tiny):
    def make(cls=ERMClassifier, tokenizer="bert", **params):
        tokenizer = tiny[tokenizer] if isinstance(tokenizer, str) else tokenizer
        return cls(BagOfWords, module__tokenizer=tokenizer, random_state=0, **params)

    return make


def exported_proba(exported, *columns):
    return exported(**exported.tokenizer(*columns, padding=True, return_tensors="pt")).detach()


def test_it_is_a_logistic_regression_on_the_tf_idf_of_tokens_and_their_pairs(bag):
    model = bag().fit(TEXTS, PAIRS.y)
    vectorizer = TfidfVectorizer(
        ngram_range=(1, 2), min_df=5, smooth_idf=False, token_pattern=r"\S+"
    )
    table = vectorizer.fit_transform([f"< {text} >" for text in TEXTS]).toarray()
    penalty = model.history_[model.best_epoch_ - 1, "penalty"] * table.var(axis=0).sum()
    expected = LogisticRegression(C=1 / penalty / 200, tol=1e-8).fit(table, PAIRS.y)
    new = [*TEXTS[:20], "", "good " * 100, "cat good dog"]
    table = vectorizer.transform([f"< {text} >" for text in new]).toarray()
    assert_allclose(model.predict_proba(new), expected.predict_proba(table), atol=2e-3)


def test_no_term_that_under_5_rows_hold_is_stored(bag):
    """A row of weight 0 and a validation row count for nothing, and so does repeating a word."""
    added = ["cat cat cat"] * 4 + ["dog"] * 5 + ["cat"] * 5
    texts = [f"{text} {word}" for text, word in zip(TEXTS, added, strict=False)] + TEXTS[14:]
    weight = 1.0 * ~np.isin(np.arange(200), range(9, 14))
    model = bag().fit(texts, PAIRS.y, sample_weight=weight, X_val=texts, y_val=PAIRS.y)
    stored = pickle.dumps(model)
    network = pickle.loads(stored).module_
    cat, dog = network.tokenizer.backend.convert_tokens_to_ids(["cat", "dog"])
    held = {
        *(network.keys[:-1] % 2**24 // 2).tolist(),
        *((network.keys // 2**24 - 1) // 2).tolist(),
    }
    assert (cat in held, dog in held) == (False, True)
    assert_array_equal(model.predict_proba(["good cat a"]), model.predict_proba(["good unheard a"]))
    assert not any(name.startswith("skood._") for name in modules_named_in(stored))


@pytest.mark.parametrize("family", ["bert", "gpt2", "t5"])
def test_hidden_words_make_no_difference_anywhere(bag, family, tmp_path):
    hidden = ["zed", "QUX", "a.*", "[b]", "good  dog", "cat's", "猫", "Straße", "z", "z++"]
    model = bag(tokenizer=family, module__hidden_words=hidden).fit(TEXTS, PAIRS.y)
    spellings = ["Zed", "qux", "ｚｅｄ", "a.*", "[b]", "Good\ndog", "cat’s", "猫", "STRASSE", "z++"]  # noqa: RUF001
    same = ["bad c d", *(f"{word} bad {word} c d {word}" for word in spellings), "bad c猫 d"]
    others = ["bad a c d", "bad b c d", "bad good c d", "bad good zed dog c d"]
    proba = model.predict_proba(same + others)
    assert_allclose(proba[: len(same)], proba[[0] * len(same)], atol=1e-6)
    assert np.abs(proba[len(same) :] - proba[0]).min() > 1e-5
    loaded = pickle.loads(pickle.dumps(model))
    assert_allclose(loaded.predict_proba(same + others), proba, atol=1e-6)
    exported = loaded.export()
    assert_allclose(exported_proba(exported, same + others), proba, atol=1e-5)
    exported.tokenizer.save_pretrained(tmp_path)
    exported.tokenizer = load(tmp_path, "AutoTokenizer")
    assert_allclose(exported_proba(exported, same + others), proba, atol=1e-5)


def test_only_whole_words_are_hidden_and_only_once_by_a_tokenizer_that_keeps_its_steps(bag):
    from transformers import PreTrainedTokenizerFast

    words = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])
    inner = bert_tokenizer({word: i for i, word in enumerate(words)}).backend_tokenizer
    plain = PreTrainedTokenizerFast(tokenizer_object=inner, pad_token="[PAD]")
    model = bag(tokenizer=plain, module__hidden_words=["goo", "d", "bad a"]).fit(TEXTS, PAIRS.y)
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert each.module_.tokenizer.backend.tokenize("good bad d a") == ["good", "bad", "a"]


def test_the_two_texts_of_a_pair_have_words_of_their_own_in_onnx_too(bag):
    X = [("good a", "bad"), ("bad", "good a"), ("good", ""), ("", "good")] * 10
    model = bag().fit(X, [1, 0, 1, 0] * 10)
    assert model.predict(X[:4]).tolist() == [1, 0, 1, 0]
    with pytest.raises(ValueError, match="no special token between the two texts"):
        bag(tokenizer="gpt2").fit(X, [1, 0, 1, 0] * 10).export()
    exported = model.export()
    example = dict(exported.tokenizer(["a", "a b"], ["b", "c"], padding=True, return_tensors="pt"))
    sizes = {0: torch.export.Dim("n", max=2**20), 1: torch.export.Dim.DYNAMIC}
    shapes = dict.fromkeys(example, sizes)
    program = torch.export.export(exported, (), example, dynamic_shapes=shapes, strict=False)
    proto = torch.onnx.export(program, verbose=False).model_proto
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    rows = [*X[:2], ("good good a c d", "bad bad")]
    tokens = exported.tokenizer(*map(list, zip(*rows, strict=True)), padding=True)
    (found,) = session.run(None, {name: np.array(each) for name, each in tokens.items()})
    assert_allclose(found, model.predict_proba(rows), atol=1e-5)


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_texts_that_are_empty_or_all_hidden_get_the_classes_shares(bag, family):
    texts = ["", "zed qux", " "] * 20
    model = bag(tokenizer=family, module__hidden_words=["zed", "qux"])
    assert_allclose(
        model.fit(texts, [0] * 58 + [1] * 2).predict_proba([""]), [[58 / 60, 2 / 60]], atol=1e-3
    )


def test_it_trains_by_epochs_where_the_loss_needs_them(bag):
    model = bag(GroupDROClassifier, max_epochs=5, module__hidden_words=["zed", "qux"])
    model.fit(TEXTS, PAIRS.y, groups=PAIRS.site)
    assert "group_losses" in model.history_[0]
    assert model.predict(["bad qux", "good zed"]).tolist() == ["no", "yes"]
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.predict_proba(TEXTS), model.predict_proba(TEXTS))


@pytest.mark.parametrize(
    ("params", "X", "message"),
    [
        ({}, np.eye(200), "BagOfWords is for text"),
        ({"freeze_backbone": True}, TEXTS, "needs a pretrained module"),
        ({"module__hidden_words": "he"}, TEXTS, "module__hidden_words is a single string"),
        ({"module__hidden_words": [" "]}, TEXTS, "module__hidden_words holds ' '"),
        ({"module__max_length": 5}, TEXTS, "takes no module__max_length"),
        ({"cls": XRMClassifier}, TEXTS, "with a Hugging Face encoder as module"),
    ],
)
def test_what_it_cannot_do_is_explained(bag, params, X, message):
    with pytest.raises(ValueError, match=message):
        bag(**params).fit(X, PAIRS.y)


def test_an_instance_is_refused(bag):
    with pytest.raises(ValueError, match="Pass the class as module, and not an instance"):
        ERMClassifier(bag().fit(TEXTS, PAIRS.y).module_).fit(TEXTS, PAIRS.y)
