import os
import shutil
from itertools import combinations
from pathlib import Path

import miniatures
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from skood.datasets import (
    _cardiomegaly,
    fetch_camelyon17,
    fetch_fmow,
    fetch_waterbirds,
    load_cardiomegaly,
    load_celeba,
)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("miniatures")
    miniatures.write_all(folder)
    return folder


def fetch(function, home, **params):
    return function(data_home=home, download_if_missing=False, **params)


def copy_tables(source, target):
    target.mkdir()
    for path in filter(Path.is_file, source.iterdir()):
        shutil.copy(path, target)
    return target


def sizes(data):
    return {name: len(split.y) for name, split in data.items()}


def groups(split, environment=None):
    """Count the rows with (y, environment) = (0, 0), (0, 1), (1, 0) and (1, 1)."""
    return np.bincount(2 * split.y + (split.environment if environment is None else environment))


def assert_images_show(split, labels, borders):
    assert split.X.ndim == 1
    for path, label, border in zip(split.X, labels, borders, strict=True):
        with Image.open(path) as image:
            expected = Image.new("RGB", (1, 1), miniatures.BORDERS[border]).convert(image.mode)
            assert_allclose(image.getpixel((0, 0)), expected.getpixel((0, 0)), atol=30)
            centre = image.getpixel((image.width // 2, image.height // 2))
            assert abs(np.mean(centre) - 255 * label) < 30


def assert_disjoint(data, field):
    for first, second in combinations(data.values(), 2):
        assert set(first[field]).isdisjoint(second[field])


# Waterbirds


def test_waterbirds_labels_match_the_images_and_paths_are_absolute(home, monkeypatch):
    monkeypatch.chdir(home)
    data = fetch(fetch_waterbirds, ".")
    monkeypatch.chdir(home.parent)
    assert sizes(data) == {"train": 136, "val": 32, "test": 48}
    assert groups(data.train).tolist() == [70, 6, 5, 55]
    assert_images_show(data.test, data.test.y, data.test.environment)


def test_balanced_splits_shrink_with_a_warning_to_fit_a_small_copy(home):
    with pytest.warns(UserWarning, match="too few images for the paper's splits"):
        data = fetch(fetch_waterbirds, home, setup="nurd")
    assert 100 < len(data.train.y) < 216
    for split, agreement in zip(data.values(), [0.9, 0.9, 0.1], strict=True):
        assert split.y.mean() == 0.5
        assert np.mean(split.y == split.environment) == pytest.approx(agreement, abs=0.03)
    assert_disjoint(data, "X")


def test_balanced_splits_are_refused_where_a_group_is_empty(home, tmp_path):
    name = "waterbird_complete95_forest2water2"
    path = copy_tables(home / name, tmp_path / name) / "metadata.csv"
    pd.read_csv(path).query("y == 0 or place == 1").to_csv(path)
    with pytest.raises(ValueError, match="too few images .* class 1 has 75 and 0"):
        fetch(fetch_waterbirds, tmp_path, setup="nurd")


def test_real_waterbirds_metadata_gives_the_published_splits(tmp_path):
    source = Path(os.environ.get("SKOOD_DATA", ""), "waterbirds").expanduser()
    if not (source / "metadata_waterbirds.csv.gz").exists():
        pytest.skip("SKOOD_DATA does not name a folder with Waterbirds' metadata in waterbirds/")
    folder = tmp_path / "waterbird_complete95_forest2water2"
    folder.mkdir()
    shutil.copy(source / "metadata_waterbirds.csv.gz", folder / "metadata.csv.gz")

    data = fetch(fetch_waterbirds, tmp_path)
    assert sizes(data) == {"train": 4795, "val": 1199, "test": 5794}
    assert groups(data.train).tolist() == [3498, 184, 56, 1057]

    nurd = fetch(fetch_waterbirds, tmp_path, setup="nurd")
    assert groups(nurd.train).tolist() == [1359, 151, 151, 1359]
    assert groups(nurd.val).tolist() == [340, 38, 38, 340]
    assert groups(nurd.test_flipped).tolist() == [40, 360, 360, 40]
    assert_disjoint(nurd, "X")

    shutil.copy(source / "metadata_sample.csv", folder / "metadata.csv")
    test = fetch(fetch_waterbirds, tmp_path).test
    assert test.environment.tolist() == [1, 0, 0, 1]
    assert list(test.X) == list(data.test.X[-4:])


# CelebA


def test_celeba_predicts_blond_hair_with_sex_as_environment(home):
    data = load_celeba(home / "celeba")
    assert sizes(data) == {"train": 120, "val": 32, "test": 48}
    assert groups(data.train).tolist() == [40, 40, 32, 8]
    assert_images_show(data.val, data.val.y, data.val.environment)
    assert list(data.val.attributes) == miniatures.CELEBA_ATTRIBUTES
    assert data.val.attributes.Smiling.tolist() == [True, False] * 16

    other = load_celeba(home / "celeba", target="Smiling", environment="Blond_Hair").val
    assert other.y.tolist() == [1, 0] * 16
    assert_array_equal(other.environment, data.val.y)


@pytest.mark.parametrize("index_label", ["image_id", ""])
def test_celeba_reads_csv_copies_in_any_order_and_a_nested_folder(home, tmp_path, index_label):
    source = home / "celeba"
    attributes = pd.read_csv(source / "list_attr_celeba.txt", sep=r"\s+", skiprows=1)
    attributes.to_csv(tmp_path / "list_attr_celeba.csv", index_label=index_label)
    names = ["image_id", "partition"]
    partition = pd.read_csv(source / "list_eval_partition.txt", sep=" ", names=names)
    partition[::-1].to_csv(tmp_path / "list_eval_partition.csv", index=False)
    images = tmp_path / "img_align_celeba" / "img_align_celeba"
    images.mkdir(parents=True)

    val = load_celeba(tmp_path).val
    np.testing.assert_equal(val.attributes, load_celeba(source).val.attributes)
    assert Path(val.X[0]) == images / "000121.jpg"


def test_celeba_names_what_a_copy_lacks(home, tmp_path):
    with pytest.raises(FileNotFoundError, match="list_attr_celeba.csv is missing. Download"):
        load_celeba(tmp_path)
    folder = copy_tables(home / "celeba", tmp_path / "celeba")
    with pytest.raises(FileNotFoundError, match="img_align_celeba is missing"):
        load_celeba(folder)
    (folder / "img_align_celeba").mkdir()
    (folder / "list_eval_partition.txt").write_text("000001.jpg 0\n")
    with pytest.raises(ValueError, match="lacks 199 of the images .* first 000002.jpg"):
        load_celeba(folder)
    (folder / "list_eval_partition.txt").write_text("000001.jpg 0\n000001.jpg 2\n")
    with pytest.raises(ValueError, match="partition.txt has rows for '000001.jpg' that disagree"):
        load_celeba(folder)


# WILDS


def test_camelyon17_holds_out_whole_hospitals(home):
    data = fetch(fetch_camelyon17, home)
    assert sizes(data) == {"train": 108, "val": 48, "test": 48, "id_val": 36}
    assert [set(split.environment) for split in data.values()] == [{0, 3, 4}, {1}, {2}, {0, 3, 4}]
    assert set(data.val.patient) == {"020", "021", "022", "023", "024", "025"}
    assert set(data.val.slide) == {10, 11, 12, 13, 14, 15}
    assert_images_show(data.id_val, data.id_val.y, data.id_val.environment)


def test_camelyon17_restores_the_zeros_that_a_spreadsheet_strips(home, tmp_path):
    path = copy_tables(home / "camelyon17_v1.0", tmp_path / "camelyon17_v1.0") / "metadata.csv"
    pd.read_csv(path).to_csv(path, sep=";")
    first = fetch(fetch_camelyon17, tmp_path).train.X[0]
    assert first.endswith("patches/patient_000_node_0/patch_patient_000_node_0_x_0_y_0.png")


def test_fmow_splits_by_year_and_numbers_images_before_dropping_rows(home):
    data = fetch(fetch_fmow, home)
    assert sizes(data) == {"train": 120, "val": 20, "test": 22, "id_val": 10, "id_test": 10}
    years = [{2010, 2011, 2012}, {2013, 2015}, {2016, 2017}, {2012}, {2012}]
    assert [set(split.year) for split in data.values()] == years
    regions = ["Africa", "Americas", "Asia", "Europe", "Oceania", "Other"]
    for split in (data.val, data.test, data.id_val):
        assert_images_show(split, split.y == "zoo", map(regions.index, split.environment))


def test_fmow_refuses_a_deleted_row_which_moves_every_later_label(home, tmp_path):
    path = copy_tables(home / "fmow_v1.1", tmp_path / "fmow_v1.1") / "rgb_metadata.csv"
    frame = pd.read_csv(path)
    frame.drop(index=3).to_csv(path)
    (path.parent / "images").mkdir()
    (path.parent / "images" / f"rgb_img_{len(frame) - 1}.png").touch()
    with pytest.raises(ValueError, match=f"has {len(frame) - 1} rows, but there are more images"):
        fetch(fetch_fmow, tmp_path)


# Cardiomegaly


@pytest.fixture
def load_xrays(home, monkeypatch):
    monkeypatch.setattr(_cardiomegaly, "_SIZES", {"train": 120, "val": 40, "test_flipped": 20})
    return lambda **params: load_cardiomegaly(home / "chexpert", home / "mimic", **params)


def test_cardiomegaly_comes_from_mimic_in_training_and_from_chexpert_at_test(load_xrays):
    data = load_xrays()
    counts = [groups(split, split.environment == "mimic").tolist() for split in data.values()]
    assert counts == [[54, 6, 6, 54], [18, 2, 2, 18], [1, 9, 9, 1]]
    assert 15 < data.train.y[:60].sum() < 45
    for split in data.values():  # Lateral, uncertain and otherwise ill images would be grey.
        assert_images_show(split, split.y, 3 * (split.environment == "mimic"))


@pytest.mark.parametrize("seed", range(3))
def test_no_patient_is_in_two_splits(load_xrays, seed):
    data = load_xrays(random_state=seed)
    for split in data.values():
        split.folder = [Path(path).parents[1] for path in split.X]
        pairs = set(zip(split.folder, split.patient, strict=True))
        assert len(pairs) == len(set(split.patient)) == len(set(split.folder))
    assert_disjoint(data, "folder")


def test_the_mix_is_the_same_on_every_call_unless_reseeded(load_xrays):
    assert list(load_xrays().train.X) == list(load_xrays().train.X)
    assert set(load_xrays().train.X) != set(load_xrays(random_state=1).train.X)


@pytest.mark.parametrize("nested", [False, True])
def test_chexpert_in_its_four_batch_folders_gives_the_same_images(
    load_xrays, home, tmp_path, nested
):
    names = ["1 (validate & csv)", "2 (train 1)", "3 (train 2)", "4 (train 3)"]
    batches = [tmp_path.joinpath(*[f"CheXpert-v1.0 batch {name}"] * (1 + nested)) for name in names]
    (batches[0] / "valid" / "patient99999").mkdir(parents=True)
    shutil.copy(home / "chexpert" / "train.csv", batches[0])
    for number, patient in enumerate(sorted((home / "chexpert" / "train").iterdir())):
        shutil.copytree(patient, batches[1 + number % 3] / patient.name)
    expected = [Path(path).read_bytes() for path in load_xrays().train.X]
    for given in (tmp_path, batches[0]):
        paths = load_cardiomegaly(given, home / "mimic").train.X
        assert [Path(path).read_bytes() for path in paths] == expected
    shutil.rmtree(batches[3])
    with pytest.warns(UserWarning, match=r"\d+ of the images are missing, such as .*patient"):
        load_cardiomegaly(batches[0], home / "mimic")


def test_swapped_folders_are_named(home):
    with pytest.raises(FileNotFoundError, match="train.csv is missing. Pass as chexpert"):
        load_cardiomegaly(home / "mimic", home / "chexpert")
