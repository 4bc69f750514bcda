"""The list of slow tests stays true as tests move, and leaves `make quick` every package."""

import pytest
from conftest import SLOW
from helpers import ROOT, TESTS


@pytest.mark.parametrize("entry", SLOW)
def test_a_slow_entry_names_something(entry):
    path, _, name = entry.partition("::")
    assert name in (ROOT / path).read_text("utf-8")


def test_every_folder_keeps_a_quick_file():
    files = list(TESTS.glob("*/test_*.py"))
    quick = [file for file in files if file.relative_to(ROOT).as_posix() not in SLOW]
    assert {file.parent for file in quick} == {file.parent for file in files}
