"""Every release opens what earlier ones have written."""

import shutil

from support.formats import check_jobs, check_state, write_state
from support.releases import RELEASES, each_release


@each_release
def test_a_data_folder_opens_with_every_kind_of_state(start_store, tmp_path, release):
    store = start_store("--data-dir", shutil.copytree(release / "sqlite/data", tmp_path / "data"))
    assert store.ctl("get", "--job=last", "--timeout=1m", "key").out == "only in the log\n"
    check_state(store, release / "sqlite/transcript")


@each_release
def test_a_backup_restores(store, release):
    store.ctl("restore", release / "sqlite/backup")
    check_jobs(store)


def test_the_present_format_holds_that_state_and_has_its_files(store, tmp_path):
    write_state(store, tmp_path / "transcript")
    store.crash_and_restart()
    check_state(store, tmp_path / "transcript")
    formats = [(release / "sqlite/backup").read_bytes()[8:12] for release in RELEASES]
    assert store.ctl("backup", "-").out_bytes[8:12] in formats
