"""musterd from its command line to its end."""

import re
import resource
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import muster
from support import PATIENCE, program, wait_until
from support.standins import WallClock


@pytest.mark.parametrize("name", ["musterd", "storectl"])
def test_help_and_version(processes, name):
    assert processes.run(program(name), "--help").out.startswith(f"Usage: {name} ")
    assert processes.run(program(name), "--version").out == f"{name} {muster.__version__}\n"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--colour"], 'unknown flag "--colour"'),
        (["--job-t=1h"], 'unknown flag "--job-t"'),
        (["-xy"], 'unknown flag "-x'),
        (["--\x1b[2J"], r"\x1b[2J"),
        (["--job-ttl"], '"--job-ttl" needs a value'),
        (["127.0.0.1:0"], "addresses follow --listen"),
        (["--listen", "127.0.0.1:99999"], "from 0 to 65535"),
        (["--listen", "[::1"], "like [::1]:29600"),
        (["--listen", "/a/path"], "unix:PATH"),
        (["--listen", "unix:" + "x" * 200], "1 to 107 bytes"),
        (["--listen", ""], "HOST:PORT"),
        (["--job-ttl", "soon"], '--job-ttl: "soon" is not a duration'),
        (["--backlog", "0"], "--backlog: "),
        (["--log-level", "loud"], "debug, info, warning or error"),
        (["--max-value-bytes", "2G"], "1 to 1G"),
        (["--max-frame-bytes", "1M"], "lower --max-value-bytes"),
    ],
)
def test_a_bad_command_line_is_a_usage_error(processes, flags, words):
    store = processes.run(program("musterd"), "--listen=127.0.0.1:0", *flags, code=2)
    assert words in store.err
    assert "musterd --help" in store.err
    assert store.out == ""


def test_an_inherited_descriptor_must_be_listening(processes):
    store = processes.run(program("musterd"), "--listen-fd=0", code=1)
    assert "--listen-fd 0 is not a listening socket" in store.err


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_a_busy_store_cleanly(store, worlds, ending):
    first, _ = worlds(2, lease=1)
    first.set("key", "value")
    with ThreadPoolExecutor() as pool:
        wait = pool.submit(first.barrier)
        store.wait_for_job("job", lambda job: job["waits"])
        store.process.send_signal(ending)
        assert store.process.finish().err.endswith("stopping\n")
        assert not wait.done()  # The store may yet come back.
        first.leave()


def test_after_a_restart_clients_hear_that_state_was_lost(start_store):
    with socket.create_server(("127.0.0.1", 0)) as port:
        inherited = {"listen": (), "pass_fds": [port.fileno()]}
        store = start_store("--listen-fd", port.fileno(), **inherited)
        with muster.connect(store.addr, "job", timeout=PATIENCE) as keys:
            keys.set("key", "value")
            store.kill()
            start_store("--listen-fd", port.fileno(), **inherited)
            with pytest.raises(muster.Error, match="restarted") as caught:
                keys.check(["key"])
    assert caught.value.status == "STATE_LOST"


def test_only_a_job_without_clients_is_removed_after_its_ttl(start_store):
    store = start_store("--job-ttl", "300ms")
    with muster.connect(store.addr, "busy") as busy:
        busy.set("key", "value")
        store.ctl("set", "--job", "idle", "key", "value")
        store.process.wait_for_output('job "idle" is removed after 300 ms')
        assert [job["name"] for job in store.status()["jobs"]] == ["busy"]
        assert busy.get("key") == b"value"
    wait_until(lambda: store.status()["jobs"] == [], "the second job's removal")


@pytest.mark.parametrize("flags", [[], ["--job-ttl=0"]])
def test_kept_jobs_fill_the_store_until_one_is_removed(start_store, flags):
    store = start_store("--max-jobs=1", *flags)
    store.ctl("set", "--job=old", "key", "value")
    refusal = store.ctl("set", "--job=new", "key", "value", code=1).err
    assert all(remedy in refusal for remedy in ("storectl jobs", "storectl rm", "--job-ttl"))
    assert "old" in store.ctl("jobs").out
    store.ctl("rm", "old")
    wait_until(lambda: store.status()["jobs"] == [], "the job's removal")
    store.ctl("set", "--job=new", "key", "value")


def test_log_lines_have_time_and_level_and_keep_names_as_text(store):
    muster.join(store.addr, "a\nb\x1b[2J", 1, host="c\rd").leave()
    store.stop()
    assert r"a\nb\x1b[2J" in store.log
    for line in store.log.splitlines():
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]{12}Z (info|warning) +[ -~]+", line)


def test_a_higher_log_level_drops_the_lower(processes, tmp_path_factory):
    addr = f"unix:{tmp_path_factory.mktemp('s')}/socket"
    store = processes.start(
        program("musterd"), "--listen", addr, "--in-memory", "--log-level=warning"
    )
    muster.join(addr, "job", 1, timeout=PATIENCE).leave()
    store.terminate()
    assert store.finish().err == ""


def test_out_of_descriptors_the_store_warns_and_recovers(start_store):
    store = start_store(musterd=program("musterd"))
    resource.prlimit(store.process.pid, resource.RLIMIT_NOFILE, (32, 32))
    with muster.connect(store.addr, "job") as keys:
        keys.set("key", "value")
        crowd = [socket.create_connection(("127.0.0.1", store.port)) for _ in range(40)]
        store.process.wait_for_output("new clients must wait.*limit is 32")
        assert keys.get("key") == b"value"
        for connection in crowd:
            connection.close()
    assert store.ctl("get", "--job=job", "key").out == "value\n"


def test_clocks_that_differ_or_step_evict_nobody(start_store, processes, tmp_path):
    source = """
        import muster, sys, time
        world = muster.join(sys.argv[1], "job", 2, lease=5)
        for step in range(3):
            world.job_keys.get(f"step {step}", timeout=300)
            world.barrier(timeout=300)
            print("wall clock", round(time.time()))
        world.health()
    """
    clocks = [WallClock(tmp_path / str(offset), offset) for offset in (0, 900, -900)]
    store = start_store("--job-ttl=10m", musterd=program("musterd"), env=clocks[0].env)
    store.ctl("set", "--job=idle", "key", "value")
    workers = [processes.python(source, store.addr, env=clock.env) for clock in clocks[1:]]

    for step, offsets in enumerate([(0, 900, -900), (86400, -900, 900), (-86400, 900, -900)]):
        store.wait_for_job("job", lambda job, key=f"step {step}": key in str(job["waits"]))
        for clock, offset in zip(clocks, offsets, strict=True):
            clock.set(offset)
        store.ctl("set", "--job=job", f"step {step}", "")
        for worker in workers:
            worker.wait_for_output(rf"(wall clock \d+\n){{{step + 1}}}")

    ahead, behind = (int(worker.finish().out.split()[-1]) for worker in workers)
    assert ahead - behind > 1500
    assert store.job("job")["members"]["left"] == "0-1"
    assert store.job("idle")
