import gzip
import json
import os
from collections import Counter
from pathlib import Path

import miniatures
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skood.datasets import (
    fetch_anli,
    fetch_cad,
    fetch_hans,
    fetch_multinli,
    has_negation,
    load_nli,
    word_overlap,
)


def fetch(function, home, **params):
    return function(data_home=home, download_if_missing=False, **params)


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def triples(split):
    return [(*pair, label) for pair, label in zip(split.X.tolist(), split.y.tolist(), strict=True)]


def real(name):
    path = Path(os.environ.get("SKOOD_DATA", ""), name).expanduser()
    if not os.environ.get("SKOOD_DATA") or not path.exists():
        pytest.skip(f"SKOOD_DATA does not name a folder with {name}")
    return path


# Known nuisances


@pytest.mark.parametrize(
    ("premise", "hypothesis", "expected"),
    [
        ("The doctor near the actor danced.", "the ACTOR danced!", [1, 1, 1]),
        ("The actor paid the doctor .", "The doctor paid the actor .", [1, 0, 1]),
        ("The actor, “sadly”,\tleft.", "actor sadly left", [1, 1, 1]),
        ("The cats scattered.", "The cat", [0, 0, 1 / 2]),
        ("She ran", "he ran", [0, 0, 1 / 2]),
        ("A dog", "a cat and a dog", [0, 0, 3 / 5]),
        ("A dog", "...", [0, 0, 0]),
        ("", "A dog", [0, 0, 0]),
    ],
)
def test_overlap_compares_whole_words_without_case_or_punctuation(premise, hypothesis, expected):
    assert_allclose(word_overlap([(premise, hypothesis)]), [expected])


def test_negation_is_one_of_four_whole_words_in_the_hypothesis():
    negated = ["No, thanks.", "I said “never”!", "NOBODY came", "It was\nnothing."]
    others = ["It is not so.", "I know nothings", "A no-frills hotel", "None", ""]
    flags = has_negation([("No, never.", text) for text in negated + others])
    assert flags.dtype == bool
    assert flags.tolist() == [True] * 4 + [False] * 5
    assert_array_equal(has_negation(negated + others), flags)


@pytest.mark.parametrize("form", [np.array, pd.DataFrame])
def test_nuisances_take_arrays_and_frames(form):
    X = form([("no dog ran", "a dog"), ("it ran", "it never ran")])
    assert has_negation(X).tolist() == [False, True]
    assert_allclose(word_overlap(X)[:, 2], [1 / 2, 2 / 3])


def test_overlap_needs_pairs():
    with pytest.raises(ValueError, match="X has one in each row"):
        word_overlap(["A dog ran."])


# load_nli


def test_raw_table_keeps_quote_marks_and_words_that_look_missing(tmp_path):
    path = tmp_path / "dev.txt"
    path.write_text(
        "gold_label\tsentence1\tsentence2\tgenre\tlabel2\n"
        'neutral\t"Stop, he said\tnull\tfiction\t\n'
        "-\tNo one agreed.\tOr did they?\tfiction\tneutral\n"
        'Contradiction\tNA\tnothing happened."\tslate\n'
        "entailment\tNA\tn/a\tslate\t\n"
    )
    split = load_nli(path)
    assert triples(split) == [
        ('"Stop, he said', "null", "neutral"),
        ("NA", 'nothing happened."', "contradiction"),
        ("NA", "n/a", "entailment"),
    ]
    assert split.X.dtype == object
    assert split.environment.tolist() == [False, True, False]
    assert split.genre.tolist() == ["fiction", "slate", "slate"]
    assert split.premise_id.tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("label", "message"),
    [(0, "line 1: column 'label' has '0': expected one of"), ("-", "None of the 1 rows")],
)
def test_numbered_or_withheld_labels_are_refused(tmp_path, label, message):
    path = tmp_path / "test.jsonl"
    path.write_text(json.dumps({"premise": "a", "hypothesis": "b", "label": label}))
    with pytest.raises(ValueError, match=message):
        load_nli(path)


# The official layouts


def test_multinli_has_the_official_splits_less_the_unlabelled_rows(tmp_path):
    folder = miniatures.write_multinli(tmp_path)
    data = fetch(fetch_multinli, tmp_path)
    stems = {"train": "train", "val": "dev_matched", "val_mismatched": "dev_mismatched"}
    assert list(data) == list(stems)
    for name, stem in stems.items():
        rows = records(folder / f"multinli_1.0_{stem}.jsonl")[: 180 if name == "train" else 36]
        expected = [(row["sentence1"], row["sentence2"], row["gold_label"]) for row in rows]
        assert triples(data[name]) == expected
    assert set(data.val_mismatched.genre) == {"letters"}
    negated = Counter(data.train.y[data.train.environment].tolist())
    assert negated == {"entailment": 15, "neutral": 15, "contradiction": 45}


def test_jtt_setup_deals_every_row_into_half_a_fifth_and_the_rest(tmp_path):
    miniatures.write_multinli(tmp_path)
    standard, jtt = fetch(fetch_multinli, tmp_path), fetch(fetch_multinli, tmp_path, setup="jtt")
    assert {name: len(split.y) for name, split in jtt.items()} == {
        "train": 126,
        "val": 50,
        "test": 76,
    }
    before, after = (
        sorted(row for split in data.values() for row in triples(split)) for data in (standard, jtt)
    )
    assert before == after
    assert set(jtt.train.genre) == {"fiction", "letters"}
    assert_array_equal(jtt.test.environment, has_negation(jtt.test.X))
    assert triples(jtt.test) == triples(fetch(fetch_multinli, tmp_path, setup="jtt").test)
    reseeded = fetch(fetch_multinli, tmp_path, setup="jtt", random_state=1)
    assert triples(jtt.test) != triples(reseeded.test)


def test_hans_has_two_labels_and_the_heuristic_as_environment(tmp_path):
    folder = miniatures.write_hans(tmp_path)
    data = fetch(fetch_hans, tmp_path)
    assert (len(data.train.y), len(data.test.y)) == (120, 60)
    path = folder / "heuristics_evaluation_set.txt"
    frame = pd.read_csv(path, sep="\t")
    for split in (data.test, load_nli(path)):
        assert_array_equal(split.X, frame[["sentence1", "sentence2"]])
        assert split.y.tolist() == ["entailment", "non-entailment"] * 30
        assert_array_equal(split.environment, frame.heuristic)
        assert_array_equal(split.subcase, frame.subcase)


def test_anli_spells_its_labels_out_and_has_the_round_as_environment(tmp_path):
    folder = miniatures.write_anli(tmp_path)
    data = fetch(fetch_anli, tmp_path)
    assert [len(data[name].y) for name in ("train", "val", "test")] == [108, 36, 54]
    assert data.val.y.tolist() == ["entailment", "neutral", "contradiction"] * 12
    expected = [[row["context"], row["hypothesis"]] for row in records(folder / "R2/dev.jsonl")]
    assert data.val.X[data.val.environment == "R2"].tolist() == expected


def test_anli_needs_only_the_splits_asked_for_and_finds_them_gzipped(tmp_path):
    official = miniatures.write_anli(tmp_path / "official")
    for path in official.glob("R?/dev.jsonl"):
        copy = tmp_path / "anli" / path.parent.name / "dev.jsonl.gz"
        copy.parent.mkdir(parents=True)
        copy.write_bytes(gzip.compress(path.read_bytes()))
    data = fetch(fetch_anli, tmp_path, splits=["val"])
    assert list(data) == ["val"]
    assert triples(data.val) == triples(fetch(fetch_anli, official.parent).val)
    with pytest.raises(FileNotFoundError, match="anli_v1.0 is missing"):
        fetch(fetch_anli, tmp_path)
    with pytest.raises(ValueError, match="splits must hold"):
        fetch(fetch_anli, tmp_path, splits=["dev"])


def test_cad_pools_originals_and_revisions_and_undoes_the_quoting(tmp_path):
    folder = miniatures.write_cad(tmp_path)
    val = fetch(fetch_cad, tmp_path).val
    for name in ("original", "revised_premise", "revised_hypothesis"):
        frame = pd.read_csv(folder / "NLI" / name / "dev.tsv", sep="\t")
        assert_array_equal(np.column_stack([val.X, val.y])[val.environment == name], frame)
    assert all(premise.endswith(' said "hello".') for premise in val.X[:, 0])

    test = fetch(fetch_cad, tmp_path, task="sentiment").test
    for name, subfolder in {"original": "orig", "revised": "new"}.items():
        frame = pd.read_csv(folder / "sentiment" / subfolder / "test.tsv", sep="\t")
        assert_array_equal(test.X[test.environment == name], frame.Text)
    assert test.y.tolist() == ["negative", "positive"] * 36


# Real rows


@pytest.mark.parametrize(
    ("name", "n_rows"),
    [
        ("hans/hans_sample_1000.tsv.gz", 1000),
        ("multinli/dev_matched.tsv.gz", 9815),
        ("multinli/train_subset.tsv.gz", 24_508),
        ("snli/test.tsv.gz", 9824),
        ("snli/snli_1.0_test_hard.jsonl.gz", 3261),
        ("cad/NLI/revised_premise/train.tsv.gz", 3332),
    ],
)
def test_real_file_is_read_as_pandas_reads_it_when_told_the_format(name, n_rows):
    path = real(name)
    if "jsonl" in name:
        frame = pd.read_json(path, lines=True)
    else:
        frame = pd.read_csv(path, sep="\t", quoting=0 if "cad" in name else 3, na_filter=False)
    assert len(frame) == n_rows
    expected = frame[["sentence1", "sentence2", "gold_label"]].itertuples(index=False, name=None)
    assert triples(load_nli(path)) == list(expected)


def test_real_hans_pairs_have_the_overlap_that_their_heuristic_names():
    split = load_nli(real("hans/hans_sample_600.tsv.gz"))
    features = word_overlap(split.X)
    assert_array_equal(features[:, [0, 2]], 1)
    assert_array_equal(features[:, 1], split.environment != "lexical_overlap")


def test_real_cad_and_anli_have_their_known_sizes():
    home = real("cad").parent
    assert [len(split.y) for split in fetch(fetch_cad, home).values()] == [8330, 1000, 2000]
    reviews = fetch(fetch_cad, home, task="sentiment")
    assert [len(split.y) for split in reviews.values()] == [2 * 1707, 2 * 245, 2 * 488]
    rounds = fetch(fetch_anli, real("anli").parent, splits=["val"]).val.environment
    assert Counter(rounds.tolist()) == {"R1": 1000, "R2": 1000, "R3": 1198}
