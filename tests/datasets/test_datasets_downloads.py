import errno
import gzip
import hashlib
import io
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import miniatures
import pytest
from damage import damaged_copies
from loopback import serve

from skood import datasets
from skood.datasets import _download, _nli, _photos

ARCHIVES = {
    "waterbirds": (_photos, "_WATERBIRDS"),
    "camelyon17": (_photos, "_CAMELYON17"),
    "fmow": (_photos, "_FMOW"),
    "multinli": (_nli, "_MULTINLI"),
    "anli": (_nli, "_ANLI"),
}
BIRDS = "waterbird_complete95_forest2water2"
METADATA = ("metadata.csv", b"img_filename,y,split,place\na.jpg,1,0,1\n")
IMAGE = ("a.jpg", bytes(range(256)) * 400)
DOWNLOAD = f"{BIRDS}.download.tar.gz"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def kept_in(folder, pattern="*"):
    """Return all but the lock files and the records of checksums."""
    return [
        path for path in folder.glob(pattern) if not path.name.endswith((".lock", ".checksums"))
    ]


def files_in(folder):
    paths = filter(Path.is_file, kept_in(folder, "**/*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def tar_of(*members):
    """Pack (name, bytes) as a file, and (name, type, target) as anything else."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content, *target in members:
            info = tarfile.TarInfo(name)
            if target:
                info.type, info.linkname, content = content, target[0], b""
            info.size, info.mode = len(content), 0o4777
            tar.addfile(info, io.BytesIO(content))
    return gzip.compress(buffer.getvalue(), compresslevel=1)


def zip_of(*members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return buffer.getvalue()


WHOLE = tar_of(METADATA, IMAGE)
PAIR = b'{"context": "It rains.", "hypothesis": "It is wet.", "label": "e"}'
ROUNDS = {f"R{n}/{stem}.jsonl": PAIR for n in (1, 2, 3) for stem in ("train", "dev", "test")}


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Point every loader at a loopback server, which has whatever is put in `files`."""

    def change(name, **fields):
        monkeypatch.setattr(*ARCHIVES[name], replace(getattr(*ARCHIVES[name]), **fields))

    def publish(name, content):
        state.files[name] = content
        if getattr(*ARCHIVES[name]).checksum:
            change(name, checksum=f"sha256:{sha256(content)}")

    with serve() as state:
        state.change, state.publish = change, publish
        for name in ARCHIVES:
            change(name, url=state.url + name)
        monkeypatch.setattr(_nli, "_HANS_URL", state.url)
        monkeypatch.setattr(_nli, "_CAD_URL", state.url)
        yield state


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.mark.parametrize("name", ARCHIVES)
def test_archive_is_downloaded_once_and_leaves_only_its_folder(server, home, tmp_path, name):
    source = getattr(miniatures, f"write_{name}")(tmp_path / "source")
    files = files_in(source)
    prefix = "./" if name in ("camelyon17", "fmow") else f"{source.name}/"
    pack = zip_of if "nli" in name else tar_of
    litter = {"__MACOSX/._README": b"", prefix + "Icon\r": b""} if "nli" in name else {}
    server.publish(name, pack(*{**{prefix + k: v for k, v in files.items()}, **litter}.items()))

    fetch = getattr(datasets, f"fetch_{name}")
    assert len(fetch(data_home=home).train.y) == len(fetch(data_home=home).train.y) > 100
    assert server.requests == [name]
    assert kept_in(home) == [home / source.name]
    assert files_in(home / source.name) == files


@pytest.mark.parametrize("name", [*ARCHIVES, "hans", "cad"])
def test_nothing_is_fetched_or_written_when_downloads_are_off(server, home, name):
    with pytest.raises(FileNotFoundError, match="is missing and download_if_missing=False"):
        getattr(datasets, f"fetch_{name}")(data_home=home, download_if_missing=False)
    assert server.requests == list(home.iterdir()) == []


def test_text_files_are_checksummed_on_download(server, home, tmp_path, monkeypatch):
    hans, cad = files_in(miniatures.write_hans(tmp_path)), files_in(miniatures.write_cad(tmp_path))
    server.files.update(hans | cad)
    for fetch in (datasets.fetch_hans, datasets.fetch_cad):
        with pytest.raises(OSError, match="Could not download .* SHA256"):
            fetch(data_home=home)
    assert files_in(home) == {}

    stems = {"train": "train", "test": "evaluation"}
    digests = {split: sha256(hans[f"heuristics_{stem}_set.txt"]) for split, stem in stems.items()}
    monkeypatch.setattr(_nli, "_HANS_SHA256", digests)
    stems = {"train": "train", "val": "dev", "test": "test"}
    digests = {
        folder: {split: sha256(cad[f"{folder}/{stem}.tsv"]) for split, stem in stems.items()}
        for folder in _nli._CAD_SHA256
    }
    monkeypatch.setattr(_nli, "_CAD_SHA256", digests)
    datasets.fetch_hans(data_home=home)
    datasets.fetch_cad(data_home=home)
    datasets.fetch_cad(data_home=home, task="sentiment")
    assert (files_in(home / "hans"), files_in(home / "cad")) == (hans, cad)

    for fetch, path in [
        (datasets.fetch_hans, home / "hans/heuristics_train_set.txt"),
        (datasets.fetch_cad, home / "cad/NLI/original/train.tsv"),
    ]:
        expected, whole = fetch(data_home=home).train.X.tolist(), path.read_bytes()
        path.write_bytes(b"".join(whole.splitlines(keepends=True)[:-1]))
        with pytest.warns(UserWarning, match=f"{path.name}' is damaged"):
            assert fetch(data_home=home).train.X.tolist() == expected
        assert path.read_bytes() == whole


def test_archive_with_a_wrong_checksum_is_not_extracted(server, home):
    server.files["anli"] = zip_of(("R1/dev.jsonl", b""))
    with pytest.raises(OSError, match="Could not download .* SHA256"):
        datasets.fetch_anli(data_home=home)
    assert kept_in(home) == []

    (home / "anli_v1.0.zip").write_bytes(server.files["anli"])
    with pytest.raises(OSError, match="anli_v1.0.zip has the SHA256 checksum .* Move it away"):
        datasets.fetch_anli(data_home=home)
    assert files_in(home) == {"anli_v1.0.zip": server.files["anli"]}


def test_saved_archive_is_extracted_into_an_empty_folder_and_kept(server, home):
    (home / f"{BIRDS}.tar.gz").write_bytes(tar_of(METADATA))
    (home / BIRDS).mkdir()
    assert len(datasets.fetch_waterbirds(data_home=home, download_if_missing=False).train.y) == 1
    assert set(files_in(home)) == {f"{BIRDS}.tar.gz", f"{BIRDS}/metadata.csv"}
    assert not (home / BIRDS / "metadata.csv").stat().st_mode & (stat.S_ISUID | stat.S_IXUSR)


def test_users_incomplete_folder_is_reported_and_kept(server, home):
    (home / BIRDS).mkdir()
    (home / BIRDS / "notes.txt").write_text("mine")
    with pytest.raises(FileNotFoundError, match="metadata.csv is missing. Move .* away"):
        datasets.fetch_waterbirds(data_home=home)
    assert files_in(home) == {f"{BIRDS}/notes.txt": b"mine"}
    assert server.requests == []


@pytest.mark.parametrize("failure", ["not found", "hang up"])
def test_failed_download_leaves_nothing(server, home, failure):
    if failure == "hang up":
        server.publish("waterbirds", WHOLE)
        server.hang_ups = 100
    with pytest.raises(OSError, match="Could not download http://127.0.0.1"):
        datasets.fetch_waterbirds(data_home=home)
    assert kept_in(home) == []
    assert len(server.requests) == 4


def test_download_shows_progress_and_is_tried_again(server, home, capsys):
    server.publish("waterbirds", WHOLE)
    server.hang_ups = 3
    datasets.fetch_waterbirds(data_home=home)
    assert files_in(home / BIRDS) == dict([METADATA, IMAGE])
    assert "100%|" in capsys.readouterr().err


def interrupt_extraction(fetch, home, failure):
    def fail(*args):
        raise failure

    with pytest.MonkeyPatch.context() as patch:
        for module in (shutil, tarfile):
            patch.setattr(module, "copyfileobj", fail)
        with pytest.raises(type(failure)):
            fetch(data_home=home)


@pytest.fixture(params=["waterbirds", "anli"])
def published(request, server):
    """Return the loader of a tar or of a zip, that archive's bytes, and the files in it."""
    files = dict([METADATA, IMAGE]) if request.param == "waterbirds" else ROUNDS
    content = WHOLE if request.param == "waterbirds" else zip_of(*files.items())
    server.publish(request.param, content)
    return getattr(datasets, f"fetch_{request.param}"), content, files


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_download_survives_a_failed_extraction(server, home, published, failure):
    fetch, content, files = published
    interrupt_extraction(fetch, home, failure)
    assert [path.read_bytes() for path in kept_in(home)] == [content]
    fetch(data_home=home, download_if_missing=False)
    assert [files_in(folder) for folder in kept_in(home)] == [files]
    assert len(server.requests) == 1


def test_download_that_is_damaged_while_it_waits_is_never_used(tmp_path, published):
    fetch, content, files = published
    for number, damaged in enumerate(damaged_copies(content, 3)):
        with suppress(OSError, EOFError, zlib.error):
            if gzip.decompress(damaged) == gzip.decompress(content):
                continue  # Not every bit of a gzip file matters.
        interrupt_extraction(fetch, home := tmp_path / str(number), KeyboardInterrupt())
        [path] = kept_in(home)
        path.write_bytes(damaged)
        with pytest.raises(OSError, match=path.name):
            fetch(data_home=home, download_if_missing=False)
        with pytest.warns(UserWarning, match=f"{path.name}' is damaged"):
            fetch(data_home=home)
        assert [files_in(folder) for folder in kept_in(home)] == [files]


@pytest.mark.parametrize(
    "content",
    [WHOLE[:-20], WHOLE[:-8] + bytes(4) + WHOLE[-4:], b"<html>Please sign in</html>", b""],
    ids=["cut", "damaged", "page", "empty"],
)
def test_download_that_is_damaged_is_replaced_by_the_next_call(server, home, content):
    server.publish("waterbirds", content)
    with pytest.raises(OSError, match=f"(?s)Could not extract .*{DOWNLOAD}: .* is kept"):
        datasets.fetch_waterbirds(data_home=home)
    assert kept_in(home) == [home / DOWNLOAD]
    server.publish("waterbirds", WHOLE)
    with pytest.warns(UserWarning, match=f"{DOWNLOAD}' is damaged"):
        datasets.fetch_waterbirds(data_home=home)
    assert files_in(home) == {f"{BIRDS}/{name}": content for name, content in (METADATA, IMAGE)}


def test_whole_download_that_is_refused_is_not_downloaded_again(server, home):
    server.publish("waterbirds", tar_of(("README", b"")))
    for _ in range(2):
        with pytest.raises(OSError, match="it has no metadata.csv. The archive is kept"):
            datasets.fetch_waterbirds(data_home=home)
    assert server.requests == ["waterbirds"]


@pytest.mark.parametrize("name", ["metadata.csv", "a.jpg", ".checksums"])
def test_damage_to_an_extracted_file_is_named_and_mended(server, home, name):
    server.publish("waterbirds", WHOLE)
    datasets.fetch_waterbirds(data_home=home)
    path = home / BIRDS / name
    whole = path.read_bytes()
    copies = list(damaged_copies(whole, 3))
    for content in copies:
        path.write_bytes(content)
        with pytest.raises(OSError, match=f"{name}' is damaged.* download_if_missing=True"):
            datasets.fetch_waterbirds(data_home=home, download_if_missing=False)
        with pytest.warns(UserWarning, match=f"{name}' is damaged"):
            assert datasets.fetch_waterbirds(data_home=home).train.y.tolist() == [1]
        assert path.read_bytes() == whole
    if name != ".checksums":
        endings = ["", *(f".{n}" for n in range(2, len(copies) + 1))]
        assert [Path(f"{path}.damaged{ending}").read_bytes() for ending in endings] == copies


@pytest.mark.skipif(os.name != "posix", reason="Windows has no modes.")
def test_fetched_files_have_the_permissions_that_the_umask_allows(server, home):
    server.publish("waterbirds", WHOLE)
    server.publish("fmow", tar_of(("README", b"")))
    before = os.umask(0o002)
    try:
        datasets.fetch_waterbirds(data_home=home)
        with pytest.raises(OSError, match="The archive is kept"):
            datasets.fetch_fmow(data_home=home)
    finally:
        os.umask(before)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in kept_in(home, "**/*")}
    files = ["metadata.csv", "a.jpg", "fmow_v1.1.download.tar.gz"]
    assert modes == {BIRDS: 0o775} | dict.fromkeys(files, 0o664)


def test_deleted_image_comes_back_from_a_saved_archive(server, home):
    (home / f"{BIRDS}.tar.gz").write_bytes(WHOLE)
    datasets.fetch_waterbirds(data_home=home)
    (home / BIRDS / "a.jpg").unlink()
    with pytest.warns(UserWarning, match="a.jpg' is damaged, or was changed or deleted"):
        datasets.fetch_waterbirds(data_home=home, download_if_missing=False)
    assert files_in(home / BIRDS) == dict([METADATA, IMAGE])


def test_user_may_tidy_a_fetched_folder_and_edit_it_without_its_record(server, home):
    server.publish("waterbirds", tar_of(METADATA, ("README", b"")))
    datasets.fetch_waterbirds(data_home=home)
    folder = (home / BIRDS).rename(home.parent / BIRDS)
    for name in ("README", "metadata.csv"):
        (folder / name).unlink()
    (folder / "metadata.csv.gz").write_bytes(gzip.compress(METADATA[1]))
    assert len(datasets.fetch_waterbirds(data_home=home.parent).train.y) == 1
    (folder / ".checksums").unlink()
    (folder / "metadata.csv").write_bytes(METADATA[1] + b"b.jpg,0,0,0\n")
    assert len(datasets.fetch_waterbirds(data_home=home.parent).train.y) == 2
    assert server.requests == ["waterbirds"]


def test_calls_at_the_same_time_share_one_download(server, home):
    server.publish("waterbirds", WHOLE)
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda _: datasets.fetch_waterbirds(data_home=home), range(3)))
    assert [len(data.train.y) for data in results] == [1, 1, 1]
    assert server.requests == ["waterbirds"]


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (("../../../outside", b""), "outside the destination"),
        (("link", tarfile.SYMTYPE, ".."), "a link or a device"),
        (("link", tarfile.LNKTYPE, "metadata.csv"), "a link or a device"),
        (("pipe", tarfile.FIFOTYPE, ""), "a link or a device"),
        (("zeros", bytes(990)), "over the limit of 1,000 bytes"),
    ],
)
def test_unsafe_tar_is_refused(server, home, tmp_path, member, message):
    server.change("waterbirds", max_bytes=1000)
    server.publish("waterbirds", tar_of(METADATA, member))
    with pytest.raises(OSError, match=f"Could not extract .*{message}"):
        datasets.fetch_waterbirds(data_home=home)
    assert kept_in(tmp_path, "**/*") == [home, home / DOWNLOAD]


def test_absolute_name_in_a_tar_stays_within_the_folder(server, home, tmp_path):
    server.publish("waterbirds", tar_of(METADATA, (f"{tmp_path.as_posix()}/outside", b"")))
    datasets.fetch_waterbirds(data_home=home)
    assert [path.is_relative_to(home / BIRDS) for path in tmp_path.rglob("outside")] == [True]


def test_tar_may_reach_its_limits_but_not_pass_them(server, tmp_path, monkeypatch):
    server.change("waterbirds", max_bytes=len(METADATA[1]))
    monkeypatch.setattr(_download, "_MAX_MEMBERS", 2)
    server.publish("waterbirds", tar_of(METADATA, ("a", b"")))
    assert datasets.fetch_waterbirds(data_home=tmp_path / "at").train.y.tolist() == [1]
    server.publish("waterbirds", tar_of(METADATA, ("a", b""), ("b", b"")))
    with pytest.raises(OSError, match="over the limit .* 2 files"):
        datasets.fetch_waterbirds(data_home=tmp_path / "over")


def test_oversized_member_is_refused_from_its_header(server, home):
    info = tarfile.TarInfo("huge")
    info.size = 2 * 10**9 + 1
    server.publish("waterbirds", gzip.compress(info.tobuf()))
    with pytest.raises(OSError, match="over the limit of 2,000,000,000 bytes"):
        datasets.fetch_waterbirds(data_home=home)


def test_tar_that_goes_on_after_its_end_is_refused(server, home):
    server.publish("waterbirds", tar_of(METADATA) + gzip.compress(bytes(2**20)) * 17)
    with pytest.raises(OSError, match="goes on after its last member"):
        datasets.fetch_waterbirds(data_home=home)


def test_a_copy_that_arrives_during_the_extraction_is_used(server, home, monkeypatch):
    copy = tarfile.copyfileobj

    def copy_and_be_overtaken(*args):
        copy(*args)
        (home / BIRDS).mkdir()
        (home / BIRDS / "metadata.csv").write_bytes(METADATA[1] + b"b.jpg,0,0,0\n")

    server.publish("waterbirds", tar_of(METADATA))
    monkeypatch.setattr(tarfile, "copyfileobj", copy_and_be_overtaken)
    assert len(datasets.fetch_waterbirds(data_home=home).train.y) == 2
    assert kept_in(home) == [home / BIRDS]
