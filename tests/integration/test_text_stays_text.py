"""Whatever users name or say reaches terminals, logs, JSON and metrics as text, and as no path."""

import json
import re
import select
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

import muster
from support import PATIENCE, program
from support.web import Site

NAMES = {
    "terminal": "\x1b]0;title\x07\x1b[2J\x9b1m\x08",
    "lines": "x\r\nFORGED\u2028\x85\x0b",
    "direction": "\u202egpj.exe\u2066\u200b",
    "quotes": '"} FORGED{a="\\\\"\'',
    "format": "%s%n%999d{0}${HOME}`id`",
    "path": "../../escaped/.",
    "long": "\x1b\u00e9" * 80,
}
VIEWS = "status", "members", "groups", "keys", "stragglers", "bringup", "events"


def assert_text(output, source):
    for char in set(output) - {"\n"}:
        category = unicodedata.category(char)
        assert category not in ("Cc", "Cf", "Zl", "Zp") and char != "\ufffd", (source, char, output)
    assert not re.search(r"^\s*FORGED", output, re.MULTILINE), (source, output)


def error_of(call, *arguments, **options):
    with pytest.raises(muster.Error) as caught:
        call(*arguments, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.fixture(params=NAMES.values(), ids=NAMES.keys())
def name(request):
    return "mark" + request.param


def test_a_job_that_uses_the_name_for_everything(store, worlds, name):
    outputs = {}

    def look(moment):
        for view in VIEWS:
            outputs[moment, view] = store.ctl(view, "--", name).out
        outputs[moment, "jobs"] = store.ctl("jobs").out + store.ctl("status").out
        shown = store.ctl("status", "--json", "--", name).out
        outputs[moment, "json"] = shown + store.ctl("events", "--json", "--", name).out
        return json.loads(shown)["jobs"][0]

    first, second = worlds(2, name, [name, name + "2"], topology=name)
    first.job_keys.set(name, name)
    group = first.create_group(name, [0])
    outputs["add"] = error_of(first.job_keys.add, name, 1)
    outputs["twice"] = error_of(first.create_group, name, [0])
    outputs["get"] = error_of(first.get, name, timeout=0)
    outputs["mesh"] = error_of(group.mesh, name)
    outputs["late"] = error_of(second.barrier, name + "!", timeout=0)
    outputs["list"] = store.ctl("list", f"--job={name}").out
    with ThreadPoolExecutor() as pool:
        waits = pool.submit(error_of, first.barrier, name), pool.submit(error_of, first.get, name)
        store.wait_for_job(next(job["name"] for job in store.status()["jobs"]), has_two_waits)
        job = look("waiting")
        assert job["name"].startswith("mark") and job["nodes"][0]["host"] == job["name"]
        outputs["hold"] = store.ctl("hold", f"--reason={name}", "--", name).out
        second.abort(name)
        outputs["barrier"], outputs["wait"] = (wait.result() for wait in waits)
    select.select([first.alarm_fd], [], [], PATIENCE)  # The alarm may follow the waits' answers.
    outputs["health"] = error_of(first.health)
    look("aborted")
    outputs["rm"] = store.ctl("rm", "--", name, code=1).err
    outputs["log"] = store.log
    assert all(re.match(r"\d{4}-\d\d-\d\dT", line) for line in store.log.split("\n")[:-1])
    for source, output in outputs.items():
        assert_text(output, source)
    for source in "add", "twice", "get", "late", "barrier", "health", "list", "log":
        assert "mark" in outputs[source], source


def has_two_waits(job):
    return len(job["waits"]) == 2


def test_json_logs_metrics_and_the_api(start_store, name):
    store = start_store("--log-format=json", "--http", "127.0.0.1:0")
    store.addrs = [addr.removesuffix('"}') for addr in store.addrs]
    site = Site(store)
    world = muster.join(store.addrs[0], name, 1, host=name, timeout=PATIENCE)
    world.abort(name)
    outputs = {
        path: site.get(path).text
        for path in ("/metrics", "/api/status", f"/api/events?job={quote(name, '')}")
    }
    outputs["refusal"] = site.get(f"/api/status?{quote(name, '')}=1", 400).text
    world.leave()
    outputs["log"] = store.log
    for source, output in outputs.items():
        assert_text(output, source)
        assert "mark" in output, source
    assert all(json.loads(line).keys() == {"time", "level", "message"} for line in lines(store.log))
    label = r'\w+="(?:[^"\\\n]|\\["\\n])*"'
    for line in lines(outputs["/metrics"]):
        assert re.fullmatch(rf"# .*|muster_\w+({{{label}(,{label})*}})? \S+|process_\w+ \S+", line)


def lines(output):
    return output.split("\n")[:-1]


def test_the_launcher_and_its_log_folder(processes, tmp_path, name):
    logs = tmp_path / "a/b/logs"
    flags = f"--rdzv-id={name}", f"--role={name}", "--tee=3", f"--log-dir={logs}"
    flags += ("--log-line-prefix-template=${role_name} on ${hostname}: ",)
    host = name.replace("$", "")  # A variable with ${HOME} in it is refused.
    env = {"MUSTER_HOST": host, "TORCHELASTIC_ERROR_FILE": tmp_path / "error.json"}
    worker = "sh", "-c", "echo out; echo err >&2; exit 3"
    launcher = processes.run(program("muster-run"), *flags, *worker, env=env, cwd=tmp_path, code=3)
    assert_text(launcher.out, "standard output")
    assert_text(launcher.err, "standard error")
    assert "mark" in launcher.out and "mark" in launcher.err
    assert_text(json.loads((tmp_path / "error.json").read_text())["message"]["message"], "file")
    (folder,) = logs.iterdir()
    assert re.fullmatch(r"mark[\w.-]+", folder.name, re.ASCII)
    outside = {path for path in tmp_path.rglob("*") if folder not in (path, *path.parents)}
    assert outside == {tmp_path / "error.json", logs, logs.parent, logs.parent.parent}


@pytest.mark.parametrize(
    "command",
    [
        "musterd --listen",
        "musterd --max-jobs",
        "musterd --log-level",
        "musterd --etcd",
        "musterd",
        "storectl status --addr",
        "storectl status --timeout",
        "storectl mesh",
        "storectl",
        "muster-run --nnodes",
        "muster-run --rdzv-conf",
        "muster-run --rdzv-endpoint",
        "muster-run --standalone",
    ],
)
def test_a_mistake_is_quoted_as_text(processes, tmp_path, command):
    word = "mark" + NAMES["terminal"] + NAMES["lines"] + NAMES["direction"]
    executable, *words = command.split()
    words += [word.encode() + b"\xff\xc3", *(["true"] if executable == "muster-run" else [])]
    env = {"MUSTER_ADDR": f"unix:{tmp_path}/none"} if executable == "storectl" else {}
    env["MUSTERD_LISTEN"] = "127.0.0.1:0"
    failed = processes.run(program(executable), *words, env=env, code=None)
    assert failed.returncode > 0
    assert_text(failed.out + failed.err, command)
