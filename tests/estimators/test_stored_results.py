"""What users kept beside estimators still works. stored/make_results.py describes the files."""

import pickle
from importlib import metadata

import numpy as np
import pytest
from helpers import TESTS, make_pairs
from numpy.testing import assert_allclose, assert_equal
from packaging.version import Version
from scipy.special import softmax
from stored.observing import PRINTED, displays_of, is_shown, observe, written_in
from tiny_models import image_proba, load, text_proba

# scikit-learn's own warning, under any other version of it.
pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")

RESULTS = TESTS / "stored/results"
FIRST = RESULTS / "format_2.pkl"
ENTRIES = {
    f"{path.stem}, {name}": entry
    for path in sorted(set(RESULTS.glob("*.pkl")) - {FIRST})
    for name, entry in pickle.loads(path.read_bytes()).items()
}
# Since format 4, an audit's plot shows the fall in accuracy in place of each class's two sides.
REDRAWN = ("format_2_every_kind, audit", "format_3, audit")


def opened(entry):
    installed = metadata.version("transformers")
    if Version(entry.get("transformers", installed)).major != Version(installed).major:
        pytest.skip("It holds objects of transformers, which another major version cannot open.")
    return pickle.loads(entry["pickle"])


@pytest.mark.parametrize("name", ENTRIES)
@pytest.mark.usefixtures("routing")
def test_it_gives_what_it_gave_in_its_release_and_can_be_stored_again(name):
    entry = ENTRIES[name]
    thing = opened(entry)
    for each in (thing, pickle.loads(pickle.dumps(thing))):
        now = observe(entry["kind"], each, *entry["inputs"])
        for key, value in entry["seen"].items():
            if key == "value" and "nuisance" in name and "scorer" in name:
                # It fits its references anew, on folds that need not be the release's.
                assert_allclose(now[key], value, atol=0.01, err_msg=key)
            elif key in ("logits", "predict_proba", "value"):  # These are computed anew.
                assert_allclose(now[key], value, atol=1e-5, err_msg=key)
            elif key.endswith(" transform") and value.dtype.kind == "f":
                assert_allclose(now[key], value, rtol=1e-4, atol=1e-4, err_msg=key)
            else:
                assert_equal(now[key], value, err_msg=key)


@pytest.mark.parametrize("name", [name for name in ENTRIES if ENTRIES[name]["kind"] in PRINTED])
def test_a_result_prints_and_plots_the_figures_that_it_did(name):
    displays = displays_of(opened(ENTRIES[name]))
    for way, figures in ENTRIES[name]["shown"].items():
        if not (way == "plot" and name.startswith(REDRAWN)):
            assert [each for each in figures if not is_shown(each, displays[way])] == [], way


@pytest.mark.parametrize("name", [name for name in ENTRIES if ENTRIES[name]["kind"] == "audit"])
def test_a_stored_audit_has_a_verdict_and_an_older_one_is_never_clear(name):
    audit, seen = opened(ENTRIES[name]), ENTRIES[name]["seen"]
    # Up to format 6, an audit did not record whether reliance was ruled out.
    expected = seen.get("verdict", "relies" if seen["is_relied_on"] else "inconclusive")
    assert audit.verdict == expected
    assert expected in str(audit).splitlines()[0]
    assert "verdict" in seen or (audit.suspects, audit.rows_needed) == ([], None)


@pytest.mark.parametrize("name", [name for name in ENTRIES if "transformers" in ENTRIES[name]])
@pytest.mark.usefixtures("own_code")
@pytest.mark.filterwarnings("ignore:The saved image processor does not resize")  # In format 2.
def test_a_pretrained_network_still_saves_itself_for_transformers(name, tmp_path):
    entry, folder = ENTRIES[name], tmp_path / "saved"
    opened(entry).save_pretrained(folder)
    rows = entry["inputs"][1]
    task, reader, proba = ("Sequence", "AutoTokenizer", text_proba)
    if isinstance(rows, np.ndarray):
        task, reader, proba = ("Image", "AutoImageProcessor", image_proba)
    autos = f"AutoModelFor{task}Classification", reader
    found = proba(*(load(folder, auto, trust_remote_code=True) for auto in autos), rows)
    assert_allclose(found, softmax(entry["seen"]["logits"], axis=1), atol=1e-5)


def test_the_first_stored_results_show_their_figures_and_its_pipeline_predicts():
    stored = pickle.loads(FIRST.read_bytes())
    for result, text in stored["results"]:
        displays = displays_of(result)
        for way in ("str", "html") if "html" in displays else ("str",):
            lost = [
                each for each in written_in(text) if not is_shown(each[0], displays[way], each[1])
            ]
            assert lost == [], way
    model, expected = stored["pipeline"]
    assert_allclose(model.predict_proba(make_pairs(80).X), expected)
