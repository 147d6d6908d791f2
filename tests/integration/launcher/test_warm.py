"""--warm: a restart skips the imports, and yet ends as a cold start does.

The packages here are stand-ins, in a site-packages folder of the test's own.
"""

import json
import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from support import wait_until
from support.launchers import SANITIZERS, lines, said

# A package that starts so can tell which process imported it.
PID = "import os\nPID = os.getpid()\n"
RESTARTS = "int(os.environ.get('TORCHELASTIC_RESTART_COUNT'))"

# It ends every script. Each generation reports, and fails when the test says so.
EPILOGUE = f"""
import json, time
turn = {RESTARTS}
warm = [n for n in ("first", "second") if n in sys.modules and sys.modules[n].PID != os.getpid()]
report = dict(turn=turn, rank=int(os.environ["RANK"]), warm=warm, result=result, pid=os.getpid())
os.write(1, b"report %s\\n" % json.dumps(report).encode())
while not os.path.exists("end") and not os.environ.get("ONCE"):
    if os.path.exists(f"fail{{turn}}") and os.environ["LOCAL_RANK"] == "0":
        os._exit(3)
    time.sleep(0.01)
"""

# What --warm must not be: it imports, waits, and forks a worker for each line that it reads.
NAIVE_STANDBY = """
import os, runpy, sys
sys.path.insert(0, os.getcwd())
for name in sys.argv[1:]:
    __import__(name)
print("ready", flush=True)
for line in sys.stdin:
    if os.fork() == 0:
        os.environ["TORCHELASTIC_RESTART_COUNT"] = line.strip()
        runpy.run_path("train.py", run_name="__main__")
        os._exit(0)
    os.wait()
"""


def reports_in(output):
    return [json.loads(line[7:]) for line in output.splitlines() if line.startswith("report ")]


class Job:
    def __init__(self, launchers, node, store):
        self.launchers, self._node, self.store = launchers, node, store
        self.folder = launchers.folder
        self.site = self.folder / "site-packages"
        self.site.mkdir()
        self.env = {
            "PYTHON_EXEC": sys.executable,
            "PYTHONPATH": str(self.site),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        self.turn = 0

    def install(self, **packages):
        for name, source in packages.items():
            (self.site / f"{name}.py").write_text(PID + textwrap.dedent(source))

    def script(self, source):
        self.launchers.write("train.py", "import os, sys\n" + textwrap.dedent(source) + EPILOGUE)

    def start(self, *flags, host="a", program=("train.py",)):
        flags = "--warm", "--max-restarts=2000", *flags
        self.launcher = self._node(host, *flags, *program, env=self.env)
        return self.launcher

    def report(self, rank=0):
        def found():
            assert self.launcher.poll() is None, self.launcher.report()
            reports = reports_in(self.launcher.out)
            return [each for each in reports if (each["turn"], each["rank"]) == (self.turn, rank)]

        (report,) = wait_until(found, "a worker's report")
        return report

    def wait_until_warm(self):
        self.store.wait_for_job("job", lambda job: job["nodes"] and job["nodes"][0]["warm"])

    def hears(self, words):
        wait_until(lambda: any(words in line for line in said(self.launcher)), repr(words))

    def restart(self):
        self.report()
        self.launchers.release(f"fail{self.turn}")
        self.turn += 1
        return self.report()

    def restart_until_warm(self, *packages):
        """A standby may be ready with the first package before it has heard of the next."""
        for _ in range(100):
            self.wait_until_warm()
            if (report := self.restart())["warm"] == list(packages):
                return report
        pytest.fail(f"never warm: {said(self.launcher)}")

    def _python(self, *words, **options):
        env = {**self.env, "RANK": "0", "ONCE": "1", "TORCHELASTIC_RESTART_COUNT": "0"}
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        command = sys.executable, "-u", *words
        return subprocess.Popen(command, cwd=self.folder, env=env | options, text=True, **pipes)

    def cold(self):
        """The script's result in this generation, with no launcher."""
        python = self._python("train.py", TORCHELASTIC_RESTART_COUNT=str(self.turn))
        return reports_in(python.communicate()[0])[0]["result"]

    def naive(self, *packages, meanwhile=lambda: None):
        """Its results in two restarts from a naive standby."""
        python = self._python("-c", NAIVE_STANDBY, *packages)
        while python.stdout.readline() not in ("ready\n", ""):
            pass
        meanwhile()
        return [report["result"] for report in reports_in(python.communicate("1\n2\n")[0])]


@pytest.fixture
def job(launchers, node, store):
    return Job(launchers, node, store)


@pytest.mark.parametrize("program", [("train.py", "x"), ("-m", "train", "x")], ids=["file", "-m"])
def test_a_warm_worker_is_like_a_cold_one(job, program):
    job.install(first="", second="import first")
    job.script("""
        unseen = "first" not in sys.modules
        import first, second, signal, traceback
        sys.stdout.reconfigure(encoding="utf-8")
        try:
            import absent
        except ImportError:
            frames = [frame.filename for frame in traceback.extract_stack()]
        result = [
            unseen, sys.argv, sys.path, __name__, __file__, frames, os.getppid(),
            sorted(os.environ),
            os.getsid(0) == os.getpid(), open("/proc/self/cmdline").read(), os.open("/", 0),
            list(signal.pthread_sigmask(0, [])), os.sched_getscheduler(0), os.nice(0),
            sys.stderr.seekable(), first.__spec__.origin, type(first.__loader__).__name__,
        ]
    """)
    job.start("--nproc-per-node=2", program=program)
    cold = job.report()
    assert cold["warm"] == []
    assert job.restart_until_warm("first", "second")["result"] == cold["result"]
    job.wait_until_warm()
    assert "connected, warm" in job.store.ctl("status", "job").out
    assert ", warm" in job.store.ctl("members", "job").out
    job.launchers.release("end")
    job.launcher.finish()
    job.launchers.wait_until_none_alive()


def test_a_warm_worker_fails_like_a_cold_one(job):
    job.install(first="import atexit; atexit.register(print, 'goodbye')")
    job.script("import first; result = 0")
    job.start("--max-restarts=1")
    job.wait_until_warm()
    job.launchers.write("train.py", "import first, os\nraise ValueError(first.PID != os.getpid())")
    job.launchers.release("fail0")
    job.launcher.finish(1)
    traceback = job.launcher.err.partition("Traceback")[2].partition("ValueError: True")
    assert traceback[1]
    assert traceback[0].count("File") == 1
    assert lines(job.launcher).count("goodbye") == 1


@pytest.mark.parametrize(
    "read",
    [
        "os.getenv('TORCHELASTIC_RESTART_COUNT')",
        "dict(os.environ)['TORCHELASTIC_RESTART_COUNT']",
        "os.environb[b'TORCHELASTIC_RESTART_COUNT'].decode()",
    ],
)
def test_a_package_reads_what_a_restart_changes(job, read):
    job.install(first="", second=f"VALUE = {read}")
    job.script("import first, second; result = second.VALUE")
    assert job.naive("first", "second") == ["0", "0"]
    job.start()
    job.hears("second and what follows it are imported cold, as its import reads TORCHELASTIC_")
    assert job.restart_until_warm("first")["result"] == str(job.turn)


def test_a_package_may_read_its_rank_and_look_for_a_prefix(job):
    job.install(
        first="RANK = os.environ['RANK']; [k for k, v in os.environ.items() if k[0] == 'Q']"
    )
    job.script("import first; result = first.RANK")
    job.start("--nproc-per-node=2")
    assert job.restart_until_warm("first")["result"] == "0"
    assert job.report(rank=1)["result"] == "1"
    assert job.report(rank=1)["warm"] == ["first"]


C_GETENV = "import ctypes; get = ctypes.CDLL(None).getenv; get.restype = ctypes.c_char_p\n"


@pytest.mark.parametrize(
    ("package", "before"),
    [
        ("VALUE = os.getenv('HF_HOME')", "os.environ['HF_HOME'] = 'set'"),
        (C_GETENV + "VALUE = str(get(b'OMP_NUM_THREADS'))", "os.environ['OMP_NUM_THREADS'] = '7'"),
        ("import twin; VALUE = twin.__file__", "sys.path.insert(0, 'other/site-packages')"),
        ("VALUE = os.getcwd()", "os.chdir('other'); import first; os.chdir('..')"),
        ("import time; VALUE = hasattr(time, 'patched')", "import patcher"),
    ],
    ids=["variable", "variable-in-c", "path", "folder", "order"],
)
def test_the_standby_repeats_what_the_script_does_before_an_import(job, package, before):
    job.install(first=package, twin="", patcher="import time; time.patched = True")
    (job.folder / "other/site-packages").mkdir(parents=True)
    (job.folder / "other/site-packages/twin.py").touch()
    job.script(f"{before}\nimport first\nresult = first.VALUE")
    assert job.naive("first")[0] != job.cold()
    job.start()
    assert job.restart_until_warm("first")["result"] == job.cold()
    assert not [line for line in said(job.launcher) if "the script" in line]


def test_the_script_patches_a_module_before_an_import(job):
    job.install(first="VALUE = 1", second="from first import VALUE")
    job.script("import first\nfirst.VALUE = 2\nimport second\nresult = second.VALUE")
    assert job.naive("first", "second") == [1, 1]
    job.start()
    job.hears("as the script sets first.VALUE first")
    assert job.restart_until_warm("first")["result"] == 2


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        ("os.environ['HF_HOME'] = 'set'", "gives HF_HOME another value"),
        ("import patcher", "imports patcher before first"),
        ("import time\ntime.patched = True", "sets time.patched before"),
        ("sys.path.append('more')", "has another sys.path"),
    ],
    ids=["variable", "order", "patch", "path"],
)
def test_an_edited_script_does_something_new_before_an_import(job, before, reason):
    job.install(
        first="""
            import sys, time
            VALUE = os.getenv("HF_HOME"), hasattr(time, "patched"), sys.path[-1]
        """,
        patcher="import time; time.patched = True",
    )
    job.script("import first; result = first.VALUE")
    job.start()
    job.wait_until_warm()
    job.script(f"{before}\nimport first\nresult = first.VALUE")
    assert job.naive("first")[0] != job.cold()
    assert job.restart()["result"] == job.cold()
    job.hears(f"starting cold, as the script {reason}")


def test_what_an_import_assigns_to_another_module_shows_only_then(job):
    job.install(
        first="scale = 1; gone = 0",
        second="import first; first.scale = 2; first.new = 0; del first.gone",
    )
    look = "result.append([first.scale, hasattr(first, 'new'), hasattr(first, 'gone')])\n"
    job.script(f"import first\nresult = []\n{look}import second\n{look}")
    job.start()
    before, after = [1, False, True], [2, True, False]
    assert job.restart_until_warm("first", "second")["result"] == [before, after]
    job.wait_until_warm()
    job.script(f"import first\nresult = []\n{look}")
    report = job.restart()
    assert (report["warm"], report["result"]) == (["first"], [before])


@pytest.mark.parametrize("add", ["global SAFE; SAFE = SAFE | {name}", "SAFE.add(name)"])
def test_the_script_and_an_import_both_add_to_a_set(job, add):
    second = "import first; first.SAFE = first.SAFE | {'theirs'}"
    job.install(first=f"SAFE = {{'base'}}\ndef add(name): {add}", second=second)
    job.script("import first\nfirst.add('mine')\nimport second\nresult = sorted(first.SAFE)")
    job.start()
    assert job.restart_until_warm("first", "second")["result"] == ["base", "mine", "theirs"]


def test_the_script_and_an_import_both_change_another_value(job):
    first = "STEPS = 'a'\ndef add(step): global STEPS; STEPS += step"
    job.install(first=first, second="import first; first.add('c')")
    job.script("import first\nfirst.add('b')\nimport second\nresult = first.STEPS")
    assert job.naive("first", "second")[0] == "acb"
    job.start()

    def starts_cold():
        job.wait_until_warm()
        assert job.restart()["result"] == "abc"
        return "as the script changes first.STEPS before it imports second" in job.launcher.err

    assert any(starts_cold() for _ in range(100))


def test_an_exit_handler_s_import_does_not_run_the_script_again(job):
    first = "import atexit, threading; atexit.register(lambda: __import__('second'))"
    job.install(first=first, second="")
    done = "if os.path.exists('done'): print('nothing to do'); sys.exit()"
    job.script(f"{done}\nimport first, second\nresult = 0")
    job.start()
    job.restart_until_warm("first", "second")
    job.wait_until_warm()
    job.launchers.release("done")
    job.launchers.release(f"fail{job.turn}")
    assert job.launcher.finish().out.count("nothing to do") == 1


def test_a_lazy_package_hands_out_nothing_of_a_hidden_module(job):
    job.install(
        first="""
            def __getattr__(name):
                if name != "Model":
                    raise AttributeError(name)
                globals()[name] = __import__("models").Model
                return globals()[name]
        """,
        models="class Model: pass",
        second="from first import Model",
    )
    job.script("import first, second; result = 0")
    job.start()
    job.restart_until_warm("first", "second")
    job.wait_until_warm()
    job.script("import first; result = first.Model.__module__ in sys.modules")
    assert job.restart()["result"]


def test_an_import_generates_a_module_in_a_temporary_folder(job):
    job.install(
        first="""
            import atexit, pathlib, sys, tempfile
            folder = tempfile.TemporaryDirectory()
            atexit.register(folder.cleanup)
            pathlib.Path(folder.name, "generated.py").touch()
            sys.path.append(folder.name)
            import generated
        """,
        second="",
    )
    job.script("""
        import atexit, first, second
        result = [first.folder.name, os.listdir(first.folder.name)]
        atexit._run_exitfuncs()
    """)
    job.start()
    folder, _ = job.restart_until_warm("first", "second")["result"]
    assert job.restart_until_warm("first", "second")["result"] == [folder, ["generated.py"]]
    job.launchers.release("end")
    job.launcher.finish()
    wait_until(lambda: not os.path.exists(folder), "the folder to go")


def test_an_import_keeps_a_copy_of_the_environment(job):
    job.install(first="", second="ENV = os.environ.copy()")
    job.script("import first, second; result = second.ENV['TORCHELASTIC_RESTART_COUNT']")
    job.start()
    job.hears("its import keeps a copy of os.environ")
    assert job.restart_until_warm("first")["result"] == str(job.turn)


def test_a_successor_that_cannot_tell_of_its_birth_runs_no_script(job):
    job.install(
        first="""
            import socket, sys
            def cut_off(frame, event, function):
                if event == "c_return" and function is os.setsid:
                    print(os.getpid(), file=open("successor", "w"), flush=True)
                    keeper = socket.socket(fileno=os.dup(frame.f_locals["self"]._socket))
                    keeper.shutdown(socket.SHUT_WR)
            os.register_at_fork(after_in_child=lambda: sys.setprofile(cut_off))
        """
    )
    job.script("import first; result = 0")
    job.start()
    job.wait_until_warm()
    assert job.restart()["pid"] != int((job.folder / "successor").read_text())


def test_the_script_sets_up_logging_before_a_package_does(job):
    job.install(first="import logging; logging.basicConfig(format='%(name)s')")
    job.script("""
        import logging
        logging.basicConfig(format="%(message)s")
        import first
        result = [handler.formatter._fmt for handler in logging.root.handlers]
    """)
    assert job.naive("first")[0] == ["%(name)s"]
    job.start()
    job.wait_until_warm()
    assert job.restart()["result"] == ["%(message)s"]
    job.hears("the script sets up logging before it imports first")


def test_a_script_that_differs_in_every_generation_is_soon_left_alone(job):
    job.install(first="", second="VALUE = os.getenv('RUN')")
    job.script(
        f"import first\nos.environ['RUN'] = str({RESTARTS})\nimport second\nresult = second.VALUE"
    )
    job.start()
    while not any("its conditions vary" in line for line in said(job.launcher)):
        job.wait_until_warm()
        assert job.restart()["result"] == str(job.turn)
    assert job.restart_until_warm("first")["result"] == str(job.turn)


@pytest.mark.parametrize(
    ("package", "use", "reason"),
    [
        ("held = open('counted')", "second.held.read()", "counted open"),
        (
            "import socket; a, b = socket.socketpair(); a.send(b'12')",
            "second.b.recv(1).decode()",
            "leaves socket open",
        ),
        (
            "import threading as t; thread = t.Thread(target=t.Event().wait, daemon=True)\n"
            "thread.start()",
            "second.thread.is_alive()",
            "starts a thread",
        ),
        (
            "import multiprocessing; lock = multiprocessing.get_context('fork').Lock()",
            "second.lock.acquire(False)",
            "leaves a lock",
        ),
    ],
    ids=["file", "socket", "thread", "lock"],
)
def test_an_import_leaves_what_forks_cannot_share(job, package, use, reason):
    job.install(first="", second=package)
    job.launchers.write("counted", "12")
    job.script(f"import first, second; result = {use}")
    assert job.naive("first", "second")[1] != job.cold()
    job.start()
    job.hears(reason)
    for _ in range(2):
        assert job.restart_until_warm("first")["result"] == job.cold()


def test_an_import_that_opens_a_gpu_never_runs_in_a_standby(job):
    """A stand-in for the driver: a file whose descriptor seems to lead to the device."""
    job.install(
        first="",
        second="""
            print(PID, file=open("contexts", "a"), flush=True)
            context, readlink = open("contexts"), os.readlink
            def read_link(path):
                return "/dev/nvidia0" if readlink(path).endswith("/contexts") else readlink(path)
            os.readlink = read_link
        """,
    )
    job.script("import first, second; result = second.PID == os.getpid()")
    assert job.naive("first", "second") == [False, False]
    (job.folder / "contexts").unlink()
    job.start()
    job.hears("second and what follows it are imported cold, as its import opens a GPU")
    assert job.restart_until_warm("first")["result"]
    workers = [report["pid"] for report in reports_in(job.launcher.out)]
    assert list(map(int, (job.folder / "contexts").read_text().split())) == workers


def test_no_standby_follows_an_import_that_could_use_an_open_gpu_unseen(job):
    job.install(
        first="""
            import sys
            def load():
                sys.modules["_muster_imports"].GPU_DEVICES += ("/dev/zero",)  # A stand-in.
                with open("/dev/zero"):
                    import second
                return second
        """,
        second="",
    )
    job.script("import first; result = first.load().PID == os.getpid()")
    job.start()
    job.hears("second and what follows it are imported cold, as the script imports it only after")
    job.hears("it has opened a GPU")
    assert job.restart_until_warm("first")["result"]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("site-packages/first.py", PID + "VALUE = 'new'"),
        ("site-packages/extra.py", "VALUE = 'new'"),
        ("first.py", PID + "VALUE = 'new'"),
    ],
    ids=["upgraded", "installed", "shadowed"],
)
def test_a_package_changes_on_disk(job, path, text):
    job.install(first="try:\n from extra import VALUE\nexcept ImportError:\n VALUE = 'old'")
    job.script("import first; result = first.VALUE")
    job.start()
    job.wait_until_warm()
    assert job.naive("first", meanwhile=lambda: job.launchers.write(path, text)) == ["old"] * 2
    assert job.restart()["result"] == "new"
    job.hears(f"starting cold, as {job.folder / path} ")


@pytest.mark.parametrize("importer", ["script", "package", "link"])
def test_the_user_s_code_is_read_afresh(job, importer):
    job.install(first="", second="import own" if importer == "package" else "")
    source = job.launchers.write("linked.py" if importer == "link" else "own.py", "VALUE = 'old'")
    if importer == "link":  # As a strict editable install does.
        (job.site / "own.py").symlink_to(source)
    job.script("import first, second, own; result = own.VALUE")
    job.start()
    if importer == "package":
        job.hears("it needs own, which is not an installed package")
    packages = ["first"] if importer == "package" else ["first", "second"]
    job.restart_until_warm(*packages)
    assert job.naive("own", meanwhile=lambda: source.write_text("VALUE = 'new'")) == ["old"] * 2
    report = job.restart()
    assert (report["result"], report["warm"]) == ("new", packages)


def test_random_state_is_fresh_unless_an_import_chose_it(job):
    pytest.importorskip("numpy")
    job.install(
        first="""
            import random, numpy.random as numpy
            random.seed(1)
            FRESH = random.Random(), numpy.default_rng(), numpy
            CHOSEN = random, random.Random(2), numpy.default_rng(3)
        """
    )
    job.script("import first; result = [each.random() for each in first.FRESH + first.CHOSEN]")
    naive, cold = job.naive("first"), job.cold()
    assert naive[0][:3] == naive[1][:3]
    assert naive[0][3] != cold[3]
    job.start()
    one, other = (job.restart_until_warm("first")["result"] for _ in range(2))
    assert not {*one[:3]} & {*other[:3]}
    assert one[3:] == other[3:] == cold[3:]


def test_ranks_share_no_hash_seed(job):
    job.install(first="")
    job.script("import first; result = hash('text')")
    assert len(set(job.naive("first"))) == 1
    job.start("--nproc-per-node=2")
    assert job.restart_until_warm("first")["result"] != job.report(rank=1)["result"]


def test_what_an_import_prints_is_in_each_worker_s_log_once(job):
    job.install(first="print('out'); os.write(2, b'err\\n')")
    job.script("print('before'); import first; print('after'); result = 0")
    naive = job._python("-c", NAIVE_STANDBY, "first").communicate("1\n")[0]
    assert "out" not in naive.partition("ready")[2]
    job.start("--log-dir=logs", "--tee=3")
    job.wait_until_warm()
    job.launchers.release("fail0")
    job.launcher.wait_for_output(r'"warm": \["first"\]')
    job.launchers.release("end")
    job.launcher.finish()
    logs = sorted((job.folder / "logs").rglob("stdout.log"))
    assert [log.read_text().split()[:3] for log in logs] == [["before", "out", "after"]] * 2
    assert [log.with_name("stderr.log").read_text() for log in logs] == ["err\n"] * 2


def test_an_import_fails_in_the_standby_only(job):
    job.install(first="", second="os.close(os.open('lock', os.O_CREAT | os.O_EXCL))")
    job.script("import first, second; result = 0")
    job.start()
    job.hears("its import fails with FileExistsError")
    assert job.naive("first", "second") == []
    job.wait_until_warm()
    (job.folder / "lock").unlink()
    assert job.restart()["warm"] == ["first"]
    assert "Traceback" not in job.launcher.err


@pytest.mark.parametrize("package", ["", "RANK = os.environ['RANK']"], ids=["warm", "reads-rank"])
def test_a_spare_is_warm_with_the_modules_that_it_is_given(job, package):
    job.install(first=package)
    job.script("import first; result = getattr(first, 'RANK', '1')")
    job.start("--nnodes=2", host="a")
    leaving = job.start("--nnodes=2", host="b")
    job.report(rank=1)
    job.start("--nnodes=2", "--warm=first", host="spare")
    job.store.wait_for_job("job", lambda job: job["waiting"] and job["waiting"][0]["warm"])
    assert "spare, spare, warm" in job.store.ctl("status", "job").out
    leaving.terminate()
    report = job.report(rank=1)
    assert (report["result"], report["warm"]) == ("1", [] if package else ["first"])
    if package:
        job.hears("starting cold, as first reads RANK at import, and that has changed")


def test_a_replaced_rank_is_warm(job):
    job.install(first="")
    job.script("""
        import first
        if os.environ["RANK"] == "1":
            import muster
            world = muster.join()
            while True:
                try:
                    world.barrier("never")
                except muster.Error:
                    world = world.rejoin()
        result = 0
    """)
    job.env["PYTHONPATH"] += os.pathsep + os.environ["PYTHONPATH"]
    job.start("--nproc-per-node=2", "--restart-scope=rank")
    job.wait_until_warm()
    assert job.restart()["warm"] == ["first"]
    assert not [line for line in said(job.launcher) if "whole job" in line or "too" in line]


def helpers_of(job):
    """The standbys and their successors."""
    keeper = job.launchers.pid_of("muster-keeper")
    return [pid for pid in job.launchers.alive() if pid != keeper == os.getsid(pid)]


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_job_outlives_its_standby(job, blow):
    job.install(first="")
    job.script("import first; result = 0")
    job.start()
    job.wait_until_warm()
    os.killpg(os.getpgid(helpers_of(job)[0]), blow)
    assert job.restart()["warm"] == []
    job.restart_until_warm("first")


@pytest.mark.parametrize(
    "victims", [["muster-run"], ["muster-keeper"], ["muster-run", "muster-keeper"]]
)
def test_standbys_die_with_the_launcher(job, victims):
    job.install(first="")
    job.script("import first; result = 0")
    job.start()
    job.restart_until_warm("first")
    for pid in [job.launchers.pid_of(name) for name in victims]:
        os.kill(pid, signal.SIGKILL)
    job.launchers.wait_until_none_alive()


def test_restart_after_restart_leaves_nothing_behind(job):
    def holdings():
        wait_until(lambda: len(job.launchers.alive()) == 5, "a successor")
        job.wait_until_warm()
        pids = job.launcher.pid, job.launchers.pid_of("muster-keeper"), *sorted(helpers_of(job))
        # A child maps its parent's files only as it touches them, so those pages do not count.
        statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in pids[1:])
        memory = sum(map(int, re.findall(r"RssAnon:\s*(\d+)", statuses)))
        return sorted(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids), memory

    job.install(first="")
    job.script("import first; result = 0")
    job.env["ASAN_OPTIONS"] = SANITIZERS["ASAN_OPTIONS"] + ":quarantine_size_mb=0"
    job.start()
    job.restart_until_warm("first")
    descriptors, memory = holdings()
    for _ in range(20):
        assert job.restart()["warm"] == ["first"]
    wait_until(lambda: holdings()[0] == descriptors, "as many descriptors as before")
    assert holdings()[1] < 1.1 * memory


@pytest.mark.parametrize(
    ("program", "reason"),
    [(("sh", "-c", "echo ran"), "not Python itself"), ((sys.executable, "-I", "ran.py"), "a flag")],
)
def test_a_program_that_the_hook_cannot_hold_runs_once(launchers, program, reason):
    launchers.write("ran.py", "print('ran')")
    launcher = launchers.run("--warm=json", *program)
    assert lines(launcher) == ["ran"]
    assert reason in said(launcher)[0]


@pytest.mark.parametrize("flag", ["--warm=", "--warm=a,,b", "--warm=a b", "--warm=a.", "--no-hook"])
def test_bad_flags(launchers, flag):
    launcher = launchers.run("--warm", flag, "true", code=2)
    assert "--warm" in said(launcher)[0]
