"""Every release opens what earlier ones have written."""

import shutil

import pytest

from support.formats import FORMATS, check_jobs, check_state, write_state

KEPT = sorted(FORMATS.glob("*/sqlite"))
each_format = pytest.mark.parametrize("kept", KEPT, ids=lambda kept: kept.parent.name)


@each_format
def test_a_data_folder_opens_with_every_kind_of_state(start_store, tmp_path, kept):
    store = start_store("--data-dir", shutil.copytree(kept / "data", tmp_path / "data"))
    assert store.ctl("get", "--job=last", "--timeout=1m", "key").out == "only in the log\n"
    check_state(store, kept / "transcript")


@each_format
def test_a_backup_restores(store, kept):
    store.ctl("restore", kept / "backup")
    check_jobs(store)


def test_the_present_format_holds_that_state_and_has_its_files(store, tmp_path):
    write_state(store, tmp_path / "transcript")
    store.crash_and_restart()
    check_state(store, tmp_path / "transcript")
    present = int.from_bytes(store.ctl("backup", "-").out_bytes[8:12], "big")
    assert FORMATS / str(present) / "sqlite" in KEPT
