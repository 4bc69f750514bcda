"""Estimators on strings and pairs."""

import pickle
from collections import deque

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from helpers import ALL, BIASED, Linear, fit, make_pairs, modules_named_in, quick
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from skorch.callbacks import Callback

from skood import BLOODClassifier, ERMClassifier, NURDClassifier, PoEClassifier, XRMClassifier
from skood.corruptions import NGramRandomization, PremiseMask, ROIMask
from skood.datasets import has_negation, word_overlap
from skood.feature_extraction import FrozenFeatures
from skood.metrics import group_report, hans_accuracy, make_group_scorer

pytestmark = pytest.mark.filterwarnings(r"ignore:\w+Classifier (has next|is no bet)")

PAIRS = make_pairs(120)
X, Y = PAIRS.X, PAIRS.y
FRAME = pd.DataFrame(X, columns=["premise", "hypothesis"], index=np.arange(120)[::-1])
SHORTCUT_ACCURACY = balanced_accuracy_score(Y, np.array(["no", "yes"])[PAIRS.shortcut])


@pytest.fixture
def bert(tiny):
    return tiny["bert"]


@pytest.fixture
def calls(monkeypatch):
    """The rows of each call of any BERT model, and of any tokenizer."""
    from transformers import BertModel, PreTrainedTokenizerBase

    def count(cls, name):
        call, sizes = getattr(cls, name), []

        def counted(self, *args, **kwargs):
            sizes.append(len(args[0] if args else kwargs["input_ids"]))
            return call(self, *args, **kwargs)

        monkeypatch.setattr(cls, name, counted)
        return sizes

    return count(BertModel, "forward"), count(PreTrainedTokenizerBase, "__call__")


class Batches(Callback):
    def initialize(self):
        self.seen_ = []

    def on_batch_begin(self, net, batch, training, **kwargs):
        if training:
            self.seen_.append(batch[0])


# The other estimators fine-tune as one of these does.
@pytest.mark.parametrize(
    ("cls", "freeze_backbone"),
    [(cls, True) for cls in ALL]
    + [(cls, False) for cls in (ERMClassifier, NURDClassifier, BLOODClassifier, XRMClassifier)],
)
def test_every_estimator_trains_on_pairs_and_is_stored(cls, freeze_backbone, bert):
    params = {"biased_transform": NGramRandomization()} if cls in BIASED else {}
    rows = PAIRS
    if cls is BLOODClassifier:  # It needs more rows to find the shortcut.
        rows = make_pairs(600, flip=(0, 0.4))
        params = {"biased_transform": PremiseMask(), "max_epochs": 1, "max_shortcuts": 1}
    if cls is XRMClassifier:  # The shortcut must be the easiest pattern.
        rows = make_pairs(600, flip=[0.1], noise=0.2)
    model = fit(quick(cls, module=bert, freeze_backbone=freeze_backbone, **params), rows)
    stored = pickle.dumps(model)
    assert_array_equal(pickle.loads(stored).predict_proba(X), model.predict_proba(X))
    named = {name for name in modules_named_in(stored) if not name.startswith("numpy")}
    assert named <= {"skood", "skood.corruptions"}
    assert not any(text.encode() in stored for text in X[0])


def test_published_blood_trains_on_pairs(bert):
    model = quick(BLOODClassifier, module=bert, algorithm="published", max_epochs=1)
    assert sum(fit(model, PAIRS).history_[-1, "group_sizes"]) > 100


def test_every_form_of_the_same_pairs_trains_the_same_model(bert):
    forms = [
        X,
        deque(X),
        np.array(X),
        np.array(X, dtype=object),
        FRAME,
        pl.DataFrame(X, orient="row"),
    ]
    model = quick(PoEClassifier, module=bert, biased_transform=PremiseMask(), max_epochs=1)
    first, *others = (model.fit(form, Y).predict_proba(form) for form in forms)
    for proba in others:
        assert_array_equal(proba, first)


@pytest.mark.parametrize(
    ("name", "freeze_backbone", "n_texts"),
    [
        ("bert", False, 2),
        ("roberta", False, 1),
        ("xlnet", False, 2),
        ("roberta", True, 2),
        ("bert", True, 1),
        ("xlnet", True, 2),
    ],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_plain_transformers_loads_the_saved_model_and_agrees(
    name, freeze_backbone, n_texts, tiny, tmp_path, monkeypatch
):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    monkeypatch.syspath_prepend(tmp_path / "code")
    model = quick(ERMClassifier, module=tiny[name], freeze_backbone=freeze_backbone, lr=0.01)
    folder = tmp_path / f"{name}_{n_texts}"
    model.fit([pair[-n_texts:] for pair in X], Y).module_.save_pretrained(folder)
    trust = {"trust_remote_code": freeze_backbone}
    plain = AutoModelForSequenceClassification.from_pretrained(folder, **trust)
    tokenizer = AutoTokenizer.from_pretrained(folder, **trust)
    rows = [pair[-n_texts:] for pair in [*X[:8], ("", "a [SEP] b")]]
    with torch.no_grad():
        # One at a time, so neither padding nor the order of the rows can hide.
        expected = [plain(**tokenizer(*row, return_tensors="pt")).logits[0] for row in rows]
    assert_allclose(model.predict_proba(rows), torch.stack(expected).softmax(dim=1), atol=1e-5)
    assert plain.config.id2label == {0: "no", 1: "yes"}
    assert tokenizer(*rows[-1]).input_ids.count(tokenizer.sep_token_id) == n_texts


def test_a_saved_limit_on_length_can_be_raised_again(bert, tmp_path):
    model = quick(ERMClassifier, module=bert, module__max_length=8, max_epochs=1)
    model.fit(["a", "b c"] * 2, [0, 1] * 2).module_.save_pretrained(tmp_path)
    model.set_params(module=tmp_path, module__max_length=24).fit(X, Y)
    assert model.module_.tokenizer.max_length == 24


def test_a_tokenizer_written_in_python_tells_the_two_texts_apart():
    from transformers import ByT5Tokenizer, T5Config, T5Model

    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    given, tokenizer = T5Model(T5Config(vocab_size=384, **sizes)).eval(), ByT5Tokenizer()
    pairs = [("ab", "c"), ("", "d")]
    features = FrozenFeatures(given, module__tokenizer=tokenizer).fit_transform(pairs)
    for pair, found in zip(pairs, features, strict=True):
        ids = tokenizer(*pair, return_tensors="pt").input_ids
        states, end = (
            given.encoder(ids)[0][0].detach(),
            len(pair[0]) + 1,
        )  # A marker ends each text.
        assert_allclose(found[:16], np.r_[states[:end].mean(0), states[end:].mean(0)], atol=1e-5)


def test_corruptions_before_another_step_get_pairs(bert):
    def check(pairs):
        assert set(pairs) == {("a a", "b b")}
        return np.zeros((len(pairs), 1))

    transform = make_pipeline(NGramRandomization(), FunctionTransformer(check))
    model = quick(PoEClassifier, module=bert, biased_transform=transform, max_epochs=1)
    with pytest.warns(UserWarning, match="trains as ERM"):  # The biased model sees only zeros.
        model.fit([("a a", "b b")] * 20, [0, 1] * 10)


def test_the_bag_of_words_sees_overlap_within_a_pair_only(bert):
    words = np.random.default_rng(0).choice(list("abcdefgh"), (200, 2))
    words[:100, 1] = words[:100, 0]
    model = quick(PoEClassifier, module=bert, biased_transform=make_pipeline("passthrough"))
    model.set_params(max_epochs=1, biased_max_epochs=20).fit(words, words[:, 0] == words[:, 1])
    assert model.biased_accuracy_ == 1


@pytest.mark.parametrize("cls", [ERMClassifier, *BIASED, BLOODClassifier])
def test_a_planted_word_misleads_erm_alone(cls, bert):
    train = make_pairs(1000, flip=(0.02, 0.18), noise=0.2)
    flipped = make_pairs(200, flip=[1], seed=1)
    model = cls(bert, lr=0.003, max_epochs=4, random_state=0)
    if cls is ERMClassifier:
        assert fit(model, train).score(flipped.X, flipped.y) < 0.2
        return
    model.set_params(biased_transform=PremiseMask(), **({"cv": 2} if cls in BIASED else {}))
    assert fit(model, train).score(flipped.X, flipped.y) > 0.9


def test_the_biased_model_of_corrupted_text_never_runs_the_transformer(bert, calls):
    ERMClassifier(bert, max_epochs=2).fit(X, Y)
    of_erm = sum(calls[0])
    model = PoEClassifier(bert, biased_transform=NGramRandomization(), max_epochs=2, cv=2)
    model.set_params(class_weight=None).fit(X, Y)  # "auto" predicts the rows once more.
    assert sum(calls[0]) == 2 * of_erm


def test_text_is_tokenized_once_unless_it_changes(bert, calls):
    quick(NURDClassifier, module=bert, biased_transform=PremiseMask()).fit(X, Y)
    assert calls[1] == [120, 120]


def test_frozen_embeddings_are_computed_once(bert, calls):
    quick(PoEClassifier, module=bert, biased_transform=PremiseMask(), freeze_backbone=True).fit(
        X, Y
    )
    assert 0 <= sum(calls[0]) - 120 <= 6


def test_a_frozen_pairs_head_compares_the_two_texts_mean_states(bert):
    from transformers import AutoModel, AutoTokenizer

    model = quick(ERMClassifier, module=bert, freeze_backbone=True).fit(X, Y)
    tokens = AutoTokenizer.from_pretrained(bert)("the cat runs", "a dog", return_tensors="pt")
    with torch.no_grad():
        states = AutoModel.from_pretrained(bert)(**tokens).last_hidden_state[0]
        u, v = states[:5].mean(dim=0), states[5:].mean(dim=0)  # [CLS] ... [SEP], and ... [SEP]
        expected = model.module_.head(torch.cat([u, v, (u - v).abs(), u * v])).softmax(dim=0)
    proba = model.predict_proba([("the cat runs", "a dog"), ("", ""), *X[:5]])
    assert_allclose(proba[0], expected, atol=1e-5)


def test_batches_are_of_like_lengths_padded_to_their_longest_and_hold_each_row_once(bert):
    texts = [" ".join("a" * (1 + i % 20)) for i in range(640)]
    model = ERMClassifier(bert, max_epochs=2, validation_fraction=None, callbacks=[Batches()])
    seen = dict(model.fit(texts, np.arange(640) % 2).net_.callbacks_)["Batches"].seen_
    assert all((batch["X"][:, 0] != 0).all() for batch in seen)
    widths = [batch["X"].shape[2] for batch in seen]
    assert sorted(widths[:20]) == list(range(3, 23))
    assert widths[:20] not in (widths[20:], sorted(widths[:20]))
    assert sorted(torch.cat([batch["position"] for batch in seen[:20]])) == list(range(640))


@pytest.mark.parametrize(("name", "limit"), [("bert", 24), ("roberta", 22)])
def test_truncation_that_was_asked_for_is_reported_in_fit_and_predict(name, limit, tiny):
    texts = ["a b", " ".join("a" * (limit - 2)), " ".join("a" * (limit - 1)), ""] * 5
    model = quick(ERMClassifier, module=tiny[name], module__max_length=limit)
    with pytest.warns(UserWarning, match=f"5 of the 20 rows of X have more than {limit} .*row 2"):
        model.fit(texts, [0, 1] * 10)
    with pytest.warns(UserWarning, match="10 of the 20 rows of X have more than 8"):
        model.set_params(module__max_length=8).fit(texts, [0, 1] * 10)
    with pytest.warns(UserWarning, match="1 of the 2 rows of X have more than 8"):
        pickle.loads(pickle.dumps(model)).predict(texts[:2])


def hypothesis_of(pairs):
    return [pair[1] for pair in pairs]


TFIDF = make_pipeline(TfidfVectorizer(), LogisticRegression())
BY_NAME = make_column_transformer((TfidfVectorizer(), "hypothesis"))


@pytest.mark.parametrize("freeze_backbone", [False, True])
@pytest.mark.parametrize(
    ("rows", "transform", "estimator"),
    [
        (X, PremiseMask(), TFIDF),
        (hypothesis_of(X), None, TFIDF),
        (FRAME, None, make_pipeline(BY_NAME, LogisticRegression())),
        (X, make_pipeline(PremiseMask(), NGramRandomization()), TFIDF),
        (X, FunctionTransformer(hypothesis_of), TFIDF),
        (hypothesis_of(X), TfidfVectorizer(), LogisticRegression()),
        (X, None, make_pipeline(PremiseMask(), TfidfVectorizer(), LogisticRegression())),
        (FRAME, make_pipeline(PremiseMask(), TfidfVectorizer()), LogisticRegression()),
        (X, PremiseMask(), GridSearchCV(TFIDF, {}, cv=2)),
    ],
)
def test_a_vectorizer_makes_a_biased_model(rows, transform, estimator, freeze_backbone, bert):
    model = quick(
        PoEClassifier, module=bert, biased_transform=transform, biased_estimator=estimator
    )
    model.set_params(max_epochs=1, freeze_backbone=freeze_backbone).fit(rows, Y)
    assert model.biased_accuracy_ == pytest.approx(SHORTCUT_ACCURACY)


def test_joint_training_and_another_transformer_can_be_the_biased_model(bert):
    model = quick(PoEClassifier, module=bert, biased_transform=PremiseMask(), joint=True)
    model.set_params(biased_max_epochs="auto", max_epochs=1).fit(X, Y)
    assert type(model.net_.criterion_.biased_module) is type(model.module_)
    model.set_params(class_weight=None)
    model.set_params(joint=False, biased_estimator=ERMClassifier(bert, max_epochs=15, lr=0.01))
    assert model.fit(X, Y).biased_accuracy_ > 0.7


def test_the_known_nuisances_and_a_search_take_pairs(bert, routing):
    pairs = [(p, f"{h} {'never' * z}") for (p, h), z in zip(X, PAIRS.shortcut, strict=True)]
    nuisance = np.c_[word_overlap(pairs), has_negation(pairs)]
    model = NURDClassifier(bert, max_epochs=1, cv=2, random_state=0)
    assert model.fit(pairs, Y, nuisance=nuisance).biased_accuracy_ > SHORTCUT_ACCURACY - 0.05
    model.set_params(biased_transform=NGramRandomization(), biased_max_epochs=1)
    grid = {"biased_transform__n": [1, 2]}
    search = GridSearchCV(model, grid, scoring=make_group_scorer(), cv=2, error_score="raise")
    assert set(search.fit(FRAME, Y, groups=has_negation(pairs)).predict(FRAME)) <= set(Y)


def test_a_function_augments_each_training_text(bert):
    model = quick(ERMClassifier, module=bert, augment=lambda text: "cat", callbacks=[Batches()])
    seen = dict(model.fit(X, Y).net_.callbacks_)["Batches"].seen_
    assert {batch["X"].shape[2] for batch in seen} == {5}  # [CLS] cat [SEP] cat [SEP]
    assert np.ptp(model.predict_proba(X)[:, 0]) > 0


@pytest.mark.parametrize(
    ("rows", "params", "message"),
    [
        ([*X[:7], ("a", None), *X[8:]], {}, "Row 7 of X has a missing value"),
        ([*hypothesis_of(X[1:]), 3], {}, "Row 119 of X holds a number"),
        (FRAME.assign(genre="news"), {}, "3 columns"),
        (FRAME.assign(label=0), {}, "only the one or two columns of strings"),
        (iter(X), {}, "is an iterator"),
        (X, {"biased_transform": ROIMask()}, "corrupts images, but X holds text"),
        (hypothesis_of(X), {"biased_transform": PremiseMask()}, "pair"),
        (X, {"biased_estimator": LogisticRegression()}, "Put a vectorizer before it"),
        (X, {"module": Linear()}, "name or folder of a Hugging Face encoder"),
        (X, {"module__max_length": 25}, "from 5 to 24"),
        (X, {"image_size": 8}, "X is text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_text_is_named_before_any_training(rows, params, message, bert, capsys):
    with pytest.raises(ValueError, match=message):
        PoEClassifier(**({"module": bert, "verbose": 1} | params)).fit(rows, Y)
    assert "epoch" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "message"), [("resnet", "X holds text.*a resnet model"), ("bare bert", "tokenizer")]
)
def test_a_model_that_cannot_read_text_is_named(name, message, tiny):
    with pytest.raises(ValueError, match=message):
        ERMClassifier(tiny[name]).fit(X, Y)


def test_later_text_must_be_of_the_training_form(bert):
    model = quick(ERMClassifier, module=bert, max_epochs=1).fit(FRAME, Y)
    with pytest.raises(ValueError, match="single texts, but the training rows were pairs"):
        model.predict(hypothesis_of(X))
    with pytest.raises(ValueError, match="same order"):
        model.predict(FRAME[["hypothesis", "premise"]])
    with pytest.raises(ValueError, match="Expected text"):
        model.predict(np.ones((3, 2)))


def test_the_default_encoder_carries_meaning_over_to_new_words():
    texts = [
        f"{start} {word}"
        for word in ("wonderful", "excellent", "great", "terrible", "awful", "bad")
        for start in ("it was", "the film is", "how", "a story so")
    ]
    model = ERMClassifier(freeze_backbone=True, random_state=0).fit(texts, ["+"] * 12 + ["-"] * 12)
    assert model.predict(["the play is superb", "the play is dreadful"]).tolist() == ["+", "-"]


def test_hans_merges_neutral_and_contradiction():
    truth = ["entailment", "entailment", "non-entailment", "non-entailment", "non-entailment"]
    predicted = ["entailment", "neutral", "neutral", "contradiction", "entailment"]
    assert hans_accuracy(truth, predicted) == 3 / 5
    assert hans_accuracy(truth, predicted, sample_weight=[1, 0, 1, 1, 1]) == 3 / 4
    report = group_report(truth, predicted, groups=[0, 0, 1, 1, 1], metric=hans_accuracy)
    assert "0.667" in str(report)
    with pytest.raises(ValueError, match="y_pred must be .* holds 2"):
        hans_accuracy(truth, [2, 1, 1, 0, 0])


@pytest.mark.gpu
@pytest.mark.parametrize("freeze_backbone", [False, True])
def test_a_text_model_from_the_gpu_is_stored_for_the_cpu(freeze_backbone, bert):
    model = quick(PoEClassifier, module=bert, biased_transform=NGramRandomization())
    assert next(
        model.set_params(freeze_backbone=freeze_backbone).fit(X, Y).module_.parameters()
    ).is_cuda
    loaded = pickle.loads(pickle.dumps(model)).set_params(device="cpu")
    assert_allclose(loaded.predict_proba(X), model.predict_proba(X), atol=1e-2)
