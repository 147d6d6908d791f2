"""Logs, the console and error files."""

import json
import os
import re
import sys

import pytest

from support import wait_until
from support.launchers import lines, said

BOTH = "echo out$RANK; echo err$RANK >&2"


def logs(launchers):
    """The files under --log-dir=logs, by their path in the run's folder."""
    (run,) = (launchers.folder / "logs").iterdir()
    return {str(path.relative_to(run)): path.read_bytes() for path in run.rglob("*.log")}


def test_redirects_and_tee_by_local_rank(launchers):
    flags = ("--nproc-per-node=3", "--log-dir=logs", "-r", "0:3,1:1", "-t=1:1,2:2")
    run = launchers.run(*flags, script=BOTH)
    assert lines(run) == ["[default1]:out1", "out2"]
    assert sorted(run.err.splitlines()) == ["[default2]:err2", "err1"]
    assert logs(launchers) == {
        "attempt_0/0/stdout.log": b"out0\n",
        "attempt_0/0/stderr.log": b"err0\n",
        "attempt_0/1/stdout.log": b"out1\n",
        "attempt_0/2/stderr.log": b"err2\n",
    }


def test_prefixes_and_filters(launchers):
    run = launchers.run(
        *("--nproc-per-node=2", "--log-dir=logs", "--tee=1", "--local-ranks-filter=1", "--role=r"),
        "--log-line-prefix-template=%s ${hostname} ${role_name} ${rank} ${local_rank} ${x}|",
        "--duplicate-stdout-filters=loss,a,,b",
        script="echo loss$RANK; echo a b; echo a,b; echo err$RANK >&2",
        host="n1",
    )
    prefix = "%s n1 r 1 1 ${x}|"
    assert run.out == f"{prefix}loss1\n{prefix}a b\n{prefix}a,b\n"
    assert run.err == "err1\n"
    assert logs(launchers)["attempt_0/0/stdout.log"] == b"loss0\na b\na,b\n"
    assert logs(launchers)["attempt_0/filtered_stdout.log"].decode() == (
        f"{prefix}loss1\n{prefix}a,b\n"
    )


def test_each_attempt_has_its_folder_whatever_the_job_s_name(launchers):
    flags = ("--rdzv-id=../../x", "--log-dir=logs", "-r1", "--max-restarts=1")
    launchers.run(*flags, script="echo $TORCHELASTIC_RESTART_COUNT; exit 4", code=4)
    assert logs(launchers) == {"attempt_0/0/stdout.log": b"0\n", "attempt_1/0/stdout.log": b"1\n"}


def test_logs_without_a_folder_are_kept_and_announced(launchers):
    run = launchers.run("-r1", script=BOTH, env={"TMPDIR": launchers.folder / "logs"})
    assert said(run)[0].startswith(f"logs are in {launchers.folder}/logs/")
    assert logs(launchers) == {"attempt_0/0/stdout.log": b"out0\n"}


def test_logs_can_be_discarded(launchers):
    run = launchers.run("--log-dir=/dev/null", "-r2", "-t1", script=BOTH)
    assert (run.out, run.err) == ("[default0]:out0\n", "")


def test_a_flood_loses_and_tears_no_line(launchers):
    count = 100_000
    script = f"seq -f $RANK-%.0f {count}; seq -f $RANK-%.0f {count} >&2"
    run = launchers.run("--nproc-per-node=4", "--log-dir=logs", "--tee=3", script=script)
    for text in (run.out, run.err):
        assert sorted(text.splitlines()) == sorted(
            f"[default{rank}]:{rank}-{i + 1}" for rank in range(4) for i in range(count)
        )
    assert {log.count(b"\n") for log in logs(launchers).values()} == {count}


ONE_FILE = "sh", "-c", 'exec "$@" 2>&1', "sh"


def test_both_streams_keep_their_order_in_one_file(launchers):
    source = "import sys\nfor i in range(1, 101): print('out', i); print('err', i, file=sys.stderr)"
    env = {"PYTHON_EXEC": sys.executable}
    run = launchers.run(launchers.write("train.py", source), env=env, via=ONE_FILE)
    assert run.out == "".join(f"out {i}\nerr {i}\n" for i in range(1, 101))


def test_buffered_output_does_not_bury_the_error_in_one_file(launchers):
    run = launchers.run(script="echo the cause >&2; seq 5000; exit 1", via=ONE_FILE, code=1)
    assert "| the cause" in run.out


def test_binary_output_and_endless_lines_arrive_unchanged(launchers):
    data = bytes(range(256)) * 1000 + b"x" * 1_000_000
    (launchers.folder / "data").write_bytes(data)
    with (launchers.folder / "console").open("wb") as console:
        run = launchers.run(
            "--log-dir=logs", "-t1", script="cat data; cat data >&2", stderr=console
        )
    assert logs(launchers) == {"attempt_0/0/stdout.log": data}
    assert run.out_bytes == b"[default0]:" + data.replace(b"\n", b"\n[default0]:")
    assert (launchers.folder / "console").read_bytes() == data


def test_an_unfinished_line_is_shown(launchers):
    run = launchers.start(script="printf 'continue? ' >&2; await answer; exit 3")
    run.wait_for_output(r"continue\? ")
    launchers.release("answer")
    assert run.finish(3).err.startswith("continue? \nmuster-run: ")


def test_a_worker_that_closes_its_output_is_still_watched(launchers):
    run = launchers.start(
        "-t3", "--log-dir=logs", script="echo bye; exec >&- 2>&-; await go; exit 5"
    )
    run.wait_for_output("bye")
    launchers.release("go")
    assert "exited with code 5" in run.finish(5).err


def test_a_stalled_console_holds_up_the_writer_but_not_the_job(launchers, node):
    reader, writer = os.pipe()
    flags = ("--nnodes=2", "--nproc-per-node=2", "--tee=1", "--log-dir=logs")
    script = "[ $RANK = 1 ] || exec yes 0123456789; await go; echo fatal >&2; exit 6"
    stalled = node("a", *flags, script=script, stdout=writer)
    os.close(writer)
    other = node("b", *flags, script="await never")
    log = "logs/*/attempt_0/0/stdout.log"
    wait_until(lambda: any(path.stat().st_size for path in launchers.folder.glob(log)))
    launchers.release("go")
    assert "rank 1 (a) exited with code 6\n    | fatal" in other.finish(6).err
    with open(reader, "rb") as console:
        shown = console.read()
    stalled.finish(6)
    written = max(path.read_bytes() for path in launchers.folder.glob(log))
    assert shown.replace(b"[default0]:", b"") == written
    assert len(written) < 8_000_000


def test_a_closed_console_does_not_end_the_job(launchers):
    reader, writer = os.pipe()
    os.close(reader)
    launchers.run("--tee=3", "--log-dir=logs", script=BOTH, stdout=writer, stderr=writer)
    os.close(writer)
    assert len(logs(launchers)) == 2


def test_a_full_disk_is_reported_once(launchers):
    with open("/dev/full", "wb") as full:
        run = launchers.run("-t1", "--log-dir=logs", script="seq 100000", stdout=full)
    assert said(run) == [
        "cannot write to standard output (No space left on device); output is being lost"
    ]


def test_a_failure_quotes_the_last_lines_as_text(launchers):
    script = r"seq 1000 >&2; printf '10%%\r20%%\n\033[2J\377\n' >&2; exit 3"
    run = launchers.run("-r2", "--log-dir=logs", script=script, code=3, host="n7")
    assert run.err.splitlines() == [
        "muster-run: the job failed: rank 0 (n7) exited with code 3",
        *(f"    | {i}" for i in range(983, 1001)),
        "    | 20%",
        r"    | \x1b[2J\xff",
    ]


@pytest.mark.parametrize("content", ["", "{", "[1]", '{"message": 7}'])
def test_a_malformed_error_file_is_passed_over(launchers, content):
    script = f"echo '{content}' >$TORCHELASTIC_ERROR_FILE; printf 'oops\\377' >&2; exit 3"
    run = launchers.run(script=script, code=3, env={"TORCHELASTIC_ERROR_FILE": "error.json"})
    assert "    | oops" in run.err
    message = json.loads((launchers.folder / "error.json").read_text())["message"]
    assert (message["errorCode"], message["extraInfo"]["py_callstack"]) == (3, "oops?")


def test_a_recorded_traceback_reaches_every_node(launchers, node):
    pytest.importorskip("torch")
    launchers.write(
        "fail.py",
        """
from torch.distributed.elastic.multiprocessing.errors import record
@record
def main():
    raise ValueError("bad batch")
main()
""",
    )
    env = {"PYTHON_EXEC": sys.executable, "TORCHELASTIC_ERROR_FILE": "a.json"}
    failing = node("a", "--nnodes=2", "--node-rank=0", "fail.py", env=env)
    other = node(
        "b",
        "--nnodes=2",
        "--node-rank=1",
        script="await never",
        env={"TORCHELASTIC_ERROR_FILE": "b.json"},
    )
    assert re.search(r"\| Traceback.*\| ValueError: bad batch\n$", other.finish(1).err, re.DOTALL)
    failing.finish(1)
    here, there = (
        json.loads((launchers.folder / f"{n}.json").read_text())["message"] for n in "ab"
    )
    assert (here["message"], here["errorCode"]) == ("ValueError: bad batch", 1)
    assert there["message"] == "rank 0 (a) exited with code 1"
    assert there["extraInfo"]["py_callstack"] == here["extraInfo"]["py_callstack"]
