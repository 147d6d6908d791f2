"""Addresses, durations, mesh specs and variables as people type them, wherever they are given."""

import datetime
import json
import re
import uuid

import pytest

import muster
from support import PATIENCE, ROOT, program

BOM = "\ufeff"
ADDRESSES = [
    " 127.0.0.1:{port} ",
    "tcp://127.0.0.1:{port}/",
    "TCP://localhost:{port}",
    "[127.0.0.1]:{port}",
    "127.0.0.1 : {port}",
    BOM + "127.0.0.1:{port}\r\n",
    ":{port}",
    "127.0.0.1:{port} , ",
]
NO_ADDRESSES = {
    "127.0.0.1:http": "its port .* is not a whole number",
    "127.0.0.1:65536": "its port .* is out of range",
    "127.0.0.1:": "its port",
    "http://127.0.0.1:0": "write HOST:PORT",
    "127.0.0.1 0": "write HOST:PORT",
    "[::1": r"like \[::1\]",
    "/no/such.sock": "unix:PATH",
    "127.0.0.1\u200b:0": r"\\xe2\\x80\\x8b",
}
DURATIONS = {
    "90": 90,
    " 90 s\r\n": 90,
    BOM + "1.5m": 90,
    "90000ms": 90,
    "1m30s": 90,
    "1 min 30 sec": 90,
    "2 Hours": 7200,
    "1h0m0s": 3600,
}
NO_DURATIONS = "1,5", "1:30", "1h30", "30s1m", "-5", "1e3", "soon", "5 5", "s", "50d"
SHAPES = [
    "dp=2,tp=4",
    " dp = 2 , tp = 4 ",
    "dp=2 tp=4\r\n",
    "(dp: 2, tp: 4)",
    "dp=2 x tp=4",
    "dp=2,tp=4,",
]
NO_SHAPES = {"dp=2;tp=4": "expected a comma", "dp=2,dp=4": "two axes", "dp=,tp=4": "a size"}
# What follows the = in a file of variables, as docker hands it on. systemd removes only the quotes.
SHELL_SYNTAX = {
    '"llama"': "starts with a quote",
    " 'llama' # ours\r": "starts with a quote",
    "\u201cllama\u201d": "starts with a quote",
    "llama # ours": "ends in a # comment",
    "llama\t#ours": "ends in a # comment",
    "# llama": "ends in a # comment",
    "~": "has a ~",
    "~/llama": "has a ~",
    "unix:~/llama": "has a ~",
    "$HOME/llama": r"has a \$",
    "$(cat llama)": r"has a \$",
    "llama-${USER}": r"has a \$",
}


@pytest.fixture(autouse=True)
def no_default_address(monkeypatch):
    """Should a program take what it ought to refuse, it still stays off the machine's own store."""
    monkeypatch.setenv("MUSTER_ADDR", f"unix:@muster-test-{uuid.uuid4()}")
    monkeypatch.setenv("MUSTERD_LISTEN", "127.0.0.1:0")


def join_with_environment(monkeypatch, **variables):
    with monkeypatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        return muster.join(world_size=1, timeout=PATIENCE)


@pytest.mark.parametrize("form", ADDRESSES)
def test_an_address_works_everywhere(start_store, processes, monkeypatch, form):
    store = start_store(listen=[form.format(port=0)])
    typed = form.format(port=store.port)
    processes.run(program("storectl"), "--addr", typed, "status")
    processes.run(program("storectl"), "status", env={"MUSTER_ADDR": typed})
    launcher = program("muster-run"), "--rdzv-id=launched", "--rdzv-conf=is_host=false"
    processes.run(*launcher, "--rdzv-endpoint", typed, "true")
    muster.join(typed, "argument", 1, timeout=PATIENCE).leave()
    join_with_environment(monkeypatch, MUSTER_ADDR=typed, MUSTER_JOB="variable").leave()
    assert {job["name"] for job in store.status()["jobs"]} == {"launched", "argument", "variable"}


@pytest.mark.parametrize(("typed", "cause"), NO_ADDRESSES.items())
def test_what_is_no_address_is_refused_with_the_cause(processes, typed, cause):
    for executable, *words in (
        ("musterd", "--listen", typed),
        ("storectl", "--addr", typed, "status"),
        ("muster-run", "--rdzv-endpoint", typed, "true"),
    ):
        assert re.search(cause, processes.run(program(executable), *words, code=2).err)
    with pytest.raises(muster.Error, match=cause):
        muster.join(typed, "job", 1)


@pytest.mark.parametrize(("typed", "seconds"), DURATIONS.items())
def test_a_duration_works_everywhere(start_store, processes, monkeypatch, typed, seconds):
    flags = "--log-level=debug", "--max-frame-time", typed
    store = start_store(*flags, env={"MUSTERD_MAX_STALL_TIME": typed})
    assert f"--max-frame-time is {seconds} " in store.log
    assert f"--max-stall-time is {seconds} " in store.log
    variables = {"MUSTER_ADDR": store.addr, "MUSTER_LEASE": typed, "MUSTER_TIMEOUT": typed}
    processes.run(
        program("muster-run"), "--rdzv-id=a", "--shutdown-timeout", typed, "true", env=variables
    )
    world = join_with_environment(monkeypatch, MUSTER_JOB="b", **variables)
    world.barrier(timeout=typed)
    store.ctl("hold", "b", "--for", typed, "--timeout", typed)
    assert seconds - PATIENCE < store.job("b")["hold_ms"] / 1000 <= seconds
    world.leave()


@pytest.mark.parametrize("typed", NO_DURATIONS)
def test_what_is_no_duration_is_refused_with_the_cause(processes, monkeypatch, typed):
    cause = rf'"{re.escape(typed)}" is (not a duration; write it like|too long; the most is)'
    for source, (executable, *words), env in (
        ("--job-ttl", ("musterd", f"--job-ttl={typed}"), {}),
        ("MUSTERD_JOB_TTL", ("musterd",), {"MUSTERD_JOB_TTL": typed}),
        ("--timeout", ("storectl", f"--timeout={typed}", "status"), {}),
        ("--shutdown-timeout", ("muster-run", f"--shutdown-timeout={typed}", "true"), {}),
        ("MUSTER_LEASE", ("muster-run", "true"), {"MUSTER_LEASE": typed}),
    ):
        failed = processes.run(program(executable), *words, env=env, code=2)
        assert re.search(f"{source}: {cause}", failed.err)
    with pytest.raises(muster.Error, match=f"MUSTER_TIMEOUT: {cause}"):
        join_with_environment(monkeypatch, MUSTER_TIMEOUT=typed)
    with pytest.raises(muster.Error, match=cause):
        muster.join(world_size=1, timeout=typed)


@pytest.mark.parametrize("timeout", [0.05, "50ms", datetime.timedelta(milliseconds=50)])
def test_python_takes_seconds_text_or_a_timedelta(worlds, timeout):
    first, _ = worlds(2)
    with pytest.raises(muster.Timeout, match="50 ms"):
        first.barrier(timeout=timeout)


@pytest.mark.parametrize("typed", ["1048576", "1M", "1 MiB", "1Mi", "1024kb", " 1.0m\r\n"])
def test_a_size(start_store, typed):
    assert (
        "--max-job-bytes is 1048576\n"
        in start_store("--log-level=debug", "--max-job-bytes", typed).log
    )


@pytest.mark.parametrize("typed", SHAPES)
def test_a_mesh_spec_works_everywhere(processes, typed):
    assert muster.Layout(typed).groups(" tp ") == [[0, 1, 2, 3], [4, 5, 6, 7]]
    draw = program("storectl"), "mesh"
    assert processes.run(*draw, typed).out == processes.run(*draw, SHAPES[0]).out


@pytest.mark.parametrize(("typed", "cause"), NO_SHAPES.items())
def test_what_is_no_mesh_spec_is_refused_with_the_cause(processes, typed, cause):
    with pytest.raises(muster.Error, match=cause):
        muster.Layout(typed)
    assert cause in processes.run(program("storectl"), "mesh", typed, code=2).err


@pytest.mark.parametrize("blank", ["", " \r\n"])
def test_an_empty_variable_is_unset(start_store, processes, monkeypatch, blank):
    client = "JOB TOKEN TOKEN_FILE TLS_CA TLS_CERT TLS_KEY HOST TOPOLOGY ATTEMPT LEASE TIMEOUT"
    others = "RANK WORLD_SIZE LOCAL_RANK MASTER_ADDR MASTER_PORT SLURM_JOB_ID TMPDIR PYTHON_EXEC"
    names = [f"MUSTER_{name}" for name in f"ADDR BACKEND RANK_SOURCE {client}".split()]
    for executable, prefix in ("musterd", "MUSTERD_"), ("muster-run", "PET_"):
        flags = re.findall(r"--([a-z-]+)", processes.run(program(executable), "--help").out)
        names += [prefix + flag.upper().replace("-", "_") for flag in flags]
    env = dict.fromkeys(names + others.split(), blank)
    store = start_store(env=env)
    store.ctl("set", "--job=job", "key", "value", env=env)
    processes.run(program("muster-run"), "true", env=env)
    world = join_with_environment(
        monkeypatch, **env | {"MUSTER_ADDR": store.addr, "MUSTER_JOB": "job"}
    )
    assert world.job_keys.get("key") == b"value"
    world.leave()


def test_variables_from_a_file_with_windows_line_endings(store, processes, monkeypatch):
    variables = {
        "MUSTER_ADDR": store.addr,
        "MUSTER_HOST": "node",
        "MUSTER_TOPOLOGY": "rack",
        "MUSTER_ATTEMPT": "1",
        "MASTER_ADDR": "master",
        "MASTER_PORT": "29500",
        "PET_RDZV_ID": "launched",
        "PET_NNODES": "1",
    }
    variables = {name: value + "\r" for name, value in variables.items()}
    processes.run(program("muster-run"), "true", env=variables)
    world = join_with_environment(monkeypatch, **variables)
    jobs = json.loads(store.ctl("status", "--json").out)["jobs"]
    nodes = {job["name"]: (job["nodes"][0]["host"], job["nodes"][0]["topology"]) for job in jobs}
    assert nodes == {"launched": ("node", "rack"), "master:29500": ("node", "rack")}
    world.leave()


def documented_variables():
    table = (ROOT / "docs/reference.md").read_text().partition("## Environment variables")[2]
    return sorted(set(re.findall(r"`(MUSTER_[A-Z_]+)`", table)))


@pytest.mark.parametrize(("typed", "cause"), SHELL_SYNTAX.items())
def test_clients_refuse_what_only_a_shell_would_have_read(processes, monkeypatch, typed, cause):
    names = documented_variables()
    assert {"MUSTER_JOB", "MUSTER_TOKEN", "MUSTER_NCCL_LIBRARY"} < set(names)
    if "~" in typed or typed.find("$") > 0:
        names.remove("MUSTER_TOKEN")
    for name in names:
        with pytest.raises(muster.Error, match=f"{name} {cause}") as refusal:
            join_with_environment(monkeypatch, **{name: typed})
        assert "llama" not in str(refusal.value)
    for executable, word in ("storectl", "status"), ("muster-run", "true"):
        failed = processes.run(program(executable), word, env={"MUSTER_JOB": typed}, code=2)
        assert re.search(f"MUSTER_JOB {cause}", failed.err)


@pytest.mark.parametrize(("typed", "cause"), SHELL_SYNTAX.items())
def test_the_store_refuses_what_only_a_shell_would_have_read(processes, tmp_path, typed, cause):
    (folder := tmp_path / "empty").mkdir()
    for name in "MUSTERD_DATA_DIR", "MUSTERD_ETCD_PREFIX", "MUSTERD_JOB_TTL", "MUSTER_TOKEN_FILE":
        failed = processes.run(program("musterd"), env={name: typed}, cwd=folder, code=2)
        assert re.search(f"{name} {cause}", failed.err)
    assert list(folder.iterdir()) == []


def test_no_folder_is_named_after_a_tilde(processes, tmp_path):
    (folder := tmp_path / "empty").mkdir()
    for (executable, *words), env in (
        (("musterd", "--data-dir=~"), {}),
        (("muster-run", "--log-dir=~/logs", "true"), {}),
        (("muster-run", "true"), {"PET_LOG_DIR": "~/logs"}),
    ):
        failed = processes.run(program(executable), *words, env=env, cwd=folder, code=2)
        assert "write the full path" in failed.err
    env = {"TMPDIR": "~/tmp", "TEMP": tmp_path, "MUSTER_ADDR": None}
    processes.run(program("muster-run"), "--redirects=3", "true", env=env, cwd=folder)
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("name", ["run#3", "it's", "a~b", "5$"])
def test_a_name_that_a_shell_would_leave_alone_is_taken(store, monkeypatch, name):
    world = join_with_environment(monkeypatch, MUSTER_ADDR=store.addr, MUSTER_JOB=name)
    assert world.job == name
    world.leave()


def test_a_random_token_may_have_any_sign_inside(start_store):
    env = {"MUSTER_TOKEN": "~a$b#c'd0123456789"}
    assert start_store(env=env).ctl("add", "--job=job", "key", env=env).out == "1\n"


def test_workers_take_any_name_that_their_launcher_was_given(store, processes):
    launcher = program("muster-run"), "--rdzv-id='run' #3"
    processes.run(*launcher, program("storectl"), "add", "key", env={"MUSTER_ADDR": store.addr})
    assert store.ctl("get", "--job='run' #3", "key").out == "1\n"
