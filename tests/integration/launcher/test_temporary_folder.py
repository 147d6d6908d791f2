"""Where the launcher keeps its own files, when the usual places are of no use."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from support import program
from support.launchers import said

# The lone private store has its socket in that folder.
SCRIPT = f'{program("storectl")} set key value >&2; echo "${{TORCHELASTIC_ERROR_FILE%/attempt*}}"'
UNSET = dict.fromkeys(["TMPDIR", "TEMP", "TMP"])


def parent_of_files(launchers, *flags, env, **options):
    run = launchers.run(*flags, "--rdzv-id=job", script=SCRIPT, env=UNSET | env, **options)
    return Path(run.out.strip()).parent


def read_only(*mounts):
    """Runs a command where nothing is writable but what bwrap's `mounts` make so."""
    return ["bwrap", "--die-with-parent", "--ro-bind", "/", "/", "--proc", "/proc",
            "--dev-bind", "/dev", "/dev", "--tmpfs", "/dev/shm", "--remount-ro", "/dev/shm",
            *mounts]  # fmt: skip


@pytest.mark.parametrize("name", ["relative", "a,b", "with space", "/".join(["x" * 200] * 3)])
def test_any_tmpdir_will_do(launchers, name):
    folder = launchers.folder / name
    folder.mkdir(parents=True)
    assert parent_of_files(launchers, env={"TMPDIR": name}) == folder
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("flags", [[], ["--redirects=2"]])
@pytest.mark.parametrize("variable", ["TEMP", "TMP"])
def test_an_unusable_tmpdir_is_passed_over_as_python_does(launchers, flags, variable):
    env = {"TMPDIR": launchers.write("file", ""), variable: launchers.folder}
    assert parent_of_files(launchers, *flags, env=env) == launchers.folder


@pytest.mark.parametrize("flags", [[], ["--redirects=2"]])
def test_a_full_tmpdir_is_passed_over(launchers, flags):
    (launchers.folder / "full").mkdir()
    fill = 'mount -t tmpfs -o size=4k none full && echo >full/file && exec "$@"'
    via = ["unshare", "--map-root-user", "--mount", "sh", "-c", fill, "sh"]
    env = {"TMPDIR": "full", "TMP": launchers.folder}
    assert parent_of_files(launchers, *flags, env=env, via=via) == launchers.folder


def test_the_current_folder_is_the_last_resort(launchers):
    via = read_only("--bind", launchers.folder, launchers.folder)
    assert parent_of_files(launchers, env={}, via=via) == launchers.folder
    assert list(launchers.folder.iterdir()) == []


def test_a_log_folder_is_enough(launchers):
    logs = launchers.folder / "logs"
    logs.mkdir()
    via = read_only("--bind", logs, logs)
    assert parent_of_files(launchers, "--log-dir=logs", env={}, via=via) == logs
    assert [path.name for path in logs.glob("*/*")] == ["attempt_0"]


def test_without_any_writable_folder_it_says_what_to_do(launchers):
    run = launchers.run("true", env=UNSET, via=read_only(), code=1)
    assert said(run)[0].endswith("point TMPDIR or --log-dir at a writable one")


def restart_after(launchers, cleaning):
    """Lets `cleaning` loose on the folder of a running job, and then restarts that."""
    script = f"""
        [ $TORCHELASTIC_RESTART_COUNT = 0 ] && {{ echo ready; await cleaned; exit 1; }}
        stat -c %a muster-run-*
        {sys.executable} -c 'import sys; print("_muster_hook" in sys.modules)'
    """
    run = launchers.start("--max-restarts=1", script=script, env={"TMPDIR": launchers.folder})
    run.wait_for_output("ready")
    cleaning(*launchers.folder.glob("muster-run-*"))
    launchers.release("cleaned")
    return run


def test_a_folder_that_was_cleaned_away_is_made_again(launchers):
    assert restart_after(launchers, shutil.rmtree).finish().out == "ready\n700\nTrue\n"


def test_so_is_the_folder_that_held_it(launchers):
    (folder := launchers.folder / "tmp/user").mkdir(parents=True)
    script = f"[ $TORCHELASTIC_RESTART_COUNT = 1 ] || {{ rm -r {folder.parent}; exit 1; }}"
    launchers.run("--max-restarts=1", script=script, env={"TMPDIR": folder})
    assert folder.is_dir()


def test_systemd_does_not_age_the_folder(launchers, processes):
    def age(folder):
        rule = launchers.write("rule.conf", f"e {launchers.folder}/. - - - 0\n")
        (launchers.folder / "unlocked").mkdir()
        processes.run("systemd-tmpfiles", "--clean", rule)
        assert not (launchers.folder / "unlocked").exists()
        assert (folder / "muster-hook/sitecustomize.py").exists()

    restart_after(launchers, age).finish()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder to another user")
def test_no_code_runs_from_a_folder_that_another_user_has_put_in_its_place(launchers):
    def take_over(folder):
        (folder / "muster-hook/sitecustomize.py").write_text("print('foreign code')")
        shutil.chown(folder, "nobody")

    run = restart_after(launchers, take_over).finish(1)
    assert "foreign code" not in run.out
    assert "was removed, and cannot be made again" in run.err
