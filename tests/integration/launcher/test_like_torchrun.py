"""Generated command lines and PET_* settings give workers what torchrun would give them.

Each deliberate difference is a function marked @exception.
MUSTER_TEST_SEED and MUSTER_TEST_LINES choose other lines, and more of them.
"""

import contextlib
import functools
import importlib.util
import json
import os
import random
import re
import select
import shlex
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from support import Processes
from support.launchers import SANITIZERS, Launchers
from support.paths import LAUNCHER, program
from support.waiting import PATIENCE

if importlib.util.find_spec("torch") is None:
    pytest.skip("PyTorch is not installed", allow_module_level=True)

SEED = int(os.environ.get("MUSTER_TEST_SEED", "1"))
LINES = int(os.environ.get("MUSTER_TEST_LINES", "60"))
CHOSEN_PORT = "1"  # What the oracle answers where c10d would choose one.


@dataclass(frozen=True)
class Flag:
    """`form` is how it is typed: "=" or " " before its value, "" for neither, or "PET"."""

    name: str
    value: str | None = None
    form: str = "="
    spelling: str | None = None

    @property
    def variable(self):
        return "PET_" + self.name.upper().replace("-", "_")

    def words(self):
        word = self.spelling or f"--{self.name}"
        if self.value is None:
            return [word]
        return [word, self.value] if self.form == " " else [word + self.form + self.value]


@dataclass(frozen=True)
class Line:
    flags: list[Flag] = field(default_factory=list)
    program: list[str] = field(default_factory=lambda: ["train.py"])
    env: dict[str, str] = field(default_factory=dict)

    def words(self):
        typed = [word for flag in self.flags if flag.form != "PET" for word in flag.words()]
        return typed + self.program

    def variables(self):
        return self.env | {flag.variable: flag.value for flag in self.flags if flag.form == "PET"}

    def get(self, name):
        """The flag that counts: the last one typed, or else the variable."""
        given = [flag for flag in self.flags if flag.name == name]
        return ([None, *sorted(given, key=lambda flag: flag.form != "PET")])[-1]

    def value(self, name):
        return flag.value if (flag := self.get(name)) else None

    def on(self, name):
        return self.get(name) is not None and self.value(name) not in ("0", "")

    def only(self, wanted):
        return replace(self, flags=list(filter(wanted, self.flags)))

    def without(self, *names):
        return self.only(lambda flag: flag.name not in names)

    def each(self, change):
        return replace(self, flags=[change(flag) for flag in self.flags])

    def __str__(self):
        settings = [f"{name}={value}" for name, value in self.variables().items()]
        return shlex.join([*settings, "muster-run", *self.words()])


# Both launchers answer with a list of workers, or with "refuses"; torchrun also with "waits".

RECORD = '#!/bin/sh\ncat /proc/$$/cmdline >"seen/$RANK"; cat /proc/$$/environ >"seen/$RANK.env"\n'


class Launching:
    """Runs a line under either launcher, in a folder where every program records what it got."""

    def __init__(self, processes, launchers):
        self.folder = launchers.folder
        self.port = str(launchers.reserve_port())
        for name in "bin", "seen", "tmp", "plugin-1.dist-info":
            (self.folder / name).mkdir()
        for name in "bin/python3", "bin/other-python", "tool":
            launchers.write(name, RECORD, 0o755)
        for name in "train.py", "part0.py", "part1.py", "part2.py", "bare":
            launchers.write(name, "")
        launchers.write(
            "plugin-1.dist-info/entry_points.txt",
            "[torchrun.logs_specs]\nmine = torch.distributed.run:DefaultLogsSpecs\n",
        )
        self.env = {
            "PATH": f"{self.folder}/bin:/usr/bin:/bin",
            "TMPDIR": f"{self.folder}/tmp",
            **SANITIZERS,
        }
        self._oracle = processes.start(
            *(sys.executable, "-u", Path(__file__).with_name("torchrun_oracle.py")),
            self.env["TMPDIR"],
            env={"PYTHONPATH": self.folder, "CUDA_VISIBLE_DEVICES": ""},
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.takes_value = self._read()  # By each spelling of torchrun's flags.

    def close(self):
        self._oracle.stdout.close()

    def _read(self):
        assert select.select([self._oracle.stdout], [], [], 3 * PATIENCE)[0], "torchrun is stuck"
        answer = self._oracle.stdout.readline()
        assert answer, self._oracle.report()
        return json.loads(answer)

    def _worker(self, words, env, given):
        """Keeps only what the launcher changed, and blanks out what is random."""
        changed = {name: env.get(name) for name in env | given if env.get(name) != given.get(name)}
        path = changed["TORCHELASTIC_ERROR_FILE"].removeprefix(f"{self.folder}/")
        changed["TORCHELASTIC_ERROR_FILE"] = re.sub(r"/.*/attempt_", "/*/attempt_", path)
        name = "torchrun's Python" if words[0] == sys.executable else Path(words[0]).name
        return {"words": [name, *words[1:]], **changed}

    def torchrun(self, line):
        env = self.env | line.variables()
        print(json.dumps({"words": line.words(), "env": env}), file=self._oracle.stdin, flush=True)
        answer = self._read()
        if isinstance(answer, str):
            return answer
        return [self._worker(worker["words"], worker["env"], env) for worker in answer]

    def muster_run(self, line):
        env = self.env | line.variables()
        command = [LAUNCHER, *line.words()]
        run = subprocess.run(
            command, env=env, cwd=self.folder, capture_output=True, text=True, timeout=PATIENCE
        )
        workers = []
        while (path := self.folder / f"seen/{len(workers)}").exists():
            _shell, *words = take_strings(path)
            if words[1:3] == ["-u", "-c"] and "runpy" in words[3]:
                words[1:5] = [f"runpy {words[4]}"]
            seen = dict(each.split("=", 1) for each in take_strings(path.with_suffix(".env")))
            workers.append(self._worker(words, seen, env))
        assert run.returncode in ((0,) if workers else (2, 126, 127)), f"{line}\n{run.stderr}"
        return workers or "refuses"


def take_strings(path):
    strings = path.read_bytes().decode().split("\0")[:-1]
    path.unlink()
    return strings


@pytest.fixture(scope="module")
def launching(tmp_path_factory):
    processes = Processes(tmp_path_factory.mktemp("output"))
    folder = tmp_path_factory.mktemp("like-torchrun").resolve()
    with contextlib.ExitStack() as stack:
        launchers = stack.enter_context(contextlib.closing(Launchers(processes, folder)))
        stack.callback(processes.reap)
        yield stack.enter_context(contextlib.closing(Launching(processes, launchers)))


# The exceptions. Each says what muster-run must do in terms of `torchrun`, a function that it may
# ask about another line, and whose answer it may change. It takes from `ours` only what is random.
# Each one's `torchrun` includes the exceptions below it.

EXCEPTIONS = {}
EXAMPLES = {}


def exception(row, *flags, **example):
    """`row` names the exception. The rest makes a line that needs the exception."""

    def register(function):
        EXCEPTIONS[row], EXAMPLES[row] = function, Line(list(flags), **example)
        return function

    return register


def amend(answer, ours, change):
    """Updates each worker with what `change` makes of it and of ours."""
    if isinstance(answer, str) or isinstance(ours, str) or len(answer) != len(ours):
        return answer
    return [theirs | change(theirs, mine) for theirs, mine in zip(answer, ours, strict=True)]


def matching(pattern, value):
    """The value if it has the right form, and else something that it cannot equal."""
    return value if re.fullmatch(pattern, value or "") else f"like {pattern}"


@exception("White space in a `PET_*` value", Flag("role", "trainer\r", "PET"))
def white_space(torchrun, line, ours):
    def trim(flag):
        trimmed = flag.form == "PET" and not re.search("template|duplicate", flag.name)
        return replace(flag, value=flag.value.strip()) if trimmed else flag

    return torchrun(line.only(lambda flag: flag.form != "PET" or flag.value.strip()).each(trim))


@exception("A value that is overridden", Flag("max-restarts", "x"), Flag("max-restarts", "1"))
def overridden(torchrun, line, ours):
    def counts(flag):
        if flag is line.get(flag.name) or flag.form == "PET":
            return flag is line.get(flag.name)
        # Even a flag whose value is not read must be typed in a way that the parser takes.
        misused = (flag.value is None) != (flag.name in SWITCHES)
        return misused or not is_clear(flag) or (flag.form == " " and flag.value in LIKE_FLAGS)

    if line.program[:1] in (["-mt3"], ["-mr"]):
        line = line.only(lambda flag: (flag.name, flag.form) != ("module", "PET"))
    return torchrun(line.only(counts))


def is_clear(flag):
    """Whether the flag's spelling is short for no other flag of torchrun."""
    start = (flag.spelling or f"--{flag.name}").replace("_", "-")
    return not any(f"--{name}".startswith(start) for name in TORCHRUN_FLAGS if name != flag.name)


@exception("Shortened flags", Flag("nproc-per-node", "2", spelling="--nproc"))
def shortened(torchrun, line, ours):
    def complete(flag):
        in_both_spellings = re.fullmatch(r"--[a-z]+", flag.spelling or "") and "-" in flag.name
        return replace(flag, spelling=None) if in_both_spellings and is_clear(flag) else flag

    return torchrun(line.each(complete))


PLAINLY = {
    ("shutdown-timeout", "1m"): "60",
    ("shutdown-timeout", "1.5"): "2",
    ("nproc-per-node", "CPU"): "cpu",
    ("tee", "10:1"): "0",
    ("local-ranks-filter", "0,"): "0",
    ("standalone", "true"): "1",
    ("virtual-local-rank", "no"): "0",
}


@exception("Ways to write a value", Flag("shutdown-timeout", "1m"))
def values(torchrun, line, ours):
    def plainly(flag):
        return replace(flag, value=PLAINLY.get((flag.name, flag.value), flag.value))

    return torchrun(line.each(plainly))


MISTAKES = [
    ("signals-to-handle", "SIGTREM"),
    ("rdzv-conf", "is_host=maybe"),
    ("master-port", "-1"),
    ("start-method", "x"),
]
TOO_LARGE = [("rdzv-id", "x" * 256), ("max-restarts", "9" * 10)]


@exception("A bad value that torchrun passes over", Flag(*MISTAKES[0]))
def mistakes(torchrun, line, ours):
    return "refuses" if any(line.value(name) == bad for name, bad in MISTAKES) else torchrun(line)


@exception("Limits", Flag(*TOO_LARGE[1]))
def limits(torchrun, line, ours):
    return "refuses" if any(line.value(name) == bad for name, bad in TOO_LARGE) else torchrun(line)


@exception("`PYTHONPATH`, `MUSTER_HOOK`")
def hook(torchrun, line, ours):
    def added(_, mine):
        if line.on("no-hook"):
            return {}
        old = line.env.get("PYTHONPATH")
        path = matching("/[^:]+" + (re.escape(f":{old}") if old else ""), mine.get("PYTHONPATH"))
        gateway = r" \S+ \d+ unix:\S+ \d+" * (mine["TORCHELASTIC_USE_AGENT_STORE"] == "True")
        route = matching(r"@\S+" + gateway, mine.get("MUSTER_HOOK"))
        return {"PYTHONPATH": path, "MUSTER_HOOK": route}

    return amend(torchrun(line), ours, added)


@exception("Flags that torchrun lacks", Flag("master", "rank0"))
def own_flags(torchrun, line, ours):
    answer = torchrun(line.without(*OWN_FLAGS))
    if not line.value("master"):
        return answer
    served = str(line.value("master") == "relay")
    return amend(answer, ours, lambda *_: {"TORCHELASTIC_USE_AGENT_STORE": served})


@exception("`--numa-binding`", Flag("numa-binding", "node"))
def numa_binding(torchrun, line, ours):
    if line.value("numa-binding") == "tight":
        return "refuses"
    return torchrun(line.without("numa-binding") if line.value("numa-binding") else line)


@exception(
    "`--monitor-interval`, `--event-log-handler`, other keys in `--rdzv-conf`",
    Flag("event-log-handler", "mine"),
)
def without_effect(torchrun, line, ours):
    return torchrun(
        line.only(lambda flag: (flag.name, flag.value) != ("event-log-handler", "mine"))
    )


@exception("`--logs-specs`, `--print-completion`", Flag("logs-specs", "mine"))
def plug_ins(torchrun, line, ours):
    flag = line.get("logs-specs")
    return "refuses" if flag and flag.form != "PET" and flag.value == "mine" else torchrun(line)


@exception("`--rdzv-backend`", Flag("rdzv-backend", "muster"))
def backend(torchrun, line, ours):
    return torchrun(line.each(lambda f: replace(f, value="c10d") if f.value == "muster" else f))


@exception("A program that is not Python", program=["./tool"])
def not_python(torchrun, line, ours):
    if "./tool" in line.program[:2] and not line.on("module"):
        own = not line.on("no-python") and not line.on("run-path")
        words = [word.replace("$$", "$$$$") if own else word for word in line.program]
        line = replace(line, flags=[Flag("no-python"), *line.flags], program=words)
    return torchrun(line)


@exception("The interpreter")
def interpreter(torchrun, line, ours):
    def python(theirs, _):
        name, *rest = theirs["words"]
        own = name == "torchrun's Python"
        return {"words": [line.env.get("PYTHON_EXEC", "python3") if own else name, *rest]}

    return amend(torchrun(line), ours, python)


@exception("Several nodes, no endpoint or master", Flag("nnodes", "2"))
def nowhere_to_meet(torchrun, line, ours):
    answer = torchrun(line)
    return "refuses" if answer == "waits" and line.value("nnodes") in ("2", "1:4") else answer


@exception("`--node-rank`", Flag("node-rank", "1"), Flag("master-port", "0"))
def node_rank(torchrun, line, ours):
    answer = torchrun(line)
    return "refuses" if answer == "waits" and line.on("node-rank") else answer


@exception("`MASTER_ADDR`, `MASTER_PORT`")
def master(torchrun, line, ours):
    def chosen(theirs, mine):
        if theirs["MASTER_PORT"] != CHOSEN_PORT:
            return {}  # A static line named them.
        static = line.value("rdzv-backend") in (None, "static") and not line.on("standalone")
        named = line.value("master-addr") if static else None
        return {
            "MASTER_ADDR": named or line.value("local-addr") or "127.0.0.1",
            "MASTER_PORT": matching(r"2[0-5]\d\d\d", mine["MASTER_PORT"]),
        }

    return amend(torchrun(line), ours, chosen)


@exception("`MUSTER_ADDR`, `MUSTER_JOB`, `INFINI_RUN_ID`")
def store_variables(torchrun, line, ours):
    def added(theirs, mine):
        job = theirs["TORCHELASTIC_RUN_ID"]
        addr = matching(r"unix:.+", mine.get("MUSTER_ADDR"))
        return {"MUSTER_ADDR": addr, "MUSTER_JOB": job, "INFINI_RUN_ID": job}

    return amend(torchrun(line), ours, added)


@exception("`TORCHELASTIC_RUN_ID`", Flag("rdzv-id", "llama"))
def run_id(torchrun, line, ours):
    def name(_, mine):
        given = line.value("rdzv-id")
        random_name = matching(r"run-[0-9a-f]{16}", mine["TORCHELASTIC_RUN_ID"])
        return {"TORCHELASTIC_RUN_ID": random_name if given in (None, "", "none") else given}

    return amend(torchrun(line), ours, name)


@exception("`TORCHELASTIC_ERROR_FILE`", Flag("log-dir", "/dev/null"))
def error_file(torchrun, line, ours):
    return torchrun(line.each(lambda f: replace(f, value="") if f.value == "/dev/null" else f))


def expected(launching, line, ours, but=None):
    torchrun = launching.torchrun
    for row, function in reversed(EXCEPTIONS.items()):
        if row != but:
            torchrun = functools.partial(function, torchrun, ours=ours)
    return torchrun(line)


# The generator. Where a list has a None, the values after it are wrong, or odd, and come up rarely.

SWITCH = ["1", "1", "0", "2", " 1\r", None, "", "x"]
SWITCHES = {"standalone", "module", "no-python", "run-path", "virtual-local-rank"}
LIKE_FLAGS = ["-x", "--tee", "-t 1", "-1e3"]
TEXTS = ["trainer", "", "a b", " a ", "a=b", "-1", "-.5", "-a b", "-", *LIKE_FLAGS]
STREAMS = ["0", "1", "3", "0:1,1:2", None, "", "4", "0:", "-1"]
VALUES = {
    "nproc-per-node": ["1", "2", "2", "3", "+2", "02", None, "0", "", "1.0", "-1", "tpu"],
    "rdzv-id": ["llama", "7", "none", "", "a b"],
    "rdzv-conf": ["", "timeout=60", "join_timeout=60, read_timeout = 5", None, "timeout", "a="],
    "max-restarts": ["0", "3", " 3", None, "-1", "", "x"],
    "monitor-interval": ["0.1", "5", "1e-2", None, "", "x"],
    "start-method": ["spawn", "fork", "forkserver"],
    "event-log-handler": ["null", "console", "mine"],
    "role": TEXTS,
    "module": SWITCH,
    "no-python": SWITCH,
    "run-path": SWITCH,
    "log-dir": ["logs", "logs/", "", "/dev/null"],
    "redirects": STREAMS,
    "tee": STREAMS,
    "log-line-prefix-template": ["${rank}: ", *TEXTS],
    "local-ranks-filter": ["", "0", "0,1", "-1", "5000", None, "x"],
    "duplicate-stdout-filters": ["loss", "a,,b", ""],
    "duplicate-stderr-filters": TEXTS,
    "logs-specs": ["default", None, "mine", ""],
    "numa-binding": ["node", "socket", None, "tight", ""],
    "signals-to-handle": ["SIGTERM", "SIGTERM, SIGUSR1", "", None, "SIGKILL"],
    "shutdown-timeout": ["0", "30", None, "", "-1"],
    "virtual-local-rank": SWITCH,
}
OWN_FLAGS = {
    "keep-survivors": None,
    "no-hook": None,
    "master": "relay",
    "master-allow": "127.0.0.0/8",
}
MEETINGS = [
    "",
    "",
    "nnodes=1",
    "nnodes=1:1 node-rank=0",
    "node-rank=1",
    "standalone",
    "standalone nnodes=1:4 node-rank=3 rdzv-backend=etcd",
    "standalone rdzv-endpoint=127.0.0.1:{port}",
    "local-addr=127.0.0.2",
    "master-port={port}",
    "master-addr=127.0.0.2",
    "master-addr=",
    "master-addr=127.0.0.2 master-port={port} node-rank=0 rdzv-backend=static",
    "master-addr=localhost master-port={port}",
    "rdzv-endpoint=127.0.0.1:{port}",
    "rdzv-endpoint= local-addr=",
    "rdzv-backend=c10d rdzv-endpoint=localhost:0 node-rank=-1",
    "rdzv-backend=c10d rdzv-endpoint=127.0.0.1:{port} local-addr=127.0.0.1",
    "rdzv-backend=muster rdzv-endpoint=127.0.0.1:{port} master-addr=127.0.0.2",
    None,
    "nnodes=2",
    "nnodes=1:4",
    "nnodes=",
    "nnodes=2:1",
    "node-rank=",
    "node-rank=1 master-port={port}",
    "master-port=",
    "master-addr= master-port={port}",
    "rdzv-backend=",
    "rdzv-backend=etcd",
    "rdzv-endpoint=127.0.0.1:x",
]
TORCHRUN_FLAGS = {
    *VALUES,
    *re.findall(r"(?:^| )([a-z-]+)", " ".join(filter(None, MEETINGS))),
    *("help", "print-completion"),
}
LETTERS = {"module": "-m", "redirects": "-r", "tee": "-t"}
PROGRAMS = [
    *["train.py"] * 6,
    *("bare", "./tool", "./tool", "part$local_rank.py", "-- train.py", "-- ./tool"),
    *("-- -O train.py", "-mt3 train", "-mr 1 train"),
    *(None, "missing.py", "--", "", "--frobnicate train.py", "-mx train.py", "-m=1 train.py"),
]
ARGUMENTS = ["--", "--", "", "a b", "-m", "-h", "--tee=x", "--r", "--no-hook", "-1", "é"]
PIECES = ["$", "$", "$$", "{", "}", "local_rank", "$local_rank", "${local_rank}", "$rank", *"_1é."]
ENVIRONMENT = {
    "PYTHON_EXEC": ["other-python"],
    "PYTHONPATH": ["", "a:b"],
    "OMP_NUM_THREADS": ["4", ""],
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": ["0", ""],
    "CUDA_VISIBLE_DEVICES": ["", "3", "5, GPU-7,2"],
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": ["1", "0"],
    "TORCHELASTIC_SIGNALS_TO_HANDLE": ["SIGHUP"],
    "RANK": ["9"],
    "LOCAL_WORLD_SIZE": ["9"],
}


def pick(rng, choices):
    usual = choices[: choices.index(None)] if None in choices else choices
    rare = choices[len(usual) + 1 :]
    return rng.choice(rare if rare and rng.random() < 0.07 else usual)


def generate_flag(rng, name, value):
    if rng.random() < 0.3:
        return Flag(name, "1" if value is None else value, "PET")
    if name in SWITCHES:
        value = "1" if rng.random() < 0.02 else None
    if name in LETTERS and rng.random() < 0.5:
        forms = ["=", " ", ""] if value and name != "module" else ["="]
        return Flag(name, value, rng.choice(forms), LETTERS[name])
    spelling = "--" + rng.choice([name, name.replace("-", "_")])
    if rng.random() < 0.15:
        spelling = spelling[: rng.randint(4, len(spelling))]
    form = "=" if name in SWITCHES else rng.choice("= ")
    return Flag(name, value, form, None if spelling == "--master" else spelling)


def generate(rng, port):
    meeting = [each.partition("=") for each in pick(rng, MEETINGS).format(port=port).split()]
    settings = [(name, value if equals else None) for name, equals, value in meeting]
    settings += [(n, pick(rng, VALUES[n])) for n in rng.choices([*VALUES], k=rng.randint(0, 5))]
    if rng.random() < 0.5:
        settings.append(("nproc-per-node", "2"))
    if rng.random() < 0.1:
        settings.append(rng.choice([*PLAINLY, *MISTAKES, *TOO_LARGE]))
    flags = [generate_flag(rng, *setting) for setting in settings]
    rng.shuffle(flags)
    if rng.random() < 0.1:
        flags.append(Flag(*rng.choice([*OWN_FLAGS.items()])))
    if rng.random() < 0.05:  # As an unset shell variable leaves it.
        flags += [Flag(rng.choice(sorted(VALUES.keys() - SWITCHES))), Flag("node-rank", "0")]
    words = pick(rng, PROGRAMS).split()
    for _ in range(rng.randint(0, 4) if words not in ([], ["--"]) else 0):
        macro = "".join(rng.choices(PIECES, k=rng.randint(1, 4)))
        words.append(rng.choice([macro, rng.choice(ARGUMENTS)]))
    names = rng.sample(sorted(ENVIRONMENT), rng.randint(0, 2))
    return Line(flags, words, {name: rng.choice(ENVIRONMENT[name]) for name in names})


@pytest.mark.parametrize("row", EXCEPTIONS)
def test_each_exception_is_needed(launching, row):
    line = EXAMPLES[row]
    ours = launching.muster_run(line)
    assert ours == expected(launching, line, ours)
    assert ours != expected(launching, line, ours, but=row)


def test_generated_lines_give_workers_the_same(launching):
    rng = random.Random(SEED)
    started = 0
    for _ in range(LINES):
        line = generate(rng, launching.port)
        ours = launching.muster_run(line)
        assert ours == expected(launching, line, ours), f"seed {SEED}: {line}"
        started += ours != "refuses"
    assert LINES * 0.4 < started < LINES * 0.9  # Both outcomes are well covered.


def test_the_generator_knows_every_flag_of_torchrun(launching):
    names = {word[2:].replace("_", "-") for word in launching.takes_value if word[1] == "-"}
    assert names == TORCHRUN_FLAGS


def test_no_flag_of_ours_spoils_an_abbreviation(launching, processes):
    """Each is misused, so that the error names the flag that it was taken for."""
    theirs = [word for word in launching.takes_value if word[1] == "-"]
    listed = re.findall(r"--[a-z-]+", processes.run(program("muster-run"), "--help").out)
    ours = [word for word in listed if word not in theirs]
    for word in theirs:
        starts = (word[:length] for length in range(3, len(word) + 1))
        shortest, *longer = (
            s for s in starts if s == word or sum(w.startswith(s) for w in theirs) == 1
        )
        at_risk = [s for s in longer if any(w.startswith(s.replace("_", "-")) for w in ours)]
        for short in shortest, *at_risk:
            misused = short if launching.takes_value[word] else f"{short}=1"
            said = processes.run(program("muster-run"), misused, code=2).err
            assert said.startswith(f"muster-run: {word.replace('_', '-')} ")
