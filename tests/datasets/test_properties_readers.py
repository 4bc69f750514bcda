"""Each loader returns the rows that were drawn, however their file was saved."""

import csv
import io
import json
import re
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from skood import datasets
from skood.datasets import _cardiomegaly

few = settings(max_examples=25)
bits = st.integers(0, 1)
SPLITS = ["train", "val", "test"]
LABELS = st.sampled_from(["entailment", "neutral", "contradiction"])
NAMES = st.text("a,; é", max_size=3).map("b{}.jpg".format)
TEXTS = st.text("aN ,;|\t\"'\\é😀\n\u2028", min_size=1, max_size=8).filter(str.strip)


@dataclass
class Style:
    """One way to save a table."""

    separator: str
    line_end: str
    encoding: str
    case: str
    blank_rows: bool
    reversed_columns: bool

    def spell(self, keyword):
        return getattr(keyword, self.case)()

    def save(self, path, header, rows):
        table = [[self.spell(name) for name in header], *rows]
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self.separator, lineterminator="\r\n")
        lines = []
        for row in table:
            text.seek(text.truncate(0))
            writer.writerow(row[::-1] if self.reversed_columns else row)
            lines += [text.getvalue()[:-2], *["", self.separator * 2] * self.blank_rows]
        return self.write(path, lines)

    def save_json(self, path, header, rows):
        records = (dict(zip(map(self.spell, header), row, strict=True)) for row in rows)
        lines = [json.dumps(record, ensure_ascii=self.reversed_columns) for record in records]
        return self.write(path, ["", *lines, " "] if self.blank_rows else lines)

    def write(self, path, lines):
        content = self.line_end.join(lines).encode(self.encoding)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path


styles = st.builds(
    Style,
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    case=st.sampled_from(["lower", "upper", "title"]),
)


def rows_of(*cells):
    return st.lists(st.tuples(*cells), min_size=1, max_size=6)


def listed(split, *fields, under=None):
    """Return a split's rows as tuples, with paths relative to the folder `under`."""
    X = [Path(x).relative_to(under).as_posix() if under else x for x in split.X.tolist()]
    return list(zip(X, *(split[field].tolist() for field in fields), strict=True))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("drawn")


def fetch(name, home, **params):
    return getattr(datasets, f"fetch_{name}")(data_home=home, download_if_missing=False, **params)


@few
@given(styles, rows_of(NAMES, bits, bits, bits))
def test_waterbirds(home, style, rows):
    folder = home / "waterbird_complete95_forest2water2"
    style.save(folder / "metadata.csv", ["img_filename", "y", "place", "split"], rows)
    data = fetch("waterbirds", home)
    for number, name in enumerate(SPLITS):
        expected = [row[:3] for row in rows if row[3] == number]
        assert listed(data[name], "y", "environment", under=folder) == expected


@few
@given(styles, rows_of(bits, bits, st.integers(0, 2)), st.booleans())
def test_celeba(home, style, rows, is_official):
    folder = home / "celeba"
    (folder / "img_align_celeba").mkdir(parents=True, exist_ok=True)
    flags = [(f"{i}.jpg", 2 * blond - 1, 2 * male - 1) for i, (blond, male, _) in enumerate(rows)]
    parts = [(f"{i}.jpg", row[2]) for i, row in enumerate(rows)][::-1]
    for path in folder.glob("list_*"):
        path.unlink()
    suffix = "txt" if is_official else "csv"
    attributes = folder / f"list_attr_celeba.{suffix}"
    partition = folder / f"list_eval_partition.{suffix}"
    if is_official:
        lines = [f"{name} {blond:2} {male:2}" for name, blond, male in flags]
        style.write(attributes, [str(len(rows)), style.spell("Blond_Hair Male "), *lines])
        style.write(partition, [f"{name} {part}" for name, part in parts])
    else:
        style.save(attributes, ["image_id", "Blond_Hair", "Male"], flags)
        style.save(partition, ["image_id", "partition"], parts)
    data = datasets.load_celeba(folder)
    for number, name in enumerate(SPLITS):
        expected = [(f"{i}.jpg", *row[:2]) for i, row in enumerate(rows) if row[2] == number]
        assert listed(data[name], "y", "environment", under=folder / "img_align_celeba") == expected


@few
@given(styles, rows_of(st.integers(0, 99), st.integers(0, 9999), bits, st.integers(0, 4), bits))
def test_camelyon17(home, style, rows):
    header = ["patient", "x_coord", "tumor", "center", "split", "node", "y_coord", "slide"]
    folder = home / "camelyon17_v1.0"
    style.save(folder / "metadata.csv", header, [(*row, 3, 64.0, 7) for row in rows])
    expected = {"train": [], "val": [], "test": [], "id_val": []}
    for patient, x, tumor, center, part in rows:
        slide = f"patient_{str(patient).zfill(3)}_node_3"
        name = SPLITS[center] if center in (1, 2) else ["train", "id_val"][part]
        expected[name].append((f"patches/{slide}/patch_{slide}_x_{x}_y_64.png", tumor, center))
    data = fetch("camelyon17", home)
    assert {k: listed(v, "y", "environment", under=folder) for k, v in data.items()} == expected


@few
@given(
    styles,
    rows_of(
        st.sampled_from([*SPLITS, "seq"]),
        st.sampled_from(["zoo", "Zoo", "PORT"]),
        st.integers(2012, 2016),
        st.sampled_from(["KEN", "ken", "ATA", ""]),
    ),
    st.sampled_from(["{}-06-03T08:15:00.2019Z", "6/3/{} 8:15", "03.06.{} 08:15"]),
)
def test_fmow(home, style, rows, date):
    folder = home / "fmow_v1.1"
    countries = [(style.spell("KEN"), style.spell("Africa")), ("ATA", "")]
    style.save(folder / "country_code_mapping.csv", ["alpha-3", "region"], countries)
    cells = [(style.spell(part), use, date.format(year), code) for part, use, year, code in rows]
    header = ["split", "category", "timestamp", "country_code"]
    style.save(folder / "rgb_metadata.csv", header, cells)
    members = {
        "train": ("train", [2012]),
        "id_val": ("val", [2012]),
        "id_test": ("test", [2012]),
        "val": ("val", [2013, 2014, 2015]),
        "test": ("test", [2016]),
    }
    data = fetch("fmow", home)
    for name, (wanted, years) in members.items():
        assert listed(data[name], "y", "year", "environment", under=folder / "images") == [
            (f"rgb_img_{i}.png", use.lower(), year, "Africa" if code.upper() == "KEN" else "Other")
            for i, (part, use, year, code) in enumerate(rows)
            if part == wanted and year in years
        ]


@few
@given(styles, rows_of(st.booleans(), *[st.sampled_from([1.0, 0.0, -1.0, "", "NA"])] * 2))
def test_chexpert_and_mimic(home, style, rows):
    rows = [(True, 1.0, ""), *rows]
    chexpert, labels, views, kept = [], [], [], {}
    for i, (is_frontal, enlarged, healthy) in enumerate(rows):
        view = style.spell("Frontal" if is_frontal else "Lateral")
        chexpert.append((f"CheXpert-v1.0\\train\\patient{i}\\s\\v.jpg", view, enlarged, healthy))
        labels.insert(0, (50 + i, enlarged, healthy))
        views.append((f"d{i}", 1200 + i, 50 + i, style.spell("PA" if is_frontal else "LL")))
        if is_frontal and 1 in (enlarged, healthy):
            kept[i] = int(enlarged == 1)
    findings = ["Cardiomegaly", "No Finding"]
    style.save(home / "train.csv", ["Path", "Frontal/Lateral", *findings], chexpert)
    style.save(home / "mimic-cxr-2.0.0-chexpert.csv", ["study_id", *findings], labels)
    header = ["dicom_id", "subject_id", "study_id", "ViewPosition"]
    style.save(home / "mimic-cxr-2.0.0-metadata.csv", header, views)

    assert listed(_cardiomegaly._read_chexpert(home), "y", under=home) == [
        (f"train/patient{i}/s/v.jpg", y) for i, y in kept.items()
    ]
    assert listed(_cardiomegaly._read_mimic(home), "y", under=home) == [
        (f"files/p12/p{1200 + i}/s{50 + i}/d{i}.jpg", y) for i, y in kept.items()
    ]


@settings(max_examples=60)
@given(styles, rows_of(TEXTS, TEXTS, LABELS | st.just("-")), st.booleans())
def test_load_nli(home, style, rows, is_json):
    # Without a doubled quote mark, a tab-separated file need not show that it is quoted.
    rows = [('He said "go".', "He spoke.", "neutral"), *rows]
    assume(is_json or style.separator != "\t" or not re.search("[\t\n]", "".join(chain(*rows))))
    cells = [(*row[:2], style.spell(row[2])) for row in rows]
    save = style.save_json if is_json else style.save
    split = datasets.load_nli(save(home / "pairs", ["premise", "hypothesis", "label"], cells))
    kept = [row for row in rows if row[2] != "-"]
    premises = list(dict.fromkeys(row[0] for row in kept))
    expected = [([first, second], y, premises.index(first)) for first, second, y in kept]
    assert listed(split, "y", "premise_id") == expected


@few
@given(styles, rows_of(TEXTS, TEXTS, LABELS))
def test_multinli_and_anli(home, style, rows):
    header = ["sentence1", "sentence2", "gold_label", "genre"]
    for stem in ("train", "dev_matched", "dev_mismatched"):
        path = home / "multinli_1.0" / f"multinli_1.0_{stem}.jsonl"
        style.save_json(path, header, [(*row, stem) for row in rows])
    expected = [([first, second], y, "dev_matched") for first, second, y in rows]
    assert listed(fetch("multinli", home).val, "y", "genre") == expected

    rounds = ["R1", "R2", "R3"]
    for name in rounds:
        cells = [(name + first, second, style.spell(y[0])) for first, second, y in rows]
        path = home / "anli_v1.0" / name / "dev.jsonl"
        style.save_json(path, ["context", "hypothesis", "label"], cells)
    expected = [([name + first, second], y, name) for name in rounds for first, second, y in rows]
    assert listed(fetch("anli", home, splits=["val"]).val, "y", "environment") == expected


@few
@given(styles, rows_of(st.text("a ,.", min_size=1, max_size=6), st.booleans()))
def test_hans_as_a_spreadsheet_saves_it(home, style, rows):
    rows = [(text, "entailment" if holds else "non-entailment") for text, holds in rows]
    header = "gold_label sentence1 sentence2 heuristic subcase".replace(" ", "\t")
    quoted = [(f'"{text}"' if "," in text else text, style.spell(y)) for text, y in rows]
    lines = [style.spell(header), *(f"{y}\t{text}\tb\tsubsequence\tsn_PP" for text, y in quoted)]
    for stem in ("train", "evaluation"):
        style.write(home / "hans" / f"heuristics_{stem}_set.txt", lines)
    expected = [([text, "b"], y, "subsequence", "sn_PP") for text, y in rows]
    assert listed(fetch("hans", home).test, "y", "environment", "subcase") == expected


@few
@given(styles, rows_of(TEXTS, st.sampled_from(["negative", "positive"])))
def test_cad_reviews(home, style, rows):
    for name, part in {"orig": rows, "new": rows[:1]}.items():
        cells = [(text, style.spell(y)) for text, y in part]
        for stem in ("train", "dev", "test"):
            style.save(home / f"cad/sentiment/{name}/{stem}.tsv", ["Text", "Sentiment"], cells)
    expected = [*((*row, "original") for row in rows), (*rows[0], "revised")]
    assert listed(fetch("cad", home, task="sentiment").val, "y", "environment") == expected
