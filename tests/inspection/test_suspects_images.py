"""The suspects in images: measurements, the files' tags, and what a zero-shot model sees."""

import base64
import io
import pickle
from functools import partial

import numpy as np
import pydicom
import pytest
from helpers import save_images
from matplotlib import pyplot
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image
from planted import Page, draw, named, text_of
from scipy.ndimage import uniform_filter
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from tiny_models import KnownSights, save_zero_shot
from torch import nn

from skood import RobustClassifier
from skood._fitting.backbone import Backbone
from skood.inspection import _zero_shot, audit_shortcuts

N = 160
Y, MARK, OTHER = draw(N, 0.15, 0.15)
audit = partial(audit_shortcuts, y=Y, y_pred=MARK)


def background(side=20, seed=1):
    """Grey noise, whose brightness and contrast vary from image to image."""
    rng = np.random.default_rng(seed)
    level, spread = rng.uniform(100, 150, (N, 1, 1, 1)), rng.uniform(20, 40, (N, 1, 1, 1))
    return (level + spread * rng.uniform(-1, 1, (N, side, side, 1))).astype(np.uint8).repeat(3, 3)


def painted(where, colour, rows=MARK, X=None, seed=1):
    X = background(seed=seed) if X is None else X
    for row in np.flatnonzero(rows):
        X[row][where] = colour
    return X


def blurred(rows, seed):
    X = background(seed=seed)
    return np.where(rows[:, None, None, None], uniform_filter(X, (1, 3, 3, 1)), X)


def tinted(rows, seed):
    return background(seed=seed) + np.uint8([[0, 60, 0], [60, 0, 0]])[rows, None, None]


MARKED = painted(np.s_[:2, -2:], 255)
CORNERS = np.ix_([0, 1, -2, -1], [0, 1, -2, -1])


class TestMeasurements:
    @pytest.mark.parametrize(
        ("make", "name"),
        [
            (partial(painted, np.s_[:2, -2:], 255), "top right corner"),
            (partial(painted, np.s_[-2:, :2], 0), "bottom left corner"),
            (partial(painted, np.s_[2:4, 2:4], 255), "near the top left corner"),
            (partial(painted, np.s_[[0, 1, -2, -1]], 0), "blank margins"),
            (partial(painted, CORNERS, 0), "dark corners"),
            (partial(painted, np.s_[-1, 4:-4], 255), "bottom edge"),
            (tinted, "colour"),
            (blurred, "sharpness"),
        ],
        ids=lambda each: each if isinstance(each, str) else "",
    )
    def test_what_was_planted_comes_first_and_is_read_from_other_images(self, make, name):
        suspect = audit(make(MARK, seed=1)).suspects[0]
        assert name in suspect.name
        assert (suspect.kind, suspect.verdict, suspect.is_tested) == ("measurement", "relies", 0)
        assert suspect.accuracy.value == pytest.approx(balanced_accuracy_score(Y, MARK), abs=0.02)
        values = suspect.transform(make(OTHER, seed=2))
        assert np.mean((values == values[OTHER.argmax()]) == OTHER) > 0.97

    def test_a_repair_counts_the_images_with_and_without_the_mark(self):
        mark = audit(MARKED).suspects[0]
        model = RobustClassifier(estimator=LogisticRegression(C=0.01), random_state=0)
        groups = model.fit(MARKED, Y, nuisance=mark).report_.groups
        counts = {group["name"]: group["rows"] for group in groups}
        is_marked = mark.transform(MARKED)[Y == 1]
        assert counts[f"class 1, with {mark.name}"] == is_marked.sum()
        assert counts[f"class 1, without {mark.name}"] == (~is_marked).sum()

    def test_two_independent_marks_are_two_suspects(self):
        result = audit(painted(np.s_[-2:, :2], 255, OTHER, MARKED.copy()), y_pred=MARK)
        assert named(result, "top right") is result.suspects[0]
        assert named(result, "bottom left").verdict != "relies"

    def test_the_size_of_the_files_is_a_suspect(self, tmp_path):
        images = [Image.fromarray(each) for each in background()]
        sized = [each.resize((20 + 10 * z,) * 2) for each, z in zip(images, MARK, strict=True)]
        paths = save_images(list(map(np.asarray, sized)), tmp_path)
        suspect = named(audit(paths), "the size")
        assert suspect.verdict == "relies"
        assert_array_equal(
            suspect.transform(paths[:20]) == suspect.transform(paths)[MARK.argmax()], MARK[:20]
        )

    def test_with_no_model_one_of_the_pixels_is_judged_and_the_images_are_left_alone(self):
        X = MARKED.copy()
        result = audit_shortcuts(X, Y)
        assert "top right" in result.suspects[0].name
        assert (result.verdict, result.views) == ("relies", {})
        assert "logistic regression on the pixels" in text_of(result)
        assert_array_equal(X, MARKED)


class TestTags:
    def test_the_camera_is_read_from_exif_and_the_photographer_is_not(self, tmp_path):
        paths = [tmp_path / f"{i}.jpg" for i in range(N)]
        for path, image, z in zip(paths, background(), MARK, strict=True):
            exif = Image.Exif()
            exif[ExifTags.Base.Model] = ["<b>Phone</b>", "DermaCam"][z]
            exif[ExifTags.Base.Artist] = ["Dr Four", "Dr Five"][z]
            Image.fromarray(image).save(path, exif=exif)
        result = audit(paths)
        suspect = result.suspects[0]
        assert (suspect.kind, suspect.verdict) == ("tag", "relies")
        assert "Model" in suspect.name
        assert_array_equal(suspect.transform(paths), np.where(MARK, "DermaCam", "<b>Phone</b>"))
        assert b"Artist" not in pickle.dumps(result)
        assert "b" not in dict(Page(result._repr_html_()).tags)
        with pytest.raises(ValueError, match="read from files"):
            suspect.transform(background())

    def test_a_dicom_tag_names_the_mark_that_it_causes_and_no_patient_is_read(self, tmp_path):
        paths = [tmp_path / f"IM{i}" for i in range(N)]
        for path, image, z in zip(paths, MARKED, MARK, strict=True):
            scan = pydicom.Dataset()
            scan.SOPClassUID, scan.Modality = pydicom.uid.SecondaryCaptureImageStorage, "DX"
            scan.ViewPosition, scan.PatientName = ["PA", "AP"][z], ["Okonkwo", "Lindqvist"][z]
            scan.set_pixel_data(image[..., 0].copy(), "MONOCHROME2", 8)
            scan.save_as(path, enforce_file_format=True)
        result = audit(paths)
        suspect = result.suspects[0]
        assert "ViewPosition" in suspect.name
        assert named(result, "top right") is suspect
        assert_array_equal(suspect.transform(paths[:9]), np.where(MARK[:9], "AP", "PA"))
        assert not [name for name in (b"Okonkwo", b"PatientName") if name in pickle.dumps(result)]


def crossed(ruler, drain=None, side=12, seed=1):
    """The ruler is a line that lies flat in place of upright, which no plain measurement shows."""
    X, middle = background(side, seed), side // 2
    along, across = slice(side // 4, -side // 4), slice(middle - side // 12, middle)
    painted((across, along), 255, ruler, X)
    painted((along, across), 255, 1 - ruler, X)
    if drain is not None:
        X[drain == 1, 8, 8] = X[drain == 0, 8, 7] = 0
    return X


def has_ruler(pixels):
    side = len(pixels)
    return pixels[side // 2 - 1, side // 4, 0] == 255


@pytest.fixture
def zero_shot(monkeypatch):
    pipeline = KnownSights({"a skin lesion": lambda _: 1, "a ruler": has_ruler})
    monkeypatch.setattr("skood.inspection._suspects.concepts.pipeline_for", lambda *_: pipeline)
    return pipeline


@pytest.fixture
def backbone(monkeypatch, tiny):
    monkeypatch.setattr("skood.inspection._suspects.images.PHOTO_BACKBONE", tiny["dino"])


# The pixels themselves are its features.
PIXELS = {"module": nn.Sequential(nn.Flatten(), nn.Linear(432, 2)), "freeze_backbone": True}
RULED = crossed(MARK)


def concepts_in(result):
    return [each.name for each in result.suspects if each.kind == "concept"]


class TestConcepts:
    def test_a_built_in_one_is_named_as_model_labelled_and_absent_ones_are_not(self, zero_shot):
        result = audit(RULED, **PIXELS)
        suspect = result.suspects[0]
        assert concepts_in(result) == [suspect.name] == ["a ruler"]
        assert all("mark" in each or each.startswith("the ") for each in suspect.also)
        assert (suspect.points_to, suspect.verdict) == (1, "relies")
        assert suspect.shares == pytest.approx((MARK[Y == 1].mean(), MARK[Y == 0].mean()))
        assert "model-labelled" in text_of(result)
        assert MARK[suspect.examples].all()

        # Other images need the features alone, even once the suspect has been stored.
        zero_shot.n_images = 0
        for each in (suspect, pickle.loads(pickle.dumps(suspect))):
            assert_array_equal(each.transform(crossed(OTHER, seed=2)), OTHER)
        assert zero_shot.n_images == 0

    def test_the_users_own_are_examined_and_one_that_is_in_no_image_gets_a_note(self, zero_shot):
        zero_shot.sights["a chest drain"] = lambda pixels: pixels[8, 8, 0] == 0
        X = crossed(MARK, drain := np.arange(N) % 2)
        result = audit(X, concepts=["a chest drain", "a unicorn"], **PIXELS)
        assert concepts_in(result) == ["a ruler", "a chest drain"]
        assert not named(result, "drain").is_available
        assert_array_equal(named(result, "drain").transform(X), drain)
        assert "'a unicorn'" in text_of(result)

    def test_sex_is_one_concept(self, zero_shot):
        del zero_shot.sights["a ruler"]
        zero_shot.sights["a woman"] = lambda pixels: 1.5 * has_ruler(pixels)
        zero_shot.sights["a man"] = lambda pixels: 1.5 * (not has_ruler(pixels))
        (name,) = concepts_in(audit(RULED, **PIXELS))
        assert name.startswith("sex")

    @pytest.mark.usefixtures("backbone")
    def test_photos_get_the_default_models_unless_the_user_declines(self, zero_shot):
        X = crossed(MARK, side=48)
        for declined in ({"concepts": False}, {"biased_transforms": []}):
            assert concepts_in(audit(X, metadata={"day": np.arange(N)}, **declined)) == []
        assert concepts_in(audit(RULED)) == []  # These are too small.
        assert zero_shot.n_images == 0
        assert concepts_in(audit(X)) == ["a ruler"]

    def test_memory_spares_the_zero_shot_model_a_second_pass(self, zero_shot, tmp_path):
        first, second = (audit(RULED, memory=tmp_path, **PIXELS) for _ in range(2))
        assert zero_shot.n_images == N
        assert str(first) == str(second)

    @pytest.mark.usefixtures("backbone", "zero_shot")
    @pytest.mark.filterwarnings("ignore:.*no better than chance")  # The backbone is untrained.
    def test_memory_spares_a_fit_the_pass_that_the_audit_made(self, tiny, monkeypatch, tmp_path):
        monkeypatch.setattr("skood._robust.main_models.PHOTO_BACKBONE", tiny["dino"])
        X, rows, features = crossed(MARK, side=168), [], Backbone.features
        monkeypatch.setattr(Backbone, "features", lambda *a: rows.append(len(a[1])) or features(*a))
        suspect = named(audit(X, memory=tmp_path), "a ruler")
        assert sum(rows) == N
        RobustClassifier(memory=tmp_path, random_state=0).fit(X, Y, nuisance=suspect).predict(X)
        assert sum(rows) == N

    def test_a_real_siglip_can_be_driven(self, monkeypatch, tmp_path):
        folder = save_zero_shot(tmp_path)["siglip"]
        monkeypatch.setitem(_zero_shot.DEFAULT_MODELS, _zero_shot.IMAGES, folder)
        result = audit(RULED, concepts=["the cat"], **PIXELS)
        # Its logits are all within 1 of 0, so it sees nothing.
        assert concepts_in(result) == []
        assert "'the cat'" in text_of(result)

    @pytest.mark.parametrize("missing", ["backbone", "zero-shot model"])
    def test_a_model_that_cannot_be_loaded_gives_a_note_unless_concepts_were_asked_for(
        self, missing, monkeypatch, tmp_path
    ):
        monkeypatch.setitem(_zero_shot.DEFAULT_MODELS, _zero_shot.IMAGES, str(tmp_path))
        monkeypatch.setattr("skood.inspection._suspects.images.PHOTO_BACKBONE", str(tmp_path))
        side, params = (48, {}) if missing == "backbone" else (12, PIXELS)
        X = painted(np.s_[: side // 6, : side // 6], 255, X=background(side))
        result = audit(X, **params)
        assert named(result, "top left").verdict == "relies"
        assert "No concept was looked for" in text_of(result)
        with pytest.raises((OSError, ValueError)):
            audit(X, concepts=["a ruler"], **params)


class TestPictures:
    def test_a_notebook_and_the_plot_show_images_with_and_without_the_suspect(self):
        result = audit(MARKED)
        pictures = Page(result._repr_html_()).pictures[:8]
        rows = [int(each["alt"].split()[1]) for each in pictures]
        assert MARK[rows].tolist() == [1] * 4 + [0] * 4
        for row, attrs in zip(rows, pictures, strict=True):
            file = io.BytesIO(base64.b64decode(attrs["src"].partition(",")[2]))
            assert np.corrcoef(np.ravel(Image.open(file)), MARKED[row].ravel())[0, 1] > 0.99
        figure = result.plot()
        pyplot.close(figure)
        assert {f"row {row}" for row in rows} <= {ax.get_xlabel() for ax in figure.axes}

    @pytest.mark.usefixtures("zero_shot")
    def test_a_pickle_holds_no_picture_path_or_features(self, tmp_path):
        paths = save_images(painted(np.s_[:2, :2], 255, OTHER, RULED.copy()), tmp_path)
        result = audit(paths, **PIXELS)
        assert {each.kind for each in result.suspects} >= {"concept", "measurement"}
        stored = pickle.dumps(result)
        assert b"PIL" not in stored
        assert tmp_path.name.encode() not in stored
        assert len(stored) < RULED.nbytes / 2
        loaded = pickle.loads(stored)
        assert str(loaded) == str(result)
        assert Page(loaded._repr_html_()).pictures == []
        for before, after in zip(result.suspects, loaded.suspects, strict=True):
            assert_array_equal(after.transform(paths[:20]), before.transform(paths[:20]))
